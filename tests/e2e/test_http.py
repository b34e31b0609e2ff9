"""Bad bodies, connections, cancels and overload on the HTTP port."""

import json
import signal
import socket
import struct
from contextlib import closing

import pytest
from harness import ENDLESS, TINY, eventually, read_events

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
NOT_TOKENS = [-1, 512, 2**32 + 1, 2**64 + 1, 1.5]

BAD_FIELDS = [
    *[("prompt", {"prompt": value}) for value in [None, 5, [], [[]], [1, "a"], ["a"] * 257, {}]],
    *[("prompt ", {"prompt": [5, token]}) for token in NOT_TOKENS],
    *[("stop_token_ids", {"stop_token_ids": [token]}) for token in NOT_TOKENS],
    *[("logit_bias", {"logit_bias": {str(token): 1}}) for token in [*NOT_TOKENS, "", "a"]],
    *[(name, {name: 2**64}) for name in ["seed", "n", "logprobs", "max_tokens", "top_k"]],
    *[(name, {name: "1"}) for name in ["temperature", "stream", "stream_options", "logit_bias"]],
    ("seed", {"seed": 2**63}),
    ("n", {"n": 2**62}),
    ("max_tokens", {"max_tokens": 2**31 - 1}),
    ("max_tokens", {"max_tokens": 0}),
    ("stop[1]", {"stop": ["a", 1]}),
    ("response_format", {"response_format": {"type": "json_object"}}),
    ("best_of", {"best_of": 2}),
    ("priority", {"priority": 2**32 + 1}),
    ("skip_special_tokens", {"skip_special_tokens": False}),
    ("bad_words", {"bad_words": ["a"]}),
    ("max-num-waiting-reqs", {"prompt": ["a"] * 200, "n": 8}),
    ("stop has 65", {"prompt": ["a", "b"], "stop": ["x"] * 65}),
    ("suffix", {"suffix": "x"}),
    ("guided_json", {"guided_json": {}}),
]
BAD_CHATS = [
    ("messages is required", {"messages": None}),
    ("messages[0] must be an object", {"messages": ["Hello"]}),
    ("messages[0].content is required", {"messages": [{"role": "user"}]}),
    ("content[0].type", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
    ("tool_choice", {"tool_choice": {"type": "function", "function": {"name": "f"}}}),
    ("strict", {"tools": [{"function": {"name": "f", "strict": True}}]}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
    ("echo", {"echo": True}),
]
BAD_BODIES = [
    ("not valid JSON", b""),
    ("not valid JSON", b'{"prompt": "a"} x'),
    ("not valid JSON", b'{"prompt": "\xff"}'),
    ("not valid JSON", b'{"prompt": "\\ud800"}'),
    ("not valid JSON", b'{"prompt": "a", "temperature": NaN}'),
    ("NUL", b'{"prompt": "a"}\0 x'),
    ("too large", b'{"prompt": "a", "temperature": 1e999}'),
    ("must be an object", b"[]"),
    ("deep", b'{"prompt": "a", "ignored": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"),
    ("values", b'{"prompt": [' + b"1," * 2_200_000 + b"1]}"),
]


def connect(server):
    host, port = server.http_address.split(":")
    return socket.create_connection((host, int(port)), timeout=120)


def request_bytes(body, version="1.1", headers=""):
    text = json.dumps(body)
    head = f"POST {COMPLETIONS} HTTP/{version}\r\n{headers}Content-Length: {len(text)}\r\n\r\n"
    return (head + text).encode()


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_bad_requests_are_named_and_counted(puppet):
    cases = [
        *[(COMPLETIONS, cause, {"prompt": "2", "stream": True} | f) for cause, f in BAD_FIELDS],
        *[(CHAT, cause, {"messages": HELLO} | fields) for cause, fields in BAD_CHATS],
        *[(COMPLETIONS, cause, body) for cause, body in BAD_BODIES],
    ]
    before = puppet.outcomes()["invalid"]
    for path, cause, body in cases:
        status, reply = puppet.post(path, body)
        assert (status, reply["error"]["type"]) == (400, "invalid_request_error"), cause
        assert cause in reply["error"]["message"]
    assert puppet.outcomes()["invalid"] == before + len(cases)


def test_harmless_spellings_are_taken(puppet):
    body = {
        "prompt": "2",
        "max_tokens": 1.0,
        "top_k": 2**31,
        "seed": -1,
        "stop": "zz",
        "suffix": "",
    }
    body |= {"response_format": {"type": "text"}, "best_of": 1, "user": "u", "logit_bias": {}}
    assert puppet.post(COMPLETIONS, body)[1]["choices"][0]["text"] == "ok"
    wide = {"prompt": "2", "ignored": {str(i): i for i in range(200_000)}}
    assert puppet.post(COMPLETIONS, wide)[0] == 200
    repeated = b'\xef\xbb\xbf{"prompt": "1", "prompt": "2", "max_tokens": 1}'
    assert puppet.post(COMPLETIONS, repeated)[1]["choices"][0]["text"] == "ok"


def test_an_oversized_body_gets_413(serve):
    server = serve(TINY, "--device=cpu", "--max-request-bytes=64KiB")
    status, reply = server.post(COMPLETIONS, {"prompt": "a" * 5_000_000})
    assert status == 413
    assert "65536 bytes (max-request-bytes)" in reply["error"]["message"]
    with connect(server) as connection:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        connection.sendall((b"8000\r\n" + b" " * 0x8000 + b"\r\n") * 3)
        assert read_to_end(connection).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /no\xffwhere HTTP/1.1\r\n\r\n", b"404"),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", b"405"),
        (b"GET /health?full=1 HTTP/1.1\r\n\r\n", b"200"),
        (b"GET /health HTTP/1.1\r\nX: " + b"x" * 40_000 + b"\r\n\r\n", b"400"),
        (b"\x00\x01 nonsense\r\n\r\n", b"400"),
    ],
    ids=range(5),
)
def test_other_requests_get_a_status(puppet, sent, status):
    with connect(puppet) as connection:
        connection.sendall(sent)
        assert connection.recv(4096).split()[1] == status


def test_pipelining_100_continue_and_http_1_0(puppet):
    with connect(puppet) as connection:
        first = request_bytes({"prompt": "1", "stream": True})
        last = request_bytes({"prompt": "2"}, headers="Connection: close\r\n")
        connection.sendall(first + b"HEAD /metrics HTTP/1.1\r\n\r\n" + last)
        replies = read_to_end(connection).split(b"HTTP/1.1 200 OK")[1:]
    assert replies[0].endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")
    assert replies[1].endswith(b"\r\n\r\n")
    assert b"ok END! more" in replies[2]

    with connect(puppet) as connection:
        sent = request_bytes({"prompt": "2"}, headers="Expect: 100-continue\r\n")
        connection.sendall(sent[: sent.index(b"{")])
        assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(sent[sent.index(b"{") :])
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")

    with connect(puppet) as connection:
        connection.sendall(request_bytes({"prompt": "2", "stream": True}, version="1.0"))
        body = read_to_end(connection).split(b"\r\n\r\n", 1)[1]
    assert body.startswith(b"data: {")
    assert body.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reset", [False, True])
def test_closing_frees_a_request_running_or_queued(serve_endless, stream, reset):
    server = serve_endless("--max-num-seqs=1")
    with connect(server) as running, connect(server) as queued:
        for connection, gauge in [(running, "running"), (queued, "waiting")]:
            connection.sendall(request_bytes(ENDLESS | {"stream": stream}))
            eventually(lambda gauge=gauge: server.metric(f"num_requests_{gauge}") == 1)
            if reset:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        queued.close()
        eventually(lambda: server.metric("num_requests_waiting") == 0)
    server.await_idle()
    assert server.outcomes()["cancelled"] == 2
    assert server.metric("request_queue_time_seconds_count") == 1


@pytest.mark.parametrize(
    "early", [b"", b"GET /health HTTP/1.1\r\n\r\n"], ids=["alone", "pipelined"]
)
def test_closing_frees_a_request_in_prefill(serve_endless, early):
    server = serve_endless()
    with connect(server) as connection:
        connection.sendall(request_bytes({"prompt": "a" * 400_000}))
        eventually(lambda: server.metric("num_requests_running") == 1)
        connection.sendall(early)
    server.await_idle()
    assert (server.outcomes()["cancelled"], server.metric("prompt_tokens_total")) == (1, 0)


def test_ttft_is_the_same_sum_on_every_endpoint(puppet):
    before = puppet.metric("time_to_first_token_seconds_sum")
    wire = puppet.generate(prompt="2").last.timing
    keys = ["ttft_ms", "tokenize_ms", "queue_ms", "prefill_ms"]
    timings = [{key: getattr(wire, key) for key in keys}]
    for path, body in [(COMPLETIONS, {"prompt": "2"}), (CHAT, {"messages": HELLO})]:
        timings += [puppet.post(path, body)[1]["timing"], puppet.events(path, body)[-1]["timing"]]
    for timing in timings:
        assert timing["ttft_ms"] == pytest.approx(sum(timing[key] for key in keys[1:]), abs=0.01)
    counted = 1000 * (puppet.metric("time_to_first_token_seconds_sum") - before)
    assert counted == pytest.approx(sum(timing["ttft_ms"] for timing in timings), abs=0.01)


def test_overload_gets_429_and_a_long_wait_gets_comments(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--max-num-waiting-reqs=1", "--drain-timeout=0s")
    blocker = server.stream(**ENDLESS)
    next(blocker)
    with closing(server.open_post(COMPLETIONS, {"prompt": "b", "stream": True})) as waiting:
        eventually(lambda: server.metric("num_requests_waiting") == 1)
        with closing(server.open_post(COMPLETIONS, {"prompt": "c", "stream": True})) as refused:
            reply = refused.getresponse()
            assert (reply.status, int(reply.headers["Retry-After"]) >= 1) == (429, True)
        reply = waiting.getresponse()
        assert reply.readline() == b": keep-alive\n"
        # The headers are out, so the failure has to be an event.
        server.process.send_signal(signal.SIGTERM)
        assert [event["error"]["type"] for event in read_events(reply)] == ["server_error"]
    assert server.process.wait(60) == 0


def test_a_reader_that_pauses_gets_every_token(serve_endless):
    server = serve_endless("--max-unread-bytes=64MiB")
    body = ENDLESS | {"stream": True, "logprobs": 20, "n": 16, "max_tokens": 500}
    with closing(server.open_post(COMPLETIONS, body)) as paused:
        eventually(lambda: server.outcomes()["succeeded"] == 1)
        events = read_events(paused.getresponse())
    assert sum(len(event["choices"][0]["logprobs"]["tokens"]) for event in events) == 16 * 500


def test_a_reader_that_stalls_is_cut_off(serve_endless):
    server = serve_endless("--max-unread-bytes=256KiB")
    body = ENDLESS | {"stream": True, "logprobs": 20, "n": 16}
    with closing(server.open_post(COMPLETIONS, body)) as stalled:
        eventually(lambda: server.outcomes()["cancelled"] == 1)
        assert "max-unread-bytes" in read_events(stalled.getresponse())[-1]["error"]["message"]


def test_draining_waits_for_http_requests(serve_endless):
    server = serve_endless("--max-num-seqs=1", "--drain-timeout=10m")
    blocker = server.stream(**ENDLESS)
    next(blocker)
    with closing(server.open_post(COMPLETIONS, {"prompt": "b", "max_tokens": 3000})) as queued:
        eventually(lambda: server.metric("num_requests_waiting") == 1)
        server.process.send_signal(signal.SIGTERM)
        server.await_log(r"draining \d+ requests")
        with closing(server.open_post(COMPLETIONS, {"prompt": "c"})) as refused:
            reply = refused.getresponse()
            assert (reply.status, reply.headers["Connection"]) == (503, "close")
        blocker.cancel()
        assert queued.getresponse().status == 200
    assert server.process.wait(60) == 0


def test_connections_past_the_limit_are_refused_but_probes_are_not(serve):
    server = serve(TINY, "--device=cpu", "--max-connections=2")
    with connect(server), connect(server):
        status, reply = server.post(COMPLETIONS, {"prompt": "a"})
        assert (status, "max-connections" in reply["error"]["message"]) == (429, True)
        assert server.get("/health/live")[0] == 200
        assert server.outcomes()["rejected"] == 1
    eventually(lambda: server.get("/v1/models")[0] == 200)
