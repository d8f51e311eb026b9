"""Equal numbers mean equal values in onnxruntime, and each option does what it says."""

import random
from collections import defaultdict

import numpy as np
import pytest

import textir
from tests.git.random_edits import random_edit, renumbered
from tests.random_graphs import random_feeds, random_text
from tests.support import HEADER, assert_same_bits, model, run
from textir.analysis.layers.alike import LayerNumbering
from textir.analysis.numbering import Numbering
from textir.equivalence.verifying import verify_comparison
from textir.ir.blob import Blob
from textir.ir.walk import defined
from textir.matching.compare import compare
from textir.merging.pairing import pair

LIBRARY = '<ir_version: 10, opset_import: ["" : 18, "lib" : 1]>\n'
ENDS = "g (float[2,2] x, float[2,2] z, bool c) => (float[2,2] y)"


def graph(nodes, weights="", functions=(), opset=18):
    header = LIBRARY.replace("18", str(opset))
    bodies = "".join(f'\n<domain: "lib", opset_import: ["" : {opset}]> {f}' for f in functions)
    return model(f"{header}{ENDS} {f'<{weights}>' if weights else ''} {{ {nodes} }}{bodies}")


def are_equal(*graphs, **options):
    numbering = Numbering(**options)
    graphs = [graph(each) if isinstance(each, str) else each for each in graphs]
    return len({numbering.add(each).value(each.outputs[0]) for each in graphs}) == 1


def branches(first, second="e = Neg (z)", swapped=False):
    both = [
        f"then_branch = a () => (float[2,2] t) {{ {first} }}",
        f"else_branch = b () => (float[2,2] e) {{ {second} }}",
    ]
    return f"y = If (c) <{', '.join(both[::-1] if swapped else both)}>"


def loop(nodes):
    body = f"b (int64 i, bool go, float[2,2] p, float[2,2] q) => (bool go, r, s) {{ {nodes} }}"
    return f'n = Constant <value_int = 2> () y, other = Loop (n, "", x, z) <body = {body}>'


def all_values(source, feeds):
    """Return each computed value of the main graph, with its arrays in onnxruntime."""
    values = [tensor for node in source.nodes for tensor in node.outputs]
    proto = textir.export_onnx(source)
    del proto.graph.output[:]
    for tensor in values:
        proto.graph.output.add().name = tensor.name
    return zip(values, zip(*(run(proto, feed) for feed in feeds), strict=True), strict=True)


def test_equal_numbers_are_equal_values_in_onnxruntime():
    feeds, shared, told_apart = list(random_feeds())[:2], 0, 0
    for seed in range(25):
        base = model(random_text(seed))
        _, edit = random_edit(base, random.Random(seed), "a")
        same, edited = renumbered(base.copy(), seed), renumbered(edit(base.copy()), seed)
        numbering, classes = Numbering(), defaultdict(list)
        for each in (base, same, edited):
            numbering.add(each)
            for tensor, arrays in all_values(each, feeds):
                classes[numbering.value(tensor)].append(arrays)
        for first, *others in classes.values():
            for other in others:
                assert_same_bits(other, first)
        numbers = [[numbering.value(t) for t in defined(each)] for each in (base, same, edited)]
        assert sorted(numbers[0]) == sorted(numbers[1])
        shared += sum(len(members) > 3 for members in classes.values())
        told_apart += set(numbers[0]) != set(numbers[2])
    assert shared > 25 and told_apart > 15


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = Add (x, z)", "y = Add (z, x)"),
        ("y = Neg (x)", "a = Identity (x) b = Identity (a) n = Neg (b) y = Identity (n)"),
        ("y = Clip (x)", 'y = Clip (x, "", "")'),
        ("y = Elu (x)", "y = Elu <alpha = 1.0> (x)"),
        ("y = Neg (x)", "y = ai.onnx.Neg (x)"),
        ("y = Dropout (x)", "y = Dropout (x)"),
        (branches("t = Abs (x)"), branches("t = Abs (x)", swapped=True)),
        (
            branches("a = Abs (x) n = Neg (z) t = Sub (a, n)"),
            branches("n = Neg (z) a = Abs (x) t = Sub (a, n)"),
        ),
        (branches("t = Abs (x)"), "k = Identity (x) " + branches("t = Abs (k)")),
        (loop("r = Sub (p, q) s = Neg (p)"), loop("s = Neg (p) r = Sub (p, q)")),
    ],
)
def test_equal(first, second):
    assert are_equal(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = Sub (x, z)", "y = Sub (z, x)"),
        ("y = Clip (x, z)", 'y = Clip (x, "", z)'),
        ("y = Softmax <axis = -1> (x)", "y = Softmax <axis = -2> (x)"),  # Python hashes them alike
        ("y = Elu <alpha = 0.0> (x)", "y = Elu <alpha = -0.0> (x)"),
        ("y, b = Split <num_outputs = 2> (x)", "a, y = Split <num_outputs = 2> (x)"),
        ("y = Add (x, z)", "y = lib.Add (z, x)"),
        ("y = lib.Add (x, z)", "y = lib.Add (z, x)"),
        (branches("t = Abs (x)"), branches("t = Abs (z)")),
        (branches("t = Sub (x, z)"), branches("t = Sub (z, x)")),
        (branches("t = Sub (x, z)"), branches("t = Sub (x, x)")),
        (branches("t = Elu (x)"), branches("t = Elu <alpha = 2.0> (x)")),
        (branches("t = Abs (x)", "e = Neg (x)"), branches("t = Neg (x)", "e = Abs (x)", True)),
        (loop("r = Sub (p, q) s = Neg (p)"), loop("r = Sub (q, p) s = Neg (p)")),
        (loop("r = Abs (p) s = Neg (p)"), loop("s = Abs (p) r = Neg (p)")),
        (loop("r = Abs (p) s = Neg (p)"), loop("r = Abs (x) s = Neg (p)")),
    ],
)
def test_unequal(first, second):
    assert not are_equal(first, second)


def test_constants_count_as_the_option_says():
    def times(weight):
        return graph("y = Mul (x, w)", weight)

    weight, other = times("float[2] w = {1, 2}"), times("float[2] w = {1, 3}")
    assert are_equal(weight, "w = Constant <value_floats = [1.0, 2.0]> () y = Mul (x, w)")
    assert not are_equal(weight, other)
    by_shape = {"constants": lambda data: (data.elem_type, data.dims)}
    assert are_equal(weight, other, **by_shape)
    assert not are_equal(weight, times("float[1] w = {1}"), **by_shape)


def test_only_the_weights_that_are_asked_about_are_read(monkeypatch):
    source = graph("a = Neg (x) y = Mul (a, w)", "float[2] w = {1, 2}")
    monkeypatch.delattr(Blob, "digest")
    Numbering().add(source).value(source.nodes[0].outputs[0])
    LayerNumbering().group(source.nodes)
    with pytest.raises(AttributeError, match="digest"):
        Numbering().add(source).value(source.outputs[0])


def test_schemas_give_defaults_and_the_meaning_at_an_opset():
    assert not are_equal("y = Elu (x)", "y = Elu <alpha = 1.0> (x)", schemas=False)
    assert are_equal(*(graph("y = Relu (x)", opset=opset) for opset in (13, 14)))
    softmaxes = [graph("y = Softmax <axis = 0> (x)", opset=opset) for opset in (12, 13)]
    feed = {"x": np.eye(2, dtype="f"), "z": np.eye(2, dtype="f"), "c": np.array(True)}
    assert not np.allclose(*(run(each, feed)[0] for each in softmaxes))
    assert not are_equal(*softmaxes)
    assert are_equal(*softmaxes, schemas=False)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = RandomNormalLike (x)",
        'y = Dropout (x, "", c)',
        branches("t = RandomUniformLike (x)"),
        "y = lib.Outer (x)",
    ],
)
def test_draws_equal_nothing_else(nodes):
    functions = "Outer (p) => (q) { q = lib.F (p) }", "F (p) => (q) { q = Bernoulli (p) }"
    both = [graph(nodes, functions=functions) for _ in range(2)]
    assert not are_equal(*both)
    assert are_equal(*both, draws=False)


def test_calls_count_by_their_bodies():
    def call(name, nodes, default=1.0):
        function = f"{name} <by: float = {default}> (p) => (q) {{ {nodes} }}"
        return graph(f"y = lib.{name} (x)", functions=[function])

    body = "q = Elu <alpha: float = @by> (p)"
    assert are_equal(call("F", body), call("G", body))
    assert not are_equal(call("F", body), call("F", body.replace("Elu", "Celu")))
    assert not are_equal(call("F", body), call("F", body, 2.0))
    assert not are_equal(*(call("F", f"r = {op} (p) q = lib.F (r)") for op in ("Abs", "Neg")))


def test_one_functions_attribute_is_not_anothers():
    body = "<by> () => (q) { q = Constant <value_float: float = @by> () }"
    source = graph("y = Neg (x)", functions=[f"F {body}", f"G {body}"])
    numbering = Numbering().add(source)
    assert len({numbering.value(function.outputs[0]) for function in source.functions}) == 2


def test_leaves():
    old, new = graph("a = Abs (x) y = Neg (a)"), graph("a = Exp (z) y = Neg (a)")
    numbering = Numbering()
    for each in (old, new):
        numbering.add(each, {each.nodes[0].outputs[0]: "cut"})
    assert numbering.value(old.outputs[0]) == numbering.value(new.outputs[0])
    text = "g (float x{}) => (float y) <float w = {{1}}> {{ v = Identity (w) y = Mul (x, v) }}"
    assert not are_equal(model(text.format("")), model(text.format(", float w")))


def test_the_hook_brings_in_other_laws():
    def double_negation(numbering, tensor):
        above = tensor.producer.inputs[0].producer
        if tensor.producer.op == "Neg" and above and above.op == "Neg":
            return numbering.value(above.inputs[0])
        return None

    both = "y = Abs (x)", "a = Neg (x) b = Neg (a) y = Abs (b)"
    assert are_equal(*both, normalise=double_negation)
    assert not are_equal(*both)


def test_long_chains_and_cycles():
    chain = " ".join(f"v{n + 1} = Neg (v{n})" for n in range(1500))
    source = graph(f"v0 = Abs (x) {chain} y = Abs (v1500)")
    assert are_equal(source, source.copy())
    cycle = "a = Add (x, y) y = Identity (a)"
    assert not are_equal(cycle, cycle)


def test_a_fragment_counts_the_wiring_but_not_the_order():
    q, k, v = (f"{name} = MatMul (x, w)" for name in "qkv")
    rest, likeness = "s = MatMul (q, k) y = MatMul (s, v)", LayerNumbering()
    texts = f"{q} {k} {v} {rest}", f"{v} {k} {q} {rest}", f"{q} {k} {v} {rest.replace('v)', 'k)')}"
    first, reordered, rewired = (
        likeness.group(graph(text, f"float[2] w = {{1, {n}}}").nodes)
        for n, text in enumerate(texts)
    )
    assert first == reordered != rewired


def test_a_diff_shows_a_call_of_a_function_that_differs_only_within_a_subgraph():
    def function(name, value):
        nodes = branches(f"t = Constant <value_float = {value}> ()", "e = Neg (z)")
        return f"{name} (z, c) => (y) {{ {nodes} }}"

    functions = function("F", 1.0), function("G", 2.0)
    old, new = (graph(f"y = lib.{name} (x, c)", functions=functions) for name in "FG")
    assert "computation" in {change.category for change in compare(old, new).changes}


def test_a_rewired_subgraph_is_a_piece_of_a_verdict():
    old, new = (graph(branches(f"a = Relu (x) b = Abs (a) t = Add (a, {v})")) for v in "ab")
    assert [piece.agrees for piece in verify_comparison(compare(old, new)).pieces] == [True]


def test_the_merges_twins():
    source = model(
        f"""{HEADER}g (float[2] x, float[2] z) => (float[2] y) {{
            a = Add (x, z) b = Add (z, x) p = Elu (a) q = Elu <alpha = 1.0> (b)
            r = Clip (p, "", z) s, "" = Dropout (z) t = Clip (q, "", z) y = Sum (r, s, t)
        }}"""
    )
    base = pair(source, source, source)[0]
    keys = {tensor.name: base.keys[tensor] for tensor in defined(base.graph)}
    assert base.are_twins(keys["r"], keys["t"])
    assert not base.are_twins(keys["r"], keys["s"])
    graph_key = base.keys[base.graph]  # a key that is no value's is no number either
    assert not any(base.are_twins(key, graph_key) for key in keys.values())
