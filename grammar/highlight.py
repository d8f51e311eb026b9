"""The Pygments lexer. It needs no context beyond a line, so single lines of a diff colour well."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from textir.grammar.literals import STRING

_NAME = rf"[A-Za-z_]\w*|{STRING}"
_TYPE = (
    r"(?:u?int\d+|b?float(?:\d\w*)?|double|bool|string|complex\d+|undefined"
    r"|(?:seq|map|optional|sparse_tensor|opaque)(?= *\())\b(?!\.)"  # `seq` alone is a usual dim
)
_BRACES = r"\{[\w.,+ -]+\}"
_LABEL = rf"(?=[\d.]*+[A-Za-z_{{])(?:[\w.]|{_BRACES})++|{STRING}"
#: A `//` between sizes. One word at the end of a line is a comment only after a bracket.
_DIVIDES = (
    r"(?:(?<=[\w)\]])|(?<=[\w)\]] ))//(?= *(?:\(|-?\d+ *(?:[-+*/%,:)\]#]|$)"
    r"|[\w.]++ *(?:[-+*/%,:(\[].*)?[)\]]))|(?:(?<=[\w\]])|(?<=[\w\]] ))//(?= *[\w.]+ *(?:#|$))"
)


class OnnxTextLexer(RegexLexer):
    """Colours the text for Pygments. It needs no parse, so broken text gets colours too."""

    name = "ONNX text"
    aliases = ("onnxtxt", "onnxtext", "onnxsrc", "textir")
    filenames = ("*.onnxtxt", "*.onnxtext", "*.onnxsrc")

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+", Text.Whitespace),
            (r"#[:=].*", Comment.Special),
            (_DIVIDES, Operator),
            (r"(?:#|//).*", Comment.Single),
            (
                rf"(?<![\w)\]=])(\[)({_LABEL})(\])(?= +[\w\"=,])",
                bygroups(Punctuation, Name.Label, Punctuation),
            ),
            (
                r"(for)( +)(\w+)( +)(in)\b",
                bygroups(Keyword, Text.Whitespace, Name, Text.Whitespace, Keyword),
            ),
            (r"self(?=\.)|weights(?= *\{)", Keyword),
            # The rest of a name with dots is neither a number nor a type.
            (r"(?<=[\w}])\.(?:\w+|(?=\{))|(?<=\})\w+", Name),
            (rf"(?<=[._]){_BRACES}|(?<=\w)(?=\{{[A-Za-z_]){_BRACES}", String.Interpol),
            (rf"(=)( *)(@(?:{_NAME}))", bygroups(Operator, Text.Whitespace, Name.Decorator)),
            (r"=>", Operator),
            (
                rf"(=)( *)(?!{_TYPE})([A-Za-z_][\w.]*(?::\w+)?)(?= *[<(])",
                bygroups(Operator, Text.Whitespace, Name.Function),
            ),
            (r"(<)(?= *[A-Za-z_]\w* *(?:=|: *\w+ *=))", Punctuation, "attributes"),
            (r"[A-Za-z_]\w*(?=: +\d|: *[\"\[])", Name.Attribute),
            (_TYPE, Keyword.Type),
            (r"\d+\.\.\d+|(?:true|false)\b(?!\.)", Number),
            (r"(?:(?<![\w)\]])-)?(?:\d+\.?\d*(?:[eE][+-]?\d+)?|(?i:infinity|inf|nan)\b)", Number),
            (STRING, String),
            # A function's definition, and the operator and attributes on a node's later line.
            (r"[A-Za-z_][\w.]*+(?= ?[<(])", Name.Function),
            (r"[A-Za-z_]\w*+(?= = [-\d\[\"][^<\n]*> \()", Name.Attribute),
            (r"[A-Za-z_]\w*", Name),
            (r"[-+*/@%=]", Operator),
            (r"[][(){}<>,.:?]", Punctuation),
            (r".", Text),
        ],
    }
    tokens["attributes"] = [  # noqa: RUF012
        (r">|(?=\n)", Punctuation, "#pop"),
        (r"[A-Za-z_]\w*(?= *(?:=|: *\w+ *=))", Name.Attribute),
        (r"[ \t]+", Text.Whitespace),
        *tokens["root"],
    ]


_ROLES = {
    Comment: "comment",
    Keyword.Type: "type",
    Keyword: "keyword",
    Name.Function: "operator",
    Name.Label: "label",
    Name.Attribute: "attribute",
    Name.Decorator: "attribute",
    Number: "number",
    String.Interpol: "number",
    String: "string",
}
_LONGEST_COLOURED = 2000
_lexer = cache(OnnxTextLexer)


@cache
def _role(token: Any) -> str:
    return next((role for kind, role in _ROLES.items() if token in kind), "")


def roles_of(line: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the role of each token of one line."""
    for start, token, piece in _lexer().get_tokens_unprocessed(line[:_LONGEST_COLOURED]):
        yield start, start + len(piece), _role(token)
