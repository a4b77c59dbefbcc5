"""Output held in tests/snapshots/. UPDATE_SNAPSHOTS=1 rewrites it; read the diff before committing that."""

import os
import re

from tests.helpers.cases import ROOT

VARYING = {
    r"\((\d+ \w+ ago|just now)\)": "(AGE)",
    r"\d{8}-\d{6}-[0-9a-f]{8}": "RUN",
    r"(?m)^Backup: .*": "Backup: PATH",
    r'(?<="id": ")[0-9a-f-]{36}': "NEW-ID",
    r"\r\n": "\n",
    r"\bstore[/\\]\S*": lambda path: path[0].replace(os.sep, "/"),
}


def assert_snapshot(name, printed):
    for pattern, fixed in VARYING.items():
        printed = re.sub(pattern, fixed, printed)
    snapshot = ROOT / "tests" / "snapshots" / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.parent.mkdir(parents=True, exist_ok=True)
        snapshot.write_text(printed, encoding="utf-8", newline="\n")
    assert printed == snapshot.read_text(encoding="utf-8")
