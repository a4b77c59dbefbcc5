"""Poison that no rule knows, in each host's own store."""

import json

import pytest

import convdoctor
from tests.helpers.cases import case_names, copy_case, lost_from, read_case, snapshot
from tests.helpers.judge import objections
from tests.provider import VAGUE

ONLY_READ = ("recording", "trace", "llm", "gptme")
WRITABLE = [name for name in case_names() if name.endswith("/healthy") and not name.startswith(ONLY_READ)]


@pytest.mark.parametrize("name", WRITABLE)
def test_it_is_found_quarantined_and_restored(name, tmp_path, provider):
    case, store = read_case(name), copy_case(name, tmp_path)
    options = {"conversation": case.get("conversation"), **case.get("options", {})}
    options["model"] = convdoctor.scan(store, **options).conversations[0].model or "garden-1"
    before, poison = snapshot(tmp_path), case["keep"][len(case["keep"]) // 2]
    server = provider(lambda seen: not lost_from(seen.history, [poison]) and VAGUE, strict=False)

    result = convdoctor.repair(store, replay=True, base_url=server.url, **options)
    assert (result.written, result.exit_status()) == (True, 0)
    assert not [problem for seen in server.seen for problem in objections(seen.body)]
    repaired = convdoctor.export(store, **options)
    assert lost_from(repaired, case["keep"]) == [poison], json.dumps(repaired)
    convdoctor.undo(result.run)
    assert snapshot(tmp_path) == before
