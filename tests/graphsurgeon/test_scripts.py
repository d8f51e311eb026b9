"""Scripts see the same things on both libraries, and export the same bytes."""

import copy
import random
import typing

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.edge_models import edge_models
from tests.graphsurgeon.both import agreed, load, parsed
from tests.ir.test_graphsurgeon import SCRIPTS, SOURCE, node_named
from tests.support import floats, names

CALLS = """<ir_version: 8, opset_import: ["": 18, "m": 1], producer_name: "me">
g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
  t = m.Outer <k = 2.0> (x)
  y = If (c) <then_branch = a () => (float[2] p) { dead = Neg (t)  p = Add (t, w) },
              else_branch = b () => (float[2] q) { q = Abs (x) }>
}
<domain: "m", opset_import: ["": 18, "m": 1]> Outer <k, axes: ints = [0]> (a) => (b) {
  s = Constant <value_float: float = @k> ()  r = Constant <value_ints: ints = @axes> ()
  i = m.Inner (a)  b = Mul (i, s)
}
<domain: "m", opset_import: ["": 18]> Unused (a) => (b) { b = Neg (a) }
<domain: "m", opset_import: ["": 18]> Inner (a) => (b) { b = Relu (a) }"""
#: GraphSurgeon refuses these, or loses what the model needs.
KEPT_BETTER = {
    *("nan_payloads_typed", "non_utf8_attrs", "non_utf8_node_name", "denotations"),
    *("incomplete_types", "non_tensor_types", "attr_empty_lists", "attr_message_lists"),
    *("attr_sparse_tensors", "attr_without_type", "ir3_initializers_as_inputs"),
    *("subgraph_shadows_outer_names", "function_overloads", "empty_model"),
}


@pytest.mark.parametrize("name", sorted(edge_models().keys() - KEPT_BETTER))
def test_odd_models(name):
    for step in (lambda graph: graph, lambda graph: graph.cleanup().toposort()):
        agreed(
            lambda gs, step=step: gs.export_onnx(
                step(gs.import_onnx(copy.deepcopy(edge_models()[name]))), do_type_check=False
            )
        )


@pytest.mark.parametrize("edit", SCRIPTS, ids=lambda edit: edit.__name__)
def test_edits(edit):
    agreed(lambda gs: gs.export_onnx(edit(gs, load(gs, SOURCE))))


def test_functions_and_subgraphs():
    def program(gs):
        graph = load(gs, CALLS)
        references = [node.attrs for node in graph.functions[0].nodes[:2]]
        seen = [str(graph), str(graph.functions[2]), graph.__name__, graph.producer_name]
        seen += [(ref.name, ref.type) for attrs in references for ref in attrs.values()]
        twin = graph.copy().cleanup().toposort(mode="nodes")
        seen += [twin.producer_name, gs.export_onnx(twin, doc_string="d", opset_imports=[])]
        twin.producer_name = "you"
        seen.append(gs.export_onnx(twin))
        twin.outputs = twin.nodes[0].outputs
        return [*seen, names(twin.cleanup().toposort().functions)]

    assert agreed(program)[-1] == ["Inner", "Unused", "Outer"]


@pytest.mark.parametrize("ir_version", [3, 7])
def test_inputs_have_no_initializers(ir_version):
    def program(gs):
        graph = load(
            gs,
            f'<ir_version: {ir_version}, opset_import: ["": 8]>'
            "g (float[1,2] x, float[2] w = {1, 2}) => (float[1,2] y) { y = Add (x, w) }",
        )
        for tensor in graph.inputs:
            tensor.shape[0] = "N"
        return [(tensor.name, tensor.shape) for tensor in graph.inputs]

    assert agreed(program) == [("x", ["N", 2])]


@pytest.mark.parametrize("code", [1, 7, 9, 10, 16, 17, 18, 19, 20, 22])
def test_dtypes(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)

    def program(gs):
        weight = numpy_helper.from_array(np.ones((1, 2), dtype), "w")
        ends = [[helper.make_tensor_value_info(name, code, [2])] for name in "xy"]
        node = helper.make_node("Add", ["x", "w"], ["y"])
        graph = gs.import_onnx(helper.make_model(helper.make_graph([node], "g", *ends, [weight])))
        x, w = graph.nodes[0].inputs
        seen = [(t.dtype == code, t.dtype != code, isinstance(t.dtype, int)) for t in (x, w)]
        seen += [repr(x), repr(w), w.export_dtype == code, w._values.nbytes, w.shape == [1, 2]]
        seen += [[3] + w.shape[1:], w.shape[:1] + [3]]  # noqa: RUF005
        return [*seen, w.values.dtype, w.dtype, w.shape, repr(w), x.copy().dtype == code]

    assert agreed(program)[0][0] == (code in range(16, 21))


def test_types_and_shapes_stay_as_given():
    def program(gs):
        tensors = [
            gs.Variable("a", np.float32, (1, "N")),
            gs.Variable("b", TensorProto.FLOAT, [2]),
            gs.Variable("c", ml_dtypes.bfloat16),
            gs.Variable("d").to_variable(np.dtype("int8"), (3,)),
            gs.Constant("e", floats(1)).to_variable(),
            gs.Variable("f").to_constant(floats(1, 2)).to_variable(shape=(2,)),
        ]
        tensors[0].note = "mine"
        seen = [(repr(t), type(t.shape)) for t in (*tensors, *(t.copy() for t in tensors))]
        return seen, tensors[0].to_constant(floats(1)).note, type(tensors[0]) is gs.Constant

    assert agreed(program)[0][0] == (
        "Variable (a): (shape=(1, 'N'), dtype=<class 'numpy.float32'>)",
        tuple,
    )


@pytest.mark.parametrize(
    "kind", [np.float32, np.float16, np.int64, np.uint8, str, vars(typing)["List"][float], "Tensor"]
)
def test_attribute_references(kind):
    def program(gs):
        reference = gs.Node.AttributeRef("k", gs.Tensor if kind == "Tensor" else kind)
        function = gs.Function(
            "F", nodes=[gs.Node("Op", attrs={"a": reference})], attrs={"k": None}
        )
        return gs.export_onnx(gs.Graph(functions=[function]))

    assert agreed(program).functions[0].node[0].attribute[0].type


def test_lazy_values():
    def program(gs):
        graph, lazy = load(gs, SOURCE), gs.ir.tensor.LazyValues
        w, k = graph.tensors()["w"], graph.tensors()["k"]
        seen = [isinstance(w._values, lazy), w._values.load().tolist(), str(w._values)]
        w._values.tensor.float_data[0] = 7
        k.values = lazy(numpy_helper.from_array(floats(3, 4)))
        extra = gs.Constant("e", lazy(numpy_helper.from_array(floats(5))))
        graph.outputs += graph.layer(op="Add", inputs=[extra, extra])
        seen += [gs.export_onnx(graph), w.values.tolist(), type(w._values), w.data_location]
        return [*seen, gs.export_onnx(graph)]

    assert agreed(program)[4] == [7, 2]


def test_external_data_that_was_not_loaded():
    model = parsed(SOURCE)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(floats(8, 9), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="data", size_threshold=0)

    def program(gs):
        graph = gs.import_onnx(onnx.load("m.onnx", load_external_data=False))
        w = graph.tensors()["w"]
        return w.data_location, gs.export_onnx(graph)

    assert agreed(program)[0] == TensorProto.EXTERNAL


def test_the_node_list():
    def program(gs):
        graph = load(gs, SOURCE)
        add, relu = node_named(graph, "add"), node_named(graph, "relu")
        graph.nodes.remove(add)
        graph.nodes.remove(relu)
        seen = [add.o().name, relu.i().name, len(graph.inputs[0].outputs)]
        seen.append(names(graph.copy().cleanup().nodes))
        graph.inputs[0].outputs.remove(add)
        relu.outputs[0].inputs = []
        seen += [names(add.inputs), names(relu.outputs)]
        former, graph.nodes = graph.nodes, []
        former.pop()
        graph.nodes += former
        for node in graph.nodes:
            seen.append(node.op)
            if node.op in ("Sqrt", "Exp"):
                graph.layer(op={"Sqrt": "Exp", "Exp": "Neg"}[node.op], name=None)
        return seen, gs.export_onnx(graph)

    assert agreed(program)[0][-4:] == ["Sqrt", "Mul", "Exp", "Neg"]


def test_the_imports_overrule_the_opset():
    def program(gs):
        graph = load(gs, SOURCE)
        graph.opset = 9
        graph.layer(op="Mine", domain="mine")
        return graph.opset, gs.export_onnx(graph)

    opset, model = agreed(program)
    assert (opset, model.opset_import[0].version > 9, model.opset_import[1].version) == (9, True, 1)


def test_a_name_means_one_tensor(capsys):
    def program(gs):
        graph = load(gs, SOURCE)
        graph.inputs = [gs.Variable("x", np.float32, [5]), gs.Variable("idle", np.float32)]
        graph.outputs = [gs.Variable("c", np.float32)]
        node_named(graph, "root").inputs[0] = gs.Constant("w", floats(3, 4))
        with pytest.raises(gs.OnnxGraphSurgeonException):
            graph.tensors(check_duplicates=True)
        assert len(graph.tensors()) == 8
        assert "[W]" in capsys.readouterr().out
        return gs.export_onnx(graph.copy().cleanup(remove_unused_graph_inputs=True), False)

    assert names(agreed(program).graph.node) == ["root", "add", "relu", "mul"]


def test_value_info_overrules_an_output():
    text = "g (float[2] x) => (float[N] y) <float[2] y> { y = Neg (x) }"
    assert agreed(lambda gs: load(gs, text).outputs[0].shape) == [2]


def test_registered_functions(monkeypatch):
    def program(gs):
        monkeypatch.setattr(gs.Graph, "GLOBAL_FUNC_MAP", {})
        monkeypatch.setitem(gs.Graph.OPSET_FUNC_MAP, 13, {})
        for opsets in (None, [13]):

            @gs.Graph.register(opsets)
            def which(self, opsets=opsets):
                return self.opset, opsets

        seen = [gs.Graph().which(), gs.Graph(opset=13).which(), gs.Function("F").which()]
        gs.Graph.GLOBAL_FUNC_MAP.clear()
        return seen, hasattr(gs.Graph(), "which")

    assert agreed(program) == ([(11, None), (13, [13]), (11, None)], False)


def test_importing_and_exporting_parts():
    def program(gs):
        model, sparse = parsed(CALLS), edge_models()["sparse_initializer"].graph.sparse_initializer
        module, exports = gs.importers.onnx_importer, gs.exporters.onnx_exporter
        read, write, outer, own = module.OnnxImporter, exports.OnnxExporter, {}, {}
        parts = (model.graph.input[0], model.graph.initializer[0])
        outer.update({part.name: read.import_tensor(part) for part in parts})
        nodes = [read.import_node(node, outer, own, 18, None) for node in model.graph.node]
        attrs = read.import_attributes(model.graph.node[0].attribute, outer, own, 18, None)
        graph = read.import_graph(model.graph, opset=18, producer_name="p", ir_version=9)
        return [
            *(module.get_onnx_tensor_shape(part) == [2] for part in parts),
            *map(module.get_onnx_tensor_dtype, (*parts, sparse[0])),
            *map(module.get_onnx_tensor_type, parts),
            *map(module.get_numpy_type, (1, 16, 99, np.int8)),
            *map(module.get_itemsize, (7, 16, np.float16)),
            *map(exports.dtype_to_onnx, (7, np.float16, np.dtype(ml_dtypes.bfloat16))),
            *map(write.export_node, nodes),
            *(module.get_dtype_name(16), read.get_opset(model), list(own), nodes[0].inputs[0] is outer["x"]),
            *(write.export_attributes(attrs), write.export_graph(graph), gs.export_onnx(graph)),
            write.export_function(read.import_function(model.functions[0])),
            write.export_tensor_proto(outer["w"]),
            write.export_sparse_tensor_proto(read.import_tensor(sparse[0])),
            write.export_value_info_proto(outer["x"], True),
            exports.constant_to_onnx_tensor(gs.Constant("k", floats(1))),
            [gs.util.misc.is_dynamic_shape(shape) for shape in ([1], [-1], ["N"], [None])],
        ]  # fmt: skip

    assert agreed(program)[:2] == [True, True]


@pytest.mark.parametrize("seed", range(40))
def test_random_edits(seed):
    def program(gs):
        pick = random.Random(seed)
        graph = gs.Graph(inputs=[gs.Variable(name, np.float32, [2]) for name in "ab"])
        values, seen = graph.inputs[:], []
        for _ in range(14):
            inputs = [*pick.sample(values, pick.randint(1, 2)), *pick.choice([[], [[1.5]]])]
            values += graph.layer(op="Op", inputs=inputs, outputs=["t"] * pick.randint(1, 2))
        for node in pick.sample(list(graph.nodes), 6):
            earlier = values[: values.index(node.outputs[0])]
            spare = [tensor for tensor in earlier if tensor not in node.inputs]
            match pick.randrange(4) if spare else 0:
                case 0:
                    node.inputs = node.inputs[::-1]
                case 1:
                    node.inputs[0] = pick.choice(spare)
                case 2:
                    pick.choice(spare).outputs.append(node)
                case 3:
                    node.inputs[0].outputs.remove(node)
            seen.append([names(tensor.outputs) for tensor in values])
        graph.outputs = pick.sample(values[2:], 3)
        graph.nodes = pick.sample(list(graph.nodes), len(graph.nodes))
        seen.append(names(graph.toposort().nodes))
        options = [pick.random() < 0.5 for _ in range(3)]
        return seen, str(graph), gs.export_onnx(graph.copy().cleanup(*options), False)

    assert agreed(program)[2].graph.node


def _chain(gs, length):
    body = " ".join(f"v{i + 1} = {'Relu' if i % 2 else 'Neg'} (v{i})" for i in range(length))
    return load(gs, f"g (float[2] v0) => (float[2] v{length}) {{ {body} }}")


@pytest.mark.parametrize("change", ["insert", "delete"])
def test_an_index_from_enumerate_stays_right_while_the_loop_changes_the_nodes(change):
    def program(gs):
        graph = _chain(gs, 9)
        for index, node in enumerate(graph.nodes):
            if node.op == "Relu" and change == "insert":
                result, node.outputs[0] = node.outputs[0], gs.Variable(f"t{index}")
                graph.nodes.insert(index + 1, gs.Node("Abs", "", {}, node.outputs, [result]))
            elif node.op == "Relu":
                node.o().inputs[0] = node.inputs[0]
                del graph.nodes[index]
        return gs.export_onnx(graph)

    onnx.checker.check_model(agreed(program))


def test_a_deep_copy_of_a_part_leaves_the_rest_of_the_graph_alone():
    def program(gs):
        graph = _chain(gs, 300)
        first, last = graph.nodes[0], graph.nodes[-1]
        last.attrs["table"] = gs.Constant("table", floats(1, 2))
        twin, value = copy.deepcopy(last), copy.deepcopy(last.outputs[0])
        assert twin.inputs[0] is last.inputs[0] and len(last.outputs[0].inputs) == 1
        assert copy.deepcopy(first.inputs)[0] is graph.inputs[0]
        assert copy.deepcopy(graph.inputs[0].outputs)[0] is first
        twin.attrs["table"].values[0] = 5
        value.name, value.shape[0] = "other", "N"
        twin.outputs = [value]
        graph.nodes.append(twin)
        graph.outputs.append(value)
        return gs.export_onnx(graph)

    agreed(program)
