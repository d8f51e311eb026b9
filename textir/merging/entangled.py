"""Edits to different items, one of which read what the other wrote."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from textir.errors import clip
from textir.ir.contents import opset_versions
from textir.merging.ambiguity import unsure_targets
from textir.merging.conflict import Conflict
from textir.merging.copies import uncopied_changes
from textir.merging.edit import Edit
from textir.merging.equalities import parted_functions, parted_values
from textir.merging.reads import Read, reads
from textir.merging.version import MAIN, Key
from textir.merging.writes import writes
from textir.operators.schemas import domain_of, find_schema


class Footprint:
    """What an edit read and wrote."""

    def __init__(self, edit: Edit) -> None:
        self.edit, self.reads, self.writes = edit, reads(edit), writes(edit)
        self._made = {(read.what, read.by) for read in self.reads}

    def _knew_of(self, read: Read, other: Footprint) -> bool:
        """Whether one side has both the read and the write, and so shows that they go together."""
        own, result = self.writes.get(read.what), other.writes[read.what].result
        if own and result is not None and own.result == result:
            return True
        is_shared = self.edit.side.steps.get(read.by) == other.edit.side.steps.get(read.by)
        return is_shared and (read.what, read.by) in other._made

    def stale_reads(self, other: Footprint) -> Iterator[Conflict]:
        for read in self.reads:
            if (write := other.writes.get(read.what)) and not self._knew_of(read, other):
                reason = f"{read.why}, and {other.edit.who} {write.did}"
                yield Conflict(reason, (read.by, read.what.key))


def entanglements(ours: Edit, theirs: Edit) -> Iterator[Conflict]:
    """Yield how each edit upsets the other."""
    yield from _opsets(ours, theirs)
    yield from _opsets(theirs, ours)
    # Renumbered inputs and swapped twins look like no edit, but make the other side's unsure.
    if not (ours or ours.ambiguous) or not (theirs or theirs.ambiguous) or ours.equals(theirs):
        return
    both = Footprint(ours), Footprint(theirs)
    for first, second in (both, both[::-1]):
        yield from parted_values(first.edit, second.edit)
        yield from first.stale_reads(second)
        for rule in (unsure_targets, uncopied_changes, parted_functions):
            yield from rule(first.edit, second.edit)


def _opsets(edit: Edit, other: Edit) -> Iterator[Conflict]:
    """An operator's meaning depends on the opset, so a node must have been written for it."""
    base, versions = edit.base, cache(opset_versions)

    def since(key: Key, version: int) -> int | None:
        node = other.side.items[key]
        schema = find_schema(node.op, domain_of(node), version)
        return schema.since_version if schema else None

    for key, step in other.side.nodes():
        root = other.side.root_of(key)
        home = other.side.keys[root] if other.side.keys[root] in edit.side.items else MAIN
        if not isinstance(step.op, tuple) or home not in base.items:
            continue
        domain = step.op[0]
        written, wanted = (versions(g).get(domain) for g in (root, edit.side.items[home]))
        if None in (written, wanted) or wanted in (written, versions(base.items[home]).get(domain)):
            continue
        assert written is not None and wanted is not None
        if since(key, written) is not None and since(key, written) == since(key, wanted):
            continue
        if key in other.added or key in other.changed or other.alters(key, literals_only=True):
            what = "added" if key in other.added else "changed"
        elif any(other.retyped.get(value) for value in step.inputs):
            what = "changed the type that goes into"
        else:
            continue
        opset = f"opset {wanted}" + f" of {clip(domain)}" * bool(domain)
        reason = f"{edit.who} went to {opset}, and {other.who} {what} {other.side.describe(key)}"
        yield Conflict(f"{reason} at {written}, where it may mean something else", (key,), "opset")
