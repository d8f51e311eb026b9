"""Edit and review ONNX models as text.

Whatever this module does not export is private. Names load on first use, so that importing the
package costs nothing.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_HOMES = {
    "Constant": "ir.tensor",
    "Error": "errors",
    "Function": "ir.function",
    "Graph": "ir.graph",
    "Node": "ir.node",
    "Tensor": "ir.tensor",
    "Variable": "ir.tensor",
    "cleanup": "passes.cleanup",
    "export_onnx": "storage.writer",
    "fold": "passes.fold",
    "import_onnx": "storage.reader",
    "load": "files",
    "merge": "passes.merge",
    "overlapping_names": "passes.clashes",
    "parse": "grammar.text",
    "prefix": "passes.prefix",
    "save": "files",
    "to_text": "grammar.text",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from textir.errors import Error as Error
    from textir.files import load as load
    from textir.files import save as save
    from textir.grammar.text import parse as parse
    from textir.grammar.text import to_text as to_text
    from textir.ir.function import Function as Function
    from textir.ir.graph import Graph as Graph
    from textir.ir.node import Node as Node
    from textir.ir.tensor import Constant as Constant
    from textir.ir.tensor import Tensor as Tensor
    from textir.ir.tensor import Variable as Variable
    from textir.passes.clashes import overlapping_names as overlapping_names
    from textir.passes.cleanup import cleanup as cleanup
    from textir.passes.fold import fold as fold
    from textir.passes.merge import merge as merge
    from textir.passes.prefix import prefix as prefix
    from textir.storage.reader import import_onnx as import_onnx
    from textir.storage.writer import export_onnx as export_onnx
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'textir' has no attribute '{name}'")
        value = globals()[name] = getattr(import_module(f"textir.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return __all__
