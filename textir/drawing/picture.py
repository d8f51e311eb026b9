"""`draw`: a scene as a file, through the Graphviz that pygraphviz brings along."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textir.analysis.keyed import grouped
from textir.analysis.layers.layer import Layer, outermost
from textir.analysis.neighbourhood import neighbourhood
from textir.analysis.selection import Index, is_glob, nodes_of
from textir.drawing.boxes import Diagram
from textir.drawing.dot import to_dot
from textir.drawing.scene import MAX_UNGROUPED, build_scene
from textir.errors import Error, first_line
from textir.ir.node import Node

FORMATS = ("svg", "png", "pdf", "dot")
DIRECTIONS = ("TB", "LR", "BT", "RL")
DEFAULT_DEPTH = 2


class NoGraphviz(Error):
    """pygraphviz is not installed, as on Windows on Arm, for which it has no wheel."""


def picture_format(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise Error(f"cannot write {path}: a picture's name ends in .svg, .png, .pdf or .dot")
    return suffix


@contextmanager
def _quiet() -> Iterator[None]:
    """Graphviz and fontconfig remark on fonts, straight to the process's standard error."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def render(scene: Diagram, file_format: str, rankdir: str = "TB") -> bytes:
    """Return the content of a picture's file, in one of `FORMATS`."""
    if rankdir not in DIRECTIONS:
        raise Error(f"rankdir is one of {', '.join(DIRECTIONS)}")
    source = to_dot(scene, rankdir)
    if file_format == "dot":
        return source.encode()
    try:
        import pygraphviz
    except ImportError:
        raise NoGraphviz(
            "a picture needs pygraphviz: pip install pygraphviz, or draw to a .dot file"
        ) from None
    try:
        with _quiet():
            picture = pygraphviz.AGraph(string=source)
            if file_format == "png":
                picture.graph_attr.update(dpi="120", size="130,130")
            content: bytes = picture.draw(format=file_format, prog="dot")
    except (OSError, ValueError) as error:
        raise Error(f"Graphviz could not draw this: {first_line(error)}") from None
    return content


def terminal_scenes(index: Index, name: str | None, depth: int | None) -> dict[str, Diagram]:
    """Return a scene for each branch that is meant, by its name, since two would be too wide."""
    root, scenes = index.tree.root, {}
    if name is None:
        layers = outermost(x for x in root.walk() if x.body and 4 * x.size() > root.size())
    else:
        layers = index.layers_named(name)
    if not layers or (name is None and len(index.graph.nodes) > 1):
        scenes[""] = scene_around(index, name, depth, flat=True)
    by_branch = grouped(layers, lambda layer: "".join(x.name for x in layer.branches()[-1:]))
    return scenes | {
        branch: _scene_of_layers(index, within, depth, True) for branch, within in by_branch.items()
    }


def _scene_of_layers(index: Index, layers: list[Layer], depth: int | None, flat: bool) -> Diagram:
    tree = index.tree
    if index.inlined:
        tree, layers = index.inlined.tree, list(map(index.inlined.counterpart, layers))
    inside = nodes_of(x for layer in layers for x in layer.walk() if x is layer or x.body)
    nodes = neighbourhood(inside, depth or 0)
    nodes = {node for node in nodes if node.op != "Constant"} or nodes
    return build_scene(tree.instances[0].graph, nodes, flat=flat, tree=tree)


def scene_around(index: Index, name: str | None, depth: int | None, flat: bool = False) -> Diagram:
    """Return the whole model, some layers, what a glob matches, or a name's neighbourhood."""
    graph = index.graph
    if name is None:
        # An overview has no room for functions beside it, so it opens the calls in place.
        is_large = graph.functions and index.tree.root.size() > MAX_UNGROUPED
        tree = index.inlined.tree if is_large and index.inlined else index.tree
        return build_scene(tree.instances[0].graph, flat=flat, tree=tree)
    if layers := index.layers_named(name):
        return _scene_of_layers(index, layers, depth, flat)
    found = index.all(name)
    several = is_glob(name) and len(found) > 1
    nodes = neighbourhood(found, (0 if several else DEFAULT_DEPTH) if depth is None else depth)
    if several:
        nodes = {node for node in nodes if node.op != "Constant"} or nodes
    if not nodes:
        raise Error("no node is near enough to draw")
    focus: dict[Node, str] = {f.node: "focus" for f in found if f.node and not several}
    return build_scene(graph, nodes, focus, flat and all(each.scope is graph for each in found))
