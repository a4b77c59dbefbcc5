"""`[tool.convdoctor]` in pyproject.toml: the defaults for the stores of one project."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from convdoctor.errors import UsageError
from convdoctor.options import Options
from convdoctor.reading.choices import check_options

_TYPES: dict[str, type] = {
    "provider": str,
    "model": str,
    "dialect": str,
    "window": int,
    "layout": str,
    "select": list,
    "ignore": list,
    "exclude": list,
    "per-path-ignores": dict,
}


class Configs:
    """The options for each file of one search. Each folder's pyproject.toml is read once."""

    def __init__(self, options: Options) -> None:
        self._given = options
        self._by_folder: dict[str, Options] = {}

    def for_file(self, path: str) -> Options:
        """Return the given options, completed from the nearest configuration above the file."""
        return self.for_folder(os.path.dirname(os.path.abspath(path))).for_path(path)

    def for_folder(self, path: str) -> Options:
        folder, passed = os.path.abspath(path), []
        while folder not in self._by_folder:
            passed.append(folder)
            if (table := _table(Path(folder, "pyproject.toml"))) is not None:
                self._by_folder[folder] = _applied(self._given, table, Path(folder))
            elif folder == os.path.dirname(folder):
                self._by_folder[folder] = self._given
            else:
                folder = os.path.dirname(folder)
        self._by_folder.update(dict.fromkeys(passed, self._by_folder[folder]))
        return self._by_folder[folder]


def _table(path: Path) -> dict[str, Any] | None:
    try:
        text = path.read_bytes() if path.is_file() else b""
    except OSError:
        return None
    if b"convdoctor" not in text:  # another project's file is not ours to judge, or to spend time on
        return None
    import tomllib

    try:
        table = tomllib.loads(text.decode("utf-8-sig")).get("tool", {}).get("convdoctor")
    except ValueError as error:
        raise UsageError(str(path), f"is not valid TOML: {error}", "Mend it and retry.") from None
    return None if table is None else _checked(table, path)


def _checked(table: Any, path: Path) -> dict[str, Any]:
    advice = f"[tool.convdoctor] takes {', '.join(_TYPES)}."
    if not isinstance(table, dict):
        raise UsageError(str(path), "tool.convdoctor is not a table", advice)
    settings = dict(table)
    for key, value in settings.items():
        if key not in _TYPES:
            raise UsageError(str(path), f"there is no setting {key}", advice)
        lists = value.values() if isinstance(value, dict) else [value] if isinstance(value, list) else []
        of_strings = all(isinstance(items, list) and all(isinstance(i, str) for i in items) for items in lists)
        if type(value) is not _TYPES[key] or not of_strings:
            kinds = {str: "a string", int: "a number", list: "a list of strings", dict: "a table of lists of rules"}
            raise UsageError(str(path), f"{key} must be {kinds[_TYPES[key]]}", advice)
    return settings


def _applied(options: Options, table: dict[str, Any], folder: Path) -> Options:
    names = ("provider", "model", "dialect", "window", "select")
    unset = {name: table[name] for name in names if name in table and getattr(options, name) in (None, ())}
    if "layout" in table and not (options.has_layout or options.host or options.table or options.columns):
        unset["layout"] = str(folder / table["layout"])
    configured = replace(
        options,
        **unset,
        ignore=(*options.ignore, *(name for name in table.get("ignore", ()) if name not in options.select)),
        config_file=str(folder / "pyproject.toml"),
        configured=frozenset(unset),
        root=str(folder),
        exclude=table.get("exclude", ()),
        per_path_ignores=table.get("per-path-ignores", {}),
    )
    try:
        check_options(configured)
    except UsageError as error:
        cause = f"{error.place.removeprefix('--')}: {error.cause}"
        raise UsageError(str(folder / "pyproject.toml"), cause, error.next_step) from None
    return configured
