"""Types in words, for messages."""

from __future__ import annotations

import re

from textir.errors import clip
from textir.ir.dtypes import type_name
from textir.ir.value_type import TENSOR, ValueType


def describe_type(value_type: ValueType | None) -> str:
    if value_type is None or not value_type.kind:
        return "untyped"
    text = type_name(value_type.elem_type)
    if value_type.shape != ():
        dims = ("?" if dim is None else str(dim) for dim in value_type.shape or ())
        text += f"[{','.join(dims)}]"
    kind = value_type.kind.removesuffix("_type").replace("sequence", "seq")
    return clip(text if value_type.kind == TENSOR else f"{kind}({text})")


def inference_gist(message: str) -> str:
    """Cut the tags and the context from a message of ONNX's inference or checker."""
    message = " ".join(message.split("==> Context")[0].split())
    message = re.sub(r"\[\w+Error\] |Inference error\(s\): |\(op_type:[^)]*\): ", "", message)
    return clip(message.replace("\x01", "?"), 240)
