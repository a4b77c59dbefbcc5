"""The difference between a rejected request and its cure, in a form that can be applied to later requests."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from convdoctor.model.changes import ChangeTree
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads
from convdoctor.wire.bodies import Body
from convdoctor.wire.digests import hash_of, without_cache_markers

Piece: TypeAlias = range | bytes
"""A run of the client's own messages, or a message that the cure wrote."""


class SettingChange(NamedTuple):
    """A change to a key beside the list of messages. None stands for an absent key."""

    old_hash: bytes | None
    new: bytes | None


@dataclass(frozen=True)
class Splice:
    replaced_count: int
    """How many of the first messages `pieces` stand for."""
    pieces: list[Piece]
    replaced_hashes: dict[int, bytes]
    """By index, the hashes of the messages that the cure rewrote or removed."""
    settings: dict[str, SettingChange]

    @property
    def size(self) -> int:
        """Roughly the bytes that it holds."""
        written = [piece for piece in self.pieces if isinstance(piece, bytes)]
        written += [change.new or b"" for change in self.settings.values()]
        return sum(map(len, written)) + 128 * (len(self.pieces) + len(self.replaced_hashes))

    def fits(self, body: Body, preamble_length: int) -> bool:
        """Tell whether it can be applied. A system prompt or setting that it rewrote must not replace a newer one."""
        for key, change in self.settings.items():
            if change.old_hash != (hash_of(body.settings[key]) if key in body.settings else None):
                return False
        rewritten = (index for index in range(preamble_length) if index in self.replaced_hashes)
        return all(hash_of(body.messages[index]) == self.replaced_hashes[index] for index in rewritten)

    def applied_to(self, body: Body) -> bytes:
        raw = self._with_messages(body) if self.replaced_count else body.raw
        if not self.settings:
            return raw
        tree = ChangeTree()
        for key, change in self.settings.items():
            node = tree.at((*body.path[:-1], key))
            if change.new is None:
                node.cut = True
            else:
                node.replaced = True
                node.value = loads(change.new)
        return JsonText(raw).rewritten(tree)

    def _with_messages(self, body: Body) -> bytes:
        raw, messages = memoryview(body.raw), body.messages
        starts = body.message_starts(max(self.replaced_count, 2))

        def end_of(index: int) -> int:
            return starts[index] + len(messages[index])

        # The messages are known to be the same apart from their markers, and too many of those is an error.
        have_markers_moved = any(hash_of(messages[index]) != old for index, old in self.replaced_hashes.items())
        comma = raw[end_of(0) : starts[1]] if len(starts) > 1 else b","
        texts: list[bytes | memoryview] = []
        for piece in self.pieces:
            if isinstance(piece, range):
                texts += (comma, raw[starts[piece.start] : end_of(piece.stop - 1)])
            else:
                texts += (comma, without_cache_markers(piece) if have_markers_moved else piece)
        return b"".join([raw[: starts[0]], *texts[1:], raw[end_of(self.replaced_count - 1) :]])


def splice_between(rejected: Body, accepted: Body) -> Splice:
    settings = {}
    for key in dict.fromkeys([*rejected.settings, *accepted.settings]):
        old_value, new_value = rejected.settings.get(key), accepted.settings.get(key)
        if old_value != new_value:
            old_hash = None if old_value is None else hash_of(old_value)
            settings[key] = SettingChange(old_hash, None if new_value is None else bytes(new_value))
    old, new = ([hash_of(message) for message in body.messages] for body in (rejected, accepted))
    if old == new:
        return Splice(0, [], {}, settings)
    # At least one message must stand on each side of the splice, so that the commas come out right.
    same_at_end = 0
    while same_at_end < min(len(old), len(new)) - 1 and old[-1 - same_at_end] == new[-1 - same_at_end]:
        same_at_end += 1
    old, new = old[: len(old) - same_at_end], new[: len(new) - same_at_end]
    pieces = list(_pieces(old, new, accepted))
    kept = {index for piece in pieces if isinstance(piece, range) for index in piece}
    return Splice(len(old), pieces, {index: digest for index, digest in enumerate(old) if index not in kept}, settings)


def _pieces(old: list[bytes], new: list[bytes], accepted: Body) -> Iterator[Piece]:
    """Describe the new messages as runs of the old ones, and the rest by their bytes. Both lists hold hashes."""
    first_index_of = {digest: index for index, digest in reversed(list(enumerate(old)))}
    run = range(0)
    for index, digest in enumerate(new):
        if run.stop < len(old) and old[run.stop] == digest:
            run = range(run.start, run.stop + 1)
            continue
        if run:
            yield run
        if digest in first_index_of:
            run = range(first_index_of[digest], first_index_of[digest] + 1)
        else:
            run = range(run.stop, run.stop)
            yield bytes(accepted.messages[index])
    if run:
        yield run
