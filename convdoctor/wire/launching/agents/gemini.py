"""Gemini CLI has one variable for each way of signing in."""

from __future__ import annotations

import os
import re
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.sdks import GEMINI, Api
from convdoctor.wire.launching.settings import (
    Settings,
    merged,
    named_by,
    read_settings,
    section,
    system_folders,
    upwards,
)

_SYSTEM = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli", r"C:\ProgramData\gemini-cli")
_CODE_ASSIST = Api(("CODE_ASSIST_ENDPOINT",), "https://cloudcode-pa.googleapis.com")
_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}


def point(launch: Launch) -> None:
    home = folder_from("GEMINI_CLI_HOME")
    settings = _settings(home)
    refuse_sandbox(launch, settings, "GEMINI_SANDBOX")
    sign_in = section(settings, "security", "auth").get("selectedType") or _sign_in_from_environment()
    if sign_in in ("oauth-personal", "compute-default-credentials"):
        api = _CODE_ASSIST
    elif sign_in == "vertex-ai":
        api = _vertex(launch)
    elif sign_in in ("gemini-api-key", "gateway"):
        api = GEMINI
    else:
        # With only GEMINI_API_KEY, it would take our variable for a gateway's sign-in, and stop.
        advice = "Choose one with /auth, or set security.auth.selectedType, such as to gemini-api-key."
        raise launch.cannot_point("its settings name no way of signing in", advice)
    # Which of these files it loads depends on whether the folder is trusted.
    files = [folder / name for folder in (*upwards(Path.cwd()), home) for name in (".gemini/.env", ".env")]
    launch.point(api.variables[0], api.base_url(launch, files))


def refuse_sandbox(launch: Launch, settings: Settings, variable: str) -> None:
    sandbox = os.environ.get(variable) or launch.arguments.has("-s", "--sandbox")
    if str(sandbox or section(settings, "tools").get("sandbox")).lower() not in ("none", "false", "0", "sandbox-exec"):
        raise launch.cannot_point("a sandbox container does not reach our loopback", f"Set {variable}=false.")


def _settings(home: Path) -> Settings:
    system = named_by("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or [f / "settings.json" for f in system_folders(*_SYSTEM)]
    defaults = named_by("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or [f.with_name("system-defaults.json") for f in system]
    own = [folder / ".gemini/settings.json" for folder in (home, Path.cwd())]
    return merged(map(read_settings, [*defaults, *own, *system]))


def _sign_in_from_environment() -> str | None:
    if os.environ.get("GOOGLE_GENAI_USE_GCA") == "true":
        return "oauth-personal"
    if os.environ.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return "vertex-ai"
    return "gateway" if GEMINI.exported else None


def _vertex(launch: Launch) -> Api:
    variable, region = "GOOGLE_VERTEX_BASE_URL", os.environ.get("GOOGLE_CLOUD_LOCATION", "")
    is_told = re.fullmatch(r"[a-z\d-]+", region) and not os.environ.get("GOOGLE_API_KEY")
    if not (is_told or launch.upstream or os.environ.get(variable)):
        raise launch.cannot_tell("Vertex AI's address is known only from GOOGLE_CLOUD_LOCATION, with no API key")
    return Api((variable,), f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com")
