"""`check`, `heal` and `window` on LangChain's own message objects."""

import copy
import subprocess
import sys

import pytest

import convdoctor
from tests.helpers import judge

lc = pytest.importorskip("langchain_core.messages", reason="needs the real framework: pip install langchain-core")


def calling(*ids):
    return lc.AIMessage("Looking.", tool_calls=[{"id": id, "name": "look_up", "args": {}} for id in ids], id="reply")


def objections(messages):
    return judge.objections({"model": "gpt-4.1", "messages": lc.convert_to_openai_messages(messages)})


def test_an_open_call_is_answered_and_the_other_objects_come_back_as_they_are():
    answered = lc.ToolMessage("Free.", tool_call_id="a", artifact=object)
    history = [lc.SystemMessage("Be brief."), ("user", "Is it free?"), calling("a", "b"), answered, "Well?"]
    before = copy.deepcopy(history)
    (finding,) = convdoctor.check(history, provider="openai")
    assert (finding.rule, finding.location.pointer) == ("missing-tool-result", "/2/tool_calls/1")

    healed = convdoctor.heal(history, provider="openai")
    stub = healed.pop(4)
    assert (type(stub), stub.tool_call_id, stub.status) == (lc.ToolMessage, "b", "error")
    assert all(new is old for new, old in zip(healed, history, strict=True)) and history == before
    assert objections(history) and not objections(convdoctor.heal(history, provider="openai"))


def test_a_result_without_a_call_becomes_a_human_message_with_its_id():
    history = [lc.HumanMessage("Hello."), lc.AIMessage("Hello."), lc.ToolMessage("Free.", tool_call_id="a", id="m3")]
    last = convdoctor.heal(history, provider="openai")[-1]
    assert (type(last), last.id) == (lc.HumanMessage, "m3") and "Free." in last.content


def test_a_repaired_reply_keeps_its_class_and_id():
    history = [lc.HumanMessage("Is it free?"), calling("x" * 99), lc.ToolMessage("Free.", tool_call_id="x" * 99)]
    _, reply, result = convdoctor.heal(history, provider="openai")
    assert (type(reply), reply.id) == (lc.AIMessage, "reply")
    assert reply.tool_calls[0]["id"] == result.tool_call_id != history[2].tool_call_id


def test_a_window_does_not_start_on_a_result():
    system, last = lc.SystemMessage("Be brief."), [lc.AIMessage(""), lc.HumanMessage("Thanks.")]
    history = [system, lc.HumanMessage("Is it free?"), calling("a"), lc.ToolMessage("Free.", tool_call_id="a"), *last]
    assert convdoctor.window(history, 3) == [system, *last]
    assert convdoctor.window(history, 4) == [system, *history[2:]]


def test_what_langchain_does_not_take_is_refused():
    with pytest.raises(convdoctor.ConvdoctorError, match="does not take as a message"):
        convdoctor.check([lc.HumanMessage("Hello."), 7])


def test_plain_messages_import_no_langchain():
    code = "import sys, convdoctor; convdoctor.heal([{'role': 'user', 'content': ''}]); print(*sys.modules)"
    assert (
        "langchain"
        not in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    )
