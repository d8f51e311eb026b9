"""A function that a model defines for itself."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from textir.ir.attributes import AttributeForm
from textir.ir.graph import Graph
from textir.ir.node import Node
from textir.ir.proto import OperatorSetIdProto
from textir.ir.tensor import Tensor, Variable
from textir.ir.transaction import lent


class Function(Graph):
    """A graph that nodes call by domain and name. `attrs` maps each name to a default or None."""

    DEFAULT_DOMAIN = "onnx_graphsurgeon"

    attrs: dict[str, Any] = lent("_attrs")
    _attrs: dict[str, Any]
    overload = ""
    forms: dict[str, AttributeForm] | None = None

    def __init__(
        self,
        name: str,
        domain: str | None = None,
        nodes: Iterable[Node] | None = None,
        inputs: Iterable[Tensor] | None = None,
        outputs: Iterable[Tensor] | None = None,
        doc_string: str | None = None,
        opset: int | None = None,
        import_domains: Iterable[OperatorSetIdProto] | None = None,
        functions: Iterable[Function] | None = None,
        attrs: dict[str, Any] | None = None,
        ir_version: int | None = None,
    ) -> None:
        super().__init__(
            nodes,
            inputs,
            outputs,
            name,
            doc_string,
            opset,
            import_domains,
            functions=functions,
            ir_version=ir_version,
        )
        self.domain = self.DEFAULT_DOMAIN if domain is None else domain
        self.attrs = {} if attrs is None else attrs

    @property
    def unique_id(self) -> tuple[str, str]:
        return self.domain, self.name

    @property
    def key(self) -> tuple[str, str, str]:
        """The `callee` of the nodes that call this function."""
        return self.domain, self.name, self.overload

    def __call__(
        self,
        graph: Graph,
        inputs: Iterable[Any] | None = None,
        outputs: Iterable[Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> list[Tensor]:
        """Add a call to `graph` and return its outputs. The arguments are those of `layer`."""
        wanted = [tensor.name for tensor in self.outputs] if outputs is None else list(outputs)
        made = graph.layer(inputs, wanted, *args, op=self.name, domain=self.domain, **kwargs)
        graph.nodes[-1].overload = self.overload or None
        for given, tensor, own in zip(wanted, made, self.outputs, strict=False):
            if given is not tensor and isinstance(tensor, Variable):
                tensor.value_type = own.value_type
        return made

    def _owns_functions(self, asked: bool | None) -> bool:
        return bool(asked)

    def _identity(self) -> tuple[Any, ...]:
        return self.key, self.opset, self.import_domains
