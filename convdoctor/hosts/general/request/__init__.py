"""JSON and JSONL of an unknown program: a request body, a list of messages, or a message or conversation per line."""

from __future__ import annotations

import copy
import os
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from typing import Self

from convdoctor.errors import Declined, NotUnderstood
from convdoctor.hostkit.host import Host, Sample
from convdoctor.hostkit.json_log import plain_patches
from convdoctor.hosts.general.guessing.checks import Refusals
from convdoctor.hosts.general.request.arrays import is_large_array, read_array
from convdoctor.hosts.general.request.documents import no_history, read_documents
from convdoctor.hosts.general.request.found import Found, Share
from convdoctor.hosts.general.request.logs import has_several, is_log, read_log
from convdoctor.hosts.general.unread import refuse_side_file
from convdoctor.layouts.own_keys import JsonLayout, within_layout
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Edit, Fix
from convdoctor.options import Options
from convdoctor.stores.forms import PLAIN
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.support.limits import LARGE_FILE
from convdoctor.syntax.jsontext import try_loads

_OPENS_DOCUMENT = rb'\s*(\{\s*"|\[\s*([\[{"]|null))'


class Request(Host[JsonLayout | None]):
    name = "request"
    guesses_layout = True
    _digest_holder: str | None = None
    _share = Share()

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Claim all JSON, since a conversation may be far from the start. `read` refuses a file that has none."""
        lines = [line for line in (raw.strip(b"\0 \t\r") for raw in sample.head.split(b"\n", 200)[:200]) if line]
        # Prose or code that quotes a message must not be read as a log with damaged lines.
        is_lines = 0 < len(lines) <= 2 * sum(line.startswith((b"{", b"[{", BOM_UTF8 + b"{")) for line in lines)
        is_json = is_lines or (re.match(_OPENS_DOCUMENT, sample.head) and not (lines[1:] and try_loads(lines[0])))
        return cls(sample.path, options) if is_json else None

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        source = view.file(self.store)
        refusals = Refusals(self.store)
        for found in self._found_in(source):
            if only is not None and found.id not in only:
                continue
            try:
                conversation = found.read()
            except NotUnderstood as refusal:
                refusals.refuse(found.id, refusal)
                continue
            refusals.accept(conversation)
            conversation.damage = [self._with_digest_check(source, damage) for damage in conversation.damage]
            yield conversation
        refusals.raise_if_any()

    def ids(self, view: View, prefix: str = "") -> list[str]:
        return [found.id for found in self._found_in(view.file(self.store)) if found.id.startswith(prefix)]

    def _found_in(self, source: Source) -> Iterator[Found]:
        is_empty = True
        for found in self._located(source):
            if is_empty:
                refuse_side_file(self.store)
            is_empty = False
            yield found
        if is_empty and not source.patched and self._share.of == 1:
            raise no_history(self.store)

    def _located(self, source: Source) -> Iterator[Found]:
        if is_large_array(source):
            return read_array(self, source, self._share)
        if is_log(source):
            return read_log(self, source, self._share)
        return read_documents(self, source) if self._share.is_last else iter(())

    def split(self, view: View, count: int) -> Sequence[Self]:
        """Split only a large, uncompressed file with several conversations, because each share parses all of it."""
        if os.path.getsize(self.store) < LARGE_FILE or (source := view.file(self.store)).form != PLAIN:
            return [self]
        if not (is_large_array(source) or has_several(source)):
            return [self]
        shares = [copy.copy(self) for _ in range(count)]
        for number, host in enumerate(shares):
            host._share = Share(number, count)
        return shares

    def _with_digest_check(self, source: Source, damage: Damage) -> Damage:
        """Add the digest check to the fix of a damaged line, which patches the file without calling `write`."""
        if not (fix := damage.fix):
            return damage

        def checked_edits() -> Sequence[Edit]:
            self._check_digest(source)
            return fix.edits

        return damage._replace(fix=Fix(fix.description, checked_edits))

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        self._check_digest(view.file(self.store))
        return plain_patches(within_layout(conversation, self.state_of(conversation), changes))

    def _check_digest(self, source: Source) -> None:
        """Decline to edit a file that its program finds by its digest."""
        from convdoctor.hosts.general.request.digests import digest_holder

        if self._digest_holder is None:
            self._digest_holder = "" if source.stat is None else digest_holder(self.store) or ""
        if self._digest_holder:
            raise Declined(f"{self._digest_holder} holds this file's digest, which any edit would make wrong")
