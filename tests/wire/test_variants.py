"""Ollama's, Cohere's and Gemini's own APIs, which write a dialect in their own way."""

import copy
import json
import re

import pytest

from convdoctor.dialects.histories import conversation_at
from convdoctor.dialects.variants import VARIANTS
from convdoctor.model.records import Record
from convdoctor.options import Options
from tests.helpers.streams import events
from tests.provider import ANSWER, VAGUE, Response
from tests.provider.routes import on_any_route

PATHS = {"ollama": "/api/chat", "cohere": "/v2/chat", "interactions": "/v1beta/interactions"}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
CUT_PNG = PNG[:44]


def text(words):
    return {"type": "text", "text": words}


def ollama_round(n):
    """The first round has no ids, and in the others only the calls have them."""
    calls = [{"function": {"name": name, "arguments": {"bed": f"{name} {n}."}}} for name in ("dig", "sow")]
    calls = [{"id": f"call_{n}{index}", **call} if n else call for index, call in enumerate(calls)]
    return [
        {"role": "user", "content": f"question {n}.", "images": [PNG]},
        {"role": "assistant", "content": "", "thinking": f"thought {n}.", "tool_calls": calls},
        {"role": "tool", "tool_name": "dig", "content": f"dug {n}.", "images": [PNG]},
        {"role": "tool", "tool_name": "sow", "content": f"sown {n}."},
        {"role": "assistant", "content": f"answer {n}."},
    ]


def cohere_round(n):
    functions = [{"name": name, "arguments": json.dumps({"bed": f"{name} {n}."})} for name in ("dig", "sow")]
    calls = [{"id": f"{each['name']}_{n}", "type": "function", "function": each} for each in functions]
    document = {"type": "document", "document": {"id": f"doc{n}", "data": {"found": f"dug {n}."}}}
    citation = {"start": 0, "end": 6, "text": "answer", "sources": [{"type": "tool", "id": f"doc{n}"}]}
    thinking = {"type": "thinking", "thinking": f"thought {n}."}
    return [
        {"role": "user", "content": f"question {n}."},
        {"role": "assistant", "tool_plan": f"plan {n}.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": f"dig_{n}", "content": [document]},
        {"role": "tool", "tool_call_id": f"sow_{n}", "content": f"sown {n}."},
        {"role": "assistant", "content": [thinking, text(f"answer {n}.")], "citations": [citation]},
    ]


def interactions_round(n):
    image = {"type": "image", "mime_type": "image/png", "data": PNG}
    calls = [{"id": f"{name}_{n}", "name": name, "arguments": {"bed": f"{name} {n}."}} for name in ("dig", "sow")]
    return [
        {"type": "user_input", "content": [text(f"question {n}."), image]},
        {"type": "thought", "signature": "c2lnbmVk", "summary": [text(f"thought {n}.")]},
        *({"type": "function_call", **call} for call in calls),
        {"type": "function_result", "call_id": f"dig_{n}", "name": "dig", "result": [text(f"dug {n}."), image]},
        {"type": "function_result", "call_id": f"sow_{n}", "name": "sow", "result": {"said": f"sown {n}."}},
        {"type": "google_search_call", "id": f"search_{n}", "arguments": {"queries": ["beans"]}},
        {"type": "google_search_result", "call_id": f"search_{n}", "result": []},
        {"type": "model_output", "content": [text(f"answer {n}.")]},
    ]


ROUNDS = {"ollama": ollama_round, "cohere": cohere_round, "interactions": interactions_round}


def sound(api, rounds=2):
    history = [message for n in range(rounds) for message in ROUNDS[api](n)] + ROUNDS[api](rounds)[:1]
    return {"model": "garden-1", "input" if api == "interactions" else "messages": history}


def history_of(body):
    return body.get("messages") or body["input"]


def without(body, words):
    """Remove the messages that hold these words."""
    body = copy.deepcopy(body)
    history_of(body)[:] = [message for message in history_of(body) if words not in json.dumps(message)]
    return body


def assert_nothing_is_lost(response):
    before, after = response.sent[0].text, response.sent[-1].text
    kinds = ("question", "thought", "plan", "dig", "sow", "dug", "sown", "answer")
    assert [words for kind in kinds for n in "012" if (words := f"{kind} {n}.") in before and words not in after] == []
    assert [after.count(words) for words in (PNG, "citations")] == [before.count(words) for words in (PNG, "citations")]


@pytest.fixture
def send(provider, client):
    provider.use(on_any_route)
    return client()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("lost", ["dug 0.", "sown 0.", "dug 1.", "sown 1."])
@pytest.mark.parametrize("api", PATHS)
def test_missing_result_is_added_and_nothing_else_changes(send, api, lost, stream):
    body = {**without(sound(api), lost), "stream": stream}
    response = send(body, PATHS[api])
    assert ANSWER in response.text and len(response.sent) == 2
    assert response.headers["convdoctor-healed"] == "rules=missing-tool-result; lost=nothing"
    (added,) = [message for message in history_of(response.sent[-1].body) if message not in history_of(body)]
    assert ("dig" if "dug" in lost else "sow") in json.dumps(added)
    assert len(send({**without(sound(api, 3), lost), "stream": stream}, PATHS[api]).sent) == 1


@pytest.mark.parametrize("api", PATHS)
def test_results_without_calls_keep_their_content(send, api):
    response = send(without(sound(api), "dig 1."), PATHS[api])
    assert (response.status_code, len(response.sent)) == (200, 2)
    assert_nothing_is_lost(response)


@pytest.mark.parametrize("calls", [["dig 1."], ["dig 1.", "sow 1."]], ids=["one", "both"])
@pytest.mark.parametrize("api", PATHS)
def test_calls_become_text_in_a_form_that_the_api_takes(provider, send, api, calls):
    """The provider refuses a call's name whatever it is changed to, so only the last of the rule's fixes works."""
    body = sound(api)

    def refused(body):
        found = [call for message in history_of(body) for call in message.get("tool_calls", [message])]
        found = [call.get("function", call) for call in found]
        return [call for call in found if any(words in str(call.get("arguments")) for words in calls)]

    for call in refused(body):
        call["name"] += " it"
    error = "Invalid 'messages[6].tool_calls[0].function.name': string does not match pattern."
    provider.use(lambda request: error if refused(request.body) else on_any_route(request))
    response = send(body, PATHS[api])
    assert response.status_code == 200
    assert_nothing_is_lost(response)


@pytest.mark.parametrize("api", PATHS)
def test_sound_history_has_no_finding_and_is_rendered_as_it_is(provider, client, caplog, api):
    body = sound(api)
    provider.use(lambda request: VAGUE)
    client(observe=True)(body, PATHS[api])
    assert caplog.messages[-1].endswith("(garden-1, HTTP 400), since no rule has a cure")
    dialect = VARIANTS[api]
    conversation = conversation_at("", Record(body), (dialect.history_key,), Options(dialect=api))
    assert [dialect.render(message) for message in conversation.messages] == history_of(body)


@pytest.mark.parametrize("api", PATHS)
def test_search_removes_only_the_refused_text(provider, client, api):
    provider.use(lambda request: VAGUE if "sown 0." in request.text else on_any_route(request))
    response = client(bisect=True)(sound(api), PATHS[api])
    assert response.status_code == 200
    assert all(words in response.sent[-1].text for words in ("question 0.", "dug 0.", "answer 0.", "sown 1."))
    limit = {"ollama": "options", "cohere": "max_tokens", "interactions": "generation_config"}[api]
    assert {key for request in response.sent for key in request.body} == {*sound(api), limit}


def with_system_prompts(api):
    body = sound(api)
    for index in (len(ROUNDS[api](0)), 0):
        words = f"rule {index}."
        system = {"type": "system_input", "content": [text(words)]}
        history_of(body).insert(index, system if api == "interactions" else {"role": "system", "content": words})
    return body | ({"system_instruction": "rule of the request."} if api == "interactions" else {})


@pytest.mark.parametrize("api", PATHS)
def test_every_fallback_is_written_in_a_form_that_the_api_takes(provider, send, api):
    provider.use(lambda request: VAGUE)
    sent = send(with_system_prompts(api), PATHS[api]).sent
    assert "tool_calls" not in sent[-1].text and "function_call" not in sent[-1].text
    assert '"system' not in sent[-1].text
    said = re.findall(r"(?:question|plan|dig|sow|dug|sown|answer|rule) [\w ]+\.", sent[0].text)
    for request in sent:
        assert on_any_route(request).status == 200
        assert [words for words in said if words not in request.text] == []
    assert '"citations"' not in sent[-1].text


def test_cohere_gets_the_text_beside_calls_as_their_plan(send):
    body = sound("cohere")
    body["messages"][1]["content"] = body["messages"][1].pop("tool_plan")
    assert send(body, "/v2/chat").sent[-1].body == sound("cohere")


@pytest.mark.parametrize(
    ("index", "written", "healed"),
    [
        (0, [text("a"), {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}], "a"),
        (2, [text("a"), text("b")], "a\n\nb"),
        (3, {"beds": 2}, '{"beds": 2}'),
        (3, 5, "5"),
    ],
)
def test_ollama_gets_any_content_as_a_string(send, index, written, healed):
    body = sound("ollama")
    body["messages"][index]["content"] = written
    response = send(body, "/api/chat")
    assert response.headers["convdoctor-healed"].endswith("lost=nothing")
    assert response.sent[-1].body["messages"][index]["content"] == healed
    assert response.sent[-1].text.count(PNG) == response.sent[0].text.count(PNG)


def test_ollama_gets_arguments_as_an_object(send):
    body = sound("ollama")
    for message in (body["messages"][1], body["messages"][6]):
        function = message["tool_calls"][0]["function"]
        function["arguments"] = json.dumps(function["arguments"])
    assert send(body, "/api/chat").sent[-1].body == sound("ollama")


def test_ollama_gets_content_as_a_string_and_images_as_plain_base64(provider, send):
    body = sound("ollama")
    body["messages"][0] |= {"content": [text("question 0.")], "images": [f"data:image/png;base64,{PNG}"]}

    def as_ollama(request):
        if isinstance(request.body["messages"][0]["content"], list):
            error = "json: cannot unmarshal array into Go struct field ChatRequest.messages.content of type string"
        elif "data:" in request.text:
            error = "illegal base64 data at input byte 4"
        else:
            return on_any_route(request)
        return Response(400, json.dumps({"error": error}))

    provider.use(as_ollama)
    assert send(body, "/api/chat").sent[-1].body == sound("ollama")


@pytest.mark.parametrize("index", [0, 2], ids=["user", "tool"])
def test_ollama_gets_a_note_for_each_broken_image(provider, send, index):
    body = sound("ollama")
    body["messages"][index]["images"] = [CUT_PNG, PNG, CUT_PNG]
    provider.use(lambda request: "Could not process image" if f'"{CUT_PNG}"' in request.text else on_any_route(request))
    response = send(body, "/api/chat")
    healed = response.sent[-1].body["messages"][index]
    assert response.headers["convdoctor-healed"].endswith("lost=attachment")
    assert healed["images"] == [PNG]
    assert healed["content"].startswith(body["messages"][index]["content"]) and healed["content"].count("\n") == 2


def test_result_for_a_call_that_gemini_holds_is_left_alone(provider, send):
    history = [interactions_round(0)[4], {"type": "function_call", "id": "a", "name": "dig", "arguments": {}}]
    body = {"model": "garden-1", "previous_interaction_id": "v1_0", "input": history + interactions_round(1)[:1]}
    response = send(body, PATHS["interactions"])
    assert response.status_code == 200
    assert response.sent[-1].body["input"][:2] == history


MISSING = "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'."


@pytest.mark.parametrize(
    ("api", "stream"),
    [
        ("ollama", json.dumps({"error": MISSING}).encode() + b"\n"),
        ("cohere", events({"type": "message-start", "id": "1"}, {"type": "message-end", "delta": {"error": MISSING}})),
        (
            "interactions",
            events(
                {"event_type": "interaction.created", "interaction": {"id": "v1_0"}},
                {"event_type": "interaction.status_update", "status": "in_progress"},
                {"event_type": "error", "error": {"code": "invalid_request", "message": VAGUE}},
            ),
        ),
    ],
    ids=list(PATHS),
)
def test_rejection_inside_a_stream_is_healed(provider, send, api, stream):
    provider.use(lambda request: answer if (answer := on_any_route(request)).status == 200 else Response(200, [stream]))
    response = send({**without(sound(api), "dug 1."), "stream": True}, PATHS[api])
    assert ANSWER in response.text and len(response.sent) == 2
