"""A short run of bench/soak.py."""

import os
import subprocess
import sys

from harness import ROOT, TAKT


def test_a_short_soak_passes():
    # The bounded records are still filling in so short a run. ASan holds on to freed memory, and
    # looks for leaks itself.
    growth_mib = "inf" if "ASAN_OPTIONS" in os.environ else 8
    options = [f"--takt={TAKT}", "--requests=1000", f"--max-growth-mib={growth_mib}"]
    command = [sys.executable, ROOT / "bench/soak.py", "--allow-lag", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok      outcomes sum to requests" in done.stdout
