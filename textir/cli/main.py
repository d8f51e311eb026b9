"""The `textir` command. Exit 0: fine; 1: differences or problems found; 2: an error."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from contextlib import suppress

import click

from textir.cli import editing, models, reviewing
from textir.cli.group import cli

del editing, models, reviewing  # imported for the commands that they register

#: A graph is very many small objects that live long; frequent collections only rescan them.
GC_THRESHOLDS = (100_000, 20, 20)


def main() -> None:
    # Nothing here multiplies matrices, and the threads cost time and memory at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*GC_THRESHOLDS)
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    atexit.register(gc.freeze)  # or Python would take a large graph apart just to exit
    sys.exit(_run())


def _run() -> int:
    """Return the exit code. Any failure becomes a message, not a traceback."""
    try:
        status = cli.main(prog_name="textir", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        return 130
    except (BrokenPipeError, SystemExit) as error:
        # Click turns a closed pipe, as in `| head`, into an exit of its own.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except Exception as error:
        from textir.repl.console import Console, explain

        Console().complain(explain(error))
        return 2
    return status if isinstance(status, int) else 0
