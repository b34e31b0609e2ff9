"""Checks and times the CUDA back end. Each stage is a process of its own, with a time limit."""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
ROOT = Path(__file__).resolve().parents[2]
BENCH = "bench/cuda_bench"
TESTS = "tests/backend/cuda/cuda_test"
# The libraries that a kit expects of the machine. It carries any others.
PROVIDED = ("libc.", "libm.", "libstdc++.", "libgcc_s.", "ld-linux", "libcudart.")
SKIPPED = 77  # a stage's exit code when it lacks something
# For all the parts of op_suite together, since one stuck kernel costs each of them 30 s.
OP_SUITE_SECONDS = 150

Json = dict[str, Any]


@dataclass
class Stage:
    name: str
    seconds: float
    command: list[str]
    obstacle: str | None = None  # why it cannot run here
    environment: dict[str, str] = field(default_factory=dict)

    def is_called(self, name: str) -> bool:
        """The name `op_suite` covers `op_suite.Wgmma`."""
        return f"{self.name}.".startswith(f"{name}.")


def find_tool(name: str) -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which(name) or shutil.which(name, path=toolkit)


def library_path() -> str:
    """Adds, last, the places where a machine may keep libcudart and libcublas, and a kit's."""
    folders = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64"]
    folders += [found for entry in sys.path for found in Path(entry).glob("nvidia/cu*/lib")]
    folders.append(ROOT / "lib")
    return ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *map(str, folders)]))


def list_suites(program: Path, pattern: str) -> dict[str, str]:
    """A filter for each suite of the tests that match, and for each GEMM that it runs on."""
    listing = subprocess.check_output(
        [program, "--gtest_list_tests", f"--gtest_filter={pattern}"],
        env=os.environ | {"LD_LIBRARY_PATH": library_path()},
        text=True,
    )
    suites: dict[str, list[str]] = {}
    for suite, tests in re.findall(r"^(\S+)\.\n((?:  .*\n)+)", listing, re.MULTILINE):
        for test in re.findall(r"^  (?!DISABLED_)(\S+)", tests, re.MULTILINE):
            name = ".".join([suite.split("/")[-1], *test.split("/")[1:]])
            suites.setdefault(name, []).append(f"{suite}.{test}")
    return {name: ":".join(tests) for name, tests in suites.items()}


def plan(programs: Path, out: Path, device: Json) -> list[Stage]:
    """The most telling stages come first, in case time runs out."""
    emulated = device["evidence"] == "emulated"
    not_hopper = None if device["capability"] == 90 else "it needs a Hopper GPU"
    sanitizer = find_tool("compute-sanitizer")
    no_sanitizer = None if sanitizer else "compute-sanitizer is not installed"
    if emulated:
        no_sanitizer = "compute-sanitizer cannot run on the emulator"

    def bench(name: str, seconds: float, obstacle: str | None = None, *more: str) -> Stage:
        return Stage(name, seconds, [str(programs / BENCH), name, *more], obstacle)

    def tests(pattern: str) -> list[str]:
        return [str(programs / TESTS), f"--gtest_filter={pattern}"]

    def sanitize(tool: str) -> Stage:
        prefix = [str(sanitizer), f"--tool={tool}", "--error-exitcode=1", "--print-limit=20"]
        chosen = tests("*OpSuite*:CudaGraphs*:Wgmma.*:*Attention.*:Fp8Cache.*-*/cublas")
        return Stage(tool, 60, prefix + chosen, no_sanitizer)

    # A kernel's fault fails every later test of its process, so each suite has its own. On the
    # emulator, CTest has already run the rest.
    suites = list_suites(programs / TESTS, "*Embed*:CudaGraphs.APadded*" if emulated else "*")
    self_check = bench("self_check", 60, not_hopper)
    self_check.environment = {"TAKT_EMULATOR_SELF_CHECK": "1"}
    torch = [sys.executable, str(Path(__file__).with_name("torch_attention.py"))]
    # The toolkit's libraries would shadow those that PyTorch brings.
    own_path = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    no_torch = "PyTorch cannot run on the emulator" if emulated else None
    return [
        *(Stage(f"op_suite.{name}", 45, tests(chosen)) for name, chosen in suites.items()),
        self_check,
        bench("serve", 90),
        bench("gemm", 90),
        bench("attention", 60),
        Stage("torch_attention", 60, [*torch, str(out / "gpu-check.json")], no_torch, own_path),
        bench("serve_cublas", 90),
        bench("serve_fp8", 90, not_hopper),
        sanitize("memcheck"),
        bench("sweep", 120, not_hopper, str(out / "gemm-table.txt")),
        *map(sanitize, ["synccheck", "racecheck"]),
    ]


def execute(stage: Stage, seconds: float, log: Path) -> tuple[int | None, str]:
    """Returns the exit code, or None after the time limit, and the output."""
    environment = os.environ | {"LD_LIBRARY_PATH": library_path()} | stage.environment
    with log.open("a+b") as file:
        file.write(f"==== {stage.name}: {' '.join(stage.command)}\n".encode())
        file.flush()
        start = file.tell()
        try:
            process = subprocess.Popen(
                stage.command,
                cwd=ROOT / "tests",
                env=environment,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        except OSError as error:
            return 127, str(error)
        code = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = process.wait(seconds)
        finally:
            if code is None:
                os.killpg(process.pid, signal.SIGKILL)
                # A process that is stuck in the driver may never be reaped.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
        file.seek(start)
        return code, file.read().decode(errors="replace")


def run(stage: Stage, seconds: float, log: Path) -> Json:
    if stage.obstacle:
        return {"status": "skipped", "reason": stage.obstacle}
    if seconds < 1:
        return {"status": "not run", "reason": "its time was spent on earlier stages"}
    code, output = execute(stage, seconds, log)
    rows, other = [], []
    for line in output.splitlines():
        try:
            rows.append(dict(json.loads(line)))
        except (TypeError, ValueError):
            other.append(line)
    result: Json = {"status": "passed", "rows": rows}
    if passed := re.search(r"\[  PASSED  \] (\d+) test", output):
        result["tests_passed"] = int(passed[1])
    if code is None:
        result |= {"status": "timed out", "reason": f"the limit was {seconds:.0f} s"}
    elif code == SKIPPED:
        result |= {"status": "skipped", "reason": other[-1]}
    elif code != 0:
        result |= {"status": "failed", "reason": f"exit code {code}"}
    elif result.get("tests_passed") == 0 and "[  SKIPPED ]" in output:
        result |= {"status": "skipped", "reason": "none of its tests applies to this GPU"}
    elif not rows and not result.get("tests_passed"):
        result |= {"status": "failed", "reason": "it checked nothing"}
    if result["status"] != "passed":
        result["output"] = other[-30:]
    return result


def run_in_turn(
    stages: list[Stage], end: float, log: Path, has_limits: bool
) -> Iterator[tuple[str, Json]]:
    """`end` holds in any case, and the stages' own limits only if `has_limits`."""
    suites_end = time.monotonic() + OP_SUITE_SECONDS  # they come first
    for stage in stages:
        now = time.monotonic()
        limits = [stage.seconds] if has_limits else []
        if has_limits and stage.is_called("op_suite"):
            limits.append(suites_end - now)
        yield stage.name, run(stage, min([end - now, *limits]), log)


def hardware_profile(report: Json) -> Json:
    """What a step costs on this GPU. Only stages that passed count, and null means unmeasured."""

    def rows(stage: str) -> list[Json]:
        result = report["stages"].get(stage, {})
        return list(result["rows"]) if result.get("status") == "passed" else []

    def peak(stage: str, key: str) -> float | None:
        rates = [row[key] for row in rows(stage) if row[key] and row["kernel"] != "takt_fp8"]
        return max(rates, default=None)

    return {
        "format_version": FORMAT_VERSION,
        "device": report["device"],
        "model": report["model"],
        "gemm_flops": peak("gemm", "flops"),
        "gemm_bytes_per_second": peak("gemm", "bytes_per_second"),
        "attention_flops": peak("attention", "flops"),
        "attention_bytes_per_second": peak("attention", "bytes_per_second"),
        "steps": rows("serve"),
    }


def headline(name: str, rows: list[Json]) -> str:
    if name.startswith("serve") and rows and rows[0]["median_gap_seconds"]:
        return f"one stream's token gap is {1000 * rows[0]['median_gap_seconds']:.2f} ms"
    if name != "gemm":
        return ""
    seconds = {(row["kernel"], row["matrix"], row["tokens"]): row["seconds"] for row in rows}
    ratios = [
        ours / seconds["cublas", matrix, tokens]
        for (kernel, matrix, tokens), ours in seconds.items()
        if kernel == "takt" and ours
    ]
    if not ratios:
        return ""
    return f"time against cuBLAS: median {statistics.median(ratios):.2f}, worst {max(ratios):.2f}"


def save(report: Json, out: Path) -> None:
    (out / "gpu-check.json").write_text(json.dumps(report, indent=1) + "\n")
    profile = json.dumps(hardware_profile(report), indent=1)
    (out / "hardware-profile.json").write_text(profile + "\n")


def check(programs: Path, out: Path, budget: float, chosen: list[str] | None) -> int:
    end = time.monotonic() + budget
    out.mkdir(parents=True, exist_ok=True)
    log = out / "gpu-check.log"
    log.write_text("")
    found = run(Stage("device", 60, [str(programs / BENCH), "device"]), 60, log)
    if found["status"] != "passed":
        sys.exit("\n".join([f"gpu-check: cannot start: {found['reason']}", *found["output"]]))
    device, model = found["rows"]
    stages = plan(programs, out, device)
    for name in chosen or []:
        if not any(stage.is_called(name) for stage in stages):
            names = ", ".join(stage.name for stage in stages)
            sys.exit(f"gpu-check: no stage is called {name}; choose from {names}")

    results: Json = {}
    report = {"format_version": FORMAT_VERSION, "device": device, "model": model, "stages": results}
    print(device["name"] + (": nothing is timed" if device["evidence"] == "emulated" else ""))
    save(report, out)
    stages = [stage for stage in stages if not chosen or any(map(stage.is_called, chosen))]
    has_limits = not chosen and device["evidence"] != "emulated"
    for name, result in run_in_turn(stages, end, log, has_limits):
        results[name] = result
        save(report, out)
        remark = result.get("reason") or headline(name, result["rows"])
        print(f"{name:32} {result['status']:10} {remark}".rstrip(), flush=True)
    print(f"The results are in {out}")
    return int(any(result["status"] not in ("passed", "skipped") for result in results.values()))


def pack(programs: Path, folder: Path) -> int:
    """The result is a checkout in little: its own scripts/gpu-check runs with no arguments."""
    for program in (BENCH, TESTS):
        target = folder / "build" / program
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["strip", "-o", target, programs / program], check=True)
        needed = subprocess.check_output(["ldd", programs / program], text=True)
        for library, source in re.findall(r"(\S+) => (/.*) \(", needed):
            if not library.startswith(PROVIDED):
                (folder / "lib").mkdir(exist_ok=True)
                shutil.copy(source, folder / "lib" / library)
    for name in ("gpu-check", "lib/gpu_check.py", "lib/torch_attention.py"):
        target = folder / "scripts" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "scripts" / name, target)
    shutil.copytree(ROOT / "tests/data", folder / "tests/data", dirs_exist_ok=True)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"Copy {folder} ({size / 2**20:.0f} MiB) to the GPU's machine; run its scripts/gpu-check")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default="gpu-check-results", help="the folder for the results")
    add("--budget", type=float, default=560, help="seconds for all the stages (default: 560)")
    add("--stages", nargs="+", metavar="STAGE", help="run only these, sharing the budget")
    add("--pack", type=Path, metavar="FOLDER", help="instead, gather what another machine needs")
    options = parser.parse_args()
    programs = ROOT / os.environ.get("TAKT_BUILD_DIR", "build")
    if not all((programs / program).exists() for program in (BENCH, TESTS)):
        sys.exit(f"gpu-check: first run: cmake --build {programs} --target cuda_bench cuda_test")
    if options.pack:
        return pack(programs, options.pack)
    # So that the stage in progress is ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("gpu-check: stopped"))
    return check(programs, options.out.resolve(), options.budget, options.stages)


if __name__ == "__main__":
    sys.exit(main())
