"""Reading agents' configuration files. They are never written."""

from __future__ import annotations

import io
import json
import os
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from convdoctor.errors import UsageError
from convdoctor.wire.launching.launch import NOT_STARTED

Settings: TypeAlias = dict[str, Any]


def read_settings(path: Path) -> Settings:
    """Read a TOML, YAML or JSON file, by its suffix. A missing file counts as empty."""
    return parse_settings(_text_of(path), str(path), path.suffix)


def parse_settings(text: str, place: str, suffix: str = ".json") -> Settings:
    try:
        value = _PARSERS.get(suffix, _json)(text) if text.strip() else {}
    except ValueError:  # its text may quote a key
        raise _unreadable(place, "cannot be parsed") from None
    if not isinstance(value, dict | None):
        raise _unreadable(place, "holds no settings")
    return value or {}


def read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():  # `.env` is also a common name for a virtual environment
        return {}
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=io.StringIO(_text_of(path))).items() if value}


def merged(layers: Iterable[Settings]) -> Settings:
    """Merge settings. Later layers win, key by key at every depth."""
    result: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            result[key] = merged([section(result, key), value]) if isinstance(value, dict) else value
    return result


def section(settings: Settings, *keys: str) -> Settings:
    """Return the table under these keys. It is empty if there is none."""
    for key in keys:
        value = settings.get(key)
        settings = value if isinstance(value, dict) else {}
    return settings


def nested(keys: Iterable[str], value: Any) -> Settings:
    first, *rest = keys
    return {first: nested(rest, value) if rest else value}


def upwards(folder: Path) -> list[Path]:
    return [folder, *folder.parents]


def repository_root(folder: Path) -> Path | None:
    return next((each for each in upwards(folder) if (each / ".git").exists()), None)


def down_from(root: Path, folder: Path) -> list[Path]:
    """Return the folders from `root` to `folder`, both included."""
    return [each for each in reversed(upwards(folder)) if each.is_relative_to(root)]


def system_folders(*places: str) -> Iterator[Path]:
    """Yield those of an agent's machine-wide folders, given for every operating system, that exist here."""
    return (path for path in map(Path, places) if path.is_absolute() and path.is_dir())


def named_by(variable: str) -> list[Path]:
    return [Path(os.environ[variable]).expanduser()] if os.environ.get(variable) else []


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise _unreadable(str(path), f"cannot be read ({error.strerror})") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        import json5  # takes comments and trailing commas, but is too slow for the large files that have none

        return json5.loads(text)


def _yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise ValueError from None


_PARSERS: dict[str, Callable[[str], Any]] = {".toml": tomllib.loads, ".yaml": _yaml}


def _unreadable(place: str, cause: str) -> UsageError:
    return UsageError(place, f"{cause}, and it may say where requests go", "Mend it, then retry.", NOT_STARTED)
