"""Each rule of `simplify` fires where it must, and each of its guards stops it where it must not."""

import re
from dataclasses import replace

import numpy as np
import pytest

import textir
from tests.support import assert_same_bits, floats, model, names, ops, run, wire

INPUTS = {
    "x": "float[N,4]", "z": "float[M,4]", "sq": "float[4,4]", "cube": "float[2,2,2]",
    "row": "float[1,4]", "n": "int64[N,4]", "b": "bool[N,4]", "c": "bool", "free": "int64[2]",
    "amounts": "int64[4]", "axis": "int64[1]", "wide": "float[N,M]",
}  # fmt: skip


def build(nodes, opset=18, outputs="y"):
    """`t` is read by a last node, so it is no output. `{int64[1] 0}` stands for a Constant."""
    constants = []

    def constant(match):
        name = f"k{len(constants)}"
        constants.append(f"{name} = Constant <value = {match[1]} {{{match[2]}}}> ()")
        return name

    nodes = re.sub(r"\{((?:int64|float|bool)\S*) ([^{}]*)\}", constant, nodes)
    inputs = [
        f"{known} {name}" for name, known in INPUTS.items() if re.search(rf"\b{name}[,)]", nodes)
    ]
    last = "y = Cast <to = 11> (t)" if outputs == "y" else ""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "lib" : 1]>'
    return model(
        f"{header} g ({', '.join(inputs)}) => ({outputs}) {{ {' '.join(constants)} {nodes} {last} }}"
    )


def feeds(graph):
    for rows, others, flag in ((3, 3, True), (1, 4, False), (4, 1, True)):
        generator = np.random.default_rng(rows)
        sizes = {"N": rows, "M": others}
        feed = {}
        for tensor in graph.inputs:
            values = generator.normal(size=[sizes.get(dim, dim) for dim in tensor.shape]) * 3
            feed[tensor.name] = np.asarray(values * (np.abs(values) > 1)).astype(tensor.dtype)
        given = {"c": flag, "free": [4, -1], "amounts": [0, 1, 0, 0], "axis": [0]}
        yield feed | {name: np.array(value) for name, value in given.items() if name in feed}


def simplified(nodes, **options):
    """Return the simplified model, once onnxruntime has found its outputs to be the same."""
    exclude = options.pop("exclude", ())
    original = build(nodes, **options)
    graph = textir.simplify(original.copy(), exclude=exclude)
    assert names(graph.outputs) == names(original.outputs)
    for feed in feeds(original):
        assert_same_bits(run(graph, feed), run(original, feed))
    return graph


def outline(graph):
    """The nodes but for Constants, with what they read that is not constant."""
    return [
        (
            node.op,
            [t.name for t in node.inputs if not re.fullmatch(r"k\d+", t.name)],
            repr(node.attrs.get("perm")),
        )
        for node in graph.nodes
        if node.op != "Constant"
    ]


def branches(then, otherwise, condition="c", result="t"):
    return (
        f"{result} = If ({condition}) <then_branch = a () => (float[?,4] p) {{ {then} }},"
        f" else_branch = e () => (float[?,4] q) {{ {otherwise} }}>"
    )


ROWS = "s = Shape <end = 1> (x)"
OTHERS = "o = Shape <end = 1> (z)"
FIRES = {
    "identity": ("t = Identity (x)", ""),
    "concat of one": ("t = Concat <axis = 0> (x)", ""),
    "sum of one": ("t = Sum (x)", ""),
    "max of one": ("t = Max (x)", ""),
    "min of one": ("t = Min (x)", ""),
    "split in one": ("t = Split <axis = 1> (x, {int64[1] 4})", ""),
    "reshape to the same": ("t = Reshape (sq, {int64[2] 4, 4})", ""),
    "flatten of a matrix": ("t = Flatten (sq)", ""),
    "there and back": ("u = Unsqueeze (x, {int64[1] 0}) t = Squeeze (u, {int64[1] 0})", ""),
    "expand by nothing": ("t = Expand (x, {int64[2] 1, 4})", ""),
    "tile once": ("t = Tile (sq, {int64[2] 1, 1})", ""),
    "cast to the same": ("t = Cast <to = 1> (x)", ""),
    "cast like the same": ("t = CastLike (x, z)", ""),
    "cast of integers": ("t = Cast <to = 7> (n)", ""),
    "cast of booleans": ("t = Cast <to = 9> (b)", ""),
    "slice of all": ("t = Slice (x, {int64[1] 0}, {int64[1] 9}, {int64[1] 1})", ""),
    "pad by nothing": ("t = Pad (x, {int64[4] 0, 0, 0, 0})", ""),
    "old pad by nothing": ("t = Pad <pads = [0, 0, 0, 0]> (x)", "", 10),
    "dropout": ("t, mask = Dropout (x)", ""),
    "dropout told not to train": ("t = Dropout (x, {float 0.5}, {bool 0})", ""),
    "transpose in order": ("t = Transpose <perm = [0, 1]> (x)", ""),
    "not not": ("u = Not (b) t = Not (u)", ""),
    # Of an Abs, since onnxruntime's own Where loses the sign of a zero in its first choice.
    "where true": ("u = Abs (sq) t = Where ({bool[1] 1}, u, sq)", "Abs"),
    "where false": ("u = Neg (sq) t = Where ({bool[4] 0, 0, 0, 0}, sq, u)", "Neg"),
    "times one": ("t = Mul ({float 1}, x)", ""),
    "times ones": ("t = Mul (x, {float[4] 1, 1, 1, 1})", ""),
    "times one, of unknown shape": ("u = Reshape (x, free) v = Squeeze (u) t = Mul (v, {float 1})", "Reshape Squeeze"),
    "over one": ("t = Div (x, {float 1})", ""),
    "plus minus zero": ("t = Add (x, {float -0.0})", ""),
    "minus zero": ("t = Sub (x, {float 0})", ""),
    "plus integer zero": ("t = Add (n, {int64 0})", ""),
    "and true": ("t = And (b, {bool 1})", ""),
    "or false": ("t = Or ({bool 0}, b)", ""),
    "target that copies": (f"{ROWS} d = Concat <axis = 0> (s, {{int64[2] 2, 2}}) t = Reshape (x, d)", "Reshape"),
    "target with the rest": (f"{ROWS} d = Concat <axis = 0> ({{int64[1] 4}}, s) t = Reshape (x, d)", "Reshape"),
    "target that allows zero": (f"{ROWS} d = Concat <axis = 0> (s, {{int64[2] 2, 2}}) t = Reshape <allowzero = 1> (x, d)", "Reshape"),
    "target that copies already": ("o = Shape <start = 1> (wide) d = Concat <axis = 0> ({int64[1] 0}, o, {int64[1] 1}) t = Reshape (wide, d)", "Reshape"),
    "target of an unknown shape": (f"{ROWS} v = Squeeze (x) d = Concat <axis = 0> ({{int64[1] 4}}, s) t = Reshape (v, d)", "Reshape"),
    "target that repeats a size": (f"{ROWS} v = Transpose (x) d = Concat <axis = 0> ({{int64[2] 4, 1}}, s) t = Reshape (v, d)", "Transpose Reshape"),
    "reshape of a view": ("u = Unsqueeze (x, {int64[1] 0}) t = Reshape (u, {int64[2] 2, -1})", "Reshape"),
    "two transposes": ("u = Transpose <perm = [1, 0, 2]> (cube) t = Transpose <perm = [0, 2, 1]> (u)", "Transpose"),
    "two unsqueezes": ("u = Unsqueeze (x, {int64[1] 1}) t = Unsqueeze (u, {int64[2] 0, -1})", "Unsqueeze"),
    "two old unsqueezes": ("u = Unsqueeze <axes = [0]> (x) t = Unsqueeze <axes = [0]> (u)", "Unsqueeze", 11),
    "two unsqueezes of unknown rank": ("v = Squeeze (x) u = Unsqueeze (v, {int64[1] 0}) t = Unsqueeze (u, {int64[1] 0})", "Squeeze Unsqueeze"),
    "equal nodes": ("u = Elu <alpha = 0.5> (x) v = Elu <alpha = 0.5> (x) t = Add (u, v)", "Elu Add"),
    "equal constants": ("u = Mul (x, {float 2}) v = Mul (x, {float 2}) t = Add (u, v)", "Mul Add"),
    "equal sizes": (f"{ROWS} u = Relu (x) v = Shape <end = 1> (u) t = Add (s, v)", "Shape Add"),
    "magnitudes of sizes": (f"{ROWS} u = Abs (s) t = Add (s, u)", "Shape Add"),
    "equal to an outer node": ("u = Relu (x) " + branches("v = Relu (x) p = Neg (v)", "q = Abs (u)"), "Relu If Neg Abs"),
    "constant if": (branches("p = Neg (x)", "q = Abs (x)", "{bool 0}"), "Abs"),
    # These take a second sweep, and so test what the first one wakes.
    "unsqueezes, once another reader has gone": (
        "u = Unsqueeze (x, {int64[1] 0}) v = Unsqueeze (u, {int64[1] 0}) w = Reshape (u, {int64[1] -1})"
        " m = ReduceMax <keepdims = 0> (w) t = Add (v, m)", "Unsqueeze Reshape ReduceMax Add"),
    "a fold after a merge": (
        "u = NonZero (x) v = NonZero (x) g = Shape (u) h = Shape (v) e = Equal (g, h) t = Cast <to = 1> (e)", None),
    "a fold after a no-op": ("u = Neg (sq) v = Where ({bool 1}, {float[1,4] 1, 2, 3, 4}, row) w = Sqrt (v) t = Add (u, w)", "Neg Add"),
    "equal to an inner node, after a fold": (
        "v = Where ({bool 1}, {float[1,4] 1, 2, 3, 4}, row) w = Neg (v) f = Mul (x, w) d = Add (x, {float[1,4] -1, -2, -3, -4}) "
        + branches("g = Mul (x, k2) p = Neg (g)", "q = Sub (f, d)"), "Mul Add If Neg Sub"),
    "equal to a later node, after a fold": (
        "v = Where ({bool 1}, {float[1,4] 1, 2, 3, 4}, row) w = Neg (v) f = Mul (x, w) g = Mul (x, {float[1,4] -1, -2, -3, -4})"
        " t = Add (f, g)", "Mul Add"),
}  # fmt: skip
STAYS = {
    "concat of two": "t = Concat <axis = 0> (x, x)",
    "sum of two": "t = Sum (x, x)",
    "split in two": "t, u = Split <axis = 1, num_outputs = 2> (x)",
    "reshape to another": "t = Reshape (sq, {int64[2] 2, 8})",
    "reshape of a node that is no view": "u = Neg (sq) t = Reshape (u, {int64[2] 2, 8})",
    "back to the shape before a transpose": "u = Transpose (row) t = Reshape (u, {int64[2] 1, 4})",
    "squeeze of unknown rank": "u = Squeeze (x) t = Unsqueeze (u, {int64[1] 0})",
    "expand that grows": "t = Expand (row, {int64[2] 3, 4})",
    "tile twice": "t = Tile (sq, {int64[2] 2, 1})",
    "cast to another": "t = Cast <to = 7> (x)",
    "cast that saturates": ("u = Cast <to = 19, saturate = 0> (x) v = Cast <to = 19> (u) t = Cast <to = 1> (v)", 19),
    "slice of a part": "t = Slice (x, {int64[1] 1}, {int64[1] 9}, {int64[1] 1})",
    "slice that reverses": "t = Slice (sq, {int64[1] -1}, {int64[1] -9}, {int64[1] 1}, {int64[1] -1})",
    "pad that pads": "t = Pad (x, {int64[4] 0, 1, 0, 0})",
    "pad that shifts": "t = Pad (sq, {int64[4] 0, 1, 0, -1})",
    "pad by an input": "t = Pad (x, amounts)",
    "old pad that pads": ("t = Pad <pads = [0, 1, 0, 0]> (x)", 10),
    "dropout whose mask is read": "u, mask = Dropout (x) t = Where (mask, u, x)",
    "dropout that may train": "t = Dropout (x, {float 0}, c)",
    "transpose that transposes": "t = Transpose <perm = [1, 0]> (sq)",
    "transpose by default": "t = Transpose (sq)",
    "not of an input": "t = Not (b)",
    "not of another node": "u = IsNaN (x) t = Not (u)",
    "where that broadcasts": "t = Where ({bool 1}, row, sq)",
    "where whose condition broadcasts": "t = Where ({bool[2,1] 1, 1}, row, row)",
    "where that mixes": "u = Neg (sq) t = Where ({bool[4] 1, 0, 1, 1}, sq, u)",
    "where by an input": "u = Neg (x) t = Where (b, x, u)",
    "times two": "t = Mul (x, {float[4] 1, 1, 2, 1})",
    "times ones that broadcast": "t = Mul (row, {float[2,1] 1, 1})",
    "one over": "t = Div ({float 1}, x)",
    "zero minus": "t = Sub ({float 0}, x)",
    "plus zero": "t = Add (x, {float 0})",
    "minus minus zero": "t = Sub (x, {float -0.0})",
    "plus a little": "t = Add (x, {float -1e-30})",
    "plus integer one": "t = Add (n, {int64 1})",
    "and false": "t = And (b, {bool 0})",
    "or true": "t = Or (b, {bool 1})",
    "target that is an input": "t = Reshape (x, free)",
    "target with two unknowns": "s = Shape <end = 1> (wide) o = Shape <start = 1> (wide) d = Concat <axis = 0> (o, s) t = Reshape (wide, d)",
    "target with the rest already": f"{ROWS} d = Concat <axis = 0> ({{int64[1] -1}}, s) t = Reshape (x, d)",
    "target with a true zero": f"{ROWS} e = Slice (x, {{int64[1] 0}}, {{int64[1] 0}}, {{int64[1] 1}})"
        " d = Concat <axis = 0> (s, {int64[2] 2, 0}) t = Reshape <allowzero = 1> (e, d)",
    "reshape that copies a view's dim": "u = Unsqueeze (x, {int64[1] 0}) t = Reshape (u, {int64[2] 0, -1})",
    "reshape of a view to an input": "u = Unsqueeze (x, {int64[1] 0}) t = Reshape (u, free)",
    "reshape of a view to unknown sizes": "s = Shape <end = 1> (wide) o = Shape <start = 1> (wide) d = Concat <axis = 0> (o, s)"
        " u = Unsqueeze (wide, {int64[1] 2}) t = Reshape (u, d)",
    "transpose of one by default": "u = Transpose (cube) t = Transpose <perm = [0, 2, 1]> (u)",
    "transpose by default of one": "u = Transpose <perm = [0, 2, 1]> (cube) t = Transpose (u)",
    "unsqueeze that others read": "u = Unsqueeze (x, {int64[1] 0}) v = Unsqueeze (u, {int64[1] 0}) t = Add (u, v)",
    "unsqueeze of a squeeze": "u = Squeeze (row, {int64[1] 0}) t = Unsqueeze (u, {int64[1] 1})",
    "unsqueeze of one by an input": "u = Unsqueeze (x, axis) t = Unsqueeze (u, {int64[1] 0})",
    "unsqueeze by an input of one": "u = Unsqueeze (x, {int64[1] 0}) t = Unsqueeze (u, axis)",
    "unsqueeze from the back of an unknown rank": "v = Squeeze (x) u = Unsqueeze (v, {int64[1] -1}) t = Unsqueeze (u, {int64[1] 0})",
    "other attributes": "u = Elu <alpha = 0.5> (x) v = Elu <alpha = 0.25> (x) t = Add (u, v)",
    "other operators": "u = Sin (x) v = Cos (x) t = Add (u, v)",
    "other order of inputs": "u = Sub (x, row) v = Sub (row, x) t = Mul (u, v)",
    "other outputs": ("u, w = Split <axis = 1> (x) v, e, f, g = Split <axis = 1> (x) t = Concat <axis = 1> (u, v)", 13),
    "magnitudes of differences": f"{ROWS} {OTHERS} d = Sub (s, o) u = Abs (d) v = Relu (d) t = Sub (u, v)",
    "other sizes": f"{ROWS} {OTHERS} t = Add (s, o)",
    "equal sizes in another shape": f"{ROWS} u = Unsqueeze (s, {{int64[1] 0}}) t = Add (s, u)",
    "zeros of either sign": "u = Mul (x, {float 0}) v = Mul (x, {float -0.0}) t = Div (u, v)",
    "constants that begin alike": f"m = ReduceMax (x) u = Mul (m, {{float[65] {'1.5, ' * 64} 2}}) v = Mul (m, {{float[65] {'1.5, ' * 64} 3}}) t = Add (u, v)",
    "random nodes": "u = RandomNormalLike <seed = 1.0> (x) v = RandomNormalLike <seed = 1.0> (x) t = Add (u, v)",
    "quantization": "u = QuantizeLinear (x, {float 0.5}) v = QuantizeLinear (x, k0) t = Concat <axis = 0> (u, v)",
}  # fmt: skip


@pytest.mark.parametrize("case", FIRES)
def test_a_rule_fires(case):
    nodes, left, *opset = FIRES[case]
    found = ops(simplified(nodes, opset=opset[0] if opset else 18))
    if left is None:
        assert found == []
    else:
        found.remove("Cast")
        assert found == left.split()


@pytest.mark.parametrize("case", STAYS)
def test_a_guard_holds(case):
    nodes, opset = STAYS[case] if isinstance(STAYS[case], tuple) else (STAYS[case], 18)
    assert outline(simplified(nodes, opset=opset)) == outline(build(nodes, opset))


OUTPUTS = {
    "its producer takes over its name": ("u = Neg (x) v = Abs (u) t = Identity (u)", "t, v", "Neg Abs"),
    "an input cannot": ("t = Identity (x)", "t", "Identity"),
    "nor can another output": ("u = Neg (x) t = Identity (u)", "t, u", "Neg Identity"),
    "nor two at once": ("e, f = Split <num_outputs = 2, axis = 1> (x) t, u = Split <num_outputs = 2, axis = 1> (x) v = Add (e, f)", "t, u, v", "Split Split Add"),
    "nor an outer node": ("u = Neg (x) " + branches("p = Identity (u)", "q = Abs (u)"), "t", "Neg If Identity Abs"),
    "nor one in another branch": (branches("u = Neg (x) p = Abs (u)", "v = Neg (x) q = Sin (v)"), "t", "If Neg Abs Neg Sin"),
    "a mask that is an output": ("u, mask = Dropout (x) t = Neg (u)", "t, mask", "Dropout Neg"),
    "a constant that is an output": ("t = Mul (x, {float 2}) u = Add (x, {float 2})", "t, u, k1", "Mul Add"),
}  # fmt: skip


@pytest.mark.parametrize("case", OUTPUTS)
def test_an_output_keeps_its_name(case):
    nodes, outputs, left = OUTPUTS[case]
    assert ops(simplified(nodes, outputs=outputs)) == left.split()


@pytest.mark.parametrize("exclude", ["Identity", "Neg"])
def test_an_excluded_node_is_left_as_it_is(exclude):
    graph = simplified("u = Neg (x) t = Identity (u)", outputs="t", exclude=exclude)
    assert [names(node.outputs) for node in graph.nodes] == [["u"], ["t"]]


def test_excluding_one_node_spares_no_other():
    graph = simplified("v = Abs (x) u = Neg (v) t = Identity (u)", outputs="t", exclude="Abs")
    assert ops(graph) == ["Abs", "Neg"]


def test_a_default_that_a_caller_may_replace_is_not_merged():
    original = model("""g (float[1] x, float[1] w) => (float[1] y)
      <float[1] k = {2}, float[1] w = {2}> { t = Mul (x, k)  y = Add (t, w) }""")
    feed = {"x": floats(3), "w": floats(5)}
    assert_same_bits(run(textir.simplify(original.copy()), feed), run(original, feed))


def test_constants_that_cannot_be_read_are_not_merged():
    graph = model("""g (float[2] x) => (float[2] y)
      <float[2] v = {2, 3}, float[2] w = {2, 3}> { t = Mul (x, v)  y = Add (t, w) }""")
    for constant in graph.initializers:
        constant.data = replace(constant.data, blob=None)
    assert names(textir.simplify(graph).initializers) == ["v", "w"]


UNRUNNABLE = {
    "custom operators": "u = lib.Op (x) v = lib.Op (x) t = Add (u, v)",
    "a custom operator of a known name": "t = lib.Identity (x)",
    "a cast of an unknown type": "u = lib.Op (x) t = Cast <to = 1> (u)",
    "a cast like an unknown type": "u = lib.Op (x) t = CastLike (x, u)",
    "an attribute from a caller": "u = Elu <alpha: float = @a> (x) v = Elu <alpha: float = @a> (x) t = Add (u, v)",
    "a no-op that fails": "t = Mul (x, {int64 1})",
    "a missing input": 't = Identity ("")',
    "a missing input of a Not": 'u = Not ("") t = Not (u)',
    "a missing input of a view": 'u = Flatten ("") t = Reshape (u, {int64[1] -1})',
    "a view without inputs": "u = Flatten () t = Flatten (u)",
    "a missing input of a Transpose": 'u = Transpose <perm = [1, 0]> ("") t = Transpose <perm = [1, 0]> (u)',
    "a Transpose without inputs": "t = Transpose <perm = [1, 0]> ()",
    "a missing target": "u = Flatten (cube) t = Reshape (u)",
    "a missing choice": "t = Where ({bool 1})",
    "a target that is a matrix": f"{ROWS} d = Unsqueeze (s, {{int64[1] 0}}) u = lib.Op (x) t = Reshape (u, d)",
    "a Reshape that fails": "u = Flatten (cube) t = Reshape (u, {int64[2] -1, -1})",
    "an Unsqueeze that fails": "u = Unsqueeze (x, {int64[1] 7}) t = Unsqueeze (u, {int64[1] 0})",
    "orders of two lengths": "v = lib.Op (x) u = Transpose <perm = [1, 0]> (v) t = Transpose <perm = [2, 1, 0]> (u)",
    "an order of a custom operator": "u = lib.Op <perm = [1, 0]> (x) t = Transpose <perm = [1, 0]> (u)",
    "a missing input beside an unknown one": 'u = lib.Op (x) t = Dropout ("", u)',
    "a Transpose without inputs or a schema": ("t = Transpose <perm = [1, 0]> ()", 0),
    "a string that reads as zero": 'u = lib.Op (x) k = Constant <value = string {"0"}> () t = Sub (u, k)',
    "axes that are sizes": f"{ROWS} u = Unsqueeze (x, {{int64[1] 0}}) t = Unsqueeze (u, s)",
    "a cast whose result alone has a type": ("u = lib.Op (x) t = Cast <to = 1> (u)", 18, "float[4] t"),
    "a slice of unknown bounds": ("u = lib.Op (x) v = Neg (sq) t = Slice (v, u, u)", 18, "float[4,4] t"),
    "three operands": "u = lib.Op (x) t = Mul (u, {float 1}, u)",
    "broadcasting before opset 7": ("t = Mul <broadcast = 1> (x, {float 1})", 6),
}  # fmt: skip


@pytest.mark.parametrize("case", UNRUNNABLE)
def test_what_is_unknown_or_broken_is_left_alone(case):
    given = UNRUNNABLE[case]
    graph = build(*given) if isinstance(given, tuple) else build(given)
    assert wire(textir.simplify(graph.copy())) == wire(textir.fold(graph).cleanup())
