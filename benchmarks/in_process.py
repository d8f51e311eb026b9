"""The timings that start-up would hide: parsing, and one keystroke in an editor."""

from __future__ import annotations

import contextlib
import gc
import io
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

import textir
from textir.cli.main import GC_THRESHOLDS
from textir.lsp.buffer import Buffer


def best(action: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        with contextlib.redirect_stdout(io.StringIO()):
            started = time.process_time()
            kept = action()
            times.append(time.process_time() - started)
        del kept
    return min(times)


def main(path: Path) -> None:
    text = path.read_text("utf-8")
    # Without its first line, the text's weights are mere references, as they are to ONNX.
    bare = text.partition("\n")[2]
    parse, theirs = (
        best(lambda: textir.parse(bare)),
        best(lambda: onnx.parser.parse_model(bare), 20),
    )
    print(f"parse: {parse:.3f} s against {theirs:.4f} s: {parse / theirs:.0f}× slower")

    gc.set_threshold(*GC_THRESHOLDS)  # as the command line does
    buffer, middle = Buffer(path, text), text.index(" = Conv ", len(text) // 2)
    buffer.quick_diagnostics()
    place = text.index('("', middle) + 1
    for kind, typed in (("name", '"nowhere", '), ("syntax", "$")):
        versions = itertools.cycle(text[:place] + typed * count + text[place:] for count in (1, 2))

        def keystroke(versions: Iterator[str] = versions) -> None:
            buffer.change(next(versions))
            assert buffer.quick_diagnostics()

        seconds = best(keystroke)
        print(f"{kind} diagnostic: {seconds:.3f} s ({seconds / parse:.2f} of a parse)")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
