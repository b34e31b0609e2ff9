"""Editing the config file of a running server."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import EMULATE, TINY, emulated, eventually, refusal, replace, running


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "takt.yaml"
    path.write_text("max-num-seqs: 2\n")
    return path


def limit(server, setting):
    return server.metric("limit", f'"{setting}"')


def edit(server, path, text, result):
    before = server.metric("config_reloads_total", result)
    replace(path, text)
    eventually(lambda: server.metric("config_reloads_total", result) == before + 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=emulated)])
def test_max_num_seqs_moves_the_running_batch_and_no_request_fails(serve, path, device):
    launcher = EMULATE if device == "cuda" else []
    flags = [f"--device={device}", "--threads=1", "--scheduling-policy=fcfs"]
    server = serve(TINY, *flags, "--config", path, launcher=launcher)
    tokens = 12 if device == "cuda" else 1000
    fields = {"prompt": "She", "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    done = threading.Event()

    def client():
        answers = []
        while not done.is_set():
            # Not streamed, so that the server and not this thread is what is busy.
            answers.append(server.post("/v1/completions", fields)[1])
        return answers

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client) for _ in range(8)]
        try:
            for size in [6, 1, 4]:
                edit(server, path, f"max-num-seqs: {size}\n", "applied")
                eventually(lambda size=size: server.metric("num_requests_running") == size)
                assert max(server.metric("num_requests_running") for _ in range(10)) <= size
        finally:
            done.set()
    answers = [answer for client in clients for answer in client.result()]
    assert {answer["usage"]["completion_tokens"] for answer in answers} == {tokens}
    if device == "cpu":
        assert len({answer["choices"][0]["text"] for answer in answers}) == 1
    assert server.outcomes()["succeeded"] == server.metric("requests_received_total")


def test_every_live_setting_takes_effect(serve_endless, path):
    server = serve_endless("--config", path)
    edit(
        server, path, "max-output-tokens: 3\nmax-num-batched-tokens: 10\ne2e-target: 1us", "applied"
    )
    assert len(server.generate(prompt="a" * 50, ignore_eos=True).tokens) == 3
    assert server.metric("iteration_tokens_count") >= 5 + 2
    assert server.metric("slo_requests_total", "missed") == 1
    assert server.metric("target_seconds", "e2e") == 1e-6

    edit(server, path, "max-num-batched-tokens: 10\nenable-chunked-prefill: no", "applied")
    assert refusal(lambda: server.generate(prompt="b" * 50)).code().name == "INVALID_ARGUMENT"
    edit(server, path, "enable-chunked-prefill: no", "applied")
    assert limit(server, "max-num-batched-tokens") == 2048
    assert "prompts over 2048 tokens are refused" in server.log

    text = "scheduling-policy: fcfs\nmax-num-seqs: 1\nmax-num-waiting-reqs: 1\n"
    edit(server, path, text, "applied")
    blocker, queued = running(server), server.stream(prompt="b")
    eventually(lambda: server.metric("num_requests_waiting") == 1)
    assert "max-num-waiting-reqs (1)" in refusal(lambda: server.generate(prompt="c")).details()
    queued.cancel()
    eventually(lambda: server.metric("num_requests_waiting") == 0)
    edit(server, path, text + "max-queue-time: 20ms", "applied")
    assert "max-queue-time" in refusal(lambda: server.generate(prompt="d")).details()
    assert limit(server, "max-queue-time") == 0.02
    blocker.cancel()


def test_a_bad_edit_changes_nothing_and_says_why(serve, path):
    server = serve(TINY, "--device=cpu", "--config", path, "--max-num-seqs-ceiling=300")
    for text, cause in [
        (
            "max-output-tokens: 7\nmax-num-seq: 4",
            ':2: "max-num-seq" is not a setting; did you mean',
        ),
        ("max-output-tokens: 7\nmax-num-seqs: 0", ":2: max-num-seqs must be"),
        ("max-output-tokens: 7\nmax-num-seqs: 301", "max-num-seqs-ceiling"),
        ("max-output-tokens: 7\nmax-num-batched-tokens: 2049", "ceiling is 2048"),
        ("max-num-seqs: [", "not valid YAML"),
        ("", "is empty"),
    ]:
        edit(server, path, text, "rejected")
        assert cause in server.log.split("reload rejected: ")[-1]
        assert server.metric("config_last_reload_successful") == 0
        assert (limit(server, "max-num-seqs"), limit(server, "max-output-tokens")) == (2, 4096)
    path.unlink()
    server.await_log("reload rejected: .*No such file")
    edit(server, path, "\ufeffmax_num_seqs:\t'3'\r\nenable-chunked-prefill: Yes\r\n", "applied")
    assert (limit(server, "max-num-seqs"), server.metric("config_last_reload_successful")) == (3, 1)


def test_an_edit_that_needs_a_restart_or_is_masked_is_named(serve, path):
    server = serve(TINY, "--device=cpu", "--config", path, "--max-output-tokens=5")
    edit(
        server,
        path,
        "max-num-seqs: 3\nblock-size: 32\napi-key: s3cret\nmax-output-tokens: 6",
        "applied",
    )
    assert "needs a restart: block-size, api-key" in server.log
    assert "masked: max-output-tokens is set by --max-output-tokens" in server.log
    assert "s3cret" not in server.log
    assert server.metric("config_restart_pending") == 1
    assert (limit(server, "max-num-seqs"), limit(server, "max-output-tokens")) == (3, 5)
    edit(server, path, "max-num-seqs: 3", "unchanged")
    assert server.metric("config_restart_pending") == 0


def test_a_config_maps_symlink_swap_a_write_in_place_and_sighup(serve, tmp_path):
    def publish(size):
        """As the kubelet does: a new folder, then one link renamed over another."""
        (tmp_path / f"..{size}").mkdir()
        (tmp_path / f"..{size}/takt.yaml").write_text(f"max-num-seqs: {size}\n")
        os.utime(tmp_path / f"..{size}/takt.yaml", (0, 0))
        (tmp_path / "..data_tmp").symlink_to(f"..{size}")
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    publish(3)
    (tmp_path / "takt.yaml").symlink_to("..data/takt.yaml")
    server = serve(TINY, "--device=cpu", "--config", tmp_path / "takt.yaml")
    publish(4)
    eventually(lambda: limit(server, "max-num-seqs") == 4)
    with (tmp_path / "takt.yaml").open("r+") as file:
        file.write("max-num-seqs: 5")
    eventually(lambda: limit(server, "max-num-seqs") == 5)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.metric("config_reloads_total", "unchanged") == 1)


def test_sighup_without_a_file_is_harmless(tiny):
    tiny.process.send_signal(signal.SIGHUP)
    tiny.await_log("reload changed nothing")
    assert tiny.get("/health")[0] == 200


def test_speculation_starts_by_a_reload_and_stops_at_a_stop_string(serve, path):
    server = serve(TINY, "--device=cpu", "--threads=1", "--config", path)
    (token,) = server.post("/tokenize", {"prompt": "a", "add_special_tokens": False})[1]["tokens"]
    fields = {"ids": [token] * 20, "logit_bias": {token: 100}, "max_tokens": 64, "logprobs": 2}

    def answers():
        # Some of these lengths end within a run of tokens that one step confirms.
        found = [server.generate(**fields, stop=["a" * length]) for length in range(20, 25)]
        return [(a.text, a.logprobs, a.last.usage.completion_tokens) for a in found]

    expected = answers()
    assert [tokens for _, _, tokens in expected] == list(range(20, 25))
    assert server.metric("spec_decode_num_draft_tokens_total") == 0
    edit(server, path, "num-speculative-tokens: 8\n", "applied")

    def has_guessed():  # the scheduler first has to find that it pays
        assert answers() == expected
        return server.metric("spec_decode_num_accepted_tokens_total") > 0

    eventually(has_guessed)
