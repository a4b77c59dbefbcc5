"""What each of Codex's healing steps does to the request."""

import json

import pytest

import convdoctor
from tests.helpers.rollouts import save
from tests.hosts.test_codex import planted


@pytest.mark.parametrize(
    ("fault", "sent"),
    [
        ("call-without-output", '"output": "aborted"'),
        ("huge-output", "chars truncated"),
        ("corrupt-image", "image content omitted because it could not be processed"),
    ],
)
def test_codex_sends_its_own_text_in_place_of_a_fault(fault, sent, tmp_path):
    assert sent in json.dumps(convdoctor.export(save(tmp_path, planted(fault))))


def test_an_output_without_a_call_is_not_sent(tmp_path):
    items = convdoctor.export(save(tmp_path, planted("output-without-call")))["input"]
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    outputs = [item["call_id"] for item in items if item["type"] == "function_call_output"]
    assert calls and sorted(outputs) == sorted(calls)
