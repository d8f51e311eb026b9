"""What a program derives an exporter of its own from."""

from typing import Any


class BaseExporter:
    """Turns graphs into some other form."""

    @staticmethod
    def export_graph(graph: Any) -> Any:
        raise NotImplementedError("a subclass defines export_graph")
