"""Commands that show a model and change nothing."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click

from textir.analysis.selection import is_glob, nodes_of
from textir.errors import Error, clip, quoted
from textir.grammar.display.line_diff import split_lines
from textir.grammar.display.terminal import Screen
from textir.ir.graph import Graph
from textir.ir.walk import all_nodes
from textir.operators.learned import learned_names
from textir.repl.listing import Listing
from textir.repl.reading import text_in
from textir.repl.registry import NAME, TARGET, Word, command
from textir.repl.session import Session, State
from textir.repl.shared_options import TextForm, depth_option, form_option, rankdir_option
from textir.repl.text_parts import layered_part, source_part
from textir.repl.tree_listing import TREE, ensemble_lines, tree_lines, tree_named

_LONG_ARRAY = re.compile(r"^(  \w+\[\d+\] \S+ = \{(?:[^,]*, ){6}).{400,}\}$")


def _tree_number(word: str) -> int:
    if not re.fullmatch("-?[0-9]{1,19}", word):
        raise Error(f"only the number of a tree may follow NAME, not {quoted(word)}")
    return int(word)


@command("show", "Look", "show layer.0/attention/self/Softmax --depth 2")
@click.argument("name", type=NAME, required=False)
@click.argument("tree", type=Word("tree", _tree_number), required=False)
@depth_option
@click.option("--full", is_flag=True, help="Cut no line short; alone, give the exact flat text.")
@form_option
def show(
    session: Session,
    name: str | None,
    tree: int | None,
    depth: int | None,
    full: bool,
    form: TextForm | None,
) -> None:
    """Print the model, a function, a layer, a tree, or what is near NAME.

    It is shown as source. What has no statement there, such as a weight, is shown flat.
    `show tree 57` prints a decision tree as conditions, to any --depth. If the model has several
    ensembles, name one: `show NAME 57`.
    """
    state, screen = session.state, session.console.screen
    screen = replace(screen, width=None) if full else screen
    form = form or ("flat" if full else "source")
    if name is None:
        lines = state.lines if form == "flat" else split_lines(text_in(state.graph, form))
        shown = _short_arrays(state.graph, lines) if form == "source" and not full else lines
        session.console.page(map(screen.code, shown))
    elif tree is not None:
        session.console.page(tree_lines(*tree_named(state.index, name, tree), screen, depth, full))
    else:
        trees = list(ensemble_lines(state.index, name, screen, full))
        is_only_trees = trees and name == TREE and not state.index.named(name)
        part = () if is_only_trees else _part(state, name, depth, screen, full, form)
        session.console.page([*part, *trees])


def _short_arrays(graph: Graph, lines: Iterable[str]) -> Iterable[str]:
    """A forest's arrays would fill many screens."""
    if not any(map(learned_names, all_nodes(graph))):
        return lines
    return (_LONG_ARRAY.sub(r"\1…}", line) for line in lines)


def _part(
    state: State, name: str, depth: int | None, screen: Screen, full: bool, form: TextForm
) -> Iterable[str]:
    if form != "flat":
        show_part = source_part if form == "source" else layered_part
        if shown := show_part(state, name, depth, screen):
            return shown
    listing = Listing(state.graph, state.types, screen, full)
    if functions := state.index.functions(name):
        return (line for function in functions for line in listing.function(function))
    if layers := state.index.layers_named(name):
        if depth:
            return listing.around(nodes_of(layers), depth)
        return (line for layer in layers for line in listing.layer(layer, state.index))
    depth = int(not is_glob(name)) if depth is None else depth
    return listing.around(state.index.all(name, only_looks=True), depth)


@command("draw", "Look", "draw layer.0/attention/self/Softmax --depth 3 -o softmax.svg")
@click.argument("name", type=NAME, required=False)
@depth_option
@click.option("-o", "--output", type=TARGET, metavar="FILE", help="Write .svg, .png, .pdf or .dot.")
@rankdir_option
@click.option("--diff", "changes", is_flag=True, help="Draw what has changed since it was opened.")
def draw(
    session: Session,
    name: str | None,
    depth: int | None,
    output: Path | None,
    rankdir: str,
    changes: bool,
) -> None:
    """Draw the model, a layer, or the nodes around NAME.

    A large model is drawn by its layers, alike ones once; a name such as layers.3 opens one.
    Without -o, the picture is drawn in the terminal.
    """
    from textir.drawing.box_art import box_art
    from textir.drawing.picture import picture_format, render, scene_around, terminal_scenes
    from textir.matching.compare import compare
    from textir.review.picture import changed_scene
    from textir.review.review import Review

    file_format = output and picture_format(output)
    if changes:
        if name is not None:
            raise click.UsageError("--diff takes no NAME")
        result = compare(session.opened.graph, session.graph)
        entries = [] if result.identical else Review(result).entries()
        near = 1 if depth is None else depth
        scenes = {"": changed_scene(result, entries, near, flat=output is None)}
    elif output is None:
        scenes = terminal_scenes(session.state.index, name, depth)
    else:
        scenes = {"": scene_around(session.state.index, name, depth)}
    if output and file_format:
        session.write_file(output, render(scenes[""], file_format, rankdir), f"drew {output}")
        return
    lines = []
    for branch, scene in scenes.items():
        lines += [session.console.screen.paint(f"in {clip(branch)}:", "bold")] * bool(branch)
        lines += box_art(scene, shutil.get_terminal_size().columns)
    session.console.page(lines)
