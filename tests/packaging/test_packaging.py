"""The install tree and the unpacked .deb serve by themselves, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TAKT_BUILD_DIR", ROOT / "build")).resolve()
BARE_ENVIRONMENT = {"PATH": "/usr/bin:/bin"}


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dynamic_entries(program, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", program))


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (package,) = folder.glob("*.deb")
    return package


@pytest.fixture(scope="module", params=["install", "deb"])
def prefix(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param).resolve()
    if request.param == "deb":
        run("dpkg-deb", "--extract", request.getfixturevalue("deb"), folder)
        return folder / "usr"
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@contextmanager
def serving(prefix, folder):
    """Yields the server's process id and its gRPC address."""
    shutil.copytree(ROOT / "tests/data/tiny-llama", folder / "model")
    command = [prefix / "bin/takt", "serve", "model", "--device=cpu", "--port=0", "--grpc-port=0"]
    command += ["--config", prefix / "share/takt/examples/takt.yaml"]
    log = folder / "log"
    with log.open("w") as stream:
        server = subprocess.Popen(command, cwd=folder, env=BARE_ENVIRONMENT, stderr=stream)
    try:
        deadline = time.monotonic() + 60
        while "ready in" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield server.pid, re.search(r"grpc://(\S+)", log.read_text())[1]
    finally:
        server.kill()
        server.wait()


def test_it_answers_its_own_client_and_the_python_example(prefix, tmp_path):
    with serving(prefix, tmp_path) as (_, address):
        request = ["Once upon a time", "--max-tokens=8", "--temperature=0"]
        options = {"cwd": tmp_path, "env": BARE_ENVIRONMENT}
        answer = run(
            prefix / "bin/takt", "complete", f"--url=grpc://{address}", *request, **options
        )
        example = prefix / "share/takt/examples/client.py"
        assert answer.strip()
        assert run(sys.executable, example, f"--address={address}", *request, **options) == answer
    assert "Apache License" in (prefix / "share/doc/takt/copyright").read_text()


def test_it_loads_only_its_own_libraries_and_the_systems(prefix, tmp_path):
    with serving(prefix, tmp_path) as (pid, _):
        maps = Path(f"/proc/{pid}/maps").read_text()
    loaded = {Path(name) for name in re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)}
    system = {path for path in loaded if path.is_relative_to("/usr/lib/x86_64-linux-gnu")}
    assert any(path.name.startswith("libgrpc") for path in system)

    program = prefix / "bin/takt"
    cudart = [name for name in dynamic_entries(program, "NEEDED") if name.startswith("libcudart")]
    assert loaded - system == {prefix / "lib/takt" / name for name in cudart}
    # RPATH would beat LD_LIBRARY_PATH, and so shut the emulator out.
    assert dynamic_entries(program, "RPATH") == []
    assert dynamic_entries(program, "RUNPATH") == (["$ORIGIN/../lib/takt"] if cudart else [])


def test_the_deb_depends_on_each_library_that_it_does_not_hold(deb, tmp_path):
    field = run("dpkg-deb", "--field", deb, "Depends")
    depends = {item.split()[0] for item in field.split(",")}
    run("dpkg-deb", "--extract", deb, tmp_path)
    files = [
        f"*/x86_64-linux-gnu/{name}"
        for name in dynamic_entries(tmp_path / "usr/bin/takt", "NEEDED")
        if not (tmp_path / "usr/lib/takt" / name).exists()
    ]
    owners = {line.split(": ")[0] for line in run("dpkg", "--search", *files).splitlines()}
    for owner in owners:
        names = run("dpkg-query", "--show", "--showformat=${Package},${Provides}", owner)
        assert depends & set(re.split("[, ]", names)), owner
    assert "ca-certificates" in depends
    assert len(depends) == len(owners) + 1
