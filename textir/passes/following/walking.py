"""One pass of repairs over a model, through its subgraphs and functions."""

from __future__ import annotations

from collections.abc import Sequence

from textir.analysis.calls import Calls
from textir.analysis.sizes.algebra import Size, Term, is_unnamed, variables
from textir.ir.attributes import AttributeRef
from textir.ir.dtypes import BOOL, INT64
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.names import Namer
from textir.ir.node import Node
from textir.ir.order import sorted_nodes
from textir.ir.tensor import Tensor, Variable
from textir.ir.walk import all_nodes, nested, reads
from textir.operators.traits import CUMULATIVE, MEASURING, RECURRENT
from textir.passes.following.building import BodyFrame, RepairBuilder
from textir.passes.following.choices import Choices, Stuck
from textir.passes.following.growing import Grower, Wanted
from textir.passes.following.numbers import SizeNumbers
from textir.passes.following.positions import HiddenPositions
from textir.passes.following.repairs import Repairer
from textir.passes.following.tracking import Tracker
from textir.passes.merge import encoded
from textir.passes.prefix import rename_functions

#: How the first values of a loop's states must grow, by the loop's label and the state's slot.
LoopStates = dict[tuple[str, int], Wanted]


class StateGrew(Exception):
    """A loop's body has been walked with a state that was too small, so the pass starts again."""


class Walker:
    """Repairs each node in running order, or raises `Stuck`."""

    def __init__(
        self, model: Graph, tracker: Tracker, choices: Choices, states: LoopStates
    ) -> None:
        self.model, self.tracker, self.choices, self._states = model, tracker, choices, states
        self.builder = RepairBuilder(model, tracker, choices)
        self._grower = Grower(self.builder, self._visit_plain)
        self._numbers = SizeNumbers(self.builder)
        self._repairer = Repairer(self.builder, self._grower, self._numbers)
        self._positions = HiddenPositions(self.builder)
        #: The step at which each value of the main graph was reached.
        self.step_of: dict[str, int] = {}
        #: The first node that seems to mix the rows of the batch, with its step.
        self.suspect: tuple[int, Stuck] | None = None
        #: The first that does so with data, even if no run shows it.
        self.mixing: Stuck | None = None
        self._functions = {function.key: function for function in model.functions}
        self._variants: dict[Function, dict[bytes, Function]] = {}

    def run(self) -> None:
        self._enter(self.model)
        for tensor, dims in self.tracker.change.shapes.items():
            self.tracker.state(tensor, tensor.elem_type, dims)
            self.builder.note_witnesses(tensor)
            self._numbers.note(tensor, is_input=True)
        self._walk(self.builder.frame)
        self._close(self.builder.frame)
        self._retire_functions()
        self.builder.drop_replaced()

    def _enter(self, scope: Graph) -> None:
        for facts in self.tracker.both:
            facts.enter(scope)

    def _walk(self, frame: BodyFrame) -> None:
        with self.builder.within(frame):
            for node in sorted_nodes(frame.scope):
                self.choices.step += 1
                self.builder.node = node
                if node.callee in self._functions:
                    self._visit_call(node, self._functions[node.callee])
                elif node.standard_op == "If":
                    self._visit_if(node)
                elif node.standard_op == "Loop" or (node.op == "Scan" and self.model.opset > 8):
                    self._visit_loop(node)
                else:
                    self._visit_plain(node)
                for tensor in node.outputs:
                    self.builder.note_witnesses(tensor)
                    self._numbers.note(tensor)
                    if frame.scope is self.model:
                        self.step_of[tensor.name] = self.choices.step

    def _close(self, frame: BodyFrame) -> None:
        if list(map(id, frame.nodes)) != list(map(id, frame.scope.nodes)):
            frame.scope.nodes = frame.nodes

    def _visit_plain(self, node: Node) -> None:
        tracker = self.tracker
        # A node that cannot take the old sizes either lies in a branch that does not run.
        is_reached = tracker.fits(node)
        dims = self._repairer.repair(node) if is_reached else None
        self.builder.add(node)
        if is_reached and (fault := tracker.fault(node)):
            raise Stuck(node, f"cannot take another size: {fault}")
        if is_reached:
            self._positions.look(node)
        if dims and node.outputs[0] in tracker.before.types:
            tracker.state(node.outputs[0], tracker.before.types[node.outputs[0]].elem_type, dims)
        if self._mixes_rows(node):
            stuck = Stuck(node, "mixes the rows of the batch")
            self.suspect = self.suspect or (self.choices.step, stuck)
            if node.outputs[0] in tracker.from_data:
                self.mixing = self.mixing or stuck

    def _mixes_rows(self, node: Node) -> bool:
        """Whether it works along the batch, or its result has that other than once."""
        tracker = self.tracker
        if node.op in MEASURING | {"CastLike"} or not any(map(tracker.rows, node.inputs)):
            return False
        source, result = tracker.dims(node.inputs[0]), node.outputs[0]
        if source and (axes := self._axes_worked_along(node, len(source))):
            return any(tracker.has_batch(source[axis]) for axis in axes)
        is_known = tracker.before.static_shape(result) is not None
        is_known = is_known and not any(map(is_unnamed, tracker.dims(result)))
        return is_known and len(tracker.rows(result)) != 1

    def _axes_worked_along(self, node: Node, rank: int) -> Sequence[int]:
        op, axis = node.standard_op, node.attrs.get("axis", -1)
        if op in ("Softmax", "LogSoftmax", "Hardmax") and self.model.opset < 13:
            return range(node.attrs.get("axis", 1) % rank, rank)
        if op in ("LayerNormalization", "RMSNormalization"):
            return range(axis % rank, rank)
        if op in CUMULATIVE:
            return [n for n in self.tracker.entries(node.input(1)) if isinstance(n, int)]
        if op in RECURRENT:
            return [node.attrs.get("layout", 0)]
        return [axis] * (op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization"))

    def _visit_if(self, node: Node) -> None:
        tracker, build = self.tracker, self.builder
        branches = [node.attrs["then_branch"], node.attrs["else_branch"]]
        frames = [build.frame.inner(branch) for branch in branches]
        # The branch that was taken, if sizes decide that; twice, if it always is.
        known = (facts.values.get(node.inputs[0]) for facts in tracker.both)
        taken = [int(not data.array().item()) for data in known if data]
        for index, frame in enumerate(frames):
            if taken == [1 - index] * 2:
                frame.nodes = frame.scope.nodes[:]
            else:
                self._enter(frame.scope)
                self._walk(frame)
        build.node = node
        for index, output in enumerate(node.outputs):
            results = [branch.outputs[index] for branch in branches]
            if taken:
                tracker.adopt(output, results[taken[0]], with_values=len(taken))
            elif tracker.before.shape(results[0]) == tracker.before.shape(results[1]):
                for frame, other in zip(frames, results[::-1], strict=True):
                    self._grow_result(frame, index, dict(enumerate(tracker.dims(other))))
                tracker.adopt(output, branches[0].outputs[index], with_values=0)
        for frame in frames:
            self._close(frame)
        self.builder.frame.nodes.append(node)

    def _grow_result(self, frame: BodyFrame, index: int, wanted: Wanted) -> None:
        with self.builder.within(frame):
            result = frame.scope.outputs[index]
            grown = self._grower.grown(result, wanted)
            if grown is not result:
                self.builder.repairs[self.builder.node] = "a result of a fixed size"
                frame.scope.outputs[index] = grown
                if isinstance(grown, Variable):
                    grown.elem_type = self.tracker.before.types[result].elem_type

    def _visit_loop(self, node: Node) -> None:
        tracker, body = self.tracker, node.attrs["body"]
        is_loop = node.op == "Loop"
        first, scanned = (2, 0) if is_loop else (0, node.attrs["num_scan_inputs"])
        states = range(first, len(node.inputs) - scanned)
        self._enter(body)
        for slot in states:
            self._grower.operand(node, slot, self._states.get((node.label, slot), {}))
            tracker.adopt(body.inputs[slot], node.inputs[slot], with_values=0)
        trips = self._trips(node) if is_loop else self._scanned(node, states.stop)
        frame, mixing = self.builder.frame.inner(body), self.mixing
        self._walk(frame)
        if trips and tracker.has_batch(trips):  # it takes one row at a time
            self.mixing = mixing
        self.builder.node = node
        for index, slot in enumerate(states):
            given, result = node.inputs[slot], body.outputs[index + is_loop]
            if tracker.before.shape(given) == tracker.before.shape(result):
                pairs = enumerate(zip(tracker.dims(given), tracker.dims(result), strict=False))
                more = {i: (a, b) for i, (a, b) in pairs if variables(b) > variables(a)}
                if wanted := {i: b for i, (a, b) in more.items() if tracker.is_stale(a, b)}:
                    known = self._states.setdefault((node.label, slot), {})
                    if wanted.keys() <= known.keys():
                        raise Stuck(node, "has a state whose size changes from trip to trip")
                    known.update(wanted)
                    raise StateGrew
                self._grow_result(frame, index + is_loop, dict(enumerate(tracker.dims(given))))
                tracker.adopt(node.outputs[index], given, with_values=0)
        stacked = zip(
            node.outputs[len(states) :], body.outputs[len(states) + is_loop :], strict=False
        )
        for index, (output, result) in enumerate(stacked):
            if tracker.after.shape(result) is not None:
                dims = tracker.dims(result)
                axis = node.attrs.get("scan_output_axes", [0] * (index + 1))[index]
                dims.insert(axis % (len(dims) + 1), trips or tracker.after.unknown(node))
                tracker.state(output, tracker.after.types[result].elem_type, dims)
        tracker.from_data.update(node.outputs)
        self._close(frame)
        self.builder.frame.nodes.append(node)

    def _trips(self, loop: Node) -> Term | None:
        """Return a Loop's count of trips. One for each old position follows the length."""
        tracker, build = self.tracker, self.builder
        for tensor, code in zip(loop.attrs["body"].inputs, (INT64, BOOL), strict=False):
            tracker.state(tensor, code, [])
        count: Term | None = next(iter(tracker.entries(loop.input(0))), None)
        read: list[Term] = [dim for tensor in reads(loop) for dim in tracker.dims(tensor)]
        for size in read:
            if (
                count
                and count != 1
                and tracker.is_stale(count, size)
                and not tracker.has_batch(size)
            ):
                build.replace(loop, 0, build.count(size), f"count of trips {count}")
                return size
        return count

    def _scanned(self, scan: Node, first: int) -> Term | None:
        """Hand a Scan's body its slices, and return the size that is scanned."""
        tracker, trips, count = self.tracker, None, len(scan.inputs) - first
        for slot, axis in enumerate(scan.attrs.get("scan_input_axes", [0] * count), first):
            if dims := tracker.dims(scan.inputs[slot]):
                trips, piece = dims.pop(axis), scan.attrs["body"].inputs[slot]
                tracker.state(piece, tracker.after.types[scan.inputs[slot]].elem_type, dims)
                tracker.from_data.add(piece)
        return trips

    def _visit_call(self, call: Node, function: Function) -> None:
        """Repair a copy for each call, since another call may need other repairs or none."""
        tracker, build, outer = self.tracker, self.builder, self.builder.frame
        copy, repaired = function.copy(), len(build.repairs)
        namer, passed = Namer.of_values(copy), dict[Size, Tensor]()

        def ask_caller(size: Size) -> Tensor:
            if size not in passed:
                with build.within(outer):
                    measured = build.size(size)
                call.inputs += [Variable.empty() for _ in copy.inputs[len(call.inputs) :]]
                call.inputs.append(measured)
                passed[size] = Variable(namer.fresh(f"{size if size.isidentifier() else 'a'}_dim"))
                copy.inputs.append(passed[size])
                tracker.adopt(passed[size], measured)
            return passed[size]

        frame = BodyFrame(copy, namer, ask_caller=ask_caller)
        references = _bind(copy, call)
        build.shared.update(t for node, *_ in references for t in node.outputs)
        build.shared.update(t for scope in nested(copy) for t in scope.outputs)
        self._enter(copy)
        with build.within(frame):
            for formal, given in zip(copy.inputs, call.inputs, strict=False):
                tracker.adopt(formal, given)
                build.note_witnesses(formal)
        self._walk(frame)
        self._close(frame)
        for output, result in zip(call.outputs, copy.outputs, strict=False):
            tracker.adopt(output, result)
        for node, name, reference, value in references:
            if node.attrs.get(name) is value:
                node.attrs[name] = reference
        if len(build.repairs) > repaired:
            call.op = self._variant(function, copy).name
        outer.nodes.append(call)

    def _variant(self, function: Function, copy: Function) -> Function:
        variants = self._variants.setdefault(function, {})
        if (wire := encoded(copy)) not in variants:
            copy.name = Namer(f.name for f in self.model.functions).fresh(function.name)
            self.model.functions.append(copy)
            variants[wire] = copy
        return variants[wire]

    def _retire_functions(self) -> None:
        """A function that nothing calls any more gives its place and name to its first variant."""
        functions = self.model.functions
        needed = set(Calls(functions).reach(self.model.nodes)[1])
        staying = [f for f in functions if f in needed or f not in self._variants]
        called = {node.callee for function in staying for node in all_nodes(function)}
        for function, variants in self._variants.items():
            if function not in needed and function.key not in called:
                heir = next(iter(variants.values()))
                others = [other for other in functions if other is not heir]
                functions[:] = [heir if other is function else other for other in others]
                rename_functions(self.model, {heir: function.name})


def _bind(function: Function, call: Node) -> list[tuple[Node, str, AttributeRef, object]]:
    """Put a call's attributes in place of the references to them, and return what was replaced."""
    replaced = []
    for node in all_nodes(function):
        for name, reference in list(node.attrs.items()):
            if isinstance(reference, AttributeRef):
                value = call.attrs.get(reference.name, function.attrs.get(reference.name))
                replaced.append((node, name, reference, value))
                if value is None:
                    del node.attrs[name]
                else:
                    node.attrs[name] = value
    return replaced
