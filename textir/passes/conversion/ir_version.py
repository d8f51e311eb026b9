"""The IR version that goes with an opset. A runtime that needs an old opset checks this too."""

from __future__ import annotations

from textir.ir.contents import IR_WITH_DEFAULTS, IR_WITH_FUNCTIONS, opset_imports
from textir.ir.dtypes import type_name
from textir.ir.graph import Graph
from textir.ir.names import all_values
from textir.ir.proto import FunctionProto, OperatorSetIdProto
from textir.ir.rewiring import raise_ir_version
from textir.ir.value_type import TENSOR
from textir.ir.walk import all_constants, roots
from textir.storage.light import LightWriter

#: When each family of element types came. The first prefix that fits counts.
_TYPES = {"float8e8": 12, "float8": 9, "float4": 11, "float6": 14, "undefined": 0}
_TYPES |= {"int4": 10, "uint4": 10, "int2": 13, "uint2": 13}
_KINDS = {"": 0, TENSOR: 0, "sequence_type": 0, "map_type": 0}


def settle_ir_version(graph: Graph, *, lower: bool) -> None:
    """Raise it if the opset needs that. With `lower`, take the oldest that holds the model."""
    from onnx.helper import find_min_ir_version_for

    imports = [OperatorSetIdProto(version=graph.opset), *opset_imports(graph)]
    needed = find_min_ir_version_for(imports if lower else imports[:1], ignore_unknown=True)
    if lower and graph.ir_version and graph.ir_version > needed:
        graph.ir_version = min(graph.ir_version, max(needed, _for_contents(graph)))
    raise_ir_version(graph, needed)


def _for_contents(graph: Graph) -> int:
    """Metadata does not count: an older reader skips it, and loses nothing that runs."""
    needs = [IR_WITH_DEFAULTS, 7 * bool(graph.header.training_info)]
    needs.append(11 * bool(graph.header.configuration))
    for function in graph.functions:
        proto = FunctionProto()
        LightWriter().function(function, proto)
        needs += [IR_WITH_FUNCTIONS, 9 * bool(proto.attribute_proto)]
        needs.append(10 * bool(proto.overload or proto.value_info))
    types = {t.value_type for root in roots(graph) for t in all_values(root)}
    constants = all_constants(graph)
    needs += [_KINDS.get(known.kind, 8) for known in types if known]
    needs += [6 for constant in constants if constant.is_sparse]
    codes = {known.elem_type for known in types if known} | {c.data.elem_type for c in constants}
    for name in map(type_name, codes):
        needs.append(next((v for prefix, v in _TYPES.items() if name.startswith(prefix)), 0))
    return max(needs)
