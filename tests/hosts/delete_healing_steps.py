"""Check that deleting any one healing step of any host makes a test fail.

    python -m tests.hosts.delete_healing_steps [HOST...]

A step is an item of a host class's `sending`. A host that heals its own records rather than messages lists its steps in
a tuple or dict named `HEALING_STEPS` in one of its modules. The exit status is 1 if a deletion goes unnoticed.
"""

import importlib
import multiprocessing
import os
import pkgutil
import sys
from typing import NamedTuple

import pytest

import convdoctor.formats
import convdoctor.hosts
from convdoctor.hosts import host_class
from convdoctor.programs import PROGRAMS

HOSTS_OF_FORMATS = {
    "pi": ("pi", "openclaw"),
    "opencode": ("opencode", "kilo-code"),
    "langchain": ("langgraph", "langchain-sql", "langchain-js", "langchain-json"),
}


class Steps(NamedTuple):
    owner: object
    attribute: str
    hosts: tuple


def modules():
    for package in (convdoctor.hosts, convdoctor.formats):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            yield importlib.import_module(found.name)


def hosts_using(module):
    _, package, name, *_ = module.__name__.split(".")
    if package == "formats":
        return HOSTS_OF_FORMATS[name]
    return tuple(host for host, program in PROGRAMS.items() if program.host.split(":")[0].split(".")[0] == name)


def all_steps():
    for module in modules():
        if vars(module).get("HEALING_STEPS"):
            yield Steps(module, "HEALING_STEPS", hosts_using(module))
        for value in vars(module).values():
            if isinstance(value, type) and value.__module__ == module.__name__ and vars(value).get("sending"):
                yield Steps(value, "sending", hosts_using(module))


def name_of(step):
    step = getattr(step, "heal", step)
    return getattr(getattr(step, "func", step), "__name__", str(step))


def run_tests(hosts, *options):
    words = sorted({word for host in hosts for word in (host, host.replace("-", "_"))})
    selection = f"({' or '.join(words)}) and not real and not cut_files"
    return pytest.main(["-q", "-x", "-p", "no:cacheprovider", "tests/hosts", "-k", selection, *options])


def run_without(steps, index):
    """Run in a child process, and exit with pytest's status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    whole = getattr(steps.owner, steps.attribute)
    if index is not None:
        rest = [step for position, step in enumerate(whole) if position != index]
        setattr(steps.owner, steps.attribute, {key: whole[key] for key in rest} if type(whole) is dict else tuple(rest))
    sys.exit(run_tests(steps.hosts))


def status_without(steps, index):
    process = multiprocessing.get_context("fork").Process(target=run_without, args=(steps, index))
    process.start()
    process.join()
    return process.exitcode


def main(hosts):
    for host in hosts:
        host_class(host)  # A mistyped name raises here.
    deleted = unnoticed = 0
    for steps in all_steps():
        if hosts and set(hosts).isdisjoint(steps.hosts):
            continue
        if status_without(steps, None) != pytest.ExitCode.OK:
            sys.exit(f"The tests of {', '.join(steps.hosts)} fail although no step was deleted.")
        for index, step in enumerate(getattr(steps.owner, steps.attribute)):
            is_noticed = status_without(steps, index) == pytest.ExitCode.TESTS_FAILED
            outcome = "a test fails" if is_noticed else "NO TEST FAILS"
            print(f"{steps.owner.__name__}, step {index + 1} ({name_of(step)}): {outcome}", flush=True)
            deleted += 1
            unnoticed += not is_noticed
    print(f"Deleted {deleted} steps, one at a time. {unnoticed} of the deletions went unnoticed.")
    return 1 if unnoticed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
