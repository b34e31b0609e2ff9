"""W3C trace context in, and OTLP spans out to a mock collector."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from harness import TINY, eventually, refusal

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.called.set()
        self.server.awake.wait()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.posts.append((self.path, self.headers, body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.flag = f"--otlp-traces-endpoint=http://127.0.0.1:{self.server_port}"
        self.posts, self.statuses = [], []
        self.called, self.awake = threading.Event(), threading.Event()
        self.awake.set()

    def spans(self):
        resources = [body["resourceSpans"][0] for _, _, body in self.posts]
        return [span for resource in resources for span in resource["scopeSpans"][0]["spans"]]

    def root(self, request_id):
        """Waits for it."""

        def probe():
            found = [s for s in self.spans() if values(s).get("gen_ai.response.id") == request_id]
            return found and found[0]

        return eventually(probe)


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()


def values(holder):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in holder["attributes"]}


def period(span):
    return int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])


def traced(server, request_id, header):
    fields = {"prompt": "secret", "max_tokens": 4, "ignore_eos": True, "request_id": request_id}
    return server.generate(**fields, metadata=[("traceparent", header)])


def test_spans_join_the_callers_trace(collector, serve):
    environment = {"OTEL_SERVICE_NAME": "llm", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b, x-n=1"}
    server = serve(TINY, "--device=cpu", collector.flag, env=environment)
    timing = traced(server, "over-grpc", f"00-{TRACE}-{PARENT}-01").last.timing
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "x-request-id": "over-http"}
    assert server.post("/v1/completions", {"prompt": "secret", "max_tokens": 2}, headers)[0] == 200
    for request_id in ("over-grpc", "over-http"):
        root = collector.root(request_id)
        assert (root["traceId"], root["parentSpanId"], root["kind"]) == (TRACE, PARENT, 2)

    root = collector.root("over-grpc")
    begin, end = period(root)
    assert (end - begin) / 1e6 == pytest.approx(timing.e2e_ms, abs=1e-9)
    assert values(root)["gen_ai.usage.output_tokens"] == "4"
    assert values(root)["takt.parts.decode_ms"] == timing.parts.decode_ms
    phases = [span for span in collector.spans() if span["parentSpanId"] == root["spanId"]]
    assert [span["name"] for span in phases] == ["tokenize", "queue", "prefill", "decode"]
    assert (period(phases[0])[0], period(phases[-1])[1]) == (begin, end)
    assert all(period(one)[1] == period(other)[0] for one, other in pairwise(phases))
    assert len({span["spanId"] for span in collector.spans()}) == len(collector.spans())

    path, headers, body = collector.posts[0]
    assert (path, headers["Content-Type"]) == ("/v1/traces", "application/json")
    assert (headers["x-team"], headers["x-n"]) == ("a b", "1")
    assert values(body["resourceSpans"][0]["resource"])["service.name"] == "llm"
    assert "secret" not in str(collector.posts)


def test_the_caller_decides_on_sampling_and_a_bad_header_starts_a_trace(collector, serve):
    server = serve(TINY, "--device=cpu", collector.flag)
    traced(server, "unsampled", f"00-{TRACE}-{PARENT}-00")
    traced(server, "garbled", f"00-{TRACE}-{'0' * 16}-01")
    refusal(lambda: server.generate(prompt="a", temperature=-1, request_id="invalid"))
    assert values(collector.root("invalid"))["takt.outcome"] == "invalid"
    assert collector.root("garbled")["parentSpanId"] == ""
    assert TRACE not in {span["traceId"] for span in collector.spans()}


def test_a_failing_collector_is_retried_or_its_spans_are_counted(collector, serve):
    server = serve(TINY, "--device=cpu", collector.flag)
    collector.statuses = [503, 200, 400]
    traced(server, "retried", "none")
    collector.root("retried")
    assert server.metric("spans_dropped_total") == 0
    traced(server, "refused", "none")
    eventually(lambda: server.metric("spans_dropped_total") == 5)
    server.await_log("cannot send spans: HTTP status 400")


def test_a_silent_collector_holds_up_no_request_and_no_shutdown(collector, serve):
    server = serve(TINY, "--device=cpu", collector.flag)
    collector.awake.clear()
    traced(server, "first", "none")
    assert collector.called.wait(120)
    for _ in range(20):
        assert len(traced(server, "later", "none").tokens) == 4
    server.process.terminate()
    assert server.process.wait(120) == 0
    assert not collector.posts
