"""A decode server whose long prompts another process computes."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, TINY, Answer, eventually, refusal, run_takt

import grpc

messages, services = grpc.protos_and_services("takt/v1/transfer.proto")

KEY = "--prefill-key=sesame"
CPU = ["--device=cpu", "--threads=1"]
SAMPLED = {"max_tokens": 12, "ignore_eos": True, "seed": 5, "logprobs": 5, "temperature": 0.9}
SAMPLED |= {"repetition_penalty": 1.3}  # which reads the prompt's ids from the imported blocks
# It keeps a prefill server busy for seconds, also where a sanitizer slows it thirty times.
LONG = 600 if BUILD.name.endswith("san") else 7000


def prompt(length, seed=0):
    return random.Random(seed).choices(range(20, 512), k=length)


def decode_server(serve, prefill, *flags, model=TINY, in_use=True):
    own = [KEY, f"--prefill-servers={prefill.url}", "--prefill-min-tokens=64"]
    server = serve(model, *own, *flags)
    server.await_log("is in use" if in_use else "is out of use")
    return server


def await_no_blocks(*servers):
    for server in servers:
        server.await_idle()
        eventually(lambda s=server: s.metric("kv_transfer_blocks") == 0)
        eventually(lambda s=server: s.metric("num_requests_transferring") == 0)


def test_output_has_the_bits_of_one_servers(serve, tiny):
    prefill = serve(TINY, *CPU, KEY, "--max-num-batched-tokens=48")
    decode = decode_server(serve, prefill, *CPU, "--prefill-timeout=5m")
    prompts = [prompt(length, length) for length in (10, 64, 65, 200, 333)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = list(pool.map(lambda ids: decode.generate(ids=ids, **SAMPLED), prompts))
    for ids, answer in zip(prompts, answers, strict=True):
        assert answer.logprobs == tiny.generate(ids=ids, **SAMPLED).logprobs
        timing = answer.last.timing
        assert timing.HasField("transfer_ms") == (len(ids) >= 64)
        parts = timing.tokenize_ms + timing.transfer_ms + timing.queue_ms + timing.prefill_ms
        assert parts == pytest.approx(timing.ttft_ms, abs=0.01)
        assert answer.last.usage.cached_tokens == 0

    await_no_blocks(prefill, decode)
    sent = 48 + 64 + 192 + 320
    assert decode.metric("kv_imported_tokens_total") == sent
    assert prefill.metric("kv_exported_tokens_total") == sent
    assert decode.metric("kv_imports_total", "complete") == 4
    assert prefill.metric("kv_exports_total", "complete") == 4
    assert decode.metric("request_transfer_time_seconds_count") == 4
    computed = sum(len(ids) + SAMPLED["max_tokens"] - 1 for ids in prompts)
    assert decode.metric("iteration_tokens_sum") == computed - sent

    _, reply = decode.post("/v1/completions", {"prompt": prompt(99), "max_tokens": 1, "n": 2})
    assert reply["timing"]["transfer_ms"] > 0
    assert reply["timing"]["parts"]["transfer_ms"] == pytest.approx(reply["timing"]["transfer_ms"])


def test_the_real_model_has_the_bits_of_one_servers(serve, real_model):
    prefill = serve(real_model, *CPU, KEY)
    decode = decode_server(serve, prefill, *CPU, "--prefill-timeout=5m", model=real_model)
    ids = prompt(150)
    assert (
        decode.generate(ids=ids, **SAMPLED).logprobs
        == prefill.generate(ids=ids, **SAMPLED).logprobs
    )
    assert decode.metric("kv_imported_tokens_total") == 144


@pytest.fixture
def midway(serve, tmp_path):
    """Starts two servers, and a request of which some blocks, but far from all, have been sent."""
    config = json.loads((TINY / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 9000}))
    flags = [*CPU, "--load-format=dummy"]

    def start(timeout):
        # With one token a step it is slow, beside the decode server.
        slow = ["--max-num-batched-tokens=1", "--max-num-seqs=1"]
        prefill = serve(tmp_path, *flags, KEY, *slow, f"--prefill-timeout={timeout}")
        decode = decode_server(
            serve, prefill, *flags, f"--prefill-timeout={timeout}", model=tmp_path
        )
        stream = decode.stream(ids=prompt(LONG), **SAMPLED)
        eventually(lambda: prefill.metric("iteration_tokens_sum") > 40)
        return prefill, decode, stream

    start.alone = lambda: serve(tmp_path, *flags).generate(ids=prompt(LONG), **SAMPLED).logprobs
    return start


def test_killing_the_prefill_server_midway_loses_nothing(midway):
    prefill, decode, stream = midway("5m")
    prefill.process.kill()
    prefill.expected_exit = -signal.SIGKILL
    prefill.process.wait()
    assert Answer(list(stream)).logprobs == midway.alone()
    assert 0 < decode.metric("kv_imported_tokens_total") < LONG - 16
    assert decode.metric("kv_imports_total", "failed") == 1
    assert decode.metric("prefill_servers_up") == 0

    assert len(decode.generate(ids=prompt(100, 1), **SAMPLED).tokens) == 12
    assert decode.metric("kv_imports_total", "no_server") == 1
    await_no_blocks(decode)


def test_stalling_the_prefill_server_midway_loses_nothing(midway):
    prefill, decode, stream = midway("2s")
    prefill.process.send_signal(signal.SIGSTOP)
    try:
        answer = Answer(list(stream))
    finally:
        prefill.process.send_signal(signal.SIGCONT)
    assert answer.logprobs == midway.alone()
    assert answer.last.timing.transfer_ms >= 2000
    assert decode.metric("kv_imports_total", "failed") == 1
    await_no_blocks(prefill, decode)
    eventually(lambda: decode.metric("prefill_servers_up") == 1)


def test_a_cancel_midway_stops_both_servers(midway):
    prefill, decode, stream = midway("5m")
    stream.cancel()
    await_no_blocks(prefill, decode)
    assert decode.outcomes()["cancelled"] == 1
    assert decode.metric("iteration_tokens_sum") == 0
    assert prefill.metric("kv_exports_total", "cancelled") == 1


def test_killing_the_decode_server_midway_leaks_no_block(midway):
    prefill, decode, _ = midway("5m")
    decode.process.kill()
    decode.expected_exit = -signal.SIGKILL
    decode.process.wait()
    await_no_blocks(prefill)
    assert prefill.metric("kv_exports_total", "cancelled") == 1


def test_a_prefill_server_that_is_told_to_stop_finishes_its_transfers(midway):
    prefill, decode, stream = midway("5m")
    prefill.process.terminate()
    assert len(Answer(list(stream)).tokens) == 12
    assert decode.metric("kv_imports_total", "complete") == 1
    prefill.process.wait(120)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([KEY, "--load-format=dummy"], "its model is"),
        ([KEY, "--quantization=int8"], "int8"),
        ([KEY, "--block-size=32"], "its block-size is 32, and the caller's is 16"),
        (["--prefill-key=other"], "the key is not its prefill-key"),
        ([], "it is not a prefill server"),
    ],
)
def test_a_server_that_does_not_match_is_not_used(serve, flags, reason):
    decode = decode_server(serve, serve(TINY, *CPU, *flags), *CPU, in_use=False)
    assert reason in decode.await_log("is out of use.*")[0]
    assert len(decode.generate(ids=prompt(100), **SAMPLED).tokens) == 12
    assert decode.metric("kv_imported_tokens_total") == 0


def test_tenants_share_no_blocks_on_the_prefill_server(serve, tmp_path):
    tenants = tmp_path / "tenants.yaml"
    entries = [{"name": name, "keys": [name * 8]} for name in "ab"]
    tenants.write_text(json.dumps({"version": 1, "tenants": entries}))
    prefill = serve(TINY, *CPU, KEY)
    flags = [*CPU, f"--tenants={tenants}", "--prefill-timeout=5m"]
    first, second = (decode_server(serve, prefill, *flags) for _ in range(2))
    computed = []
    for server, name in [(first, "a"), (first, "b"), (second, "a")]:
        key = [("authorization", f"Bearer {name * 8}")]
        server.generate(ids=prompt(161), max_tokens=1, metadata=key)
        prefill.await_idle()
        computed.append(prefill.metric("iteration_tokens_sum"))
    assert computed[:2] == [160, 320]
    assert computed[2] <= 320 + 16


def test_bad_orders_are_refused_with_their_cause(serve):
    prefill = serve("llama-3.1-8b", "--device=sim", "--max-model-len=256", KEY)
    stub = services.TransferServiceStub(prefill.channel)
    own = {"model": "32 layers of 4096", "layout": "sim", "block_size": 64, "block_bytes": 4}

    def order(key="sesame", **fields):
        good = {"format": own, "token_ids": [1] * 130, "tenant_weight": 1}
        request = messages.PrefillRequest(**good | fields)
        return list(
            stub.Prefill(request, timeout=60, metadata=[("authorization", f"Bearer {key}")])
        )

    assert sum(len(response.blocks) for response in order()) == 2 * 4
    assert order(token_ids=[]) == []
    for fields, code, reason in [
        ({"key": "guess"}, "UNAUTHENTICATED", "prefill-key"),
        ({"format": own | {"layout": "x"}}, "NOT_FOUND", "KV layout"),
        ({"format": own | {"block_bytes": 0}}, "NOT_FOUND", "block length"),
        ({"token_ids": [1] * 257}, "INVALID_ARGUMENT", "max-model-len"),
        ({"token_ids": [-1] * 130}, "INVALID_ARGUMENT", "token_ids"),
        ({"token_ids": [10**6] * 130}, "INVALID_ARGUMENT", "token_ids"),
        ({"token_ids": [1]}, "INVALID_ARGUMENT", "0 blocks to send"),
        ({"first_block": 2}, "INVALID_ARGUMENT", "first_block"),
        ({"first_block": -(2**31)}, "INVALID_ARGUMENT", "first_block"),
        ({"tenant_weight": float("nan")}, "INVALID_ARGUMENT", "tenant_weight"),
        ({"tenant": "x" * 257}, "INVALID_ARGUMENT", "tenant"),
    ]:
        error = refusal(lambda fields=fields: order(**fields))
        assert (error.code().name, reason in error.details()) == (code, True), error.details()
    await_no_blocks(prefill)


def test_a_role_needs_prefix_caching():
    flags = [KEY, "--enable-prefix-caching=false", "--port=0", "--grpc-port=0"]
    result = run_takt("serve", TINY, *CPU, *flags)
    assert result.returncode == 2
    assert "prefill-key needs enable-prefix-caching" in result.stderr
