"""What releases have promised: their public names, and the files that they stored."""

import json
import re

import pytest
import surface
from harness import ROOT, TINY, eventually
from surface import output_of

RELEASED = ROOT / "tests/data/released"
TARGETS = ["--ttft-target=500ms", "--itl-target=30ms"]
MODEL = "llama-3.1-8b"


def report(*arguments):
    return json.loads(output_of(*arguments, "--json=-"))


def stored(name):
    return json.loads((RELEASED / name).read_text())


def http_names(server):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "logprobs": True, "top_logprobs": 1}
    bodies = {"/v1/completions": {"prompt": "Hi", "logprobs": 0}, "/v1/chat/completions": chat}
    for route, fields in bodies.items():
        body = fields | {"max_tokens": 2}
        yield from surface.json_names(route, server.post(route, body)[1])
        for event in server.events(route, body | {"stream_options": {"include_usage": True}}):
            yield from surface.json_names(route, event)
    for route, body in [("/tokenize", {"prompt": "Hi"}), ("/detokenize", {"tokens": [72]})]:
        yield from surface.json_names(route, server.post(route, body)[1])
    for route in ("/v1/models", "/debug/requests"):
        yield from surface.json_names(route, json.loads(server.get(route)[1]))
    yield from surface.json_names("error", server.post("/v1/completions", {})[1])


def plan_names(folder):
    brief = [MODEL, "--num-requests=60", "--output-len=8", *TARGETS]
    tune = ["--tune", "--compare-capacity", f"--tune-output={folder / 'tuned.yaml'}"]
    yield from surface.report_names("plan", *brief, "--rate=5", "--gpu-price=2", *tune)
    yield from surface.report_names("plan", *brief, "--users=20", "--e2e-target=5s")
    split = ["--input-len=4000", "--rate=8", "--replicas=2", "--prefill-replicas=1"]
    yield from surface.report_names("plan", *brief, *split)
    trace = f"--trace={RELEASED / 'request-log-1.jsonl'}"
    yield from surface.report_names("plan", MODEL, trace, *TARGETS, "--find-capacity")


def test_the_public_names_are_the_listed_ones(serve, tmp_path):
    log = tmp_path / "log.jsonl"
    server = serve(MODEL, "--device=sim", f"--request-log={log}")
    names = {*surface.proto_names(), *surface.command_names(), *http_names(server)}
    names |= {*surface.metric_names(server.get("/metrics")[1]), *plan_names(tmp_path)}
    vllm = serve(MODEL, "--device=sim", "--metrics-prefix=vllm:").get("/metrics")[1]
    names |= {n for n in surface.metric_names(vllm) if n.replace("vllm:", "takt_") not in names}
    load = [f"--url={server.http_url}", "--num-requests=4", "--output-len=4"]
    names |= set(surface.report_names("bench", *load))
    names |= set(surface.report_names("bench", "--compare", *[RELEASED / "report-1.json"] * 2))
    line = eventually(lambda: re.match(r".*\n", log.read_text()))[0]
    names |= set(surface.json_names("request-log", json.loads(line)))

    listed = set((RELEASED / "names.txt").read_text().splitlines())
    (tmp_path / "names.txt").write_text("".join(name + "\n" for name in sorted(names)))
    assert not listed - names, "these were released, and must keep working"
    assert not names - listed, f"add these to names.txt; {tmp_path / 'names.txt'} has them"


def settings_of(text):
    return dict(re.findall(r"^([\w-]+): (.*?)(?: +# .*)?$", text, re.MULTILINE))


@pytest.mark.parametrize("name", ["config-1.yaml", "config-tuned-1.yaml"])
def test_a_config_keeps_every_value(name):
    written = settings_of((RELEASED / name).read_text())
    read = settings_of(output_of("config", "--config", name, cwd=RELEASED))
    del written["config-version"]
    assert len(written) > 2
    assert {key: read.get(key) for key in written} == written


def test_a_tenants_file_keeps_its_keys_and_limits(serve):
    server = serve(MODEL, "--device=sim", f"--tenants={RELEASED / 'tenants-1.yaml'}")

    def status(key, **fields):
        body = {"prompt": "Hi", "max_tokens": 1} | fields
        return server.post("/v1/completions", body, {"Authorization": f"Bearer {key}"})[0]

    assert [status(f"sample-key-{i}") for i in range(1, 5)] == [200, 200, 200, 401]
    assert [status("sample-key-3", prompt=["a"] * count) for count in (2, 3)] == [200, 400]


def test_a_calibrated_profile_prices_steps_as_it_timed_them():
    profile = stored("profile-calibrated-1.json")
    hardware = f"--hardware={RELEASED / 'profile-calibrated-1.json'}"
    plan = report("plan", TINY, hardware, "--input-len=64", "--output-len=16", "--num-requests=9")
    (one_decode, *_) = (s for s in profile["calibration"]["steps"] if s["tokens"] == 1)
    assert plan["itl_ms"]["p50"] == pytest.approx(1000 * one_decode["seconds"], rel=0.25)
    assert plan["hardware"]["name"] == profile["name"]


def test_a_profile_from_gpu_check_keeps_its_rates():
    def gap_and_ttft(hardware):
        plan = report(
            "plan", MODEL, f"--hardware={hardware}", "--input-len=4000", "--num-requests=3"
        )
        return plan["itl_ms"]["p50"], plan["ttft_ms"]["p50"]

    gap, ttft = gap_and_ttft(RELEASED / "profile-gpu-check-1.json")
    assert gap == pytest.approx(15.5, rel=0.15)  # 15.5 GB at 1 TB/s
    assert ttft == pytest.approx(600, rel=0.15)  # 60 TFLOP at 100 TFLOP/s


def test_a_request_log_is_explained_and_replayed():
    path = RELEASED / "request-log-1.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    slowest = max(lines, key=lambda line: line["ttft_ms"])
    assert slowest["request_id"] in output_of("explain", f"--log={path}")
    plan = report("plan", MODEL, f"--trace={path}", "--no-compare")
    assert plan["requests"]["attempted"] == len(lines)
    for key in ("prompt_tokens", "output_tokens"):
        assert plan[key]["mean"] == pytest.approx(sum(x[key] for x in lines) / len(lines), abs=1e-3)


def test_records_give_the_report_that_was_saved_with_them():
    saved = stored("report-1.json")
    again = report("bench", f"--from-records={RELEASED / 'records-1.jsonl'}", *TARGETS)
    for key in ["requests", "attainment", "simulated", "targets", "finish_reasons", "samples"]:
        assert again[key] == saved[key]
    for key in ["ttft_ms", "itl_ms", "tpot_ms", "max_gap_ms", "e2e_ms", "queue_ms", "send_lag_ms"]:
        assert again[key] == pytest.approx(saved[key], abs=0.002)


def test_saved_reports_are_compared():
    names = ["report-plan-1.json", "report-1.json"]
    rows = report("bench", "--compare", *(RELEASED / name for name in names))["comparison"]
    figures = {row["figure"]: [row["a"], row["b"]] for row in rows}
    assert figures["ttft_ms.p99"] == [stored(name)["ttft_ms"]["p99"] for name in names]
    assert figures["achieved_rps"] == [stored(name)["achieved_rps"] for name in names]
