"""Cancels, deadlines, overload, slow readers, start-up and shutdown."""

import random
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import TAKT, eventually, refusal, services

import grpc

ENDLESS = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True}


def serving(server, name):
    request = health_pb2.HealthCheckRequest(service=name)
    reply = health_pb2_grpc.HealthStub(server.channel).Check(request)
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def running(server, **fields):
    stream = server.stream(**ENDLESS | fields)
    next(stream)
    return stream


def test_cancel_frees_a_request_queued_decoding_or_in_prefill(serve_endless):
    server = serve_endless("--max-num-seqs=1")
    decoding = running(server)
    queued = server.stream(prompt="b" * 100)
    eventually(lambda: server.metric("num_requests_waiting") == 1)
    queued.cancel()
    eventually(lambda: server.metric("num_requests_waiting") == 0)
    decoding.cancel()
    server.await_idle()
    assert server.metric("request_queue_time_seconds_count") == 1

    prefilling = server.stream(prompt="c" * 400_000)
    eventually(lambda: server.metric("num_requests_running") == 1)
    prefilling.cancel()
    server.await_idle()
    assert server.metric("prompt_tokens_total") == 1
    assert server.outcomes()["cancelled"] == 3
    eventually(lambda: server.metric("cancel_to_stop_seconds_count") == 3)


def test_a_killed_client_frees_its_request(serve_endless):
    server = serve_endless()
    command = [TAKT, "complete", "a", "--url", server.url, "--max-tokens=400000", "--ignore-eos"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        assert client.stdout.read(1)
        client.kill()
    server.await_idle()
    assert server.outcomes()["cancelled"] == 1


def test_deadlines_end_running_and_queued_requests(serve_endless):
    server = serve_endless("--max-num-seqs=1")
    for stream in [server.stream(timeout=2, **ENDLESS) for _ in range(2)]:
        assert refusal(lambda stream=stream: list(stream)).code().name == "DEADLINE_EXCEEDED"
    server.await_idle()
    assert server.outcomes()["timed_out"] == 2
    assert server.metric("slo_requests_total", "missed") == 2


def test_every_short_rpc_with_a_tight_deadline_has_one_outcome(tiny):
    def call(seed):
        timeout = random.Random(seed).choice([0.0005, 0.002, 0.008, 0.03, 60])
        try:
            return len(
                tiny.generate(prompt="She", max_tokens=8, ignore_eos=True, timeout=timeout).tokens
            )
        except grpc.RpcError as error:
            return error.code().name

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(call, range(2000))) == {8, "DEADLINE_EXCEEDED"}
    tiny.await_idle()
    assert tiny.outcomes()["failed"] == 0


def test_a_full_queue_refuses_with_a_retry_hint(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--max-num-waiting-reqs=4")
    first = running(server)
    streams = [server.stream(prompt="b", max_tokens=1) for _ in range(20)]
    eventually(lambda: sum(stream.done() for stream in streams) == 16)
    for stream in filter(lambda stream: stream.done(), streams):
        assert stream.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert int(dict(stream.trailing_metadata())["grpc-retry-pushback-ms"]) >= 100
    first.cancel()
    eventually(lambda: server.outcomes()["succeeded"] == 4)


def test_too_long_in_the_queue_is_a_refusal(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--max-queue-time=1s")
    first = running(server)
    assert refusal(lambda: server.generate(prompt="b")).code().name == "RESOURCE_EXHAUSTED"
    first.cancel()


def test_a_reader_may_pause_but_not_for_ever(serve_endless):
    server = serve_endless("--max-unread-bytes=1MiB")
    # A small flow-control window, so that the backlog builds in the server.
    window = [("grpc.http2.lookahead_bytes", 4096), ("grpc.http2.bdp_probe", 0)]
    with server.new_channel(*window) as channel:
        stub = services.InferenceServiceStub(channel)
        paused = running(server, stub=stub, logprobs=20, max_tokens=1000)
        stalled = running(server, stub=stub, logprobs=20)
        eventually(lambda: server.outcomes()["cancelled"] == 1)
        server.await_idle()
        assert len(list(paused)) == 999
        assert "max-unread-bytes" in refusal(lambda: list(stalled)).details()


def test_ports_are_live_but_not_ready_while_the_model_loads(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        server = serve("some/model", "--device=cpu", env=env, ready=False)
        assert (server.get("/health/live")[0], server.get("/health")[0]) == (200, 503)
        assert (serving(server, "liveness"), serving(server, "")) == (True, False)
        assert refusal(lambda: server.generate(prompt="a")).code().name == "UNAVAILABLE"
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0


def test_sigterm_finishes_accepted_work_and_refuses_more(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--drain-timeout=10m")
    assert serving(server, "")
    blocker = running(server)
    queued = server.stream(prompt="b", max_tokens=5, ignore_eos=True)
    eventually(lambda: server.metric("num_requests_waiting") == 1)
    server.process.send_signal(signal.SIGTERM)
    server.await_log("draining 2 requests")
    assert (server.get("/health/live")[0], server.get("/health")[0]) == (200, 503)
    assert (serving(server, "liveness"), serving(server, "")) == (True, False)
    assert refusal(lambda: server.generate(prompt="c")).code().name == "UNAVAILABLE"
    blocker.cancel()
    assert len(list(queued)) == 5
    assert server.process.wait(60) == 0


def test_the_drain_limit_ends_what_is_left(serve_endless):
    server = serve_endless("--drain-timeout=200ms")
    stalled, reading = running(server, logprobs=20), running(server)
    server.process.send_signal(signal.SIGTERM)
    assert refusal(lambda: list(reading)).code().name == "UNAVAILABLE"
    assert server.process.wait(60) == 0
    assert "ending 2 unfinished requests" in server.log
    stalled.cancel()


def test_a_second_signal_cuts_the_drain_short_even_in_a_long_step(serve_endless):
    server = serve_endless("--drain-timeout=10m", "--max-num-batched-tokens=200000")
    stream = server.stream(prompt="a" * 200_000)
    eventually(lambda: server.metric("num_requests_running") == 1)
    assert (server.get("/health/live")[0], serving(server, "")) == (200, True)
    server.process.send_signal(signal.SIGINT)
    server.await_log("draining 1 requests")
    server.process.send_signal(signal.SIGINT)
    assert refusal(lambda: list(stream)).code().name == "UNAVAILABLE"
    assert server.process.wait(60) == 0
    assert "without waiting for the work in flight" in server.log
