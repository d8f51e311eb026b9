"""Types in words, for messages."""

from __future__ import annotations

import re

from textir.errors import clip, quoted
from textir.grammar.writing.speller import spell_type
from textir.ir.data import TensorData
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType


def describe_type(value_type: ValueType | None) -> str:
    """Return a type as the text spells it, but short and printable."""
    spelled = "" if value_type is None else spell_type(value_type)
    return clip(spelled) or "untyped"


def describe_tensor(data: TensorData) -> str:
    """Return the type of a stored tensor."""
    return describe_type(ValueType(data.elem_type, data.dims))


def describe_conflict(tensor: Tensor, computed: ValueType) -> str:
    """Say that a value is not what is declared, and how to put that right."""
    name, declared, found = (
        clip(tensor.name, 60),
        *map(describe_type, (tensor.value_type, computed)),
    )
    words = f"{quoted(tensor.name)} is declared as {declared}, but computed as {found}"
    return f"{words}; `set {name} type={found}` restates it"


def inference_gist(message: str) -> str:
    """Cut the tags and the context from a message of ONNX's inference or checker."""
    message = " ".join(message.split("==> Context")[0].split())
    message = re.sub(r"\[\w+Error\] |Inference error\(s\): |\(op_type:[^)]*\): ", "", message)
    return clip(message.replace("\x01", "?"), 240)
