"""Running the grammar over a text.

Lark does the parsing. The scanning is done here, from the grammar's own terminals, because one
regular expression for each parser state, with no line counting, is twice as fast as lark's lexer.
"""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, Literal, get_args

from lark import Lark
from lark.exceptions import UnexpectedToken

from textir.grammar.document import BOM, Mistake
from textir.grammar.literals import STRING
from textir.grammar.reading.rule_syntax import RuleSyntaxBuilder
from textir.grammar.reading.syntax import SyntaxBuilder, Token
from textir.grammar.reading.syntax_errors import LONE_FUNCTION, explain
from textir.grammar.source.syntax import SourceSyntaxBuilder, ends_call

Start = Literal[
    "model", "function", "node", "value", "attribute", "attributes", "type", "tensor",
    "node_run", "value_run",
]  # fmt: skip
RuleStart = Literal["rule_file", "statements"]
SourceStart = Literal["source", "statement_run"]
#: Each language's file, which continues onnx.lark, and what builds its trees; by its starts.
_LANGUAGES = {
    get_args(Start): (None, SyntaxBuilder),
    get_args(RuleStart): ("rules.lark", RuleSyntaxBuilder),
    get_args(SourceStart): ("source.lark", SourceSyntaxBuilder),
}
#: The terminals that the scanner can be told to withhold.
_OPTIONAL = {"PLAIN_NODE", "SLASHES", "ARITHMETIC"}

_END = "$END"
_SPACE = r"[ \t\n\r\v\f]*+"
_COMMENT = r"(?:#|//)[^\r\n]*+(?:\r(?!\n|\Z)[^\r\n]*+)*+"
_COMMENT_IN_LITERAL = re.compile(rf"{STRING}|({_COMMENT})")
_LONE_COMMENT = re.compile(f"(?P<COMMENT>{_COMMENT})")
_LOOKAHEAD = re.compile(r"(?:\\b|\(\?!).*|\\")
_MAX_STACK = 4000
_HEAD_DEPTH = 3  # the parser has seen a header and a name at most


class _Grammar:
    """The parser's tables, and a scanner for each of its states, made on first use."""

    def __init__(self, starts: tuple[str, ...]) -> None:
        continuation, builder = _LANGUAGES[starts]
        names = filter(None, ["onnx.lark", continuation])
        self.lark = Lark(
            "".join(files("textir.grammar").joinpath(name).read_text("utf-8") for name in names),
            parser="lalr",
            lexer="basic",
            start=list(starts),
            transformer=builder(),
            keep_all_tokens=True,
        )
        self.terminals = sorted(
            self.lark.terminals, key=lambda t: (-t.priority, -len(t.pattern.value))
        )
        #: By whether they offer the optional terminals, and then by state.
        self.scanners: dict[bool, dict[Any, Any]] = {True: {}, False: {}}

    def scanner(self, state: Any, acceptable: Any, offers_all: bool) -> Any:
        """Return the `match` that finds the next token which this state can take."""
        if not offers_all:
            acceptable = set(acceptable) - _OPTIONAL
        choices = [
            f"(?P<{t.name}>{t.pattern.to_regexp()})" for t in self.terminals if t.name in acceptable
        ]
        pattern = rf"{_SPACE}(?:{'|'.join([*choices, f'(?P<COMMENT>{_COMMENT})'])}|(?P<OTHER>))"
        match = self.scanners[offers_all][state] = re.compile(pattern, re.ASCII).match
        return match


_grammar = cache(_Grammar)


def parse_syntax(
    text: str,
    start: Start | RuleStart | SourceStart = "model",
    begin: int = 0,
    end: int | None = None,
    plain_until: int = sys.maxsize,
    tokens: list[Token] | None = None,
) -> tuple[Any, list[Token]]:
    """Return the syntax tree and the comments of a text or a span of it, or raise a Mistake.

    From `plain_until` on, nodes are read by the full rules, and `//` starts a comment. All
    else that is read is added to `tokens`.
    """
    end = len(text) if end is None else end
    if start == "source" and "//" in text and _is_standard(text):
        plain_until = 0
    grammar = _grammar(next(starts for starts in _LANGUAGES if start in starts))
    parser = grammar.lark.parse_interactive(start=start)
    feed: Any = parser.parser_state.feed_token
    stack, scanners = parser.parser_state.state_stack, grammar.scanners
    comments: list[Token] = []
    position = begin or int(text.startswith(BOM))
    previous = Token("", "", position)
    while True:
        state, plain = stack[-1], position < plain_until
        scan = scanners[plain].get(state) or grammar.scanner(state, parser.choices(), plain)
        match = scan(text, position, end)
        kind = match.lastgroup
        if kind == "SLASHES" and ends_call(parser.parser_state.value_stack):
            match, kind = _LONE_COMMENT.match(text, match.start(kind), end), "COMMENT"
        position = match.end()
        token = Token(kind, match[kind], match.start(kind))
        if kind == "COMMENT":
            comments.append(token)
            continue
        try:
            if kind == "OTHER":
                if position < end:
                    break
                return feed(Token(_END, "", position), True), comments
            feed(token)
        except UnexpectedToken:
            break
        if kind == "ELEMENTS" and ("#" in token.text or "//" in token.text):
            inner = _COMMENT_IN_LITERAL.finditer(text, token.start, position)
            comments += [Token("COMMENT", found[1], found.start()) for found in inner if found[1]]
        elif len(stack) > _MAX_STACK:
            raise Mistake("this is nested too deeply", token.start)
        previous, previous_from = token, match.start()
        if tokens is not None:
            tokens.append(token)
    if previous.type == "PLAIN_NODE":
        # Only the full rules know what could have followed that node, such as its attributes.
        return parse_syntax(text, start, begin, end, previous_from)
    if start == "model" and len(stack) <= _HEAD_DEPTH and (part := _lone_part(text)):
        raise Mistake(part, token.start)
    expected = {name for name in parser.choices() if _can_take(parser.parser_state, name)}
    spellings = {t.name: _LOOKAHEAD.sub("", t.pattern.value) for t in grammar.terminals}
    raise explain(text[:end], token.start, previous, expected, spellings)


def _is_standard(text: str) -> bool:
    with suppress(Mistake):
        return bool(parse_syntax(text))
    return False


def _lone_part(text: str) -> str | None:
    """Say so if a text is no model, but one of the parts that `onnx.parser` also reads."""
    with suppress(Mistake):
        parse_syntax(text, "function")
        return f"this is {LONE_FUNCTION}"
    with suppress(Mistake):
        if count := len(parse_syntax(text, "node_run")[0]):
            nodes = "a lone node" if count == 1 else "a list of nodes"
            return f"this is {nodes}, not a whole model; put it in a graph's {{ }}"
    return None


def _can_take(state: Any, terminal: str) -> bool:
    """An LALR state also lists terminals that only some other context allows."""
    table, stack = state.parse_conf.states, list(state.state_stack)
    while terminal.isupper() and terminal in table[stack[-1]]:
        _, rule = table[stack[-1]][terminal]
        if not hasattr(rule, "expansion"):
            return True
        del stack[len(stack) - len(rule.expansion) :]
        stack.append(table[stack[-1]][rule.origin.name][1])
        if terminal == _END and stack[-1] == state.parse_conf.end_state:
            return True
    return False
