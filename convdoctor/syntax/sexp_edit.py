"""Changing one value of a Lisp form so that every other byte stays."""

from __future__ import annotations

from convdoctor.errors import Declined
from convdoctor.syntax.sexp import Form, Node, read


def literal(text: str) -> bytes:
    """Return a string literal for `text`, which an independent reader has read back.

    `sexpdata.dumps` is of no use here: it writes a line break as `\\n`, which Lisp reads as the letter n.
    """
    import sexpdata

    written = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if sexpdata.loads(written, nil=None, true=None) != text:
        raise Declined("the new string did not read back as it was written")
    try:
        return written.encode()
    except UnicodeEncodeError:
        raise Declined("the new string holds half a surrogate pair, which UTF-8 cannot encode") from None


def replaced(raw: bytes, form: Form, node: Node, text: bytes) -> bytes:
    """Return `raw` with `text` in place of one node.

    A label defined there moves to the first reference that outlives it.
    """
    splices = [(node.start, node.end, text)]
    for label, defined in form.labels.items():
        if node.start <= defined.start < node.end:
            reference = next((at for name, at in form.references if name == label and at.start >= node.end), None)
            if reference:
                splices.append((reference.start, reference.end, raw[defined.start : defined.end]))
    for start, end, new in sorted(splices, reverse=True):
        raw = raw[:start] + new + raw[end:]
    return raw


def with_plain_strings(raw: bytes) -> bytes:
    """Return `raw` with each miscounted `#A(…)` string written as an ordinary one."""
    for node in reversed(read(raw).miscounted):
        raw = raw[: node.start] + literal(str(node.value)) + raw[node.end :]
    return raw
