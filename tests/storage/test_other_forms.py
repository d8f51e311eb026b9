"""ONNX's textproto and JSON forms, and files that are taken for a model."""

from pathlib import Path

import onnx
import onnxruntime
import pytest

import textir
from tests.storage.test_saving import filled, values
from tests.support import cli, files, wire
from textir.storage import other_forms

BOTH = pytest.mark.parametrize("name", ["m.json", "m.textproto"])
FUNCTION = '<domain: "d", opset_import: ["" : 18]>\nF <a> (x) => (y) { y = Neg (x) }'


@pytest.mark.parametrize("suffix", other_forms.FORMS)
def test_what_onnx_writes_is_read_and_written(suffix):
    proto, form = textir.export_onnx(filled(1)), other_forms.FORMS[suffix].lower()
    onnx.save(proto, f"m{suffix}", form)
    assert wire(textir.load(f"m{suffix}")) == proto.SerializeToString()
    cli("check", f"m{suffix}")
    cli("convert", f"m{suffix}", f"again{suffix.upper()}")
    assert Path(f"again{suffix.upper()}").read_bytes() == Path(f"m{suffix}").read_bytes()
    cli(f"m{suffix}", stdin="fold\nsave\nundo\nsave back.onnx")
    assert (len(onnx.load(f"m{suffix}", form).graph.node), values("back.onnx")) == (0, [1, 2])


@BOTH
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_them(name, encoding):
    textir.save(filled(1), name)
    Path(name).write_text(Path(name).read_text(), encoding, newline="\r\n")
    assert wire(textir.load(name)) == wire(filled(1))


@BOTH
def test_their_external_data_is_found_and_guarded(name):
    textir.save(filled(1), name, external_data=True)
    assert values(name) == [1, 2]
    assert "keeps its data" in cli("apply", "-c", f"history {name}.data", name, status=2).err
    cli("convert", name, "m.onnx", "--embed")
    assert values("m.onnx") == [1, 2]
    Path("copy.bin").write_bytes(Path(f"{name}.data").read_bytes())
    Path(name).write_text(Path(name).read_text().replace(f"{name}.data", "copy.bin"))
    said = cli("apply", "m.onnx", "-c", "history copy.bin", status=2).err
    assert f"{name} keeps its data in that file" in said


@BOTH
def test_neither_a_model_nor_another_file_is_written_over(name):
    textir.save(filled(1), name)
    Path("config.json").write_text('{"model_type": "bert"}')
    Path("cut" + name).write_bytes(Path(name).read_bytes()[:200])
    Path("sorted.json").write_text('{"graph": {"name": "g"}, "irVersion": 8}')
    before = files()
    assert "other than a model" in cli("convert", name, "config.json", status=2).err
    for model in (name, "cut" + name, "sorted.json"):
        assert "it holds a model" in cli("apply", name, "-c", f"history {model}", status=2).err
    assert files() == before


@BOTH
def test_what_a_form_cannot_hold_is_refused(name, monkeypatch):
    Path("m.onnx").write_bytes(wire(filled(1)) + b"\xf8\x07\x01")
    assert "would lose some of this model" in cli("convert", "m.onnx", name, status=2).err
    assert not Path(name).exists()
    textir.save(filled(1), name)
    monkeypatch.setitem(other_forms.MAX_BYTES, other_forms.form_of(Path(name)), 4000)
    assert "may have 4.0 kB" in cli("print", name, status=2).err
    with pytest.raises(textir.Error, match=r"may have 4\.0 kB"):
        textir.save(filled(1), "new" + name)


def test_a_binary_model_under_such_a_name():
    Path("m.json").write_bytes(wire(filled(1)))
    cli("apply", "m.json", "-c", "fold", "-o", "m.json")
    assert values("m.json") == [3]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("m.json", b'{"vocab": 1}', 'not an ONNX model in JSON: Message type "onnx.ModelProto" has no field named "vocab"'),
        ("m.json", b'{\n"ir_version": "8",', "line 2"),
        ("m.json", b'{"graph": {"node": [{"op": 1}]}}', 'JSON: Message type "onnx.NodeProto" has no field named "op" at "ModelProto.graph.node[0]"'),
        ("m.json", b"[1]", "not an ONNX model in JSON"),
        ("m.json", b"{}", "it holds no graph"),
        ("m.json", b'{\n"doc_string": "\xe9"}', "line 2 is not UTF-8"),
        ("m.json", b"[" * 100_000, "not an ONNX model in JSON"),
        ("m.prototxt", b'name: "LeNet"\nlayer {}', 'in textproto: 1:1 : Message type "onnx.ModelProto" has no field named "name"'),
        ("m.pbtxt", b"graph { " + b"node { attribute { g { " * 2000, "not an ONNX model in textproto"),
        ("m.onnx", b'{\n  "ir_version": "8"}', "give it the extension .json"),
        ("m.onnx", b"ir_version: 8\ngraph {}", "give it the extension .textproto"),
        ("m.onnxtxt", b"y = Neg (x)", "m.onnxtxt:1:3: error: this is a lone node"),
        ("m.onnxtxt", b"[a] y = Neg (x)\nz = Abs (y)", "this is a list of nodes"),
        ("m.onnxtxt", FUNCTION.encode(), "this is a lone function"),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_the_message_names_the_cause(name, content, said):
    Path(name).write_bytes(content)
    assert said in cli("print", name, status=2).err
    assert said in "".join(cli("check", name, status=None)[1:])


def test_a_function_that_also_reads_as_a_model():
    Path("f.onnxtxt").write_text(FUNCTION.replace("<a> ", ""))
    assert "looks like a lone function" in cli("convert", "f.onnxtxt", "f.onnx").err
    assert "looks like a lone function" in cli("check", "f.onnxtxt", status=1).out


@pytest.mark.parametrize("name", ["m.onnx", "m.json", "m.textproto"])
def test_a_lone_part(name):
    graph = textir.export_onnx(filled(1)).graph
    parts = {
        "function": onnx.parser.parse_function(FUNCTION),
        "node": onnx.parser.parse_node("y = Elu <alpha = 1.0> (x)"),
        "graph": graph,
        "tensor": graph.initializer[0],
    }
    form = onnx.serialization.registry.get_format_from_file_extension(Path(name).suffix)
    for noun, part in parts.items():
        Path(name).write_bytes(onnx.serialization.registry.get(form).serialize_proto(part))
        assert f"it holds a lone {noun}, not a whole model" in cli("print", name, status=2).err


def test_onnxruntimes_own_format():
    options, graph = onnxruntime.SessionOptions(), filled(1)
    options.optimized_model_filepath, options.log_severity_level = "m.ort", 4
    onnxruntime.InferenceSession(wire(graph), options)
    assert "onnxruntime's own .ort format" in cli("print", "m.ort", status=2).err
    with pytest.raises(textir.Error, match="a model's name ends in"):
        textir.save(graph, "m.ort")


def test_a_save_says_that_it_drops_a_textprotos_comments():
    graph = textir.parse(
        '<ir_version: 10, opset_import: ["": 18]> g (float "#x") => (float "#x") {}'
    )
    textir.save(graph, path := Path("m.textproto"))
    assert "comments" not in cli("apply", path, "-c", "prefix a", "-o", path).out
    path.write_text(f"{path.read_text()}  # mine")
    assert "comments in m.textproto" in cli("apply", path, "-c", "prefix b", "-o", path).out


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("m.json", '{"graph": 3}', "of the wrong kind for its field$"),
        ("m.onnx", "<\n  ir_version: 10\n> g () => () {}", "the extension .onnxtxt"),
    ],
)
def test_a_mistake_is_told_in_plain_words(name, content, said):
    Path(name).write_text(content)
    with pytest.raises(textir.Error, match=said):
        textir.load(name)
