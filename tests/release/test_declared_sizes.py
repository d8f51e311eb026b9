"""The declared types in released maps, and in today's maps of the same models."""

import json
from pathlib import Path

import pytest

import textir
from tests.release.test_released import HERE, digest, unpack
from tests.support import cli, wire
from textir.grammar.writing.speller import show_type
from textir.ir.walk import all_nodes

FOLDER = "1af54a0/sizes"
#: The SHA-256 of the model that each text is.
DIGESTS = json.loads((HERE / FOLDER / "digests.json").read_text())


@pytest.fixture(autouse=True, params=["released", "today"])
def _texts(request):
    unpack(FOLDER)
    for name in DIGESTS if request.param == "today" else ():
        cli("convert", name, "m.onnx")
        Path(name).unlink()
        cli("convert", "--layered", "m.onnx", name)
        assert '"seals"' in Path(f"{name}.map").read_text()


def edited(name, old, new):
    text = Path(name).read_bytes().decode()
    assert old in text
    Path(name).write_bytes(text.replace(old, new).encode())
    return textir.load(name)


def types(graph):
    values = (tensor for node in all_nodes(graph) for tensor in node.outputs)
    return {t.name: t.value_type and show_type(t.value_type) for t in values}


def test_each_gives_its_bytes_back():
    for name, expected in DIGESTS.items():
        cli("convert", name, "m.onnx")
        assert digest("m.onnx") == expected, name


def test_an_edit_that_changes_no_size_changes_no_declaration():
    for name in DIGESTS:
        expected = textir.load(name)
        expected.nodes[0].op = "Tanh"
        assert wire(edited(name, "= Relu", "= Tanh")) == wire(expected), name


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("custom", "width = 7", "width = 8", {"made": None, "wide": None, "side": "float[N,9]"}),
        ("custom", "(past, a)", "(past, a, a)", {"made": None, "side": "float[N,9]"}),
        ("custom", "[P,4] past", "[3,4] past", {"made": None, "side": "float[N,9]"}),
        ("custom", "[N,4] x", "[5,4] x", {"a": "float[5,4]", "made": None, "side": None}),
        ("data", "NonZero (a)", "NonZero (x)", {"picked": "float[5]"}),
        ("data", "[N,4] x", "[N,6] x", {"where": "int64[2,?]", "picked": "float[?]"}),
        ("usual", "{8}", "{100}", {"up": "float[N,1,H,W]", "cut": "float[N,1,2*(H // 2),min(2*(W // 2), 100)]"}),
        ("usual", "2.0, 2.0}", "4.0, 2.0}", {"up": "float[N,1,4*(H // 2),2*(W // 2)]"}),
        ("counted", "[N,S,4] x, float[N,P,4]", "[2,3,4] x, float[2,1,4]", {"flat": "float[10,4]"}),
        ("called", "axis = 0", "axis = 1", {"made": None}),
    ],
)  # fmt: skip
def test_a_size_that_an_edit_outdates_does_not_come_back(name, old, new, expected):
    found = types(edited(f"{name}.onnxtxt", old, new))
    assert {value: found[value] for value in expected} == expected
