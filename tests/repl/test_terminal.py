"""The real REPL in a pseudo-terminal, read through a terminal emulator."""

import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import pexpect
import pyte
import pytest

import textir
from tests.support import cli, ops, write

pytestmark = pytest.mark.usefixtures("samples")


class Terminal:
    def __init__(self, model="classifier.onnxtxt", rows=40, **environment):
        self.screen = pyte.Screen(80, rows)
        self._stream = pyte.ByteStream(self.screen)
        environment = os.environ | {"TERM": "xterm-256color"} | environment
        self.child = pexpect.spawn("textir", [model], env=environment, dimensions=(rows, 80))
        self.screen.write_process_input = self.child.send  # the answer to "where is the cursor?"
        self.wait(r"textir> [\s\S]* · \d+ nodes")

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def wait(self, pattern):
        deadline = time.monotonic() + 60
        while not re.search(pattern, self.text):
            assert time.monotonic() < deadline, f"{pattern} never appeared in:\n{self.text}"
            try:
                self._stream.feed(self.child.read_nonblocking(65536, 0.05))
            except pexpect.TIMEOUT:
                continue

    def type(self, keys, then):
        self.child.send(keys)
        self.wait(then)

    def cell(self, needle):
        row = next(i for i, line in enumerate(self.screen.display) if needle in line)
        return self.screen.buffer[row][self.screen.display[row].index(needle)]

    def status(self):
        self.child.expect(pexpect.EOF)
        return self.child.wait()


def test_completion_by_position():
    terminal = Terminal()
    for keys, completed in [
        ("mer\t", "merge"),
        (" dec\t", "merge decision.onnxtxt"),
        (" prb\t", "decision.onnxtxt probabilities="),
        ("\t", "probabilities=scores"),
        (" --str\t", "scores --strict"),
        ("\x15z = LeakyR\t", "z = LeakyRelu"),
        (" <al\t", "<alpha"),
        (" = 0.5> (centr\t", r"\(centred"),
    ]:
        terminal.type(keys, completed)
    terminal.type("\r", r"\.\.\. ")  # the bracket is still open
    terminal.type(")\r", r"\+   z = LeakyRelu <alpha = 0.5> \(centred\)")


@pytest.mark.parametrize(("theme", "tint"), [("dark", "005f00"), ("light", "d7ffd7")])
def test_colours(theme, tint):
    terminal = Terminal(TEXTIR_THEME=theme)
    terminal.type("rename product dot\r", r"Add \(dot, bias\)[\s\S]*\* unsaved")
    assert terminal.cell("bias)").bg not in ("default", tint)
    assert terminal.cell("+ ").bg == tint
    assert terminal.cell("dot = ").bg not in ("default", tint)
    assert terminal.cell("rename").fg == "blue"


def test_no_colour():
    terminal = Terminal(NO_COLOR="1")
    terminal.type("rename product dot\r", r"Add \(dot, bias\)")
    cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
    assert {(cell.fg, cell.bg) for cell in cells} == {("default", "default")}


def test_paging():
    terminal = Terminal("square_root.onnxtxt", rows=12, PAGER="more")
    terminal.type("show\r", "More")
    assert "Blend" not in terminal.text
    terminal.type("q", r"textir> \s")


def test_ctrl_c_stops_a_command_and_leaves_the_model():
    write(
        "endless.onnxtxt",
        """g () => (float y, float z) <bool yes = {1}, float one = {1}> {
      z = Neg (one)
      y = Loop (, yes, one) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity (c)  w = Neg (v) }>
    }""",
    )
    terminal = Terminal("endless.onnxtxt")
    terminal.type("fold\r", r"fold · \d s")
    terminal.type("\x03", "stopped")
    terminal.type("history\r", "no edits")
    terminal.child.send("\x04")
    assert terminal.status() == 0


def test_leaving_asks_and_history_lasts():
    terminal = Terminal()
    terminal.type("cleanup\r", r"\* unsaved")
    terminal.type("\x04", r"Leave anyway\? \[y/N\]")
    terminal.type("n\r", r"n *\ntextir> ")
    terminal.type("quit\r", r"quit *\nThere are unsaved")
    terminal.child.send("y\r")
    assert terminal.status() == 0
    again = Terminal()
    assert "unsaved" not in again.text
    again.type("cle", "textir> cleanup")  # suggested from the history


def test_a_mistake_reopens_the_editor_with_the_work_intact():
    script = "import sys, pathlib; p = pathlib.Path(sys.argv[1]); t = p.read_text(); p.write_text(t.replace('Rleu', 'Relu') if 'Rleu' in t else t.replace('Sqrt', 'Rleu'))"
    terminal = Terminal(EDITOR=shlex.join([sys.executable, "-c", script]))
    terminal.type("edit\r", r"Rleu'[\s\S]*Edit it again\?")
    terminal.type("\r", r"\+   deviation = Relu")


def test_edits_can_be_replayed_after_a_crash():
    terminal = Terminal()
    terminal.type("fold\r", r"\* unsaved")
    terminal.child.kill(signal.SIGKILL)
    terminal.status()
    replay = cli("classifier.onnxtxt").err.splitlines()[-1]
    cli("classifier.onnxtxt", stdin=f"{replay}\nsave")
    assert "Sqrt" not in ops(textir.load(Path("classifier.onnxtxt")))
    assert cli("classifier.onnxtxt").err == ""
