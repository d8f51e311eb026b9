"""What the names mean at one place of a source text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textir.grammar.reading.syntax import Token
from textir.grammar.source.places import LayerCall, labels_of
from textir.grammar.source.target import Target
from textir.grammar.source.values import Value
from textir.ir.tensor import Tensor, Variable


class Binding(NamedTuple):
    """A name's value, and where the text bound it."""

    value: Value
    token: Token | None


@dataclass(eq=False)
class Frame:
    """A graph, or one call of a layer. A subgraph sees the frame around it; a layer does not."""

    target: Target
    outer: Frame | None = None
    site: LayerCall | None = None
    #: What `@name` gives in a layer. None leaves it a reference, as in a function of the model's.
    attributes: Mapping[str, Any] | None = None
    #: Where each of the inputs' dims can be measured.
    dims: Mapping[str, tuple[Tensor, int]] = field(default_factory=dict)
    trip: dict[str, int] = field(default_factory=dict)
    bindings: dict[str, Binding] = field(default_factory=dict)
    #: Standard text may be unsorted. These are the names that one later statement binds,
    later: set[str] = field(default_factory=set)
    #: and the stand-ins for those that have been read.
    awaited: dict[str, Tensor] = field(default_factory=dict)

    def outwards(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.outer

    def find(self, name: str) -> Binding | None:
        for frame in self.outwards():
            if name in frame.bindings:
                return frame.bindings[name]
        return None

    def has_unquoted(self, name: str) -> bool:
        binding = self.find(name)
        return bool(binding and binding.token and binding.token.text[0] != '"')

    def find_later(self, name: str) -> Value | None:
        for frame in self.outwards():
            if name in frame.later:
                return Value(frame.awaited.setdefault(name, Variable(name)))
        return None

    def bind(self, name: str, value: Value, token: Token | None = None) -> None:
        self.bindings[name] = Binding(value, token)
        value.aliases.setdefault(self.site, name)
        if (stand_in := self.awaited.pop(name, None)) is not None:
            for reader in list(stand_in.readers):
                reader.inputs = [
                    self.target.operand(value) if tensor is stand_in else tensor
                    for tensor in reader.inputs
                ]

    def owned(self, name: str) -> str:
        """Return the full name of what `self.name` means here."""
        return ".".join([*labels_of(self.site), name])
