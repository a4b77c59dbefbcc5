"""Reading just enough of a response to tell a rejection from the start of a reply."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import cached_property

from convdoctor.dialects.answers import AnswerReader, answer_of
from convdoctor.replaying.replies import Reply, failure_in, no_verdict, read_reply
from convdoctor.support.limits import MAX_ERROR_BYTES
from convdoctor.wire.steps import Opened
from convdoctor.wire.versions import Version

_MAY_BLAME_HISTORY = (400, 401, 403, 404, 413, 422, 500)


class Response:
    """An upstream response. It is fed raw chunks while it `wants_more`, and keeps them to be passed on unchanged."""

    def __init__(self, opened: Opened, version: Version | None) -> None:
        self.opened = opened
        self.status = opened.status
        self.version = version
        self.chunks: list[bytes] = []
        self.reader = AnswerReader()
        encodings = (value.lower() for name, value in opened.headers if name.lower() == "content-encoding")
        self.decode = _decoder(next(encodings, "identity"))
        self.wants_more = self.decode is not None and (self.status == 200 or self.status in _MAY_BLAME_HISTORY)
        self.is_at_end = False
        self.failure: Exception | None = None
        """The error that cut the body short. It is passed on to the client too."""
        self._is_unclear = False

    @property
    def has_partial_event(self) -> bool:
        return self.reader.position < len(self.reader.body)

    def feed(self, chunk: bytes | None) -> None:
        """Take the next chunk, or None at the end of the body."""
        if chunk is None:
            self.is_at_end = True
            self.wants_more = False
        else:
            self.chunks.append(chunk)
            try:
                self.reader.feed(self.decode(chunk) if self.decode else b"")
            except Exception:  # each library raises its own error, and the client will meet the same damage
                self.give_up()
                return
            self.wants_more = len(self.reader.body) < MAX_ERROR_BYTES
        while self.status == 200 and (event := self.reader.next_event(self.is_at_end)):
            if event.kind in ("output", "error"):
                self.wants_more = False
                break

    def give_up(self, failure: Exception | None = None) -> None:
        """Stop reading without a verdict."""
        self.wants_more = False
        self._is_unclear = True
        self.failure = failure

    @cached_property
    def reply(self) -> Reply:
        if self._is_unclear:
            return no_verdict(self.status, "", "the response could not be read")
        if self.status == 200 and (failure := failure_in(answer_of(self.reader), self.status)):
            return failure
        if 200 <= self.status < 300:
            return Reply("accepted", self.status, "")
        if self.status in _MAY_BLAME_HISTORY:
            return read_reply(self.status, self.reader.body.decode("utf-8", "replace"))
        is_passing = self.status in (408, 409, 429) or self.status > 500
        return no_verdict(self.status, "", "its status says nothing about the history", is_passing)


def _decoder(encoding: str) -> Callable[[bytes], bytes] | None:
    if encoding == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    if encoding == "gzip":
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress
    return bytes if encoding == "identity" else None
