"""Writes tests/text/data from Hugging Face's tokenizers, which the tests then do not need.

Usage: python tests/text/make_goldens.py FOLDER_OF_SMOLLM2_135M_INSTRUCT
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

TEXTS = [
    "",
    " ",
    "Hello, world! It's 1234567 o'clock; we'LL see, they'Re here, it'\u017f odd.",
    "  two  spaces   three\tand\t\ttabs \n \n\nlines\r\nCRLF\r\n\r\n end  ",
    "def f(x):\n    return x**2 + 0x1F  # 3.14159e-10\n\n\n\tpass\n",
    "-a--b---c- https://example.org/a_b?c=d&e=%20 camelCaseHTTPServer",
    "caf\u00e9 cafe\u0301 A\u030a \u212b q\u0307\u0323 \u0958 \u1100\u1161\u11a8 \uac00\u11a7",
    "鬱蒼とした森の中、狐が走る。你好世界 안녕하세요 Привет, мир! Ελληνικά",
    "مرحبا بالعالم שלום नमस्ते दुनिया สวัสดีครับ",
    "🦊 👩\u200d👩\u200d👧 🇯🇵 ❤\ufe0f 👍🏽 \U0010ffff \ufffd \ufeff",
    "12 \u0661\u0662\u0663 \u0967\u0968 \uff11\uff12\uff13\uff14 ²³ ½ \u2167 a1b22c333 1,000.5",
    "a\u00a0b \u00a0 c\u2003\u2003d\u3000 \u0085 e \u180e\u180e f\u2028 \u200b g \x0b\x0c h",
    "a\x00b\x04\x06c th\x13e \x14\x16\x1d \x1c\x1f \x7f",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|> <|im_end| <|endoftext|><|endoftext|>",
    "<s>x</s> <s><s>> <</s>",
    "a  <left>  b  <right> \n c <both>\u3000<both> <right>  <left>",
    "word words sword word_ (word) word\u0301 \u00e9word word",
    "\u00e9t\u00e9 e\u0301te\u0301 ñ two words <right>\t\t\t x",
    "a" * 67 + " " * 33 + "=" * 41 + "\n" * 9,
]

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(*, regex: bool = False, space: bool = False) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": space,
        "trim_offsets": True,
        "use_regex": regex,
    }


def split(pattern: Json, behavior: str = "Isolated", *, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def steps(*members: Json) -> Json:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(members)}}


def added(content: str, *flags: str) -> Json:
    names = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def template(*items: str) -> Json:
    single = [
        {"Sequence" if item == "A" else "SpecialToken": {"id": item, "type_id": 0}}
        for item in items
    ]
    specials = {
        name: {"id": name, "ids": [index], "tokens": [name]}
        for index, name in enumerate(["<s>", "</s>"])
    }
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": specials}


def styles() -> dict[str, Json]:
    """Each is a JSON merge patch for the base tokenizer."""
    no_controls = {"vocab": dict.fromkeys("\u0104\u0106\u0113")}  # bytes 4, 6 and 19
    result: dict[str, Json] = {
        "gpt2": {"pre_tokenizer": byte_level(regex=True), "post_processor": byte_level()},
        "llama3": steps(split({"Regex": LLAMA3}), byte_level())
        | {
            # No merge makes this token, so only ignore_merges can reach it.
            "model": {"ignore_merges": True, "vocab": {"\u0120sword": 700}},
            "post_processor": {
                "type": "Sequence",
                "processors": [byte_level(), template("<s>", "A")],
            },
        },
        "qwen": steps(split({"Regex": LLAMA3.replace("{1,3}", "")}), byte_level())
        | {"normalizer": {"type": "NFC"}, "model": {"continuing_subword_prefix": ""}},
        "smollm": steps({"type": "Digits", "individual_digits": True}, byte_level(regex=True))
        | {"model": no_controls},
        "prefix_space": steps(
            {"type": "Digits", "individual_digits": False}, byte_level(regex=True, space=True)
        )
        | {"post_processor": template("<s>", "<s>", "A", "</s>")},
        "unknown": {"model": no_controls | {"unk_token": "</s>"}},
        "fused_unknown": {"model": no_controls | {"unk_token": "</s>", "fuse_unk": True}},
        "inverted": steps(split({"Regex": LLAMA3}, "Removed", invert=True), byte_level()),
        "empty_matches": steps(split({"Regex": r"\p{Ll}*|\s+$"}), byte_level()),
        "added_tokens": {
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
            "added_tokens": [
                added("<s>", "special"),
                added("<s>>"),
                added("<left>", "lstrip"),
                added("<right>", "rstrip", "special"),
                added("<both>", "lstrip", "rstrip"),
                added("word", "single_word"),
                added("e\u0301te\u0301", "normalized"),
                added("ñ"),
                added("two words"),
                added("\t\t"),
            ],
        },
    }
    for behavior in ["Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]:
        result[behavior] = steps(
            split({"String": "-"}, behavior), split({"Regex": r"\s"}, behavior), byte_level()
        )
    return result


def metaspace(**fields: str | bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁"} | fields


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def decoders(*members: Json) -> Json:
    return {"decoder": {"type": "Sequence", "decoders": list(members)}}


UNSPACE = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]


def sentencepiece_styles() -> dict[str, Json]:
    """Each is a JSON merge patch for the SentencePiece-style base."""
    spaces = [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]
    llama2: Json = {"normalizer": {"type": "Sequence", "normalizers": spaces}}
    specials = [added(name, "special", "normalized") for name in ("<s>", "</s>")]
    some_bytes = {"vocab": dict.fromkeys(["<0xF0>", "<0x04>", "<0x06>"])}
    old = metaspace(add_prefix_space=True)
    never = metaspace(prepend_scheme="never", split=False)
    first = metaspace(prepend_scheme="first", split=False)
    return {
        "llama2": llama2,
        "llama2_normalized_specials": llama2 | {"added_tokens": [*specials, added("two words")]},
        "mistral": {"pre_tokenizer": first},
        "always": {"pre_tokenizer": metaspace(prepend_scheme="always", split=True)},
        "never": {"pre_tokenizer": never} | decoders(*UNSPACE),
        "old_metaspace": {"pre_tokenizer": old} | decoders(old),
        "digits_first": steps({"type": "Digits", "individual_digits": True}, first)
        | decoders(never, {"type": "ByteFallback"}),
        "no_fallback": llama2 | {"model": {"byte_fallback": False, "fuse_unk": False}},
        "some_fallback": llama2 | {"model": some_bytes},
    }


def merge_patch(target: Json, patch: Json) -> Json:
    result = dict(target)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merge_patch(result.get(key) or {}, value)
        else:
            result[key] = value
    return result


def train_base(texts: list[str], size: int) -> Json:
    """Trained on undivided text, so that merges span words and a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=6,
        show_progress=False,
    )
    # The bytes that some styles remove from the vocabulary must be in no merge.
    tokenizer.train_from_iterator([t.translate({4: "", 6: "", 19: ""}) for t in texts], trainer)
    return merge_patch(json.loads(tokenizer.to_str()), {"decoder": byte_level()})


def train_sentencepiece_base(texts: list[str], size: int) -> Json:
    """The alphabet is cut short, which leaves the rarer characters to the byte tokens."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    specials = ["<s>", "</s>", "<unk>"]
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=specials + [f"<0x{byte:02X}>" for byte in range(256)],
        max_token_length=6,
        show_progress=False,
    )
    common = [
        "".join(c if " " <= c <= "\x7f" or c in "é鬱の" else "\0" for c in text) for text in texts
    ]
    parts = [part.replace(" ", "▁") for text in common for part in f" {text}".split("\0")]
    tokenizer.train_from_iterator(parts, trainer)
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    patch = decoders(*UNSPACE, strip) | {
        "added_tokens": [added(name, "special") for name in specials],
        "post_processor": template("<s>", "A"),
    }
    return merge_patch(json.loads(tokenizer.to_str()), patch)


def sentencepiece_goldens(base: Json, rng: random.Random) -> Json:
    goldens = {}
    for name, patch in sentencepiece_styles().items():
        tokenizer = Tokenizer.from_str(json.dumps(merge_patch(base, patch)))
        golden: Json = {"patch": patch} | expectations(tokenizer)
        # Without byte tokens, since Hugging Face replaces invalid bytes in its own way.
        noise = [1, 9999] + [rng.randrange(259, 520) for _ in range(30)]
        rows = [golden["ids"][index] for index in (1, 3, 7, 14)]
        goldens[name] = golden | {"decodings": decodings(tokenizer, [noise, *rows])}
    return goldens


def expectations(tokenizer: Tokenizer) -> Json:
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    return {"ids": ids, "bare": tokenizer.encode(TEXTS[2], add_special_tokens=False).ids}


def decodings(tokenizer: Tokenizer, ids: list[list[int]]) -> list[Json]:
    # Left out by id, since skip_special_tokens misses those that the normalizer respells.
    specials = {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    return [
        {
            "ids": row,
            "kept": tokenizer.decode(row, skip_special_tokens=False),
            "skipped": tokenizer.decode([i for i in row if i not in specials]),
        }
        for row in ids
    ]


def write(name: str, fields: Json) -> None:
    lines = [f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in fields.items()]
    (Path(__file__).parent / "data" / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    rng = random.Random(1)
    base = train_base(TEXTS, 700)
    goldens = {}
    for name, patch in styles().items():
        tokenizer = Tokenizer.from_str(json.dumps(merge_patch(base, patch)))
        golden: Json = {"patch": patch} | expectations(tokenizer)
        noise = [rng.randrange(720) for _ in range(30)]
        rows = golden["ids"][14:18] if name == "added_tokens" else []
        goldens[name] = golden | {"decodings": decodings(tokenizer, [noise, *rows])}

    real = Tokenizer.from_file(str(Path(sys.argv[1]) / "tokenizer.json"))
    noises = [[rng.randrange(limit) for _ in range(40)] for limit in (260, 260, 49152)]
    write("base.json", base)
    write("styles.json", goldens)
    sentencepiece_base = train_sentencepiece_base(TEXTS, 500)
    write("sentencepiece_base.json", sentencepiece_base)
    write("sentencepiece_styles.json", sentencepiece_goldens(sentencepiece_base, rng))
    write("texts.json", {"texts": TEXTS})
    write("smollm2.json", expectations(real) | {"decodings": decodings(real, noises)})


if __name__ == "__main__":
    main()
