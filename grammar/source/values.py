"""What an expression comes to while a source text is read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from textir.grammar.reading.syntax import Token
from textir.grammar.source.places import Aliases
from textir.grammar.source.syntax import Spanned
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.tensor import Tensor


class Numbers(NamedTuple):
    """A literal without a type: bool, int64 or float64. Each node that reads it gives it one."""

    array: Array
    syntax: Spanned
    elem_type: int = 0  # of the output that it is, if it is one


class SizeValue(NamedTuple):
    """An int64 that the nodes of `sizes.py` compute from dims, or a list of them."""

    tensor: Tensor
    is_list: bool = False
    is_natural: bool = True  # it is never negative


@dataclass(eq=False)
class TableWeight:
    """A line of the table."""

    name: str
    data: TensorData
    token: Token


@dataclass(eq=False)
class Value:
    """One result. Its content is None for an operand that is left out."""

    content: Tensor | Numbers | TensorData | SizeValue | TableWeight | None
    aliases: Aliases = field(default_factory=dict)

    @property
    def whole_number(self) -> int | None:
        numbers = self.content
        if isinstance(numbers, Numbers) and numbers.array.dtype.kind == "i":
            return None if numbers.array.ndim else int(numbers.array)
        return None

    @property
    def is_list(self) -> bool:
        """Whether it is a list of sizes or of plain numbers."""
        content = self.content
        if isinstance(content, Numbers):
            return content.array.ndim > 0
        return isinstance(content, SizeValue) and content.is_list

    @property
    def is_size(self) -> bool:
        """Whether it is a size or whole numbers, between which a sign does arithmetic of sizes."""
        content = self.content
        if isinstance(content, Numbers):
            return content.array.dtype.kind == "i" and content.array.ndim <= 1
        return isinstance(content, SizeValue)
