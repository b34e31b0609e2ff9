"""Everything in docker/ that reads metrics finds them, in a Prometheus scraping a loaded server."""

import itertools
import json
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor
from string import Template

import yaml
from harness import eventually
from monitoring import DOCKER, scraping

DASHBOARD = json.loads((DOCKER / "grafana/takt.json").read_text())
VARIABLES = {"job": "takt", "model": "m", "__rate_interval": "5m", "__range": "1h"}


def queries():
    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    assert all(panel["targets"] for panel in panels)
    found = [target["expr"] for panel in panels for target in panel["targets"]]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            found.append(f"{series} unless on ({label}) vector(0)")  # those that have the label
    scaler = yaml.safe_load((DOCKER / "kubernetes/autoscaling.yaml").read_text())
    found += [trigger["metadata"]["query"] for trigger in scaler["spec"]["triggers"]]
    found += re.findall(r"- record: (\S+)", (DOCKER / "prometheus/recording.yml").read_text())
    return [Template(query).substitute(VARIABLES) for query in found]


def load(server, round_number):
    """More users than places, some of whom leave."""

    def user(number):
        ids = [7] * 128 + [round_number % 256, number]
        stream = server.stream(ids=ids, max_tokens=400 if number % 4 == 0 else 8, ignore_eos=True)
        list(itertools.islice(stream, 8))
        if number % 4 == 0:
            stream.cancel()
        else:
            assert list(stream) == []

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(user, range(12)))


def test_every_query_returns_data_and_every_series_named_exists(serve, tmp_path):
    # The mean gap misses its target, and under fcfs that refuses nobody.
    targets = [
        "--ttft-target=1m",
        "--itl-target=1m",
        "--tpot-target=1ms",
        "--scheduling-policy=fcfs",
    ]
    arguments = ["--device=sim", "--served-model-name=m", "--max-num-seqs=4", *targets]
    server = serve("llama-3.1-8b", *arguments)
    with scraping(tmp_path, [server]) as prometheus:
        empty, end = queries(), time.monotonic() + 120
        for round_number in itertools.count():
            load(server, round_number)
            empty = [q for q in empty if not any(map(math.isfinite, prometheus.query(q)))]
            if not empty or time.monotonic() > end:
                break
        assert empty == []

        def health():
            groups = prometheus.get("rules")["groups"]
            return {rule["health"] for group in groups for rule in group["rules"]}

        eventually(lambda: "unknown" not in health())
        assert health() == {"ok"}
        # A healthy server gives an alert no data, so those are checked by name.
        files = [DOCKER / "prometheus/alerts.yml", DOCKER / "kubernetes/gateway.yaml"]
        names = {
            name for file in files for name in re.findall(r"(?<![\w:])takt_\w+", file.read_text())
        }
        assert "takt_kv_cache_usage_perc" in names
        assert [name for name in names if not prometheus.query(name)] == []
        # A server that has never reloaded is not behind its file.
        assert prometheus.query("takt_config_last_reload_successful") == [1]
