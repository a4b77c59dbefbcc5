"""`export` agrees with the request that each real host sent when it resumed the same store. No host is needed."""

import copy
import json

import pytest

import convdoctor
from convdoctor.programs import PROGRAMS
from tests.helpers.cases import FIXTURES, case_names, copy_case, read_case
from tests.recorded.comparing import assert_agree, difference

RECORDED = [name for name in case_names() if "/recorded-" in name]
WITHOUT_RECORDING = {
    "autolith": "test_autolith.py compares it with what the host's own loader built, in each case's sent.json",
    "recording": "the store is a request",
    "request": "the store is a request",
    "trace": "the store is a request",
    "sharegpt": "it is a format for data sets, which no program resumes",
    "table": "it stands for the tables of unknown programs",
}


def read_sent(name):
    return json.loads((FIXTURES / name / "sent.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RECORDED)
def test_export_is_what_the_host_sent(name, tmp_path):
    case = read_case(name)
    assert case["origin"].startswith("host-written (")
    options = {"at_rest": 0, "conversation": case.get("conversation"), **case.get("options", {})}
    assert_agree(convdoctor.export(copy_case(name, tmp_path), **options), read_sent(name), case)


def test_every_host_with_a_program_has_a_recording():
    recorded = {name.partition("/")[0] for name in RECORDED}
    assert set(PROGRAMS) - recorded == set(WITHOUT_RECORDING)


def places_of_strings(value):
    """Yield the holder and the key of every string in a JSON value."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):
            yield value, key
        elif isinstance(item, dict | list):
            yield from places_of_strings(item)


@pytest.mark.parametrize(
    "name", ["pi/recorded-anthropic", "pi/recorded-chat", "pi/recorded-responses", "gemini/recorded-gemini"]
)
def test_the_comparison_sees_a_change_to_any_value_that_matters(name):
    sent, unnoticed = read_sent(name), set()
    history = copy.deepcopy(sent.get("messages") or sent.get("input") or sent.get("contents"))
    history = [message for message in history[:-1] if message.get("role") not in ("system", "developer")]
    exported = {key: history if isinstance(value, list) else value for key, value in sent.items()}
    assert not difference(exported, sent, read_case(name))
    for holder, key in places_of_strings(history):
        original = holder[key]
        holder[key] = "changed"
        if not difference(exported, sent, read_case(name)):
            unnoticed.add(key)
        holder[key] = original
    assert unnoticed <= {"type", "status"}
