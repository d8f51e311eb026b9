"""The text in which a person finishes a merge: both sides' lines, with markers and the reasons."""

from __future__ import annotations

from collections.abc import Container, Sequence
from pathlib import Path

from textir.errors import plural, printable, shell_word
from textir.files import is_source_path, is_text
from textir.git.three_way import BETWEEN, OURS, THEIRS, merge_lines
from textir.grammar.writing.lines import Line, lines_of, pieces_of
from textir.grammar.writing.printer import Printer
from textir.grammar.writing.render import Renderer
from textir.ir.blob import Blob
from textir.ir.graph import Graph
from textir.storage.atomic import AtomicWrite, write_together
from textir.storage.guard import SOURCE_SUFFIX
from textir.storage.weights import stage_weights

_REASONS_SHOWN = 8


def model_lines(graph: Graph | None, printer: Printer) -> list[Line]:
    # With a comma after every item, adding a last one does not touch the one before.
    renderer = Renderer(trailing_commas=True)
    return lines_of(pieces_of(renderer, printer.model(graph))) if graph else []


def marked_text(
    sides: Sequence[Sequence[Line]], reasons: list[str], disputed: Container[str], first: str = ""
) -> str:
    """It always has a marker, since joined lines that read well may still be the wrong model."""
    base, ours, theirs = sides
    lines, conflicts = merge_lines(base, ours, theirs, disputed)
    said = [f"# conflict: {printable(reason)}" for reason in reasons]
    if not conflicts:
        said = [OURS, *said, BETWEEN, THEIRS]
    if first:
        lines.insert(0, first)
    start = bool(lines) and lines[0].startswith("#: textir")
    return "\n".join([*lines[:start], *said, *lines[start:]]).removesuffix("\n") + "\n"


def reason_lines(reasons: Sequence[str], where_the_rest_is: str = "") -> list[str]:
    lines = [f"  - {reason}" for reason in reasons[:_REASONS_SHOWN]]
    if rest := reasons[_REASONS_SHOWN:]:
        lines.append(f"  - and {len(rest):,} more{where_the_rest_is}")
    return lines


def leave_for_a_person(model: Path, text: str, weights: dict[str, Blob], reasons: list[str]) -> str:
    """Write the text beside the model, and return why and how to finish the merge."""
    content = text.encode(errors="replace")
    suffix = SOURCE_SUFFIX if is_source_path(model) else ".onnxtxt"

    def stage(writing: AtomicWrite) -> Path:
        path, number = model.with_suffix(f".conflict{suffix}"), 1
        # An earlier one may hold someone's half-finished work.
        while writing.look(path).exists() and path.read_bytes() != content:
            number += 1
            path = model.with_suffix(f".conflict-{number}{suffix}")
        stage_weights(weights, path.parent, writing)
        writing.stage(path, [content], make_folder=True)
        return path

    path = write_together(stage)
    ours, conflict = shell_word(model), shell_word(path)
    lines = [f"{model}: {plural(len(reasons), 'conflict')}; our version is kept"]
    lines += reason_lines(reasons, f", listed in {path}")
    lines.append(f"To finish, edit {path}, and then:")
    if is_text(model):
        lines.append(f"  textir check {conflict} && mv {conflict} {ours} && git add {ours}")
    else:
        lines.append(f"  textir convert {conflict} {ours} --weights {ours}")
        lines.append(f"  textir check {ours} && git add {ours} && rm {conflict}")
    return "\n".join(map(printable, lines))
