"""Measures one simulated server with guidellm and then with `takt bench`, on the same even load.

Exits 1 if their median TTFT or TPOT differ by more than 5%.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from local_server import BUILD, REAL_MODEL, model_folder, serving

OUTPUT_TOKENS = 64


def run_guidellm(options: argparse.Namespace, url: str) -> tuple[int, dict[str, float]]:
    """Returns the median prompt length as the server counted it, and the two figures."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.json"
        data = f"prompt_tokens={options.prompt_tokens},output_tokens={OUTPUT_TOKENS}"
        arguments = {
            "--backend": f"kind=openai_http,target={url},request_format=/v1/completions",
            "--profile": f"kind=constant,rate={options.rate}",
            "--constraint": f"kind=max_requests,count={options.requests}",
            "--tokenizer": f"kind=hf_auto,model={model_folder(options.takt, REAL_MODEL)}",
            "--data": f"kind=synthetic_text,{data}",
            "--output": f"kind=json,path={path}",
        }
        flags = [f"{name}={value}" for name, value in arguments.items()]
        # Ten workers, its default, compete with the server on a small machine.
        variables = {"GUIDELLM__MAX_WORKER_PROCESSES": "1", **os.environ}
        command = [options.guidellm, "run", "--disable-console", *flags]
        subprocess.run(command, env=variables, check=True)
        requests = json.loads(path.read_text())["benchmarks"][0]["requests"]["successful"]

    def median(key: str) -> float:
        return float(statistics.median(request[key] for request in requests))

    # guidellm's own "time per output token" includes the first token. This one is takt's TPOT.
    figures = {"ttft": median("time_to_first_token_ms"), "tpot": median("inter_token_latency_ms")}
    return round(median("prompt_tokens")), figures


def run_bench(options: argparse.Namespace, url: str, prompt_tokens: int) -> dict[str, float]:
    load = [f"--rate={options.rate}", "--burstiness=1000000", f"--num-requests={options.requests}"]
    lengths = [f"--input-len={prompt_tokens}", f"--output-len={OUTPUT_TOKENS}"]
    command = [options.takt, "bench", f"--url={url}", "--json=-", *load, *lengths]
    report = json.loads(subprocess.check_output(command))
    return {"ttft": report["ttft_ms"]["p50"], "tpot": report["tpot_ms"]["p50"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--takt", default=BUILD / "takt")
    parser.add_argument("--guidellm", default="guidellm")
    parser.add_argument("--rate", type=float, default=2)
    parser.add_argument("--requests", type=int, default=30)
    parser.add_argument("--prompt-tokens", type=int, default=1000, help="by guidellm's tokenizer")
    options = parser.parse_args()

    serve = [options.takt, "serve", "llama-3.1-8b", "--device=sim", "--enable-prefix-caching=false"]
    with serving([*serve, "--scheduling-policy=fcfs"]) as server:
        prompt_tokens, theirs = run_guidellm(options, server.http_url)
        ours = run_bench(options, server.http_url, prompt_tokens)
    print(f"{options.rate} requests/s, {prompt_tokens} tokens in, {OUTPUT_TOKENS} out")
    errors = {key: ours[key] / theirs[key] - 1 for key in ours}
    for key, error in errors.items():
        print(f"median {key}: guidellm {theirs[key]:.2f} ms, takt {ours[key]:.2f} ms, {error:+.1%}")
    return int(any(abs(error) > 0.05 for error in errors.values()))


if __name__ == "__main__":
    sys.exit(main())
