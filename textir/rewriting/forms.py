"""One form of a rule, compiled: a pattern, conditions and a replacement."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from textir.errors import Error, listing, quoted
from textir.grammar.document import Document
from textir.grammar.reading.rule_syntax import Expression, RuleBlock, Where
from textir.operators.schemas import newest_opset
from textir.rewriting.compiling import Compiler, Named
from textir.rewriting.expressions import OPSET, Formula
from textir.rewriting.matching import (
    Choice,
    Goal,
    PatternNode,
    Same,
    Slot,
    check_connected,
    flattened,
    slots_of,
)
from textir.rewriting.replacement import Replacement
from textir.rewriting.values import Evaluation, RuleScope


class Form:
    """Raises a Mistake or an Error if it can never work. It holds nothing of any model."""

    def __init__(
        self,
        pattern: tuple[RuleBlock, Document],
        replacement: tuple[RuleBlock, Document],
        named: Named,
        reads_model: bool = False,
    ) -> None:
        compiler, (block, document) = Compiler(named), pattern
        # Conditions on the opset alone are kept apart, to tell what a newer one would allow.
        self._on_opset: list[Formula] = []
        statements = []
        for statement in block.statements:
            if isinstance(statement, Where):
                statement = Where([c for c in statement.conditions if not self._keep(c, document)])
            statements.append(statement)
        self.goals, self.slots = compiler.compile(statements, document)
        self.stated, self.uses = compiler.stated, compiler.uses
        self.nodes = [goal for goal in flattened(self.goals) if isinstance(goal, PatternNode)]
        if not self.nodes:
            raise Error("a pattern needs a node that is no Constant")
        check_connected(self.goals)
        self.replacement = Replacement(*replacement, self.slots, reads_model)
        self.needs_facts = compiler.needs_facts or self.replacement.computes
        self.results = self._results()
        self.roots = _makers(_last_made(self.results.values(), self.goals), self.goals)
        self.reach = _most_nodes(self.goals)

    def _keep(self, condition: Expression, document: Document) -> bool:
        names = {part.value for part in condition.walk() if part.kind in ("name", "optional")}
        if names == {OPSET}:
            self._on_opset.append(Formula.checked(condition, {}, document.text))
        return names == {OPSET}

    def _results(self) -> dict[str, Slot]:
        """Return the pattern's values that the replacement makes anew."""
        ends = Choice([self.goals])
        made = {name: slot for name, slot in self.slots.items() if slot in ends.made}
        results = {name: made[name] for name in self.replacement.made if name in made}
        if not results:
            last = (name for name, slot in made.items() if slot not in ends.read)
            raise Error(f"the replacement must make {listing(last)}")
        surely_gone = {
            slot
            for goal in self.goals
            if isinstance(goal, PatternNode) and not goal.shared
            for slot in goal.outputs
        }
        for tensor in self.replacement.read:
            if self.slots.get(tensor.name, self) in surely_gone:
                raise Error(
                    f"the replacement reads {quoted(tensor.name)}, which the rewrite removes"
                )
        # A name that is an inner value on both sides means two different things.
        outer = {
            name: slot
            for name, slot in results.items()
            if not (slot in ends.read and self.replacement.made[name].readers)
        }
        return outer or results

    def opset_objection(self, scene: RuleScope, opset: int) -> str | None:
        objections = (formula.objection({}, Evaluation(scene), opset) for formula in self._on_opset)
        return next(filter(None, objections), None)

    def oldest_opset(self) -> int:
        """Return the first opset that has the replacement's operators."""
        opsets = range(1, newest_opset() + 1)
        return next((opset for opset in opsets if self.replacement.is_available(opset)), 1)

    def first_opset(self, scene: RuleScope) -> int | None:
        """Return the oldest opset, from the model's on, at which this form can be used."""
        for opset in range(scene.facts.opset, max(scene.facts.opset, newest_opset()) + 1):
            if self.replacement.is_available(opset) and not self.opset_objection(scene, opset):
                return opset
        return None


def _last_made(results: Collection[Slot], goals: list[Goal]) -> Slot:
    """The search starts at the result that the pattern makes last."""
    return next(
        slot
        for goal in reversed(list(flattened(goals)))
        for slot in slots_of(goal)[1]
        if slot in results
    )


def _makers(slot: Slot, goals: list[Goal]) -> list[PatternNode]:
    """Return the nodes that may make a value, in order of preference."""
    found, names = [], [slot]
    for name in names:
        for goal in flattened(goals):
            if isinstance(goal, PatternNode) and name in goal.outputs:
                found.append(goal)
            elif isinstance(goal, Same) and goal.made == name and goal.source not in names:
                names.append(goal.source)
    return found


def _most_nodes(goals: Iterable[Goal]) -> int:
    return sum(
        max(map(_most_nodes, goal.alternatives))
        if isinstance(goal, Choice)
        else isinstance(goal, PatternNode)
        for goal in goals
    )
