"""Make the README's pictures from the real program: `python docs/make_pictures.py`."""

from __future__ import annotations

import os
import subprocess
import sys
from html import escape
from itertools import groupby
from pathlib import Path

import pexpect
import pyte

DOCS = Path(__file__).resolve().parent
SAMPLES = DOCS.parent / "samples"
COMMANDS = ("cleanup", "set probabilities axis=1", "merge decision.onnxtxt probabilities=scores")
COLUMNS, ROWS, CELL_WIDTH, CELL_HEIGHT = 84, 60, 8.4, 18
PALETTE = {
    "default": "d0d7de",
    "blue": "79c0ff",
    "cyan": "76d4d9",
    "magenta": "d2a8ff",
    "brown": "e3b341",
    "green": "7ee787",
}


def record() -> pyte.Screen:
    screen = pyte.Screen(COLUMNS, ROWS)
    stream = pyte.ByteStream(screen)
    repl = pexpect.spawn(
        sys.executable,
        ["-m", "textir", "classifier.onnxtxt"],
        cwd=str(SAMPLES),
        dimensions=(ROWS, COLUMNS),
        env=os.environ | {"TERM": "xterm-256color", "XDG_STATE_HOME": os.devnull},
    )
    screen.write_process_input = repl.send
    for command in (*COMMANDS, None):
        while screen.display[screen.cursor.y].strip() != "textir>":
            stream.feed(repl.read_nonblocking(65536, 60))
        row = screen.cursor.y
        if command:
            repl.send(f"{command}\r")
        while command and screen.cursor.y <= row:
            stream.feed(repl.read_nonblocking(65536, 60))
    repl.close(force=True)
    return screen


def as_svg(screen: pyte.Screen) -> str:
    width, height = COLUMNS * CELL_WIDTH + 24, (screen.cursor.y + 1) * CELL_HEIGHT + 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">',
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
    ]
    for row in range(screen.cursor.y + 1):
        x, y = 12.0, 10 + row * CELL_HEIGHT
        cells = (screen.buffer[row][column] for column in range(COLUMNS))
        for (ink, paper, bold), run in groupby(cells, lambda cell: (cell.fg, cell.bg, cell.bold)):
            text = "".join(cell.data for cell in run)
            size = len(text) * CELL_WIDTH
            if paper != "default":
                box = f'x="{x:.1f}" y="{y}" width="{size + 0.5:.1f}" height="{CELL_HEIGHT}"'
                parts.append(f'<rect {box} fill="#{paper}"/>')
            if text.strip():
                style = f'fill="#{PALETTE.get(ink, ink)}"' + ' font-weight="bold"' * bold
                place = f'x="{x:.1f}" y="{y + 14}" textLength="{size:.1f}"'
                parts.append(f'<text {place} {style} xml:space="preserve">{escape(text)}</text>')
            x += size
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    (DOCS / "repl.svg").write_text(as_svg(record()), "utf-8")
    drawing = ["draw", SAMPLES / "square_root.onnxtxt", "-o", DOCS / "drawing.svg"]
    subprocess.run([sys.executable, "-m", "textir", *drawing], check=True)
