"""Finding the map's nodes again in a text whose values or calls have been renamed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from textir.layered.placement import Address


def follow_renames(
    recorded: Iterable[Address], written: Iterable[Address]
) -> Iterator[tuple[Address, Address]]:
    """Pair the map's addresses with the text's. Both are in running order.

    Statements that took the place of as many others, after the same one, are those renamed.
    """
    old, new = _by_first_step(recorded), _by_first_step(written)
    pairs = [(step, step) for step in old if step in new]
    come = _stretches(new, old)
    for above, gone in _stretches(old, new).items():
        if len(gone) == len(come.get(above, ())):
            pairs += zip(gone, come[above], strict=True)
    for was, now in pairs:
        if () in old[was] and () in new[now]:
            yield (was,), (now,)
        # A call that has no statement in common with the former one is of another layer.
        if {at[0] for at in old[was] if at} & {at[0] for at in new[now] if at} or was == now:
            for inner, twin in follow_renames(old[was], new[now]):
                yield (was, *inner), (now, *twin)


def _by_first_step(addresses: Iterable[Address]) -> dict[str, list[Address]]:
    groups: dict[str, list[Address]] = {}
    for address in filter(None, addresses):
        groups.setdefault(address[0], []).append(address[1:])
    return groups


def _stretches(steps: Iterable[str], shared: Container[str]) -> dict[str | None, list[str]]:
    """Return the steps that are not shared, by the last shared one above them."""
    stretches: dict[str | None, list[str]] = {}
    above = None
    for step in steps:
        if step in shared:
            above = step
        else:
            stretches.setdefault(above, []).append(step)
    return stretches
