"""The request that Claude Code sends just before and just after the release that began each healing step."""

import json

import pytest

import convdoctor
from tests.helpers.claude_code import NEW, OLD, Transcript, call, image, result, text, thinking

DONE = [text("done")]
SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
FAILED_WITH_IMAGE = result("a", [text("no"), image()], is_error=True)


def turns(*contents):
    """Return a function that writes replies and user contents alternately."""

    def write(log):
        for number, content in enumerate(contents):
            log.user(content) if number % 2 else log.reply(*content)

    return write


def one_record(content, then="again"):
    def write(log):
        log.add("assistant", message={"id": "msg_x", "role": "assistant", "content": content})
        log.user(then)

    return write


def stored_error(log):
    log.error("API Error: 500 overloaded")
    log.user("again")


def parallel_results(log):
    first, second = log.reply(call("a"), call("b"))
    log.user([result("a", "first output")], parentUuid=first["uuid"])
    log.user([result("b")], parentUuid=second["uuid"])


def missing_parent(log):
    log.reply(*DONE, timestamp="2026-01-01T00:00:19.000Z")
    log.user("again", parentUuid="gone", timestamp="2026-01-01T00:00:20.000Z")


def two_branches(log):
    prompt = log.last
    (older,) = log.reply(text("older branch"))
    log.reply(text("newer branch"), parentUuid=prompt)
    log.point(older)


def change_of_model(log):
    log.reply(thinking(), *DONE, model="claude-opus-4-1")
    log.turn("again")


def sent(folder, version, write):
    log = Transcript(version)
    log.user("question")
    write(log)
    return json.dumps(convdoctor.export(log.save(folder))["messages"])


# Step: the transcript, the last release without the step, the first with it, and a text in the request.
STOPS_SENDING = {
    "omits-errors": (stored_error, "1.0.128", "2.0.0", "overloaded"),
    "drops-thinking-replies": (turns([thinking()], "again"), "2.1.6", "2.1.7", "hmm"),
    "drops-stray-results": (turns(DONE, [result("lost"), text("and")]), "2.1.20", "2.1.21", "lost"),
    "drops-unanswered-records": (one_record([text("reading"), call("a")]), "2.1.29", "2.1.30", "reading"),
    "drops-blank-replies": (turns([text(" "), *DONE], "again"), "2.1.31", "2.1.32", '" "'),
    "drops-blank-thinking-replies": (turns([thinking(), text(" ")], "again"), "2.1.32", "2.1.33", "hmm"),
    "drops-second-results": (turns([call("a")], [result("a"), result("a", "twice")]), "2.1.75", "2.1.76", "twice"),
    "drops-unfinished-server-calls": (turns([SERVER_CALL, *DONE], "again"), "2.1.76", "2.1.77", "srvtoolu_1"),
    "mends-failed-results": (turns([call("a")], [FAILED_WITH_IMAGE]), "2.1.82", "2.1.83", "image/png"),
    "drops-second-calls": (turns([call("a"), call("a", name="Grep")], [result("a")]), "2.1.87", "2.1.88", "Grep"),
    "mends-surrogates": (turns([text("half \ud83d")], "again"), "2.1.131", "2.1.132", "\\ud83d"),
    "drops-blank-prompts": (turns(DONE, [text(" "), text("again")]), "2.1.151", "2.1.152", '" "'),
    "drops-foreign-thinking": (change_of_model, "2.1.151", "2.1.152", "hmm"),
    "skips-non-blocks": (one_record([7654, *DONE]), "2.1.274", "2.1.275", "7654"),
    "drops-empty-text": (turns([text(""), *DONE], "again"), "2.1.276", "2.1.277", '""'),
    "cuts-names": (turns([call("a", name="n" * 250)], [result("a")]), "2.1.280", "2.1.281", "n" * 201),
}
STARTS_SENDING = {
    "answers-calls": (turns([call("a")], "wait", DONE, [result("a")]), "2.1.19", "2.1.20", "Tool result missing"),
    "gathers-results": (parallel_results, "2.1.79", "2.1.80", "first output"),
    "bridges-gaps": (missing_parent, "2.1.90", "2.1.91", "question"),
    "sends-empty-text": (turns([text(""), *DONE], "again"), "2.1.110", "2.1.111", '""'),
    "follows-pointer": (two_branches, "2.1.119", "2.1.120", "older branch"),
    "answers-last-calls": (turns([call("a")]), "2.1.280", "2.1.281", "Tool call interrupted"),
    "reads-object-output": (turns([call("a")], [result("a", {"n": 1})]), "2.1.285", "2.1.286", '"{\\"n\\":1}"'),
    "wraps-input": (turns([call("a", input="words")], [result("a")]), "2.1.333", "2.1.334", "__unparsedToolInput"),
    "keeps-failed-media": (turns([call("a")], [FAILED_WITH_IMAGE]), "2.1.338", "2.1.339", "image/png"),
}


@pytest.mark.parametrize("step", STOPS_SENDING)
def test_a_step_takes_something_out_of_the_request(step, tmp_path):
    write, last_without, first_with, mark = STOPS_SENDING[step]
    assert mark in sent(tmp_path, last_without, write)
    assert mark not in sent(tmp_path, first_with, write)


@pytest.mark.parametrize("step", STARTS_SENDING)
def test_a_step_puts_something_into_the_request(step, tmp_path):
    write, last_without, first_with, mark = STARTS_SENDING[step]
    assert mark not in sent(tmp_path, last_without, write)
    assert mark in sent(tmp_path, first_with, write)


@pytest.mark.parametrize("version", ["1.0.128", OLD, NEW])
def test_every_version_drops_an_open_call_and_fills_an_empty_reply(version, tmp_path):
    assert "tool_use" not in sent(tmp_path, version, turns([call("a")], "again"))
    assert "(no content)" in sent(tmp_path, version, one_record([]))


def test_records_of_rejections_take_thinking_and_media_out_of_the_request(tmp_path):
    def write(log):
        turns([thinking(), *DONE], [text("look"), image()])(log)
        log.error("API Error: 400", apiError="media_removed", apiErrorParams={"media": "image"})
        log.add("attachment", attachment={"type": "thinking_stripped"})

    request = sent(tmp_path, NEW, write)
    assert "look" in request and "image/png" not in request
    assert "done" in request and "hmm" not in request


def test_the_first_of_two_records_on_a_line_is_sent_from_2_1_113(tmp_path):
    def request(version):
        log = Transcript(version)
        log.turn("first")
        prompt, reply = log.lines()
        path = log.save(tmp_path, [prompt, reply.rstrip() + b'{"type":"summary","leafUuid":"x"}\n'])
        return json.dumps(convdoctor.export(path))

    assert "first answered" not in request("2.1.112")
    assert "first answered" in request("2.1.113")


def cycle(log):
    log.records[0]["parentUuid"] = log.reply(*DONE)[0]["uuid"]


@pytest.mark.parametrize(
    ("write", "last_without", "first_with"),
    [(cycle, "2.1.29", "2.1.30"), (one_record(None), "2.1.274", "2.1.275"), (one_record("bare"), "2.1.276", "2.1.277")],
)
def test_a_record_that_stopped_the_loader_is_no_error_in_later_releases(write, last_without, first_with, tmp_path):
    """The earlier release builds no request at all, so only the verdict can differ."""

    def has_error(version):
        log = Transcript(version)
        log.user("question")
        write(log)
        return any(finding.severity == "error" for finding in convdoctor.scan(log.save(tmp_path)).findings)

    assert has_error(last_without)
    assert not has_error(first_with)
