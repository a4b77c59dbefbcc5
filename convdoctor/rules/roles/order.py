"""The user speaks first and last, and the roles alternate, where the provider requires that."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Drop, Edit, Fix, Insert, SetKey, SetOption
from convdoctor.model.messages import Message
from convdoctor.model.provider_state import held_by_provider
from convdoctor.model.records import dig
from convdoctor.model.window import preamble_length
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import exchanges_as_text
from convdoctor.rules.roles.no_user import openings
from convdoctor.rules.roles.system import late_instructions
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts

CONTINUE = "[Continue.]"
NO_REPLY = "[No reply was recorded.]"
_COUNTS_TURNS = ("own-template+mistral-alternating",)
"""These get only warnings, because a server that uses mistral-common in place of the template accepts more."""
_BEHIND_A_PROMPT = Verdicts(
    rejects=("own-template+gemma3", "bedrock"), warns=_COUNTS_TURNS, accepts=("anthropic",), otherwise=None
)
"""For a history that opens with a system message, which every Mistral Medium 3.5 template accepts.

Its first template rejects an assistant turn at the very start, and the present one does not.
"""


def find_first(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    start = preamble_length(messages)
    if start < len(messages) and messages[start].role == "assistant" and not held_by_provider(conversation):
        verdicts = _BEHIND_A_PROMPT if start else None
        yield Hit(messages[start], "the history starts with an assistant turn", openings(conversation), verdicts)


def find_repeats(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect == "responses":
        return  # one turn is several items
    if conversation.target.is_any("gemma3") and (tool_turns := list(_tool_turns(conversation))):
        yield from tool_turns
        return  # as text they will have other neighbours
    for role, group in groupby(conversation.messages, lambda message: message.role):
        run = list(group)
        if len(run) > 1 and role in ("user", "assistant") and not any(m.of("call") for m in run[:-1]):
            other, words = ("assistant", NO_REPLY) if role == "user" else ("user", CONTINUE)
            fixes = [
                Fix("merge them into one message", partial(merging, run)),
                Fix(f"put a short {other} turn between them", [Insert(m, other, [words]) for m in run[:-1]]),
            ]
            yield Hit(run[1], f"there are {len(run)} {role} messages in a row", fixes)
    if conversation.target.is_any(*_COUNTS_TURNS):
        yield from _prompts_after_results(conversation)


def _prompts_after_results(conversation: Conversation) -> Iterator[Hit]:
    """Mistral's templates skip calls and results as they count, so to them such a prompt follows the one before."""
    for before, message in pairwise(conversation.messages):
        if before.role == "tool" and message.role == "user":
            fix = Fix(
                "put a short assistant turn between them", [Insert(message, "assistant", [NO_REPLY], before=True)]
            )
            yield Hit(message, "this user message follows a tool result, with no reply between them", [fix])


def merging(run: list[Message]) -> list[Edit]:
    parts = [part for message in run for part in message.parts]
    if run[0].parts and all(part.kind == "text" and not part.signature for part in parts):
        # One string, since the templates that insist on alternation often take no list.
        kept = run[0].parts[-1]
        texts = [kept.text, *(message.text for message in run[1:])]
        return [AsText(kept, "\n\n".join(filter(None, texts))), *map(Drop, run[1:])]
    empty = [Drop(message) for message in run if not message.parts]
    return [Insert(run[-1], run[0].role, parts), *empty] if parts else [*empty[1:]]


def _tool_turns(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect != "chat":
        return
    for exchange in conversation.pairing.exchanges:
        if exchange.last_result:
            edits = partial(exchanges_as_text, conversation, exchange.calls)
            fix = Fix("turn the calls and their results into text", edits)
            yield Hit(exchange.last_result, "the model's chat template does not support tool messages", [fix])


def suspect_tool_turns(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Where users and the assistant do alternate, what breaks the pattern is a system or tool message."""
    if next(find_first(conversation), None) is not None:
        return
    hits = list(late_instructions(conversation))
    # Mistral's templates, which take tool messages, mention the system message. Gemma's and Cohere's do not.
    if not hits and "optionalsystemmessage" in squashed(clue.text):
        hits = list(_prompts_after_results(conversation))
    yield from hits or _tool_turns(conversation)


def find_trailing(conversation: Conversation) -> Iterator[Hit]:
    last = conversation.messages[-1] if conversation.messages else None
    if last and last.role == "assistant" and not last.of("call"):
        edits: list[Edit] = [Insert(last, "user", [CONTINUE])]
        # These ask the server to continue the last message, which would now be the user's.
        edits += [SetKey(last, key, REMOVE) for key in ("prefix", "partial") if dig(last.extra, (key,))]
        options = ("continue_final_message", "add_generation_prompt") if conversation.settings_at else ()
        edits += [SetOption(key, REMOVE) for key in options if key in conversation.settings]
        fix = Fix(f"add a user turn that says {CONTINUE}", edits)
        yield Hit(last, "the history ends on an assistant turn; any new user message cures that", [fix])


ASSISTANT_FIRST = Rule(
    "assistant-first",
    "The history starts with an assistant turn.",
    "Trimming removed the first user message, or the host begins with a greeting. Most model families on Bedrock "
    "reject it, and the Gemma 3 template and several of Mistral's rejected it in tests. Anthropic, OpenAI, DeepSeek, "
    "Mistral's own API and Claude on Bedrock accept it in recorded traffic.",
    "A short user turn is added at the start.",
    find_first,
    _BEHIND_A_PROMPT._replace(warns=(*_COUNTS_TURNS, "own-template+mistral-medium3.5")),
    errors=(
        r"must (start|begin) with a user",
        r"unexpected role assistant after role system",
        r"first (non-system )?(message|content) (must|should) (use|be|have) (with )?(the |a |from )*(role )?user",
    ),
    reported_as=("roles-not-alternating",),
    removable=False,
)

NOT_ALTERNATING = Rule(
    "roles-not-alternating",
    "Two consecutive messages have the same role.",
    "A failed request left a user message without a reply, and every retry adds another. In a test, the Gemma 3 "
    "template rejected that, and also any tool message. The templates of Mistral 7B v0.3, Mixtral 8x22B, Nemo, Small "
    "3.1 and 3.2, Ministral 3 and Devstral Small 2 reject it too, and also a user message directly after a tool "
    "result. For them it is a warning, because servers that use mistral-common accept both. For Perplexity, a system "
    "message in the middle of the history also breaks the alternation. Anthropic, OpenAI, Gemini, DeepSeek, "
    "Mistral's own API and Bedrock accept it in recorded traffic.",
    "The messages are merged into one. After a tool result, a short assistant turn is added. For Gemma 3, tool calls "
    "and results are converted to text.",
    find_repeats,
    Verdicts(
        rejects=("own-template+gemma3",),
        warns=_COUNTS_TURNS,
        otherwise=None,
    ),
    errors=(
        r"(must|should) alternate",
        r"roles? (must|should) be alternating",
        r"does not support successive user or assistant",
        r"multiturn requests alternate",
        r"multiple (user|assistant) roles in a row",
    ),
    suspect=suspect_tool_turns,
    removable=False,
)

TRAILING_ASSISTANT = Rule(
    "trailing-assistant",
    "The request ends with an assistant turn.",
    "A retry sent the history without a new user message. Claude 4.6 and later and Mistral reject that. llama.cpp "
    "rejects it if the last two turns are both the assistant's. A stored conversation normally ends with an "
    "assistant turn, so convdoctor reports it only if the provider's error names it.",
    f"Sending a new message is usually enough. The repair adds a user turn that says {CONTINUE}",
    find_trailing,
    NEVER,
    errors=(
        r"(does not|doesnt) support (assistant (message )?)?prefill",
        r"prefill\w* assistant messages? is (not|no longer) supported",
        r"must end with a user",
        r"expected last role user",
        r"assistant messages at the end of the list",
        r"last (message|turn)( role)? (must|should) (be|have) (a |from |role )*user",
        r"requests ending with a model turn",
        r"requests end with a user role",
        r"response prefill is incompatible",
    ),
    removable=False,
)
