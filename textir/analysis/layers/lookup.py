"""Which layers a NAME means: a dotted path or an ending of one, with ranges and globs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cached_property

from textir.analysis.layers.branches import attribute_of, own_name
from textir.analysis.layers.layer import Layer, outermost
from textir.analysis.layers.naming import endings

_NUMBERS = r"[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*"
#: "[4-11]", or a step's end such as "0,2-5", as `layers` prints it.
_RANGE = re.compile(rf"\[({_NUMBERS})\]|(?<![0-9,-])(?=[0-9]+[-,])({_NUMBERS})(?![^.])")
#: A loop's number in a name of the source text.
ANY_TRIP = r"\{[A-Za-z_]\w*(?: ?[-+] ?[0-9]+)?\}"
_MARK = "\0"  # stands for a range while the rest is translated


def _as_ranges(name: str) -> str:
    """Read the source text's "{0..3}", and "{i}" as any number."""
    name = re.sub(r"\{([0-9]+)\.\.([0-9]+)\}", r"[\1-\2]", name)
    return re.sub(ANY_TRIP, "[0-999999999]", name)


class LayerNames:
    """The layers of a tree by every ending of their plain paths, and by their branches."""

    def __init__(self, root: Layer) -> None:
        self._root, self._layers = root, root.walk()[1:]
        self._by_ending: dict[str, list[Layer]] = {}
        for layer in self._layers:
            for ending in endings(".".join(layer.plain)):
                self._by_ending.setdefault(ending, []).append(layer)
        #: All that each branch may be called. The root stands for what lies in no branch.
        self._words = {
            layer: {layer.parts[-1], attribute_of(body.via, body.graph), own_name(body.graph)}
            - {""}
            for layer in self._layers
            if (body := layer.body)
        }
        self._words[root] = {root.common_name}

    @cached_property
    def _numbers(self) -> set[int]:
        steps = " ".join(layer.parts[-1] for layer in self._layers)
        return set(map(int, re.findall(r"[0-9]+", steps)))

    @cached_property
    def _exactly(self) -> dict[str, Layer]:
        """The names and paths that spell out a layer's branches."""
        named = {x.name: x for x in self._layers if x.name != x.common_name}
        return {x.path: x for x in self._layers if x.parts != x.plain} | named

    def meanings(self, name: str) -> list[list[Layer]]:
        """Return the layers that a name selects: one list for each way in which it can be read."""
        name = _as_ranges(name).strip("/").replace("/", ".")
        if not name or _MARK in name:
            return []
        if name in self._exactly:
            return [[self._exactly[name]]]
        if "…" in name:  # it was cut to fit, and stands for one row or box
            layers = self._outermost(x for _, x in self._ending_in(name.replace("…", "*")))
            return [layers] if layers and _RANGE.search(name) else [[x] for x in layers]
        found = self._ending_in(name)
        if not found and len(self._words) > 1:
            found = self._within_branches(name)
        if found and ("*" in name or "?" in name):
            return [self._outermost(layer for _, layer in found)]
        by_start: dict[str, list[Layer]] = {}
        for ending, layer in found:
            by_start.setdefault(".".join(layer.plain).removesuffix(ending), []).append(layer)
        if whole := by_start.get("".join(f"{step}." for step in self._root.plain)):
            return [self._outermost(whole)]  # a whole path is never ambiguous
        return [self._outermost(layers) for layers in by_start.values()]

    def _ending_in(self, name: str) -> list[tuple[str, Layer]]:
        """Return the layers whose plain paths end so, each after that ending."""
        if name in self._by_ending:
            return [(name, layer) for layer in self._by_ending[name]]
        matches = self._pattern(name).match
        return [(e, x) for e, same in self._by_ending.items() if e and matches(e) for x in same]

    def _within_branches(self, name: str) -> list[tuple[str, Layer]]:
        """Take the steps that name branches out of a name, and look for the rest within those."""
        modules = {word for layer in self._layers for word in ".".join(layer.plain).split(".")}
        wanted, rest = [], []
        for step in name.split("."):
            matches = self._pattern(step).match
            named = {x for x, words in self._words.items() if any(map(matches, words))}
            if named and not any(map(matches, modules)):
                wanted.append(named)
            else:
                rest.append(step)
        found = self._ending_in(".".join(rest)) if rest else [("", x) for x in self._words]
        first, anywhere = [], []
        for ending, layer in found if wanted else ():
            around = layer.branches() or [self._root]
            later = iter(around)
            if layer.parent and all(any(x in named for x in later) for named in wanted):
                anywhere.append((ending, layer))
                if all(x in named for x, named in zip(around, wanted, strict=False)):
                    first.append((ending, layer))
        return first or anywhere

    def _pattern(self, name: str) -> re.Pattern[str]:
        ranges = [bracketed or bare for bracketed, bare in _RANGE.findall(name)]
        first, *rest = translate(_RANGE.sub(_MARK, name)).split(_MARK)
        if len(rest) != len(ranges):
            return re.compile("(?!)")
        pieces = [self._alternatives(r) + after for r, after in zip(ranges, rest, strict=True)]
        return re.compile(first + "".join(pieces))

    def _alternatives(self, ranges: str) -> str:
        bounds = [[*map(int, each.split("-"))] for each in ranges.split(",")]
        numbers = [n for n in self._numbers if any(b[0] <= n <= b[-1] for b in bounds)]
        return f"(?<![0-9])0*(?:{'|'.join(map(str, numbers)) or '(?!)'})(?![0-9])"

    def _outermost(self, layers: Iterable[Layer]) -> list[Layer]:
        """Return those that lie in no other, in running order."""
        chosen = set(layers)
        return outermost(layer for layer in self._layers if layer in chosen)
