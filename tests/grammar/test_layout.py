"""A hand-written text keeps its form, and `fmt` gives it the canonical one."""

import random
import re
from pathlib import Path

import pytest

import textir
from tests.random_graphs import random_text
from tests.support import SAMPLES, cli, wire

CASES = sorted((Path(__file__).parent / "layouts").glob("*.case"))
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf-bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_only_what_must_change_does(case, form):
    before, commands, after = re.split(r"^--- (.*)\n", case.read_text(), flags=re.MULTILINE)
    Path("m.onnxtxt").write_bytes(SAVED_AS[form](before))
    cli("apply", "m.onnxtxt", "-c", commands, "-o", "m.onnxtxt")
    assert Path("m.onnxtxt").read_bytes() == SAVED_AS[form](after)


def scrambled(seed):
    """A valid text with random spacing, and a numbered comment here and there."""
    generator = random.Random(seed)
    text = random_text(seed, 8)
    if seed % 2:
        graph = textir.parse(text)
        graph.doc_string = graph.functions[0].doc_string = "two\nlines"
        textir.set(graph, "y", doc_string="noted")
        text = textir.to_text(textir.import_onnx(textir.export_onnx(graph)))
    pieces = []
    for number, token in enumerate(re.findall(r'#.*\n|"[^"]*"|=>|[\w.@-]+|\S', text)):
        gaps = [" "] * 12 + [
            "\t",
            "\n",
            "\n\n   ",
            f" # c{number}\n",
            f"\n  # c{number}\n",
            f"\n// c{number}\n\n",
        ]
        pieces += [" " if token[0] == "#" else generator.choice(gaps), token]
    return "".join(pieces) + generator.choice(["", "\n", " # c0"])


def comments(text):
    return sorted(re.findall(r"(?:#|//) (c\d+)", text))


@pytest.mark.slow
def test_any_layout_comes_back_exactly_and_survives_edits():
    edits = [
        lambda graph: textir.prefix(graph, "p/"),
        lambda graph: textir.infer(graph),
        lambda graph: textir.set(graph, "model", doc_string="a\nb"),
        textir.cleanup,
        textir.simplify,
        textir.inline,
        textir.strip,
    ]
    for seed in range(60):
        text = scrambled(seed)
        assert textir.to_text(textir.parse(text)) == text
        for number, edit in enumerate(edits):
            graph = edit(textir.parse(text))
            edited = textir.to_text(graph)
            assert wire(textir.parse(edited)) == wire(graph), (seed, number)
            assert number > 2 or comments(edited) == comments(text), (seed, number)


@pytest.mark.slow
def test_fmt_keeps_the_model_and_its_comments_and_is_idempotent():
    path = Path("m.onnxtxt")
    for seed in range(60):
        path.write_text(text := scrambled(seed))
        cli("fmt", "--check", path, status=1)
        assert path.read_text() == text
        cli("fmt", path)
        assert wire(textir.load(path)) == wire(textir.parse(text))
        assert comments(path.read_text()) == comments(text), seed
        cli("fmt", "--check", path)


def test_the_samples_are_formatted_and_clean():
    assert cli("fmt", "--check", *SAMPLES.glob("*.onnxtxt")).out == ""
    assert cli("check", *SAMPLES.glob("*.onnxtxt")).out == ""


@pytest.mark.parametrize(
    "saved",
    [
        *SAVED_AS.values(),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.replace("  ", "\t").replace("\n", "  \n").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(saved):
    cli("convert", SAMPLES / "square_root.onnxtxt", "a.onnx")
    Path("mon modèle").mkdir()
    Path("mon modèle/RACINE é.ONNXTXT").write_bytes(saved(cli("print", "a.onnx").out))
    cli("convert", "mon modèle/RACINE é.ONNXTXT", "B.ONNX")
    assert Path("B.ONNX").read_bytes() == Path("a.onnx").read_bytes()


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_keeps_its_encoding_and_mark(encoding, mark):
    text = mark + textir.to_text(textir.parse('g (float "é") => (float y) { y = Relu ("é") }'))
    Path("m.onnxtxt").write_bytes(text.encode(encoding))
    graph = textir.load("m.onnxtxt")
    graph.nodes[0].op = "Tanh"
    textir.save(graph, "m.onnxtxt")
    assert Path("m.onnxtxt").read_bytes() == text.replace("Relu", "Tanh").encode(encoding)


@pytest.mark.parametrize(("encoding", "bad"), [("utf-8", b"\xe9"), ("utf-16-be", b"\xdc\x00")])
def test_undecodable_bytes_are_placed(encoding, bad):
    Path("m.onnxtxt").write_bytes("\ufeff# a\n# é ".encode(encoding) + bad + "\n".encode(encoding))
    with pytest.raises(textir.Error, match=f"m.onnxtxt:2:5: error: this is not {encoding.upper()}"):
        textir.load("m.onnxtxt")
