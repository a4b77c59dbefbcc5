"""What bisection has found, kept in the state folder so that a restart does not pay for the search again."""

from __future__ import annotations

from convdoctor.journal.salted import SaltedFile
from convdoctor.model.messages import Message, Part
from convdoctor.replaying.probes import Piece
from convdoctor.support.limits import MAX_KNOWN_CULPRITS
from convdoctor.wire.requests import Scope


class KnownCulprits:
    def __init__(self) -> None:
        self._file = SaltedFile("culprits.json", "rules", MAX_KNOWN_CULPRITS)

    def __bool__(self) -> bool:
        return bool(self._file.entries)

    def _key(self, scope: Scope, piece: Piece) -> str:
        return self._file.hash((*scope.caller, scope.model, piece.aspect, _identity(piece.subject)))

    def rule_for(self, scope: Scope, piece: Piece) -> str | None:
        """Return the rule whose gentle cure worked, or "" if the piece had to go. None means that it is not known."""
        rule = self._file.entries.get(self._key(scope, piece))
        return rule if isinstance(rule, str) else None

    def add(self, scope: Scope, cured: list[tuple[Piece, str]]) -> None:
        if cured:
            self._file.add(lambda: {self._key(scope, piece): rule for piece, rule in cured})


def _identity(subject: Part | Message) -> object:
    if isinstance(subject, Message):
        return subject.role, subject.extra, [_identity(part) for part in subject.parts]
    return subject.kind, subject.id, subject.name, subject.url, subject.content, list(map(_identity, subject.children))
