"""A graph. The root graph also carries the model's header and functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from textir.errors import Error, printable, quoted
from textir.ir.attributes import Body
from textir.ir.binding import bound_from_outside
from textir.ir.data import to_str
from textir.ir.declaration import Declaration, Role
from textir.ir.habits import Habits
from textir.ir.links import NodeList
from textir.ir.node import DEFAULT_DOMAINS, Node
from textir.ir.origin import Layout, Origin
from textir.ir.proto import ModelProto, OperatorSetIdProto
from textir.ir.tensor import Constant, Tensor
from textir.ir.transaction import Recorded, Transaction, lend, lent, open_transactions
from textir.ir.wire import set_text

if TYPE_CHECKING:
    from textir.ir.function import Function

Method = TypeVar("Method", bound=Callable[..., Any])
_Builders = dict[str, Callable[..., Any]]
_PLAIN = {int, float, str, Constant}


def _header_text(field: str) -> Any:
    """Return a property for a string of the header, which need not be UTF-8."""
    return property(
        lambda graph: to_str(getattr(graph.header, field)),
        lambda graph, text: set_text(graph.header, field, text),
    )


class Graph(Body, Recorded):
    """Nodes with inputs and outputs. `==` compares contents; sets and dicts go by identity."""

    DEFAULT_OPSET = 11
    #: What `register` has added, for every opset and for single ones, under GraphSurgeon's names.
    GLOBAL_FUNC_MAP: ClassVar[_Builders] = {}
    OPSET_FUNC_MAP: ClassVar[dict[int, _Builders]] = defaultdict(dict)

    inputs: list[Tensor] = lent("_inputs", list)
    outputs: list[Tensor] = lent("_outputs", list)
    import_domains: list[OperatorSetIdProto] | None = lent("_import_domains")
    #: The model's fields, but for its graph's content, opsets and functions.
    header: ModelProto = lent("_header")
    producer_name: str = _header_text("producer_name")
    producer_version: str = _header_text("producer_version")
    #: The initializers in file order; True keeps one that nothing reads.
    initializers: dict[Constant, bool] = lent("_initializers")
    declared: dict[Role, list[Declaration]] = lent("_declared")
    _import_domains: list[OperatorSetIdProto] | None
    _header: ModelProto

    habits = Habits()
    stored_as: object = None  # on the root: the layered or source form that it was read from
    loaded = False  # from a file or a proto, so that a missing field stays missing
    hides_weights = False  # `inputs` leaves out the initializers, even where IR 3 lists them
    extra = b""  # every other GraphProto or FunctionProto field, encoded
    origin: Origin | None = None  # where a text defined it
    layout: Layout | None = None  # on the root: the text that it was parsed from

    def __init__(
        self,
        nodes: Iterable[Node] | None = None,
        inputs: Iterable[Tensor] | None = None,
        outputs: Iterable[Tensor] | None = None,
        name: str | None = None,
        doc_string: str | None = None,
        opset: int | None = None,
        import_domains: Iterable[OperatorSetIdProto] | None = None,
        producer_name: str | None = None,
        producer_version: str | None = None,
        functions: Iterable[Function] | None = None,
        ir_version: int | None = None,
    ) -> None:
        vars(self)["born"] = Transaction.latest
        self._nodes = NodeList.of(self)
        self._nodes.extend(nodes or ())
        self._inputs = list(inputs or ())
        self._outputs = list(outputs or ())
        self.name = "onnx_graphsurgeon_graph" if name is None else name
        self.doc_string = doc_string or ""
        self.import_domains = None if import_domains is None else list(import_domains)
        self._opset = self.DEFAULT_OPSET if opset is None else opset
        self._functions = list(functions or ())
        self.header = ModelProto()
        self.ir_version = ir_version
        if producer_name:
            self.producer_name = producer_name
        if producer_version:
            self.producer_version = producer_version
        self.initializers = {}
        self.declared = {"input": [], "output": [], "value_info": []}
        self.name_idx = 0  # the next number that `layer` tries in a name
        self._finish_init(opset)

    def _finish_init(self, given_opset: int | None) -> None:
        """For a subclass, so that it need not repeat the parameters."""

    @property
    def nodes(self) -> NodeList:
        return self._nodes

    @nodes.setter
    def nodes(self, nodes: Iterable[Node]) -> None:
        self._nodes[:] = nodes

    @property
    def functions(self) -> list[Function]:
        """The model's functions. Its subgraphs and functions share this list."""
        if open_transactions():
            lend(self._functions, self, "_functions")
        return self._functions

    @functions.setter
    def functions(self, functions: Iterable[Function]) -> None:
        self.functions[:] = functions

    def nest_in(self, outer: Graph) -> None:
        """Share the functions and the opset of the graph that holds this one."""
        self._functions, self._opset = outer._functions, outer.opset

    @property
    def opset(self) -> int:
        """The version of ONNX's own operators. Setting it relabels; `textir.opset` converts."""
        for entry in self._import_domains or ():
            if entry.domain in DEFAULT_DOMAINS:
                return int(entry.version)
        return self._opset

    @opset.setter
    def opset(self, version: int) -> None:
        self.relabel(version)

    def relabel(self, version: int) -> None:
        """Import this version of ONNX's own operators, and leave the nodes as they are."""
        self._opset = version
        for entry in self.import_domains or ():
            if entry.domain in DEFAULT_DOMAINS:
                entry.version = version

    @property
    def ir_version(self) -> int | None:
        return self._header.ir_version if self._header.HasField("ir_version") else None

    @ir_version.setter
    def ir_version(self, version: int | None) -> None:
        if version is None:
            self.header.ClearField("ir_version")
        else:
            self.header.ir_version = version

    def subgraphs(self, recursive: bool = False) -> Iterator[Graph]:
        # Nearly every edit asks this several times, so plain attributes are ruled out in bulk.
        candidates = {
            node: None
            for node in self._nodes
            if node._attrs
            for value in node._attrs.values()
            if type(value) not in _PLAIN
            and not (type(value) is list and value and type(value[0]) in _PLAIN)
        }
        for node in candidates:
            yield from node.subgraphs(recursive)

    def mentioned(self) -> dict[Tensor, None]:
        """Return the tensors of the inputs, nodes and outputs, in order; empty ones too."""
        found: list[Tensor] = self._inputs[:]
        for node in self._nodes:
            found += node._inputs
            found += node._outputs
        return dict.fromkeys(found + self._outputs)

    def tensors(self, check_duplicates: bool = False) -> dict[str, Tensor]:
        """Return this graph's tensors by name, without those of its subgraphs."""
        by_name: dict[str, Tensor] = {}
        for tensor in self.mentioned():
            if check_duplicates and tensor.name in by_name:
                raise Error(f"two distinct tensors are named {quoted(tensor.name)}")
            if tensor.name:
                by_name[tensor.name] = tensor
        return by_name

    @contextmanager
    def node_ids(self) -> Iterator[None]:
        """Give each node its position as `id` for the length of a `with` block."""
        nodes = self._nodes[:]
        for position, node in enumerate(nodes):
            node.id = position
        try:
            yield
        finally:
            for node in nodes:
                with suppress(AttributeError):
                    del node.id

    def layer(
        self,
        inputs: Iterable[Any] | None = None,
        outputs: Iterable[Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> list[Tensor]:
        """Add a node and return its outputs. The other arguments go to `Node`.

        A string makes a variable with a unique name that starts so; an array, a list or a
        number makes a constant.
        """
        from textir.ir.layer import add_layer

        return add_layer(self, Node(*args, **kwargs), inputs or (), outputs or ())

    @staticmethod
    def register(opsets: Iterable[int] | None = None) -> Callable[[Method], Method]:
        """Make the decorated function a method of every graph, or of those at `opsets`."""
        return lambda builder: Graph._add_builder(builder, opsets)

    @classmethod
    def _add_builder(cls, builder: Method, opsets: Iterable[int] | None) -> Method:
        if opsets is None:
            cls.GLOBAL_FUNC_MAP[builder.__name__] = builder
        for opset in opsets or ():
            cls.OPSET_FUNC_MAP[opset][builder.__name__] = builder
        return builder

    if not TYPE_CHECKING:  # it would hide every misspelt attribute from the type checker

        def __getattr__(self, name):
            if hasattr(type(self), name):  # a property failed, and its own error says why
                return object.__getattribute__(self, name)
            if not name.startswith("__") and "_functions" in vars(self):
                builder = (
                    self.OPSET_FUNC_MAP.get(self.opset, {}).get(name)
                    or self.GLOBAL_FUNC_MAP.get(name)
                    or next((f for f in self._functions if f.name == name), None)
                )
                if builder is not None:
                    return partial(builder, self)
            if opsets := sorted(n for n, known in self.OPSET_FUNC_MAP.items() if name in known):
                raise AttributeError(f"'{name}' is registered for opsets {opsets} only")
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def copy(self, tensor_map: dict[str, Tensor] | None = None) -> Self:
        """Return an independent copy that shares only the bytes of weights.

        For a subgraph, `tensor_map` gives the outer tensors that the copy reads, by name.
        """
        from textir.ir.copying import copy_graph

        return copy_graph(self, tensor_map)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    @bound_from_outside
    def cleanup(
        self,
        remove_unused_node_outputs: bool = False,
        recurse_subgraphs: bool = True,
        remove_unused_graph_inputs: bool = False,
        recurse_functions: bool | None = None,
    ) -> Self:
        """Remove what the outputs do not depend on."""
        raise NotImplementedError

    @bound_from_outside
    def toposort(
        self,
        recurse_subgraphs: bool = True,
        recurse_functions: bool | None = None,
        mode: str | None = None,
    ) -> Self:
        """Put producers before consumers. `mode` is "full", "nodes" or "functions"."""
        raise NotImplementedError

    @bound_from_outside
    def fold_constants(
        self,
        fold_shapes: bool = True,
        recurse_subgraphs: bool = True,
        partitioning: str | None = None,
        error_ok: bool = True,
        flatten_subgraphs: bool = True,
        size_threshold: int | None = None,
        should_exclude_node: Callable[[Node], bool] | None = None,
        recurse_functions: bool | None = None,
    ) -> Self:
        """Replace what can be computed now by constants.

        Nodes are evaluated one by one, so every `partitioning` gives the same result.
        """
        raise NotImplementedError

    def _owns_functions(self, asked: bool | None) -> bool:
        return True if asked is None else asked

    def _identity(self) -> tuple[Any, ...]:
        functions = {function.unique_id for function in self._functions}
        return self.opset, self.import_domains, self.ir_version, functions

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Graph)
            and self._identity() == other._identity()
            and (self._inputs, self._outputs) == (other._inputs, other._outputs)
            and self._nodes == other._nodes
        )

    __hash__ = object.__hash__

    @bound_from_outside
    def __repr__(self) -> str:
        raise NotImplementedError

    @bound_from_outside
    def _repr_html_(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        """Every node, as GraphSurgeon prints a graph."""
        nodes = "\n".join(map(repr, self._nodes))
        return (
            f"{type(self).__name__} {printable(str(self.name))} (Opset {self.opset})\n"
            f"Inputs: {self._inputs}\nNodes: {nodes}\nOutputs: {self._outputs}"
        )
