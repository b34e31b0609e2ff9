#!/usr/bin/env python3
"""Overloads a server for a long time, and checks that it loses no request, block or memory.

It starts the server on loopback, measures its capacity, and then sends a multiple of that over gRPC
and HTTP, with cancels, deadlines and bad input among the requests, while it edits the config file.
Needs grpcio and grpcio-tools. Exits 1 if a check fails.
"""

import argparse
import asyncio
import json
import os
import random
import re
import signal
import socket
import struct
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_server import BUILD, Server, fetch, serving

import grpc

sys.path.append(str(Path(__file__).resolve().parents[1] / "proto"))
messages, services = grpc.protos_and_services("takt/v1/inference.proto")

# Slow enough for this client to overload. At 256 KiB a token, the pool's 1,024 tokens are too few
# for a full batch.
SIMULATED = ["qwen3-32b", "--device=sim", "--block-size=16", "--kv-cache-memory-bytes=256MiB"]
SEQS = 16
# Settings for the config file. The queue is short, so that overload means refusals at once.
LIMITS = {"max-num-seqs": SEQS, "max-num-waiting-reqs": 2 * SEQS, "max-queue-time": "5m"}
MAX_OPEN_REQUESTS = 500
PATIENCE_S = 300
OUTCOMES = ["succeeded", "invalid", "rejected", "timed_out", "cancelled", "failed"]
KINDS = {"plain": 75, "cancel": 10, "deadline": 10, "bad": 5}
# How a client may see each kind end.
EXPECTED = {
    "plain": {"succeeded", "rejected"},
    "cancel": {"succeeded", "rejected", "cancelled"},
    "deadline": {"succeeded", "rejected", "timed_out"},
    "bad": {"invalid"},
}
BAD_FIELDS: list[dict[str, Any]] = [
    {"temperature": -1},
    {"top_p": 2},
    {"n": 2**31 - 1},
    {"stop_token_ids": [-1]},
    {"model": "another"},
]
GRPC_ENDS = {
    "INVALID_ARGUMENT": "invalid",
    "NOT_FOUND": "invalid",
    "RESOURCE_EXHAUSTED": "rejected",
    "DEADLINE_EXCEEDED": "timed_out",
}
HTTP_ENDS = {b"400": "invalid", b"404": "invalid", b"429": "rejected"}


def write_config(path: Path, changes: dict[str, Any]) -> None:
    draft = path.with_suffix(".new")
    draft.write_text("".join(f"{key}: {value}\n" for key, value in (LIMITS | changes).items()))
    draft.replace(path)


def scrape(server: Server) -> dict[str, float]:
    """Keyed by name and first label's value, as in "requests_total failed"."""
    series = r'^takt_(\w+)(?<!_bucket)\{model_name="[^"]*"(?:,\w+="([^"]*)")?.*\} (\S+)$'
    found = re.findall(series, fetch(server.http_url + "/metrics"), re.MULTILINE)
    return {f"{name} {label}".strip(): float(value) for name, label, value in found}


def resident_mib(server: Server) -> float:
    pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def exit_status(server: Server) -> int | None:
    """None while it runs. The process is left for serving() to reap."""
    ended = os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return ended.si_status if ended else None


@dataclass
class Request:
    ids: list[int]
    fields: dict[str, Any]
    over_http: bool = False
    cancel_after_s: float | None = None
    deadline_s: float = PATIENCE_S
    reset: bool = False  # leave by RST, not by FIN


def draw(rng: random.Random, kind: str, latency_s: float) -> Request:
    # Half of the prompts start in one of eight ways, so that blocks are shared and evicted.
    shared = [rng.randrange(1, 9)] * rng.choice([0, 64])
    # A few long answers outgrow the pool.
    max_tokens = 96 if rng.random() < 0.05 else rng.randint(1, 12)
    request = Request(
        ids=shared + list(rng.randbytes(rng.randint(1, 96))),
        fields={"max_tokens": max_tokens, "ignore_eos": True},
        over_http=kind != "deadline" and rng.random() < 0.5,
    )
    if kind == "cancel":
        request.cancel_after_s, request.reset = rng.uniform(0, latency_s), rng.random() < 0.5
    elif kind == "deadline":
        request.deadline_s = rng.uniform(0, latency_s)
    elif kind == "bad":
        request.fields |= rng.choice(BAD_FIELDS)
    return request


class Client:
    def __init__(self, server: Server, channel: grpc.aio.Channel) -> None:
        self.http_port = int(server.http_url.rpartition(":")[2])
        self.stub = services.InferenceServiceStub(channel)

    async def send(self, request: Request) -> str:
        """Returns the outcome as the client sees it, or else what went wrong."""
        try:
            async with asyncio.timeout(request.cancel_after_s or 2 * PATIENCE_S):
                return await (self.post if request.over_http else self.call)(request)
        except TimeoutError:
            return "cancelled"
        except OSError as error:
            return repr(error)

    async def call(self, request: Request) -> str:
        message = messages.GenerateRequest(prompt_token_ids={"ids": request.ids}, **request.fields)
        stream = self.stub.Generate(message, timeout=request.deadline_s)
        try:
            tokens = sum([len(response.token_ids) async for response in stream])
        except grpc.aio.AioRpcError as error:
            return GRPC_ENDS.get(error.code().name, f"{error.code().name} {error.details()}")
        finally:
            stream.cancel()
        return "succeeded" if tokens == request.fields["max_tokens"] else "tokens lost or repeated"

    async def post(self, request: Request) -> str:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        body = json.dumps({"prompt": request.ids, **request.fields, **options})
        head = "POST /v1/completions HTTP/1.1\r\nHost: takt\r\nConnection: close\r\n"
        reader, writer = await asyncio.open_connection("127.0.0.1", self.http_port)
        with closing(writer):
            if request.reset:
                linger = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                writer.get_extra_info("socket").setsockopt(*linger)
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            reply = await reader.read()
        if reply[9:12] != b"200":
            return HTTP_ENDS.get(reply[9:12], repr(reply[:40]))
        usage = b'"completion_tokens":%d,' % request.fields["max_tokens"]
        return "succeeded" if usage in reply and b"data: [DONE]" in reply else "stream cut short"


class Soak:
    def __init__(self, server: Server, client: Client, seed: int) -> None:
        self.server, self.client, self.rng = server, client, random.Random(seed)
        self.seen: Counter[str] = Counter()
        self.unexpected: Counter[str] = Counter()
        self.memory_mib: list[float] = []

    async def send(self, kind: str, request: Request) -> str:
        end = await self.client.send(request)
        self.seen[end] += 1
        if end not in EXPECTED[kind]:
            self.unexpected[f"{kind}: {end}"] += 1
        return end

    async def measure_capacity(self, requests: int) -> float:
        """Requests a second in a closed loop that keeps the batch full."""
        todo = [draw(self.rng, "plain", 0) for _ in range(requests)]

        async def user() -> None:
            while todo:
                await self.send("plain", todo.pop())

        start = time.monotonic()
        await asyncio.gather(*(user() for _ in range(2 * SEQS)))
        return self.seen["succeeded"] / (time.monotonic() - start)

    async def overload(self, requests: int, rate: float, capacity: float) -> float:
        """Poisson arrivals. Returns the rate that the client kept up."""
        # A full queue and a full batch, by Little's law.
        latency_s = 3 * SEQS / capacity
        slots = asyncio.Semaphore(MAX_OPEN_REQUESTS)
        start = due = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for index in range(requests):
                due += self.rng.expovariate(rate)
                if (early_s := due - time.monotonic()) > 0:
                    await asyncio.sleep(early_s)
                await slots.acquire()
                if exit_status(self.server) is not None:
                    break
                (kind,) = self.rng.choices(list(KINDS), list(KINDS.values()))
                task = tasks.create_task(self.send(kind, draw(self.rng, kind, latency_s)))
                task.add_done_callback(lambda _: slots.release())
                if index % (requests // 100) == 0:
                    self.memory_mib.append(resident_mib(self.server))
            return requests / (time.monotonic() - start)

    async def keep_editing(self, config: Path) -> None:
        """Every third edit is a bad one, and every other comes with SIGHUP."""
        edits = 0
        while True:
            changes = {
                "max-num-seqs": "many" if edits % 3 == 1 else self.rng.randint(SEQS // 2, SEQS),
                "max-num-batched-tokens": self.rng.choice([64, 256, 512]),
                "scheduling-policy": self.rng.choice(["targets", "fcfs"]),
            }
            before = await self.reloads()
            write_config(config, changes)
            if edits % 2 == 0:
                os.kill(self.server.pid, signal.SIGHUP)
            while await self.reloads() == before:
                await asyncio.sleep(0.25)
            edits += 1

    async def reloads(self) -> float:
        metrics = await asyncio.to_thread(scrape, self.server)
        return sum(value for key, value in metrics.items() if key.startswith("config_reloads"))

    async def fill_the_pool(self) -> str:
        """The context is the pool's size, so one block short would leave this request waiting."""
        info = await self.client.stub.GetModelInfo(messages.GetModelInfoRequest())
        ids = list(self.rng.randbytes(info.max_model_len - 1))
        return await self.send("plain", Request(ids, {"max_tokens": 1, "ignore_eos": True}))


def wait_for(condition: Callable[[], bool]) -> None:
    end = time.monotonic() + 60
    while not condition() and time.monotonic() < end:
        time.sleep(0.1)


def open_requests(metrics: dict[str, float]) -> float:
    ended = sum(metrics[f"requests_total {outcome}"] for outcome in OUTCOMES)
    return metrics["requests_received_total"] - ended


def held(metrics: dict[str, float]) -> list[float]:
    gauges = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
    return [metrics[gauge] for gauge in gauges]


def judge(soak: Soak, metrics: dict[str, float], max_growth_mib: float) -> dict[str, bool]:
    counted = {outcome: int(metrics[f"requests_total {outcome}"]) for outcome in OUTCOMES}
    seen, memory = soak.seen, soak.memory_mib
    # A client that gives up cannot know how far its request got, or whether it arrived.
    unknown = seen["cancelled"] + seen["timed_out"]
    agreed = all(0 <= counted[end] - seen[end] <= unknown for end in ("succeeded", "rejected"))
    agreed &= counted["invalid"] == seen["invalid"]
    agreed &= 0 <= seen.total() - sum(counted.values()) <= unknown
    applied, refused = (metrics[f"config_reloads_total {key}"] for key in ("applied", "rejected"))
    # Bounded records and the allocator's pools fill in the first half.
    early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])

    print(f"{'':10}{'client':>8}{'server':>8}")
    for outcome in OUTCOMES:
        print(f"{outcome:10}{seen[outcome]:8}{counted[outcome]:8}")
    print(f"{'requests':10}{seen.total():8}{metrics['requests_received_total']:8.0f}")
    print(f"reloads: {applied:.0f} applied, {refused:.0f} refused")
    print(f"preemptions: {metrics['num_preemptions_total']:.0f}")
    print(f"peak resident memory: {early:.1f} MiB in the first half, {late:.1f} in the second")
    for what, count in soak.unexpected.most_common(10):
        print(f"unexpected, {count} times: {what}")
    return {
        "outcomes sum to requests": open_requests(metrics) == 0,
        "client and server agree": agreed,
        "no request failed": counted["failed"] == 0 and not soak.unexpected,
        "every other outcome occurred": all(counted[outcome] for outcome in OUTCOMES[:-1]),
        "edits were applied and refused": applied > 0 and refused > 0,
        "nothing runs, waits or holds a block": not any(held(metrics)),
        "memory is flat": late - early <= max_growth_mib,
    }


async def run(server: Server, config: Path, args: argparse.Namespace) -> dict[str, bool]:
    address, options = server.grpc_url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(address, options) as channel:
        soak = Soak(server, Client(server, channel), args.seed)
        capacity = await soak.measure_capacity(min(args.requests // 5, 2000))
        if capacity == 0:
            sys.exit(f"no request succeeded: {dict(soak.seen)}")
        print(f"capacity: {capacity:.0f} requests/s", flush=True)
        editor = asyncio.create_task(soak.keep_editing(config))
        rate = await soak.overload(args.requests, args.overload * capacity, capacity)
        editor.cancel()
        if exit_status(server) is not None:
            print(server.log.read_text()[-4000:], file=sys.stderr)
            return {"the server stays up": False}
        print(
            f"sent {args.requests} at {rate:.0f} requests/s, {rate / capacity:.2f} times capacity"
        )
        await asyncio.to_thread(wait_for, lambda: open_requests(scrape(server)) == 0)
        filled = await soak.fill_the_pool()
    wait_for(lambda: not open_requests(now := scrape(server)) and not any(held(now)))
    checks = judge(soak, scrape(server), args.max_growth_mib)
    if not args.allow_lag:
        checks["the client kept up its rate"] = rate >= 0.9 * args.overload * capacity
    checks["a prompt as large as the pool runs"] = filled == "succeeded"
    os.kill(server.pid, signal.SIGTERM)
    wait_for(lambda: exit_status(server) is not None)
    checks["SIGTERM exits 0"] = exit_status(server) == 0
    return checks


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--takt", default=str(BUILD / "takt"), help="the program")
    parser.add_argument("--requests", type=int, default=100_000, help="at least 500")
    parser.add_argument("--overload", type=float, default=3, help="the rate over the capacity")
    parser.add_argument(
        "--max-growth-mib", type=float, default=2, help="of peak memory, between the two halves"
    )
    parser.add_argument(
        "--allow-lag", action="store_true", help="pass even if a busy machine slows the client"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the requests and the edits")
    parser.add_argument(
        "serve",
        nargs="*",
        help="after --, serve's arguments, in place of a simulated model. The KV pool should be "
        "smaller than the model's context",
    )
    args = parser.parse_args()
    if args.requests < 500 or not args.overload > 0:
        parser.error("--requests must be at least 500, and --overload above 0")
    if not os.access(args.takt, os.X_OK):
        parser.error(f"cannot run {args.takt}: build it with scripts/build, or give --takt")

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "takt.yaml"
        write_config(config, {})
        with serving(
            [args.takt, "serve", *(args.serve or SIMULATED), "--config", config]
        ) as server:
            checks = asyncio.run(run(server, config, args))
    for check, passed in checks.items():
        print(f"{'ok' if passed else 'FAILED':8}{check}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
