"""The one type for a problem, a warning or a remark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Self

from textir.errors import clip, quoted

Severity = Literal["error", "warning", "note"]
#: ("input", slot), ("output", slot), ("attribute", name) or ("op", 0).
NodePart = tuple[str, int | str]


class Diagnostic(str):
    """Something to tell the user about a model or a text.

    It is also the string that says it, so that `report=print` works; a warning's starts with
    "warning: ". Its words are fixed when it is made, so they outlive edits of its subject.
    """

    rule: str  # which check found it
    message: str
    subject: Any  # a Node, a Declaration, a Constant, a Graph, or None for the model
    part: NodePart | None
    severity: Severity
    name: str  # the value that is not defined
    span: tuple[int, int] | None  # offsets into a text
    operator: str
    description: str  # the message, after the node that it is about

    def __new__(
        cls,
        rule: str,
        message: str,
        subject: Any = None,
        part: NodePart | None = None,
        severity: Severity = "error",
        name: str = "",
        span: tuple[int, int] | None = None,
    ) -> Self:
        operator: str | None = vars(subject).get("op") if subject is not None else None
        description = message
        if operator is not None:
            description = f"node {quoted(subject.label)} ({clip(operator)}): {message}"
        self = super().__new__(
            cls, f"warning: {description}" if severity == "warning" else description
        )
        self.rule, self.message, self.subject, self.part = rule, message, subject, part
        self.severity, self.name, self.span = severity, name, span
        self.operator, self.description = operator or "", description
        return self

    def __getnewargs__(self) -> tuple[str, str, Any, Any, str]:  # type: ignore[override]
        return self.rule, self.description, None, None, self.severity

    @property
    def start(self) -> int:
        return self.span[0] if self.span else 0

    @property
    def end(self) -> int:
        return self.span[1] if self.span else 0

    def at(self, start: int, end: int) -> Diagnostic:
        """Return the same, about this span of a text."""
        return Diagnostic(
            self.rule, self.message, self.subject, self.part, self.severity, self.name, (start, end)
        )

    def shifted(self, distance: int) -> Diagnostic:
        return self.at(self.start + distance, self.end + distance)

    @property
    def key(self) -> tuple[str, str]:
        """What stays the same when the model is renamed or edited elsewhere."""
        return self.rule, self.operator


#: What an edit calls with each thing that it has to say.
Reporter = Callable[[Diagnostic], object]


def note(message: str) -> Diagnostic:
    return Diagnostic("edit", message, severity="note")


def warning(message: str) -> Diagnostic:
    return Diagnostic("edit", message, severity="warning")


def error_at(message: str, start: int, end: int | None = None, rule: str = "text") -> Diagnostic:
    """Return an error in a text. Without an `end`, it is about one character."""
    return Diagnostic(rule, message, span=(start, start + 1 if end is None else end))


def warning_at(message: str, start: int, end: int) -> Diagnostic:
    return Diagnostic("text", message, severity="warning", span=(start, end))


def as_diagnostic(said: str) -> Diagnostic:
    """Take a plain string from a plug-in as the remark or warning that it spells."""
    if isinstance(said, Diagnostic):
        return said
    message = said.removeprefix("warning: ")
    return note(said) if message == said else warning(message)


def ignore(diagnostic: Diagnostic) -> None:
    """The default `report` of an edit."""
