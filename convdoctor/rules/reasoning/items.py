"""Every Responses reasoning item is one that the provider can verify, and is followed by its output."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Drop, Fix, SetOption
from convdoctor.model.messages import Message
from convdoctor.rules.error_text import squashed
from convdoctor.rules.reasoning import thinking
from convdoctor.rules.reasoning.linked import (
    is_encrypted,
    is_reasoning,
    items_of,
    key_of,
    output_after,
    quoted_items,
    reasoning_items,
    removals,
    without_ids,
)
from convdoctor.rules.reasoning.passed_back import signed_keys
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts

_OPENAI = Verdicts(rejects=("openai",), accepts=("gpt-oss",), otherwise=None)
_NO_TEXT = r"item\[content\] is (not an array|empty)"
_BOUND = r"(item|id)s? (does not|doesnt|do not) belong to (this|the current) (connection|session|account)"


def find_foreign(conversation: Conversation) -> Iterator[Hit]:
    for item in reasoning_items(conversation):
        if key_of(item, "content"):
            yield Hit(item, "this reasoning item holds another model's plain text", removals(conversation, [item]))


def suspect_foreign(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """llama.cpp is the opposite of OpenAI: it takes only reasoning that has plain text."""
    without_text = [item for item in reasoning_items(conversation) if not key_of(item, "content")]
    if without_text and re.search(_NO_TEXT.replace(" ", ""), squashed(clue.text)):
        yield Hit(without_text[0], "this reasoning item has no plain text", removals(conversation, without_text))


def find_orphans(conversation: Conversation) -> Iterator[Hit]:
    messages, settings = conversation.messages, conversation.settings
    looked_up = conversation.settings_at is not None and "model" in settings and settings.get("store") is not False
    follower: Message | None = None
    hits = []
    for item in reversed(reasoning_items(conversation)):
        index = (conversation.position(item) or 0) + 1
        if index == len(messages) or not is_reasoning(messages[index]):  # a run of them shares one follower
            follower = next(output_after(conversation, item), None)
        if not key_of(item, "id") or (index == len(messages) and conversation.is_running()):
            continue
        if follower is None:
            hits.append(Hit(item, "no output follows this reasoning item", removals(conversation, [item])))
        elif not key_of(follower, "id"):
            verdicts = NEVER if is_encrypted(item) and not looked_up else _OPENAI
            message = "the output after this reasoning item has lost its id"
            hits.append(Hit(item, message, removals(conversation, [item]), verdicts))
    return reversed(hits)


def suspect_orphan(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    unfollowed = [item for item in reasoning_items(conversation) if not any(output_after(conversation, item))]
    for item in list(filter(is_reasoning, quoted_items(conversation, clue))) or unfollowed:
        yield Hit(
            item, "the provider says that the output after this reasoning is missing", removals(conversation, [item])
        )


def suspect_missing(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """The provider names one item at a time, but a host that dropped this reasoning dropped the rest too."""
    named = [item for item in quoted_items(conversation, clue) if not is_reasoning(item)]
    if not named:
        return
    backed = {output for item in reasoning_items(conversation) for output in output_after(conversation, item)}
    bare = [item for item in items_of(conversation) if item.role == "assistant" and item not in backed]
    linked = [item for item in dict.fromkeys((*named, *bare)) if key_of(item, "id") and not is_reasoning(item)]
    edits = [*without_ids(conversation, linked), *(Drop(item) for item in named if item.role == "other")]
    more = f", and those of {len(linked) - 1} more like it" if linked[1:] else ""
    fix = Fix(f"remove {'the item' if named[0].role == 'other' else 'its id'}{more}", edits)
    yield Hit(named[0], "this item's id points to reasoning that is no longer before it", [fix])


def suspect_unverifiable(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    quoted, ends = quoted_items(conversation, clue), re.search(r"(\S{4})(?:\.\.\.|…)([\w=+/-]{4})", clue.text[:20_000])

    def is_named(item: Message) -> bool:
        blob = item.parts[0].signature if is_reasoning(item) else str(key_of(item, "encrypted_content"))
        return item in quoted or (ends is not None and blob.startswith(ends[1]) and blob.endswith(ends[2]))

    encrypted = list(filter(is_encrypted, reasoning_items(conversation)))
    named = next(filter(is_named, encrypted), None)
    summaries = [item for item in items_of(conversation) if key_of(item, "encrypted_content") and is_named(item)]
    if summaries and named is None:
        message = "the provider cannot decrypt this summary of the earlier conversation (retry once before repairing)"
        yield Hit(summaries[0], message, [Fix("remove the summary, which nobody else can read", [Drop(summaries[0])])])
    elif encrypted:
        message = "the provider cannot verify encrypted reasoning (retry once before repairing: outages cause this too)"
        yield Hit(named or encrypted[0], message, removals(conversation, encrypted))
    elif blocks := thinking.thinking_blocks(conversation):  # a gateway carries it in their signatures
        yield Hit(blocks[0], "the provider cannot decrypt stored reasoning", thinking.removals(conversation, blocks))
    else:
        yield from signed_keys(conversation, "the provider cannot decrypt stored reasoning")


def _references(conversation: Conversation) -> list[Message]:
    """Return the items that are only references to something which the provider has stored."""
    return [
        item
        for item in items_of(conversation)
        if key_of(item, "id")
        if key_of(item, "type") == "item_reference"
        or (is_reasoning(item) and not is_encrypted(item) and not key_of(item, "content"))
    ]


def find_stale(conversation: Conversation) -> Iterator[Hit]:
    if conversation.settings.get("store") is False:
        for item in _references(conversation):
            message = "this item refers to an item stored by the provider, which stores nothing with store: false"
            yield Hit(item, message, removals(conversation, [item]))


def _of_earlier_connection(conversation: Conversation) -> Iterator[Hit]:
    """The error names no item, and every id and all reasoning came through the same earlier connection."""
    reasoning = [item for item in reasoning_items(conversation) if key_of(item, "id") or is_encrypted(item)]
    bare = list(dict.fromkeys([*reasoning, *_references(conversation)]))
    if bare:
        yield Hit(bare[0], "this item belongs to an earlier connection", removals(conversation, bare))
    unlinked = {output for item in reasoning for output in output_after(conversation, item)}
    others = [item for item in items_of(conversation) if not is_reasoning(item) and item not in unlinked]
    if named := [item for item in others if item.role != "other" and key_of(item, "id")]:
        fix = Fix(
            "remove its id" if len(named) == 1 else f"remove all {len(named)} such ids",
            without_ids(conversation, named),
        )
        yield Hit(named[0], "this item's id belongs to an earlier connection", [fix])


def suspect_stale(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if re.search(_BOUND.replace(" ", ""), squashed(clue.text)):
        yield from _of_earlier_connection(conversation)
        return
    if re.search(r"previous[\s_]*response", clue.text, re.IGNORECASE):
        if conversation.settings.get("previous_response_id"):
            fix = Fix("remove previous_response_id", [SetOption("previous_response_id", REMOVE)])
            yield Hit(None, "the provider no longer has the response that this request continues", [fix])
        return
    references, named = _references(conversation), quoted_items(conversation, clue)
    if named and not (is_reasoning(named[0]) or named[0].role == "other"):
        fix = Fix("remove its id", without_ids(conversation, named))
        yield Hit(named[0], "the provider does not have the item that this id refers to", [fix])
    elif stale := list(dict.fromkeys([*named, *references])):
        yield Hit(stale[0], "the provider does not have the item that this refers to", removals(conversation, stale))


FOREIGN = Rule(
    "foreign-reasoning-item",
    "A reasoning item is in the form of another provider.",
    "Open-weight models return their reasoning in the item's content. After a switch to OpenAI, the host sends that "
    "item back. The Codex backend is reported to reject any content in a reasoning item. In a test, llama.cpp "
    "rejected a reasoning item without content.",
    "The item is removed, along with the ids that link later output to it. Text and tool calls are kept.",
    find_foreign,
    _OPENAI,
    errors=(r"array (with|of) (a )?max(imum)? length (of )?0(?!\d)", _NO_TEXT),
    suspect=suspect_foreign,
)

ORPHAN = Rule(
    "orphan-reasoning-item",
    "A reasoning item has lost the output that followed it.",
    "The reply was interrupted, trimmed, or rebuilt without its id. OpenAI looks up the reasoning item's rs_ id, and "
    "is reported to require the item that originally followed it. Encrypted reasoning without ids is accepted in "
    "recorded traffic.",
    "The item is removed, along with the ids that link later output to it. Text and tool calls are kept.",
    find_orphans,
    Verdicts(
        rejects=("openai",), accepts=("gpt-oss", "self-hosted", "o3-mini"), usually=("responses",), otherwise=None
    ),
    errors=(
        r"without (its|the|a) required (following|next|subsequent) item",
        r"reasoning item\S{0,50}must be followed by",
    ),
    suspect=suspect_orphan,
)

MISSING = Rule(
    "missing-reasoning-item",
    "An item kept its id, but the reasoning before it was dropped.",
    "OpenAI looks up the item's id, and is reported to require the reasoning item that originally came before it. "
    "The history looks just like a reply that had no reasoning, so convdoctor needs the provider's error to detect "
    "it. Items without an id are accepted in recorded traffic.",
    "The id is removed from each output that has no reasoning before it. Call ids and all content are kept.",
    verdicts=NEVER,
    errors=(r"without (its|the|a) required reasoning item",),
    suspect=suspect_missing,
    removable=False,
)

UNVERIFIABLE = Rule(
    "invalid-encrypted-content",
    "The provider cannot decrypt stored reasoning.",
    "Encrypted reasoning is tied to the organisation and service that made it, and is reported to fail after a "
    "switch of account or gateway. convdoctor needs the provider's error to detect it. An outage at OpenAI has also "
    "caused this error, so retry before you repair.",
    "All encrypted reasoning items are removed, along with the ids that link later output to them. Text and tool "
    "calls are kept.",
    verdicts=NEVER,
    errors=(
        r"invalid_encrypted_content",
        r"encrypted_? content\S{0,160}(not be (verified|decrypted|parsed)|did not match|is invalid)",
        r"(could not|cannot|failed to|unable to) (decrypt|verify)\S{0,30}encrypted_? content",
        r"encrypted (reasoning|content)\S{0,30}(different|another) (account|model|organi[sz]ation)",
        r"could not decode the compaction blob",
    ),
    suspect=suspect_unverifiable,
    removable=False,
)

STALE = Rule(
    "stale-item-reference",
    "The history refers to an item or a response that the provider does not have.",
    "With store: false, OpenAI does not keep items. It is then reported to answer 404 to an item reference, or to a "
    "reasoning item that has an id but no encrypted content. Stored responses also expire, and belong to one "
    "account. GitHub Copilot ties ids and reasoning to the connection that issued them, and answers 400 or 401 after "
    "the connection has changed.",
    "Those items are removed, along with the ids that link later output to them. They hold at most a summary. A "
    "previous_response_id that is not found is removed from a stored request. After a change of connection, all "
    "reasoning and all item ids are removed. Text, tool calls and call ids are kept.",
    find_stale,
    Verdicts(rejects=("openai",), accepts=("gpt-oss", "self-hosted")),
    errors=(
        r"items are not persisted",
        r"(item|previous response) with id\S{0,140}(not found|does not exist)",
        r"previous_response_not_found",
        _BOUND,
    ),
    suspect=suspect_stale,
    removable=False,
)
