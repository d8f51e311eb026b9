"""`merge`: feed values of one model into the inputs of another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from textir.analysis.describe import describe_type
from textir.analysis.name_clashes import overlapping_names
from textir.analysis.sizes.facts import inferred_types
from textir.diagnostics import Reporter, ignore, note
from textir.errors import Error, clip, listing, plural, quoted, suggestion
from textir.ir.contents import imported_domain, opset_imports, opset_versions
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer, all_values, rename_values
from textir.ir.node import Node
from textir.ir.order import sorted_functions
from textir.ir.proto import FunctionProto, GraphProto
from textir.ir.rewiring import (
    drop_habits,
    raise_ir_version,
    redirect_everywhere,
    true_inputs,
)
from textir.ir.tensor import Constant, Tensor, Variable
from textir.ir.transaction import transaction
from textir.ir.value_type import ValueType
from textir.ir.walk import all_graphs, all_nodes, defined, nested, nested_nodes
from textir.operators.schemas import domain_of, find_schema
from textir.passes.extract import Names, cut, name_list, top_level_value
from textir.passes.merge_stages import common_ends, in_families, share_copies
from textir.passes.opset import opset
from textir.passes.prefix import prefix, rename_functions
from textir.storage.writer import Writer

IoMap = Iterable[tuple[str, str]] | Mapping[str, str]
Joints = dict[Tensor, Tensor]  # each connected input, with what feeds it


def merge(
    graph: Graph,
    other: Graph,
    io_map: IoMap = (),
    *,
    prefix1: str | None = None,
    prefix2: str | None = None,
    inputs: Names = None,
    outputs: Names = None,
    strict: bool = False,
    before: bool = False,
    report: Reporter = ignore,
) -> Graph:
    """Add `other` to `graph`. Each pair of `io_map` names a value of `graph` and the input of
    `other` that it feeds, both without their prefixes. `other` is left as it is.
    With `before`, it goes in front: a pair names a value of `other` and an input of `graph`.

    Without pairs, the parts of a model that `extract` has split join by the names of their ends.
    Clashing inner names are renamed and opsets converted, unless `strict` refuses that.
    """
    pairs = list(io_map.items() if isinstance(io_map, Mapping) else io_map)
    wanted = [None if names is None else name_list(names) for names in (inputs, outputs)]

    with transaction():
        second = other.copy()
        front, back = (second, graph) if before else (graph, second)
        common = [] if pairs or prefix1 or prefix2 or strict else common_ends(front, back)
        if common:
            pairs = [(name, name) for name in common]
            report(note(f"connected by name: {listing(common)}"))
        joints = _joints(front, back, pairs, "first" if before else "second")
        unprefixed = {t.name: t for model in (back, front) for t in defined(model)}
        for model, text in ((graph, prefix1), (second, prefix2)):
            if text:
                prefix(model, text)
        if strict:
            _refuse_differences(front, back, joints)
        fed, given = (front.inputs[:], back.inputs[:]), (back.outputs[:], front.outputs[:])
        merger = _Merger(graph, second, before, joints, report)
        merger.run(wanted[0], wanted[1], unprefixed, are_stages=bool(common))
        if common and inputs is None:
            graph.inputs = in_families(graph.inputs, *fed)
        if common and outputs is None:
            graph.outputs = in_families(graph.outputs, *given)
    return graph


def _joints(front: Graph, back: Graph, pairs: list[tuple[str, str]], which: str) -> Joints:
    theirs = {tensor.name: tensor for tensor in back.inputs}
    joints: Joints = {}
    for source, target in pairs:
        ours = top_level_value(front, source)
        if target not in theirs:
            hint = suggestion(target, theirs, 3) or f"; its inputs are {listing(theirs)}"
            raise Error(f"the {which} model has no input {quoted(target)}{hint}")
        if theirs[target] in joints:
            raise Error(f"the input {quoted(target)} is connected twice")
        joints[theirs[target]] = ours
    return joints


def _refuse_differences(first: Graph, second: Graph, joints: Joints) -> None:
    found = []
    if first.ir_version != second.ir_version:
        found.append(f"IR versions differ: {first.ir_version} and {second.ir_version}")
    ours, theirs = opset_versions(first), opset_versions(second)
    for domain in ours.keys() & theirs.keys():
        if ours[domain] != theirs[domain]:
            found.append(f"opsets of {quoted(domain)} differ: {ours[domain]} and {theirs[domain]}")
    pairs = [(source.name, target.name) for target, source in joints.items()]
    for kind, names in overlapping_names(first, second, pairs):
        found.append(f"{kind} names clash: {listing(names)}")
    if found:
        raise Error("a strict merge is refused:\n  " + "\n  ".join(found))


class _Merger:
    """Moves the second model into the first, once their types, opsets and functions agree."""

    def __init__(
        self, first: Graph, second: Graph, before: bool, joints: Joints, report: Reporter
    ) -> None:
        self.first, self.second, self.joints, self.report = first, second, joints, report
        self.front, self.back = (second, first) if before else (first, second)

    def run(
        self,
        inputs: list[str] | None,
        outputs: list[str] | None,
        unprefixed: dict[str, Tensor],
        are_stages: bool,
    ) -> None:
        first, front, back = self.first, self.front, self.back
        self._check_types()
        self._align_versions()
        self._join_metadata()
        self._join_functions()
        sources = set(self.joints.values())
        kept = [t for t in front.outputs if t not in sources or t.name in (outputs or ())]
        known = {tensor.name: tensor for tensor in (*defined(back), *defined(front))}
        known |= {tensor.name: tensor for tensor in (*back.outputs, *kept)}
        known = {n: self.joints.get(t, t) for n, t in (unprefixed | known).items()}
        chosen = [
            None if names is None else [top_level_value(first, name, known) for name in names]
            for names in (inputs, outputs)
        ]
        self._connect()
        if are_stages:
            share_copies(front, back)
        self._settle_names([*front.inputs, *kept, *back.inputs, *back.outputs])
        self._absorb(kept)
        if inputs is not None or outputs is not None:
            results = first.outputs if chosen[1] is None else chosen[1]
            cut(first, chosen[0], results, keep_unused=inputs is None)

    def _check_types(self) -> None:
        stated = all(t.value_type and t.value_type.shape is not None for t in self.joints.values())
        inferred = {} if stated else inferred_types(self.front)
        declared = {entry.tensor: entry.type for entry in self.back.declared["input"]}
        symbols: dict[str, str | int | None] = {}
        for target, source in self.joints.items():
            ours = inferred.get(source) or source.value_type
            theirs = declared.get(target) or target.value_type
            if ours and theirs and not ours.admits(theirs):
                raise Error(
                    f"{quoted(source.name)} is {describe_type(ours)}, "
                    f"but the input {quoted(target.name)} takes {describe_type(theirs)}"
                )
            if ours and theirs and ours.shape and theirs.shape:
                pairs = zip(theirs.shape, ours.shape, strict=True)
                symbols |= {name: dim for name, dim in pairs if isinstance(name, str)}
        # One symbol must not come to mean two sizes, or runtimes share the wrong buffers.
        in_use = {
            dim for t in all_values(self.front) if isinstance(t, Variable) for dim in t.shape or ()
        }
        rebound = {name: dim for name, dim in symbols.items() if name in in_use and dim != name}
        for tensor in all_values(self.back) if rebound else ():
            if isinstance(tensor, Variable) and tensor.shape:
                tensor.shape = [rebound.get(dim, dim) for dim in tensor.shape]

    def _align_versions(self) -> None:
        models = {"first": self.first, "second": self.second}
        versions = [opset_versions(model) for model in models.values()]
        for domain in sorted(versions[0].keys() & versions[1].keys()):
            newest = max(each[domain] for each in versions)
            for (which, model), each in zip(models.items(), versions, strict=True):
                if each[domain] == newest:
                    continue
                if domain:
                    _raise_custom_opset(model, domain, each[domain], newest)
                else:
                    opset(model, newest, report=self.report)
                    said = f"converted the {which} model from opset {each[domain]} to {newest}"
                    self.report(note(said))
        newest = max(model.ir_version or 0 for model in models.values())
        for model in models.values():
            raise_ir_version(model, newest)
        missing = [e for e in opset_imports(self.second) if imported_domain(e) not in versions[0]]
        self.first.import_domains = opset_imports(self.first) + missing

    def _join_metadata(self) -> None:
        ours, theirs = self.first.header, self.second.header
        if theirs.training_info:
            raise Error("the second model has training information, which cannot be merged")
        frames = [GraphProto.FromString(model.extra) for model in (self.first, self.second)]
        for into, entries in ((ours, theirs.metadata_props), (frames[0], frames[1].metadata_props)):
            known = {entry.key: entry.value for entry in into.metadata_props}
            for entry in entries:
                if entry.key not in known:
                    into.metadata_props.append(entry)
                elif known[entry.key] != entry.value and into is ours:
                    raise Error(
                        f"the models' metadata disagree on {quoted(str(entry.key))}: "
                        f"{quoted(str(known[entry.key]))} and {quoted(str(entry.value))}; "
                        "change or strip one"
                    )
        self.first.extra = frames[0].SerializeToString()
        devices = {configuration.name: configuration for configuration in ours.configuration}
        for configuration in theirs.configuration:
            if configuration.name not in devices:
                ours.configuration.append(configuration)
            elif devices[configuration.name] != configuration:
                raise Error(f"the device configurations named {quoted(configuration.name)} differ")

    def _join_functions(self) -> None:
        ours = {function.key: function for function in self.first.functions}
        namer = Namer(f.name for f in (*self.first.functions, *self.second.functions))
        # Callees come first, so a caller of a renamed function no longer equals its twin.
        for function in sorted_functions(self.second.functions):
            if function.key in ours and encoded(function) != encoded(ours[function.key]):
                name = namer.fresh(function.name)
                said = f"renamed the second model's function {clip(function.name)} to {clip(name)}"
                self.report(note(said))
                rename_functions(self.second, {function: name})

    def _connect(self) -> None:
        back = self.back
        for target, source in self.joints.items():
            back.inputs = [tensor for tensor in back.inputs if tensor is not target]
            if isinstance(target, Constant):
                back.initializers.pop(target, None)
            redirect_everywhere(nested(back)[1:], target, source)
            if target.name == source.name:
                redirect_everywhere([back], target, source)
            elif any(tensor is target for tensor in back.outputs):
                if isinstance(target, Constant):
                    target.to_variable(target.dtype, target.shape)
                back.nodes.append(Node("Identity", inputs=[source], outputs=[target]))
            if isinstance(source, Variable) and source.value_type is None:
                source.value_type = _without_symbols(target.value_type)
        for scope in nested(back):
            entries = scope.declared["value_info"]
            scope.declared["value_info"] = [e for e in entries if e.tensor not in self.joints]

    def _settle_names(self, ends: list[Tensor]) -> None:
        in_front = all_values(self.front)
        shared = set(in_front)
        behind = [tensor for tensor in all_values(self.back) if tensor not in shared]
        ours, theirs = (in_front, behind) if self.front is self.first else (behind, in_front)
        weights = {*self.first.inputs, *self.second.inputs} - {
            *true_inputs(self.first),
            *true_inputs(self.second),
        }
        fixed = set(ends) - weights
        their_fixed = {tensor.name for tensor in theirs if tensor in fixed}
        if clashes := [t.name for t in ours if t in fixed and t.name in their_fixed]:
            raise Error(
                f"both models have an input or output named {listing(clashes)}; "
                f"connect them with {clip(clashes[0])}={clip(clashes[0])} if they are one input, "
                "or keep them apart with --prefix1 or --prefix2"
            )
        namer = Namer(tensor.name for tensor in (*ours, *theirs))
        taken = {tensor.name for tensor in ours}
        renames = [
            (self.first, [t for t in ours if t.name in their_fixed]),
            (self.second, [t for t in theirs if t.name in taken and t not in fixed]),
        ]
        changes = []
        for model, tensors in renames:
            names = {tensor: namer.fresh(tensor.name) for tensor in tensors}
            changes += [(tensor.name, name) for tensor, name in names.items()]
            rename_values(model, names)
        labels = Namer.of_nodes(self.first)
        taken = set(labels.taken)
        labels.taken |= Namer.of_nodes(self.second).taken
        for node in nested_nodes(self.second):
            if node.name and node.name in taken:
                changes.append((node.name, labels.fresh(node.name)))
                node.name = changes[-1][1]
        if changes:
            shown = ", ".join(f"{clip(old, 40)} → {clip(new, 40)}" for old, new in changes[:4])
            more = ", …" if len(changes) > 4 else ""
            self.report(note(f"renamed {plural(len(changes), 'clashing name')}: {shown}{more}"))

    def _absorb(self, kept_outputs: list[Tensor]) -> None:
        first, second = self.first, self.second
        if first.habits != second.habits:
            drop_habits(second)
        place = len(first.nodes) if self.front is first else 0
        first.nodes[place:place] = second.nodes[:]
        second.nodes.clear()
        first.inputs = [*self.front.inputs, *self.back.inputs]
        staying = dict.fromkeys([*kept_outputs, *self.back.outputs])
        declared = {entry.tensor for entry in first.declared["value_info"]}
        first.declared["value_info"] += [
            entry
            for entry in self.front.declared["output"]
            if entry.tensor not in staying and entry.tensor not in declared and entry.tensor.writers
        ]
        first.outputs = list(staying)
        first.initializers |= second.initializers
        for role, entries in second.declared.items():
            first.declared[role] += entries
        annotations = GraphProto.FromString(second.extra).quantization_annotation
        first.extra += GraphProto(quantization_annotation=annotations).SerializeToString()
        first.extra = GraphProto.FromString(first.extra).SerializeToString()
        known = {function.key for function in first.functions}
        first.functions += [function for function in second.functions if function.key not in known]
        for scope in all_graphs(first)[1:]:
            scope.nest_in(first)


def _without_symbols(value_type: ValueType | None) -> ValueType | None:
    if value_type is None or not value_type.shape:
        return value_type
    return value_type.with_shape(dim if isinstance(dim, int) else None for dim in value_type.shape)


def encoded(function: Function) -> bytes:
    proto = FunctionProto()
    Writer(function.habits).function(function, proto)
    return proto.SerializeToString()


def _raise_custom_opset(model: Graph, domain: str, old: int, new: int) -> None:
    """No converter knows other domains, so only operators that did not change can go along."""
    for node in all_nodes(model):
        if domain_of(node) == domain:
            before, after = (find_schema(node.op, domain, version) for version in (old, new))
            if not (before and after and before.since_version == after.since_version):
                raise Error(
                    f"the models use versions {old} and {new} of the domain {quoted(domain)}, "
                    f"and its {clip(node.op)} cannot be converted"
                )
    for root in (model, *model.functions):
        for entry in root.import_domains or ():
            if entry.domain == domain:
                entry.version = new
