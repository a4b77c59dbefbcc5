"""Files that the real vcrpy, OpenTelemetry instrumentation and LangSmith client write."""

import os
import subprocess
import sys

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import ROOT
from tests.hosts.captures.samples import alarms, line_of

NEEDS = {
    "vcrpy": "vcr",
    "opentelemetry": "opentelemetry.instrumentation.openai_v2",
    "langsmith": "langsmith",
    "langsmith_langchain": "langchain_openai",
}
FILES = [("vcrpy", "a.yaml"), ("vcrpy", "a.json"), *((name, "a.jsonl") for name in list(NEEDS)[1:])]


def recorded(recorder, state, path, further=27, **environment):
    pytest.importorskip("openai")
    pytest.importorskip(NEEDS[recorder])
    command = [sys.executable, "-m", "tests.hosts.captures.recorders", recorder, state, str(path), str(further)]
    subprocess.run(command, cwd=ROOT, check=True, timeout=300, env={**os.environ, **environment})
    return path


@pytest.mark.parametrize(("recorder", "name"), FILES)
def test_a_fault_in_thirty_requests_is_reported_once(recorder, name, tmp_path):
    path = recorded(recorder, "broken", tmp_path / name)
    (conversation,) = convdoctor.scan(path).conversations
    (finding,) = conversation.findings
    assert (finding.rule, finding.severity, conversation.failed_turns) == ("missing-tool-result", "error", 27)
    assert "call_2" in line_of(finding)
    request = convdoctor.export(path)
    assert judge.objections(request) and not judge.objections(convdoctor.heal(request))


@pytest.mark.parametrize(("recorder", "name"), FILES)
def test_a_sound_conversation_has_no_finding(recorder, name, tmp_path):
    path = recorded(recorder, "healthy", tmp_path / name, further=2)
    (conversation,) = convdoctor.scan(path).conversations
    assert (conversation.findings, conversation.messages) == ([], 12)
    assert not judge.objections(convdoctor.export(path))


def test_spans_that_the_sdk_cut_short_raise_no_alarm(tmp_path):
    path = recorded("opentelemetry", "healthy", tmp_path / "a.jsonl", 2, OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="300")
    assert alarms(path) == []
    assert any("not checked" in finding.message for finding in convdoctor.scan(path).findings)
