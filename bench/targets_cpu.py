"""Measures the capacity of `targets` against the best `fcfs` budget, on the real model on the CPU.

Every tenth prompt is long. The latency targets are multiples of what a long prompt takes alone, so
that the load is equally hard on any machine. Rates climb a ladder, and a setting is given up after
two rungs fail in a row. It needs an idle machine for a few minutes.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_server import BUILD, REAL_MODEL, Server, model_folder, serving

SHORT, LONG, OUTPUT = 32, 512, 8
RUNG = 1.1
ATTAINMENT = 0.95
WANTED_RATIO = 1.3


@dataclass
class Passed:
    rate: float
    attainment: float
    worst_ttft_ms: float


class Experiment:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.give_up_at = time.monotonic() + options.seconds
        self.serve = [options.takt, "serve", model_folder(options.takt, options.model)]
        self.serve += ["--device=cpu", "--max-num-seqs=32"]
        with serving([*self.serve, "--scheduling-policy=fcfs"]) as server:
            lone = self.bench(server, f"--input-len={LONG}", "--output-len=1", "--num-requests=3")
        self.lone_ms = float(lone["ttft_ms"]["p50"])
        ttft_ms, itl_ms = 2 * self.lone_ms, self.lone_ms / 4
        self.targets = [f"--ttft-target={ttft_ms:.0f}ms", f"--itl-target={itl_ms:.0f}ms"]
        print(f"{LONG} tokens alone take {self.lone_ms:.0f} ms: {' '.join(self.targets)}")

    def bench(self, server: Server, *arguments: str) -> Any:
        command = [self.options.takt, "bench", f"--url={server.grpc_url}", "--json=-", *arguments]
        left = self.give_up_at - time.monotonic()
        try:
            done = subprocess.run(command, capture_output=True, timeout=max(left, 0), check=False)
        except subprocess.TimeoutExpired:
            sys.exit(f"gave up after {self.options.seconds} s; raise --seconds")
        if done.returncode != 0:
            sys.exit(done.stderr.decode())
        return json.loads(done.stdout)

    def lowest_rate(self) -> float:
        """Two thirds of what the machine could compute if every token were as cheap as prefill."""
        mean_tokens = 0.9 * SHORT + 0.1 * LONG + OUTPUT
        return 2 / 3 * LONG / (self.lone_ms / 1000) / mean_tokens

    def try_rate(self, server: Server, name: str, rate: float) -> Passed | None:
        report = self.bench(
            server,
            *self.targets,
            "--scenario=mixed",
            f"--input-len={SHORT}",
            f"--long-input-len={LONG}",
            f"--output-len={OUTPUT}",
            f"--num-requests={self.options.num_requests}",
            f"--attainment={ATTAINMENT}",
            f"--rate={rate:.3f}",
        )
        attainment, worst = report["attainment"], report["ttft_ms"]["max"]
        refused = report["requests"]["rejected"]
        print(
            f"{name} at {rate:.2f}/s: attainment {attainment:.2f}, worst TTFT {worst:.0f} ms, "
            f"worst gap {report['max_gap_ms']['max']:.0f} ms, {refused} refused",
            flush=True,
        )
        return Passed(rate, attainment, worst) if report["passed"] and not refused else None

    def climb(self, name: str, settings: list[str], rate: float) -> Passed | None:
        best = None
        failures = 0
        with serving([*self.serve, *self.targets, *settings]) as server:
            while failures < 2:
                passed = self.try_rate(server, name, rate)
                best = passed or best
                failures = 0 if passed else failures + 1
                rate *= RUNG
        return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--takt", type=Path, default=BUILD / "takt")
    parser.add_argument("--model", default=REAL_MODEL)
    parser.add_argument("--budgets", type=int, nargs="+", default=[64, 32, 96, 128])
    parser.add_argument("--num-requests", type=int, default=100, help="in each run")
    parser.add_argument("--seconds", type=int, default=480, help="give up after this long")
    options = parser.parse_args()
    experiment = Experiment(options)

    # Only the best budget matters, so each starts one rung above the best so far.
    fixed, fixed_name = None, ""
    for budget in options.budgets:
        name = f"fcfs, {budget} tokens"
        settings = ["--scheduling-policy=fcfs", f"--max-num-batched-tokens={budget}"]
        start = fixed.rate * RUNG if fixed else experiment.lowest_rate()
        if passed := experiment.climb(name, settings, start):
            fixed, fixed_name = passed, name
    if fixed is None:
        sys.exit("no fcfs budget passed the lowest rate: is the machine busy?")
    timed = experiment.climb("targets", ["--scheduling-policy=targets"], fixed.rate * RUNG)
    if timed is None:
        sys.exit("targets did no better than fcfs")

    print("\n| Policy | Requests/s | Attainment | Worst TTFT, s |\n|---|---|---|---|")
    for name, row in (fixed_name, fixed), ("targets", timed):
        print(
            f"| {name} | {row.rate:.2f} | {row.attainment:.2f} | {row.worst_ttft_ms / 1000:.1f} |"
        )
    ratio = timed.rate / fixed.rate
    print(f"\n{ratio:.2f} times the capacity, against a target of {WANTED_RATIO}")
    return 0 if ratio >= WANTED_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
