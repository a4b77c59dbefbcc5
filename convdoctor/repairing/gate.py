"""What every repair must satisfy. No option turns this off."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Edit, SetOption, subjects
from convdoctor.model.findings import Finding
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Steps

Print: TypeAlias = tuple[object, ...] | None
"""What a part is known by when it is read again. None for blank text, whose loss is no loss."""


class GateRefusal(Exception):
    """The argument says why the repair is not written."""


def print_of(part: Part) -> Print:
    if part.blank and part.kind == "text":
        return None
    # Reading shed content again would double the cost of a large repair, so its length stands for it.
    content = None if part.is_shed or not isinstance(part.content, str) else hash(part.content)
    return (part.kind, part.size, content, *map(print_of, part.children))


def prints_of(conversation: Conversation) -> list[Print]:
    return [print_of(part) for part in conversation.stored_parts]


class Baseline:
    """A conversation before one round of edits."""

    def __init__(self, conversation: Conversation, edits: Sequence[Edit]) -> None:
        named = _named(edits)
        self.prints = prints_of(conversation)
        is_named = [
            part.slot in named and any(path[: len(part.path)] == part.path[: len(path)] for path in named[part.slot])
            for part in conversation.stored_parts
        ]
        self.untouched = [print for print, touched in zip(self.prints, is_named, strict=True) if print and not touched]
        first_named = is_named.index(True) if True in is_named else len(is_named)
        self._first_named = 0 if any(isinstance(edit, SetOption) for edit in edits) else first_named

    def check(self, after: list[Print]) -> None:
        """An emptied history scans clean, so this matters most: all that no edit named is still sent, in order."""
        if not still_sent(self.untouched, after):
            raise GateRefusal("the host would no longer send content that the repair was not meant to touch")

    def first_edit(self, after: list[Print]) -> int:
        pairs = enumerate(zip(self.prints, after, strict=False))
        return min(self._first_named, next((i for i, (old, new) in pairs if old != new), len(after)))


def still_sent(expected: Iterable[Print], sent: Iterable[Print]) -> bool:
    remaining = iter(sent)
    return all(item in remaining for item in expected if item)


def _named(edits: Iterable[Edit]) -> dict[Slot | None, set[Steps]]:
    named: dict[Slot | None, set[Steps]] = {}
    for edit in edits:
        for subject in subjects(edit):
            for part in subject.parts if isinstance(subject, Message) else [subject]:
                named.setdefault(part.slot, set()).add(part.path)
        if isinstance(edit, AsText) and edit.part.kind == "call":
            named[edit.part.slot].add(("content",))  # where content is one string, the call's text joins it
    return named


def errors_by_rule(findings: Iterable[Finding]) -> Counter[str]:
    return Counter(finding.rule for finding in findings if finding.severity == "error")


def check_no_new_error(before: Iterable[Finding], after: Iterable[Finding]) -> None:
    if new := errors_by_rule(after) - errors_by_rule(before):
        raise GateRefusal(f"it would leave a new error ({', '.join(new)})")
