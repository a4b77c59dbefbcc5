"""What Claude Code mends in memory before it sends a conversation, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct

from convdoctor.hosts.claude_code.attachments import with_attached_images
from convdoctor.hosts.claude_code.blocks import with_mended_blocks
from convdoctor.hosts.claude_code.branch import Branch
from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.log import CONTENT, Entry
from convdoctor.hosts.claude_code.merging import messages_of
from convdoctor.hosts.claude_code.pairing import (
    calls_of_last_reply,
    open_calls_in,
    open_server_calls,
    paired,
    parts_dropped_with,
    with_parts_or_placeholder,
)
from convdoctor.hosts.claude_code.removals import without_rejected_content
from convdoctor.hosts.claude_code.versions import Version
from convdoctor.model.messages import Message, Part

NO_RESPONSE = "No response requested."


class Sent(Struct, frozen=True):
    messages: list[Message]
    unhealed: list[Message] | None
    """What would be sent without healing, or None if healing changed nothing."""


def sent_messages(chain: Chain, model: str | None, system_turns: bool) -> Sent:
    version = chain.version

    stored = with_attached_images(Branch(chain.sent, chain.entries_to_heal))
    # What is left out here is no fault, so it is not among the unhealed messages either.
    stored = without_rejected_content(stored, version)
    if version.does("omits-errors"):
        stored = stored.with_parts({entry: None for entry in stored.entries_to_heal if entry.kind == "error"})
    open_calls = open_calls_in(stored.entries)
    if open_calls and not version.does("answers-last-calls"):
        stored = _without_harmless_open_calls(stored, list(open_calls), chain)

    healed = with_mended_blocks(stored, chain.log.with_surrogates, model, version)
    if open_calls:
        open_calls = open_calls_in(healed.entries)  # The steps since the first search may have replaced entries.
    running = calls_of_last_reply(healed.entries) if open_calls else set()
    healed = _without_open_calls(healed, open_calls, running, version)
    healed = _without_empty_replies(healed, version)

    merged = messages_of(healed.entries, system_turns)
    messages = _without_blank_text(merged, healed, version)
    if version.does("answers-calls"):
        messages = paired(messages, running, version)

    unhealed = None
    if healed is not stored:
        unhealed = messages_of(stored.entries, system_turns)
    elif messages != merged:
        unhealed = merged
    if _ends_without_reply(stored.entries, messages):
        messages = [*messages, Message.made_up("assistant", NO_RESPONSE)]
    return Sent(messages, unhealed)


def _without_harmless_open_calls(branch: Branch, with_open_calls: list[Entry], chain: Chain) -> Branch:
    """Drop the open calls that may still be running, and those whose result is stored beside the chain."""
    last_calls = calls_of_last_reply(branch.entries)
    answered_off_chain = {part.id for entry in chain.off_chain for part in entry.results}

    def is_harmless(part: Part) -> bool:
        return part in last_calls or (part.kind == "call" and part.id in answered_off_chain)

    return branch.without_parts(with_open_calls, is_harmless)


def _without_open_calls(
    branch: Branch, open_calls: dict[Entry, list[Part]], running: set[Part], version: Version
) -> Branch:
    dropped: set[Part] = set()
    if version.does("drops-open-calls"):
        dropped |= parts_dropped_with(open_calls, running, version)
    if version.does("drops-unfinished-server-calls"):
        dropped |= open_server_calls(branch.entries_to_heal)
    if not dropped:
        return branch
    return branch.without_parts([*branch.entries_to_heal, *open_calls], dropped.__contains__)


def _without_empty_replies(branch: Branch, version: Version) -> Branch:
    if version.does("drops-blank-thinking-replies"):
        return _without_replies_of_only(branch, lambda part: _is_thinking(part) or _is_blank(part))
    if version.does("drops-thinking-replies"):
        branch = _without_replies_of_only(branch, _is_thinking)
    if version.does("drops-blank-replies"):
        branch = _without_replies_of_only(branch, _is_blank)
    return branch


def _without_replies_of_only(branch: Branch, is_empty: Callable[[Part], bool]) -> Branch:
    """Drop each reply in which every block is empty. The blocks of one reply may be stored in several entries."""
    replies = (entry for entry in branch.entries_to_heal if entry.kind == "assistant")
    empty = {entry for entry in replies if all(map(is_empty, entry.parts or ()))}
    if not empty:
        return branch
    with_content = {e.reply for e in branch.entries if type(e.reply) is str and e.parts and e not in empty}
    return branch.without_parts([entry for entry in empty if str(entry.reply) not in with_content], is_empty)


def _is_thinking(part: Part) -> bool:
    return part.kind == "reasoning"


def _is_blank(part: Part) -> bool:
    return part.kind == "text" and part.blank


def _without_blank_text(messages: list[Message], branch: Branch, version: Version) -> list[Message]:
    if not version.does("drops-blank-replies"):
        return messages
    if not any(part.blank for entry in branch.entries_to_heal for part in entry.parts or ()):
        return messages
    sent = []
    for message in messages:
        if dropped := set(_dropped_blanks(message, version)):
            message = with_parts_or_placeholder(message, [part for part in message.parts if part not in dropped])
        sent.append(message)
    return sent


def _dropped_blanks(message: Message, version: Version) -> list[Part]:
    blanks = list(filter(_is_blank, message.parts))
    if blanks and blanks[0].path is CONTENT and len(message.parts) == 1:
        return []  # Every version sends a blank string that is a whole turn.
    if message.role != "assistant":
        return blanks if version.does("drops-blank-prompts") else []
    if version.does("sends-empty-text") and not version.does("drops-empty-text"):
        return [part for part in blanks if part.size]
    return blanks


def _ends_without_reply(entries: Sequence[Entry], messages: list[Message]) -> bool:
    """Tell whether the user spoke last and no error followed. The host then adds a reply of its own."""
    last_entry = next((entry for entry in reversed(entries) if entry.slot), None)
    last_role = next((message.role for message in reversed(messages) if message.role != "system"), None)
    return last_entry is not None and last_entry.kind != "error" and last_role == "user"
