"""Versions between those that were tried with every fault, and a host that runs on during a repair."""

import json

import pytest

import convdoctor
from tests.helpers.claude_code import NEW, OLD, Transcript, broken_links, call, records_of, result, text, thinking

BETWEEN = "2.1.50"
DONE = [text("done")]


def errors(path, **options):
    return {f.rule for f in convdoctor.scan(path, **options).findings if f.severity == "error"}


def exchange(version, *turns):
    """Replies and user contents in turn, behind a prompt."""
    log = Transcript(version)
    log.user("question")
    for number, content in enumerate(turns):
        log.user(content) if number % 2 else log.reply(*content)
    return log


@pytest.mark.parametrize(
    ("turns", "last_without", "first_with"),
    [
        ([[thinking()], "again"], "2.1.6", "2.1.7"),
        ([DONE, [result("lost"), text("and")]], "2.1.20", "2.1.21"),
        ([[text("\n\n")], "again"], "2.1.31", "2.1.32"),
        ([[call("a")], [result("a"), result("a")]], "2.1.75", "2.1.76"),
        ([[call("a"), call("a", name="Grep")], [result("a")]], "2.1.87", "2.1.88"),
        ([[text("half \ud83d")], "again"], "2.1.131", "2.1.132"),
        ([[text(""), *DONE], "again"], "2.1.276", "2.1.277"),
        ([[call("a", name="n" * 250)], [result("a")]], "2.1.280", "2.1.281"),
        ([[call("a", input="words")], [result("a")]], "2.1.333", "2.1.334"),
    ],
)
def test_healing_is_credited_from_the_release_that_began_it(turns, last_without, first_with, tmp_path):
    assert errors(exchange(last_without, *turns).save(tmp_path))
    assert not errors(exchange(first_with, *turns).save(tmp_path))


def outlived(version=BETWEEN):
    return exchange(version, [call("a", input="words")], [result("a")], DONE)


def test_a_later_reply_shows_that_an_untried_version_copes(tmp_path):
    assert not errors(outlived().save(tmp_path))
    assert errors(outlived(OLD).save(tmp_path))


@pytest.mark.parametrize("options", [{"host_version": "2.1.51"}, {"model": "claude-opus-4-1"}])
def test_a_reply_says_nothing_of_another_version_or_model(options, tmp_path):
    assert errors(outlived().save(tmp_path), **options)


def test_a_reply_says_nothing_once_a_request_was_rejected(tmp_path):
    log = outlived()
    log.user("more")
    log.error("API Error: 400 bad request")
    assert errors(log.save(tmp_path))


def test_a_reply_says_nothing_of_a_file_that_has_lost_its_start(tmp_path):
    log = exchange("2.1.14", [call("a")], [result("a")], DONE)
    assert errors(log.save(tmp_path, log.lines()[2:])) == {"orphan-tool-result"}


def test_an_error_disproves_healing_that_loses_nothing(tmp_path):
    path = exchange(NEW, [text(""), *DONE], "again").save(tmp_path)
    error = "messages: text content blocks must be non-empty"
    assert not errors(path) and errors(path, error=error)
    convdoctor.repair(path, error=error)
    assert '"text":""' not in path.read_text()


def test_an_unknown_shape_from_a_newer_version_stays(tmp_path):
    log = exchange("2.2.0", DONE)
    log.add("user", message={"role": "user", "stored_in": "blob-7"})
    log.turn("next")
    path = log.save(tmp_path)
    convdoctor.repair(path, strict=True)
    assert records_of(path) == log.records


def test_a_running_host_can_link_to_the_record_that_was_removed(tmp_path):
    log = exchange(OLD, DONE, "second question", [thinking("")])
    path = log.save(tmp_path)
    convdoctor.repair(path)
    log.turn("third")
    path.write_bytes(path.read_bytes() + b"".join(log.lines()[-2:]))
    sent = json.dumps(convdoctor.export(path))
    assert not broken_links(path) and "done" in sent and "third answered" in sent
    assert "hmm" not in sent and "convdoctor" not in sent


def test_a_joined_line_loses_nothing_if_its_record_was_written_again(tmp_path):
    log = exchange(OLD, DONE)
    prompt, reply = log.lines()
    path = log.save(tmp_path, [prompt, reply.rstrip() + b'{"type":"summary","leafUuid":"x"}\n', reply])
    assert [(f.severity, f.rule) for f in convdoctor.scan(path).findings] == [("note", "joined-records")]
