"""What Codex sends of a rollout, and each fault planted in one. What it heals is known from runs of the real host."""

import copy
import gzip
import tracemalloc

import pytest
import zstandard

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import lost_from, strings_in
from tests.helpers.rollouts import THREAD, first, line, numbered, parsed, record, records_of, said, save

KEPT = ["U1 read a.txt", "A1 reading", "60b540", "A2 it says alpha", "U2 read three files", "beta\n", "A5 also red"]
CALL, OUTPUT = "function_call", "function_call_output"


def changed(kind, **values):
    return lambda records: first(records, kind)["payload"].update(values)


def renamed(call_id):
    def plant(records):
        changed(CALL, call_id=call_id)(records)
        changed(OUTPUT, call_id=call_id)(records)

    return plant


def removed(kind):
    return lambda records: records.remove(first(records, kind))


def repeated(kind, **values):
    def plant(records):
        twin = copy.deepcopy(first(records, kind))
        twin["payload"].update(values)
        records.insert(records.index(first(records, kind)) + 1, twin)

    return plant


def added(item):
    return lambda records: records.insert(9, copy.deepcopy(item))


def output_first(records):
    records.insert(4, records.pop(records.index(first(records, OUTPUT))))


def id_used_again(records):
    for item in records[13], records[16]:
        item["payload"]["call_id"] = first(records, CALL)["payload"]["call_id"]


def image(url):
    return added(record({"type": "message", "role": "user", "content": [{"type": "input_image", "image_url": url}]}))


def garbled(index, alter):
    def plant(records):
        records[index] = alter(line(records[index]))

    return plant


def unnumbered(index):
    return lambda records: records[index].pop("ordinal")


def joined(records):
    records[7:9] = [line(records[7]).rstrip() + line(records[8])]


def torn(fragment):
    return lambda records: records.append(fragment)


REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAAa"}

# Name: how it is planted, the errors and the warnings.
FAULTS = {
    "output-without-call": (removed(CALL), [], ["orphan-tool-result"]),
    "custom-output-without-call": (removed("custom_tool_call"), [], ["orphan-tool-result"]),
    "call-without-output": (removed("custom_tool_call_output"), [], []),
    "call-id-used-again": (id_used_again, [], ["duplicate-tool-call-id"]),
    "second-output": (repeated(OUTPUT, id="fco_2"), ["duplicate-tool-result"], []),
    "other-second-output": (repeated(OUTPUT, id="fco_2", output="other"), ["duplicate-tool-result"], []),
    "output-before-call": (output_first, ["misplaced-tool-result"], []),
    "empty-call-id": (renamed(""), ["invalid-tool-call-id"], []),
    "long-call-id": (renamed("c" * 85), ["invalid-tool-call-id"], []),
    "item-stored-twice": (repeated("reasoning"), ["duplicate-item-id"], []),
    "item-id-prefix": (changed(CALL, id="item_1"), ["invalid-item-id"], []),
    "item-id-that-is-not-sent": (changed(CALL, id="chatcmpl-1"), [], []),
    "broken-arguments": (changed(CALL, arguments='{"cmd": "ca'), ["invalid-tool-arguments"], []),
    "dotted-name": (changed(CALL, name="multi_tool_use.parallel"), ["invalid-tool-name"], []),
    "reasoning-alone": (added(record(REASONING)), ["orphan-reasoning-item"], []),
    "reasoning-unencrypted": (changed("reasoning", encrypted_content=None), ["stale-item-reference"], []),
    "reasoning-text": (
        changed("reasoning", content=[{"type": "reasoning_text", "text": "raw"}]),
        ["foreign-reasoning-item"],
        [],
    ),
    "reasoning-text-that-is-not-sent": (changed("reasoning", content=[{"type": "text", "text": "raw"}]), [], []),
    "corrupt-image": (image("data:image/png;base64,PGh0bWw+"), [], []),
    "huge-output": (changed(OUTPUT, output="60b540" * 1_900_000), [], []),
    "unknown-item": (added(record({"type": "mystery"})), [], []),
    "content-as-string": (
        lambda records: records[8]["payload"].update(content="A2 it says alpha"),
        [],
        ["malformed-record"],
    ),
    "output-as-object": (changed(OUTPUT, output={"content": "Chunk ID: 60b540"}), [], ["malformed-record"]),
    "lone-surrogate": (changed(OUTPUT, output="60b540\ud83d"), [], ["invalid-encoding"]),
    "nul-bytes": (garbled(8, lambda text: b"\0" * 64 + text), [], ["invalid-encoding"]),
    "not-utf8": (garbled(8, lambda text: text.replace(b"says", b"says\xff")), ["invalid-encoding"], []),
    "nul-before-header": (garbled(0, lambda text: b"\0" + text), ["invalid-encoding"], []),
    "joined-lines": (joined, [], ["joined-records"]),
    "record-after-fragment": (garbled(8, lambda text: text[:70] + text), [], ["joined-records"]),
    "garbage": (added(b"not json {\n"), [], []),
    "torn-item": (torn(line(said("cut off"))[:-9]), [], ["torn-record"]),
    "torn-inside-a-character": (torn(b'{"timestamp":"\xe6\x97'), ["torn-record"], []),
    "ordinal-missing": (unnumbered(8), [], []),
    "last-ordinal-missing": (unnumbered(-1), ["broken-sequence"], []),
}


def planted(name, case="healthy"):
    records = records_of(case)
    FAULTS[name][0](records)
    return numbered(records)


def rules(path, severity, **options):
    return sorted({f.rule for f in convdoctor.scan(path, **options).findings if f.severity == severity})


def texts(path, **options):
    return [item["content"][0]["text"] for item in convdoctor.export(path, **options)["input"] if "role" in item]


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name, tmp_path):
    _, errors, warnings = FAULTS[name]
    path = save(tmp_path, planted(name))
    before = path.read_bytes()
    assert (rules(path, "error"), rules(path, "warning")) == (errors, warnings)

    convdoctor.repair(path, strict=not errors)
    request = convdoctor.export(path)
    assert convdoctor.scan(path).exit_status(strict=not errors) == 0
    assert judge.objections(request) == []
    assert lost_from(request, KEPT) == []
    assert (path.read_bytes() != before) == bool(errors or warnings)
    if errors or warnings:
        assert len(path.read_bytes()) >= len(before) or name.startswith("torn")
        assert all(type(item["ordinal"]) is int for item in parsed(path.read_bytes()))
        convdoctor.undo(path)
        assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["long-call-id", "item-id-prefix", "second-output", "reasoning-text", "nul-bytes"])
def test_every_line_keeps_its_length_and_ordinal(name, tmp_path):
    path = save(tmp_path, planted(name))
    before = path.read_bytes().splitlines()
    convdoctor.repair(path, strict=True)
    after = path.read_bytes().splitlines()
    assert after != before
    assert list(map(len, after)) == list(map(len, before))
    assert [item["ordinal"] for item in parsed(path.read_bytes())] == list(range(len(before)))


def test_the_old_version_sends_bad_images_but_no_item_ids(tmp_path):
    assert rules(save(tmp_path, planted("corrupt-image", "healthy-0.80")), "error") == ["corrupt-image"]
    path = save(tmp_path, planted("item-id-prefix", "healthy-0.80"))
    assert rules(path, "error") == []
    assert rules(path, "error", host_version="0.177.3") == ["invalid-item-id"]


def test_an_old_file_in_a_new_hosts_hands_is_judged_by_the_new(tmp_path):
    records = planted("corrupt-image", "healthy-0.80")
    assert rules(save(tmp_path, [*records, record({}, "token_usage_record")]), "error") == []


def test_the_old_version_would_append_to_an_unended_line(tmp_path):
    path = save(tmp_path, records_of("healthy-0.80"))
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert rules(path, "warning") == ["torn-record"]
    convdoctor.repair(path, strict=True)
    assert path.read_bytes() == whole


def test_a_lost_header_is_an_error_that_is_not_guessed_at(tmp_path):
    records = records_of("healthy")
    path = save(tmp_path, [line(records[0])[:90] + b"\n", *records[1:]])
    before = path.read_bytes()
    assert rules(path, "error") == ["invalid-header"]
    assert convdoctor.repair(path).exit_status() == 1
    assert path.read_bytes() == before


def rollback(turns):
    return record({"type": "thread_rolled_back", "num_turns": turns}, "event_msg")


def test_poison_in_a_rolled_back_turn_is_dead(tmp_path):
    records = records_of("healthy")
    records[13]["payload"]["name"] = "a.b"
    assert rules(save(tmp_path, numbered([*records, rollback(1)])), "error") == ["invalid-tool-name"]
    path = save(tmp_path, numbered([*records, rollback(2)]))
    assert rules(path, "error") == []
    assert texts(path)[-1] == "A2 it says alpha"


def test_a_rollback_reaches_into_a_compaction(tmp_path):
    path = save(tmp_path, numbered([*records_of("compacted"), rollback(3)]))
    assert texts(path)[1:] == ["U1 read a.txt", "U2 read three files"]


def test_poison_before_a_compaction_is_dead_but_a_stray_byte_is_not(tmp_path):
    assert rules(save(tmp_path, planted("dotted-name", "compacted")), "error") == []
    path = save(tmp_path, planted("not-utf8", "compacted"))
    assert rules(path, "error") == ["invalid-encoding"]
    convdoctor.repair(path)
    assert parsed(path.read_bytes()) == records_of("compacted")


def compaction_in(records):
    return next(item for item in records if item["type"] == "compacted")["payload"]


def test_a_stray_byte_in_the_compaction_itself_is_mended(tmp_path):
    path = save(tmp_path, records_of("compacted"))
    path.write_bytes(path.read_bytes().replace(b'"message":"[vendor', b'"message":"\xff[vendor'))
    assert convdoctor.repair(path).exit_status() == 0
    assert parsed(path.read_bytes()) == records_of("compacted")


def test_replacement_history_keeps_its_metadata_in_step(tmp_path):
    records = records_of("compacted")
    call, output = first(records, CALL)["payload"], first(records, OUTPUT)["payload"]
    compaction = compaction_in(records)
    compaction["replacement_history"][1:1] = [output, call, REASONING]
    compaction["replacement_history_metadata"][1:1] = [{"history_sequence": number} for number in (101, 102, 103)]
    path = save(tmp_path, records)
    assert convdoctor.repair(path).exit_status() == 0
    after = compaction_in(parsed(path.read_bytes()))
    pairs = list(zip(after["replacement_history"], after["replacement_history_metadata"], strict=True))
    assert [(item["type"], facts["history_sequence"]) for item, facts in pairs[1:4]] == [
        (CALL, 102),
        (OUTPUT, 101),
        ("message", 9),
    ]


def test_a_compaction_that_codex_cannot_parse_does_not_count(tmp_path):
    records = records_of("compacted")
    compaction_in(records)["replacement_history_metadata"].pop()
    path = save(tmp_path, records)
    assert rules(path, "warning") == ["malformed-record"]
    assert "A2 it says alpha" in texts(path)


def failure(text):
    return record({"type": "task_complete", "error": {"message": text}}, "event_msg")


def test_a_recorded_rejection_counts_until_a_turn_succeeds(tmp_path):
    failed = [said("again"), failure('{"error": {"code": "invalid_encrypted_content"}}')]
    records = [*records_of("healthy"), *failed, *copy.deepcopy(failed)]
    assert rules(save(tmp_path, numbered([*records, said("fine", "assistant")])), "error") == []
    path = save(tmp_path, numbered(records))
    (conversation,) = convdoctor.scan(path).conversations
    assert (conversation.failed_turns, conversation.first_prompt) == (2, "U1 read a.txt")
    assert rules(path, "error") == ["invalid-encrypted-content"]
    convdoctor.repair(path)
    assert "reasoning" not in strings_in(convdoctor.export(path))
    assert rules(path, "note") == ["repaired-not-retried"]


@pytest.mark.parametrize(
    "encode",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n\r\n"),
        lambda data: b"\n" + data.rstrip(),
        lambda data: data.decode().encode("utf-16"),
        gzip.compress,
        zstandard.compress,
    ],
)
def test_any_form_of_the_file_is_repaired_alike(encode, tmp_path):
    plain, other = save(tmp_path, planted("output-before-call")), tmp_path / "copy"
    other.write_bytes(encode(plain.read_bytes()))
    assert (rules(other, "error"), rules(other, "warning")) == (["misplaced-tool-result"], [])
    convdoctor.repair(plain)
    convdoctor.repair(other)
    assert convdoctor.export(other) == convdoctor.export(plain)


def test_a_byte_order_mark_is_fatal_where_codex_will_open_the_file(tmp_path):
    path = save(tmp_path, [b"\xef\xbb\xbf", *records_of("healthy")])
    assert rules(path, "error") == ["invalid-encoding"]
    convdoctor.repair(path)
    assert path.read_bytes().startswith(b"{")


def test_a_thread_is_found_by_its_id_and_has_a_resume_command(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    save(tmp_path, planted("dotted-name"), folder="archived_sessions")
    (outcome,) = convdoctor.repair(THREAD[:13]).conversations
    assert outcome.steps and outcome.resume_command == ["codex", "resume", THREAD]


def test_a_large_rollout_is_read_in_little_memory(tmp_path):
    turns = [said(f"{number} " + "words " * 5000, role) for number in range(300) for role in ("user", "assistant")]
    path = save(tmp_path, numbered([*records_of("healthy"), *turns]))
    convdoctor.scan(save(tmp_path / "warm", records_of("healthy")))
    tracemalloc.start()
    try:
        convdoctor.scan(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3


def test_an_output_that_answers_no_call_is_sent_until_a_provider_refuses_it(tmp_path):
    notice = {"type": "function_call_output", "name": "send_message_to_thread", "output": "The crates are late."}
    path = save(tmp_path, numbered([*records_of("healthy"), record(notice)]))
    assert convdoctor.export(path)["input"][-1] == notice and not rules(path, "error")
    convdoctor.repair(path, error="Invalid Value: 'input.call_id'. Function call output requires call_id.")
    last = convdoctor.export(path)["input"][-1]
    assert last["role"] == "user" and "The crates are late." in str(last["content"])


def test_only_a_later_response_shows_that_an_untried_version_copes(tmp_path):
    def exchange(call_id):
        call = {"type": "function_call", "name": "f", "arguments": "{}", "call_id": call_id}
        return record(call), record({"type": "function_call_output", "call_id": call_id, "output": "ok"})

    records = records_of("healthy")
    records[0]["payload"]["cli_version"] = "0.150.0"
    (bad_call, bad_output), (call, output) = exchange("c" * 90), exchange("short")
    records += [said("Go"), bad_call, call, bad_output, output]
    assert rules(save(tmp_path, numbered(records)), "error", provider="openai")
    path = save(tmp_path, numbered([*records, said("Done.", "assistant")]))
    assert not rules(path, "error", provider="openai") and rules(path, "error", provider="openai", model="gpt-4.1")
