import json

import convdoctor
from tests.helpers.cases import copy_case, query
from tests.helpers.command import convdoctor as command


def test_a_bare_scan_finds_it(tmp_path, monkeypatch):
    copy_case("kilo-code/flat-metadata", tmp_path).parent.rename(tmp_path / "kilo")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert {finding.host for finding in convdoctor.scan().findings} == {"kilo-code"}


def test_only_the_refused_values_leave_the_metadata(tmp_path):
    store = copy_case("kilo-code/flat-metadata", tmp_path)
    assert "kilo --session ses_tides" in command("repair", store.rename(tmp_path / "copy.db")).stdout
    parts = query(tmp_path / "copy.db", "SELECT data FROM part WHERE message_id = 'msg_1' ORDER BY id")
    assert [json.loads(data)["metadata"] for (data,) in parts] == [{"anthropic": {}}, {}]


def test_opencode_refuses_the_same_metadata(tmp_path):
    store = copy_case("kilo-code/flat-metadata", tmp_path)
    query(store, "DROP TABLE kilo_board")
    findings = convdoctor.scan(store.rename(tmp_path / "opencode.db")).findings
    assert {(finding.host, finding.rule) for finding in findings} == {("opencode", "malformed-record")}


def test_the_metadata_of_another_models_reply_is_not_passed_on(tmp_path):
    assert not convdoctor.scan(copy_case("kilo-code/flat-metadata", tmp_path), model="claude-opus-4-1").findings


def test_a_transient_text_is_not_sent(tmp_path):
    assert "Indexing" not in str(convdoctor.export(copy_case("kilo-code/healthy", tmp_path)))
