"""OpenAI's formats, through the official package and as load tools read them."""

import openai
import pytest
from harness import run_takt

HELLO = [{"role": "user", "content": "Hello"}]


def test_models(puppet):
    (model,) = puppet.openai.models.list()
    assert (model.id, model.max_model_len) == ("a/puppet", 1024)
    assert model.root == str(puppet.log_path.parent)
    assert puppet.openai.models.retrieve("a/puppet") == model
    with pytest.raises(openai.NotFoundError):
        puppet.openai.models.retrieve("other")
    with pytest.raises(openai.NotFoundError):
        puppet.openai.completions.create(model="other", prompt="2", stream=True)


@pytest.mark.parametrize(
    ("path", "fields", "kind"),
    [
        ("/v1/completions", {"prompt": "1"}, "text_completion"),
        (
            "/v1/chat/completions",
            {"messages": HELLO, "chat_template_kwargs": {"cue": "1"}},
            "chat.completion.chunk",
        ),
    ],
)
def test_the_chunks_that_load_tools_time(puppet, path, fields, kind):
    fields = fields | {"max_completion_tokens": 9, "max_tokens": 1, "stop": None, "novel": [{}]}
    plain = puppet.events(path, fields)
    choices = [chunk["choices"][0] for chunk in plain]
    assert [c.get("text") or c["delta"]["content"] for c in choices] == ["鬱", "🦊", "é"]
    assert [c["finish_reason"] for c in choices] == [None, None, "length"]
    assert {(chunk["object"], chunk["id"]) for chunk in plain} == {(kind, plain[0]["id"])}
    assert not any("usage" in chunk for chunk in plain)
    timing = plain[-1]["timing"]
    assert timing["ttft_ms"] == pytest.approx(
        timing["tokenize_ms"] + timing["queue_ms"] + timing["prefill_ms"]
    )

    options = {"include_usage": True, "continuous_usage_stats": True}
    counted = puppet.events(path, fields | {"stream_options": options})
    assert [chunk["usage"]["completion_tokens"] for chunk in counted] == [3, 7, 9, 9]
    assert [len(chunk["choices"]) for chunk in counted] == [1, 1, 1, 0]


def test_the_sdks_stream_helper_assembles_tool_calls(puppet):
    tools = [{"type": "function", "function": {"name": name}} for name in ("weather", "clock")]
    with puppet.openai.chat.completions.stream(
        model="a/puppet",
        messages=HELLO,
        tools=tools,
        extra_body={"chat_template_kwargs": {"cue": "4"}},
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", None)
    assert [call.function.arguments for call in message.tool_calls] == ['{"city": "Paris"}', "{}"]
    assert len({call.id for call in message.tool_calls}) == 2


def test_several_prompts_and_answers(puppet):
    reply = puppet.openai.completions.create(model="a/puppet", prompt=["1", "x2"], n=2)
    texts = ["鬱🦊é"] * 2 + ["ok END! more"] * 2
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(texts))
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (5, 32, 37)
    for prompt in [[ord("2")], [[ord("2")]]]:
        reply = puppet.openai.completions.create(model="a/puppet", prompt=prompt)
        assert reply.choices[0].text == "ok END! more"
    with pytest.raises(openai.BadRequestError, match="token id 9999"):
        puppet.openai.completions.create(model="a/puppet", prompt=[[50], [9999]])


def test_cached_tokens_and_the_request_id(puppet):
    body = {"prompt": "y" * 40, "max_tokens": 1}
    replies = [puppet.post("/v1/completions", body, {"X-Request-Id": 'a"b'})[1] for _ in range(2)]
    assert [r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in replies] == [0, 32]
    assert replies[0]["id"] == 'cmpl-a"b'
    assert replies[0]["timing"]["tpot_ms"] is None


def test_chat_logprobs_keep_the_bytes_of_a_split_character(puppet):
    reply = puppet.openai.chat.completions.create(
        model="a/puppet",
        messages=HELLO,
        max_tokens=3,
        logprobs=True,
        top_logprobs=2,
        extra_body={"chat_template_kwargs": {"cue": "1"}},
    )
    entries = reply.choices[0].logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "鬱"
    assert entries[0].token == r"bytes:\xe9"
    assert [len(entry.top_logprobs) for entry in entries] == [2] * 3
    assert entries[0].top_logprobs[0].logprob == entries[0].logprob > -1e-3


def test_echo_scores_a_prompt_as_generating_it_did(tiny):
    start = list(range(40, 340))
    options = {"max_tokens": 20, "logprobs": 1, "seed": 1, "ignore_eos": True}
    answer = tiny.generate(ids=start, **options)
    expected = [entry.chosen.logprob for entry in answer.logprobs]
    whole = start + answer.tokens

    echoed = tiny.generate(ids=whole, echo=True, max_tokens=0, logprobs=1)
    assert (echoed.tokens, echoed.last.usage.completion_tokens) == (whole, 0)
    assert not echoed.logprobs[0].chosen.HasField("logprob")
    assert [entry.chosen.logprob for entry in echoed.logprobs[-20:]] == expected

    reply = tiny.openai.completions.create(
        model="tiny", prompt=[whole], echo=True, max_tokens=1, logprobs=1
    )
    logprobs = reply.choices[0].logprobs
    assert len(logprobs.tokens) == len(logprobs.text_offset) == len(whole) + 1
    assert (logprobs.token_logprobs[0], logprobs.top_logprobs[0]) == (None, None)
    assert logprobs.token_logprobs[-21:-1] == pytest.approx(expected, rel=1e-6)
    assert all(
        token in top
        for token, top in zip(logprobs.tokens[1:], logprobs.top_logprobs[1:], strict=True)
    )


def test_a_prompt_that_fills_the_context_can_be_scored(tiny):
    answer = tiny.generate(ids=[7] * 2048, echo=True, max_tokens=0, logprobs=0)
    assert len(answer.logprobs) == 2048


def test_the_real_model_chats(serve, real_model):
    server = serve(real_model, "--device=cpu", "--served-model-name=m")
    question = "What is the capital of France?"
    reply = server.openai.chat.completions.create(
        model="m", messages=[{"role": "user", "content": question}], temperature=0, max_tokens=7
    )
    assert reply.choices[0].message.content == "The capital of France is Paris."

    lines = f"{question}\nAnd of Italy?\n/clear\n{question}\n/exit\nunread\n"
    result = run_takt("chat", "--url", server.url, "--temperature=0", "--max-tokens=7", input=lines)
    first, second, third = result.stdout.splitlines()
    assert first == third == "The capital of France is Paris."
    assert "Italy" in second
    summaries = [line.split() for line in result.stderr.splitlines() if "prompt tokens" in line]
    assert int(summaries[0][0]) == int(summaries[2][0]) < int(summaries[1][0])
    assert result.stderr.count("tokens/s") == 3


def test_text_offsets_index_the_text(puppet):
    body = {"prompt": "é<|turn|>2", "echo": True, "logprobs": 0}
    (choice,) = puppet.post("/v1/completions", body)[1]["choices"]
    assert choice["text"] == "é<|turn|>2ok END! more"
    assert choice["logprobs"]["text_offset"] == [0, 0, 1, 1, 9, 10, 12, 14, 15, 17, 22]


def test_passing_the_context_has_openais_code(puppet):
    with pytest.raises(openai.BadRequestError, match="maximum context length") as caught:
        puppet.openai.completions.create(model="a/puppet", prompt="a", max_tokens=1024)
    assert caught.value.code == "context_length_exceeded"
