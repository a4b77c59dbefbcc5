"""What each version of Claude Code does when it resumes. A step counts only from the version where it was seen."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

from msgspec import Struct

from convdoctor.hostkit.host import version_of
from convdoctor.model.messages import Kind
from convdoctor.model.records import dig
from convdoctor.stores.source import Source
from convdoctor.syntax.jsontext import try_loads

NEWEST_TESTED = (2, 1, 358)
_TESTED_WITH_EVERY_FAULT = ((1, 0, 128), (2, 0, 77), NEWEST_TESTED)
_EVERY_VERSION = (0,)

Feature: TypeAlias = Literal[
    "omits-errors", "drops-thinking-replies", "answers-calls", "drops-stray-results", "drops-unanswered-records",
    "drops-blank-replies", "drops-blank-thinking-replies", "drops-second-results", "drops-unfinished-server-calls",
    "gathers-results", "mends-failed-results", "drops-second-calls", "bridges-gaps", "sends-empty-text",
    "follows-pointer", "reads-joined-lines", "mends-surrogates", "drops-blank-prompts", "drops-foreign-thinking",
    "keeps-failed-media", "skips-null-content", "drops-empty-text", "cuts-names", "answers-last-calls", "wraps-input",
    "reads-object-output", "reads-string-replies", "skips-non-blocks", "survives-cycles", "drops-open-calls",
    "fills-empty-replies", "strips-rejected-thinking", "strips-rejected-media",
]  # fmt: skip

HEALING_STEPS: dict[Feature, tuple[int, ...]] = {
    "drops-open-calls": _EVERY_VERSION,
    "fills-empty-replies": _EVERY_VERSION,
    # These two follow a record in the transcript, which only the versions that take the step write.
    "strips-rejected-thinking": _EVERY_VERSION,
    "strips-rejected-media": _EVERY_VERSION,
    "omits-errors": (2,),
    "drops-thinking-replies": (2, 1, 7),
    "answers-calls": (2, 1, 20),
    "drops-stray-results": (2, 1, 21),
    "drops-unanswered-records": (2, 1, 30),
    "survives-cycles": (2, 1, 30),
    "drops-blank-replies": (2, 1, 32),
    "drops-blank-thinking-replies": (2, 1, 33),
    "drops-second-results": (2, 1, 76),
    "drops-unfinished-server-calls": (2, 1, 77),
    "gathers-results": (2, 1, 80),
    "mends-failed-results": (2, 1, 83),
    "drops-second-calls": (2, 1, 88),
    "bridges-gaps": (2, 1, 91),
    "sends-empty-text": (2, 1, 111),
    "follows-pointer": (2, 1, 120),
    "reads-joined-lines": (2, 1, 113),
    "mends-surrogates": (2, 1, 132),
    "drops-blank-prompts": (2, 1, 152),
    "drops-foreign-thinking": (2, 1, 152),
    "skips-null-content": (2, 1, 275),
    "skips-non-blocks": (2, 1, 275),
    "drops-empty-text": (2, 1, 277),
    "reads-string-replies": (2, 1, 277),
    "cuts-names": (2, 1, 281),
    "answers-last-calls": (2, 1, 281),
    "reads-object-output": (2, 1, 286),
    "wraps-input": (2, 1, 334),
    "keeps-failed-media": (2, 1, 339),
}
"""The first release that has each feature, found by bisection with the real host. See docs/hosts/claude-code.md."""

_RECOVERS_SINCE: dict[Kind, tuple[int, ...]] = {"image": (2, 1, 142), "reasoning": (2, 1, 169), "document": (2, 1, 142)}


class Version(Struct, frozen=True):
    text: str | None
    number: tuple[int, ...]

    @classmethod
    def named(cls, text: str | None) -> Version:
        return cls(text, version_of(text) or NEWEST_TESTED)

    def does(self, feature: Feature) -> bool:
        return feature in HEALING_STEPS and self.number >= HEALING_STEPS[feature]

    @property
    def recovers(self) -> tuple[Kind, ...]:
        """List the kinds of part that this version drops by itself once the provider has rejected them."""
        return tuple(kind for kind, since in _RECOVERS_SINCE.items() if self.number >= since)

    @property
    def is_fully_tested(self) -> bool:
        return self.number in _TESTED_WITH_EVERY_FAULT

    @property
    def is_newer_than_known(self) -> bool:
        """Tell whether this version may write records in shapes that convdoctor does not know."""
        return self.number > NEWEST_TESTED


def written_by(source: Source) -> str | None:
    """Return the version that wrote the last linked record. One file can hold records of several versions."""
    for _, line in source.lines_backward():
        if b'"version"' in line and b'"parentUuid"' in line:
            value = try_loads(line)
            if isinstance(version := dig(value, ("version",)), str):
                return version
            if value is None and (found := re.search(rb'"version": ?"(\d+\.\d+\.\d+)', line)):
                return found[1].decode()
    return None
