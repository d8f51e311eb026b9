"""`remove`, `extract`, `merge` and `renumber` on decoders with a cache, judged by their tokens."""

import re

import numpy as np
import pytest

import textir
from tests.decoders import STYLES, assert_checked, assert_generates_like, decoder
from tests.stacks import FLAG, FORMS, Masked
from tests.support import assert_valid, cli, floats, model, names, ops, run, wire

every_style = pytest.mark.parametrize("style", STYLES)


def layer(style, numbers):
    return f"{'block' if style == 'merged' else 'layers'}.{numbers}"


def ends(graph):
    return names(graph.inputs), names(graph.outputs)


def stored(graph):
    initializers = textir.export_onnx(graph).graph.initializer
    return sum(np.prod(each.dims) for each in initializers if len(each.dims) == 2)


def removed(graph, *chosen):
    said = []
    textir.remove(graph, *chosen, report=said.append)
    assert_checked(graph)
    return "\n".join(said)


@every_style
@pytest.mark.parametrize(
    ("numbers", "left"), [("[2-3]", [0, 1]), ("1", [0, 2, 3]), ("0", [1, 2, 3]), ("[0,1,3]", [2])]
)
def test_removed_layers_take_their_caches_along(style, numbers, left):
    graph, expected = decoder(style), decoder(style, left)
    said = removed(graph, layer(style, numbers))
    assert "also removed 'past_key_values." in said
    assert "stands in" not in said
    advice = re.findall("`renumber (.*)`", said)
    assert advice == ["past_key_values.* present.*"] * (left != [0, 1])
    assert_generates_like(expected, graph)
    for patterns in advice:
        assert_checked(textir.renumber(graph, *patterns.split()))
    assert ends(graph) == ends(expected)
    assert stored(graph) == stored(expected)
    assert_generates_like(expected, graph)


@every_style
def test_layers_go_one_after_the_other(style):
    graph = decoder(style)
    for number in (0, 3, 1):
        removed(graph, layer(style, number))
    assert_generates_like(decoder(style, [2]), graph)
    assert stored(graph) == stored(decoder(style, [2]))


def test_a_part_of_a_layer_takes_only_its_own_cache():
    graph = decoder("merged")
    said = removed(graph, "block.1.cross")
    assert [name for name in names(graph.inputs + graph.outputs) if ".1." in name] == [
        f"{end}.1.decoder.{part}"
        for end in ("past_key_values", "present")
        for part in ("key", "value")
    ]
    assert "renumber" not in said


def test_a_cache_stays_while_one_branch_fills_it():
    graph = decoder("merged")
    before = wire(graph)
    with pytest.raises(textir.Error, match=r"'present\.1\.\w+\.\w+', which is an output"):
        textir.remove(graph, "no_past.block.1")
    assert wire(graph) == before


def test_a_cache_that_a_later_layer_reads_cannot_go():
    graph = decoder("optimum")
    reader = next(n for n in graph.nodes if n.name == "/model/layers.3/self_attn/Transpose")
    reader.inputs[0] = graph.tensors()["present.2.key"]
    with pytest.raises(
        textir.Error, match=r"'present\.2\.key', which is read by '/model/layers\.3"
    ):
        textir.remove(graph, "layers.2")


STATEFUL = """g (float[N,2] x, float[N,2] {0}, float[N,2] {1}) => (float[N,2] y, float[N,2] {2},
  float[N,2] {3}) <float[2] v = {{2, 3}}, float[2] w = {{5, 7}}> {{
  ["/cell.0/Mul"] a = Mul (x, v)  ["/cell.0/Add"] {2} = Add (a, {0})  ["/cell.0/Neg"] b = Neg ({2})
  ["/cell.1/Mul"] c = Mul (b, w)  ["/cell.1/Add"] {3} = Add (c, {1})  ["/cell.1/Abs"] d = Abs ({3})
  ["/head/Add"] y = Add (d, d) }}"""


@pytest.mark.parametrize(
    "state", ["h.0 h.1 next.0 next.1", "low high low_next high_next", "in_0 in_1 out_1 out_2"]
)
def test_a_state_is_known_by_its_number_or_by_its_like_among_the_outputs(state):
    first, _, given, _ = state.split()
    graph = model(STATEFUL.format(*(f'"{name}"' for name in state.split())))
    removed(graph, "cell.1")
    assert ends(graph) == (["x", first], ["y", given])
    assert run(graph, {"x": floats([1, 1]), first: floats([1, 2])})[0].tolist() == [[-6, -10]]


def test_the_data_of_a_first_layer_is_no_state():
    graph = model(STATEFUL.format('"h.0"', '"h.1"', '"next.0"', '"next.1"'))
    removed(graph, "cell.0")
    assert ends(graph) == (["x", "h.1"], ["y", "next.1"])
    assert run(graph, {"x": floats([1, 1]), "h.1": floats([1, 2])})[0].tolist() == [[12, 18]]


def test_numbered_ends_that_are_no_state_stay():
    graph = model("""g (float[2] x1, float[2] x2) => (float[2] y1, float[2] y2) <float[2] w = {2, 3}>
      { ["/tower.1/Mul"] y1 = Mul (x1, w)  ["/tower.2/Mul"] y2 = Mul (x2, w) }""")
    assert removed(graph, "tower.2") == ""
    assert [y.tolist() for y in run(graph, x1=floats(1, 1), x2=floats(4, 5))] == [[2, 3], [4, 5]]


def test_an_input_that_only_falls_idle_stays():
    graph = decoder("optimum")
    removed(graph, "layers.*")
    assert ends(graph) == (["input_ids", "attention_mask"], ["logits"])


def test_two_streams_each_go_on():
    layers = "".join(
        f"""["/l.{i}/Mul"] m{i} = Mul (b{i}, w)  ["/l.{i}/Add"] a{i + 1} = Add (a{i}, m{i})
        ["/l.{i}/Neg"] n{i} = Neg (a{i + 1})  ["/l.{i}/Add_1"] b{i + 1} = Add (b{i}, n{i})"""
        for i in range(2)
    )
    graph = model(f"""g (float[2] a0, float[2] b0) => (float[2] y) <float[2] w = {{2, 3}}>
      {{ {layers} ["/head/Div"] y = Div (a2, b2) }}""")
    removed(graph, "l.*")
    assert run(graph, a0=floats(6, 8), b0=floats(2, 4))[0].tolist() == [3, 2]


def test_a_norm_that_also_adds_is_not_passed_through():
    with pytest.raises(textir.Error, match="input_layernorm/output_3', which is read by"):
        textir.remove(decoder("genai"), "layers.1.input_layernorm")


@every_style
@pytest.mark.parametrize("cut", [0, 1, 3])
def test_two_extracts_split_a_model_and_merge_joins_it(style, cut):
    whole = decoder(style)
    front = textir.extract(decoder(style), outputs=layer(style, cut))
    back = textir.extract(decoder(style), [layer(style, cut)])
    for stage, own in ((front, range(cut + 1)), (back, range(cut + 1, 4))):
        assert_checked(stage)
        for names_of_end in ends(stage):
            numbers = re.findall(r"^p\w+\.(\d)", "\n".join(names_of_end), re.MULTILINE)
            assert set(map(int, numbers)) == set(own)
    passed = [name for name in names(front.outputs) if not name.startswith("present")]
    # The residual, the position bias, or the mask that the first call makes.
    assert len(passed) == 1 + (style == "genai" or (style in ("merged", "calls") and cut < 3))
    assert sorted(names(back.inputs)[: len(passed)]) == sorted(passed)
    assert stored(front) + stored(back) == stored(whole)
    assert_generates_like(whole, front, back)
    assert_checked(joined := textir.merge(front, back))
    assert cut == 3 or ends(joined) == ends(whole) or (style, cut) == ("genai", 0)
    assert sorted(names(joined.outputs)) == sorted(names(whole.outputs))
    assert_generates_like(whole, joined)


@every_style
def test_three_stages(style):
    first, second = [layer(style, 0)], [layer(style, 2)]
    cuts = [(None, first), (first, second), (second, None)]
    stages = [textir.extract(decoder(style), *cut) for cut in cuts]
    assert_generates_like(decoder(style), *stages)
    joined = textir.merge(textir.merge(*stages[:2]), stages[2])
    assert ends(joined) == ends(decoder(style))
    assert_generates_like(decoder(style), joined)


def test_no_stage_takes_a_cache_of_another_to_measure_it():
    whole = decoder("optimum")
    whole.nodes[1].inputs[0] = whole.inputs[-1]  # as PyTorch's default exporter does
    assert (whole.nodes[1].op, whole.inputs[-1].name) == ("Shape", "past_key_values.3.value")
    cuts = [(None, ["layers.0"]), (["layers.0"], ["layers.2"]), (["layers.2"], None)]
    stages = [textir.extract(whole.copy(), *cut) for cut in cuts]
    assert [sum("past" in name for name in names(stage.inputs)) for stage in stages] == [2, 4, 2]
    assert_generates_like(whole, *stages)


def remembering(kept):
    """Four layers, each of which gives a state: `kept` of its input `x` or its result `y`."""
    layers = "".join(
        f"""["/l.{i}/Add"] s{i} = Add (x{i}, "state.{i}")  ["/l.{i}/Mul"] x{i + 1} = Mul (s{i}, w)
        ["/l.{i}/Keep"] "next.{i}" = {kept.format(x=f"x{i}", y=f"x{i + 1}")}"""
        for i in range(4)
    )
    states = [", ".join(f'float[2] "{end}.{i}"' for i in range(4)) for end in ("state", "next")]
    graph = model(f"""g (float[2] x, {states[0]}) => (float[2] y, {states[1]})
      <float[2] w = {{2, 3}}> {{ ["/in/Mul"] x0 = Mul (x, w) {layers} ["/out/Mul"] y = Mul (x4, w) }}""")
    return textir.simplify(graph)


STATES = {f"state.{i}": floats(i, 1) for i in range(4)}


@pytest.mark.parametrize("kept", ["Neg ({x})", "Identity ({x})", "Identity ({y})"])
def test_a_state_goes_by_its_number_whichever_layer_makes_it(kept):
    graph = remembering(kept)
    removed(graph, "l.1")
    assert ends(graph) == (
        ["x", "state.0", "state.2", "state.3"],
        ["y", "next.0", "next.2", "next.3"],
    )
    feed = {"x": floats(1, 1)} | {name: STATES[name] for name in names(graph.inputs)[1:]}
    y, _, state, _ = run(graph, feed)
    assert y.tolist() == [60, 360]
    assert abs(state).tolist() == ([4, 12] if "x" in kept else [12, 39])


@pytest.mark.parametrize("kept", ["Neg ({x})", "Identity ({x})", "Identity ({y})"])
def test_stages_hand_on_the_states_that_cross(kept):
    cuts = [(None, ["l.0"]), (["l.0"], ["l.2"]), (["l.2"], None)]
    joined, *later = (textir.extract(remembering(kept), *cut) for cut in cuts)
    for stage in later:
        textir.merge(joined, stage)
    assert ends(joined) == ends(remembering(kept))
    feed = {"x": floats(1, 1), **STATES}
    assert np.array_equal(run(joined, feed), run(remembering(kept), feed))


@pytest.mark.parametrize("first", ["Neg", "Identity"])
def test_an_output_that_is_not_made_of_an_input_is_not_its_next_state(first):
    text = """g (float[2] x, float[2] style) => (float[2] y, float[2] score)
      <float[2] w = {2, 3}> { ["/a/Neg"] h = Neg (x)  ["/b/Mul"] score = Mul (h, w)
      ["/b/Mul_1"] m = Mul (style, w)  ["/b/Add"] s = Add (m, h)  ["/c/Neg"] y = Neg (s) }"""
    with pytest.raises(textir.Error, match="'score', which is an output"):
        textir.remove(model(text.replace("h = Neg", f"h = {first}")), "b")


def optimised(layers, weights="model.layers."):
    """As onnxruntime's optimiser leaves a model: its norms have no paths, but their weights do."""
    graph = decoder("genai", layers)
    for number, node in enumerate(node for node in graph.nodes if "Normalization" in node.op):
        node.name, scale = f"SkipLayerNorm_{number}", node.inputs[-1]
        scale.name = scale.name.replace("/", ".").replace("model.layers.", weights)
    return graph


@pytest.mark.parametrize("weights", ["model.layers.", "w"])
@pytest.mark.parametrize("number", [0, 1, 3])
def test_fused_norms_go_with_their_layer(number, weights):
    graph = optimised(range(4), weights)
    removed(graph, f"layers.{number}")
    assert_generates_like(optimised(sorted({0, 1, 2, 3} - {number})), graph)


def test_a_node_with_weights_of_two_layers_stops_the_removal():
    graph = optimised(range(3))
    norm = next(node for node in graph.nodes if node.name == "SkipLayerNorm_4")
    norm.inputs.append(textir.Constant("model.layers.1.mlp.bias", np.ones(16, "f")))
    with pytest.raises(textir.Error, match="'SkipLayerNorm_4' has weights of it and of another"):
        textir.remove(graph, "layers.1")


def test_a_dequantiser_stays_with_the_layer_whose_scale_it_has():
    graph = model("""g (int8[2] x) => (float[2] y) <float "embed.scale" = {0.5}> {
      ["/embed/Abs"] q = Abs (x)  h = DequantizeLinear (q, "embed.scale")
      ["/l.0/Add"] s = Add (h, h)  ["/l.1/Neg"] y = Neg (s) }""")
    removed(graph, "l.0")
    assert run(graph, x=np.array([2, -4], np.int8))[0].tolist() == [-1, -2]


@every_style
def test_runs_of_layers_are_stages_too(style):
    low, high = layer(style, "[0-1]"), layer(style, "[2-3]")
    start = textir.extract(decoder(style), outputs="embed_tokens")
    end = textir.extract(decoder(style), [high])
    stages = [textir.extract(decoder(style), name) for name in (low, high)]
    assert_generates_like(decoder(style), start, *stages, end)
    fed = [name for name in ends(decoder(style))[0] if not name.startswith("past")]
    front = textir.extract(decoder(style), fed, name=low)
    back = textir.extract(decoder(style), name=high, outputs="logits")
    assert "past_key_values.2" not in str(ends(front))
    assert_generates_like(decoder(style), front, back)


def test_one_layer_takes_its_cache_as_the_model_has_it():
    graph = textir.extract(decoder("half"), "layers.2")
    assert {"past_key_values.2.key", "past_key_values.2.value"} < set(names(graph.inputs))
    assert {"present.2.key", "present.2.value"} < set(names(graph.outputs))


def test_named_values_are_the_only_outputs():
    assert names(textir.extract(decoder("optimum"), outputs="logits").outputs) == ["logits"]
    graph = textir.extract(decoder("optimum"), outputs=["present.[0-1].{key,value}"])
    assert len(graph.outputs) == 4


def test_a_stage_that_starts_at_a_value_and_ends_with_a_layer():
    starts = ["/model/layers.0/post_attention_layernorm/output_3", "attention_mask"]
    starts.append("/model/layers.0/mlp/down_proj/MatMul_output_0")
    graph = textir.extract(decoder("genai"), starts, "layers.1")
    assert names(graph.outputs)[2:] == ["present.1.key", "present.1.value"]


def test_an_output_that_the_next_stage_reads_survives_the_merge():
    whole = textir.expose(decoder("optimum"), "/model/layers.1/Add_output_0")
    front, back = (textir.extract(whole.copy(), **{x: ["layers.1"]}) for x in ("outputs", "inputs"))
    assert sorted(names(textir.merge(front, back).outputs)) == sorted(names(whole.outputs))


def test_a_weight_of_both_stages_is_one_again():
    text = """g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> {
      ["/a/MatMul"] h = MatMul (x, w)  ["/b/MatMul"] y = MatMul (h, w) }"""
    front, back = textir.extract(model(text), outputs="a"), textir.extract(model(text), ["a"])
    other = textir.weight(back.copy(), "w", np.eye(2, dtype="f"))
    assert stored(textir.merge(front.copy(), back)) == 4
    assert run(textir.merge(front, other), x=floats([1, 1]))[0].tolist() == [[4, 6]]


def test_what_both_stages_compute_is_computed_once_unless_it_differs():
    text = """g (float[2] x, float[2] m) => (float[2] y) <float k = {2}> { ["/mask/Mul"] s = Mul (m, k)
      ["/l.0/Add"] h = Add (x, s)  ["/l.1/Add"] y = Add (h, s) }"""
    front, back = textir.extract(model(text), outputs="l.0"), textir.extract(model(text), ["l.0"])
    assert ops(back) == ["Mul", "Add"]
    assert ops(textir.merge(front.copy(), back)) == ["Mul", "Add", "Add"]
    textir.merge(front, textir.weight(back, "k", np.float32(10)))
    assert run(front, x=floats(0, 0), m=floats(1, 2))[0].tolist() == [12, 24]


def test_random_numbers_are_drawn_once():
    text = """g (float[2] x) => (float[2] y) { ["/noise/R"] r = RandomUniformLike (x)
      ["/l.0/Add"] h = Add (x, r)  ["/l.1/Sub"] y = Sub (h, r) }"""
    assert ops(textir.extract(model(text), ["l.0"])) == ["Sub"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "reason"),
    [
        (["block.2"], ["block.1"], "nothing lies between"),
        (["lm_head"], None, "nothing lies between"),
        (None, ["with_past"], "'with_past' is a whole subgraph"),
    ],
)
def test_a_cut_that_leaves_nothing(inputs, outputs, reason):
    graph = decoder("merged")
    before = wire(graph)
    with pytest.raises(textir.Error, match=reason):
        textir.extract(graph, inputs, outputs)
    assert wire(graph) == before


def test_the_commands():
    textir.save(decoder("optimum"), "m.onnx")
    script = (
        "extract --inputs layers.1; save b.onnx; undo; extract --outputs layers.1; merge b.onnx"
    )
    said = cli("apply", "m.onnx", "-c", script, "-o", "joined.onnx")
    assert (
        "connected by name: '/model/layers.1/Add_output_0', 'attention_mask'" in said.out + said.err
    )
    assert_generates_like("m.onnx", "joined.onnx")


NUMBERED = """g (float k_2_07, float k_2_09, float k_2_01x, float other) => (float v7, float v9) {
  v7 = Add (k_2_07, k_2_01x)  v9 = Neg (k_2_09)  v0 = Abs (other) }"""


def test_renumber_goes_by_the_number_that_varies():
    graph = textir.renumber(model(NUMBERED.replace("v0", "w")), "k_2_0?", "v*")
    assert ends(graph) == (["k_2_00", "k_2_01", "k_2_01x", "other"], ["v0", "v1"])
    assert_valid(graph)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("v*", "other values named 'v0'"),
        ("other", "no number in 'other'"),
        ("v0", "no input or output matches 'v0'"),
    ],
)
def test_renumber_refuses(name, reason):
    with pytest.raises(textir.Error, match=reason):
        textir.renumber(model(NUMBERED), name)


@pytest.mark.parametrize("form", FORMS)
def test_a_stack_is_cut_in_every_form(form):
    def stack():
        return Masked(form=form).graph()

    front = textir.extract(stack(), outputs="layers.1")
    middle = textir.extract(stack(), ["layers.1"], ["layers.3"])
    both = textir.extract(stack(), outputs="layers.3")
    known = {tensor.name: np.ones((2, 8), "f") for tensor in both.inputs} | {FLAG: np.array([True])}

    def given(graph):
        outputs = run(graph, {name: known[name] for name in names(graph.inputs)})
        known.update(zip(names(graph.outputs), outputs, strict=True))
        return outputs[0]

    given(front)
    assert ops(middle).count("Relu") * 2 == ops(both).count("Relu")
    assert np.array_equal(given(middle), given(both))


#: The branch `q` gets a placeholder for `past`, whatever its dim is called.
PLACEHOLDER = """g (float[N] past, float[N] x, bool c) => (float[N] y) <float[2,2] w = {1, 2, 3, 4}> {
  y = If (c) <then_branch = p () => (float[N] u) { ["/a/Neg"] n = Neg (past)  ["/b/Neg"] u = Neg (n) },
    else_branch = q () => (float[N] v) {
      ["/a/Sum"] s = ReduceSum <keepdims = 0> (w)  ["/a/Mul"] m = Mul (x, s)
      ["/a/Shape"] size = Shape (m)  ["/a/Add"] h = Add (x, m)
      ["/b/Ones"] ones = ConstantOfShape <value = float[1] {1}> (size)
      ["/b/Add"] v = Add (h, ones) }> }"""


def test_sizes_are_not_taken_from_what_only_another_branch_reads():
    feed = {"past": floats(0, 0, 0), "x": floats(1, 2), "c": np.array(False)}
    graph = model(PLACEHOLDER)
    removed(graph, "a")
    assert "Mul" not in ops(graph)
    assert run(graph, feed)[0].tolist() == [2, 3]


def test_a_stage_takes_no_size_from_what_only_another_branch_reads():
    text = PLACEHOLDER.replace('["/b/Neg"] u = Neg (n)', '["/b/Add"] u = Add (n, past)')
    text = text.replace('["/a/Add"] h = Add (x, m)', '["/a/Add"] h = ReduceSum (m)')
    text = text.replace("n = Neg (past)", "n = ReduceSum (past)")
    front, back = textir.extract(model(text), outputs="a"), textir.extract(model(text), ["a"])
    known = {"past": floats(0, 0, 0), "x": floats(1, 2), "c": np.array(False)}
    known |= zip(names(front.outputs), run(front, known), strict=True)
    assert run(back, {name: known[name] for name in names(back.inputs)})[0].tolist() == [31, 31]
