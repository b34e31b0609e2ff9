"""Measures the capacity of `targets` against the best `fcfs` budget, on the real model on the CPU.

Short and long prompts are mixed. The latency targets are multiples of what 512 tokens take alone,
so that the load is equally hard on any machine. Rates climb a ladder that ends below what the
machine can sustain, and a setting is given up after two rungs fail in a row. It needs an idle
machine for a quarter of an hour.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_server import BUILD, REAL_MODEL, Server, model_folder, report, serving

LOADS = {
    "lognormal": ["--input-len=lognormal:128,0.8"],
    "two-sizes": ["--scenario=mixed", "--input-len=32", "--long-input-len=512"],
}
RUNG = 1.15
RUNGS = 8
TOP_RUNG = 0.9  # of the flat-out rate
ATTAINMENT = 0.95
WANTED_RATIO = 1.3


@dataclass
class Passed:
    rung: int
    attainment: float
    worst_ttft_ms: float


class Experiment:
    def __init__(self, options: argparse.Namespace) -> None:
        self.takt = options.takt
        self.load = [*LOADS[options.load], "--output-len=8", f"--seed={options.seed}"]
        self.load.append(f"--num-requests={options.num_requests}")
        self.serve = [options.takt, "serve", model_folder(options.takt, options.model)]
        self.serve += ["--device=cpu", "--max-num-seqs=32", "--max-model-len=2048"]
        with serving([*self.serve, "--scheduling-policy=fcfs"]) as server:
            lone = self.bench(server, "--input-len=512", "--output-len=1", "--num-requests=3")
            flat_out = self.bench(server, *self.load, "--concurrency=16")["achieved_rps"]
        self.rates = [TOP_RUNG * flat_out / RUNG**down for down in reversed(range(RUNGS))]
        lone_ms = lone["ttft_ms"]["p50"]
        self.targets = [f"--ttft-target={2 * lone_ms:.0f}ms", f"--itl-target={lone_ms / 4:.0f}ms"]
        print(f"512 tokens alone take {lone_ms:.0f} ms: {' '.join(self.targets)}")
        print(f"Flat out, the machine serves {flat_out:.2f} of these requests a second")

    def bench(self, server: Server, *arguments: str) -> Any:
        return report(self.takt, "bench", f"--url={server.grpc_url}", *arguments)

    def try_rung(self, server: Server, name: str, rung: int) -> Passed | None:
        judged = [*self.targets, f"--attainment={ATTAINMENT}", f"--rate={self.rates[rung]:.3f}"]
        run = self.bench(server, *self.load, *judged)
        attainment, worst = run["attainment"], run["ttft_ms"]["max"]
        refused = run["requests"]["rejected"]
        print(
            f"{name} at {self.rates[rung]:.2f}/s: attainment {attainment:.2f}, worst TTFT "
            f"{worst:.0f} ms, worst gap {run['max_gap_ms']['max']:.0f} ms, {refused} refused",
            flush=True,
        )
        return Passed(rung, attainment, worst) if run["passed"] and not refused else None

    def climb(self, name: str, settings: list[str], first: int) -> Passed | None:
        best = None
        failures = 0
        with serving([*self.serve, *self.targets, *settings]) as server:
            for rung in range(first, RUNGS):
                passed = self.try_rung(server, name, rung)
                best = passed or best
                failures = 0 if passed else failures + 1
                if failures == 2:
                    break
        return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--takt", type=Path, default=BUILD / "takt")
    parser.add_argument("--model", default=REAL_MODEL)
    parser.add_argument("--load", choices=LOADS, default="lognormal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budgets", type=int, nargs="+", default=[96, 64, 32, 128])
    parser.add_argument("--num-requests", type=int, default=100, help="in each run")
    options = parser.parse_args()
    experiment = Experiment(options)

    # Only the best budget matters, so each starts one rung above the best so far.
    fixed, fixed_name = None, ""
    for budget in options.budgets:
        name = f"fcfs, {budget} tokens"
        settings = ["--scheduling-policy=fcfs", f"--max-num-batched-tokens={budget}"]
        if passed := experiment.climb(name, settings, fixed.rung + 1 if fixed else 0):
            fixed, fixed_name = passed, name
    if fixed is None:
        sys.exit("no fcfs budget passed the lowest rate: is the machine busy?")
    timed = experiment.climb("targets", ["--scheduling-policy=targets"], fixed.rung + 1)
    if timed is None:
        sys.exit("targets did no better than fcfs")

    print("\n| Policy | Requests/s | Attainment | Worst TTFT, s |\n|---|---|---|---|")
    for name, row in (fixed_name, fixed), ("targets", timed):
        cells = f"{row.attainment:.2f} | {row.worst_ttft_ms / 1000:.1f}"
        print(f"| {name} | {experiment.rates[row.rung]:.2f} | {cells} |")
    ratio = RUNG ** (timed.rung - fixed.rung)
    print(f"\n{ratio:.2f} times the capacity, against a target of {WANTED_RATIO}")
    return 0 if ratio >= WANTED_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
