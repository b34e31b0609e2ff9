"""The same binary on its CUDA kernels, which the emulator executes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    BUILD,
    REFERENCE,
    ROOT,
    TINY,
    Answer,
    check_against_transformers,
    messages,
    refusal,
    run_takt,
)

EMULATE = [ROOT / "scripts/emulate"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

emulated = pytest.mark.skipif(
    not (BUILD / "emulator").exists() and os.environ.get("TAKT_CUDA") != "ON",
    reason="this build has no CUDA back end",
)


def device_of(server):
    return server.stub.GetModelInfo(messages.GetModelInfoRequest()).device


def test_auto_without_a_gpu_says_why_it_uses_the_cpu(serve):
    server = serve(TINY, env=NO_GPU)
    assert device_of(server) == "cpu"
    assert "using the CPU: " in server.log
    result = run_takt("serve", TINY, "--device=cuda", "--port=0", "--grpc-port=0", env=NO_GPU)
    assert result.returncode == 1
    assert "device is cuda: " in result.stderr


@emulated
def test_auto_takes_a_gpu(serve):
    assert device_of(serve(TINY, launcher=EMULATE)) == "cuda"


@emulated
@pytest.mark.parametrize("gemm", ["takt", "cublas"])
def test_tiny_model_follows_transformers_on_concurrent_streams(serve, gemm):
    flags = ["--device=cuda", f"--gemm={gemm}", "--max-num-batched-tokens=24"]
    server = serve(TINY, *flags, launcher=EMULATE)
    reference = REFERENCE["tiny"]
    prompts = reference["prompts"] * 2
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda p: check_against_transformers(server, p, reference["bound"]), prompts))
    # Alone, each stream would have taken a step for each of its 8 tokens.
    assert server.metric("iteration_tokens_count") < 8 * len(prompts)


def test_fp8_is_refused_on_the_cpu():
    flags = ["--device=cpu", "--quantization=fp8", "--port=0", "--grpc-port=0"]
    result = run_takt("serve", TINY, *flags)
    assert result.returncode == 2
    assert "quantization: fp8 needs a Hopper GPU" in result.stderr


@emulated
def test_int8_is_refused_on_a_gpu():
    flags = ["--device=cuda", "--quantization=int8", "--port=0", "--grpc-port=0"]
    result = run_takt("serve", TINY, *flags, env={"LD_LIBRARY_PATH": str(BUILD / "emulator")})
    assert result.returncode == 2
    assert "quantization: int8 is for the CPU" in result.stderr


def test_an_fp8_cache_is_refused_on_the_cpu():
    flags = ["--device=cpu", "--kv-cache-dtype=fp8", "--port=0", "--grpc-port=0"]
    result = run_takt("serve", TINY, *flags)
    assert result.returncode == 2
    assert "kv-cache-dtype: fp8 needs a GPU" in result.stderr


@emulated
def test_fp8_and_a_gemm_table_reach_the_gpu(serve, tmp_path):
    server = serve(
        TINY, "--device=cuda", "--quantization=fp8", "--kv-cache-dtype=fp8", launcher=EMULATE
    )
    assert "KV cache in FP8" in server.log
    assert "GEMM in FP8" in server.log
    assert len(server.generate(prompt="a", max_tokens=3, ignore_eos=True).tokens) == 3
    table = tmp_path / "tiles.txt"
    table.write_text("takt-gemm-table 1\ndevice Another\n")
    flags = ["--device=cuda", f"--gemm-table={table}", "--port=0", "--grpc-port=0"]
    result = run_takt("serve", TINY, *flags, env={"LD_LIBRARY_PATH": str(BUILD / "emulator")})
    assert result.returncode == 2
    assert 'was measured on "Another"' in result.stderr


@emulated
def test_deterministic_answers_keep_their_bits_in_a_crowd(serve):
    flags = ["--device=cuda", "--deterministic", "--enable-prefix-caching=false"]
    server = serve(TINY, *flags, "--max-num-batched-tokens=24", launcher=EMULATE)
    assert "without graphs" not in server.log
    options = {"max_tokens": 4, "ignore_eos": True, "seed": 3, "logprobs": 5}
    prompts = [list(range(length, 2 * length)) for length in (3, 30, 70)]
    alone = [server.generate(ids=ids, **options).logprobs for ids in prompts]
    steps = server.metric("iteration_tokens_count")
    streams = [server.stream(ids=ids, **options) for ids in prompts]
    assert [Answer(list(stream)).logprobs for stream in streams] == alone
    assert server.metric("iteration_tokens_count") < 2 * steps


@emulated
@pytest.mark.parametrize(
    ("flag", "capability", "reason"),
    [("--gemm=cublas", "90", "does not work with gemm: cublas"), ("--gemm=auto", "80", "Hopper")],
)
def test_deterministic_is_refused_with_cublas(flag, capability, reason):
    env = {"LD_LIBRARY_PATH": str(BUILD / "emulator"), "TAKT_EMULATOR_CAPABILITY": capability}
    result = run_takt("serve", TINY, "--deterministic", flag, "--port=0", "--grpc-port=0", env=env)
    assert result.returncode == 2
    assert reason in result.stderr


@emulated
@pytest.mark.parametrize("broken", ["", "gemm_kernel"])
def test_self_check_replaces_only_a_faulting_gemm(serve, tmp_path, broken):
    env = {
        "TAKT_EMULATOR_SELF_CHECK": "1",
        "TAKT_EMULATOR_BROKEN_KERNELS": broken,
        "XDG_CACHE_HOME": str(tmp_path),
    }
    server = serve(TINY, "--device=cuda", launcher=EMULATE, env=env)
    assert ("; using cuBLAS" if broken else "against cuBLAS: the results agree") in server.log
    assert ("cuBLAS GEMM" if broken else "wgmma GEMM") in server.log
    assert "portable attention against the host: the results agree" in server.log
    assert server.metric("kernel_fallback", "gemm") == bool(broken)
    assert server.metric("kernel_fallback", "attention") == 0
    assert len(list((tmp_path / "takt/self-check").iterdir())) == (2 if broken else 3)
    reference = REFERENCE["tiny"]
    check_against_transformers(server, reference["prompts"][0], reference["bound"], 2)


@emulated
def test_cancel_stop_and_preemption_with_a_step_in_flight(serve):
    flags = ["--device=cuda", "--block-size=16", "--kv-cache-memory-bytes=100KiB"]
    server = serve(TINY, *flags, launcher=EMULATE)
    options = {"max_tokens": 40, "ignore_eos": True, "seed": 3, "presence_penalty": 1}
    streams = [server.stream(ids=[10 + i] * 20, **options) for i in range(4)]
    next(streams[0])
    streams[0].cancel()
    assert [len(list(stream)) for stream in streams[1:]] == [40] * 3
    assert server.metric("num_preemptions_total") > 0
    assert server.generate(prompt="a", logit_bias={2: 100}, min_tokens=2).tokens.index(2) == 2


@emulated
def test_real_model_gives_the_cpus_answer(serve, real_model):
    reference = REFERENCE["real"]
    prompt = min(reference["prompts"], key=lambda prompt: len(prompt["ids"]))
    cpu = serve(real_model, "--device=cpu")
    gpu = serve(real_model, "--device=cuda", launcher=EMULATE)
    answers = [check_against_transformers(s, prompt, reference["bound"], 3) for s in (cpu, gpu)]
    assert answers[0].text == answers[1].text


FOUR_GPUS = {"TAKT_EMULATOR_GPUS": "4"}


@emulated
@pytest.mark.parametrize("flags", [["2", "--tensor-parallel-graphs"], ["4"]])
def test_several_gpus_follow_transformers(serve, flags):
    flags = ["--device=cuda", "--max-num-batched-tokens=24", "--tensor-parallel-size", *flags]
    server = serve(TINY, *flags, launcher=EMULATE, env=FOUR_GPUS)
    reference = REFERENCE["tiny"]
    prompts = reference["prompts"]
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda p: check_against_transformers(server, p, reference["bound"]), prompts))


@emulated
def test_a_failed_rank_fails_open_requests_and_ends_the_process(serve):
    env = FOUR_GPUS | {"TAKT_EMULATOR_BROKEN_COLLECTIVE": "1:20"}
    server = serve(TINY, "--device=cuda", "--tensor-parallel-size=2", launcher=EMULATE, env=env)
    server.expected_exit = 1
    error = refusal(lambda: server.generate(prompt="a", max_tokens=30, ignore_eos=True))
    assert error.code().name == "INTERNAL"
    assert "rank 1" in error.details()
    assert server.process.wait(120) == 1


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--device=cpu", "--tensor-parallel-size=2"], "is for GPUs, and the device is cpu"),
        (["--device=sim", "--tensor-parallel-size=3"], "the sizes that do are 1, 2, 4"),
    ],
)
def test_a_tensor_parallel_size_that_cannot_work_is_refused(flags, reason):
    result = run_takt("serve", TINY, *flags, "--port=0", "--grpc-port=0")
    assert result.returncode == 2
    assert reason in result.stderr


@emulated
def test_guesses_and_transfers_leave_a_gpus_answer_as_it_is(serve):
    flags = [TINY, "--device=cuda", "--deterministic", "--prefill-key=k"]
    prefill = serve(*flags, launcher=EMULATE)
    own = [f"--prefill-servers={prefill.url}", "--prefill-min-tokens=65", "--prefill-timeout=10m"]
    decode = serve(*flags, *own, "--num-speculative-tokens=4", launcher=EMULATE)
    decode.await_log("is in use")
    options = {"max_tokens": 16, "ignore_eos": True, "seed": 3, "logprobs": 5}
    options |= {"ids": [*range(100, 160), *[30] * 12], "logit_bias": {30: 100}}
    options |= {"repetition_penalty": 1.1}
    assert decode.generate(**options).logprobs == prefill.generate(**options).logprobs
    assert decode.metric("kv_imported_tokens_total") == 64
    assert decode.metric("spec_decode_num_accepted_tokens_total") > 0


@emulated
@pytest.mark.parametrize(
    ("flag", "broken", "status", "reason"),
    [
        ("--deterministic", "", 2, "deterministic needs a tensor-parallel-size of 1 or 2"),
        ("--step-timeout=5m", "2:1", 1, "rank 2"),
        ("--step-timeout=3s", "2:1:hang", 1, "start-up is stuck"),
    ],
)
def test_a_start_on_four_gpus_that_cannot_succeed_ends(flag, broken, status, reason):
    env = FOUR_GPUS | {"LD_LIBRARY_PATH": str(BUILD / "emulator")}
    env |= {"TAKT_EMULATOR_BROKEN_COLLECTIVE": broken}
    flags = [flag, "--device=cuda", "--tensor-parallel-size=4", "--port=0", "--grpc-port=0"]
    result = run_takt("serve", TINY, *flags, env=env)
    assert result.returncode == status
    assert reason in result.stderr
