"""Running one piece of code on GraphSurgeon and on the drop-in."""

from difflib import unified_diff

import onnx
import onnx_graphsurgeon

import textir.graphsurgeon
from tests.support import HEADER

LIBRARIES = (onnx_graphsurgeon, textir.graphsurgeon)


def parsed(text):
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)


def load(gs, text):
    return gs.import_onnx(parsed(text))


def agreed(program):
    """Return what `program(gs)` gives, which must be the same for both. Models, to the byte."""
    theirs, ours = map(program, LIBRARIES)
    # To protobuf 4, a model that holds a NaN is unequal to itself.
    a, b = (x.SerializeToString() if isinstance(x, onnx.ModelProto) else x for x in (theirs, ours))
    assert a == b, "\n".join(unified_diff(str(theirs).split("\n"), str(ours).split("\n")))
    return ours
