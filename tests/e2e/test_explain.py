"""Attribution, the request log and `takt explain`, on the simulated H100.

Each incident costs a second or so of simulated device time and almost no CPU, so it stands well
clear of what a busy machine adds.
"""

import json
import re

import pytest
from harness import eventually, refusal, run_takt

SIM = ["Llama-3.1-8B", "--device=sim", "--hardware=h100-sxm"]
POLICIES = ["fcfs", "targets"]
TTFT, GAP = "Time to first token", "Worst gap"
CAUSES = "tokenize transfer queue_slots queue_memory queue_behind"
CAUSES += " prefill decode others_prefill preempted"
PARTS = [f"{cause}_ms" for cause in CAUSES.split()]


def explain(server, *arguments):
    result = run_takt("explain", f"--url=http://{server.http_address}", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def section(text, title):
    """On one line."""
    return " ".join(next(part for part in text.split("\n\n") if part.startswith(title)).split())


def complete_at_once(server, count, prompt_tokens, max_tokens):
    """The prompts of one request arrive together, however slow the client is."""
    prompts = [f"{number:03}".ljust(prompt_tokens, "x") for number in range(count)]
    body = {"prompt": prompts, "max_tokens": max_tokens, "ignore_eos": True}
    status, reply = server.post("/v1/completions", body)
    assert status == 200, reply
    return reply


def spent(server, cause):
    return server.metric("request_time_seconds_total", f'cause="{cause}"')


@pytest.mark.parametrize("policy", POLICIES)
def test_a_burst_is_named(serve, policy):
    server = serve(*SIM, f"--scheduling-policy={policy}", "--ttft-target=300ms")
    server.generate(prompt="calm", max_tokens=2)
    complete_at_once(server, 60, 1000, 2)
    found = section(explain(server), TTFT)
    assert "Cause: a burst of requests" in found
    assert re.search(r"6[01] requests with 60,0\d\d prompt tokens arrived", found)
    assert server.metric("slo_misses_total", 'cause="queue_behind",target="ttft"') > 10


def test_a_long_prompt_is_named(serve, tmp_path):
    server = serve(*SIM, "--scheduling-policy=fcfs", "--max-num-batched-tokens=40000")
    stream = server.stream(prompt="hello", max_tokens=100_000, ignore_eos=True, request_id="victim")
    next(stream)
    server.generate(prompt="x" * 32_000, max_tokens=1, request_id="novel")
    found = section(explain(server), GAP)
    assert "Cause: a long prompt" in found
    assert re.search(r'Request "novel" brought 32,00\d uncached tokens', found)
    assert "Lower max-num-batched-tokens (now 40000)" in found

    one = explain(server, "--request-id=victim", f"--timeline={tmp_path}/t.json")
    assert one.startswith('Request "victim": still open')
    assert "Cause: a long prompt" in section(one, GAP)
    names = {
        event["name"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    }
    assert names >= {"novel", "victim", "prefill + decode", "worst gap: others_prefill", "waiting"}
    stream.cancel()


@pytest.mark.parametrize("policy", POLICIES)
def test_a_kv_shortage_is_named(serve, policy):
    # 1,024 tokens of 128 KiB.
    server = serve(*SIM, f"--scheduling-policy={policy}", "--kv-cache-memory-bytes=128MiB")
    complete_at_once(server, 8, 120, 150)
    text = explain(server)
    for title in (TTFT, GAP):
        assert "Cause: a KV cache shortage" in section(text, title)
        assert "Raise kv-cache-memory-bytes" in section(text, title)
    assert min(spent(server, "queue_memory"), spent(server, "preempted")) > 0.1


@pytest.mark.parametrize("policy", POLICIES)
def test_a_low_max_num_seqs_is_named(serve, policy):
    server = serve(*SIM, f"--scheduling-policy={policy}", "--max-num-seqs=2")
    complete_at_once(server, 12, 50, 40)
    found = section(explain(server), TTFT)
    assert "Cause: a full batch (max-num-seqs)" in found
    assert "Raise max-num-seqs (now 2)" in found
    assert "12 would have left nobody waiting" in found


def test_the_parts_sum_to_the_latency_on_both_transports(tiny):
    timing = tiny.generate(prompt="a b c", max_tokens=5, ignore_eos=True).last.timing
    over_grpc = {name: getattr(timing.parts, name) for name in PARTS}
    assert sum(over_grpc.values()) == pytest.approx(timing.e2e_ms, abs=1e-9)
    assert min(over_grpc[name] for name in ("tokenize_ms", "prefill_ms", "decode_ms")) > 0
    assert timing.max_gap_cause == "decode"

    timing = complete_at_once(tiny, 3, 20, 5)["timing"]
    assert list(timing["parts"]) == PARTS
    assert sum(timing["parts"].values()) == pytest.approx(timing["e2e_ms"], abs=1e-9)
    assert timing["max_gap_cause"] in ("decode", "others_prefill")
    assert complete_at_once(tiny, 1, 20, 1)["timing"]["max_gap_cause"] is None


def test_the_log_has_every_request_and_none_of_its_text(serve, tmp_path):
    log = tmp_path / "requests.jsonl"
    server = serve(
        *SIM, f"--request-log={log}", "--max-num-seqs=1", "--e2e-target=1ms", "--log-level=debug"
    )
    answer = server.generate(prompt="secret", max_tokens=3, n=2, request_id='a"\n\x1b[2J')
    refusal(lambda: server.generate(chat={"messages": [{"role": "secret"}]}))
    stream = server.stream(prompt="secret", max_tokens=100_000, ignore_eos=True)
    next(stream)
    stream.cancel()
    eventually(lambda: log.read_text().count("\n") == 3)

    server.await_log("invalid after")
    assert "secret" not in server.log + log.read_text() + server.get("/debug/requests")[1]
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["outcome"] for line in lines] == ["succeeded", "invalid", "cancelled"]
    for line in lines:
        assert line["version"] == 1
        assert sum(line["parts"].values()) == pytest.approx(line["e2e_ms"], abs=1e-9)
    first = lines[0]
    assert (first["request_id"], first["n"], first["output_tokens"]) == ('a"\n\x1b[2J', 2, 3)
    assert first["e2e_ms"] == answer.last.timing.e2e_ms
    assert "e2e" in first["missed"]
    assert sum(spent(server, cause) for cause in CAUSES.split()) == pytest.approx(
        sum(line["e2e_ms"] for line in lines) / 1000
    )

    offline = run_takt("explain", "--log=-", input=log.read_text() + '{"cut')
    assert offline.stdout.startswith("3 requests in the")
    assert "\x1b" not in offline.stdout
    assert "damaged: 1" in offline.stderr


def test_the_log_replays_as_a_trace(serve, tmp_path):
    log = tmp_path / "requests.jsonl"
    server = serve(*SIM, f"--request-log={log}")
    for tokens in (30, 50):
        server.generate(ids=[7] * tokens, max_tokens=tokens // 10, ignore_eos=True)
    eventually(lambda: log.read_text().count("\n") == 2)
    assert run_takt("bench", f"--url={server.url}", f"--trace={log}", "--warmup=0").returncode == 0

    def lengths():
        lines = map(json.loads, log.read_text().splitlines())
        return [(line["prompt_tokens"], line["output_tokens"]) for line in lines]

    eventually(lambda: lengths().count((30, 3)) == lengths().count((50, 5)) == 2)


def test_the_admin_key_opens_the_record(serve):
    url = "--url=" + serve(*SIM, "--api-key=user", "--admin-key=admin").http_url
    refused = run_takt("explain", url, "--api-key=user")
    assert (refused.returncode != 0, "admin-key" in refused.stderr) == (True, True)
    allowed = run_takt("explain", url, env={"TAKT_ADMIN_KEY": "admin"})
    assert allowed.stdout == "No request is recorded.\n"


def test_the_timeline_nests_as_perfetto_needs(tiny, tmp_path):
    complete_at_once(tiny, 6, 40, 8)
    explain(tiny, f"--timeline={tmp_path}/t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) > 6 * 5
    open_until = {}
    for event in slices:
        begin = round(event["ts"] * 1000)
        end = begin + round(event["dur"] * 1000)
        stack = open_until.setdefault((event["pid"], event["tid"]), [])
        while stack and stack[-1] <= begin:
            stack.pop()
        assert 0 <= begin <= end <= (stack[-1] if stack else end)
        stack.append(end)


def test_bad_usage_is_named(tiny, tmp_path):
    url = f"--url=http://{tiny.http_address}"
    (tmp_path / "other").write_text("a,b\n1,2\n")
    for arguments, words in [
        ([url, "--request-id=nobody"], 'no request "nobody"'),
        ([url, "--request-id=a", "--last=5m"], "does not go with"),
        ([url, "--last=5"], "with a unit"),
        ([url, f"--timeline={tmp_path}/no/t.json"], "cannot write"),
        ([f"--url={tiny.url}"], "HTTP port"),
        ([f"--log={tmp_path}/missing"], "No such file"),
        ([f"--log={tmp_path}"], "cannot be read"),
        ([f"--log={tmp_path}/other"], "not a request log"),
    ]:
        result = run_takt("explain", *arguments)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_a_log_that_cannot_be_written_stops_the_start(tmp_path):
    result = run_takt("serve", *SIM, "--port=0", "--grpc-port=0", f"--request-log={tmp_path}/a/b")
    assert result.returncode == 2
    assert "request-log: cannot write" in result.stderr
