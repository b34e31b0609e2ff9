"""Cancels, deadlines, overload, slow readers, start-up and shutdown."""

import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import (
    EMULATE,
    ENDLESS,
    TAKT,
    TINY,
    emulated,
    eventually,
    refusal,
    running,
    services,
    serving,
)

import grpc

# A small flow-control window, so that a backlog builds in the server.
NARROW = [("grpc.http2.lookahead_bytes", 4096), ("grpc.http2.bdp_probe", 0)]
# One step that takes minutes.
ONE_STEP = ["--scheduling-policy=fcfs", "--max-num-batched-tokens=200000"]
HUGE = "a" * 200_000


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


def test_every_short_rpc_with_a_tight_deadline_has_one_outcome(serve):
    server = serve(TINY, "--device=cpu", "--threads=1")

    def call(timeout):
        try:
            fields = {"prompt": "She", "max_tokens": 2, "ignore_eos": True}
            return len(server.generate(timeout=timeout, **fields).tokens)
        except grpc.RpcError as error:
            # The targets policy refuses at once what could not start in time.
            return "foreseen" if "past its deadline" in error.details() else error.code().name

    results, draw = set(), random.Random(1)
    with ThreadPoolExecutor(8) as pool:
        # The service time is measured again for each batch, since the machine's load changes.
        for _ in range(10):
            began = time.monotonic()
            assert set(pool.map(call, [60] * 32)) == {2}
            service_time = (time.monotonic() - began) / 4
            results |= set(pool.map(call, [draw.uniform(0, 2 * service_time) for _ in range(1000)]))
    assert results - {"foreseen"} == {2, "DEADLINE_EXCEEDED"}
    server.await_idle()
    assert (server.outcomes()["failed"], server.outcomes()["invalid"]) == (0, 0)


def test_a_call_that_ends_before_its_message_is_no_request(tiny):
    before = tiny.metric("requests_received_total")
    call = tiny.channel.stream_stream("/takt.v1.InferenceService/Generate")(iter([]))
    assert "without a request" in refusal(lambda: list(call)).details()
    assert tiny.metric("requests_received_total") == before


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


def test_the_queue_holds_so_many_tokens_but_an_empty_one_takes_any_prompt(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--max-num-waiting-tokens=100")
    first = running(server)
    large = server.stream(prompt="b" * 101, max_tokens=1)
    eventually(lambda: server.metric("num_requests_waiting") == 1)
    assert "max-num-waiting-tokens (100)" in refusal(lambda: server.generate(prompt="c")).details()
    first.cancel()
    assert len(list(large)) == 1


def test_grpc_connections_past_the_limit_are_refused_but_probes_are_not(serve):
    server = serve(TINY, "--device=cpu", "--max-connections=1")

    def call_anew():
        with server.new_channel() as channel:
            assert serving(server, "liveness", channel)
            stream = server.stream(
                stub=services.InferenceServiceStub(channel), prompt="a", max_tokens=1
            )
            try:
                return len(list(stream))
            except grpc.RpcError as error:
                return error.code().name, error.details()

    server.generate(prompt="a", max_tokens=1)
    assert call_anew() == ("RESOURCE_EXHAUSTED", "too many connections (max-connections)")
    assert len(server.generate(prompt="a", max_tokens=1).tokens) == 1
    server.channel.close()
    eventually(lambda: call_anew() == 1)


def test_an_old_grpc_connection_is_replaced_and_its_stream_goes_on(serve_endless):
    server = serve_endless("--grpc-max-connection-age=1s", "--max-num-seqs=1")
    blocker = running(server)
    queued = server.stream(prompt="b", max_tokens=5, ignore_eos=True)
    states = []
    server.channel.subscribe(states.append)
    eventually(lambda: grpc.ChannelConnectivity.IDLE in states)
    server.channel.unsubscribe(states.append)
    blocker.cancel()
    assert len(list(queued)) == 5
    assert len(server.generate(prompt="c", max_tokens=1).tokens) == 1


def test_connections_idle_for_65_seconds_are_still_usable(left_idle):
    assert left_idle.result() == (200, ["READY"], 1)


def test_too_long_in_the_queue_is_a_refusal(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--max-queue-time=1s")
    first = running(server)
    assert refusal(lambda: server.generate(prompt="b")).code().name == "RESOURCE_EXHAUSTED"
    first.cancel()


def test_a_reader_may_pause_but_not_for_ever(serve_endless):
    server = serve_endless("--max-unread-bytes=1MiB")
    with server.new_channel(*NARROW) as channel:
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


def test_a_busy_server_answers_probes_in_the_middle_of_a_step(serve_endless):
    server = serve_endless("--max-num-waiting-reqs=1", "--drain-timeout=0s", *ONE_STEP)
    streams = [server.stream(prompt=HUGE)]
    eventually(lambda: server.metric("num_requests_running") == 1)
    streams += [server.stream(prompt="b") for _ in range(2)]
    eventually(lambda: server.outcomes()["rejected"] == 1)
    with closing(server.open_post("/v1/completions", {"prompt": "c" * 10_000_000})):
        for path in ["/health/live", "/health", "/debug/requests"]:
            assert server.get(path)[0] == 200
        assert (serving(server, "liveness"), serving(server, "")) == (True, True)
        assert server.metric("iteration_tokens_count") == 0
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(60)


def test_neither_idleness_nor_a_long_answer_is_stuck(serve_endless):
    server = serve_endless("--step-timeout=2s")
    time.sleep(2.2)
    stream = running(server, logit_bias={97: 100})
    end = time.monotonic() + 2.2
    while time.monotonic() < end:
        next(stream)
    assert server.get("/health/live")[0] == 200
    stream.cancel()


def check_dies_loudly(server, prompt, cause):
    """The process goes a second after the fault, so each probe is lined up beforehand."""
    server.expected_exit = 1
    watch = health_pb2_grpc.HealthStub(server.channel).Watch(
        health_pb2.HealthCheckRequest(service="liveness")
    )
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    with closing(server.open_post("/v1/completions", {"prompt": prompt})) as connection:
        connection.sock.sendall(b"GET /health/live HTTP/1.1\r\n\r\n")
        replies = connection.sock.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert (replies[0][:3], cause in replies[0].decode()) == (b"500", True)
    assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
    assert server.process.wait(60) == 1
    return replies[1][:3]


def test_a_stuck_step_fails_liveness_every_stream_and_the_process(serve_endless):
    server = serve_endless("--step-timeout=2s", *ONE_STEP)
    stream = server.stream(prompt=HUGE)
    assert check_dies_loudly(server, HUGE, "step-timeout") == b"503"
    assert refusal(lambda: list(stream)).code().name == "INTERNAL"


@emulated
def test_a_device_fault_fails_liveness_the_stream_and_the_process(serve):
    env = {"TAKT_EMULATOR_BROKEN_KERNELS": "sample"}
    check_dies_loudly(serve(TINY, "--device=cuda", launcher=EMULATE, env=env), "a", "cuda")


def test_during_the_drain_delay_the_server_is_unready_but_serves(serve):
    server = serve(TINY, "--device=cpu", "--drain-delay=10m")
    server.process.send_signal(signal.SIGTERM)
    server.await_log("unready, but taking")
    assert (server.get("/health/live")[0], server.get("/health")[0]) == (200, 503)
    assert (serving(server, "liveness"), serving(server, "")) == (True, False)
    assert len(server.generate(prompt="a", max_tokens=1).tokens) == 1
    with closing(server.open_post("/v1/completions", {"prompt": "a", "max_tokens": 1})) as served:
        reply = served.getresponse()
        assert (reply.status, reply.headers["Connection"]) == (200, "close")
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(60) == 0


def test_a_stalled_reader_holds_up_neither_other_work_nor_the_exit(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--drain-delay=100ms", "--drain-timeout=3s")
    with server.new_channel(*NARROW) as channel:
        stub = services.InferenceServiceStub(channel)
        stalled = running(server, stub=stub, logprobs=20, max_tokens=200)
        server.await_idle()
        blocker = running(server)
        queued = server.stream(prompt="b", max_tokens=2, ignore_eos=True)
        eventually(lambda: server.metric("num_requests_waiting") == 1)
        server.process.send_signal(signal.SIGTERM)
        server.await_log("draining 2 requests")
        blocker.cancel()
        assert len(list(queued)) == 2
        assert server.process.wait(60) == 0
        refusal(lambda: list(stalled))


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
    server = serve_endless("--drain-timeout=10m", *ONE_STEP)
    stream = server.stream(prompt=HUGE)
    eventually(lambda: server.metric("num_requests_running") == 1)
    assert (server.get("/health/live")[0], serving(server, "")) == (200, True)
    server.process.send_signal(signal.SIGINT)
    server.await_log("draining 1 requests")
    server.process.send_signal(signal.SIGINT)
    assert refusal(lambda: list(stream)).code().name == "UNAVAILABLE"
    assert server.process.wait(60) == 0
    assert "without waiting for the work in flight" in server.log
