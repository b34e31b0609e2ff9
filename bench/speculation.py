#!/usr/bin/env python3
"""Measures speculative decoding on the CPU. Exits 1 when a target is missed.

Servers with and without it take turns, and must give the same text. It needs an idle machine.
"""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from local_server import BUILD, REAL_MODEL, Server, fetch, model_folder, serving

NOTICE = (
    "The harbour library will close for repairs on the third of March and open again in the "
    "second week of May. While it is shut, books can be returned to the box outside the post "
    "office, and no fines will be charged. The children's reading hour moves to the hall of the "
    "primary school, on Saturdays at ten. Readers who have ordered a book will get a letter when "
    "it arrives, and can collect it from the mobile library, which stops in the market square."
)
CODE = """def load_orders(path, limit):
    orders = []
    with open(path) as file:
        for line in file:
            name, count, price = line.strip().split(",")
            if int(count) > limit:
                continue
            orders.append({"name": name, "total": int(count) * float(price)})
    return sorted(orders, key=lambda order: order["total"])
"""


@dataclass
class Case:
    name: str
    prompt: str
    least_ratio: float
    temperature: float = 0
    streams: int = 1
    tokens: int = 80


QUOTE = f"Notice:\n{NOTICE}\n\nThe same notice again, word for word:\nThe harbour"
EDIT = f"{CODE}\n# The same function, with a default limit of 10:\ndef load_orders(path, limit=10"
STORY = "The old lighthouse keeper had one rule, and on the night of the storm"
RETELL = f"Notice:\n{NOTICE}\n\nThe same news, told to a friend in other words:\nGuess what, the"
CASES = [
    Case("Quotes its prompt", QUOTE, 1.5),
    Case("Copies a function", EDIT, 1.5),
    Case("Retells its prompt, 4 streams", RETELL, 0.97, temperature=0.6, streams=4, tokens=48),
    Case("Free text, greedy", STORY, 0.97),
    Case("Free text, temperature 0.8", STORY, 0.97, temperature=0.8),
    Case("Free text, 16 streams", STORY, 0.97, temperature=0.8, streams=16, tokens=32),
]


def run(server: Server, case: Case, seed: int) -> tuple[float, list[str]]:
    def ask(stream: int) -> str:
        body = {"prompt": case.prompt, "max_tokens": case.tokens, "temperature": case.temperature}
        body |= {"seed": 100 * seed + stream, "ignore_eos": True}
        reply = json.loads(fetch(server.http_url + "/v1/completions", json.dumps(body).encode()))
        return str(reply["choices"][0]["text"])

    start = time.monotonic()
    with ThreadPoolExecutor(case.streams) as pool:
        texts = list(pool.map(ask, range(case.streams)))
    return case.streams * case.tokens / (time.monotonic() - start), texts


def compare(plain: Server, guessing: Server, case: Case, rounds: int) -> bool:
    def guesses() -> list[float]:
        names = ("draft", "accepted")
        return [guessing.metric(f"spec_decode_num_{name}_tokens_total") for name in names]

    for server in (plain, guessing):  # the prompt is then cached, so decoding is what is timed
        run(server, case, rounds)
    before = guesses()
    pairs = []
    for seed in range(rounds):
        order = (plain, guessing) if seed % 2 else (guessing, plain)
        results = {server.pid: run(server, case, seed) for server in order}
        (without, expected), (rate, texts) = results[plain.pid], results[guessing.pid]
        if texts != expected:
            sys.exit(f"{case.name}: the texts differ:\n{texts}\n{expected}")
        pairs.append((without, rate, rate / without))
    drafted, accepted = (now - then for now, then in zip(guesses(), before, strict=True))
    without, rate, ratio = map(statistics.median, zip(*pairs, strict=True))
    ratios = [pair[2] for pair in pairs]
    print(
        f"| {case.name} | {without:.0f} | {rate:.0f} "
        f"| {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) | {case.least_ratio} "
        f"| {accepted:.0f} of {drafted:.0f} |",
        flush=True,
    )
    return bool(ratio >= case.least_ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=REAL_MODEL)
    parser.add_argument("--takt", type=Path, default=BUILD / "takt")
    parser.add_argument("--tokens", type=int, default=8, help="num-speculative-tokens")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    serve = [options.takt, "serve", model_folder(options.takt, options.model), "--device=cpu"]
    print("| Case | Tokens/s without | With | Ratio (range) | Target | Guesses right |")
    print("|---|---|---|---|---|---|")
    with (
        serving(serve) as plain,
        serving([*serve, f"--num-speculative-tokens={options.tokens}"]) as guessing,
    ):
        held = [compare(plain, guessing, case, options.rounds) for case in CASES]
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
