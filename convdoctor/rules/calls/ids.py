"""A call's id has the characters and the length that the provider allows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.rules.calls.limits import CALL_IDS, WORD, Spelling, limits_for, problems, stated_in
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import exchanges_as_text, quoted, with_new_id
from convdoctor.rules.pairing.orphan import outputs_without_call_id
from convdoctor.rules.pairing.server_pairs import server_pairs, server_parts_as_text
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    return _violations(conversation, limits_for(CALL_IDS, conversation.target))


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    limit = stated_in(squashed(clue.text))
    yield from _violations(conversation, [limit or Spelling("", "the commonest limits", WORD, 40)])
    if not limit or not (limit.longest or limit.characters):
        yield from outputs_without_call_id(conversation)


def _violations(conversation: Conversation, limits: Sequence[Spelling]) -> Iterator[Hit]:
    taken: set[str] = set()
    broken = problems(limits, {call.id for call in conversation.parts("call")})
    if not (broken):
        return
    for call in conversation.parts("call"):
        if call.id not in broken or not call.slot:
            continue
        problem, severity = broken[call.id]
        if not call.id and (conversation.dialect == "gemini" or (severity != "error" and "content" in call.fields)):
            continue  # Gemini and Ollama's own API give calls no id
        if severity != "error" and call.slot.shape.makes_ids:
            continue
        taken = taken or {part.id for part in (*conversation.parts("call"), *conversation.parts("result"))}
        fixes = [
            Fix("give the call and its result a new id", partial(with_new_id, conversation, call, taken)),
            Fix("turn the call and its result into text", partial(exchanges_as_text, conversation, [call])),
        ]
        which = f"id {quoted(call.id)}" if call.id else "id"
        yield Hit(
            call, f"the {which} of the call to {quoted(call.shown_name)} {problem}", fixes, Verdicts(otherwise=severity)
        )


def find_server_ids(conversation: Conversation) -> Iterator[Hit]:
    calls = conversation.parts("server_call") if conversation.dialect == "anthropic" else ()
    foreign = [call for call in calls if not re.fullmatch(r"srvtoolu_\w+", call.id, re.ASCII)]
    result_of = server_pairs(conversation).result_of if foreign else {}
    for call in foreign:
        message = f"the server tool id {quoted(call.id)} is not one of Anthropic's"
        yield Hit(call, message, server_parts_as_text(call, result_of.get(call)))


_ID = r"(tool_use\.id|tool_use_id|tool_?useid|tool_call_?id|call_id|tool_calls\[?\.?\d+\]?\.id)"

CALL_ID = Rule(
    "invalid-tool-call-id",
    "A tool call's id is empty, too long, or has characters that the provider refuses.",
    "Another model or a gateway generated the id, and the conversation has since moved to a different provider. "
    "Anthropic allows letters, digits, _ and -. OpenAI's Chat Completions API allows 40 characters, and the "
    "Responses API and Bedrock allow 64. Mistral requires exactly nine letters and digits, except on its latest "
    "small models. So do the templates of Mistral 7B v0.3, Nemo and Small 3.2, which is a warning because some "
    "servers shorten the ids. Bedrock and Kimi accept ids such as `name:0`.",
    "The call and its result get the same new id of nine letters and digits, which every provider accepts.",
    find,
    Verdicts(rejects=tuple(limit.selector for limit in CALL_IDS), otherwise=None),
    errors=(
        rf"(?<!server_){_ID}:? (string (should|too|does not)|empty string|failed to satisfy|field required)",
        r"tool call id was\S{0,200} but must be",
        r"tool_?call_?ids? (must|should) be(?!unique)",
        r"tool call id\S{0,60} has to be defined",
        rf"missing (required )?parameter:? \S{{0,40}}{_ID}",
        r"missing field (tool_)?call_id",
        rf"{_ID}:? (is required|is missing|(cannot|must not) be empty|must be a non-empty)",
        r"is too long\W{0,3} messages\.\d+\.tool_call(_id|s\.\d+\.id)",
        r"invalid tool_?(call|use)_?id",
    ),
    suspect=suspect,
)

SERVER_ID = Rule(
    "invalid-server-tool-id",
    "A server tool's call has an id that Anthropic did not issue.",
    "A compatible provider ran its own search or image tool and stored it as `server_tool_use`. Anthropic is "
    "reported to reject every id that does not begin with `srvtoolu_`.",
    "The call and its result are converted to text.",
    find_server_ids,
    Verdicts(rejects=("anthropic",), otherwise=None),
    errors=(r"server_tool_use\.(id|name): (string|input) should", r"should match pattern \^srvtoolu_"),
    needs="server_call",
)
