"""Cassettes and HAR files: their forms, what a recorded answer proves, and one finding for each fault."""

import base64
import gzip
import json
import zlib

import pytest
import yaml

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.syntax.yamltext import YamlText
from tests.helpers.command import convdoctor as run
from tests.hosts.captures.samples import (
    NO_RESULT,
    OPENAI,
    ORPHAN,
    ORPHANED,
    SOUND,
    alarms,
    body,
    call,
    cassette,
    har,
    interaction,
    line_of,
    reply,
    result,
    rules,
    saved,
    user,
)  # fmt: skip

TEXT = json.dumps(body(ORPHANED))


def b64(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize(
    "stored",
    [
        {"body": TEXT},
        {"body": TEXT.encode()},
        {"body": gzip.compress(TEXT.encode())},
        {"body": b64(zlib.compress(TEXT.encode()))},
        {"body": body(ORPHANED)},
        {"body": {"encoding": "UTF-8", "string": TEXT}},
        {"body": {"encoding": "ASCII-8BIT", "base64_string": base64.encodebytes(TEXT.encode()).decode()}},
        {"parsed_body": body(ORPHANED)},
    ],
)
def test_each_form_of_a_body_is_read(stored, tmp_path):
    recorded = interaction(ORPHANED)
    recorded["request"] = {"method": "post", "uri": OPENAI, **stored}
    path = cassette(tmp_path, recorded)
    (finding,) = alarms(path)
    assert finding.rule == "orphan-tool-result" and finding.location.pointer.endswith("/messages/2")
    assert convdoctor.export(path) == body(ORPHANED)


def test_rubys_cassette_with_its_binary_tag_and_its_time(tmp_path):
    path = tmp_path / "a.yml"
    path.write_text(
        f"---\nhttp_interactions:\n- request:\n    method: post\n    uri: {OPENAI}\n    body:\n      encoding: UTF-8\n"
        f"      string: '{TEXT}'\n  response:\n    status:\n      code: 400\n    body:\n      string: !binary |-\n"
        f"        {b64(ORPHAN.encode())}\n  recorded_at: Sun, 01 Mar 2026 10:00:00 GMT\nrecorded_with: VCR 6.3.1\n"
    )
    (conversation,) = convdoctor.scan(path).conversations
    assert (conversation.last_error, conversation.failing_since.day) == (f"400 {ORPHAN}", 1)
    assert conversation.findings[0].location.line == 8


@pytest.mark.parametrize(
    "content",
    [
        {"text": ORPHAN},
        {"text": b64(ORPHAN.encode()), "encoding": "base64"},
        {"text": json.dumps([gzip.compress(ORPHAN.encode()).hex()])},
        {"text": json.dumps([b64(gzip.compress(ORPHAN.encode())[:20]), b64(gzip.compress(ORPHAN.encode())[20:])])},
    ],
)
def test_the_rejection_in_a_har_file_is_read(content, tmp_path):
    (conversation,) = convdoctor.scan(saved(tmp_path, har(ORPHANED, 400, content), "a.har")).conversations
    assert conversation.last_error == f"400 {ORPHAN}"
    assert "call_1" in line_of(conversation.findings[0])


@pytest.mark.parametrize("style", ["'", '"', "|", ">"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_line_is_the_one_within_the_body(style, ending, tmp_path):
    class Dumper(yaml.SafeDumper):
        def represent_scalar(self, tag, value, _=None):
            return super().represent_scalar(tag, value, style if value.startswith('{"') else None)

    long = [user("{é, [ü]} 😀 " * 90), *ORPHANED[1:]]
    text = json.dumps(body(long), ensure_ascii=False).replace(
        '{"role": "tool", "tool_call_id": ', '\n{"role":"tool","tool_call_id":'
    )
    path = tmp_path / "a.yaml"
    document = {"interactions": [interaction([user("😀" * 99)], 200), interaction(text)]}
    path.write_text(yaml.dump(document, Dumper=Dumper, allow_unicode=True), encoding="utf-8", newline=ending)
    (finding,) = alarms(path)
    assert "call_1" in line_of(finding)


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_every_format_gives_the_line(format, tmp_path):
    path = cassette(tmp_path, *[interaction([user(f"Question {n}")], 200) for n in range(20)], interaction(ORPHANED))
    line = alarms(path)[0].location.line
    done = run("scan", "--format", format, path.name, cwd=tmp_path)
    forms = (f"cassette.yaml:{line}", f'"line": {line}', f'"startLine": {line}', f"line={line}")
    assert done.returncode == 1 and line > 200 and any(form in done.stdout for form in forms)


@pytest.mark.parametrize(
    ("url", "key", "expected"),
    [
        ("https://api.anthropic.com/v1/messages?beta=true", "messages", ("anthropic", "anthropic", "m")),
        ("https://api.deepseek.com/responses", "input", ("responses", "deepseek", "m")),
        (
            "https://bedrock-runtime.<REGION>.amazonaws.com/model/a%3A0/converse",
            "messages",
            ("bedrock", "bedrock", "a:0"),
        ),
        ("https://[HIDDEN]/v1beta/models/gemini-2.5:generateContent", "contents", ("gemini", "gemini", "gemini-2.5")),
        ("<GATEWAY>", "messages", ("chat", None, "m")),
    ],
)
def test_the_url_gives_dialect_provider_and_model(url, key, expected, tmp_path):
    path = cassette(tmp_path, interaction({"model": "m", key: [user("Hello")]}, 200, url=url))
    (conversation,) = convdoctor.scan(path).conversations
    assert (conversation.dialect, conversation.provider, conversation.model) == expected


def test_a_request_that_got_a_200_has_no_error(tmp_path):
    assert rules(cassette(tmp_path, interaction([*ORPHANED, call("a", "{"), user(""), call("b")], 200))) == []


def test_a_request_without_a_verdict_is_judged_by_the_rules(tmp_path):
    assert rules(cassette(tmp_path, interaction(ORPHANED, 429, "Slow down"))) == ["orphan-tool-result"]


def test_a_rejection_points_out_a_record_that_looks_sound(tmp_path):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/gone.png"}}
    said = "Error while downloading https://example.com/gone.png."
    assert rules(cassette(tmp_path, interaction([user([image])], 400, said))) == ["dead-media-url"]


def test_what_an_earlier_request_had_accepted_is_no_error(tmp_path):
    later = [*ORPHANED, call("call_2"), user("Hello?")]
    path = cassette(tmp_path, interaction(ORPHANED, 200), interaction(later, 400, NO_RESULT))
    assert rules(path) == ["missing-tool-result"]


def test_scrubbed_ids_are_no_error_in_a_request_that_failed_for_another_reason(tmp_path):
    scrubbed = [user("Hello"), call("<ID>"), result("[FILTERED]")]
    assert rules(cassette(tmp_path, interaction(scrubbed, 400, "Incorrect API key provided"))) == []


def growing(n):
    return [*ORPHANED, *(user(f"Try {i}") for i in range(n))]


def with_clock_and_cache_marker(n):
    *earlier, last = growing(n)
    marked = user([{"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}])
    return [{"role": "system", "content": f"It is 10:{n:02}."}, *earlier, marked]


def sliding(n):
    talk = [turn for i in range(30) for turn in (user(f"Question {i}"), reply(f"Answer {i}"))]
    return [*talk[2 * n :], *growing(n)]


@pytest.mark.parametrize(
    "history",
    [growing, with_clock_and_cache_marker, sliding, lambda n: ORPHANED, lambda n: [*ORPHANED[:-1], user(f"Try {n}")]],
)
def test_thirty_requests_give_the_fault_once(history, tmp_path):
    path = cassette(tmp_path, *(interaction(history(n), said=f"{ORPHAN} req_{'abc'[n % 3] * 12}") for n in range(30)))
    assert rules(path) == ["orphan-tool-result"]
    assert convdoctor.scan(path).conversations[0].failed_turns == 30


def test_conversations_that_take_turns_stay_apart(tmp_path):
    other = [user("And Oslo?"), call("call_9"), user("Hello?")]
    turns = [interaction(ORPHANED), interaction(other, said=NO_RESULT), interaction(SOUND, 200)]
    assert rules(cassette(tmp_path, *turns, *turns)) == ["orphan-tool-result", "missing-tool-result"]


def test_a_rejection_stays_in_view_when_the_application_then_recovers(tmp_path):
    path = cassette(tmp_path, interaction(SOUND[:2], said=NO_RESULT), interaction(SOUND[:3], 200))
    assert rules(path) == ["missing-tool-result"]


def test_an_outage_does_not_hide_the_rejection_before_it(tmp_path):
    path = cassette(tmp_path, interaction(ORPHANED), interaction(growing(1), 500, "Oops"))
    assert convdoctor.scan(path).conversations[0].last_error == f"400 {ORPHAN}"


def test_a_body_that_was_cut_fails_the_scan_only_if_it_was_rejected(tmp_path):
    assert rules(cassette(tmp_path, interaction(TEXT[:50], 200))) == []
    done = run("scan", cassette(tmp_path, interaction(TEXT[:50])))
    assert done.returncode == 2 and "was not checked" in done.stderr


@pytest.mark.parametrize("command", ["repair", "rewind"])
def test_a_recording_is_only_read(command, tmp_path):
    path = cassette(tmp_path, interaction(ORPHANED))
    before, done = path.read_bytes(), run(command, path)
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode and "read-only" in said and "convdoctor export" in said
    assert path.read_bytes() == before
    assert "Let me see." in run("show", path).stdout


def test_other_yaml_is_passed_over_and_counted(tmp_path):
    others = {
        "workflow.yml": "on: push\njobs:\n  test:\n    steps:\n      - run: make\n",
        "helm.yaml": "{{- if .Values.on }}\nkind: {{ .Kind }}\n{{- end }}\n",
        "invalid.yaml": "a: [\n\t- : :\n",
        "prompt.yaml": "messages:\n- role: tool\n  content: Hello\n",
        "template.yaml": "interactions:\n- request:\n    uri: {{ .Url }}: [\n",
        "shop.yaml": yaml.safe_dump({"interactions": [interaction({"text": "Hi"}, url="https://a.example/messages")]}),
        "notes.md": f"A cassette looks so:\n\ninteractions:\n- request:\n    uri: {OPENAI}\n",
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    assert run("scan", "--pass-over", *others, cwd=tmp_path).returncode == 0
    cassette(tmp_path, interaction(SOUND, 200))
    done = run("scan", tmp_path)
    assert done.returncode == 0 and "7 other files passed over" in done.stdout


def test_a_damaged_cassette_is_named_with_its_line(tmp_path):
    path = cassette(tmp_path, interaction(SOUND, 200))
    path.write_text(path.read_text() + "<<<<<<< HEAD\n- x\n")
    with pytest.raises(ConvdoctorError, match=r"not valid YAML .* at line \d+"):
        convdoctor.export(path)


def test_aliases_are_followed_and_tags_build_nothing():
    text = "a: &a {x: 1, y: no}\nb: {<<: *a, y: ~}\nc: !!python/object/apply:os.getcwd []\n4: 2026-03-01"
    assert YamlText(text).value == {"a": {"x": 1, "y": False}, "b": {"x": 1, "y": None}, "c": [], "4": "2026-03-01"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "limit of 32 MiB"),
        ("a: &a [*a]", "names nothing"),
        ("[" * 100_000, "nest(ed|ing)"),
    ],
    ids=["aliases", "circle", "nesting"],
)
def test_yaml_past_a_limit_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        YamlText(text)


def test_a_200_outranks_a_limit_on_the_whole_request(tmp_path):
    marked = [{"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}] * 5
    request, url = body([user(marked)], "claude-sonnet-4-5"), "https://api.anthropic.com/v1/messages"
    assert rules(cassette(tmp_path, interaction(request, 429, url=url))) == ["too-many-cache-breakpoints"]
    assert rules(cassette(tmp_path, interaction(request, 200, url=url))) == []


@pytest.mark.parametrize("command", ["scan", "show"])
def test_export_is_offered_and_repair_is_not(command, tmp_path):
    said = run(command, cassette(tmp_path, interaction(ORPHANED))).stdout
    assert "convdoctor export" in said and "convdoctor repair" not in said and "repair would" not in said


def test_no_copy_of_a_recording_is_written(tmp_path):
    done = run("repair", cassette(tmp_path, interaction(ORPHANED)), "--output", tmp_path / "copy")
    assert done.returncode == 2 and "read-only" in done.stderr and not (tmp_path / "copy").exists()


def test_what_was_passed_over_is_counted_whatever_else_is_found(tmp_path):
    (tmp_path / "workflow.yml").write_text("on: push\n")
    assert "1 file passed over" in run("scan", tmp_path).stderr
    cassette(tmp_path, interaction(SOUND, 200))
    assert "1 other file passed over" in run("scan", "--format", "github", tmp_path).stderr


def frame(kind, name, payload):
    """One message of AWS's binary event stream."""
    fields = {":message-type": kind, f":{kind}-type": name}
    head = b"".join(bytes([len(k)]) + k.encode() + b"\x07" + len(v).to_bytes(2) + v.encode() for k, v in fields.items())
    data = json.dumps(payload).encode()
    sizes = (16 + len(head) + len(data)).to_bytes(4) + len(head).to_bytes(4)
    message = sizes + zlib.crc32(sizes).to_bytes(4) + head + data
    return message + zlib.crc32(message).to_bytes(4)


def events(*values):
    return "".join(f"data: {json.dumps(value)}\n\n" for value in values).encode()


OUTPUT = {"choices": [{"delta": {"content": ORPHAN}}], "error": None}
ANSWERS = {
    "plain": (json.dumps({"error": {"code": 400, "message": ORPHAN}}).encode(), True),
    "stream": (events({"type": "ping"}, {"type": "error", "code": None, "message": ORPHAN}), True),
    "frames": (
        frame("event", "messageStart", {}) + frame("exception", "validationException", {"message": ORPHAN}),
        True,
    ),
    "a reply that speaks of an error": (events(OUTPUT), False),
    "an error after output": (events(OUTPUT, {"error": {"code": 400, "message": ORPHAN}}), False),
    "frames of output": (frame("event", "contentBlockDelta", {"delta": {"text": ORPHAN}}), False),
}


def nock(messages, status, response):
    where = {"scope": "https://api.openai.com:443", "method": "POST", "path": "/v1/chat/completions"}
    return [{**where, "body": body(messages), "status": status, "response": response, "rawHeaders": {}}]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_rejection_inside_a_200_is_one(name, tmp_path):
    said, is_rejection = ANSWERS[name]
    recorded = interaction(ORPHANED, 200)
    recorded["response"]["body"]["string"] = said
    paths = [
        cassette(tmp_path, recorded),
        saved(tmp_path, har(ORPHANED, 200, {"text": b64(said), "encoding": "base64"}), "a.har"),
        saved(tmp_path, nock(ORPHANED, 200, said.hex()), "binary.json"),
        saved(tmp_path, nock(ORPHANED, 200, [gzip.compress(said).hex()]), "compressed.json"),
    ]
    for path in paths:
        assert rules(path) == ["orphan-tool-result"] * is_rejection
        assert bool(convdoctor.scan(path).conversations[0].last_error) == is_rejection


def test_an_outage_inside_a_200_neither_accepts_nor_rejects(tmp_path):
    busy = {"error": {"type": "overloaded_error", "message": "Overloaded"}}
    path = saved(tmp_path, nock(ORPHANED, 200, busy))
    assert rules(path) == ["orphan-tool-result"] and not convdoctor.scan(path).conversations[0].last_error


def test_a_nock_recording_is_only_read(tmp_path):
    path = saved(tmp_path, nock(ORPHANED, 400, {"error": {"message": ORPHAN}}))
    (finding,), before = alarms(path), path.read_bytes()
    assert (finding.host, finding.location.pointer) == ("recording", "/0/body/messages/2")
    assert run("repair", path).returncode != 0 and path.read_bytes() == before


@pytest.mark.parametrize(("status", "exit_status"), [(400, 2), (200, 1), (429, 1)])
def test_a_rejected_request_without_its_body_is_named_beside_the_others(status, exit_status, tmp_path):
    done = run("scan", cassette(tmp_path, interaction(None, status), interaction(ORPHANED)))
    assert done.returncode == exit_status and "orphan-tool-result" in done.stdout
    assert ("was not checked" in done.stderr) == (status == 400)
