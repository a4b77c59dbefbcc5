"""Where each agent is taken to send, and how it is pointed. No proxy runs, so hosted addresses are safe to test."""

import base64
import json
import os
from pathlib import Path

import pytest

from convdoctor.errors import UsageError

OWN = "https://own.test/v1"
VIA_OWN = "http://via.own.test/v1"
ASKS, CANNOT = "cannot work out.*--upstream", "cannot be pointed"


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def claude_env(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


def chatgpt(plan):
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_plan_type": plan}})
    token = base64.urlsafe_b64encode(claims.encode()).decode().rstrip("=")
    return {"OPENAI_API_KEY": None, "tokens": {"id_token": f"x.{token}.y"}}


def gemini_auth(kind):
    return {".gemini/settings.json": f'// mine\n{{"security": {{"auth": {{"selectedType": "{kind}",}}}}}}'}


BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": "k"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true"}
TRUSTING = {".qwen/settings.json": {"security": {"folderTrust": {"enabled": True}}}}
HERMES = f"model: {{provider: custom, base_url: '{OWN}', api_key: k}}"

# The command, its files, its environment, and the one variable's value.
BY_VARIABLE = [
    ("claude", {}, {}, "ANTHROPIC_BASE_URL=http://via.api.anthropic.com"),
    ("claude", {}, {"ANTHROPIC_BASE_URL": "https://a.test/x"}, "ANTHROPIC_BASE_URL=http://via.a.test/x"),
    ("claude", {".claude/settings.json": claude_env("https://b.test")}, {"ANTHROPIC_BASE_URL": "https://a.test"},
     "ANTHROPIC_BASE_URL=http://via.b.test"),
    ("claude -p hi", {"project/.claude/settings.local.json": claude_env("https://c.test"),
                      "project/.claude/settings.json": claude_env("https://b.test")}, {},
     "ANTHROPIC_BASE_URL=http://via.c.test"),
    ("claude --setting-sources user", {"project/.claude/settings.json": claude_env("https://b.test")}, {},
     "ANTHROPIC_BASE_URL=http://via.api.anthropic.com"),
    ("claude", {}, {**BEDROCK, "AWS_REGION": "eu-west-1"},
     "ANTHROPIC_BEDROCK_BASE_URL=http://via.bedrock-runtime.eu-west-1.amazonaws.com"),
    ("claude", {}, {**VERTEX, "CLOUD_ML_REGION": "us-east5"},
     "ANTHROPIC_VERTEX_BASE_URL=http://via.us-east5-aiplatform.googleapis.com/v1"),
    ("claude", {}, {**VERTEX, "CLOUD_ML_REGION": "global"},
     "ANTHROPIC_VERTEX_BASE_URL=http://via.aiplatform.googleapis.com/v1"),
    ("codex --oss --local-provider ollama", {}, {}, "CODEX_OSS_BASE_URL=http://via.localhost:11434/v1"),
    ("gemini", gemini_auth("gemini-api-key"), {},
     "GOOGLE_GEMINI_BASE_URL=http://via.generativelanguage.googleapis.com"),
    ("gemini", gemini_auth("oauth-personal"), {"GEMINI_API_KEY": "k"},
     "CODE_ASSIST_ENDPOINT=http://via.cloudcode-pa.googleapis.com"),
    ("gemini", gemini_auth("vertex-ai"), {"GOOGLE_CLOUD_LOCATION": "eu"},
     "GOOGLE_VERTEX_BASE_URL=http://via.aiplatform.eu.rep.googleapis.com"),
    ("copilot", {}, {"COPILOT_PROVIDER_BASE_URL": OWN}, f"COPILOT_PROVIDER_BASE_URL={VIA_OWN}"),
    ("goose", {".config/goose/config.yaml": "GOOSE_PROVIDER: anthropic\nANTHROPIC_HOST: https://a.test/x"}, {},
     "ANTHROPIC_HOST=http://via.a.test/x"),
    ("goose", {".config/goose/config.yaml": "OPENAI_HOST: https://a.test"}, {"OPENAI_BASE_URL": OWN},
     f"OPENAI_BASE_URL={VIA_OWN}"),
    ("crush", {}, {"ANTHROPIC_BASE_URL": OWN}, "ANTHROPIC_API_ENDPOINT=http://via.api.anthropic.com"),
    ("crush", {}, {"CRUSH_OPENAI_API_ENDPOINT": OWN}, f"CRUSH_OPENAI_API_ENDPOINT={VIA_OWN}"),
    ("qwen", {".qwen/.env": f"OPENAI_BASE_URL={OWN}"}, {}, f"OPENAI_BASE_URL={VIA_OWN}"),
    ("hermes", {".hermes/config.yaml": HERMES}, {}, f"CUSTOM_BASE_URL={VIA_OWN}"),
    ("hermes", {".hermes/active_profile": "work\n", ".hermes/profiles/work/config.yaml": HERMES}, {},
     f"CUSTOM_BASE_URL={VIA_OWN}"),
    ("hermes --provider openrouter", {".hermes/.env": "OPENROUTER_API_KEY=k"}, {},
     "OPENROUTER_BASE_URL=http://via.openrouter.ai/api/v1"),
    ("kilo -m kilo/auto", {}, {}, "KILO_API_URL=http://via.api.kilo.ai"),
    ("openhands --override-with-envs", {}, {"LLM_MODEL": "anthropic/claude", "ANTHROPIC_API_URL": OWN},
     "LLM_BASE_URL=http://via.api.anthropic.com"),
    ("openhands --override-with-envs", {}, {"LLM_MODEL": "openai/x", "LLM_BASE_URL": OWN}, f"LLM_BASE_URL={VIA_OWN}"),
]  # fmt: skip

REFUSED = [
    ("claude", {"project/.claude/settings.json": claude_env("https://b.test")}, {}, ASKS),
    ("claude", {".claude/remote-settings.json": claude_env("https://b.test")}, {}, CANNOT),
    ("claude", {".claude/settings.json": '{"env": {"KEY": "secret'}, {}, "settings.json: cannot be parsed"),
    ("claude", {".config/anthropic/configs/default.json": {"base_url": "https://b.test"}}, {}, ASKS),
    ("claude", {}, BEDROCK, ASKS),
    ("claude", {}, {**VERTEX, "CLOUD_ML_REGION": "global", "VERTEX_REGION_CLAUDE_4_5_SONNET": "us-east5"}, ASKS),
    ("claude", {}, {"CLAUDE_CODE_USE_FOUNDRY": "1"}, ASKS),
    ("claude", {}, {"ANTHROPIC_BASE_URL": "https://me:secret@a.test"}, ASKS),
    ("codex", {}, {}, ASKS),
    ("codex", {".codex/auth.json": chatgpt("enterprise")}, {}, ASKS),
    ("codex", {".codex/auth.json": chatgpt("plus"), ".codex/config.toml": 'cli_auth_credentials_store = "auto"'}, {},
     ASKS),
    ("codex", {".codex/auth.json": {"OPENAI_API_KEY": "secret"}}, {"OPENAI_BASE_URL": OWN}, ASKS),
    ("codex", {".codex/managed_config.toml": f'openai_base_url = "{OWN}"'}, {}, CANNOT),
    ("codex", {".codex/auth.json": {"OPENAI_API_KEY": "k"}, ".codex/.env": f"OPENAI_BASE_URL={OWN}"}, {}, ASKS),
    ("codex --remote ws://a.test", {}, {}, CANNOT),
    ("gemini", {**gemini_auth("gemini-api-key"), ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={OWN}"}, {}, ASKS),
    ("gemini", gemini_auth("vertex-ai"), {}, ASKS),
    ("gemini --sandbox", gemini_auth("gemini-api-key"), {}, CANNOT),
    ("gemini", {}, {"GEMINI_API_KEY": "secret"}, "selectedType"),
    ("copilot", {}, {}, CANNOT),
    ("cline", {".cline/data/settings/providers.json": {"providers": {"cline": {"settings": {"auth": {"a": 1}}}}}}, {},
     CANNOT),
    ("cline -P other", {".cline/data/settings/providers.json": {"providers": {"other": {"settings": {}}}}}, {}, ASKS),
    ("goose --provider databricks", {}, {}, CANNOT),
    ("crush -m own/x", {"project/crush.json": {"providers": {"own": {"base_url": OWN}}}}, {}, CANNOT),
    ("crush -m groq/x", {}, {}, ASKS),
    ("qwen", {}, {}, ASKS),
    ("qwen", {"project/.env": f"OPENAI_BASE_URL={OWN}"}, {}, ASKS),
    ("qwen", {**TRUSTING, "project/.qwen/settings.json": {"modelProviders": {}}}, {"OPENAI_BASE_URL": OWN}, ASKS),
    ("qwen --auth-type qwen-oauth", {}, {}, CANNOT),
    ("hermes", {".hermes/config.yaml": HERMES}, {"OPENROUTER_API_KEY": "secret"}, "export CUSTOM_BASE_URL"),
    ("hermes --provider anthropic", {}, {}, CANNOT),
    ("hermes", {".hermes/config.yaml": HERMES, ".hermes/.env": f"CUSTOM_BASE_URL={OWN}"}, {}, CANNOT),
    ("hermes", {".hermes/config.yaml": HERMES.replace("own.test", "api.openai.com")}, {}, CANNOT),
    ("opencode -m other/x", {}, {}, ASKS),
    ("opencode -m openai/x", {".local/share/opencode/auth.json": {"openai": {"type": "oauth"}}}, {}, CANNOT),
    ("opencode -m openai/x", {".local/share/opencode/auth.json": {"corp": {"type": "wellknown"}}}, {}, ASKS),
    ("opencode run --attach http://localhost:4096", {}, {}, CANNOT),
    ("pi --provider other", {}, {}, ASKS),
    ("openclaw agent --message hi", {}, {}, CANNOT),
    ("openhands", {".openhands/agent_settings.json": {"llm": {"model": "groq/x"}}}, {}, ASKS),
]  # fmt: skip


@pytest.mark.parametrize(("command", "files", "variables", "expected"), BY_VARIABLE)
def test_the_variable_leads_to_where_the_agent_would_have_sent(point, write, command, files, variables, expected):
    for name, content in files.items():
        write(name, content)
    variable, _, value = expected.partition("=")
    assert point(command, **variables).variables[variable] == value


@pytest.mark.parametrize(("command", "files", "variables", "refusal"), REFUSED)
def test_nothing_is_guessed(point, write, command, files, variables, refusal):
    for name, content in files.items():
        write(name, content)
    with pytest.raises(UsageError, match=refusal) as caught:
        point(command, **variables)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("command", "files", "variables"), [case[:3] for case in REFUSED if case[3] == ASKS])
def test_the_upstream_that_was_asked_for_is_enough(point, write, command, files, variables):
    for name, content in files.items():
        write(name, content)
    assert any(
        url.startswith("https://given.test") for url in point(command, "https://given.test", **variables).base_urls
    )


def test_claude_code_keeps_the_settings_that_it_was_given(point):
    given = {"model": "opus", "env": {"ANTHROPIC_BASE_URL": "https://a.test", "HTTPS_PROXY": "http://corp.test:3128"}}
    launch = point(["claude", f"--settings={json.dumps(given)}", "--resume", "1"])
    option, file, *rest = launch.arguments.words
    assert (option, rest, read(file)["model"]) == ("--settings", ["--resume", "1"], "opus")
    assert read(file)["env"]["ANTHROPIC_BASE_URL"] == "http://via.a.test"
    assert "127.0.0.1" in read(file)["env"]["NO_PROXY"]
    assert os.environ["HTTPS_PROXY"] == "http://corp.test:3128"


def test_claude_code_may_be_set_to_use_another_company(point):
    address = "https://api.deepseek.com/anthropic"
    assert point("claude", address, ANTHROPIC_BASE_URL=address).base_urls == [address]


def test_claude_code_heeds_a_trusted_project(point, write, project):
    write("project/.claude/settings.json", claude_env("https://b.test"))
    write(".claude.json", {"projects": {project.as_posix(): {"hasTrustDialogAccepted": True}}})
    assert point("claude").base_urls == ["https://b.test"]


@pytest.mark.parametrize(
    ("command", "auth", "override"),
    [
        ("codex", {"OPENAI_API_KEY": "k"}, "openai_base_url=http://via.api.openai.com/v1"),
        ("codex", chatgpt("plus"), "openai_base_url=http://via.chatgpt.com/backend-api/codex"),
        ("codex -p work", {}, f"model_providers.own.base_url={VIA_OWN}"),
        ("codex --profile=old", {}, f"model_providers.own.base_url={VIA_OWN}"),
        ('codex -c model_provider=own exec -c model_providers.own.base_url="https://a.test"', {},
         "model_providers.own.base_url=http://via.a.test"),
    ],
)  # fmt: skip
def test_codex_gets_the_last_override(point, write, command, auth, override):
    write(".codex/auth.json", auth)
    write(".codex/config.toml", f'model_providers.own.base_url = "{OWN}"\nprofiles.old.model_provider = "own"')
    write(".codex/work.config.toml", 'model_provider = "own"')
    write("project/.codex/config.toml", 'openai_base_url = "https://project.test"')
    arguments = point(f"{command} -- -prompt").arguments
    key, _, address = override.partition("=")
    assert dict(each.split("=") for each in arguments.values("-c"))[key] == address
    assert arguments.words[-2:] == ["--", "-prompt"]


def test_codex_keeps_every_provider_at_its_own_address_and_on_http(point, write):
    write(".codex/auth.json", {"OPENAI_API_KEY": "k"})
    write(".codex/config.toml", f'[model_providers.own]\nbase_url = "{OWN}"\nsupports_websockets = true')
    assert point("codex").arguments.values("-c") == [
        "openai_base_url=http://via.api.openai.com/v1",
        f"model_providers.own.base_url={VIA_OWN}",
        "model_providers.own.supports_websockets=false",
    ]


@pytest.mark.parametrize("name", ["opencode", "kilo"])
def test_opencode_and_kilo_point_each_provider_in_use_at_its_own_address(point, write, name):
    write(f".config/{name}/{name}.jsonc", {"provider": {"own": {"options": {"baseURL": "https://old.test"}}}})
    write(f"project/{name}.json", {"provider": {"own": {"options": {"baseURL": "{env:OWN}"}}}})
    write(f".local/share/{name}/auth.json", {"listed": {"type": "api"}, "openai": {"type": "oauth"}})
    write(f".cache/{name}/models.json", {"listed": {"api": "https://l.test/v2"}, "unused": {"api": "https://u.test"}})
    variable = f"{name.upper()}_CONFIG_CONTENT"
    content = json.loads(
        point(name, OWN=OWN, ANTHROPIC_API_KEY="k", **{variable: '{"theme": "x"}'}).variables[variable]
    )
    assert content["theme"] == "x"
    assert {each: provider["options"]["baseURL"] for each, provider in content["provider"].items()} == {
        "own": VIA_OWN,
        "listed": "http://via.l.test/v2",
        "anthropic": "http://via.api.anthropic.com/v1",
    }


def test_clines_copy_is_private_and_holds_no_token_to_renew(point, write):
    providers = {"anthropic": {"settings": {"apiKey": "k"}}, "cline": {"settings": {"auth": {"refreshToken": "r"}}}}
    write(".cline/data/settings/providers.json", {"lastUsedProvider": "anthropic", "providers": providers})
    copy = point("cline").variables["CLINE_PROVIDER_SETTINGS_PATH"]
    settings = {"apiKey": "k", "baseUrl": "http://via.api.anthropic.com/v1"}
    assert read(copy)["providers"] == {"anthropic": {"settings": settings}}
    assert os.name == "nt" or os.stat(copy).st_mode & 0o077 == 0


def test_qwen_code_keeps_its_system_settings(point, write):
    entries = [{"id": "m", "baseUrl": "https://a.test"}, {"id": "m", "baseUrl": OWN, "envKey": "KEY"}]
    write(".qwen/settings.json", {"modelProviders": {"openai": entries}, "model": {"name": "m", "baseUrl": OWN}})
    variable, system = "QWEN_CODE_SYSTEM_SETTINGS_PATH", write("system.json", {"tools": {"exclude": ["shell"]}})
    assert read(point("qwen", **{variable: str(system)}).variables[variable]) == {
        "$version": 4,
        "tools": {"exclude": ["shell"]},
        "model": {"baseUrl": VIA_OWN},
        "modelProviders": {"openai": [{"id": "m", "baseUrl": "http://via.a.test"}, {**entries[1], "baseUrl": VIA_OWN}]},
    }


def test_crush_keeps_its_saved_state(point, write):
    write(".config/crush/crush.json", {"providers": {"own": {"base_url": "$OWN"}}})
    state = {"models": {"large": {"provider": "own"}}}
    write(".local/share/crush/crush.json", state)
    folder = point("crush", OWN=OWN).variables["CRUSH_GLOBAL_DATA"]
    assert read(Path(folder, "crush.json")) == {**state, "providers": {"own": {"base_url": VIA_OWN}}}


def test_openhands_gets_no_variable_that_would_outlast_a_change_of_provider(point, write):
    llm = {"model": "openai/x", "base_url": OWN}
    file = write(".openhands/agent_settings.json", {"llm": llm, "condenser": {"llm": llm}})
    write(".openhands/mcp.json", {"mcpServers": {}})
    launch = point("openhands", LLM_API_KEY="another provider's")
    folder, pointed = Path(launch.variables.pop("OPENHANDS_PERSISTENCE_DIR")), {**llm, "base_url": VIA_OWN}
    assert read(folder / file.name) == {"llm": pointed, "condenser": {"llm": pointed}}
    assert read(folder / "mcp.json") == {"mcpServers": {}}
    assert launch.variables == {"OPENHANDS_CONVERSATIONS_DIR": str(file.with_name("conversations"))}
    assert launch.arguments.words == []


def test_qwen_code_gets_no_variable_that_would_redirect_the_commands_it_runs(point, write):
    write(".qwen/settings.json", {"security": {"auth": {"baseUrl": OWN}}})
    [(variable, copy)] = point("qwen").variables.items()
    assert (variable, read(copy)["security"]) == ("QWEN_CODE_SYSTEM_SETTINGS_PATH", {"auth": {"baseUrl": VIA_OWN}})
    launch = point("qwen --openai-base-url https://a.test", OPENAI_BASE_URL="https://b.test")
    assert (launch.variables, launch.arguments.words) == ({}, ["--openai-base-url", "http://via.a.test"])


def test_pi_gets_an_extension(point, write):
    write(".pi/agent/models.json", {"providers": {"own": {"baseUrl": OWN, "apiKey": "secret"}}})
    extension = Path(point("pi --provider own").arguments.value("--extension")).read_text(encoding="utf-8")
    assert '"https://own.test": "http://via.own.test"' in extension and "secret" not in extension


def two(**more):
    return {"own": {**more, "baseUrl": OWN, "base_url": OWN}, "second": {"baseUrl": SECOND, "base_url": SECOND}}


SECOND = "https://second.test/v1"
CODEX_TWO = f'model_providers.own.base_url = "{OWN}"\nmodel_providers.second.base_url = "{SECOND}"'
# Each is set to use OWN. Those with several providers have SECOND too.
SEVERAL = [
    ("codex -c model_provider=own", {".codex/config.toml": CODEX_TWO}, {}),
    ("cline -P own",
     {".cline/data/settings/providers.json": {"providers": {k: {"settings": v} for k, v in two().items()}}}, {}),
    ("crush -m own/x", {".config/crush/crush.json": {"providers": two()}}, {}),
    ("goose --provider anthropic", {}, {"ANTHROPIC_HOST": OWN, "OPENAI_HOST": SECOND}),
    ("opencode -m anthropic/x", {}, {"ANTHROPIC_BASE_URL": OWN, "OPENAI_BASE_URL": SECOND, "OPENAI_API_KEY": "k"}),
    ("openclaw agent --local --model own/x", {".openclaw/openclaw.json": {"models": {"providers": two()}}}, {}),
    ("pi --provider own", {".pi/agent/models.json": {"providers": two()}}, {}),
    ("qwen -m m", {".qwen/settings.json": {"model": {"baseUrl": OWN}, "modelProviders": {
        "openai": [{"id": "m", "baseUrl": SECOND}, {"id": "m", "baseUrl": OWN}]}}}, {}),
]  # fmt: skip
SINGLE = [
    ("claude", {}, {"ANTHROPIC_BASE_URL": OWN}),
    ("codex --oss --local-provider ollama", {}, {"CODEX_OSS_BASE_URL": OWN}),
    ("copilot", {}, {"COPILOT_PROVIDER_BASE_URL": OWN}),
    ("gemini", gemini_auth("gemini-api-key"), {"GOOGLE_GEMINI_BASE_URL": OWN}),
    ("hermes", {".hermes/config.yaml": HERMES}, {}),
    ("kilo -m kilo/auto", {}, {"KILO_API_URL": OWN}),
    ("openhands", {".openhands/agent_settings.json": {"llm": {"model": "openai/x", "base_url": OWN}}}, {}),
    ("qwen", {}, {"OPENAI_BASE_URL": OWN}),
]


@pytest.mark.parametrize(("command", "files", "variables"), SEVERAL + SINGLE)
def test_upstream_never_replaces_the_address_that_an_agent_is_set_to_use(point, write, command, files, variables):
    for name, content in files.items():
        write(name, content)
    with pytest.raises(UsageError, match=r"set to use https://own\.test.*Drop --upstream"):
        point(command, "https://elsewhere.test", **variables)
    assert point(command, "https://own.test").base_urls == point(command).base_urls


@pytest.mark.parametrize(("command", "files", "variables"), SEVERAL)
def test_the_address_of_another_provider_is_not_given_to_the_chosen_one(point, write, command, files, variables):
    for name, content in files.items():
        write(name, content)
    assert point(command, SECOND, **variables).base_urls == point(command).base_urls


@pytest.mark.parametrize(
    ("command", "upstream", "refusal"),
    [
        ("opencode -m anthropic/x", OWN, "Drop --upstream"),
        ("goose --provider openai", OWN, "Drop --upstream"),
        ("crush", OWN, "whose address"),
        ("pi --provider groq", "https://api.anthropic.com", "is the address of anthropic"),
        ("copilot", OWN, "subscription"),
        ("claude", "https://api.openai.com/v1", "another provider's key"),
        ("codex", "https://api.anthropic.com", "another provider's key"),
    ],
)
def test_upstream_does_not_get_the_key_of_a_built_in_provider(point, command, upstream, refusal):
    with pytest.raises(UsageError, match=refusal):
        point(command, upstream)
