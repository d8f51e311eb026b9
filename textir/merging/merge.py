"""Merging two edits of a model. The result is right, or there are conflicts that say why not."""

from __future__ import annotations

from dataclasses import dataclass, field

from textir.analysis.sizes.facts import gather_facts
from textir.checking.model import new_problems
from textir.diagnostics import Diagnostic
from textir.errors import Error
from textir.ir.graph import Graph
from textir.ir.order import CycleError
from textir.ir.tensor import Variable
from textir.ir.walk import bulk_allocation
from textir.merging.agreement import Agreement
from textir.merging.ambiguity import ambiguous_nodes
from textir.merging.building import MergeBuilder
from textir.merging.conflict import Conflict
from textir.merging.edit import Edit
from textir.merging.entangled import entanglements
from textir.merging.joining import Joined
from textir.merging.pairing import PairedSide, pair
from textir.merging.version import MAIN, Version
from textir.merging.version_proofs import WeightFinder
from textir.passes.opset import opset

_MISFIT = "the edits do not fit together"


@dataclass
class Merge:
    """The merged model, or else the conflicts."""

    joined: Joined
    conflicts: list[Conflict]
    graph: Graph | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def versions(self) -> tuple[Version, Version, Version]:
        """The base, ours and theirs."""
        return self.joined.versions


def _edit(base: Version, side: PairedSide, who: str) -> Edit:
    edit = Edit(base, Version(side.graph, side.keys, who))
    edit.ambiguous |= side.ambiguous
    return edit


def merge(base: Graph, ours: Graph, theirs: Graph) -> Merge:
    """The three models are left as they are."""
    return held_to_proofs(merge_by_structure(base, ours, theirs))


def held_to_proofs(result: Merge, find_weight: WeightFinder = lambda blob: blob) -> Merge:
    """Turn a clean result into a conflict if proofs say that it should compute something else."""
    if result.graph:
        agreement = Agreement(result.joined, find_weight)
        with bulk_allocation():
            result.conflicts = agreement.conflicts(result.graph)
        result.graph = None if result.conflicts else result.graph
        result.remarks += agreement.remarks
    return result


def merge_by_structure(base: Graph, ours: Graph, theirs: Graph) -> Merge:
    with bulk_allocation():
        result = _merge(base, ours, theirs)
        if any(conflict.kind == "opset" for conflict in result.conflicts):
            return _at_one_opset(base, ours, theirs) or result
    return result


def _at_one_opset(base: Graph, ours: Graph, theirs: Graph) -> Merge | None:
    """Convert what was written for the old opset, so that it keeps its meaning."""
    versions = {ours.opset, theirs.opset} - {base.opset}
    if len(versions) != 1:
        return None
    (version,) = versions
    # The base is no part of the result, and the other side is at that opset already.
    cautions: list[Diagnostic] = []
    try:
        sides = [opset(side.copy(), version, report=cautions.append) for side in (ours, theirs)]
        result = _merge(opset(base.copy(), version), *sides)
    except Error:
        return None
    who = "our" if ours.opset == base.opset else "their"
    result.remarks.append(f"converted {who} edits to opset {version}")
    result.remarks += [caution.message for caution in cautions]
    return result if result.graph else None


def _merge(base: Graph, ours: Graph, theirs: Graph) -> Merge:
    origin, mine, other = pair(base, ours, theirs)
    edits = _edit(origin, mine, "ours"), _edit(origin, other, "theirs")
    for edit, opposite in (edits, edits[::-1]):
        edit.ambiguous |= ambiguous_nodes(edit, opposite)
    joined = Joined(*edits)
    conflicts = [*joined.conflicts, *entanglements(*edits)]
    result = Merge(joined, _without_echoes(conflicts))
    if conflicts:
        return result
    try:
        built = MergeBuilder(joined)
    except CycleError as cycle:
        result.conflicts.append(Conflict(f"{_MISFIT}: {cycle}"))
        return result
    _restate_types(built, *edits)
    # Data files are not always at hand, and which tensors are in them is not in question.
    problems = [p for p in new_problems(built.graph, ours, theirs) if p.rule != "data"]
    result.conflicts += [Conflict(f"{_MISFIT}: {problem}") for problem in problems]
    if not problems:
        result.graph = built.graph
        result.remarks += [f"both sides changed {name}; ours is kept" for name in built.overruled]
    return result


def _without_echoes(conflicts: list[Conflict]) -> list[Conflict]:
    """Several rules may see one trouble, and the first says it best."""
    seen: set[object] = set()
    kept = []
    for conflict in conflicts:
        about = conflict.keys or (conflict.reason,)
        if conflict.kind or seen.isdisjoint(about):
            kept.append(conflict)
        seen.update(about)
    return kept


def _restate_types(built: MergeBuilder, ours: Edit, theirs: Edit) -> None:
    """Infer afresh the types that one side declared without knowing the other's sizes."""
    stale: list[Variable] = []
    for edit, other in ((ours, theirs), (theirs, ours)):
        declared = [
            tensor
            for key, tensor in built.values.items()
            if isinstance(tensor, Variable) and tensor.writers and tensor.value_type
            if key not in other.side.items or other.side.items[key].value_type is None
        ]
        if declared and edit and other.retyped:
            stale += declared
    if not stale:
        return
    before = {tensor: tensor.value_type for tensor in stale}
    for tensor in stale:
        tensor.value_type = None
    facts, ends = gather_facts(built.graph), set(built.graph.outputs)
    for tensor, old in before.items():
        found = facts.stated(tensor)
        is_known = found is not None and found.shape is not None
        tensor.value_type = found if is_known else old if tensor in ends else None


def computes_alike(first: Graph, second: Graph) -> bool:
    """Whether two models differ by names, order, notes and declared types at most."""
    origin, side, _ = pair(first, second, first)
    edit = _edit(origin, side, "")
    imports = Joined(edit, edit).imports
    roots = (MAIN, *origin.functions.values())
    return not edit and all(imports(root)[0] == imports(root)[1] for root in roots)
