"""An edit in the source text comes back small, and no map can change what the model computes."""

import json
import random
import re

import numpy as np
import pytest

import textir
from tests.source.reference import run_source
from tests.source.support import Stored, transformer, transformer_feed
from tests.stacks import STYLES, Normed
from tests.support import assert_allclose, assert_same_bits, assert_valid, model, ops, run, wire

SIZED = """g (float[n,m,4] x) => (float[n,k] y) {
  [shape] s = Shape (x)
  [zero] zero = Constant <value = int64[1] {0}> ()
  [first] first = Gather (s, zero)
  [rest] rest = Constant <value = int64[1] {-1}> ()
  [join] target = Concat <axis = 0> (first, rest)
  [act] a = Relu (x)
  [flat] y = Reshape <allowzero = 0> (a, target)
}"""
X = np.arange(24, dtype="f").reshape(2, 3, 4) - 9


def labels(graph):
    return [node.name for node in graph.nodes]


@pytest.mark.parametrize("style", STYLES)
def test_one_word_changes_every_layer_and_nothing_else(style):
    graph = Normed(style).graph()
    edited = Stored(graph).edited("Relu", "Tanh")
    for node in (node for node in graph.nodes if node.op == "Relu"):
        node.op = "Tanh"
    assert wire(edited) == wire(graph)


def test_a_shorter_loop_drops_layers_with_their_caches_and_weights():
    stored = Stored(graph := transformer())
    edited = stored.edited("0..1", "0..0")
    assert_valid(edited)
    assert not [t.name for t in (*edited.inputs, *edited.initializers) if ".1." in t.name]
    assert labels(edited) == [name for name in labels(graph) if "layers.1" not in name]


def test_a_longer_loop_needs_its_weights():
    stored = Stored(Normed("dynamo", 3).graph())
    with pytest.raises(textir.Error, match=r"no weight 'blocks\.3\..*\(in blocks\.3.*, i = 3\)"):
        stored.edited("0..2", "0..3")
    lines = "".join(
        f"  {name.replace('.2.', '.3.')} = {name}\n"
        for name in re.findall(r"(blocks\.2\.\S+) =", stored.text)
    )
    longer = stored.read(stored.text.replace("0..2", "0..3").removesuffix("}\n") + lines + "}")
    assert_valid(longer)
    assert ops(longer).count("Relu") == 4


def test_untouched_sizes_keep_their_nodes_and_changed_ones_are_made_afresh():
    stored = Stored(graph := model(SIZED))
    assert "y = Reshape (Relu (x), [n, -1])" in stored.text
    assert labels(stored.edited("Relu", "Tanh")) == labels(graph)
    added = stored.edited("Relu (x)", "Relu (-x)")
    assert [name for name in labels(added) if name] == labels(graph)
    changed = stored.edited("[n, -1]", "[n * m, -1]")
    assert [name for name in labels(changed) if name] == ["act", "flat"]
    assert run(changed, x=X)[0].shape == (6, 4)


def test_a_size_whose_operand_is_gone_is_made_afresh():
    text = SIZED.replace("[shape] s = Shape (x)", "[b] b = Abs (x) [shape] s = Shape (b)")
    stored = Stored(model(text))
    edited = stored.read(re.sub(r".*= Abs \(x\).*\n", "", stored.text))
    assert "Abs" not in ops(edited)
    assert run(edited, x=X)[0].shape == (2, 12)


def test_a_changed_literal_or_weight_keeps_its_name_and_leaves_its_other_readers():
    graph = model(
        """g (float[2] x) => (y, z) <float two = {2}, float[2] "a.w" = {1, 2}>
        { s = Mul (x, two)  y = Add (s, "a.w")  z = Div (x, two) }"""
    )
    edited = Stored(graph).read(
        Stored(graph).text.replace("x * 2.0", "x * 3.0").replace("1.0, 2.0", "7, 8")
    )
    values = {constant.name: constant.values.tolist() for constant in edited.initializers}
    assert values == {"two": 2, "a.w": [7, 8], "constant": 3}


def random_edit(text, rng):
    """Change one thing in the code, and keep all shapes."""
    code, mark, table = text.partition("\nweights {")
    edits = [
        (r"Relu|Tanh|Sigmoid", lambda _: rng.choice(["Relu", "Tanh", "Sigmoid", "Abs"])),
        (r"(?<=[xh]) \+ ", lambda _: rng.choice([" - ", " * ", " + 0.5 * "])),
        (r"0\.707\d*|1e-05", lambda _: rng.choice(["0.25", "2", "(1 / 3)"])),
        (
            r"\[batch, seq, 2, 2\]",
            lambda _: rng.choice(["[batch, -1, 2, 2]", "[x.shape[0], seq, 2, -1]"]),
        ),
        (r"self\.[qkv]\b", lambda _: rng.choice(["self.q", "self.k", "layers.0.attn.out"])),
        (r"(?m)^(?=  y = )", lambda _: rng.choice(["  x = Tanh (x)\n", "  x = x[:, ::-1] - x\n"])),
        (r"\(x @", lambda _: rng.choice(["(-x @", "(x[..., ::-1] @", "((x + x[:, :1]) @"])),
    ]
    pattern, replace = rng.choice(edits)
    if not (found := list(re.finditer(pattern, code))):
        return text
    match = rng.choice(found)
    return code[: match.start()] + replace(match) + code[match.end() :] + mark + table


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_compute_what_the_text_says(seed):
    rng, stored = random.Random(seed), Stored(transformer())
    text = stored.text
    for feed in (transformer_feed(), transformer_feed(0, 1, 1), transformer_feed(3, 2, 3)):
        text = random_edit(random_edit(text, rng), rng)
        edited = stored.read(text)
        assert_valid(edited)
        for got, expected in zip(run(edited, feed), run_source(text, feed), strict=True):
            assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


def altered(content, rng):
    """Swap a few fields of the map for those of other records, or for odd values."""
    entries = [json.loads(line) for line in content.splitlines()]
    names = [name for entry in entries for name in entry.get("outputs", [entry.get("name", "")])]
    for _ in range(rng.randint(1, 6)):
        entry = rng.choice([e for e in entries[1:] if rng.random() < 0.5 or e["is"] == "hidden"])
        key = rng.choice(list(entry))
        others = [other[key] for other in entries if key in other]
        match rng.randrange(4), entry[key]:
            case 0 | 1, dict() | list() as held if held and key in (
                "inputs",
                "operands",
                "outputs",
            ):
                held[rng.choice(list(held)) if type(held) is dict else rng.randrange(len(held))] = (
                    rng.choice(names)
                )
            case 0 | 1, _ if key == "op":
                entry[key] = rng.choice(
                    ["Add", "Sub", "Mul", "Div", "Neg", "Identity", "Size", "Relu"]
                )
            case 2, _ if key != "is":
                entry[key] = rng.choice(
                    [None, -1, "x", [], [1, 2, "3"], {"0": "tokens"}, {"axis": 7}]
                )
            case _:
                entry[key] = rng.choice(others)
    return "\n".join(map(json.dumps, entries)).encode()


@pytest.mark.parametrize("seed", range(6))
def test_no_map_changes_what_the_model_computes(seed):
    rng, stored = random.Random(seed), Stored(transformer())
    feeds = [transformer_feed(), transformer_feed(5, 1, 3)]
    expected = [run(stored.read(), feed) for feed in feeds]
    for _ in range(10):
        graph = stored.read(map_content=altered(stored.map, rng))
        for feed, outputs in zip(feeds, expected, strict=True):
            assert_same_bits(run(graph, feed), outputs)


def with_hidden(stored, *nodes, **numbers):
    """Let the map compute `first`, the text's `n`, by these nodes of op, inputs and output."""
    entries = [json.loads(line) for line in stored.map.splitlines()]
    at = next(i for i, entry in enumerate(entries) if entry.get("name") == "first")
    entries[at]["outputs"] = ["n"]
    entries[at + 1 : at + 1] = [
        *(
            {
                "is": "initializer",
                "name": name,
                "values": [7, [1], np.int64(number).tobytes().hex()],
            }
            for name, number in numbers.items()
        ),
        *(
            {"is": "hidden", "op": op, "inputs": inputs.split(), "outputs": [out]}
            for op, inputs, out in nodes
        ),
    ]
    return stored.read(map_content="\n".join(map(json.dumps, entries)).encode())


def test_the_map_may_bring_any_nodes_that_are_proved_equal():
    nodes = ("Add", "n one", "more"), ("Sub", "more one", "first")
    assert {"Add", "Sub"} < set(ops(with_hidden(Stored(model(SIZED)), *nodes, one=1)))


@pytest.mark.parametrize(
    "nodes",
    [
        [("Min", "n big", "first")],  # the same in any trial with fewer than 1000 rows
        [("Sub", "n big", "d"), ("Mul", "n d", "p"), ("Div", "p d", "first")],  # fails at 1000
        [
            ("Mul", "n n", "a"),
            ("Mul", "a a", "b"),
            ("Mul", "b b", "c"),
            ("Sub", "n c", "d"),
            ("Max", "n d", "first"),
        ],
        [("Shape", "y", "all"), ("Gather", "all zero", "first")],  # measured on its own result
        [("Identity", "n n", "first")],
    ],
    ids=["trial", "division", "overflow", "cycle", "arity"],
)
def test_the_map_brings_no_nodes_that_could_differ_or_fail(nodes):
    graph = with_hidden(Stored(model(SIZED)), *nodes, big=1000)
    assert "join" not in labels(graph)
    assert run(graph, x=np.ones((1000, 1, 4), "f"))[0].shape == (1000, 4)


def test_the_map_cannot_exchange_the_bounds_of_a_slice():
    graph = model(
        """g (float[n,m,4] x) => (y) <int64[1] a = {1}, int64[1] b = {3}, int64[1] c = {2}, int64[1] d = {1}>
        { y = Slice (x, a, b, c, d) }"""
    )
    stored = Stored(graph)
    assert "x[..., 1:3]" in stored.text
    for old, new in ((b'"3":"c"', b'"3":"a"'), (b'"4":"d"', b'"4":"c"'), (b'"2":"b"', b'"2":"c"')):
        assert old in stored.map
        assert_same_bits(
            run(stored.read(map_content=stored.map.replace(old, new)), x=X), [X[..., 1:3]]
        )


def test_the_map_cannot_make_a_literal_read_an_inputs_default():
    text = "g (float[2] x, float k = {2}) => (y, z) <float two = {2}> { y = Mul (x, two)  z = Neg (k) }"
    stored = Stored(model(text))
    assert b'"1":"two"' in stored.map
    graph = stored.read(map_content=stored.map.replace(b'"1":"two"', b'"1":"k"'))
    assert run(graph, x=np.ones(2, "f"), k=np.array(5, "f"))[0].tolist() == [2, 2]


def test_a_stack_under_a_new_label_keeps_its_nodes():
    layer = """["/l.I/Neg"] bI = Neg (xI)  ["/l.I/Mul"] aI = Mul (xI, "l.I.w")
    ["/l.I/Sub"] xJ = Sub (aI, bI)"""  # which the text has in another order
    nodes = " ".join(layer.replace("I", str(i)).replace("J", str(i + 1)) for i in range(3))
    weights = ", ".join(f'float "l.{i}.w" = {{{i}}}' for i in range(3))
    graph = model(f"g (float[2] x0) => (float[2] x3) <{weights}> {{ {nodes} }}")
    stored = Stored(graph)
    assert wire(stored.read(re.sub(r"\bl\.", "step.", stored.text))) == wire(graph)
