"""A review in words, for every format, and as text and JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from textir.columns import pad, width, wrap
from textir.equivalence.verdict import Verdict
from textir.errors import clip, plural, printable
from textir.grammar.display.terminal import Screen, height
from textir.matching.changes import CATEGORIES, NAME, Change, Comparison, with_names
from textir.proving.proof import Proof
from textir.review.attempt import ProofAttempt
from textir.review.callers import Breakage, breakage_lines, breakages
from textir.review.entries import Entry, Rank, counted, shortened
from textir.review.forms import texts_of
from textir.review.learned import tree_details
from textir.review.places import spell
from textir.review.proof_words import LONG_LIST, ProofWords
from textir.review.review import Review
from textir.review.texts import Texts
from textir.review.weights.wording import fewer
from textir.sampling.arrays import Tolerance
from textir.sampling.given import Given

#: A report takes a screen, or one and a half if its list is long.
_LINES, _MOST_LINES, _FEWEST_OF_TEXT, _COLUMNS = 40, 58, 12, 160
_ROWS_OF_A_CHANGE, _CHART_ROWS, _BAR = 8, 14, 24
_BREAKAGE_LINES, _LABEL = 4, 12


class ListLine(NamedTuple):
    """A printable line of the list."""

    sign: str
    place: str
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}"


@dataclass
class Report:
    """The wording that all formats share, so that they say the same of a comparison."""

    result: Comparison
    title: str = ""
    full: bool = False
    names: bool = False
    verdict: Verdict | None = None
    #: Shows the layered text, or if False the flat one, instead of the source text.
    layered: bool | None = None

    @cached_property
    def attempt(self) -> ProofAttempt:
        return ProofAttempt(self.result)

    def run(self, given: Given, tolerance: Tolerance) -> None:
        """Test what the proof leaves open. This comes before any wording."""
        self.verdict = self.attempt.verify(given, tolerance, ranked=self.full)

    @cached_property
    def review(self) -> Review:
        return Review(self.result)

    @cached_property
    def changed(self) -> set[str]:
        """The classes that have changed."""
        return set() if self.result.identical else {*self.review.categories}

    @cached_property
    def proof(self) -> Proof:
        if self.verdict is None and self.changed <= {"cosmetic"} and self.attempt.is_needless:
            return Proof(proved=True, to_the_bit=True)
        return self.attempt.proof

    @cached_property
    def proof_words(self) -> ProofWords:
        return ProofWords(self.attempt, self.proof)

    @cached_property
    def breakages(self) -> list[Breakage]:
        is_retyped = any(change.kind == "type" for change in self.result.changes)
        if self.changed <= {"cosmetic"} and not is_retyped:
            return []
        is_proved = self.proof.proved
        return breakages(self.result, self.attempt.aligned, is_proved)

    @cached_property
    def entries(self) -> list[Entry]:
        if self.result.identical:
            return []
        return self.proof_words.ordered(self.review.entries(self.full))

    @cached_property
    def texts(self) -> Texts:
        _ = self.entries, self.data  # these need the new model's own names and notes
        return texts_of(self.result, self.review.places, self.full, self.layered)

    def fails_on(self, classes: Sequence[str]) -> bool:
        """Whether one of these classes has changed, or is not known to be unchanged."""
        if self.result.unread and not {"weights", "outputs"}.isdisjoint(classes):
            return True
        if "breaking" in classes and self.breakages:
            return True
        if "outputs" in classes and not self.verdict:
            differ = self.verdict is not None and self.verdict.outcome == "differ"
            if differ or self.changed - {"cosmetic"}:
                return True
        return not self.changed.isdisjoint(classes)

    def headline(self) -> list[tuple[str, str, bool]]:
        """Return each class with what became of it, and whether it changed."""
        said = dict(self.review.headline)
        if self.changed & {"computation", "weights"} and (clause := self.proof_words.clause()):
            said["computation"] = self.review.computation(clause)
        return [(name, said[name], name in self.changed) for name in CATEGORIES]

    def findings(self) -> dict[str, list[str]]:
        """Return the lines that follow those of the classes, by their label."""
        found: dict[str, list[str]] = {}
        if self.changed & {"computation", "weights"}:
            if self.proof_words.clause() and self.proof.assumes:
                found["assuming"] = ["; ".join(self.proof.assumes)]
            if self.proof.reason and self.attempt.aligned:  # else the interface tells why
                found["no proof"] = [clip(self.proof.reason, 200)]
        if lines := [line for line, _ in breakage_lines(self.breakages)]:
            shown = lines if self.full else lines[:_BREAKAGE_LINES]
            more = [f"… and {len(lines) - len(shown):,} more; see --full"] * (shown != lines)
            found["callers"] = ["can break", *shown, *more]
        elif "interface" in self.changed:
            found["callers"] = ["none breaks"]
        return found

    def verdict_lines(self) -> list[str]:
        return [] if self.verdict is None else list(map(printable, self.verdict.lines(self.full)))

    def opening(self) -> list[str]:
        if self.result.identical:
            return ["identical"]
        if self.review.categories == ["cosmetic"] and not (self.result.unread or self.breakages):
            same = "no changes to the interface, the computation or the weights"
            return [same, f"cosmetic: {self.review.headline['cosmetic']}"]
        lines = [f"{pad(f'{name}:', _LABEL)} {said}" for name, said, _ in self.headline()]
        for name, (first, *rest) in self.findings().items():
            lines += [f"{pad(f'{name}:', _LABEL)} {first}", *(f"  {line}" for line in rest)]
        return lines

    def line(self, entry: Entry) -> ListLine:
        text = f"{entry.place}\n{entry.text}"
        if entry.mentions:
            near = entry.changes[0] if entry.changes else Change("weight", "", "")
            names = self.texts.names(near, entry.mentions)
            if entry.place == NAME and names[0] != (own := clip(entry.mentions[0].name, 60)):
                text = f"{own}{text[1:]}" if own.endswith(names[0]) else f"{text} ({own})"
                names = names[own.endswith(names[0]) :]
            if entry.place == NAME and entry.layers and not self.texts.is_layered:
                text += f" (in {spell(entry.layers)})"
            text = with_names(text, names)
        return ListLine(entry.sign, *map(printable, text.split("\n", 1)))

    def chart(self, room: int = _CHART_ROWS) -> list[str]:
        """Return the relative change of the weights by layer, with bars."""
        rows = [] if self.result.identical else self.review.weights.by_layer()
        rows, left_out = fewer(rows, len(rows) if self.full else room)
        most = max((row.relative for row in rows if row.relative < math.inf), default=0) or 1
        column = max((width(row.name) for row in rows), default=0)
        lines = [
            f"  {pad(row.name, column)}  "
            f"{pad('█' * math.ceil(_BAR * min(row.relative / most, 1)), _BAR)}  {row.note}"
            for row in rows
        ]
        return lines + [f"  … and {left_out:,} that changed less; see --full"] * bool(left_out)

    def remarks(self) -> list[str]:
        """Return what is worth saying but is no change, such as what could not be compared."""
        result, remarks = self.result, []
        if result.encoding and self.full:
            remarks.append(f"encoding differs: {'; '.join(result.encoding)}")
        if result.unread:
            count = plural(result.unread, "external tensor")
            remarks.append(f"{count} could not be read, and only the references were compared")
        if self.names:
            remarks += [
                f"renamed {clip(old, 160) or '(none)'} → {clip(new, 160) or '(none)'}"
                for old, new in result.renames
            ]
        return remarks

    def excerpt(self, screen: Screen, room: int | None) -> list[str]:
        """Return the lines of the text that show the changes: a repeated one only once."""
        entries = [e for e in self.entries if e.changes and not e.changes[0].is_learned]
        every = entries
        if not entries or (room is not None and room < 3):
            return []
        texts = self.texts
        if room is None:
            return list(texts.shown(texts.runs(2), screen))
        if len(self._worth_listing) < len(self.entries):
            entries = [entry for entry in entries if entry in self._worth_listing]
            entries = [entry for entry in entries if entry.rank == Rank.UNPROVED] or entries[:3]
        wanted: list[int] = []
        for entry in entries[:room]:
            more = sorted({*wanted, *texts.rows_of(entry.changes[0])[-_ROWS_OF_A_CHANGE:]})
            if height(texts.rows, texts.runs(0, more)) < room:
                wanted = more
        fitting = (texts.runs(context, wanted) for context in (2, 1, 0))
        runs = next(runs for runs in fitting if height(texts.rows, runs) < room)
        rest = {row for entry in every for c in entry.changes for row in texts.rows_of(c)}
        rest.difference_update(*runs)
        cut = screen.paint(f"… {plural(len(rest), 'more changed line')}; see --full", "dim")
        return [*texts.shown(runs, screen), *[cut] * bool(rest)]

    @cached_property
    def _worth_listing(self) -> list[Entry]:
        """All entries, unless a proof has cleared many."""
        urgent = sum(entry.rank <= Rank.CALLERS for entry in self.entries)
        if self.proof_words.is_close and len(self.entries) - urgent > LONG_LIST:
            return self.entries[: urgent + LONG_LIST // 2]
        return self.entries

    def listed(self, room: int | None) -> tuple[list[ListLine], list[str]]:
        """Return the lines of the list that there is room for, and those that count the rest."""
        entries, cuts = self.entries, list[str]()
        if room is not None and len(self._worth_listing) < min(len(entries), room):
            entries, cuts = self._worth_listing, [counted(entries[len(self._worth_listing) :])]
        elif room is not None:
            entries, cuts = shortened(entries, room)
        return list(map(self.line, entries)), cuts

    def _list(self, screen: Screen, room: int | None) -> list[str]:
        for allowed in [None] if room is None else range(room, -1, -1):
            listed, cuts = self.listed(allowed)
            lines = []
            for line in listed:
                first, *rest = _wrapped(str(line), screen, 4)
                lines.append(f"{screen.paint(line.sign, line.sign)} {first}")
                lines += [f"    {more}" for more in rest]
            lines += [screen.paint(part, "dim") for line in cuts for part in _wrapped(line, screen)]
            if room is None or len(lines) <= room:
                break
        return lines

    def _run(self, screen: Screen) -> list[str]:
        return [
            screen.code(line[2:], line[0])
            if line.startswith(("- ", "+ "))
            else screen.paint(line, "" if index else "bold")
            for index, line in enumerate(self.verdict_lines())
        ]

    def text(self, screen: Screen) -> Iterator[str]:
        screen = replace(screen, width=None if self.full else screen.width or _COLUMNS)
        lines = [screen.paint(printable(self.title), "bold")] * bool(self.title)
        lines += [*run, ""] if (run := self._run(screen)) else []
        for line in self.opening():
            is_quiet = line.endswith(("unchanged", "none")) or line.startswith(("cosmetic", " "))
            first, *rest = _wrapped(line, screen, 4 * line.startswith(" "))
            parts = first, *(" " * 4 * line.startswith(" ") + more for more in rest)
            lines += [screen.paint(part, "" if is_quiet else "bold") for part in parts]
        remarks = [screen.paint(remark, "dim") for remark in self.remarks()]
        chart = self.chart()
        if self.verdict is not None and self.verdict.pieces and not self.full:
            # The run has judged the changes, so they are listed only if all fit.
            rest = self._list(screen, None) if len(self.entries) < _LINES else []
            if not rest or len(lines) + len(rest) + len(chart) > _LINES:
                urgent = Rank.UNPROVED, Rank.CALLERS
                entries = [entry for entry in self.entries if entry.rank in urgent][:4]
                rest, chart = [f"{e.sign} {self.line(e)}" for e in entries], []
                if count := sum(entry.count for entry in self.entries if entry not in entries):
                    more = f"… {plural(count, 'change')}, listed without --run"
                    rest.append(screen.paint(more, "dim"))
            yield from (*lines, *rest, *chart, *remarks)
            return
        room = _MOST_LINES - _FEWEST_OF_TEXT - len(lines) - len(chart)
        lines += [*self._list(screen, None if self.full else max(room, 10)), *chart]
        room = max(_LINES - len(lines), _FEWEST_OF_TEXT) - 1
        has_code = not chart or not {"interface", "computation"}.isdisjoint(self.review.categories)
        excerpt = self.excerpt(screen, None if self.full else room) if has_code or self.full else []
        yield from (*lines, *remarks, *[""] * bool(excerpt), *excerpt)

    @cached_property
    def data(self) -> dict[str, Any]:
        """The report as JSON's types, in each model's own names."""
        result, review = self.result, None if self.result.identical else self.review
        data: dict[str, Any] = {
            "identical": result.identical,
            "classes": {name: name in self.changed for name in CATEGORIES},
            "renamed": result.renamed or len(result.renames),
            "reordered": result.reordered,
            "encoding": list(result.encoding),
            "unread": result.unread,
            "changes": list(self._changes_json(review)) if review else [],
            "weights": review.weights.json() if review else [],
            "proof": self.proof.json(),
            "breaking": [each.json() for each in self.breakages],
        }
        if self.names:
            data["names"] = [{"old": old, "new": new} for old, new in result.renames]
        if self.verdict is not None:
            data["run"] = self.verdict.json()
            data["pieces"] = data["run"]["pieces"]
        cleaned: dict[str, Any] = _finite(data)
        return cleaned

    def _changes_json(self, review: Review) -> Iterator[dict[str, Any]]:
        """List them as the text does, the odd ones first; `group` is shared by the same change."""
        homes = {c: (n, entry) for n, entry in enumerate(self.entries) for c in entry.changes}
        last = len(self.entries), None
        for change in sorted(self.result.changes, key=lambda c: homes.get(c, last)[0]):
            number, entry = homes.get(change, last)
            layers = review.places.of_change(change) if change.category != "cosmetic" else []
            names = [clip(tensor.name) for tensor in change.mentions]
            found = {
                "kind": change.kind,
                "class": change.category,
                "where": change.where,
                "layer": layers[0].name if len(layers) == 1 else "",
                "action": {"+": "added", "-": "removed"}.get(change.sign, "changed"),
                "detail": with_names(change.text, names) + change.details,
                "group": entry and number,
                **change.facts,
            }
            nodes = change.nodes
            if change.trees and change.trees.differs:
                yield from (found | details for details in tree_details(change))
                continue
            if not (change.kind.startswith("node-") and nodes):
                yield found
                continue
            prefix = change.where.removesuffix(nodes[-1].label)
            yield from (found | {"where": prefix + node.label, "op": node.op} for node in nodes)


def _wrapped(line: str, screen: Screen, indent: int = 0) -> list[str]:
    room = max((screen.width or math.inf) - indent, 30)
    return [line] if width(line) <= room + indent // 2 else wrap(line, int(room))


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
