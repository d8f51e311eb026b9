"""Reports on caches, and on models that have lost a layer: short, and true."""

import json

import numpy as np
import pytest

import textir
from tests.decoders import decoder
from tests.stacks import STYLES, Masked, Normed
from tests.support import cli, model
from textir.ir.walk import all_constants
from textir.matching.compare import compare
from textir.review import entries
from textir.review.entries import Entry, Rank
from textir.review.report import Report

CACHE = "past_key_values.[0-3].{key,value}"


def lines(old, new):
    listed, _ = Report(compare(old, new)).listed(None)
    return [f"{line.sign} {line}" for line in listed]


def statuses(old, new):
    return [weight["status"] for weight in Report(compare(old, new)).data["weights"]]


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json"])
def test_one_change_to_a_cache_takes_one_line_in_every_format(form):
    textir.save(decoder("genai"), "a.onnx")
    textir.save(textir.rename(decoder("genai"), "past_key_values.*", "past.*"), "b.onnx")
    said = cli("diff", "a.onnx", "b.onnx", "--format", form, status=1).out
    if form == "json":
        changes = [
            change for change in json.loads(said)["changes"] if change["kind"] == "interface"
        ]
        assert len({change["where"] for change in changes}) == 8
        assert len({change["group"] for change in changes}) == 1
    else:
        assert "8× input renamed to past.[0-3].{key,value}" in said.replace("\\", "")


def test_a_member_with_another_change_stands_apart():
    new = textir.retype(decoder("optimum"), {CACHE: "float16", "past_key_values.2.key": "double"})
    assert [line for line in lines(decoder("optimum"), new) if "input float" in line] == [
        "~ past_key_values.[0-1,3].key: 3× input float[batch,past,16] → float16[batch,past,16]",
        "~ past_key_values.[0-3].value: 4× input float[batch,past,16] → float16[batch,past,16]",
        "~ past_key_values.2.key: input float[batch,past,16] → double[batch,past,16]",
    ]


def test_a_renaming_that_breaks_the_rule_stands_apart():
    new = textir.rename(decoder("genai", range(5)), "present.*.key", "k.*")
    for old, name in (("k.3", "spare"), ("k.4", "k.3"), ("spare", "k.4")):
        textir.rename(new, old, name)
    assert lines(decoder("genai", range(5)), new) == [
        "~ present.[0-2].key: 3× output renamed to k.[0-2]",
        "~ present.3.key: output renamed to k.4",
        "~ present.4.key: output renamed to k.3",
    ]


BOTH = "a = Relu (x)  b = Exp (a)  c = Tanh (b)"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            f"g (float[N,4] x, float[N,4] p) => (float[N,4] y) {{ {BOTH}  y = Add (c, p) }}",
            f"g (float[N,4] x, float[2,N,4] q) => (float[N,4] y) {{ {BOTH}"
            "  r = ReduceMax (q)  y = Add (c, r) }",
        ),
        (
            "g (float[4] x, float[4] p) => (float[4] y)"
            " { m = Mul (x, p)  a = Relu (m)  b = Exp (a)  y = Tanh (b) }",
            "g (float[4] x, float[4] q) => (float[4] y)"
            " { a = Relu (x)  b = Exp (a)  m = Sub (b, q)  y = Tanh (m) }",
        ),
        (
            f"g (float[4] x) => (float[4] c, float[4] p) {{ {BOTH}  p = Neg (a) }}",
            f"g (float[4] x) => (float[4] c, float[4] q) {{ {BOTH}  q = Abs (c) }}",
        ),
    ],
    ids=["another shape and use", "another place in the graph", "outputs"],
)
def test_ends_with_nothing_in_common_are_not_renamed(old, new):
    said = lines(model(old), model(new))
    assert not [line for line in said if "renamed" in line]
    assert {"- p", "+ q"} <= {line.partition(":")[0] for line in said}


def test_a_renamed_input_may_get_a_cast():
    old = model(f"g (float[4] x) => (float[4] c) {{ {BOTH} }}")
    new = model(f"g (uint8[4] image) => (float[4] c) {{ x = Cast <to = 1> (image)  {BOTH} }}")
    assert "~ x: input renamed to image" in lines(old, new)


def test_a_cache_that_is_renamed_while_another_input_goes():
    new = textir.rename(decoder("optimum"), "past_key_values.*", "past.*")
    textir.freeze(new, attention_mask=np.ones((1, 3), np.int64))
    renamed = [line for line in lines(decoder("optimum"), new) if "renamed" in line]
    assert renamed == [f"~ {CACHE}: 8× input renamed to past.[0-3].{{key,value}}"]


@pytest.mark.parametrize("style", ["optimum", "genai", "merged"])
@pytest.mark.parametrize(("kept", "gone"), [([0, 1, 2, 3], "4-5"), ([0, 1, 3, 4, 5], "2")])
def test_layers_that_went_take_one_line(style, kept, gone):
    old, new = decoder(style, range(6)), decoder(style, kept)
    said = [line for line in lines(old, new) if "dropped" not in line]
    stack = "block" if style == "merged" else "layers"
    assert any(line.startswith(f"- {stack}.{gone}: layer") for line in said)
    others = [line for line in said if not line.startswith(("- past_", "- present", "~ p"))]
    assert len(others) <= (4 if style == "merged" else 1), said
    if gone == "2":
        assert any("past_key_values.[3-5]" in x and "to past_key_values.[2-4]" in x for x in said)
    assert set(statuses(old, new)) <= {"same", "dropped"}


@pytest.mark.parametrize("is_retyped", [False, True])
@pytest.mark.parametrize("style", ["optimum", "half", "genai", "merged"])
@pytest.mark.parametrize(("kept", "moved"), [([0, 1, 3, 4, 5], "3-5"), ([2, 3, 4, 5], "2-5")])
def test_caches_move_with_their_layers_also_behind_casts(style, kept, moved, is_retyped):
    new = decoder(style, kept)
    if is_retyped:
        textir.retype(new, {"past_key_values.*": "double", "present.*": "double"})
    said = lines(decoder(style, range(6)), new)
    renamed = [line.partition("]")[0] for line in said if "put renamed" in line]
    assert renamed == [f"~ past_key_values.[{moved}", f"~ present.[{moved}"]
    if 0 in kept:  # the first one gives the sizes, so others do read something else without it
        assert not [line for line in said if "now comes from" in line or "Cast input" in line]


def test_verify_feeds_renumbered_inputs_by_name():
    verdict = textir.verify(decoder("optimum"), decoder("optimum", [0, 2, 3]))
    assert "lacks 'present.3.key', 'present.3.value'" in str(verdict)


def shortened(network, style, kept, edited=None):
    """Return the network with these blocks, one of which has a Tanh for its Relu."""

    class Shortened(network):
        def repeat(self, name, x):
            for index in kept:
                with self.within(f"{name}.{index}", "Block"):
                    x = self.block(x, index)
            return x

        def node(self, op, *inputs, **options):
            is_edited = op == "Relu" and any(s.endswith(f".{edited}") for s, _ in self.scopes)
            return super().node("Tanh" if is_edited else op, *inputs, **options)

    return Shortened(style).graph()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("network", [Masked, Normed])
@pytest.mark.parametrize("kept", [range(5), [0, 1, 2, 4, 5], [0, 1, 2, 4, 5, 6]], ids=str)
def test_a_block_goes_while_another_is_edited(network, style, kept):
    old, new = shortened(network, style, range(6)), shortened(network, style, kept, edited=1)
    fresh = {Masked: 2, Normed: 5}[network] * (6 in kept)  # these may count as the lost block's
    assert statuses(old, new).count("changed") <= fresh
    assert sum("Relu → Tanh" in line for line in lines(old, new)) == 1


@pytest.mark.parametrize("style", STYLES)
def test_a_block_goes_and_the_rest_is_tuned(style):
    old, new = (shortened(Normed, style, range(count)) for count in (6, 5))
    for constant in all_constants(new):
        if constant.values.ndim and constant.values.dtype == np.float32:
            constant.values = constant.values * np.float32(1.01)
    weights = Report(compare(old, new)).data["weights"]
    changes = [weight["relative_change"] for weight in weights if weight["status"] == "changed"]
    assert len(changes) == 27
    assert max(changes) < 0.011


@pytest.mark.parametrize("count", [5, 6])
def test_swapped_weights_are_no_rewiring(count):
    old, new = (shortened(Masked, "legacy", range(blocks)) for blocks in (6, count))
    one, other = [node for node in new.nodes if node.name.endswith("up/MatMul")][1:3]
    one.inputs[1], other.inputs[1] = other.inputs[1], one.inputs[1]
    result = compare(old, new)
    assert all(a.name == b.name for a, b in result.nodes.items() if a.op == "MatMul")
    assert not [change for change in result.changes if change.rewired]


@pytest.mark.parametrize("count", [3, 4])
def test_counters_within_a_layer_do_not_mislead(count):
    old = shortened(Masked, "legacy", range(count))

    class Gated(Masked):
        def block(self, x, index):
            return super().block(self.node("Mul", x, self.linear("gate", x, 8, 8)), index)

    result = compare(old, Gated("legacy", 3).graph())
    masked = [(a, b) for a, b in result.nodes.items() if a.name.endswith(".1/Mul")]
    assert [b.name for _, b in masked] == ["/net/layers.1/Mul_1"]


def fused_caches(wrong=()):
    """Each layer's Concat gives way to a node that also takes the other cache."""
    graph = decoder("optimum")
    for number in range(4):
        key, value = (graph.tensors()[f"present.{number}.{x}"].producer for x in ("key", "value"))
        inputs = [*key.inputs, *value.inputs][:: -1 if number in wrong else 1]
        outputs = [*key.outputs, *value.outputs]
        place = max(graph.nodes.index(key), graph.nodes.index(value))
        name = f"/model/layers.{number}/self_attn/Both"
        key.outputs, value.outputs = [], []
        graph.nodes.insert(place, textir.Node("Both", name, {}, inputs, outputs, domain="my"))
    return graph.cleanup()


def test_caches_that_a_new_node_gives_take_one_line_unless_it_is_wired_otherwise():
    def moves(new):
        return [line for line in lines(decoder("optimum"), new) if "now comes from" in line]

    assert len(moves(fused_caches())) == 1
    assert [line.split(":")[0] for line in moves(fused_caches([2]))] == [
        "~ layers.2.self_attn",
        "~ layers.0-1,3.self_attn",
    ]


def test_lines_that_read_alike_leave_room_for_others():
    alike = [Entry("~", f"layers.{number}", "A → B", Rank.ODD) for number in range(20)]
    other = Entry("-", "mask", "input removed", Rank.CALLERS)
    kept, cuts = entries.shortened([*alike, other], 6)
    assert kept == [*alike[:3], other]
    assert "17 more changes" in cuts[0]
