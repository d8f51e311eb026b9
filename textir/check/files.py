"""Checking a text or a binary file, with the place of each problem."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from textir.check.model import all_problems
from textir.check.places import locate
from textir.check.recovery import BrokenLine, parse_recovering
from textir.check.traps import Finding, traps
from textir.diagnostics import Diagnostic
from textir.errors import clip
from textir.files import is_text, read_text, weight_resolver
from textir.grammar.document import Document, Mistake, SourceError
from textir.grammar.format_line import find_format_line
from textir.grammar.reading.builder import Builder
from textir.ir.graph import Graph
from textir.ir.walk import bulk_allocation
from textir.storage.binary import read_binary
from textir.storage.external import DataFolder
from textir.storage.reader import ExternalResolver
from textir.storage.weights import WeightResolver


@dataclass
class Reading:
    """As much of a text as could be read."""

    document: Document
    graph: Graph | None = None
    broken: list[BrokenLine] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)

    @classmethod
    def of(
        cls, document: Document, weights: WeightResolver, external: ExternalResolver | None
    ) -> Reading:
        reading = cls(document)
        with bulk_allocation():
            try:
                find_format_line(document.text)
                parsed, reading.broken = parse_recovering(document.text)
                if parsed:
                    builder = Builder(document, weights, external, reading.mistakes.append, parsed)
                    reading.graph = builder.model()
            except Mistake as mistake:
                reading.mistakes.append(mistake)
        return reading

    def _is_effect(self, problem: Diagnostic) -> bool:
        """Whether a problem only follows from a line that could not be read."""
        if problem.rule in ("onnx", "header"):
            return bool(self.broken or self.mistakes)
        return any(problem.name in line.names for line in self.broken) and bool(problem.name)

    def findings(self, problems: Iterable[Diagnostic], with_traps: bool = True) -> list[Finding]:
        """Return the text's own mistakes and these problems, in the order of their places."""
        text = self.document.text
        found = [(m, "error") for m in (*(line.mistake for line in self.broken), *self.mistakes)]
        found += [(mistake, "warning") for mistake in self.document.warnings]
        if self.graph is not None:
            found += [
                (locate(p, self.graph, text), p.severity)
                for p in problems
                if not self._is_effect(p)
            ]
            found += traps(self.graph, text) if with_traps else ()
        return sorted(found, key=lambda finding: finding[0].start)

    def all_findings(self) -> list[Finding]:
        return self.findings(all_problems(self.graph) if self.graph else ())


def check_file(path: Path, weights: Path | None = None) -> Iterator[tuple[str, str]]:
    """Yield each problem's message and severity. A file that cannot be read at all is an Error."""
    if not is_text(path):
        for problem in all_problems(read_binary(path)):
            yield (
                f"{clip(str(path), 200)}: {problem.severity}: {problem.description}",
                problem.severity,
            )
        return
    try:
        document = read_text(path)
    except SourceError as error:
        yield str(error), "error"
        return
    folder = DataFolder(path)
    reading = Reading.of(document, weight_resolver(folder, weights), folder.resolve)
    for mistake, severity in reading.all_findings():
        yield document.describe(mistake, severity), severity
