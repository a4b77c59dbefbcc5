"""Gemini CLI reads its base URL from a different variable for each way of signing in."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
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

_SYSTEM_FOLDERS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli", r"C:\ProgramData\gemini-cli")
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
        # If only GEMINI_API_KEY is set, Gemini CLI would take our variable to mean a gateway sign-in, and exit.
        advice = "Choose one with /auth, or set security.auth.selectedType, such as to gemini-api-key."
        raise launch.cannot_point("its settings do not say how it signs in", advice)
    # Which of these files it loads depends on whether the folder is trusted.
    files = [folder / name for folder in (*upwards(Path.cwd()), home) for name in (".gemini/.env", ".env")]
    launch.point(api.variables[0], api.base_url(launch, files))


def refuse_sandbox(launch: Launch, settings: Settings, variable: str) -> None:
    sandbox = (
        os.environ.get(variable) or launch.arguments.has("-s", "--sandbox") or section(settings, "tools").get("sandbox")
    )
    if str(sandbox).lower() not in ("none", "false", "0", "sandbox-exec"):
        raise launch.cannot_point("a sandbox container cannot reach a proxy on loopback", f"Set {variable}=false.")


def system_settings_files(variable_prefix: str, folders: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """Return the files of system settings, which override the user's, and the files of system defaults."""
    settings = named_by(f"{variable_prefix}_SYSTEM_SETTINGS_PATH")
    if not settings:
        settings = [folder / "settings.json" for folder in system_folders(*folders)]
    defaults = named_by(f"{variable_prefix}_SYSTEM_DEFAULTS_PATH")
    if not defaults:
        defaults = [file.with_name("system-defaults.json") for file in settings]
    return settings, defaults


def _settings(home: Path) -> Settings:
    system, defaults = system_settings_files("GEMINI_CLI", _SYSTEM_FOLDERS)
    own = [folder / ".gemini/settings.json" for folder in (home, Path.cwd())]
    return merged(map(read_settings, [*defaults, *own, *system]))


def _sign_in_from_environment() -> str | None:
    if os.environ.get("GOOGLE_GENAI_USE_GCA") == "true":
        return "oauth-personal"
    if os.environ.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return "vertex-ai"
    return "gateway" if GEMINI.exported else None


def _vertex(launch: Launch) -> Api:
    variable = "GOOGLE_VERTEX_BASE_URL"
    region = os.environ.get("GOOGLE_CLOUD_LOCATION", "")
    is_region_known = re.fullmatch(r"[a-z\d-]+", region) and not os.environ.get("GOOGLE_API_KEY")
    if not (is_region_known or launch.upstream or os.environ.get(variable)):
        raise launch.cannot_tell(
            "Vertex AI's address is known only if GOOGLE_CLOUD_LOCATION is set and GOOGLE_API_KEY is not"
        )
    return Api((variable,), f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com")
