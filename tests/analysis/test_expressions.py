"""Inferred sizes are expressions of the inputs' dims, and nodes make demands of them."""

from collections import Counter

import numpy as np
import pytest

import textir
from tests.analysis.sized_graphs import faults, faults_of_model
from tests.support import assert_valid, model, run
from textir.analysis.cache import AnalysisCache
from textir.analysis.sizes.algebra import is_unnamed
from textir.analysis.sizes.facts import Facts
from textir.ir.transaction import transaction

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1, "com.microsoft" : 1]>'
LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
NUMBERS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}, int64 first = {0}"


def built(inputs, nodes, stored="", functions=""):
    stored = ", ".join(filter(None, [NUMBERS, stored]))
    return model(f"{HEADER} g ({inputs}) => (y) <{stored}> {{ {nodes} }} {functions}")


def gathered(graph, **mode):
    facts = Facts(graph, graph, **mode)
    facts.gather(graph)
    return facts


def asked(facts):
    return sorted({str(d) for demands in facts.demands.values() for d in demands if d.is_enforced})


@pytest.mark.parametrize("part", range(4))
def test_random_graphs_have_the_inferred_sizes_at_every_size(part):
    counts = Counter()
    assert [(s, found) for s in range(part, 80, 4) if (found := faults(s, counts, runs=8))] == []
    assert counts["expressions"] > 1000


@pytest.mark.real
@pytest.mark.parametrize("name", ["minilm", "minilm_q", "piper"])
def test_real_models_have_the_inferred_sizes_at_every_size(real, name):
    counts = Counter()
    assert faults_of_model(real(name), counts, runs=10) == []
    assert counts["expressions"] > 1000


LOOP = """n = Shape <end = 1> (x)  trips = Squeeze (n)
  last, each = Loop (trips, "", x) <body = turn (int64 i, bool go, float[] h) => (bool on, u, v) {{
    on = Identity (go)  u = {}  v = Neg (x) }}>  y = Identity ({})"""
BRANCHES = """n = Shape <end = 1> (x)  c = Greater (n, one)
  y = If (c) <then_branch = p () => (u) { u = Concat <axis = 0> (x, x) },
    else_branch = q () => (v) { v = Concat <axis = 0> (x, z) }>"""
GQA = """y0, y, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
  (q, "", "", cache, cache, ends, total)"""


@pytest.mark.parametrize(
    ("inputs", "nodes", "stored", "expected"),
    [
        ("float[b,past] x, float[b,seq] z", "y = Concat <axis = 1> (x, z)", "", "b, past + seq"),
        (
            "float[s] x",
            "p = Pad (x, pads)  y = Slice (p, zero, rest)",
            "int64[2] pads = {0, 1}",
            "s",
        ),
        (
            "float[b,s,12] x",
            "y = Reshape (x, to)",
            "int64[2] to = {-1, 4}",
            "3*b*s, 4",
        ),
        (
            "float[n,1,h] x, float[4,1,3] w",
            "c = Conv <strides = [2], pads = [1, 1]> (x, w)\n"
            "y = MaxPool <kernel_shape = [2], strides = [2]> (c)",
            "",
            "n, 4, (h + 1) // 4",
        ),
        (
            "float[h] x",
            "n = Shape (x)  f = Cast <to = 1> (n)  q = Div (f, three)  c = Ceil (q)\n"
            "m = Cast <to = 7> (c)  y = ConstantOfShape (m)",
            "float three = {3}",
            "(h + 2) // 3",
        ),
        (  # 0.1 is no tenth, so no formula gives that product's floor
            "float[h] x",
            "n = Shape (x)  f = Cast <to = 1> (n)  q = Mul (f, tenth)\n"
            "m = Cast <to = 7> (q)  y = ConstantOfShape (m)",
            "float tenth = {0.1}",
            "None",
        ),
        ("float[n,4] x", LOOP.format("Neg (h)", "last"), "", "n, 4"),
        ("float[n,4] x", LOOP.format("Concat <axis = 0> (h, x)", "last"), "", "None, 4"),
        ("float[n,4] x", LOOP.format("Neg (h)", "each"), "", "n, n, 4"),
        ("float[n] x, float[n] z", BRANCHES, "", "2*n"),
        ("float[n] x, float[1] z", BRANCHES, "", "(1 - n < 0)*n + n + 1 - (1 - n < 0)"),
        (
            "float[b,seq,64] q, float[b,2,past,8] cache, int32[b] ends, float[all] mask",
            f"n = Size (mask)  total = Cast <to = 6> (n)  {GQA}",
            "",
            "b, 2, max(all, past), 8",
        ),
    ],
)
def test_the_shape(inputs, nodes, stored, expected):
    graph = built(inputs, nodes, stored)
    shape = gathered(graph, fitting=True).stated(graph.outputs[0]).shape
    assert ", ".join(map(str, shape)) == expected


def test_a_size_that_data_decides_is_one_atom():
    graph = built("float[n] x", "k = NonZero (x)  y = Concat <axis = 1> (k, k)")
    facts = gathered(graph)
    count = facts.shape(graph.nodes[0].outputs[0])[1]
    assert is_unnamed(count)
    assert facts.shape(graph.outputs[0]) == (1, 2 * count)


def test_sizes_and_demands_pass_through_calls():
    functions = f"""{LOCAL} Outer (a, b) => (c, n) {{ c = local.Join (a, b)  n = Shape (c) }}
      {LOCAL} Join (a, b) => (c) {{ c = Concat <axis = 0> (a, b) }}"""
    nodes = """k = NonZero (x)  j = Cast <to = 1> (k)  u, m = local.Outer (j, j)
      v, n = local.Outer (x, z)  y = ConstantOfShape (n)"""
    graph = built("float[p,w] x, float[s,3] z", nodes, functions=functions)
    facts, values = gathered(graph, fitting=True), graph.tensors()
    assert facts.shape(values["y"]) == ("p + s", 3)
    assert facts.shape(values["u"]) == (4, facts.shape(values["k"])[1])
    assert asked(facts) == ["w must be 3"]


def test_two_calls_do_not_share_what_data_decides():
    function = f"{LOCAL} Find (a) => (c) {{ c = NonZero (a) }}"
    graph = built("float[3] x, float[3] z", "u = local.Find (x)  y = local.Find (z)", "", function)
    facts, values = gathered(graph), graph.tensors()
    assert facts.shape(values["u"]) != facts.shape(values["y"])


def test_a_computed_0_copies_the_dim_unless_sizes_are_taken_to_be_ordinary():
    nodes = "n = Shape (z)  to = Concat <axis = 0> (n, rest)  r = Reshape (x, to)  y = Shape (r)"
    graph = built("float[2,3] x, float[n] z", nodes)
    assert gathered(graph, fitting=True).shape(graph.tensors()["r"]) == ("n", "6 // n")
    textir.simplify(graph)
    empty = {"x": np.ones((2, 3), np.float32), "z": np.ones(0, np.float32)}
    assert run(graph, empty)[0].tolist() == [2, 3]


def test_what_a_conv_demands():
    nodes = "h = Conv <strides = [4]> (x, w)  y = Conv (h, v)"
    graph = built("float[n,c,len] x, float[8,3,4] w, float[8,8,8] v", nodes)
    expected = ["c must be 3", "len must be at least 32", "len must be at least 4"]
    assert asked(gathered(graph, fitting=True)) == expected


def masked(label, join="Add"):
    inputs = f'float[past] x, float[seq] z, float["{label}"] mask'
    return built(inputs, f"all = Concat <axis = 0> (x, z)  y = {join} (all, mask)")


@pytest.mark.parametrize("label", ["past + seq", "seq+past"])
def test_a_label_is_read_as_an_expression_and_keeps_its_spelling(label):
    facts = gathered(graph := masked(label), trusting=True)
    assert (asked(facts), facts.signature.overruled) == ([], {})
    assert facts.stated(graph.outputs[0]).shape == (label,)


def test_the_graph_overrules_a_label():
    facts = gathered(graph := masked("past + 1"), trusting=True)
    assert list(facts.signature.overruled) == ["past + 1"]
    assert facts.shape(graph.inputs[2]) == facts.shape(graph.outputs[0]) == ("past + seq",)


def test_exact_facts_believe_no_label():
    graph = masked("past + seq")
    facts = gathered(graph)
    assert facts.shape(graph.inputs[2]) != facts.shape(graph.tensors()["all"])


@pytest.mark.parametrize("label", ["past + 1", "past + seq"])
def test_kept_facts_follow_an_edit_of_what_a_label_stands_for(label):
    graph = masked(label)
    cache = AnalysisCache(graph)
    cache.infer()
    x, z, mask = graph.inputs
    for change in (
        lambda: graph.nodes[0].inputs.__setitem__(1, x),
        lambda: graph.nodes[0].inputs.__setitem__(1, z),
        lambda: setattr(mask, "shape", ["past + 2"]),
        lambda: graph.nodes[1].inputs.__setitem__(1, graph.nodes[0].outputs[0]),
    ):
        with transaction() as edit:
            change()
        cache.advance(edit.changes())
        fresh = gathered(graph, trusting=True)
        assert (cache.facts.signature, cache.facts.types) == (fresh.signature, fresh.types)


def test_infer_writes_expressions_in_the_place_of_onnxs_counters():
    graph = model("""g (float[p] x, float[s] z) => (float[total] y) <float[unk__0] a, float[own] b> {
      a = Concat <axis = 0> (x, z)  b = Neg (a)  c = Neg (b)  y = Neg (c) }""")
    textir.infer(graph)
    shapes = [node.outputs[0].shape[0] for node in graph.nodes]
    assert shapes == ["p + s", "own", "p + s", "total"]
    assert {type(dim) for dim in shapes} == {str}
    assert_valid(graph)


@pytest.mark.parametrize(("exclude", "left"), [([], []), (["kept"], ["If"])])
def test_an_if_whose_branches_agree_is_folded_unless_it_holds_an_excluded_node(exclude, left):
    nodes = """n = If (c) <then_branch = p () => (u) { ["kept"] k = Neg (x)  u = Shape (k) },
      else_branch = q () => (v) { v = Shape (x) }>  y = Expand (x, n)"""
    graph = textir.fold(built("float[3] x, bool c", nodes), exclude=exclude)
    assert [node.op for node in graph.nodes] == [*left, "Expand"]


@pytest.mark.parametrize("condition", ["Greater (n, one)", "Identity (flag)"])
@pytest.mark.parametrize("names", [("then", "else"), ("else", "then")])
def test_only_the_branch_that_makes_a_shape_shows_a_size_not_to_be_negative(condition, names):
    graph = built(
        "float[a] x, bool[1] flag",
        f"""n = Shape (x) d = Sub (n, one) c = {condition}
        k = If (c) <{names[0]}_branch = t () => (int64[1] p) {{ u = ConstantOfShape (d) p = Shape (u) }},
            {names[1]}_branch = e () => (int64[1] q) {{ q = Identity (d) }}>
        y = Abs (k)""",
    )
    assert gathered(graph).symbolic_value(graph.outputs[0]).item().startswith("max(")


def test_a_size_that_wraps_around_may_be_negative():
    nodes = "n = Shape (x) m = Mul (n, huge) y = Abs (m)"
    graph = textir.simplify(built("float[a] x", nodes, f"int64[1] huge = {{{2**62}}}"))
    assert "Abs" in [node.op for node in graph.nodes]


def test_a_loop_may_add_other_shapes_to_a_sequence():
    graph = built(
        "float[a] x, float[b] w, int64 n, bool go",
        """s = SequenceConstruct (x)
        t = Loop (n, go, s) <body = b (int64 i, bool c, seq(float[?]) h) => (bool d, seq(float[?]) k) {
            d = Identity (c) k = SequenceInsert (h, w) }>
        y = SequenceAt (t, n)""",
    )
    assert textir.infer(graph).outputs[0].shape != ["a"]


def test_an_overruled_label_is_not_used_for_the_size_that_it_spells():
    graph = built(
        'float[past] old, float[seq] new, float["past + 1"] mask, float[1] more',
        """both = Concat <axis = 0> (old, new)  y = Mul (both, mask)
        longer = Concat <axis = 0> (old, more)""",
    )
    assert textir.infer(graph).tensors()["longer"].shape != ["past + 1"]


def test_another_spelling_of_one_name_is_a_name_of_its_own():
    graph = built('float[n] a, float["1*n"] b', "y = Concat <axis = 0> (a, b)")
    facts = gathered(graph, fitting=True)
    assert len(facts.shape(graph.outputs[0])[0].variables) == 2
