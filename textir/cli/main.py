"""The `textir` command. Exit 0: fine; 1: differences or problems found; 2: an error."""

from __future__ import annotations

import atexit
import gc
import os
import sys

import click

from textir.cli import editing, models, reviewing, versioning
from textir.cli.group import cli
from textir.cli.streams import set_up_streams

del editing, models, reviewing, versioning  # imported for the commands that they register

#: A graph is very many small objects that live long; frequent collections only rescan them.
GC_THRESHOLDS = (100_000, 20, 20)


def main() -> None:
    # Nothing here multiplies matrices, and the threads cost time and memory at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*GC_THRESHOLDS)
    output = set_up_streams()
    atexit.register(gc.freeze)  # or Python would take a large graph apart just to exit
    status = _run()
    sys.exit(2 if output and output.failed else status)


def _run() -> int:
    """Return the exit code. Any failure becomes a message, not a traceback."""
    try:
        # On Windows click would expand each argument, and a NAME such as `*` would become files.
        status = cli.main(prog_name="textir", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        return 130
    except Exception as error:
        from textir.repl.console import Console, explain

        Console().complain(explain(error))
        return 2
    return status if isinstance(status, int) else 0
