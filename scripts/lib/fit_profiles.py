"""Fits the built-in hardware profiles to kernel timings from an H100.

Usage: fit_profiles.py DATA [--out FOLDER]

DATA holds gemm.csv, attention-prefill.csv, attention-decode.csv and all-reduce.csv, as described in
docs/hardware.md. NVIDIA measured them, and publishes them under Apache-2.0 in
ai-dynamo/aiconfigurator (commit 095f58a51). The formulas are those of src/cost/kernel_cost.cpp.
No end-to-end figure is used.
"""

import argparse
import copy
import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Table = dict[str, Array]
Rates = dict[str, float]
Json = dict[str, Any]

HEAD_SIZE = 128
ELEMENT_BYTES = {"bfloat16": 2, "fp8": 1}
NAMES = {"bfloat16": "bf16", "fp8": "fp8"}
CREDIT = (
    "NVIDIA's timings of vLLM's kernels and NCCL on an H100 (ai-dynamo/aiconfigurator, "
    "Apache-2.0). They are other people's kernels: takt's own have not been timed on a GPU"
)


def read(path: Path, column: str, value: str) -> Table:
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row[column] == value]
    if not rows:
        raise SystemExit(f"{path} has no row whose {column} is {value}")
    return {key: np.array([float(row[key]) for row in rows]) for key in rows[0] if key != column}


def fit(title: str, table: Table, formula: Callable[[Rates], Array], guess: Rates) -> Rates:
    """Least squares on logarithms, so that errors are relative and rates stay positive."""
    observed = np.log(table["microseconds"] * 1e-6)

    def residual(logs: Array) -> Array:
        errors: Array = np.log(formula(dict(zip(guess, np.exp(logs), strict=True)))) - observed
        return errors

    logs = np.log(np.array(list(guess.values())))
    nudge = 1e-6
    for _ in range(200):
        errors = residual(logs)
        slopes = [(residual(logs + nudge * axis) - errors) / nudge for axis in np.eye(len(logs))]
        step = np.linalg.lstsq(np.stack(slopes, axis=1), -errors, rcond=None)[0]
        logs += np.clip(step / 2, -0.5, 0.5)
    median, p90 = np.percentile(np.abs(np.expm1(residual(logs))), [50, 90])
    print(f"{title:24}{len(observed):6} rows, error: median {median:.1%}, p90 {p90:.1%}")
    return {key: float(f"{rate:.4g}") for key, rate in zip(guess, np.exp(logs), strict=True)}


def slower_of(a: Array, b: Array) -> Array:
    return np.sqrt(np.sqrt(a**4 + b**4))


def fit_gemm(data: Path, dtype: str) -> Rates:
    table = read(data / "gemm.csv", "dtype", dtype)
    m, n, k = table["m"], table["n"], table["k"]

    def seconds(rates: Rates) -> Array:
        memory = n * k * ELEMENT_BYTES[dtype] / rates["bytes_per_second"]
        compute = 2 * m * n * k / rates["flops"]
        return rates["launch_seconds"] + slower_of(memory, compute) + m * k * rates["input_seconds"]

    guess = {"launch_seconds": 4e-6, "bytes_per_second": 3e12, "flops": 8e14}
    return fit(f"gemm {dtype}", table, seconds, guess | {"input_seconds": 1e-13})


def fit_decode(data: Path, dtype: str) -> Rates:
    table = read(data / "attention-decode.csv", "kv_dtype", dtype)
    heads = table["batch"] * table["kv_heads"]
    cache_bytes = heads * table["tokens"] * 2 * HEAD_SIZE * ELEMENT_BYTES[dtype]

    def seconds(rates: Rates) -> Array:
        reading = cache_bytes / rates["bytes_per_second"]
        return rates["launch_seconds"] + heads * rates["kv_head_seconds"] + reading

    guess = {"launch_seconds": 1e-5, "kv_head_seconds": 2e-8, "bytes_per_second": 3e12}
    return fit(f"decode {dtype}", table, seconds, guess)


def fit_prefill(data: Path, dtype: str, decode: Rates) -> Rates:
    table = read(data / "attention-prefill.csv", "kv_dtype", dtype)
    tokens, batch = table["tokens"], table["batch"]
    queries = batch * tokens * table["heads"]
    operations = 4 * HEAD_SIZE * queries * (tokens + 1) / 2
    kv_heads = batch * table["kv_heads"]
    cache_bytes = kv_heads * tokens * 2 * HEAD_SIZE * ELEMENT_BYTES[dtype]
    as_decode = (
        decode["launch_seconds"]
        + kv_heads * decode["kv_head_seconds"]
        + cache_bytes / decode["bytes_per_second"]
    )

    def seconds(rates: Rates) -> Array:
        return as_decode + queries * rates["query_seconds"] + operations / rates["flops"]

    return fit(f"prefill {dtype}", table, seconds, {"query_seconds": 3e-10, "flops": 6e14})


def fit_all_reduce(data: Path, gpus: int) -> Json:
    table = read(data / "all-reduce.csv", "gpus", str(gpus))

    def seconds(rates: Rates) -> Array:
        return rates["launch_seconds"] + table["bytes"] / rates["bytes_per_second"]

    guess = {"launch_seconds": 1e-5, "bytes_per_second": 2e11}
    return {"gpus": gpus} | fit(f"all-reduce {gpus}", table, seconds, guess)


def h100(data: Path) -> Json:
    # What a norm or an activation costs beyond its bytes, even inside a CUDA graph. The timings
    # have no such kernel, so this one figure is assumed.
    kernels: Json = {"launch_seconds": 1.3e-6}
    for dtype, name in NAMES.items():
        decode = fit_decode(data, dtype)
        kernels[f"gemm_{name}"] = fit_gemm(data, dtype)
        kernels[f"attention_{name}"] = decode | fit_prefill(data, dtype, decode)
    kernels["all_reduce"] = [fit_all_reduce(data, gpus) for gpus in (2, 4, 8)]
    return {
        "format_version": 1,
        "name": "h100-sxm",
        "evidence": f"fitted to {CREDIT}",
        "is_gpu": True,
        "memory_bytes": 81559 << 20,
        "peak_bytes_per_second": 3.35e12,
        "peak_flops": 989e12,
        "kernels": kernels,
    }


def h200(base: Json) -> Json:
    """The same processor and links, with more and faster memory."""
    profile: Json = copy.deepcopy(base) | {
        "name": "h200-sxm",
        "evidence": f"scaled by the data sheets' memory bandwidth from {CREDIT}",
        "memory_bytes": 143771 << 20,
        "peak_bytes_per_second": 4.8e12,
    }
    gain = profile["peak_bytes_per_second"] / base["peak_bytes_per_second"]
    for rates in profile["kernels"].values():
        if isinstance(rates, dict):
            rates["bytes_per_second"] = float(f"{rates['bytes_per_second'] * gain:.4g}")
    return profile


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits the built-in hardware profiles.")
    parser.add_argument("data", type=Path, help="the folder with the four CSV files")
    default = Path(__file__).resolve().parents[2] / "src/cost/profiles"
    parser.add_argument("--out", type=Path, default=default)
    arguments = parser.parse_args()
    fitted = h100(arguments.data)
    for profile in (fitted, h200(fitted)):
        path = arguments.out / f"{profile['name']}.json"
        path.write_text(json.dumps(profile, indent=2) + "\n")


if __name__ == "__main__":
    main()
