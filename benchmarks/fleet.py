"""Scans and repairs a fleet of LangGraph threads in a throw-away PostgreSQL server, which counts the queries.

python benchmarks/fleet.py [--threads N] [--wedged N]
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.helpers.postgres import running_server  # noqa: E402
from tests.hosts.frameworks.stores import PostgresCheckpoints, ai, human, objects, tool  # noqa: E402

MOST_MEGABYTES = 150
REJECTION = "BadRequestError('Error code: 400 - tool_calls must be followed by tool messages')"
BLOBS_READ = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'checkpoint_blobs'"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """Of the largest process."""
    queries: int
    blobs_read: int


def fill(connection: Any, threads: int, wedged: int) -> None:
    """A sound thread has two turns in 3 checkpoints. A wedged one was then killed in a tool, and failed 3 times."""
    saver, text = PostgresCheckpoints(connection), "Words of an ordinary length. " * 8
    first = [human("Where is my order?"), ai("Looking", "a"), tool("a", text), ai(text)]
    second = [human("And the other one?"), ai("Looking again", "b"), tool("b", f"More. {text}"), ai(f"Done. {text}")]
    for thread in ("sound", "wedged"):
        for history in (first, first + second[:1], first + second):
            saver.add({"messages": objects(*history), "__pregel_tasks": []}, thread, {"customer": "acme"})
    history = [*first, *second, human("Cancel it."), ai("Cancelling", "c")]
    saver.add({"messages": objects(*history)}, "wedged", {"customer": "acme"})
    for attempt in range(3):
        history.append(human("Hello" + "?" * (attempt + 1)))
        saver.add({"messages": objects(*history)}, "wedged", {"customer": "acme"})
        saver.write(REJECTION, "__error__", "wedged")
    saver.copy("sound", f"SELECT md5(n::text) FROM generate_series({wedged + 2}, {threads}) n")
    saver.copy("wedged", f"SELECT md5(n::text) FROM generate_series(2, {wedged}) n")
    connection.execute("VACUUM ANALYZE")


class Fleet:
    def __init__(self, server: Any, database: str, home: str) -> None:
        self.server, self.database, self.home = server, database, home
        # Only convdoctor's role is logged, so the log counts its queries alone.
        server.run(database, "CREATE ROLE doctor SUPERUSER LOGIN PASSWORD 'doctor'")
        server.run(database, "ALTER ROLE doctor SET log_statement = 'all'")
        server.run(database, "ALTER ROLE doctor SET log_parameter_max_length = 0")

    def _counts(self) -> tuple[int, int]:
        time.sleep(1.1)  # the server publishes its statistics once a second
        with Path(self.server.folder, "log").open("rb") as log:
            queries = sum(bool(re.search(rb"LOG:  (statement|execute)", line)) for line in log)
        return queries, self.server.run(self.database, BLOBS_READ)[0][0]

    def measure(self, *words: str, status: int) -> Cost:
        url = self.server.url(self.database, "doctor", "doctor")
        command = [sys.executable, "-m", "convdoctor", words[0], url, *words[1:]]
        before, start = self._counts(), time.perf_counter()
        environment = {"HOME": self.home, "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8"}
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
            _, result, usage = os.wait4(process.pid, 0)
        seconds, after = time.perf_counter() - start, self._counts()
        if os.waitstatus_to_exitcode(result) != status:
            sys.exit(f"{words[0]} exited with {os.waitstatus_to_exitcode(result)}, not {status}")
        cpu = usage.ru_utime + usage.ru_stime
        return Cost(seconds, cpu, usage.ru_maxrss / 1024, after[0] - before[0], after[1] - before[1])

    @contextmanager
    def live_writer(self) -> Iterator[list[float]]:
        """Another thread takes a step every 20 ms. Yields how long each step's writes took."""
        waits: list[float] = []
        stop = threading.Event()

        def write() -> None:
            with self.server.connect(self.database) as connection:
                saver, thread = PostgresCheckpoints(connection), f"live-{time.time()}"
                while not stop.wait(0.02):
                    start = time.perf_counter()
                    saver.add({"messages": objects(human("Question"), ai("Answer"))}, thread)
                    saver.write([], thread=thread)
                    waits.append(time.perf_counter() - start)

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield waits
        finally:
            stop.set()
            writer.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--wedged", type=int, default=100)
    asked = parser.parse_args()
    with running_server() as server, tempfile.TemporaryDirectory() as home:
        database = server.create("SELECT")
        with server.connect(database) as connection:
            fill(connection, asked.threads, asked.wedged)
        fleet = Fleet(server, database, home)
        costs = {"scan": fleet.measure("scan", status=1)}
        with fleet.live_writer() as waits:
            costs["repair"] = fleet.measure("repair", "--yes", status=0)
        costs["undo"] = fleet.measure("undo", "--yes", status=0)
    print(f"\n{asked.threads:,} threads, {asked.wedged} wedged")
    print(f"{'':8}{'seconds':>9}{'CPU':>8}{'MB':>6}{'queries':>9}{'blobs read':>12}")
    for name, cost in costs.items():
        print("{:8}{:9.1f}{:8.1f}{:6.0f}{:9,}{:12,}".format(name, *cost))
    median = sorted(waits)[len(waits) // 2]
    print(f"{len(waits):,} steps of a live writer: median {median * 1000:.1f} ms, longest {max(waits) * 1000:.0f} ms")
    scan, repair = costs["scan"], costs["repair"]
    targets = {
        f"the scan stays under {MOST_MEGABYTES} MB": scan.megabytes < MOST_MEGABYTES,
        "no query for each sound thread": scan.queries < asked.threads / 10 + 15 * asked.wedged,
        "no second pass over the rest": repair.blobs_read < scan.blobs_read + asked.threads / 2 + 100 * asked.wedged,
    }
    for target, is_met in targets.items():
        print(f"{'met' if is_met else 'MISSED':8}{target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
