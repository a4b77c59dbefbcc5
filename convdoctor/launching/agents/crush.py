"""Crush has variables for three providers. A configured `base_url` beats them, and its saved state beats that."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.launching.launch import Launch, is_address, path_of
from convdoctor.launching.sdks import ANTHROPIC, GEMINI, OPENAI
from convdoctor.launching.settings import Settings, down_from, merged, named_by, read_settings, repository_root, section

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
    if launch.upstream and not chosen:
        raise launch.cannot_point("it is not clear whose address --upstream is", "Choose a model in Crush first.")
    # Renewing a token in a copy of the state would sign out every other Crush. A script may set another address.
    may_copy = not (config_folder / "crushrc").exists() and not any(
        section(state, "providers", name, "oauth") for name in section(state, "providers")
    )
    changes: Settings = {}
    for name in {**_BUILT_IN, **section(config, "providers"), **({chosen: None} if chosen else {})}:
        provider = section(config, "providers", name)
        variable, default = _BUILT_IN.get(name, ("", None))
        variable = f"CRUSH_{variable}" if f"CRUSH_{variable}" in os.environ else variable
        by_variable = variable and not provider.get("base_url")
        configured = os.path.expandvars(provider.get("base_url") or os.environ.get(variable) or default or "")
        base_url = (launch.given(path_of(configured)) if name == chosen else None) or configured
        is_free = by_variable or (may_copy and not section(project, "providers", name).get("base_url"))
        if provider.get("oauth") or not is_free:
            if name == chosen:
                raise launch.cannot_point(f"a sign-in, a crushrc or a project's file fixes the address of {name}")
        elif not is_address(base_url):
            if name == chosen:
                raise launch.cannot_tell(f"the provider {name} has no plain base_url")
        elif by_variable:
            launch.point(variable, base_url)
        else:
            changes[name] = {"base_url": launch.proxied(base_url)}
    if changes:
        copy = launch.copies.make(data_folder / "crush.json", merged([state, {"providers": changes}]), ["*.json"])
        launch.variables["CRUSH_GLOBAL_DATA"] = str(copy.parent)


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
