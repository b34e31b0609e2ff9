"""The command line, and the Python example."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
from harness import ROOT, TINY, run_takt

FREE_PORTS = ["--port=0", "--grpc-port=0"]


@pytest.mark.parametrize("url", ["url", "http_url"])
def test_complete_streams_to_stdout_and_times_on_stderr(tiny, url):
    expected = tiny.generate(prompt="She had", max_tokens=9, seed=4, top_k=5, ignore_eos=True).text
    flags = ["--url", getattr(tiny, url), "--max-tokens=9", "--seed=4", "--top-k=5", "--ignore-eos"]
    for result in [
        run_takt("complete", "She had", *flags),
        run_takt("complete", "-", *flags, input="She had"),
    ]:
        assert (result.returncode, result.stdout) == (0, expected + "\n")
        assert "9 generated, finish: length" in result.stderr
        assert "TTFT" in result.stderr


def test_complete_exits_2_for_bad_input_and_1_for_no_server(tiny):
    result = run_takt("complete", "a", "--url", tiny.url, "--top-p=7")
    assert (result.returncode, result.stderr) == (2, "takt: top_p must be from 0 to 1, not 7\n")
    assert run_takt("complete", "a", "--url=ftp://127.0.0.1:1").returncode == 2
    assert run_takt("complete", "\udcff", "--url", tiny.url).returncode == 2
    assert run_takt("complete").returncode == 2
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run_takt("complete", "a", f"--url=grpc://127.0.0.1:{closed.getsockname()[1]}")
    assert result.returncode == 1
    assert "is not available" in result.stderr


def test_python_example(tiny):
    command = [sys.executable, ROOT / "examples/client.py", "She had", "--address", tiny.address]
    result = subprocess.run([*command, "--max-tokens=6"], capture_output=True, check=True)
    expected = tiny.generate(prompt="She had", max_tokens=6, temperature=0).text
    assert result.stdout.decode() == expected + "\n"
    refused = subprocess.run([*command, "--max-tokens=0"], capture_output=True, check=False)
    assert (refused.returncode, refused.stderr[:16]) == (1, b"INVALID_ARGUMENT")


def test_config_shows_each_value_and_its_source(tmp_path):
    path = tmp_path / "takt.yaml"
    path.write_text("max_num_seqs: 3\nthreads: 2\nport: 0\nenable-prefix-caching: false\n")
    env = {"TAKT_THREADS": "5", "TAKT_MAX_NUM_SEQS": "4", "TAKT_PORT": "tcp://127.0.0.1:9"}
    flags = ["--max_num_seqs", "9", "--no-enable-chunked-prefill"]
    result = run_takt("config", "a/b", "--config", path, *flags, env=env)
    lines = {" ".join(line.split()) for line in result.stdout.splitlines()}
    assert {
        "max-num-seqs: 9 # --max-num-seqs",
        "threads: 5 # TAKT_THREADS",
        f"port: 0 # {path}:3",
        f"enable-prefix-caching: false # {path}:4",
        "enable-chunked-prefill: false # --enable-chunked-prefill",
    } <= lines


@pytest.mark.parametrize(
    ("flags", "value"),
    [
        (["--enable-prefix-caching"], "true"),
        (["--enable-prefix-caching", "a/b"], "true"),
        (["--enable-prefix-caching", "--port=1"], "true"),
        (["--enable-prefix-caching=false"], "false"),
        (["--enable-prefix-caching", "false"], "false"),
        (["--enable-prefix-caching", "--no-enable-prefix-caching"], "false"),
    ],
)
def test_boolean_flags(flags, value):
    result = run_takt("config", *flags, env={"TAKT_ENABLE_PREFIX_CACHING": "no"})
    assert f"enable-prefix-caching: {value} " in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-num-seq", "4"], "did you mean --max-num-seqs?"),
        (["--max-num-seqs=0"], "max-num-seqs"),
        (["--config=absent.yaml"], "absent.yaml"),
        (["--tenants=absent.yaml"], "absent.yaml: cannot read the tenants file"),
        (["--max-num-seqs-ceiling=4"], "max-num-seqs-ceiling"),
        (["--model=other"], "given twice"),
        (["--max-model-len=2049"], "max-model-len is 2049, but the model's context is 2048"),
        (["--max-model-len=2048", "--kv-cache-memory-bytes=1MiB"], "kv-cache-memory-bytes"),
    ],
)
def test_a_bad_setting_is_named(flags, cause):
    result = run_takt("serve", TINY, "--device=cpu", *FREE_PORTS, *flags)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize(("busy", "free"), [("port", "grpc-port"), ("grpc-port", "port")])
def test_a_busy_port_fails_before_the_weights_load(tiny, busy, free):
    port = (tiny.http_address if busy == "port" else tiny.address).split(":")[1]
    result = run_takt("serve", TINY, f"--{busy}={port}", f"--{free}=0")
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr
    assert "loading" not in result.stderr


@pytest.mark.parametrize("damage", ["truncated", "missing"])
@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_model_file_is_named(tmp_path, name, damage):
    path = shutil.copytree(TINY, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-50])
    if damage == "missing":
        path.unlink()
    result = run_takt("serve", path.parent, "--device=cpu", *FREE_PORTS)
    assert result.returncode == 2
    assert name in result.stderr.splitlines()[-1]


def test_json_logs_keep_a_clients_text_as_text(serve):
    server = serve(TINY, "--device=cpu", "--log-format=json", "--log-level=debug")
    server.generate(prompt="private words", max_tokens=1, request_id='a"}\n{"level":"error')
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert {entry["level"] for entry in entries} <= {"debug", "info", "warning"}
    assert any("succeeded" in entry["message"] for entry in entries)
    assert "private words" not in server.log


def test_a_sliding_window_caps_the_context_and_says_so(serve):
    mistral = ROOT / "tests/data/families/mistral"
    server = serve(mistral, "--device=cpu", "--load-format=dummy")
    assert "sliding window caps its context at 200 tokens instead of 512" in server.log
    assert len(server.generate(ids=[5] * 190, ignore_eos=True).tokens) == 10


def test_a_cached_model_that_cannot_be_checked_is_used_with_a_warning(tmp_path):
    cached = tmp_path / "models--a--b"
    folder = shutil.copytree(TINY, cached / "snapshots" / ("1" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(folder.name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {"HF_ENDPOINT": hub, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        result = run_takt("download", "a/b", env=env)
    assert (result.returncode, result.stdout) == (0, f"{folder}\n")
    assert "could not be checked" in result.stderr
