"""`edit` in the layered text, and its patches."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.stacks import STYLES, Normed, export
from tests.support import assert_same_bits, cli, files, ops, run, write
from textir.repl.console import Console

TANH = ("= Relu", "= Tanh")
DROP = (r'  \["blocks.1"\].*?\)[^\n]*\n', "", r"\(blocks_1,", "(blocks_0,")


class Editor:
    """Stands in for the user: each visit makes substitutions, and notes what it was shown."""

    def __init__(self):
        self.visits, self.texts, self.lines = [], [], []

    def will(self, *visits):
        self.visits = list(visits)

    def __call__(self, session, path, line):
        assert list(path.parent.iterdir()) == [path]  # no weight is copied out
        text = path.read_bytes().decode()
        self.texts.append(text)
        self.lines.append(text.split("\n")[line - 1].strip())
        changes = self.visits.pop(0) if self.visits else ()
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            text, count = re.subn(old, new, text, count=1, flags=re.DOTALL)
            assert count, old
        path.write_bytes(text.encode())


@pytest.fixture
def editor(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("drafts")))
    monkeypatch.setattr("textir.repl.editor._run_editor", stand_in := Editor())
    return stand_in


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(Console, "interactive", True)


def read(path):
    return onnx.load(path, load_external_data=False)


def with_operator(proto, old, new, where=lambda node: True):
    for node in proto.graph.node:
        if node.op_type == old and where(node):
            node.op_type = new
    return proto


def stored(style="dynamo"):
    cli("convert", "--layered", export(style), "t.onnxtxt")
    return Path("t.onnxtxt")


@pytest.mark.parametrize("style", STYLES)
def test_a_change_in_a_function_reaches_every_layer_and_nothing_else(editor, style):
    export(style)
    before, expected = files(), with_operator(read("m.onnx"), "Relu", "Tanh")
    assert cli("edit", "--layered", "m.onnx").out == "no change\n"
    editor.will((r"\n\{\n", "\n{\n\n"))
    assert "no change" in cli("edit", "--layered", "m.onnx").out
    assert files() == before
    editor.will(TANH)
    said = cli("edit", "--layered", "m.onnx").out
    assert "· 4 layers\n" in said
    assert said.count("Tanh (") == 1
    assert files() == before | {"m.onnx": expected.SerializeToString()}


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
def test_deleting_a_call_drops_its_layer(editor, style):
    editor.will((r'  \["blocks.3"\].*?\)[^\n]*\n', "", r"\(blocks_3\)", "(blocks_2)"))
    cli("edit", "--layered", export(style), "-o", "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_same_bits(
        run("out.onnx", Normed.feed()), run(Normed(style, blocks=3).proto(), Normed.feed())
    )
    assert len(read("out.onnx").graph.initializer) == len(
        Normed(style, blocks=3).proto().graph.initializer
    )


@pytest.mark.parametrize("source", ["m.onnx", "t.onnxtxt"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("blocks.2", [2]), ("blocks.2.mlp", [2]), ("blocks.[1-2]", [1, 2])],
)
def test_a_named_layer_changes_alone(editor, source, name, expected):
    stored("legacy")
    editor.will((r"(\nMlp_\d \(.*?)= Relu", r"\1= Tanh"))
    cli("edit", "--layered", source, name, "-o", "out.onnx")
    changed = [node.name for node in read("out.onnx").graph.node if node.op_type == "Tanh"]
    assert changed == [f"/blocks.{index}/mlp/Relu" for index in expected]
    assert editor.lines[0].startswith("up_matmul =" if name.endswith("mlp") else "norm =")


def test_where_the_editor_opens(editor):
    export("legacy")
    for name in ([], ["/blocks.2/mlp/Relu"], ["blocks.1.mlp.up.bias"], ["x"]):
        cli("edit", "--layered", "m.onnx", *name)
    cli("edit", "m.onnx")
    cli("edit", "m.onnx", "blocks.2.mlp")
    starts = ["matmul =", "relu =", 'float[40] "blocks.1.mlp.up.bias"', "matmul ="]
    starts += ['["/embed/MatMul"]', '["/blocks.2/mlp/up/MatMul"]']
    assert [line[: len(s)] for line, s in zip(editor.lines, starts, strict=True)] == starts


def test_which_form_opens(editor):
    def is_layered(*arguments):
        cli("edit", *arguments)
        return editor.texts[-1].startswith("#: textir 2 layered")

    assert is_layered(stored())
    assert editor.texts[-1] == Path("t.onnxtxt").read_text("utf-8")
    assert "edited as it stands" in cli("edit", "--flat", "t.onnxtxt", status=2).err
    assert not is_layered("m.onnx")


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        (("= Relu", "= Rellu"), "relu = Rellu", "did you mean 'Relu'?"),
        ((r"Relu \(up\)", "Relu (upp)"), "relu = Relu", "'upp' is not defined; did you mean 'up'"),
        ((r"Relu \(up\)", "Relu (up"), None, "error"),
        ((r"Relu \(up\)", "Not (up_bias)"), "relu = Not", "(in blocks.0.mlp and 3 other layers)"),
        (DROP[:2], '["blocks.2"]', "'blocks_1' is not defined"),
        ((r"layers\.MLP", "layers.MPL"), "mlp = layers.MPL", "no layer is named 'MPL'"),
        (("^[^\n]*\n", ""), "<ir_version", "must start with the line '#: textir 2 layered'"),
    ],
)
def test_a_mistake_is_shown_once_at_its_line(editor, terminal, monkeypatch, change, line, message):
    export("dynamo")
    before, answers = files(), [True, False]
    monkeypatch.setattr(Console, "confirm", lambda *_: answers.pop(0))
    editor.will(change)
    said = cli("edit", "--layered", "m.onnx", status=2).err
    assert message in said
    places = re.findall(r"onnxtxt:(\d+):\d+: error", said)
    assert places
    assert set(map(places.count, places)) == {2}  # once on each of the two visits
    assert editor.lines[1].startswith(line or "")
    assert files() == before


@pytest.mark.parametrize("source", ["m.onnx", "t.onnxtxt"])
def test_a_kept_text_can_be_finished_as_the_message_says(editor, source):
    stored()
    data = Path("m.onnx.data").read_bytes()
    expected = with_operator(read("m.onnx"), "Relu", "Tanh")
    editor.will(("= Relu", "= Tnah"))
    said = cli("edit", "--layered", source, status=2).err
    kept = Path(re.search(r"kept in (.*)", said)[1])
    kept.write_text(kept.read_text("utf-8").replace("Tnah", "Tanh"), "utf-8")
    cli(*shlex.split(said.splitlines()[-1])[1:])
    if source != "m.onnx":
        assert Path(source).read_text("utf-8").count("= Tanh") == 1
        cli("convert", source, "m.onnx")
    assert (read("m.onnx"), Path("m.onnx.data").read_bytes()) == (expected, data)


def test_a_kept_text_has_the_weights_that_no_file_has(editor):
    np.save("w.npy", np.arange(40, dtype=np.float32))
    editor.will(("= Relu", "= Tnah"))
    commands = "weight blocks.0.mlp.up.bias --load w.npy\nedit --layered"
    said = cli(export("legacy"), stdin=commands, status=2).err
    cli(*shlex.split(said.splitlines()[-1])[1:])
    assert textir.load("m.onnx").tensors()["blocks.0.mlp.up.bias"].values[39] == 39


def test_a_binary_does_not_turn_layered(editor):
    editor.will(TANH, (r"Tanh \(up\)", "Tanh (up)  # bounded"))
    cli(export("dynamo"), stdin="edit --layered\nsave out.onnxtxt\nsave m.onnx")
    cli("convert", "m.onnx", "flat.onnxtxt")
    assert Path("out.onnxtxt").read_bytes() == Path("flat.onnxtxt").read_bytes()
    assert not Path("out.onnxtxt.map").exists()
    assert not cli("m.onnx", stdin="edit --layered\nsave out.onnxtxt").err
    assert Path("out.onnxtxt").read_text("utf-8").count("# bounded") == 4


@pytest.mark.parametrize("style", STYLES)
def test_a_flat_text_keeps_its_layout_and_comments(editor, style):
    cli("convert", export(style), "f.onnxtxt", "--inline", "40")
    path = Path("f.onnxtxt")
    text = path.read_text("utf-8").replace("= Div (", "=   Div(").replace("\n{\n", "\n{\n  # Go.\n")
    text = re.sub(r"(.*= Sqrt)", r"  # root\n\1", text, count=3).replace("\n", "\r\n")
    path.write_bytes(text.encode())
    editor.will(TANH)
    cli("edit", "--layered", path)
    assert path.read_bytes().decode() == text.replace(*TANH)
    editor.will((r"(\n  \w+ = Tanh)", r"\n  # Bounded.\1", r"(\n<domain)", r"\n# Astray.\1"))
    assert "no place for 'Astray.'" in cli("edit", "--layered", path).err
    assert path.read_bytes().count(b"# Bounded.") == 4
    assert path.read_bytes().decode().replace("  # Bounded.\r\n", "") == text.replace(*TANH)


def test_a_stored_text_keeps_what_is_typed(editor):
    path = stored()
    text = path.read_text("utf-8")
    editor.will(("\n<domain", "\n# Why.\n<domain"))
    cli("edit", path)
    assert path.read_text("utf-8") == (text := text.replace("\n<domain", "\n# Why.\n<domain", 1))
    editor.will((r"= Relu \(up\)", "=  Tanh(up)  # bounded"))
    cli(path, stdin="edit\nsave\nsave out.onnx")
    assert path.read_text("utf-8") == text.replace("= Relu (up)", "=  Tanh(up)  # bounded")
    assert read("out.onnx").graph.node == with_operator(read("m.onnx"), "Relu", "Tanh").graph.node


def test_a_flat_patch_leaves_a_stored_text_layered():
    path = stored("legacy")
    path.write_text(text := path.read_text("utf-8").replace("\n<domain", "\n# Why.\n<domain", 1))
    line = '[\\"/Softmax\\"] y = {} <axis = -1> (\\"/blocks.3/Add_output_0\\")'
    patch = f'patch {{ "-{line.format("Softmax")}" "+{line.format("Hardmax")}" }}'
    cli("apply", path, "-c", patch, "-o", path)
    assert path.read_text("utf-8") == text.replace("= Softmax", "= Hardmax")


EDITS = {
    "operator": TANH,
    "added": (r"(\n  y = Add \(x, )mul\)", r"\n  neg = Neg (mul)\1neg)"),
    "dropped": DROP,
    "weight": (r"\n>\n", ",\n  float gain = {3.0}\n>\n", r"(\n  y = Softmax[^(]*)\((\w+)\)",
               r"\n  scaled = Mul (\2, gain)\1(scaled)"),
    "function": ("= Relu", "= layers.Act", r'(: 18)(\]>\nM[Ll])', r'\1, "layers" : 1\2', r"\Z",
                 '\n<domain: "layers", opset_import: ["" : 18]>\nAct (x) => (y)\n{\n  y = Elu (x)\n}\n'),
}  # fmt: skip


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_replays_on_the_next_export(editor, style, edit):
    editor.will(EDITS[edit], EDITS[edit])
    cli(export(style), stdin="edit --layered\nhistory s.textir\nsave a.onnx")
    script = Path("s.textir").read_text("utf-8")
    assert script.startswith("patch --layered {")
    assert len(script) < 1200
    assert "#=" not in script
    cli("apply", "m.onnx", "-f", "s.textir", "-o", "b.onnx")
    assert read("a.onnx").graph.node == read("b.onnx").graph.node
    proto = Normed(style, counter=500, early="Abs").proto()
    for weight in proto.graph.initializer:
        if weight.dims and weight.data_type == 1:
            weight.raw_data = (np.frombuffer(weight.raw_data, np.float32) * 2).tobytes()
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    del proto.graph.value_info[:]
    onnx.save(proto, "next.onnx")
    cli("apply", "next.onnx", "-f", "s.textir", "-o", "replayed.onnx")
    cli("edit", "--layered", "next.onnx", "-o", "by_hand.onnx")
    assert read("replayed.onnx") == read("by_hand.onnx") != proto


def test_a_line_is_found_in_its_own_function(editor):
    editor.will((r"(\nMlp_2 \(.*?)= Relu", r"\1= Tanh"))
    cli(export("legacy"), stdin="edit --layered blocks.2\nhistory s.textir")
    cli("apply", export("legacy", "next.onnx", blocks=6), "-f", "s.textir", "-o", "out.onnx")
    changed = [node.name for node in read("out.onnx").graph.node if node.op_type == "Tanh"]
    assert changed == ["/blocks.2/mlp/Relu"]
    said = cli("apply", export("legacy", "short.onnx", blocks=2), "-f", "s.textir", status=2).err
    assert "no layer is named 'blocks.2'" in said


def test_a_patch_keeps_a_stored_texts_other_lines():
    path = stored()
    text = path.read_text("utf-8").replace("= Relu (up)", "= Relu(\n  up)").replace("\n", "\r\n")
    path.write_bytes(text.encode())
    patch = 'patch --layered { "in MLP" "-relu = Relu (up)" "+  relu = Tanh (up)" }'
    cli("apply", path, "-c", patch, "-o", path)
    assert path.read_bytes().decode() == text.replace("Relu(\r\n  up)", "Tanh (up)")


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ('--layered { "in Norm" "-relu = Relu (up)" }', "'relu = Relu (up)' is not in Norm"),
        ('--layered { "in Gone" "-y = Neg (x)" }', "no function is named 'Gone'"),
        ('--layered { "in MLP" "+MLP (x) => (y) {" "+}" }', "'MLP' is there already"),
        ('--layered { "-#: textir 2 layered" }', "must start with the line"),
        ('--layered { "?" }', "starts with @, - or +"),
        ('{ "in MLP" "-relu = Relu (up)" }', "no function is named 'MLP'"),
        ("--flat { }", "after --source or --layered [LAYER] at most"),
        ("--layered", "a list of quoted lines"),
    ],
)
def test_a_patch_that_does_not_fit_is_refused(patch, message):
    assert message in cli("apply", export("dynamo"), "-c", f"patch {patch}", status=2).err


def test_a_renamed_weight_does_not_bring_old_values(editor):
    editor.will(('"embed.bias" =', "shift =", '"embed.bias"', "shift"))
    cli(export("legacy"), stdin="edit --layered\nhistory s.textir")
    np.save("w.npy", np.ones(8, np.float32))
    commands = "weight embed.bias --load w.npy; source s.textir"
    assert "does not apply" in cli("apply", "m.onnx", "-c", commands, status=2).err


@pytest.fixture(scope="module", params=["dynamo", "legacy"])
def smollm(request, tmp_path_factory):
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = transformers.AutoModelForCausalLM.from_pretrained(
                "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
            )

        def forward(self, ids, mask):
            return self.net(input_ids=ids, attention_mask=mask, use_cache=False).logits

    folder, ids = tmp_path_factory.mktemp("smollm"), torch.arange(16).reshape(2, 8)
    arguments, is_dynamo = (ids, torch.ones_like(ids)), request.param == "dynamo"
    torch.onnx.export(Logits().eval(), arguments, folder / "m.onnx", dynamo=is_dynamo)
    yield folder / "m.onnx"
    shutil.rmtree(folder)


@pytest.mark.real
def test_smollm(editor, smollm):
    stamps = {path: path.stat().st_mtime_ns for path in smollm.parent.iterdir()}
    editor.will((r"\n\{\n", "\n{\n\n"), ("= Sigmoid", "= Tanh"))
    assert "no change" in cli("edit", "--layered", smollm).out
    assert stamps == {path: path.stat().st_mtime_ns for path in smollm.parent.iterdir()}
    expected = with_operator(read(smollm), "Sigmoid", "Tanh").SerializeToString()
    assert "· 30 layers\n" in cli("edit", "--layered", smollm).out
    is_expected = smollm.read_bytes() == expected  # too large for pytest to explain
    assert is_expected
    editor.will((r'  \["layers.7"\].*?\)[^\n]*\n', "", r"\(layers_7,", "(layers_6,"))
    cli("edit", "--layered", smollm)
    graph = textir.load(smollm)
    assert ops(graph).count("Tanh") == 29
    assert not [name for name in graph.tensors() if "layers.7." in name]
    cli("check", smollm)


@pytest.mark.parametrize(
    ("start", "fits"),
    [
        ("v5 = Tanh (x)", True),
        ("v3 = Abs (x) v4 = Tanh (v3) v5 = Tanh (v4)", False),  # now `tanh` is another value
    ],
)
def test_a_replayed_line_reads_the_value_that_it_read(editor, start, fits):
    frame = "g (float[2] x) => (float[2] y) {{ {} v6 = Sin (v5) v7 = Cos (v6) y = Neg (v7) }}"
    write("m.onnx", frame.format("v5 = Tanh (x)"))
    editor.will((r"Neg \(cos\)", "Sub (cos, tanh)"))
    cli("m.onnx", stdin="edit --layered\nhistory s.textir")
    write("next.onnx", frame.format(start).replace("v", "v1"))
    said = cli("apply", "next.onnx", "-f", "s.textir", "-o", "o.onnx", status=0 if fits else 2).err
    if fits:
        assert read("o.onnx").graph.node[-1].input == ["v17", "v15"]
    else:
        assert "it reads 'tanh', and no one value in the graph is computed as that was" in said


def test_an_earlier_save_does_not_change_a_later_one():
    path = stored()
    path.write_text(re.sub("  #=.*", "", path.read_text("utf-8")), "utf-8")
    for name, saves_first in (("a", False), ("b", True)):
        graph = textir.load(path)
        textir.strip(graph)
        if saves_first:
            textir.save(graph, "first.onnxtxt")
        textir.outline(graph)
        textir.set(graph, graph.nodes[0].outputs[0].name, type="float[7]")
        textir.save(graph, f"{name}.onnxtxt")
    assert Path("a.onnxtxt").read_text("utf-8") == Path("b.onnxtxt").read_text("utf-8")
