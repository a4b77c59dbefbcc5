"""Images that Claude Code stores in `attachment` records: mentioned files, notebooks and queued prompts."""

import json

import pytest

import convdoctor
from convdoctor.hosts import claude_code
from tests.helpers.agents import PROMPT, ClaudeCode
from tests.helpers.claude_code import NEW, Transcript, broken_links, call, image, records_of, result, text
from tests.helpers.command import convdoctor as command
from tests.helpers.pictures import blank, encoded, opened, pdf
from tests.provider import VAGUE, strictly

SOUND = encoded(blank(12, 12))
FAULTS = {
    "corrupt-image": encoded(b"<html>Not found</html>"),
    "image-type-mismatch": encoded(blank(kind="JPEG", mode="RGB")),
    "image-dimensions": encoded(blank(9000, 8)),
}


def mentioned_file(content):
    return {"type": "file", "filename": "/project/chart", "content": content}


def mentioned_image(data):
    return mentioned_file({"type": "image", "file": {"base64": data, "type": "image/png", "originalSize": 68}})


def mentioned_notebook(data):
    output = {
        "output_type": "display_data",
        "text": "a figure",
        "image": {"image_data": data, "media_type": "image/png"},
    }
    cell = {"cellType": "code", "source": "plot()", "cell_id": "cell-0", "language": "python", "outputs": [output]}
    return mentioned_file({"type": "notebook", "file": {"filePath": "/project/chart", "cells": [cell]}})


def queued_prompt(data):
    return {"type": "queued_command", "prompt": [text("a figure"), image(data)], "commandMode": "prompt"}


HOLDERS = [mentioned_image, mentioned_notebook, queued_prompt]


def log_with(*attachments, prompt="look", **fields):
    log = Transcript(NEW)
    log.turn("first")
    log.user(prompt)
    for attachment in attachments:
        log.add("attachment", attachment=attachment, **fields)
    log.reply(text("seen"))
    return log


def images_in(request):
    contents = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
    return [block["source"]["data"] for content in contents for block in content if block["type"] == "image"]


def rules_of(path):
    return [finding.rule for finding in convdoctor.scan(path).findings]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_sound_image_is_sent_and_left_alone(holder, tmp_path):
    path = log_with(holder(SOUND)).save(tmp_path)
    assert images_in(convdoctor.export(path)) == [SOUND]
    assert rules_of(path) == []


@pytest.mark.parametrize("is_large_file", [False, True])
@pytest.mark.parametrize("rule", FAULTS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_faulty_image_is_found_repaired_and_restored(holder, rule, is_large_file, tmp_path, monkeypatch):
    if is_large_file:
        monkeypatch.setattr(claude_code, "LARGE_FILE", 0)
    path = log_with(holder(FAULTS[rule]), holder(SOUND)).save(tmp_path)
    before = path.read_bytes()
    assert rules_of(path) == [rule]
    assert convdoctor.repair(path, strict=True, at_rest=0).exit_status() == 0
    request = convdoctor.export(path)
    assert rules_of(path) == [] and not broken_links(path)
    assert images_in(request)[-1] == SOUND
    assert len(images_in(request)) == (1 if rule == "corrupt-image" else 2)
    assert ("was removed here" in str(request)) == (rule == "corrupt-image")
    assert str(request).count("a figure") == before.count(b"a figure")
    convdoctor.undo(path)
    assert path.read_bytes() == before


def test_files_that_are_never_sent_raise_no_alarm(tmp_path):
    broken_pdf = {"type": "base64", "media_type": "application/pdf", "data": encoded(pdf(1)[:40])}
    log = log_with(
        mentioned_file({"type": "pdf", "file": {"base64": broken_pdf["data"]}}),
        {"type": "queued_command", "prompt": [text("an image"), {"type": "document", "source": broken_pdf}]},
        {"type": "mcp_resource", "content": {"contents": [{"blob": "AAAA", "mimeType": "image/png"}]}},
        {"type": "of a later version", "content": [image("AAAA")]},
    )
    assert rules_of(log.save(tmp_path)) == []


def test_stored_text_is_sent_in_place_of_the_attachment_unless_an_image_is_among_it(tmp_path):
    as_text = log_with(mentioned_image("AAAA"), rendered=[{"content": "a note"}])
    assert rules_of(as_text.save(tmp_path)) == []
    with_image = log_with(mentioned_image(SOUND), rendered=[{"content": [text("a note"), image("AAAA")]}])
    assert images_in(convdoctor.export(with_image.save(tmp_path))) == [SOUND]


def test_the_host_removes_rejected_images_from_the_prompt_first_and_then_from_its_attachments(tmp_path):
    images = [encoded(blank(width, 1)) for width in (1, 2, 3)]
    log = log_with(mentioned_image(images[0]), mentioned_image(images[1]), prompt=[text("look"), image(images[2])])
    for remaining in (3, 2, 1, 0):
        assert images_in(convdoctor.export(log.save(tmp_path))) == images[:remaining]
        log.user("again")
        log.error("API Error: removed", apiError="media_removed", apiErrorParams={"media": "image"})
        log.reply(text("fine"))


def test_a_faulty_image_is_an_error_once_a_rejection_has_not_made_the_host_drop_it(tmp_path):
    log = log_with(mentioned_image(FAULTS["corrupt-image"]))
    log.user("again")
    log.error("API Error: 529 Overloaded")
    assert not convdoctor.scan(log.save(tmp_path)).wedged
    log.error(f"API Error: 400 {VAGUE}")
    assert convdoctor.scan(log.save(tmp_path)).wedged


def test_a_prompt_queued_between_two_results_leaves_the_last_call_running(tmp_path):
    log = Transcript(NEW)
    log.user("look")
    log.reply(call("a"), call("b"))
    log.user([result("a")])
    log.add("attachment", attachment=queued_prompt(SOUND))
    assert rules_of(log.save(tmp_path)) == []


def test_a_rewind_takes_out_the_images_of_the_turns_that_it_removes(tmp_path):
    path = log_with(mentioned_image(SOUND)).save(tmp_path)
    assert command("rewind", path, "--to", "3").returncode == 0
    assert b"first answered" in path.read_bytes() and SOUND.encode() not in path.read_bytes()
    assert not broken_links(path)


@pytest.mark.parametrize("rule", FAULTS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_the_real_claude_code_resumes_a_repaired_attachment(holder, rule, home):
    with ClaudeCode(home, "anthropic") as agent:
        (agent.project / "photo.png").write_bytes(blank(12, 12))
        assert images_in(agent.turn(f"{PROMPT} @photo.png", "Seen.")) == [SOUND]
        records = records_of(agent.store)
        (stored,) = [record for record in records if record.get("attachment", {}).get("type") == "file"]
        stored["attachment"] = holder(FAULTS[rule])
        agent.store.write_text("".join(f"{json.dumps(record)}\n" for record in records))
        # The host drops an image by itself only if the error says that an image is at fault.
        agent.provider.rule = lambda request: VAGUE if strictly(request) else None
        assert not agent.turn("Go on") and not agent.turn("Go on")
        report = convdoctor.scan(agent.store, at_rest=0)
        assert report.wedged and rule in [finding.rule for finding in report.findings]
        assert convdoctor.repair(agent.store, at_rest=0).exit_status() == 0
        request = agent.turn("And the moon?")
        assert request, agent.why_not_accepted()
        assert PROMPT in str(request) and "Seen." in str(request)
        if rule == "corrupt-image":
            assert "was removed here" in str(request)
        else:
            assert max(opened(images_in(request)[0]).size) <= 8000
