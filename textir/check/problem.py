"""One thing that is wrong with a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from textir.errors import clip, quoted
from textir.ir.node import Node


@dataclass
class Problem:
    rule: str
    message: str
    subject: Any = None  # a Node, a Declaration, a Constant, a Graph, or None for the model
    #: Which part to point at: ("input", slot), ("output", slot), ("attribute", name) or ("op", 0).
    part: tuple[str, int | str] | None = None
    severity: str = "error"
    name: str = ""  # the value that is not defined

    @property
    def key(self) -> tuple[str, str]:
        """What stays the same when the model is renamed or edited elsewhere."""
        return self.rule, self.subject.op if isinstance(self.subject, Node) else ""

    @property
    def where(self) -> str:
        if isinstance(self.subject, Node):
            return f"node {quoted(self.subject.label)} ({clip(self.subject.op)})"
        return ""

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message
