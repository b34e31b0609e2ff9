"""Writes families/NAME/, a random model of each family, and its logits/NAME.golden.

Needs torch, transformers and tokenizers. Each folder is as transformers saves it. Its golden file
also has the config.json that transformers 4 would have written, which must give the same logits.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from make_logit_goldens import load, logit_lines, logits_of, write_golden
from make_tiny_llama import GAINS
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = Path(__file__).parent / "families"
POSITIONS = 200
VOCABULARY_SIZE = 96
COMMON = {
    "vocab_size": VOCABULARY_SIZE,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# Qwen's way: the stated context stays as trained, so the text runs past it.
QWEN_YARN = {
    "max_position_embeddings": 64,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e6,
        "factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama2": {"model_type": "llama", "hidden_size": 128, "num_key_value_heads": 2},
    "llama3": {
        "model_type": "llama",
        "hidden_size": 128,
        "tie_word_embeddings": True,
        "rope_parameters": LLAMA3_ROPE,
    },
    # The text is as long as the window allows.
    "mistral": {
        "model_type": "mistral",
        "hidden_size": 64,
        "head_dim": 64,
        "sliding_window": POSITIONS,
    },
    "qwen2": {"model_type": "qwen2", "hidden_size": 128, "tie_word_embeddings": True} | QWEN_YARN,
    "qwen3": {
        "model_type": "qwen3",
        "hidden_size": 64,
        "head_dim": 128,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    },
}


def save_model(name: str, folder: Path) -> None:
    config = AutoConfig.for_model(**(COMMON | FAMILIES[name]))
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    torch.manual_seed(0)
    for path, weight in model.named_parameters():
        part = path.split(".")[-2]
        if path.endswith(".bias"):
            weight.normal_(0, 1)
        elif weight.dim() == 1:
            weight.uniform_(0.5, 1.5)
        else:
            gain = GAINS.get("lm_head" if part == "embed_tokens" else part, 1.0)
            weight.normal_(0, gain / weight.shape[1] ** 0.5)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.float16 if name == "llama2" else torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="200KB" if name == "llama3" else "1GB")


def as_transformers_4(saved: dict[str, Any]) -> dict[str, Any]:
    config = {key: value for key, value in saved.items() if key != "layer_types"}
    config["torch_dtype"] = config.pop("dtype")
    rope = dict(config.pop("rope_parameters"))
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    if config["model_type"] == "llama":
        for key in ("head_dim", "attention_bias", "mlp_bias"):
            del config[key]
    if "use_sliding_window" in config:
        config |= {"sliding_window": 16, "max_window_layers": 0}  # present, and turned off
    return config | {"transformers_version": "4.40.0"}


def logits_with(config: dict[str, Any], folder: Path, tokens: list[int]) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(folder, name, dirs_exist_ok=True)
        (Path(name) / "config.json").write_text(json.dumps(config))
        return logits_of(load(Path(name), torch.float32), tokens)


def make(name: str) -> None:
    folder = FOLDER / name
    save_model(name, folder)
    tokens = random.Random(0).choices(range(VOCABULARY_SIZE), k=POSITIONS)
    full, half = load(folder, torch.float32), load(folder, torch.bfloat16)
    old = as_transformers_4(json.loads((folder / "config.json").read_text()))
    assert torch.equal(logits_with(old, folder, tokens), logits_of(full, tokens))
    lines = logit_lines(full, half, tokens, range(POSITIONS), 3)
    write_golden(name, [f"config {json.dumps(old)}", *lines])


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for family in FAMILIES:
        make(family)
