"""What a new run sends of its thread. Mirrors Clawith 1.11.3 and the branch v1.11.5."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.formats.langchain.calls import stored_id
from convdoctor.formats.langchain.messages import LangChainMessages
from convdoctor.hosts.clawith.runs import Lifecycle, RunRecords
from convdoctor.model.conversation import Demand
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, dig


def _field_of(value: Json, name: str) -> Json:
    """Return the value of one of Clawith's own keys in a stored message."""
    return dig(value, ("additional_kwargs", name)) or dig(value, (name,))


def _run_of(message: Message) -> Json:
    return _field_of(message.slots[0].value, "runtime_run_id")


class ThreadMessages(LangChainMessages):
    """These answer a call with its real result if the table of executions has one."""

    def __init__(self, records: RunRecords) -> None:
        super().__init__("chat")
        self._records = records

    def decode(self, value: Json, slot: Slot) -> Message:
        """Add a reply's reasoning, which Clawith sends back to any provider."""
        message = super().decode(value, slot)
        if thought := _field_of(value, "reasoning_content"):
            message.extra = {**(message.extra or {}), "reasoning_content": thought}
        return message

    def _kept_result(self, call: Part) -> str | None:
        executions = self._records.executions(call.slot and _field_of(call.slot.value, "runtime_run_id"))
        execution = executions.get(stored_id(call), {})
        return execution.get("result_summary") if execution.get("status") == "succeeded" else None

    def has_kept_result(self, call: Part) -> bool:
        return bool(self._kept_result(call))

    def new_result(self, call: Part, text: str) -> Json:
        kept = self._kept_result(call)
        return {**super().new_result(call, kept), "status": "success"} if kept else super().new_result(call, text)


def unsent_messages(
    stored: Sequence[Message], run: str, lifecycle: Lifecycle, records: RunRecords
) -> tuple[set[Message], bool]:
    """Return the messages that a new run leaves out, and whether a call among the others is open."""
    unsent = {message for message in stored if not _is_sent_by_later_runs(message)}
    has_open_call = False
    for exchange, unanswered in _open_exchanges(stored):
        # Without the tables, only a run that has got past an open call shows that the call's run was cancelled.
        was_passed = not records.are_kept and not lifecycle.is_blocked and _run_of(exchange[0]) != run
        if was_passed or _is_left_out(exchange, unanswered, records):
            unsent.update(exchange)
        else:
            has_open_call = True
    return unsent, has_open_call


def _is_sent_by_later_runs(message: Message) -> bool:
    """Plain replies and the runtime's repair prompts are sent only by the run that wrote them."""
    if message.role == "assistant":
        return bool(message.of("call"))
    return message.role == "tool" or (
        message.role == "user" and _field_of(message.slots[0].value, "runtime_intent") != "repair"
    )


def _open_exchanges(messages: Sequence[Message]) -> Iterator[tuple[list[Message], list[Part]]]:
    """For each reply with unanswered calls, yield the reply with the results that follow it, and those calls."""
    answered = {part.id for message in messages for part in message.of("result")}
    for start, message in enumerate(messages):
        if unanswered := [call for call in message.of("call") if call.id not in answered]:
            end = start + 1
            while end < len(messages) and messages[end].role == "tool":
                end += 1
            yield list(messages[start:end]), unanswered


def _is_left_out(exchange: list[Message], unanswered: list[Part], records: RunRecords) -> bool:
    """A cancelled run's exchange is left out, unless one of its tools is in a state that blocks the thread."""
    run = _run_of(exchange[0])
    if not records.is_cancelled(run):
        return False
    status = {call: row["status"] for call, row in records.executions(run).items()}
    for call in exchange[0].of("call"):
        if status.get(call.id) not in (None, "succeeded", "not_started" if call in unanswered else "failed"):
            return False
    return True


def demands_of(messages: Sequence[Message]) -> list[Demand]:
    """The runtime checks the stored ids, and not the provider's, which may repeat."""
    calls = [part.id for message in messages for part in message.of("call")]
    results = [part.id for message in messages for part in message.of("result")]
    demands: list[Demand] = ["answered-calls", "call-ids"]
    if len(set(calls)) < len(calls):
        demands.append("unique-call-ids")
    if len(set(results)) < len(results):
        demands.append("single-results")
    return demands


def with_provider_ids(messages: Sequence[Message]) -> list[Message]:
    """v1.11.5 stores ids of its own, and sends those that the provider gave."""
    sent = []
    ids: dict[str, str] = {}
    for message in messages:
        given = _field_of(message.slots[0].value, "provider_call_ids")
        if type(given) is dict:
            ids.update((own, id) for own, id in given.items() if type(id) is str)
        parts = [p.sent_as(id=ids[p.id]) if p.kind in ("call", "result") and p.id in ids else p for p in message.parts]
        sent.append(message if parts == message.parts else message.with_parts(parts))
    return sent
