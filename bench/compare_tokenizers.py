"""Compares takt's tokenizer with Hugging Face's `tokenizers`: ids, decoded text and CPU time.

It exits with 1 if any string differs. Build the target tokenizer_bench first.
"""

import argparse
import random
import subprocess
import sys
import time
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]

PROSE = (
    "the The THE quick brown fox it's we'LL they're I'd don't server tokenization HTTPServer "
    "snake_case camelCase https://example.org/a?b=c def return f(x) x**2 3.14 1,000 0x1F 2024"
)
WORDS = PROSE.split()
SPACES = [" ", " ", "\t", "\n", "\r\n", "\r", "\u00a0", "\u3000", "\u2003", "\u0085", "▁"]
EMOJI = ["👩\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "👍🏽", "1\ufe0f\u20e3"]
RANGES = [
    (0x00, 0x7F),
    (0x21, 0x7E),
    (0x30, 0x39),
    (0xC0, 0x17F),  # accented letters
    (0x300, 0x36F),  # combining accents
    (0x391, 0x44F),  # Greek and Cyrillic
    (0x621, 0x669),  # Arabic
    (0x901, 0x96F),  # Devanagari
    (0xE01, 0xE59),  # Thai
    (0x1100, 0x11FF),  # Hangul, in parts and whole
    (0xAC00, 0xD7A3),
    (0x3000, 0x30FF),  # Japanese
    (0x4E00, 0x9FFF),  # Han
    (0x20000, 0x2A6D6),
    (0x1F300, 0x1FAFF),  # emoji
]


@dataclass
class Encoded:
    seconds: float
    ids: list[int]
    decoded: str


def run_takt(program: Path, file: Path, texts: list[str]) -> list[Encoded]:
    request = b"".join(b"%d\n%s" % (len(data), data) for data in map(str.encode, texts))
    out = subprocess.run([program, file], input=request, stdout=subprocess.PIPE, check=True).stdout
    results, at = [], 0
    for _ in texts:
        end = out.index(b"\n", at) + 1
        nanoseconds, length, *ids = map(int, out[at:end].split())
        at = end + length
        results.append(Encoded(nanoseconds / 1e9, ids, out[end:at].decode()))
    return results


def categories(every_code_point: bool) -> list[list[str]]:
    """By default, the characters of Unicode 3.2, which every library's tables agree on."""
    database = unicodedata if every_code_point else unicodedata.ucd_3_2_0
    groups = defaultdict(list)
    for character in map(chr, range(0x110000 if every_code_point else 0x30000)):
        groups[database.category(character)].append(character)
    left_out = {"Cs"} if every_code_point else {"Cs", "Cn"}
    return [group for name, group in groups.items() if name not in left_out]


def generate(count: int, added: list[str], groups: list[list[str]]) -> list[str]:
    rng = random.Random(1)

    def part() -> str:
        kind, length = rng.random(), rng.randint(1, 5)
        if kind < 0.25:
            return rng.choice(["", " "]) + rng.choice(WORDS)
        if kind < 0.45:
            return rng.choice(SPACES) * length
        if kind < 0.5:
            return rng.choice(added)[: rng.choice([None, None, -1])]
        if kind < 0.53:
            return rng.choice(EMOJI)
        if kind < 0.6:
            return "".join(rng.choices(rng.choice(groups), k=length))
        low, high = rng.choice(RANGES)
        return "".join(map(chr, rng.choices(range(low, high + 1), k=length)))

    return ["".join(part() for _ in range(rng.randrange(12))) for _ in range(count)]


def count_differences(oracle: Tokenizer, texts: list[str], ours: list[Encoded]) -> int:
    differences = 0
    for text, result in zip(texts, ours, strict=True):
        ids = oracle.encode(text).ids
        if ids != result.ids or oracle.decode(ids) != result.decoded:
            differences += 1
            if differences <= 5:
                print(f"  {'ids' if ids != result.ids else 'decoding'} of {text!a}")
    return differences


def long_texts() -> dict[str, str]:
    """Each has 800 KB."""
    rng = random.Random(1)
    prose = " ".join(file.read_text() for file in sorted((ROOT / "docs").glob("*.md"))).split()
    english = " ".join(rng.choices([word for word in prose if word.isascii()], k=300_000))
    return {
        "English": english[:800_000],
        "Unbroken CJK": "".join(map(chr, rng.choices(range(0x4E00, 0x5A00), k=800_000 // 3))),
        "One word": "".join(rng.choices("etaoinshr", k=800_000)),
    }


def time_oracle(oracle: Tokenizer, text: str) -> float:
    """The batch call is its fastest, since it computes no offsets."""
    start = time.process_time()
    oracle.encode_batch_fast([text])
    return time.process_time() - start


def report_speed(program: Path, file: Path, oracle: Tokenizer) -> None:
    repeats = 3
    texts = {
        f"{name}, {800 // divisor} KB": text[: len(text) // divisor]
        for name, text in long_texts().items()
        for divisor in (8, 1)
    }
    results = run_takt(program, file, list(texts.values()) * repeats)
    for index, (name, text) in enumerate(texts.items()):
        ours = min(result.seconds for result in results[index :: len(texts)])
        theirs = min(time_oracle(oracle, text) for _ in range(repeats))
        print(f"  {name}: takt {ours * 1e3:.1f} ms, tokenizers {theirs * 1e3:.1f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="TOKENIZER_JSON")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bench/tokenizer_bench")
    parser.add_argument("--strings", type=int, default=100_000)
    parser.add_argument("--every-code-point", action="store_true", help="unassigned ones too")
    parser.add_argument("--speed", action="store_true", help="also time long texts")
    args = parser.parse_args()
    groups = categories(args.every_code_point)
    status = 0
    for file in args.files:
        print(file, flush=True)
        oracle = Tokenizer.from_file(str(file))
        added = sorted(token.content for token in oracle.get_added_tokens_decoder().values())
        texts = generate(args.strings, added or ["<s>"], groups)
        differences = count_differences(oracle, texts, run_takt(args.program, file, texts))
        print(f"  {differences} of {len(texts)} strings differ", flush=True)
        status |= differences > 0
        if args.speed:
            report_speed(args.program, file, oracle)
    return status


if __name__ == "__main__":
    sys.exit(main())
