"""What OpenClaw mends in memory before each request, beyond what pi does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from convdoctor.formats.pi.sending import NO_RESULT
from convdoctor.formats.pi.tree import Entry, last_boundary, message_entries
from convdoctor.hostkit.healing import with_each_part, with_id, with_stub_results, without
from convdoctor.hostkit.routes import Route
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.pairing import pair
from convdoctor.syntax.jsontext import try_loads

_MISSING = "[openclaw] missing tool result in session history; inserted synthetic error result for transcript repair."
_OMITTED = "[empty content omitted]"
_KEEP_THINKING = r"claude-(fable-5|mythos-(5|preview)|opus-(5|4[-.][5-8])|sonnet-(5|4[-.]6))(?![a-z0-9])"
_IMAGE_TYPES = {"iVBOR": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
"""By the start of their base64."""


def replayed(
    path: Sequence[Entry], context: Sequence[Entry], route: Route, mends: bool = True
) -> Iterator[tuple[Entry, Message]]:
    """The messages, each mended by itself if it `mends`. A failed reply goes with its results."""
    boundary = last_boundary(path)
    summarised = set(path[: path.index(boundary)]) if boundary else set()
    failed: set[str] = set()
    for entry, message in message_entries(context):
        if entry.author and entry.author.provider == "openclaw":
            continue  # a copy of what was delivered to a channel
        if message.role == "assistant":
            failed = {call.id for call in message.of("call")} if entry.failed else set()
        if entry.failed or (message.role == "tool" and message.parts[0].id in failed):
            continue
        if not mends:
            yield entry, message
            continue
        parts = [part for part in message.parts if _is_kept(part, route, entry in summarised)]
        if not parts and message.role == "user":
            parts = [Part("text", content=_OMITTED)]
        if any(part.kind != "reasoning" for part in parts):
            yield entry, with_each_part([message.with_parts(parts)], lambda part: _mended(part, route))[0]


def _is_kept(part: Part, route: Route, summarised: bool) -> bool:
    if part.kind == "reasoning" and route.dialect in ("anthropic", "bedrock"):
        return bool(part.signature.strip()) and not summarised
    if part.kind == "call":
        return part.content is not None and bool(part.id) and re.fullmatch(r"[\w:.-]{1,64}", part.name) is not None
    return part.kind != "text" or not part.blank


def _mended(part: Part, route: Route) -> Part:
    if part.kind == "image":
        actual = next((name for start, name in _IMAGE_TYPES.items() if part.content.startswith(start)), None)
        return part.sent_as(media_type=actual) if actual and actual != part.media_type else part
    if part.kind == "call" and route.dialect == "anthropic" and not isinstance(part.content, dict):
        return part.sent_as(content=decoded if isinstance(decoded := try_loads(part.content), dict) else {})
    if part.kind == "result" and part.blank:
        return part.sent_as(content=_OMITTED, children=())
    if part.kind == "result" and any(child.kind == "text" and child.blank for child in part.children):
        return part.sent_as(children=[child for child in part.children if child.kind != "text" or not child.blank])
    return part


def without_old_thinking(messages: list[Message], route: Route) -> list[Message]:
    """Older Claude models get back only the thinking of the latest reply."""
    model = route.model.lower()
    if route.dialect not in ("anthropic", "bedrock") or "claude-" not in model or re.search(_KEEP_THINKING, model):
        return messages
    replies = [message for message in messages if message.role == "assistant"]
    return without(messages, [part for reply in replies[:-1] for part in reply.of("reasoning")])


def paired(messages: Sequence[Message], route: Route) -> list[Message]:
    """Each call gets an id of its own and one result behind it. Other results are dropped."""
    pairing = pair(messages, "chat")
    holders = {message.parts[0]: message for message in messages if message.role == "tool"}
    taken: set[str] = set()
    sent: list[Message] = []
    for message in messages:
        if message.role == "tool":
            continue
        ids = {call: _unique_id(call.id, route, taken) for call in message.of("call")}
        sent.append(message.with_parts([with_id(part, ids.get(part, part.id)) for part in message.parts]))
        for call, id in ids.items():
            if result := pairing.result_of.get(call):
                sent.append(holders[result].with_parts([with_id(result, id)]))
    text = {"chat": _MISSING, "responses": "aborted"}.get(route.dialect, NO_RESULT)
    return with_stub_results(sent, "chat", text)


def _unique_id(id: str, route: Route, taken: set[str]) -> str:
    stem = re.sub(r"[^\w-]" if route.dialect == "responses" else r"[\W_]", "", id.partition("|")[0], flags=re.ASCII)
    new = stem = stem[:40] or "call"
    if re.search("(mis|mix|devs|codes|pix|magis|minis)tral", f"{route.provider} {route.model}".lower()):
        new = f"{len(taken):09d}"  # OpenClaw derives nine characters too, in a way of its own
    elif new in taken:
        new = f"{stem[:36]}2" if f"{stem[:36]}2" not in taken else f"{stem[:30]}x{len(taken)}"
    taken.add(new)
    return new


def in_turns(messages: Sequence[Message], route: Route) -> list[Message]:
    """Neighbouring user messages are merged, and for Gemini the roles alternate from a user's turn on."""
    roles = ("user", "assistant") if route.dialect == "gemini" else ("user",)
    turns = [merged(list(run)) for _, run in groupby(messages, lambda m: m.role if m.role in roles else m)]
    if route.dialect == "gemini" and turns and turns[0].role == "assistant":
        return [Message.made_up("user", "(session bootstrap)"), *turns]
    return turns
