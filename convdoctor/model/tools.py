"""The tools that a request declares, read from a list in any dialect."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from convdoctor.model.records import Json, dig


class Tool(NamedTuple):
    name: str
    description: str = ""
    schema: Json = None
    """It is None for a tool that takes free text or runs on the provider's side."""


def read_tools(declared: Iterable[Json]) -> list[Tool]:
    tools: list[Tool] = []
    for entry in declared:
        if isinstance(entry, str):
            tools.append(Tool(entry))
        if not isinstance(entry, dict):
            continue
        group = entry.get("functionDeclarations") or entry.get("function_declarations") or entry.get("tools")
        if isinstance(group, list):
            tools += read_tools(group)
            continue
        spec = entry.get("function") or entry.get("toolSpec") or entry.get("custom") or entry
        name = dig(spec, ("name",)) or entry.get("type")
        if isinstance(name, str) and isinstance(spec, dict):
            tools.append(Tool(name, str(spec.get("description") or ""), _schema(spec)))
    return tools


def tools_of(request: dict[str, Json]) -> list[Tool] | None:
    """Return the tools that a request body declares, or None if it does not list any."""
    declared = request.get("tools") or dig(request, ("toolConfig", "tools")) or dig(request, ("config", "tools"))
    return read_tools(declared) if isinstance(declared, list) else None


def _schema(spec: dict[str, Json]) -> Json:
    keys = ("parameters", "input_schema", "parametersJsonSchema", "inputSchema")
    return dig(spec, ("inputSchema", "json")) or next((spec[key] for key in keys if key in spec), None)
