"""Runs the real binary on free loopback ports, and talks to it through grpcio."""

import http.client
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import grpc

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TAKT_BUILD_DIR", ROOT / "build"))
TAKT = str(BUILD / "takt")
TINY = ROOT / "tests/data/tiny-llama"
REFERENCE = json.loads((ROOT / "tests/data/logprobs.json").read_text())
OUTCOMES = ["succeeded", "invalid", "rejected", "timed_out", "cancelled", "failed"]
ENDLESS = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True}  # with serve_endless

os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
sys.path.append(str(ROOT / "proto"))
messages, services = grpc.protos_and_services("takt/v1/inference.proto")

EMULATE = [ROOT / "scripts/emulate"]
emulated = pytest.mark.skipif(
    not (BUILD / "emulator").exists(), reason="this build has no CUDA back end"
)


def eventually(probe, seconds=120):
    """Returns the first true value of probe(). The limit only keeps a failure from hanging."""
    end = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.01)
    return value


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run_takt(*arguments, env=None, **options):
    return subprocess.run(
        [TAKT, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value


def serving(server, name, channel=None):
    request = health_pb2.HealthCheckRequest(service=name)
    reply = health_pb2_grpc.HealthStub(channel or server.channel).Check(request, timeout=60)
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def running(server, **fields):
    """An endless stream that has had its first token."""
    stream = server.stream(**ENDLESS | fields)
    next(stream)
    return stream


def replace(path, text):
    """As editors and configuration managers save a file."""
    scratch = path.with_suffix(".new")
    scratch.write_bytes(text.encode())
    scratch.rename(path)


def read_events(reply):
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    *events, done = [line for line in reply.read().decode().splitlines() if line[:1] not in ":"]
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events]


@dataclass
class Answer:
    responses: list

    @property
    def text(self):
        return "".join(response.text for response in self.responses)

    @property
    def tokens(self):
        return [token for response in self.responses for token in response.token_ids]

    @property
    def logprobs(self):
        return [entry for response in self.responses for entry in response.logprobs]

    @property
    def last(self):
        return self.responses[-1]


class Server:
    def __init__(self, folder, *arguments, launcher=(), env=None, ca_cert=None):
        self.ca_cert = ca_cert
        self.expected_exit = 0
        self.log_path = folder / "server.log"
        command = [*launcher, TAKT, "serve", *arguments, "--port=0", "--grpc-port=0"]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stderr=log, env={**os.environ, **(env or {})}
            )

    def connect(self):
        found = self.await_log(r"grpcs?://(\S+:\d+) and https?://(\S+:\d+)")
        self.address, self.http_address = found.groups()
        self.url = f"grpc{'s' if self.ca_cert else ''}://{self.address}"
        self.http_url = f"http{'s' if self.ca_cert else ''}://{self.http_address}"
        self.channel = self.new_channel()
        self.stub = services.InferenceServiceStub(self.channel)

    @property
    def openai(self):
        return openai.OpenAI(base_url=f"http://{self.http_address}/v1", api_key="-", max_retries=0)

    def new_connection(self):
        if not self.ca_cert:
            return http.client.HTTPConnection(self.http_address, timeout=120)
        context = ssl.create_default_context(cafile=self.ca_cert)
        return http.client.HTTPSConnection(self.http_address, timeout=120, context=context)

    def open_post(self, path, body, headers=None):
        """Returns the connection, for the caller to read the reply from and close."""
        connection = self.new_connection()
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("POST", path, data, headers or {})
        return connection

    def post(self, path, body, headers=None):
        with closing(self.open_post(path, body, headers)) as connection:
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read())

    def events(self, path, body):
        with closing(self.open_post(path, body | {"stream": True})) as connection:
            return read_events(connection.getresponse())

    def new_channel(self, *options):
        own = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_send_message_length", -1)]
        if not self.ca_cert:
            return grpc.insecure_channel(self.address, options=[*own, *options])
        trust = grpc.ssl_channel_credentials(self.ca_cert.read_bytes())
        return grpc.secure_channel(self.address, trust, options=[*own, *options])

    @property
    def log(self):
        return self.log_path.read_text()

    def await_log(self, pattern):
        def probe():
            exited = self.process.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not exited, self.log
            return found

        return eventually(probe)

    def stream(self, timeout=600, stub=None, metadata=(), **fields):
        if "ids" in fields:
            fields["prompt_token_ids"] = {"ids": fields.pop("ids")}
        request = messages.GenerateRequest(**fields)
        return (stub or self.stub).Generate(request, timeout=timeout, metadata=metadata)

    def generate(self, **fields):
        return Answer(list(self.stream(**fields)))

    def get(self, path, headers=None):
        with closing(self.new_connection()) as connection:
            connection.request("GET", path, headers=headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def metric(self, name, label=""):
        pattern = rf"^(?:takt_|vllm:){name}\{{.*{re.escape(label)}.*\}} (\S+)$"
        return float(re.search(pattern, self.get("/metrics")[1], re.MULTILINE)[1])

    def outcomes(self):
        return {outcome: self.metric("requests_total", outcome) for outcome in OUTCOMES}

    def await_idle(self):
        """The gauges return to zero, and the outcomes sum to the requests."""
        gauges = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
        eventually(lambda: all(self.metric(gauge) == 0 for gauge in gauges))
        eventually(lambda: sum(self.outcomes().values()) == self.metric("requests_received_total"))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if self.process.poll() is None and failure is None:
                self.await_idle()
                self.channel.close()
                self.process.send_signal(signal.SIGTERM)
            if failure is None:
                assert self.process.wait(120) == self.expected_exit, self.log
        finally:
            self.process.kill()
            self.process.wait()


def check_against_transformers(server, prompt, bound, tokens=8):
    """Greedy decoding follows float32 `transformers`, within the logit bound."""
    answer = server.generate(
        prompt=prompt["text"], max_tokens=tokens, temperature=0, logprobs=20, ignore_eos=True
    )
    assert answer.last.usage.prompt_tokens == len(prompt["ids"])
    assert len(answer.logprobs) == tokens
    for ours, theirs in zip(answer.logprobs, prompt["steps"], strict=False):
        top = {entry.token_id: entry.logprob for entry in ours.top}
        for token, logprob in zip(theirs["top_tokens"], theirs["top_logprobs"], strict=True):
            assert top[token] == pytest.approx(logprob, abs=bound)
        if ours.chosen.token_id != theirs["token"]:
            assert theirs["margin"] <= 2 * bound
            break  # a near tie went the other way, and the texts part here
    return answer
