"""Coverage-guided fuzzing of the readers. It is no part of CI, and needs `pip install atheris`.

python fuzz/readers.py json|sexp|segment|store [libFuzzer options]
"""

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["convdoctor"]):
    import convdoctor
    from convdoctor.hosts import host_class
    from convdoctor.model.changes import ChangeTree
    from convdoctor.programs import PROGRAMS
    from convdoctor.repairing import plan  # noqa: F401 - loaded here so that it is instrumented
    from convdoctor.syntax import sexp
    from convdoctor.syntax.jsonspans import JsonText
    from convdoctor.syntax.jsontext import TooDeep

    list(map(host_class, PROGRAMS))

SCRATCH = tempfile.TemporaryDirectory()
os.environ["HOME"] = os.environ["XDG_STATE_HOME"] = SCRATCH.name


def paths_in(value, path=()):
    yield path, value
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from paths_in(child, (*path, key))


def json_spans(data):
    """Every span reads as the standard library's value at its path, and cutting it out leaves the rest."""
    try:
        whole = json.loads(data.decode(), parse_constant=str)
    except (ValueError, RecursionError):
        return
    text = JsonText(data)
    for path, value in list(paths_in(whole))[:40] if data.count(b"[") + data.count(b"{") < 200 else ():
        assert json.loads(text.at(path), parse_constant=str) == value
        if path:
            tree = ChangeTree()
            tree.at(path).cut = True
            assert json.loads(text.rewritten(tree), parse_constant=str) == tree.apply(whole)


def whole_store(data, name="store"):
    """Scanning and planning end in a result or in an error meant for the user."""
    path = Path(SCRATCH.name, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    with suppress(convdoctor.ConvdoctorError):
        if convdoctor.scan(path).findings:
            convdoctor.repair(path, dry_run=True, strict=True)
        json.dumps(convdoctor.export(path), default=str)


def forms(data):
    """Every form is read or refused, and reading moves on."""
    offset = 0
    with suppress(sexp.Unreadable, TooDeep):
        while (start := sexp.past_blank(data, offset)) < len(data):
            offset = sexp.read(data, start).root.end
            assert start < offset <= len(data)


def segment(data):
    whole_store(data, f"conversations/3Wedged/{1:020}.sexp")


TARGETS = {"json": json_spans, "sexp": forms, "segment": segment, "store": whole_store}

if __name__ == "__main__":
    atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]])
    atheris.Fuzz()
