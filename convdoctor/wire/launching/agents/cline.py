"""Cline has no option or variable for a base URL, but can be given a copy of its providers' settings."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.model.providers import ANTHROPIC, GEMINI, OPENAI, OPENROUTER
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import Settings, merged, nested, read_settings, section

_DEFAULT_URLS = {
    "anthropic": ANTHROPIC.versioned_url,
    "gemini": GEMINI.versioned_url,
    "openai-native": OPENAI.versioned_url,
    "openrouter": OPENROUTER.versioned_url,
}


def point(launch: Launch) -> None:
    if launch.arguments.has("-z", "--zen"):
        raise launch.cannot_point("with --zen, a background process makes the requests", "Drop --zen.")
    if launch.arguments.has("--data-dir"):
        raise launch.cannot_point("--data-dir also decides which settings file it reads", "Set CLINE_DATA_DIR instead.")
    file = _settings_file(launch)
    saved = read_settings(file)
    chosen = launch.arguments.value("-P", "--provider") or saved.get("lastUsedProvider") or "cline"
    providers = _providers_with_keys(saved)
    if chosen not in providers:
        raise launch.cannot_point(f"the provider {chosen} is not set up with an API key")
    configured = {
        name: section(providers, name, "settings").get("baseUrl") or _DEFAULT_URLS.get(name) for name in providers
    }
    base_url = launch.addresses(configured, chosen).get(chosen)
    if not base_url:
        raise launch.cannot_tell(f"the baseUrl of the provider {chosen} is missing or is not a plain URL")
    change = nested(["providers", chosen, "settings", "baseUrl"], launch.proxied(base_url))
    content = merged([{**saved, "providers": providers}, change])
    copy = launch.copies.make(file, content, ["models.json"], ["updatedAt"])
    launch.variables["CLINE_PROVIDER_SETTINGS_PATH"] = str(copy)
    # A Cline hub that is already running would use the original settings.
    launch.variables["CLINE_SESSION_BACKEND_MODE"] = "local"


def _providers_with_keys(saved: Settings) -> Settings:
    """Return the providers that do not use a sign-in.

    If Cline renewed a token in the copy, every other Cline would be signed out until the copy is written back.
    """
    providers = section(saved, "providers")
    return {name: entry for name, entry in providers.items() if not section(providers, name, "settings", "auth")}


def _settings_file(launch: Launch) -> Path:
    folder = Path(launch.arguments.value("--config") or folder_from("CLINE_DIR", ".cline"))
    data = Path(os.environ.get("CLINE_DATA_DIR") or folder / "data")
    return Path(os.environ.get("CLINE_PROVIDER_SETTINGS_PATH") or data / "settings/providers.json")
