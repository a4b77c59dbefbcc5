"""What the host mends in memory before it sends. The parts of the entries are replaced as it goes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Sequence

from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.log import CONTENT, Entry
from convdoctor.hosts.claude_code.merging import messages_of
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, dig

NO_CONTENT = "(no content)"
NO_RESPONSE = "No response requested."
_LOST_RESULT = "[Tool result missing due to internal error]"
_INTERRUPTED = "[Tool call interrupted: the session ended before this call's result was recorded.]"
_MEDIA_REMOVED = "(media removed — rejected by API)"
_LONGEST_NAME = 200


def sent_messages(chain: Chain, model: str | None, system_turns: bool) -> tuple[list[Message], list[Message] | None]:
    """What is sent, and what would be without the healing that loses content, if there is any."""
    entries, version = chain.sent, chain.version
    marks = [entry for entry in entries if entry.kind == "error" or entry.kind == "attachment"]
    _obey_marks(entries, marks)
    for entry in () if version.sends_errors else marks:
        entry.parts = None
    if version.heals:
        _mend_blocks(entries, chain.log.with_surrogates, model)

    unanswered = _unanswered(entries)
    running = _calls_of_last_reply(entries) if unanswered else set()
    if not version.heals:
        # Neither is a fault: the one may still be running, and the other has its result beside the chain.
        aside = {part.id for entry in chain.off_chain for part in entry.results} if unanswered else set()
        _drop(unanswered, lambda part: part in running or (part.kind == "call" and part.id in aside))
    lost = _lost_with_calls(unanswered, running, version.heals) | (_unfinished(entries) if version.heals else set())
    unhealed = messages_of(entries, system_turns) if lost else None
    if lost:
        _drop(entries, lost.__contains__)
    if version.heals:
        _drop_hollow_replies(entries)
    messages = messages_of(entries, system_turns)
    if version.heals:
        paired, loses = _paired(list(map(_without_blanks, messages)), running)
        messages, unhealed = paired, unhealed or (messages if loses else None)
    last = next((entry for entry in reversed(entries) if entry.slot), None)
    if last and last.kind != "error" and next((m.role for m in reversed(messages) if m.role != "system"), "") == "user":
        messages.append(Message.made_up("assistant", NO_RESPONSE))
    return messages, unhealed


def _drop(entries: Collection[Entry], unwanted: Callable[[Part], bool]) -> None:
    for entry in entries:
        if entry.parts and any(map(unwanted, entry.parts)):
            entry.parts = [part for part in entry.parts if not unwanted(part)]


def _obey_marks(entries: Sequence[Entry], marks: Sequence[Entry]) -> None:
    """The host's own cure for rejected thinking or media is a record which says that it is no longer sent."""
    stripped: Entry | None = None
    removals: dict[Entry, Json] = {}
    for mark in marks:
        value = mark.value
        if dig(value, ("attachment", "type")) == "thinking_stripped":
            stripped = mark
        elif value.get("apiError") == "media_removed":
            removals[mark] = dig(value, ("apiErrorParams", "media"))
    if stripped:
        _drop(entries[: entries.index(stripped)], lambda part: part.kind == "reasoning")
    carriers: list[Entry] = []
    done: set[str] = set()
    for entry in entries if removals else ():
        if entry in removals:
            kind = "image" if removals[entry] == "image" else "document"
            if kind not in done:  # marks in a row count once
                _remove_media(carriers, kind)
            done.add(kind)
        elif entry.kind in ("user", "assistant"):
            done.clear()
            if any(part.kind in ("image", "document") for part in _with_children(entry)):
                carriers.append(entry)


def _with_children(entry: Entry) -> list[Part]:
    return [item for part in entry.parts or () for item in (part, *part.children)]


def _remove_media(carriers: list[Entry], kind: str) -> None:
    """From the nearest record that still has any, whichever the error named."""
    entry = next((e for e in reversed(carriers) if any(part.kind == kind for part in _with_children(e))), None)
    if entry is None:
        return
    note = Part("text", content=_MEDIA_REMOVED)
    parts = []
    for part in entry.parts or ():
        children = [child for child in part.children if child.kind != kind]
        if part.kind != kind:
            parts.append(part if len(children) == len(part.children) else part.sent_as(children=children or [note]))
    entry.parts = parts or [note]


def _mend_blocks(entries: Sequence[Entry], with_surrogates: Collection[Part], model: str | None) -> None:
    for entry in entries:
        parts = entry.parts
        if not parts:
            if parts is not None and entry.kind == "assistant":
                entry.parts = [Part("text", content=NO_CONTENT)] if entry.value["message"]["content"] == [] else []
            continue
        mended = []
        for part in parts:
            kind = part.kind
            if kind == "opaque" and not isinstance(part.content, dict):
                continue
            if kind == "reasoning" and entry.model and entry.model != model:
                continue
            if with_surrogates and part in with_surrogates:
                part = _well_formed_part(part)
            mended.append(_mended_call(part) if kind == "call" else _mended_result(part) if kind == "result" else part)
        if mended != parts:
            entry.parts = mended


def _mended_call(call: Part) -> Part:
    if not call.is_shed and not isinstance(call.content, dict):
        raw = json.dumps(call.content, ensure_ascii=False, separators=(",", ":"))
        call = call.sent_as(content={"__unparsedToolInput": {"raw": raw, "len": len(raw)}})
    return call.sent_as(name=call.name[:_LONGEST_NAME]) if len(call.name) > _LONGEST_NAME else call


def _mended_result(result: Part) -> Part:
    if result.failed and any(child.kind != "text" for child in result.children):
        notice = Part("text", content="This tool call failed.\n")
        return result.sent_as(failed=False, children=[notice, *result.children])
    if not result.is_shed and not isinstance(result.content, str | None):
        return result.sent_as(content=json.dumps(result.content, ensure_ascii=False, separators=(",", ":")))
    return result


def _well_formed_part(part: Part) -> Part:
    fields = {name: _well_formed(getattr(part, name)) for name in ("content", "id", "name", "extra")}
    return part.sent_as(children=list(map(_well_formed_part, part.children)), **fields)


def _well_formed(value: Json) -> Json:
    return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))


def _unanswered(entries: Sequence[Entry]) -> dict[Entry, list[Part]]:
    """The calls whose id no result has, wherever it lies."""
    ids: set[str] = set()
    for entry in entries:
        for part in entry.parts or ():
            if part.kind == "call":
                ids.add(part.id)
            elif part.kind == "result":
                ids.discard(part.id)
    if ids:
        ids -= {part.id for entry in entries for part in entry.parts or () if part.kind == "result"}
    found = ((e, [p for p in e.parts or () if p.kind == "call" and p.id in ids]) for e in (entries if ids else ()))
    return {entry: calls for entry, calls in found if calls}


def _calls_of_last_reply(entries: Sequence[Entry]) -> set[Part]:
    """Empty once the user has spoken again."""
    calls: set[Part] = set()
    last: Entry | None = None
    for entry in reversed(entries):
        if entry.kind == "assistant" and entry.parts:
            last = last or entry
            if entry.reply != last.reply:
                break
            calls.update(part for part in entry.parts if part.kind == "call")
        elif entry.parts and not entry.results:
            break
    return calls


def _lost_with_calls(unanswered: dict[Entry, list[Part]], running: set[Part], whole_records: bool) -> set[Part]:
    """Newer versions drop a whole record if none of its calls has a result. Older ones drop each such call."""
    lost: set[Part] = set()
    for entry, calls in unanswered.items():
        parts = entry.parts or []
        if not whole_records:
            lost.update(call for call in calls if call in parts)
        elif len(calls) == sum(part.kind == "call" for part in parts) and running.isdisjoint(calls):
            lost.update(parts)
    return lost


def _unfinished(entries: Sequence[Entry]) -> set[Part]:
    """Calls of the provider's own tools that have no result in their reply."""
    blocks = [(e.reply, p) for e in entries if e.parts for p in e.parts if p.kind in ("server_call", "server_result")]
    answered = {(str(reply), part.id) for reply, part in blocks if part.kind == "server_result"}
    return {part for reply, part in blocks if (str(reply), part.id) not in answered}


def _drop_hollow_replies(entries: Sequence[Entry]) -> None:
    """A reply of nothing but thinking and blank text is left out."""
    hollow: list[Entry] = []
    solid: set[str] = set()
    for entry in entries:
        if entry.kind == "assistant" and entry.parts:
            for part in entry.parts:
                if part.kind != "reasoning" and not (part.blank and part.kind == "text"):
                    solid.add(str(entry.reply or entry.uuid))
                    break
            else:
                hollow.append(entry)
    _drop([entry for entry in hollow if str(entry.reply or entry.uuid) not in solid], bool)


def _without_blanks(message: Message) -> Message:
    """A blank string that is a whole user turn is the one blank that goes out."""
    for part in message.parts:
        if part.blank and part.kind == "text" and not (part.path is CONTENT and len(message.parts) == 1):
            kept = [part for part in message.parts if not part.blank or part.kind != "text"]
            return _reduced(message, kept)
    return message


def _reduced(message: Message, parts: list[Part]) -> Message:
    return Message(message.role, parts or [Part("text", content=NO_CONTENT)], message.slots, time=message.time)


def _paired(messages: list[Message], running: set[Part]) -> tuple[list[Message], bool]:
    """Repeated calls and stray results go, and open calls get an error result. Also: whether anything went."""
    paired: list[Message] = []
    seen: set[str] = set()
    owed: dict[str, Part] = {}
    loses = False

    def stubs() -> list[Part]:
        texts = ((call.id, _INTERRUPTED if call in running else _LOST_RESULT) for call in owed.values())
        made = [Part("result", content=text, id=call_id, failed=True) for call_id, text in texts]
        owed.clear()
        return made

    for message in messages:
        if owed and message.role == "assistant":
            paired.append(Message("user", stubs()))
        kept = []
        for part in message.parts:
            if part.kind == "call":
                if part.id in seen:
                    continue
                seen.add(part.id)
                owed[part.id] = part
            elif part.kind == "result" and owed.pop(part.id, None) is None:
                continue
            kept.append(part)
        stray = len(kept) < len(message.parts)
        loses = loses or stray
        if owed and message.role == "user":
            message = _reduced(message, stubs() + kept)
        elif stray:
            message = _reduced(message, kept)
        paired.append(message)
    return [*paired, Message("user", stubs())] if owed else paired, loses
