"""Repairing a model for its inputs' new sizes, confirming that, and saying what was done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress

from textir.analysis.calls import Calls
from textir.analysis.sizes.facts import Facts
from textir.analysis.sizes.given import NOT_KNOWN
from textir.analysis.sizes.reading import name_of, read_size
from textir.diagnostics import Reporter, note, warning
from textir.errors import Error, clip, first_few, listing, plural, quoted
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import transaction
from textir.ir.value_type import Shape, is_size
from textir.passes.following.changes import BATCH_NAME, ChangedDim, InputChange
from textir.passes.following.choices import Rulings
from textir.passes.following.search import Doubtful, RepairSearch
from textir.passes.following.tracking import Tracker
from textir.passes.following.trials import Trials, random_node
from textir.passes.following.walking import Walker
from textir.sampling.given import Feed

#: Gives the inputs new shapes, or with None all that the user asked for, and infers the rest.
Restate = Callable[[Mapping[Tensor, Shape] | None], None]
_MOST_WARNINGS = 5


class Unrunnable(Error):
    """The model does not run as it is, so nothing can be confirmed."""


def stale_nodes(graph: Graph, dims: list[ChangedDim]) -> tuple[dict[Node, str], Error | None]:
    """Return what `follow` would repair, with what each holds, and what mixes rows."""
    with suppress(Error, *NOT_KNOWN), transaction() as edit:  # nothing has shown it to be valid
        if not Calls.of(graph).excess:
            walker = RepairSearch(graph, _change(graph, dims, {}), Rulings()).run(None).walker
            edit.roll_back()
            return walker.builder.repairs, walker.mixing
    return {}, None


def _change(graph: Graph, dims: list[ChangedDim], sample: Feed) -> InputChange:
    return InputChange(true_inputs(graph), dims, Facts(graph, graph).signature, sample)


def follow(
    graph: Graph,
    dims: list[ChangedDim],
    rulings: Rulings,
    restate: Restate,
    report: Reporter,
) -> None:
    """Repair a model for its inputs' new sizes, and confirm that by running it, or raise."""
    said: list[str] = []

    def confirm(walker: Walker) -> None:
        free = {tensor: list(tensor.shape or ()) for tensor in walker.tracker.change.shapes}
        by_name = {tensor.name: shape for tensor, shape in free.items()}
        for dim in dims:
            for name, axis in dim.axes:
                by_name[name][axis] = dim.name
        with transaction() as edit:
            restate({tensor: tuple(shape) for tensor, shape in free.items()})
            said[:] = trials.confirm(graph, walker.tracker, walker.suspect is not None)
            edit.roll_back()
        if walker.mixing:
            raise walker.mixing

    with ExitStack() as stack:
        try:
            if excess := Calls.of(graph).excess:
                raise Error(excess)
            trials = Trials(graph, dims, stack)
        except Error as reason:
            raise Unrunnable(str(reason)) from None
        random = random_node(graph)
        walker, error, _ = RepairSearch(graph, _change(graph, dims, trials.sample), rulings).run(
            confirm
        )
    if error:
        raise Error(f"{refusal(dims)}: {error}{'' if isinstance(error, Doubtful) else _hint(dims)}")
    rulings.refuse_unused()
    stated = {tensor: tensor.shape for tensor in graph.outputs}
    restate(None)
    _name_outputs(graph, stated, walker.tracker, report)
    counts = Counter(node.op for node in walker.builder.repairs)
    kinds = ", ".join(f"{count:,} {clip(op)}" for op, count in counts.most_common())
    repaired = f"repaired {plural(counts.total(), 'node')}: {kinds}"
    if walker.tracker.change.lengths:
        said.append("a size that was folded into other numbers, as in 0.3 * W, is not found")
    for line in [repaired if counts else "nothing needed a repair", *said]:
        report(note(line))
    if random:
        report(warning(f"the values are unchecked, since {quoted(random.label)} is random"))
    for line in _cautions(graph, walker.tracker):
        report(warning(line))
    for line in first_few(list(dict.fromkeys(walker.builder.warnings)), _MOST_WARNINGS):
        report(warning(line))


def _cautions(graph: Graph, tracker: Tracker) -> Iterator[str]:
    """Yield the dims that are tied to others, and the pictures that have not followed."""
    change = tracker.change
    for variable, size in change.tied.items():
        if read_size(name := name_of(variable)) != size:
            yield f"{clip(name)} must be {tracker.pinned(size)}"
    olds = {dim.old for dim in change.lengths}
    for tensor in graph.outputs:
        if len(dims := tracker.dims(tensor)[2:]) == 2 and set(dims) == olds and 1 not in olds:
            yield f"the output {quoted(tensor.name)} stays at the old size, {dims[0]} x {dims[1]}"


def refusal(dims: Collection[ChangedDim]) -> str:
    if all(dim.pinned is None for dim in dims):
        return f"cannot free {listing(dim.name for dim in dims)}"
    # The user has not seen the names that these dims get.
    new = ["any size" if dim.pinned is None else dim.pinned for dim in dims]
    changes = [f"{quoted(d.name)} from {d.old} to {n}" for d, n in zip(dims, new, strict=True)]
    return f"cannot change {', '.join(first_few(changes, _MOST_WARNINGS))}"


def _hint(dims: list[ChangedDim]) -> str:
    """A first dim is taken for the batch, which may be the whole trouble."""
    guessed = [d.name for d in dims if d.is_batch and not BATCH_NAME.fullmatch(d.name)]
    hints = [f"; if it is no batch, give --length {clip(name)}" for name in guessed]
    return "".join(hints) + "; --no-follow only declares the sizes"


def _name_outputs(
    graph: Graph, stated: Mapping[Tensor, Shape | None], tracker: Tracker, report: Reporter
) -> None:
    """Fill in the outputs' dims that inference has lost track of, and the passes have not."""
    inputs = {tensor.name: tensor.shape for tensor in true_inputs(graph)}
    given = {d.variable: inputs[name][axis] for d in tracker.change.dims for name, axis in d.axes}
    for tensor, old in stated.items():
        dims, rows = tracker.dims(tensor), tracker.rows(tensor)
        if isinstance(tensor, Variable) and old and len(old) == len(dims) == len(tensor.shape):
            found = [
                b if is_size(a) and a == b else given.get(b) for a, b in zip(old, dims, strict=True)
            ]
            tensor.shape = [b if a is None else a for a, b in zip(tensor.shape, found, strict=True)]
        if tracker.hides_batch(tensor):
            where = f"has the rows of the batch within its axis {rows[0][0]}"
            report(warning(f"the output {quoted(tensor.name)} {where}, and its first dim stays 1"))
        if tracker.change.batch and tracker.after.static_shape(tensor) is not None:
            report(
                warning(f"the output {quoted(tensor.name)} has no row for each row of the batch")
            )
        elif tracker.constant(tensor) is not None:
            report(warning(f"the output {quoted(tensor.name)} is a constant, and stays as it was"))
