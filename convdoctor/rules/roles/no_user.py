"""A history has at least one user message."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Edit, Fix, Insert, SetKey
from convdoctor.model.provider_state import held_by_provider
from convdoctor.model.window import preamble_length
from convdoctor.rules.roles.unknown import KNOWN_ROLES
from convdoctor.rules.rule import ALWAYS, Hit, Rule, Verdicts

OPENING = "[The earlier part of this conversation is no longer available. Continue from here.]"
_NO_QUERY = Verdicts(rejects=("makers-template+qwen3.5",), accepts=("openai", "anthropic"), otherwise="warning")


def opening_turn(conversation: Conversation) -> list[Fix]:
    """Put a user turn behind the system prompt. A window would only cut it off again."""
    messages = conversation.messages
    start = preamble_length(messages)
    if not messages or len(messages) < len(conversation.whole):
        return []
    edit = Insert(messages[min(start, len(messages) - 1)], "user", [OPENING], before=start < len(messages))
    return [Fix("add a user turn which says that the earlier part is missing", [edit])]


def openings(conversation: Conversation) -> list[Fix]:
    """Yield fixes that add a user turn. If no record can be added, a first reply that is only text is quoted in one."""
    fixes, messages = opening_turn(conversation), conversation.messages
    first = next(iter(messages[preamble_length(messages) :]), None)
    if not fixes or not first or first.role != "assistant" or not first.parts:
        return fixes
    # In the Responses dialect a reply's blocks have a type of their own.
    plain = conversation.dialect != "responses" or first.form == "string"
    if plain and all(part.kind == "text" and not part.signature for part in first.parts):
        quote = AsText(first.parts[0], f"[The assistant began by saying:]\n{first.parts[0].text}")
        edits: list[Edit] = [SetKey(first, "role", "user"), quote]
        fixes.append(Fix("make it a user turn that quotes the assistant", edits))
    return fixes


def find(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    if conversation.window or held_by_provider(conversation):
        return  # the new user message counts, or the rest is on the provider's side
    if not messages:
        if conversation.settings_at:
            yield Hit(None, "the request has no messages", verdicts=ALWAYS)
    elif not any(message.role == "user" or message.role not in KNOWN_ROLES for message in messages):
        yield Hit(messages[0], "the history has no user message", openings(conversation), _NO_QUERY)


RULE = Rule(
    "no-user-message",
    "The history has no user message.",
    "Pruning or compaction removed the last user message. The templates of Qwen3.5 and later raise an error, but "
    "OpenAI and Qwen3 accept it. No provider accepts an empty list of messages. If you get this error although the "
    "store has a user message, the host is sending an outdated history from memory, so restart it.",
    "A short user turn is added after the system prompt.",
    find,
    errors=(
        r"no user query found",
        r"(messages|input): empty array",
        r"contents is not specified",
        r"at least one (message|contents field)",
        r"\[\] is too short\W{0,3} messages(?![.\[]\d)",
        r"no (first )?user (message|turn)",
        r"no messages provided",
        r"messages (parameter |list |array )?(must not|cannot) be empty",
    ),
    removable=False,
)
