"""The lines that several commands print: a finding, a place, a failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convdoctor.errors import ConvdoctorError
from convdoctor.model.findings import Finding
from convdoctor.model.records import Location
from convdoctor.output.lines import PATH, SEVERITY_STYLES, Line, command_line
from convdoctor.support.masking import masked
from convdoctor.support.phrases import from_home, listed

NOT_ALL_READ = "Other conversations were not read. `convdoctor scan` checks them all."


def place_line(location: Location, indent: str) -> Line:
    return [indent, (str(replace(location, file=location.file and from_home(location.file))), PATH)]


def finding_lines(finding: Finding, with_place: bool = True, planned_fix: str | None = None) -> Iterator[Line]:
    yield ["  ", (finding.severity, SEVERITY_STYLES[finding.severity]), " ", (finding.rule, "bold")]
    if with_place:
        yield place_line(finding.location, "    ")
    yield ["    ", finding.message]
    if finding.why_warning:
        yield ["    ", (f"only a {finding.severity}, since {finding.why_warning}", "dim")]
    if finding.fix:
        yield ["    ", (fix_sentence(finding, planned_fix), "green")]


def fix_sentence(finding: Finding, planned_fix: str | None = None) -> str:
    """Only planning shows whether the store takes the finding's own fix, so without a plan nothing is promised."""
    command = "repair" if finding.severity == "error" else "repair --strict"
    return f"{command} would {planned_fix}" if planned_fix else f"{command} would try to {finding.fix}"


def nearly_empty_line(files: Sequence[str]) -> Line:
    names = listed(list(map(from_home, files)), 5)
    return [(f"These JSON files are empty or cut off, and were passed over: {names}", "yellow")]


def path_word(path: str) -> str:
    """Return a path for the shell, with `~` where that needs no quotes."""
    short = from_home(path)
    return short if short != path and command_line([f"x{short[1:]}"]) == f"x{short[1:]}" else command_line([path])


def as_argument(path: str) -> str:
    """Return a path that cannot be taken for an option."""
    return f"./{path}" if path.startswith("-") else path


def failure_lines(error: ConvdoctorError) -> Iterator[Line]:
    """Yield the lines of a failure. Only the advice may have several lines, since the rest can hold stored text."""
    first, *rest = error.next_step.split("\n")
    where = f"{from_home(error.place)}: " if error.place else ""
    yield [("convdoctor: ", "bold red"), f"{where}{masked(error.cause).rstrip('.')}."]
    yield [f"{error.written} {first}".strip()]
    yield from ([line] for line in rest)
