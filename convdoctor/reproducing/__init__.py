"""Making the request that `report` prints: small, with the conversation's errors and none of its content."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from convdoctor.checking.evidence import Evidence, EvidenceFinder
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.dialects import DIALECTS, render_request
from convdoctor.dialects.histories import conversation_at
from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, Record
from convdoctor.options import Options
from convdoctor.reading.conversations import prepare
from convdoctor.reproducing.error_text import renumbered, without_content
from convdoctor.reproducing.reduction import reduced
from convdoctor.reproducing.scrubbing import Detail, Scrubber, public_model, strings_in
from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors import read_error

_TYPICAL_MODELS = {"anthropic": "claude", "openai": "gpt-x", "mistral": "mistral-large-latest", "deepseek": "deepseek"}
"""A scan infers the provider from these, where the store names only the provider."""
_LAST_MESSAGES = 4


class Reproduction(NamedTuple):
    body: dict[str, Json]
    errors: list[str]
    """The rules that a scan of `body` reports."""
    not_shown: list[str]
    """The store's errors that no request can have, such as an unreadable line."""
    flags: list[str]
    """What that scan must be given."""
    provider_error: str | None
    model: str | None


class _Fault(NamedTuple):
    rule: str
    severity: str
    message: int | None


@dataclass
class _Trial:
    """A request, and what a scan of it is told."""

    body: dict[str, Json]
    key: str
    provider: str | None
    error: str | None

    def faults(self) -> list[_Fault]:
        options = Options(provider=self.provider)
        conversation = conversation_at("", Record(self.body), (self.key,), options)
        conversation.behaviour.open_call = "unknown"
        prepare(conversation, options)
        found = Examination(conversation, options).run(Evidence(read_error(self.error)) if self.error else None)
        return [_fault(conversation, diagnosis) for diagnosis in found if diagnosis.finding.severity != "note"]

    def errors(self) -> set[str]:
        return {fault.rule for fault in self.faults() if fault.severity == "error"}

    def keeping(self, indexes: list[int]) -> _Trial:
        body = {**self.body, self.key: [self.body[self.key][index] for index in indexes]}
        return replace(self, body=body, error=self.error and _error_after_cut(self.error, indexes))


def reproduce(host: Host, conversation: Conversation) -> Reproduction:
    evidence = EvidenceFinder(host.options.error).evidence(host, conversation)
    found = Examination(conversation, host.options).run(evidence)
    wanted = {diagnosis.finding.rule for diagnosis in found if diagnosis.finding.severity == "error"}
    error = evidence.clue.text if evidence else None
    whole = _closest(_variants(conversation, error), wanted)
    kept = _needed(whole, [message.role for message in conversation.messages])
    small = _with_fewer_tools(whole.keeping(kept))
    stored, said = list(strings_in(whole.body)), error and _error_after_cut(error, kept)

    def scrubbed(detail: Detail) -> tuple[_Trial, str | None]:
        body = (scrubber := Scrubber(detail)).request(small.body)
        public = said and without_content(said, stored, scrubber.stand_ins)
        return replace(small, body=body, error=small.error and public), public

    goal, tried = small.errors(), list[tuple[_Trial, str | None]]()
    for detail in Detail:
        tried.append(scrubbed(detail))
        if tried[-1][0].errors() == goal:
            break
    final, public = min(tried, key=lambda pair: len(pair[0].errors() ^ goal))
    flags = [word for flag in (("--provider", final.provider), ("--error", final.error)) if flag[1] for word in flag]
    errors, model = final.errors(), conversation.model and public_model(conversation.model)
    return Reproduction(final.body, sorted(errors), sorted(wanted - errors), list(map(str, flags)), public, model)


def _variants(conversation: Conversation, error: str | None) -> Iterator[_Trial]:
    """Yield the requests to try, first those that a scan understands without options."""
    dialect, provider = DIALECTS[conversation.dialect], conversation.target.provider
    body, key = render_request(conversation), dialect.history_key
    models = dict.fromkeys([conversation.model, _TYPICAL_MODELS.get(provider or "", conversation.model)])
    endings = (list[Json](), [dialect.render(Message.made_up("user", "text"))])
    for said, named, model, ending in product(
        dict.fromkeys([None, error]), dict.fromkeys([None, provider]), models, endings
    ):
        naming = {"model": model} if model and "modelId" not in body else {}
        yield _Trial({**body, **naming, key: [*body[key], *ending]}, key, named, said)


def _closest(variants: Iterator[_Trial], wanted: set[str]) -> _Trial:
    tried = []
    for trial in variants:
        errors = trial.errors()
        if errors == wanted:
            return trial
        tried.append(((len(errors - wanted), len(wanted - errors)), trial))
    return min(tried, key=lambda pair: pair[0])[1]


def _needed(whole: _Trial, roles: list[str]) -> list[int]:
    """Find the messages to keep, including the first user message and the first with each error.

    No cut may add a fault.
    """
    roles = [*roles, "user"][: len(whole.body[whole.key])]
    faults, goal = whole.faults(), whole.errors()
    firsts = {fault.rule: fault.message for fault in reversed(faults) if fault.severity == "error"}
    pinned = {index for index in firsts.values() if index is not None}
    pinned.add(roles.index("user") if "user" in roles else 0)
    if whole.error and (position := read_error(whole.error).position) is not None:
        pinned.add(position)
    if not goal:
        pinned.update(range(len(roles))[-_LAST_MESSAGES:])
    known = set(faults)

    def holds(indexes: list[int]) -> bool:
        now = whole.keeping(indexes).faults()
        before = (fault if fault.message is None else fault._replace(message=indexes[fault.message]) for fault in now)
        return known.issuperset(before) and goal == {fault.rule for fault in now if fault.severity == "error"}

    return reduced(roles, pinned, holds) if roles else []


def _with_fewer_tools(trial: _Trial) -> _Trial:
    tools, used = trial.body.get("tools"), set(strings_in(trial.body[trial.key]))
    if not isinstance(tools, list):
        return trial
    called = [tool for tool in tools if isinstance(tool, dict) and _name_of(tool) in used]
    smaller = replace(trial, body={**trial.body, "tools": called or tools[:1]})
    return smaller if smaller.faults() == trial.faults() else trial


def _name_of(tool: dict[str, Json]) -> str:
    inner = tool.get("function")
    return str((inner if isinstance(inner, dict) else tool).get("name"))


def _fault(conversation: Conversation, diagnosis: Diagnosis) -> _Fault:
    """Identify a fault. One of the whole request, such as its size, moves when messages go, so it gets no index."""
    rule, subject = diagnosis.finding.rule, diagnosis.subject
    index = conversation.position(subject) if isinstance(subject, Part | Message) else None
    return _Fault(rule, diagnosis.finding.severity, None if rules_by_name()[rule].cumulative else index)


def _error_after_cut(error: str, kept: list[int]) -> str:
    position = read_error(error).position
    return renumbered(error, position, kept.index(position) if position in kept else None)
