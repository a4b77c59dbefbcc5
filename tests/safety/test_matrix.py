"""Each fault that a host can hold, planted in its healthy fixture: cure, untouched bytes and exact undo."""

import json
import re
from collections import Counter

import pytest

import convdoctor
from convdoctor.dialects.editing import changes_for, tidying
from convdoctor.errors import Declined
from convdoctor.hosts import HOSTS
from convdoctor.journal.run import Run
from convdoctor.model.changes import Put
from convdoctor.model.edits import Answer, Drop, Insert, Mend, Set
from convdoctor.options import Options
from convdoctor.reading import conversations, one_conversation
from convdoctor.repairing.commit import Commit, Safeguards
from convdoctor.stores.view import View
from tests.support import judge
from tests.support.cases import copy_case, lost_from, read_case, snapshot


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
        host, _, only = one_conversation(view, str(store), Options(**options)).store
        (conversation,) = conversations(view, host, only)
        specimen = Specimen(conversation)
        said = [part.text for part in conversation.stored_parts if part.kind == "text" and part is not specimen.reply]
        edits = FAULTS[fault](specimen)
        changes = changes_for(conversation, edits)
        view.patch(host.write(view, conversation, changes + tidying(edits, changes)))
        Commit(view, Run.new(), Safeguards(backup=False)).execute([], lambda staged: None)
    return said


def records_touched(before, after):
    """How many lines or rows are gone or changed. A row that only has a new id to keep its order is not counted."""

    def records(stores):
        for content in stores.values():
            if isinstance(content, bytes):
                yield from re.split(rb'\n(?=[({])|,\s*(?=\{"parts")|\]\s*$', content)
            else:
                yield from (re.sub(r"^\(-?\d+, ", "", row) for rows in content.values() for row in rows)

    return (Counter(records(before)) - Counter(records(after))).total()


def records_shown(result):
    steps = [step for conversation in result.conversations for step in conversation.steps]
    return sum(len(step.differences) for step in steps) + sum(len(c.bookkeeping) for c in result.conversations)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("host", HOSTS)
def test_planted_fault(host, fault, tmp_path, record_property):
    case, store = read_case(f"{host}/healthy"), copy_case(f"{host}/healthy", tmp_path)
    options = {"conversation": case.get("conversation"), **case.get("options", {})}
    healthy = snapshot(tmp_path)
    try:
        said = plant(fault, store, options)
    except (Declined, json.JSONDecodeError):  # the second: the host stores a value and encodes it while sending
        assert snapshot(tmp_path) == healthy
        record_property("cell", "cannot be held")
        return
    planted = snapshot(tmp_path)

    result = convdoctor.repair(store, strict=True, **options)
    assert result.exit_status() == 0
    request = convdoctor.export(store, **options)
    assert judge.objections(request) == [] and lost_from(request, said) == []
    assert not convdoctor.repair(store, strict=True, **options).written
    record_property("cell", "repaired" if result.written else "harmless or healed by the host")
    if result.written:
        assert records_touched(planted, snapshot(tmp_path)) <= records_shown(result)
        convdoctor.undo(result.run)
    assert snapshot(tmp_path) == planted
