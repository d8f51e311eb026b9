"""Between sizes and the names that a model gives its dims, such as "past + seq"."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Callable, Container
from contextlib import suppress
from functools import lru_cache

from textir.analysis.sizes import algebra
from textir.analysis.sizes.algebra import Size, Term, is_unnamed, is_variable, named, variables
from textir.ir.value_type import Dim

_MAX_LENGTH = 1000
_TOKEN = re.compile(
    rf"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\d\w*|(?P<name>{algebra.PLAIN_NAME.pattern})(?P<call>\()?"""
)
_OPERATORS: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: lambda a, b: algebra.is_zero(a - b),
    ast.Lt: lambda a, b: algebra.is_negative(a - b),
}
#: Ours, and those that exporters write, which are SymPy's. Case does not count.
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "min": algebra.minimum,
    "max": algebra.maximum,
    "broadcast": algebra.broadcast,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pythonmod": operator.mod,
}


def is_name(dim: Dim) -> bool:
    """Whether a declared dim has a name. Exporters write "?" for one that has none."""
    return isinstance(dim, str) and dim not in ("", "?")


@lru_cache(maxsize=4096)
def read_size(text: str) -> Size:
    """Read the name of a dim. Whatever is no expression of names is a variable of its own."""
    if not algebra.PLAIN_NAME.fullmatch(text) and len(text) <= _MAX_LENGTH:
        failures = (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError, RecursionError)
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            size = _term(ast.parse(_TOKEN.sub(_quoted, text.strip()), mode="eval").body)
            if isinstance(size, Size) and not (is_unnamed(size) or is_variable(size)):
                return size
    return named(text)


def read_size_among(text: str, names: Container[Dim]) -> Size:
    """A name such as "past-len" is an expression only if it is made of these `names` of dims."""
    size = read_size(text)
    return size if all(name in names for name in names_in(size)) else named(text)


def _quoted(token: re.Match[str]) -> str:
    """Python would not read "p2o.Dim.1" or "batch size" as one name."""
    return repr(token["name"]) if token["name"] and not token["call"] else token[0]


def _term(tree: ast.expr) -> Term:
    match tree:
        case ast.Constant(str(name)):
            return named(name)
        case ast.Constant(int(number)):
            return int(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_term(operand)
        case ast.BinOp(left, ast.Pow(), ast.Constant(2 | 3 | 4 as power)):
            return algebra.product([_term(left)] * int(str(power)))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](_term(left), _term(right))
        case ast.Call(ast.Name("floor" | "ceiling" as name), [inner]):
            above, below = _fraction(inner)
            return above // below if name == "floor" else -(-above // below)
        case ast.Call(ast.Name(name), [_, *_] as operands):
            return _FUNCTIONS[name.lower()](*map(_term, operands))
    raise ValueError


def _fraction(tree: ast.expr) -> tuple[Term, Term]:
    """SymPy writes `floor(height/2 - 1/2)`."""
    match tree:
        case ast.BinOp(left, ast.Div(), right):
            return _term(left), _term(right)
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            (a, b), (c, d) = _fraction(left), _fraction(right)
            return _OPERATORS[type(op)](a * d, c * b), b * d
    return _term(tree), 1


def declared_form(dim: Dim) -> Dim:
    """Return a dim as a model would state it, or None if it has no names for that."""
    if not isinstance(dim, Size):
        return dim
    if is_unnamed(dim):
        return None
    return name_of(dim) if is_variable(dim) else str(dim)


def name_of(variable: str) -> str:
    """Return the name from which `named` made a variable."""
    return str(ast.literal_eval(variable) if variable[0] in "'\"" else variable)


def names_in(term: Term) -> set[str]:
    return {name_of(variable) for variable in variables(term)}
