"""A session's three files as the one conversation that Cline sends."""

from __future__ import annotations

import os
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from convdoctor.errors import NotUnderstood
from convdoctor.hostkit.healing import (
    HealingStep,
    answer_open_calls,
    drop_blank_text,
    drop_unsigned_reasoning,
    each_part,
    replace_bad_arguments,
    well_formed,
)
from convdoctor.hostkit.outgoing import outgoing
from convdoctor.hostkit.routes import mark_custom_provider
from convdoctor.hostkit.turns import Turns
from convdoctor.hosts.cline.compaction import replaced_count
from convdoctor.hosts.cline.documents import document_or_damage
from convdoctor.hosts.cline.shape import ClineShape
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Message, Part
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, Record, dig
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_SHAPE = ClineShape()
_OVERWRITES = "do not resume this session: Cline opens it as an empty chat, and overwrites the file at the next prompt"
_WHOLE_HISTORY = "Cline ignores this summary and sends the whole history"
_DIALECTS = {"anthropic": "anthropic", "openai-compatible": "chat"}
_LARGEST_IMAGE = 5 << 20
_IMAGE_TYPES = {b"\x89PN": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF": "image/gif", b"RIF": "image/webp"}


def conversation_in(view: View, path: str, stem: str, options: Options) -> Conversation:
    manifest = try_loads(view.file(f"{stem}.json").whole()) if os.path.isfile(f"{stem}.json") else None
    found = document_or_damage(view.file(path), "fatal", _OVERWRITES)
    document, damage = (Record({"messages": []}), [found]) if isinstance(found, Damage) else (found, [])
    stored = _messages(document, path, damage)
    turns = Turns()
    turns.use(dig(manifest, ("model",)), version=dig(document.value, ("origin", "version")))
    provider = dig(manifest, ("provider",))
    history: list[Message] = []
    for message in stored:
        value = message.slots[0].value
        turns.use(dig(value, ("modelInfo", "id")))
        provider = dig(value, ("modelInfo", "provider")) or provider
        if dig(value, ("metadata", "displayOnly")) is not True:
            history.append(message)
            if message.role == "assistant" and "modelInfo" in value:
                turns.replied(message.slots[0], message.time)
        elif dig(value, ("metadata", "displayRole")) == "error":
            turns.failed(message.text, message.time, document, message.slots[0].path)
    turns.use(dialect=_DIALECTS.get(str(provider)))
    turns.follow(options)
    was_run = turns.version == "3.0.76"
    summary, replaced = _compacted(view, f"{stem}.compaction.json", history, damage, was_run) if stored else ([], 0)
    conversation = outgoing(os.path.basename(stem), summary + history[replaced:], _steps(turns.dialect), turns.dialect)
    turns.describe(conversation, was_run=was_run and str(provider) in _DIALECTS)
    if provider not in ("anthropic", "openai-native"):
        mark_custom_provider(conversation, str(provider or ""))
    about = conversation.about
    about.project = cwd if isinstance(cwd := dig(manifest, ("cwd",)), str) else None
    about.updated = dig(document.value, ("updated_at",))
    about.secondary = dig(document.value, ("agent",)) not in (None, "lead")
    about.compacted, about.first_prompt = bool(summary), history[0].text if replaced else None
    about.unsent = history[:replaced] if options.unsent else []
    conversation.behaviour.open_call, conversation.damage = "sent", damage
    return conversation


def _messages(document: Record, path: str, damage: list[Damage]) -> list[Message]:
    if not isinstance(listed := dig(document.value, ("messages",)), list):
        raise NotUnderstood(path, "holds no list of Cline messages", "Do not resume it; restore it from a backup.")
    damage += _malformed(document, listed)
    return [_SHAPE.read(document, ("messages", index)) for index in range(len(listed))]


def _malformed(document: Record, messages: list[Json]) -> Iterator[Damage]:
    for index, message in enumerate(messages):
        path, content = ("messages", index), dig(message, ("content",))
        if isinstance(content, str | list):
            continue
        change: Change = Cut(document, path)
        if content is not None:
            change = Put(document, (*path, "content"), [content] if dig(content, ("type",)) else to_text(content))
        fix = Fix("move it to the quarantine" if content is None else "put it in that form", [Mend(changes=[change])])
        problem = "this message's content is neither text nor a list, so every turn fails before its request"
        yield Damage("malformed", "fatal", document.locate(path), problem, fix)


def _compacted(
    view: View, path: str, history: list[Message], damage: list[Damage], was_run: bool
) -> tuple[list[Message], int]:
    """The compaction's messages, and how many of the history they replace. Those are hashed, so none is edited."""
    if not os.path.isfile(path):
        return [], 0
    document = document_or_damage(view.file(path), "lossy", _WHOLE_HISTORY)
    if isinstance(document, Damage):
        # Closing a torn summary would make it replace messages that it no longer holds.
        damage.append(document._replace(effect="harmless", fix=None) if document.kind != "encoding" else document)
    elif (
        count := replaced_count(document.value, [message.slots[0].value for message in history], was_run)
    ) is not None:
        return _messages(document, path, damage), count
    else:
        problem = f"the messages that were summarised have changed since, so {_WHOLE_HISTORY}"
        damage.append(Damage("header", "harmless", document.locate(), problem))
    return [], 0


def _steps(dialect: str) -> Iterator[HealingStep]:
    yield answer_open_calls("Tool execution was interrupted before a result was produced.")
    yield replace_bad_arguments(lambda text: {"rawInvalidInput": text})
    yield each_part(well_formed)
    yield each_part(_as_image_is_sent)
    yield drop_blank_text
    if dialect == "anthropic":
        yield drop_unsigned_reasoning


def _as_image_is_sent(part: Part) -> Part:
    if part.kind == "image" and part.size > _LARGEST_IMAGE:
        return part.sent_as(
            kind="text", content="[media omitted: invalid or exceeds size limit]", fields={}, media_type=""
        )
    with suppress(ValueError):
        real = _IMAGE_TYPES.get(b64decode(part.content[:4])) if part.kind == "image" else None
        return part.sent_as(media_type=real) if real and real != part.media_type else part
    return part
