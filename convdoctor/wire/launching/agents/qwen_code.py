"""Qwen Code takes a base URL from a variable, unless the model is in `modelProviders`. System settings beat those."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.support.system import IS_MACOS, IS_WINDOWS
from convdoctor.wire.launching.agents.gemini import refuse_sandbox
from convdoctor.wire.launching.launch import Launch, is_address
from convdoctor.wire.launching.settings import (
    Settings,
    merged,
    named_by,
    nested,
    read_dotenv,
    read_settings,
    section,
    system_folders,
    upwards,
)

_SYSTEM = ("/etc/qwen-code", "/Library/Application Support/QwenCode", r"C:\ProgramData\qwen-code")
_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
_SETTINGS_VERSION = 4
_OPTIONS = ("--openai-base-url", "--openaiBaseUrl")


def point(launch: Launch) -> None:
    home = folder_from("QWEN_HOME", ".qwen")
    system = named_by("QWEN_CODE_SYSTEM_SETTINGS_PATH") or [f / "settings.json" for f in system_folders(*_SYSTEM)]
    defaults = named_by("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or [f.with_name("system-defaults.json") for f in system]
    policy, project = merged(map(read_settings, system)), read_settings(Path(".qwen/settings.json"))
    own = merged(map(read_settings, [*defaults, home / "settings.json"]))
    if section(merged([own, policy]), "security", "folderTrust").get("enabled") and Path.cwd() != home.parent:
        if project.keys() & {"modelProviders", "security", "env"}:
            launch.doubt("the project's settings count only if the folder is trusted")
        project = {}
    settings = merged([own, project, policy])
    refuse_sandbox(launch, settings, "QWEN_SANDBOX")
    sign_in = launch.arguments.value("--auth-type") or section(settings, "security", "auth").get("selectedType")
    if sign_in == "qwen-oauth":
        raise launch.cannot_point("Qwen OAuth has no base URL")
    # A later file replaces the whole table.
    table = next((section(s, "modelProviders") for s in (policy, project, own) if "modelProviders" in s), {})
    listed = {name: models for name, models in table.items() if isinstance(models, list)}
    entries = [entry for models in listed.values() for entry in models if isinstance(entry, dict)]
    model = (
        launch.arguments.value("-m", "--model")
        or section(settings, "model").get("name")
        or os.environ.get(f"{str(sign_in or 'openai').upper()}_MODEL")
    )
    named = [entry for entry in entries if entry.get("id") == model]
    # Two entries may share an id. The saved address tells them apart.
    named.sort(key=lambda entry: entry.get("baseUrl") != section(settings, "model").get("baseUrl"))
    changes = {} if named else _point_unlisted_model(launch, settings, sign_in, home)
    # Choosing a model saves its address, which is now the proxy's, in one of these files.
    launch.copies.watch(home / "settings.json")
    launch.copies.watch(Path(".qwen/settings.json"))
    if entries:
        if "modelProviders" in policy:
            raise launch.cannot_point("its system settings fix modelProviders")
        changes |= {"modelProviders": table, **_point_entries(launch, settings, entries, named[0] if named else None)}
    if changes:
        # Qwen Code would add a missing version itself, which would look like a setting that the user had saved.
        content = merged([{"$version": _SETTINGS_VERSION}, policy, changes])
        copy = launch.copies.make(system[0] if system else _usual_system_file(), content)
        launch.variables["QWEN_CODE_SYSTEM_SETTINGS_PATH"] = str(copy)
        if defaults:  # it would look for them beside the overlay
            launch.variables["QWEN_CODE_SYSTEM_DEFAULTS_PATH"] = str(defaults[0])


def _usual_system_file() -> Path:
    on_linux, on_macos, on_windows = _SYSTEM
    return Path(on_windows if IS_WINDOWS else on_macos if IS_MACOS else on_linux, "settings.json")


def _point_entries(launch: Launch, settings: Settings, entries: list[Settings], chosen: Settings | None) -> Settings:
    """Change the entries. Returns the setting that tells two of one id apart, which must change with them."""
    by_name = {
        f"{entry.get('id')} (entry {number} of modelProviders)": entry for number, entry in enumerate(entries, 1)
    }
    addresses = {name: os.path.expandvars(str(entry.get("baseUrl") or "")) for name, entry in by_name.items()}
    if chosen_name := next((name for name, entry in by_name.items() if entry is chosen), None):
        addresses = launch.addresses(addresses, chosen_name)
        if chosen_name not in addresses:
            raise launch.cannot_tell(f"the baseUrl of the model {chosen_name} is missing or is not a plain URL")
    changes = {}
    for name, address in addresses.items():
        entry = by_name[name]
        if is_address(address) and not (entry.get("imageOnly") or entry.get("realtimeOnly")):  # those demand HTTPS
            written, entry["baseUrl"] = entry.get("baseUrl"), launch.proxied(address)
            if entry is chosen and written and written == section(settings, "model").get("baseUrl"):
                changes["model"] = {"baseUrl": entry["baseUrl"]}
    return changes


def _point_unlisted_model(launch: Launch, settings: Settings, sign_in: str | None, home: Path) -> Settings:
    """Change the address at its source. Returns the settings to change, if it comes from there.

    The commands that Qwen Code runs inherit its variables. One that it would not have had would redirect them.
    """
    sign_in = sign_in or next((name for name, each in _VARIABLES.items() if os.environ.get(each)), "openai")
    if sign_in not in _VARIABLES:
        raise launch.cannot_point(f"{sign_in} takes a base URL only from modelProviders")
    variable, option = _VARIABLES[sign_in], launch.arguments.value(*_OPTIONS)
    in_variable = None if option else os.environ.get(variable) or _saved_variable(launch, settings, variable, home)
    in_settings = section(settings, "security", "auth").get("baseUrl")
    base_url = launch.address(option or in_variable or in_settings, "/v1" if sign_in == "openai" else "")
    if not base_url:
        raise launch.cannot_tell(f"{variable} is not set")
    if base_url == in_variable:
        launch.point(variable, base_url)
    elif base_url == in_settings and not option and not launch.upstream:
        return nested(["security", "auth", "baseUrl"], launch.proxied(base_url))
    else:
        launch.arguments.remove(*_OPTIONS)
        launch.arguments.append(_OPTIONS[0], launch.proxied(base_url))
    return {}


def _saved_variable(launch: Launch, settings: Settings, variable: str, home: Path) -> str | None:
    project = (folder / name for folder in upwards(Path.cwd()) for name in (".qwen/.env", ".env"))
    own = [home / ".env", Path.home() / ".env"]
    for file in project:
        if file not in own and variable in read_dotenv(file):
            launch.doubt(f"{file} names a base URL, and may or may not be loaded")
    saved = [*(read_dotenv(file).get(variable) for file in own), section(settings, "env").get(variable)]
    addresses = list(dict.fromkeys(filter(None, saved)))
    if len(addresses) > 1:
        launch.doubt(f"its files give {variable} different values")
    return str(addresses[0]) if addresses else None
