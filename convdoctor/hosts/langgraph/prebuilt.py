"""What the ready-made agents do beyond the saver. Mirrors langchain 1.7.1 and langgraph-prebuilt 1.2.0."""

from __future__ import annotations

from convdoctor.formats.checkpoints.checkpoint import Checkpoint
from convdoctor.formats.langchain.calls import invalid_calls
from convdoctor.hostkit.host import version_of
from convdoctor.hosts.langgraph.pending import TASKS
from convdoctor.model.conversation import Demand
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import dig

_ANSWERS_SINCE = (1, 3, 6)
"""The LangGraph version with which it was seen."""


def demands_of(checkpoint: Checkpoint) -> tuple[Demand, ...]:
    """`create_react_agent`, known by the tasks that it sends, refuses open calls before any provider sees them."""
    tasks = dig(checkpoint.cell.value, ("versions_seen", "agent")) and checkpoint.place_of(TASKS)
    return ("answered-calls",) if tasks and b"tool_call_with_context" in tasks[0].data else ()


def answers_invalid_calls(checkpoint: Checkpoint, version: str | None) -> bool:
    is_create_agent = checkpoint.metadata.get("ls_integration") == "langchain_create_agent"
    return is_create_agent and (version_of(version) or _ANSWERS_SINCE) >= _ANSWERS_SINCE


def with_invalid_calls_answered(messages: list[Message]) -> list[Message]:
    """`create_agent` makes up an error result for each call that it could not parse."""
    answered = {message.parts[0].id for message in messages if message.role == "tool"}
    sent = []
    for message in messages:
        sent.append(message)
        for call in invalid_calls(message.slots[0].value) if message.role == "assistant" else ():
            id, name = call.field("id"), call.field("name") or "unknown"
            if id and id not in answered:
                answered.add(id)
                text = f"Tool call {name} with id {id} could not be executed - arguments were malformed or truncated."
                sent.append(Message("tool", [Part("result", content=text, id=id, name=name, failed=True)]))
    return sent
