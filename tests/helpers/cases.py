"""Fixture cases, as fixtures/README.md describes them, and comparing stores."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"


def case_names():
    found = (path.parent.relative_to(FIXTURES) for path in FIXTURES.glob("*/*/case.json"))
    return sorted(name.as_posix() for name in found if name.parts[0] != "rules")


def read_case(name):
    return json.loads((FIXTURES / name / "case.json").read_text(encoding="utf-8"))


def copy_case(name, folder):
    """A copy of the case's store under `folder`, with each SQL dump loaded into a database."""
    copy = folder / "store"
    shutil.copytree(FIXTURES / name, copy, ignore=shutil.ignore_patterns("case.json", "sent.json"))
    for dump in copy.rglob("*.sql"):
        make_database(dump.with_suffix(".db"), dump.read_text(encoding="utf-8"))
        dump.unlink()
    return copy / read_case(name)["store"]


def make_database(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def query(path, sql, *parameters):
    with closing(sqlite3.connect(path)) as database, database:
        database.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
        return database.execute(sql, parameters).fetchall()


def snapshot(folder):
    """Each file's bytes, or for a database every row with its types, less what SQLite derives."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: _content(path) for path in files if not path.name.endswith(("-wal", "-shm", ".lock"))}


def _content(path):
    content = path.read_bytes()
    if not content.startswith(b"SQLite format 3"):
        return content
    names = [name for (name,) in query(path, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    stored = [name for name in names if "_fts" not in name and not name.startswith("sqlite_")]
    quoted = {name: name.replace('"', '""') for name in stored}
    return {name: sorted(map(repr, query(path, f'SELECT * FROM "{quoted[name]}"'))) for name in stored}


def strings_in(value):
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


def lost_from(request, texts):
    """Those of `texts` that no string of the request contains."""
    strings = strings_in(request)
    return [text for text in texts if not any(text in string for string in strings)]
