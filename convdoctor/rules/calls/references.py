"""Every tool that a result of Anthropic's tool search refers to is still declared in the request."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Edit, Fix
from convdoctor.model.messages import Part
from convdoctor.model.records import Json, dig
from convdoctor.rules.calls.offered import offered_names
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import quoted
from convdoctor.rules.pairing.server_pairs import server_pairs, server_parts_as_text
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    if (offered := offered_names(conversation)) is not None:
        yield from _references(conversation, lambda name: name not in offered)


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    error = squashed(clue.text)
    return _references(conversation, lambda name: f"reference{squashed(name)}not" in error)


def _name(reference: Json) -> str:
    return str(dig(reference, ("tool_name",)))


def _references(conversation: Conversation, is_gone: Callable[[str], bool]) -> Iterator[Hit]:
    if conversation.dialect != "anthropic":
        return
    if conversation.parts("opaque"):
        for result in conversation.parts("result"):
            references = [child for child in result.children if child.name == "tool_reference"]
            if gone := [part for part in references if is_gone(_name(part.content))]:
                fix = _removal_fix(gone, others_remain=len(gone) < len(references))
                yield from (Hit(part, _message(_name(part.content)), [fix]) for part in gone)
    for call, result in server_pairs(conversation).result_of.items():
        listed = dig(result.content, ("tool_references",)) if result.name == "tool_search_tool_result" else None
        if isinstance(listed, list) and (name := next(filter(is_gone, map(_name, listed)), None)):
            yield Hit(result, _message(name), server_parts_as_text(call, result))


def _message(name: str) -> str:
    return f"this result refers to the tool {quoted(name)}, which is not in the list of tools"


def _removal_fix(gone: list[Part], others_remain: bool) -> Fix:
    """Remove the references. A result holds either references or text, so it gets a note only if none remains."""
    if others_remain:
        return Fix("move the reference to the quarantine", list(map(Drop, gone)))
    notes: list[Edit] = [AsText(part, f"[The tool {_name(part.content)} is no longer available.]") for part in gone]
    return Fix("turn the reference into text", notes)


RULE = Rule(
    "unknown-tool-reference",
    "A tool search result refers to a tool that is no longer available.",
    "The tool's server was removed or renamed, or is down. Anthropic is reported to reject the reference. This check "
    "needs the list of tools or the provider's error. Making the tool available again also cures it.",
    "The reference is replaced with a note, which says that the tool is no longer available.",
    find,
    Verdicts(rejects=("anthropic",), warns=("dialect:anthropic",), otherwise=None),
    errors=(r"tool reference\S{0,200} not found",),
    suspect=suspect,
)
