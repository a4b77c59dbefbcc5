"""Failures that a user can act on. Anything else that escapes is a bug."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

NOTHING_WRITTEN = "Nothing was written."


class ConvdoctorError(Exception):
    """The job was not done. Names the place, the cause, what was written and the next step."""

    patches: Sequence[object] = ()
    """The patches of the database rows that caused the error, if particular rows did."""
    refusals: Sequence["ConvdoctorError"] = ()
    """The error of each conversation that failed when it was tried by itself. Each error has its own `patches`."""

    def __init__(self, place: str, cause: str, next_step: str = "", written: str = NOTHING_WRITTEN) -> None:
        super().__init__(place, cause, next_step, written)
        self.place = place
        self.cause = cause
        self.next_step = next_step
        self.written = written

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        return " ".join(filter(None, [f"{where}{self.cause.rstrip('.')}.", self.written, self.next_step]))


class UsageError(ConvdoctorError):
    """An option or argument makes no sense."""


class UnreadableStore(ConvdoctorError):
    """The store is missing, damaged beyond reading, or past a limit."""


class UnrecognisedStore(UnreadableStore):
    """The store can be read, but holds no conversation that any host recognises."""


class PluginFailed(UnreadableStore):
    """A plug-in raised an exception."""


class StoreInUse(ConvdoctorError):
    """Another process holds the store."""


class RowsLocked(StoreInUse):
    """Another transaction holds some of the rows that are to be patched."""


class StoreChanged(ConvdoctorError):
    """The store no longer holds what the plan was made from."""


class WriteFailed(ConvdoctorError):
    """The backup, the journal or the store could not be written."""


class RowsRefused(WriteFailed):
    """The database does not take some of the patches, as when a row policy or another row's reference is in the way."""


class ChangeForbidden(RowsRefused):
    """A constraint or a trigger forbids some of the patches."""


class Declined(Exception):
    """This format cannot take the fix safely. The argument is the reason; the next fix is tried."""


class NotUnderstood(UnreadableStore):
    """There are conversations here that cannot be read with confidence. They are never passed over or repaired."""

    why: str = ""
    """If one conversation is refused, this is the reason, as a clause that can follow "because"."""


class ConversationsNotChecked(NotUnderstood):
    """Some conversations of a store are not understood. The others in it are still checked and repaired."""

    causes: Mapping[str, str] = MappingProxyType({})
    """Why each was not checked, by its id."""


HEAL_ON_THE_WIRE = "`convdoctor run -- COMMAND` heals the program's requests without reading its store."
"""The next step for a store that cannot be read or repaired."""
DESCRIBE_THE_LAYOUT = f"`convdoctor layout STORE` drafts a layout to give with --layout, or {HEAL_ON_THE_WIRE}"
"""The next step for a store whose layout could not be guessed."""

_MOST_NAMED = 10


def not_understood(
    place: str, why: str, next_step: str = "", kind: type[NotUnderstood] = NotUnderstood
) -> NotUnderstood:
    """Build the error that refuses one conversation. `why` is a clause that can follow "because"."""
    error = kind(place, f"was not checked, because {why}", next_step or HEAL_ON_THE_WIRE)
    error.why = why
    return error


def not_checked(store: str, causes: Mapping[str, str], next_step: str = "") -> ConversationsNotChecked:
    """Build the error that names the conversations which were not checked, given the cause for each id."""
    first, *others = causes
    cause = f"conversation {first} was not checked: {causes[first].rstrip('.')}"
    if others:
        named = ", ".join(others[:_MOST_NAMED]) + (", …" if len(others) > _MOST_NAMED else "")
        cause += f". {len(others)} more could not be checked either ({named})"
    error = ConversationsNotChecked(store, cause, next_step or HEAL_ON_THE_WIRE, written="")
    error.causes = dict(causes)
    return error


def refusals_by_patch(error: ConvdoctorError) -> dict[int, ConvdoctorError]:
    """Map the `id` of each patch that a database did not take to the error that says why."""
    return {id(patch): refusal for refusal in (error, *error.refusals) for patch in refusal.patches}
