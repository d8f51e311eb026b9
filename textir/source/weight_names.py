"""The names of the table: a layer's weights are named for its label."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from itertools import chain, count

from textir.analysis.keyed import grouped
from textir.analysis.layers.paths import MAX_DEPTH
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.node import Node
from textir.layered import naming
from textir.layered.runs import Run
from textir.source.layout import is_path, spell_path
from textir.source.parts import StoredUse
from textir.source.plan import SourcePlan
from textir.source.stored_values import NoSugar

SELF = "self."
#: A weight that passes through these is named for the node that reads their result.
_PREPARING = {"DequantizeLinear": ("", "_scale", "_zero_point"), "Transpose": ("",), "Cast": ("",)}
_ROLES = {"Div": "divisor", "Sub": "offset", "Pow": "exponent"}


def _identity(use: StoredUse) -> Hashable:
    return use.data.content_key() if use.holder is None else id(use.holder)


def _steps(name: str) -> str:
    """Return a name as steps that need no quotes."""
    return ".".join(re.findall(r"\w+", name, re.ASCII)) or "weight"


class WeightNames:
    """Gives each use its `name`, and lists the table's lines. `taken` are the names of values."""

    def __init__(self, plan: SourcePlan, taken: Collection[str]) -> None:
        self._plan, self._taken = plan, taken
        self._claims: dict[str, Hashable] = {}
        self._numbers: dict[str, Iterator[int]] = {}
        self._functions = {root.key: root for root in plan.roots if isinstance(root, Function)}
        self._first_name: dict[Hashable, str] = {}
        self._full: dict[StoredUse, str] = {}
        self._by_path = {
            ".".join(layer.plain): layer
            for layer in (plan.layers.root.walk() if plan.layers else ())
        }
        #: The labels of each call and of those around it, with a dot after each.
        self.prefixes: dict[Run, str] = {}
        for tree in plan.trees.values():
            self._note_prefixes(tree, "")
        shared = []
        for runs in grouped(plan.runs(), lambda run: run.likeness).values():
            for column in zip(*map(plan.weights_of, runs), strict=True):
                if not self._is_shared(column, runs):
                    self._own(column, runs)
                else:
                    shared.append(column)
        for first, *others in shared:
            self._by_full_name(first)
            for use in others:
                use.name, self._full[use] = first.name, self._full[first]
        for use in [use for use in self._uses() if use not in self._full]:
            self._by_full_name(use)

    def _note_prefixes(self, run: Run, prefix: str) -> None:
        self.prefixes[run] = prefix
        for inner in run.body:
            if isinstance(inner, Run):
                label = self._plan.label(inner, run)
                self._note_prefixes(inner, f"{prefix}{label}." if label else prefix)

    def _is_shared(self, column: tuple[StoredUse, ...], runs: list[Run]) -> bool:
        if len(set(map(_identity, column))) > 1:
            return False
        if column[0].name:
            return not column[0].name.startswith(SELF)
        if any(self._own_name(use, run) for use, run in zip(column, runs, strict=True)):
            return False
        is_named = column[0].holder is not None and naming.is_chosen(column[0].holder.name)
        return len({self.prefixes[run] for run in runs}) > 1 or (
            is_named and self._is_common(column[0])
        )

    def _is_common(self, use: StoredUse) -> bool:
        return use.holder is not None and sum(r in self._plan.shown for r in use.holder.readers) > 1

    def _own(self, column: tuple[StoredUse, ...], runs: list[Run]) -> None:
        """Name one place of a function, by what most of its layers call that weight."""
        pairs = list(zip(column, runs, strict=True))
        votes = Counter(self._own_name(use, run) for use, run in pairs)
        votes.pop("", None)
        wanted = _steps(votes.most_common(1)[0][0] if votes else self._by_role(*pairs[0]))
        if len({(self.prefixes[r], _identity(u)) for u, r in pairs}) > len(
            {self.prefixes[r] for r in runs}
        ):
            raise NoSugar
        for name in chain([wanted], self._numbered(wanted, self.prefixes[runs[0]])):
            if all(self._is_free(self.prefixes[run] + name, use) for use, run in pairs):
                for use, run in pairs:
                    self._claim(self.prefixes[run] + name, use)
                    use.name = SELF + name
                return

    def _own_name(self, use: StoredUse, run: Run) -> str:
        """Return what follows a layer's path in the name that a parameter has."""
        if use.name.startswith(SELF):
            return use.name.removeprefix(SELF)
        name = f".{use.holder.name}" if use.holder and naming.is_chosen(use.holder.name) else ""
        _, found, rest = name.partition(f".{self.prefixes[run]}")
        return rest if found and not rest.endswith("shape") else ""

    def _by_role(self, use: StoredUse, run: Run) -> str:
        reader, role = self._role(use)
        layer = self._plan.layer_of[reader] if reader else run.layer
        return ".".join([*filter(None, naming.steps_below(layer, run.layer)), role])

    def _role(self, use: StoredUse) -> tuple[Node | None, str]:
        reader, slot, suffix = use.reader, use.slot, ""
        if reader is None or isinstance(slot, str):
            return reader, str(slot) if reader else "value"
        suffixes = _PREPARING.get(reader.op, ())
        if slot < len(suffixes) and not self._plan.flowing(reader) and reader.outputs:
            result = reader.outputs[0]
            if later := next((r for r in result.readers if r in self._plan.shown), None):
                suffix, reader = suffixes[slot], later
                slot = next(at for at, tensor in enumerate(later.inputs) if tensor is result)
        return reader, self._role_at(reader, slot) + suffix

    def _role_at(self, reader: Node, slot: int) -> str:
        """What is handed to a function of the model's is named for its reader there."""
        plan, steps = self._plan, list[str]()
        for _ in range(MAX_DEPTH):
            function = self._functions.get(reader.callee)
            given = function.inputs[slot : slot + 1] if function else []
            inner = next((r for t in given for r in t.readers if r in plan.shown), None)
            if function is None or inner is None:
                break
            steps += naming.steps_below(plan.layer_of[inner], plan.trees[function].layer)
            reader, slot = inner, next(at for at, t in enumerate(inner.inputs) if t is given[0])
        role = naming.role_of(reader, slot) or _ROLES.get(reader.op, "constant")
        return _steps(".".join([*steps, role]))

    def _by_full_name(self, use: StoredUse) -> None:
        holder, known = use.holder, self._first_name.get(_identity(use))
        wanted = use.name.removeprefix(SELF) if not use.name.startswith(SELF) else ""
        if not (wanted or known) and holder is not None and naming.is_chosen(holder.name):
            wanted = naming.weight_name(holder, (), self._by_path)
        elif not (wanted or known):
            reader, role = self._role(use)
            is_placed = (
                reader
                and reader.graph
                and not isinstance(self._plan.root_of[reader.graph], Function)
            )
            path = naming.short_path(self._plan.layer_of[reader]) if reader and is_placed else ""
            if reader and not path and isinstance(use.slot, int):
                role = f"{naming.operator_word(reader)}_{role}"
            wanted = f"{_steps(path)}.{role}" if path else role
        if use.holder is None and not is_path(wanted):  # an attribute takes no quoted name
            wanted = f"list.{_steps(wanted)}"
        name = wanted or known or ""
        if not self._is_free(name, use):
            name = next(n for n in self._numbered(name) if self._is_free(n, use))
        self._claim(name, use)
        use.name = spell_path(name)

    def _numbered(self, wanted: str, prefix: str = "") -> Iterator[str]:
        """No number is tried twice."""
        numbers = self._numbers.setdefault(prefix + wanted, count(2))
        return (f"{wanted}_{number}" for number in numbers)

    def _is_free(self, name: str, use: StoredUse) -> bool:
        if not name.isprintable():
            raise NoSugar
        return name not in self._taken and self._claims.get(name, _identity(use)) == _identity(use)

    def _claim(self, name: str, use: StoredUse) -> None:
        self._claims[name], self._full[use] = _identity(use), name
        self._first_name.setdefault(_identity(use), name)

    def _uses(self) -> Iterator[StoredUse]:
        """Yield every use of a weight, in running order."""
        plan = self._plan
        for root in plan.roots:
            for node in plan.trees[root].nodes():
                pieces = plan.pieces(node)
                yield from (p for p in pieces if isinstance(p, StoredUse) and not p.literal)
            returned = filter(None, map(plan.returned.get, root.outputs))
            yield from (use for use in returned if not use.literal)

    def lines(self) -> Iterator[tuple[str, TensorData | str, bool]]:
        """Yield each name with its values or an earlier name, and whether it is an attribute."""
        first: dict[Hashable, str] = {}
        listed = set()
        for use in self._uses():
            if (name := self._full[use]) not in listed:
                listed.add(name)
                earlier = first.setdefault(_identity(use), name)
                yield name, use.data if earlier == name else earlier, _is_list(use)
        stored = self._plan.stored
        for tensor, holder in stored.holder.items():
            is_unseen = not (tensor.readers or tensor in self._plan.returned)
            if tensor is holder and id(tensor) not in first:
                if is_unseen or not stored.is_literal(tensor):
                    use = StoredUse(stored.data[tensor], tensor, None, 0)
                    use.name = "" if naming.is_chosen(tensor.name) else "unused"
                    self._by_full_name(use)
                    yield self._full[use], use.data, False

    def holders(self) -> dict[str, StoredUse]:
        """Return a use of each name of the table."""
        return {name: use for use, name in self._full.items()}


def _is_list(use: StoredUse) -> bool:
    return use.reader is not None and isinstance(use.reader.attrs.get(str(use.slot)), list)
