"""Clients that we did not write: grpcurl, Prometheus and promtool."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
from google.protobuf import json_format
from harness import OUTCOMES, TINY, Answer, eventually, messages, program

HISTOGRAMS = """time_to_first_token request_queue_time request_prefill_time inter_token_latency
    request_time_per_output_token request_max_token_gap e2e_request_latency cancel_to_stop"""
OTHERS = """requests_received_total requests_total num_requests_running num_requests_waiting
    kv_cache_usage_perc prompt_tokens_total generation_tokens_total num_preemptions_total
    prefix_cache_queries_total prefix_cache_hits_total iteration_tokens_bucket slo_requests_total
    predicted_queue_delay_seconds"""


def grpcurl(server, *arguments, data=None):
    body = ["-d", json.dumps(data)] if data is not None else []
    command = [program("grpcurl"), "-plaintext", *body, server.address, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def test_grpcurl_streams_by_reflection(tiny):
    assert "takt.v1.InferenceService" in grpcurl(tiny, "list").split()
    assert json.loads(grpcurl(tiny, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    request = {"prompt": "She had made", "max_tokens": 5, "temperature": 0}
    output = grpcurl(tiny, "takt.v1.InferenceService/Generate", data=request)
    responses = json.loads("[" + output.replace("}\n{", "},{") + "]")
    answer = Answer([json_format.ParseDict(r, messages.GenerateResponse()) for r in responses])
    assert answer.tokens == tiny.generate(**request).tokens
    assert answer.last.finish_reason == messages.FINISH_REASON_LENGTH


def test_every_series_exists_at_zero_with_the_models_name(serve):
    server = serve(TINY, "--device=cpu", "--served-model-name=m")
    lines = [line for line in server.get("/metrics")[1].splitlines() if not line.startswith("#")]
    assert all('model_name="m"' in line for line in lines)
    # What is not zero describes the process and its settings, and counts no work.
    assert {line.split("{")[0] for line in lines if not line.endswith("} 0")} <= {
        "takt_config_last_reload_successful",
        "takt_kv_cache_tokens",
        "takt_limit",
        "takt_process_cpu_seconds_total",
        "takt_process_resident_memory_bytes",
        "takt_target_seconds",
    }
    names = {line.split("{")[0].removeprefix("takt_") for line in lines}
    assert names >= {*OTHERS.split(), *(f"{name}_seconds_bucket" for name in HISTOGRAMS.split())}
    assert list(server.outcomes()) == OUTCOMES


def test_promtool_finds_nothing(tiny):
    tiny.generate(prompt="She", max_tokens=5)
    command = [program("promtool"), "check", "metrics"]
    text = tiny.get("/metrics")[1]
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_settings_shape_the_metrics(serve):
    server = serve(TINY, "--device=cpu", "--metrics-prefix=vllm:", "--histogram-buckets=30ms,2s")
    text = server.get("/metrics")[1]
    assert re.findall(r'vllm:time_to_first.*le="(.*)"', text) == ["0.03", "2", "+Inf"]
    assert "vllm:cache_config_info{" in text


def test_prometheus_scrapes_what_the_client_saw(serve, tmp_path):
    server = serve(TINY, "--device=cpu")
    answers = [server.generate(ids=[5] * 40, max_tokens=10, ignore_eos=True) for _ in range(5)]
    job = {"job_name": "takt", "static_configs": [{"targets": [server.http_address]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    log_path = tmp_path / "prometheus.log"
    command = [
        program("prometheus"),
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with log_path.open("w") as log, subprocess.Popen(command, stderr=log) as prometheus:
        try:
            eventually(lambda: "ready to receive web requests" in log_path.read_text())
            listening = r'"Listening on" address=(\S+)'
            address = eventually(lambda: re.search(listening, log_path.read_text()))[1]

            def query(expression):
                url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
                with urllib.request.urlopen(url, timeout=60) as reply:
                    return [float(r["value"][1]) for r in json.load(reply)["data"]["result"]]

            assert eventually(lambda: query("up")) == [1]
            assert query("takt_inter_token_latency_seconds_count") == [45]
            assert query("takt_generation_tokens_total") == [50]
            assert query("takt_prefix_cache_queries_total") == [200]
            assert query("takt_prefix_cache_hits_total") == [4 * 32]
            median_ms = sorted(answer.last.timing.ttft_ms for answer in answers)[2]
            quantile = query("histogram_quantile(0.5, takt_time_to_first_token_seconds_bucket)")
            # The first bucket spans 0 to 0.1 ms.
            assert quantile == [pytest.approx(median_ms / 1000, rel=0.25, abs=1e-4)]
        finally:
            prometheus.kill()
