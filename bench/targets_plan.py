"""Compares the ways of batching in `takt plan`, and prints the tables of docs/targets.md.

Llama-3.1-8B on a simulated H100, with gaps of 30 ms and 99% attainment. TRACES is a folder with
azure-conversation.csv and azure-code.csv: the 2023 traces of github.com/Azure/AzurePublicDataset.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_server import BUILD

Curve = list[tuple[float, float]]  # requests a second, attainment

TARGETS = ["--scheduling-policy=targets"]
WHOLE = ["--enable-chunked-prefill=false", "--max-num-batched-tokens=16384"]
BASELINES = {
    "static": ["--scheduling-policy=static", *WHOLE],
    "unchunked": ["--scheduling-policy=fcfs", *WHOLE],
}
# Outwards from the likeliest. A step of 2,048 tokens already takes twice the gap target.
BUDGETS = sorted(range(256, 2049, 128), key=lambda budget: abs(budget - 960))
COLOURS = {"static": "#777777", "unchunked": "#cc79a7", "fixed": "#e69f00", "targets": "#0072b2"}


def fixed(budget: int) -> list[str]:
    return ["--scheduling-policy=fcfs", f"--max-num-batched-tokens={budget}"]


@dataclass
class Load:
    takt: Path
    name: str
    arguments: list[str]
    wanted_ratio: float
    trace_rate: float | None = None

    def plan(self, *more: str) -> Any:
        command = [str(self.takt), "plan", "llama-3.1-8b", "--itl-target=30ms", "--no-compare"]
        done = subprocess.run(
            [*command, "--json=-", *self.arguments, *more], capture_output=True, check=False
        )
        if done.returncode != 0:
            sys.exit(done.stderr.decode())
        return json.loads(done.stdout)

    def capacity(self, settings: list[str]) -> Any:
        return self.plan(*settings, "--find-capacity")

    def at(self, rate: float, settings: list[str]) -> Any:
        if self.trace_rate:
            return self.plan(*settings, f"--speedup={rate / self.trace_rate}")
        return self.plan(*settings, f"--rate={rate}", "--replicas=1")

    def best_budget(self) -> tuple[int, Any]:
        """A budget is searched only if it passes just above the best capacity so far."""
        best, report = BUDGETS[0], self.capacity(fixed(BUDGETS[0]))
        for budget in BUDGETS[1:]:
            if not self.at(1.01 * report["capacity_rps"], fixed(budget))["passed"]:
                continue
            found = self.capacity(fixed(budget))
            if found["capacity_rps"] > report["capacity_rps"]:
                best, report = budget, found
        return best, report


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def report_row(load: Load, policy: str, capacity: str, report: Any, ratio: str = "") -> None:
    ttft = report["ttft_ms"]
    figures = f"{report['attainment']:.1%}", f"{ttft['p50']:.0f}", f"{ttft['max']:,.0f}"
    row(load.name, policy, capacity, ratio, *figures, report["requests"]["rejected"])


def compare(load: Load) -> tuple[bool, float, dict[str, Curve]]:
    """Prints a load's rows. Returns the verdict, the capacity of targets, and a trace's curves."""
    budget, best = load.best_budget()
    rates = [best["capacity_rps"] * times for times in (0.25, 0.5, 0.75, 1, 1.25, 1.6, 2.1, 3)]
    curves = {}
    if load.trace_rate:
        for name, settings in {**BASELINES, "fixed": fixed(budget), "targets": TARGETS}.items():
            reports = [load.at(rate, settings) for rate in rates]
            curves[name] = [(rate, r["attainment"]) for rate, r in zip(rates, reports, strict=True)]
            if name in BASELINES and reports[0]["passed"]:
                found = load.capacity(settings)
                report_row(load, name, f"{found['capacity_rps']:.3g}", found)
            elif name in BASELINES:
                report_row(load, name, f"under {rates[0]:.2g}", reports[0])
    timed = load.capacity(TARGETS)
    ratio = timed["capacity_rps"] / best["capacity_rps"]
    report_row(load, f"`fcfs`, {budget} tokens", f"{best['capacity_rps']:.3g}", best, "1")
    report_row(load, "`targets`", f"{timed['capacity_rps']:.3g}", timed, f"**{ratio:.2f}**")
    met = ratio >= load.wanted_ratio and timed["requests"]["rejected"] == 0
    return met, timed["capacity_rps"], curves


def overload(load: Load, capacity: float) -> bool:
    goodputs = [
        times
        * capacity
        * load.at(times * capacity, [*TARGETS, "--max-queue-time=2s"])["attainment"]
        for times in (1, 1.25, 1.5, 2)
    ]
    row(load.name, *(f"{goodput:.3g}" for goodput in goodputs))
    return bool(goodputs[-1] >= 0.9 * max(goodputs))


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "black") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def panel(left: int, title: str, curves: dict[str, Curve]) -> list[str]:
    """Misses on a logarithmic axis from 0.1%, where 99% attainment is a line to cross."""
    width, top, height = 340, 60, 210
    most = curves["targets"][-1][0]

    def y(missed: float) -> float:
        return top - height * math.log10(max(missed, 1e-3)) / 3

    parts = [text(left + width / 2, top - 12, title)]
    for missed in 1e-3, 1e-2, 1e-1, 1:
        style = 'stroke="black" stroke-dasharray="4"' if missed == 1e-2 else 'stroke="#dddddd"'
        parts.append(f'<path d="M{left} {y(missed):.0f}h{width}" {style}/>')
        parts.append(text(left - 6, y(missed) + 4, f"{100 * missed:g}%", "end"))
    tick = 10 ** math.floor(math.log10(most))
    for i in range(int(most / tick) + 1):
        parts.append(text(left + width * i * tick / most, top + height + 18, f"{i * tick:g}"))
    parts.append(text(left + width / 2, top + height + 38, "requests a second"))
    for name, curve in curves.items():
        points = " ".join(f"{left + width * rate / most:.0f},{y(1 - a):.0f}" for rate, a in curve)
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}" stroke-width="2"/>'
        )
    return parts


def plot(panels: dict[str, dict[str, Curve]]) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 345" font-family="sans-serif"'
        ' font-size="13">',
        '<rect width="840" height="345" fill="white"/>',
        text(420, 20, "Requests that miss a target (simulated: Llama-3.1-8B on an H100)"),
    ]
    for i, (title, curves) in enumerate(panels.items()):
        parts += panel(60 + 420 * i, title, curves)
    for i, (name, colour) in enumerate(COLOURS.items()):
        label = "best fixed budget" if name == "fixed" else name
        parts.append(f'<path d="M{170 + 140 * i} 328h20" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(195 + 140 * i, 332, label, "start"))
    return "\n".join([*parts, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", metavar="TRACES", type=Path)
    parser.add_argument("--takt", type=Path, default=BUILD / "takt")
    parser.add_argument("--svg", type=Path, help="write the plot here")
    parser.add_argument("--only", choices=["traces", "uniform"])
    options = parser.parse_args()

    loads = []
    for name, ttft, ratio in ("conversation", "500ms", 1.2), ("code", "1s", 2.0):
        arguments = [f"--trace={options.traces}/azure-{name}.csv", f"--ttft-target={ttft}"]
        load = Load(options.takt, f"Azure {name}, TTFT {ttft}", arguments, ratio)
        load.trace_rate = load.plan()["offered_rps"]
        loads.append(load)
    for prompt, output in (128, 128), (1000, 200), (2048, 16):
        arguments = [f"--input-len={prompt}", f"--output-len={output}", "--ttft-target=500ms"]
        loads.append(Load(options.takt, f"{prompt} in, {output} out", arguments, 0.97))
    if options.only:
        loads = [load for load in loads if bool(load.trace_rate) == (options.only == "traces")]

    figures = "Attainment", "Median TTFT, ms", "Worst TTFT, ms", "Refused"
    heading("Load", "Batching", "Capacity, requests/s", "Ratio", *figures)
    verdicts, capacities, curves = zip(*map(compare, loads), strict=True)
    if options.svg:
        panels = {load.name: some for load, some in zip(loads, curves, strict=True) if some}
        options.svg.write_text(plot(panels))
    heading("Load", "At capacity", "1.25 times", "1.5 times", "Twice")
    held = [overload(load, capacity) for load, capacity in zip(loads, capacities, strict=True)]
    print(f"\nCapacity: {'met' if all(verdicts) else 'MISSED'}")
    print(f"Goodput at twice capacity: {'met' if all(held) else 'MISSED'}")
    return 0 if all(verdicts) and all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
