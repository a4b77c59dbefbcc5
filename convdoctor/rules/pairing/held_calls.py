"""Answering a call that is not in the request, because the provider holds the turn that made it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from convdoctor.dialects import RESPONSES
from convdoctor.dialects.responses import OUTPUT_TYPES
from convdoctor.model.changes import Add
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix, Mend
from convdoctor.model.messages import Part, Slot
from convdoctor.model.provider_state import held_by_provider, is_item_reference
from convdoctor.model.records import JsonPath, Record, dig
from convdoctor.rules.error_text import unwrapped
from convdoctor.rules.fixes import quoted
from convdoctor.rules.pairing.answers import ADD_STAND_IN, UNKNOWN_OUTCOME, takes_a_stand_in
from convdoctor.rules.rule import Clue, Hit

_NAMES_A_CALL = r"(?i)no tool output found for ([a-z_ ]{1,30}?)[ _]call ([\w|-]+(?:[.:][\w|-]+)*)"


def held_call_hits(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Yield a hit for the call that the error names, if the request neither makes nor answers it."""
    if conversation.dialect != "responses" or not held_by_provider(conversation):
        return
    call = _call_named_in(clue)
    if call is None or any(part.id == call.id for part in (*conversation.parts("call"), *conversation.parts("result"))):
        return
    fixes = []
    if takes_a_stand_in(call) and (place := _place_for_output(conversation)):
        fixes.append(Fix(ADD_STAND_IN, partial(_adding_output, call, *place), keeps_content=True))
    yield Hit(None, f"the provider holds the call {quoted(call.id)}, which has no result", fixes)


def _call_named_in(clue: Clue) -> Part | None:
    """Rebuild a call from the type and the id that the error gives, as in "for custom tool call call_1"."""
    found = re.search(_NAMES_A_CALL, " ".join(unwrapped(clue.text).split()))
    if not found:
        return None
    words = found[1].lower().replace(" ", "_")
    call_type = "function_call" if words == "tool" else f"{words}_call"
    if call_type not in OUTPUT_TYPES:
        return None
    # A line break may split the id of a pasted error. `clue.ids` has it whole.
    call_id = found[2] if found[2] in clue.ids else next((id for id in clue.ids if id.startswith(found[2])), found[2])
    item = {"type": call_type, "call_id": call_id}
    return RESPONSES.decode(item, Slot(Record(item), (), RESPONSES)).parts[0]


def _place_for_output(conversation: Conversation) -> tuple[Record, JsonPath] | None:
    """Find the first place in `input` that follows every reference and the outputs that the client has sent."""
    if conversation.settings_at is None:
        return None
    record, path = conversation.settings_at
    items, messages = dig(record.value, (*path, RESPONSES.history_key)), conversation.messages
    if not isinstance(items, list) or len(items) != len(messages):
        return None
    index = max((at + 1 for at, message in enumerate(messages) if is_item_reference(message)), default=0)
    while index < len(messages) and messages[index].role == "tool":
        index += 1
    return record, (*path, RESPONSES.history_key, index)


def _adding_output(call: Part, record: Record, path: JsonPath) -> list[Edit]:
    # `Answer` needs the call's message to put the result after, and `input` may be empty.
    return [Mend(changes=[Add(record, path, RESPONSES.new_result(call, UNKNOWN_OUTCOME))])]
