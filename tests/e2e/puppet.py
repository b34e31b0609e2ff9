"""A real Llama folder whose weights recite scripts: a prompt's last character picks the script."""

import json
import struct

import numpy as np

BOS, END, TURN = "<|bos|>", "<|end|>", "<|turn|>"

# Each piece is one token, so none may occur twice.
SCRIPTS = {
    "1": [bytes([byte]) for byte in "鬱🦊é".encode()],
    "2": ["ok", " E", "N", "D!", " more"],
    "3": ["<think>", "Hm, ", "hm.", "</think>", "It is", " 4."],
    "4": [
        "<tool_call>\n",
        '{"name": "wea',
        'ther", "arguments": {"city"',
        ': "Par',
        'is"}}\n</tool',
        "_call>\n<tool_call>",
        '\n{"name": "clock", "arguments": {}}\n</tool_call>',
    ],
    "5": ['{"name": "weather", ', '"parameters": {"ci', 'ty": "Rome"}}'],
    "6": ['a\u2028"\\', "\x00\r\n\ndata: [DONE]\n\n"],
}

# The `cue` comes from chat_template_kwargs.
HERMES_TEMPLATE = (
    "{{ bos_token }}{% if tools %}Call in <tool_call></tool_call>: {{ tools | tojson }}{% endif %}"
    "{% for message in messages %}<|turn|>{{ message.role }}: {{ message.content }}"
    "{% for call in message.tool_calls %}{{ call.function.arguments.city }}{% endfor %}"
    "<|end|>{% endfor %}{{ cue }}"
)
LLAMA_TEMPLATE = (
    '<|start_header_id|>{% if tools %}Write tool_calls as {"name": ..., "parameters": ...}'
    "{% endif %}{{ messages[0].content }}{{ cue }}"
)


def spell(piece):
    """The byte-level alphabet: printable bytes are themselves, and the rest follow U+00FF."""
    hidden = [b for b in range(256) if not (33 <= b <= 126 or b >= 161) or b == 173]
    return "".join(chr(256 + hidden.index(b) if b in hidden else b) for b in piece)


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + 4 * tensor.size]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def tokenizer(ids):
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    specials = {text: ids[text.encode()] for text in (BOS, END, TURN)}
    return {
        "added_tokens": [
            {"id": id, "content": text, "special": True, **flags} for text, id in specials.items()
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": BOS}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {BOS: {"id": BOS, "ids": [specials[BOS]], "tokens": [BOS]}},
        },
        "model": {"type": "BPE", "vocab": {spell(p): id for p, id in ids.items()}, "merges": []},
    }


def write(folder):
    chains = [
        [piece if isinstance(piece, bytes) else piece.encode() for piece in [cue, *script]]
        for cue, script in SCRIPTS.items()
    ]
    pieces = [bytes([byte]) for byte in range(256)] + [text.encode() for text in (BOS, END, TURN)]
    pieces += [piece for chain in chains for piece in chain if len(piece) > 1]
    ids = {piece: id for id, piece in enumerate(pieces)}
    size, hidden, end = len(ids), 320, ids[END.encode()]

    # The layer adds nothing, so the head sees the last token's one-hot embedding.
    following = np.full(size, end)
    for chain in chains:
        following[[ids[piece] for piece in chain[:-1]]] = [ids[piece] for piece in chain[1:]]
    head = np.zeros((size, hidden))
    head[following, np.arange(size)] = 4
    layer = {f"self_attn.{name}_proj": np.zeros((64, hidden)) for name in "qkv"}
    layer |= {f"mlp.{name}_proj": np.zeros((64, hidden)) for name in ("gate", "up")}
    layer |= dict.fromkeys(["self_attn.o_proj", "mlp.down_proj"], np.zeros((hidden, 64)))
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], np.ones(hidden))
    tensors = {f"model.layers.0.{name}": tensor for name, tensor in layer.items()}
    tensors |= {"model.embed_tokens": np.eye(size, hidden), "model.norm": np.ones(hidden)}
    tensors["lm_head"] = head
    write_safetensors(folder / "model.safetensors", {f"{k}.weight": v for k, v in tensors.items()})

    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": 64,
        "head_dim": 64,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "max_position_embeddings": 1024,
        "vocab_size": size,
        "eos_token_id": end,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer(ids)))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": BOS}))
    (folder / "chat_template.jinja").write_text(HERMES_TEMPLATE)
    return folder
