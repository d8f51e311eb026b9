"""The same scripts, run with GraphSurgeon and with textir."""

import copy
import pickle

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon
import pytest

import textir
import textir.graphsurgeon
from tests.edge_models import edge_models
from tests.support import HEADER, assert_valid, floats, model, names, run, wire

SOURCE = HEADER + """g (float[2] x, float[2] unused) => (float[2] y) <float[2] w = {1, 2}, float[2] k = {4, 9}> {
  [root] r = Sqrt (k)  [add] a = Add (x, w)  [relu] b = Relu (a)  [mul] c = Mul (b, r)  [last] y = Sub (c, x)
}"""  # fmt: skip
SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def node_named(graph, name):
    return next(node for node in graph.nodes if node.name == name)


@script
def skip_a_node(gs, graph):
    relu = node_named(graph, "relu")
    relu.i().outputs = relu.outputs
    relu.outputs.clear()
    return graph.cleanup()


@script
def isolate_a_part(gs, graph):
    tensors = graph.tensors()
    graph.inputs = [tensors["b"].to_variable(np.float32, [2])]
    graph.outputs = [tensors["c"].to_variable(np.float32, [2])]
    return graph.cleanup()


@script
def replace_a_part(gs, graph):
    @gs.Graph.register()
    def replace_with_clip(self, inputs, outputs):
        for tensor in outputs:
            tensor.inputs.clear()
        return self.layer(op="Clip", inputs=[*inputs, gs.Variable.empty(), 0.5], outputs=outputs)

    tensors = graph.tensors()
    tensors["a"].outputs.clear()
    graph.replace_with_clip([tensors["a"]], [tensors["c"]])
    return graph.cleanup().toposort()


@script
def change_weights_and_fold(gs, graph):
    graph.tensors()["k"].values[0] = 16
    graph.tensors()["w"].values = floats(5, 6)
    graph.inputs[1].to_constant(floats(0, 0))
    del graph.inputs[1]
    return graph.fold_constants(partitioning="basic").cleanup(remove_unused_graph_inputs=True)


@script
def build_with_layers(gs, _):
    x = gs.Variable("x", np.float32, ("N",))
    graph = gs.Graph(inputs=(x,), opset=18, ir_version=10, producer_name="me")
    (a,) = graph.layer(op="Add", inputs=[x, floats(1, 2)], outputs=["t"])
    (b,) = graph.layer(op="Reshape", inputs=[a, [2, 1]], outputs=["t"])
    graph.outputs = graph.layer(op="Cast", inputs=[b], outputs=["y"], attrs={"to": np.float64})
    b.dtype, graph.outputs[0].dtype, graph.outputs[0].shape = (
        np.float32,
        onnx.TensorProto.DOUBLE,
        [2, 1],
    )
    return graph.copy()


@script
def call_a_function(gs, graph):
    function = gs.Function("Leak", inputs=[gs.Variable("p")], opset=18, attrs={"slope": 0.5})
    reference = gs.Node.AttributeRef("slope", float)
    leaked = function.layer(
        op="LeakyRelu", inputs=function.inputs, outputs=["l"], attrs={"alpha": reference}
    )
    function.outputs = function.layer(op="Mul", inputs=[*leaked, floats(2, 3)], outputs=["q"])
    function.outputs[0].dtype, function.outputs[0].shape = np.float32, [2]
    graph.functions.append(function)
    graph.outputs = graph.Leak(inputs=graph.outputs, attrs={"slope": 0.25})
    return graph.cleanup().toposort()


@pytest.mark.parametrize("edit", SCRIPTS, ids=lambda edit: edit.__name__)
def test_scripts_agree(edit):
    outcomes = []
    for gs in (onnx_graphsurgeon, textir):
        proto = gs.export_onnx(edit(gs, gs.import_onnx(onnx.parser.parse_model(SOURCE))))
        onnx.checker.check_model(proto, full_check=True)
        graph = proto.graph
        results = run(proto, dict.fromkeys(names(graph.input), floats(-3, 2)))
        nodes = sorted((n.op_type, n.name, list(n.input), list(n.output)) for n in graph.node)
        declared = [sorted(names(group)) for group in (graph.initializer, graph.value_info)]
        outcomes.append(
            (nodes, declared, list(graph.input), list(graph.output), [r.tolist() for r in results])
        )
    assert outcomes[1] == outcomes[0]


def test_patterns_agree():
    found = []
    for gs in (onnx_graphsurgeon, textir):
        inner = gs.GraphPattern()
        total = inner.add("add", "Add", inputs=[inner.variable(), inner.constant("bias")])
        inner.set_output_tensors(
            [inner.add("act", "Relu", inputs=[total], check_func=lambda n: n.name)]
        )
        outer = gs.GraphPattern()
        activated = outer.add("dense", inner, inputs=[outer.variable()])
        outer.set_output_tensors([outer.add("scale", "Mul", inputs=[activated, outer.variable()])])
        graph = gs.import_onnx(onnx.parser.parse_model(SOURCE))
        (match,) = outer.match_all(graph)
        dense = match.get("dense")
        graph.outputs.append(graph.tensors()["a"])
        found.append((names(match.inputs), names(match.outputs), match.get("scale").name,
                      dense.get("act").name, dense.constants["bias"].name, outer.match_all(graph)))  # fmt: skip
    assert found[1] == found[0] == (["x", "r"], ["c"], "mul", "relu", "w", [])


@pytest.mark.parametrize(
    "change",
    [
        lambda n, a, b: n.inputs.append(b),
        lambda n, a, b: n.inputs.insert(0, b),
        lambda n, a, b: n.inputs.__setitem__(0, b),
        lambda n, a, b: n.inputs.__setitem__(slice(None), [b, b]),
        lambda n, a, b: n.inputs.__iadd__([a, b]),
        lambda n, a, b: n.inputs.pop(),
        lambda n, a, b: setattr(n, "inputs", [b, a]),
        lambda n, a, b: a.outputs.clear(),
        lambda n, a, b: a.outputs.remove(n),
        lambda n, a, b: b.outputs.append(n),
        lambda n, a, b: setattr(b, "outputs", a.outputs),
    ],
)
def test_both_sides_stay_in_step(change):
    a, b = textir.Variable("a"), textir.Variable("b")
    node = textir.Node("Op", inputs=[a])
    change(node, a, b)
    assert names(node.inputs) != ["a"]
    for tensor in (a, b):
        assert tensor.outputs == [node] * names(node.inputs).count(tensor.name)


def test_a_removed_node_gives_up_its_output_until_it_returns():
    graph = textir.parse(SOURCE)
    relu = node_named(graph, "relu")
    graph.nodes.remove(relu)
    assert relu.outputs[0].inputs == []
    graph.nodes.insert(2, relu)
    assert wire(graph) == wire(textir.parse(SOURCE))
    for node in graph.nodes:
        if node.op in ("Add", "Relu"):
            graph.nodes.remove(node)
    graph.nodes.append(textir.Node("Neg", inputs=graph.inputs[:1], outputs=relu.outputs))
    assert_valid(graph.cleanup().toposort())


def test_copies_keep_shadowed_names_apart():
    graph = textir.import_onnx(edge_models()["subgraph_shadows_outer_names"])
    twin = copy.deepcopy(graph)
    assert twin == graph
    twin.tensors()["t"].name = "outer"
    twin.inputs[0].name = "fed"
    then, otherwise = twin.nodes[1].attrs["then_branch"], twin.nodes[1].attrs["else_branch"]
    assert (list(then.tensors()), list(otherwise.tensors())) == (["fed", "t"], ["x", "r"])
    assert twin != graph


def test_export():
    constant = textir.Constant("k", floats(1.5, 2), export_dtype=onnx.TensorProto.BFLOAT16)
    proto = textir.export_onnx(textir.Graph(outputs=[constant], opset=18), doc_string="d")
    assert proto.graph.initializer[0].raw_data == np.array([1.5, 2], ml_dtypes.bfloat16).tobytes()
    assert (proto.doc_string, proto.ir_version) == ("d", 8)
    untyped = textir.Graph(inputs=[textir.Variable("x")])
    with pytest.raises(textir.OnnxGraphSurgeonException, match="'x' has none"):
        textir.export_onnx(untyped)
    assert names(textir.export_onnx(untyped, do_type_check=False).graph.input) == ["x"]


def test_reading_values_changes_no_byte():
    for name in (
        "standard_dtypes_typed",
        "non_canonical_raw_bits",
        "sparse_initializer",
        "nan_payloads_raw",
    ):
        graph = textir.import_onnx(edge_models()[name])
        assert all(
            t.values.size for t in graph.tensors().values() if isinstance(t, textir.Constant)
        )
        assert wire(graph) == edge_models()[name].SerializeToString()


def test_registering_for_an_opset():
    @textir.Graph.register(opsets=[13])
    def only_at_13(self):
        return self.opset

    assert textir.Graph(opset=13).only_at_13() == 13
    assert not hasattr(model("g () => () {}"), "only_at_13")


def test_two_constants_of_one_name():
    graph = textir.parse(SOURCE)
    node_named(graph, "mul").inputs[1] = textir.Constant("w", floats(1, 2))
    assert_valid(graph)
    node_named(graph, "mul").inputs[1].values = floats(3, 4)
    with pytest.raises(textir.Error, match="two different constants are named 'w'"):
        textir.export_onnx(graph)
    with pytest.raises(textir.Error, match="not a ndarray"):
        graph.nodes[0].inputs[0] = floats(1)


def test_pickles_and_deep_copies():
    textir.save(textir.parse(SOURCE), "m.onnxtxt", inline=0)
    graph = textir.load("m.onnxtxt")
    again = pickle.loads(pickle.dumps(graph))
    assert wire(again) == wire(graph)
    assert again.nodes[1].o() is again.nodes[2]
    twin = copy.deepcopy(graph.nodes[1])
    assert twin == graph.nodes[1]
    twin.inputs.clear()
    assert wire(graph) == wire(again)


@pytest.mark.parametrize("gs", [textir, textir.graphsurgeon])
def test_a_copy_keeps_a_function_that_was_given_to_a_subgraph(gs):
    def calling(callee, name):
        function = gs.Function(name, inputs=[gs.Variable("p")], opset=18)
        function.functions += [callee] if callee else []
        op = {"op": callee.name, "domain": callee.domain} if callee else {"op": "Neg"}
        function.outputs = function.layer(inputs=function.inputs, outputs=["q"], **op)
        return function

    graph = gs.import_onnx(onnx.parser.parse_model(SOURCE))
    branch = gs.Graph(functions=[calling(calling(None, "Inner"), "Outer")], opset=18)
    branch.outputs = branch.Outer(inputs=graph.outputs)
    attrs = {"then_branch": branch, "else_branch": branch}
    graph.layer(op="If", inputs=[np.array(True)], outputs=["z"], attrs=attrs)
    for source in (graph, graph.copy()):
        assert names(gs.export_onnx(source).functions) == ["Outer", "Inner"]


@pytest.mark.parametrize("gs", [textir, textir.graphsurgeon])
def test_a_fault_within_opset_is_raised_as_it_is(gs):
    graph = gs.Graph(import_domains=[("", 13)])
    for name in ("opset", "unheard_of"):
        with pytest.raises(AttributeError, match="'tuple' object has no attribute 'domain'"):
            getattr(graph, name)


def test_layer_names_a_list_that_was_not_unpacked():
    with pytest.raises(textir.Error, match="unpack it"):
        textir.Graph().layer(op="Neg", inputs=[[textir.Variable("x")]])
