"""Types in words, for messages."""

from __future__ import annotations

import re

from textir.errors import clip, quoted
from textir.grammar.writing.speller import show_type, spell_type
from textir.ir.data import TensorData
from textir.ir.tensor import Tensor
from textir.ir.value_type import ValueType


def describe_type(value_type: ValueType | None) -> str:
    """Return a type for a reader: short and printable."""
    spelled = "" if value_type is None else show_type(value_type)
    return clip(spelled) or "untyped"


def describe_tensor(data: TensorData) -> str:
    """Return the type of a stored tensor."""
    return describe_type(ValueType(data.elem_type, data.dims))


def describe_conflict(tensor: Tensor, computed: ValueType) -> str:
    """Say that a value is not what is declared, and how to put that right."""
    declared, found = map(describe_type, (tensor.value_type, computed))
    words = f"{quoted(tensor.name)} is declared as {declared}, but computed as {found}"
    return f"{words}; {restating(tensor, computed)}"


def restating(tensor: Tensor, computed: ValueType) -> str:
    """Give the command that declares a value's type anew."""
    return f"`set {clip(tensor.name, 60)} type={clip(spell_type(computed), 200)}` restates it"


def inference_gist(message: str) -> str:
    """Cut the tags and the context from a message of ONNX's inference or checker."""
    message = " ".join(message.split("==> Context")[0].split())
    message = re.sub(r"\[\w+Error\] |Inference error\(s\): |\(op_type:[^)]*\): ", "", message)
    return clip(message.replace("\x01", "?"), 240)
