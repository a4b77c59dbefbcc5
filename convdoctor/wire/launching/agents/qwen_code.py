"""Qwen Code takes a base URL from a variable, unless the model is in `modelProviders`.

System settings override all other settings, so changes go into a temporary copy of the system settings.
"""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.support.system import IS_MACOS, IS_WINDOWS
from convdoctor.wire.launching.agents.gemini import refuse_sandbox, system_settings_files
from convdoctor.wire.launching.launch import Launch, is_address
from convdoctor.wire.launching.settings import (
    Settings,
    merged,
    nested,
    read_dotenv,
    read_settings,
    section,
    upwards,
)

_SYSTEM_FOLDERS = ("/etc/qwen-code", "/Library/Application Support/QwenCode", r"C:\ProgramData\qwen-code")
_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
_SETTINGS_VERSION = 4
_PROJECT_FILE = Path(".qwen/settings.json")
_URL_OPTIONS = ("--openai-base-url", "--openaiBaseUrl")


def point(launch: Launch) -> None:
    home = folder_from("QWEN_HOME", ".qwen")
    system_files, defaults_files = system_settings_files("QWEN_CODE", _SYSTEM_FOLDERS)
    system = merged(map(read_settings, system_files))
    user = merged(map(read_settings, [*defaults_files, home / "settings.json"]))
    project = _project_settings(launch, merged([user, system]), home)
    settings = merged([user, project, system])
    refuse_sandbox(launch, settings, "QWEN_SANDBOX")
    sign_in = launch.arguments.value("--auth-type") or section(settings, "security", "auth").get("selectedType")
    if sign_in == "qwen-oauth":
        raise launch.cannot_point("Qwen OAuth has no base URL")

    table = _model_providers([system, project, user])
    entries = _entries_in(table)
    chosen = _chosen_entry(launch, settings, sign_in, entries)
    changes = _point_unlisted_model(launch, settings, sign_in, home) if chosen is None else {}
    # When the user chooses a model, Qwen Code saves its address, which is now the proxy's, in one of these files.
    launch.copies.watch(home / "settings.json")
    launch.copies.watch(_PROJECT_FILE)
    if entries:
        if "modelProviders" in system:
            raise launch.cannot_point("its system settings set modelProviders, which nothing can override")
        changes |= {"modelProviders": table, **_point_entries(launch, settings, entries, chosen)}
    if changes:
        # Qwen Code would add a missing version itself, which would look like a setting that the user had saved.
        content = merged([{"$version": _SETTINGS_VERSION}, system, changes])
        copy = launch.copies.make(system_files[0] if system_files else _usual_system_file(), content)
        launch.variables["QWEN_CODE_SYSTEM_SETTINGS_PATH"] = str(copy)
        if defaults_files:  # Otherwise it would look for the defaults beside the copy.
            launch.variables["QWEN_CODE_SYSTEM_DEFAULTS_PATH"] = str(defaults_files[0])


def _project_settings(launch: Launch, other_settings: Settings, home: Path) -> Settings:
    """Return the project's settings, or none if Qwen Code loads them only in a trusted folder."""
    project = read_settings(_PROJECT_FILE)
    if not section(other_settings, "security", "folderTrust").get("enabled") or Path.cwd() == home.parent:
        return project
    if project.keys() & {"modelProviders", "security", "env"}:
        launch.doubt("the project's settings count only if the folder is trusted")
    return {}


def _model_providers(by_priority: list[Settings]) -> Settings:
    """Return the first `modelProviders` table. The tables of different files are not merged."""
    for settings in by_priority:
        if "modelProviders" in settings:
            return section(settings, "modelProviders")
    return {}


def _entries_in(table: Settings) -> list[Settings]:
    lists = [models for models in table.values() if isinstance(models, list)]
    return [entry for models in lists for entry in models if isinstance(entry, dict)]


def _chosen_entry(launch: Launch, settings: Settings, sign_in: str | None, entries: list[Settings]) -> Settings | None:
    saved = section(settings, "model")
    variable = f"{str(sign_in or 'openai').upper()}_MODEL"
    model = launch.arguments.value("-m", "--model") or saved.get("name") or os.environ.get(variable)
    candidates = [entry for entry in entries if entry.get("id") == model]
    for entry in candidates:  # Two entries may share an id. The saved address tells them apart.
        if entry.get("baseUrl") == saved.get("baseUrl"):
            return entry
    return candidates[0] if candidates else None


def _usual_system_file() -> Path:
    on_linux, on_macos, on_windows = _SYSTEM_FOLDERS
    if IS_WINDOWS:
        return Path(on_windows, "settings.json")
    return Path(on_macos if IS_MACOS else on_linux, "settings.json")


def _point_entries(launch: Launch, settings: Settings, entries: list[Settings], chosen: Settings | None) -> Settings:
    """Point the entries at the proxy, in place. Return the new `model.baseUrl`, if it must change with them."""
    by_name = {
        f"{entry.get('id')} (entry {number} of modelProviders)": entry for number, entry in enumerate(entries, 1)
    }
    changes = {}
    for name, address in _addresses_of(launch, by_name, chosen).items():
        entry = by_name[name]
        needs_https = entry.get("imageOnly") or entry.get("realtimeOnly")
        if needs_https or not is_address(address):
            continue
        original = entry.get("baseUrl")
        entry["baseUrl"] = launch.proxied(address)
        if entry is chosen and original and original == section(settings, "model").get("baseUrl"):
            changes["model"] = {"baseUrl": entry["baseUrl"]}
    return changes


def _addresses_of(launch: Launch, by_name: dict[str, Settings], chosen: Settings | None) -> dict[str, str]:
    addresses = {name: os.path.expandvars(str(entry.get("baseUrl") or "")) for name, entry in by_name.items()}
    if chosen_name := next((name for name, entry in by_name.items() if entry is chosen), None):
        addresses = launch.addresses(addresses, chosen_name)
        if chosen_name not in addresses:
            raise launch.cannot_tell(f"the baseUrl of the model {chosen_name} is missing or is not a plain URL")
    return addresses


def _point_unlisted_model(launch: Launch, settings: Settings, sign_in: str | None, home: Path) -> Settings:
    """Change the address where Qwen Code finds it. If that is in the settings, return the change to make there.

    The commands that Qwen Code runs inherit its variables, so setting a new variable would redirect them too.
    """
    sign_in = sign_in or _sign_in_from_environment()
    if sign_in not in _VARIABLES:
        raise launch.cannot_point(f"{sign_in} takes a base URL only from modelProviders")
    variable = _VARIABLES[sign_in]
    in_option = launch.arguments.value(*_URL_OPTIONS)
    in_variable = None
    if not in_option:
        in_variable = os.environ.get(variable) or _saved_variable(launch, settings, variable, home)
    in_settings = section(settings, "security", "auth").get("baseUrl")
    base_url = launch.address(in_option or in_variable or in_settings, "/v1" if sign_in == "openai" else "")
    if not base_url:
        raise launch.cannot_tell(f"{variable} is not set")
    if base_url == in_variable:
        launch.point(variable, base_url)
    elif base_url == in_settings and not in_option and not launch.upstream:
        return nested(["security", "auth", "baseUrl"], launch.proxied(base_url))
    else:
        launch.arguments.remove(*_URL_OPTIONS)
        launch.arguments.append(_URL_OPTIONS[0], launch.proxied(base_url))
    return {}


def _sign_in_from_environment() -> str:
    return next((sign_in for sign_in, variable in _VARIABLES.items() if os.environ.get(variable)), "openai")


def _saved_variable(launch: Launch, settings: Settings, variable: str, home: Path) -> str | None:
    """Return the variable's value in the user's `.env` files or settings."""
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
