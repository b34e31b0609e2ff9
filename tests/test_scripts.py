"""The scripts' decisions, with stand-ins for the programs that would change the machine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


class Machine:
    """Runs a script with some programs replaced, and records the calls to those."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        (folder / "build").mkdir()
        (folder / "calls").touch()
        for name in ("apt-get", "sudo", "cmake"):
            self.replace(f"bin/{name}")

    def replace(self, path, body=""):
        program = self.folder / path
        program.write_text(f'#!/bin/sh\necho {program.name} "$@" >>"{self.folder}/calls"\n{body}\n')
        program.chmod(0o755)

    def run(self, script, *arguments):
        environment = {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "HOME": self.folder,
            "TAKT_BUILD_DIR": self.folder / "build",
        }
        command = [ROOT / "scripts" / script, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def calls(self, *names):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if line.partition(" ")[0] in names]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("script", ["build", "run", "test", "lint"])
def test_an_unsupported_system_is_told_before_anything_is_installed(machine, script):
    machine.replace("bin/uname", "echo riscv64")
    machine.replace("bin/dpkg-query")
    done = machine.run(script)
    assert done.returncode == 1
    assert "riscv64) is not supported" in done.stderr
    assert machine.calls("apt-get", "sudo", "cmake") == []


def test_build_installs_nothing_when_nothing_is_missing(machine):
    assert machine.run("build").returncode == 0
    assert machine.calls("apt-get", "sudo") == []
    assert "--target takt " in machine.calls("cmake")[-1]


@pytest.mark.parametrize(("user", "installer"), [(0, "apt-get"), (1000, "sudo")])
def test_build_installs_only_what_the_server_lacks(machine, user, installer):
    machine.replace("bin/id", f"echo {user}")
    machine.replace("bin/dpkg-query", '/usr/bin/dpkg-query "$@" | grep -v -e libhwy -e libgtest')
    done = machine.run("build")
    assert "installing with apt: libhwy-dev\n" in done.stderr
    update, install = machine.calls("apt-get", "sudo")
    assert update.startswith(installer) and update.endswith(" update")
    assert install.startswith(installer) and install.endswith("recommends libhwy-dev")


@pytest.mark.parametrize(
    ("host", "port", "url"),
    [
        ("127.0.0.1", 50051, ""),
        ("0.0.0.0", 7, " --url grpc://127.0.0.1:7"),
        ("'::1'", 50051, r" --url grpc://\[::1\]:50051"),
    ],
)
def test_run_prints_a_command_and_serves(machine, host, port, url):
    machine.replace("build/takt", f'echo "host: {host} # a"; echo "grpc-port: {port} # b"')
    done = machine.run("run", "folder", "--threads", "1")
    assert f'/build/takt complete{url} "' in done.stderr
    assert machine.calls("takt")[-1] == "takt serve folder --threads 1"


def test_the_summary_names_skipped_cases_and_crashed_programs(tmp_path):
    (tmp_path / "a_test.xml").write_text(
        '<testsuites><testcase classname="A" name="Runs"/>'
        '<testcase classname="A" name="Waits"><skipped message="no&#10;model"/></testcase>'
        "</testsuites>"
    )
    (tmp_path / "ctest.xml").write_text(
        '<testsuite><testcase classname="a" name="a"/>'
        '<testcase classname="b" name="b"><failure/></testcase></testsuite>'
    )
    output = subprocess.check_output([sys.executable, ROOT / "scripts/lib/summary.py", tmp_path])
    assert output.decode().splitlines() == [
        "SKIPPED a_test A.Waits no model",
        "FAILED ctest b.b",
        "total: 1 passed, 1 failed, 1 skipped",
    ]


def test_the_tidy_cache_goes_by_content_and_not_by_place(machine, tmp_path):
    machine.replace("bin/ninja")
    machine.replace("bin/tidy", '[ "$1" = --version ] && echo version 1 || ! grep -q fault "$2"')
    files = {"a.cpp": '#include "b.h"', "include/b.h": "#include <c.h>", "include/c.h": ""}

    def tidy(name, changes, flag="-DA"):
        """Returns the exit code, and whether clang-tidy looked at the source."""
        clone = tmp_path / name
        shutil.copytree(ROOT / "scripts", clone / "scripts")
        entry = {"file": f"{clone}/a.cpp", "command": f"g++ {flag} -I{clone}/include -c a.cpp"}
        database = {"build/compile_commands.json": json.dumps([entry])}
        for path, text in (files | database | changes).items():
            (clone / path).parent.mkdir(exist_ok=True)
            (clone / path).write_text(text)
        command = [sys.executable, "scripts/lib/tidy.py", "--build=build", "--jobs=1", "a.cpp"]
        command += [f"--cache={tmp_path}/cache", f"--clang-tidy={tmp_path}/bin/tidy"]
        environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        code = subprocess.run(command, cwd=clone, env=environment, check=False).returncode
        return code, any(f"{clone}/a.cpp" in call for call in machine.calls("tidy"))

    assert tidy("first", {}) == (0, True)
    assert tidy("elsewhere", {"include/unused.h": ""}) == (0, False)
    assert tidy("header", {"include/c.h": "int c;"}) == (0, True)
    assert tidy("rules", {".clang-tidy": ""}) == (0, True)
    assert tidy("flag", {}, flag="-DB") == (0, True)
    assert tidy("faulty", {"a.cpp": "fault"}) == (1, True)
    assert tidy("still_faulty", {"a.cpp": "fault"}) == (1, True)
