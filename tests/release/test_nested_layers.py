"""Released texts, maps and patches of models that are laid out otherwise today."""

import json
from pathlib import Path

import pytest

import textir
from tests.release.test_released import HERE, digest, unpack
from tests.support import cli, wire
from textir.ir.walk import all_nodes
from textir.layered.comments import without_remarks

FOLDER = "1af54a0/nested"
#: The SHA-256 of the model that each text is, or that each script makes.
DIGESTS = json.loads((HERE / FOLDER / "digests.json").read_text())
TEXTS = [name for name in DIGESTS if name.endswith(".onnxtxt")]


@pytest.fixture(autouse=True)
def _unpacked():
    unpack(FOLDER)


@pytest.mark.parametrize("name", TEXTS)
def test_its_texts_give_their_bytes_back_and_keep_their_lines_through_a_command(name):
    text = Path(name).read_text("utf-8")
    cli("convert", name, "m.onnx")
    assert digest("m.onnx") == DIGESTS[name]
    assert cli("print", "--layered", "m.onnx").out != text
    cli("apply", name, "-c", "set model producer_name=me", "-o", name)
    saved = Path(name).read_text("utf-8").replace(', producer_name: "me"', "")
    assert without_remarks(saved) == without_remarks(text)


@pytest.mark.parametrize("name", TEXTS)
def test_its_maps_still_fit_once_the_text_is_edited(name):
    expected, path = textir.load(name), Path(name)
    for node in all_nodes(expected):
        node.op = {"Relu": "Tanh", "Sum": "Max"}.get(node.op, node.op)
    path.write_bytes(path.read_bytes().replace(b"= Relu", b"= Tanh").replace(b"= Sum", b"= Max"))
    assert wire(textir.load(name)) == wire(expected)


@pytest.mark.parametrize("script", sorted(DIGESTS.keys() - TEXTS))
def test_its_patches_replay_to_the_same_bytes_on_the_text_and_on_the_model(script):
    text = f"{script.partition('.')[0]}.onnxtxt"
    cli("convert", text, "m.onnx")
    for source in (text, "m.onnx"):
        cli("apply", source, "-f", script, "-o", "out.onnx")
        assert digest("out.onnx") == DIGESTS[script]


@pytest.mark.parametrize(
    ("lines", "changed", "is_warned"),
    [
        ('"in MLP" "-relu = Relu (up)" "+relu = Tanh (up)"', 2, True),
        ('"edition 1" "in MLP" "-relu = Relu (up)" "+relu = Tanh (up)"', 2, False),
        ('"edition 2" "in MLP" "-relu = Relu (up)" "+relu = Tanh (up)"', 4, False),
        ('"in MLP" "-up = Add (up_matmul, up_bias)" "-relu = Relu (up)" "+relu = Tanh (up_matmul)"', 4, False),
    ],
)  # fmt: skip
def test_a_patch_is_of_the_edition_that_it_names_or_of_the_first_that_it_fits(
    lines, changed, is_warned
):
    cli("convert", "branches.onnxtxt", "m.onnx")
    said = cli("apply", "m.onnx", "-c", f"patch --layered {{ {lines} }}", "-o", "out.onnx").err
    assert [node.op for node in all_nodes(textir.load("out.onnx"))].count("Tanh") == changed
    assert ("applied to edition 1" in said) == is_warned


@pytest.mark.parametrize(
    ("lines", "message"),
    [('"edition 3"', "this textir knows 1 to 2"), ('"edition 1" "edition 2"', "of one edition")],
)
def test_an_edition_that_cannot_be_meant_is_refused(lines, message):
    patch = f"patch --layered {{ {lines} }}"
    assert message in cli("apply", "loop.onnxtxt", "-c", patch, status=2).err
