"""Crush has a variable for the base URL of three providers.

A `base_url` in its configuration overrides the variable, and one in its saved state overrides both.
"""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.sdks import ANTHROPIC, GEMINI, OPENAI
from convdoctor.wire.launching.settings import (
    Settings,
    down_from,
    merged,
    named_by,
    read_settings,
    repository_root,
    section,
)

_BUILT_IN = {
    "anthropic": ("ANTHROPIC_API_ENDPOINT", ANTHROPIC.default),
    "gemini": ("GEMINI_API_ENDPOINT", GEMINI.default),
    "openai": ("OPENAI_API_ENDPOINT", OPENAI.default),
}


def point(launch: Launch) -> None:
    config_folder = _folder("CRUSH_GLOBAL_CONFIG", "XDG_CONFIG_HOME", ".config")
    data_folder = _folder("CRUSH_GLOBAL_DATA", "XDG_DATA_HOME", ".local/share")
    state = read_settings(data_folder / "crush.json")
    project = _project_config(launch)
    config = merged([read_settings(config_folder / "crush.json"), state, project])
    chosen = _chosen_provider(launch, config)
    names = dict.fromkeys([*_BUILT_IN, *section(config, "providers")])
    if chosen:
        names[chosen] = None
    addresses = launch.addresses({name: _base_url(config, name) for name in names}, chosen)

    can_copy_state = _can_copy_state(state, config_folder)
    pointable = [name for name in names if _can_point(name, config, project, can_copy_state)]
    if chosen and chosen not in pointable:
        raise launch.cannot_point(f"a sign-in, a crushrc or a project's file sets the address of {chosen}")
    if chosen and chosen not in addresses:
        raise launch.cannot_tell(f"the base_url of the provider {chosen} is missing or is not a plain URL")
    changes = _point_providers(launch, config, {name: addresses[name] for name in pointable if name in addresses})
    if changes:
        copy = launch.copies.make(data_folder / "crush.json", merged([state, {"providers": changes}]), ["*.json"])
        launch.variables["CRUSH_GLOBAL_DATA"] = str(copy.parent)


def _chosen_provider(launch: Launch, config: Settings) -> str | None:
    model = launch.arguments.value("-m", "--model") or ""
    return model.partition("/")[0] if "/" in model else section(config, "models", "large").get("provider")


def _can_copy_state(state: Settings, config_folder: Path) -> bool:
    if (config_folder / "crushrc").exists():  # That script may set another address.
        return False
    # If Crush renewed a token in the copy, every other Crush would be signed out.
    return not any(section(state, "providers", name, "oauth") for name in section(state, "providers"))


def _can_point(name: str, config: Settings, project: Settings, can_copy_state: bool) -> bool:
    if section(config, "providers", name).get("oauth"):
        return False
    if _uses_variable(name, config):
        return True
    return can_copy_state and not section(project, "providers", name).get("base_url")


def _uses_variable(name: str, config: Settings) -> bool:
    return name in _BUILT_IN and not section(config, "providers", name).get("base_url")


def _point_providers(launch: Launch, config: Settings, addresses: dict[str, str]) -> Settings:
    """Set the variables of the providers that use one, and return the new settings of the others."""
    changes = {}
    for name, base_url in addresses.items():
        if _uses_variable(name, config):
            launch.point(_variable(name), base_url)
        else:
            changes[name] = {"base_url": launch.proxied(base_url)}
    return changes


def _variable(name: str) -> str:
    variable = _BUILT_IN[name][0]
    return f"CRUSH_{variable}" if f"CRUSH_{variable}" in os.environ else variable


def _base_url(config: Settings, name: str) -> str:
    if _uses_variable(name, config):
        base_url = os.environ.get(_variable(name)) or _BUILT_IN[name][1]
    else:
        base_url = section(config, "providers", name).get("base_url") or ""
    return os.path.expandvars(str(base_url))


def _folder(variable: str, xdg_variable: str, default: str) -> Path:
    if own := named_by(variable):
        return own[0]
    on_windows = [folder / "crush" for folder in named_by("LOCALAPPDATA") if (folder / "crush").is_dir()]
    usual = folder_from(xdg_variable, default) / "crush"
    return usual if usual.is_dir() or not on_windows else on_windows[0]


def _project_config(launch: Launch) -> Settings:
    here = Path(launch.arguments.value("--cwd", "-c") or ".").absolute()
    folders = down_from(repository_root(here) or here, here)
    files = [folder / name for folder in folders for name in ("crush.json", ".crush.json")]
    return merged(map(read_settings, [*files, here / ".crush/crush.json"]))
