"""Hermes chooses the key and the dialect by the base URL's host name, so only two providers bear a proxy."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import urlsplit

from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import merged, named_by, read_dotenv, read_settings, section, system_folders

_OPENROUTER = "https://openrouter.ai/api/v1"
_HOSTS_WITH_OWN_DIALECT = ("api.openai.com", "api.anthropic.com", "api.x.ai", "api.kimi.com")


def point(launch: Launch) -> None:
    folders = [_home(launch), *(named_by("HERMES_MANAGED_DIR") or system_folders("/etc/hermes"))]
    config = merged(read_settings(folder / "config.yaml") for folder in folders)
    model = section(config, "model")
    saved = merged(read_dotenv(folder / ".env") for folder in folders)
    variables = {**os.environ, **saved}  # its .env beats the environment
    name = launch.arguments.value("--provider") or model.get("provider") or variables.get("HERMES_INFERENCE_PROVIDER")
    if name == "custom":
        variable = "CUSTOM_BASE_URL"
        configured = variables.get(variable) or (model.get("base_url") if model.get("provider") == name else None)
    elif name == "openrouter" and variables.get("OPENROUTER_API_KEY") and not variables.get("CUSTOM_BASE_URL"):
        variable = "OPENROUTER_BASE_URL"
        configured = variables.get(variable) or _OPENROUTER
    else:
        raise launch.cannot_point("its provider is neither `custom` nor `openrouter` with OPENROUTER_API_KEY")
    if variable in saved:
        raise launch.cannot_point(f"its .env file fixes {variable}")
    base_url = launch.address(os.path.expandvars(configured or ""), "/v1")
    if not base_url:
        raise launch.cannot_tell("model.base_url is not a plain URL")
    host = urlsplit(base_url).hostname or ""
    is_keyless = base_url.startswith("http:") and not (config.get("custom_providers") or config.get("providers"))
    if name == "custom" and (host in _HOSTS_WITH_OWN_DIALECT or not (model.get("api_key") or is_keyless)):
        raise launch.cannot_point(f"it takes the key or the dialect from the name {host}")
    if name == "custom" and variables.get("OPENROUTER_API_KEY") and not variables.get(variable):
        raise launch.cannot_point(
            f"setting {variable} would also take its requests for OpenRouter to the custom server",
            f"If it will not use OpenRouter in this run, export {variable} with the value of model.base_url.",
        )
    launch.point(variable, base_url)


def _home(launch: Launch) -> Path:
    on_windows = [folder / "hermes" for folder in named_by("LOCALAPPDATA") if (folder / "hermes").is_dir()]
    home = [*named_by("HERMES_HOME"), *on_windows, Path.home() / ".hermes"][0]
    is_profile = home.parent.name == "profiles"
    root, profile = home.parent.parent if is_profile else home, launch.arguments.value("-p", "--profile")
    if not profile and not is_profile and (root / "active_profile").is_file():
        profile = (root / "active_profile").read_text(encoding="utf-8", errors="replace").strip()
    return home if not profile else root if profile == "default" else root / "profiles" / profile
