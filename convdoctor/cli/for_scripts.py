"""`--format json` for the commands that write. The text for people then goes to standard error."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.model.repairs import ConversationRepair
from convdoctor.output.json_format import VERSION, as_json, failure_json
from convdoctor.support.masking import masked

if TYPE_CHECKING:
    from convdoctor.journal.history import History
    from convdoctor.journal.run import Entry, Run
    from convdoctor.repairing.apply import RepairResult
    from convdoctor.repairing.undo import UndoResult

Format = Annotated[
    Literal["text", "json"],
    typer.Option(help="With json, the result is printed for a script, and the diff goes to stderr."),
]

_UNREAD: dict[str, Any] = {"host": None, "outcome": "left-out", "changes": [], "errors_left": []}


class Account:
    """What a command has done so far."""

    def __init__(self) -> None:
        self._runs: list[str] = []
        self._backups: list[str] = []
        self._conversations: list[dict[str, Any]] = []
        self.failures: list[ConvdoctorError] = []

    def add_repair(self, result: RepairResult, done: str) -> None:
        """`done` is the outcome of a conversation that was changed."""
        self._runs += filter(None, [result.run])
        self._backups += result.backups
        self.failures += result.failures
        concerned = filter(_is_concerned, result.conversations)
        self._conversations += (_repair_json(each, result.written, done) for each in concerned)

    def add_undo(self, result: UndoResult, entries: Sequence[Entry]) -> None:
        self._runs.append(result.run)
        self.failures += result.failures
        for outcome, reasons in (
            ("undone", dict.fromkeys(entry.key for entry in entries)),
            ("left-out", result.left_out),
        ):
            for (host, store, id), reason in reasons.items():
                facts = {
                    "id": id,
                    "store": store,
                    "host": host,
                    "outcome": outcome,
                    "reason": reason and masked(reason),
                }
                self._conversations.append({**facts, "repair_run": result.undone})

    def as_object(self) -> dict[str, Any]:
        unread = [
            {**_UNREAD, "id": id, "store": failure.place, "reason": masked(cause)}
            for failure in self.failures
            for id, cause in getattr(failure, "causes", {}).items()
        ]
        conversations = [*self._conversations, *unread]
        return {
            "version": VERSION,
            "run": next(reversed(self._runs), None),
            "runs": self._runs,
            "backups": self._backups,
            "conversations": conversations,
            "failures": list(map(failure_json, self.failures)),
            "summary": dict(Counter(each["outcome"] for each in conversations)),
        }


def _is_concerned(repair: ConversationRepair) -> bool:
    return bool(repair.steps or repair.declined or repair.is_simplest or _errors(repair, is_written=False))


def _errors(repair: ConversationRepair, is_written: bool) -> list[str]:
    findings = repair.remaining if is_written else repair.found
    return [finding.rule for finding in findings if finding.severity == "error"]


def _repair_json(repair: ConversationRepair, is_written: bool, done: str) -> dict[str, Any]:
    outcome = "left-out" if not repair.steps else done if is_written else "planned"
    reason = "; ".join(repair.declined) or None
    if not repair.steps and not reason and repair.is_simplest:
        reason = "the history is already as simple as its store allows"
    elif not repair.steps and not reason:
        reason = "--limit was reached" if repair.postponed else "none of its faults has a fix"
    return {
        "id": repair.id,
        "store": repair.store,
        "host": repair.host,
        "outcome": outcome,
        "reason": reason and masked(reason),
        "changes": [{"rule": step.findings[0].rule, "fix": step.fix, "lost": list(step.lost)} for step in repair.steps],
        "errors_left": _errors(repair, is_written=True),
    }


def runs_json(history: History, runs: Sequence[tuple[Run, Sequence[Entry]]]) -> str:
    described = []
    for run, entries in runs:
        in_force = {entry.key for entry in history.entries_in_force(run)}
        named = [{"id": e.id, "store": e.store, "host": e.host, "in_force": e.key in in_force} for e in entries]
        if named:
            described.append({"run": run.id, "started": run.started, "undoes": run.undoes, "conversations": named})
    return as_json({"version": VERSION, "runs": described})


_accounts: list[Account] = []
"""The accounts that this process has printed."""


def _print(account: Account) -> None:
    _accounts.append(account)
    sys.stdout.write(as_json(account.as_object()))


@contextmanager
def accounting(format: str) -> Iterator[Account]:
    """With `json`, print one object however the command ends."""
    account = Account()
    if format != "json":
        yield account
        return
    try:
        with redirect_stdout(sys.stderr):
            yield account
    except ConvdoctorError as error:
        account.failures.append(error)
        raise
    finally:
        _print(account)


@contextmanager
def accounting_for_mistakes() -> Iterator[None]:
    """Print the object for a command that ends before `accounting` begins, because its options are wrong."""
    account = Account()
    try:
        yield
    except ConvdoctorError as error:
        account.failures.append(error)
        raise
    except SystemExit as leaving:
        if leaving.code == 2:  # typer has printed the mistake.
            account.failures.append(UsageError("", "An option or argument is wrong", "Standard error says which."))
        raise
    finally:
        if account.failures and not _accounts:
            _print(account)
