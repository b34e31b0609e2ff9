"""An OpenAI-compatible server that sends what a test tells it to, when it tells it to."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# An HTTP status, or the events of a stream with their milliseconds. None drops the connection.
Reply = int | list[tuple[int, Any]]

DONE = "[DONE]"


def text(content: str, **more: Any) -> dict[str, Any]:
    return {"choices": [{"index": 0, "text": content, **more}]}


def tokens_at(*times: int) -> list[tuple[int, Any]]:
    tokens: list[tuple[int, Any]] = [(ms, text(" a")) for ms in times]
    return [*tokens, (times[-1], text("", finish_reason="length")), (times[-1], DONE)]


class Scripted(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, script: Callable[[int], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[dict[str, Any]] = []
        self.lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Scripted

    def log_message(self, *_: Any) -> None:
        pass

    def reply(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self) -> None:
        self.reply(200, {"data": [{"id": "<script>alert(1)</script>"}]})

    def do_POST(self) -> None:
        began = time.monotonic()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            number = len(self.server.requests)
            self.server.requests.append(body | {"path": self.path})
        reply = self.server.script(number)
        if isinstance(reply, int):
            self.reply(reply, {"error": {"message": "<img src=x>\x1b[2J"}})
            return
        self.close_connection = True
        with suppress(ConnectionError):
            self.stream(began, reply)

    def stream(self, began: float, events: list[tuple[int, Any]]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        for ms, event in events:
            time.sleep(max(0, began + ms / 1000 - time.monotonic()))
            if event is None:
                return
            data = f"data: {event if event == DONE else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


@contextmanager
def scripted(script: Callable[[int], Reply]) -> Iterator[Scripted]:
    """`script` gives the reply to each request, numbered from 0."""
    with Scripted(script) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
