"""What the healer sends and remembers, through the transport."""

import gzip
import json
import logging

import httpx
import pytest
import zstandard

import convdoctor
from convdoctor.wire import bodies, memory, treating
from tests.helpers.cases import lost_from
from tests.provider import ANSWER, Response, rejection, vaguely
from tests.provider.raw import hang_up
from tests.wire.histories import PATHS, history_of, sound, wedged

STREAM = {"content-type": "text/event-stream"}


def grown(body, dialect="chat"):
    longer = sound(dialect, 9)
    key = next(key for key in ("messages", "input", "contents") if key in body)
    return {**body, key: history_of(body) + history_of(longer)[-4:]}


@pytest.mark.parametrize("dialect", PATHS)
def test_a_cure_costs_one_retry_and_then_keeps_its_bytes(dialect, client):
    events = []
    send, body = client(on_cure=events.append), wedged(dialect)
    first, second = send(body, dialect), send(grown(body, dialect), dialect)
    assert (first.status_code, len(first.sent), second.status_code, len(second.sent)) == (200, 2, 200, 1)
    assert second.sent[0].raw.startswith(first.sent[1].raw.removesuffix(b"]}"))
    assert [(e.rule, e.position, e.model, e.status) for e in events] == [("missing-tool-result", 5, "garden-1", 400)]


def test_what_a_cure_does_not_change_keeps_its_bytes(client):
    raw = json.dumps(wedged(), indent=3).replace(
        '"model"', '"seed": 1.10e0 , "n\\u0061me": 123456789012345678901234, "model"'
    )
    send = client()
    for response in (send(raw.encode()), send(raw.encode())):
        lines = iter(response.sent[-1].raw.decode().splitlines())
        assert response.status_code == 200 and all(line in lines for line in raw.splitlines())


def test_a_cure_outlasts_moving_cache_markers_and_a_new_system_prompt(client):
    send, body = client(), wedged("anthropic", rounds=2, lost=1)
    body["messages"][-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    send(body, "anthropic")
    later = grown(wedged("anthropic", rounds=2, lost=1), "anthropic")
    (sent,) = send({"system": "It is noon.", **later}, "anthropic").sent
    assert b"cache_control" not in sent.raw and sent.body["system"] == "It is noon."

    for hour in ("one", "two"):
        body = wedged()
        body["messages"].insert(0, {"role": "system", "content": f"It is {hour}."})
        response = send(body)
    assert len(response.sent) == 1 and b"It is two." in response.sent[0].raw


def test_a_real_result_that_comes_after_all_is_not_displaced(client):
    send, body = client(), sound()
    assert len(send({**body, "messages": body["messages"][:2]}).sent) == 2
    assert [seen.body for seen in send(body).sent] == [body]


def test_a_cure_is_for_one_model_and_one_history(client, provider):
    send = client()
    send(wedged())
    provider.use(lambda seen: None)
    for other in ({**wedged(), "model": "garden-2"}, sound(), wedged(lost=2)):
        assert [seen.body for seen in send(other).sent] == [other]


def test_a_second_fault_is_cured_on_top_of_the_first(client):
    send, body = client(), wedged(rounds=6, lost=1)
    first = send({**body, "messages": body["messages"][:11]})
    del body["messages"][16]
    second, third = send(body), send(grown(body))
    assert [len(response.sent) for response in (first, second, third)] == [2, 2, 1]
    assert third.sent[0].body["messages"][:12] == first.sent[1].body["messages"]


def test_a_remembered_cure_that_is_rejected_is_forgotten(client, provider):
    send = client()
    send(wedged())
    provider.use(lambda seen: rejection("Made-up results are forbidden") if b"outcome" in seen.raw else None)
    assert [(r.status_code, len(r.sent)) for r in (send(wedged()), send(wedged()))] == [(200, 3), (200, 1)]


@pytest.mark.parametrize(
    "answer",
    [rejection("Slow down", 429), rejection("Incorrect API key", 401), rejection("Internal server error", 500),
     rejection("temperature: must be at most 1"), rejection("Forbidden", 403)],
)  # fmt: skip
def test_what_is_not_the_historys_fault_gets_no_retry(answer, client, provider):
    provider.use(lambda seen: answer)
    response = client()(wedged())
    assert (response.status_code, response.text, len(response.sent)) == (answer.status, answer.body, 1)


def test_a_hopeless_request_gets_its_first_rejection_and_is_not_paid_for_twice(client, provider):
    provider.use(lambda seen: rejection(request_id=str(len(provider.seen))))
    send = client()
    first, again = send(wedged()), send({**wedged(), "user": "another id"})
    assert (first.status_code, first.headers["request-id"], len(first.sent)) == (400, "1", 7)
    assert (again.status_code, len(again.sent)) == (400, 1)


def test_the_next_fix_is_tried_although_the_words_stay_the_same(client, provider):
    provider.use(lambda seen: vaguely(seen) or (rejection() if b"outcome is unknown" in seen.raw else None))
    response = client()(wedged())
    assert (response.status_code, len(response.sent)) == (200, 3)
    assert b"Called the tool" in response.sent[-1].raw


def test_a_passing_error_gets_one_unchanged_retry_and_leaves_no_trace(client, provider):
    provider.use(lambda seen: rejection() if len(provider.seen) == 1 else None)
    events = []
    response = client(on_cure=events.append)(sound())
    assert (response.status_code, [seen.body for seen in response.sent]) == (200, [sound()] * 2)
    assert not events and "convdoctor-healed" not in response.headers


def test_a_retry_that_does_not_get_through_leaves_the_first_rejection(client, provider):
    provider.use(lambda seen: vaguely(seen) or hang_up)
    send = client()
    assert send(wedged()).status_code == 400
    provider.use(vaguely)
    assert send(wedged()).status_code == 200


@pytest.mark.parametrize("header", ["authorization", "x-api-key", "api-key", "x-goog-api-key"])
def test_a_cure_is_for_one_key(header, client, provider):
    send = client()
    send(wedged(), **{header: "one"})
    provider.use(lambda seen: None)
    assert send(wedged(), **{header: "another"}).sent[0].body == wedged()
    assert send(wedged(), **{header: "one"}).sent[0].body != wedged()


def test_a_healed_request_keeps_an_idempotency_key_of_its_own(client):
    send = client()
    turns = [send(wedged(), **{"idempotency-key": key}) for key in ("a", "a", "b")]
    first, repeated, other = (response.sent[-1].headers["idempotency-key"] for response in turns)
    assert turns[0].sent[0].headers["idempotency-key"] == "a"
    assert first == repeated and len({"a", first, other}) == 3


def test_a_fault_that_keeps_coming_back_is_cured_without_a_rejection(client):
    send, body = client(), wedged(rounds=1, lost=0)
    counts = []
    for turn in range(4):
        counts.append(len(send(body).sent))
        call = {"id": f"again_{turn}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        body["messages"] += [{"role": "assistant", "tool_calls": [call]}, {"role": "user", "content": "Go on."}]
    assert counts == [2, 2, 1, 1]


def test_a_cure_that_moves_the_system_prompt_moves_the_current_one(client, provider):
    error = 'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter'
    provider.use(lambda seen: rejection(error) if seen.body["messages"][0]["role"] == "system" else None)
    send, sent = client(), []
    for hour in ("one", "one", "two"):
        body = sound("anthropic")
        body["messages"].insert(0, {"role": "system", "content": f"It is {hour}."})
        sent.append(send(body, "anthropic").sent)
    assert [(len(each), each[-1].body["system"]) for each in sent] == [
        (2, "It is one."),
        (1, "It is one."),
        (1, "It is two."),
    ]


def test_a_body_with_too_many_values_is_not_parsed(client, provider):
    provider.use(lambda seen: rejection())
    bomb = b'{"messages": [' + b"{}," * 600_000 + b"{}]}"
    assert len(client()(gzip.compress(bomb), **{"content-encoding": "gzip"}).sent) == 1
    provider.use(vaguely)
    body = wedged()
    body["messages"][0]["content"] = '{}, \\" [' * 600_000
    assert client()(body).status_code == 200


def test_a_rate_limit_on_the_retry_reaches_the_client(client, provider):
    provider.use(lambda seen: vaguely(seen) or rejection("Slow down", 429))
    assert client()(wedged()).status_code == 429


def test_each_new_rejection_gets_its_own_cure(client, provider):
    body = wedged("anthropic")
    body["messages"][1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"})
    stale = rejection("messages.1.content.0: Invalid `signature` in `thinking` block")
    provider.use(lambda seen: vaguely(seen) or (stale if b"c2ln" in seen.raw else None))
    send = client()
    assert [(r.status_code, len(r.sent)) for r in (send(body, "anthropic"), send(body, "anthropic"))] == [
        (200, 3),
        (200, 1),
    ]


@pytest.mark.parametrize(
    "answer",
    [
        Response(400, [gzip.compress(rejection().body.encode())], {"content-encoding": "gzip"}),
        Response(200, [b": wait\n\n", b'data: {"error": {"co', b'de": 400, "message": "No"}}\n\n'], STREAM),
        Response(200, [b' \n{"error": {"code": 400, "message": "No"}}'], {}),
        rejection("An assistant message with 'tool_calls' must be followed by tool messages", 403),
    ],
)  # fmt: skip
def test_each_form_of_rejection_is_seen(answer, client, provider):
    provider.use(lambda seen: vaguely(seen) and answer)
    assert ANSWER.encode() in client()(wedged()).content


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_request_is_healed_and_stays_compressed(encoding, pack, client):
    response = client()(pack(json.dumps(wedged()).encode()), **{"content-encoding": encoding})
    assert response.status_code == 200 and response.sent[1].headers["content-encoding"] == encoding


def test_a_request_inside_an_envelope(client):
    response = client()({"model": "garden-1", "request": wedged("gemini")}, "/v1internal:generateContent")
    assert (response.status_code, len(response.sent)) == (200, 2)


@pytest.mark.parametrize("raw", [b"", b"{", b"[]", b'{"messages": 1}', b'{"messages": [1, null]}', b"[" * 9999])
def test_a_body_that_is_no_request_passes(raw, client, provider):
    provider.use(lambda seen: rejection())
    response = client()(raw)
    assert response.status_code == 400 and response.sent[0].raw == raw


def test_a_body_past_the_limit_and_a_fault_of_ours_leave_the_rejection(client, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(bodies, "MAX_BODY_BYTES", 100)
        assert len(client()(wedged()).sent) == 1
    monkeypatch.setattr(treating, "plan_for_body", lambda *_: int("question 1."))
    with caplog.at_level(logging.DEBUG, "convdoctor"):
        assert client()(wedged()).status_code == 400
    assert "could not examine" in caplog.text and "question" not in caplog.text


def test_the_oldest_cures_are_forgotten(client, monkeypatch):
    monkeypatch.setattr(memory, "MAX_REMEMBERED_CURES", 2)
    send = client()
    assert [len(send(wedged(lost=lost)).sent) for lost in (0, 1, 0, 2, 0, 1)] == [2, 2, 1, 2, 1, 2]


def test_observing_does_not_call_a_rejection_incurable_before_the_fallbacks_are_tried(client, provider):
    provider.use(lambda seen: rejection())
    events = []
    client(observe=True, on_cure=events.append)(sound())
    assert [(event.event, event.rule) for event in events] == [("observed", None)]


def test_observing_reports_and_changes_nothing(client):
    events = []
    response = client(observe=True, on_cure=events.append)(wedged())
    assert (response.status_code, len(response.sent)) == (400, 1)
    assert [(event.event, event.rule) for event in events] == [("observed", "missing-tool-result")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [400, 403])
def test_a_search_is_paid_for_once(status, stream, client, provider, home):
    body = {**sound(rounds=40), "stream": stream}
    provider.use(lambda seen: rejection("Upstream said no", status) if b"output 27." in seen.raw else vaguely(seen))
    assert client()(body).status_code == status
    found = client(bisect=True)(body)
    assert found.status_code == 200 and len(found.sent) <= 24
    assert lost_from(found.sent[-1].body, [f"output {n}." for n in range(40)]) == ["output 27."]
    restarted = client(bisect=True)(grown(body))
    assert (restarted.status_code, len(restarted.sent)) == (200, 2)
    assert not [path for path in home.rglob("*") if path.is_file() and b"output" in path.read_bytes()]


def test_a_search_keeps_to_its_budget_and_is_not_repeated_in_vain(client, provider):
    provider.use(lambda seen: rejection() if b"output 27." in seen.raw else None)
    send = client(bisect=True, max_requests=6)
    assert [(r.status_code, len(r.sent)) for r in (send(sound(rounds=40)), send(sound(rounds=40)))] == [
        (400, 6),
        (400, 1),
    ]


def test_it_wraps_another_transport():
    def inner(request):
        return httpx.Response(200 if b"outcome" in request.content else 400, json={})

    with httpx.Client(transport=convdoctor.HealingTransport(httpx.MockTransport(inner))) as http:
        assert http.post("http://127.0.0.1/v1/chat/completions", json=wedged()).status_code == 200
