"""Crush has variables for three providers. A configured `base_url` beats them, and its saved state beats that."""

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
    state, project = read_settings(data_folder / "crush.json"), _project_config(launch)
    config = merged([read_settings(config_folder / "crush.json"), state, project])
    model = launch.arguments.value("-m", "--model") or ""
    chosen = model.partition("/")[0] if "/" in model else section(config, "models", "large").get("provider")
    # Renewing a token in a copy of the state would sign out every other Crush. A script may set another address.
    may_copy = not (config_folder / "crushrc").exists() and not any(
        section(state, "providers", name, "oauth") for name in section(state, "providers")
    )
    names = {**_BUILT_IN, **section(config, "providers"), **({chosen: None} if chosen else {})}
    addresses = launch.addresses({name: _base_url(config, name) for name in names}, chosen)
    changes: Settings = {}
    for name in names:
        provider, base_url = section(config, "providers", name), addresses.get(name)
        by_variable = name in _BUILT_IN and not provider.get("base_url")
        is_free = by_variable or (may_copy and not section(project, "providers", name).get("base_url"))
        if provider.get("oauth") or not is_free:
            if name == chosen:
                raise launch.cannot_point(f"a sign-in, a crushrc or a project's file fixes the address of {name}")
        elif not base_url:
            if name == chosen:
                raise launch.cannot_tell(f"the base_url of the provider {name} is missing or is not a plain URL")
        elif by_variable:
            launch.point(_variable(name), base_url)
        else:
            changes[name] = {"base_url": launch.proxied(base_url)}
    if changes:
        copy = launch.copies.make(data_folder / "crush.json", merged([state, {"providers": changes}]), ["*.json"])
        launch.variables["CRUSH_GLOBAL_DATA"] = str(copy.parent)


def _variable(name: str) -> str:
    variable = _BUILT_IN[name][0]
    return f"CRUSH_{variable}" if f"CRUSH_{variable}" in os.environ else variable


def _base_url(config: Settings, name: str) -> str:
    built_in = (os.environ.get(_variable(name)) or _BUILT_IN[name][1]) if name in _BUILT_IN else ""
    return os.path.expandvars(str(section(config, "providers", name).get("base_url") or built_in))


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
