"""An agent that takes a screenshot in every turn loses no more of them than it must."""

import json

import pytest

import convdoctor
from tests.helpers import pictures
from tests.provider import Provider
from tests.provider.messages import VAGUE

SHOTS = [pictures.encoded(pictures.blank(10 + number, 10)) for number in range(7)]


def request(turns):
    messages = []
    for number, shot in enumerate(SHOTS[:turns]):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": shot}}
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "shoot", "input": {}}
        messages += [
            {"role": "user", "content": f"Look {number}"},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": [image]}]},
            {"role": "assistant", "content": f"Seen {number}"},
        ]
    return {"model": "local", "max_tokens": 10, "messages": messages[:-1]}


def shots_in(text):
    return [number for number, shot in enumerate(SHOTS) if shot in text]


def no_image_in_a_result_and_one_is_bad(seen):
    blocks = (block for message in seen.body["messages"] for block in message["content"] if isinstance(block, dict))
    is_in_result = any(shots_in(json.dumps(block)) for block in blocks if block["type"] == "tool_result")
    return VAGUE if is_in_result or SHOTS[3] in seen.text else None


def at_most_three(seen):
    return VAGUE if len(shots_in(seen.text)) > 3 else None


def test_the_healer_removes_a_bad_one_that_it_has_moved_out_of_a_result(client, provider):
    provider.use(no_image_in_a_result_and_one_is_bad)
    send = client()
    responses = [send(request(turns), "anthropic") for turns in range(1, 8)]
    assert {response.status_code for response in responses} == {200}
    assert shots_in(responses[-1].sent[-1].text) == [0, 1, 2, 4, 5, 6]


def test_the_healer_keeps_as_many_as_the_provider_takes(client, provider):
    provider.use(at_most_three)
    send = client()
    responses = [send(request(turns), "anthropic") for turns in range(1, 8)]
    (sent,) = responses[-1].sent
    assert len(shots_in(sent.text)) == 3 and SHOTS[6] in sent.text


@pytest.mark.parametrize(
    ("rule", "kept"), [(no_image_in_a_result_and_one_is_bad, [0, 1, 2, 4, 5, 6]), (at_most_three, [4, 5, 6])]
)
def test_replay_keeps_all_the_others(rule, kept, tmp_path):
    store = tmp_path / "request.json"
    store.write_text(json.dumps(request(7)))
    with Provider(rule) as server:
        assert convdoctor.repair(store, replay=True, base_url=server.url).written
    assert shots_in(store.read_text()) == kept and store.read_text().count('"tool_use"') == 7


def test_langchains_screenshots_move_out_of_results_and_its_blocks_of_calls_are_split():
    library = pytest.importorskip("langchain_core.messages")
    blocks = [{"type": "function_call", "call_id": id, "name": "shoot", "arguments": "{}"} for id in "ab"]
    calls = [{"id": id, "name": "shoot", "args": {}} for id in "ab"]
    image = {"type": "image", "base64": SHOTS[0], "mime_type": "image/png"}
    messages = [
        library.HumanMessage("Look"),
        library.AIMessage(blocks, tool_calls=calls, response_metadata={"id": "resp_1"}),
        library.ToolMessage("Done", tool_call_id="a"),
        library.ToolMessage([image], tool_call_id="b"),
    ]
    copy = next(copy for copy in convdoctor.fallbacks(messages) if len(copy) > len(messages))
    assert [message.type for message in copy] == ["human", "ai", "tool", "ai", "tool", "human"]
    assert image in copy[-1].content
