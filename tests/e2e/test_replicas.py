"""Three servers behind a real HAProxy, scraped by a real Prometheus."""

import http.client
import json
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fleet import NAME, balancing, name_server, replicas
from harness import ROOT, eventually, messages, refusal
from monitoring import scraping

import grpc

SEQS = 4
ENDLESS = 100_000


@pytest.fixture(scope="module")
def dns():
    with name_server() as address:
        yield address


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    limits = [f"--max-num-seqs={SEQS}", "--scheduling-policy=fcfs", "--drain-delay=5s"]
    with replicas(folder, "llama-3.1-8b", "--device=sim", *limits) as started:
        yield started


@pytest.fixture
def front(tmp_path, dns, servers):
    with balancing(tmp_path, dns, servers) as balancer:
        yield balancer
        for server in servers:
            server.await_idle()


def over_grpc(front, tokens):
    """Yields each response, and hangs up when closed."""
    stream = front.stream(prompt="a", max_tokens=tokens, ignore_eos=True)
    try:
        yield from stream
    finally:
        stream.cancel()


def over_http(front, tokens):
    """Yields each event, and hangs up when closed."""
    body = {"prompt": "a", "max_tokens": tokens, "ignore_eos": True, "stream": True}
    data = json.dumps(body).encode()
    connection = front.new_connection()
    # The body comes after the headers, as over a real network.
    connection.request("POST", "/v1/completions", headers={"Content-Length": len(data)})
    time.sleep(0.02)
    connection.send(data)
    with closing(connection), connection.getresponse() as reply:
        assert reply.status == 200
        for line in reply:
            if line == b"data: [DONE]\n":
                return
            if line.startswith(b"data: "):
                assert b'"error"' not in line
                yield line
    raise ConnectionError("the stream was cut short")


def finish(front, number, tokens=20):
    if number % 2:
        assert sum(len(response.token_ids) for response in over_grpc(front, tokens)) == tokens
    else:
        assert b'"finish_reason":"length"' in list(over_http(front, tokens))[-1]


def each(servers, name, label=""):
    return [server.metric(name, label) for server in servers]


def fill(front):
    """Endless streams in every place of the fleet. Buffered, they would never begin."""
    streams = [
        over(front, ENDLESS) for over in (over_grpc, over_http) for _ in range(3 * SEQS // 2)
    ]
    for stream in streams:
        next(stream)
    return streams


def test_streams_go_to_the_emptiest_server_and_a_departure_frees_its_place(front, servers):
    streams = fill(front)
    assert each(servers, "num_requests_running") == [SEQS] * 3

    queued_call = front.stream(prompt="b", max_tokens=1)
    with closing(front.open_post("/v1/completions", {"prompt": "b", "max_tokens": 1})):
        eventually(lambda: sum(each(servers, "num_requests_waiting")) == 2)
    queued_call.cancel()
    eventually(lambda: sum(each(servers, "num_requests_waiting")) == 0)

    # Twice, since taking turns would be right once by chance.
    for index in (0, -1, 0, -1):
        streams[index].close()
        eventually(lambda: sum(each(servers, "num_requests_running")) == 3 * SEQS - 1)
        streams[index] = (over_grpc if index == 0 else over_http)(front, ENDLESS)
        next(streams[index])
        assert each(servers, "num_requests_running") == [SEQS] * 3
    for stream in streams:
        stream.close()


def test_refusals_pass_through_and_one_servers_own_pages_do_not(front):
    error = refusal(lambda: front.generate(prompt="a", temperature=-1))
    assert (error.code().name, "temperature" in error.details()) == ("INVALID_ARGUMENT", True)
    assert front.post("/v1/completions", {"prompt": "a", "temperature": -1})[0] == 400
    assert front.stub.GetModelInfo(messages.GetModelInfoRequest()).device == "sim"
    paths = ["/health", "/metrics", "/debug/requests"]
    assert [front.get(path)[0] for path in paths] == [200, 404, 404]
    assert "haproxy_server_status" in front.stats.get("/metrics")[1]


def test_a_rolling_restart_under_load_loses_no_request(front, servers):
    stop = threading.Event()

    def user(number):
        while not stop.is_set():
            finish(front, number, tokens=20 + 10 * number)

    with ThreadPoolExecutor(8) as pool:
        users = [pool.submit(user, number) for number in range(8)]
        try:
            for server in servers:
                eventually(lambda server=server: server.metric("num_requests_running") > 0)
                server.process.terminate()
                assert server.process.wait(120) == 0
                server.start()
                front.await_servers(3)
                eventually(lambda server=server: server.metric("requests_total", "succeeded") > 0)
        finally:
            stop.set()
    assert [user.exception() for user in users] == [None] * 8


def test_a_killed_server_fails_only_its_own_open_streams(front, servers):
    victim, *others = servers
    stop = threading.Event()

    def survives(stream):
        try:
            with closing(stream):
                return any(stop.is_set() for _ in stream)
        except (grpc.RpcError, http.client.HTTPException, ConnectionError):
            return False

    with ThreadPoolExecutor(24) as pool:
        try:
            readers = [pool.submit(survives, stream) for stream in fill(front)]
            assert victim.metric("num_requests_running") == SEQS
            # Those that have had no byte yet move to another server.
            queued = [pool.submit(finish, front, number) for number in range(6)]
            eventually(lambda: each(servers, "num_requests_waiting") == [2, 2, 2])
            victim.process.kill()
            victim.process.wait()
            # HAProxy has yet to notice, and tries the emptiest server first.
            queued += [pool.submit(finish, front, number) for number in range(6)]
            eventually(lambda: sum(reader.done() for reader in readers) >= SEQS)
            eventually(
                lambda: (
                    sum(each(others, "num_requests_waiting")) + sum(q.done() for q in queued) == 12
                )
            )
            assert each(others, "num_requests_running") == [SEQS, SEQS]
        finally:
            stop.set()
            if victim.process.poll() is not None:
                victim.start()
    assert [reader.result() for reader in readers].count(False) == SEQS
    assert [request.exception() for request in queued] == [None] * 12


def test_the_fleets_p95_is_that_of_the_pooled_requests(front, servers, tmp_path):
    def call(number):
        start = time.monotonic()
        stream = over_grpc(front, 10 + number % 50)
        next(stream)
        seen_s = time.monotonic() - start
        return seen_s, list(stream)[-1].timing.ttft_ms / 1000

    with scraping(tmp_path, servers) as prometheus:
        before = sum(each(servers, "time_to_first_token_seconds_count"))
        with ThreadPoolExecutor(40) as pool:
            records = list(pool.map(call, range(200)))
        count = "sum(takt_time_to_first_token_seconds_count)"
        eventually(lambda: prometheus.query(count) == [before + 200])
        (scraped_at,) = prometheus.query("vector(time())")
        rule = "fleet:takt_ttft_seconds:p95"
        (p95,) = eventually(
            lambda: prometheus.query(f"{rule} and timestamp({rule}) > {scraped_at}")
        )

    seen, told = (sorted(times)[math.ceil(0.95 * 200) - 1] for times in zip(*records, strict=True))
    print(f"p95 TTFT: {p95:.3f} s by the rule, {seen:.3f} s by the clients, {told:.3f} s in timing")
    assert p95 == pytest.approx(told, rel=0.25)
    # On a busy machine the clients' own clocks also count their wait for a core.
    assert p95 <= 1.25 * seen


def test_the_round_robin_example_reaches_every_server(dns, servers):
    before = each(servers, "requests_total", "succeeded")
    target = f"dns://{dns}/{NAME}:{servers[0].ports[1]}"
    command = [sys.executable, ROOT / "examples/round_robin_client.py", target, "--calls=30"]
    subprocess.run(command, check=True, timeout=120, capture_output=True)
    for server in servers:
        server.await_idle()
    after = each(servers, "requests_total", "succeeded")
    served = [now - then for now, then in zip(after, before, strict=True)]
    assert (sum(served), all(served)) == (30, True)
