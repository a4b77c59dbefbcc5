"""convdoctor.toml, or `[tool.convdoctor]` in pyproject.toml: the defaults for the stores of one project."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from convdoctor.errors import UsageError
from convdoctor.model.records import dig
from convdoctor.options import Options
from convdoctor.reading.choices import check_options

_OWN_FILE = "convdoctor.toml"
_PYPROJECT = "pyproject.toml"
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
    """The options for each file of one search. Each folder's configuration is read once."""

    def __init__(self, options: Options) -> None:
        self._given = options
        self._by_folder: dict[str, Options] = {}
        self.without_path = options
        """The options for a store that is in no folder of a project."""
        if options.config:
            file = Path(os.path.abspath(options.config))
            if not file.is_file() or (table := _table(file)) is None:
                cause = "has no [tool.convdoctor]" if file.is_file() else "there is no such file"
                raise UsageError(
                    os.fspath(options.config), cause, "Give --config a convdoctor.toml or a pyproject.toml."
                )
            self.without_path = _applied(options, table, file)

    def for_file(self, path: str) -> Options:
        """Return the given options, completed from the nearest configuration above the file."""
        return self.for_folder(os.path.dirname(os.path.abspath(path))).for_path(path)

    def for_folder(self, path: str) -> Options:
        if self._given.config:
            return self.without_path
        folder, passed = os.path.abspath(path), []
        while folder not in self._by_folder:
            passed.append(folder)
            if found := self._configured_in(folder):
                self._by_folder[folder] = found
            elif folder == os.path.dirname(folder):
                self._by_folder[folder] = self._given
            else:
                folder = os.path.dirname(folder)
        self._by_folder.update(dict.fromkeys(passed, self._by_folder[folder]))
        return self._by_folder[folder]

    def _configured_in(self, folder: str) -> Options | None:
        for file in (Path(folder, _OWN_FILE), Path(folder, _PYPROJECT)):
            if (table := _table(file)) is not None:
                return _applied(self._given, table, file)
        return None


def _table(path: Path) -> dict[str, Any] | None:
    is_shared = path.name == _PYPROJECT
    if not os.path.isfile(path):
        return None
    try:
        text = path.read_bytes()
    except OSError as error:
        if is_shared:
            return None
        raise UsageError(str(path), f"cannot be read: {error.strerror}", "Check its permissions.") from None
    if is_shared and b"convdoctor" not in text:  # another project's file is not ours to judge, or to spend time on
        return None
    import tomllib

    try:
        document = tomllib.loads(text.decode("utf-8-sig"))
    except ValueError as error:
        raise UsageError(str(path), f"is not valid TOML: {error}", "Correct it, and try again.") from None
    table = dig(document, ("tool", "convdoctor")) if is_shared else document
    return None if table is None else _checked(table, path)


def _checked(table: Any, path: Path) -> dict[str, Any]:
    advice = f"The settings are {', '.join(_TYPES)}."
    if not isinstance(table, dict):
        raise UsageError(str(path), "tool.convdoctor is not a table", advice)
    settings = dict(table)
    for key, value in settings.items():
        if key not in _TYPES:
            from difflib import get_close_matches

            hint = "".join(f"Did you mean {nearest}? " for nearest in get_close_matches(key, _TYPES, 1))
            if key == "tool":
                hint = f"Only {_PYPROJECT} has the heading [tool.convdoctor]. "
            raise UsageError(str(path), f"there is no setting {key}", hint + advice)
        lists = value.values() if isinstance(value, dict) else [value] if isinstance(value, list) else []
        of_strings = all(isinstance(items, list) and all(isinstance(i, str) for i in items) for items in lists)
        if type(value) is not _TYPES[key] or not of_strings:
            kinds = {str: "a string", int: "a number", list: "a list of strings", dict: "a table of lists of rules"}
            raise UsageError(str(path), f"{key} must be {kinds[_TYPES[key]]}", advice)
    return settings


def _applied(options: Options, table: dict[str, Any], file: Path) -> Options:
    folder = file.parent
    names = ("provider", "model", "dialect", "window", "select")
    unset = {name: table[name] for name in names if name in table and getattr(options, name) in (None, ())}
    if "layout" in table and not (options.has_layout or options.host or options.table or options.columns):
        unset["layout"] = str(folder / table["layout"])
    configured = replace(
        options,
        **unset,
        ignore=(*options.ignore, *(name for name in table.get("ignore", ()) if name not in options.select)),
        config_file=str(file),
        configured=frozenset(unset),
        root=str(folder),
        exclude=table.get("exclude", ()),
        per_path_ignores=table.get("per-path-ignores", {}),
    )
    try:
        check_options(configured)
    except UsageError as error:
        cause = f"{error.place.removeprefix('--')}: {error.cause}"
        raise UsageError(str(file), cause, error.next_step) from None
    return configured
