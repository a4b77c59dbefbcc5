"""The command line. Each command parses its options, calls the library and prints the result."""

import atexit
import gc
import os
import sys


def main() -> None:
    # Importing and reading make millions of objects and hardly a cycle, so collecting often would only cost time.
    gc.set_threshold(1_000_000, 50, 100)
    if sys.argv[1:2] == ["hook"] and len(sys.argv) == 3:
        from convdoctor.hooks import entry

        entry.main(sys.argv[2])
        return
    from convdoctor.cli.program import run

    try:
        run()
    finally:
        gc.freeze()  # nor is a last collection of any use to a process that is ending


def main_and_exit() -> None:
    """Run `main` as a process of its own, and leave without taking every module and object apart."""
    statuses: list[int] = []
    atexit.register(_leave_at_once, statuses)  # It is registered first, so all other clean-ups run before it.
    try:
        main()
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            statuses.append(leaving.code)
        raise


def _leave_at_once(statuses: list[int]) -> None:
    if not statuses:
        return
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError):  # Python's own exit deals with a stream that is closed or full.
        return
    os._exit(statuses[0])
