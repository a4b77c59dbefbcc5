"""`convdoctor hook AGENT`. It bypasses the command line, whose imports would delay every prompt."""

import json
import os
import sys
from importlib import import_module

_TAIL_BYTES = 64 * 1024


def main(agent: str) -> None:
    """Never fail, because an agent takes some exit statuses of a hook as an order to stop."""
    try:
        module = import_module(f"convdoctor.hooks.agents.{agent.replace('-', '_')}")
        if answer := module.answer(json.loads(sys.stdin.buffer.read())):
            sys.stdout.write(json.dumps(answer) + "\n")
    except Exception:
        if os.environ.get("CONVDOCTOR_DEBUG"):
            raise


def end_of(path: object) -> bytes:
    """Return the last part of a transcript, in which to look cheaply for a sign of a failed turn."""
    if not isinstance(path, str) or not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        return file.read()
