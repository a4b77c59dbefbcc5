"""Finding what a provider rejects when its error says nothing."""

import json

import pytest

from tests.provider import VAGUE, Response, rejecting
from tests.replaying.histories import DIALECTS, at, image, request, write

POISONS = {
    "text": "question 5.",
    "answer": "answer 0.",
    "call": "argument 11.",
    "result": "output 7.",
    "image": image(3),
}


def blamed(report, body):
    return [json.dumps(at(body, culprit["pointer"])) for culprit in report.culprits]


@pytest.mark.parametrize("kind", POISONS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_one_guilty_part_is_found(dialect, kind, tmp_path, provider, replay):
    body, server = request(dialect, 12, images=(3, 5)), provider(rejecting(POISONS[kind]))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert (report.exit, report.outcome, report.search, report.cause) == (1, "rejected", "cured", "history")
    (part,) = blamed(report, body)
    assert [name for name, poison in POISONS.items() if poison in part] == [kind]
    assert image(5) not in part and "question 3." not in part
    assert not server.malformed
    assert report.requests == len(server.seen)


@pytest.mark.parametrize("poison", ["question 0.", image(250), "output 333.", "answer 499."])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_2000_messages_take_at_most_20_requests(dialect, poison, tmp_path, provider, replay):
    body, server = request(dialect, 500, images=(250,)), provider(rejecting(poison))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert len(server.seen[0].history) == 2001
    assert poison in blamed(report, body)[0]
    promised = int(report.err.partition("takes up to ")[2].split()[0])
    assert len(server.seen) <= promised <= 20
    assert not server.malformed


def test_one_of_many_parallel_results_and_the_image_inside_it(tmp_path, provider, replay):
    body = request("anthropic", 3)
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image(9)}}
    body["messages"][5]["content"] = [
        {"type": "tool_use", "id": f"t{n}", "name": "look", "input": {}} for n in range(8)
    ]
    results = [{"type": "tool_result", "tool_use_id": f"t{n}", "content": f"bed {n}"} for n in range(8)]
    results[5]["content"] = [{"type": "text", "text": "the plan"}, picture, {"type": "text", "text": "its key"}]
    body["messages"][6]["content"] = results
    server = provider(rejecting(image(9)))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert [culprit["pointer"] for culprit in report.culprits] == ["/messages/6/content/5/content/1"]
    assert not server.malformed


@pytest.mark.parametrize(("poison", "index"), [("sealed", 5), ("argument 1.", 6), ("output 1.", 7)])
def test_a_reasoning_item_stays_with_what_it_led_to(poison, index, tmp_path, provider, replay):
    body = request("responses", 3)
    body["input"][5]["id"] = "fc_1"
    body["input"].insert(5, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"})
    server = provider(rejecting(poison))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert [culprit["pointer"] for culprit in report.culprits] == [f"/input/{index}"]
    assert not server.malformed


def test_a_system_message_and_a_stray_key_can_be_guilty(tmp_path, provider, replay):
    body = request("chat", 4)
    body["messages"][7]["mood"] = "sunny"
    body["messages"].insert(0, {"role": "system", "content": "Mind the frost."})
    report = replay(write(tmp_path, body), provider(rejecting("frost", "sunny")), "--bisect")
    assert [culprit["pointer"] for culprit in report.culprits] == ["/messages/0/content", "/messages/8"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("poisons", [("output 2.", "question 9."), ("question 4.", image(4))])
def test_two_poisons_at_once(dialect, poisons, tmp_path, provider, replay):
    body, server = request(dialect, 12, images=(4,)), provider(rejecting(*poisons))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert report.search == "cured"
    assert all(poison in part for poison, part in zip(poisons, blamed(report, body), strict=True))
    assert not server.malformed


def test_a_later_poison_with_its_own_error_hides_an_earlier_one(tmp_path, provider, replay):
    body = request("chat", 12)
    server = provider(lambda seen: "No frost, please." if "output 10." in seen.text else rejecting("answer 1.")(seen))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert [culprit["pointer"] for culprit in report.culprits] == ["/messages/7/content", "/messages/42"]


def test_what_only_probes_are_rejected_for_is_acquitted(tmp_path, provider, replay):
    def rule(seen):
        if "output 10." in seen.text:
            return VAGUE
        return "An answer is owed." if "question 1." in seen.text and "answer 11." not in seen.text else None

    report = replay(write(tmp_path, request("chat", 12)), provider(rule), "--bisect")
    assert [culprit["pointer"] for culprit in report.culprits] == ["/messages/42"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_turn_is_blamed_for_a_size_limit(dialect, tmp_path, provider, replay):
    server = provider(lambda seen: VAGUE if len(seen.text) > 30_000 else None)
    report = replay(write(tmp_path, request(dialect, 12, padding=600)), server, "--bisect")
    assert (report.exit, report.search, report.culprits) == (1, "cumulative", [])
    assert "No single turn is to blame" in report.message


def test_the_budget_ends_the_search_with_a_range(tmp_path, provider, replay):
    server = provider(rejecting("output 70."))
    report = replay(write(tmp_path, request("chat", 100)), server, "--bisect", "--max-requests", 5)
    assert (report.exit, report.search, report.culprits, len(server.seen)) == (1, "budget", [], 5)
    first, last = (int(end["pointer"].split("/")[2]) for end in report.range)
    assert first <= 282 <= last and last - first < 52


def test_a_passing_error_does_not_steer_the_search(tmp_path, provider, replay):
    server = provider(lambda seen: "A hiccup." if len(server.seen) == 3 else rejecting("output 10.")(seen))
    report = replay(write(tmp_path, request("chat", 12)), server, "--bisect")
    assert [culprit["pointer"] for culprit in report.culprits] == ["/messages/42"]


@pytest.mark.parametrize("failure", [Response(503, "{}"), Response(401, "{}"), "This account is closed.", VAGUE])
def test_nothing_is_blamed_once_every_request_fails(failure, tmp_path, provider, replay):
    server = provider(lambda seen: failure if len(server.seen) > 3 else rejecting("output 10.")(seen))
    report = replay(write(tmp_path, request("chat", 12)), server, "--bisect")
    assert (report.exit, report.outcome, report.culprits) == (2, "inconclusive", [])


def test_a_500_that_only_the_history_draws_is_a_rejection(tmp_path, provider, replay):
    refusal = Response(
        500, '{"error": {"code": 500, "message": "the template cannot render this", "type": "server_error"}}'
    )
    server = provider(lambda seen: refusal if "output 2." in seen.text else None)
    report = replay(write(tmp_path, request("chat", 4)), server, "--bisect")
    assert (report.outcome, report.status, report.culprits[0]["pointer"]) == ("rejected", 500, "/messages/10")


def test_the_text_shows_the_cost_first_then_progress_and_the_record(tmp_path, provider, run):
    server = provider(rejecting("output 2."))
    done = run("replay", write(tmp_path, request("chat", 4)), "--base-url", server.url, "--bisect")
    marks = [f"{server.url}/v1/chat/completions", "worst case is 60 requests", VAGUE, "/messages/10", "--replay"]
    assert [done.out.index(mark) for mark in marks] == sorted(done.out.index(mark) for mark in marks)
    assert "request 3, up to message" in done.err


@pytest.mark.parametrize("command", [("replay", "--bisect"), ("repair", "--replay")])
def test_on_a_terminal_nothing_is_sent_unless_agreed(command, tmp_path, provider, run, monkeypatch):
    monkeypatch.setattr("convdoctor.cli.shared_options.is_interactive", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    server = provider()
    words = (*command, write(tmp_path, request("chat", 1)), "--base-url", server.url)
    assert (run(*words).status, server.seen) == (2, [])
    assert (run(*words, "--yes").status, len(server.seen)) == (0, 1)
