"""How many values have a shape that is known in the inputs' dims: `known_shapes.py MODEL ...`.

The declared shapes of all but the inputs are removed first. onnxruntime's tool needs SymPy.
"""

import re
import sys
from collections.abc import Callable

import onnx

import textir

_NAME = re.compile(r"[^\W\d][\w.]*(?![\w.(])")


def by_textir(model: onnx.ModelProto) -> onnx.ModelProto:
    return textir.export_onnx(textir.infer(textir.import_onnx(model)), do_type_check=False)


def by_onnx(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def by_onnxruntime(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    return SymbolicShapeInference.infer_shapes(model, auto_merge=True)


def known_share(path: str, infer: Callable[[onnx.ModelProto], onnx.ModelProto]) -> str:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    dims = (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
    names = {name for dim in dims for name in _NAME.findall(dim.dim_param)}
    computed = {name for n in model.graph.node if n.op_type != "Constant" for name in n.output}
    try:
        graph = infer(model).graph
    except Exception:
        return "fails"
    known = {
        value.name
        for value in (*graph.value_info, *graph.output)
        if value.type.tensor_type.HasField("shape")
        and all(
            dim.WhichOneof("value") and names.issuperset(_NAME.findall(dim.dim_param))
            for dim in value.type.tensor_type.shape.dim
        )
    }
    return f"{len(known & computed) / len(computed - {''}):.0%}"


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(path, *(known_share(path, f) for f in (by_textir, by_onnx, by_onnxruntime)))
