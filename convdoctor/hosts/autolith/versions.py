"""What each version of Autolith does when it resumes a conversation."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from convdoctor.hostkit.host import version_of

Feature: TypeAlias = Literal[
    "pairs-outputs", "drops-foreign-reasoning", "fills-absent-arguments", "writes-readable-names",
    "replaces-bad-arguments", "keeps-stored-order",
]  # fmt: skip

HEALING_STEPS: dict[Feature, tuple[int, ...]] = {
    "pairs-outputs": (0,),
    "drops-foreign-reasoning": (0,),
    "fills-absent-arguments": (0,),
    "writes-readable-names": (0, 45),
    "replaces-bad-arguments": (0, 46, 0, 1),  # This stands for every release after 0.46.0.
    "keeps-stored-order": (0, 59),
}
"""The first release that is known to have each feature. See docs/hosts/autolith.md."""

_FIRST_WITH_LATER_RECORDS = (0, 59)
_OLDEST = (0,)


class Version(NamedTuple):
    number: tuple[int, ...]
    has_later_records: bool

    @classmethod
    def of(cls, given: str | None, has_later_records: bool) -> Version:
        """Use `--host-version`, or else infer a version from the kinds of record. A store names no version."""
        inferred = _FIRST_WITH_LATER_RECORDS if has_later_records else _OLDEST
        return cls(version_of(given) or inferred, has_later_records)

    def does(self, feature: Feature) -> bool:
        if feature not in HEALING_STEPS:
            return False
        # Every release that writes the later records keeps the stored order, whatever version the user names.
        return self.number >= HEALING_STEPS[feature] or (feature == "keeps-stored-order" and self.has_later_records)
