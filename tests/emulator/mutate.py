#!/usr/bin/env python3
"""Takes each barrier, wait and fence out of takt's kernels in turn (docs/emulator.md).

Fails unless the emulator catches each removal or survivors.toml says why it cannot.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TAKT_BUILD_DIR", "build")
PROGRAM = BUILD / "tests/backend/cuda/cuda_test"
SURVIVORS = Path(__file__).with_name("survivors.toml")

# Cases of cuda_test that between them reach all the synchronisation of every kernel, by the number
# of multiprocessors. With few, a persistent block takes several tiles.
ALL_CASES = {
    1: ["PrefillAttention.*"],
    2: ["*EachFamily*/auto"],
    8: [
        "Wgmma.EveryTiling*",
        "Wgmma.KeepsACheckpoints*",
        "Attention.RowsThat*",
        "Fp8Cache.*",
        "CudaGraphs.PaddingLeaves*",
        "*AttendsInMixedBatches/auto",
        "*Linear*/auto",
        "*GatedLinear*/cublas",
        "*AddsABias/cublas",
        "*EachFilter*/auto",
        "*Biases*/auto",
        "*Penalties*/auto",
        "*Logprobs*/auto",
        "*AgreesWithTheReferenceSampler/auto",
        "*FillsInPendingTokens/auto",
    ],
}


@dataclass
class Mutant:
    kernel: str
    opcode: str
    number: int  # among the kernel's instructions with this opcode
    line: int
    outcome: str  # "caught", "survived", or "unreached" if no launch executed it
    fault: str = ""

    def __str__(self) -> str:
        return f"{self.kernel}: {self.opcode} number {self.number} (PTX line {self.line})"


@dataclass(frozen=True)
class Excuse:
    kernels: str  # a regular expression
    opcode: str
    reason: str
    numbers: list[int]
    outcome: str = "survived"  # or "unreached"
    is_needed: bool = False  # on a card, though the emulator cannot tell

    def covers(self, mutant: Mutant) -> bool:
        return (
            re.search(self.kernels, mutant.kernel) is not None
            and mutant.opcode == self.opcode
            and mutant.number in self.numbers
        )


def load_excuses() -> list[Excuse]:
    return [Excuse(**entry) for entry in tomllib.loads(SURVIVORS.read_text())["survivor"]]


def find_excuse(mutant: Mutant, excuses: list[Excuse]) -> Excuse | None:
    return next((excuse for excuse in excuses if excuse.covers(mutant)), None)


def short_name(signature: str) -> str:
    """attention_kernel<64> from void takt::cuda::(anonymous namespace)::attention_kernel<64>(…)."""
    name = re.sub(r"^void |takt::cuda::|\(anonymous namespace\)::| ", "", signature)
    return name.partition("(")[0]


def parse(report: str) -> dict[str, list[Mutant]]:
    """By the kernel's symbol."""
    kernels: dict[str, dict[tuple[str, str], Mutant]] = {}
    for row in report.splitlines():
        symbol, signature, opcode, number, line, outcome, fault = row.split("\t", 6)
        new = Mutant(short_name(signature), opcode, int(number), int(line), "unreached")
        mutant = kernels.setdefault(symbol, {}).setdefault((opcode, number), new)
        if outcome != "found" and mutant.outcome != "caught":
            mutant.outcome, mutant.fault = outcome, fault
    return {symbol: list(mutants.values()) for symbol, mutants in kernels.items()}


def run(cases: dict[int, list[str]]) -> dict[str, list[Mutant]]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "mutants"
        report.touch()
        for count, names in cases.items():
            chosen = "--gtest_filter=" + ":".join(names)
            settings = {"TAKT_EMULATOR_MUTANTS": str(report), "TAKT_EMULATOR_SMS": str(count)}
            subprocess.run(
                [ROOT / "scripts/emulate", PROGRAM, "--gtest_brief", chosen],
                cwd=ROOT / "tests",
                env=os.environ | settings,
                check=True,
            )
        return parse(report.read_text())


def complaints(mutants: Iterable[Mutant], excuses: list[Excuse]) -> Iterator[str]:
    for mutant in mutants:
        excuse = find_excuse(mutant, excuses)
        if excuse is None and mutant.outcome != "caught":
            yield f"{mutant}: {mutant.outcome}, and {SURVIVORS.name} gives no reason"
        elif excuse is not None and mutant.outcome != excuse.outcome:
            found = f"{mutant.outcome} {mutant.fault}".rstrip()
            yield f"{mutant}: {found}, but {SURVIVORS.name} says {excuse.outcome}"


def stale_entries(mutants: list[Mutant], excuses: list[Excuse]) -> Iterator[str]:
    for excuse in excuses:
        found = {mutant.number for mutant in mutants if excuse.covers(mutant)}
        for number in sorted(set(excuse.numbers) - found):
            yield f"{SURVIVORS.name}: {excuse.kernels} has no {excuse.opcode} number {number}"


def summary(mutants: list[Mutant], excuses: list[Excuse]) -> Iterator[str]:
    def verdict(mutant: Mutant) -> str:
        excuse = find_excuse(mutant, excuses)
        if mutant.outcome == "caught" or excuse is None:
            return mutant.outcome
        return "needed but unseen" if excuse.is_needed else "redundant"

    for family in [*sorted({mutant.kernel.partition("<")[0] for mutant in mutants}), ""]:
        counts = Counter(verdict(m) for m in mutants if family in ("", m.kernel.partition("<")[0]))
        parts = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
        yield f"{family or 'all'}: {counts.total()} mutants, {parts}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="print each mutant and its fault")
    lists = parser.parse_args().list
    if not PROGRAM.exists():
        parser.error(f"{PROGRAM} is missing: build the target cuda_test")
    kernels = run(ALL_CASES)
    mutants = [mutant for found in kernels.values() for mutant in found]
    excuses = load_excuses()
    if lists:
        for mutant in mutants:
            print(f"{mutant}: {mutant.outcome} {mutant.fault}")
    print(*summary(mutants, excuses), sep="\n")
    entries = {name.decode() for name in re.findall(rb"\.entry (\w+)\(", PROGRAM.read_bytes())}
    problems = [
        *complaints(mutants, excuses),
        *(f"no case launches {symbol}" for symbol in sorted(entries - kernels.keys())),
        *stale_entries(mutants, excuses),
    ]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
