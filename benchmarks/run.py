"""Measures whole-process CPU time and peak memory beside a floor taken in the same run.

python benchmarks/run.py [--keep FOLDER] [--repeat N] [WORD…]
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import inputs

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


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Row(NamedTuple):
    work: str
    beside: str
    target: float | None
    measure: Callable[[], tuple[Cost, Cost]]


@contextmanager
def postgres_with(sqlite_file: Path) -> Iterator[str]:
    """The URL of a throw-away server that holds the same table."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.helpers.postgres import running_server

    with running_server() as server:
        url = server.url(server.create("SELECT"))
        with ProcessPoolExecutor(1) as pool:
            pool.submit(inputs.copy_to_postgres, sqlite_file, url).result()
        yield url


class Bench:
    def __init__(self, folder: Path, repeat: int) -> None:
        self.folder, self.repeat = folder, repeat

    def made(self, name: str, generate: Callable[..., None], *arguments: Any, **keywords: Any) -> Path:
        """Made in another process: a child's peak memory counts its parent's."""
        path = self.folder / name
        if not path.exists():
            with ProcessPoolExecutor(1) as pool:
                pool.submit(generate, path, *arguments, **keywords).result()
        return path

    def once(
        self, words: Sequence[object], status: int = 0, cores: int | None = None, stdin: Path = Path(os.devnull)
    ) -> Cost:
        """CPU time, or when `cores` is given, wall time on that many."""
        with tempfile.TemporaryDirectory(dir=self.folder) as home, stdin.open() as given:
            environment = {"HOME": home, "PYTHONPATH": str(Path(__file__).parents[1]), "LANG": "C.UTF-8"}
            pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores]) if cores else None
            started, null = time.perf_counter(), subprocess.DEVNULL
            command = [sys.executable, *map(str, words)]
            process = subprocess.Popen(command, stdin=given, stdout=null, env=environment, cwd=home, preexec_fn=pin)
            _, ending, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started if cores else usage.ru_utime + usage.ru_stime
        process.returncode = os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            sys.exit(f"{command} exited {process.returncode}, not {status}")
        return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / inputs.MB)

    def best(self, ours: Callable[[], Cost], floor: Callable[[], Cost]) -> tuple[Cost, Cost]:
        """Turn about, so that a busy spell on the machine falls on both."""
        costs = [(ours(), floor()) for _ in range(self.repeat)]
        return min(cost for cost, _ in costs), min(cost for _, cost in costs)

    def scan(self, path: Path | str, *options: str, status: int = 0, cores: int | None = None) -> Callable[[], Cost]:
        return partial(self.once, ["-m", "convdoctor", "scan", path, *options], status, cores)

    def repair(self, path: Path) -> Callable[[], Cost]:
        def on_a_copy() -> Cost:
            copy = Path(shutil.copy(path, self.folder / f"copy{path.suffix}"))
            try:
                return self.once(["-m", "convdoctor", "repair", "--backup", copy])
            finally:
                copy.unlink()

        return on_a_copy

    def script(self, code: str, *arguments: Path) -> Callable[[], Cost]:
        return partial(self.once, ["-c", code, *arguments])

    def transcript(self, megabytes: int, **kind: bool) -> tuple[Cost, Cost]:
        name = "-".join([str(megabytes), *(f"{key}={value}" for key, value in kind.items())])
        path = self.made(f"{name}.jsonl", inputs.transcript, megabytes, **kind)
        return self.best(self.repair(path) if kind.get("fault") else self.scan(path), self.script(LINES_FLOOR, path))

    def table(self, by_id: bool) -> tuple[Cost, Cost]:
        path = self.made("million.db", inputs.message_table, 10_000, 100)
        if by_id:
            return self.best(self.scan(path, "--conversation", "thread-5000"), self.scan(path))
        return self.best(self.scan(path), self.script(CURSOR_FLOOR, path))

    def layout(self, name: str) -> tuple[Cost, Cost]:
        path = self.made("200000.db", inputs.message_table, 2000, 100)
        layout = self.folder / "layout.toml"
        layout.write_text(f'table = "messages"\nconversation = "session_id"\n[message]\n{LAYOUTS[name]}')
        return self.best(self.scan(path, "--layout", str(layout)), self.scan(path))

    def table_on_cores(self) -> tuple[Cost, Cost]:
        path = self.made("million.db", inputs.message_table, 10_000, 100)
        return self.best(self.scan(path, cores=2), self.scan(path, cores=1))

    def postgres_table(self) -> tuple[Cost, Cost]:
        """The server's own time is not counted on either side."""
        path = self.made("million.db", inputs.message_table, 10_000, 100)
        with postgres_with(path) as url:
            return self.best(self.scan(url), self.script(SERVER_CURSOR_FLOOR, url))

    def export(self, layout: str) -> tuple[Cost, Cost]:
        path = self.made(f"export-{layout}", inputs.export, layout, 100_000)
        lines = self.made("export-lines", inputs.export, "lines", 100_000)
        return self.scan(path)(), self.script(LINES_FLOOR, lines)()

    def in_memory(self, function: str) -> tuple[Cost, Cost]:
        path = self.made("request.json", inputs.request)
        work = (f"convdoctor.{function}(request)", "json.dumps(json.loads(text))")
        return self.best(*(self.script(f"{IN_MEMORY}for _ in range(300): {code}", path) for code in work))

    def segment(self) -> tuple[Cost, Cost]:
        path = self.made(f"conversations/2Bench7/{1:020}.sexp", inputs.segment, 50)
        return self.best(self.scan(path), self.script(SEXPDATA, path))

    def folder_of_transcripts(self) -> tuple[Cost, Cost]:
        path = self.made("transcripts", inputs.transcripts, 2000)
        return self.best(self.scan(path, cores=2), self.scan(path, cores=1))

    def small_file(self) -> tuple[Cost, Cost]:
        path = self.made("small.jsonl", inputs.message_log, 20, 0)
        return min(self.best(self.scan(path), self.script(EMPTY_TYPER)) for _ in range(5))

    def hook(self) -> tuple[Cost, Cost]:
        """The hook that runs at every prompt, after a turn that did not fail."""
        transcript = self.made("100-.jsonl", inputs.transcript, 100)
        event = self.folder / "event.json"
        event.write_text(json.dumps({"hook_event_name": "UserPromptSubmit", "transcript_path": str(transcript)}))
        ours = partial(self.once, ["-P", "-m", "convdoctor", "hook", "claude-code"], stdin=event)
        return min(self.best(ours, self.script("pass")) for _ in range(5))

    def growth(self, job: str, generate: Callable[..., None], small: tuple[int, ...], large: tuple[int, ...]) -> Any:
        paths = [self.made(f"{generate.__name__}{sizes}", generate, *sizes) for sizes in (large, small)]
        return self.best(*(self.repair(path) if job == "repair" else self.scan(path, status=1) for path in paths))

    def rows(self) -> Iterator[Row]:
        floor = "the floor"
        yield Row("100 MB transcript, compacted", floor, 1, partial(self.transcript, 100))
        yield Row("100 MB, never compacted", floor, 2, partial(self.transcript, 100, compacted=False))
        small_records = partial(self.transcript, 100, compacted=False, small=True)
        yield Row("100 MB, never compacted, small records", floor, 3, small_records)
        yield Row("1 GB, compacted", floor, 0.5, partial(self.transcript, 1000))
        yield Row("Repairing one record of 100 MB", floor, 4, partial(self.transcript, 100, fault=True))
        yield Row("SQLite, 1,000,000 messages", "a bare cursor", 4, partial(self.table, by_id=False))
        yield Row("The same on two cores (wall time)", "one core", 0.63, self.table_on_cores)
        for name in LAYOUTS:
            yield Row(f"200,000 rows through a layout, {name}", "the table reader", 2, partial(self.layout, name))
        for layout, words in (("lines", "a message a line"), ("array", "one JSON array"), ("gzip", "gzipped")):
            yield Row(f"1 GB of 100,000 conversations, {words}", floor, None, partial(self.export, layout))
        for function, target in (("check", 1.25), ("heal", 1.5)):
            work = f"`{function}` on a sound 1 MB request, 300 times"
            yield Row(work, "`json.loads` and `json.dumps`", target, partial(self.in_memory, function))
        yield Row("One conversation of those, by id", "the whole scan", 0.1, partial(self.table, by_id=True))
        yield Row("50 MB Autolith segment", "sexpdata", 0.33, self.segment)
        if hasattr(os, "sched_setaffinity") and len(os.sched_getaffinity(0)) > 1:
            yield Row("2,000 transcripts on two cores (wall time)", "one core", 0.63, self.folder_of_transcripts)
        yield Row("The hook of a prompt, with a 100 MB transcript", "a bare Python", 3, self.hook)
        yield Row("A small file", "an empty typer command", 1.5, self.small_file)
        for job in ("scan", "repair"):
            for grown, generate, small, large in (
                ("records", inputs.message_log, (20_000, 1), (200_000, 1)),
                ("findings", inputs.message_log, (4000, 1000), (40_000, 10_000)),
                ("wedged conversations", inputs.message_table, (300, 20, 1), (3000, 20, 1)),
            ):
                yield Row(
                    f"`{job}`, ten times the {grown}", "a tenth", 12, partial(self.growth, job, generate, small, large)
                )
        # Last, since what it imports would count towards the peak memory of every later child.
        yield Row("PostgreSQL, 1,000,000 messages", "a server-side cursor", 4, self.postgres_table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows that have one of these words")
    parser.add_argument("--keep", type=Path, help="keep the inputs (5 GB) in this folder for the next run")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        print("| Work | Seconds | Beside | Ratio | Target | Peak MB |\n|---|--:|---|--:|--:|--:|")
        for row in Bench(folder, options.repeat).rows():
            if not options.words or any(word in row.work for word in options.words):
                ours, floor = row.measure()
                cells = f"{ours.seconds:.2f} | {row.beside}, {floor.seconds:.2f} s | {ours.seconds / floor.seconds:.2f}"
                print(f"| {row.work} | {cells} | {row.target or ''} | {ours.megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
