"""What ADK makes of a session's events for the next request."""

from __future__ import annotations

import re
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from contextlib import suppress

from convdoctor.dialects.dialect import string
from convdoctor.dialects.gemini import Gemini
from convdoctor.hostkit.healing import with_each_part, with_stub_results, without
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.likely_dialect import named_dialect
from convdoctor.hostkit.passed_reasoning import pass_reasoning_back
from convdoctor.hostkit.recorded import rejection_among
from convdoctor.hostkit.routes import dialect_by_call_ids
from convdoctor.hosts.google_adk.events import Content, after_rewinds, latest_agent, visible_contents
from convdoctor.model.conversation import About, Conversation
from convdoctor.model.messages import MEDIA, Message, Part, merged
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.options import Options

_DROPS_OPEN_CALLS = (2, 17, 1)
_TYPES: dict[JsonPath, tuple[type, ...]] = {
    ("content",): (dict,),
    ("content", "parts"): (list,),
    ("invocation_id",): (str,),
    ("timestamp",): (int, float),
    ("long_running_tool_ids",): (list,),
    ("actions", "rewind_before_invocation_id"): (str,),
    ("actions", "compaction", "start_timestamp"): (int, float),
    ("actions", "compaction", "end_timestamp"): (int, float),
}


class _Contents(Gemini):
    name = "google-adk"

    def new_result(self, call: Part, text: str) -> Json:
        stored = {key: value for key, value in call.raw["function_call"].items() if key in ("id", "name")}
        return {"function_response": {**stored, "response": {"error": text}}}


_SHAPE = _Contents()


def why_unread(events: Sequence[Record]) -> str | None:
    for event in events:
        value = event.value
        if value.get("live_session_id") or value.get("input_transcription") or value.get("output_transcription"):
            return "it is a live audio session, and those are not read"
        if not _is_readable(value):
            return f"event {value.get('id')} is not in ADK's layout"
    return "it is in the middle of a delegated task" if latest_agent(events).get("isolation_scope") else None


def _is_readable(event: dict[str, Json]) -> bool:
    if any(type(dig(event, path)) not in (*kinds, type(None)) for path, kinds in _TYPES.items()):
        return False
    parts, ids = dig(event, ("content", "parts")) or (), event.get("long_running_tool_ids") or ()
    return all(type(part) is dict for part in parts) and all(type(id) is str for id in ids)


def conversation_of(id: str, stored: Sequence[Record], options: Options) -> Conversation:
    events = after_rewinds(stored)
    agent = latest_agent(events)
    contents = visible_contents(events, agent.get("branch"))
    messages = _with_results_in_place([m for c in contents if (m := _message(c, agent.get("author"))).parts])
    model = next((string(name) for e in reversed(events) if (name := e.value.get("model_version"))), None)
    dialect = named_dialect(options, model) or dialect_by_call_ids(messages) or "gemini"
    messages = with_each_part(messages, _with_standard_base64)
    if dialect == "anthropic":
        messages = with_each_part(without(messages, _empty_texts(messages)), _for_anthropic)
    elif dialect == "gemini":
        messages = with_each_part(messages, _for_gemini)

    conversation = Conversation(id, messages, dialect, model=model, about=_about(events, options))
    conversation.about.compacted = any(content.path != ("content",) for content in contents)
    conversation.behaviour.open_call = "sent"
    long_running = {call_id for event in events for call_id in event.value.get("long_running_tool_ids") or ()}
    if open_calls := _open_calls(messages):
        if _stored_id(open_calls[-1]) in long_running:
            conversation.behaviour.open_call = "pending"
        if _drops_open_calls(stored, options):
            ordinary = [call for call in open_calls if _stored_id(call) and _stored_id(call) not in long_running]
            conversation.messages = without(messages, ordinary)
        if dialect == "chat":  # LiteLLM's adapter
            conversation.messages = with_stub_results(conversation.messages, "chat", "Error: Missing tool result.")
        conversation.unhealed = messages if conversation.messages != messages else None
    if dialect == "chat" and any(message.of("reasoning") for message in messages):
        _pass_back_through_litellm(conversation, "claude" in (options.model or model or "").lower())
    return conversation


def _pass_back_through_litellm(conversation: Conversation, is_claude: bool) -> None:
    """Claude gets its signed thinking as `thinking_blocks`, and any other reasoning goes as `reasoning_content`."""
    thoughts = {message.slots: message.of("reasoning") for message in conversation.messages if is_claude}
    pass_reasoning_back(conversation)
    for reply in conversation.messages:
        signed = [part for part in thoughts.get(reply.slots, ()) if part.signature and reply.role == "assistant"]
        if blocks := [{"type": "thinking", "thinking": p.text, "signature": _standard(p.signature)} for p in signed]:
            reply.extra = {"thinking_blocks": blocks}


def _drops_open_calls(events: Sequence[Record], options: Options) -> bool:
    """The store names no version, but the one that sends open calls writes no `node_info`."""
    given = version_of(options.host_version)
    return given >= _DROPS_OPEN_CALLS if given else any("node_info" in event.value for event in events)


def _stored_id(call: Part) -> str:
    return string(dig(call.raw, call.fields["id"]))


def _open_calls(messages: Sequence[Message]) -> list[Part]:
    answered = {part.id for message in messages for part in message.of("result")}
    return [call for message in messages for call in message.of("call") if call.id not in answered]


def _message(content: Content, agent: str | None) -> Message:
    event = content.event.value
    message = _SHAPE.read(content.event, content.path)
    message.time = event.get("timestamp")
    if content.path == ("content",) and agent and event.get("author") not in (agent, "user"):
        told = [_as_context(part, event.get("author")) for part in message.parts if part.kind != "reasoning"]
        told = [part for part in told if not (part.kind == "text" and part.blank)]
        return message.with_parts([Part("text", content="For context:"), *told] if told else [], "user")
    return message.with_parts(message.parts, "tool") if message.of("result") else message


def _as_context(part: Part, author: str | None) -> Part:
    """Another agent's turn is told as the user's text."""
    if part.kind == "call":
        return Part("text", content=f"[{author}] called tool `{part.name}` with parameters: {part.text}")
    if part.kind == "result":
        return Part("text", content=f"[{author}] `{part.name}` tool returned result: {part.text}")
    return part.sent_as(content=f"[{author}] said: {part.text}") if part.kind == "text" and not part.blank else part


def _with_results_in_place(messages: list[Message]) -> list[Message]:
    """The latest result of each call goes right behind it, wherever it is stored. One without a call is dropped."""
    caller: dict[str, Message] = {}
    answers: dict[Message, dict[str, Message]] = {}
    for message in messages:
        for result in message.of("result"):
            if result.id in caller:
                answers.setdefault(caller[result.id], {})[result.id] = message
        caller.update((call.id, message) for call in message.of("call"))
    sent = []
    for message in messages:
        if message.role != "tool":
            sent.append(message)
        if latest := answers.get(message):
            sources = list(dict.fromkeys(latest.values()))
            stale = [part for source in sources for part in source.of("result") if latest.get(part.id) is not source]
            sent.append(merged(without(sources, stale)))
    return sent


def _empty_texts(messages: Sequence[Message]) -> list[Part]:
    return [part for message in messages for part in message.parts if part.kind == "text" and not part.size]


def _with_standard_base64(part: Part) -> Part:
    if part.kind in MEDIA and part.content and ("-" in part.content or "_" in part.content):
        return part.sent_as(content=_standard(part.content))
    return part


def _standard(stored: str) -> str:
    """Convert to standard base64. Bytes are stored in the URL-safe alphabet."""
    return stored.replace("-", "+").replace("_", "/")


def _for_gemini(part: Part) -> Part:
    """Name the reasoning, which ADK sends back to Gemini."""
    return part.sent_as(name="thought") if part.kind == "reasoning" else part


def _for_anthropic(part: Part) -> Part:
    if part.kind == "reasoning":
        if part.content is None and part.signature:
            part = part.sent_as(name="redacted_thinking")
        with suppress(ValueError):
            return part.sent_as(signature=urlsafe_b64decode(part.signature).decode("ascii"))
        return part.sent_as(signature=_standard(part.signature))  # LiteLLM's adapter stores the decoded bytes
    if part.kind in ("call", "result") and not re.fullmatch(r"[a-zA-Z0-9_-]*", part.id):
        part = part.sent_as(id="toolu_fallback_" + part.id.encode("utf-8", "replace").hex())
    if part.kind == "result" and type(part.content) is dict and list(part.content) == ["result"]:
        return part.sent_as(content=part.content["result"]) if type(part.content["result"]) is str else part
    return part


def _about(events: Sequence[Record], options: Options) -> About:
    about = About(host_version=options.host_version, updated=events[-1].value.get("timestamp") if events else None)
    failures = []
    for record in reversed(events):
        event = record.value
        if dig(event, ("content", "role")) == "model" and not event.get("error_code"):
            about.last_worked = event.get("timestamp")
            break
        if text := event.get("error_message") or event.get("error_code"):
            failures.append((string(text), event.get("timestamp"), record))
    about.rejection = rejection_among(reversed(failures))
    return about
