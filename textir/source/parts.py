"""A node as the source text will show it, with gaps where names go."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from textir.analysis.sizes.algebra import Term
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.tensor import Tensor

#: How tightly an expression binds. Python puts `@` with `*`; brackets between them read better.
SUM, MATRIX, PRODUCT, SIGNED, POWER, ATOM = range(6)


class Use(NamedTuple):
    """A computed value or an input, at a place that `needs` so tight an expression."""

    tensor: Tensor
    needs: int = SUM
    is_measured: bool = False  # only a dim is read, so the value needs a name


class Phrase(NamedTuple):
    """An expression of sizes."""

    parts: list[str | Use]
    binds: int = ATOM

    def within(self, needs: int) -> list[str | Use]:
        return self.parts if self.binds >= needs else ["(", *self.parts, ")"]


@dataclass(eq=False)
class SizeEntry:
    """One entry of a tensor that hidden nodes compute."""

    tensor: Tensor
    index: int
    term: Term
    phrase: Phrase


@dataclass(eq=False)
class StoredUse:
    """A stored value. With a `literal` it stands in place; else it is read by `name`."""

    data: TensorData
    holder: Tensor | None  # None for an attribute
    reader: Node | None
    slot: int | str  # of an operand, or an attribute's name
    literal: str | None = None
    name: str = ""  # as a stored text had it, and then as it will be written


@dataclass(eq=False)
class Attributes:
    """Those that are shown, each as its parts. The `passed` ones are its layer's parameters."""

    spelled: dict[str, list[str | StoredUse | Graph]]
    passed: tuple[str, ...] = ()

    def parts(self) -> Iterator[str | StoredUse | Graph]:
        names = sorted({*self.spelled, *self.passed}, key=lambda n: (n != "then_branch", n))
        for place, name in enumerate(names):
            yield ", " if place else " <"
            yield from [f"{name} = @{name}"] if name in self.passed else self.spelled[name]
        yield ">" * bool(names)


Part: TypeAlias = str | Use | StoredUse | SizeEntry | Attributes


@dataclass(eq=False)
class ShownNode:
    """A node that the text shows."""

    node: Node
    parts: list[Part]
    binds: int = ATOM
    attributes: Attributes = field(default_factory=lambda: Attributes({}))
    _pieces: list[str | Use | StoredUse | Graph] | None = None

    def pieces(self) -> list[str | Use | StoredUse | Graph]:
        """Its sizes must have been spelled for good."""
        if self._pieces is None:
            self._pieces = []
            for part in self.parts:
                if isinstance(part, SizeEntry):
                    self._pieces += part.phrase.parts
                else:
                    self._pieces += part.parts() if isinstance(part, Attributes) else [part]
        return self._pieces

    def pass_attributes(self, names: tuple[str, ...]) -> None:
        self.attributes.passed, self._pieces = names, None


class Manner(Enum):
    """The ways to write a model, from the closest to its stored text to the plainest."""

    #: As STORED, with numbers and sizes in the stored text's own words. Such a text is not whole
    #: in itself, and serves only to carry changes into the stored one.
    QUOTING = auto()
    STORED = auto()  # with the layers, the names and the statements of the stored text
    FRESH = auto()
    CAUTIOUS = auto()  # nothing rests on inference: no size is hidden, and literals have types

    @property
    def is_stored(self) -> bool:
        return self in (Manner.QUOTING, Manner.STORED)
