"""goose has a variable for each provider's address, and the environment overrides its config.yaml."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.model.providers import ANTHROPIC, GEMINI, OPENAI, OPENROUTER
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import Settings, merged, named_by, read_settings, system_folders

_HOSTS = {
    "anthropic": ("ANTHROPIC_HOST", ANTHROPIC.origin),
    "google": ("GOOGLE_HOST", GEMINI.origin),
    "openai": ("OPENAI_HOST", OPENAI.origin),
    "openrouter": ("OPENROUTER_HOST", OPENROUTER.origin),
}


def point(launch: Launch) -> None:
    config = _config()
    values = {**config, **os.environ}
    chosen = _chosen_provider(launch, config)
    if chosen and chosen not in _HOSTS:
        raise launch.cannot_point(f"its provider is not one of {', '.join(_HOSTS)}")
    variables = {name: variable for name, (variable, _) in _HOSTS.items()}
    if values.get("OPENAI_BASE_URL") and "OPENAI_HOST" not in os.environ:
        variables["openai"] = "OPENAI_BASE_URL"
    configured = {name: values.get(variables[name]) or default for name, (_, default) in _HOSTS.items()}
    usual_path = "/v1" if variables.get(chosen) == "OPENAI_BASE_URL" else ""
    addresses = launch.addresses(configured, chosen, usual_path)
    if chosen and chosen not in addresses:
        raise launch.cannot_tell(f"{variables[chosen]} is not an ordinary URL")
    # A resumed session keeps its own provider, so every provider is pointed at the proxy.
    for name, address in addresses.items():
        launch.point(variables[name], address)


def _chosen_provider(launch: Launch, config: Settings) -> str:
    return (
        launch.arguments.value("--provider")
        or os.environ.get("GOOSE_PROVIDER")
        or config.get("active_provider")
        or config.get("GOOSE_PROVIDER")
        or ""
    )


def _config() -> Settings:
    own = [root / "config" for root in named_by("GOOSE_PATH_ROOT")] or [
        folder_from("XDG_CONFIG_HOME", ".config") / "goose",
        *(folder / "Block/goose/config" for folder in named_by("APPDATA")),
    ]
    system = [folder / "config.yaml" for folder in system_folders("/etc/goose", r"C:\ProgramData\goose")]
    additional = filter(None, os.environ.get("GOOSE_ADDITIONAL_CONFIG_FILES", "").split(os.pathsep))
    return merged(map(read_settings, [*system, *map(Path, additional), *(folder / "config.yaml" for folder in own)]))
