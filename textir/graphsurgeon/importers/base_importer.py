"""What a program derives an importer of its own from."""

from typing import Any


class BaseImporter:
    """Makes graphs from some other form."""

    @staticmethod
    def import_graph(graph: Any) -> Any:
        raise NotImplementedError("a subclass defines import_graph")
