#!/usr/bin/env python3
"""Times how long an edit of max-num-seqs takes to change the running batch of a loaded server.

Usage: bench/reload.py [--tokens N] -- [scripts/emulate] build/takt serve MODEL [FLAG]...
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

CLIENTS = 12
SIZES = [8, 2] * 5
TARGET_SECONDS = 1.0


def call(address: str, path: str, body: str | None = None) -> tuple[int, str]:
    with closing(http.client.HTTPConnection(address, timeout=600)) as connection:
        connection.request("POST" if body else "GET", path, body)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def seconds_until(condition: Callable[[], object]) -> float:
    began = time.monotonic()
    while not condition():
        if time.monotonic() > began + 300:
            sys.exit("gave up waiting for the server")
        time.sleep(0.005)
    return time.monotonic() - began


def time_edits(address: str, config: Path, tokens: int) -> tuple[list[float], list[int]]:
    """The seconds that each edit took, and the status of each request."""
    body = json.dumps({"prompt": "She", "max_tokens": tokens, "ignore_eos": True})
    done = threading.Event()

    def client() -> list[int]:
        statuses = []
        while not done.is_set():
            statuses.append(call(address, "/v1/completions", body)[0])
        return statuses

    def settle(size: int) -> float:
        pattern = rf"num_requests_running\{{.*\}} {size}\n"
        return seconds_until(lambda: re.search(pattern, call(address, "/metrics")[1]))

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        try:
            settle(SIZES[-1])
            seconds = []
            for size in SIZES:
                time.sleep(0.33)
                config.write_text(f"max-num-seqs: {size}\n")
                seconds.append(settle(size))
        finally:
            done.set()
    return seconds, [status for finished in clients for status in finished.result()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64, help="in each answer")
    parser.add_argument("command", nargs="+", help="starts the server")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "takt.yaml"), Path(folder, "log")
        config.write_text(f"max-num-seqs: {SIZES[-1]}\n")
        command = [*arguments.command, f"--config={config}", "--port=0", "--grpc-port=0"]
        with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as server:
            try:
                seconds_until(lambda: "ready in" in log.read_text() or server.poll() is not None)
                if server.poll() is not None:
                    sys.exit(log.read_text())
                address = re.findall(r"and http://(\S+)", log.read_text())[0]
                seconds, statuses = time_edits(address, config, arguments.tokens)
            finally:
                server.terminate()
    failed = sum(status != 200 for status in statuses)
    median, worst = statistics.median(seconds), max(seconds)
    print(f"{len(seconds)} edits: median {median:.2f} s, worst {worst:.2f} s")
    print(f"{len(statuses)} requests, {failed} failed")
    return int(failed > 0 or worst > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
