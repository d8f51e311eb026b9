"""Nodes without a definition, of which only this is known: equal operands give equal results."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from textir.analysis.numbering import attribute_key
from textir.analysis.sizes.algebra import Term, opaque
from textir.ir import dtypes
from textir.ir.node import Node
from textir.operators.schemas import attributes_of, domain_of, find_schema, newest_opset
from textir.operators.traits import (
    BROADCASTING,
    CASTS,
    COMMUTATIVE,
    DATA_SIZED,
    ELEMENTWISE,
    GENERATING,
    NONNEGATIVE,
    RANKING,
    ROUNDING,
)
from textir.proving import forms
from textir.proving.arithmetic import Calculus
from textir.proving.atoms import Linearity
from textir.proving.forms import Normal
from textir.proving.indices import axes_of, real_axes
from textir.proving.pointwise import function, truth
from textir.proving.symbolic import Symbolic

#: The versions from which an operator means something else by the same attributes and operands.
_NEW_MEANINGS = {
    "BatchNormalization": (9, 14),
    "DFT": (20,),
    "GroupNormalization": (21,),
    "Hardmax": (13,),
    "LogSoftmax": (13,),
    "OneHot": (11,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Softmax": (13,),
}
#: That table covers these opsets. Outside them, each version stands alone.
COVERED = range(7, 25)
#: The last digit of a scalar operand can change their results altogether.
_JUMPING = ROUNDING | RANKING | CASTS | DATA_SIZED | GENERATING | {"Sign", "Resize", "Upsample"}


def operator_meaning(node: Node, opsets: Mapping[str, int]) -> Hashable:
    """Equal for nodes that do the same to their operands and subgraphs, in whatever opset."""
    domain = domain_of(node)
    version = opsets.get(domain)
    schema = find_schema(node.op, domain, version)
    era: Hashable = schema.since_version if schema else version
    attributes = dict(attributes_of(node.op, domain, version) or {})
    if (
        schema
        and not domain
        and version is not None
        and version >= COVERED.start
        and schema.since_version < COVERED.stop
    ):
        era = "since", sum(since <= version for since in _NEW_MEANINGS.get(node.op, ()))
        # An attribute that came later has the default that changes nothing.
        attributes = (
            attributes_of(node.op, "", min(newest_opset(), COVERED[-1])) or {}
        ) | attributes
    values = {name: known[1] for name, known in attributes.items() if known[1] is not None}
    values |= node._attrs
    if node.standard_op == "GridSample" and (version or 0) < 20:  # its modes were renamed then
        modes = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}
        values["mode"] = modes.get(str(values.get("mode")), "none")
    keys = {
        name: attribute_key(name, value, lambda body: (len(body.inputs), len(body.outputs)))
        for name, value in values.items()
    }
    return domain, node.op, node.overload or "", era, frozenset(keys.items())


def is_pointwise(node: Node, opset: int) -> bool:
    op = node.standard_op
    is_unary = op in ELEMENTWISE and len(node.inputs) == 1
    return opset >= COVERED.start and (is_unary or op in BROADCASTING)


def pointwise_result(
    node: Node, meaning: Hashable, operands: Sequence[Symbolic], elem_type: int
) -> Symbolic:
    types = tuple(_kind(operand) for operand in operands)
    found = function(
        (meaning, types),
        *operands,
        commutes=node.op in COMMUTATIVE,
        linearity=Linearity.SMOOTH if is_smooth(node) else Linearity.JUMPING,
        is_nonnegative=node.op in NONNEGATIVE,
        is_partial=node.op in ("Acos", "Acosh", "Asin", "Atanh"),
    )
    form = truth(found.arithmetic, found.form) if elem_type == dtypes.BOOL else found.form
    return found.like(form, None, elem_type)


def _kind(value: Symbolic) -> Hashable:
    return "float" if value.is_float and value.arithmetic.ignores_rounding else value.elem_type


def whole(value: Symbolic) -> Normal:
    """Return all elements of a value, in variables that an atom binds."""
    return value.form if value.shape is None else value.at(axes_of(value.shape, "k"))


def identity_of(
    arithmetic: Calculus,
    op: Hashable,
    operands: Sequence[Symbolic | None],
    is_smooth: bool = False,
) -> Normal:
    """Return an atom without indices, which is equal only for equal operands."""
    given = [operand for operand in operands if operand is not None]
    types = tuple(operand and (_kind(operand), operand.shape) for operand in operands)
    bound = dict.fromkeys(axis for operand in given for axis in axes_of(operand.shape or (), "k"))
    linearity = Linearity.SMOOTH if is_smooth else Linearity.JUMPING
    return arithmetic.atoms.apply(
        (op, types), [*map(whole, given)], bound=[*bound], linearity=linearity
    )


def unknown_tensor(
    name: Hashable, operands: Sequence[Symbolic], dims: tuple[Term, ...], elem_type: int
) -> Symbolic:
    """Return a tensor of which only this is known: equal operands and dims give equal ones."""
    first = operands[0]
    identity = identity_of(first.arithmetic, (name, dims), operands, is_smooth=True)
    element = first.arithmetic.atoms.apply(("element", False), (identity,), at=real_axes(dims))
    return first.like(element, dims, elem_type)


def is_smooth(node: Node) -> bool:
    return bool(node.standard_op) and (node.op not in _JUMPING or bool(node.bodies()))


def size_of_result(identity: Normal, *place: int | str, signed: bool = False) -> Term:
    """Return the one atom for a size, or an entry, of what `identity_of` gave."""
    return opaque("result", repr(forms.outline(identity)), *place, signed=signed)
