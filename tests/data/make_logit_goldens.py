"""Writes logits/*.golden and logprobs.json from Hugging Face transformers.

Usage: make_logit_goldens.py [tiny] [real]. Needs torch, transformers and tokenizers.

Each line of a golden file starts with its kind:
  config JSON            a config.json for the weights; each must give these logits
  rope SCALE F0 F1 ...   the rotation's scale and frequencies
  tokens ID ...          the text
  logits POSITION  ID LOGIT ERROR  ID LOGIT ERROR ...
LOGIT is from float32, and ERROR is how far bf16 is from it. The likeliest tokens come first, in
order, and then a seeded spread of the others.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
TEXT = (HERE / "logits/text.txt").read_text("utf-8")
TINY = HERE / "tiny-llama"
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"

TINY_POSITIONS = 1040
FAR_POSITIONS = range(1000, TINY_POSITIONS)
THETA = 50000.0
TRAINED = {"original_max_position_embeddings": 512}
SCALINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("default", {}),
    "linear": ("linear", {"factor": 4.0}),
    "llama3": (
        "llama3",
        {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | TRAINED,
    ),
    "yarn": ("yarn", {"factor": 4.0} | TRAINED),
    "yarn-tuned": (
        "yarn",
        {"factor": 4.0, "beta_fast": 16, "beta_slow": 2, "truncate": False}
        | {"mscale": 0.5, "mscale_all_dim": 1.5}
        | TRAINED,
    ),
}
REAL_PROMPTS = [
    "Monday, Tuesday, Wednesday,",
    "1, 2, 3, 4, 5, 6, 7,",
    "The ferry left the harbour at six in the morning, before the fog",
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n",
]
CONTINUATION = 8


def load(folder: Path, dtype: torch.dtype) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def load_tiny(config: dict[str, Any], dtype: torch.dtype) -> Any:
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(TINY / "model.safetensors", name)
        (Path(name) / "config.json").write_text(json.dumps(config))
        return load(Path(name), dtype)


def logits_of(model: Any, tokens: list[int]) -> torch.Tensor:
    return model(torch.tensor([tokens])).logits[0].float()


def logit_lines(
    full: Any, half: Any, tokens: list[int], positions: range, each_kind: int
) -> list[str]:
    reference = logits_of(full, tokens)
    errors = (logits_of(half, tokens) - reference).abs()
    spread = random.Random(0)
    lines = ["tokens " + " ".join(map(str, tokens))]
    for position in positions:
        row, error = reference[position], errors[position]
        ids = row.topk(each_kind).indices.tolist() + spread.sample(range(len(row)), each_kind)
        entries = (f"{i} {row[i]:.4f} {error[i]:.3f}" for i in ids)
        lines.append(f"logits {position} " + " ".join(entries))
    return lines


def rope_line(model: Any) -> str:
    rope = model.model.rotary_emb
    return "rope " + " ".join(f"{x:.9g}" for x in [rope.attention_scaling, *rope.inv_freq.tolist()])


def write_golden(name: str, lines: list[str]) -> None:
    (HERE / "logits" / f"{name}.golden").write_text("\n".join(lines) + "\n")


def spellings(kind: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    base = json.loads((TINY / "config.json").read_text())
    del base["rope_parameters"]
    configs = [
        base | {"rope_parameters": {"rope_type": kind, "rope_theta": THETA} | values},
        base | {"rope_theta": THETA, "rope_scaling": {"rope_type": kind} | values},
        base | {"rope_theta": THETA, "rope_scaling": {"type": kind} | values},
    ]
    if kind == "default":
        mistral = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
        configs.append(base | mistral | {"rope_theta": THETA, "sliding_window": None})
    return configs


def write_rope_goldens(tokens: list[int]) -> None:
    for name, (kind, values) in SCALINGS.items():
        configs = spellings(kind, values)
        full, *others = (load_tiny(config, torch.float32) for config in configs)
        expected = logits_of(full, tokens)
        assert all(torch.equal(logits_of(other, tokens), expected) for other in others)
        half = load_tiny(configs[0], torch.bfloat16)
        lines = [f"config {json.dumps(config)}" for config in configs] + [rope_line(full)]
        write_golden(f"rope-{name}", lines + logit_lines(full, half, tokens, FAR_POSITIONS, 4))


def continue_greedily(full: Any, half: Any, tokenizer: Tokenizer, text: str) -> dict[str, Any]:
    prompt = tokenizer.encode(text).ids
    tokens = list(prompt)
    for _ in range(CONTINUATION):
        tokens.append(int(logits_of(full, tokens)[-1].argmax()))
    reference = logits_of(full, tokens[:-1])[-CONTINUATION:]
    errors = (logits_of(half, tokens[:-1])[-CONTINUATION:] - reference).abs()
    top = reference.log_softmax(-1).topk(5)
    steps = [
        {
            "token": ids[0],
            "margin": round(logprobs[0] - logprobs[1], 5),
            "top_tokens": ids,
            "top_logprobs": [round(logprob, 5) for logprob in logprobs],
        }
        for ids, logprobs in zip(top.indices.tolist(), top.values.tolist(), strict=True)
    ]
    return {
        "text": text,
        "ids": prompt,
        "continuation": tokenizer.decode(tokens[len(prompt) :], skip_special_tokens=False),
        "bf16_error": round(float(errors.gather(-1, top.indices).max()), 5),
        "steps": steps,
    }


def write_logprobs(name: str, prompts: list[dict[str, Any]]) -> None:
    """A model's bound is twice the largest bf16 error in the logits of the tokens listed."""
    path = HERE / "logprobs.json"
    models = json.loads(path.read_text()) if path.exists() else {}
    models[name] = {"bound": 2 * max(p["bf16_error"] for p in prompts), "prompts": prompts}
    path.write_text(json.dumps(models, indent=1) + "\n")


def make_tiny() -> None:
    tokenizer = Tokenizer.from_file(str(TINY / "tokenizer.json"))
    full, half = load(TINY, torch.float32), load(TINY, torch.bfloat16)
    tokens = tokenizer.encode(TEXT).ids[:TINY_POSITIONS]
    write_golden("tiny", logit_lines(full, half, tokens, range(len(tokens)), 3))
    write_rope_goldens(tokens)

    # Random weights often leave two tokens nearly tied, so keep the most decisive of many prompts.
    words = TEXT.split()[:150]
    prompts = []
    for length in (3, 6, 10, 14):
        texts = (" ".join(words[i : i + length]) for i in range(len(words) - length))
        runs = [continue_greedily(full, half, tokenizer, text) for text in texts]
        runs = [run for run in runs if 5 <= len(run["ids"]) <= 40]
        runs = [run for run in runs if all(step["token"] > 2 for step in run["steps"])]
        prompts.append(max(runs, key=lambda run: min(step["margin"] for step in run["steps"])))
    write_logprobs("tiny", prompts)


def make_real() -> None:
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(snapshot_download(REAL, revision=REAL_REVISION, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    full, half = load(folder, torch.float32), load(folder, torch.bfloat16)
    write_logprobs("real", [continue_greedily(full, half, tokenizer, p) for p in REAL_PROMPTS])
    tokens = tokenizer.encode(TEXT).ids
    assert len(tokens) >= 1000
    write_golden("real", logit_lines(full, half, tokens, range(len(tokens)), 8))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for model_name in sys.argv[1:] or ["tiny", "real"]:
        {"tiny": make_tiny, "real": make_real}[model_name]()
