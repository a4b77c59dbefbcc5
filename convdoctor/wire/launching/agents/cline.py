"""Cline has no option or variable for a base URL, but can be given a copy of its providers' settings."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.model.providers import ANTHROPIC, GEMINI, OPENAI, OPENROUTER
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import merged, nested, read_settings, section

_DEFAULTS = {
    "anthropic": ANTHROPIC.versioned_url,
    "gemini": GEMINI.versioned_url,
    "openai-native": OPENAI.versioned_url,
    "openrouter": OPENROUTER.versioned_url,
}


def point(launch: Launch) -> None:
    if launch.arguments.has("-z", "--zen"):
        raise launch.cannot_point("with --zen, a background process makes the requests", "Drop --zen.")
    if launch.arguments.has("--data-dir"):
        raise launch.cannot_point("--data-dir also fixes its settings file", "Set CLINE_DATA_DIR instead.")
    file = _settings_file(launch)
    saved = read_settings(file)
    name = launch.arguments.value("-P", "--provider") or saved.get("lastUsedProvider") or "cline"
    providers = section(saved, "providers")
    # Renewing a token in the copy would sign out every other Cline until the copy is carried back.
    with_keys = {each: entry for each, entry in providers.items() if not section(providers, each, "settings", "auth")}
    if name not in with_keys:
        raise launch.cannot_point(f"the provider {name} is not set up with an API key")
    configured = {
        each: section(providers, each, "settings").get("baseUrl") or _DEFAULTS.get(each) for each in with_keys
    }
    base_url = launch.addresses(configured, name).get(name)
    if not base_url:
        raise launch.cannot_tell(f"the baseUrl of the provider {name} is missing or is not a plain URL")
    change = nested(["providers", name, "settings", "baseUrl"], launch.proxied(base_url))
    copy = merged([{**saved, "providers": with_keys}, change])
    launch.variables["CLINE_PROVIDER_SETTINGS_PATH"] = str(
        launch.copies.make(file, copy, ["models.json"], ["updatedAt"])
    )
    launch.variables["CLINE_SESSION_BACKEND_MODE"] = "local"  # a running hub has the user's own settings


def _settings_file(launch: Launch) -> Path:
    folder = Path(launch.arguments.value("--config") or folder_from("CLINE_DIR", ".cline"))
    data = Path(os.environ.get("CLINE_DATA_DIR") or folder / "data")
    return Path(os.environ.get("CLINE_PROVIDER_SETTINGS_PATH") or data / "settings/providers.json")
