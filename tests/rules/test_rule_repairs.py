"""What the rules on turns, calls, content and roles make of the rarer shapes of their faults."""

import json

import pytest

import convdoctor
from tests.helpers import judge

CLAUDE = "claude-sonnet-4-5"
HALF = "pier \ud83d"
IMAGE_URL = {"type": "image_url", "image_url": {"url": "https://ferry.example.invalid/map.png"}}


def user(content="When does the next ferry leave?", **keys):
    return {"role": "user", "content": content, **keys}


def assistant(content="At 14:20.", **keys):
    return {"role": "assistant", "content": content, **keys}


def text(words="Looking.", **keys):
    return {"type": "text", "text": words, **keys}


def calling(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "timetable", "arguments": "{}"}} for id in ids]
    return assistant(None, tool_calls=calls)


def tool(id, content="14:20"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def loop(*blocks, arguments=None, output="14:20"):
    call = {"type": "tool_use", "id": "toolu_1", "name": "timetable", "input": arguments or {}}
    return [
        user(),
        assistant([*blocks, call]),
        user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": output}]),
    ]


@pytest.mark.parametrize(
    "body",
    [
        {"messages": loop(arguments={"stops": [{HALF: 1}]})},
        {"messages": loop(output=[text(HALF)])},
        {"messages": loop(text(citations=[{"cited_text": HALF}]))},
        {"messages": loop({"type": "next_years_block", "caption": HALF})},
        {"messages": loop(), "system": HALF},
        {"messages": [user(), assistant(reasoning_content=HALF), user()]},
        {"messages": [user(), calling(HALF), tool(HALF)]},
        {"input": [user(), {"type": "reasoning", "summary": [{"type": "summary_text", "text": HALF}]}, assistant()]},
        {"input": [user(), {"type": "web_search_call", "action": {"query": HALF}}, assistant()]},
        {"input": [user(), {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": HALF}]},
    ],
)
def test_half_a_surrogate_pair_is_replaced_wherever_it_is_sent(body):
    healed = json.dumps(convdoctor.heal(body), ensure_ascii=False)
    assert "pier \ufffd" in healed and "\ud83d" not in healed


def test_signed_thinking_with_half_a_pair_goes_whole():
    thinking = {"type": "thinking", "thinking": HALF, "signature": "c2lnbmVk"}
    assert convdoctor.heal(loop(thinking), model=CLAUDE) == loop()


def test_a_chat_image_becomes_anthropics():
    healed = convdoctor.heal([*loop(), assistant(), user([text(), IMAGE_URL])], model=CLAUDE)
    assert healed[-1]["content"][1] == {"type": "image", "source": {"type": "url", **IMAGE_URL["image_url"]}}


def test_an_image_leaves_a_tool_message_for_a_user_message_behind_all_results():
    history = [user(), calling("a", "b"), tool("a", [text(), IMAGE_URL]), tool("b")]
    error = "Invalid 'messages[2]'. Image URLs are only allowed for messages with role 'user'"
    assert convdoctor.heal(history, error=error) == [*history[:2], tool("a", [text()]), tool("b"), user([IMAGE_URL])]


def test_only_the_medium_that_the_error_refuses_is_swapped():
    audio = {"type": "input_audio", "input_audio": {"data": "aG9ybg==", "format": "wav"}}
    error = "Invalid 'messages[0]'. Content blocks are expected to be either text or image_url type."
    healed, _ = convdoctor.heal([user([text(), IMAGE_URL, audio]), user()], error=error)
    assert [block["type"] for block in healed["content"]] == ["text", "image_url", "text"]


def test_too_many_calls_are_split_at_the_limit_that_the_error_gives():
    ids = [f"call_{number}" for number in range(5)]
    error = "Invalid 'messages[1].tool_calls': array too long. Expected an array with maximum length 2"
    healed = convdoctor.heal([user(), calling(*ids), *map(tool, reversed(ids))], error=error)
    assert [len(message["tool_calls"]) for message in healed if "tool_calls" in message] == [2, 2, 1]
    assert judge.objections({"messages": healed}) == []


def test_reused_ids_are_renamed_turn_by_turn():
    history = [user(), calling("ferry:0"), tool("ferry:0", "first"), calling("ferry:0"), tool("ferry:0", "second")]
    healed = convdoctor.heal(history, provider="mistral")
    assert judge.objections({"messages": healed}) == [] and healed[2]["tool_call_id"] != healed[4]["tool_call_id"]


def test_a_key_goes_only_from_the_kind_of_block_that_the_error_names():
    history = loop(text(seen=True))
    history[1]["content"][1]["seen"] = True
    error = "messages.1.content.1.tool_use.seen: Extra inputs are not permitted"
    assert convdoctor.heal(history, model=CLAUDE, error=error) == loop(text(seen=True))


def test_a_model_without_a_system_role_gets_the_prompt_from_the_user():
    error = "Unsupported value: 'messages[0].role' does not support 'system' with this model."
    healed = convdoctor.heal([{"role": "system", "content": "Be brief."}, user()], error=error)
    assert healed == [user("Be brief."), user()]


def test_an_error_about_alternation_cures_tool_turns_and_their_neighbours():
    history = [user(), calling("a"), tool("a"), user("Thanks.")]
    healed = convdoctor.heal(history, error="Conversation roles must alternate user/assistant/user/assistant/...")
    assert [message["role"] for message in healed] == ["user", "assistant", "user"]
    assert "14:20" in healed[2]["content"] and "Thanks." in healed[2]["content"]
