"""Includes follow the table of modules in docs/architecture.md."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# Every module may also use core.
MAY_USE = {
    "core": set(),
    "kv": set(),
    "cost": set(),
    "scheduler": {"kv", "cost"},
    "engine": {"scheduler", "cost"},
    "model": set(),
    "kernels/cpu": set(),
    "kernels/cuda": set(),
    "backend/cpu": {"model", "kernels/cpu"},
    "backend/cuda": {"model", "kernels/cuda"},
    "backend/sim": {"cost", "model"},
    "text": set(),
    "metrics": set(),
    "observe": {"metrics"},
    "transfer": {"engine", "metrics"},
    "config": set(),
    "hub": set(),
    "service": {"engine", "text", "metrics", "observe", "transfer", "config"},
    "grpc": {"service", "transfer"},
    "http": {"service"},
    "workload": set(),
    "report": {"workload"},
    "load": {"workload", "report", "grpc"},
    "plan": {"workload", "report", "engine", "transfer", "cost", "backend/sim", "config"},
}
MAY_USE["cli"] = set(MAY_USE)

# Libraries that belong to certain modules. Without the first two, all up to service links without a
# transport; without the third, a CPU-only build needs no toolkit.
LIBRARY_USERS = {
    r"grpc(pp)?/|google/protobuf/|.*\.pb\.h": {"grpc", "load"},
    r"boost/(asio|beast)": {"http"},
    r"cuda|cublas|nccl": {"kernels/cuda", "backend/cuda"},
}


def module_of(path):
    inner = re.sub(r"^(include/takt|takt|src)/", "", path)
    return next((module for module in MAY_USE if inner.startswith(module + "/")), None)


def faults(path, text):
    user = module_of(path)
    if user is None:
        yield f"{path} is in no module of the table"
        return
    for bracket, name in re.findall(r'^\s*#\s*include\s*(["<])(.+?)[">]', text, re.MULTILINE):
        target = os.path.normpath(Path(path).parent / name if name.startswith("..") else name)
        if re.match(r"(include|takt|src|kernels|tests|bench)/", target) and ".pb." not in target:
            allowed = module_of(target) in MAY_USE[user] | {user, "core"}
        elif bracket == "<" or ".pb." in target:
            allowed = all(user in users for p, users in LIBRARY_USERS.items() if re.match(p, name))
        else:
            allowed = True  # a neighbour in the same folder
        if not allowed:
            yield f"{path}: {user} may not include {name}"


def test_includes_follow_the_table():
    files = [
        file
        for folder in ("include", "src", "kernels")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".h", ".cpp", ".cuh", ".cu")
    ]
    paths = {file.relative_to(ROOT).as_posix(): file for file in files}
    assert {module_of(path) for path in paths} >= set(MAY_USE)
    assert [fault for path, file in paths.items() for fault in faults(path, file.read_text())] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/scheduler/a.cpp", '#include "takt/engine/engine.h"'),
        ("include/takt/core/a.h", " # include <takt/kv/block_pool.h>"),
        ("src/grpc/a.cpp", '#include "takt/engine/engine.h"'),
        ("src/text/a.cpp", '#include "../model/file.h"'),
        ("src/backend/cpu/a.cpp", '#include "kernels/cuda/gemm.h"'),
        ("src/cli/a.cpp", '#include "tests/support/a.h"'),
        ("src/service/a.cpp", "#include <grpcpp/grpcpp.h>"),
        ("src/service/a.cpp", '#include "takt/v1/inference.pb.h"'),
        ("src/utils/a.cpp", ""),
    ],
)
def test_a_wrong_include_is_found(path, line):
    assert len(list(faults(path, line))) == 1
