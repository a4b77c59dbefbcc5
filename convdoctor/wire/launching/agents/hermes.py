"""Hermes chooses the key and the dialect by the base URL's host name, so only two providers work with a proxy."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import urlsplit

from convdoctor.model.providers import OPENROUTER
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import (
    Settings,
    merged,
    named_by,
    read_dotenv,
    read_settings,
    section,
    system_folders,
)

_HOSTS_WITH_OWN_DIALECT = ("api.openai.com", "api.anthropic.com", "api.x.ai", "api.kimi.com")


def point(launch: Launch) -> None:
    folders = [_home(launch), *(named_by("HERMES_MANAGED_DIR") or system_folders("/etc/hermes"))]
    config = merged(read_settings(folder / "config.yaml") for folder in folders)
    model = section(config, "model")
    saved = merged(read_dotenv(folder / ".env") for folder in folders)
    variables = {**os.environ, **saved}  # Its .env file overrides the environment.
    name = launch.arguments.value("--provider") or model.get("provider") or variables.get("HERMES_INFERENCE_PROVIDER")
    if name == "custom":
        own_url = model.get("base_url") if model.get("provider") == "custom" else None
        base_url = _address(launch, "CUSTOM_BASE_URL", variables.get("CUSTOM_BASE_URL") or own_url, saved)
        _check_custom_provider(launch, base_url, config, variables)
        launch.point("CUSTOM_BASE_URL", base_url)
    elif name == "openrouter" and variables.get("OPENROUTER_API_KEY") and not variables.get("CUSTOM_BASE_URL"):
        configured = variables.get("OPENROUTER_BASE_URL") or OPENROUTER.versioned_url
        launch.point("OPENROUTER_BASE_URL", _address(launch, "OPENROUTER_BASE_URL", configured, saved))
    else:
        raise launch.cannot_point("its provider is neither `custom` nor `openrouter` with OPENROUTER_API_KEY")


def _address(launch: Launch, variable: str, configured: str | None, saved: Settings) -> str:
    if variable in saved:
        raise launch.cannot_point(f"its .env file fixes {variable}")
    base_url = launch.address(os.path.expandvars(configured or ""), "/v1")
    if not base_url:
        raise launch.cannot_tell("model.base_url is not a plain URL")
    return base_url


def _check_custom_provider(launch: Launch, base_url: str, config: Settings, variables: Settings) -> None:
    """Refuse the launch if the proxy's address would change the key, the dialect or the server that Hermes uses."""
    host = urlsplit(base_url).hostname or ""
    is_keyless = base_url.startswith("http:") and not (config.get("custom_providers") or config.get("providers"))
    if host in _HOSTS_WITH_OWN_DIALECT or not (section(config, "model").get("api_key") or is_keyless):
        raise launch.cannot_point(f"it chooses the key or the dialect by the host name {host}")
    if variables.get("OPENROUTER_API_KEY") and not variables.get("CUSTOM_BASE_URL"):
        raise launch.cannot_point(
            "setting CUSTOM_BASE_URL would also take its requests for OpenRouter to the custom server",
            "If it will not use OpenRouter in this run, export CUSTOM_BASE_URL with the value of model.base_url.",
        )


def _home(launch: Launch) -> Path:
    on_windows = [folder / "hermes" for folder in named_by("LOCALAPPDATA") if (folder / "hermes").is_dir()]
    home = [*named_by("HERMES_HOME"), *on_windows, Path.home() / ".hermes"][0]
    is_profile = home.parent.name == "profiles"
    root = home.parent.parent if is_profile else home
    profile = launch.arguments.value("-p", "--profile")
    if not profile and not is_profile and (root / "active_profile").is_file():
        profile = (root / "active_profile").read_text(encoding="utf-8", errors="replace").strip()
    if not profile:
        return home
    return root if profile == "default" else root / "profiles" / profile
