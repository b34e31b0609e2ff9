#!/usr/bin/env python3
"""Times how long an edit of max-num-seqs takes to change the running batch of a loaded server.

Usage: bench/reload.py [--tokens N] -- [scripts/emulate] build/takt serve MODEL [FLAG]...
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from local_server import GIVE_UP_SECONDS, Server, fetch, serving

CLIENTS = 12
SIZES = [8, 2] * 5
TARGET_SECONDS = 1.0


def seconds_to_reach(server: Server, size: int) -> float:
    began = time.monotonic()
    while server.metric("num_requests_running") != size:
        if time.monotonic() > began + GIVE_UP_SECONDS:
            sys.exit(f"the running batch did not reach {size}")
        time.sleep(0.005)
    return time.monotonic() - began


def time_edits(server: Server, config: Path, tokens: int) -> tuple[list[float], int]:
    """The seconds that each edit took, and the requests served. One that fails raises."""
    body = json.dumps({"prompt": "She", "max_tokens": tokens, "ignore_eos": True}).encode()
    done = threading.Event()

    def client() -> int:
        served = 0
        while not done.is_set():
            fetch(server.http_url + "/v1/completions", body)
            served += 1
        return served

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        try:
            seconds_to_reach(server, SIZES[-1])
            seconds = []
            for size in SIZES:
                time.sleep(0.33)
                config.write_text(f"max-num-seqs: {size}\n")
                seconds.append(seconds_to_reach(server, size))
        finally:
            done.set()
    return seconds, sum(finished.result() for finished in clients)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64, help="in each answer")
    parser.add_argument("command", nargs="+", help="starts the server")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "takt.yaml")
        config.write_text(f"max-num-seqs: {SIZES[-1]}\n")
        with serving([*arguments.command, f"--config={config}"]) as server:
            seconds, served = time_edits(server, config, arguments.tokens)
    median, worst = statistics.median(seconds), max(seconds)
    print(f"{len(seconds)} edits: median {median:.2f} s, worst {worst:.2f} s")
    print(f"{served} requests, none failed")
    return int(worst > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
