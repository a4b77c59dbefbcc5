"""What gptme does to its messages as it sends them."""

from __future__ import annotations

from functools import partial

from convdoctor.hostkit.healing import answer_open_calls, drop_blank_text
from convdoctor.hostkit.transcript import Sending, Step, Transcript
from convdoctor.model.messages import Message

_HAS_ONE_SYSTEM_MESSAGE = r"^(o[134]|gpt-5)|deepseek|kimi-k2|magistral|qwen3[._]5"
_NO_RESULT = (
    "Error: No tool result was recorded for this call. "
    "Execution may have been skipped or interrupted; do not assume it succeeded."
)


def _join_neighbours(messages: list[Message], dialect: str) -> list[Message]:
    """Join neighbouring messages of one role, and the results of one call."""
    joined: list[Message] = []
    for message in messages:
        last = joined[-1] if joined else None
        if last is None or last.role != message.role or not last.parts or not message.parts:
            joined.append(message)
            continue
        end, start = last.parts[-1], message.parts[0]
        if end.kind == start.kind != "call" and end.id == start.id:
            parts = [*last.parts[:-1], end.sent_as(content=f"{end.text}\n\n{start.text}"), *message.parts[1:]]
        elif message.role == "assistant":
            parts = [*last.parts, *message.parts]
        else:
            joined.append(message)
            continue
        joined[-1] = Message(last.role, parts, (*last.slots, *message.slots), last.form, last.extra, last.time)
    return joined


def _send_late_system_as_user(messages: list[Message], dialect: str, padding: str = "") -> list[Message]:
    sent = messages[:1]
    for message in messages[1:]:
        if message.role == "system":
            parts = [part.sent_as(content=f"<system>{padding}{part.text}{padding}</system>") for part in message.parts]
            message = message.with_parts(parts, "user")
        sent.append(message)
    return sent


def _send_results_first(messages: list[Message], dialect: str) -> list[Message]:
    """Hold other messages back until a reply's calls are answered. A result without a call is sent as a user's text."""
    sent: list[Message] = []
    held: list[Message] = []
    called: set[str] = set()
    waiting: set[str] = set()
    for message in messages:
        if message.role == "tool" and (result := message.parts[0]).id not in called:
            message = message.with_parts([result.sent_as(kind="text", id="")], "user")
        if message.role == "tool":
            waiting.discard(message.parts[0].id)
            sent.append(message)
        elif waiting and message.role != "assistant":
            held.append(message)
        else:
            sent += [*held, message]
            held = []
            waiting = {call.id for call in message.of("call")}
            called |= waiting
    return sent + held


def _move_system_to_instructions(messages: list[Message], dialect: str) -> list[Message]:
    return sorted(messages, key=lambda message: message.role != "system")


def _has_one_system_message(transcript: Transcript) -> bool:
    return transcript.route.model_matches(_HAS_ONE_SYSTEM_MESSAGE)


SENDING: Sending = (
    Step(_join_neighbours, is_routine=True),
    Step(_send_late_system_as_user, only=("anthropic",), is_routine=True),
    Step(partial(_send_late_system_as_user, padding="\n"), ("chat",), when=_has_one_system_message, is_routine=True),
    Step(_send_results_first, unless=("anthropic",), is_routine=True),
    Step(_join_neighbours, only=("anthropic",), is_routine=True),
    Step(_move_system_to_instructions, only=("responses",), is_routine=True),
    Step(answer_open_calls(_NO_RESULT, failed=False), only=("responses",)),
    Step(drop_blank_text, only=("anthropic",), is_routine=True),
)
