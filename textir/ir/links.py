"""The lists that keep producers, consumers and graphs in step, however they are changed."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, MutableSequence
from itertools import compress, count, repeat
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar

from textir.errors import Error

if TYPE_CHECKING:
    from textir.ir.node import Node
    from textir.ir.tensor import Tensor

T = TypeVar("T")


def _position(items: Iterable[Any], wanted: object) -> int | None:
    return next(compress(count(), map(operator.is_, items, repeat(wanted))), None)


class _ObservedList(list[T]):
    __slots__ = ()

    def _changed(self, removed: Iterable[T], added: Iterable[T]) -> None:
        raise NotImplementedError

    def append(self, item: T) -> None:
        self._changed((), (item,))
        super().append(item)

    def extend(self, items: Iterable[T]) -> None:
        items = list(items)
        self._changed((), items)
        super().extend(items)

    def insert(self, index: SupportsIndex, item: T) -> None:
        self._changed((), (item,))
        super().insert(index, item)

    def pop(self, index: SupportsIndex = -1) -> T:
        item = super().pop(index)
        self._changed((item,), ())
        return item

    def index(self, item: T, *bounds: SupportsIndex) -> int:
        # Equality goes by name: it is slow, and two distinct things can share a name.
        found = None if bounds else _position(list.__iter__(self), item)
        return super().index(item, *bounds) if found is None else found

    def __contains__(self, item: object) -> bool:
        return _position(list.__iter__(self), item) is not None or super().__contains__(item)

    def remove(self, item: T) -> None:
        self.pop(self.index(item))

    def clear(self) -> None:
        del self[:]

    def __setitem__(self, index: Any, value: Any) -> None:
        old = self[index]
        if isinstance(index, slice):
            value = list(value)
            super().__setitem__(index, value)
            self._changed(old, value)
        else:
            self._changed((old,), (value,))
            super().__setitem__(index, value)

    def __delitem__(self, index: Any) -> None:
        old = self[index]
        super().__delitem__(index)
        self._changed(old if isinstance(index, slice) else (old,), ())

    def __iadd__(self, items: Iterable[T]) -> Self:  # type: ignore[override, misc]
        self.extend(items)
        return self

    def __imul__(self, times: SupportsIndex) -> Self:
        self[:] = list(self) * times
        return self

    def __copy__(self) -> list[T]:
        return list(self)

    # Pickling and deep copies restore the other side of each link too, so no hook may run.
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        slots: tuple[str, ...] = self.__slots__
        return type(self), (), (self[:], {name: getattr(self, name) for name in slots})

    def __setstate__(self, state: tuple[list[T], dict[str, Any]]) -> None:
        super().extend(state[0])
        for name, value in state[1].items():
            setattr(self, name, value)


class SynchronizedList(_ObservedList["Tensor"]):
    """A node's inputs or outputs. Changing it updates the tensors' consumers or producers."""

    __slots__ = ("node", "writes")
    node: Node
    writes: bool

    def _changed(self, removed: Iterable[Tensor], added: Iterable[Tensor]) -> None:
        if self.node.attached:
            self.link(added)
            self.unlink(removed)

    def link(self, tensors: Iterable[Tensor]) -> None:
        node, writes = self.node, self.writes
        for tensor in tensors:
            try:
                uses = tensor.writers if writes else tensor.readers
            except AttributeError:
                kind = type(tensor).__name__
                raise Error(f"a node's inputs and outputs are tensors, not a {kind}") from None
            uses[node] = uses.get(node, 0) + 1

    def unlink(self, tensors: Iterable[Tensor]) -> None:
        node, writes = self.node, self.writes
        for tensor in tensors:
            uses = tensor.writers if writes else tensor.readers
            if uses[node] == 1:
                del uses[node]
            else:
                uses[node] -= 1


class NodeList(_ObservedList["Node"]):
    """A graph's nodes. One that leaves its last graph stops producing and consuming."""

    __slots__ = ()

    def _changed(self, removed: Iterable[Node], added: Iterable[Node]) -> None:
        for node in added:
            node.homes += 1
            if not node.attached:
                node.attached = True
                node.inputs.link(node.inputs)
                node.outputs.link(node.outputs)
        for node in removed:
            node.homes -= 1
            if not node.homes:
                node.attached = False
                node.inputs.unlink(node.inputs)
                node.outputs.unlink(node.outputs)

    def __iter__(self) -> Iterator[Node]:
        # Over a copy, so that a loop may remove nodes without skipping others.
        return iter(self[:])


class Uses(MutableSequence["Node"]):
    """A live list of a tensor's producers or consumers. Changing it updates those nodes."""

    def __init__(self, tensor: Tensor, writes: bool) -> None:
        self._tensor = tensor
        self._writes = writes
        self._uses = tensor.writers if writes else tensor.readers

    def _ports(self, node: Node) -> SynchronizedList:
        return node.outputs if self._writes else node.inputs

    def _drop(self, node: Node) -> None:
        self._ports(node).remove(self._tensor)

    def copy(self) -> list[Node]:
        return [node for node, times in self._uses.items() for _ in range(times)]

    __copy__ = copy

    def __iter__(self) -> Iterator[Node]:
        return iter(self.copy())

    def __len__(self) -> int:
        return sum(self._uses.values())

    def __getitem__(self, index: Any) -> Any:
        return self.copy()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        wanted = self.copy()
        wanted[index] = value
        self.assign(wanted)

    def __delitem__(self, index: Any) -> None:
        doomed = self[index]
        for node in doomed if isinstance(index, slice) else [doomed]:
            self._drop(node)

    def insert(self, index: int, value: Node) -> None:
        self[index:index] = [value]

    def append(self, value: Node) -> None:
        self._ports(value).append(self._tensor)

    def remove(self, value: Node) -> None:
        self._drop(value if value in self._uses else self[self.copy().index(value)])

    def clear(self) -> None:
        del self[:]

    def assign(self, nodes: Iterable[Node]) -> None:
        """Become `nodes`. A node that stays keeps the tensor in the same slot."""
        wanted: dict[Node, int] = {}
        for node in nodes:
            wanted[node] = wanted.get(node, 0) + 1
        for node, times in list(self._uses.items()):
            for _ in range(times - wanted.get(node, 0)):
                self._drop(node)
        for node, times in wanted.items():
            for _ in range(times - self._uses.get(node, 0)):
                self.append(node)
            if node in self._uses:
                self._uses[node] = self._uses.pop(node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Uses) and self.copy() == list(other)

    def __add__(self, other: Iterable[Node]) -> list[Node]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Node]) -> list[Node]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(self.copy())
