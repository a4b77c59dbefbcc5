"""Each fault that a host can hold, planted in its healthy fixture: cure, untouched bytes and exact undo."""

import difflib
import json
import re
from collections import Counter

import pytest

import convdoctor
from convdoctor.dialects.editing import changes_for, tidying
from convdoctor.errors import Declined
from convdoctor.hosts import host_class
from convdoctor.journal.run import Run
from convdoctor.layouts.host import LayoutHost
from convdoctor.model.changes import Put
from convdoctor.model.edits import Answer, Drop, Insert, Mend, Set
from convdoctor.options import Options
from convdoctor.programs import PROGRAMS
from convdoctor.reading.conversations import conversations, one_conversation
from convdoctor.repairing.commit import Commit, Safeguards
from convdoctor.stores.view import View
from tests.helpers import judge
from tests.helpers.cases import copy_case, lost_from, query, read_case, snapshot
from tests.helpers.snapshots import assert_snapshot


class Specimen:
    def __init__(self, conversation):
        self.conversation = conversation
        self.pairs = [(c, r) for c, r in conversation.pairing.result_of.items() if c.slot and r.slot]
        self.call, self.result = self.pairs[0]
        replies = [part for message in conversation.messages if message.role == "assistant" for part in message.parts]
        self.reply = [part for part in replies if part.kind == "text" and part.slot and not part.blank][-1]

    def cut_arguments(self):
        if "json_text" not in self.call.fields:
            raise Declined("arguments are stored as a value")
        path = self.call.slot.path + self.call.path + self.call.fields["json_text"]
        return [Mend(changes=[Put(self.call.slot.record, path, '{"path": "a.t')])]

    def with_id(self, pair, new):
        return [Set(part, "id", new) for part in pair]


FAULTS = {
    "cut arguments": Specimen.cut_arguments,
    "arguments in a list": lambda s: [Set(s.call, "content", ["a.txt"])],
    "pruned call": lambda s: [Drop(s.call)],
    "pruned result": lambda s: [Drop(s.result)],
    "result of another call": lambda s: [Set(s.result, "id", "call_lost")],
    "second result": lambda s: [Answer([(s.call, "Once more.")], s.result)],
    "notice before the result": lambda s: [Insert(s.conversation.message_of(s.call), "user", ["A notice."])],
    "reused id": lambda s: s.with_id(s.pairs[-1], s.call.id),
    "foreign id": lambda s: s.with_id(s.pairs[0], "functions.read:0/" * 5),
    "blank id": lambda s: s.with_id(s.pairs[0], ""),
    "bad name": lambda s: [Set(s.call, "name", "read <file>." * 20)],
    "empty reply": lambda s: [Set(s.reply, "content", "")],
    "lone surrogate": lambda s: [Set(s.reply, "content", s.reply.text + "\ud83d")],
}


def plant(fault, store, options):
    """Returns what was said in the conversation, less the reply that some faults spoil."""
    with View() as view:
        host, _, only = one_conversation(view, str(store), Options(removal_asked=True, **options)).store
        (conversation,) = conversations(view, host, only)
        specimen = Specimen(conversation)
        said = [part.text for part in conversation.stored_parts if part.kind == "text" and part is not specimen.reply]
        edits = FAULTS[fault](specimen)
        changes = changes_for(conversation, edits)
        view.patch(host.write(view, conversation, changes + tidying(edits, changes)))
        Commit(view, Run.new(), Safeguards(backup=False)).execute([], lambda staged: None)
    return said


def records_touched(before, after):
    """How many lines or rows are gone or changed. A row's key is part of it."""

    def records(stores):
        for content in stores.values():
            if isinstance(content, bytes):
                yield from re.split(rb'\n(?=[({])|,\s*(?=\{"parts")|\]\s*$', content)
            else:
                yield from (row for rows in content.values() for row in rows)

    return (Counter(records(before)) - Counter(records(after))).total()


def records_shown(result):
    steps = [step for conversation in result.conversations for step in conversation.steps]
    return sum(len(step.differences) for step in steps) + sum(len(c.bookkeeping) for c in result.conversations)


def search_results(store):
    """What each full-text index of a database finds, by row id."""
    if not store.is_file() or not store.read_bytes().startswith(b"SQLite"):
        return {}
    indexes = query(store, "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%fts5%'")
    words = ("the", "file", "called")
    return {(n, w): query(store, f"SELECT rowid FROM {n}(?) ORDER BY 1", w) for (n,) in indexes for w in words}


def request_lines(store, options):
    """Return the exported request as short lines: one for each message, or for each block of a message."""
    request = convdoctor.export(store, **options)
    lines = []
    for message in request.get("messages") or request.get("input") or request.get("contents") or []:
        key = next((key for key in ("content", "parts") if isinstance(message.get(key), list)), None)
        pieces = [{message.get("role"): block} for block in message[key]] if key else [message]
        lines += [re.sub(r'([^"]{60})[^"]{10,}', r"\1...", json.dumps(piece)) for piece in pieces]
    return lines


def outcome_of(host, fault, folder):
    case, store = read_case(f"{host}/healthy"), copy_case(f"{host}/healthy", folder)
    options = {"conversation": case.get("conversation"), **case.get("options", {})}
    healthy, healthy_request = snapshot(folder), request_lines(store, options)
    try:
        said = plant(fault, store, options)
    except (Declined, json.JSONDecodeError):  # the second: the host stores a value and encodes it while sending
        assert snapshot(folder) == healthy
        return "cannot be planted"
    planted, searches = snapshot(folder), search_results(store)
    diff = list(difflib.unified_diff(healthy_request, request_lines(store, options), n=0, lineterm=""))[2:]
    sent = "".join(f"\n    {line}" for line in diff if not line.startswith("@@"))

    # Through a layout, a fault with a reply behind it counts only once the provider has rejected the conversation.
    is_rejected = issubclass(host_class(host), LayoutHost) and judge.objections(convdoctor.export(store, **options))
    rejection = {"error": "400 Bad Request"} if is_rejected and host != "table" else {}
    result = convdoctor.repair(store, strict=True, **options, **rejection)
    assert result.exit_status() == 0
    request = convdoctor.export(store, **options)
    assert judge.objections(request) == [] and lost_from(request, said) == []
    assert not convdoctor.repair(store, strict=True, **options).written
    if result.written:
        assert records_touched(planted, snapshot(folder)) <= records_shown(result)
        convdoctor.undo(result.run)
    assert (snapshot(folder), search_results(store)) == (planted, searches)
    rules = {finding.rule for repair in result.conversations for step in repair.steps for finding in step.findings}
    return (", ".join(sorted(rules)) or "no repair needed") + (sent or "\n    The request is the same as before.")


@pytest.mark.parametrize("host", [name for name in PROGRAMS if not host_class(name).read_only])
def test_each_planted_fault_has_its_pinned_outcome(host, tmp_path_factory):
    """tests/snapshots/matrix/ gives the rules whose fixes cure each cell, and how the fault changes the request."""
    rows = (f"{fault}: {outcome_of(host, fault, tmp_path_factory.mktemp('cell'))}\n" for fault in FAULTS)
    assert_snapshot(f"matrix/{host}", "".join(rows))
