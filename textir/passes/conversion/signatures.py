"""What the installed schemas say about a change of version: attributes, operands and types."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from textir.errors import clip, quoted
from textir.ir import dtypes
from textir.ir.node import Node
from textir.ir.proto import TypeProto
from textir.ir.value_type import TENSOR
from textir.operators.schemas import (
    OperatorSignature,
    attribute_defaults,
    find_schema,
    is_runtime_operator,
    newest_opset,
    signature,
)
from textir.passes.conversion.draft import NodeDraft, OpsetBuilder, Refusal

#: Changes up to this opset have been read. A later one may mean something that no schema shows.
NEWEST_KNOWN = 29
#: Hints to runtimes of long ago, which never changed a result.
_HINTS = ("consumed_inputs", "output_sequence")


@cache
def versions(op: str) -> list[int]:
    """Return the opsets in which an operator came or changed."""
    found: list[int] = []
    version = newest_opset()
    while version and (schema := find_schema(op, "", version)):
        found.insert(0, schema.since_version)
        version = schema.since_version - 1
    return found


def _fits(node: Node, version: int) -> bool:
    known = signature(node.op, version)
    if known is None or not node.attrs.keys() <= known.attributes.keys():
        return False
    most_inputs, most_outputs = known.inputs.counts[-1], known.outputs.counts[-1]
    return len(node.inputs) <= most_inputs and len(node.outputs) <= most_outputs


def is_newer_than(node: Node, version: int) -> bool:
    """Whether a node has an operator, an attribute or an operand that came after its opset."""
    later = [each for each in versions(node.op) if each > version] if node.standard_op else []
    if not later or is_runtime_operator(node, version) or _fits(node, version):
        return False
    return signature(node.op, version) is None or any(_fits(node, each) for each in later)


def intended_version(b: OpsetBuilder, node: Node, stamp: int) -> int:
    """For a node that is newer than its model's opset, return the first that fits it."""
    found = [version for version in versions(node.op) if version > stamp]
    if node.op == "GroupNormalization" and found[1:] and (scale := node.input(1)):
        # Only the size tells a scale for each group from one for each channel, which came later.
        if not isinstance(size := b.dim(scale, 0), int):
            raise Refusal("it is newer than that opset, and the size of its scale is not known")
        found = found if size == node.attrs.get("num_groups") else found[1:]
    for version in found:
        if _fits(node, version):
            return version
    raise Refusal("no opset has it with these attributes and operands")


def refuse_unknown_change(op: str, old: int, new: int) -> None:
    """A version that is newer than this code passes only if its description is the same."""
    if max(old, new) > NEWEST_KNOWN:
        before, after = find_schema(op, "", old), find_schema(op, "", new)
        if before and after and before.doc != after.doc:
            raise Refusal(f"it changed in opset {max(old, new)}, in a way that is not known here")


def fit(draft: NodeDraft, old: OperatorSignature, new: OperatorSignature, target: int) -> None:
    """Drop what the new version lacks, if it has no effect, and spell out defaults that change."""
    before, after = (attribute_defaults(each.op, each.since) for each in (old, new))
    for name in [name for name in draft.attrs if name in before and name not in after]:
        value = draft.pop(name)
        if name not in _HINTS and not _is_neutral(name, value, before[name]):
            raise Refusal(f"in opset {target} it has no {name} = {clip(repr(value))}")
    for name, default in before.items():
        if default is not None and after.get(name) not in (None, default):
            draft.attrs.setdefault(name, default)
    for name in new.required - draft.attrs.keys():
        raise Refusal(f"in opset {target} it needs the attribute {quoted(name)}")
    for role, tensors, formals, most in (
        ("input", draft.inputs, old.inputs, new.inputs.counts[-1]),
        ("output", draft.outputs, old.outputs, new.outputs.counts[-1]),
    ):
        for index, tensor in enumerate(tensors[most:], most):
            if tensor:
                raise Refusal(f"in opset {target} it has no {role} {formals.at(index).name}")
        del tensors[most:]


def _is_neutral(name: str, value: Any, default: Any) -> bool:
    if name == "dilations":
        return all(step == 1 for step in value)
    if isinstance(value, float) and isinstance(default, float):
        return math.isclose(value, default, rel_tol=1e-7)  # one may not yet be a float32
    return bool(value == default)


def type_fault(b: OpsetBuilder, draft: NodeDraft, new: OperatorSignature) -> str | None:
    """Say which known type this version does not take."""
    bound: dict[str, str] = {}
    if draft.op == "Cast" and isinstance(to := draft.attrs.get("to"), int):
        if not new.outputs.at(0).takes(to):
            return f"in opset {b.target} it cannot give a {dtypes.type_name(to)}"
    for tensors, formals in ((draft.inputs, new.inputs), (draft.outputs, new.outputs)):
        for index, tensor in enumerate(tensors if formals.listed else ()):
            known = b.facts.types.get(tensor) if tensor else None
            if known and known.elem_type and (spelt := _spelt(known.to_proto())):
                name, variable, allowed, _, is_homogeneous = formals.at(index)
                if spelt not in allowed:
                    return f"in opset {b.target} its {name} cannot be a {spelt}"
                if is_homogeneous and bound.setdefault(variable, spelt) != spelt:
                    return f"in opset {b.target} it cannot mix {bound[variable]} and {spelt}"
    return None


def _spelt(proto: TypeProto) -> str | None:
    """Return a type as schemas write it."""
    kind = proto.WhichOneof("value")
    if kind == TENSOR:
        return f"tensor({dtypes.type_name(proto.tensor_type.elem_type)})"
    wrapper = {"sequence_type": "seq", "optional_type": "optional"}.get(kind or "")
    inner = wrapper and _spelt(getattr(proto, kind or "").elem_type)
    return f"{wrapper}({inner})" if inner else None
