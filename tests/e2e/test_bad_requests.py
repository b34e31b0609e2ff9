"""A bad request is refused by name, and harms nothing else."""

import math

import pytest
from harness import TINY, Answer, messages, refusal

import grpc

FLOATS = [
    "temperature",
    "top_p",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
]
NOT_FINITE = [math.nan, math.inf, -math.inf]
NOT_TOKENS = [-1, 512, 2**32 + 1]
BAD = [
    *[(field, {field: value}) for field in FLOATS for value in [*NOT_FINITE, -3, 101]],
    *[("logit_bias", {"logit_bias": {5: value}}) for value in [*NOT_FINITE, 101]],
    *[("logit_bias", {"logit_bias": {token: 1}}) for token in NOT_TOKENS],
    *[("stop_token_ids", {"stop_token_ids": [token]}) for token in NOT_TOKENS],
    *[("prompt_token_ids", {"prompt": None, "ids": [5, token]}) for token in NOT_TOKENS],
    *[(field, {field: 2**32 + 1}) for field in ["n", "logprobs", "max_tokens", "min_tokens"]],
    *[(field, {field: -2}) for field in ["n", "logprobs", "max_tokens", "min_tokens", "top_k"]],
    *[(field, {field: 0}) for field in ["n", "max_tokens", "repetition_penalty"]],
    ("max_tokens", {"max_tokens": 2**31 - 1}),
    ("logit_bias", {"logit_bias": dict.fromkeys(range(301), 1)}),
    ("stop_token_ids", {"stop_token_ids": range(33)}),
    ("131072 fields", {"stop": [""] * 200_000}),
    ("131072 fields", {"prompt": None, "chat": {"messages": [{}] * 140_000}}),
    ("stop", {"stop": [""]}),
    ("stop", {"stop": ["x"] * 65}),
    ("stop", {"stop": ["x" * 1025]}),
    ("request_id", {"request_id": "é" * 65}),
    ("prompt", {"prompt": None}),
    ("prompt", {"prompt": ""}),
    ("prompt_token_ids", {"prompt": None, "ids": []}),
]


def test_bad_fields_are_named_and_a_stream_alongside_is_unharmed(tiny):
    options = {"prompt": "She", "max_tokens": 2000, "seed": 1, "ignore_eos": True}
    expected = tiny.generate(**options).tokens
    alongside = tiny.stream(**options)
    for name, fields in BAD:
        error = refusal(lambda fields=fields: tiny.generate(**{"prompt": "She", **fields}))
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT, fields
        assert name in error.details(), fields
    assert Answer(list(alongside)).tokens == expected


@pytest.mark.parametrize("token", NOT_TOKENS)
def test_detokenize_names_a_bad_id(tiny, token):
    error = refusal(lambda: tiny.stub.Detokenize(messages.DetokenizeRequest(tokens=[token])))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert f"tokens holds token id {token}" in error.details()


def test_another_model_is_not_found(tiny):
    assert tiny.generate(prompt="a", model="tiny", max_tokens=1).tokens
    error = refusal(lambda: tiny.generate(prompt="a", model="big\n"))
    assert error.code() == grpc.StatusCode.NOT_FOUND
    assert error.details() == r'model "big\x0a" is not served here; this server has "tiny"'


def test_a_prompt_over_the_context_is_refused_with_both_numbers(tiny):
    assert len(tiny.generate(ids=[5] * 2047).tokens) == 1
    error = refusal(lambda: tiny.generate(ids=[5] * 2049))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "2049" in error.details()
    assert "2048" in error.details()


def test_a_prompt_over_the_pool_is_refused_and_the_next_runs(serve):
    server = serve(TINY, "--device=cpu", "--kv-cache-memory-bytes=300KiB")
    context = server.stub.GetModelInfo(messages.GetModelInfoRequest()).max_model_len
    assert f"max-model-len shrinks from the model's 2048 to {context}" in server.log
    assert refusal(lambda: server.generate(ids=[5] * 1000)).code().name == "INVALID_ARGUMENT"
    assert len(server.generate(ids=[5] * 100, ignore_eos=True).tokens) == context - 100


def test_an_oversized_request_names_the_setting(serve):
    server = serve(TINY, "--device=cpu", "--max-request-bytes=64KiB")
    for call in [
        lambda: server.generate(prompt="a" * 70_000),
        lambda: server.stub.Tokenize(messages.TokenizeRequest(prompt="a" * 70_000)),
    ]:
        assert "65536 (max-request-bytes)" in refusal(call).details()
    assert "larger than max" in refusal(lambda: server.generate(prompt="a" * 200_000)).details()


@pytest.mark.parametrize("payload", [b"\x0a\x02\xff\xfe", b"\x0a\x7f", b"\xff" * 20])
def test_bytes_that_are_no_request_are_invalid(tiny, payload):
    prefix = "/takt.v1.InferenceService/"
    before = tiny.outcomes()["invalid"]
    for call in [
        lambda: list(tiny.channel.unary_stream(prefix + "Generate")(payload)),
        lambda: tiny.channel.unary_unary(prefix + "Tokenize")(payload),
    ]:
        error = refusal(call)
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert "UTF-8" in error.details()
    assert tiny.outcomes()["invalid"] == before + 1
