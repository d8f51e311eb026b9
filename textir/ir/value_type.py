"""The type of a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from textir.errors import Error, clip
from textir.ir.data import to_str
from textir.ir.proto import TypeProto
from textir.ir.wire import set_text

Dim = int | str | None
Shape = tuple[Dim, ...]

TENSOR = "tensor_type"
_WRAPPERS = {"sequence_type": "elem_type", "optional_type": "elem_type", "map_type": "value_type"}


class ValueType(NamedTuple):
    """For a sequence, an optional or a map, `elem_type` and `shape` describe the inner tensor."""

    elem_type: int
    shape: Shape | None
    kind: str = TENSOR  # the field of TypeProto that is set
    wire: bytes | None = None  # the whole TypeProto, where the fields above do not say it all

    @classmethod
    def from_proto(cls, proto: TypeProto) -> ValueType:
        leaf = _leaf(proto)
        shape = None
        if leaf is not None and leaf.HasField("shape"):
            shape = tuple(map(_read_dim, leaf.shape.dim))
        plain = cls(leaf.elem_type if leaf else 0, shape, proto.WhichOneof("value") or "")
        wire = proto.SerializeToString()
        if plain.kind == TENSOR and plain.elem_type and plain.to_wire() == wire:
            return plain
        return plain._replace(wire=wire)

    def to_proto(self) -> TypeProto:
        proto = TypeProto()
        self.write(proto)
        return proto

    def to_wire(self) -> bytes:
        return self.wire if self.wire is not None else self.to_proto().SerializeToString()

    def write(self, proto: TypeProto) -> None:
        proto.SetInParent()
        if self.wire is not None:
            proto.MergeFromString(self.wire)
        else:
            _fill(proto.tensor_type, self.elem_type, self.shape)

    def changed(self, elem_type: int, shape: Shape | None, kind: str) -> ValueType:
        """Return this type with other basics, keeping denotations and nesting."""
        if (elem_type, shape, kind) == self[:3]:
            return self
        proto = self.to_proto() if kind == self.kind else TypeProto()
        leaf = _leaf(proto)
        if leaf is None and kind in _WRAPPERS:
            leaf = getattr(getattr(proto, kind), _WRAPPERS[kind]).tensor_type
        elif leaf is None:
            leaf = proto.sparse_tensor_type if kind == "sparse_tensor_type" else proto.tensor_type
        _fill(leaf, elem_type, shape)
        return ValueType.from_proto(proto)

    def with_shape(self, dims: Iterable[Dim]) -> ValueType:
        if self.wire is None:
            return ValueType(self.elem_type, tuple(dims))
        shape = tuple(dims)  # kept as given, since the wire holds only a dim's text
        return self.changed(self.elem_type, shape, self.kind)._replace(shape=shape)

    def admits(self, other: ValueType) -> bool:
        """Whether one value could have both types."""
        if self.kind and other.kind and self.kind != other.kind:
            return False
        if self.elem_type and other.elem_type and self.elem_type != other.elem_type:
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            ours == theirs or not (is_size(ours) and is_size(theirs))
            for ours, theirs in zip(self.shape, other.shape, strict=True)
        )


def is_size(dim: Dim) -> bool:
    """Whether a dim is a known size. Exporters write -1 for an unknown one."""
    return isinstance(dim, int) and dim >= 0


def as_shape(dims: Any) -> Shape | None:
    """Normalise whatever a script assigned to `shape`."""
    if dims is None:
        return None
    try:
        return tuple([dim if dim is None or isinstance(dim, str) else _whole(dim) for dim in dims])
    except TypeError:
        raise Error(f"a shape holds sizes, names and None, not {clip(repr(dims))}") from None


def _whole(dim: Any) -> int:
    if dim != int(dim):
        raise TypeError
    return int(dim)


def _leaf(proto: Any) -> Any:
    while (kind := proto.WhichOneof("value")) in _WRAPPERS:
        proto = getattr(getattr(proto, kind), _WRAPPERS[kind])
    return getattr(proto, kind) if kind in (TENSOR, "sparse_tensor_type") else None


def _read_dim(dim: Any) -> Dim:
    which = dim.WhichOneof("value")
    if which == "dim_value":
        return int(dim.dim_value)
    return to_str(dim.dim_param) if which else None


def _fill(leaf: Any, elem_type: int, shape: Shape | None) -> None:
    leaf.SetInParent()
    if elem_type:
        leaf.elem_type = elem_type
    else:
        leaf.ClearField("elem_type")
    if shape is None:
        leaf.ClearField("shape")
        return
    leaf.shape.SetInParent()
    dims = leaf.shape.dim
    if len(dims) != len(shape):
        del dims[:]
        for _ in shape:
            dims.add()
    for proto, dim in zip(dims, shape, strict=True):
        if dim is None:
            proto.ClearField("value")
        elif isinstance(dim, str):
            set_text(proto, "dim_param", dim)
        else:
            proto.dim_value = dim
