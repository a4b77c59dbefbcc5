"""`check`, `heal` and `window`, and the recipes that docs/library.md builds from them."""

import copy
import importlib
import pkgutil
import re

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import ROOT

MANUAL = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
SYSTEM = {"role": "system", "content": "You know the harbour."}
QUESTION = {"role": "user", "content": "When does the next ferry leave?"}
REPLY = {"role": "assistant", "content": "At 14:20."}


def calling(*ids, arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": "timetable", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": "14:20 from pier 2"}


HEALTHY = [SYSTEM, QUESTION, calling("call_1", "call_2"), result("call_1"), result("call_2"), REPLY, QUESTION]
WEDGED = [QUESTION, calling("call_1"), QUESTION]


def found(*arguments, **options):
    return [(finding.rule, finding.severity) for finding in convdoctor.check(*arguments, **options)]


def test_check_points_into_what_it_was_given():
    assert convdoctor.check(WEDGED)[0].location.pointer == "/1/tool_calls/0"
    assert convdoctor.check({"messages": WEDGED})[0].location.pointer == "/messages/1/tool_calls/0"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"provider": "openai"}, [("empty-tool-calls", "error")]),
        ({"model": "gpt-4.1"}, [("empty-tool-calls", "error")]),
        ({"model": "gpt-4.1", "provider": "mistral"}, []),
        ({}, [("empty-tool-calls", "warning")]),
    ],
)
def test_poison_is_relative_to_the_target(target, expected):
    assert found([QUESTION, {**REPLY, "tool_calls": []}], **target) == expected


def test_an_undeclared_tool_is_a_note_with_the_nearest_name():
    [note] = convdoctor.check(HEALTHY, tools=[{"name": "fares"}, {"name": "time_table"}])
    assert (note.rule, note.severity) == ("unknown-tool-name", "note") and '"time_table"' in note.message


@pytest.mark.parametrize("history", [WEDGED, {"model": "gpt-4.1", "temperature": 0, "messages": WEDGED}])
def test_heal_returns_the_same_shape_and_leaves_its_input(history):
    before = copy.deepcopy(history)
    healed = convdoctor.heal(history)
    assert history == before and type(healed) is type(history)
    assert judge.objections(healed if isinstance(healed, dict) else {"messages": healed}) == []
    assert isinstance(healed, list) or healed["temperature"] == 0


def test_heal_copies_a_healthy_history():
    healed = convdoctor.heal(HEALTHY)
    assert healed == HEALTHY and healed[2]["tool_calls"] is not HEALTHY[2]["tool_calls"]


def test_only_strict_healing_touches_warnings():
    history = [QUESTION, {**REPLY, "tool_calls": []}]
    assert convdoctor.heal(history) == history
    assert convdoctor.heal(history, strict=True) == [QUESTION, REPLY]


def test_an_open_call_at_the_end_is_a_warning_but_is_answered_for_sending():
    history = [QUESTION, calling("call_1")]
    assert found(history) == [("missing-tool-result", "warning")]
    assert convdoctor.heal(history)[-1]["tool_call_id"] == "call_1"


def test_a_paused_server_tool_turn_is_left_to_be_continued():
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "ferries"}}
    history = [QUESTION, {"role": "assistant", "content": [call]}]
    assert convdoctor.heal(history, provider="anthropic") == history


def test_sdk_objects_are_read():
    class Reply:
        def model_dump(self, **_):
            return calling("call_1")

    history = (QUESTION, Reply(), result("call_1"))
    assert convdoctor.heal(history) == [QUESTION, calling("call_1"), result("call_1")]
    assert convdoctor.window(history, 2)[0] is history[1]


def test_an_empty_list_stays_empty():
    assert convdoctor.check([]) == convdoctor.heal([]) == convdoctor.window([], 3) == []


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: convdoctor.check("chat.json"),
        lambda: convdoctor.heal({"prompt": "Hello"}),
        lambda: convdoctor.check(HEALTHY, provider="acme"),
        lambda: convdoctor.window(HEALTHY, -1),
    ],
)
def test_misuse_is_the_librarys_own_error(misuse):
    with pytest.raises(convdoctor.ConvdoctorError):
        misuse()


@pytest.mark.parametrize(("limit", "start"), [(0, 7), (1, 6), (2, 5), (3, 5), (4, 5), (5, 2), (6, 1), (99, 1)])
def test_window_keeps_the_system_prompt_and_whole_exchanges(limit, start):
    assert convdoctor.window(HEALTHY, limit) == [SYSTEM, *HEALTHY[start:]]
    assert convdoctor.window({"model": "m", "messages": HEALTHY}, limit)["messages"] == [SYSTEM, *HEALTHY[start:]]


def test_window_does_not_part_an_item_from_its_reasoning():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    history = [QUESTION, reasoning, {"type": "message", "id": "msg_1", **REPLY}, QUESTION]
    assert convdoctor.window(history, 2) == [QUESTION]
    assert convdoctor.window(history, 3) == history[1:]


def recipe(name):
    names = {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if f"def {name}(" in code), names)
    return names[name]


def test_the_manual_names_everything_public():
    assert [name for name in convdoctor.__all__ if f"`{name}" not in MANUAL] == []


def test_recipe_for_validating(caplog):
    saved = recipe("with_turn")([QUESTION], [calling("call_1", arguments='{"stop": "Har'), result("call_1")], "gpt-4.1")
    assert saved[1]["tool_calls"][0]["function"]["arguments"] == '{"stop": "Har'
    assert "invalid-tool-arguments" in caplog.text


class Rejected(Exception):
    status_code = 400


def test_recipe_for_healing_on_a_400():
    def send(request):
        if "reasoning" in request["messages"][1]:
            raise Rejected("Extra inputs are not permitted, field: 'messages[1].reasoning'")
        return "accepted"

    request = {"model": "house-model", "messages": [QUESTION, {**REPLY, "reasoning": "Look it up."}, QUESTION]}
    assert recipe("send_healing")(send, request) == ("accepted", request)
    assert "reasoning" in request["messages"][1]


def test_recipe_does_not_retry_what_history_did_not_cause():
    sent = []

    def send(request):
        sent.append(request)
        raise Rejected("Your credit balance is too low")

    with pytest.raises(Rejected):
        recipe("send_healing")(send, {"messages": HEALTHY})
    assert len(sent) == 1


def test_recipe_for_trimming():
    call = {"role": "model", "parts": [{"functionCall": {"name": "timetable", "args": {}}}]}
    response = {"role": "user", "parts": [{"functionResponse": {"name": "timetable", "response": {"at": "14:20"}}}]}
    history = [{"role": "user", "parts": [{"text": "When?"}]}, call, response]
    opening, *kept = recipe("trimmed")(history, 2, "gemini-2.5-flash")
    assert opening["role"] == "user" and kept == [call, response]


def test_a_reply_with_only_a_refusal_is_cured_only_when_the_provider_objects():
    refusing = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}
    history = [{"role": "user", "content": "Go"}, refusing, {"role": "user", "content": "Why?"}]
    assert convdoctor.check(history) == []
    healed = convdoctor.heal(history, error="Assistant message must have either content or tool_calls")
    assert healed[1] == {**refusing, "content": "I cannot help with that."}


@pytest.mark.parametrize("package", ["convdoctor", "convdoctor.hostkit"])
def test_no_public_name_is_also_a_module(package):
    """Importing such a module would replace the public name."""
    module = importlib.import_module(package)
    assert {found.name for found in pkgutil.iter_modules(module.__path__)}.isdisjoint(module.__all__)
