#!/usr/bin/env python3
"""Measures how soon `takt serve` is ready on the CPU, and its peak memory under load.

Exits 1 if either is over its limit. See docs/cpu.md.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from local_server import BUILD, GIVE_UP_SECONDS, REAL_MODEL, Server, model_folder, serving

READY_LIMIT_SECONDS = 2.0
OVERHEAD_LIMIT_BYTES = 200e6
BF16_BYTES = 2
STREAMS = 16
PROMPT_WORDS = 250
OUTPUT_TOKENS = 64


class BenchError(Exception):
    """The measurement could not be made."""


def model_sizes(folder: Path) -> tuple[int, int]:
    """Returns the bytes of the matrices, and of one token's keys and values, in bf16."""
    config = json.loads((folder / "config.json").read_text())
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_size = config.get("head_dim") or hidden // heads
    layer = hidden * (2 * (heads + kv_heads) * head_size + 3 * config["intermediate_size"])
    tables = (1 if config.get("tie_word_embeddings") else 2) * config["vocab_size"] * hidden
    return BF16_BYTES * (layers * layer + tables), BF16_BYTES * 2 * layers * kv_heads * head_size


def find_number(pattern: str, text: str) -> float:
    found = re.search(pattern, text, re.MULTILINE)
    if found is None:
        raise BenchError(f"nothing matches {pattern}")
    return float(found[1])


def run_streams(takt: str, server: Server) -> float:
    """Runs concurrent requests, and returns the largest share of the cache seen in use."""
    command = [takt, "complete", "--url", server.grpc_url, "--ignore-eos"]
    command += ["--max-tokens", str(OUTPUT_TOKENS), f"--deadline={GIVE_UP_SECONDS}s"]
    words = ["red", "green", "blue", "one", "two", "three", "cat", "dog"]
    prompts = [" ".join(random.Random(i).choices(words, k=PROMPT_WORDS)) for i in range(STREAMS)]
    clients = [
        subprocess.Popen([*command, prompt], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for prompt in prompts
    ]
    peak = 0.0
    while any(client.poll() is None for client in clients):
        peak = max(peak, server.metric("kv_cache_usage_perc"))
        time.sleep(0.05)
    for client in clients:
        complaint = client.communicate()[1].decode()
        if client.returncode != 0:
            raise BenchError(f"a request failed: {complaint}")
    return peak


def measure(takt: str, folder: Path) -> tuple[float, float, float]:
    """Returns the seconds until ready, the peak resident bytes and the peak tokens in the cache."""
    with serving([takt, "serve", folder, "--device", "cpu"]) as server:
        capacity = find_number(r"KV cache: (\d+) tokens", server.log.read_text())
        tokens = capacity * run_streams(takt, server)
        status = Path(f"/proc/{server.pid}/status").read_text()
        return server.ready_seconds, 1024 * find_number(r"^VmHWM:\s*(\d+) kB", status), tokens


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=REAL_MODEL)
    parser.add_argument("--takt", default=str(BUILD / "takt"))
    arguments = parser.parse_args()

    folder = model_folder(arguments.takt, arguments.model)
    seconds, resident, tokens = measure(arguments.takt, folder)
    weights, token_bytes = model_sizes(folder)
    cache = tokens * token_bytes
    overhead = resident - weights - cache

    quick, small = seconds <= READY_LIMIT_SECONDS, overhead <= OVERHEAD_LIMIT_BYTES
    print(
        f"ready in {seconds:.2f} s; limit {READY_LIMIT_SECONDS} s: {'met' if quick else 'MISSED'}"
    )
    print(
        f"peak resident memory with {STREAMS} streams: {resident / 1e6:.0f} MB = "
        f"weights {weights / 1e6:.0f} + KV in use {cache / 1e6:.0f} + other {overhead / 1e6:.0f}; "
        f"limit on other {OVERHEAD_LIMIT_BYTES / 1e6:.0f} MB: {'met' if small else 'MISSED'}"
    )
    return 0 if quick and small else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError, subprocess.CalledProcessError) as failure:
        print(f"footprint.py: {failure}", file=sys.stderr)
        sys.exit(2)
