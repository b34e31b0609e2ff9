"""scripts/gpu-check, packed as it would travel, on the emulator."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("TAKT_BUILD_DIR", "build")

spec = importlib.util.spec_from_file_location("gpu_check", ROOT / "scripts/lib/gpu_check.py")
gpu_check = importlib.util.module_from_spec(spec)
spec.loader.exec_module(gpu_check)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    if not (BUILD / "emulator").exists():
        give_up = pytest.fail if os.environ.get("TAKT_CUDA") == "ON" else pytest.skip
        give_up("this build has no CUDA back end")
    folder = tmp_path_factory.mktemp("kit")
    subprocess.run([ROOT / "scripts/gpu-check", "--pack", folder], check=True)
    return folder


def check(kit, out, *arguments, **variables):
    variables |= {"LD_LIBRARY_PATH": str(BUILD / "emulator"), "TAKT_BUILD_DIR": "build"}
    command = [kit / "scripts/gpu-check", "--out", out, *arguments]
    code = subprocess.run(command, env=os.environ | variables, check=False).returncode
    return code, json.loads((out / "gpu-check.json").read_text())


def test_the_kit_is_small_and_needs_only_cuda(kit):
    assert sum(file.stat().st_size for file in kit.rglob("*")) < 48 << 20
    allowed = ("libc.", "libm.", "libstdc++.", "libgcc_s.", "ld-linux", "libcudart.")
    allowed += tuple(library.name for library in kit.glob("lib/*"))
    for program in (gpu_check.BENCH, gpu_check.TESTS):
        headers = subprocess.check_output(["objdump", "-p", kit / "build" / program], text=True)
        needed = [line.split()[1] for line in headers.splitlines() if "NEEDED" in line]
        assert needed
        assert [library for library in needed if not library.startswith(allowed)] == []


def test_passes_on_the_emulator_and_times_nothing(kit, tmp_path):
    code, report = check(kit, tmp_path)
    stages = report["stages"]
    others = {name: stage for name, stage in stages.items() if stage["status"] != "passed"}
    assert set(others) == {"torch_attention", "memcheck", "synccheck", "racecheck"}, others
    assert all("cannot run on the emulator" in stage["reason"] for stage in others.values())
    assert code == 0
    profile = json.loads((tmp_path / "hardware-profile.json").read_text())
    assert report["format_version"] == profile["format_version"] == 1
    assert profile["device"]["evidence"] == "emulated"
    rows = [profile, *(row for stage in stages.values() for row in stage.get("rows", []))]
    timings = [v for row in rows for k, v in row.items() if "second" in k or "flops" in k]
    assert len(timings) > 100
    assert set(timings) == {None}
    assert ["results agree" in row["note"] for row in stages["self_check"]["rows"]] == [True] * 4
    assert all(0 <= row["shortfall"] <= 0.15 for row in stages["serve"]["rows"])
    assert "Emulated H100" in (tmp_path / "gemm-table.txt").read_text()


def test_a_faulting_kernel_fails_only_its_stages(kit, tmp_path):
    stages = ["--stages", "serve", "serve_cublas"]
    code, report = check(kit, tmp_path, *stages, TAKT_EMULATOR_BROKEN_KERNELS="gemm_kernel")
    assert code == 1
    assert [stage["status"] for stage in report["stages"].values()] == ["failed", "passed"]
    assert "gemm_kernel" in report["stages"]["serve"]["output"][-1]


@pytest.mark.parametrize(
    ("instruction", "wrong", "stage"),
    [
        # The decode GEMM negates its products.
        (rb"(m64n16k16\.f32\.bf16.* p,) 1,", rb"\1-1,", "serve"),
        # The portable attention reads its values untransposed.
        (rb"(ldmatrix\S*)\.trans(\S*)", rb"\1\2      ", "self_check"),
    ],
)
def test_a_wrong_result_without_a_fault_fails(kit, tmp_path, instruction, wrong, stage):
    copy = shutil.copytree(kit, tmp_path / "kit")
    bench = copy / "build" / gpu_check.BENCH
    program, changes = re.subn(instruction, wrong, bench.read_bytes())
    assert changes > 0
    bench.write_bytes(program)
    code, report = check(copy, tmp_path, "--stages", stage)
    assert code == 1
    last_line = report["stages"][stage]["output"][-1]
    assert re.search("is not the reference's|host: its results differ", last_line)


def test_a_fault_in_one_suite_spares_the_others(kit, tmp_path):
    broken = {"TAKT_EMULATOR_BROKEN_KERNELS": "attention_kernel"}
    code, report = check(kit, tmp_path, "--stages", "op_suite", **broken)
    assert code == 1
    assert {name: stage["status"] for name, stage in report["stages"].items()} == {
        "op_suite.CudaGraphs": "failed",
        "op_suite.LargeHead": "passed",
        "op_suite.OpSuite.auto": "passed",
        "op_suite.OpSuite.cublas": "passed",
    }


@pytest.mark.parametrize(
    ("script", "seconds", "status"),
    [
        ("sleep 600", 1, "timed out"),
        ("true", 60, "failed"),
        ("echo '{}'", 0, "not run"),
        ("echo '[  PASSED  ] 0 tests.'", 60, "failed"),
        ("echo '[  PASSED  ] 0 tests.\n[  SKIPPED ] 1 test'", 60, "skipped"),
    ],
)
def test_a_stage_that_proves_nothing_does_not_pass(tmp_path, script, seconds, status):
    stage = gpu_check.Stage("stage", seconds, ["sh", "-c", script])
    assert gpu_check.run(stage, seconds, tmp_path / "log")["status"] == status


def test_a_kernel_that_hangs_in_every_suite_leaves_time_for_the_rest(monkeypatch, tmp_path):
    spent = {}

    def hang_in_suites(stage, seconds, log):
        hangs = stage.is_called("op_suite")
        spent[stage.name] = seconds if hangs else 1
        return (None, "") if hangs else (0, "{}")

    monkeypatch.setattr(gpu_check, "execute", hang_in_suites)
    monkeypatch.setattr(gpu_check, "time", SimpleNamespace(monotonic=lambda: sum(spent.values())))
    stages = [gpu_check.Stage(f"op_suite.{i}", 45, []) for i in range(18)]
    stages.append(gpu_check.Stage("serve", 90, []))
    results = dict(gpu_check.run_in_turn(stages, 560, tmp_path / "log", has_limits=True))
    assert sum(spent.values()) == gpu_check.OP_SUITE_SECONDS + 1
    assert results["op_suite.17"]["status"] == "not run"
    assert results["serve"]["status"] == "passed"


def test_timings_reach_the_profile_and_the_summary():
    def row(kernel, seconds):
        rates = {"flops": 8 / seconds, "bytes_per_second": 4 / seconds}
        return {"kernel": kernel, "matrix": "qkv", "tokens": 1, "seconds": seconds, **rates}

    rows = [row("cublas", 4), row("takt", 2), row("takt_fp8", 1)]
    stages = {"gemm": {"status": "passed", "rows": rows}, "attention": {"status": "failed"}}
    profile = gpu_check.hardware_profile({"device": {}, "model": {}, "stages": stages})
    assert (profile["gemm_flops"], profile["attention_flops"]) == (4, None)
    assert "median 0.50" in gpu_check.headline("gemm", rows)
    assert "6.00 ms" in gpu_check.headline("serve", [{"median_gap_seconds": 0.006}])
