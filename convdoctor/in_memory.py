"""Checking, healing and trimming a history that a host holds in memory."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from convdoctor.checking.evidence import Evidence
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.checking.loss_policy import LossPolicy
from convdoctor.dialects import GEMINI, RESPONSES, render_request
from convdoctor.dialects.histories import HISTORY_KEYS, conversation_at, is_message
from convdoctor.dialects.sdk_values import (
    copied,
    gemini_turns,
    is_gemini_shorthand,
    is_langchain_message,
    plain,
    plain_tools,
    readable_setting,
    variant_of,
)
from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation, OpenCall
from convdoctor.model.findings import Finding
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.model.window import cut_index, last_exchange, preamble_length, whole_exchanges_from
from convdoctor.options import Options
from convdoctor.reading.choices import check_options
from convdoctor.reading.conversations import prepare
from convdoctor.rules.rule import Clue

History = TypeVar("History", bound=Sequence[Any] | Mapping[str, Any])
"""A list of messages or a request body, in any dialect, or a list of LangChain's messages."""

_LOSS_POLICY = LossPolicy()


def check(
    messages: Sequence[Any] | Mapping[str, Any],
    provider: str | None = None,
    model: str | None = None,
    tools: Sequence[Any] | None = None,
    *,
    error: str | None = None,
) -> list[Finding]:
    """Return the findings for a list of messages or a request body. `error` is the provider's answer to it.

    A finding's `fix` is what `heal` would do, or None if `heal` leaves the fault alone.
    """
    options = _options(provider, model, tools, error)
    given = _given(messages, may_consume=False)
    return [_without_quarantine(finding) for finding in given.findings(options, _evidence(error), "unknown")]


def heal(
    messages: History,
    provider: str | None = None,
    model: str | None = None,
    tools: Sequence[Any] | None = None,
    *,
    error: str | None = None,
    strict: bool = False,
) -> History:
    """Return a copy of the same shape with the errors repaired, and with `strict` the warnings too.

    The history is about to be sent, so a call left open at the end is answered as well. No more is lost than the healer
    on the wire may lose. A fault that has no such cure stays, and `check` still finds it.
    """
    options, evidence = _options(provider, model, tools, error), _evidence(error)
    given = _given(messages, may_consume=True)
    severities = ("error", "warning") if strict else ("error",)
    value = given.value
    if any(finding.severity in severities and finding.fix for finding in given.findings(options, evidence, "sent")):
        value = given.healed(options, evidence, strict)
    return cast(History, copied(given.restored(value)))


def fallbacks(
    messages: History, provider: str | None = None, model: str | None = None, *, error: str | None = None
) -> Iterator[History]:
    """Yield ever simpler copies that keep all text, to send one by one after a rejection that `heal` did not cure.

    They are those that the proxy would try, in its order. With an `error` that no change of form can cure, such as a
    context overflow or a bad key, there are none.
    """
    options, evidence = _options(provider, model, None, error), _evidence(error)
    given = _given(messages, may_consume=True)
    clue = evidence.clue if evidence else None
    return (cast(History, copied(given.restored(value))) for value in given.simpler_values(options, clue))


def window(messages: History, limit: int) -> History:
    """Return the leading system messages and at most `limit` of the latest, never splitting a call from its result.

    A last exchange that is longer than `limit` stays whole, with its question.
    """
    if limit < 0:
        raise UsageError("limit", "must not be negative", "Give the number of messages to keep.")
    given = _given(messages, may_consume=False)
    conversation = given.one_for_one()
    count, start = len(conversation.messages), _start(conversation, limit)
    latest = last_exchange(conversation.messages) if limit and start >= count else range(start, count)
    indexes = [*range(preamble_length(conversation.messages)), *latest]
    if not isinstance(given.stored, list | tuple) and len(indexes) == count:
        return cast(History, dict(given.request) if given.key else list(messages))
    # The caller's own objects, unless its SDK would group them into fewer turns.
    items = given.stored if isinstance(given.stored, list | tuple) and len(given.stored) == count else given.turns
    kept = list(given.stored) if len(indexes) == count else [items[index] for index in indexes]
    return cast(History, kept if given.key is None else {**given.request, given.key: kept})


class _Given:
    """What the caller passed, and the plain request that its SDK would make of it.

    Plain values are shared, not copied.
    """

    def __init__(self, given: Any, may_consume: bool) -> None:
        self.request: Mapping[str, Any] = given if isinstance(given, Mapping) else {}
        self.key = _history_key(given) if isinstance(given, Mapping) else None
        self.path: JsonPath = () if self.key is None else (self.key,)
        self.stored: Any = given if self.key is None else self.request.get(self.key)
        try:
            self.history = plain(self.stored, may_consume)
        except RecursionError:
            raise UsageError("messages", "holds itself, or is nested too deeply", "Pass what you would send.") from None
        self.variant = variant_of(self.stored)
        self.turns = _turns(self.history, self.key)
        self.value: Json = self.turns
        if self.key is not None:
            settings = {key: readable_setting(key, item) for key, item in self.request.items() if key != self.key}
            self.value = {**settings, self.key: self.turns}

    def read(self, value: Json, options: Options) -> Conversation:
        options = replace(options, dialect=self.variant) if self.variant else options
        return conversation_at("", Record(value), self.path, options)

    def one_for_one(self) -> Conversation:
        """Return the conversation with exactly one message for each of `turns`."""
        return self.read(self.value, Options())

    def healed(self, options: Options, evidence: Evidence | None, strict: bool) -> Json:
        from convdoctor.repairing.planning import Policy
        from convdoctor.repairing.single import healed

        policy = Policy(strict, allowed_fixes=_LOSS_POLICY.allowed_fixes)
        return healed(self.value, lambda value: self.read(value, options), options, evidence, policy)

    def simpler_values(self, options: Options, clue: Clue | None) -> Iterator[Json]:
        from convdoctor.repairing.planning import Policy
        from convdoctor.repairing.simplifying import levels_for, may_simplify_after, passes_for
        from convdoctor.repairing.single import healed

        if self.history is None or (clue and not may_simplify_after(clue)):
            return
        seen = [self._as_sent(self.value, options)]
        for level in levels_for(clue):
            policy = Policy(allowed_fixes=_LOSS_POLICY.keeping_fixes, passes=passes_for(level, _LOSS_POLICY))
            value = healed(self.value, lambda value: self.read(value, options), options, None, policy)
            if (sent := self._as_sent(value, options)) not in seen:
                seen.append(sent)
                yield value

    def _as_sent(self, value: Json, options: Options) -> Json:
        return value

    def findings(self, options: Options, evidence: Evidence | None, open_call: OpenCall) -> list[Finding]:
        if self.history is None:
            return []
        conversation = self.read(self.value, options)
        conversation.behaviour.open_call = open_call
        prepare(conversation, options)
        diagnoses = Examination(conversation, options).run(evidence)
        if evidence and _LOSS_POLICY.why_not_healed(evidence.clue):
            return [replace(diagnosis.finding, fix=None) for diagnosis in diagnoses]
        return [_with_allowed_fix(conversation, diagnosis) for diagnosis in diagnoses]

    def restored(self, healed: Json) -> Json:
        """Return `healed`, with everything that healing did not change in the form that the caller gave it."""
        if self.key is None:
            return self.history if healed is self.turns else healed
        given = {**self.request, self.key: self.history}
        keys = [*(key for key in self.request if key in healed), *(key for key in healed if key not in given)]
        return {key: given[key] if key in given and healed[key] is self.value[key] else healed[key] for key in keys}


class _GivenLangChain(_Given):
    """A list of LangChain's message objects, read as the dictionaries of their fields."""

    def __init__(self, given: Sequence[Any]) -> None:
        from convdoctor.formats.langchain.objects import MessageObjects

        self.request = {}
        self.key = None
        self.path = ()
        self.stored = given
        self.objects = MessageObjects(given)
        self.history = self.turns = self.value = self.objects.fields

    def read(self, value: Json, options: Options) -> Conversation:
        return self.objects.conversation(Record(value), options)

    def _as_sent(self, value: Json, options: Options) -> Json:
        """LangChain converts the messages, and two that differ may give the same request."""
        conversation = self.read(value, options)
        prepare(conversation, options)
        return render_request(conversation)

    def one_for_one(self) -> Conversation:
        return Conversation("", self.objects.messages(Record(self.value), "chat"), "chat")

    def restored(self, healed: Json) -> Json:
        return self.objects.restored(healed)


def _given(messages: Any, may_consume: bool) -> _Given:
    if isinstance(messages, list | tuple) and any(map(is_langchain_message, messages)):
        return _GivenLangChain(messages)
    return _Given(messages, may_consume)


def _history_key(request: Mapping[str, Any]) -> str:
    for key in HISTORY_KEYS:
        history = request.get(key)
        if isinstance(history, Sequence | Iterator) and (key in ("input", "contents") or not isinstance(history, str)):
            return key
    if request.get("contents"):
        return "contents"
    if "model" in request and (request.get("previous_response_id") or isinstance(request.get("prompt"), Mapping)):
        return "input"  # the Responses API can do without one
    if "promptVariables" in request:
        return "messages"  # and so can a stored prompt on Bedrock
    raise _not_a_history()


def _turns(history: Json, key: str | None) -> list[Json]:
    """Return the list of messages that an SDK makes of its shorthands."""
    if key == "contents":
        return gemini_turns(history if isinstance(history, list) else [history])
    if key and history is None:
        return []
    if key == "input" and isinstance(history, str):
        return [{"role": "user", "content": history}]
    if not isinstance(history, list):
        raise _not_a_history()
    if key is None and history and all(is_gemini_shorthand(item) or _is_gemini_turn(item) for item in history):
        history = gemini_turns(history)
    is_items = key == "input" and all(isinstance(item, dict) and item.keys() & {"type", "id"} for item in history)
    if history and not is_items and not any(map(is_message, history)):
        raise _not_a_history()
    return cast(list[Json], history)


def _is_gemini_turn(item: Json) -> bool:
    return isinstance(item, dict) and GEMINI.content_key in item and "content" not in item


def _not_a_history() -> UsageError:
    return UsageError("messages", "is neither a list of messages nor a request body", "Pass what you would send.")


def _options(provider: str | None, model: str | None, tools: Sequence[Any] | None, error: str | None) -> Options:
    options = Options(provider=provider, model=model, tools=plain_tools(tools), error=error)
    check_options(options)
    return options


def _with_allowed_fix(conversation: Conversation, diagnosis: Diagnosis) -> Finding:
    if diagnosis.finding.fix is None:
        return diagnosis.finding
    fixes = _LOSS_POLICY.allowed_fixes(conversation, diagnosis)
    return replace(diagnosis.finding, fix=fixes[0].description if fixes else None)


def _without_quarantine(finding: Finding) -> Finding:
    """Reword a fix that mentions the quarantine. `heal` has none, so what it takes out is simply gone."""
    if not finding.fix:
        return finding
    fix = re.sub(r"move (.+?) to the quarantine", r"remove \1", finding.fix)
    return replace(finding, fix=re.sub(r"(,? and|[,;]) [^,;]* quarantine", "", fix))


def _start(conversation: Conversation, limit: int) -> int:
    messages = conversation.messages
    start = cut_index(messages, limit)
    # A Responses item that keeps its id cannot be sent without the reasoning item that led its turn.
    if conversation.dialect == RESPONSES.name and 0 < start < len(messages):
        turn = start
        while turn and messages[turn - 1].role == "assistant":
            turn -= 1
        if any(message.of("reasoning") for message in messages[turn:start]):
            while start < len(messages) and messages[start].role == "assistant":
                start += 1
    return whole_exchanges_from(messages, start)


def _evidence(error: str | None) -> Evidence | None:
    from convdoctor.rules.provider_errors import read_error

    return Evidence(read_error(error)) if error else None
