"""Measures whole-process CPU time and peak memory beside a floor taken in the same run.

python benchmarks/run.py [--against COMMIT]… [--keep FOLDER] [--repeat N] [WORD…]
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import inputs
from measuring import CHECKOUT, Cost, Failed, Job, cost_of, package_of

LINES_FLOOR = "import orjson, sys\nfor line in open(sys.argv[1], 'rb'): orjson.loads(line)"
CURSOR_FLOOR = (
    "import orjson, sqlite3, sys\n"
    "for row in sqlite3.connect(sys.argv[1]).execute('SELECT * FROM messages'): orjson.loads(row[2])"
)
SEXPDATA = "import sexpdata, sys\nsexpdata.parse(open(sys.argv[1], encoding='utf-8').read(), nil=None, true=None)"
SERVER_CURSOR_FLOOR = (
    "import orjson, psycopg, sys\n"
    "with psycopg.connect(sys.argv[1]) as connection, connection.cursor('all') as cursor:\n"
    "    cursor.itersize = 2000\n"
    "    for row in cursor.execute('SELECT * FROM messages'): orjson.loads(row[2])"
)
FILES_FLOOR = (
    "import orjson, pathlib, sys\nfor f in pathlib.Path(sys.argv[1]).rglob('*.json'): orjson.loads(f.read_bytes())"
)
YAML_FLOOR = "import sys, yaml\nyaml.load(open(sys.argv[1], 'rb'), yaml.CSafeLoader)"
IN_MEMORY = "import convdoctor, json, sys\nrequest = json.loads(text := open(sys.argv[1], 'rb').read())\n"
"""What follows it runs 300 times, so that starting counts for little."""
EMPTY_TYPER = "import typer\ntyper.run(lambda: None)"
LAYOUTS = {
    "whole messages": 'json = "message"',
    "a path for each piece": """
        role = "$.message.role"
        text = "$.message.content"
        tool_call_id = "$.message.tool_call_id"
        [message.calls]
        each = "$.message.tool_calls[*]"
        id = "id"
        name = "$.function.name"
        arguments = "$.function.arguments"
    """,
}


Pair = tuple[Job, Job]
"""Our work, and the floor that it is compared with."""

_QUICK_SECONDS = 0.5
_SLOW_SECONDS = 15


class Row(NamedTuple):
    work: str
    beside: str
    target: float | None
    jobs: Callable[[], Pair]
    """It makes the inputs, so it is called only for the rows that are measured."""


def convdoctor(*words: object, **how: Any) -> Job:
    return Job(["-m", "convdoctor", *words], **how)


def repair(path: Path) -> Job:
    return convdoctor("repair", "--backup", on_copy_of=path)


def script(code: str, *arguments: object) -> Job:
    return Job(["-c", code, *arguments])


class Bench:
    def __init__(self, folder: Path, servers: ExitStack) -> None:
        self.folder = folder
        self.servers = servers

    def made(self, name: str, generate: Callable[..., None], *arguments: Any, **keywords: Any) -> Path:
        """Generate an input in another process, because a child's peak memory counts its parent's."""
        path = self.folder / name
        if not path.exists():
            with ProcessPoolExecutor(1) as pool:
                pool.submit(generate, path, *arguments, **keywords).result()
        return path

    def in_home(self, *words: str) -> Job:
        return convdoctor(*words, status=0 if words == ("list",) else 1, home=self.made("home", inputs.home, 1000))

    def finding_the_failing_one(self, *words: str) -> Pair:
        return self.in_home(*words), script(EMPTY_TYPER)

    def second_run(self, command: str) -> Pair:
        return self.in_home(command)._replace(is_second_run=True), self.in_home(command)

    def transcript(self, megabytes: int, **kind: bool) -> Pair:
        name = "-".join([str(megabytes), *(f"{key}={value}" for key, value in kind.items())])
        path = self.made(f"{name}.jsonl", inputs.transcript, megabytes, **kind)
        return repair(path) if kind.get("fault") else convdoctor("scan", path), script(LINES_FLOOR, path)

    @property
    def million_rows(self) -> Path:
        return self.made("million.db", inputs.message_table, 10_000, 100)

    def table(self) -> Pair:
        path = self.million_rows
        return convdoctor("scan", path, cores=1), script(CURSOR_FLOOR, path)._replace(cores=1)

    def one_of_table(self) -> Pair:
        path = self.million_rows
        return convdoctor("scan", path, "--conversation", "thread-5000"), convdoctor("scan", path)

    def layout(self, name: str) -> Pair:
        path = self.made("200000.db", inputs.message_table, 2000, 100)
        layout = self.folder / "layout.toml"
        layout.write_text(f'table = "messages"\nconversation = "session_id"\n[message]\n{LAYOUTS[name]}')
        return convdoctor("scan", path, "--layout", layout), convdoctor("scan", path)

    def on_two_cores(self, path: Callable[[], Path]) -> Pair:
        return convdoctor("scan", path(), cores=2), convdoctor("scan", path(), cores=1)

    def postgres_table(self) -> Pair:
        """The server's own time is not counted on either side."""
        sys.path.insert(0, str(CHECKOUT))
        from tests.helpers.postgres import running_server

        server = self.servers.enter_context(running_server())
        url = server.url(server.create("SELECT"))
        with ProcessPoolExecutor(1) as pool:
            pool.submit(inputs.copy_to_postgres, self.million_rows, url).result()
        return convdoctor("scan", url), script(SERVER_CURSOR_FLOOR, url)

    def export(self, layout: str) -> Pair:
        path = self.made(f"export-{layout}-10000", inputs.export, layout, 10_000)
        lines = self.made("export-lines-10000", inputs.export, "lines", 10_000)
        return convdoctor("scan", path), script(LINES_FLOOR, lines)

    def in_memory(self, function: str) -> Pair:
        path = self.made("request.json", inputs.request)
        repeated = f"{IN_MEMORY}for _ in range(300): "
        ours = script(f"{repeated}convdoctor.{function}(request)", path)
        return ours, script(f"{repeated}json.dumps(json.loads(text))", path)

    def segment(self) -> Pair:
        path = self.made(f"conversations/2Bench7/{1:020}.sexp", inputs.segment, 50)
        return convdoctor("scan", path), script(SEXPDATA, path)

    def small_file(self, *options: str) -> Pair:
        return convdoctor("scan", self.made("small.jsonl", inputs.message_log, 20, 0), *options), script(EMPTY_TYPER)

    def strands(self) -> Pair:
        path = self.made("strands", inputs.strands_session, 4000)
        return convdoctor("scan", path), script(FILES_FLOOR, path)

    def cassette(self) -> Pair:
        path = self.made("cassette.yaml", inputs.cassette, 1000)
        return convdoctor("scan", path), script(YAML_FLOOR, path)

    def hook(self) -> Pair:
        """The hook that runs at every prompt, after a turn that did not fail."""
        transcript = self.made("100.jsonl", inputs.transcript, 100)
        event = self.folder / "event.json"
        event.write_text(json.dumps({"hook_event_name": "UserPromptSubmit", "transcript_path": str(transcript)}))
        return Job(["-P", "-m", "convdoctor", "hook", "claude-code"], stdin=event), script("pass")

    def growth(self, job: str, generate: Callable[..., None], small: tuple[int, ...], large: tuple[int, ...]) -> Pair:
        paths = [self.made(f"{generate.__name__}{sizes}", generate, *sizes) for sizes in (large, small)]
        more, less = (repair(path) if job == "repair" else convdoctor("scan", path, status=1) for path in paths)
        return more, less

    def rows(self) -> Iterator[Row]:
        yield from self._rows_of_agents()
        yield from self._rows_of_other_programs()
        for job in ("scan", "repair"):
            for work, generate, small, large in (
                ("200,000 messages in one file", inputs.message_log, (20_000, 1), (200_000, 1)),
                ("20,000 findings", inputs.message_log, (4000, 1000), (40_000, 10_000)),
                ("3,000 wedged conversations", inputs.message_table, (300, 20, 1), (3000, 20, 1)),
            ):
                yield Row(f"`{job}`, {work}", "a tenth", 12, partial(self.growth, job, generate, small, large))
        # Last, since what it imports would count towards the peak memory of every later child.
        yield Row("PostgreSQL, 1,000,000 messages", "a server-side cursor", 4, self.postgres_table)

    def _rows_of_agents(self) -> Iterator[Row]:
        floor, typer = "the floor", "an empty typer command"
        yield Row("`convdoctor`, 1,000 sessions (1 GB) in HOME", typer, 6, self.finding_the_failing_one)
        with_error = partial(self.finding_the_failing_one, "scan", "--error", inputs.REJECTION)
        yield Row("`scan --error` in that HOME", typer, 6, with_error)
        for command in ("scan", "list"):
            yield Row(f"A second `{command}` of that HOME", "the first", 0.1, partial(self.second_run, command))
        yield Row("Claude Code, 100 MB, compacted", floor, 1, partial(self.transcript, 100))
        yield Row("Claude Code, 100 MB, never compacted", floor, 2.5, partial(self.transcript, 100, compacted=False))
        small_records = partial(self.transcript, 100, compacted=False, small=True)
        yield Row("Claude Code, 100 MB, never compacted, small records", floor, 4, small_records)
        yield Row("Claude Code, 1 GB, compacted", floor, 0.5, partial(self.transcript, 1000))
        yield Row("Claude Code, repairing one record of 100 MB", floor, 4, partial(self.transcript, 100, fault=True))
        transcripts = partial(self.on_two_cores, partial(self.made, "transcripts", inputs.transcripts, 2000))
        yield Row("Claude Code, 2,000 transcripts on two cores (wall time)", "one core", 0.63, transcripts)
        yield Row("The hook of a prompt, with a 100 MB transcript", "a bare Python", 3, self.hook)
        yield Row("50 MB Autolith segment", "sexpdata", 0.33, self.segment)

    def _rows_of_other_programs(self) -> Iterator[Row]:
        yield Row("A small file", "an empty typer command", 1.6, self.small_file)
        as_json = partial(self.small_file, "--format", "json")
        yield Row("A small file, with `--format json`", "an empty typer command", 1.6, as_json)
        yield Row("Strands, 4,000 files", "reading them", 4, self.strands)
        yield Row("A cassette of 1,000 requests (7 MB)", "`yaml.load`", 4, self.cassette)
        yield Row("SQLite, 1,000,000 messages, on one core", "a bare cursor", 4, self.table)
        on_two_cores = partial(self.on_two_cores, lambda: self.million_rows)
        yield Row("That table on two cores (wall time)", "one core", 0.63, on_two_cores)
        yield Row("One conversation of that table, by id", "the whole scan", 0.1, self.one_of_table)
        for name in LAYOUTS:
            yield Row(f"200,000 rows through a layout, {name}", "the table reader", 2, partial(self.layout, name))
        for layout, words in (("lines", "a message a line"), ("array", "one JSON array"), ("gzip", "gzipped")):
            yield Row(f"10,000 threads (100 MB), {words}", "the floor", 10, partial(self.export, layout))
        for function, target in (("check", 1.25), ("heal", 1.5)):
            work = f"`{function}` on a sound 1 MB request, 300 times"
            yield Row(work, "`json.loads` and `json.dumps`", target, partial(self.in_memory, function))


def measure(row: Row, packages: Sequence[Path], folder: Path, repeat: int) -> str:
    """Return the row of the table. The jobs alternate, so that a busy spell on the machine falls on all of them."""
    job, floor_job = row.jobs()
    floors: list[Cost] = []
    ours: list[Cost] = []
    of_commits: list[list[Cost]] = [[] for _ in packages[1:]]
    while len(ours) < _rounds(ours, repeat):
        ours.append(cost_of(job, packages[0], folder))
        floors.append(cost_of(floor_job, packages[0], folder))
        for package, costs in zip(packages[1:], of_commits, strict=True):
            with suppress(Failed):  # That commit does not have the feature.
                if len(costs) < _rounds(costs, len(ours)):
                    costs.append(cost_of(job, package, folder))
    best, floor = min(ours), min(floors)
    cells = [row.work, f"{best.seconds:.2f}", row.beside, f"{best.seconds / floor.seconds:.2f}", f"{row.target or ''}"]
    cells.append(f"{best.megabytes:.0f}")
    cells += [f"{best.seconds / min(costs).seconds:.2f}" if costs else "" for costs in of_commits]
    return f"| {' | '.join(cells)} |"


def _rounds(costs: Sequence[Cost], repeat: int) -> int:
    """Return how often to run a job. A quick one is noisy, so it is run five times as often."""
    if costs and costs[0].seconds < _QUICK_SECONDS:
        return 5 * repeat
    return 1 if costs and costs[0].seconds > _SLOW_SECONDS else repeat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows that have one of these words")
    parser.add_argument("--against", action="append", default=[], metavar="COMMIT", help="also run this commit")
    parser.add_argument("--keep", type=Path, help="keep the inputs (4 GB) in this folder for the next run")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        packages = [package_of(commit, Path(scratch)) for commit in (None, *options.against)]
        against = "".join(f" Ratio to {commit} |" for commit in options.against)
        print(f"| Work | Seconds | Beside | Ratio | Target | Peak MB |{against}")
        print("|---|--:|---|--:|--:|--:|" + "--:|" * len(options.against))
        for row in Bench(folder, servers).rows():
            if not options.words or any(word in row.work for word in options.words):
                print(measure(row, packages, folder, options.repeat), flush=True)


if __name__ == "__main__":
    main()
