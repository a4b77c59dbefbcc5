import json
import os

import pytest
import zstandard

import convdoctor
from convdoctor.errors import StoreInUse
from tests.helpers.cases import copy_case, lost_from, query, snapshot


def compress(store, seq, length=None):
    ((text,),) = query(store, "SELECT event_json FROM transcript_events WHERE seq = ?", seq)
    sql = "UPDATE transcript_events SET event_json = NULL, event_zstd = ?, navigation_json = '{}' WHERE seq = ?"
    query(store, sql, zstandard.compress(text.encode())[:length], seq)


def test_a_compressed_event_is_repaired_into_a_plain_one(tmp_path):
    store = copy_case("openclaw/mixed-poison", tmp_path)
    compress(store, 13)
    before = snapshot(tmp_path)
    convdoctor.repair(store, strict=True)
    columns = "event_json, event_utf8_bytes, event_zstd, navigation_json"
    ((text, *others),) = query(store, f"SELECT {columns} FROM transcript_events WHERE seq = 13")
    assert "_invalid_arguments" in text and others == [len(text.encode()), None, None]
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_a_damaged_frame_is_never_clean(tmp_path):
    store = copy_case("openclaw/healthy", tmp_path)
    compress(store, 10, length=40)
    assert [(f.rule, f.severity, f.fix) for f in convdoctor.scan(store).findings] == [
        ("unreadable-record", "error", None)
    ]


def test_no_event_is_removed_so_an_orphan_becomes_text(tmp_path):
    store = copy_case("openclaw/mixed-poison", tmp_path)
    convdoctor.repair(store, strict=True, quarantine=True)
    assert query(store, "SELECT count(*) FROM transcript_events") == [(24,)]
    assert "orphan-tool-result" not in [finding.rule for finding in convdoctor.scan(store).findings]
    assert "whose call is not on record" in str(convdoctor.export(store))


def test_the_index_gives_the_branch_unless_it_is_stale(tmp_path):
    store = copy_case("openclaw/healthy", tmp_path)
    query(store, "DELETE FROM session_transcript_active_events WHERE event_seq > 10")
    assert lost_from(convdoctor.export(store), ["Zürich", "alpha"]) == ["alpha"]
    query(store, "UPDATE session_transcript_index_state SET needs_rebuild = 1")
    assert lost_from(convdoctor.export(store, conversation="agent:main:main"), ["Zürich", "alpha"]) == []


def test_it_is_found_and_refused_while_the_gateway_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path))
    agent, locks = tmp_path / "agents" / "main" / "agent", tmp_path / "tmp" / "openclaw-0"
    for folder in (agent, locks):
        folder.mkdir(parents=True)
    copy_case("openclaw/mixed-poison", tmp_path).rename(agent / "openclaw-agent.sqlite")
    (locks / "gateway.1a2b.lock").write_text(json.dumps({"pid": os.getpid()}))
    with pytest.raises(StoreInUse, match="gateway"):
        convdoctor.repair("6b888b79", strict=True)


def test_an_older_version_is_not_credited_with_healing(tmp_path):
    store = copy_case("openclaw/errored-and-duplicate", tmp_path)
    anthropic = {"provider": "anthropic", "dialect": "anthropic"}
    assert not convdoctor.scan(store, **anthropic).wedged
    assert convdoctor.scan(store, host_version="2026.7.2", **anthropic).wedged
