import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from convdoctor.hostkit.host import Host
from convdoctor.hosts import host_class
from convdoctor.output.json_format import as_json
from convdoctor.output.lines import PATH, Line, print_lines
from convdoctor.programs import GENERAL_PROGRAMS, PROGRAMS
from convdoctor.reading import plugins
from convdoctor.reading.discovery import default_locations
from convdoctor.support.phrases import from_home


def command(format: Annotated[Literal["text", "json"], typer.Option(help="How to print the list.")] = "text") -> None:
    """List the programs whose stores can be read.

    These programs are called hosts. The list includes plug-ins, and shows where each host keeps its conversations.

    \b
    Examples:
      convdoctor hosts
      convdoctor hosts --format json
    """
    known = [*default_locations(), *((host_class(program.name), []) for program in GENERAL_PROGRAMS)]
    hosts = [_described(host.name, _medium(host), locations) for host, locations in known]
    failed = [plugin for plugin in map(plugins.load, plugins.entry_points()) if not plugin.host]
    hosts += [
        _described(plugin.name, None, []) | {"plugin": plugin.package, "error": plugin.problem} for plugin in failed
    ]
    if format == "json":
        sys.stdout.write(as_json({"hosts": hosts}))
    else:
        print_lines(line for host in hosts for line in _lines(host))


def _medium(host: type[Host]) -> str:
    program = PROGRAMS.get(host.name)
    return "file or database" if program and program.files and program.tables else host.medium


def _described(name: str, medium: str | None, locations: list[Path]) -> dict[str, Any]:
    places = [{"path": str(path), "exists": os.path.exists(path)} for path in dict.fromkeys(locations)]
    plugin = None if name in PROGRAMS else plugins.load(name).package
    found = any(place["exists"] for place in places)
    return {"name": name, "medium": medium, "plugin": plugin, "found": found, "locations": places, "error": None}


def _lines(host: dict[str, Any]) -> Iterator[Line]:
    name = (f"{host['name']:<20}", "bold")
    origin = (f"  (plug-in {host['plugin']})" if host["plugin"] else "", "dim")
    if host["error"]:
        yield [name, (host["error"], "red"), origin]
    elif not host["locations"]:
        yield [name, (f"any {host['medium']} that you name", "dim"), origin]
    for number, place in enumerate(host["locations"]):
        state = ("  found", "bold green") if place["exists"] else ("  not there", "dim")
        yield [" " * 20 if number else name, (from_home(place["path"]), PATH), state, "" if number else origin]
