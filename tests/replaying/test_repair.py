"""Repairing until the provider accepts. It is the judge: each repaired store is replayed once more."""

import base64
import json
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from tests.helpers.cases import copy_case, lost_from, read_case, snapshot, strings_in
from tests.provider import VAGUE, Response, rejecting
from tests.provider.messages import rejection
from tests.replaying.histories import DIALECTS, image, request, write


def content_of(body):
    return [text for text in strings_in(body) if text.startswith(("question", "answer", "output", "argument", "iVBOR"))]


@pytest.fixture
def repair(run):
    return lambda store, server, *words: run("repair", "--replay", "--base-url", server.url, store, *words)


@pytest.mark.parametrize("poisons", [["question 0."], ["output 3."], [image(2)], ["answer 1.", "output 4."]])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_the_poison_goes_and_undo_brings_it_back(dialect, poisons, tmp_path, provider, repair, replay):
    body, server = request(dialect, 6, images=(2, 4)), provider(rejecting(*poisons))
    store = write(tmp_path, body)
    before = store.read_bytes()
    done = repair(store, server)
    assert done.status == 0, done.text
    assert lost_from(json.loads(store.read_text()), content_of(body)) == [t for t in content_of(body) if t in poisons]
    assert (replay(store, server).exit, server.malformed) == (0, [])
    convdoctor.undo(store)
    assert store.read_bytes() == before


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_guilty_call_goes_with_its_result(dialect, tmp_path, provider, repair, replay):
    store, server = write(tmp_path, request(dialect, 4)), provider(rejecting("argument 2."))
    assert repair(store, server).status == 0
    assert "output 2." not in store.read_text() and "answer 2." in store.read_text()
    assert replay(store, server).exit == 0


def test_the_rules_go_first_and_one_request_confirms_them(tmp_path, provider, repair):
    body, server = request("chat", 3), provider()
    del body["messages"][6]
    assert repair(write(tmp_path, body), server).status == 0
    assert (len(server.seen), server.malformed) == (1, [])


def test_known_and_unknown_poison_make_one_run(tmp_path, provider):
    body, server = request("chat", 5), provider(rejecting("answer 3."))
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"bed": '
    store = write(tmp_path, body)
    before = store.read_bytes()
    result = convdoctor.repair(store, replay=True, base_url=server.url)
    steps = result.conversations[0].steps
    assert [step.findings[0].rule for step in steps] == ["invalid-tool-arguments", "singled-out"]
    assert (result.written, result.exit_status()) == (True, 0)
    convdoctor.undo(result.run)
    assert store.read_bytes() == before


def test_the_rule_that_an_error_names_goes_before_a_search(tmp_path, provider, repair):
    body = request("anthropic", 8) | {"model": "claude-sonnet-4-5"}
    body["messages"][5]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "Zm9yZWlnbg=="})
    complaint = "messages.5.content.0: Invalid `signature` in `thinking` block"
    store, server = write(tmp_path, body), provider(lambda seen: "Zm9yZWlnbg" in seen.text and complaint)
    done = repair(store, server)
    assert (done.status, len(server.seen)) == (0, 3)
    assert "invalid-thinking-signature" in done.out
    assert not lost_from(json.loads(store.read_text()), content_of(body))


def test_a_named_fix_that_does_not_help_is_taken_back(tmp_path, provider, repair):
    body = request("anthropic", 4) | {"model": "claude-sonnet-4-5"}
    body["messages"][5]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "c291bmQ="})
    complaint = "Invalid `signature` in `thinking` block"
    store, server = write(tmp_path, body), provider(lambda seen: "output 3." in seen.text and complaint)
    done = repair(store, server)
    assert done.status == 0 and "taken back" in done.err
    assert "c291bmQ=" in store.read_text() and "output 3." not in store.read_text()


@pytest.mark.parametrize("complaint", [VAGUE, "prompt is too long", Response(413, "")])
def test_a_size_limit_gets_the_size_repairs(complaint, tmp_path, provider, repair, replay):
    body, server = request("chat", 8, padding=2000), provider(lambda seen: len(seen.text) > 70_000 and complaint)
    store = write(tmp_path, body)
    done = repair(store, server)
    assert (done.status, replay(store, server).exit) == (0, 0)
    assert "singled-out" not in done.out and len(store.read_text()) > 45_000
    assert not lost_from(json.loads(store.read_text()), [text[:10] for text in content_of(body)])


def test_a_limit_on_the_number_of_images(tmp_path, provider, repair, replay):
    server = provider(lambda seen: seen.text.count("iVBOR") > 5 and VAGUE)
    store = write(tmp_path, request("anthropic", 8, images=range(8)))
    assert (repair(store, server).status, replay(store, server).exit) == (0, 0)
    assert image(7) in store.read_text() and "question 0." in store.read_text()


def test_what_cannot_be_cured_is_not_written(tmp_path, provider, repair):
    body, server = request("chat", 8), provider(lambda seen: len(seen.history) > 20 and VAGUE)
    del body["messages"][2]
    store = write(tmp_path, body)
    before = snapshot(tmp_path)
    done = repair(store, server)
    assert done.status == 1 and "No single turn is to blame" in done.out
    result = convdoctor.repair(store, replay=True, base_url=server.url)
    assert (result.written, result.exit_status(), snapshot(tmp_path)) == (False, 1, before)


def test_a_spent_budget_or_a_dry_run_writes_nothing(tmp_path, provider, repair):
    store, server = write(tmp_path, request("chat", 30)), provider(rejecting("output 20."))
    before = snapshot(tmp_path)
    done = repair(store, server, "--max-requests", 5)
    assert (done.status, len(server.seen)) == (2, 5) and "The rejected content is in messages" in done.err
    done = repair(store, server, "--dry-run")
    assert done.status == 1 and "- output 20." in done.out
    with pytest.raises(convdoctor.ConvdoctorError, match="budget"):
        convdoctor.repair(store, replay=True, base_url=server.url, max_requests=4)
    assert snapshot(tmp_path) == before


def test_a_store_that_changes_during_the_search_keeps_the_change(tmp_path, provider, repair):
    store, newer = write(tmp_path, request("chat", 3)), request("chat", 4)

    def rule(seen):
        if len(server.seen) == 3:
            write(tmp_path, newer)
        return rejecting("output 1.")(seen)

    server = provider(rule)
    assert repair(store, server).status == 2
    assert json.loads(store.read_text()) == newer


def test_each_conversation_of_a_store_is_replayed(tmp_path, provider, repair):
    store, server = tmp_path / "chats.jsonl", provider(rejecting("output 2."))
    lines = [json.dumps(request("chat", rounds)) for rounds in (1, 3, 2)]
    store.write_text("\n".join(lines))
    assert (repair(store, server, "--max-requests", 2).status, server.seen) == (2, [])
    assert repair(store, server).status == 0
    assert [old == new for old, new in zip(lines, store.read_text().split("\n"), strict=True)] == [True, False, True]


def test_a_database_is_not_locked_while_the_provider_is_asked(tmp_path, provider, repair, replay):
    store, poison = copy_case("table/healthy", tmp_path), read_case("table/healthy")["keep"][-1]

    def rule(seen):
        with closing(sqlite3.connect(store, timeout=0)) as database:
            database.execute("BEGIN EXCLUSIVE")
        return rejecting(poison)(seen)

    server = provider(rule)
    assert (replay(store, server).exit, repair(store, server).status, replay(store, server).exit) == (1, 0, 0)


def test_an_endpoint_without_replay_is_a_mistake(tmp_path, provider, run):
    server = provider()
    done = run("repair", write(tmp_path, request("chat", 1)), "--base-url", server.url)
    assert (done.status, server.seen) == (2, []) and "--replay" in done.err


def lacks_status(seen):
    replayed = [item for item in seen.history if item.get("type") in ("function_call", "function_call_output")]
    return VAGUE if any("status" not in item for item in replayed) else None


def has_null_content(seen):
    return VAGUE if any(message.get("content") is None for message in seen.history) else None


@pytest.mark.parametrize(("dialect", "rule"), [("responses", lacks_status), ("chat", has_null_content)])
def test_a_gentle_cure_comes_before_the_quarantine(dialect, rule, tmp_path, provider, repair):
    body, server = request(dialect, 6), provider(rule)
    store = write(tmp_path, body)
    assert repair(store, server).status == 0
    assert lost_from(json.loads(store.read_text()), content_of(body)) == [] and len(server.seen) <= 14
    assert "[Called" not in store.read_text()


def test_a_call_that_is_rejected_as_a_call_becomes_text(tmp_path, provider, repair):
    body, server = request("chat", 4), provider(rejecting('"id":"call_2"'))
    store = write(tmp_path, body)
    assert repair(store, server).status == 0
    assert "argument 2." in store.read_text() and "output 2." in store.read_text()


@pytest.mark.parametrize(
    "answer",
    [
        Response(403, '{"error": {"message": "Forbidden"}}'),
        Response(403, "<html>Blocked</html>"),
        Response(200, '{"type": "message", "content": [], "stop_reason": "refusal"}'),
    ],
)
def test_a_filter_is_told_from_a_bad_key_and_from_acceptance(answer, tmp_path, provider, repair, replay):
    store = write(tmp_path, request("anthropic", 4))
    server = provider(lambda seen: answer if "output 2." in seen.text else None)
    report = replay(store, server)
    assert (report.outcome, report.cause, report.status) == ("rejected", "history", answer.status)
    assert repair(store, server).status == 0
    assert "output 2." not in store.read_text() and "output 3." in store.read_text()


def test_a_passing_error_changes_nothing(tmp_path, provider, repair):
    errors = iter([rejection("Please retry.")])
    store, server = write(tmp_path, request("chat", 3, images=(1,))), provider(lambda seen: next(errors, None))
    before = store.read_bytes()
    assert repair(store, server).status == 0
    assert store.read_bytes() == before


def test_a_text_file_is_written_out_before_a_search_can_remove_it(tmp_path, provider, repair):
    data = base64.b64encode(b'{"budget": 4711}').decode()
    file = {"type": "file", "file": {"filename": "b.json", "file_data": f"data:application/json;base64,{data}"}}
    body = request("chat", 2)
    body["messages"][0]["content"] = [{"type": "text", "text": "Read this."}, file]
    store = write(tmp_path, body)
    assert repair(store, provider(rejecting("file_data"))).status == 0
    assert "4711" in store.read_text()
