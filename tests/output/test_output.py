"""What is printed keeps every digit, shows no key, and gives a CI runner no orders."""

import json
import re

import pytest

import convdoctor
from convdoctor.support.masking import masked
from tests.helpers.command import convdoctor as run
from tests.helpers.systems import IS_WINDOWS

WHOLE, FRACTION = "-123456789012345678901234567", "0.123456789012345678901"
NUMBERS = f'{{"amount": {WHOLE}, "rate": {FRACTION}}}'
KEY = "sk-" + "ant-api03-" + "Zq7Lm2Xw9Rt4" * 5


def chat(folder, arguments='"{"', prompt="Pay", name="chat.json"):
    call = {"id": "call_1", "type": "function", "function": {"name": "pay", "arguments": "@"}}
    messages = [
        {"role": "user", "content": prompt},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Paid"},
    ]
    (store := folder / name).write_text(json.dumps({"model": "gpt-5", "messages": messages}).replace('"@"', arguments))
    return store


@pytest.mark.parametrize("words", [["repair"], ["export"], ["export", "--dialect", "anthropic"], ["show", "--full"]])
def test_every_digit_is_shown(words, tmp_path):
    printed = run(*words, chat(tmp_path, NUMBERS)).stdout
    assert WHOLE in printed and FRACTION in printed


@pytest.mark.parametrize("arguments", [NUMBERS, json.dumps(json.dumps(NUMBERS)), json.dumps(f"[{NUMBERS}]")])
def test_every_digit_is_written(arguments, tmp_path):
    store = chat(tmp_path, arguments)
    assert convdoctor.repair(store, strict=True, provider="self-hosted").written
    assert WHOLE in store.read_text() and FRACTION in store.read_text()


@pytest.mark.parametrize(
    "text",
    [
        f"use {KEY} for it",
        "400 for url 'https://llm.example/v1?key=Zq7Lm2Xw9Rt4&alt=sse'",
        "Authorization: Bearer Zq7Lm2Xw9Rt4.abc",
        '{\\"api_key\\": \\"Zq7Lm2Xw9Rt4\\"}',
        "export DB_PASSWORD=Zq7Lm2Xw9Rt4",
        "mysql://app:Zq7Lm2Xw9Rt4@db.example/shop",
        "ghp_Zq7Lm2Xw9Rt4Zq7Lm2Xw9Rt4",
        "-----BEGIN RSA PRIVATE KEY-----\nZq7Lm2Xw9Rt4\n-----END",
    ],
)
def test_credentials_are_masked(text):
    assert "Zq7L" not in masked(text) and "[redacted]" in masked(text)


SETTINGS = [
    "DB_PASSWORD=@",
    "DB_PASS=@",
    "SECRET_KEY_BASE=@",
    "STRIPE_KEY=@ @",
    'export PGPASSWORD="@ @"',
    "    12\tSMTP_PWD='@'",
    ".env:3:GITHUB_TOKEN=@",
    "run it with MYSQL_PWD=@ mysql",
    "db:\n  password: @ @",
    "  - client-secret: '@'",
    "private_key: |\n  @\n  @",
    "- name: DB_PASSWORD\n  value: @",
    '[{"name": "API_TOKEN", "value": "@"}]',
    '{"user": "app", "pass": "@\\"@"}',
    "{'apiKey': '@'}",
    "{ user: app, password: @ }",
    "aws_secret_access_key = @",
    'spring.datasource.password="""@"""',
    "Server=db;User Id=app;Password=@;",
    "<password>@</password>",
    "define('DB_PASSWORD', '@');",
    "'password' => '@',",
    "tool --password @ --verbose",
    "curl -s -u app:@ localhost",
    "ENV ADMIN_PASSWORD @",
    "machine db login app password @",
    "ALTER ROLE app PASSWORD '@'",
    "Authorization: Bearer @",
    "Cookie: session=@; theme=@",
    "//registry.example/:_authToken=@",
    "**Password:** @",
    "- **API key**: @",
    "**Token:** `@`",
    "| password | @ |",
    'const apiKey: string = "@";',
    '"client_secret":\n  "@"',
    '"passwords": ["@", "@"]',
    "aws configure set aws_secret_access_key @",
    "mysql -uroot -p@ shop",
]


@pytest.mark.parametrize("value", ["quokka", "Quokka#4/!quokka", "тайна-quokka"])
@pytest.mark.parametrize("escapes", [0, 1, 2])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_named_secret_is_masked_whatever_it_looks_like(setting, escapes, value):
    text = f"HOST=db\n{setting.replace('@', value)}\nPORT=5432"
    for _ in range(escapes):
        text = json.dumps({"output": text})
    shown = masked(text)
    assert "uokka" not in shown and "HOST=db" in shown and "PORT=5432" in shown


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:quokka/quokka@quokka@db/shop",
        "https://quokkaquokkaquokkaquokka@git.example/shop",
        '{"password": "cut off in quokka',
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nquokka\n-----END",
        "Incorrect API key provided: quokka1234",
    ],
)
def test_awkward_secrets_are_masked(text):
    assert "quokka" not in masked(text)


@pytest.mark.parametrize(
    "text",
    [
        "call_Zq7Lm2Xw9Rt4 has no result",
        "max_tokens: 120000",
        "sk-learn is a task-runner",
        "I forgot my password and the secret is out",
        "SyntaxError: Unexpected token: }",
        "Invalid token: it has expired",
        "Secret: nobody reads the manual",
        "PASS: test_login\npass: 12\npassed: all\nPWD=/srv/app",
        "author: Ada\nkeywords: keys\ncompass=north\nbypass: yes\nmonkey=1",
        '{"key": "colour", "token_count": 12345, "eos_token": "</s>", "password": null, "auth": {"user": "app"}}',
        "PASSWORD_FILE=/run/secrets/db\nTOKEN_URL=https://login.example/\nPRIMARY_KEY=id\nDB_PASS=${DB_PASS}",
        "token = get_token(user)\nif password == other:",
        "https://example.org:8443/users/@ada",
        "| user | password | role |",
        "**Password:** ask your administrator",
    ],
)
def test_other_text_is_not(text):
    assert masked(text) == text


def test_a_piped_diff_masks_an_env_file(tmp_path):
    output = {"role": "tool", "tool_call_id": "lost", "content": "HOST=db\nDB_PASS=quokka\nPORT=5432"}
    messages = [{"role": "user", "content": "Show .env"}, output, {"role": "user", "content": "Go on"}]
    (store := tmp_path / "chat.json").write_text(json.dumps({"model": "gpt-5", "messages": messages}))
    for words in (["repair", "--dry-run"], ["show"], ["repair"], ["undo"]):
        done = run(*words, store)
        assert done.returncode in (0, 1) and "quokka" not in done.stdout + done.stderr


def test_list_says_when_there_is_nothing_to_list(tmp_path):
    done = run("list", chat(tmp_path), "--since", "0s")
    assert (done.returncode, done.stdout) == (0, "There are no conversations to list.\n")
    (refused := tmp_path / "odd.json").write_text('{"messages": [')
    done = run("list", refused)
    assert done.returncode == 2 and "odd.json" in done.stderr and "Internal error" not in done.stderr


def test_no_command_prints_a_key_to_a_log(tmp_path):
    for name in ("a.json", "b.json"):
        store = chat(tmp_path, json.dumps(f'{{"key": "{KEY}'), f"Use {KEY} today", name)
    commands = [
        ["scan", tmp_path, "--prompts", "--format", form] for form in ("text", "json", "sarif", "junit", "github")
    ]
    commands += [["scan", store, "--error", f"Odd: {KEY}"], ["show", store], ["repair", store], ["undo", "--list"]]
    assert [words for words in commands if "Zq7L" in run(*words).stdout] == []


def test_formats_for_machines_hold_prompts_only_when_asked(tmp_path):
    store = chat(tmp_path, prompt="The plan for spring")
    assert "spring" not in run("scan", store, "--format", "json").stdout
    assert "spring" in run("scan", store, "--format", "json", "--prompts").stdout


def test_forced_colour_lets_no_workflow_command_through(tmp_path):
    store = chat(tmp_path, name=("" if IS_WINDOWS else "::error::boom ") + "##[error]boom.json")
    printed = "".join(run(command, store, env={"FORCE_COLOR": "1"}).stdout for command in ("scan", "repair", "undo"))
    assert "boom" in printed and not re.search(r"(?m)^\s*::error|##\[error", re.sub(r"\x1b\[[\d;]*m", "", printed))


@pytest.mark.parametrize("words", [["--output", ""], ["--output="], ["--backup-dir", ""], ["--conversation", ""]])
def test_an_empty_value_is_an_error(words, tmp_path):
    store = chat(tmp_path)
    before, done = store.read_bytes(), run("repair", store, *words)
    assert (done.returncode, store.read_bytes()) == (2, before) and "is empty" in done.stderr
