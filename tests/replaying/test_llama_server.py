"""Against a server that is not ours: llama.cpp's."""

import json

from tests.helpers.cases import copy_case, lost_from, read_case, snapshot
from tests.helpers.command import convdoctor
from tests.replaying.histories import request, write


def replayed(store, url, *words):
    return json.loads(convdoctor("replay", store, "--base-url", url, "--format", "json", *words).stdout)


def test_the_wedged_autolith_store_is_rejected_and_then_accepted(llama, tmp_path):
    store = copy_case("autolith/wedged", tmp_path)
    before = snapshot(tmp_path)
    rejected = replayed(store, llama)
    assert (rejected["outcome"], rejected["status"], rejected["rule"]) == ("rejected", 500, "invalid-tool-arguments")
    assert replayed(store, llama, "--bisect")["culprits"] == rejected["culprits"] != []

    repaired = convdoctor("repair", "--replay", "--base-url", llama, store)
    assert repaired.returncode == 0, repaired.stderr
    assert replayed(store, f"{llama}/v1")["outcome"] == "accepted"
    assert not lost_from(json.loads(convdoctor("export", store).stdout), read_case("autolith/wedged")["keep"])
    assert convdoctor("undo", store).returncode == 0
    assert snapshot(tmp_path) == before


def test_a_block_that_no_rule_knows_is_found_and_quarantined(llama, tmp_path):
    body = request("chat", 6)
    body["messages"][8]["content"] = [{"type": "text", "text": "question 2."}, {"type": "hologram", "of": "a bed"}]
    store = write(tmp_path, body)
    assert convdoctor("scan", store).returncode == 0
    assert [culprit["pointer"] for culprit in replayed(store, llama, "--bisect")["culprits"]] == [
        "/messages/8/content/1"
    ]
    assert convdoctor("repair", "--replay", "--base-url", llama, store).returncode == 0
    assert replayed(store, llama)["outcome"] == "accepted"
    assert "question 2." in store.read_text()


def test_a_history_past_the_context_is_shortened(llama, tmp_path):
    store = write(tmp_path, request("chat", 2, padding=700))
    assert replayed(store, llama, "--bisect")["search"] == "cumulative"
    assert convdoctor("repair", "--replay", "--base-url", llama, store).returncode == 0
    assert replayed(store, llama)["outcome"] == "accepted"
