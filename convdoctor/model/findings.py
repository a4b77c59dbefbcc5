"""What a scan reports. It is plain data, because it is used after the store has been closed."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Final, Literal, TypeAlias

from convdoctor.errors import ConvdoctorError
from convdoctor.model.records import Location

Severity: TypeAlias = Literal["error", "warning", "note"]
AfterRepair: TypeAlias = Literal["not-retried", "resumed", "wedged-again"]
RANK: Final[dict[Severity, int]] = {"error": 0, "warning": 1, "note": 2}


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault, with its place and what a repair would do about it."""

    rule: str
    severity: Severity
    message: str
    fix: str | None
    """What `repair` would do, or None if it has no cure."""
    store: str
    host: str
    conversation: str
    location: Location
    why_warning: str | None = None
    """For a warning, or a fault that a later reply has made a note, the reason why it is not an error."""
    fingerprint: str | None = None
    """What a scan knows it by again, after the store was reformatted or its records have moved."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(slots=True, kw_only=True)
class ConversationReport:
    """One conversation's findings, and what a person needs to recognise it."""

    store: str
    host: str
    id: str
    findings: list[Finding]
    messages: int = 0
    model: str | None = None
    provider: str | None = None
    resold: bool = False
    """The store names a server other than the provider's own, so a replay needs its address."""
    dialect: str | None = None
    project: str | None = None
    first_prompt: str | None = None
    last_prompt: str | None = None
    owner: str | None = None
    secondary: bool = False
    """It is a subagent's conversation, or another that a user who names the store does not mean."""
    guessed: bool = False
    """Its store's layout was inferred, so what its program sends is not known for certain."""
    read_only: bool = False
    """It is from a recording or a trace, which is never repaired."""
    updated: datetime | None = None
    last_worked: datetime | None = None
    has_zoneless_times: bool = False
    """The store's times name no time zone. They are read as UTC, but may be local."""
    last_error: str | None = None
    """The rejection that the host recorded since the last good turn."""
    blames_history: bool | None = None
    """Whether `last_error` is about the history. None if that cannot be told."""
    failing_since: datetime | None = None
    failed_turns: int = 0
    config: str | None = None
    """The configuration file whose settings were applied."""

    after_repair: AfterRepair | None = None
    """What has become of it since its last repair, if it had one."""
    needs_reload: bool = False
    """The error that its last repair cured came again, so the agent still sends the history in its memory."""
    reload_command: str | None = None
    resume_command: list[str] | None = None
    """These two are set only for a conversation whose last turn failed, or that has findings."""
    error_rank: int | None = None
    """Its rank, from 0, among the conversations that a pasted error fits. None if the error does not fit it."""

    # Workers send back very many. As a dictionary each, they would take several times the memory on the way.
    def __getstate__(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.__slots__)

    def __setstate__(self, state: tuple[object, ...]) -> None:
        for name, value in zip(self.__slots__, state, strict=True):
            setattr(self, name, value)

    @property
    def rule(self) -> str | None:
        """The rule of its most severe finding."""
        return self.findings[0].rule if self.findings else None

    @property
    def is_failing(self) -> bool:
        """Its last turn failed, and no repair has dealt with that since."""
        return bool(self.last_error) and self.after_repair != "not-retried"

    @property
    def wedged(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)


@dataclass(slots=True)
class Report:
    """The result of a scan."""

    conversations: list[ConversationReport] = field(default_factory=list)
    stores: int = 0
    passed_over: int = 0
    """The number of files in the searched folders that are not conversation stores."""
    failures: list[ConvdoctorError] = field(default_factory=list)
    """Stores that could not be read. They are neither clean nor wedged."""
    nearly_empty: list[str] = field(default_factory=list)
    """The JSON files that are empty, or cut off at their start. Each is passed over, and counts as a warning."""
    git_ignored: list[str] = field(default_factory=list)
    """The files and folders that were left out because git ignores them."""
    in_baseline: int = 0
    """The number of findings that were left out because the baseline has them."""
    not_read: int = 0
    """The number of files that were not read, because the conversation that was looked for was found before them."""

    @property
    def findings(self) -> list[Finding]:
        return [finding for conversation in self.conversations for finding in conversation.findings]

    @property
    def wedged(self) -> list[ConversationReport]:
        return [conversation for conversation in self.conversations if conversation.wedged]

    def absorb(self, other: Report) -> None:
        self.conversations += other.conversations
        self.stores += other.stores
        self.passed_over += other.passed_over
        self.failures += other.failures
        self.nearly_empty += other.nearly_empty

    def count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def exit_status(self, strict: bool = False) -> int:
        if self.failures:
            return 2
        return int(bool(self.count("error") or (strict and (self.count("warning") or self.nearly_empty))))
