"""Edit and review ONNX models as text.

Whatever this module does not export is private. Names load on first use, so that importing the
package costs nothing.
"""

from __future__ import annotations

import os
from importlib import import_module
from types import FunctionType
from typing import TYPE_CHECKING

from textir import analysis, ir

__version__ = "0.1.0"

# In a checkout, `grammar` and `repl` lie beside this folder rather than in it.
_CHECKOUT = os.path.dirname(__path__[0])
if os.path.isfile(os.path.join(_CHECKOUT, "grammar", "onnx.lark")):
    __path__.append(_CHECKOUT)

# This runs before any module of the package can load, so `Graph` never lacks its methods.
ir.method_body = lambda name: getattr(import_module("textir.api.graph_methods"), name)
# The texts are written in later folders, but `Index` takes the names that they show.
analysis.text_names = lambda graph: import_module("textir.source.shown").shown_names(graph)

_HOMES = {
    "Breakage": "api.comparing",
    "Change": "api.comparing",
    "Constant": "ir.tensor",
    "Diagnostic": "diagnostics",
    "Diff": "api.comparing",
    "Drawing": "api.drawing",
    "Error": "errors",
    "Function": "ir.function",
    "Gain": "equivalence.gains",
    "Graph": "ir.graph",
    "GraphPattern": "graphsurgeon.graph_pattern",
    "Layer": "api.layering",
    "Layers": "api.layering",
    "Node": "ir.node",
    "OnnxGraphSurgeonException": "errors",
    "PatternMapping": "graphsurgeon.graph_pattern",
    "Piece": "api.comparing",
    "Profile": "profiling.result",
    "ProfileRow": "profiling.result",
    "Proof": "api.comparing",
    "Ranking": "equivalence.gains",
    "SynchronizedList": "ir.links",
    "Tensor": "ir.tensor",
    "Unproved": "api.comparing",
    "Variable": "ir.tensor",
    "Verdict": "api.comparing",
    "add_input": "passes.add_input",
    "check": "api.judging",
    "cleanup": "passes.cleanup",
    "dequantize": "passes.dequantize",
    "diff": "api.comparing",
    "dims": "passes.dims",
    "draw": "api.drawing",
    "expand_outputs": "passes.expand_outputs",
    "export_onnx": "storage.writer",
    "expose": "passes.expose",
    "extract": "passes.extract",
    "fold": "passes.fold",
    "freeze": "passes.freeze",
    "fuse": "passes.fuse",
    "hollow": "passes.hollow",
    "import_onnx": "storage.reader",
    "infer": "passes.infer",
    "inline": "passes.inline",
    "layers": "api.layering",
    "load": "files",
    "merge": "passes.merge",
    "opset": "passes.opset",
    "outline": "layered.outline",
    "overlapping_names": "analysis.name_clashes",
    "parse": "files",
    "precision": "passes.precision",
    "prefix": "passes.prefix",
    "profile": "api.judging",
    "put": "passes.put",
    "remove": "passes.remove",
    "rename": "passes.rename",
    "renumber": "passes.renumber",
    "retype": "passes.retype",
    "rewrite": "passes.rewrite",
    "run": "api.judging",
    "save": "files",
    "set": "passes.set_fields",
    "simplify": "passes.simplify",
    "strip": "passes.strip",
    "to_text": "files",
    "toposort": "passes.toposort",
    "verify": "api.comparing",
    "weight": "passes.weight",
    "why": "checking.why",
}
# A star import must not hide the built-in `set`.
__all__ = [name for name in _HOMES if name != "set"]

if TYPE_CHECKING:
    from textir.analysis.name_clashes import overlapping_names as overlapping_names
    from textir.api.comparing import Breakage as Breakage
    from textir.api.comparing import Change as Change
    from textir.api.comparing import Diff as Diff
    from textir.api.comparing import Piece as Piece
    from textir.api.comparing import Proof as Proof
    from textir.api.comparing import Unproved as Unproved
    from textir.api.comparing import Verdict as Verdict
    from textir.api.comparing import diff as diff
    from textir.api.comparing import verify as verify
    from textir.api.drawing import Drawing as Drawing
    from textir.api.drawing import draw as draw
    from textir.api.judging import check as check
    from textir.api.judging import profile as profile
    from textir.api.judging import run as run
    from textir.api.layering import Layer as Layer
    from textir.api.layering import Layers as Layers
    from textir.api.layering import layers as layers
    from textir.checking.why import why as why
    from textir.diagnostics import Diagnostic as Diagnostic
    from textir.equivalence.gains import Gain as Gain
    from textir.equivalence.gains import Ranking as Ranking
    from textir.errors import Error as Error
    from textir.errors import OnnxGraphSurgeonException as OnnxGraphSurgeonException
    from textir.files import load as load
    from textir.files import parse as parse
    from textir.files import save as save
    from textir.files import to_text as to_text
    from textir.graphsurgeon.graph_pattern import GraphPattern as GraphPattern
    from textir.graphsurgeon.graph_pattern import PatternMapping as PatternMapping
    from textir.ir.function import Function as Function
    from textir.ir.graph import Graph as Graph
    from textir.ir.links import SynchronizedList as SynchronizedList
    from textir.ir.node import Node as Node
    from textir.ir.tensor import Constant as Constant
    from textir.ir.tensor import Tensor as Tensor
    from textir.ir.tensor import Variable as Variable
    from textir.layered.outline import outline as outline
    from textir.passes.add_input import add_input as add_input
    from textir.passes.cleanup import cleanup as cleanup
    from textir.passes.dequantize import dequantize as dequantize
    from textir.passes.dims import dims as dims
    from textir.passes.expand_outputs import expand_outputs as expand_outputs
    from textir.passes.expose import expose as expose
    from textir.passes.extract import extract as extract
    from textir.passes.fold import fold as fold
    from textir.passes.freeze import freeze as freeze
    from textir.passes.fuse import fuse as fuse
    from textir.passes.hollow import hollow as hollow
    from textir.passes.infer import infer as infer
    from textir.passes.inline import inline as inline
    from textir.passes.merge import merge as merge
    from textir.passes.opset import opset as opset
    from textir.passes.precision import precision as precision
    from textir.passes.prefix import prefix as prefix
    from textir.passes.put import put as put
    from textir.passes.remove import remove as remove
    from textir.passes.rename import rename as rename
    from textir.passes.renumber import renumber as renumber
    from textir.passes.retype import retype as retype
    from textir.passes.rewrite import rewrite as rewrite
    from textir.passes.set_fields import set as set
    from textir.passes.simplify import simplify as simplify
    from textir.passes.strip import strip as strip
    from textir.passes.toposort import toposort as toposort
    from textir.passes.weight import weight as weight
    from textir.profiling.result import Profile as Profile
    from textir.profiling.result import ProfileRow as ProfileRow
    from textir.storage.reader import import_onnx as import_onnx
    from textir.storage.writer import export_onnx as export_onnx
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'textir' has no attribute '{name}'")
        value = getattr(import_module(f"textir.{_HOMES[name]}"), name)
        if isinstance(value, FunctionType):
            value = import_module("textir.api.arguments").checked(value)
        globals()[name] = value
        return value

    def __dir__():
        return list(_HOMES)
