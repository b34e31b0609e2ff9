"""No two types share a name. The linker would silently give one the other's inline functions."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEFINITION = re.compile(r"(?:struct|class|enum class) (?:\[\[\w+]] )?(\w+)( final)?( : [^{]*)? \{")


def type_names(text):
    """Those at namespace scope, which clang-format leaves unindented, that other files can see."""
    namespaces = []
    for line in text.splitlines():
        if found := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(found[1])
        elif line.startswith("}  // namespace") and namespaces:
            namespaces.pop()
        elif "" not in namespaces and (found := DEFINITION.match(line)):
            yield "::".join([*namespaces, found[1]])


def test_no_two_files_define_a_type_of_one_name():
    files = defaultdict(set)
    for folder in ("include", "src", "kernels"):
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in (".h", ".cpp", ".cuh", ".cu"):
                for name in type_names(file.read_text()):
                    files[name].add(file.relative_to(ROOT).as_posix())
    assert files["takt::Status"] == {"include/takt/core/status.h"}
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
