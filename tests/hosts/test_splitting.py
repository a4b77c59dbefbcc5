"""The built-in database hosts give the same report on several workers as on one."""

import json

import pytest

from convdoctor.checking.scan import scan_stores
from convdoctor.hosts import host_class
from convdoctor.options import Options
from tests.helpers.cases import copy_case, make_database, query

CASES = {
    "hermes": "hermes/orphan-result",
    "opencode": "opencode/corrupt-row",
    "openclaw": "openclaw/mixed-poison",
    "openai-agents": "openai-agents/orphan-result",
}
TEXT_KEYS = ("id", "session_id", "message_id", "session_key", "current_session_id")


def with_copies(store, tables):
    """Three more of each conversation, under other ids and earlier starts."""
    for table in tables:
        columns = query(store, "SELECT name, upper(type), pk FROM pragma_table_info(?)", table)
        names = [name for name, kind, is_key in columns if (name, kind, is_key) != ("id", "INTEGER", 1)]
        [(last,)] = query(store, f"SELECT max(rowid) FROM {table}")
        for copy in (1, 2, 3):
            changed = {name: f"'z{copy}' || {name}" for name in TEXT_KEYS} | {"started_at": f"started_at - {copy}"}
            values = ", ".join(changed.get(name, f'"{name}"') for name in names)
            quoted = ", ".join(f'"{name}"' for name in names)
            query(store, f"INSERT INTO {table} ({quoted}) SELECT {values} FROM {table} WHERE rowid <= ?", last)


def store_of(host, folder):
    if host == "table":
        store = make_database(folder / "t.db", "CREATE TABLE log (id INTEGER PRIMARY KEY, session_id TEXT, message)")
        for message in ({"role": "user", "content": "Hi"}, {"role": "tool", "tool_call_id": "c", "content": "Done"}):
            query(store, "INSERT INTO log VALUES (NULL, 's', ?)", json.dumps(message))
        with_copies(store, ["log"])
        return store
    copy_case(CASES[host], folder)
    [store] = (path for path in folder.rglob("*") if path.suffix in (".db", ".sqlite"))
    with_copies(store, getattr(host_class(host), "requires", None) or ["agent_messages"])
    return store


@pytest.mark.parametrize("host", [*CASES, "table"])
def test_two_workers_give_the_report_of_one(host, tmp_path, monkeypatch):
    monkeypatch.setattr(host_class(host), "worth_a_worker", 2)
    store, shares = store_of(host, tmp_path), []

    def verdicts(workers):
        report = scan_stores([str(store)], Options(), lambda _, total: shares.append(total), workers)
        assert report.findings and not report.failures
        return [(c.host, c.id, [(f.rule, f.severity, f.location) for f in c.findings]) for c in report.conversations]

    assert verdicts(1) == verdicts(2)
    assert shares == [1, 2, 2]
