"""An entry of a graph's inputs, outputs or value_info, as a file had it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from textir.ir.tensor import Constant, Tensor
from textir.ir.value_type import ValueType

Role = Literal["input", "output", "value_info"]


@dataclass(eq=False)
class Declaration:
    """One value can be declared several times, each with a type and a doc string of its own."""

    tensor: Tensor
    stated: ValueType | None = None
    basis: ValueType | None = None  # the tensor's own type when this was loaded
    extra: bytes = b""  # every other ValueInfoProto field, encoded
    origin: Any = None
    unused: bool = False  # nothing mentioned the name, so only `cleanup` drops it
    of_constant: bool = False

    @property
    def type(self) -> ValueType | None:
        """The stated type, until the tensor's own is changed."""
        current = self.tensor.value_type
        if current == self.basis:
            return self.stated
        if isinstance(self.tensor, Constant) and self.stated and current:
            return self.stated if self.stated.admits(current) else current
        return current
