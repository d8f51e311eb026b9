"""What the graph alone does not say: where a pass guesses, and where the user must decide."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from textir.errors import Error, clip, first_few, listing, quoted
from textir.ir.node import Node
from textir.ir.tensor import Tensor

#: The way of a constant that stays as it is. Any other way is spelled as what the constant becomes.
KEEP = ""
_MOST_SHOWN, _MOST_WAYS = 5, 8


class Stuck(Error):
    """A node cannot be made to follow. With `is_final`, no other guess would help."""

    def __init__(self, node: Node, reason: str, is_final: bool = False) -> None:
        super().__init__(f"{quoted(_result(node))} ({clip(node.op)}) {reason}")
        self.node, self.is_final = node, is_final


class Doubt(NamedTuple):
    """A constant that may or may not stand for an old size."""

    node: Node
    name: str
    claim: str  # what it may be, as the end of a sentence
    ways: tuple[str, ...]
    #: Only for a constant that decides a shape, so that the nodes after it may rule a way out.
    question: Hashable

    def __str__(self) -> str:
        adapted = [f"{self.name}={way}" for way in self.ways if way != KEEP][:_MOST_WAYS]
        words = [f"--keep {_word(self.name)}"] * (KEEP in self.ways)
        words += [f"--adapt {_word(word if adapted[1:] else self.name)}" for word in adapted]
        held = "" if self.name == _result(self.node) else f"{quoted(self.name)} in "
        place = f"{held}the {clip(self.node.op)} {quoted(_result(self.node))}"
        limit = ", and cannot be adapted" * (not adapted)
        return f"{place} {self.claim}{limit}: give {' or '.join(words)}"


def _result(node: Node) -> str:
    return next((tensor.name for tensor in node.outputs if tensor.name), node.label)


def _spelled(held: object) -> str:
    return f"[{','.join(map(str, held))}]" if isinstance(held, list) else str(held)


def _word(text: str) -> str:
    return clip(
        text if re.fullmatch(r"\w[\w./:*=+-]*|/[\w./*=+-]*", text) else json.dumps(text), 300
    )


def describe_doubts(doubts: Sequence[Doubt]) -> str:
    lines = dict.fromkeys(map(str, doubts))
    if len(lines) == 1:
        return next(iter(lines))
    listed = "".join(f"\n  {line}" for line in first_few(list(lines), _MOST_SHOWN))
    return f"these may or may not stand for the old size (the name * means all others):{listed}"


class Rulings:
    """The user's word on constants, each by its own name, its node's, or that of the result."""

    def __init__(self, keep: Collection[str] = (), adapt: Collection[str] = ()) -> None:
        if both := set(keep) & set(adapt):
            raise Error(f"{listing(sorted(both))} cannot both be kept and adapted")
        self._keep, self._adapt = keep, adapt
        self._unused = dict.fromkeys(word for word in (*keep, *adapt) if word != "*")

    def allowed(self, names: Sequence[str], ways: Sequence[str]) -> list[str] | None:
        """Return the ways that the first of `names` with a ruling leaves; None if none has one."""
        for name in (*names, "*"):
            rulings = {name: [KEEP]} if name in self._keep else {}
            adapted = [way for way in ways if way != KEEP]
            if name in self._adapt and adapted:
                rulings[name] = adapted
            rulings |= {word: [way] for way in adapted if (word := f"{name}={way}") in self._adapt}
            for word, allowed in rulings.items():
                self._unused.pop(word, None)
                return allowed
        return None

    def refuse_unused(self) -> None:
        if self._unused:
            raise Error(f"there is no such choice to make: {listing(self._unused)}")


class Choices:
    """Those of one pass. `answers` are the ones that are not the likeliest."""

    def __init__(self, answers: Mapping[Hashable, int], rulings: Rulings) -> None:
        self.answers, self._rulings = answers, rulings
        #: How many nodes the pass has reached.
        self.step = 0
        #: The questions that had several answers, with how many and the step of each asking.
        self.asked: list[tuple[Hashable, int, int]] = []
        self.doubts: list[Doubt] = []

    def guess(self, question: Hashable, count: int) -> int:
        """Pick one of so many answers; the same question gets the same."""
        if count > 1:
            self.asked.append((question, count, self.step))
        return min(self.answers.get(question, 0), count - 1)

    def ask(self, node: Node, slot: int | None, held: object, ways: list[Any]) -> Any:
        """Return what some numbers are to become; None to keep them. Later nodes may decide."""
        named = {_spelled(way).replace(" ", ""): way for way in ways}
        claim = f"has {_spelled(held)}, which may stand for {' or '.join(named) or 'an old size'}"
        constant = None if slot is None else node.input(slot)
        return named.get(self.way(node, constant, claim, [KEEP, *named], (node.op, str(held))))

    def way(
        self,
        node: Node,
        constant: Tensor | None,
        claim: str,
        ways: Sequence[str],
        question: Hashable = None,
        name: str = "",
    ) -> str:
        """Pick what a constant becomes. Unless the user has said so, that leaves a doubt."""
        name = name or (constant.name if constant else _result(node))
        ruled = self._rulings.allowed([_result(node), node.label, name], ways)
        ways = tuple(ruled or ways)
        question = question and (question, ways)
        if len(ways) > 1 or not ruled:
            self.doubts.append(Doubt(node, name, claim, ways, question))
        return ways[self.guess(question, len(ways)) if question else 0]
