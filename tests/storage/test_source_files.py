"""Saving and loading source texts, with the files around them."""

from pathlib import Path

import numpy as np
import pytest

import textir
from tests.git.test_source import CHAIN, TEXT, weighted
from tests.support import HEADER, cli, files, model, wire, write
from textir.layered.comments import comments_in

TWICE = "g (float[2] x) => (float[2] y) {\n  y = Relu (x)  # once\n  y = Abs (x)\n}"


def test_two_slashes_within_a_size_are_no_comment():
    assert comments_in(TEXT) == {"in pairs", "The gate."}
    assert comments_in(TEXT.replace("# in", "// in")) == {"in pairs", "The gate."}


def test_a_report_never_replaces_a_map():
    textir.save(model(CHAIN), "m.onnxsrc")
    Path("link.txt").symlink_to("m.onnxsrc.map")
    before = files()
    for name in ("m.onnxsrc.map", "link.txt"):
        assert "the map of" in cli("diff", "m.onnxsrc", "m.onnxsrc", "-o", name, status=2).err
    assert files() == before


def test_a_map_never_replaces_a_model():
    Path("m.onnxsrc.map").write_bytes(wire(model(CHAIN)))
    before = files()
    with pytest.raises(textir.Error, match="holds a model"):
        textir.save(model(CHAIN), "m.onnxsrc")
    assert files() == before


def test_through_a_link_the_map_and_the_weights_go_beside_the_real_file():
    Path("real").mkdir()
    Path("m.onnxsrc").symlink_to("real/m.onnxsrc")
    textir.save(graph := weighted("a"), "m.onnxsrc")
    assert {path.name for path in Path().iterdir()} == {"real", "m.onnxsrc"}
    assert wire(textir.load("real/m.onnxsrc")) == wire(textir.load("m.onnxsrc")) == wire(graph)


def test_a_text_without_sugar_leaves_no_stale_map_and_keeps_its_comments():
    textir.save(model(CHAIN), "m.onnxsrc")
    write("twice.onnxtxt", f"#: textir 1\n{HEADER}{TWICE}")
    cli("convert", "twice.onnxtxt", "m.onnxsrc")
    assert Path("m.onnxsrc.map").read_text().count("\n") == 1
    assert "# once" in Path("m.onnxsrc").read_text()


def test_without_its_format_line_a_flat_text_would_be_read_as_source():
    said = cli("convert", write("twice.onnxtxt", TWICE), "m.onnxsrc").out
    assert wire(textir.load("m.onnxsrc")) == wire(textir.load("twice.onnxtxt"))
    assert "once" in said + Path("m.onnxsrc").read_text()


@pytest.mark.parametrize("start", ["a.onnxsrc", "a.onnxtxt", "a.onnxtxt --layered"])
@pytest.mark.parametrize("end", ["b.onnxsrc", "b.onnxtxt", "b.onnxtxt --layered"])
def test_a_conversion_keeps_each_comment_or_quotes_it(start, end):
    Path("m.onnxsrc").write_text(TEXT)
    cli("convert", "m.onnxsrc", *start.split())
    first, last = Path(start.split()[0]), Path(end.split()[0])
    first.write_text(first.read_text().replace("1.5> (x)", "1.5> (x)  # mine\n", 1))
    said = cli("convert", first, *end.split()).out
    assert ("mine" in said) != ("# mine" in last.read_text())
    assert "# mine" in last.read_text() or start[1:] != end[1:]
    assert wire(textir.load(last)) == wire(textir.load(first))


def test_a_source_text_under_another_extension_stays_one():
    Path("m.onnxtxt").write_text(text := f"#: textir 3 source\n{TEXT}")
    textir.save(textir.load("m.onnxtxt"), "m.onnxtxt")
    assert Path("m.onnxtxt").read_text() == text


def test_inline_weights_and_where_the_data_goes():
    textir.save(graph := weighted("a"), "m.onnx")
    cli("convert", "m.onnx", "all.onnxsrc", "--inline", "all")
    assert not Path("weights").exists()
    Path("bare.onnxsrc").write_text(cli("print", "--source", "m.onnx").out)
    assert "--weights" in cli("convert", "bare.onnxsrc", "b.onnx", status=2).err
    assert "computation" in cli("diff", "bare.onnxsrc", "all.onnxsrc", status=1).out
    cli("convert", "bare.onnxsrc", "b.onnx", "--weights", "m.onnx")
    cli("convert", "all.onnxsrc", "e.onnxsrc", "--external-data")
    cli("convert", "e.onnxsrc", "e.onnx")
    assert textir.load("e.onnx").tensors()["a.weight"].data.external
    cli("convert", "e.onnxsrc", "again.onnxsrc", "--embed")
    assert wire(textir.load("again.onnxsrc")) == wire(graph)


def test_a_data_file_that_the_text_names_goes_along():
    text = 'g (float[2] x) => (float[2] y) <float[2] w = ["location" : "w.bin"]> { y = x + w }'
    Path("m.onnxsrc").write_text(HEADER + text)
    Path("w.bin").write_bytes(np.float32([1, 2]).tobytes())
    for folder in "ab":
        Path(folder).mkdir()
    cli("convert", "m.onnxsrc", "a/m.onnxsrc")
    assert textir.load("a/m.onnxsrc").tensors()["w"].values.tolist() == [1, 2]
    Path("b/w.bin").write_bytes(b"12345678")
    before = files()
    assert "holds other data" in cli("convert", "m.onnxsrc", "b/m.onnxsrc", status=2).err
    assert files() == before


def test_the_api_takes_such_a_path():
    Path("m.onnxsrc").write_text(TEXT)
    assert textir.check("m.onnxsrc") == []
    assert "blocks.1" in textir.layers("m.onnxsrc")
    assert textir.verify("m.onnxsrc", textir.load("m.onnxsrc"))
    Path("m.onnxsrc").write_text(TEXT.replace("Abs (x)", "Abs (z)"))
    assert "m.onnxsrc:15:16: " in textir.check("m.onnxsrc")[0].message


def test_a_source_text_under_a_binarys_name_is_told_its_own():
    Path("m.onnx").write_text(f"#: textir 3 source\n{TEXT}")
    assert ".onnxsrc" in cli("print", "m.onnx", status=2).err
