"""`rewind` on every host: the earlier turns stay, a provider would accept them, and undo restores the rest."""

import json

import pytest

import convdoctor
from convdoctor.errors import UsageError
from convdoctor.options import Options
from convdoctor.repairing.apply import write_in_place
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.rewind import Rewind
from convdoctor.showing import read_for_showing
from convdoctor.stores.view import View
from tests.helpers import judge
from tests.helpers.cases import case_names, copy_case, read_case, snapshot
from tests.helpers.command import convdoctor as command

ONLY_READ = ("recording", "trace", "llm", "gptme")
HEALTHY = [name for name in case_names() if name.endswith("/healthy") and not name.startswith(ONLY_READ)]


def rewind(store, options, to=None):
    with View() as view:
        return write_in_place(Rewind(view, str(store), options, to).plan, Safeguards(True, None, False))


def said(transcript):
    return [
        item.text
        for entry in transcript.entries
        for item in entry.items
        if item.kind == "text" and item.location and "convdoctor rewind" not in item.text
    ]


@pytest.mark.parametrize("name", HEALTHY)
def test_each_host_can_be_rewound_to_before_its_last_reply(name, tmp_path):
    case, store = read_case(name), copy_case(name, tmp_path)
    reading = {"at_rest": 0, **case.get("options", {})}
    main = (c for c in convdoctor.scan(store, **reading).conversations if not c.secondary)
    reading["conversation"] = max(main, key=lambda conversation: conversation.messages).id
    options, before = Options(**reading), snapshot(tmp_path)
    transcript = read_for_showing(str(store), options, full=True)
    last = next(entry for entry in reversed(transcript.entries) if entry.role == "assistant" and entry.location)

    rewind(store, options, transcript.shorthand.place(last.location))

    gone = {item.text for item in last.items if item.kind == "text" and item.text}
    now = said(read_for_showing(str(store), options, full=True))
    assert now and now == said(transcript)[: len(now)]
    assert all(now.count(text) < said(transcript).count(text) for text in gone)
    assert not convdoctor.scan(store, **reading).wedged
    assert judge.objections(convdoctor.export(store, **reading)) == []
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


CALL = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": '{"file": "notes"}'}}
TURNS = [
    {"role": "user", "content": "Read the notes"},
    {"role": "assistant", "content": "Reading", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "The poison"},
    {"role": "user", "content": "Well?"},
]


def test_the_call_of_a_result_that_goes_stays_as_text_and_the_prompts_are_printed(tmp_path):
    (store := tmp_path / "chat.json").write_text(json.dumps(TURNS))
    assert "│ Well?" in command("rewind", store, "--dry-run").stdout and json.loads(store.read_text()) == TURNS
    assert command("rewind", store).returncode == 0
    left = json.loads(store.read_text())
    assert judge.objections({"messages": left}) == [] and "notes" in left[1]["content"] and len(left) == 2


@pytest.mark.parametrize(
    ("turns", "to", "cause"),
    [(TURNS[:2], None, "nothing follows"), (TURNS[:1], None, "nothing would be left"), (TURNS, "/9", "no record")],
)
def test_it_says_why_there_is_nothing_to_do(turns, to, cause, tmp_path):
    (store := tmp_path / "chat.json").write_text(json.dumps(turns))
    with pytest.raises(UsageError, match=cause):
        rewind(store, Options(), to)
    assert json.loads(store.read_text()) == turns
