"""One-node edits in the REPL, each with its diff and check: `edits.py MODEL`.

It uses only what every release has, so PYTHONPATH can point it at an earlier one.
"""

from __future__ import annotations

import contextlib
import gc
import io
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable

from textir.cli.main import GC_THRESHOLDS
from textir.repl.console import Console
from textir.repl.runner import run_command
from textir.repl.session import Session

REPEATS = 7


def timed(session: Session, command: str) -> float:
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        started = time.process_time()
        run_command(session, command)
        seconds = time.process_time() - started
    assert "no change" not in shown.getvalue(), command
    return seconds


def main(path: str) -> None:
    gc.set_threshold(*GC_THRESHOLDS)  # as the command line does
    session = Session(Console(), batch=True)
    opening = timed(session, f"open {path}")

    def spread(*operators: str) -> list[str]:
        names = [node.outputs[0].name for node in session.graph.nodes if node.op in operators]
        return names[:: max(len(names) // (2 * REPEATS + 2), 1)]

    with_attribute, floats = spread("LeakyRelu", "Shape"), spread("Tanh", "Sigmoid")
    settings = {"LeakyRelu": "alpha=0.5", "Shape": "start=-9"}
    producers = {node.outputs[0].name: node.op for node in session.graph.nodes}
    edits: dict[str, Callable[[int], str]] = {
        "set": lambda i: f'set "{with_attribute[i]}" {settings[producers[with_attribute[i]]]}',
        "typed node": lambda i: f'"{floats[i]}" = Abs ("{floats[i]}")',
        "rename": lambda i: f'rename "{floats[i]}" renamed_{i}',
    }
    first = timed(session, edits["set"](REPEATS + 1))
    print(f"{path}: open {opening:.2f} s, the first edit {first:.2f} s")
    for title, edit in edits.items():
        seconds = statistics.median(timed(session, edit(i)) for i in range(REPEATS))
        tracemalloc.start()
        timed(session, edit(REPEATS))
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        print(f"  {title}: {seconds * 1000:.1f} ms, {kept / 1000:,.0f} kB kept")
    undo = statistics.median(timed(session, "undo") for _ in range(REPEATS))
    print(f"  undo: {undo * 1000:.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
