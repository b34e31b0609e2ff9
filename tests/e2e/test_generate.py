"""What a gRPC client gets for a good request."""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import REFERENCE, ROOT, TINY, Answer, check_against_transformers, messages

PROMPT = "She had made"


def test_tiny_model_follows_transformers(tiny):
    for prompt in REFERENCE["tiny"]["prompts"]:
        check_against_transformers(tiny, prompt, REFERENCE["tiny"]["bound"])


def test_real_model_follows_transformers_on_concurrent_streams(serve, real_model):
    server = serve(real_model, "--device=cpu")
    reference = REFERENCE["real"]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(
            lambda prompt: check_against_transformers(server, prompt, reference["bound"]),
            reference["prompts"],
        )
        assert [a.text for a in answers] == [p["continuation"] for p in reference["prompts"]]


def test_int8_scores_a_text_much_as_bf16_does(serve, real_model):
    def score(*flags):
        body = {"prompt": (ROOT / "LICENSE").read_text()[:3000], "max_tokens": 0}
        server = serve(real_model, "--device=cpu", *flags)
        reply = server.post("/v1/completions", body | {"echo": True, "logprobs": 1})[1]
        scores = reply["choices"][0]["logprobs"]
        perplexity = math.exp(-statistics.fmean(scores["token_logprobs"][1:]))
        return perplexity, [max(top, key=top.get) for top in scores["top_logprobs"][1:]]

    (base, base_tokens), (narrow, narrow_tokens) = score(), score("--quantization=int8")
    assert narrow != base
    assert narrow == pytest.approx(base, rel=0.02)
    assert statistics.fmean(map(str.__eq__, base_tokens, narrow_tokens)) > 0.93


def test_only_the_last_message_has_finish_usage_and_timing(tiny):
    answer = tiny.generate(prompt=PROMPT, max_tokens=5, ignore_eos=True, request_id="r\n1")
    assert [r.HasField("usage") or r.HasField("timing") for r in answer.responses[:-1]] == [0] * 4
    assert [r.finish_reason for r in answer.responses] == [0] * 4 + [messages.FINISH_REASON_LENGTH]
    assert {r.request_id for r in answer.responses} == {"r\n1"}
    assert (answer.last.usage.prompt_tokens, answer.last.usage.completion_tokens) == (7, 5)
    timing = answer.last.timing
    assert timing.ttft_ms == pytest.approx(timing.tokenize_ms + timing.queue_ms + timing.prefill_ms)
    assert timing.e2e_ms == pytest.approx(timing.ttft_ms + 4 * timing.tpot_ms, abs=1e-4)
    assert timing.max_gap_ms >= timing.tpot_ms > 0
    assert not tiny.generate(prompt=PROMPT, max_tokens=1).last.timing.HasField("tpot_ms")


def test_text_and_ids_agree_with_tokenize_and_detokenize(tiny):
    text = "鬱🦊é and\r\nmore"
    ids = tiny.stub.Tokenize(messages.TokenizeRequest(prompt=text)).tokens
    assert tiny.stub.Detokenize(messages.DetokenizeRequest(tokens=ids)).prompt == text
    options = {"max_tokens": 300, "seed": 1, "ignore_eos": True}
    answer = tiny.generate(prompt=text, **options)
    assert tiny.generate(ids=ids, **options).tokens == answer.tokens
    request = messages.DetokenizeRequest(tokens=answer.tokens, skip_special_tokens=True)
    assert tiny.stub.Detokenize(request).prompt == answer.text


def test_model_info(tiny):
    info = tiny.stub.GetModelInfo(messages.GetModelInfoRequest())
    assert (info.model, info.device, info.max_model_len) == ("tiny", "cpu", 2048)
    assert (info.vocab_size, info.eos_token_ids) == (512, [0, 2])


def test_seeds_repeat_and_answers_differ(tiny):
    options = {"prompt": PROMPT, "max_tokens": 30, "ignore_eos": True}
    responses = tiny.generate(n=3, seed=10, **options).responses
    together = [Answer([r for r in responses if r.index == i]).tokens for i in range(3)]
    assert together == [tiny.generate(seed=10 + i, **options).tokens for i in range(3)]
    assert together[0] != together[1]
    assert tiny.generate(**options).tokens != tiny.generate(**options).tokens


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_at_its_narrowest_is_greedy(tiny, narrowest):
    options = {"prompt": PROMPT, "max_tokens": 20, "ignore_eos": True}
    greedy = tiny.generate(temperature=0, **options).tokens
    assert tiny.generate(temperature=3, **narrowest, **options).tokens == greedy


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 2}]
)
def test_each_penalty_lessens_repetition(tiny, penalty):
    options = {"prompt": PROMPT, "max_tokens": 200, "ignore_eos": True, "temperature": 0}
    plain, penalised = tiny.generate(**options), tiny.generate(**penalty, **options)
    assert len(set(penalised.tokens)) > len(set(plain.tokens))


@pytest.mark.parametrize("eos", [0, 2])
def test_any_eos_token_stops_after_min_tokens_unless_ignored(tiny, eos):
    options = {"prompt": PROMPT, "logit_bias": {eos: 100}, "max_tokens": 6}
    answer = tiny.generate(**options)
    assert (answer.tokens, answer.text) == ([eos], "")
    assert answer.last.finish_reason == messages.FINISH_REASON_STOP
    assert tiny.generate(min_tokens=3, **options).tokens.index(eos) == 3
    assert tiny.generate(ignore_eos=True, **options).tokens == [eos] * 6


def test_stop_strings_and_tokens_are_left_out_of_the_text(tiny):
    options = {"prompt": PROMPT, "max_tokens": 40, "temperature": 0, "ignore_eos": True}
    whole = tiny.generate(**options)
    stop = whole.text[12:15]
    stopped = tiny.generate(stop=["never said", stop], **options)
    assert stopped.text == whole.text[: whole.text.index(stop)]
    assert stopped.last.finish_reason == messages.FINISH_REASON_STOP
    stopped = tiny.generate(stop_token_ids=[whole.tokens[1]], **options)
    assert (stopped.tokens, stopped.text) == (whole.tokens[:2], whole.responses[0].text)


def test_an_answer_is_bit_identical_alone_crowded_cached_and_preempted(serve):
    def request(i):
        ids = [3 + (i * 31 + k * 7) % 500 for k in range(70 + i)]
        sampling = {"seed": i, "top_p": 0.9, "frequency_penalty": 0.5, "logprobs": 3}
        return {"ids": ids, "max_tokens": 150, "ignore_eos": True, **sampling}

    roomy = serve(TINY, "--device=cpu", "--threads=1")
    alone = [roomy.generate(**request(i)) for i in range(32)]
    cached = roomy.generate(**request(0))
    assert (alone[0].last.usage.cached_tokens, cached.last.usage.cached_tokens) == (0, 64)
    assert cached.logprobs == alone[0].logprobs

    tight = serve(
        TINY,
        "--device=cpu",
        "--threads=3",
        "--max-num-batched-tokens=37",
        "--kv-cache-memory-bytes=1MiB",
    )
    streams = [tight.stream(**request(i)) for i in range(32)]
    assert [Answer(list(s)).logprobs for s in streams] == [a.logprobs for a in alone]
    assert tight.metric("num_preemptions_total") > 0
