"""A large file is read in pieces and by several workers, with the result that it gives when it is read whole."""

import gzip
import json

import pytest

import convdoctor
from convdoctor.checking.scan import scan_stores
from convdoctor.hosts.general import request
from convdoctor.hosts.general.request import arrays, message_lines
from convdoctor.options import Options
from convdoctor.stores import forms
from convdoctor.support.parallel import CONVERSATIONS_READ
from tests.helpers import judge

THREADS = 12


def messages(number):
    call = {"id": "call_1", "type": "function", "function": {"name": "ls", "arguments": "{" + "}" * (number % 4 > 0)}}
    yield {"role": "user", "content": f"Question {number} ] , é" + "\ud83d" * (number == 5)}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": "call_1", "content": "x" * 700 * number}
    yield {"role": "assistant", "content": "Done" if number % 4 else "Error code: 400"}


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


CHATS = [{"model": "gpt-4o", "messages": list(messages(number))} for number in range(THREADS)]
TAGGED = [[{"session_id": f"s{n}", **message} for message in messages(n)] for n in range(THREADS)]
LAYOUTS = {
    "array": json.dumps(CHATS),
    "indented array": json.dumps(CHATS, indent=2) + "\n",
    "array of lists": json.dumps([chat["messages"] for chat in CHATS]),
    "array of one": json.dumps(CHATS[:1]),
    "conversation a line": lines(CHATS),
    "conversation a line, torn": lines(CHATS) + '{"messages": [',
    "conversation a line, one cut": lines(CHATS[:3]) + '{"messages": [\n' + lines(CHATS[3:]),
    "threads": lines(message for thread in TAGGED for message in thread),
    "interleaved threads, torn": lines(message for step in zip(*TAGGED, strict=True) for message in step) + '{"ro',
    "one thread": lines(message for number in range(THREADS) for message in messages(number)),
}


@pytest.fixture
def as_large(monkeypatch):
    def switch():
        for module in (request, arrays, message_lines):
            monkeypatch.setattr(module, "LARGE_FILE", 0)
        monkeypatch.setattr(arrays, "MIB", 256)
        monkeypatch.setattr(forms, "_UNCHECKED_BYTES", 100)

    return switch


def verdicts(report):
    assert not report.failures
    return [(c.id, c.messages, [(f.rule, f.location) for f in c.findings]) for c in report.conversations]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_scan_and_the_repair_are_the_same(layout, pack, tmp_path, as_large):
    (store := tmp_path / "chats.json").write_bytes(original := pack(LAYOUTS[layout].encode()))
    whole = convdoctor.scan(store)
    convdoctor.repair(store, output=tmp_path / "whole")
    assert whole.wedged

    as_large()
    assert verdicts(convdoctor.scan(store)) == verdicts(whole)
    convdoctor.repair(store)
    assert store.read_bytes() == (tmp_path / "whole").read_bytes() != original
    assert not convdoctor.scan(store).wedged
    assert judge.objections(convdoctor.export(store, conversation=whole.wedged[0].id)) == []
    convdoctor.undo(store)
    assert store.read_bytes() == original


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_shares_of_workers_add_up_to_the_whole(layout, tmp_path, as_large, monkeypatch):
    (store := tmp_path / "chats.json").write_text(LAYOUTS[layout])
    whole = convdoctor.scan(store)
    as_large()
    shares = []
    monkeypatch.setattr(
        "convdoctor.checking.verdicts.spread", lambda work, items, *_, **__: shares.extend(items) or map(work, items)
    )
    report = scan_stores([str(store)], Options(), workers=5)
    assert verdicts(report) == verdicts(whole) and report.stores == 1
    assert len(shares) == (1 if layout == "one thread" else 5)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-300],
        lambda text: text[:-1],
        lambda text: text + "x",
        lambda text: text[:-1] + ",]",
        lambda text: text.replace('"Question 7', "Question 7"),
        lambda text: text[:-1] + ', {"role": "user", "content": "Hi"}]',
    ],
)
def test_a_large_array_that_is_spoilt_is_refused_and_left_alone(spoil, tmp_path, as_large):
    (store := tmp_path / "chats.json").write_text(spoilt := spoil(LAYOUTS["array"]))
    as_large()
    with pytest.raises(convdoctor.ConvdoctorError, match=r"not valid JSON|both conversations and"):
        convdoctor.repair(store)
    assert store.read_text() == spoilt


def test_a_pasted_error_costs_no_second_pass_and_finds_its_conversation_in_any_share(tmp_path, as_large):
    last = lines(CHATS[-1:]).replace("call_1", "call_9f8e7d6c5b4a")
    (store := tmp_path / "chats.json").write_text(lines(CHATS[:-1]) + last)
    error = "No tool output found for function call call_9f8e7d6c5b4a."
    before = CONVERSATIONS_READ.count
    alone = scan_stores([str(store)], Options(error=error))
    assert CONVERSATIONS_READ.count - before == THREADS
    assert [c.id for c in alone.conversations if c.error_rank is not None] == [str(THREADS)]
    as_large()
    assert scan_stores([str(store)], Options(error=error), workers=3).conversations == alone.conversations


def test_a_guessed_end_of_an_element_is_the_real_one():
    from convdoctor.hosts.general.request.arrays import _element_at

    elements = [{"id": 1, "messages": [{"id": 2, "content": '}, {"id": 3}'}]}, {"id": {"id": 4}}, {"id": 5}, [6], {}]
    text = json.dumps(elements)
    start = 1
    for element in elements:
        value, end = _element_at(text.encode(), text, start)
        assert (value, text[start:end]) == (element, json.dumps(element))
        start = end + 2
