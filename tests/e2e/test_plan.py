"""`takt plan`, and the server on its cost model."""

import html
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, TINY, run_takt

DATA = Path(os.environ.get("TAKT_TEST_DATA", ""))
CHAT = ["--input-len=1000", "--output-len=50"]
TARGETS = ["--ttft-target=500ms", "--itl-target=30ms"]
needs_data = pytest.mark.skipif(
    "TAKT_TEST_DATA" not in os.environ, reason="TAKT_TEST_DATA is not set"
)


def plan(*arguments, compare=False, **options):
    brief = [] if compare else ["--no-compare"]
    done = run_takt("plan", *arguments, *brief, "--json=-", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_70b_does_not_fit_one_h100_and_has_a_roofline_of_24():
    report = plan("meta-llama/Llama-3.1-70B-Instruct", "--tensor-parallel-size=1")
    assert round(report["roofline"]["one_gpu_tokens_per_s"]) == 24
    assert report["fit"]["weights_gb"] == pytest.approx(141.1, abs=0.1)
    assert (report["fit"]["fits"], report["fit"]["least_gpus"], report["gpus"]) == (False, 2, None)
    assert plan("llama-3.1-70b", "--hardware=h200-sxm", "--quantization=fp8")["fit"]["fits_one_gpu"]


def test_200_users_need_48000_tokens_a_second_and_just_so_many_gpus():
    load = ["llama-3.1-70b", "--users=200", "--input-len=1000", "--output-len=200"]
    load += ["--e2e-target=5s", "--num-requests=400"]
    report = plan(*load, "--gpus-per-node=8")
    assert report["simulated"]
    assert report["rule_of_thumb"]["tokens_per_s"] == 48_000
    size, replicas = report["tensor_parallel_size"], report["replicas"]
    assert report["gpus"] == size * replicas >= report["rule_of_thumb"]["gpus"]
    assert report["nodes"] == -(-report["gpus"] // 8)
    assert report["attainment"] >= 0.99
    fewer = plan(*load, f"--tensor-parallel-size={size}", f"--replicas={replicas - 1}")
    assert fewer["attainment"] < 0.99
    assert "emulated GPUs only" in json.dumps(report)


def test_users_who_mostly_think_do_not_arrive_as_a_herd():
    load = ["llama-3.1-8b", *CHAT, "--think-time=30s", "--ttft-target=500ms", "--num-requests=200"]
    assert plan(*load, "--users=100")["gpus"] == 1
    assert plan(*load, "--concurrency=100", "--scheduling-policy=fcfs")["attainment"] < 0.9


def test_the_capacity_is_one_that_lasts():
    load = ["llama-3.1-8b", "--input-len=4000", "--output-len=4", "--ttft-target=60s"]
    report = plan(*load, "--find-capacity")
    assert report["capacity_rps"] == pytest.approx(report["saturated_rps"], rel=1e-3)
    assert "would not last" in json.dumps(plan(*load, "--find-capacity", "--num-requests=50"))


def test_requests_that_are_refused_are_no_throughput():
    load = ["llama-3.1-8b", "--max-model-len=1024", "--rate=5", "--output-len=24"]
    some = plan(*load, "--input-len=900-1100")
    assert "% of requests that fit" in some["sizing"]["options"][0]["verdict"]
    flat_out = plan(*load, "--input-len=900-1000")["rule_of_thumb"]["tokens_per_s_per_gpu"]
    assert some["rule_of_thumb"]["tokens_per_s_per_gpu"] == pytest.approx(flat_out, rel=0.02)


def test_targets_that_nothing_meets_give_no_gpu_count():
    report = plan("llama-3.1-8b", "--rate=5", "--num-requests=50", "--itl-target=1ms")
    assert (report["gpus"], report["capacity_rps"], report["attainment"]) == (None, 0, 0)
    assert "gpus" not in report["rule_of_thumb"]


def test_the_cache_caps_the_batch_and_the_roofline_changes_its_bound():
    report = plan("llama-3.1-8b", "--input-len=1000", "--output-len=24", "--num-requests=4")
    fit = report["fit"]
    assert fit["kv_bytes_per_token"] == 131_072
    assert 55e9 < fit["kv_tokens"] * 131_072 < 0.9 * 85.6e9 - 16e9
    assert fit["max_batch"] == fit["kv_tokens"] // 1024
    bounds = {row["batch"]: row["bound"] for row in report["roofline"]["batches"]}
    assert (bounds[1], bounds[256]) == ("reading weights", "reading the KV cache")
    for row in report["roofline"]["batches"]:
        assert row["predicted_tokens_per_s"] < row["tokens_per_s"]
    short = plan("llama-3.1-8b", "--input-len=16", "--output-len=16")
    assert short["roofline"]["batches"][-1]["bound"] == "compute"


def test_the_capacity_passes_and_a_little_more_does_not():
    load = ["llama-3.1-8b", *CHAT, *TARGETS, "--num-requests=300", "--scheduling-policy=fcfs"]
    load += ["--max-num-batched-tokens=768", "--replicas=1"]
    capacity = plan(*load, "--find-capacity")["capacity_rps"]
    assert plan(*load, f"--rate={capacity * 0.99}")["attainment"] >= 0.99
    assert plan(*load, f"--rate={capacity * 1.2}")["attainment"] < 0.99


def test_the_parts_of_the_cost_add_up_to_the_bill():
    report = plan("llama-3.1-8b", *CHAT, "--rate=60", "--num-requests=600", "--gpu-price=3")
    assert report["gpus"] > 1
    *parts, whole = report["cost"]["parts"]
    assert sum(part["share"] for part in parts) == pytest.approx(1, rel=1e-3)
    bill = 3 * report["gpus"] / (report["total_tokens_per_s"] * 3600 / 1e6)
    assert whole["price"] == pytest.approx(bill, rel=1e-3)
    prefill, decode, memory = parts
    assert decode["price"] > prefill["price"] > 0 < memory["price"]


def test_each_way_of_batching_has_its_known_fault():
    load = ["--rate=4", "--num-requests=200", "--input-len=4000", "--output-len=20-200"]
    report = plan("llama-3.1-8b", *load, "--max-num-batched-tokens=512", compare=True)
    rows = {row["name"]: row for row in report["batching"]}
    assert rows["static"]["ttft_p50_ms"] > 2 * rows["continuous"]["ttft_p50_ms"]
    assert rows["continuous"]["max_gap_p99_ms"] > 4 * rows["chunked"]["max_gap_p99_ms"]


def test_tuning_writes_a_config_that_gives_its_capacity(tmp_path):
    load = [*CHAT, "--num-requests=150"]
    given = ["llama-3.1-8b", *TARGETS, "--scheduling-policy=fcfs", "--api-key=a-long-secret"]
    tuned = plan(*given, *load, "--tune", cwd=tmp_path)["tuned"]
    assert tuned["capacity_rps"] > 2 * tuned["capacity_before_rps"]
    config = tmp_path / "takt-tuned.yaml"
    assert "secret" not in config.read_text()
    again = plan("--config", config, *load, "--find-capacity")
    assert again["capacity_rps"] == pytest.approx(tuned["capacity_rps"], rel=0.05)

    config.write_text("port: 1\n")
    refused = run_takt("plan", *given, "--tune", cwd=tmp_path)
    assert (refused.returncode, config.read_text()) == (2, "port: 1\n")


def test_a_calibration_is_saved_and_serves_again(tmp_path):
    load = [TINY, "--input-len=20", "--output-len=5", "--max-model-len=64"]
    load += ["--threads=1", "--kv-cache-memory-bytes=256KiB"]
    first = plan(*load, "--calibrate", "--device=cpu", cwd=tmp_path)
    assert first["hardware"]["evidence"].startswith("measured on CPU")
    profile = tmp_path / "takt-hardware.json"
    assert plan(*load, "--hardware", profile)["ttft_ms"] == first["ttft_ms"]
    other = plan("qwen3-0.6b", "--hardware", profile, "--num-requests=1", "--output-len=2")
    assert "calibrated on another model" in json.dumps(other)


def test_a_models_name_stays_text_in_the_page(tmp_path):
    folder = tmp_path / "<script>x"
    folder.mkdir()
    shutil.copy(TINY / "config.json", folder)
    plan(folder, "--input-len=8", "--output-len=4", "--html", tmp_path / "plan.html")
    page = (tmp_path / "plan.html").read_text()
    assert "Decode roofline" in page
    assert "<script>x" in html.unescape(page) and "<script>x" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hardware=a100"], "h100-sxm"),
        (["--users=5", "--rate=1"], "--users"),
        (["--find-capacity"], "needs a target"),
        (["--tensor-parallel-size=3"], "1, 2, 4, 8"),
        (["--device=cpu"], "--calibrate"),
        (["--quantization=int8"], "for the CPU"),
        (["--input-len=200000"], "over the context"),
        (["--tune", "--ttft-target=1s", "--tune-output=/no/such/folder/a"], "cannot write"),
    ],
)
def test_bad_input_is_named(arguments, message):
    done = run_takt("plan", "llama-3.1-8b", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@needs_data
@pytest.mark.parametrize("name", ["llama-3.1-8b", "llama-3.1-70b", "qwen3-0.6b", "qwen3-32b"])
def test_a_known_shape_is_the_publishers(name):
    known, read = (plan(model, "--num-requests=2") for model in (name, DATA / "models" / name))
    assert (known["fit"], known["ttft_ms"]) == (read["fit"], read["ttft_ms"])


@needs_data
def test_an_fp8_checkpoint_is_planned_in_fp8():
    stored = plan(DATA / "models/qwen3-32b-fp8", "--num-requests=2")
    assert stored["fit"] == plan("qwen3-32b", "--quantization=fp8", "--num-requests=2")["fit"]


@needs_data
def test_the_built_in_profiles_are_what_the_script_fits(tmp_path):
    script = ROOT / "scripts/lib/fit_profiles.py"
    subprocess.run([sys.executable, script, DATA / "h100", "--out", tmp_path], check=True)
    for name in ("h100-sxm.json", "h200-sxm.json"):
        shipped = (ROOT / "src/cost/profiles" / name).read_text()
        close = json.loads(shipped, parse_float=lambda text: pytest.approx(float(text), 2e-3, 0))
        assert json.loads((tmp_path / name).read_text()) == close


def test_a_simulated_server_says_so_and_is_no_faster_than_its_model(serve):
    server = serve("llama-3.1-8b", "--device=sim")
    answer = server.generate(prompt="Hello", max_tokens=25, logprobs=2)
    assert answer.text == " This answer is simulated"
    assert answer.logprobs[0].top[0].token_id == answer.tokens[0]
    assert answer.last.timing.e2e_ms > 25 * 5.5
    assert "simulated: no model runs" in server.log
    assert server.metric("simulated") == 1
    assert "simulated" in server.get("/v1/models")[1]
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
    assert (
        server.post("/v1/chat/completions", chat)[1]["choices"][0]["message"]["content"] == " This"
    )
    stop = {"prompt": "a", "max_tokens": 9, "stop_token_ids": [ord("T")]}
    assert len(server.generate(**stop).tokens) == 2
    assert len(server.generate(**stop, min_tokens=3).tokens) == 9


def test_a_simulated_server_refuses_a_model_that_does_not_fit():
    done = run_takt("serve", "llama-3.1-70b", "--device=sim", "--port=0", "--grpc-port=0")
    assert done.returncode == 1
    assert "141.1 GB of weights" in done.stderr


LONG_PROMPTS = ["llama-3.1-8b", "--input-len=4000", "--output-len=100", "--num-requests=200"]


def test_a_lone_prompt_pays_a_prefill_server_only_for_the_link():
    load = [*LONG_PROMPTS, "--concurrency=1", "--replicas=1"]
    alone = plan(*load)["ttft_ms"]["p50"]
    split = plan(*load, "--prefill-replicas=1", "--kv-link-speed=1GiB")
    assert (split["prefill_replicas"], split["gpus"]) == (1, 2)
    assert (split["transfers"], split["transfer_fallbacks"]) == (200, 0)
    link_ms = 1000 * 3968 * 131_072 / 2**30
    assert split["ttft_ms"]["p50"] == pytest.approx(alone + link_ms, rel=0.05)


def test_whether_prefill_servers_pay_depends_on_the_link():
    load = [*LONG_PROMPTS, "--rate=8", "--replicas=3", "--scheduling-policy=fcfs"]
    load += ["--ttft-target=1s", "--itl-target=30ms"]
    fast = plan(*load, compare=True)["split"]
    assert fast["verdict"] == "they pay"
    assert fast["replicas"] + fast["prefill_replicas"] == 3
    assert (
        plan(*load, "--kv-link-speed=64MiB", compare=True)["split"]["verdict"] == "they do not pay"
    )
    assert "split" not in plan(*load, "--prefill-min-tokens=5000", compare=True)


def test_prefill_servers_save_no_gpu_that_is_needed_to_keep_up():
    load = [*LONG_PROMPTS, "--rate=200", "--tensor-parallel-size=1", "--ttft-target=20s"]
    assert plan(*load, compare=True)["split"]["gpus_saved"] == 0
