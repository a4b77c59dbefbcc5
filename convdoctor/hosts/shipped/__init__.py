"""The programs that are read through a layout in this folder. Each class names its file."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Self

from convdoctor.errors import not_checked
from convdoctor.hostkit.host import Sample, matching
from convdoctor.layouts.files import LayoutFile
from convdoctor.layouts.host import LayoutHost, location_from
from convdoctor.layouts.model import Layout, Program
from convdoctor.layouts.parsing import parse_layout, program_in
from convdoctor.layouts.tables import LayoutTables
from convdoctor.model.conversation import Conversation
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.view import View


def _text_of(name: str) -> str:
    return Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")


@cache
def _program(name: str) -> Program:
    """Read only how the program is recognised. Parsing the paths would cost every scan the import of a library."""
    return program_in(tomllib.loads(_text_of(name)), f"{name}.toml")


@cache
def _layout(name: str) -> Layout:
    return parse_layout(_text_of(name), f"{name}.toml")


class _Shipped(LayoutHost):
    is_shipped = True

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        for place in map(location_from, _program(cls.name).locations):
            fixed = next((parent for parent in (place, *place.parents) if "*" not in str(parent)), place)
            yield from [place] if fixed == place else matching(fixed, str(place.relative_to(fixed)))


class _Tables(_Shipped, LayoutTables):
    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        program = _program(cls.name)
        for schema in database.schemas:
            if database.has_tables(program.requires, schema):
                host = cls.with_layout(database, options, _layout(cls.name), schema)
                patterns = [schema + pattern for pattern in (*program.requires, *program.tables)]
                host.tables = [name for name in database.tables if any(fnmatchcase(name, each) for each in patterns)]
                return host
        return None


class _File(_Shipped, LayoutFile):
    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        is_own = all(re.search(mark.encode(), sample.head) for mark in _program(cls.name).marks)
        return cls.with_layout(sample.path, options, _layout(cls.name)) if is_own or options.host == cls.name else None


class Agno(_Tables):
    name = "agno"


class LlamaIndex(_Tables):
    name = "llamaindex"


class Mastra(_Tables):
    name = "mastra"


class Nanobot(_Tables):
    name = "nanobot"


class Llm(_Tables):
    name = "llm"

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        yield from super().read(view, only)
        database = view.database(self.store)
        if only is None and database.has_tables({"responses": ["conversation_id"]}):
            older = set(database.values("responses", "conversation_id")) - set(database.values("threads", "id"))
            causes = dict.fromkeys(sorted(older), "an older version of llm logged it, in a form that is not read")
            if causes and (self.share is None or self.share.low is None):  # Only one of the workers reports them.
                raise not_checked(self.store, causes)

    read_only = True


class AgentFramework(_File):
    name = "agent-framework"


class AutoGen(_File):
    name = "autogen"


class ContinueCli(_File):
    name = "continue-cli"
