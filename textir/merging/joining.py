"""Joining two edits item by item. It finds the conflicts in which both touch the same thing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from textir.analysis.describe import describe_type
from textir.analysis.numbering import attribute_key
from textir.errors import Error, clip, quoted
from textir.ir.contents import opset_versions
from textir.ir.graph import Graph
from textir.ir.value_type import Dim, ValueType, is_size
from textir.merging.conflict import Conflict
from textir.merging.edit import Edit
from textir.merging.forests import Arrays, joined_trees, tree_arrays
from textir.merging.picking import clash, pick
from textir.merging.version import ENDS, INPUT, MAIN, OUTPUT, Computation, Key, Version
from textir.operators.learned import is_ensemble

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
_ABSENT = object()
#: A larger weight has a file of its own beside a text, which may have gone with it.
_REVIVABLE_COUNT = 32


def merged_order(base: Sequence[H], ours: Sequence[H], theirs: Sequence[H]) -> list[H]:
    """Return all of ours and theirs. What only one has stays after what it follows there."""
    kept = set(base) & set(ours)
    if [item for item in ours if item in kept] == [item for item in base if item in kept]:
        shared = kept & set(theirs)
        if [item for item in theirs if item in shared] != [i for i in base if i in shared]:
            ours, theirs = theirs, ours
    present, old = set(ours), set(base)
    after: dict[Hashable, list[H]] = {}
    previous: Hashable = _ABSENT
    for item in theirs:
        if item in present:
            previous = item
        else:
            after.setdefault(previous, []).append(item)
    result: list[H] = []
    waiting = after.get(_ABSENT, [])
    for item in ours:
        if item in old:  # our additions in the same place come first
            result += waiting
            waiting = []
        result.append(item)
        waiting = waiting + after[item] if item in after else waiting
    return result + waiting


def _joined_type(*types: ValueType | None) -> ValueType | None:
    """Join three types size by size, or return None. The names of sizes never conflict."""
    base, ours, theirs = types
    if not (ours and theirs) or ours.kind != theirs.kind or None in (ours.shape, theirs.shape):
        return None
    base = base or ours._replace(elem_type=0, shape=(None,) * len(ours.shape or ()))
    shapes = [known.shape or () for known in (base, ours, theirs)]
    elements = base.elem_type, ours.elem_type, theirs.elem_type
    if len(set(map(len, shapes))) > 1 or clash(*elements):
        return None
    sizes = list(zip(*shapes, strict=True))
    if any(clash(*dims) and (is_size(dims[1]) or is_size(dims[2])) for dims in sizes):
        return None
    return ours.changed(pick(*elements), tuple(pick(*dims) for dims in sizes), ours.kind)


def _is_shuffled(old: tuple[Key, ...], new: tuple[Key, ...]) -> bool:
    return any(now != was and now in old for was, now in zip(old, new, strict=False))


class Joined:
    """The steps of the merged model, and the side that each of its weights comes from."""

    def __init__(self, ours: Edit, theirs: Edit) -> None:
        self.base, self.ours, self.theirs = ours.base, ours.side, theirs.side
        self.versions = self.base, self.ours, self.theirs
        self.edits = ours, theirs
        self.conflicts: list[Conflict] = []
        self.steps: dict[Key, Computation] = {}
        self.weights: dict[Key, Version] = {}
        #: Of the ensembles whose trees both sides changed.
        self.trees: dict[Key, Arrays] = {}
        for key in self.base.steps | self.ours.steps | self.theirs.steps:
            if step := self._step(key):
                self.steps[key] = step
        for key in self.base.weights | self.ours.weights | self.theirs.weights:
            self._weight(key)
        self._follow_size_names(self.ours)
        self._follow_size_names(self.theirs)
        self._check_definitions()
        self._check_ends()
        self._check_opsets()

    def holder(self, key: Key) -> Version:
        """Return a version that has an item: ours, if it can be."""
        return next(v for v in (self.ours, self.theirs, self.base) if key in v.items)

    def each(self, key: Key, field: Callable[[Any], T]) -> list[T]:
        """Return a field in the base, ours and theirs; thrice the same, if one lacks the item."""
        base, ours, theirs = (version.items.get(key) for version in self.versions)
        if base is None or ours is None or theirs is None:
            return [field(self.holder(key).items[key])] * 3
        return [field(base), field(ours), field(theirs)]

    def pick(self, key: Key, field: Callable[[Any], T]) -> T:
        return pick(*self.each(key, field))

    def order(self, key: Key, listed: Callable[[Version, Any], Iterable[H]]) -> list[H]:
        """Join a list that an item has in each version."""
        lists = ([*listed(v, v.items[key])] if key in v.items else [] for v in self.versions)
        return merged_order(*lists)

    def _conflict(self, reason: str, *keys: Key) -> None:
        self.conflicts.append(Conflict(reason, keys))

    def _sides(self, is_ours_first: bool) -> tuple[str, str]:
        return ("ours", "theirs") if is_ours_first else ("theirs", "ours")

    def _step(self, key: Key) -> Computation | None:
        base, ours, theirs = (version.steps.get(key) for version in self.versions)
        if not clash(base, ours, theirs):
            return pick(base, ours, theirs)
        what = (self.base if base else self.ours).describe(key)
        if ours is None or theirs is None:
            remover, changer = self._sides(ours is None)
            self._conflict(f"{remover} removed {what}, and {changer} changed it", key)
            return ours or theirs
        old = base or Computation(ours.home, ours.op, {}, (), ())
        both = f"both sides {'changed' if base else 'added'}"
        if ours.op != theirs.op:
            if clash(old.op, ours.op, theirs.op):
                self._conflict(f"both sides replaced {what}, in different ways", key)
                return ours
            kept = ours if ours.op == old.op else theirs
            # Operands may have been swapped since it made no difference to the old operator.
            is_swapped = ours.inputs != theirs.inputs and _is_shuffled(old.inputs, kept.inputs)
            if kept.attrs != old.attrs or is_swapped:
                changer, replacer = self._sides(ours.op == old.op)
                self._conflict(f"{replacer} replaced {what}, and {changer} changed it", key)
                return ours
        arrays = self._join_trees(key, f"{both} {what}") if base and ours.is_node else set()
        attrs = {name: attribute_key(name, v) for name, v in self.trees.get(key, {}).items()}
        for name in (name for name in old.attrs | ours.attrs | theirs.attrs if name not in arrays):
            values = [step.attrs.get(name, _ABSENT) for step in (old, ours, theirs)]
            if clash(*values):
                values[1] = self._attribute(key, name, values, f"{both} {what}")
            if (value := pick(*values)) is not _ABSENT:
                attrs[name] = value
        ports = [
            self._slots(key, f"{both} {what}, in {role}", slots)
            for role, *slots in (
                ("what it reads", old.inputs, ours.inputs, theirs.inputs),
                ("its results", old.outputs, ours.outputs, theirs.outputs),
            )
        ]
        return Computation(ours.home, pick(old.op, ours.op, theirs.op), attrs, *ports)

    def _join_trees(self, key: Key, both: str) -> set[str]:
        """Return the attributes that this has settled."""
        nodes = [version.items[key] for version in self.versions]
        names = {name for node in nodes if is_ensemble(node) for name in tree_arrays(node)}
        if not clash(*([v.steps[key].attrs.get(name) for name in names] for v in self.versions)):
            return set()
        try:
            self.trees[key] = joined_trees(*nodes)
        except Error as error:
            self._conflict(f"{both}, in {error}", key)
        return names

    def _attribute(self, key: Key, name: str, values: list[Any], both: str) -> Any:
        step, shown = self.ours.steps[key], ""
        if step.op in (INPUT, OUTPUT):
            old, *new = (None if value is _ABSENT else value for value in values)
            if name == "type" and (joined := _joined_type(old, *new)):
                return joined
            shown = " or ".join(map(describe_type if name == "type" else quoted, new))  # type: ignore[arg-type]
        else:
            given = [side.items[key].attrs.get(name) for side in (self.ours, self.theirs)]
            if all(isinstance(value, int | float | str | list | None) for value in given):
                shown = " or ".join(
                    clip(f"{v:g}" if type(v) is float else repr(v), 40) for v in given
                )
        self._conflict(f"{both}, in its {clip(name)}{': ' * bool(shown)}{shown}", key)
        return values[1]

    def _slots(self, key: Key, reason: str, lists: list[tuple[Key, ...]]) -> tuple[Key, ...]:
        if not clash(*lists):
            return pick(*lists)
        if len(set(map(len, lists))) == 1:
            slots = list(zip(*lists, strict=True))
            # After a swap, a slot's number no longer says which operand was meant.
            is_shuffled = any(_is_shuffled(lists[0], new) for new in lists[1:])
            if not is_shuffled and not any(clash(*slot) for slot in slots):
                return tuple(pick(*slot) for slot in slots)
        self._conflict(reason, key)
        return lists[1]

    def _weight(self, key: Key) -> None:
        base, ours, theirs = (version.content(key) for version in self.versions)
        if clash(base, ours, theirs):
            what = self.holder(key).describe(key)
            if ours is None or theirs is None:
                remover, changer = self._sides(ours is None)
                lacking = self.theirs if ours else self.ours
                gone = "replaced" if key in lacking.items else "removed"
                self._conflict(f"{remover} {gone} {what}, and {changer} changed it", key)
            else:
                self._conflict(f"both sides changed the values of {what}", key)
            self.weights[key] = self.ours if ours else self.theirs
        elif (content := pick(base, ours, theirs)) is not None:
            is_ours = ours == content
            if base == ours == theirs:  # then it goes by who changed how it is stored
                storage = [_storage(version, key) for version in self.versions]
                is_ours = pick(*storage) == storage[1]
            self.weights[key] = self.ours if is_ours else self.theirs

    def _follow_size_names(self, side: Version) -> None:
        """A new input or output shares its sizes with the old ones, under their new names."""
        ends = {k: s for k, s in side.steps.items() if s.op in (INPUT, OUTPUT) and k in self.steps}
        heirs: dict[Dim, set[Dim]] = {}
        for key in ends.keys() & self.base.steps.keys():
            old, new = (_shape(step) for step in (ends[key], self.steps[key]))
            for was, now in zip(old, new, strict=True) if len(old) == len(new) else ():
                heirs.setdefault(was, set()).add(now)
        renamed: dict[Dim, Dim] = {
            was: now
            for was, (now, *others) in heirs.items()
            if isinstance(was, str) and isinstance(now, str) and was != now and not others
        }
        for key in ends.keys() - self.base.steps.keys():
            step = self.steps[key]
            if not renamed.keys().isdisjoint(_shape(step)):
                stated = step.attrs["type"].with_shape(renamed.get(d, d) for d in _shape(step))
                self.steps[key] = step._replace(attrs=step.attrs | {"type": stated})

    def _check_definitions(self) -> None:
        """Each value that is read must be defined once, and each graph that is used be there."""
        makers: dict[Key, Key] = {}
        for key, step in self.steps.items():
            for value in set(step.outputs) - {None}:
                if value in makers or (value in self.weights and step.is_node):
                    what = self.holder(value).describe(value)
                    self._conflict(f"both sides compute {what} in a new way", key, value)
                makers[value] = key
        for key, step in self.steps.items():
            needed = [v for v in step.inputs if v not in makers and v not in self.weights]
            graphs = (graph for graph in (step.home, step.op) if type(graph) is int and graph)
            needed += [graph for graph in graphs if (ENDS, graph) not in self.steps]
            for missing in needed:
                if missing is not None and not self._revive(missing):
                    self._lost(key, missing)

    def _revive(self, value: Key) -> bool:
        """A small constant that lost its readers on one side stays for those of the other."""
        sides = [side for side in (self.ours, self.theirs) if value in side.weights]
        if sides and sides[0].weights[value].count <= _REVIVABLE_COUNT:
            self.weights[value] = sides[0]
            return True
        # An undefined name is no news, and for the check to report.
        return not any(
            value in v.producers or value in v.weights or (ENDS, value) in v.steps
            for v in self.versions
        )

    def _lost(self, key: Key, missing: Key) -> None:
        is_ours = missing in self.ours.items and missing not in self.theirs.items
        user, remover = self._sides(is_ours)
        who = self.ours if is_ours and key in self.ours.steps else self.theirs
        who = who if key in who.steps else self.ours
        what = self.holder(missing).describe(missing)
        reason = f"in {user}, {who.describe(key)} needs {what}, which {remover} removed"
        self._conflict(reason, key, missing)

    def _check_ends(self) -> None:
        named: dict[str, tuple[Key, Key]] = {}
        for key, step in self.steps.items():
            if step.op in (INPUT, OUTPUT):
                name, value = step.attrs["name"], (*step.inputs, *step.outputs)[0]
                first, known = named.setdefault(name, (key, value))
                if known != value:
                    reason = f"the sides give the name {quoted(name)} to different"
                    self._conflict(f"{reason} inputs or outputs", key, first)

    def imports(self, root: Key) -> list[dict[str, int]]:
        """Return the opsets of a main graph or function in the base, ours and theirs."""
        graphs: Iterable[Graph | None] = (version.items.get(root) for version in self.versions)
        return [{} if graph is None else opset_versions(graph) for graph in graphs]

    def _check_opsets(self) -> None:
        for root in (MAIN, *self.ours.functions.values()):
            tables = self.imports(root)
            for domain in tables[1].keys() & tables[2].keys():
                base, ours, theirs = (table.get(domain) for table in tables)
                if clash(base, ours, theirs):
                    of = f" of {clip(domain)}" * bool(domain)
                    self._conflict(f"both sides changed the opset{of}: {ours} or {theirs}")


def _shape(end: Computation) -> tuple[Dim, ...]:
    stated: ValueType | None = end.attrs["type"]
    return stated.shape or () if stated else ()


def _storage(version: Version, key: Key) -> Hashable:
    data = version.weights[key]
    is_node = version.items[key].producer is not None
    return is_node, version.homes[key], data.external, data.typed, data.inline, data.extra
