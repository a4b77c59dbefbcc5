"""The command line. Each command parses its options, calls the library and prints the result."""

import gc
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
