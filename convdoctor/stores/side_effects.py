"""What a transaction did to rows that no patch names, as triggers and cascades do."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from convdoctor.errors import WriteFailed
from convdoctor.support.phrases import count


@dataclass
class SideEffects:
    """The number of affected rows in each table. Search indexes are left out."""

    added: Counter[str] = field(default_factory=Counter)
    overwritten: Counter[str] = field(default_factory=Counter)
    deleted: Counter[str] = field(default_factory=Counter)
    touched: Counter[str] = field(default_factory=Counter)
    """Rows of the diff in which a trigger set further columns, such as the time of the last update."""

    def accept(self, store: str) -> list[str]:
        """Return what the user must be told.

        Raise if something would be lost that neither the diff nor undo knows of.
        """
        harm = [*_listed("delete", self.deleted), *_listed("overwrite", self.overwritten)]
        if harm:
            cause = f"a trigger or cascade would {' and '.join(harm)}, which the diff does not show"
            advice = "If that does no harm, disable the trigger, run the command again, and enable it."
            raise WriteFailed(store, cause, advice, "It was rolled back, so nothing was written.")
        effects = [*_listed("added", self.added), *_listed("set further columns in", self.touched)]
        return [f"{store}: its own triggers {' and '.join(effects)}."] if effects else []


def _listed(verb: str, rows: Counter[str]) -> list[str]:
    return [f"{verb} {count(number, 'row')} of {table}" for table, number in sorted(rows.items()) if number > 0]
