"""The manual's host for a table with a side table, run exactly as it is printed there."""

import re

import pytest

import convdoctor
from convdoctor.reading import plugins
from tests.helpers import judge
from tests.helpers.cases import ROOT, lost_from, make_database, query, snapshot

SECTION = (ROOT / "docs/host-kit.md").read_text(encoding="utf-8").partition("## A table with a side table")[2]
SCHEMA, CODE = (re.search(f"```{language}\n(.*?)```", SECTION, re.DOTALL)[1] for language in ("sql", "python"))
SOUND = """
INSERT INTO messages VALUES (1, 't', 'user', 'When is high tide?', NULL, '2020-01-01'),
    (2, 't', 'assistant', NULL, NULL, '2020-01-01'), (3, 't', 'tool', 'High at noon.', 'c1', '2020-01-01'),
    (4, 't', 'assistant', 'At noon.', NULL, '2020-01-01'), (5, 't', 'user', 'Thanks a lot.', NULL, '2020-01-01');
INSERT INTO calls VALUES (1, 2, 'c1', 'tide', '{"port": "Oban"}');
"""
FAULTS = {
    "invalid-tool-arguments": """UPDATE calls SET arguments = '{"port": "Oban'""",
    "missing-tool-result": "DELETE FROM messages WHERE id = 3",
    "orphan-tool-result": "DELETE FROM calls; UPDATE messages SET body = 'Let me look.' WHERE id = 2",
    "missing-tool-result, of two": "INSERT INTO calls VALUES (2, 2, 'c2', 'wind', '{}')",
    "invalid-tool-name": "UPDATE calls SET tool = 'the tide!'",
}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    namespace = {"__name__": "helpdesk"}
    exec(CODE, namespace)
    monkeypatch.setattr(plugins, "entry_points", lambda: {"helpdesk": None})
    monkeypatch.setattr(plugins, "load", lambda name: plugins.Plugin(name, "helpdesk", namespace["Helpdesk"]))


def test_a_sound_conversation_is_read_with_its_calls(tmp_path):
    store = make_database(tmp_path / "desk.db", SCHEMA + SOUND)
    report = convdoctor.scan(store)
    assert [each.host for each in report.conversations] == ["helpdesk"] and not report.findings and not report.failures
    assert convdoctor.export(store)["messages"][1]["tool_calls"][0]["function"]["name"] == "tide"


@pytest.mark.parametrize("rule", FAULTS)
def test_a_fault_is_repaired_and_undone(rule, tmp_path):
    store = make_database(tmp_path / "desk.db", SCHEMA + SOUND + FAULTS[rule])
    before = snapshot(tmp_path)
    assert [finding.rule for finding in convdoctor.scan(store, provider="openai").findings] == [rule.partition(",")[0]]
    assert convdoctor.repair(store, provider="openai").exit_status() == 0
    request = convdoctor.export(store)
    assert judge.objections(request) == []
    assert lost_from(request, ["When is high tide?", "At noon.", "Thanks a lot."]) == []
    assert query(store, "SELECT id FROM messages WHERE role = 'user'") == [(1,), (5,)]
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before
