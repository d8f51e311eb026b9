"""`renumber`: close the gaps in the numbers of a model's inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from textir.analysis.keyed import grouped
from textir.analysis.layers.caches import stem
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, listing, quoted, suggestion
from textir.ir.graph import Graph
from textir.ir.names import keep_scopes_apart, rename_values
from textir.ir.tensor import Tensor
from textir.ir.transaction import transaction
from textir.ir.walk import defined
from textir.numbered import selected, spell_numbers
from textir.passes.surfacing import branch_results

_NUMBER = re.compile("([0-9]{1,9})")


def renumber(graph: Graph, name: str, *more: str, report: Reporter = ignore) -> Graph:
    """Number some inputs and outputs from 0 on, in the order of their numbers.

    Those that shared a number still do.
    """
    ends = {tensor.name: tensor for tensor in (*graph.inputs, *graph.outputs)}
    chosen: dict[Tensor, None] = {}
    for pattern in (name, *more):
        if not (found := [ends[each] for each in selected(pattern, ends)]):
            raise Error(
                f"no input or output matches {quoted(pattern)}{suggestion(pattern, ends, 3)}"
            )
        if not (numbered := [tensor for tensor in found if _NUMBER.search(tensor.name)]):
            raise Error(f"there is no number in {listing(tensor.name for tensor in found)}")
        chosen |= dict.fromkeys(numbered)
    places = _places(chosen)
    old = sorted({_number(tensor, at) for tensor, at in places.items()})
    new = {number: place for place, number in enumerate(old)}
    names = {t: _renumbered(t, at, new[_number(t, at)]) for t, at in places.items()}
    others = {tensor.name for tensor in defined(graph) if tensor not in names}
    if clashes := [each for each in names.values() if each in others]:
        raise Error(f"the model has other values named {listing(clashes)}")
    # A branch often returns a value under the name of the model's output.
    for output in [tensor for tensor in graph.outputs if tensor in names]:
        names |= {t: names[output] for t in branch_results([output]) if t.name == output.name}
    with transaction():
        rename_values(graph, names)
        keep_scopes_apart(graph)
    if moved := [number for number in old if new[number] != number]:
        report(note(f"{spell_numbers(moved)} → {spell_numbers(map(new.__getitem__, moved))}"))
    return graph


def _places(ends: Iterable[Tensor]) -> dict[Tensor, int]:
    """Return which part of each name counts the members of its family."""
    places: dict[Tensor, int] = {}
    for family in grouped(ends, stem).values():
        columns = [*zip(*(_NUMBER.split(tensor.name) for tensor in family), strict=False)]
        varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
        places |= dict.fromkeys(family, varying[0] if varying else 1)
    return places


def _number(tensor: Tensor, at: int) -> int:
    return int(_NUMBER.split(tensor.name)[at])


def _renumbered(tensor: Tensor, at: int, number: int) -> str:
    parts = _NUMBER.split(tensor.name)
    parts[at] = str(number).zfill(len(parts[at]) if parts[at].startswith("0") else 1)
    return "".join(parts)


def renumbering_patterns(gone: Sequence[Tensor], ends: Sequence[Tensor]) -> list[str]:
    """Return the globs for `renumber`, if the `ends` that are left are no longer counted from 0."""
    stems = {stem(tensor) for tensor in gone if _NUMBER.search(tensor.name)}
    left = [tensor for tensor in ends if stem(tensor) in stems]
    places = _places([*left, *(tensor for tensor in gone if stem(tensor) in stems)])
    numbers = {_number(tensor, places[tensor]) for tensor in left}
    before = {_number(tensor, at) for tensor, at in places.items()}
    # Other families may count the same layers, as an encoder's cache does beside the decoder's.
    starts = {first for first, *_ in stems}
    others = _places(t for t in ends if stem(t)[0] in starts and stem(t)[1:] and t not in places)
    used = numbers.union(_number(tensor, at) for tensor, at in others.items())
    if not _is_whole(before | used) or _is_whole(used):
        return []
    patterns, names = dict[str, None](), [tensor.name for tensor in ends]
    counted = [*left, *others]
    for tensor in counted:
        short = f"{stem(tensor)[0]}*"
        is_exact = set(selected(short, names)) <= {each.name for each in counted}
        patterns[short if is_exact else "*".join(stem(tensor))] = None
    return [*patterns]


def _is_whole(numbers: set[int]) -> bool:
    return numbers == set(range(len(numbers)))
