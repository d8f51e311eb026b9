"""The syntax tree of rewrite rules, and the lark transformer that builds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from textir.grammar.document import Mistake
from textir.grammar.literals import is_integer, read_integer
from textir.grammar.reading.syntax import NodeSyntax, SyntaxBuilder, Token, slots

_MAX_DEPTH = 60


@dataclass(slots=True)
class Expression:
    """`kind` is an operator's sign, or one of the words below.

    "name" and "optional" have the name as `value`, "call" the function's, and "number" and
    "string" their own. The others are "list", "if", "index", "part", "negative" and "positive".
    """

    start: int
    end: int
    kind: str
    value: Any = None
    parts: tuple[Expression, ...] = ()
    depth: int = 0

    def __post_init__(self) -> None:
        self.depth = 1 + max((part.depth for part in self.parts), default=0)
        if self.depth > _MAX_DEPTH:
            raise Mistake("this is nested too deeply", self.start)

    def walk(self) -> list[Expression]:
        return [self, *(inner for part in self.parts for inner in part.walk())]


@dataclass(slots=True)
class NodeStatement:
    """A node, or a use of a named pattern. None is an omitted operand."""

    node: NodeSyntax  # without its inputs
    operands: list[Expression | None]
    shared: bool


@dataclass(slots=True)
class Alias:
    """`y = x`: two names for one value."""

    name: Token
    source: Token


@dataclass(slots=True)
class Let:
    """`let name = expression`."""

    name: Token
    value: Expression


@dataclass(slots=True)
class Where:
    """Conditions that must all hold."""

    conditions: list[Expression]


@dataclass(slots=True)
class RuleBlock:
    """Statements in braces."""

    start: int
    end: int
    statements: list[Statement]


@dataclass(slots=True)
class Alternatives:
    """`{ … } or { … }`."""

    blocks: list[RuleBlock]


Statement = NodeStatement | Alias | Let | Where | Alternatives


@dataclass(slots=True)
class PatternSyntax:
    """A named pattern, which other patterns use like an operator."""

    name: Token
    inputs: list[str]
    outputs: list[str]
    body: Alternatives


@dataclass(slots=True)
class RuleSyntax:
    """One form of a rule."""

    name: Token
    summary: str
    optional: bool
    pattern: RuleBlock
    replacement: RuleBlock


def _made(kind: str, parts: list[Any], value: Any = None) -> Expression:
    inner = tuple(part for part in parts if isinstance(part, Expression))
    return Expression(parts[0].start, parts[-1].end, kind, value, inner)


def _operand(expression: Expression | None) -> Expression | None:
    """A whole operand in quotes is a name, as in a model. So is `inf`, unless it has a sign."""
    if expression and expression.kind in ("string", "name"):
        expression.kind = "name"
        return expression if expression.value else None
    return expression


class RuleSyntaxBuilder(SyntaxBuilder):
    """One method for each rule of `rules.lark`."""

    rule_file = statements = label = SyntaxBuilder._flat

    def rule(self, parts: list[Any]) -> RuleSyntax:
        optional, _, name, summary, pattern, _, replacement = parts
        text = summary.value if summary else ""
        return RuleSyntax(name, text, optional is not None, pattern, replacement)

    def named_pattern(self, parts: list[Any]) -> PatternSyntax:
        inputs, outputs = ([t.value for t in parts[at] if t.type == "NAME"] for at in (3, 7))
        return PatternSyntax(parts[1], inputs, outputs, parts[9])

    def choice(self, parts: list[Any]) -> Alternatives:
        return Alternatives(parts[::2])

    def block(self, parts: list[Any]) -> RuleBlock:
        return RuleBlock(parts[0].start, parts[2].end, parts[1])

    def rule_node(self, parts: list[Any]) -> NodeStatement:
        shared, label, outputs, sign, operator, before, left, operands, right, after = parts
        if before and after:
            raise Mistake("a node has one list of attributes", after.start, after.end)
        attributes = [before or after] if before or after else []
        if not outputs:
            raise Mistake("a node needs an output here", sign.start, sign.end)
        node = self.node([*(label or ()), outputs, sign, operator, *attributes, left, [], right])
        return NodeStatement(node, operands, bool(shared))

    def operands(self, parts: list[Any]) -> list[Expression | None]:
        return list(map(_operand, slots(parts)))

    def optional_operand(self, parts: list[Token]) -> Expression:
        return _made("optional", parts, parts[0].value)

    def alias(self, parts: list[Any]) -> Alias:
        shared, label, names, _, source = parts
        if shared or label or len(names) != 1 or names[0].type != "NAME":
            raise Mistake("expected '(' and the node's inputs", source.end)
        return Alias(names[0], source)

    def let(self, parts: list[Any]) -> Let:
        return Let(parts[1], parts[3])

    def where(self, parts: list[Any]) -> Where:
        return Where(parts[1::2])

    def word(self, parts: list[Token]) -> Expression:
        text = parts[0].text
        if text[0].isalpha() or text[0] == "_":
            return _made("name", parts, text)
        if text[0] == '"':
            return _made("string", parts, parts[0].value)
        number = read_integer(text, parts[0].start) if is_integer(text) else float(text)
        return _made("number", parts, number)

    def conditional(self, parts: list[Any]) -> Expression:
        return _made("if", parts)

    def binary(self, parts: list[Any]) -> Expression:
        return _made(parts[1].text, parts)

    def chain(self, parts: list[Any]) -> Expression:
        links = [self.binary(parts[at : at + 3]) for at in range(0, len(parts) - 1, 2)]
        return _made("and", links) if links[1:] else links[0]

    def absent(self, parts: list[Any]) -> Expression:
        return _made("not", [_made("in", parts)])

    def unary(self, parts: list[Any]) -> Expression:
        return _made({"-": "negative", "+": "positive", "not": "not"}[parts[0].text], parts)

    def bracketed(self, parts: list[Any]) -> Expression:
        inner: Expression = parts[1]
        inner.start, inner.end = parts[0].start, parts[2].end
        return inner

    def sequence(self, parts: list[Any]) -> Expression:
        return _made("list", parts)

    def call(self, parts: list[Any]) -> Expression:
        return _made("call", parts, parts[0].value)

    def index(self, parts: list[Any]) -> Expression:
        return _made("index", parts)

    def part(self, parts: list[Any]) -> Expression:
        end = Expression(parts[3].start, parts[3].end, "name", "none")
        return _made("part", [parts[0], parts[2] or end, parts[4] or end, parts[5]])
