"""A scan for a person in a hurry: is it wedged, since when, which record, and what to type."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from convdoctor.errors import HEAL_ON_THE_WIRE, ConversationsNotChecked
from convdoctor.model.findings import ConversationReport, Finding, Report
from convdoctor.output.conversations import by_urgency, error_lines, heading_lines, short_ids
from convdoctor.output.fleet import fleet_lines, repaired_lines
from convdoctor.output.lines import COMMAND, Line, command_line
from convdoctor.output.text import NOT_ALL_READ, as_argument, finding_lines, nearly_empty_line
from convdoctor.stores.addresses import is_pattern
from convdoctor.support.masking import masked
from convdoctor.support.phrases import count, from_home

_SCREEN_FINDINGS = 4
_SCREEN_CONVERSATIONS = 3
_SCREEN_ROWS = 30
_MANY = 10
"""From this many conversations in the stores that were named, a scan ends in a summary by cause."""
MOST_REHEARSED = 20
"""If a command fails for this many of the conversations that it would cover, it is not printed."""
MOST_MESSAGES_REHEARSED = 10_000
"""Planning reads a conversation, or all of its file, several times. Past this, a dry run is offered instead."""
_MOST_FINDINGS_REHEARSED = 100
DRY_RUN_HEADING = "To see what a repair would do (without --dry-run it repairs, with a backup):"


class Rehearsal(Protocol):
    """Tells whether a command would work, so that only those which do are printed."""

    def why_no_repair(self, conversation: ConversationReport, strict: bool = False) -> str | None: ...

    def planned_fix(self, conversation: ConversationReport, finding: Finding, strict: bool) -> str | None: ...

    def can_simplify(self, conversation: ConversationReport) -> bool: ...

    def can_rewind(self, conversation: ConversationReport) -> bool: ...


@dataclass(eq=False, repr=False)
class ScanText:
    """The lines of a scan's report."""

    report: Report
    stores: Sequence[str]
    flags: Sequence[str]
    """`stores` and `flags` are what the user gave, for the commands to paste."""
    rehearsal: Rehearsal
    cause_lines: Callable[[str], Iterator[Line]]
    """It says what is known about the cause of an error."""
    is_about_history: bool = field(default=True, kw_only=True)
    """False if the pasted error is about the account or the settings."""
    error: str | None = None
    brief: bool = False
    """Keep to about one screen."""
    prompts: bool = False
    has_left_out_findings: bool = False
    """A baseline or a choice of rules hides findings, which a repair of a whole folder would change too."""

    def __post_init__(self) -> None:
        conversations = self.report.conversations
        self._reported = by_urgency([c for c in conversations if c.findings or c.is_failing])
        self._others = 0
        if self.error and not self.stores:
            self._others = sum(c.wedged and c.error_rank is None for c in self._reported)
            self._reported = [c for c in self._reported if c.error_rank is not None]
        self._fits_none = self.error and not self.stores and all(c.error_rank is None for c in conversations)
        # Another id may begin alike where the scan did not look.
        is_whole = not {"--since", "--conversation", "--conversations-from", "--host"} & set(self.flags)
        is_whole = is_whole and not self.report.not_read
        self._ids = short_ids(conversations) if self._reported and not self.stores and is_whole else {}
        self._is_fleet = bool(self.stores) and (
            len(conversations) >= _MANY or len(self._reported) > _SCREEN_CONVERSATIONS
        )

    def lines(self) -> Iterator[Line]:
        report, reported = self.report, self._reported
        is_crowded = self.brief and len(reported) > _SCREEN_CONVERSATIONS
        shown = [] if is_crowded and self._is_fleet and report.wedged else reported[: 5 if is_crowded else None]
        for conversation in shown:
            yield from self._conversation(conversation, is_crowded or (self.brief and not self.stores))
        if shown and len(shown) < len(reported):
            yield from ([(f"… and {len(reported) - len(shown)} more with findings; --all lists them", "dim")], [])
        if self._is_fleet:
            yield from fleet_lines(report, _SCREEN_ROWS if self.brief else None)
        yield from self._caveats()
        yield from repaired_lines(report)
        if report.conversations or not report.failures:
            yield self._summary()
        yield from self._next_steps()

    def _caveats(self) -> Iterator[Line]:
        """Yield what limits the meaning of the verdicts."""
        report = self.report
        for config in dict.fromkeys(c.config for c in report.conversations if c.config):
            yield [(f"Settings from {from_home(config)}", "dim")]
        if any(conversation.guessed for conversation in report.conversations):
            guess = "The layout is a guess. If the provider rejects a conversation, give its error with --error."
            yield [(guess, "dim")]
        if report.nearly_empty:
            yield nearly_empty_line(report.nearly_empty)
        if report.in_baseline:
            yield [(f"Left out because the baseline has them: {count(report.in_baseline, 'finding')}.", "dim")]
        if report.not_read:
            yield [(NOT_ALL_READ, "dim")]
        if "--since" in self.flags:
            yield [("Conversations older than --since were not checked.", "dim")]
            if undated := sum(c.updated is None for c in report.conversations):
                yield [(f"--since does not apply to {count(undated, 'conversation')} without a readable time.", "dim")]

    def _id(self, conversation: ConversationReport) -> str:
        return self._ids.get(conversation.id, conversation.id)

    def _conversation(self, conversation: ConversationReport, in_short: bool) -> Iterator[Line]:
        yield from heading_lines(conversation, self._id(conversation), self.prompts)
        yield from error_lines(conversation, 64 if in_short else 400)
        most = _SCREEN_FINDINGS if self.brief else None
        findings = conversation.findings[: 1 if in_short else most]
        planned = self._planned_fixes(conversation, findings)
        for finding in findings:
            if not in_short:
                yield []
            yield from finding_lines(finding, not in_short, planned.get(finding) if planned else None)
        if hidden := len(conversation.findings) - len(findings):
            yield [(f"  … and {hidden} more; --all lists them", "dim")]
        yield []

    def _planned_fixes(self, conversation: ConversationReport, findings: list[Finding]) -> dict[Finding, str | None]:
        """Plan the repair of the few conversations that fit on a screen. Planning all would slow a large scan."""
        if len(self._reported) > _SCREEN_CONVERSATIONS or self._is_long(conversation):
            return {}
        strict = not _has_fixable_error(conversation)
        covered = (finding for finding in findings if finding.fix and (strict or finding.severity == "error"))
        return {finding: self.rehearsal.planned_fix(conversation, finding, strict) for finding in covered}

    def _summary(self) -> Line:
        report = self.report
        scope = count(len(report.conversations), "conversation")
        if report.stores > 1 and self.stores:
            scope += f" in {count(report.stores, 'store')}"
        failing = sum(c.is_failing and not (c.wedged or c.needs_reload) for c in report.conversations)
        stale = sum(c.needs_reload for c in report.conversations)
        verdicts = [f"{len(report.wedged)} wedged"] if report.wedged else []
        verdicts += [f"{failing} failing with no faulty record found"] if failing else []
        verdicts += [f"{stale} waiting for its agent to reload"] if stale else []
        verdict = (
            (", ".join(verdicts), "bold red")
            if verdicts
            else ("nothing new is wedged" if report.in_baseline else "none wedged", "bold green")
        )
        tallies = [
            count(report.count(severity), severity) for severity in ("error", "warning") if report.count(severity)
        ]
        asides = self._not_checked()
        return [f"{scope} checked: ", verdict, "".join(f", {t}" for t in tallies), *(f"; {a}" for a in asides), "."]

    def _not_checked(self) -> list[str]:
        report = self.report
        passed_over = report.passed_over if self.stores else 0
        asides = [f"{count(passed_over, 'other file')} passed over"] if passed_over else []
        failures = [failure for failure in report.failures if failure.place != "--error"]
        refused = [len(each.causes) for each in failures if isinstance(each, ConversationsNotChecked)]
        unchecked = {"conversation": sum(refused), "store": len(failures) - len(refused)}
        asides += [f"{count(number, noun)} NOT checked" for noun, number in unchecked.items() if number]
        return asides

    def _next_steps(self) -> Iterator[Line]:
        reported = self._reported
        fixable = list(filter(_has_fixable_error, reported))
        curable, declined = self._rehearsed(fixable, strict=False)
        stuck = [conversation for conversation, _ in declined] + list(filter(self._has_no_fix, reported))
        if curable:
            yield from self._offer("To see the diff and repair, with a backup:", ["repair", "--backup"], curable)
        for conversation, reason in declined[:1]:
            yield [f"Conversation {self._id(conversation)} cannot be repaired in its store: {reason}."]
        if curable and self.error:  # The error is that of the conversation which can be repaired.
            stuck = [conversation for conversation in stuck if not conversation.needs_reload]
        awaits_retry = any(each.after_repair == "not-retried" for each in reported)
        if stuck:
            yield from self._ways_out(stuck[0], has_known_cause=bool(declined))
        elif self.error and not (curable and self.is_about_history) and not awaits_retry:
            yield from self.cause_lines(self.error)
        if not fixable:
            yield from self._offer_to_repair_warnings()
        if self._fits_none and self.is_about_history and not self.report.failures:
            yield ["The error does not match any of them. Find its conversation with `convdoctor list`, and name it."]
        if self._others:
            yield [(f"{count(self._others, 'other conversation')} wedged by something else: convdoctor scan", "dim")]

    def _offer_to_repair_warnings(self) -> Iterator[Line]:
        warned = [each for each in self._reported if any(finding.fix for finding in each.findings)]
        if curable := self._rehearsed(warned, strict=True)[0]:
            yield from self._offer("To repair the warnings too:", ["repair", "--backup", "--strict"], curable)

    def _has_no_fix(self, conversation: ConversationReport) -> bool:
        fits_error = self.error and self.is_about_history and conversation.error_rank is not None
        if not (conversation.wedged or conversation.is_failing or fits_error):
            return False
        return not _has_fixable_error(conversation) and conversation.after_repair != "not-retried"

    def _rehearsed(
        self, conversations: list[ConversationReport], strict: bool
    ) -> tuple[list[ConversationReport], list[tuple[ConversationReport, str]]]:
        """Find one conversation for each repair command that works, and those for which it was declined."""
        by_command: dict[tuple[str, ...], list[ConversationReport]] = {}
        for conversation in conversations:
            by_command.setdefault(tuple(self._arguments(conversation, "repair", False)), []).append(conversation)
        working, declined = [], []
        for covered in list(by_command.values())[: self._most_commands]:
            for conversation in covered[:MOST_REHEARSED]:
                is_long = self._is_long(conversation)
                reason = None if is_long else self.rehearsal.why_no_repair(conversation, strict)
                if reason is None:
                    working.append(conversation)
                    break
                declined.append((conversation, reason))
        return working, declined

    def _is_long(self, conversation: ConversationReport) -> bool:
        """Tell whether planning would take several times as long as the scan. A table is read by conversation."""
        is_in_table = any(finding.location.table for finding in conversation.findings)
        read = conversation.messages if is_in_table else self._messages_by_store[conversation.store]
        return read > MOST_MESSAGES_REHEARSED or len(conversation.findings) > _MOST_FINDINGS_REHEARSED

    @cached_property
    def _messages_by_store(self) -> Counter[str]:
        totals = Counter[str]()
        for conversation in self.report.conversations:
            totals[conversation.store] += conversation.messages
        return totals

    def _offer(self, heading: str, verb: list[str], conversations: list[ConversationReport]) -> Iterator[Line]:
        if planned := [conversation for conversation in conversations if not self._is_long(conversation)]:
            yield from self._commands(heading, verb, planned)
        if unplanned := [conversation for conversation in conversations if self._is_long(conversation)]:
            yield from self._commands(DRY_RUN_HEADING, [*verb, "--dry-run"], unplanned)

    @property
    def _most_commands(self) -> int:
        return 5 if self.brief else 10

    def _ways_out(self, conversation: ConversationReport, has_known_cause: bool) -> Iterator[Line]:
        one = [conversation]
        if conversation.needs_reload:
            from convdoctor.output.diff import reload_lines

            yield from reload_lines(conversation)
            return
        cause = [] if has_known_cause else list(self.cause_lines(self.error or conversation.last_error or ""))
        if cause and len(self._reported) > 1:
            yield [f"About conversation {self._id(conversation)}:"]
        yield from cause
        blames_history = self.is_about_history if self.error else conversation.blames_history is not False
        if not blames_history and not conversation.wedged:
            return
        if conversation.read_only:
            heading = f"A {conversation.host} is read-only. To print its request, which can be repaired:"
            yield from self._commands(heading, ["export"], one, alone=True)
            return
        heading = "To read it:" if has_known_cause or cause else "No rule explains its error. To read it:"
        yield from self._commands(heading, ["show"], one, alone=True)
        yield from self._offer_to_simplify(conversation)
        if conversation.store != "-" and self.rehearsal.can_rewind(conversation):
            heading = "To take out the turns after the last reply, with a backup:"
            yield from self._commands(heading, ["rewind"], one, alone=True)
        if conversation.store != "-" and not has_known_cause:
            heading = "With an API key, to have the provider point out the record:"
            yield from self._commands(heading, ["repair", "--replay", *self._provider(conversation)], one, alone=True)
        yield [HEAL_ON_THE_WIRE]

    def _offer_to_simplify(self, conversation: ConversationReport) -> Iterator[Line]:
        if self._is_long(conversation):
            heading = "To see how it could be made simpler, which keeps all of its text:"
            yield from self._commands(heading, ["repair", "--simplify", "--dry-run"], [conversation], alone=True)
        elif self.rehearsal.can_simplify(conversation):
            heading = "To make it simpler by one step, with a backup (this keeps all text, and needs no key):"
            yield from self._commands(heading, ["repair", "--simplify"], [conversation], alone=True)

    def _provider(self, conversation: ConversationReport) -> list[str]:
        if conversation.resold or conversation.provider is None or conversation.provider == "self-hosted":
            return ["--base-url", "URL"]
        return [] if "--provider" in self.flags else ["--provider", conversation.provider]

    def _commands(
        self, heading: str, verb: list[str], conversations: list[ConversationReport], alone: bool = False
    ) -> Iterator[Line]:
        """Yield a heading and its commands. `alone` is for a command that takes one conversation."""
        yield [heading]
        commands = (command_line(["convdoctor", *verb, *self._arguments(c, verb[0], alone)]) for c in conversations)
        for command in list(dict.fromkeys(commands))[: self._most_commands]:
            yield ["  ", (command, COMMAND)]

    def _arguments(self, conversation: ConversationReport, verb: str, alone: bool) -> list[str]:
        alone = alone or self.has_left_out_findings
        flags = _without(self.flags, ("--conversation", "--conversations-from", "--since")) if alone else self.flags
        words = [*flags, *(self._error_flag(conversation) if verb not in ("rewind", "export") else ())]
        if not self.stores or self._is_named_by_id(conversation):
            return [*_without(words, ("--conversation", "--conversations-from")), self._id(conversation)]
        name = self.stores[0] if len(self.stores) == 1 and not alone else conversation.store
        name = conversation.store if is_pattern(name) else name
        if name == "-" or name.startswith("/dev/fd/"):
            return [*words, "-", *(["--output", "-"] if verb == "repair" else [])]
        shared = alone and (len(self.report.conversations) > self.report.stores or flags != self.flags)
        return [*words, *(["--conversation", conversation.id] if shared else []), as_argument(name)]

    def _is_named_by_id(self, conversation: ConversationReport) -> bool:
        """Its store may hold other conversations, which the user did not name."""
        return any(conversation.id.startswith(name) and not os.path.exists(name) for name in self.stores)

    def _error_flag(self, conversation: ConversationReport) -> list[str]:
        """Return `--error` with its text, unless the host has recorded that error."""
        pasted, recorded = ("".join((text or "").split()) for text in (self.error, conversation.last_error))
        fits = self.is_about_history and conversation.error_rank is not None
        is_needed = pasted and fits and (self.stores or pasted not in recorded)
        return ["--error", masked(self.error or "")] if is_needed else []


def _has_fixable_error(conversation: ConversationReport) -> bool:
    return any(finding.fix and finding.severity == "error" for finding in conversation.findings)


def _without(flags: Sequence[str], names: Sequence[str]) -> list[str]:
    """Remove the named flags, each with the value that follows it."""
    return [word for pair in zip(flags[::2], flags[1::2], strict=True) if pair[0] not in names for word in pair]
