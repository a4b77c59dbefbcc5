"""The programs whose stores are understood. No host imports another, and none knows a rule.

`convdoctor.programs` lists them. The functions here import a host only when a store shows a sign of it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from importlib import import_module

from convdoctor.hostkit.host import Host, Sample
from convdoctor.programs import ANY_TABLE, KNOWN_PROGRAMS, PROGRAMS, FileSign


def host_class(name: str) -> type[Host]:
    module, _, class_name = PROGRAMS[name].host.partition(":")
    found: type[Host] = getattr(import_module(f"{__name__}.{module}"), class_name)
    return found


def known_hosts(name: str | None = None) -> Iterator[type[Host]]:
    """Yield the host of each known program, or only the one with this name."""
    for program in KNOWN_PROGRAMS:
        if name in (None, program.name):
            yield host_class(program.name)


def hosts_for_file(sample: Sample, is_bare: bool, name: str | None) -> Iterator[type[Host]]:
    """Yield the hosts that may own a file. `is_bare` says that it begins like a plain request or list of messages."""
    for program in KNOWN_PROGRAMS:
        if program.files is None:
            continue
        if name == program.name or (name is None and _shows(sample, program.files, is_bare)):
            yield host_class(program.name)


def _shows(sample: Sample, sign: FileSign, is_bare: bool) -> bool:
    if is_bare and not sign.may_be_bare:
        return False
    if any(word in sample.head for word in sign.words):
        return True
    if sign.nearby_folder:
        folder = os.path.dirname(sample.full_path)
        return any(os.path.isdir(os.path.join(each, sign.nearby_folder)) for each in (folder, os.path.dirname(folder)))
    return bool(sign.path and re.search(sign.path, sample.full_path))


def hosts_for_database(tables: Collection[str], name: str | None) -> Iterator[type[Host]]:
    """Yield the hosts that may own some of these tables."""
    names_without_schema = {table.rpartition(".")[2] for table in tables}
    for program in KNOWN_PROGRAMS:
        has_sign = program.tables == ANY_TABLE or not names_without_schema.isdisjoint(program.tables)
        if has_sign and name in (None, program.name):
            yield host_class(program.name)
