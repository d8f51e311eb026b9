"""Ensembles for `info` and `show`: their figures, their trees, and a tree as conditions."""

from __future__ import annotations

from collections.abc import Iterator

from textir.analysis.selection import Index, is_glob
from textir.analysis.trees.forest import DecisionTree, Forest, Split
from textir.analysis.trees.reading import forest_or_fault
from textir.analysis.trees.wording import (
    describe_forests,
    describe_tree,
    node_name,
    spell_leaf,
    spell_number,
    spell_ranges,
    spell_split,
)
from textir.columns import pad, width
from textir.errors import Error, clip, first_few, listing, plural, quoted
from textir.grammar.display.terminal import Screen
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.walk import all_nodes
from textir.operators.learned import is_ensemble
from textir.repl.script import as_word

#: Stands for the name of a model's only ensemble.
TREE = "tree"
_ENSEMBLES, _LISTED_TREES, _LINES = 5, 5, 120
#: Below this level nothing is indented further, or a chain's text would grow as its square.
_DEEPEST_INDENT = 40


def ensembles(graph: Graph) -> list[Node]:
    return list(filter(is_ensemble, all_nodes(graph)))


def _figures(forest: Forest | str) -> str:
    if isinstance(forest, str):
        return f"cannot be read as trees: {forest}"
    features = len({split.feature for split in forest.splits})
    return f"{describe_forests([forest])}, on {plural(features, 'feature')}"


def tree_info(graph: Graph) -> list[str]:
    """Return a line for each ensemble, after their total if there are several."""
    found = {node: forest_or_fault(node) for node in ensembles(graph)}
    order = sorted(found, key=lambda node: not isinstance(found[node], str))
    lines = [f"{clip(node.label, 60)}: {_figures(found[node])}" for node in order]
    if len(lines) < 2:
        return lines
    total = describe_forests([each for each in found.values() if isinstance(each, Forest)])
    return [f"{total}, in {len(lines):,} ensembles", *first_few(lines, _ENSEMBLES)]


def ensembles_named(index: Index, name: str) -> list[Node]:
    """Return those that a name means. An ensemble that is called "tree" has that name first."""
    known = ensembles(index.graph)
    if name == TREE and not any(f.node in set(known) for f in index.named(name)):
        return known
    if not known or index.functions(name) or index.layers_named(name):
        return []
    nodes = dict.fromkeys(found.node for found in index.all(name, only_looks=True))
    return [node for node in nodes if node and is_ensemble(node)]


def ensemble_lines(index: Index, name: str, screen: Screen, full: bool) -> Iterator[str]:
    """Yield what follows the statement of an ensemble: its figures, and its first trees."""
    nodes = [] if is_glob(name) else ensembles_named(index, name)
    for node in nodes if full else nodes[:_ENSEMBLES]:
        forest = forest_or_fault(node)
        yield screen.paint(f"{clip(node.label, 60)}: {_figures(forest)}", "bold")
        if isinstance(forest, str) or not forest.trees:
            continue
        if forest.base:
            values = [spell_number(value, forest.is_double) for value in forest.base]
            yield f"  base values: {', '.join(values if full else first_few(values, 8))}"
        shown = forest.trees if full else forest.trees[:_LISTED_TREES]
        yield from (f"  tree {tree.number}: {describe_tree(tree)}" for tree in shown)
        rest = len(forest.trees) - len(shown)
        word = as_word(clip(node.label if nodes[1:] else name))
        hint = f"`show {word} {forest.trees[0].number}` prints a tree"
        yield screen.paint(f"  {f'… and {rest:,} more; ' * bool(rest)}{hint}", "dim")
    if not full and nodes[_ENSEMBLES:]:
        yield screen.paint(
            f"… {plural(len(nodes) - _ENSEMBLES, 'more ensemble')}; see --full", "dim"
        )


def tree_named(index: Index, name: str, number: int) -> tuple[Forest, DecisionTree]:
    nodes = ensembles_named(index, name)
    if not nodes:
        raise Error("the model has no trees" if name == TREE else f"{quoted(name)} has no trees")
    if nodes[1:]:
        labels = listing(node.label for node in nodes)
        raise Error(f"name one ensemble, as in `show {clip(nodes[0].label)} {number}`: {labels}")
    if isinstance(forest := forest_or_fault(nodes[0]), str):
        raise Error(f"{quoted(nodes[0].label)} cannot be read as trees: {forest}")
    for tree in forest.trees:
        if tree.number == number:
            return forest, tree
    known = spell_ranges(tree.number for tree in forest.trees) or "none"
    raise Error(f"{quoted(nodes[0].label)} has no tree {number}; it has {known}")


def tree_choices(index: Index, name: str) -> dict[str, str]:
    """Return the numbers that may follow a name, each with a remark."""
    nodes = ensembles_named(index, name)
    forest = forest_or_fault(nodes[0]) if len(nodes) == 1 else ""
    trees = [] if isinstance(forest, str) else forest.trees
    return {str(tree.number): describe_tree(tree) for tree in trees}


def _fitting_depth(forest: Forest, tree: DecisionTree) -> int:
    """Return how many levels of splits fit into `_LINES`."""
    level, lines = {tree.root}, 1
    for depth in range(tree.depth):
        level = {at for at in level if forest.yes[at] >= 0}
        if (lines := lines + 3 * len(level)) > _LINES:
            return depth
        level = {below[at] for at in level for below in (forest.yes, forest.no)}
    return tree.depth


def _conditions(forest: Forest, tree: DecisionTree, depth: int) -> Iterator[tuple[int, str, str]]:
    """Yield each line's level, text and remark. A split below a false one is an `elif`."""
    shown: set[int] = set()
    waiting = [(tree.root, 0, 0, False)]
    while waiting:
        at, level, above, is_else = waiting.pop()
        content, name = forest.contents[at], node_name(forest, at)
        if isinstance(content, Split) and above < depth and at not in shown:
            shown.add(at)
            yield level, f"{'el' * is_else}if {spell_split(content, forest.is_double)}:", name
            waiting.append((forest.no[at], level, above + 1, True))
            waiting.append((forest.yes[at], level + 1, above + 1, False))
            continue
        if is_else:
            yield level, "else:", ""
        if not isinstance(content, Split):
            yield level + is_else, spell_leaf(forest, content), name
        else:
            yield level + is_else, "as above" if at in shown else "…", name


def tree_lines(
    forest: Forest, tree: DecisionTree, screen: Screen, depth: int | None, full: bool
) -> Iterator[str]:
    depth = (tree.depth if full else _fitting_depth(forest, tree)) if depth is None else depth
    yield screen.paint(f"tree {tree.number}: {describe_tree(tree)}", "bold")
    rows = [
        (
            "  " * min(level, _DEEPEST_INDENT) + f"[{level}] " * (level > _DEEPEST_INDENT) + text,
            name,
        )
        for level, text, name in _conditions(forest, tree, depth)
    ]
    column = min(max(width(text) for text, _ in rows), 60)
    for text, name in rows:
        yield pad(text, column) + screen.paint(f"  # {name}", "dim") if name else text
    if depth < tree.depth:
        yield screen.paint(f"… cut at depth {depth}; see --depth and --full", "dim")
