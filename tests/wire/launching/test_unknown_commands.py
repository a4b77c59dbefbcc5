"""Which variables an unknown command gets. No proxy runs, so hosted addresses are safe to test."""

import pytest

from convdoctor.errors import UsageError

A, B = "https://a.test/v1", "https://b.test/x"
AZURE = "https://mine.openai.azure.com"
PROFILE = {".config/anthropic/configs/default.json": {"base_url": B}}


def openai(address):
    return dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], address)


def anthropic(address):
    return dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"], address)


def gemini(address):
    return {"GOOGLE_GEMINI_BASE_URL": address}


def bedrock(address):
    names = ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL", "AWS_BEDROCK_RUNTIME_ENDPOINT"]
    return dict.fromkeys(names, address)


def dotenv(**variables):
    return {"project/.env": "".join(f"{name}={value}\n" for name, value in variables.items())}


# --upstream, --provider, the environment, files, and every variable that is set with the address that it leads to.
POINTED = {
    "exported": (None, None, {"OPENAI_API_BASE": A}, {}, openai(A)),
    "two apis": (None, None, {"OPENAI_BASE_URL": A, "ANTHROPIC_API_URL": B}, {}, openai(A) | anthropic(B)),
    "cohere": (None, None, {"CO_API_URL": B}, {}, {"CO_API_URL": B}),
    "two variables differ": (None, None, {"ANTHROPIC_BASE_URL": A, "ANTHROPIC_API_URL": B}, {},
                             {"ANTHROPIC_BASE_URL": A, "ANTHROPIC_API_URL": B}),
    "a file sets the other": (None, None, {"OPENAI_BASE_URL": A}, dotenv(OPENAI_API_BASE=B), {"OPENAI_BASE_URL": A}),
    "a file agrees": (None, None, {"OPENAI_BASE_URL": A}, dotenv(OPENAI_API_BASE=A, ANTHROPIC_BASE_URL=B), openai(A)),
    "a profile sets the other": (None, None, {"ANTHROPIC_API_URL": A}, PROFILE,
                                 {"ANTHROPIC_API_URL": A, "ANTHROPIC_API_BASE": A}),
    "a password is left alone": (None, None, {"OPENAI_BASE_URL": "https://me:x@a.test", **gemini(B)}, {}, gemini(B)),
    "bedrock only when named": (None, None, {**bedrock(B), **openai(A)}, {}, openai(A)),
    "upstream": ("https://a.test", None, {}, {}, openai(A)),
    "upstream beside another api": (A, None, {"ANTHROPIC_BASE_URL": B}, PROFILE, openai(A) | anthropic(B)),
    "upstream replaces its own api": (A, None, {"OPENAI_BASE_URL": B}, {}, openai(A)),
    "upstream on a shared host": ("https://b.test/v1", None, anthropic(B), {},
                                  openai("https://b.test/v1") | anthropic(B)),
    "upstream matches a variable": ("https://b.test", None, anthropic(B), {}, anthropic(B)),
    "upstream matches a file": (A, None, {}, dotenv(ANTHROPIC_BASE_URL=A), anthropic(A)),
    "upstream matches one of two": (A, None, {}, dotenv(OPENAI_BASE_URL=A, OPENAI_API_BASE=B), {"OPENAI_BASE_URL": A}),
    "upstream matches a profile": (B, None, {}, PROFILE, anthropic(B)),
    "upstream matches a default": ("https://api.anthropic.com/v1", None, openai(A), {},
                                   openai(A) | anthropic("https://api.anthropic.com")),
    "gemini's own path": ("https://generativelanguage.googleapis.com/v1beta", None, {}, {},
                          gemini("https://generativelanguage.googleapis.com")),
    "gemini's path for openai": ("https://generativelanguage.googleapis.com/v1beta/openai", None, {}, {},
                                 openai("https://generativelanguage.googleapis.com/v1beta/openai")),
    "provider": (None, "openai", {}, {"project/.env.example": f"OPENAI_BASE_URL={A}"}, openai("https://api.openai.com/v1")),
    "provider that is exported": (None, "anthropic", {"ANTHROPIC_BASE_URL": B}, {}, anthropic(B)),
    "provider and upstream": (A, "anthropic", openai(B), {}, openai(B) | anthropic("https://a.test")),
    "self-hosted": (A, "self-hosted", {}, {}, openai(A)),
    "deepseek with openai's sdk": (A, "deepseek", {}, {}, openai(A)),
    "deepseek as a judge": (None, "deepseek", openai(A), {}, openai(A)),
    "deepseek with its own key": ("https://api.deepseek.com", None, {"DEEPSEEK_API_KEY": "k"}, {},
                                  {"DEEPSEEK_API_BASE": "https://api.deepseek.com/v1"}),
    "mistral with its own key": (None, "mistral", {}, dotenv(MISTRAL_API_KEY="k"),
                                 dict.fromkeys(["MISTRAL_BASE_URL", "MISTRAL_API_BASE"], "https://api.mistral.ai/v1")),
    "bedrock": (None, "bedrock", {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "k"}, {},
                bedrock("https://bedrock-runtime.eu-west-1.amazonaws.com")),
    "azure": (None, None, {"AZURE_OPENAI_ENDPOINT": B}, {}, {"AZURE_OPENAI_ENDPOINT": B}),
    "azure as openai": (None, "openai", {"AZURE_OPENAI_ENDPOINT": B}, {}, {"AZURE_OPENAI_ENDPOINT": B}),
    "azure by its host": (AZURE, "openai", {"AZURE_OPENAI_API_KEY": "k"}, {}, {"AZURE_OPENAI_ENDPOINT": AZURE}),
    "azure beside openai": (None, None, {"AZURE_OPENAI_ENDPOINT": B, "OPENAI_API_BASE": A}, {},
                            {"AZURE_OPENAI_ENDPOINT": B, "OPENAI_API_BASE": A}),
    "azure with openai's client": (f"{AZURE}/openai/v1", None, {"AZURE_OPENAI_API_KEY": "k"}, {},
                                   {"OPENAI_BASE_URL": f"{AZURE}/openai/v1"}),
}  # fmt: skip

REFUSED = {
    "nothing": (None, None, {"OPENAI_API_KEY": "secret"}, {}, "`convdoctor run --upstream URL -- python app.py`"),
    "only a file": (None, None, {}, dotenv(OPENAI_BASE_URL=A), "--upstream URL"),
    "only a profile": (None, None, {}, PROFILE, "--upstream URL"),
    "self-hosted": (None, "self-hosted", {}, {}, "--provider self-hosted --upstream URL"),
    "openai's key for deepseek": (None, "deepseek", {"OPENAI_API_KEY": "secret"}, {}, "--upstream URL"),
    "provider against a file": (None, "openai", {}, {".env": f"export OPENAI_API_BASE='{A}'"}, "may or may not"),
    "provider against a profile": (None, "anthropic", {}, PROFILE, "default.json names a base URL"),
    "provider with a password": (None, "openai", {"OPENAI_BASE_URL": "https://me:secret@a.test"}, {}, "not a plain"),
    "bedrock with no region": (None, "bedrock", {"AWS_BEARER_TOKEN_BEDROCK": "secret"}, {}, "AWS_REGION"),
    "azure's key for openai": (None, "openai", {"AZURE_OPENAI_API_KEY": "secret"}, {}, "AZURE_OPENAI_ENDPOINT"),
    "azure's key for the upstream": (A, None, {"AZURE_OPENAI_ENDPOINT": B}, {}, "Azure's key"),
    "azure in a file": (A, "openai", {}, dotenv(AZURE_OPENAI_API_KEY="secret"), "Azure's key"),
    "upstream for one of two": ("https://c.test", None, {"OPENAI_BASE_URL": A, "OPENAI_API_BASE": B}, {}, "differ"),
}  # fmt: skip


@pytest.fixture
def launch(point, write, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)

    def launch(upstream, provider, variables, files, command="python app.py"):
        for name, content in files.items():
            write(name, content)
        return point(command, upstream, provider, **variables)

    return launch


@pytest.mark.parametrize("case", POINTED)
def test_only_known_addresses_are_pointed(launch, case):
    *setup, expected = POINTED[case]
    variables = launch(*setup).variables
    assert {name: value.replace("http://via.", "https://") for name, value in variables.items()} == expected
    assert all(value.startswith("http://via.") for value in variables.values())


@pytest.mark.parametrize("case", REFUSED)
def test_no_address_is_assumed(launch, case):
    *setup, said = REFUSED[case]
    with pytest.raises(UsageError) as caught:
        launch(*setup)
    assert said in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "file"), [("python src/app.py", "src/.env.local"), ("app --env-file=conf/prod.env", "conf/prod.env")]
)
def test_files_beside_the_script_and_in_the_arguments_count(launch, command, file):
    files = {"project/src/app.py": "", f"project/{file}": f"OPENAI_BASE_URL={A}"}
    with pytest.raises(UsageError, match="may or may not be loaded"):
        launch(None, "openai", {}, files, command)


def test_the_suggested_command_repeats_no_option(launch):
    with pytest.raises(UsageError, match="-- COMMAND") as caught:
        launch(None, None, {}, {}, "app --key=secret")
    assert "secret" not in str(caught.value)
