"""`takt bench` over real sockets. Its exact timing is tested on virtual time, in tests/load."""

import json
import signal
import socket
import subprocess
import threading
import time

import pytest
from harness import OUTCOMES, TAKT, TINY, eventually, run_takt
from scripted import DONE, scripted, text, tokens_at
from test_access import identities  # noqa: F401

SIX = ["mean", "p50", "p90", "p95", "p99", "max"]
SMALL = ["--input-len=40", "--output-len=4"]


def bench(*arguments):
    done = run_takt("bench", "--json=-", *arguments)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert sum(report["requests"][name] for name in OUTCOMES) == report["requests"]["attempted"]
    assert all(list(value) == SIX for key, value in report.items() if key.endswith("_ms"))
    return report


@pytest.fixture(params=["url", "http_url"])
def url(request, tiny):
    return getattr(tiny, request.param)


def test_counts_what_the_server_counts(tiny, url):
    before = tiny.metric("generation_tokens_total")
    report = bench("--url", url, "--rate=200", "--num-requests=20", "--warmup=0", *SMALL)
    tiny.await_idle()
    assert tiny.metric("generation_tokens_total") - before == 80
    assert report["finish_reasons"] == {"length": {"requests": 20, "output_tokens": 80}}
    assert report["prompt_tokens"]["mean"] == 40
    assert report["samples"]["itl"] == 60
    assert report["samples"]["queue"] == report["samples"]["client_minus_server_ttft"] == 20
    assert report["offered_rps"] == pytest.approx(200)
    assert (report["schema"], report["simulated"], report["attainment"]) == (1, False, 1)
    assert report["capacity_rps"] is report["gpus"] is report["tokens_after_cancel"] is None


def test_a_sweep_and_a_rerun_hit_the_prefix_cache_only_when_asked(tiny, url):
    before = tiny.metric("prefix_cache_hits_total")
    for _ in range(2):
        report = bench("--url", url, "--scenario=all", "--num-requests=4", *SMALL)
        assert report["requests"]["succeeded"] == 9 * 4
    assert set(report["classes"]) == {"first", "later", "short", "long"}
    assert tiny.metric("prefix_cache_hits_total") == before
    report = bench("--url", url, "--prefix-len=32", "--num-requests=4", *SMALL)
    assert report["prefix_hit_rate"] == pytest.approx(3 * 32 / (4 * 40))


def test_reads_what_cancels_cost_from_the_server(serve_endless):
    server = serve_endless()
    for url in (server.url, server.http_url):
        report = bench(
            *("--url", url, "--metrics-url", server.http_url, "--cancel-fraction=1"),
            *("--num-requests=2", "--input-len=8", "--output-len=2000", "--warmup=0"),
        )
        assert report["requests"]["cancelled"] == 2
        assert report["tokens_after_cancel"] is not None
    report = bench(
        *("--url", server.url, "--deadline=50ms", "--output-len=400000"),
        *("--num-requests=2", "--warmup=0"),
    )
    assert report["requests"]["timed_out"] == 2
    assert report["attainment"] == 0


def test_takes_a_key_and_a_certificate(serve, identities):  # noqa: F811
    (cert, key), (other, _) = identities
    flags = [f"--tls-cert={cert}", f"--tls-key={key}", "--api-key=s3cret"]
    server = serve(TINY, "--device=cpu", *flags, ca_cert=cert)
    for url in (server.url, server.http_url):
        common = ["--url", url, "--num-requests=2", *SMALL]
        assert bench(*common, "--ca-cert", cert, "--api-key=s3cret")["attainment"] == 1
        assert "--api-key" in run_takt("bench", *common, "--ca-cert", cert).stderr
        assert run_takt("bench", *common, "--ca-cert", other, "--api-key=s3cret").returncode == 1


def test_a_simulated_server_makes_a_simulated_report(serve):
    server = serve("llama-3.1-8b", "--device=sim")
    for url in (server.url, server.http_url):
        report = bench("--url", url, "--chat", "--num-requests=1", "--warmup=0", *SMALL)
        assert (report["simulated"], report["attainment"]) == (True, 1)


def test_replays_the_servers_own_log(serve, tmp_path):
    log = tmp_path / "requests.jsonl"
    server = serve(TINY, "--device=cpu", f"--request-log={log}")
    first = bench("--url", server.url, "--input-len=5-50", "--output-len=2-6", "--warmup=0",
                  "--num-requests=6")  # fmt: skip
    eventually(lambda: log.read_text().count("\n") == 6)
    again = bench("--url", server.url, "--trace", log, "--speedup=100")
    assert again["prompt_tokens"] == first["prompt_tokens"]
    assert again["output_tokens"] == first["output_tokens"]


def test_a_role_chunk_is_no_token_and_hidden_tokens_make_chunk_gaps():
    def chat(**delta):
        return {"choices": [{"delta": delta}]}

    usage = {"choices": [], "usage": {"completion_tokens": 4}}
    events = [(0, chat(role="assistant")), (300, chat(content="a")), (360, chat(content="b c d"))]
    with scripted(lambda _: [*events, (400, usage), (400, DONE)]) as server:
        report = bench("--url", server.url + "/v1", "--chat", "--warmup=0", "--num-requests=1",
                       '--extra-body={"ignore_eos": null, "top_k": 1}')  # fmt: skip
    assert report["ttft_ms"]["p50"] >= 300
    assert report["output_tokens"]["p50"] == 4
    assert report["tpot_ms"]["p50"] == pytest.approx(report["chunk_gap_ms"]["p50"] / 3, abs=0.01)
    assert report["itl_ms"]["p50"] is None
    [request] = server.requests
    assert (request["path"], request["top_k"]) == ("/v1/chat/completions", 1)
    assert "ignore_eos" not in request


def test_every_request_is_accounted_for_and_a_servers_text_stays_text(tmp_path):
    token = (0, text("a"))
    replies = [tokens_at(0, 0), 400, 429, 503, 504, 500, [token], [token, (0, None)]]
    replies.append([token, (0, {"error": {"message": "oom"}}), (0, DONE)])
    with scripted(replies.__getitem__) as server:
        report = bench("--url", server.url, "--warmup=0", "--num-requests=9",
                       "--html", tmp_path / "page.html")  # fmt: skip
    assert [report["requests"][name] for name in OUTCOMES] == [1, 1, 2, 1, 0, 4]
    assert report["attainment"] == 1 / 8
    page = (tmp_path / "page.html").read_text()
    assert "alert(1)" in page
    assert not any(part in page for part in ("<script", "<img", "\x1b"))


def test_retries_are_counted_as_attempts():
    with scripted(lambda number: 429 if number < 2 else tokens_at(0)) as server:
        report = bench("--url", server.url, "--warmup=0", "--num-requests=1", "--retries=2")
    assert (report["requests"]["succeeded"], report["attempts"]["max"]) == (1, 3)
    assert report["ttft_ms"]["p50"] >= 150


def test_an_open_loop_holds_all_its_streams_at_once():
    everyone = threading.Barrier(300, timeout=60)

    def script(_):
        everyone.wait()
        return tokens_at(0)

    with scripted(script) as server:
        report = bench("--url", server.url, "--warmup=0", "--num-requests=300", "--rate=3000")
    assert report["requests"]["succeeded"] == 300


def test_finds_the_rate_above_which_requests_fail():
    # Each run has five requests, after three alone. The runs go 100, 200, 400, then between.
    with scripted(lambda number: tokens_at(0) if number < 3 + 10 else 429) as server:
        report = bench("--url", server.url, "--warmup=0", "--num-requests=5", "--rate=100",
                       "--find-capacity", "--ttft-target=60s")  # fmt: skip
    assert report["capacity_rps"] == 200 < report["lowest_failing_rps"] <= 210
    assert report["requests"]["succeeded"] == 5
    assert len(report["runs"]) == 7


def test_saved_records_pool_and_reports_compare(tiny, tmp_path):
    a, b, report = tmp_path / "a.jsonl", tmp_path / "b.jsonl", tmp_path / "report.json"
    common = ["--url", tiny.url, "--num-requests=5", *SMALL]
    twice = bench(*common, "--repeat=2", "--records", a)
    assert bench("--from-records", a)["ttft_ms"] == twice["ttft_ms"]
    done = run_takt("bench", *common, "--records", b, "--json", report)
    assert "5 attempted, 5 succeeded" in done.stdout
    pooled = bench("--from-records", a, "--from-records", b, "--ttft-target=1us")
    assert (pooled["samples"]["ttft"], pooled["attainment"]) == (15, 0)
    rows = bench("--compare", report, report)["comparison"]
    assert {"figure": "requests.attempted", "a": 5, "b": 5, "change": 0} in rows


def test_an_interrupt_keeps_what_was_measured():
    with scripted(lambda number: tokens_at(0 if number < 2 else 100_000)) as server:
        command = [TAKT, "bench", "--url", server.url, "--warmup=0", "--json=-"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            eventually(lambda: len(server.requests) == 3)
            process.send_signal(signal.SIGINT)
            requests = json.load(process.stdout)["requests"]
    assert (process.returncode, requests["succeeded"], requests["cancelled"]) == (1, 2, 1)


def test_a_generator_that_stood_still_says_so():
    resumed = threading.Event()
    with scripted(lambda _: resumed.wait(60) and tokens_at(0)) as server:
        command = [TAKT, "bench", "--url", server.url, "--warmup=0", "--json=-", "--num-requests=1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            eventually(lambda: server.requests)
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.5)
            process.send_signal(signal.SIGCONT)
            resumed.set()
            report = json.load(process.stdout)
    assert any("fell behind" in warning for warning in report["warnings"])


@pytest.mark.parametrize("scheme", ["grpc", "http"])
def test_a_server_that_is_not_there_is_an_error(scheme):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{unlistening.getsockname()[1]}"
        done = run_takt("bench", "--url", url)
    assert (done.returncode, done.stdout) == (1, "")
    assert url in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--rate=1", "--concurrency=2"], "do not go together"),
        (["--rate=nan"], "--rate"),
        (["--input-len=0"], "--input-len"),
        (["--ttft-target=200"], "with a unit"),
        (["--find-capacity"], "needs a target"),
        (["--html=missing/page.html"], "cannot write"),
        (["--trace=trace.csv"], 'trace.csv": line 2'),
        (["--trace=trace.csv", "--json=./trace.csv"], "two purposes"),
        (["--compare", "trace.csv", "trace.csv"], "not a report"),
        (["--input-len=100000", "--num-requests=1"], "every request was invalid"),
    ],
)
def test_bad_input_is_named(tiny, tmp_path, arguments, words):
    (tmp_path / "trace.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n15:46.7,5,5\n")
    done = run_takt("bench", "--url", tiny.url, *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert words in done.stderr
