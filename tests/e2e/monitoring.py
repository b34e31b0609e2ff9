"""A real Prometheus with the rules of docker/."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

import yaml
from harness import ROOT, eventually, program

DOCKER = ROOT / "docker"


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=60) as reply:
            return json.load(reply)["data"]

    def query(self, expression):
        return [float(row["value"][1]) for row in self.get("query", query=expression)["result"]]


@contextmanager
def scraping(folder, servers):
    """Yields once every server has been scraped."""
    config = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())
    targets = [server.http_address for server in servers]
    static = {"targets": targets, "labels": {"namespace": "takt"}}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DOCKER / "prometheus" / name) for name in config["rule_files"]],
        "scrape_configs": [{"job_name": "takt", "static_configs": [static]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [
        program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/prometheus-data",
        "--web.listen-address=127.0.0.1:0",
    ]
    log_path = folder / "prometheus.log"
    with log_path.open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            eventually(lambda: "ready to receive web requests" in log_path.read_text())
            listening = r'"Listening on" address=(\S+)'
            prometheus = Prometheus(
                eventually(lambda: re.search(listening, log_path.read_text()))[1]
            )
            eventually(lambda: prometheus.query("sum(up)") == [len(servers)])
            yield prometheus
        finally:
            process.kill()
