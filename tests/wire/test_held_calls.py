"""A call that the provider holds is answered by the id that its error quotes."""

import json

import pytest

import convdoctor
from tests.provider import rejection

GO_ON = {"role": "user", "content": "Go on"}
OUTPUTS = {
    "function call": "function_call_output",
    "custom tool call": "custom_tool_call_output",
    "apply patch call": "apply_patch_call_output",
    "shell call": "shell_call_output",
    "tool search call": "tool_search_output",
    "computer call": "computer_call_output",
}


def holding(open_calls):
    """Make a provider's rule that names one open call at a time, and refuses any output that it does not expect."""

    def rule(seen):
        items = json.loads(seen.raw).get("input")
        outputs = [(i["call_id"], i["type"]) for i in items if "call_id" in i] if isinstance(items, list) else []
        if len(set(outputs)) < len(outputs) or any(OUTPUTS.get(open_calls.get(id)) != kind for id, kind in outputs):
            return rejection("Unexpected output.")
        waiting = [id for id in open_calls if id not in dict(outputs)]
        return rejection(f"No tool output found for {open_calls[waiting[0]]} {waiting[0]}.") if waiting else None

    return rule


def request(**more):
    return {"model": "gpt-5", **more}


@pytest.mark.parametrize("held", [{"previous_response_id": "resp_1"}, {"conversation": {"id": "conv_1"}}])
@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"input": [GO_ON]}, [GO_ON]),
        ({"input": "Go on"}, [GO_ON]),
        ({"input": []}, []),
        ({"input": None}, []),
        ({}, []),
    ],
)
def test_every_open_call_is_answered_with_its_own_type(provider, client, held, given, kept):
    open_calls = {f"call_{letter}": kind for letter, kind in zip("abcde", OUTPUTS, strict=False)}
    provider.rule = holding(open_calls)
    response = client()(request(**held, **given), "responses")
    assert response.status_code == 200 and len(response.sent) == 6
    assert response.headers["convdoctor-healed"] == "rules=missing-tool-result; lost=nothing"
    accepted = json.loads(response.sent[-1].raw)
    assert [item["call_id"] for item in accepted["input"][:5]] == list(open_calls)
    assert {**accepted, "input": accepted["input"][5:]} == request(**held, input=kept)


def test_the_clients_own_output_stays(provider, client):
    provider.rule = holding({"call_1": "function call", "call_2": "function call"})
    own = {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"}
    response = client()(request(previous_response_id="resp_1", input=[own, GO_ON]), "responses")
    items = json.loads(response.sent[-1].raw)["input"]
    assert response.status_code == 200 and (items[0], items[1]["call_id"], items[2]) == (own, "call_2", GO_ON)


@pytest.mark.parametrize("given", [[GO_ON], "Go on"])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"previous_response_id": "resp_1"}, {"previous_response_id": "resp_2"}),
        ({"conversation": "conv_1"}, {"conversation": "conv_1"}),
        ({"conversation": "conv_1"}, {}),
    ],
)
def test_the_output_is_not_added_to_a_later_request(provider, client, given, first, later):
    open_calls = {"call_1": "function call"}
    provider.rule = holding(open_calls)
    send = client()
    assert send(request(**first, input=given), "responses").status_code == 200
    open_calls.clear()
    body = request(**later, input=given)
    assert [json.loads(seen.raw) for seen in send(body, "responses").sent] == [body]


def test_a_screenshot_is_not_made_up(provider, client):
    provider.rule = holding({"call_1": "computer call"})
    response = client()(request(conversation="conv_1", input="Go on"), "responses")
    assert response.status_code == 400 and not any(b"call_1" in seen.raw for seen in response.sent)


def test_a_hopeless_request_does_not_stop_the_cure_of_another_conversation(provider, client):
    send = client()
    provider.rule = lambda seen: rejection("No tool output found for function call call_1.")
    assert send(request(conversation="conv_1", input="Go on"), "responses").status_code == 400
    provider.rule = holding({"call_2": "function call"})
    assert send(request(conversation="conv_2", input="Go on"), "responses").status_code == 200


@pytest.mark.parametrize("held", [{"previous_response_id": "resp_1"}, {}])
def test_a_stored_request_is_repaired_only_if_the_provider_holds_earlier_turns(tmp_path, held):
    store = tmp_path / "request.json"
    store.write_text(json.dumps(request(**held, input=[GO_ON])))
    convdoctor.repair(store, error="No tool output found for function call call_Ab\n  12.")
    assert [item.get("call_id") for item in json.loads(store.read_text())["input"]] == ["call_Ab12"] * len(held) + [
        None
    ]
