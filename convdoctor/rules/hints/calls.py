"""A call fits its tool's schema, is not refused, and is not repeated in a loop."""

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
_FILE_SEARCH = r"(?i)\b(file|directory|path|module|command|string|ENOENT)\b|FileNotFound|ModuleNotFound"
"""A search for a file that finds none is normal work, so it gives no note."""
_COMMAND_OUTPUT = r"(?im)^(exit( code:?)?|process exited with code) -?\d"
"""Marks a command's output, whose "not found" is about the command and not the tool call."""
_POLLING = r"(?i)(?<![a-z])(stdin|poll|wait|await|sleep|watch|monitor|tail|output|status|progress|logs?)(?![a-z])"
_WAITING = r"""(?i)\bsleep \d|write_stdin|["'](yield|wait|poll|sleep)\w*["']: ?[1-9t]"""
_NOT_YET = r"(?i)\b(running|pending|in[ _]progress|queued|not[ _](ready|finished))\b"
_REPEATS, _IN_A_ROW = 3, 5
"""How many equal calls make a loop: with the same result, and one after another whatever the result."""


def find_breaches(conversation: Conversation) -> Iterator[Hit]:
    schemas = {tool.name: tool.schema for tool in conversation.tools or () if tool.schema}
    for call in conversation.parts("call"):
        if call.name not in schemas or not isinstance(arguments := arguments_value(call), dict):
            continue
        if problems := list(islice(breaches(arguments, schemas[call.name]), 3)):
            yield Hit(call, f"these arguments break the schema of {quoted(call.shown_name)}: {'; '.join(problems)}")


def _name_instead_of_id(call: Part) -> str:
    arguments = arguments_value(call)
    if isinstance(arguments, dict):
        for key, value in arguments.items():
            is_id = re.search(r"(^|_)(id|ID)$|[a-z]I[dD]$", str(key))
            if is_id and isinstance(value, str) and re.search(r"^[#@]|\s|^\D+$", value[:200]):
                return f"; {quoted(str(key))} is {quoted(value)}, which looks like a name, not an id"
    return ""


def find_refused(conversation: Conversation) -> Iterator[Hit]:
    for call, result in conversation.pairing.result_of.items():
        if not has_failed(result):
            continue
        said = result.text[:500]
        if re.search(_COMMAND_OUTPUT, said):
            continue
        if re.search(_NOT_PERMITTED, said):
            yield Hit(
                call,
                f"this call to {quoted(call.shown_name)} failed with a permission error{_name_instead_of_id(call)}",
            )
        elif re.search(_NOT_FOUND, said) and (
            (detail := _name_instead_of_id(call)) or not re.search(_FILE_SEARCH, said)
        ):
            yield Hit(call, f"this call to {quoted(call.shown_name)} failed with a not-found error{detail}")


def _identical(calls: Sequence[Part], results: dict[Part, Part]) -> Iterator[list[Part]]:
    """Group calls that have the same arguments and result. Sizes are compared first, since content has to be parsed."""
    by_size: dict[tuple[str, int, int], list[Part]] = defaultdict(list)
    for call in calls:
        if call in results:
            by_size[call.name, call.size, results[call].size].append(call)
    for candidates in by_size.values():
        groups: dict[tuple[str, str], list[Part]] = defaultdict(list)
        if len(candidates) >= _REPEATS:
            for call in candidates:
                groups[call.text, results[call].text].append(call)
        yield from (group for group in groups.values() if len(group) >= _REPEATS)


def _is_polling(call: Part, result: Part | None) -> bool:
    """Tell whether the call waits for a process or a job, so that repeating it is normal."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", call.shown_name)
    waits = re.search(_POLLING, words) or re.search(_WAITING, call.text[:500])
    return bool(waits or (result and not has_failed(result) and re.search(_NOT_YET, result.text[:300])))


def _new_calls_before(calls: Sequence[Part]) -> dict[Part, int]:
    """Count, for each call, how many different calls the turn has made up to it."""
    seen: set[tuple[str, str]] = set()
    counts = {}
    for call in calls:
        seen.add((call.name, call.text))
        counts[call] = len(seen)
    return counts


def find_repeated(conversation: Conversation) -> Iterator[Hit]:
    results = conversation.pairing.result_of
    found = dict[Part, str]()
    in_runs = set[Part]()
    for turn in turns(conversation):
        calls = [call for reply in turn.replies for call in reply.of("call")]
        for _, alike in groupby(calls, lambda call: (call.name, call.size)):
            candidates = list(alike)
            for _, same in groupby(candidates if len(candidates) >= _IN_A_ROW else (), lambda call: call.text):
                if len(run := list(same)) >= _IN_A_ROW and not _is_polling(run[0], results.get(run[0])):
                    found[run[-1]] = f"{len(run)} times in a row"
                    in_runs.update(run)
        groups = [g for g in _identical(calls, results) if not _is_polling(g[0], results[g[0]])]
        progress = _new_calls_before(calls) if groups else {}
        for group in groups:
            # A repeat that follows a new kind of call is a re-check, not a loop.
            if in_runs.isdisjoint(group) and progress[group[-2]] == progress[group[-1]]:
                found[group[-1]] = f"{len(group)} times in this turn, with the same result"
    for group in _identical(conversation.parts("call"), results):
        if has_failed(results[group[-1]]) and in_runs.isdisjoint(group):
            found[group[-1]] = f"{len(group)} times, and failed in the same way each time"
    return (Hit(call, f"this call to {quoted(call.shown_name)} was made {how}") for call, how in found.items())


BREAKS_SCHEMA = Rule(
    "arguments-break-schema",
    "A call's arguments do not fit the tool's schema.",
    "Providers accept such a call in the history, but the tool fails or does the wrong thing. If the store or "
    "--tools supplies the schema, convdoctor checks types, required and unknown parameters, enums and ranges.",
    "Nothing is repaired. Make the tool's description clearer, or have the tool return an error that says what it "
    "expects.",
    find_breaches,
    NOTE,
    hint=True,
)

REFUSED = Rule(
    "call-refused",
    'A tool call failed with a "not found" or "not permitted" error.',
    "Often the model passed a name where the tool expects an id, or the agent lacks a permission, and the reply does "
    "not mention the failure. Missing files and the output of shell commands do not count.",
    "Nothing is repaired. Give the model the id or a way to look it up, or grant the permission.",
    find_refused,
    NOTE,
    hint=True,
)

REPEATED = Rule(
    "repeated-call",
    "The same call is made again and again.",
    f"The agent is in a loop. It made {_REPEATS} calls in one turn with the same arguments and result, {_REPEATS} "
    f"identical calls anywhere that failed in the same way, or {_IN_A_ROW} identical calls in a row. Polling a "
    "process or a job does not count, and neither does checking again after a different call.",
    "Nothing is repaired. Read the tool's result. It usually lacks something that the model needs in order to "
    "continue.",
    find_repeated,
    NOTE,
    hint=True,
)
