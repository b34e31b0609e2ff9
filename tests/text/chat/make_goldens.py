"""Writes what transformers makes of the templates here, so that the tests do not need it.

Usage: python tests/text/chat/make_goldens.py FOLDER_OF_SMOLLM2_135M_INSTRUCT
       python tests/text/chat/make_goldens.py --templates FOLDER --out FILE

The second form renders the conversations with each .jinja file of another folder.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

HERE = Path(__file__).parent

SPECIAL_TOKENS = """<s> </s> <|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|>
    <|eot_id|> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [TOOL_RESULTS]
    [/TOOL_RESULTS] <|system|> <|user|> <|assistant|> <|tool|> <|end|>"""

VARIABLES = {
    "word": "aé🦊bz",
    "user": {"name": "Ann", "items": [1], "none": None},
    "rows": [[1, 2], [3, 4]],
    "people": [
        {"name": "A", "age": 30},
        {"name": "B", "age": 41, "pet": "cat"},
        {"name": "C", "age": 30},
    ],
    "wide": {f"k{i}": i for i in range(12)},
    "numbers": [-(2**63), 2**63, -(10**30), 1.0, 1e-7, 1e22],
}


def say(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, **arguments: Any) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def tool(name: str, description: str, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


# The tests put special tokens in place of "Oslo".
TOOLS = [
    tool(
        "weather",
        'Tomorrow\'s "weather" <in> Oslo,\nin °C',
        city={"type": "string", "description": "A city", "enum": ["Oslo", "Århus"]},
        days={"type": "array", "description": "Days", "items": {"type": "integer"}},
        margin={"type": "number", "description": "Margin", "default": 0.5},
    ),
    tool("clock", "The time"),
]
SYSTEM = say("system", " Be brief. You are in Oslo.\n")
ASK = say("user", "  Is it cold in Oslo? 寒い 🥶\r\n")
ANSWER = say("assistant", 'Yes, Oslo is "cold".\\ ')
AGAIN = say("user", "{{ and }} {% tomorrow %}?")
WEATHER = call(1, "weather", city="Oslo", days=[1, 2], Oslo={"a": None, "b": True, "c": 1e-5})
RESULT = say("tool", '{"Oslo": -3.5}', tool_call_id="call00001", name="weather")
CALLED = [ASK, say("assistant", "", tool_calls=[WEATHER]), RESULT]
BOTH = say("assistant", "Looking.", tool_calls=[WEATHER, call(2, "clock")])
TIME = say("tool", "12:00", tool_call_id="call00002", name="clock")
THOUGHT = say("assistant", "<think>\nOslo is north.\n</think>\n\nYes.")

CONVERSATIONS: dict[str, Json] = {
    "question": {"messages": [ASK]},
    "turns": {"messages": [SYSTEM, ASK, ANSWER, AGAIN]},
    "finished": {"messages": [ASK, ANSWER], "add_generation_prompt": False},
    "continued": {
        "messages": [ASK, ANSWER],
        "add_generation_prompt": False,
        "continue_final_message": True,
    },
    "out of turn": {"messages": [ASK, say("user", "")]},
    "thought": {"messages": [ASK, THOUGHT, AGAIN, THOUGHT], "add_generation_prompt": False},
    "kwargs": {"messages": [ASK], "kwargs": {"enable_thinking": False, "today": "Oslo day"}},
    "tools": {"messages": [SYSTEM, ASK], "tools": TOOLS},
    "no tools": {"messages": [ASK], "tools": []},
    "call": {"messages": [*CALLED, ANSWER, AGAIN], "tools": TOOLS[1:]},
    "null content": {
        "messages": [ASK, say("assistant", None, tool_calls=[WEATHER], reasoning="Oslo?"), RESULT],
        "tools": TOOLS[1:],
    },
    "two calls": {"messages": [SYSTEM, ASK, BOTH, RESULT, TIME], "tools": TOOLS[1:]},
}


def failure(error: Exception) -> Json:
    """Only the message of raise_exception() is to be matched."""
    return {"error": str(error) if type(error).__name__ == "TemplateError" else ""}


def language_cases() -> list[Json]:
    cases = []
    for line in (HERE / "language.txt").read_text().split("\n"):
        if not line or line.startswith("# "):
            continue
        source = line.replace("⏎", "\n").replace("␍", "\r")
        try:
            texts, _ = render_jinja_template([[]], chat_template=source, **VARIABLES)
            cases.append({"source": source, "text": texts[0]})
        except Exception as error:
            cases.append({"source": source, **failure(error)})
    return cases


def chat_case(tokenizer: Any, name: str, **template: str) -> Json:
    given = {"add_generation_prompt": True, **CONVERSATIONS[name]}
    messages, kwargs = given.pop("messages"), given.pop("kwargs", {})
    try:
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, **template, **given, **kwargs
        )
    except Exception as error:
        return {"conversation": name, **failure(error)}
    ids = tokenizer.apply_chat_template(messages, return_dict=False, **template, **given, **kwargs)
    return {"conversation": name, "text": text, "ids": " ".join(map(str, ids))}


def write_tokenizer() -> None:
    """Like Llama's, it adds a BOS that the templates also print."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=SPECIAL_TOKENS.split(),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([json.dumps(CONVERSATIONS), json.dumps(TOOLS, indent=4)], trainer)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(HERE / "tokenizer.json"), pretty=False)


def write(path: Path, sections: dict[str, list[Json]]) -> None:
    """One case a line, so that a diff can be read."""
    parts = [
        f'"{name}": [\n' + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]"
        for name, rows in sections.items()
    ]
    path.write_text("{" + ",\n".join(parts) + "}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--templates", type=Path)
    parser.add_argument("--out", type=Path, default=HERE / "goldens.json")
    args = parser.parse_args()
    sections = {"conversations": [{"name": name, **c} for name, c in CONVERSATIONS.items()]}
    if args.templates:
        files = {str(path.resolve()): path for path in args.templates.glob("*.jinja")}
    else:
        files = {f"text/chat/templates/{path.name}": path for path in HERE.glob("templates/*")}
        write_tokenizer()
        real = AutoTokenizer.from_pretrained(args.model)
        sections["real"] = [chat_case(real, name) for name in CONVERSATIONS]
        sections["variables"] = [VARIABLES]
        sections["language"] = language_cases()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(HERE / "tokenizer.json"), bos_token="<s>", eos_token="</s>"
    )
    sections["chats"] = [
        {"file": file, **chat_case(tokenizer, name, chat_template=path.read_text())}
        for file, path in sorted(files.items())
        for name in CONVERSATIONS
    ]
    write(args.out, sections)


if __name__ == "__main__":
    main()
