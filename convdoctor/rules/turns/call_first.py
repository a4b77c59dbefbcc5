"""A turn that makes a tool call follows a user turn or a tool result."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Insert
from convdoctor.model.provider_state import held_by_provider
from convdoctor.rules.fixes import call_named, flattening
from convdoctor.rules.roles.no_user import opening_turn
from convdoctor.rules.roles.order import CONTINUE
from convdoctor.rules.rule import NEVER, Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    for exchange in conversation.pairing.exchanges:
        call, index = exchange.calls[0], exchange.first
        if exchange is conversation.pairing.exchanges[0] and all(m.role != "user" for m in messages[:index]):
            if held_by_provider(conversation):
                continue
            fixes = opening_turn(conversation)
            fixes += [flattening(conversation, exchange.calls)] if fixes else []
            yield Hit(call, f"no user turn comes before {call_named(call)}", fixes)
        elif messages[index - 1].role == "assistant" and conversation.dialect != "responses":
            fix = Fix("add a short user turn at the start", [Insert(messages[index], "user", [CONTINUE], before=True)])
            fixes = [fix, flattening(conversation, exchange.calls)]
            yield Hit(call, f"{call_named(call)} follows another assistant turn", fixes, NEVER)


RULE = Rule(
    "tool-call-first",
    "A tool call comes before any user turn.",
    "Trimming or compaction cut the history just before a call. Gemini is reported to reject it, and mistral-common "
    "rejected it in a test. Anthropic, OpenAI, DeepSeek and Mistral's own API accept it in recorded traffic. A call "
    "that follows another assistant turn is reported only if Gemini's error names it.",
    "A short user turn is added at the start.",
    find,
    Verdicts(rejects=("gemini",), warns=("self-hosted+mistral-model",), otherwise=None),
    errors=(r"function call turn comes immediately after", r"function call\S{0,20} must (come after|follow) a user"),
)
