#!/usr/bin/env python3
"""Measures what a prefill server does to latency, on simulated H100s, and checks `takt plan`.

One load of mostly short and some long prompts goes to a server alone, and then to the same server
with a prefill server, over a fast link and a slow one. Exits 1 if a prediction is off by 15%.
"""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from local_server import BUILD, report, serving

LIMIT = 0.15
SETTINGS = ["llama-3.1-8b", "--scheduling-policy=fcfs"]
LOAD = ["--scenario=mixed", "--input-len=256", "--long-input-len=16000", "--output-len=128"]
LINKS = {"none": None, "10 GiB/s": "10GiB", "2 GiB/s": "2GiB"}


def figures(run: dict[str, Any]) -> dict[str, float]:
    short, long = (run["classes"][name] for name in ("short", "long"))
    return {
        "TTFT of long prompts, p50": long["ttft_ms"]["p50"],
        "TTFT of short prompts, p90": short["ttft_ms"]["p90"],
        "Worst gap, p90": run["max_gap_ms"]["p90"],
    }


def measure(takt: Path, load: list[str], link: str | None) -> dict[str, Any]:
    serve: list[str | Path] = [takt, "serve", *SETTINGS, "--device=sim", "--prefill-key=bench"]
    with ExitStack() as stack:
        if link:
            prefill = stack.enter_context(serving(serve))
            serve += [f"--prefill-servers={prefill.grpc_url}", f"--kv-link-speed={link}"]
        server = stack.enter_context(serving(serve))
        if link:
            server.await_log("is in use")
        return report(takt, "bench", f"--url={server.grpc_url}", *load)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--takt", type=Path, default=BUILD / "takt")
    parser.add_argument("--rate", type=float, default=6)
    parser.add_argument("--num-requests", type=int, default=200)
    options = parser.parse_args()
    load = [*LOAD, f"--rate={options.rate}", f"--num-requests={options.num_requests}"]
    errors = []
    print("| Link | Figure, ms | Predicted | Measured | Error |\n|---|---|---|---|---|")
    for name, link in LINKS.items():
        split = ["--prefill-replicas=1", f"--kv-link-speed={link}"] if link else []
        plan = report(
            options.takt, "plan", *SETTINGS, *load, "--replicas=1", "--no-compare", *split
        )
        measured = figures(measure(options.takt, load, link))
        for figure, predicted in figures(plan).items():
            errors.append(predicted / measured[figure] - 1)
            cells = f"{predicted:,.1f} | {measured[figure]:,.1f} | {errors[-1]:+.1%}"
            print(f"| {name} | {figure} | {cells} |", flush=True)
    sys.exit(0 if max(map(abs, errors)) <= LIMIT else 1)


if __name__ == "__main__":
    main()
