"""Reading a provider's error. fixtures/errors.jsonl holds wordings, model-labelled with their rule and position."""

import json
import shutil

import pytest

from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.provider_errors.fragments import _FRAGMENTS
from tests.helpers.cases import FIXTURES
from tests.helpers.command import convdoctor

ERRORS = [json.loads(line) for line in (FIXTURES / "errors.jsonl").read_text(encoding="utf-8").splitlines()]
MISSING = "messages.3: `tool_use` ids were found without `tool_result` blocks immediately after: toolu_01Qx7Lm2Zp. Each"


def rows(text, width):
    return [text[start : start + width] for start in range(0, len(text), width)]


PASTINGS = {
    "as it is": str,
    "wrapped": lambda text: "\n    ".join(rows(text, 23)),
    "in a frame": lambda text: "\n".join(f"\x1b[31m│ {row} │\x1b[0m" for row in rows(text, 61)),
    "in a log": lambda text: "\n".join(f"2026-12-01 08:21:16  {row}" for row in rows(text, 61)),
    "escaped twice": lambda text: json.dumps({"error": {"message": json.dumps({"message": text})}}),
    "without backticks": lambda text: text.replace("`", ""),
    "behind a gateway": lambda text: f"BadRequestError: Error code: 400 - { ({'message': text, 'param': None})!r}",
    "behind a long traceback": lambda text: '  File "agent.py", line 7, in step\n' * 600 + text,
}


@pytest.mark.parametrize("pasting", PASTINGS)
def test_every_wording_is_read_however_it_is_pasted(pasting):
    misread = []
    for error in ERRORS[:: 10 if "long" in pasting else 1]:
        clue = read_error(PASTINGS[pasting](error["text"]))
        label = clue.rule or {False: "not-history", None: "unrecognised", True: "unknown fault"}[clue.history]
        if (label, clue.position) != (error["rule"], error["position"]):
            misread.append((label, clue.position, error))
    assert misread == []


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("API Error: 400 messages.61.content.0.tool_use.input: Input sho", "tool-arguments-not-object"),
        ("…comes immediately after a user turn or after a function response turn.", "tool-call-first"),
        ("messages.4.content.2.sketch: Lines must be straight", None),
    ],
)
def test_a_cut_or_unknown_error_about_history(text, rule):
    assert read_error(text)[1:3] == (rule, True)


def test_every_name_that_errors_lead_to_is_a_rule():
    assert {
        *_FRAGMENTS,
        *(name for rule in rules_by_name().values() for name in rule.reported_as),
    } <= rules_by_name().keys()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("messages.17.conten\n   t.3.image.source.base64.data: Could not process image", (17, 3)),
        ("Invalid 'input[108].content[14].image_url'. Got empty base64-encoded bytes.", (108, 14)),
        ("contents[2].parts[0].function_response.name: Name cannot be empty.", (2, 0)),
        ("at 'messages.3.member.content.2.member.toolUse.name' failed to satisfy constraint", (2, 1)),
        ("    first = messages[0]\nBadRequestError: messages.8: all messages must have non-empty content", (8, None)),
        ("no low surrogate in string: line 1 column 195621 (char 195620)", (None, None)),
    ],
)
def test_message_and_block(text, place):
    clue = read_error(text)
    assert (clue.position, clue.block) == place


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (MISSING, ["toolu_01Qx7Lm2Zp"]),
        (MISSING.replace("Qx7", "Q\n    x7"), ["toolu_01Qx7Lm2Zp"]),
        (MISSING.replace("Zp", "\n    Zp"), ["toolu_01Qx7Lm2Zp"]),
        ("No tool output found for function call call_Qx7\nPlease try again", ["call_Qx7"]),
        ("tool_call_ids did not have response messages: Ferry:12, fares:13", ["Ferry:12", "fares:13"]),
        ("Item 'msg_0a1b' was provided without its required 'reasoning' item: 'rs_9F8e'.", ["msg_0a1b", "rs_9F8e"]),
    ],
)
def test_ids_keep_their_case(text, ids):
    assert list(read_error(text).ids) == ids


def explained(*words, **given):
    done = convdoctor("explain", "--format", "json", *words, **given)
    assert done.returncode == 0
    answer = json.loads(done.stdout)
    return answer["rule"], answer["history"], answer["position"]


def test_json():
    assert explained(MISSING) == ("missing-tool-result", True, 3)
    assert explained("orphan-tool-result") == ("orphan-tool-result", True, None)
    assert explained("tools: Tool names must be unique.") == (None, False, None)
    assert explained("the ferry is late") == (None, None, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_standard_input(encoding):
    assert explained("-", stdin=MISSING.encode(encoding)) == ("missing-tool-result", True, 3)


def test_text_gives_the_place_the_cure_and_the_next_step():
    shown = convdoctor("explain", MISSING).stdout
    expected = ("message 3", "toolu_01Qx7Lm2Zp", rules_by_name()["missing-tool-result"].cure, "convdoctor scan --error")
    assert [text for text in expected if text not in shown] == []
    assert "not at fault" in convdoctor("explain", "Your credit balance is too low").stdout
    assert "orphan-tool-result?" in convdoctor("explain", "orphan-tool-reslt").stdout


def test_nothing_to_explain():
    assert convdoctor("explain", "-").returncode == 2


def test_an_error_leads_scan_and_repair_to_the_record(tmp_path):
    store = shutil.copy(FIXTURES / "rules" / "unknown-field--from-error" / "broken.json", tmp_path)
    error = "Extra inputs are not permitted, field: 'messa\n  ges[1].reasoning'"
    assert convdoctor("scan", store).returncode == 0
    findings = json.loads(convdoctor("scan", store, "--error", error, "--format", "json").stdout)["findings"]
    assert [finding["location"]["pointer"] for finding in findings] == ["/messages/1", "/messages/3"]
    assert convdoctor("repair", store, "--error", error).returncode == 0
    assert "reasoning" not in (tmp_path / "broken.json").read_text()


def test_an_unknown_error_with_a_place_is_a_guess():
    shown = convdoctor("explain", "messages.7.content: the tide is wrong").stdout
    assert [text for text in ("message 7", "guess", "replay --bisect") if text not in shown] == []


def test_a_status_alone_does_not_clear_the_history():
    assert explained("HTTP 403") == (None, None, None)
    assert "can cause one too" in convdoctor("explain", "HTTP 403").stdout


def test_a_refusal_is_called_one():
    shown = convdoctor("explain", '{"choices": [{"finish_reason": "content_filter"}]}').stdout
    assert "This is a refusal" in shown and "replay --bisect" in shown


def test_a_download_that_timed_out_is_not_the_historys_fault():
    assert explained("Timeout while downloading https://pier.example.invalid/a.png")[1] is False
    assert explained("Error while downloading https://pier.example.invalid/timeout.png")[1] is True
