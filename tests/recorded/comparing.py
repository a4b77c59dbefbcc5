"""Comparing what `export` prints for a store with what the real host sent for it."""

import difflib
import json

import pytest

from tests.helpers.judge import dialect_of
from tests.recorded.normal_form import normal_form, without_additions


def difference(exported, sent, case):
    """Return the lines that only the host sent (-) and that only `export` has (+), apart from the case's additions."""
    injected, beside_prompt = case.get("injected", ()), case.get("beside_prompt", ())
    actual = without_additions(normal_form(sent), case["prompt"], injected, beside_prompt)
    theirs = _lines(dialect_of(sent), actual)
    ours = _lines(dialect_of(exported), normal_form(exported))
    changes = list(difflib.unified_diff(theirs, ours, n=0))[2:]  # less the two lines of file names
    return [line for line in changes if not line.startswith("@@")]


def assert_agree(exported, sent, case):
    """Fail unless the requests agree. With a `known_fault`, they must differ in exactly the `known_difference`."""
    found, known = difference(exported, sent, case), case.get("known_difference", [])
    assert bool(known) == ("known_fault" in case), "A case has both `known_fault` and `known_difference`, or neither."
    assert found or not known, "The requests agree now. Remove `known_fault` and `known_difference` from the case."
    assert found == known, "\n".join(["Only the host sent the lines with -, and only export has those with +:", *found])
    if known:
        pytest.xfail(case["known_fault"])


def _lines(dialect, messages):
    lines = [f"dialect {dialect}"]
    for message in messages:
        lines.append(f"{message['role']} {message.get('item_id') or ''}".strip())
        lines += [f"  {json.dumps(part, sort_keys=True)}" for part in message["parts"]]
    return lines
