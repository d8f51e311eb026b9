"""The names of layers' functions: their class, or else what their layers are called."""

from __future__ import annotations

import re
from collections import Counter

from textir.analysis.keyed import grouped
from textir.grammar.source.syntax import SIZE_FUNCTIONS
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.layered import naming
from textir.layered.runs import Run
from textir.operators.schemas import operator_versions
from textir.operators.traits import QUANTIZATION
from textir.source.plan import SourcePlan

#: These say nothing of what a layer does.
_VAGUE = re.compile(r"[A-Za-z]{1,2}\d*|Model|Layer\d+|Module|Net|Features|Body")
_MOST_OPERATORS, _LONGEST = 5, 20


def name_functions(plan: SourcePlan, groups: dict[int, list[Run]]) -> dict[int, str]:
    """The plain name goes to the function with the most calls. None hides an operator."""
    operators = {node.op for node in plan.shown} | {*SIZE_FUNCTIONS, "weights"}
    # A stored text may have named a layer like an operator that the model does not use.
    operators.update(() if plan.is_stored else operator_versions(""))
    namer, names = Namer(operators), dict[int, str]()

    def claim(likeness: int) -> tuple[bool, int]:
        return plan.is_apart(groups[likeness][0].layer), -len(groups[likeness])

    for wanted, rivals in grouped(sorted(groups, key=claim), lambda k: _wanted(groups[k])).items():
        wanted += "Layer" * (wanted in operators)
        homes = [_home(groups[likeness]) for likeness in rivals]
        are_apart = not plan.is_stored and all(homes) and len(set(homes)) > 1
        for likeness, home in zip(rivals, homes, strict=True):
            name = home * are_apart + wanted
            if name in namer.taken:
                name += _suffix(groups[likeness][0])
            names[likeness] = namer.fresh(name)
    return names


def _suffix(run: Run) -> str:
    """Tell a function by where it is first called: from the first number of that path on."""
    path = re.search(r"\d.*", naming.short_path(run.layer))
    steps = re.findall(r"[A-Za-z0-9]+", path[0]) if path else []
    while steps and not steps[-1].isdigit():
        steps.pop()
    return "".join(f"_{step}" for step in steps)


def _capitalised(step: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.findall("[A-Za-z]+", step))


def _home(runs: list[Run]) -> str:
    """Return the one part of the model that has all these layers, such as `Encoder`."""
    homes = set()
    for run in runs:
        steps = naming.short_path(run.layer).split(".")
        branches = [branch.parts[-1] for branch in run.layer.branches()]
        is_named = len(steps) > 2 and not steps[1].isdigit()
        homes.add(_capitalised(steps[0] if is_named else "".join(branches[:1])))
    return homes.pop() if len(homes) == 1 else ""


def _wanted(runs: list[Run]) -> str:
    first = runs[0]
    if first.layer.kind:
        return naming.function_name([first.layer])
    called = Counter(naming.function_name([run.layer]) for run in runs)
    if len(called) > 1 and (ending := _common_ending(list(called))):
        return ending
    name, count = called.most_common(1)[0]
    around = first.layer.parent
    # An item of a list within a layer is better known by what it holds.
    is_item = name == "Layer" and around is not None and around.path[-1:].isdigit()
    if name == "Self" and around and around.parent:  # BERT's `attention.self`
        return name + naming.function_name([around])
    if 2 * count > len(runs) and not (_VAGUE.fullmatch(name) or is_item):
        return name
    nodes = [node for node in first.body if isinstance(node, Node)]
    if len(nodes) == len(first.body) and len(nodes) <= _MOST_OPERATORS:
        telling = [n.op for n in nodes if n.op not in QUANTIZATION]
        ops = "".join(dict.fromkeys(telling)).replace("SigmoidMul", "SiLU")
        ops = ops if len(ops) <= _LONGEST else max(telling, key=len)
        is_quantized = any(node.op in QUANTIZATION for node in nodes)
        return naming.identifier("Quantized" * is_quantized + ops)
    if is_item and first.layer.children:
        return f"{naming.function_name(first.layer.children[-1:])}Layer"
    return "Block"


def _common_ending(names: list[str]) -> str:
    """`InputLayernorm` and `Norm` are both a `Norm`."""
    endings = (name[at:].lower() for name in names[:1] for at in range(len(name) - 3))
    words = {word.lower() for name in names for word in re.findall(r"[A-Z][a-z]+", name)}
    shared = (e for e in endings if e in words and all(name.lower().endswith(e) for name in names))
    return next(shared, "").capitalize()
