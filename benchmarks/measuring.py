"""Running one process of a benchmark, with the package of this checkout or of another commit."""

from __future__ import annotations

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[1]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Job(NamedTuple):
    words: Sequence[object]
    """The arguments of Python."""
    status: int = 0
    cores: int | None = None
    """If it is given, the cost is the wall time on that many cores. Otherwise it is the CPU time of all processes."""
    stdin: Path = Path(os.devnull)
    home: Path | None = None
    """A home folder with agents' stores. The job runs in its folder `project`."""
    on_copy_of: Path | None = None
    """A store that the job changes. The path of a fresh copy is added to `words`."""
    is_second_run: bool = False
    """The job is run once before it is measured, with the same cache."""


class Failed(Exception):
    """The job ended with another exit status than it should."""


def package_of(commit: str | None, folder: Path) -> Path:
    """Return a folder that holds the compiled package of a commit, or of this checkout."""
    tree = CHECKOUT
    if commit:
        tree = Path(tempfile.mkdtemp(dir=folder))
        archive = subprocess.run(
            ["git", "archive", commit, "convdoctor"], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True
        )
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    compileall.compile_dir(tree / "convdoctor", quiet=1)
    return tree


def cost_of(job: Job, package: Path, folder: Path) -> Cost:
    """Run the job with an empty cache and an empty journal."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [sys.executable, *map(str, job.words)]
        if job.on_copy_of:
            command.append(shutil.copy(job.on_copy_of, scratch))
        environment = {
            "HOME": str(job.home or scratch),
            "XDG_CACHE_HOME": os.path.join(scratch, "cache"),
            "XDG_STATE_HOME": os.path.join(scratch, "state"),
            "PYTHONPATH": str(package),
            "LANG": "C.UTF-8",
        }
        run = partial(_run, job, command, environment, job.home / "project" if job.home else Path(scratch))
        if job.is_second_run:
            run()
        return run()


def _run(job: Job, command: list[str], environment: dict[str, str], folder: Path) -> Cost:
    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[: job.cores]) if job.cores else None
    null = subprocess.DEVNULL
    with job.stdin.open() as given:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=given, stdout=null, stderr=null, env=environment, cwd=folder, preexec_fn=pin
        )
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started if job.cores else usage.ru_utime + usage.ru_stime
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != job.status:
        raise Failed(f"{command} exited with {process.returncode}, and not with {job.status}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 10**6)
