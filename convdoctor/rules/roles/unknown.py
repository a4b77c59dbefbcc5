"""Every message has a role that the dialect defines."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Edit, Fix, SetKey
from convdoctor.model.messages import Message
from convdoctor.model.records import dig
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import message_at, quoted, stored_as_sent
from convdoctor.rules.roles.system import developer_messages
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

KNOWN_ROLES = frozenset({"user", "assistant", "system", "developer", "tool", "function", "other"})
_GEMINI_ROLES = frozenset({"user", "model", "system", "function", "tool", ""})
_SYNONYMS = {"human": "user", **dict.fromkeys(("ai", "bot", "chatbot", "agent", "model"), "assistant")}
_HOSTED = Verdicts(rejects=("openai", "anthropic", "bedrock", "gemini", "mistral"))
_MAY_BE_TRANSLATED = Verdicts()
"""A program may map the roles of its own rows or lines as it sends them."""


def _role_of(conversation: Conversation, message: Message) -> str:
    """Return the role as it is stored. The Gemini dialect decodes every unknown role as `user`."""
    if conversation.dialect == "gemini" and stored_as_sent(conversation, message):
        return str(dig(message.slots[0].value, ("role",)) or "")
    return message.role


def find(conversation: Conversation) -> Iterator[Hit]:
    gemini = conversation.dialect == "gemini"
    for message in conversation.messages:
        if not gemini and message.role in KNOWN_ROLES:
            continue
        if not stored_as_sent(conversation, message) or (gemini and not message.slots[0].in_list):
            continue
        if (role := _role_of(conversation, message)) not in (_GEMINI_ROLES if gemini else KNOWN_ROLES):
            verdicts = None if message.slots[0].in_list else _MAY_BE_TRANSLATED
            yield Hit(
                message, f"this API format has no role {quoted(role)}", _fixes(conversation, message, role), verdicts
            )


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Find a role that this provider rejects, although other servers of the dialect accept it."""
    named = message_at(conversation, clue.position)
    if clue.position is None and not re.search(r",got\w|role:\w", squashed(clue.text)):
        yield from developer_messages(conversation)  # of the roles that OpenAI defines, templates lack this one most
    if not (named and named.role in ("system", "developer", "function")):
        return
    for message in conversation.messages:
        if named and message.role == named.role and message.slots:
            fix = Fix("make it a user message", [SetKey(message, "role", "user")])
            yield Hit(message, f"the provider does not accept {message.role} messages", [fix])


def _fixes(conversation: Conversation, message: Message, role: str) -> list[Fix]:
    plain = role.strip().lower()
    meant = _SYNONYMS.get(plain) or (plain if plain in KNOWN_ROLES - {"other"} else None)
    meant = meant or ("assistant" if message.of("call") else None)
    new = "model" if meant == "assistant" and conversation.dialect == "gemini" else meant or "user"
    edits: list[Edit] = [SetKey(message, "role", new)]
    if not meant and role and (texts := message.of("text")):
        edits.append(AsText(texts[0], f"[{role}] {texts[0].text}"))
    return [Fix(f"give it the role {quoted(new)}", edits)]


RULE = Rule(
    "unknown-role",
    "A message has a role that the API does not define.",
    'The host sent its own name for a speaker, such as "bot", or one of its internal entries. OpenAI, Gemini and '
    "compatible servers are reported to reject it. Some local chat templates define more roles, so for those it is a "
    "warning.",
    "A synonym or another spelling is replaced with the API's role. Any other message becomes a user message whose "
    "text begins with the old role.",
    find,
    _HOSTED,
    errors=(
        r"use a valid role",
        r"is not one of \[(system|user|assistant)",
        r"(messages|input)[.\[,]{0,2}\d*\]?[.,]role\S{0,60}(invalid value|not valid|unknown variant|input should be)",
        r"invalid value:\S{0,60}supported values are:? (system|assistant|user|developer),",
        r"(invalid|unknown|unsupported) (message )?role",
        r"unexpected message role",
        r"only \S{0,60} roles are supported",
    ),
    suspect=suspect,
    removable=False,
)
