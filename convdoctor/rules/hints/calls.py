"""Calls that the provider accepts, but that did not or could not do their job."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from convdoctor.dialects.dialect import arguments_value
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Part
from convdoctor.rules.fixes import quoted
from convdoctor.rules.hints.schema import breaches
from convdoctor.rules.hints.turns import has_failed, turns
from convdoctor.rules.rule import NOTE, Hit, Rule

_NOT_FOUND = r"(?i)not[ _]?found|does not exist|no such|unknown (tool|channel|user|member|chat|id)|不存在|未找到|找不到"
_NOT_PERMITTED = (
    r"(?i)not (permitted|allowed|authori[sz]ed)|(permission|access)[ _]denied|forbidden|unauthori[sz]ed"
    r"|(missing|insufficient|no)[ _](access|permission|scope)|not have (permission|access)|权限"
)
_EXPLORING = r"(?i)\b(file|directory|path|module|command|string|ENOENT)\b|FileNotFound|ModuleNotFound"
"""An agent that looks for a file and finds none is at work, not at fault."""
_IN_VAIN, _IN_A_ROW = 3, 5


def find_breaches(conversation: Conversation) -> Iterator[Hit]:
    schemas = {tool.name: tool.schema for tool in conversation.tools or () if tool.schema}
    for call in conversation.parts("call"):
        if call.name not in schemas or not isinstance(arguments := arguments_value(call), dict):
            continue
        if problems := list(islice(breaches(arguments, schemas[call.name]), 3)):
            yield Hit(call, f"these arguments break the schema of {quoted(call.shown_name)}: {'; '.join(problems)}")


def _name_for_id(call: Part) -> str:
    arguments = arguments_value(call)
    for key, value in arguments.items() if isinstance(arguments, dict) else ():
        is_id = re.search(r"(^|_)(id|ID)$|[a-z]I[dD]$", str(key))
        if is_id and isinstance(value, str) and re.search(r"^[#@]|\s|^\D+$", value[:200]):
            return f"; {quoted(str(key))} is {quoted(value)}, which looks like a name, not an id"
    return ""


def find_refused(conversation: Conversation) -> Iterator[Hit]:
    for call, result in conversation.pairing.result_of.items():
        if not has_failed(result):
            continue
        said = result.text[:500]
        if re.search(_NOT_PERMITTED, said):
            yield Hit(call, f"this call to {quoted(call.shown_name)} failed as not permitted{_name_for_id(call)}")
        elif re.search(_NOT_FOUND, said) and ((detail := _name_for_id(call)) or not re.search(_EXPLORING, said)):
            yield Hit(call, f"this call to {quoted(call.shown_name)} failed as not found{detail}")


def _identical(calls: Sequence[Part], results: dict[Part, Part]) -> Iterator[list[Part]]:
    """Groups with the same arguments and the same result. Sizes are compared first, since content costs a parse."""
    by_size: dict[tuple[str, int, int], list[Part]] = defaultdict(list)
    for call in calls:
        if call in results:
            by_size[call.name, call.size, results[call].size].append(call)
    for candidates in by_size.values():
        groups: dict[tuple[str, str], list[Part]] = defaultdict(list)
        for call in candidates if len(candidates) >= _IN_VAIN else ():
            groups[call.text, results[call].text].append(call)
        yield from (group for group in groups.values() if len(group) >= _IN_VAIN)


def find_repeated(conversation: Conversation) -> Iterator[Hit]:
    results, found, in_runs = conversation.pairing.result_of, dict[Part, str](), set[Part]()
    for turn in turns(conversation):
        calls = [call for reply in turn.replies for call in reply.of("call")]
        for _, alike in groupby(calls, lambda call: (call.name, call.size)):
            candidates = list(alike)
            for _, same in groupby(candidates if len(candidates) >= _IN_A_ROW else (), lambda call: call.text):
                if len(run := list(same)) >= _IN_A_ROW:
                    found[run[-1]] = f"{len(run)} times in a row"
                    in_runs.update(run)
        for group in _identical(calls, results):
            if in_runs.isdisjoint(group):
                found[group[-1]] = f"{len(group)} times in this turn, with the same result"
    for group in _identical(conversation.parts("call"), results):
        if has_failed(results[group[-1]]) and in_runs.isdisjoint(group):
            found[group[-1]] = f"{len(group)} times, and failed alike each time"
    return (Hit(call, f"this call to {quoted(call.shown_name)} was made {how}") for call, how in found.items())


BREAKS_SCHEMA = Rule(
    "arguments-break-schema",
    "A call's arguments do not fit the tool's schema.",
    "Providers accept such a call in the history, but the tool fails or does something else. Types, required and "
    "unknown parameters, enums and ranges are checked, where the store or --tools gives the schema.",
    "Nothing is repaired. Make the tool's description clearer, or have it return an error that says what it wants.",
    find_breaches,
    NOTE,
    hint=True,
)

REFUSED = Rule(
    "call-refused",
    "A call failed as not found or not permitted.",
    "The model often has only a name where the tool wants an id, or the agent lacks a permission, and the reply "
    "glosses over it. A missing file or command does not count.",
    "Nothing is repaired. Give the model the id or a way to look it up, or grant the permission.",
    find_refused,
    NOTE,
    hint=True,
)

REPEATED = Rule(
    "repeated-call",
    "The same call is made again and again.",
    f"The agent is in a loop: {_IN_VAIN} calls in a turn with the same arguments and result, {_IN_VAIN} that fail "
    f"alike anywhere, or {_IN_A_ROW} in a row whatever they return.",
    "Nothing is repaired. Read the result: it usually lacks what the model needs to move on.",
    find_repeated,
    NOTE,
    hint=True,
)
