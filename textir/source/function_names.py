"""The names of layers' functions: their class, or else what their layers are called."""

from __future__ import annotations

import re
from collections import Counter

from textir.grammar.source.syntax import SIZE_FUNCTIONS
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.layered import naming
from textir.layered.runs import Run
from textir.operators.schemas import operator_versions
from textir.operators.traits import QUANTIZATION
from textir.source.plan import SourcePlan

#: These say nothing of what a layer does.
_VAGUE = re.compile(r"|[A-Za-z]{1,2}\d*|Model|Layer\d*|Module|Net|Features|Body")
_MOST_OPERATORS = 5


def name_functions(plan: SourcePlan, groups: dict[int, list[Run]]) -> dict[int, str]:
    """The plain name goes to the function with the most calls. None hides an operator."""
    operators = {node.op for node in plan.shown} | {*SIZE_FUNCTIONS, "weights"}
    # A stored text may have named a layer like an operator that the model does not use.
    namer = Namer(operators if plan.is_stored else operators.union(operator_versions("")))
    names: dict[int, str] = {}
    for likeness, runs in sorted(
        groups.items(), key=lambda g: (plan.is_apart(g[1][0].layer), -len(g[1]))
    ):
        wanted, index = _wanted(runs), naming.index_of(runs[0].layer)
        if wanted in namer.taken and wanted not in names.values():
            wanted += "Layer"
        names[likeness] = namer.fresh(
            f"{wanted}_{index}" if wanted in namer.taken and index else wanted
        )
    return names


def _wanted(runs: list[Run]) -> str:
    first = runs[0]
    if first.layer.kind:
        return naming.function_name([first.layer])
    called = Counter(naming.function_name([run.layer]) for run in runs)
    name, count = called.most_common(1)[0]
    ending = _common_ending(list(called))
    if ending and len(called) > 1:
        return ending
    is_said = 2 * count > len(runs)
    if is_said and not _VAGUE.fullmatch(name):
        return name
    nodes = [node for node in first.body if isinstance(node, Node)]
    if len(nodes) == len(first.body) and len(nodes) <= _MOST_OPERATORS:
        ops = [node.op for node in nodes if node.op not in QUANTIZATION] or ["Quantized"]
        return naming.identifier("".join(dict.fromkeys(ops)))
    inner = [part for part in first.body if isinstance(part, Run)]
    main = max(inner, key=lambda run: run.size, default=None)
    if name.startswith("Layer") and main and 2 * main.size > first.size and len(inner) <= 2:
        return f"{_wanted([main])}Layer"
    return "Layer" if name == "Layer" else "Block"


def _common_ending(names: list[str]) -> str:
    """`InputLayernorm` and `Norm` are both a `Norm`."""
    endings = (name[at:].lower() for name in names[:1] for at in range(len(name) - 3))
    words = {word.lower() for name in names for word in re.findall(r"[A-Z][a-z]+", name)}
    shared = (e for e in endings if e in words and all(name.lower().endswith(e) for name in names))
    return next(shared, "").capitalize()
