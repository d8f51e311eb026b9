"""A drop-in for onnx-graphsurgeon: `import textir.graphsurgeon as gs`.

Its classes derive from the IR's, and its submodules lie where programs import them from.
"""

import sys

from textir.graphsurgeon import exporters, graph_pattern, importers, ir, logger, util
from textir.graphsurgeon.exporters.onnx_exporter import export_onnx
from textir.graphsurgeon.graph_pattern import GraphPattern, PatternMapping
from textir.graphsurgeon.importers.onnx_importer import import_onnx
from textir.graphsurgeon.ir.function import Function
from textir.graphsurgeon.ir.graph import Graph
from textir.graphsurgeon.ir.node import Node
from textir.graphsurgeon.ir.tensor import Constant, Tensor, Variable
from textir.graphsurgeon.util.exception import OnnxGraphSurgeonException

#: The release of GraphSurgeon that this stands in for, which programs test.
__version__ = "0.6.1"
__all__ = [
    "Constant",
    "Function",
    "Graph",
    "GraphPattern",
    "Node",
    "OnnxGraphSurgeonException",
    "PatternMapping",
    "Tensor",
    "Variable",
    "export_onnx",
    "exporters",
    "graph_pattern",
    "import_onnx",
    "importers",
    "ir",
    "logger",
    "util",
]
_ALIAS = "onnx_graphsurgeon"


def install() -> None:
    """Make `import onnx_graphsurgeon` give this package, in this process."""
    if sys.modules.get(_ALIAS) not in (None, sys.modules[__name__]):
        raise OnnxGraphSurgeonException(f"{_ALIAS} is already imported; call install() before that")
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{__name__}."):
            sys.modules[_ALIAS + name.removeprefix(__name__)] = module
