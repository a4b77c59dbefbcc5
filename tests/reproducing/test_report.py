"""`report`: the same errors in a small request, and nothing of the conversation."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import convdoctor
from convdoctor.cli import main
from convdoctor.reproducing.error_text import without_content
from convdoctor.rules.provider_errors import read_error
from tests.helpers import judge
from tests.helpers.cases import FIXTURES, case_names, copy_case, read_case
from tests.helpers.command import convdoctor as command
from tests.helpers.systems import words_of

RULE_CASES = sorted(path.parent.name for path in FIXTURES.glob("rules/*/case.json"))
SECRET = "ZebrafishQuokka"


@pytest.fixture
def report(capsys, monkeypatch):
    def run(store, options, *more):
        flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]
        monkeypatch.setattr("sys.argv", ["convdoctor", "report", str(store), *flags, *more])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert not stopped.value.code, printed.err
        return printed

    return run


def errors(store, **options):
    return {finding.rule for finding in convdoctor.scan(store, **options).findings if finding.severity == "error"}


def errors_of_report(printed, folder):
    """As a maintainer finds them: with the command that came with it."""
    (saved := folder / "request.json").write_text(printed.out)
    words = words_of(printed.err.partition("To see its errors: ")[2])[2:-1]
    return errors(saved, **{name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)})


@pytest.mark.parametrize("name", RULE_CASES)
def test_each_rules_fault_is_reproduced(name, report, tmp_path):
    case, store = read_case(f"rules/{name}"), FIXTURES / "rules" / name / "broken.json"
    options = {key: value for key, value in case.get("options", {}).items() if key != "tools"}
    printed = report(store, options)
    assert errors_of_report(printed, tmp_path) == errors(store, **options)
    assert [text for text in case.get("keep", ()) if " " in text and text in printed.out + printed.err] == []


@pytest.mark.parametrize("name", [name for name in case_names() if read_case(name).get("errors")])
def test_each_hosts_fault_is_reproduced_or_named(name, report, tmp_path):
    case, store = read_case(name), copy_case(name, tmp_path)
    options = {"at_rest": 0, **case.get("options", {})}
    wedged = convdoctor.scan(store, **options).wedged[0]
    printed = report(store, options | {"conversation": wedged.id})
    expected = {finding.rule for finding in wedged.findings if finding.severity == "error"}
    shown = errors_of_report(printed, tmp_path)
    assert shown <= expected and all(rule in printed.err for rule in expected - shown)
    assert [text for text in case.get("keep", ()) if len(text) > 12 and text in printed.out + printed.err] == []


def planted(value, chosen, text):
    """`value` with `text` in each string or key for which `chosen` yields a way to plant it."""
    if isinstance(value, str):
        return [value, text, value + text, text + value][next(chosen)]
    if isinstance(value, dict):
        return {planted(key, chosen, text): planted(item, chosen, text) for key, item in value.items()}
    return [planted(item, chosen, text) for item in value] if isinstance(value, list) else value


def positions(value):
    if isinstance(value, dict):
        return sum(1 + positions(item) for item in value.values())
    return sum(map(positions, value)) if isinstance(value, list) else isinstance(value, str)


def assert_no_leak(request, error, secret, folder, capsys, monkeypatch):
    (store := folder / "chat.json").write_text(json.dumps(request))
    flags = ["--error", f"{error}, value: '{secret}'"] if error and secret in json.dumps(request) else []
    monkeypatch.setattr("sys.argv", ["convdoctor", "report", str(store), "--format", "markdown", *flags])
    with pytest.raises(SystemExit) as stopped:
        main()
    printed = capsys.readouterr()
    assert "Internal error" not in printed.err and stopped.value.code in (0, None, 2)
    assert secret[:6].lower() not in printed.out.lower() and secret[-6:].lower() not in printed.out.lower()


SMALL = [name for name in RULE_CASES if (FIXTURES / "rules" / name / "broken.json").stat().st_size < 4000]


@pytest.mark.parametrize(
    "name",
    [
        "corrupt-image",
        "invalid-tool-arguments",
        "missing-thought-signature",
        "orphan-reasoning-item",
        "unsupported-file--s3",
    ],
)
def test_a_secret_in_each_string_and_key_in_turn_stays_out(name, tmp_path, capsys, monkeypatch):
    request = json.loads((FIXTURES / "rules" / name / "broken.json").read_bytes())
    for position in range(total := positions(request)):
        chosen = (2 * (index == position) for index in range(total))
        assert_no_leak(planted(request, chosen, SECRET), None, SECRET, tmp_path, capsys, monkeypatch)


@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)
@given(
    st.sampled_from(SMALL),
    st.sampled_from([SECRET, "83629174650182", "пароль-тайна"]),
    st.randoms(note_method_calls=False),
)
def test_secrets_in_any_strings_and_keys_stay_out(tmp_path, capsys, monkeypatch, name, secret, random):
    request = json.loads((FIXTURES / "rules" / name / "broken.json").read_bytes())
    chosen = iter(random.choices(range(4), (12, 1, 1, 1), k=positions(request)))
    error = read_case(f"rules/{name}").get("options", {}).get("error")
    assert_no_leak(planted(request, chosen, secret), error, secret, tmp_path, capsys, monkeypatch)


def test_a_long_conversation_is_cut_to_the_fault_and_a_provider_would_still_reject_it(tmp_path):
    def exchange(number, arguments):
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "grep", "arguments": arguments}}
        answer = {"role": "tool", "tool_call_id": call["id"], "content": "/home/ada/notes.txt"}
        return [{"role": "user", "content": "Find it"}, {"role": "assistant", "tool_calls": [call]}, answer]

    messages = [m for number in range(700) for m in exchange(number, '{"q": "pin' + '"}' * (number != 412))]
    (store := tmp_path / "chat.json").write_text(json.dumps({"model": "ft:gpt-4o:acme:payroll", "messages": messages}))
    request = json.loads(command("report", store).stdout)
    assert len(request["messages"]) <= 3 and judge.objections(request)
    assert not any(word in str(request) for word in ("grep", "ada", "pin", "acme", "payroll", "412"))

    markdown = command("report", store, "--format", "markdown", "--error", "Bad JSON for /home/ada/notes.txt").stdout
    assert "invalid-tool-arguments" in markdown and "Bad JSON" in markdown and "ada" not in markdown


@pytest.mark.parametrize(
    "private",
    [
        "4111 1111 1111 1111",
        "415-555-0134",
        "1984-03-17",
        "limit 4111 1111 1111 1111",
        "\\u7cd6\\u5c3f\\u75c5",
        "糖尿病 🤒",
        "\\nQuillwort\\nBladderwrack",
        "user@example.tools",
        "arn:aws:sts::123456789012:assumed-role/Dev",
        "org-Zq7Lm2Xw 12 Quillwort Lane",
    ],
)
def test_the_error_keeps_only_allowed_words_although_the_conversation_lacks_the_others(private):
    said = "400 messages.3.content.0: arguments must be valid JSON, line 1 column 25: "
    shown = without_content(said + private, [], {})
    assert shown.startswith(said) and not any(map(str.isalnum, shown.removeprefix(said).replace("limit", "")))


def test_allowed_words_and_sizes_go_if_they_are_the_conversations():
    stored = ["Note: remove,\nall  images. My limit is 73519."]
    shown = without_content("Invalid JSON: remove, all images; limit 73519; maximum 8000 pixels", stored, {})
    assert shown == "Invalid JSON: …; limit …; maximum 8000 pixels"


def test_every_known_error_still_names_its_rule_and_message():
    for line in (FIXTURES / "errors.jsonl").read_text(encoding="utf-8").splitlines():
        before = read_error(json.loads(line)["text"])
        after = read_error(without_content(before.text, [], {"ferry": "xxxx1"}))
        assert not before.rule or (after.rule, after.position) == (before.rule, before.position), after.text
