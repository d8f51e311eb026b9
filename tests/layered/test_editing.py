"""Changes to a layered text, to its map, and to the model that was read from them."""

import difflib
import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.stacks import STYLES, Normed, export
from tests.support import assert_same_bits, assert_valid, cli, ops, run, wire
from textir.layered.source_map import encode_map

TEXT, MAP = Path("t.onnxtxt"), Path("t.onnxtxt.map")


def stored(style, **options):
    cli("convert", "--layered", export(style, **options), TEXT)
    return TEXT.read_text("utf-8")


def edited(text):
    TEXT.write_text(text, "utf-8")
    return textir.load(TEXT)


def outputs(graph):
    textir.save(graph, "out.onnx", external_data=False)
    onnx.checker.check_model("out.onnx", full_check=True)
    return run("out.onnx", Normed.feed(), optimise=True)


def changed(old, new):
    return [line for line in difflib.ndiff(old.splitlines(), new.splitlines()) if line[0] in "+-"]


def layered(proto):
    return textir.to_text(textir.import_onnx(proto), layered=True)


def flat_changes(graph):
    return changed(textir.to_text(textir.load("m.onnx")), textir.to_text(graph, layered=False))


@pytest.mark.parametrize("style", STYLES)
def test_the_text_is_steady(style):
    base = layered(Normed(style).proto())
    assert layered(Normed(style, counter=1000).proto()) == base
    assert len(changed(base, layered(Normed(style, early="Tanh").proto()))) <= 8
    assert len(changed(base, layered(Normed(style, blocks=5).proto()))) <= 20
    assert not re.search(r"val_\d|onnx::|_output_0|stack_trace", base)


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
def test_a_small_layer_that_alone_differs_stays_a_function(style):
    proto = Normed(style).proto()
    [node for node in proto.graph.node if node.op_type == "Relu"][2].op_type = "Tanh"
    functions = onnx.parser.parse_model(layered(proto)).functions
    bodies = [[node.op_type for node in function.node] for function in functions]
    assert ["MatMul", "Add", "Tanh", "MatMul", "Add"] in bodies


def test_the_order_of_attributes_is_left_to_the_map():
    proto = Normed("dynamo").proto()
    for node in proto.graph.node:
        node.attribute.reverse()
    assert layered(proto) == layered(Normed("dynamo").proto())


def test_a_small_constant_is_a_parameter_only_if_it_differs_between_calls():
    same, differing = (
        layered(Normed("legacy", gains=gains).proto()) for gains in (None, [1, 2, 3, 4])
    )
    assert "float_0p5 = Constant" in same
    assert differing.count("= Relu") == 1
    assert 'float "blocks.2.scale" = {3.0}' in differing


@pytest.mark.parametrize("style", STYLES)
def test_a_change_in_a_function_reaches_all_its_calls_and_nothing_else(style):
    graph = edited(stored(style).replace("= Relu", "= Tanh"))
    changes = flat_changes(graph)
    assert len(changes) == 8
    removed, added = ([line[2:] for line in changes if line[0] == sign] for sign in "-+")
    assert [line.replace("= Relu", "= Tanh") for line in removed] == added


def test_a_changed_literal_keeps_its_name_and_spares_others_that_share_it():
    text = stored("dynamo", gains=[2] * 4)  # so the gain and the norm's exponent are one tensor
    graph = edited(text.replace("{1e-05}", "{0.25}"))
    assert [line[0] for line in flat_changes(graph)] == ["-", "+"]
    graph = edited(text.replace("float {2.0}", "float {4.0}", 1))
    np.testing.assert_allclose(outputs(graph), run(onnx.load(TEXT), Normed.feed()), atol=1e-6)


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
def test_deleting_and_copying_a_call(style):
    text = stored(style)
    call = re.search(r'  \["blocks.3"\].*?\)[^\n]*\n', text, re.DOTALL)[0]
    graph = edited(text.replace(call, "").replace("(blocks_3)", "(blocks_2)"))
    assert ops(graph).count("Relu") == 3
    assert "blocks.3" not in textir.to_text(graph, layered=False)
    np.testing.assert_allclose(
        outputs(graph), run(Normed(style, blocks=3).proto(), Normed.feed()), atol=1e-6
    )

    copy = call.replace('["blocks.3"] blocks_3', '["blocks.4"] blocks_4').replace(
        "(blocks_2", "(blocks_3"
    )
    graph = edited(text.replace(call, call + copy).replace("(blocks_3)", "(blocks_4)"))
    assert [node.name for node in graph.nodes if node.op == "Relu"][4] == "/blocks.4/mlp/relu"
    np.testing.assert_allclose(outputs(graph), run(onnx.load(TEXT), Normed.feed()), atol=1e-6)


def test_declared_types_that_no_longer_hold_are_inferred_afresh():
    text = stored("dynamo").replace("[batch,8] x", "[5,8] x").replace("[batch,8] y", "[5,8] y")
    graph = edited(text)
    assert {tensor.shape[0] for node in graph.nodes for tensor in node.outputs} == {5}


def test_one_changed_weight_goes_back_into_its_place_in_the_data_file():
    text = stored("dynamo")
    hashes = re.findall(r'float\[8,40\] \S+ = \["location": "(\S+)"', text)
    graph = edited(text.replace(hashes[0], hashes[1]))
    Path("back").mkdir()
    textir.save(graph, "back/m.onnx")
    assert Path("back/m.onnx").read_bytes() == Path("m.onnx").read_bytes()
    assert_same_bits(run("back/m.onnx", Normed.feed()), run(onnx.load(TEXT), Normed.feed()))


def random_change(chance, text):
    """Change one statement of a function or of the graph, so that the text stays valid."""
    lines, pick = text.split("\n"), chance.choice
    simple = [
        i for i, s in enumerate(lines) if re.match(r"  \w+ = (?!Constant|layers)\w+ [<(].*\)", s)
    ]
    index = pick(simple)
    name, rest = lines[index].strip().split(" = ", 1)
    new = f"new{chance.randrange(10**6)}"
    other = pick(["Abs", "Tanh", "Sigmoid"])
    forms = [
        [f"  {new} = {rest}", f"  {name} = {other} ({new})"],
        [
            f"  {new}k = Constant <value_float = 2.0> ()",
            f"  {new} = {rest}",
            f"  {name} = Mul ({new}, {new}k)",
        ],
        [re.sub(r"= (Add|Mul) \((\S+), (\S+)\)", r"= \1 (\3, \2)", lines[index])],
        [re.sub(r"= (Add|Mul) ", "= Max ", lines[index])],
        [f"  {new} = Neg ({re.search(r'[(]([^,)]+)', rest)[1]})", lines[index]],
    ]
    lines[index : index + 1] = pick(forms)
    text = "\n".join(lines)
    return pick(
        [
            text,
            text.replace("{0.5}", f"{{{chance.random():.2f}}}"),
            re.sub(r"\bsqrt\b", f"{new}r", text),
            text.replace('"blocks.1.norm.weight",', '"blocks.0.norm.weight",'),
            text.replace('["blocks.2"]', pick(['["blocks.1"]', ""])),
        ]
    )


@pytest.mark.parametrize("seed", range(18))
def test_the_flat_result_of_random_edits_computes_what_the_text_does(seed):
    chance, text = random.Random(seed), stored(STYLES[seed % 3])
    for _ in range(4):
        text = random_change(chance, text)
        graph = edited(text)
        standard = onnx.load(TEXT)
        for node in standard.graph.node:
            node.ClearField("name")  # onnxruntime refuses two of one name
        np.testing.assert_allclose(outputs(graph), run(standard, Normed.feed()), atol=1e-5)
        assert textir.to_text(graph) == text


def altered(chance, value, pool):
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        return value | {
            key: altered(
                chance,
                value[key],
                [e[key] for e in pool if isinstance(e, dict) and key in e] or pool,
            )
        }
    if isinstance(value, list) and value and chance.random() < 0.5:
        place = chance.randrange(len(value))
        return [*value[:place], altered(chance, value[place], pool), *value[place + 1 :]]
    junk = [
        None,
        -1,
        0,
        3,
        10**30,
        "",
        "x",
        "y",
        "../up",
        "\ud800",
        "\n\x01x",
        [],
        {},
        True,
        [[1]],
        1.5,
    ]
    return chance.choice(pool if chance.random() < 0.7 else junk)


@pytest.mark.parametrize("seed", range(12))
def test_no_change_to_the_map_changes_the_computation(seed):
    chance = random.Random(seed)
    stored(STYLES[seed % 2])
    first, *lines = MAP.read_text().splitlines()
    entries, expected = [*map(json.loads, lines)], run("m.onnx", Normed.feed())
    for _ in range(8):
        for _ in range(chance.choice([1, 5, 40])):
            place, roll = chance.randrange(len(entries)), chance.random()
            if roll < 0.8:
                entries[place] = altered(chance, entries[place], entries)
            elif roll < 0.9:
                entries.insert(chance.randrange(1, len(entries)), entries.pop(place))
            else:
                entries.insert(place, chance.choice(entries))
        MAP.write_text("\n".join([first, *map(json.dumps, entries)]))
        graph = textir.load(TEXT)
        assert ([t.name for t in graph.inputs], [t.name for t in graph.outputs]) == (["x"], ["y"])
        np.testing.assert_allclose(outputs(graph), expected, atol=1e-6)
        textir.save(graph, "data.onnx")
        assert_same_bits(run("data.onnx", Normed.feed()), expected)


@pytest.mark.parametrize(
    "content", [b"", b"\xff\xfe{", b"[" * 10**5, b'{"is":"textir map","format":9}']
)
def test_an_unreadable_map_is_passed_over(content):
    stored("legacy")
    MAP.write_bytes(content)
    assert_same_bits(run(textir.load(TEXT), Normed.feed()), run("m.onnx", Normed.feed()))


def test_crlf_in_the_text_and_the_map_changes_nothing():
    stored("dynamo")
    for path in (TEXT, MAP):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert wire(textir.load(TEXT)) == wire(textir.load("m.onnx"))


def commented(text):
    text = text.replace("  relu = Relu (up)", "  # the activation\n  relu   = Relu( up )  # mine")
    text = text.replace('  ["blocks.2"]', '\n  # the third\n  ["blocks.2"]')
    text = text.replace("\n<ir_", "\n# About it all.\n<ir_").replace(
        "\nMLP (", "\n# Two layers.\nMLP ("
    )
    return re.sub(r"\bsqrt\b", "root", text).replace("down_bias", "last_bias")


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("cleanup", 0),
        ("prefix p_ --keep-io", 0),
        ("set y axis=1", 2),
        ("rewrite { b = Div (a, c) } => { b = Mul (a, c) }", 2),
        ("rewrite { b = Sqrt (a) } => { t = Abs (a)  b = Sqrt (t) }", 3),
        ("y = Neg (y)", 3),
    ],
)
def test_a_stored_text_keeps_its_comments_and_untouched_lines(style, command, count):
    text = commented(stored(style))
    edited(text)
    cli("apply", TEXT, "-c", command, "-o", "flat.onnx")
    cli("apply", TEXT, "-c", command, "-o", TEXT)
    assert len(changed(text, TEXT.read_text("utf-8"))) == count, changed(
        text, TEXT.read_text("utf-8")
    )
    assert wire(textir.load(TEXT)) == wire(textir.load("flat.onnx"))


def test_a_layer_that_alone_is_changed_gets_its_own_function():
    text = commented(stored("legacy"))
    graph = textir.put(
        edited(text),
        '"/blocks.1/mlp/Relu_output_0" = Tanh (/blocks.1/mlp/up/Add)'.replace("(/", '("/').replace(
            "Add)", 'Add")'
        ),
    )
    after = textir.to_text(graph)
    assert "# the activation" in after
    assert (after.count("= Relu"), after.count("= Tanh"), after.count("= Sqrt")) == (1, 1, 1)
    textir.save(graph, TEXT)
    assert_valid(textir.import_onnx(onnx.load(TEXT)))
    assert_same_bits(run(onnx.load(TEXT), Normed.feed()), run(graph, Normed.feed()))


HAND_WRITTEN = """#: textir 2 layered
<ir_version: 10, opset_import: ["" : 18, "layers" : 1]>
g (float[2] x) => (float[2] y) {
  a, same = layers.Leak <slope = 0.5> (x)
  b = layers.Leak (a)
  y = Add (b, same)
}
<domain: "layers", opset_import: ["" : 18]>
Leak <slope> (p, top) => (q, p) { r = LeakyRelu <alpha: float = @slope> (p)  q = Clip (r, "", top) }
"""


def test_a_hand_written_layer_may_have_attributes_omitted_inputs_and_pass_one_on():
    graph = textir.parse(HAND_WRITTEN)
    assert_valid(graph)
    np.testing.assert_allclose(run(graph, x=np.array([-2, 1], "f"))[0], [-2.01, 2])
    assert textir.to_text(graph) == HAND_WRITTEN


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "layers.Leak (a)",
            "layers.Leek (a)",
            "5:3: error: no layer is named 'Leek'; did you mean 'Leak'",
        ),
        ("Leak (a)", "Leak (a, a, a)", "5:3: error: Leak takes 2 inputs, not 3"),
        ('Clip (r, "", top)', "layers.Leak (r)", "form a cycle"),
        (
            '"layers", opset_import: ["" : 18]',
            '"layers", opset_import: ["" : 10]',
            "differs between opset 10",
        ),
        ("2 layered", "2", "format 2 starts with"),
    ],
)
def test_mistakes_name_their_place(old, new, message):
    with pytest.raises(textir.Error, match=re.escape(message)):
        textir.parse(HAND_WRITTEN.replace(old, new))


def test_layers_that_double_forty_times_are_refused_at_once():
    header = '<domain: "layers", opset_import: ["" : 18, "layers" : 1]>'
    functions = [
        f"{header} F{i} (a) => (c) {{ b = layers.F{i + 1} (a) c = layers.F{i + 1} (b) }}"
        for i in range(40)
    ]
    text = HAND_WRITTEN.replace("layers.Leak (a)", "layers.F0 (a)") + "\n".join(functions)
    with pytest.raises(textir.Error, match="pass the limits"):
        textir.parse(f"{text} {header} F40 (a) => (c) {{ c = Neg (a) }}")


@pytest.mark.parametrize("dims", [[3, 8], ["batch", "batch"], [8]])
def test_a_resealed_map_cannot_declare_a_size_that_does_not_hold(dims):
    stored("dynamo")
    entries = [json.loads(line) for line in MAP.read_text().splitlines()[1:]]
    forged = next(e for e in entries if e["is"] == "declared" and e["type"] == [1, ["batch", 8]])
    forged["type"] = [1, dims]
    MAP.write_bytes(encode_map(entries, textir.load(TEXT).stored_as.graph))
    assert textir.load(TEXT).tensors()[forged["name"]].shape is None


def test_a_model_whose_declarations_are_stale_says_so_in_its_text_and_comes_back():
    proto = Normed("dynamo").proto()
    proto.graph.value_info[0].type.tensor_type.shape.dim[0].dim_value = 1
    textir.save(textir.import_onnx(proto), TEXT, layered=True)
    assert TEXT.read_text().startswith("#: textir 2 layered stale-types\n")
    assert wire(textir.load(TEXT)) == proto.SerializeToString()
    cli("fmt", "--check", TEXT)


@pytest.mark.parametrize("operator", ["NonZero", "com.microsoft.Gelu"])
def test_a_size_that_inference_cannot_reach_is_declared_only_if_the_text_says_so(operator):
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'
        f"g (float[3,8] x) => (int64[2] y) {{ made = {operator} (x)  y = Shape (made) }}"
    )
    code = 7 if operator == "NonZero" else 1
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("made", code, [2, 5]))
    textir.save(textir.import_onnx(proto), TEXT, layered=True)
    assert wire(textir.load(TEXT)) == proto.SerializeToString()
    graph = edited(TEXT.read_text().replace(" stale-types", ""))
    assert graph.tensors()["made"].shape is None
    assert_same_bits(outputs(graph), run(onnx.load(TEXT), Normed.feed()))


@pytest.mark.parametrize(
    "changes",
    [
        [(r"\brelu\b", "act")],
        [("  mlp = ", "  branch = "), (r"Mul \(mlp,", "Mul (branch,")],
        [(r'\["blocks.1"\]', "[second]"), (r"\b(pow|reduce_mean)\b", r"my_\1")],
    ],
)
def test_renaming_values_and_calls_keeps_the_names_and_notes_of_nodes(changes):
    text = stored("dynamo")
    for old, new in changes:
        text, count = re.subn(old, new, text)
        assert count
    ours, theirs = textir.export_onnx(edited(text)).graph.node, Normed("dynamo").proto().graph.node
    assert [(n.name, n.metadata_props) for n in ours] == [
        (n.name, n.metadata_props) for n in theirs
    ]
    assert ("blocks.2/mlp/act" in {n.output[0] for n in ours}) == ("act =" in text)


def test_a_function_that_nothing_calls_stays_in_a_stored_text():
    spare = '\n# For later.\n<domain: "layers", opset_import: ["" : 18]>\nSpare (v) => (w)\n{\n'
    spare += "  w = Neg (v)  # a comment\n}\n"
    edited(stored("legacy") + spare)
    cli("apply", TEXT, "-c", "remove blocks.1", "-o", TEXT)
    assert TEXT.read_text().endswith(spare)
    assert not textir.load(TEXT).functions


@pytest.mark.parametrize("style", STYLES)
def test_a_model_whose_nodes_are_out_of_order_has_layers_too(style):
    proto = Normed(style).proto()
    proto.graph.node.reverse()
    textir.save(textir.import_onnx(proto), TEXT, layered=True)
    assert TEXT.read_text().count("= Relu") == 1
    assert wire(textir.load(TEXT)) == proto.SerializeToString()
    outputs(edited(TEXT.read_text().replace("= Relu", "= Tanh")))  # which puts them in order


def test_a_class_named_constant_runs():
    proto = Normed("dynamo").proto()
    for entry in (entry for node in proto.graph.node for entry in node.metadata_props):
        entry.value = entry.value.replace("net.MLP", "net.Constant")
    textir.save(textir.import_onnx(proto), TEXT, layered=True)
    assert_same_bits(run(onnx.load(TEXT), Normed.feed()), run(proto, Normed.feed()))


@pytest.mark.parametrize(
    ("options", "is_lost"),
    [
        (["-c", "rename y z"], False),
        (["-c", "outline"], True),
        (["-c", "save f.onnxtxt --flat"], True),
    ],
)
def test_a_comment_is_kept_or_else_quoted(options, is_lost):
    TEXT.write_text(stored("dynamo").replace("\nMLP (", "\n# two layers deep\nMLP ("), "utf-8")
    result = cli("apply", TEXT, *options, "-o", "o.onnxtxt")
    assert is_lost or "two layers deep" in Path("o.onnxtxt").read_text("utf-8")
    said = "left out 1 comment with no line to stand by: 'two layers deep'"
    assert (said in result.out + result.err) == is_lost


PLUGGED = """<ir_version: 10, opset_import: ["" : 18, "c" : 1]>
g (float[N,4] x) => (float[?,?] y) <float[N,3] made>
{ a = Relu (x)  twice = Concat <axis = 0> (a, a)  made = c.Op (twice)  y = Neg (made) }"""


def test_a_map_outlasts_an_inference_that_learns_more(monkeypatch):
    with monkeypatch.context() as less:
        less.setattr("textir.analysis.sizes.facts.ruled", lambda given, found: [None] * len(found))
        textir.save(textir.parse(PLUGGED), TEXT, layered=True)
    text = TEXT.read_text("utf-8")
    assert edited(text.replace("= Neg", "= Abs")).tensors()["made"].shape == ["N", 3]
    assert edited(text.replace("(a, a)", "(a, a, a)")).tensors()["made"].shape is None


def test_a_declared_size_outlasts_a_new_node_only_if_its_operands_are_known_to_stay():
    textir.save(textir.parse(PLUGGED), TEXT, layered=True)
    inserted = TEXT.read_text("utf-8").replace(
        "made = c.Op (twice)", "t = Abs (twice) made = c.Op (t)"
    )
    assert edited(inserted).tensors()["made"].shape == ["N", 3]
    textir.save(textir.parse(PLUGGED.replace("Relu", "c.First")), TEXT, layered=True)
    resized = TEXT.read_text("utf-8").replace("[N,4] x", "[N,5] x")
    assert edited(resized).tensors()["made"].shape is None


CACHED = """<ir_version: 10, opset_import: ["" : 18]>
g (float[batch,3,past,64] k, float[batch,3,seq,64] new, float[batch,3,"past + seq",64] mask) => (float[?,?,?,?] y)
{ all = Concat <axis = 2> (k, new)  masked = Mul (all, mask)  twice = Concat <axis = 2> (masked, new)  y = Neg (twice) }"""


def test_sums_of_dims_are_shown_plainly_and_proved_and_come_back():
    graph = textir.infer(textir.parse(CACHED))
    textir.save(graph, TEXT, layered=True)
    text = TEXT.read_text("utf-8")
    assert "#= float[batch,3,past + seq,64]\n" in text
    assert "#= float[batch,3,past + 2*seq,64]\n" in text
    assert "stale-types" not in text
    assert wire(textir.load(TEXT)) == wire(graph)
    flat = textir.to_text(graph)
    assert 'float[batch,3,"past + 2*seq",64] twice' in flat
    assert wire(textir.parse(flat)) == wire(graph)
    assert list(onnx.parser.parse_model(flat).graph.value_info) == list(
        textir.export_onnx(graph).graph.value_info
    )
