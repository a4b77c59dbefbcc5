"""Comparing a framework's store with its next request, and saving both as a fixture."""

import pytest

import convdoctor
from tests.recorded.comparing import assert_agree, difference
from tests.recorded.saving import Scrubber, dump_tables, is_recording, save_case

PROMPT, NEXT_PROMPT = "Is the kiln in Zürich free on Friday?", "And on Saturday?"


class Recording:
    """A store as it was before the framework resumed it. `case` has further keys for case.json."""

    def __init__(self, name, store, tables=(), **case):
        self.name = name
        self.case = {"store": store.name, "prompt": NEXT_PROMPT, "keep": [PROMPT], **case}
        options = {"at_rest": 0, **case.get("options", {})}
        self.exported = convdoctor.export(store, **options)
        self.findings = convdoctor.scan(store, **options).findings
        self.scrubber = Scrubber(store.parent)
        if tables:
            self.files = {f"{store.stem}.sql": dump_tables(store, tables, self.scrubber)}
        else:
            paths = [path for path in (store, *store.rglob("*")) if path.is_file()]
            self.files = {
                path.relative_to(store.parent): self.scrubber.stored(path.read_bytes().decode()) for path in paths
            }

    def check(self, sent):
        """Assert that the export was what the framework then sent, and that the scan found only the case's errors."""
        if warnings := self._rules("warning"):
            self.case["warnings"] = warnings
        found = difference(self.exported, sent, self.case)
        if is_recording():
            # Ids and signatures are new in each run, so only the saved case can be held to these lines.
            known = {"known_difference": found} if "known_fault" in self.case else {}
            save_case(self.name, self.files, self.case | known, self.scrubber.sent(sent))
        assert self._rules("error") == self.case.get("errors", [])
        if "known_fault" in self.case:
            assert found, "The requests agree now. Remove `known_fault` from the scenario."
            pytest.xfail(self.case["known_fault"])
        assert_agree(self.exported, sent, self.case)

    def _rules(self, severity):
        return sorted({finding.rule for finding in self.findings if finding.severity == severity})
