"""Runs `takt serve` on free loopback ports, for the benchmarks."""

import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[1] / "build"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GIVE_UP_SECONDS = 300


def fetch(url: str, body: bytes | None = None) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with direct.open(request, timeout=GIVE_UP_SECONDS) as response:
        return str(response.read().decode())


def model_folder(takt: str | Path, model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(subprocess.check_output([takt, "download", model], text=True).strip())


def report(takt: str | Path, *arguments: object) -> dict[str, Any]:
    """The JSON report of `takt bench` or `takt plan`."""
    command = [str(word) for word in (takt, *arguments, "--json=-")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return dict(json.loads(done.stdout))


@dataclass
class Server:
    pid: int
    grpc_url: str
    http_url: str
    log: Path
    ready_seconds: float

    def metric(self, name: str) -> float:
        """The sum of the series of this name, which is given without the prefix."""
        page = fetch(self.http_url + "/metrics")
        values = re.findall(rf"^takt_{name}\{{.*\}} (\S+)$", page, re.MULTILINE)
        if not values:
            sys.exit(f"the server has no metric {name}")
        return sum(map(float, values))

    def await_log(self, text: str, times: int = 1) -> None:
        give_up_at = time.monotonic() + GIVE_UP_SECONDS
        while self.log.read_text().count(text) < times:
            if time.monotonic() > give_up_at:
                sys.exit(f"the server did not log {text!r}:\n{self.log.read_text()}")
            time.sleep(0.01)


@contextmanager
def serving(command: Sequence[str | Path]) -> Iterator[Server]:
    """`command` is `takt serve` with any arguments but the ports."""
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        start = time.monotonic()
        with subprocess.Popen([*command, "--port=0", "--grpc-port=0"], stderr=file) as process:
            try:
                while "ready in" not in log.read_text():
                    if process.poll() is not None or time.monotonic() > start + GIVE_UP_SECONDS:
                        sys.exit(f"the server did not become ready:\n{log.read_text()}")
                    time.sleep(0.005)
                grpc, http = re.findall(r"listening on (\S+) and (\S+)", log.read_text())[0]
                yield Server(process.pid, grpc, http, log, time.monotonic() - start)
            finally:
                process.kill()
