"""`dequantize`: return layers of a quantised model, or all of it, to float."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from textir.analysis.keyed import grouped
from textir.diagnostics import Diagnostic, Reporter, ignore, note, warning
from textir.errors import Error, clip, listing, plural, quoted
from textir.ir.contents import imported_domain, opset_imports
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.transaction import transaction
from textir.ir.walk import all_nodes, nested_nodes, roots
from textir.operators.schemas import signature
from textir.operators.traits import QUANTIZED, qualified_op
from textir.passes.dequantizing.choosing import choose, is_quantized
from textir.passes.dequantizing.guards import place_guards
from textir.passes.dequantizing.links import is_link, is_quantizer
from textir.passes.dequantizing.lowering import MICROSOFT, lower
from textir.passes.dequantizing.moves import lower_moves
from textir.passes.dequantizing.originals import Originals
from textir.passes.dequantizing.pairs import PairDissolver
from textir.passes.dequantizing.products import INTEGER_PRODUCTS, lower_product
from textir.passes.dequantizing.scales import store_scales
from textir.passes.dequantizing.weights import FloatWeights
from textir.passes.dequantizing.workbench import Irreversible, Workbench
from textir.passes.detaching import leaving_emptied_files


def dequantize(
    graph: Graph, *names: str, original: Graph | None = None, report: Reporter = ignore
) -> Graph:
    """Return some layers, nodes or operators to float, or else the whole model.

    Weights keep their rounded values, unless the `original` float model is given.
    """
    return_to_float(graph, list(names), None if original is None else Originals(original), report)
    return graph


def return_to_float(
    graph: Graph, names: list[str], originals: Originals | None, report: Reporter
) -> bool:
    """Return whether anything changed."""
    if graph.header.training_info:
        raise Error("the model has a training graph, which cannot be converted with it")
    _refuse_malformed(graph)
    reached: list[Diagnostic] = []
    with transaction() as edit, leaving_emptied_files(graph):
        chosen, named = choose(graph, names, reached.append)
        work = _Dequantization(graph, chosen, named, originals)
        done, left = list(work.say_done()), list(work.say_left(is_whole=not names))
        if not done:
            edit.roll_back()
            reached = (
                [] if left else [note(f"nothing is quantised in {listing(names) or 'the model'}")]
            )
    for diagnostic in (*reached, *done, *left):
        report(diagnostic)
    return bool(done)


def _refuse_malformed(graph: Graph) -> None:
    for root in roots(graph):
        for node in nested_nodes(root):
            known = (
                signature(node.op, root.opset) if node.standard_op or is_quantized(node) else None
            )
            inputs, outputs = len(node.inputs), len(node.outputs)
            if known:
                lacks = inputs < known.inputs.counts.start or outputs < known.outputs.counts.start
            else:
                lacks = is_quantized(node) and not (inputs and outputs)
            if lacks or (node.standard_op == "Cast" and "to" not in node.attrs):
                raise Error(f"{quoted(node.label)} ({clip(node.op)}) is incomplete; run `check`")


class _Dequantization:
    """One edit, and what there is to say of it."""

    def __init__(
        self, graph: Graph, chosen: set[Node], named: set[Node], originals: Originals | None
    ) -> None:
        self._graph, self._has_originals = graph, originals is not None
        bench = self._bench = Workbench(graph)
        bench.chosen |= chosen
        self._weights = FloatWeights(bench, originals)
        self._pairs = PairDissolver(bench, self._weights, originals, named)
        self._lowered: Counter[str] = Counter()
        own = set(all_nodes(graph))
        store_scales(bench, [n for n in all_nodes(graph) if n in chosen and is_quantized(n)])
        for node in [n for n in all_nodes(graph) if n in chosen and qualified_op(n) in QUANTIZED]:
            self._lower(node)
        exact = lower_moves(bench, self._weights, list(all_nodes(graph)))
        bench.settle()
        self._pairs.dissolve(list(all_nodes(graph)), exact)
        bench.settle()
        self._guarded = place_guards(bench, list(all_nodes(graph)))
        bench.finish()
        self._dissolved = self._pairs.dissolved & own
        if self._lowered and not any(node.domain == MICROSOFT for node in all_nodes(graph)):
            imports = opset_imports(graph)
            graph.import_domains = [each for each in imports if imported_domain(each) != MICROSOFT]

    def _lower(self, node: Node) -> None:
        op = node.op
        try:
            (lower_product if op in INTEGER_PRODUCTS else lower)(self._bench, self._weights, node)
            self._lowered[op] += 1
        except Irreversible as error:
            self._bench.stuck[node] = error.reason

    def say_done(self) -> Iterator[Diagnostic]:
        weights = [tensor for tensor in self._weights.made if tensor.readers]
        counts = [f"{count:,} {op}" for op, count in self._lowered.most_common()]
        counts += [plural(len(weights), "weight")] * bool(weights)
        counts += [plural(len(self._dissolved), "quantised value")] * bool(self._dissolved)
        if counts:
            yield note(f"returned to float: {', '.join(counts)}")
        if kinds := Counter(self._pairs.activations):
            spelled = " and ".join(f"{count:,} {op}" for op, count in kinds.most_common())
            yield note(f"put back {spelled}, which the quantised ranges stood for")
        if self._guarded:
            labels = listing((node.label for node in self._guarded), 3)
            yield note(f"put a Sum before {labels}, or onnxruntime would quantise it again")
        if unfused := self._pairs.unfused:
            labels = listing((node.label for node in unfused), 3)
            yield warning(f"without those Qs and DQs, {labels} will compute in float too")
        foreign = [tensor for tensor in weights if tensor not in self._weights.original]
        if foreign and not self._has_originals:
            yield note(
                "the weights keep their rounded values; --from FLOAT_MODEL takes the originals"
            )
        elif foreign:
            labels = listing((tensor.name for tensor in foreign), 3)
            # Any two models may share a bias of zeros, or a factor.
            matrices = {t for t in weights if len(self._weights.made[t].dims) > 1} or set(weights)
            if matrices.isdisjoint(self._weights.original):
                first = quoted(next(t.name for t in weights if t in matrices))
                raise Error(
                    f"the float model is another one: none of its weights rounds to {first}"
                )
            yield warning(f"the float model lacks the originals of {labels}, which stay rounded")

    def say_left(self, is_whole: bool) -> Iterator[Diagnostic]:
        bench = self._bench
        left = [n for n in all_nodes(self._graph) if is_quantized(n)]
        reasons = {
            n: self._reason(n, is_whole) for n in left if n in bench.chosen or n in bench.stuck
        }
        for reason, nodes in grouped(reasons, reasons.__getitem__).items():
            labels = listing((node.label for node in nodes), 3)
            if reason:
                yield warning(f"cannot return {labels} to float: {reason}")
            elif not (is_whole and bench.stuck):
                count = plural(len(nodes), "Q or DQ node")
                yield note(f"kept {count} for the neighbours that stay quantised")

    def _reason(self, node: Node, is_whole: bool) -> str:
        """Return why a node is still there; nothing if it is for a neighbour."""
        if reason := self._bench.stuck.get(node):
            return reason
        numbers = node.outputs[0] if is_quantizer(node) else node.inputs[0]
        if numbers in self._bench.inputs or numbers in self._bench.pinned:
            end = "input" if numbers in self._bench.inputs else "output"
            return f"the {end} {quoted(numbers.name)} holds integers"
        others = [each for each in (*numbers.writers, *numbers.readers) if each is not node]
        chosen, stuck = self._bench.chosen, self._bench.stuck
        if any(each in stuck or each not in chosen for each in others):
            return ""
        if other := next(
            (each for each in others if not (is_quantized(each) or is_link(each))), None
        ):
            return f"{quoted(other.label)} works on its integers"
        return "its integers or its scale are not stored" if is_whole else ""
