"""An entry of a graph's inputs, outputs or value_info, as a file had it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from textir.ir.origin import Origin
from textir.ir.tensor import Constant, Tensor
from textir.ir.transaction import Recorded, Transaction
from textir.ir.value_type import ValueType

Role = Literal["input", "output", "value_info"]


@dataclass(eq=False, init=False)
class Declaration(Recorded):
    """One value can be declared several times, each with a type and a doc string of its own."""

    tensor: Tensor
    stated: ValueType | None
    basis: ValueType | None  # the tensor's own type when this was loaded
    extra: bytes  # every other ValueInfoProto field, encoded
    origin: Origin | None
    unused: bool  # nothing mentioned the name, so only `cleanup` drops it
    of_constant: bool

    def __init__(
        self,
        tensor: Tensor,
        stated: ValueType | None = None,
        basis: ValueType | None = None,
        extra: bytes = b"",
        origin: Origin | None = None,
        unused: bool = False,
        of_constant: bool = False,
    ) -> None:
        vars(self).update(  # at once, since there is nothing to record yet
            tensor=tensor,
            stated=stated,
            basis=basis,
            extra=extra,
            origin=origin,
            unused=unused,
            of_constant=of_constant,
            born=Transaction.latest,
        )

    @property
    def type(self) -> ValueType | None:
        """The stated type, until the tensor's own is changed."""
        current = self.tensor.value_type
        if current == self.basis:
            return self.stated
        if isinstance(self.tensor, Constant) and self.stated and current:
            return self.stated if self.stated.admits(current) else current
        return current
