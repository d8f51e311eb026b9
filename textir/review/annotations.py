"""Reports as the workflow commands of GitHub Actions, which annotate the lines of a stored text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from textir.errors import plural, printable
from textir.grammar.document import Document
from textir.ir.node import Node
from textir.ir.origin import Origin
from textir.ir.tensor import Tensor
from textir.layered.placement import placement_of
from textir.matching.changes import Change, Comparison, NodeOrValue
from textir.review.callers import breakage_lines
from textir.review.entries import Entry, Rank
from textir.review.report import Report

Severity = Literal["error", "warning", "notice"]

#: GitHub shows so many of each severity for a step, and cuts a message after 4,096 characters.
_MOST_OF_A_SEVERITY, _LONGEST = 10, 2000
_MOST_BELOW = 128
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


class Annotation(NamedTuple):
    """Without a line, it is about the whole file."""

    severity: Severity
    file: str
    title: str
    lines: Sequence[str]
    line: int | None = None

    def __str__(self) -> str:
        properties = {"file": self.file, "line": self.line, "title": self.title}
        said = (f"{k}={str(v).translate(_IN_PROPERTY)}" for k, v in properties.items() if v)
        message = "\n".join(map(printable, self.lines))
        message = message if len(message) <= _LONGEST else f"{message[:_LONGEST]}…"
        return f"::{self.severity} {','.join(said)}::{message.translate(_IN_MESSAGE)}"


def _literal(tensor: Tensor) -> Origin | None:
    """A layered text has a small constant as a node of its own, before each reader."""
    for reader in tensor.readers:
        if (placed := placement_of(reader)) and isinstance(placed.item, Node):
            written = placed.item.input(reader.inputs.index(tensor))
            if written and written.producer and written.producer.op == "Constant":
                return written.producer.origin
    return None


class _StoredLines:
    """Finds the items of the new model in the text that it was read from."""

    def __init__(self, result: Comparison) -> None:
        self._result, declared = result, result.new.declared
        self._ends = {end.tensor: end.origin for end in (*declared["output"], *declared["input"])}

    def _origin(self, item: NodeOrValue) -> Origin | None:
        if isinstance(item, Node):
            return item.origin
        return (
            item.origin or self._ends.get(item) or (item.producer or item).origin or _literal(item)
        )

    def of(self, items: Sequence[NodeOrValue]) -> int | None:
        """What a text does not spell out, such as a size, stands where it is read."""
        waiting = list(items)
        for item in islice(waiting, len(items) + _MOST_BELOW):
            if (origin := self._origin(item)) and isinstance(origin.document, Document):
                return origin.document.place(origin.start)[0]
            waiting += item.outputs if isinstance(item, Node) else item.readers
        return None

    def _items(self, change: Change) -> list[NodeOrValue]:
        """What was removed shows at the node that read it."""
        if change.new:
            return change.new[::-1]
        values = (t for i in change.old for t in (i.outputs if isinstance(i, Node) else [i]))
        readers = (self._result.nodes.get(node) for tensor in values for node in tensor.readers)
        found: list[NodeOrValue] = [node for node in readers if node]
        return found or [tensor for _, tensor in change.feeds]

    def of_entry(self, entry: Entry) -> int | None:
        return self.of(self._items(entry.changes[0]) if entry.changes else entry.nodes)


def _annotations(file: str, report: Report | str, is_lost: bool) -> Iterator[Annotation]:
    """Yield the one for the whole file, and then the others, the most urgent first."""
    if isinstance(report, str):
        yield Annotation("error" if is_lost else "warning", file, "Model", [report])
        return
    stored = _StoredLines(report.result)
    # Wording an entry prints the texts, which changes the models.
    lines = [stored.of_entry(entry) for entry in report.entries]
    breaks = [
        (words, stored.of([each.item]) if each.item else None)
        for words, each in breakage_lines(report.breakages)
    ]
    differs = report.verdict is not None and report.verdict.outcome == "differ"
    summary = [*report.opening(), *report.remarks(), *report.verdict_lines()]
    yield Annotation("error" if differs else "notice", file, "Model", summary)
    for words, line in breaks:
        yield Annotation("error", file, "A caller can break", [words], line)
    for entry, line in zip(report.entries, lines, strict=True):
        listed, title = report.line(entry), "Changed"
        is_cleared = entry.rank == Rank.COSMETIC
        if entry.rank == Rank.UNPROVED:
            title = "Not proved equivalent"
        elif not is_cleared and report.proof_words.clears(entry):
            is_exact = not (report.proof.ignores_rounding or report.proof.but_for_precision)
            title, is_cleared = f"Changed, {'but equivalent' if is_exact else 'in precision'}", True
        severity: Severity = "notice" if is_cleared else "warning"
        yield Annotation(severity, file, title, [f"{listed.sign} {listed}"], line)


def to_annotations(reports: Iterable[tuple[str, Report | str, bool]]) -> list[str]:
    """Each report comes with its file, and with whether the model is lost to its callers.

    Models take turns, so that one cannot crowd out the rest.
    """
    turns: Counter[tuple[str, Severity]] = Counter()
    waiting = []
    for file, report, is_lost in reports:
        if isinstance(report, str) or not report.result.identical:
            for each in _annotations(file, report, is_lost):
                turns[file, each.severity] += 1
                waiting.append((turns[file, each.severity], each))
    counts: Counter[Severity] = Counter()
    shown = []
    for _, each in sorted(waiting, key=lambda turn: turn[0]):
        counts[each.severity] += 1
        if counts[each.severity] <= _MOST_OF_A_SEVERITY:
            shown.append(str(each))
    if rest := len(waiting) - len(shown):
        shown.append(f"… and {plural(rest, 'more annotation')} than GitHub shows; see the report")
    return shown or ["no model has changed"]
