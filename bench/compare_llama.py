#!/usr/bin/env python3
"""Compares takt with llama.cpp on one model, precision and thread count. See docs/llama-cpp.md."""

import argparse
import itertools
import json
import math
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_server import BUILD, REAL_MODEL, fetch, model_folder, report, serving

# Llama-3.2-1B's sizes.
ONE_BILLION = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rope_theta": 500000.0,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
# For each run of llama-batched-bench (prompt, output, streams): cpu_bench's cases that it matches.
RUNS = {
    (512, 16, 1): {"prefill, 512 tokens": "speed_pp", "decode, 1 stream at 512": "speed_tg"},
    (128, 8, 16): {"decode, 16 streams at 128": "speed_tg"},
    (4096, 16, 1): {"prefill, 4096 tokens": "speed_pp", "decode, 1 stream at 4096": "speed_tg"},
}
# takt asks for huge pages itself. This and `--load-mode none` give them to llama.cpp.
LLAMA_ENVIRONMENT = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
CHUNK_TOKENS = 512
MIXED = ["--scenario=mixed", "--input-len=32", "--long-input-len=512", "--output-len=16"]
MEAN_PROMPT = 80
ANSWER = 16
SLOTS = 16


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=LLAMA_ENVIRONMENT, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


@dataclass
class Setup:
    llama: Path
    build: Path
    folder: Path
    work: Path
    threads: int

    def has_weights(self) -> bool:
        return any(self.folder.glob("*.safetensors"))

    def gguf(self, kind: str) -> Path:
        file = self.work / f"{kind}.gguf"
        if not file.exists() and kind == "q8_0":
            output_of(self.llama / "llama-quantize", self.gguf("bf16"), file, kind)
        if not file.exists():
            maker = Path(__file__).with_name("make_gguf.py")
            output_of(sys.executable, maker, self.folder, file, "--kind", kind)
        return file

    def llama_command(self, program: str, kind: str, flash: str) -> list[str]:
        settings = f"-t {self.threads} -tb {self.threads} -fa {flash} --load-mode none"
        return [str(self.llama / program), "-m", str(self.gguf(kind)), *settings.split()]

    def serve_command(self) -> list[str | Path]:
        return [
            self.build / "takt",
            "serve",
            self.folder,
            "--device=cpu",
            f"--threads={self.threads}",
            f"--load-format={'auto' if self.has_weights() else 'dummy'}",
        ]


def llama_rates(setup: Setup, run: tuple[int, int, int], kind: str, flash: str) -> dict[str, float]:
    prompt, output, streams = run
    # The first of two rows warms it up, as cpu_bench's set-up does takt.
    sizes = f"-npp {min(prompt, 512)},{prompt} -ntg {output} -npl {streams}"
    sizes += f" -c {streams * (prompt + 128)}"
    # The streams get copies of one prompt's keys and values, which saves time that is not measured.
    sizes += " -pps" * (streams > 1)
    command = setup.llama_command("llama-batched-bench", kind, flash)
    text = output_of(*command, *sizes.split(), "--output-format", "jsonl")
    figures = json.loads(re.findall(r'\{"n_kv_max.*\}', text)[-1])
    return {case: figures[key] for case, key in RUNS[run].items()}


def takt_rates(setup: Setup, int8: bool, short: bool) -> Any:
    flags = ["--json", "--rounds", 1, "--threads", setup.threads]
    flags += ["--int8"] * int8 + ["--short"] * short
    flags += ["--dummy"] * (not setup.has_weights())
    return json.loads(
        output_of(setup.build / "bench/cpu_bench", setup.folder, *flags).split("\n")[0]
    )


def compare_speed(setup: Setup, int8: bool, rounds: int, short: bool) -> None:
    """Tries each of llama.cpp's settings once, and then takes turns with each case's best."""
    runs = list(RUNS)[:2] if short else list(RUNS)
    settings = list(itertools.product(["q8_0"] if int8 else ["f16", "bf16"], ["on", "off"]))
    best: dict[str, tuple[tuple[int, int, int], tuple[str, str]]] = {}
    for run in runs:
        if run[0] > 512:  # minutes a trial, so only the formats that were best for one stream
            kinds = {best[case][1][0] for case in RUNS[runs[0]]}
            settings = [setting for setting in settings if setting[0] in kinds]
        trials = {setting: llama_rates(setup, run, *setting) for setting in settings}
        for case in RUNS[run]:
            best[case] = (run, max((rates[case], key) for key, rates in trials.items())[1])
    ours: dict[str, list[Any]] = {case: [] for case in best}
    theirs: dict[str, list[float]] = {case: [] for case in best}
    for _ in range(rounds):
        measured = takt_rates(setup, int8, short)
        peer = {(run, key): llama_rates(setup, run, *key) for run, key in set(best.values())}
        for case, choice in best.items():
            ours[case].append(measured[case])
            theirs[case].append(peer[choice][case])

    print(f"\n{'int8 against Q8_0' if int8 else '16-bit'}: medians of {rounds} rounds")
    print("| Case | takt | llama.cpp | Its settings | Ratio (range) | Shares of the limit |")
    for case, (_, (kind, flash)) in best.items():
        rates = [one["tokens_per_s"] for one in ours[case]]
        ratios = [a / b for a, b in zip(rates, theirs[case], strict=True)]
        limit = "bandwidth" if "1 stream" in case else "peak"
        shares = [one[f"of_{limit}"] for one in ours[case]]
        peer_shares = [share / ratio for share, ratio in zip(shares, ratios, strict=True)]
        median = statistics.median
        print(
            f"| {case} | {median(rates):.1f} | {median(theirs[case]):.1f} | {kind}, flash {flash} "
            f"| {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"| {median(shares):.0%} and {median(peer_shares):.0%} of {limit} |",
            flush=True,
        )


@contextmanager
def llama_server(setup: Setup, kind: str, flash: str, batch: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sizes = f"-np {SLOTS} -c {SLOTS * 640} -b {batch} -ub {min(batch, 512)} --cache-ram 0"
    command = [*setup.llama_command("llama-server", kind, flash), *sizes.split()]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=LLAMA_ENVIRONMENT) as process:
        try:
            for _ in range(600):
                try:
                    fetch(url + "/health")
                    break
                except OSError:
                    time.sleep(0.1)
            yield url
        finally:
            process.kill()


def compare_capacity(setup: Setup, batches: Sequence[int], requests: int) -> None:
    """Rates climb a ladder until one fails. An idle llama-server meets the targets."""
    takt = setup.build / "takt"

    def seconds_a_request(setting: tuple[str, str]) -> float:
        prefill, _ = llama_rates(setup, (512, 16, 1), *setting).values()
        (decode,) = llama_rates(setup, (128, 8, 16), *setting).values()
        return MEAN_PROMPT / prefill + ANSWER / decode

    kind, flash = min(itertools.product(("f16", "bf16"), ("on", "off")), key=seconds_a_request)
    with llama_server(setup, kind, flash, 2048) as url:
        alone = ["--input-len=512", "--output-len=1", "--num-requests=3"]
        lone_ms = report(takt, "bench", f"--url={url}", *alone)["ttft_ms"]["p50"]
    targets = [f"--ttft-target={2 * lone_ms:.0f}ms", f"--itl-target={lone_ms / 4:.0f}ms"]
    print(f"llama-server, {kind}, flash {flash}, takes {lone_ms:.0f} ms over 512 tokens")
    print("Targets:", *targets)

    def climb(name: str, url: str, rate: float, step: float = 1.15) -> float:
        passed = 0.0
        while True:
            # In a run of a few TTFT targets, a queue could grow all the while and still pass.
            count = max(requests, round(rate * 20 * 2 * lone_ms / 1000))
            # A tenth of the prompts are long, so 0.9 would let a server give up on all of those.
            load = [*MIXED, *targets, f"--num-requests={count}", "--attainment=0.95"]
            run = report(takt, "bench", f"--url={url}", *load, f"--rate={rate:.3f}")
            shares = f"{run['attainment']:.2f}, {run['classes']['long']['attainment']:.2f} if long"
            print(f"{name} at {rate:.2f}/s: attainment {shares}", flush=True)
            if not run["passed"]:
                return passed
            passed, rate = rate, step * rate

    theirs = 0.0
    for batch in batches:  # only the best matters, so each starts above the best so far
        with llama_server(setup, kind, flash, batch) as url:
            start = 1.15 * theirs or 1500 / lone_ms
            theirs = max(theirs, climb(f"llama-server -b {batch}", url, start))
    if theirs == 0:
        sys.exit("llama-server passed no rate: is the machine busy?")
    with serving([*setup.serve_command(), *targets]) as server:
        ours = climb("takt", server.http_url, theirs, step=3)
        for step in (1.5, 1.15) if ours > 0 else ():
            ours = max(ours, climb("takt", server.http_url, step * ours, step))
    print(f"Capacity: takt {ours:.2f}/s, llama-server {theirs:.2f}/s: {ours / theirs:.2f} times")


def score_with_takt(setup: Setup, text: str, quantization: str) -> tuple[float, list[str]]:
    """The perplexity and the likeliest tokens, over the positions that llama-perplexity scores."""
    logprobs, likeliest = [], []
    with serving([*setup.serve_command(), f"--quantization={quantization}"]) as server:
        body: dict[str, Any] = {"prompt": text}
        tokens = json.loads(fetch(server.http_url + "/tokenize", json.dumps(body).encode()))[
            "tokens"
        ]
        for end in range(CHUNK_TOKENS, len(tokens) + 1, CHUNK_TOKENS):
            body = {"prompt": tokens[end - CHUNK_TOKENS : end], "max_tokens": 0}
            body |= {"echo": True, "logprobs": 1}
            reply = json.loads(
                fetch(server.http_url + "/v1/completions", json.dumps(body).encode())
            )
            scores = reply["choices"][0]["logprobs"]
            scored = slice(CHUNK_TOKENS // 2 + 1, None)
            logprobs += scores["token_logprobs"][scored]
            likeliest += [max(top, key=top.get) for top in scores["top_logprobs"][scored]]
    return math.exp(-statistics.fmean(logprobs)), likeliest


def compare_quality(setup: Setup, files: Sequence[Path]) -> None:
    text = "\n".join(file.read_text() for file in files)
    base, base_tokens = score_with_takt(setup, text, "none")
    narrow, narrow_tokens = score_with_takt(setup, text, "int8")
    same = statistics.fmean(a == b for a, b in zip(base_tokens, narrow_tokens, strict=True))

    (setup.work / "text").write_text(text)
    flags = [
        "-f",
        setup.work / "text",
        "-c",
        CHUNK_TOKENS,
        "--kl-divergence-base",
        setup.work / "kl",
    ]
    output_of(*setup.llama_command("llama-perplexity", "bf16", "off"), *flags)
    log = output_of(
        *setup.llama_command("llama-perplexity", "q8_0", "off"), *flags, "--kl-divergence"
    )
    their_base, their_narrow, their_same = (
        float(re.findall(re.escape(label) + r" *: *([\d.]+)", log)[0])
        for label in ("Mean PPL(base)", "Mean PPL(Q)", "Same top p")
    )
    print(
        f"{len(base_tokens)} positions\n| | bf16 perplexity | 8-bit perplexity | Same top token |"
    )
    print(f"| takt | {base:.4f} | {narrow:.4f} | {same:.2%} |")
    print(f"| llama.cpp | {their_base:.4f} | {their_narrow:.4f} | {their_same:.2f}% |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "capacity", "quality"))
    parser.add_argument("--llama", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--build", type=Path, default=BUILD)
    parser.add_argument(
        "--model", default=REAL_MODEL, help="or 1b, for random weights of that size"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--short", action="store_true", help="leave out the cases of 4,096 tokens")
    parser.add_argument("--bits", type=int, nargs="+", choices=(16, 8), default=[16, 8])
    parser.add_argument("--text", type=Path, nargs="+", default=[], help="for quality")
    parser.add_argument(
        "--batches", type=int, nargs="+", default=[64, 32, 128], help="for capacity"
    )
    parser.add_argument("--num-requests", type=int, default=100, help="at least, for capacity")
    arguments = parser.parse_args()
    if arguments.what == "quality" and not arguments.text:
        parser.error("quality needs --text")

    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        if arguments.model == "1b":
            (folder / "config.json").write_text(json.dumps(ONE_BILLION))
        else:
            folder = model_folder(arguments.build / "takt", arguments.model)
        setup = Setup(arguments.llama, arguments.build, folder, Path(work), arguments.threads)
        if arguments.what == "quality":
            compare_quality(setup, arguments.text)
        if arguments.what == "capacity":
            compare_capacity(setup, arguments.batches, arguments.num_requests)
        if arguments.what == "speed":
            for bits in arguments.bits:
                compare_speed(setup, bits == 8, arguments.rounds, arguments.short)


if __name__ == "__main__":
    main()
