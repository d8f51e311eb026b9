"""Checking a text or a binary file, with the place of each problem."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from textir.analysis.summary import end_names
from textir.checking.layered import FindMap, layered_problems
from textir.checking.model import all_problems
from textir.checking.places import locate
from textir.checking.recovery import BrokenLine, parse_recovering
from textir.checking.source import check_source
from textir.checking.traps import traps
from textir.diagnostics import Diagnostic
from textir.errors import clip
from textir.files import is_text, read_map, read_text, weight_resolver
from textir.grammar.document import Document, Mistake, SourceError
from textir.grammar.format_line import find_format_line, is_source_text
from textir.grammar.reading.builder import Builder
from textir.ir.graph import Graph
from textir.ir.walk import bulk_allocation
from textir.layered.text import is_layered
from textir.numbered import folded
from textir.storage.binary import read_binary
from textir.storage.external import DataFolder
from textir.storage.reader import ExternalResolver
from textir.storage.weights import WeightResolver


@dataclass
class Reading:
    """As much of a text as could be read. The graph is as it stands, with any layers' calls."""

    document: Document
    graph: Graph | None = None
    broken: list[BrokenLine] = field(default_factory=list)
    errors: list[Diagnostic] = field(default_factory=list)  # other than of syntax

    @classmethod
    def of(
        cls, document: Document, weights: WeightResolver, external: ExternalResolver | None
    ) -> Reading:
        """Read a text, collecting its errors instead of stopping at the first."""
        reading = cls(document)
        with bulk_allocation():
            try:
                find_format_line(document.text)
                parsed, reading.broken = parse_recovering(document.text)
                if parsed:
                    builder = Builder(document, weights, external, reading.errors.append, parsed)
                    reading.graph = builder.model()
            except Mistake as mistake:
                reading.errors.append(mistake.diagnostic)
        return reading

    def _is_effect(self, problem: Diagnostic) -> bool:
        """Whether a problem only follows from a line that could not be read."""
        if problem.rule in ("onnx", "header"):
            return bool(self.broken or self.errors)
        return any(problem.name in line.names for line in self.broken) and bool(problem.name)

    def diagnostics(
        self, problems: Iterable[Diagnostic], with_traps: bool = True
    ) -> list[Diagnostic]:
        """Return the text's own errors and warnings and these problems, in the text's order."""
        text = self.document.text
        found = [*(line.error for line in self.broken), *self.errors, *self.document.warnings]
        if self.graph is not None:
            causes = (problem for problem in problems if not self._is_effect(problem))
            found += [p if p.span else locate(p, self.graph, text) for p in causes]
            if with_traps:
                found += traps(self.graph, text)
        return sorted(found, key=lambda problem: problem.start)

    def all_diagnostics(self, weights: WeightResolver, find_map: FindMap) -> list[Diagnostic]:
        """Run every check. Only a layered text needs the arguments."""
        if self.graph and is_layered(self.graph):
            text = self.document.text
            return self.diagnostics(layered_problems(self.graph, text, weights, find_map))
        return self.diagnostics(all_problems(self.graph) if self.graph else ())


def check_text(path: Path, weights: Path | None = None) -> tuple[Document, list[Diagnostic]]:
    document, folder = read_text(path), DataFolder(path)
    resolver = weight_resolver(folder, weights)
    if is_source_text(document):
        return document, check_source(document, resolver, folder.resolve, read_map(path)).problems
    reading = Reading.of(document, resolver, folder.resolve)
    return document, reading.all_diagnostics(resolver, lambda: read_map(path))


def check_file(path: Path, weights: Path | None = None) -> Iterator[tuple[str, str]]:
    """Yield each problem's message and severity. A file that cannot be read at all is an Error."""
    if not is_text(path):
        graph = read_binary(path)
        for severity, alike in groupby(all_problems(graph), lambda problem: problem.severity):
            for message in folded((problem.description for problem in alike), end_names(graph)):
                yield f"{clip(str(path), 200)}: {severity}: {message}", severity
        return
    try:
        document, problems = check_text(path, weights)
    except SourceError as error:
        yield str(error), "error"
        return
    for problem in problems:
        yield document.describe(problem), problem.severity
