#!/usr/bin/env python3
"""Checks `takt plan` against what was measured. Exits 1 when a target is missed.

cpu [MODEL]   calibrates, then predicts and measures three loads: 12 minutes of an idle machine
published     the H100 profile against figures that vLLM and TensorRT-LLM have published
speed TRACE   how long an Azure trace takes to simulate, once and ten times over
"""

import argparse
import csv
import json
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from local_server import BUILD, REAL_MODEL, model_folder, report, serving

Json = dict[str, Any]

LIMIT = 0.10
# Lengths, and targets for the server and the judge alike. Those are multiples of a lone request's
# TTFT or gap, so that a load is equally hard on any machine.
CPU_LOADS = {
    "chat": ("64-192", "24-72", {"ttft": 10, "itl": 20}),
    "long prompts": ("300-700", "8", {"ttft": 5, "itl": 40}),
    "long answers": ("16", "64-192", {"ttft": 20, "tpot": 3}),
}
# Output tokens/s at 128/128, 1000/1000 and 2048/128, from TensorRT-LLM 1.0's performance overview.
SATURATED = {("llama-3.1-8b", 1): (28312, 15220, 3450), ("llama-3.3-70b", 2): (6378, 4205, 762)}


def plan(takt: str, *arguments: object) -> Json:
    return report(takt, "plan", *arguments, "--no-compare", "--replicas=1")


def row(case: str, figure: str, predicted: float, measured: float) -> bool:
    error = predicted / measured - 1 if measured else float("inf")
    print(f"| {case} | {figure} | {predicted:,.5g} | {measured:,.5g} | {error:+.1%} |", flush=True)
    return abs(error) <= LIMIT


def check_load(options: argparse.Namespace, model: Path, profile: Path, name: str) -> list[bool]:
    takt = options.takt
    inputs, outputs, multiples = CPU_LOADS[name]
    load = [f"--input-len={inputs}", f"--output-len={outputs}", "--attainment=0.9"]
    alone = plan(takt, model, "--hardware", profile, *options.setting, *load)
    units = {key: alone["ttft_ms" if key == "ttft" else "itl_ms"]["p50"] for key in multiples}
    targets = [f"--{key}-target={times * units[key]:.0f}ms" for key, times in multiples.items()]
    settings = [*targets, *options.setting]

    def predict(*more: object) -> Json:
        return plan(takt, model, "--hardware", profile, *settings, *load, *more)

    saturated = predict()["saturated_rps"]
    load.append(f"--num-requests={max(round(options.seconds * saturated), 10)}")
    capacity = predict("--find-capacity")["capacity_rps"]
    if capacity == 0:
        sys.exit(f"this machine is too slow for the targets of {name}")
    with serving([takt, "serve", model, "--device=cpu", *settings]) as server:

        def measure(*more: object) -> Json:
            return report(takt, "bench", "--url", server.grpc_url, *targets, *load, *more)

        rate = f"--rate={min(capacity, saturated) / 2:.4g}"
        predicted, measured = predict(rate), measure(rate)
        held = [
            row(name, figure, predicted[key]["p50"], measured[key]["p50"])
            for figure, key in (("median TTFT, ms", "ttft_ms"), ("median gap, ms", "itl_ms"))
        ]
        if not options.medians_only:
            found = measure("--find-capacity", f"--rate={0.8 * capacity:.4g}")["capacity_rps"]
            held.append(row(name, "capacity, requests/s", capacity, found))
    return held


def cpu(options: argparse.Namespace) -> list[bool]:
    model = model_folder(options.takt, options.model)
    held = []
    print("| Load | Figure | Predicted | Measured | Error |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        profile = options.hardware or Path(folder) / "profile.json"
        for name in options.load or CPU_LOADS:
            # Each time, since a shared machine's memory bandwidth drifts from minute to minute.
            if not options.hardware:
                calibrate = ["--device=cpu", "--calibrate", "--profile-output", profile]
                plan(options.takt, model, *calibrate, *options.setting)
            held += check_load(options, model, profile, name)
    return held


def published(options: argparse.Namespace) -> list[bool]:
    """Only the token gap of one stream is a target. Nothing here was fitted to."""

    def predict(model: str, users: int, inputs: int, outputs: int, *more: object) -> Json:
        lengths = [f"--input-len={inputs}", f"--output-len={outputs}", f"--concurrency={users}"]
        return plan(options.takt, model, *lengths, "--scheduling-policy=fcfs", *more)

    print("| Set-up | Figure | Predicted | Published | Error |\n|---|---|---|---|---|")
    held = []
    for context in (100, 20_000, 100_000):
        gap = predict("llama-3.1-8b", 1, context, 2, "--num-requests=1")["itl_ms"]["p50"]
        case = f"vLLM, 8B bf16, one stream at {context:,} tokens"
        held.append(row(case, "gap, ms", gap, 6.44 + 4.37e-5 * context))
    eight = predict("llama-3.1-8b", 8, 20_000, 2000, "--num-requests=80")
    case = "vLLM, 8B bf16, 8 streams, 20,000/2,000"
    row(case, "median gap, ms", eight["itl_ms"]["p50"], 15.18)
    row(case, "output tokens/s", eight["output_tokens_per_s"], 450)
    offline = ["--quantization=fp8", "--kv-cache-dtype=fp8", "--max-num-seqs=2048"]
    offline += ["--max-num-waiting-reqs=10000", "--max-num-waiting-tokens=100000000"]
    offline += ["--max-queue-time=1h", "--num-requests=6000"]
    for (model, gpus), figures in SATURATED.items():
        for lengths, figure in zip(((128, 128), (1000, 1000), (2048, 128)), figures, strict=True):
            run = predict(model, 4096, *lengths, *offline, f"--tensor-parallel-size={gpus}")
            size = model.rsplit("-", maxsplit=1)[1].upper()
            case = f"TensorRT-LLM, {size} FP8 on {gpus}, {lengths[0]}/{lengths[1]}"
            row(case, "output tokens/s", run["output_tokens_per_s"], figure)
    return held


def speed(options: argparse.Namespace) -> list[bool]:
    with options.trace.open(newline="") as file:
        _, *rows = csv.reader(file)
    moments = [datetime.fromisoformat(when).timestamp() for when, _, _ in rows]
    span = moments[-1] - moments[0] + 1

    def seconds(title: str, trace: object, *more: str) -> float:
        start = time.monotonic()
        run = report(options.takt, "plan", "llama-3.1-8b", "--trace", trace, *more)
        taken = time.monotonic() - start
        print(f"{title}: {run['requests']['succeeded']:,} requests in {taken:.2f} s", flush=True)
        return taken

    whole = seconds("the whole report", options.trace)
    once = seconds("one replay", options.trace, "--no-compare")
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as longer:
        for lap in range(10):
            for moment, (_, inputs, outputs) in zip(moments, rows, strict=True):
                line = {"timestamp": round(1000 * (moment - moments[0] + lap * span))}
                line |= {"input_length": int(inputs), "output_length": int(outputs)}
                print(json.dumps(line), file=longer)
        longer.flush()
        ratio = seconds("ten times over", longer.name, "--no-compare") / once
    print(f"ten times the requests took {ratio:.1f} times as long")
    return [whole < 10, ratio < 13]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--takt", default=str(BUILD / "takt"))
    checks = parser.add_subparsers(required=True)
    on_cpu = checks.add_parser("cpu")
    on_cpu.set_defaults(check=cpu)
    on_cpu.add_argument("model", nargs="?", default=REAL_MODEL)
    on_cpu.add_argument("--load", action="append", choices=CPU_LOADS, help="only this one")
    on_cpu.add_argument("--seconds", type=float, default=20, help="of work in each run")
    on_cpu.add_argument("--medians-only", action="store_true", help="measure no capacity")
    on_cpu.add_argument("--hardware", type=Path, help="a profile to use in place of calibrating")
    on_cpu.add_argument("--setting", action="append", default=[], help="as --setting=--threads=1")
    checks.add_parser("published").set_defaults(check=published)
    timing = checks.add_parser("speed")
    timing.set_defaults(check=speed)
    timing.add_argument("trace", type=Path)
    options = parser.parse_args()
    sys.exit(0 if all(options.check(options)) else 1)


if __name__ == "__main__":
    main()
