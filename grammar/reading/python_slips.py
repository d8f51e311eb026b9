"""What people who know Python write in a source text, and what it takes instead."""

from __future__ import annotations

import re

from textir.grammar.document import Mistake

_LOOP = "a loop is written: for i in 0..29 { … }, with both ends included"
_LAYER = "a layer is written: Name (x) => (y) { … }"
_BRANCH = "there is no such branch; use Where (condition, a, b), or an If with two graphs"
_OPERATORS = {
    "<": "Less",
    ">": "Greater",
    "<=": "LessOrEqual",
    ">=": "GreaterOrEqual",
    "==": "Equal",
    "&": "And",
    "|": "Or",
    "and": "And",
    "or": "Or",
}
_NAME = r"[A-Za-z_][\w.{}]*+"
#: Each pattern's first group is what to point at, which `%` stands for. The surest come first.
_SLIPS = [
    (re.compile(pattern), advice)
    for pattern, advice in [
        (r"^\s*(def|class)\s+\w", _LAYER),
        (r"\)\s*(->)", "the outputs follow '=>'"),
        (r"^\s*(return)\b(?!\s*[=,])", "there is no return; assign to the names of the outputs"),
        (r"^\s*(import|from)\s+\w", "there are no imports; operators come from opset_import"),
        (r"^\s*(if|elif|else)\b(?!\s*[=,])", _BRANCH),
        (r"^\s*(while)\b(?!\s*[=,])", _LOOP),
        (r"^\s*for\s+\w+\s+in\s+\d+\.\.\d+\s*(:)", _LOOP),
        (r"^\s*for\s+[\w, ]+\sin\s++(?!\d+\.\.\d)([^{]*[^{\s])", _LOOP),
        (r"=.*\[[^]]*\s(for)\s", "a list has no for; names are listed as in x.{0..3}"),
        (r"=.*[\w)\]]\s+(if)\s", _BRANCH),
        (
            rf"^\s*{_NAME}\s*((?:\*\*|//|[-+*/@%])=)",
            "there is no '%'; write the name twice, as in x = x + y",
        ),
        (r"[=(,]\s*(not\b(?=\s+\w)|~|!)", "there is no '%'; write Not (x)"),
        (r"(!=)", "there is no '%'; write Not (Equal (a, b))"),
        (r"(\^)", "a power is written '**'"),
        (r"=.*[\w)\]]\s*(==|<=|>=|[&|]|(?<=\s)(?:and|or)\b|<(?!\s*\w+\s*[=:>]|\s*$))", ""),
        (r"=[^<]*[\w)\]]\s*(>)(?!\s*\()", ""),
        (
            rf"=[^<]*\((?:[^<]*,)?\s*({_NAME})\s*=(?![=>])",
            "attributes stand in < >, as in Softmax <axis = 1> (x)",
        ),
        (r"(?:=[^<]*\([^<]*,|<[^>]*=)\s*(\()[^()]*,[^()]*\)", "a list stands in [ ]"),
        (
            rf"^\s*{_NAME}(\[)[^]=]*\]\s*=(?!>)",
            "a part of a value cannot be set; use ScatterND or Where",
        ),
        (r"=.*[)\]](\.shape)\b", "only a name has .shape; give this value a name first"),
        (r"=.*[)\]](\.[A-Za-z_]\w*)", "a value has no methods; write an operator, as in Relu (x)"),
        (r"(;)", "a statement ends with its line, without ';'"),
        (r"(\\)\s*$", "a statement may go on in the next line without '\\'"),
        (r"^\s*(\()[\w\s,.]*\)\s*=(?!>)", "the names before '=' have no brackets"),
        (
            rf"^\s*[\w\s,.]+=\s*{_NAME}\s*(,)[^=]*$",
            "a statement has one expression; write one for each name",
        ),
        (
            r"=[^<]*?(?<![\w.{])(\d+(?![eE][-+]?\d)[A-Za-z_]\w*)",
            "this is no number; a product needs '*'",
        ),
        (rf"=\s*([A-Z]\w*)\s+{_NAME}\s*$", "an operator needs its operands in ( )"),
        (r"^\s*([A-Za-z_][\w.]*)\s*\((?!.*=>).*\)\s*$", "a result needs a name, as in y = % (…)"),
    ]
]
#: `x[n]` reads as `x`, and then the label of the next statement.
_NAME_AS_INDEX = re.compile(r"=.*?(?<=[\w)\]])(\[([A-Za-z_][\w.]*)\])")
_NO_CODE = re.compile(r'"(?:[^"\\\n]|\\.)*"|#.*')
_LONGEST_LINE = 400


def _code(text: str, position: int) -> tuple[str, int]:
    """Return the line at a place, with its strings and its comment masked, and its start."""
    start = max(text.rfind("\n", 0, position) + 1, position - _LONGEST_LINE // 2)
    line = text[start : start + _LONGEST_LINE].partition("\n")[0]
    masked = _NO_CODE.sub(lambda found: ("_" if found[0][0] == '"' else " ") * len(found[0]), line)
    return masked, start


def python_slip(text: str, position: int, previous: int) -> Mistake | None:
    """The parser stopped at `position`, after a token at `previous`, which may be a line above."""
    for place in (position, previous):
        line, start = _code(text, place)
        for pattern, advice in _SLIPS:
            if (found := pattern.search(line)) and start + found.start(1) <= position:
                instead = f"there is no '%'; write {_OPERATORS.get(found[1])} (a, b)"
                message = (advice or instead).replace("%", found[1])
                return Mistake(message, start + found.start(1), start + found.end(1))
        if (found := _NAME_AS_INDEX.search(line)) and start + found.start(1) <= position:
            message = f"brackets with only a name are a label; to index, write [{found[2]}, ...]"
            return Mistake(message, start + found.start(1), start + found.end(1))
    return None


def unclosed_bracket(text: str, position: int) -> Mistake | None:
    """Find a bracket of the line above that is still open where a new statement seems to start."""
    line, start = _code(text, position)
    starts_statement = re.match(rf"\s*(?:\[[^]]*\]\s*)?(?:{_NAME}|[\s,])+=(?![=>])|\s*}}", line)
    above = len(text[:start].rstrip())
    if not (starts_statement and above):
        return None
    line, start = _code(text, above - 1)
    opened: list[int] = []
    for bracket in re.finditer(r"[][()]", line):
        opened = [*opened, bracket.start()] if bracket[0] in "([" else opened[:-1]
    if not opened:
        return None
    return Mistake(f"this '{line[opened[-1]]}' is not closed", start + opened[-1])
