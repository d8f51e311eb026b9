"""Splits, leaves and whole forests in words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from textir.analysis.trees.forest import DecisionTree, Forest, Leaf, Split
from textir.errors import clip, first_few, plural, quoted
from textir.numbered import spell_numbers


def spell_number(value: float, is_double: bool = False) -> str:
    """Return the fewest digits that give the value back."""
    return (repr(value) if is_double else str(np.float32(value))).removesuffix(".0")


def spell_apart(old: float, new: float, are_double: tuple[bool, bool]) -> tuple[str, str]:
    """Spell two unequal numbers. A float and a double may have the same fewest digits."""
    texts = spell_number(old, are_double[0]), spell_number(new, are_double[1])
    return texts if texts[0] != texts[1] else (repr(old), repr(new))


def spell_ranges(numbers: Iterable[int], most: int = 8) -> str:
    """As in "0-3, 7"."""
    texts = spell_numbers(numbers).split(",")
    return ", ".join(texts[:most]) + ", …" * (len(texts) > most)


def spell_set(members: Iterable[float], is_double: bool, most: int | None = None) -> str:
    texts = [spell_number(member, is_double) for member in members]
    return f"{{{', '.join(first_few(texts, most or len(texts)))}}}"


def spell_split(split: Split, is_double: bool, with_missing: bool = True) -> str:
    value = split.value
    shown = (
        spell_set(value, is_double) if isinstance(value, tuple) else spell_number(value, is_double)
    )
    missing = " or missing" * (with_missing and split.if_missing)
    return f"feature {split.feature} {split.comparison} {shown}{missing}"


def has_one_score(forest: Forest) -> bool:
    """Whether a leaf need not say what it adds to. Two classes share one score."""
    return forest.targets <= {0} and len(forest.labels) <= 2


def spell_target(forest: Forest, target: int) -> str:
    if not 0 <= target < len(forest.labels) or len(forest.targets) == 1 == len(forest.labels) - 1:
        return f"target {target}"
    label = forest.labels[target]
    return f"class {quoted(clip(label, 40)) if isinstance(label, str) else label}"


def spell_leaf(forest: Forest, leaf: Leaf) -> str:
    parts = [
        ("" if has_one_score(forest) else f"{spell_target(forest, target)}: ")
        + spell_number(weight, forest.is_double)
        for target, weight in leaf
    ]
    return ", ".join(parts) or "nothing"


def node_name(forest: Forest, at: int) -> str:
    is_leaf = forest.numbers_leaves and not isinstance(forest.contents[at], Split)
    return f"{'leaf' if is_leaf else 'node'} {forest.ids[at]}"


def describe_tree(tree: DecisionTree) -> str:
    return f"{plural(len(tree.nodes), 'node')}, depth {tree.depth:,}"


def describe_forests(forests: Sequence[Forest]) -> str:
    """Count trees, nodes and depth."""
    depths = [tree.depth for forest in forests for tree in forest.trees]
    ends = dict.fromkeys([min(depths, default=0), max(depths, default=0)])
    nodes = plural(sum(forest.size for forest in forests), "node")
    return f"{plural(len(depths), 'tree')}, {nodes}, depth {'-'.join(map(str, ends))}"
