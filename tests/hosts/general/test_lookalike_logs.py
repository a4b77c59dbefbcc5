"""Logs of other programs that resemble those of Claude Code, Gemini CLI or pi."""

import json

import pytest

import convdoctor
from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Sample
from convdoctor.hosts.claude_code import ClaudeCode
from convdoctor.hosts.gemini import GeminiCli
from convdoctor.hosts.pi import Pi
from convdoctor.options import Options


def gemini_fork(reply_type):
    messages = [{"id": "1", "type": "user", "content": "Hi"}, {"id": "2", "type": reply_type, "model": "m"}]
    return {"sessionId": "s", "projectHash": "p", "messages": messages}


@pytest.mark.parametrize(
    "record",
    [
        {"uuid": "b", "parentUuid": "a", "isSidechain": True, "type": "user", "message": {"parts": [{"text": "Hi"}]}},
        {"type": "user.message", "data": {"content": "Hi"}, "id": "b", "parentId": "a"},
        gemini_fork("qwen"),
    ],
)
def test_is_not_claimed(record):
    sample = Sample("log.jsonl", json.dumps(record).encode() + b"\n")
    assert [host for host in (ClaudeCode, GeminiCli, Pi) if host.for_file(sample, Options())] == []


def test_an_unknown_fork_of_gemini_cli_is_refused(tmp_path):
    (tmp_path / "session.json").write_text(json.dumps(gemini_fork("otter")))
    with pytest.raises(UnrecognisedStore, match="otter"):
        convdoctor.export(tmp_path / "session.json")
