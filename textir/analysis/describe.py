"""Types in words, for messages."""

from __future__ import annotations

import re

from textir.errors import clip
from textir.grammar.writing.speller import spell_type
from textir.ir.data import TensorData
from textir.ir.value_type import ValueType


def describe_type(value_type: ValueType | None) -> str:
    """Return a type as the text spells it, but short and printable."""
    spelled = "" if value_type is None else spell_type(value_type)
    return clip(spelled) or "untyped"


def describe_tensor(data: TensorData) -> str:
    """Return the type of a stored tensor."""
    return describe_type(ValueType(data.elem_type, data.dims))


def inference_gist(message: str) -> str:
    """Cut the tags and the context from a message of ONNX's inference or checker."""
    message = " ".join(message.split("==> Context")[0].split())
    message = re.sub(r"\[\w+Error\] |Inference error\(s\): |\(op_type:[^)]*\): ", "", message)
    return clip(message.replace("\x01", "?"), 240)
