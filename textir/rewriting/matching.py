"""Finding a pattern of nodes in a graph. `GraphPattern` and rules both come down to this.

A pattern is a list of goals. The search takes whichever goal touches a value that is already
bound, and backs up over alternatives and the order of a commuting operator's inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from textir.errors import Error, clip, plural, quoted
from textir.ir.node import Node
from textir.ir.tensor import Tensor

#: Stands for a value. None is an omitted input or output.
Slot = Hashable | None


@dataclass(eq=False)
class PatternNode:
    """A node of a pattern. If it `commutes`, its inputs may also match in reverse."""

    accepts: Callable[[Node], bool]
    inputs: list[Slot]
    outputs: list[Slot]
    commutes: bool = False
    #: The inputs that a node may omit.
    optional: Collection[Slot] = ()
    #: It is only looked at, so other nodes may read its outputs too.
    shared: bool = False
    #: What a miss calls it.
    operator: str = ""


@dataclass(eq=False)
class Same:
    """Two slots stand for one value."""

    made: Slot
    source: Slot


@dataclass(eq=False)
class Test:
    """Runs once all that it `needs` is bound. It says what is wrong, or binds what it `gives`."""

    needs: frozenset[Slot]
    objection: Callable[[Match], str | None]
    gives: frozenset[Slot] = frozenset()


@dataclass(eq=False)
class Choice:
    """Any one of several lists of goals, the first being preferred."""

    alternatives: list[list[Goal]]

    @cached_property
    def made(self) -> set[Slot]:
        return {slot for goal in flattened([self]) for slot in slots_of(goal)[1]}

    @cached_property
    def read(self) -> set[Slot]:
        return {slot for goal in flattened([self]) for slot in slots_of(goal)[0]}


Goal = PatternNode | Same | Test | Choice


def flattened(goals: Iterable[Goal]) -> Iterator[Goal]:
    """Yield the goals of all alternatives."""
    for goal in goals:
        if isinstance(goal, Choice):
            for alternative in goal.alternatives:
                yield from flattened(alternative)
        else:
            yield goal


def slots_of(goal: Goal) -> tuple[Collection[Slot], Collection[Slot]]:
    """Return the values that a goal reads, and those that it makes."""
    if isinstance(goal, PatternNode):
        return goal.inputs, goal.outputs
    if isinstance(goal, Same):
        return [goal.source], [goal.made]
    return (goal.read, goal.made) if isinstance(goal, Choice) else ((), ())


def check_connected(goals: Iterable[Goal]) -> None:
    groups = [
        {*read, *made} - {None} for read, made in map(slots_of, flattened(goals)) if read or made
    ]
    reached = groups.pop() if groups else set()
    while groups:
        touching = [group for group in groups if group & reached]
        if not touching:
            raise Error("the nodes of a pattern must be connected")
        groups = [group for group in groups if not group & reached]
        reached = reached.union(*touching)


@dataclass
class Match:
    """What a pattern's nodes and slots stand for. An omitted value is None."""

    #: Whatever the pattern's tests need to know of the graph.
    context: Any = None
    nodes: dict[PatternNode, Node] = field(default_factory=dict)
    values: dict[Slot, Any] = field(default_factory=dict)

    def copy(self) -> Match:
        return Match(self.context, dict(self.nodes), dict(self.values))

    @property
    def owned(self) -> list[Node]:
        """The nodes that are not shared."""
        return [node for wanted, node in self.nodes.items() if not wanted.shared]

    def escaping(self, results: Iterable[Slot], returned: Collection[Tensor]) -> Tensor | None:
        """Return an inner value that is used elsewhere, by a node or as a graph's output."""
        owned, kept = self.owned, {self.values.get(slot) for slot in results}
        inside = set(owned)
        for tensor in (t for node in owned for t in node.outputs if t.name and t not in kept):
            if tensor in returned or not inside.issuperset(tensor.readers):
                return tensor
        return None


@dataclass
class Pattern:
    """A search among the nodes that `may_take` allows. `on_miss` hears of each dead end."""

    goals: Sequence[Goal]
    may_take: Callable[[Node], bool]
    on_miss: Callable[[Match, str], None] | None = None

    def matches_at(self, wanted: PatternNode, node: Node, match: Match) -> Iterator[Match]:
        """Yield each way to go on from `match` in which `wanted` is `node`."""
        return self._take(wanted, node, _choosing(self.goals, wanted), match)

    def matches(self, match: Match) -> Iterator[Match]:
        """Yield each way to go on from the values that `match` has bound."""
        return self._solve(self.goals, match)

    def _miss(self, match: Match, reason: Callable[[], str]) -> None:
        if self.on_miss:
            self.on_miss(match, reason())

    def _solve(self, goals: Sequence[Goal], match: Match) -> Iterator[Match]:
        """`match` is this call's own, to add to."""
        left = self._tested(goals, match)
        if left is None:
            return
        bound = match.values
        # A value has one producer but many readers, so going up is tried first.
        for side in (1, 0):
            for at, goal in enumerate(left):
                for slot in slots_of(goal)[side]:
                    if isinstance(bound.get(slot), Tensor):
                        yield from self._reach(goal, bound[slot], side, left, at, match)
                        return
        choice = next((goal for goal in left if isinstance(goal, Choice)), None)
        if not left:
            yield match
        elif choice is not None:  # some of its alternatives may be tests alone
            yield from self._choose(choice, left, match)
        elif all(isinstance(goal, Test) for goal in left):
            # What only another alternative would have bound counts as omitted.
            tests = [goal for goal in left if isinstance(goal, Test)]
            coming = bound.keys() | {slot for test in tests for slot in test.gives}
            if absent := {slot for test in tests for slot in test.needs} - coming:
                bound.update(dict.fromkeys(absent))
                yield from self._solve(left, match)

    def _tested(self, goals: Sequence[Goal], match: Match) -> list[Goal] | None:
        """Run the tests that can run. Return the other goals, or None if one objects."""
        left: list[Goal] = []
        again = False
        for goal in goals:
            if not (isinstance(goal, Test) and match.values.keys() >= goal.needs):
                left.append(goal)
            elif (objection := goal.objection(match)) is not None:
                self._miss(match, objection.__str__)
                return None
            elif goal.gives:
                again = True
        return self._tested(left, match) if again else left

    def _choose(self, choice: Choice, goals: list[Goal], match: Match) -> Iterator[Match]:
        at = goals.index(choice)
        for alternative in choice.alternatives:
            yield from self._solve([*goals[:at], *alternative, *goals[at + 1 :]], match.copy())

    def _reach(
        self, goal: Goal, value: Tensor, upward: int, goals: list[Goal], at: int, match: Match
    ) -> Iterator[Match]:
        before, after = goals[:at], goals[at + 1 :]
        if isinstance(goal, Choice):
            yield from self._choose(goal, goals, match)
        elif isinstance(goal, Same):
            if all(match.values.setdefault(s, value) is value for s in (goal.made, goal.source)):
                yield from self._solve([*before, *after], match)
        elif isinstance(goal, PatternNode):
            near = list(value.writers if upward else value.readers)
            fitting = [node for node in near if goal.accepts(node)]
            if not fitting:
                self._miss(match, lambda: _absence(goal, value, near, bool(upward)))
            for node in fitting:
                yield from self._take(goal, node, [*before, *after], match)

    def _take(
        self, wanted: PatternNode, node: Node, goals: Sequence[Goal], match: Match
    ) -> Iterator[Match]:
        for other, taken in match.nodes.items():
            if taken is node and not (other.shared and wanted.shared):
                return
        if not wanted.accepts(node):
            return
        if not self.may_take(node):
            self._miss(match, lambda: f"{quoted(node.label)} is excluded, or in another graph")
            return
        for inputs in (node.inputs[:], node.inputs[::-1])[: 1 + wanted.commutes]:
            grown = match.copy()
            grown.nodes[wanted] = node
            grown.values[wanted] = node
            fault = _bind(grown, wanted, wanted.inputs, inputs, "input")
            fault = fault or _bind(grown, wanted, wanted.outputs, node.outputs, "output")
            if fault is None:
                yield from self._solve(goals, grown)
            elif self.on_miss:
                self.on_miss(grown, f"{quoted(node.label)} {fault()}")


def _choosing(goals: Sequence[Goal], wanted: PatternNode) -> list[Goal]:
    """Return the other goals, with each choice that leads to `wanted` made."""
    chosen: list[Goal] = []
    for goal in goals:
        ways = goal.alternatives if isinstance(goal, Choice) else []
        way = next((way for way in ways if wanted in flattened(way)), None)
        if way is not None:
            chosen += _choosing(way, wanted)
        elif goal is not wanted:
            chosen.append(goal)
    return chosen


def _absence(wanted: PatternNode, value: Tensor, near: list[Node], upward: bool) -> str:
    name, operator = quoted(value.name), clip(wanted.operator)
    if not upward:
        return f"no {operator} reads {name}"
    return f"{name} comes from {clip(near[0].op) if near else 'no node'}, not from {operator}"


def _bind(
    match: Match, wanted: PatternNode, slots: list[Slot], tensors: list[Tensor], role: str
) -> Callable[[], str] | None:
    """Return None, or what words the fault. Omitted ones at the end are the same as none."""
    if any(tensor.name for tensor in tensors[len(slots) :]):
        return lambda: f"has more than {plural(len(slots), role)}"
    for index, slot in enumerate(slots):
        tensor = tensors[index] if index < len(tensors) and tensors[index].name else None
        if tensor is None and slot is not None and slot not in wanted.optional:
            return f"has no {role} {index}".__str__
        expected = None if slot is None else match.values.setdefault(slot, tensor)
        if expected is not tensor:
            return lambda: f"has {_named(tensor)} where the pattern wants {_named(expected)}"
    return None


def _named(tensor: object) -> str:
    return quoted(tensor.name) if isinstance(tensor, Tensor) else "nothing"
