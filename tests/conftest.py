import os

import pytest

from tests.helpers.llama import llama  # noqa: F401
from tests.helpers.no_skips import pytest_addoption, pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401
from tests.helpers.systems import set_home

# Variables that would lead a command to real stores, real state or real keys.
OUTSIDE = ("XDG_", "CLAUDE_", "CODEX_", "HERMES_", "GEMINI_", "GOOGLE_", "OPENCODE_", "OPENCLAW_", "PI_", "AWS_")
OUTSIDE += ("COPILOT_", "CLINE_", "QWEN_", "OPENHANDS_", "GOOSE_", "CRUSH_", "KILO_")
OUTSIDE_ENDINGS = ("_API_KEY", "_BASE_URL", "_TOKEN", "_PROXY", "_proxy", "_COLOR")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has an empty home folder of its own."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(OUTSIDE) or name.endswith(OUTSIDE_ENDINGS):
            monkeypatch.delenv(name)
    set_home(monkeypatch, folder)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # botocore would ask a metadata address for credentials
    return folder
