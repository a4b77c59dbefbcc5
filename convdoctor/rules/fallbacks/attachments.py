"""Replacing attachments with notes, which is a choice of its own beside the steps."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Edit, Fix, SetKey
from convdoctor.model.losses import loss_in_key
from convdoctor.model.messages import Part
from convdoctor.model.records import dig
from convdoctor.rules.attachments import attachments, in_place_of, note_for, written_out
from convdoctor.rules.rule import Hit

_WHY = "may be what the provider rejected"


def text_files(conversation: Conversation) -> Iterator[Hit]:
    for part in attachments(conversation):
        if fix := written_out(part):
            yield Hit(part, "this is a text file", [fix])


def find(conversation: Conversation) -> Iterator[Hit]:
    for part in attachments(conversation):
        yield Hit(part, "this is an attachment", [in_place_of(part, _WHY)])
    for message in conversation.messages:
        held = [key for key, value in (message.extra or {}).items() if value and loss_in_key(key) == "attachment"]
        if held and message.role != "other":
            transcript = dig(message.extra, ("audio", "transcript"))
            note = "\n".join(filter(None, [transcript, note_for(Part("opaque"), _WHY).text]))
            edits: list[Edit] = [SetKey(message, key, REMOVE) for key in held]
            edits += [AsText(part, f"{part.text}\n{note}") for part in message.of("text")[-1:]]
            if message.form in ("null", "absent"):
                edits.append(SetKey(message, "content", note))
            yield Hit(message, "this message has an attachment in a key", [Fix("replace it with a text note", edits)])
