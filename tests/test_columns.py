"""Wide and combining characters, as a terminal emulator lays them out."""

import os
import random
import textwrap
import time
from io import StringIO
from unittest import mock

import pexpect
import pyte
import pytest

import textir
from tests.review.bulk import blocks
from tests.review.test_weights import tuned
from tests.support import cli, write
from textir.grammar.display.terminal import Screen
from textir.repl.console import Console

COLUMNS = 60
WORDS = ["注意力の重み", "ve\u0301rite\u0301a\u0300", "층x\u0302정규화"]


def emulated(output):
    """Return the rows of cells on a screen so wide that an overflow shows, and does not wrap."""
    screen = pyte.Screen(400, output.count("\n") + 2)
    pyte.Stream(screen).feed(output)
    return [[screen.buffer[y][x].data for x in range(400)] for y in range(screen.lines)]


def widest(rows):
    return max(x + 1 for row in rows for x, cell in enumerate(row) if cell != " ")


def in_terminal(*arguments):
    environment = os.environ | {"TERM": "xterm-256color", "PAGER": "", "COLUMNS": str(COLUMNS)}
    output = pexpect.run(
        " ".join(["textir", *arguments]), env=environment, timeout=120, encoding="utf-8"
    )
    assert "error" not in output
    return emulated(output)


def chain(file="m.onnxtxt", last="Relu"):
    a, b, c = WORDS
    write(
        file,
        f"""g (float["{a}",3] "{a * 8}") => (float["{a}",3] "{c}") {{
            ["{b}"] "{b * 9}" = Neg ("{a * 8}")
            ["{a * 2}"] "{c * 7}" = {last} ("{a * 8}")
            ["{c}"] "{c}" = Add ("{b * 9}", "{c * 7}")
        }}""",
    )


def test_boxes_line_up():
    chain()
    rows = in_terminal("draw m.onnxtxt")
    assert widest(rows) <= COLUMNS
    boxes = 0
    for top, row in enumerate(rows):
        for left in (x for x, cell in enumerate(row) if cell == "╭"):
            right = next(x for x in range(left + 1, 400) if row[x] not in ("─", "┴"))
            if rows[top + 1][left : left + 2] != ["│", " "] or row[right] != "╮":
                continue  # the bend of an arrow
            bottom = next(y for y in range(top + 1, len(rows)) if rows[y][left] != "│")
            edge = "".join(rows[y][right] for y in range(top + 1, bottom + 1))
            assert edge == "│" * (bottom - top - 1) + "╯"
            boxes += 1
    assert boxes == 5


def test_info_and_listings_fit():
    chain()
    rows = in_terminal(f"apply m.onnxtxt -c 'info; find; show {WORDS[2]}; show --flat {WORDS[2]}'")
    assert COLUMNS - 4 <= widest(rows) <= COLUMNS
    assert "".join(cell for row in rows for cell in row).count("Add") >= 3


def test_a_report_keeps_its_columns():
    for file, graph in (("a.onnx", blocks(3)), ("b.onnx", tuned(3))):
        for node in graph.nodes:
            _, layer, own = node.name.split("/")
            node.name = f"/{WORDS[int(layer[-1])]}/{own}"
        textir.save(graph, file)
    rows = emulated(cli("diff", "a.onnx", "b.onnx", status=1).out.replace("\n", "\r\n"))
    first, second, third = (row.index("█") for row in rows if "█" in row)
    assert first == second == third


@pytest.mark.parametrize("colour", [False, True])
def test_lines_are_cut_to_the_width_and_keep_their_change(colour):
    choose = random.Random(0)
    for width in range(50, 110):
        names = ", ".join(f'"{choose.choice(WORDS)}"' for _ in range(choose.randint(2, 12)))
        old, new = (f"y = Sum ({names}, {word}, {names})" for word in ("old", "new"))
        screen = Screen(colour, width)
        assert widest(emulated(screen.code(new))) <= width
        changed = screen.code(new, "+", old)
        assert "new" in changed
        assert widest(emulated(changed)) <= width


def test_the_progress_line_fits(monkeypatch):
    monkeypatch.setenv("COLUMNS", str(COLUMNS))
    monkeypatch.setenv("TERM", "xterm")
    stream = StringIO()
    stream.isatty = lambda: True
    with mock.patch("sys.stderr", stream), Console().working(WORDS[0] * 20):
        deadline = time.monotonic() + 60
        while not (shown := stream.getvalue()) and time.monotonic() < deadline:
            time.sleep(0.05)
    assert COLUMNS - 2 <= widest(emulated(shown)) < COLUMNS


def test_info_wraps_plain_text_at_spaces_and_hyphens_only():
    name = "/encoder/layer.0/self-attention/query,key " * 9
    write("m.onnxtxt", f'g (float[2] "{name}") => (float[2] y) {{ y = Neg ("{name}") }}')
    shown = cli("apply", "m.onnxtxt", "-c", "info").out
    assert ("\n" + " " * 10).join(textwrap.wrap(f"float[2] {name}", 89)) in shown
