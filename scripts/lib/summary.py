"""Totals a folder of JUnit reports, and names each case that failed or was skipped.

CTest sees a GoogleTest program as one test, which passes however many of its cases were skipped.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def judge(case: ElementTree.Element) -> tuple[str, str]:
    """Returns the outcome of a test case, and the reason if it was skipped."""
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed", ""
    skipped = case.find("skipped")
    if skipped is not None:
        return "skipped", " ".join(skipped.get("message", "").split())
    if case.get("status") in ("notrun", "disabled"):
        return "skipped", "disabled"
    return "passed", ""


def main() -> None:
    totals: Counter[str] = Counter()
    for report in sorted(Path(sys.argv[1]).glob("*.xml")):
        for case in ElementTree.parse(report).iter("testcase"):
            outcome, reason = judge(case)
            # A program that passed is counted by its cases. One that crashed left no report.
            if report.stem == "ctest" and outcome == "passed":
                continue
            totals[outcome] += 1
            if outcome != "passed":
                name = f"{case.get('classname')}.{case.get('name')}"
                print(f"{outcome.upper()} {report.stem} {name} {reason}".rstrip())
    print("total:", ", ".join(f"{totals[word]} {word}" for word in ("passed", "failed", "skipped")))


if __name__ == "__main__":
    main()
