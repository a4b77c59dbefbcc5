"""Whatever is dropped, repeated, swapped, blanked or cut, one repair cures it and loses nothing that was said."""

import json

import pytest
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st

import convdoctor
from tests.helpers import histories, judge
from tests.helpers.cases import lost_from, strings_in

TARGETS = [
    ("anthropic", "claude-sonnet-4-5"),
    ("chat", "gpt-4.1"),
    ("chat", "mistral-large-latest"),
    ("chat", "gemma-3-27b-it"),
    ("responses", "gpt-5.1"),
    ("gemini", "gemini-2.5-flash"),
    ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    ("bedrock", "us.meta.llama4-maverick-17b-instruct-v1:0"),
]


def seeded(examples):
    limits = settings(max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    return lambda test: seed(400)(limits(given(data=st.data())(test)))


def damaged_request(data, dialect, model):
    request = histories.request(dialect, model, data.draw(histories.damaged(dialect)))
    assume(any(histories.SAID in text or "call" in text for text in strings_in(request)))
    return request


def assert_cured(broken, repaired):
    assert judge.objections(repaired) == []
    assert [finding for finding in convdoctor.check(repaired) if finding.severity == "error"] == []
    assert lost_from(repaired, [text for text in strings_in(broken) if text.startswith(histories.SAID)]) == []


@pytest.mark.parametrize(("dialect", "model"), TARGETS)
@seeded(120)
def test_one_healing_suffices(dialect, model, data):
    broken = damaged_request(data, dialect, model)
    healed = convdoctor.heal(broken)
    assert_cured(broken, healed)
    assert convdoctor.heal(healed) == healed


@pytest.mark.parametrize(("dialect", "model"), TARGETS)
@seeded(10)
def test_one_repair_of_a_file_suffices_and_can_be_undone(dialect, model, tmp_path_factory, data):
    broken, store = damaged_request(data, dialect, model), tmp_path_factory.mktemp("damage") / "chat.json"
    store.write_text(original := json.dumps(broken, indent=1))
    # Strict, since a call left open at the end of a file is only a warning.
    written = convdoctor.repair(store, strict=True).written
    assert_cured(broken, json.loads(store.read_bytes()))
    assert not convdoctor.repair(store, strict=True).written
    if written:
        convdoctor.undo(store)
    assert store.read_text() == original


@pytest.mark.parametrize(("dialect", "model"), [*TARGETS, *((dialect, None) for dialect in histories.WRITERS)])
@seeded(10)
def test_what_is_healthy_has_no_finding(dialect, model, data):
    history = data.draw(histories.healthy(dialect, most_calls=0 if model == "gemma-3-27b-it" else 3))
    assert convdoctor.check(histories.request(dialect, model, history)) == []


@pytest.mark.parametrize("dialect", histories.WRITERS)
@seeded(40)
def test_no_window_splits_an_exchange(dialect, data):
    history, limit = data.draw(histories.healthy(dialect)), data.draw(st.integers(1, 20))
    kept = [message for message in convdoctor.window(history, limit) if message.get("role") != "system"]
    assert 0 < len(kept) <= limit and kept == history[-len(kept) :]
    assert judge.objections(histories.request(dialect, "any", kept)) == []


@pytest.mark.parametrize("version", ["V5", "V13"])
@seeded(150)
def test_repairs_for_mistral_pass_its_own_validator(version, data):
    validators = pytest.importorskip("mistral_common.protocol.instruct.validator", reason="mistral-common is missing")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    broken = damaged_request(data, "chat", "mistral-large-latest")
    broken["messages"].append({"role": "user", "content": "Go on."})
    healed = convdoctor.heal(broken)
    # mistral-common refuses a history that opens with a call, which Mistral's API takes.
    assume(not healed["messages"][0].get("tool_calls"))
    validator = getattr(validators, f"MistralRequestValidator{version}")(validators.ValidationMode.serving)
    request = ChatCompletionRequest.from_openai(**healed)
    assert validator.validate_request(request).messages == request.messages
