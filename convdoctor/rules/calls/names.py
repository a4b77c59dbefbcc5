"""A past call's tool name is one that the provider allows, and names a tool that the request declares."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Set, SetKey
from convdoctor.rules.calls.limits import TOOL_NAMES, WORD, Spelling, limits_for, problems, stated_in
from convdoctor.rules.calls.offered import offered_names
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import exchanges_as_text, quoted
from convdoctor.rules.rule import NOTE, Clue, Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    return _violations(conversation, limits_for(TOOL_NAMES, conversation.target))


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    limit = stated_in(squashed(clue.text)) or Spelling("", "the commonest limits", WORD, 64)
    hits = list(_violations(conversation, [limit]))
    yield from hits
    # In Chat, the `name` of any message has the same limits.
    if not (conversation.dialect == "chat" and not hits):
        return
    for message in conversation.messages:
        name = (message.extra or {}).get("name")
        if isinstance(name, str) and (problem := limit.problem(name)):
            fix = Fix(f"change it to {quoted(sanitised(name))}", [SetKey(message, "name", sanitised(name))])
            yield Hit(message, f"the name {quoted(name)} on this message {problem}", [fix])


def sanitised(name: str) -> str:
    """Return the name, changed to one that every provider accepts."""
    return re.sub(f"[^{WORD}]", "_", name)[:64] or "unnamed_tool"


def _violations(conversation: Conversation, limits: Sequence[Spelling]) -> Iterator[Hit]:
    by_name = problems(limits, {call.name for call in conversation.parts("call")})
    if not (by_name):
        return
    for call in conversation.parts("call"):
        if not (broken := by_name.get(call.name)) or not call.slot:
            continue
        result = conversation.pairing.result_of.get(call)
        named = [call, result] if result and result.slot and result.name and "name" in result.fields else [call]
        new = sanitised(call.name or named[-1].name)
        fixes = [
            Fix(f"change it to {quoted(new)}", [Set(part, "name", new) for part in named]),
            Fix("turn the call and its result into text", partial(exchanges_as_text, conversation, [call])),
        ]
        which = f"tool name {quoted(call.name)}" if call.name else f"tool name of call {quoted(call.id)}"
        yield Hit(call, f"the {which} {broken[0]}", fixes, Verdicts(otherwise=broken[1]))


def find_unknown(conversation: Conversation) -> Iterator[Hit]:
    """Give one note for each unknown name, at its first call."""
    offered = (conversation.tools and offered_names(conversation)) or set()
    seen = set(offered)
    if not (offered):
        return
    for call in conversation.parts("call"):
        # Responses items such as local_shell_call have no name but their type.
        if call.name in seen or not call.name or call.name.removesuffix("_call") in offered:
            continue
        from difflib import get_close_matches

        seen.add(call.name)
        nearest = [name for name in sorted(offered) if name.lower() == call.name.lower()]
        nearest = nearest or get_close_matches(call.name[:200], offered, 1, 0.3)
        advice = f"; the most similar name is {quoted(nearest[0])}" if nearest else ""
        yield Hit(call, f"the tool {quoted(call.name)} is not in the list of tools{advice}")


_NAME = r"((?<!server_)tool_?use\.name|function(_?call)?\.name|(input|messages)\.?\[?\d+\]?\.name)"

INVALID = Rule(
    "invalid-tool-name",
    "A past call's tool name is empty, too long, or has characters that the provider refuses.",
    "The model made up a name or included markup in it, and the host stored the call. OpenAI, Bedrock and Mistral "
    "allow only letters, digits, _ and -. Bedrock and Mistral allow at most 64 characters, and Anthropic allows 200. "
    "Anthropic's and Gemini's restrictions on characters are confirmed only for tool declarations, so breaking them "
    "is a warning.",
    "Invalid characters are replaced with _, and the name is shortened to 64 characters. The arguments and the "
    "result are kept.",
    find,
    Verdicts(rejects=tuple(limit.selector for limit in TOOL_NAMES), otherwise=None),
    errors=(
        rf"{_NAME}:? (string (should|too|does not)|empty string|failed to satisfy|(name )?cannot be empty)",
        r"function name was\S{0,300} but must be",
        r"does not match \^\[a-za-z0-9_-\]\S{0,12} - messages\.\d+\S{0,40}name",
        r"invalid (tool|function) name",
        r"tool call function name must be|tool name must not contain",
    ),
    suspect=suspect,
    demand="short-tool-names",
)

UNKNOWN = Rule(
    "unknown-tool-name",
    "A past call names a tool that is not in the list of tools.",
    "The model made up the name, or the tool was renamed or removed. Anthropic, OpenAI and Gemini accept any "
    "well-formed name in recorded traffic, but the model may copy the wrong name. This check needs the list of "
    "tools, from the request or from --tools.",
    "Nothing is changed. The note gives the most similar real name.",
    find_unknown,
    NOTE,
    removable=False,
)
