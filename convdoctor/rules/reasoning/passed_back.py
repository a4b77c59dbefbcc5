"""A tool call carries the thought signature or `reasoning_content` that the provider wants passed back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Edit, Fix, Set, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import dig
from convdoctor.rules.fixes import call_named
from convdoctor.rules.reasoning.thinking import final_turn
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

NOT_RECORDED = "[The reasoning for this step was not recorded.]"

_IN_CHAT = ("extra_content", "google", "thought_signature")
SIGNED_KEYS = ("reasoning_details", "reasoning_opaque", "thinking_blocks")
"""The keys in which OpenRouter, GitHub Copilot and LiteLLM return signed or encrypted reasoning on Chat Completions."""


def signature_of(part: Part) -> str:
    return part.signature or str(dig(part.extra, _IN_CHAT) or "")


def signed_with_placeholder(conversation: Conversation, part: Part) -> Edit:
    if conversation.dialect != "chat" or "signature" in part.fields:
        return Set(part, "signature", GEMINI_PLACEHOLDER_SIGNATURE)
    stored = dig(part.extra, _IN_CHAT[:1])
    others = stored if isinstance(stored, dict) else {}
    return SetKey(part, "extra_content", {**others, "google": {"thought_signature": GEMINI_PLACEHOLDER_SIGNATURE}})


def signed_keys(conversation: Conversation, problem: str) -> Iterator[Hit]:
    """Offer to delete all signed reasoning from a Chat Completions history. A gateway's error names no reply."""
    replies = conversation.messages if conversation.dialect == "chat" else ()
    held = [(reply, key) for reply in replies for key in SIGNED_KEYS if reply.slots and dig(reply.extra, (key,))]
    if held:
        names = " and ".join(dict.fromkeys(key for _, key in held))
        edits = [SetKey(reply, key, REMOVE) for reply, key in held]
        yield Hit(held[0][0], problem, [Fix(f"delete {names} from each reply ({len(held)})", edits)])


def _unsigned_steps(conversation: Conversation, messages: Iterable[Message]) -> Iterator[Hit]:
    if conversation.dialect not in ("gemini", "chat"):
        return
    for message in messages:
        calls = message.of("call")
        if calls and not signature_of(calls[0]):
            fix = Fix("sign it with Google's placeholder", [signed_with_placeholder(conversation, calls[0])])
            yield Hit(calls[0], f"{call_named(calls[0])} has no thought signature", [fix])


def find_unsigned(conversation: Conversation) -> Iterable[Hit]:
    turn = final_turn(conversation)
    return _unsigned_steps(conversation, turn) if turn and turn[-1].of("call") else ()


def suspect_unsigned(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    return _unsigned_steps(conversation, conversation.messages)


def _call_turns(conversation: Conversation) -> list[Message]:
    calls = conversation.parts("call") if conversation.dialect == "chat" else ()
    return list(dict.fromkeys(map(conversation.message_of, calls)))


def _without_reasoning(messages: list[Message], empty_counts: bool, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    for message in messages:
        reasoning = dig(message.extra, ("reasoning_content",))
        if message.slots and (reasoning is None or (empty_counts and not reasoning)):
            fix = Fix(
                "add a placeholder that says it was not recorded", [SetKey(message, "reasoning_content", NOT_RECORDED)]
            )
            yield Hit(message, "this reply has no reasoning_content to pass back", [fix], verdicts)


def find_no_reasoning(conversation: Conversation) -> Iterator[Hit]:
    mode, model = dig(conversation.settings, ("thinking", "type")), (conversation.model or "").lower()
    if mode == "disabled":
        return
    turns, kimi = _call_turns(conversation), conversation.target.is_any("kimi")
    if mode == "enabled" or "thinking" in model or "reasoner" in model:
        yield from _without_reasoning(turns, kimi)
    elif any(dig(message.extra, ("reasoning_content",)) for message in turns):
        yield from _without_reasoning(turns, kimi, Verdicts())


def suspect_no_reasoning(conversation: Conversation, clue: Clue) -> list[Hit]:
    replies = [message for message in conversation.messages if message.role == "assistant"]
    hits = list(_without_reasoning(_call_turns(conversation), empty_counts=True))
    return hits or list(_without_reasoning(replies if conversation.dialect == "chat" else [], empty_counts=False))


THOUGHT_SIGNATURE = Rule(
    "missing-thought-signature",
    "A call in the current turn has no thought signature.",
    "Gemini 3 requires the signature on the first call of each step since the last user message. The signature is "
    "lost if the model is switched or the host does not store it. Older turns need none, according to Google's "
    "documentation. Nor do the later calls of a parallel group, in recorded traffic.",
    f"The call gets Google's documented placeholder, {GEMINI_PLACEHOLDER_SIGNATURE}. Nothing is lost.",
    find_unsigned,
    Verdicts(rejects=("gemini+gemini3",), otherwise=None),
    errors=(
        r"(missing|lacks|without|requires) (an? |the |its )?thought_? signature",
        r"thought_? signature is (missing|required)",
    ),
    suspect=suspect_unsigned,
)

REASONING_CONTENT = Rule(
    "missing-reasoning-content",
    "A reply with tool calls has lost its reasoning_content.",
    "In thinking mode, DeepSeek and Kimi are reported to require it on every turn that calls a tool. Reports about "
    "DeepSeek have disagreed since September 2026, so for DeepSeek it is a warning. DeepSeek accepts an empty string "
    "in recorded traffic, but Kimi does not.",
    "The reply gets a placeholder, which says that the reasoning was not recorded. Nothing is lost.",
    find_no_reasoning,
    Verdicts(rejects=("deepseek+kimi",), warns=("deepseek",), otherwise=None),
    errors=(
        r"reasoning_content\S{0,40}must be (passed|sent) back",
        r"reasoning_content (field )?is (missing|required)",
        r"missing (the )?reasoning_content",
    ),
    suspect=suspect_no_reasoning,
    removable=False,
)
