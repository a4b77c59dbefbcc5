"""The errors of chat templates and self-hosted servers lead to the fix that changes least."""

import pytest

import convdoctor
from tests.rules.test_templates_by_name import exchange

ALTERNATE = "After the optional system message, conversation roles must alternate user/assistant/user/assistant/..."
ONLY_FIRST = "Only user and assistant roles are supported, with the exception of an initial optional system message!"


def say(role, content):
    return {"role": role, "content": content}


ASK = say("user", "Ask")


@pytest.mark.parametrize("length", ["length 9!", "length >= 9!"])
def test_a_refused_id_is_replaced_and_the_call_stays(length):
    error = f"Tool call IDs should be alphanumeric strings with {length}"
    healed = convdoctor.heal([ASK, *exchange("call_0"), *exchange("a" * 9)], error=error)
    new = healed[2]["tool_call_id"]
    assert len(new) == 9 and new.isalnum() and healed == [ASK, *exchange(new), *exchange("a" * 9)]


def test_a_prompt_after_a_result_gets_a_reply_before_it():
    history = [ASK, *exchange("a" * 9), say("user", "Stop")]
    healed = convdoctor.heal(history, error=ALTERNATE)
    assert healed.pop(3)["role"] == "assistant" and healed == history


@pytest.mark.parametrize("error", [ALTERNATE, ONLY_FIRST, "Only user and assistant roles are supported, got system."])
def test_a_second_system_message_joins_the_first(error):
    healed = convdoctor.heal([say("system", "One"), say("system", "Two"), ASK, *exchange("a" * 9)], error=error)
    assert healed == [say("system", "One\n\nTwo"), ASK, *exchange("a" * 9)]


@pytest.mark.parametrize("error", ["Unexpected message role.", "Unknown message role: developer"])
def test_developer_messages_stay_instructions(error):
    healed = convdoctor.heal([say("developer", "One"), ASK, say("developer", "Two")], error=error)
    assert healed == [say("system", "One\n\nTwo"), ASK]


def test_an_error_that_names_another_role_leaves_developer_messages_alone():
    history = [say("developer", "One"), ASK, *exchange("a" * 9)]
    assert convdoctor.heal(history, error="Only user and assistant roles are supported, got tool.") == history
