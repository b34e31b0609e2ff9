#!/usr/bin/env python3
"""Measures all of the server but the model, with `device: sim`. Exits 1 when a target is missed.

The server has one core and `takt bench` another. It needs an idle machine.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from local_server import BUILD, REAL_MODEL, Server, model_folder, report, serving

H100 = Path(__file__).parents[1] / "src/cost/profiles/h100-sxm.json"
STREAMS = 1024
OPEN_STREAMS = 10_000
TTFT_RUNS = 7
LEAST_TOKENS_PER_CORE = {"HTTP": 50_000, "gRPC": 30_000}
MOST_ADDED_MS = 1
MOST_STREAM_KB = 50


@contextmanager
def instant_hardware() -> Iterator[str]:
    """The H100's profile with no fixed costs and the highest rates that a profile may have."""

    def speed_up(fields: dict[str, Any]) -> dict[str, Any]:
        free = {key: 0 for key in fields if key.endswith("_seconds")}
        fast = {key: 1e20 for key in fields if key.endswith(("bytes_per_second", "flops"))}
        return fields | free | fast

    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(json.loads(H100.read_text(), object_hook=speed_up), file)
        file.flush()
        yield file.name


class Rig:
    def __init__(self, takt: Path, transport: str) -> None:
        self.takt = takt
        self.transport = transport
        cores = sorted(os.sched_getaffinity(0))
        self.server_core, self.client_core = (
            ["taskset", "-c", str(c)] for c in (cores[0], cores[-1])
        )

    @contextmanager
    def server(self, *settings: str | Path) -> Iterator[Server]:
        limits = ["--max-num-waiting-reqs=20000", "--max-connections=20000", "--max-queue-time=1h"]
        limits += ["--device=sim"]
        with serving([*self.server_core, self.takt, "serve", *settings, *limits]) as server:
            yield server

    def url(self, server: Server) -> str:
        return f"--url={server.http_url if self.transport == 'HTTP' else server.grpc_url}"

    @contextmanager
    def streams(self, server: Server, count: int) -> Iterator[None]:
        """Holds this many open, from when all are running."""
        load = [f"--concurrency={count}", f"--num-requests={count}", "--warmup=0"]
        load += ["--input-len=8", "--output-len=2000"]
        command = [*self.client_core, str(self.takt), "bench", self.url(server), *load]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as load_:
            try:
                give_up_at = time.monotonic() + 120
                while server.metric("time_to_first_token_seconds_count") < count:
                    if load_.poll() is not None or time.monotonic() > give_up_at:
                        sys.exit(f"{count} streams did not start")
                    time.sleep(0.2)
                yield
            finally:
                load_.kill()

    def row(self, measure: str, figure: str, target: str) -> None:
        print(f"| {measure} | {self.transport} | {figure} | {target} |", flush=True)

    def throughput(self, seconds: float) -> bool:
        def counts() -> list[float]:
            names = ("generation_tokens_total", "process_cpu_seconds_total")
            return [*map(server.metric, names), time.monotonic()]

        with (
            self.server("llama-3.1-8b", f"--max-num-seqs={STREAMS}") as server,
            self.streams(server, STREAMS),
        ):
            before = counts()
            time.sleep(seconds)
            tokens, cpu, wall = (now - then for now, then in zip(counts(), before, strict=True))
        least = LEAST_TOKENS_PER_CORE[self.transport]
        figure = f"{tokens / cpu:,.0f}, at {tokens / wall:,.0f} a second"
        self.row(f"Tokens for a second of CPU, {STREAMS:,} streams", figure, f"{least:,}")
        return tokens / cpu >= least

    def added_ms(self, model: Path) -> float:
        """From sending a chat to its first token, with a real tokenizer and no step time."""
        load = ["--input-len=32", "--output-len=1", "--num-requests=400", "--think-time=5ms"]
        with instant_hardware() as profile, self.server(model, f"--hardware={profile}") as server:
            run = report(*self.client_core, self.takt, "bench", self.url(server), "--chat", *load)
        return float(run["ttft_ms"]["p50"] - run["send_lag_ms"]["p50"])

    def added_ttft(self, model: Path) -> bool:
        runs = [self.added_ms(model) for _ in range(TTFT_RUNS)]
        added = statistics.median(runs)
        figure = f"{added:.2f} ({min(runs):.2f} to {max(runs):.2f})"
        self.row("Added TTFT, idle, ms", figure, f"under {MOST_ADDED_MS}")
        return added < MOST_ADDED_MS

    def memory(self) -> bool:
        def resident_kb() -> float:
            status = Path(f"/proc/{server.pid}/status").read_text()
            return 1.024 * int(re.findall(r"VmRSS:\s*(\d+)", status)[0])

        sizes = [f"--max-num-seqs={OPEN_STREAMS}", "--max-num-batched-tokens=16384"]
        # A large model, so that the client can read all the streams as fast as they come.
        sizes += ["--tensor-parallel-size=8", "--block-size=16"]
        with self.server("llama-3.1-70b", *sizes) as server:
            before = resident_kb()
            with self.streams(server, OPEN_STREAMS):
                time.sleep(3)
                each = (resident_kb() - before) / OPEN_STREAMS
        self.row(
            f"KB for each of {OPEN_STREAMS:,} streams", f"{each:.1f}", f"under {MOST_STREAM_KB}"
        )
        return each < MOST_STREAM_KB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--takt", type=Path, default=BUILD / "takt")
    parser.add_argument("--model", default=REAL_MODEL, help="for its tokenizer")
    parser.add_argument("--seconds", type=float, default=8, help="of streaming")
    options = parser.parse_args()
    model = model_folder(options.takt, options.model)
    rigs = [Rig(options.takt, transport) for transport in LEAST_TOKENS_PER_CORE]
    print("| Measure | Transport | Measured | Target |\n|---|---|---|---|")
    held = [rig.throughput(options.seconds) for rig in rigs]
    held += [rig.added_ttft(model) for rig in rigs]
    held += [rig.memory() for rig in rigs]
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
