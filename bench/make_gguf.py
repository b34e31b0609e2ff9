#!/usr/bin/env python3
"""Writes a Llama folder with SmolLM2's kind of tokenizer as a 16-bit GGUF file, for llama.cpp.

A folder without weights gets random ones and no tokenizer. Needs the `gguf` package, and unlike
llama.cpp's own converter no PyTorch.
"""

import argparse
import json
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Array = Any


def read_bf16_tensors(file: Path) -> dict[str, Array]:
    data = file.read_bytes()
    (length,) = struct.unpack("<Q", data[:8])
    tensors = {}
    for name, entry in json.loads(data[8 : 8 + length]).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{file}: {name} is {entry['dtype']}, and only BF16 is read")
        begin, end = (8 + length + offset for offset in entry["data_offsets"])
        bits = np.frombuffer(data[begin:end], np.uint16).astype(np.uint32) << 16
        tensors[name] = bits.view(np.float32).reshape(entry["shape"])
    return tensors


def random_tensors(config: dict[str, Any]) -> dict[str, Array]:
    hidden, middle = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (middle, hidden),
        "mlp.up_proj": (middle, hidden),
        "mlp.down_proj": (hidden, middle),
    }
    generator = np.random.default_rng(1)

    def draw(shape: tuple[int, ...]) -> Array:
        return generator.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)

    tensors = {
        "model.embed_tokens.weight": draw((config["vocab_size"], hidden)),
        "model.norm.weight": draw((hidden,)),
    }
    for name, shape in layer.items():
        values = draw(shape)  # each layer stores its own copy
        for index in range(config["num_hidden_layers"]):
            tensors[f"model.layers.{index}.{name}.weight"] = values
    return tensors


def add_tokenizer(writer: Any, file: Path, config: dict[str, Any]) -> None:
    if not file.exists():
        writer.add_tokenizer_model("none")
        return
    tokenizer = json.loads(file.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    writer.add_token_types([kinds[token in special] for token in range(len(vocabulary))])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def write_gguf(folder: Path, out: Path, kind: str) -> None:
    """`kind` is f16 or bf16."""
    config = json.loads((folder / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    add_tokenizer(writer, folder / "tokenizer.json", config)

    weights = folder / "model.safetensors"
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = gguf.GGMLQuantizationType[kind.upper()]
    tensors = read_bf16_tensors(weights) if weights.exists() else random_tensors(config)
    for name, tensor in tensors.items():
        new_name = names.get_name(name, try_suffixes=(".weight",))
        values = tensor
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring elements of a head, and transformers its two halves.
            count = heads if "q_proj" in name else kv_heads
            values = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2)
            values = values.reshape(tensor.shape)
        if values.ndim == 1:
            writer.add_tensor(new_name, values)
        else:
            writer.add_tensor(new_name, gguf.quants.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kind", choices=("f16", "bf16"), default="f16")
    arguments = parser.parse_args()
    write_gguf(arguments.folder, arguments.out, arguments.kind)
