"""Runs clang-tidy, and remembers by content which sources passed.

A source's key covers its text, the project and generated headers that it includes, its flags, the
.clang-tidy files above it and the tool's version. It holds no absolute path of the checkout, so
every clone on a machine shares one cache. System headers are not covered: after upgrading a
library, delete the cache.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Highway names a file to include in a #define. Conditions are ignored, which only adds inputs.
INCLUDE = re.compile(rb'^\s*#\s*(?:include\s*|define\s+\w+\s+)["<]([\w./+-]+)[">]', re.MULTILINE)


@dataclass
class Unit:
    source: Path
    flags: list[str]
    inputs: list[Path]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def generate_headers(build: Path) -> None:
    targets = output_of("ninja", "-C", build, "-t", "targets", "all")
    headers = re.findall(r"^([^/].*\.h): CUSTOM_COMMAND$", targets, re.MULTILINE)
    if headers:
        output_of("ninja", "-C", build, *headers)


@functools.cache
def gcc_folder() -> Path:
    return Path(output_of("g++", "-print-libgcc-file-name").strip()).parent


def clang_flags(command: str, source: Path) -> list[str]:
    """Turns a g++ or nvcc command into the flags with which clang reads the same code."""
    compiler, *words = shlex.split(command)
    # conda-forge's clang would look for the standard library in its own folder.
    flags = ["--sysroot=/", f"--gcc-install-dir={gcc_folder()}"]
    for previous, word in zip([compiler, *words], words, strict=False):
        if previous == "-isystem" or word.startswith("-isystem="):
            flags.append("-isystem" + word.removeprefix("-isystem="))
        elif word.startswith(("-D", "-U", "-I", "-std=", "-m")):
            flags.append(word)
    if source.suffix == ".cu":
        toolkit = Path(compiler).resolve().parents[1]
        flags += [
            "-xcuda",
            "--cuda-host-only",
            f"--cuda-path={toolkit}",
            f"--cuda-gpu-arch={'sm_90a' if 'compute_90a' in command else 'sm_80'}",
            f"-isystem{toolkit}/include/cccl",
            "-Wno-unknown-cuda-version",
        ]
    return flags


@functools.cache
def includes_of(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    candidates = (folder / name for name in names for folder in (file.parent, *folders))
    return [path.resolve() for path in candidates if path.is_file()]


def inputs_of(source: Path, flags: list[str], build: Path) -> list[Path]:
    named = [Path(m[1]) for flag in flags if (m := re.fullmatch(r"-(?:I|isystem)(.+)", flag))]
    folders = tuple(f for f in named if f.is_relative_to(ROOT) or f.is_relative_to(build))
    inputs = [source]
    for file in inputs:  # grows as it goes
        inputs += [path for path in includes_of(file, folders) if path not in inputs]
    above = dict.fromkeys(p for file in inputs for p in file.parents if p.is_relative_to(ROOT))
    return inputs + [p / ".clang-tidy" for p in above if (p / ".clang-tidy").is_file()]


def read_units(build: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.is_relative_to(ROOT) and not source.is_relative_to(build):
            flags = clang_flags(entry["command"], source)
            units[source] = Unit(source, flags, inputs_of(source, flags, build))
    return units


def choose(units: dict[Path, Unit], files: list[Path]) -> list[Unit]:
    """A header is checked through a source that includes it."""
    chosen = [units[file] for file in files if file in units]
    for file in files:
        if any(file in unit.inputs for unit in chosen):
            continue
        users = [unit for unit in units.values() if file in unit.inputs]
        if users:
            chosen.append(min(users, key=lambda unit: len(unit.inputs)))
        else:
            print(f"SKIPPED {file.relative_to(ROOT)}: this configuration does not compile it")
    return chosen


def key_of(unit: Unit, version: str, build: Path) -> str:
    contents = [f"{path} {hashlib.sha256(path.read_bytes()).hexdigest()}" for path in unit.inputs]
    text = "\n".join([version, *unit.flags, *contents])
    text = text.replace(str(build), "BUILD").replace(str(ROOT), "ROOT")
    return hashlib.sha256(text.encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--build", "--cache", "--clang-tidy"):
        parser.add_argument(option, type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    build = args.build.resolve()
    args.cache.mkdir(parents=True, exist_ok=True)

    generate_headers(build)
    units = choose(read_units(build), [file.resolve() for file in args.files])
    # The lines after the version name the processor.
    version = re.findall(r"version \S+", output_of(args.clang_tidy, "--version"))[0]
    stale = [unit for unit in units if not (args.cache / key_of(unit, version, build)).exists()]
    print(f"{len(stale)} sources to check; {len(units) - len(stale)} passed before", flush=True)

    def check(unit: Unit) -> bool:
        key = key_of(unit, version, build)
        started = time.monotonic()
        command = [args.clang_tidy, "--quiet", unit.source, "--", *unit.flags]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        passed = run.returncode == 0
        if passed and key == key_of(unit, version, build):  # not edited meanwhile
            (args.cache / key).touch()
        verdict = "ok" if passed else f"FAILED\n{run.stdout}{run.stderr}"
        seconds = time.monotonic() - started
        print(f"{seconds:5.1f} s {unit.source.relative_to(ROOT)} {verdict}", flush=True)
        return passed

    with ThreadPoolExecutor(args.jobs) as pool:
        return 0 if all(list(pool.map(check, stale))) else 1


if __name__ == "__main__":
    sys.exit(main())
