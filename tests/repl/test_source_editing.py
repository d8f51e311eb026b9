"""`edit` in the source text, the choice of a form, and patches made there."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.repl.test_layered_editing import editor, read, terminal, with_operator  # noqa: F401
from tests.stacks import FORMS, STYLES, Masked, Normed, Stack, export
from tests.support import HEADER, assert_same_bits, cli, files, floats, ops, run, write
from textir.repl.console import Console

# ruff: noqa: F811

TANH = (r"Relu \(", "Tanh (")
SOURCE_LINE = "#: textir 3 source"
BY_HAND = f"""{SOURCE_LINE}
{HEADER}main_graph (float[batch,2] x) => (float[batch,2] y)
{{
  h = Abs (x)  # first
  # The stack.
  for i in 0..3 {{
    [blocks.{{i}}] h = Block (h)
  }}
  y = Neg (h)
}}

Block (x) => (y)
{{
  h = Relu (x * self.gain)  # the kink
  y = x + h
}}

weights {{
  float[2] blocks.0.gain = {{0.5, 1.5}}
  float[2] blocks.1.gain = {{2.0, 0.25}}
  float[2] blocks.2.gain = {{3.0, 4.0}}
  float[2] blocks.3.gain = {{5.0, 6.0}}
}}
"""


def by_hand(path="h.onnxsrc", *changes):
    text = BY_HAND
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    Path(path).write_bytes(text.encode())
    return Path(path)


class Cached(Stack):
    """Each layer appends to a cache of its own."""

    name = "main_graph"

    def forward(self):
        self.inputs = (("x", 8), *((f"past.{i}.key", 8) for i in range(self.blocks)))
        self.outputs = (("y", 8), *((f"present.{i}.key", 16) for i in range(self.blocks)))
        self.node("Neg", self.repeat("layers", self.node("Abs", "x")), output="y")

    def block(self, x, index):
        key = self.linear("k", x, 8, 8)
        kept = self.node("Concat", f"past.{index}.key", key, axis=1, output=f"present.{index}.key")
        return self.node("Add", x, self.linear("o", self.node("Relu", kept), 16, 8))


@pytest.mark.parametrize("style", STYLES)
def test_one_word_changes_every_layer_and_nothing_else(editor, style):
    export(style)
    before, expected = files(), with_operator(read("m.onnx"), "Relu", "Tanh")
    assert cli("edit", "--source", "m.onnx").out == "no change\n"
    editor.will((r"\n\{\n", "\n{\n\n"))
    assert "no change" in cli("edit", "--source", "m.onnx").out
    assert files() == before
    editor.will(TANH)
    said = cli("edit", "--source", "m.onnx").out
    assert "· 4 layers\n" in said
    assert said.count("Tanh (") == 1
    assert files() == before | {"m.onnx": expected.SerializeToString()}


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
def test_a_shorter_loop_drops_layers_with_their_caches_and_weights(editor, style):
    onnx.save(Cached(style, blocks=8).proto(), "m.onnx")
    editor.will((r"0\.\.7", "0..3") * 3)
    said = cli("edit", "--source", "m.onnx").out
    assert re.search(r"^\+ +for i in 0\.\.3", said, re.MULTILINE)
    ours, theirs = read("m.onnx"), Cached(style, blocks=4).proto()
    onnx.checker.check_model(ours, full_check=True)
    for part in ("input", "output", "initializer"):
        assert getattr(ours.graph, part) == getattr(theirs.graph, part)
    feed = {value.name: Stack.feed()["x"] + at for at, value in enumerate(ours.graph.input)}
    assert_same_bits(run(ours, feed), run(theirs, feed))


def at_the_cursor(session, path, line):
    lines = path.read_text("utf-8").splitlines(keepends=True)
    rest = "".join(lines[line - 1 :]).replace("Relu (", "Tanh (", 1)
    path.write_text("".join(lines[: line - 1]) + rest, "utf-8")


@pytest.mark.parametrize("model", ["m.onnx", "m.onnxsrc", "m.onnxtxt"])
@pytest.mark.parametrize(
    ("name", "expected"), [("layers.2.mlp", [2]), ("layers.[1-2].mlp", [1, 2])]
)
def test_a_named_layer_changes_alone(monkeypatch, model, name, expected):
    onnx.save(Masked().proto(), "m.onnx")
    cli("convert", "m.onnx", "m.onnxsrc")
    cli("convert", "m.onnx", "m.onnxtxt", "--layered")
    monkeypatch.setattr("textir.repl.editor._run_editor", at_the_cursor)
    said = cli("edit", "--source", model, name, "-o", "out.onnx").out
    changed = [node.name for node in read("out.onnx").graph.node if node.op_type == "Tanh"]
    assert changed[1:] == [f"/net/layers.{index}/mlp/act/Relu" for index in expected]
    assert len([line for line in said.splitlines() if line[0] in "+-"]) == 2


def test_a_stored_text_keeps_no_copy_of_a_function_that_stayed_as_it_was(monkeypatch):
    inner = "Inner (x) => (y)\n{\n  y = Sin (Cos (x))\n}\n\nweights {"
    path = by_hand(
        "h.onnxsrc", "y = x + h", "[inner] h = Inner (h)\n  y = x + h", "weights {", inner
    )
    monkeypatch.setattr("textir.repl.editor._run_editor", at_the_cursor)
    cli("edit", path, "blocks.3")
    text = path.read_text("utf-8")
    assert (text.count("Tanh"), text.count("Sin (Cos"), text.count("Inner (h)")) == (1, 1, 2)
    assert ops(textir.load(path)).count("Sin") == 4


def test_a_copy_whose_brackets_were_moved_is_kept(editor):
    path = by_hand("h.onnxsrc", "y = x + h", "y = (x + h) * x")
    editor.will((r"(?s)(.*)\(x \+ h\) \* x", r"\1x + (h * x)"))
    cli("edit", path, "blocks.3")
    assert "x + (h * x)" in path.read_text("utf-8")


@pytest.mark.parametrize("form", FORMS)
def test_a_named_layer_changes_alone_in_every_form(monkeypatch, form):
    onnx.save(Masked(form=form).proto(), "m.onnx")
    monkeypatch.setattr("textir.repl.editor._run_editor", at_the_cursor)
    cli("edit", "--source", "m.onnx", "layers.2.mlp")
    graph = textir.inline(textir.load("m.onnx"))
    assert ops(graph).count("Relu") == (6 if form == "if" else 3)


def test_where_the_editor_opens(editor):
    cli("convert", by_hand(), "m.onnx")
    for name in ([], ["blocks.2"], ["y"], ["x"], ["blocks.1.gain"], ["/blocks.1/y"]):
        cli("edit", "h.onnxsrc", *name)
    starts = ["h = Abs", "h = Relu", "y = Neg", "h = Abs", "float[2] blocks.1.gain", "y = x + h"]
    assert [line[: len(s)] for line, s in zip(editor.lines, starts, strict=True)] == starts
    export("legacy")
    cli("edit", "--source", "m.onnx", "/blocks.2/mlp/Relu")
    cli("edit", "--source", "m.onnx", "/blocks.2/norm/Constant_2")
    assert "Relu (" in editor.lines[-2]
    assert "1e-05" in editor.lines[-1]


def test_which_form_opens(editor, monkeypatch):
    def opens(*arguments):
        cli("edit", *arguments)
        return editor.texts[-1].split()[2]

    cli("convert", "--layered", export("legacy"), "t.onnxtxt")
    write("twice.onnx", "g (float x) => (float y) { y = Neg (x) y = Abs (x) }")
    assert [opens(model) for model in ("m.onnx", "t.onnxtxt", by_hand())] == ["1", "2", "3"]
    assert editor.texts[-1] == BY_HAND
    assert [opens("h.onnxsrc", flag) for flag in ("--flat", "--layered")] == ["1", "2"]
    monkeypatch.setattr(Console, "interactive", True)
    assert [opens(model) for model in ("m.onnx", "t.onnxtxt", "twice.onnx")] == ["3", "3", "1"]
    assert [opens("m.onnx", flag) for flag in ("--flat", "--layered")] == ["1", "2"]
    assert opens("twice.onnx", "--source") == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("print m.onnx --source --flat", "give --source or --flat, not both"),
        ("edit m.onnx --layered --source", "give --layered or --source, not both"),
        ("convert m.onnx t.onnxtxt --source", "cannot write t.onnxtxt as source"),
        ("convert m.onnx n.onnx --source", "NAME.onnxsrc"),
        ("convert m.onnx t.onnxsrc --flat", "cannot write t.onnxsrc flat"),
        ("apply m.onnx -c cleanup -o t.onnxsrc --layered", "cannot write t.onnxsrc layered"),
        ("apply m.onnx -c 'save t.onnxtxt --source'", "cannot write t.onnxtxt as source"),
        ("apply m.onnx -c 'show --source --layered'", "not both"),
        ("apply m.onnx -c 'diff --flat --layered'", "not both"),
    ],
)
def test_forms_that_contradict_are_refused(arguments, message):
    export("legacy")
    before = files()
    assert message in cli(*shlex.split(arguments), status=2).err
    assert files() == before


def test_source_names_the_form_that_the_extension_gives():
    cli("convert", export("legacy"), "a.onnxsrc", "--source")
    cli("m.onnx", stdin="save b.onnxsrc --source\nopen b.onnxsrc\nsave c.onnxtxt --flat")
    assert Path("a.onnxsrc").read_text("utf-8") == Path("b.onnxsrc").read_text("utf-8")
    assert Path("c.onnxtxt").read_text("utf-8") == cli("print", "m.onnx").out


@pytest.mark.parametrize(
    ("change", "place", "message"),
    [
        (("Relu", "Rellu"), "15:7", "did you mean 'Relu'?"),
        (("x \\* self", "xx * self"), "15:13", "(in blocks.0, i = 0)"),
        (("gain\\)", "gain"), "1", "error"),
        (("0\\.\\.3", "0..4"), "15:17", "(in blocks.4, i = 4)"),
        (("x \\+ h", "x + Not (h)"), "16:", "(in blocks.0, i = 0"),
        (("3 source", "1"), "1:1", f"must start with the line '{SOURCE_LINE}'"),
    ],
)
def test_a_mistake_is_shown_at_its_character(editor, terminal, monkeypatch, change, place, message):
    path, answers = by_hand(), [True, False]
    monkeypatch.setattr(Console, "confirm", lambda *_: answers.pop(0))
    editor.will(change)
    said = cli("edit", path, status=2).err
    assert message in said
    places = re.findall(r"h\.onnxsrc:(\d+:\d+): error", said)
    assert any(each.startswith(place) for each in places)
    assert len(places) <= 4  # and not once for each layer
    assert path.read_text("utf-8") == BY_HAND


@pytest.mark.parametrize("model", ["m.onnx", "t.onnxsrc", "t.onnxtxt"])
def test_a_kept_text_can_be_finished_as_the_message_says(editor, model):
    cli("convert", export("dynamo"), "t.onnxsrc")
    cli("convert", "m.onnx", "t.onnxtxt", "--layered")
    data = Path("m.onnx.data").read_bytes()
    expected = with_operator(read("m.onnx"), "Relu", "Tanh")
    editor.will((r"Relu \(", "Tnah ("))
    said = cli("edit", "--source", model, status=2).err
    assert ("fresh layout" in said) == (model == "t.onnxtxt")
    kept = Path(re.search(r"kept in (.*)", said)[1])
    kept.write_text(kept.read_text("utf-8").replace("Tnah", "Tanh"), "utf-8")
    cli(*shlex.split(said.splitlines()[-1])[1:])
    if model != "m.onnx":
        cli("convert", model, "m.onnx")
    assert (read("m.onnx"), Path("m.onnx.data").read_bytes()) == (expected, data)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_stored_source_keeps_what_is_typed(editor, newline):
    path = by_hand("h.onnxsrc", "\n", newline)
    editor.will(("the kink", "the bend"))
    assert "# the bend" in cli("edit", path).out
    editor.will((r"Relu \(x ", "Tanh(  x"))
    said = cli(path, stdin="edit\nundo\nredo\nsave").out
    assert said.count("Block · 4 layers") == 3
    typed = BY_HAND.replace("kink", "bend").replace("Relu (x ", "Tanh(  x")
    assert path.read_bytes().decode() == typed.replace("\n", newline)


@pytest.mark.parametrize("flag", ["--flat", "--layered"])
def test_a_stored_source_outlasts_an_edit_in_another_form(editor, flag):
    editor.will(("= Neg", "= Sin"))
    cli("edit", path := by_hand(), flag)
    assert path.read_text("utf-8") == BY_HAND.replace("= Neg", "= Sin")


@pytest.mark.parametrize("form", ["--flat", "--layered"])
def test_a_standard_text_keeps_its_form_and_comments(editor, form):
    cli("convert", export("dynamo"), path := Path("t.onnxtxt"), form)
    text = path.read_text("utf-8").replace("= Div (", "=   Div(").replace("\n{\n", "\n{\n  # Go.\n")
    path.write_text(text, "utf-8")
    editor.will((*TANH, r"\n\{\n", "\n{\n  # Astray.\n"))
    assert "no place for 'Astray.'" in cli("edit", "--source", path).err
    assert path.read_text("utf-8") == text.replace("= Relu", "= Tanh")


def test_comments_reach_a_source_file_that_is_the_target(editor):
    editor.will((r"\n\{\n", "\n{\n  # Why.\n"))
    assert not cli("edit", "--source", export("dynamo"), "-o", "t.onnxsrc").err
    assert "# Why." in Path("t.onnxsrc").read_text("utf-8")
    cli("convert", "t.onnxsrc", "back/m.onnx", status=Path("back").mkdir() or 0)
    assert Path("back/m.onnx").read_bytes() == Path("m.onnx").read_bytes()


def test_a_sources_warnings_show_on_loading():
    path = by_hand("h.onnxsrc", "# first", "#: first")
    assert "h.onnxsrc:5:16: warning: this note is ignored" in cli(path, stdin="").err


EDITS = {
    "operator": TANH,
    "added": (r"(\n  y = Softmax [^\n]*)", r"\1\n  y = Neg (y)"),
    "weight": (r"Softmax \(", "Softmax (gain * ", r"\nweights \{", r"\g<0>\n  float gain = {3.0}"),
    "function": (
        r"Relu \(",
        "Act (",
        r"\nweights",
        r"\nAct (x) => (y)\n{\n  y = Elu (x)\n}\n\g<0>",
    ),
}


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_replays_on_the_next_export(editor, style, edit):
    editor.will(EDITS[edit], EDITS[edit])
    cli(export(style), stdin="edit --source\nhistory s.textir\nsave a.onnx")
    script = Path("s.textir").read_text("utf-8")
    assert script.startswith('patch --source {\n  "edition ')
    assert len(script) < 600
    assert "#=" not in script
    cli("apply", "m.onnx", "-f", "s.textir", "-o", "b.onnx")
    assert read("a.onnx").graph.node == read("b.onnx").graph.node
    proto = Normed(style, counter=500, early="Abs", blocks=5).proto()
    for weight in proto.graph.initializer:
        if weight.dims and weight.data_type == 1:
            weight.raw_data = (np.frombuffer(weight.raw_data, np.float32) * 2).tobytes()
    onnx.save(proto, "next.onnx")
    cli("apply", "next.onnx", "-f", "s.textir", "-o", "replayed.onnx")
    cli("edit", "--source", "next.onnx", "-o", "by_hand.onnx")
    assert read("replayed.onnx") == read("by_hand.onnx") != proto


def test_a_named_layers_edit_replays_there_alone(monkeypatch):
    monkeypatch.setattr("textir.repl.editor._run_editor", at_the_cursor)
    cli(export("legacy"), stdin="edit --source blocks.2\nhistory s.textir")
    cli("apply", export("legacy", "next.onnx", blocks=6), "-f", "s.textir", "-o", "out.onnx")
    changed = [node.name for node in read("out.onnx").graph.node if node.op_type == "Tanh"]
    assert changed == ["/blocks.2/mlp/Relu"]
    said = cli("apply", export("legacy", "short.onnx", blocks=2), "-f", "s.textir", status=2).err
    assert "no layer is named 'blocks.2'" in said


def replayed(editor, edit, before, after, status=0):
    """Record an edit of one text, check that it replays there, and replay it on another."""
    editor.will(edit)
    cli(by_hand("h.onnxsrc", *before), stdin="edit\nhistory s.textir\nsave a.onnxsrc")
    cli("apply", "h.onnxsrc", "-f", "s.textir", "-o", "b.onnxsrc")
    assert Path("a.onnxsrc").read_text("utf-8") == Path("b.onnxsrc").read_text("utf-8")
    path = by_hand("next.onnxsrc", *after)
    said = cli("apply", path, "-f", "s.textir", "-o", path, status=status).err
    return said if status else path.read_text("utf-8")


TWICE = ("  y = Neg", "  h = Abs (h)\n  h = Sin (h)\n  h = Abs (h)\n  y = Neg")
KEPT = ("  # The", "  k = Cos (x)\n  # The")
MIXED = ("  y = Neg (h)", "  k = Cos (x)\n  y = h - k")


@pytest.mark.parametrize(
    ("edit", "before", "after", "expected"),
    [
        (TANH, (), ("the kink", "mine"), "  # mine\n  h = Tanh (x * self.gain)  # the kink"),
        (("kink", "bend"), (), ("\n", "\r\n"), "{\n  h = Relu (x * self.gain)  # the bend\n"),
        ((r"(Sin \(h\)\n  h = )Abs", r"\1Exp"), TWICE, TWICE, "Abs (h)\n  h = Sin (h)\n  h = Exp"),
        (("  y = Neg", "  h = Sin (h)\n  y = Neg"), (), ("0..3", "0..2"), "  }\n  h = Sin (h)\n"),
        ((r"0\.\.3", "0..2", r"  [^\n]*3\.gain.*?\n", ""), (), ("5.0", "7.0"), "4.0}\n}"),
        (("1.5", "9.5"), (), ("1.5}", "1.5}  # mine"), "  # mine\n  float[2] blocks.0.gain = {0.5, 9.5}"),
        (("  y = Neg", "  y = Neg (h)\n  y = Neg"), (), (), "  y = Neg (h)\n  y = Neg (h)\n"),
        (("h - k", "h * k"), MIXED, (*MIXED, "Cos", "Sin"), "  k = Sin (x)\n  y = h * k"),
        (("^", "# Mine.\n"), (), (), f"# Mine.\n{SOURCE_LINE}\n<"),
        (("18", "19"), (), ("Abs", "Cos"), f'{SOURCE_LINE}\n<ir_version: 10, opset_import: ["" : 19'),
    ],
)  # fmt: skip
def test_a_statement_is_found_by_its_code_and_its_neighbours(editor, edit, before, after, expected):
    assert expected in replayed(editor, edit, before, after)


@pytest.mark.parametrize(
    ("edit", "before", "after", "message"),
    [
        (TANH, (), ("Relu", "Elu"), "'h = Relu (x * self.gain)' is not in Block"),
        (TANH, (), ("Block", "Unit"), "no function is named 'Block'"),
        ((r"Sin \(", "Exp ("), TWICE, (*TWICE, "Abs (h)", "Sin (h)"), "is ambiguous in the graph"),
        ((r"(Sin \(h\)\n  h = )Abs", r"\1Exp"), TWICE, ("  y = Neg", "  h = Abs (h)\n  y = Neg"),
         "'h = Sin (h)' is not in the graph"),
        ((r"Neg \(h\)", "h - k"), KEPT, (*KEPT, "  y = Neg", "  k = Sin (k)\n  y = Neg"),
         "it needs 'k', which means another value"),
        ((r"y = Neg \(h\)", "k = Neg (h)\n  y = k * k"), (), KEPT, "it binds 'k', which is in use"),
        (("  y = Neg", "  h = Sin (h)\n  y = Neg"), (), ("  y = Neg", "  h = Sin (h)\n  y = Neg"),
         "is in the graph already"),
        (("1.5", "9.5"), (), ("0.5", "0.75"), "would bring the old ones"),
        ((r"0\.\.3", "0..4", r"\}\n\Z", "  float[2] blocks.4.gain = {5.0, 6.0}\n}\n"), (),
         ("6.0", "6.5"), "'blocks.3.gain' has other values"),
        ((r"\}\n\Z", "  float k = {1.0}\n}\n"), (), ("weights {", "weights {\n  float k = {2.0}"),
         "the weight 'k' is there already"),
        ((r"h - k", "h * k"), MIXED, (*MIXED, "k = Cos", "j = Cos", "  y = h", "  k = Sin (x)\n  y = h"),
         "it needs 'k', which means another value"),
        ((r"Sin \(", "Exp ("), TWICE, ("  # The", "  h = Sin (h)\n  # The"), "'h', which goes elsewhere"),
        ((r"y = Neg \(h\)", "k = Neg (h)\n  y = k * k"), KEPT,
         (*KEPT, "Neg (h)", "Neg (h)\n  y = y + k"), "it binds 'k', which is in use"),
        (TANH, (), ("0..3", "0..2", "  y = Neg", "  [blocks.3] h = Last (h)\n  y = Neg", "weights {",
                    "Last (x) => (y) { y = Relu (x * self.gain) }\nweights {"),
         "the layer 'blocks.3' does not call 'Block'"),
    ],
)  # fmt: skip
def test_a_patch_that_would_do_something_else_is_refused(editor, edit, before, after, message):
    assert message in replayed(editor, edit, before, after, status=2)


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ('{ "edition 7" }', "this textir knows"),
        ('{ "in Block" "+Block (x) => (y) { y = x }" }', "'Block' is there already"),
        ('{ "in the weights" "-nothing =" }', "no weight is named 'nothing'"),
        ('{ "in the weights" "+?" }', "'?' is no line of the weights"),
        ('{ "=h" "-y = Neg (h)" }', "reads NAME is STATEMENT"),
        ('{ "-y = Neg (h)" "+y = Neg (hh)" }', "the patched text:10:10: error: 'hh'"),
        ('{ "@y = Neg (h)" "-h = Abs (x)" }', "'h = Abs (x)' has moved"),
    ],
)
def test_a_typed_patch_that_does_not_fit_is_refused(patch, message):
    assert message in cli("apply", by_hand(), "-c", f"patch --source {patch}", status=2).err


def test_a_typed_patch():
    patch = 'patch --source { "-y = Neg(h)" "+y = h * 0.0 + 2.0" }'
    cli("apply", by_hand(), "-c", patch, "-o", "out.onnx")
    assert run("out.onnx", x=floats([1, 2]))[0].tolist() == [[2, 2]]
    write("twice.onnx", "g (float x) => (float y) { y = Neg (x) y = Abs (x) }")
    assert "only the flat text" in cli("apply", "twice.onnx", "-c", patch, status=2).err


@pytest.mark.real
@pytest.mark.filterwarnings("ignore")
def test_smollm_with_a_cache(editor):
    from tests import exports

    path = exports.with_a_cache(exports.smollm(), Path("m.onnx"))
    stamp, before = path.stat().st_mtime_ns, read(path)
    editor.will((r"\n\{\n", "\n{\n\n"), (r"Sigmoid \(", "Tanh ("), (r"\.\.29", "..3") * 3)
    assert "no change" in cli("edit", "--source", path).out
    assert path.stat().st_mtime_ns == stamp
    assert "· 30 layers\n" in cli("edit", "--source", path).out
    is_expected = path.read_bytes() == with_operator(before, "Sigmoid", "Tanh").SerializeToString()
    assert is_expected  # too large for pytest to explain
    cli("edit", "--source", path)
    graph = textir.load(path)
    assert ops(graph).count("Tanh") == 4
    assert (len(graph.inputs), len(graph.outputs)) == (3 + 8, 1 + 8)
    assert len(graph.initializers) == len(before.graph.initializer) - 26 * 9
    assert not [name for name in graph.tensors() if re.search(r"layers\.([4-9]|\d\d)", name)]
    cli("check", path)
    path.unlink()
