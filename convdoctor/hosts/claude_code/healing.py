"""What the host mends in memory before it sends. The parts of the entries are replaced as it goes."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.hosts.claude_code.blocks import NO_CONTENT, mend_blocks
from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.log import CONTENT, Entry, drop_parts
from convdoctor.hosts.claude_code.marks import obey_marks
from convdoctor.hosts.claude_code.merging import messages_of
from convdoctor.model.messages import Message, Part

NO_RESPONSE = "No response requested."
_LOST_RESULT = "[Tool result missing due to internal error]"
_INTERRUPTED = "[Tool call interrupted: the session ended before this call's result was recorded.]"


def sent_messages(chain: Chain, model: str | None, system_turns: bool) -> tuple[list[Message], list[Message] | None]:
    """What is sent, and what would be without the healing that loses content, if there is any."""
    entries, unusual, version = chain.sent, chain.unusual, chain.version
    marks = [entry for entry in unusual if entry.kind == "error" or entry.kind == "attachment"]
    obey_marks(entries, marks)
    for entry in () if version.sends_errors else marks:
        entry.parts = None
    if version.heals:
        mend_blocks(unusual, chain.log.with_surrogates, model)

    unanswered = _unanswered(entries)
    running = _calls_of_last_reply(entries) if unanswered else set()
    if not version.heals:
        # Neither is a fault: the one may still be running, and the other has its result beside the chain.
        aside = {part.id for entry in chain.off_chain for part in entry.results} if unanswered else set()
        drop_parts(unanswered, lambda part: part in running or (part.kind == "call" and part.id in aside))
    lost = _lost_with_calls(unanswered, running, version.heals) | (_unfinished(unusual) if version.heals else set())
    unhealed = messages_of(entries, system_turns) if lost else None
    if lost:
        drop_parts(entries, lost.__contains__)
    if version.heals:
        _drop_hollow_replies(entries, unusual)
    messages = messages_of(entries, system_turns)
    if version.heals:
        has_blanks = any(part.blank for entry in unusual for part in entry.parts or ())
        paired, loses = _paired(list(map(_without_blanks, messages)) if has_blanks else messages, running)
        messages, unhealed = paired, unhealed or (messages if loses else None)
    last = next((entry for entry in reversed(entries) if entry.slot), None)
    if last and last.kind != "error" and next((m.role for m in reversed(messages) if m.role != "system"), "") == "user":
        messages.append(Message.made_up("assistant", NO_RESPONSE))
    return messages, unhealed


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


def _drop_hollow_replies(entries: Sequence[Entry], unusual: Sequence[Entry]) -> None:
    """A reply of nothing but thinking and blank text is left out."""
    hollow = {entry for entry in unusual if entry.kind == "assistant" and all(map(_says_nothing, entry.parts or ()))}
    if hollow:
        solid = {e.reply for e in entries if type(e.reply) is str and e.parts and e not in hollow}
        drop_parts([entry for entry in hollow if str(entry.reply) not in solid], _says_nothing)


def _says_nothing(part: Part) -> bool:
    return part.kind == "reasoning" or (part.blank and part.kind == "text")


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
