"""How ADK turns a session's events into the messages of the next request."""

from __future__ import annotations

import re
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.dialects.gemini import Gemini
from convdoctor.hostkit.healing import with_each_part, without
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.routes import Route, dialect_by_call_ids, dialect_by_model_name
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.hostkit.wire_forms import with_reasoning_content
from convdoctor.hosts.google_adk.events import Content, after_rewinds, last_agent_event, visible_contents
from convdoctor.model.messages import MEDIA, Message, Part, merged
from convdoctor.model.records import Json, Record, dig

_DROPS_OPEN_CALLS_SINCE = (2, 17, 1)


class _Contents(Gemini):
    name = "google-adk"

    def new_result(self, call: Part, text: str) -> Json:
        stored = {key: value for key, value in call.raw["function_call"].items() if key in ("id", "name")}
        return {"function_response": {**stored, "response": {"error": text}}}


_SHAPE = _Contents()


class _State(NamedTuple):
    """What `drop_open_calls` needs to know."""

    drops_open_calls: bool
    long_running_ids: set[str]


def fill(transcript: Transcript, stored: Sequence[Record]) -> None:
    """Fill in the transcript from all the events of a session."""
    events = after_rewinds(stored)
    agent = last_agent_event(events)
    contents = visible_contents(events, agent.get("branch"))
    decoded = (_message(content, agent.get("author")) for content in contents)
    transcript.messages = [message for message in decoded if message.parts]
    transcript.about.compacted = any(content.is_summary for content in contents)
    transcript.about.updated = events[-1].value.get("timestamp") if events else None
    transcript.goes_to(_stored_route(events, transcript.messages))
    _note_last_turns(transcript, events)

    long_running = {id for event in events for id in event.value.get("long_running_tool_ids") or ()}
    transcript.state = _State(_drops_open_calls(stored, transcript.version), long_running)
    if long_running and (calls := _open_calls(transcript.messages)) and _stored_id(calls[-1]) in long_running:
        transcript.behaviour.open_call = "pending"


def _stored_route(events: Sequence[Record], messages: list[Message]) -> Route:
    models = (event.value.get("model_version") for event in reversed(events))
    model = string(next(filter(None, models), ""))
    dialect = dialect_by_model_name(model) or dialect_by_call_ids(messages) or "gemini"
    return Route("", model, dialect, dialect_is_guessed=True)


def _note_last_turns(transcript: Transcript, events: Sequence[Record]) -> None:
    """Note the last real reply, and the errors since."""
    since_reply = []
    for event in reversed(events):
        if dig(event.value, ("content", "role")) == "model" and not event.value.get("error_code"):
            transcript.replied(event.value.get("timestamp"))
            break
        since_reply.append(event)
    for event in reversed(since_reply):
        error = event.value.get("error_message") or event.value.get("error_code")
        transcript.failed(error, event.value.get("timestamp"), event)


def _drops_open_calls(events: Sequence[Record], version: str | None) -> bool:
    """The store names no version, but the version that sends open calls writes no `node_info`."""
    if given := version_of(version):
        return given >= _DROPS_OPEN_CALLS_SINCE
    return any("node_info" in event.value for event in events)


def _message(content: Content, agent: str | None) -> Message:
    event = content.event.value
    message = _SHAPE.read(content.event, content.path)
    message.time = event.get("timestamp")
    if agent and event.get("author") not in (agent, "user") and not content.is_summary:
        return _as_context(message, event.get("author"))
    return message.with_parts(message.parts, "tool") if message.of("result") else message


def _as_context(message: Message, author: str | None) -> Message:
    """Turn another agent's message into a user message that describes it."""
    parts = []
    for part in message.parts:
        if part.kind == "call":
            parts.append(Part("text", content=f"[{author}] called tool `{part.name}` with parameters: {part.text}"))
        elif part.kind == "result":
            parts.append(Part("text", content=f"[{author}] `{part.name}` tool returned result: {part.text}"))
        elif part.kind == "text" and not part.blank:
            parts.append(part.sent_as(content=f"[{author}] said: {part.text}"))
        elif part.kind not in ("text", "reasoning"):
            parts.append(part)
    return message.with_parts([Part("text", content="For context:"), *parts] if parts else [], "user")


def put_results_behind_calls(messages: list[Message], dialect: str) -> list[Message]:
    """Put the latest result of each call directly behind it, and drop every other result."""
    callers: dict[str, Message] = {}
    answers: dict[Message, dict[str, Message]] = {}
    for message in messages:
        for result in message.of("result"):
            if result.id in callers:
                answers.setdefault(callers[result.id], {})[result.id] = message
        callers.update((call.id, message) for call in message.of("call"))
    sent = []
    for message in messages:
        if message.role != "tool":
            sent.append(message)
        if message in answers:
            sent.append(_merged_answers(answers[message]))
    return sent


def _merged_answers(latest_by_call_id: dict[str, Message]) -> Message:
    sources = list(dict.fromkeys(latest_by_call_id.values()))
    stale = [part for source in sources for part in source.of("result") if latest_by_call_id.get(part.id) is not source]
    return merged(without(sources, stale))


def drop_empty_text(messages: list[Message], dialect: str) -> list[Message]:
    empty = [part for message in messages for part in message.parts if part.kind == "text" and not part.size]
    return without(messages, empty)


def replace_invalid_ids(messages: list[Message], dialect: str) -> list[Message]:
    if not any(_has_invalid_id(part) for message in messages for part in message.parts):
        return messages
    return with_each_part(messages, _with_valid_id)


def _has_invalid_id(part: Part) -> bool:
    return part.kind in ("call", "result") and not re.fullmatch(r"[a-zA-Z0-9_-]*", part.id)


def _with_valid_id(part: Part) -> Part:
    if not _has_invalid_id(part):
        return part
    return part.sent_as(id="toolu_fallback_" + part.id.encode("utf-8", "replace").hex())


def drop_open_calls(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Drop each open call, unless it is long-running or has no id."""
    state: _State = transcript.state
    if not state.drops_open_calls:
        return messages
    kept_ids = {"", *state.long_running_ids}
    return without(messages, [call for call in _open_calls(messages) if _stored_id(call) not in kept_ids])


def _stored_id(call: Part) -> str:
    return string(dig(call.raw, call.fields["id"]))


def _open_calls(messages: Sequence[Message]) -> list[Part]:
    answered = {part.id for message in messages for part in message.of("result")}
    return [call for message in messages for call in message.of("call") if call.id not in answered]


def on_wire(messages: list[Message], route: Route) -> OnWire:
    if route.dialect == "anthropic":
        return OnWire(with_each_part(messages, _for_anthropic))
    if route.dialect == "gemini":
        return OnWire(with_each_part(messages, _for_gemini))
    messages = with_each_part(messages, _with_standard_base64)
    if route.dialect == "chat" and any(message.of("reasoning") for message in messages):
        return OnWire(_for_litellm(messages, route), is_grouped=True)
    return OnWire(messages)


def _for_litellm(messages: list[Message], route: Route) -> list[Message]:
    """Give Claude its signed thinking as `thinking_blocks`, and send any other reasoning as `reasoning_content`."""
    grouped = with_reasoning_content(messages)
    if not route.model_matches("claude"):
        return grouped
    thoughts = {message.slots: message.of("reasoning") for message in messages if message.role == "assistant"}
    for message in grouped:
        signed = [part for part in thoughts.get(message.slots, ()) if part.signature]
        if signed and message.role == "assistant":
            message.extra = {"thinking_blocks": list(map(_thinking_block, signed))}
    return grouped


def _thinking_block(reasoning: Part) -> Json:
    return {"type": "thinking", "thinking": reasoning.text, "signature": _standard_base64(reasoning.signature)}


def _with_standard_base64(part: Part) -> Part:
    if part.kind in MEDIA and part.content and ("-" in part.content or "_" in part.content):
        return part.sent_as(content=_standard_base64(part.content))
    return part


def _standard_base64(stored: str) -> str:
    """Convert from the URL-safe alphabet, in which ADK stores bytes."""
    return stored.replace("-", "+").replace("_", "/")


def _for_gemini(part: Part) -> Part:
    """Mark reasoning as a thought, which ADK sends back to Gemini."""
    return part.sent_as(name="thought") if part.kind == "reasoning" else _with_standard_base64(part)


def _for_anthropic(part: Part) -> Part:
    if part.kind == "reasoning":
        name = "redacted_thinking" if part.content is None and part.signature else part.name
        return part.sent_as(name=name, signature=_anthropic_signature(part.signature))
    if part.kind == "result" and type(part.content) is dict and list(part.content) == ["result"]:
        return part.sent_as(content=part.content["result"]) if type(part.content["result"]) is str else part
    return _with_standard_base64(part)


def _anthropic_signature(stored: str) -> str:
    """ADK's own adapter stores the text of a signature as bytes. LiteLLM's adapter stores the decoded signature."""
    try:
        return urlsafe_b64decode(stored).decode("ascii")
    except ValueError:
        return _standard_base64(stored)
