"""What a save writes for another folder: the data in use, and a word on all that the model needs."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.decoders import assert_generates_like, decoder
from tests.support import cli, model, run
from textir.errors import byte_size
from textir.numbered import selected

CUT = "remove layers.[2-3]"
FORMS = [["m.onnx"], ["m.onnxtxt"], ["m.onnxtxt", "--layered"], ["m.onnxsrc"]]


@pytest.fixture(autouse=True)
def saved():
    for folder in ("in", "out", "back"):
        Path(folder).mkdir()
    proto = textir.export_onnx(decoder("genai"))
    onnx.save(proto, "in/m.onnx", save_as_external_data=True, location="m.data", size_threshold=64)


def shipped(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def assert_cut(folder):
    weights = decoder("genai").tensors()
    assert weights["model/layers.3/attn/o_proj.weight"].values.tobytes() not in shipped(folder)
    assert weights["model/layers.1/attn/o_proj.weight"].values.tobytes() in shipped(folder)


@pytest.mark.parametrize("form", FORMS, ids=" ".join)
def test_what_is_removed_does_not_ship(form):
    before = shipped("in")
    cli("apply", "in/m.onnx", "-c", CUT, "-o", f"out/{form[0]}", *form[1:])
    said = cli("convert", f"out/{form[0]}", "back/m.onnx").out
    assert_cut("out"), assert_cut("back")
    size = byte_size(Path("back/m.data").stat().st_size)
    assert said == f"wrote m.data ({size})\nback/m.onnx needs m.data ({size})\n"
    assert_generates_like(decoder("genai", range(2)), "back/m.onnx")
    assert shipped("in") == before


@pytest.mark.parametrize("form", FORMS, ids=" ".join)
def test_nor_after_a_save_in_place(form):
    stored = f"in/{form[0]}"
    cli("convert", "in/m.onnx", stored, *form[1:])
    cli("apply", stored, "-c", CUT, "-o", stored)
    textir.save(textir.load(stored), "out/m.onnx")
    assert_cut("out")
    assert_generates_like(decoder("genai", range(2)), "out/m.onnx")


def test_in_the_same_folder_the_data_stays_and_the_save_says_so():
    data = Path("in/m.data").read_bytes()
    said = cli("apply", "in/m.onnx", "-c", CUT, "-o", "in/cut.onnx").out.splitlines()
    assert re.fullmatch(r"in.cut.onnx needs m.data \(26 kB, of which 16 kB in use\)", said[-2])
    assert Path("in/m.data").read_bytes() == data


@pytest.mark.parametrize("form", FORMS[2:], ids=" ".join)
def test_convert_says_when_a_map_keeps_unused_data(form):
    cli("apply", "in/m.onnx", "-c", CUT, "-o", "in/cut.onnx")
    text, kept = f"back/{form[0]}", "kept all of m.data (26 kB, of which 16 kB in use)"
    assert kept in cli("convert", "in/cut.onnx", text, *form[1:]).out
    assert kept in cli("convert", text, "back/m.onnx").out
    assert "kept" not in cli("convert", text, "out/m.onnx", "--external-data").out
    assert_cut("out")


def test_a_second_save_names_the_data_that_the_first_left_behind():
    cli("convert", "in/m.onnx", "out/m.onnx")
    said = cli("apply", "in/m.onnx", "-c", CUT, "-o", "out/m.onnx").out
    assert re.search("still there, but no longer needed by out.m.onnx: 'm.data'\n", said)
    assert "still there" not in cli("apply", "in/m.onnx", "-c", CUT, "-o", "out/m.onnx").out
    Path("out/m.1.data").unlink()
    assert "still there" not in cli("convert", "in/m.onnx", "out/m.onnx").out


def test_stages_that_share_a_data_file_share_it_once_merged():
    for name, option in (("first", "--outputs"), ("second", "--inputs")):
        cli("apply", "in/m.onnx", "-c", f"extract {option} layers.1", "-o", f"in/{name}.onnx")
    for target in ("in/joined.onnx", "out/joined.onnx"):
        said = cli("apply", "in/first.onnx", "-c", "merge in/second.onnx", "-o", target).out
        assert said.splitlines()[-2].endswith("needs m.data (26 kB)")
    assert Path("out/m.data").read_bytes() == Path("in/m.data").read_bytes()
    assert_generates_like(decoder("genai"), "out/joined.onnx")


def test_a_source_text_drops_a_removed_weight_that_it_would_now_call_otherwise():
    graph = model(
        '<ir_version: 9, opset_import: ["" : 18, "l" : 1]> '
        "g (float[N] x) => (float[N] y, float[N] z) {"
        " y = l.F <v = float[1] w0 {0}> (x)  z = l.G <v = float[1] w1 {0}> (x) }"
        + "".join(
            f' <domain: "l", opset_import: ["" : 18]> {name} <v> (a) => (b)'
            " { k = Constant <value: tensor = @v> ()  b = Add (a, k) }"
            for name in "FG"
        )
    )
    for step, node in enumerate(graph.nodes, 1):
        node.attrs["v"].values = np.arange(300, dtype="f") * step
    textir.save(graph, "in/f.onnxsrc")
    cli("apply", "in/f.onnxsrc", "-c", "extract --outputs z", "-o", "out/f.onnxsrc")
    assert [node.attrs["v"].values.tobytes() in shipped("out") for node in graph.nodes] == [0, 1]


def test_every_file_is_named_however_many_there_are():
    names = [f"w{7 * at}" for at in range(80)]
    stored = ", ".join(f'float[200] {name} = ["location": "{name}"]' for name in names)
    graph = model(f"g () => (float[N] y) <{stored}> {{ y = Sum ({', '.join(names)}) }}")
    Path("in/w.onnx").write_bytes(textir.export_onnx(graph).SerializeToString())
    for name in names:
        Path("in", name).write_bytes(VALUES)
    spelling = cli("convert", "in/w.onnx", "out/w.onnx").out.splitlines()[-1].split()[2]
    assert selected(spelling, names) == names


def test_a_text_names_its_weights_and_its_map():
    said = cli("convert", "in/m.onnx", "out/m.onnxsrc").out.splitlines()[-1]
    count = len(list(Path("out/weights").glob("?" * 32)))
    assert re.fullmatch(
        rf"out.m.onnxsrc needs {count} files in weights. \(.*\), m.onnxsrc.map", said
    )


def with_data(location, content, *spans):
    """Save a model that joins the floats at these offsets and lengths."""
    Path("in", location).write_bytes(content)
    place = '["location": "{}", "offset": "{}", "length": "{}"]'.format
    stored = [f"float[{n // 4}] w{i} = {place(location, at, n)}" for i, (at, n) in enumerate(spans)]
    read = ", ".join(f"w{i}" for i in range(len(spans)))
    text = f"g () => (float[N] y) <{', '.join(stored)}> {{ y = Concat <axis = 0> ({read}) }}"
    Path("in/w.onnx").write_bytes(textir.export_onnx(model(text)).SerializeToString())


VALUES = np.arange(1, 201, dtype="f").tobytes()
HEADER = (24).to_bytes(8, "little") + b'{"a":{}}'.ljust(24)


@pytest.mark.parametrize(
    ("location", "content", "spans", "written"),
    [
        ("w.bin", VALUES + bytes(3296) + VALUES, [(0, 800), (4096, 800)], None),
        ("w.safetensors", HEADER + VALUES, [(32, 800)], None),
        ("w.safetensors", HEADER + VALUES, [(432, 400)], {"w.safetensors.data": VALUES[400:]}),
        ("w.bin", VALUES, [(200, 400), (200, 400), (400, 400)], {"w.bin": VALUES[200:]}),
        ("w.bin", VALUES + bytes(70_000), [(0, 800)], {"w.bin": VALUES}),
    ],
    ids=["padding", "header", "header and more", "shared bytes", "many zeros"],
)
def test_which_files_are_copied_unchanged(location, content, spans, written):
    with_data(location, content, *spans)
    cli("convert", "in/w.onnx", "out/w.onnx")
    files = {
        path.name: path.read_bytes() for path in Path("out").iterdir() if path.suffix != ".onnx"
    }
    assert files == (written or {location: content})
    expected = b"".join(content[at : at + size] for at, size in spans)
    assert run(onnx.load("out/w.onnx"))[0].tobytes() == expected


def test_large_tensors_stay_aligned():
    large = np.ones(1 << 18, "f").tobytes()
    with_data("w.bin", (VALUES * 200)[: 1 << 17] + large, (64, 400), (1 << 17, len(large)))
    cli("convert", "in/w.onnx", "out/w.onnx")
    assert Path("out/w.bin").read_bytes()[1 << 16 :] == large


@pytest.mark.parametrize("form", FORMS[2:], ids=" ".join)
def test_a_text_with_a_map_needs_no_data_file_of_its_own(form):
    cli("convert", "in/m.onnx", f"out/{form[0]}", "--external-data", *form[1:])
    assert not list(Path("out").glob("*.data"))
    cli("convert", f"out/{form[0]}", "back/m.onnx")
    assert Path("back/m.onnx.data").exists()
    assert_generates_like(decoder("genai"), "back/m.onnx")


def configured(folder="in", encoding="utf-8", model=(), **fields):
    inputs = {"input_ids": "input_ids", "attention_mask": "attention_mask"}
    inputs |= {f"past_{x}_names": f"past_key_values.%d.{x}" for x in ("key", "value")}
    sizes = {"hidden_size": 16, "head_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1}
    section = {"filename": "m.onnx", "inputs": inputs, "num_hidden_layers": 4, **sizes, **fields}
    config = {"model": {"decoder": section, "vocab_size": 40, "eos_token_id": [2], **dict(model)}}
    Path(folder, "genai_config.json").write_text(json.dumps(config), encoding)


def misfits(commands="cleanup", target="out/m.onnx"):
    said = cli("apply", "in/m.onnx", "-c", commands, "-o", target).err
    return [line.strip() for line in said.partition(" does not fit ")[2].splitlines()[1:]]


@pytest.mark.parametrize("folder", ["in", "out"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_with_too_many_layers(folder, encoding):
    configured(folder, encoding)
    assert misfits() == []
    assert misfits(CUT) == ['"num_hidden_layers" is 4, but the model has 2']


def test_a_config_that_was_mended_in_the_new_folder_counts():
    configured(), configured("out", num_hidden_layers=2)
    assert misfits(CUT) == []


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("remove layers.1", "but the caches are 0,2-3"),
        ("rename attention_mask mask", "\"inputs\" has 'attention_mask', which the model lacks"),
        ("rename attention_mask mask", "\"inputs\" lacks 'mask', which the model needs"),
        ("rename logits scores", "\"outputs\" has 'logits', which the model lacks"),
        ("remove present.2.key", "\"outputs\" has 'present.2.key', which the model lacks"),
        ("extract --outputs logits", "'present.%d.key', 'present.%d.value', which the model lacks"),
    ],
)
def test_a_config_whose_names_no_longer_fit(commands, expected):
    configured()
    assert any(line.endswith(expected) for line in misfits(commands))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"hidden_size": 8}, '"hidden_size" is 8, but the model has 16'),
        ({"head_size": 8.0}, '"head_size" is 8, but the model has 16'),
        ({"head_size": 8}, '"head_size" is 8, but the model has 16'),
        ({"num_attention_heads": 2}, '"num_attention_heads" is 2, but the model has 1'),
        ({"num_key_value_heads": 2}, '"num_key_value_heads" is 2, but the model has 1'),
        ({"model": {"vocab_size": 50}}, '"vocab_size" is 50, but the model has 40'),
        ({"model": {"eos_token_id": 40}}, '"eos_token_id" lies beyond the model\'s 40 tokens'),
        ({"layer_types": ["a"] * 5}, '"layer_types" has 5 entries, but the model has 4 layers'),
        (
            {"sliding_window": {"layers": [0, 4]}},
            '"sliding_window" has the layers 4, which the model lacks',
        ),
        (
            {
                "shared_initializers": [
                    {"name": "embed.weight", "data_file": "m.data", "offset": "8"}
                ]
            },
            "\"shared_initializers\" misplaces 'embed.weight', which is at 0 in 'm.data'",
        ),
    ],
)
def test_a_config_whose_sizes_do_not_fit(fields, expected):
    configured(**fields)
    assert misfits() == [expected]


def test_a_config_names_its_file():
    configured()
    assert misfits(target="in/new.onnx") == ["\"filename\" is 'm.onnx', not 'new.onnx'"]
    assert "\"filename\" is 'm.onnx'" in cli("convert", "in/m.onnx", "out/new.onnx").err
    assert misfits(target="in/m.onnxsrc") == []
    configured(filename="new.onnx")  # now it is another model's
    assert misfits(CUT) == []


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"\xff\xfe\x00", b"[]", b"[" * 100_000, b'{"model": {"decoder": {"filename": 3}}}'],
    ids=lambda content: repr(content[:12]),
)
def test_a_broken_config_does_not_stop_the_save(content):
    Path("in/genai_config.json").write_bytes(content)
    said = cli("apply", "in/m.onnx", "-c", CUT, "-o", "out/m.onnx").err
    assert ("cannot tell whether" in said) == (not content.endswith((b"]", b"}")))
    assert Path("out/m.onnx").exists()


@pytest.mark.parametrize("odd", [None, True, "%d%d%s(", [[1]], {"a": [None]}, -1, 1.5], ids=repr)
def test_nor_does_a_field_of_another_type(odd):
    keys = ["outputs", "num_hidden_layers", "layer_types", "sliding_window", "pipeline"]
    fields = dict.fromkeys([*keys, "shared_initializers", "head_size"], odd)
    rest = dict.fromkeys(["vocab_size", "context_length", "eos_token_id", "vision"], odd)
    configured(inputs={"past_key_names": odd}, model=rest, **fields)
    cli("apply", "in/m.onnx", "-c", CUT, "-o", "out/m.onnx")
    assert Path("out/m.onnx").exists()
