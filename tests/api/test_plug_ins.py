"""Another package adds commands and rules through entry points."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import shell, write

COMMAND = '''
import textir
from textir.repl.registry import command

@command("NAME", "Acme", example="NAME")
def sign(session):
    """Name the producer."""
    session.edit(lambda graph: textir.set(graph, "model", producer_name="acme"))
'''
RULE = 'rule NAME "Two Negs are none" { a = Neg (x)  y = Neg (a) } => { y = Abs (x) }'


def textir_with(files, commands, status=0):
    """Run in a process of its own, beside a package that is installed as pip would leave it."""
    points = "[textir.commands]\nacme = acme.commands\n[textir.rules]\nacme = acme\n"
    files = {
        "acme-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme-tools\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": points,
        "acme/__init__.py": "",
        "acme/commands.py": COMMAND.replace("NAME", "sign"),
        "acme/ours.rules": RULE.replace("NAME", "negs"),
    } | files
    for name, text in files.items():
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_text(text)
    write("m.onnxtxt", "g (float[2] x) => (float[2] y) { a = Neg (x)  y = Neg (a) }")
    path = os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")]))
    return shell(
        f'{sys.executable} -m textir apply m.onnxtxt -c "{commands}"', status, PYTHONPATH=path
    )


def test_a_command_and_a_rule():
    shown = textir_with({}, "sign; help acme; rules; fuse")
    assert shown.err == ""
    for said in ('producer_name: "acme"', "Acme\n  sign", "Two Negs are none", "y = Abs (x)"):
        assert said in shown.out


@pytest.mark.parametrize(
    ("module", "said"),
    [
        ("import absent", "the plug-in 'acme' of acme-tools cannot be loaded: ModuleNotFoundError"),
        (COMMAND.replace("NAME", "info"), "cannot replace the command 'info'"),
    ],
)
def test_a_faulty_module_gets_a_warning_and_the_rest_works(module, said):
    shown = textir_with({"acme/commands.py": module}, "help; info")
    assert said in shown.err
    assert "opsets" in shown.out


def test_a_rule_cannot_take_a_name_of_ours():
    shown = textir_with({"acme/ours.rules": RULE.replace("NAME", "gemm")}, "fuse", status=2)
    assert "has a rule 'gemm', but that name is taken" in shown.err
