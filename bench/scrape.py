#!/usr/bin/env python3
"""Measures what a scrape of /metrics costs a running, idle server. See docs/metrics.md.

Exits 1 if a scrape every 50 ms would take over 2% of a core.
"""

import argparse
import http.client
import re
import statistics
import sys
import time

INTERVAL_SECONDS = 0.05
CORE_SHARE_LIMIT = 0.02


def scrape(connection: http.client.HTTPConnection) -> bytes:
    connection.request("GET", "/metrics")
    return connection.getresponse().read()


def cpu_seconds(page: bytes) -> float:
    found = re.search(rb"^\S*process_cpu_seconds_total\{.*\} (\S+)$", page, re.MULTILINE)
    if found is None:
        raise ValueError("the page has no process_cpu_seconds_total")
    return float(found[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?", default="127.0.0.1:8000", help="HOST:PORT")
    connection = http.client.HTTPConnection(parser.parse_args().address, timeout=10)
    times = []
    page = scrape(connection)
    cpu_before = cpu_seconds(page)
    for _ in range(200):
        time.sleep(INTERVAL_SECONDS)
        start = time.perf_counter()
        page = scrape(connection)
        times.append(time.perf_counter() - start)
    cpu = (cpu_seconds(page) - cpu_before) / len(times)
    share = cpu / INTERVAL_SECONDS
    print(f"{len(page) / 1000:.0f} kB, {len(page.splitlines())} lines")
    print(
        f"round trip: median {statistics.median(times) * 1e3:.2f} ms, max {max(times) * 1e3:.2f} ms"
    )
    print(f"server CPU: {cpu * 1e3:.2f} ms a scrape, {share:.1%} of a core at one every 50 ms")
    return int(share > CORE_SHARE_LIMIT)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError, http.client.HTTPException) as error:
        sys.exit(f"scrape.py: {error}")
