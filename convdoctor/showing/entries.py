"""Turning messages into transcript entries, with each finding attached to the part that it is about."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from convdoctor.checking.examine import Diagnosis
from convdoctor.media.images import inspect_image
from convdoctor.model.findings import Finding
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.prompts import is_boilerplate
from convdoctor.model.shown import Entry, Item
from convdoctor.model.times import moment
from convdoctor.rules.attachments import images
from convdoctor.rules.hints.turns import has_failed
from convdoctor.showing.timeline import Row, Timeline
from convdoctor.support.masking import masked

_KEPT_CHARACTERS = 2000
"""The number of characters that are kept of each text. It is more than any folded view shows."""


class EntryMaker:
    def __init__(self, timeline: Timeline, diagnoses: Sequence[Diagnosis], full: bool) -> None:
        self._timeline = timeline
        self._diagnoses = diagnoses
        self._full = full
        self._waiting: dict[object, list[Finding]] = defaultdict(list)
        for diagnosis in diagnoses:
            self._waiting[_key(diagnosis.subject)].append(diagnosis.finding)

    def remaining_findings(self) -> list[Finding]:
        return [diagnosis.finding for diagnosis in self._diagnoses if _key(diagnosis.subject) in self._waiting]

    def _findings(self, subject: Part | Message) -> list[Finding]:
        return self._waiting.pop(_key(subject), [])

    def entry(self, row: Row, sought: bool) -> Entry:
        message = row.message
        own = [part for part in message.parts if part not in self._timeline.beside_call]
        # The records of results that moved to their calls are no longer what the heading is about.
        moved = bool(own) and own[0].slot is not None and bool(message.slots) and own[0].slot is not message.slots[0]
        slot = own[0].slot if moved else None
        location = slot.record.locate(slot.path) if slot else message.locate()
        items, time = [self._item(part) for part in own], moment(message.time)
        return Entry(message.role, location, time, row.fate, items, self._findings(message), list(row.cuts), sought)

    def _item(self, part: Part) -> Item:
        item = Item(part.kind, part.locate(), name=part.shown_name, id=part.id, findings=self._findings(part))
        if part.kind in MEDIA:
            return self._with_media(item, part)
        text = part.text
        item.text = masked(text if self._full else text[:_KEPT_CHARACTERS])
        item.characters = len(text)
        item.lines = text.rstrip().count("\n") + 1
        item.boilerplate = part.kind == "text" and is_boilerplate(text)
        if part.kind == "result":
            item.failed = has_failed(part)
            item.media = [self._item(child) for child in part.children if child.kind in MEDIA]
            item.findings += [finding for child in part.children for finding in self._findings(child)]
            if holder := self._timeline.absorbed.get(part):
                item.findings += self._findings(holder)
        elif result := self._timeline.result_of.get(part):
            item.result = self._item(result)
        return item

    def _with_media(self, item: Item, part: Part) -> Item:
        item.media_type = part.media_type
        item.bytes = part.size * 3 // 4
        item.url = masked(part.url).partition(",")[0] if part.url.startswith("data:") else masked(part.url)
        facts = images(self._timeline.conversation).get(part)
        if facts is None and part.kind == "image" and isinstance(data := part.content, str):
            facts = inspect_image(data)
        item.pixels = (facts.width, facts.height) if facts and facts.edge else None
        return item


def _key(subject: object) -> object:
    """Identify a stored part by its location, since healing and windowing make copies of it."""
    if isinstance(subject, Part):
        return (subject.slot, subject.path, subject.kind) if subject.slot else subject
    return subject if isinstance(subject, Message) else None
