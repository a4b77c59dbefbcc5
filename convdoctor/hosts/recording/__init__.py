"""Recorded HTTP traffic: VCR cassettes in YAML or JSON, HAR files, and nock's recordings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Self

from convdoctor.formats.captured import CapturedRequest, CaptureHost
from convdoctor.hostkit.host import Sample
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.options import Options
from convdoctor.stores.source import Source

_YAML_ROOT = rb"""(?m)^["']?(?:(?:http_)?interactions|log)["']?:[ \t]*(?:[#&].*)?\r?$"""
_YAML_MEMBER = rb"""(?m)^[ -]+["']?(?:request|response|entries)["']?:"""
_JSON_PATHS = frozenset(
    {(root, key) for root in ("interactions", "http_interactions") for key in ("request", "response")}
    | {("log", "entries"), ("log", "creator"), ("log", "pages")}
)
_NOCK_KEYS = frozenset({("scope",), ("method",), ("path",)})


class Recording(CaptureHost):
    name = "recording"
    if_empty = "Record a request to a model, with its body."

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        return cls(sample.path, options) if options.host == cls.name or _is_recording(sample.head) else None

    def requests(self, source: Source) -> Iterator[CapturedRequest]:
        # The registry's sign, "log", occurs in many files that are not recordings, so the readers are imported late.
        from convdoctor.hosts.recording.interactions import requests_in

        return requests_in(source, self.options)


def _is_recording(head: bytes) -> bool:
    """Recognise a recording without parsing it, so that other YAML costs little and may be invalid."""
    if b'"scope"' in head and head.lstrip().startswith(b"["):
        return _NOCK_KEYS.issubset(path for path, _ in opening_keys(head))
    if b"interactions" not in head and b"log" not in head:
        return False
    if head.lstrip().startswith(b"{"):
        return bool(re.search(rb'(interactions|"log)"\s*:', head)) and any(
            path in _JSON_PATHS for path, _ in opening_keys(head)
        )
    return _is_yaml_recording(head)


def _is_yaml_recording(head: bytes) -> bool:
    root = re.search(_YAML_ROOT, head)
    if not root:
        return False
    # Prose may quote a cassette. In a real one, only comments and other keys come first.
    has_prose_first = re.search(rb"(?m)^(?![#%\s]|---|[\w\"']+:( |\r?$)|$)", head[: root.start()])
    return not has_prose_first and bool(re.search(_YAML_MEMBER, head[root.end() :]))
