"""The three highlighters agree on lines of the source text."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from textir.grammar.highlight import OnnxTextLexer, roles_of

EDITORS = Path(__file__).parents[2] / "editors"
#: Lines, each with the role of the first character of some of its pieces.
LINES = {
    "y = x @ w + x @v": {"@ w": "", "@v": "", "w": ""},
    "y = Conv <group = @group> (x)": {"@group": "attribute", "Conv": "operator"},
    "y = Relu (Neg(x) * 2.0)": {"Relu": "operator", "Neg": "operator", "2.0": "number"},
    "n = [(height + 1) // 2, seq // heads]  # half": {"// 2": "", "// h": "", "# h": "comment"},
    "n = seq // heads": {"//": ""},
    "n = seq // x.shape[1]": {"//": ""},
    "y = Relu (x) // note": {"//": "comment"},
    "y = Relu (x)  // 2 layers": {"//": "comment"},
    "// 2": {"//": "comment"},
    "for i in 0..29 {": {"for": "keyword", "in": "keyword", "0..": "number", "29": "number"},
    "  [layers.{i}] x, present.{i}.key =": {"layers": "label", "{i}.k": "number", "key": ""},
    '  ["a/b"] y = Reshape (x, [batch]) + [n]': {'"a': "label", "batch": "", "n]": ""},
    "y = self.mlp.0.up * layers.3.float": {"self": "keyword", "0": "", "3": "", "float": ""},
    "weights {": {"weights": "keyword"},
    "y = weights * in + x[n:5]": {"weights": "", "in": "", "n:": ""},
    "  float[N] past.{0..29}.{key,value}": {"float": "type", "N": "", "{0": "number"},
}
WANTED = [
    (line, line.index(piece), role) for line, at in LINES.items() for piece, role in at.items()
]


def test_pygments():
    assert "*.onnxsrc" in OnnxTextLexer.filenames and "onnxsrc" in OnnxTextLexer.aliases
    found = [
        (line, at, next(role for start, end, role in roles_of(line) if start <= at < end))
        for line, at, _ in WANTED
    ]
    assert found == WANTED


@pytest.mark.skipif(not shutil.which("vim"), reason="needs Vim")
def test_vim():
    roles = {"onnxReference": "attribute", "onnxSelf": "keyword", "onnxBraces": "number"}
    roles |= {"onnxName": "", "onnxDivision": ""}
    Path("m.onnxsrc").write_text("".join(f"{line}\n" for line, _, _ in WANTED))
    asked = ", ".join(f"synID({n}, {at + 1}, 1)" for n, (_, at, _) in enumerate(WANTED, 1))
    Path("ask.vim").write_text(
        f"let &runtimepath = '{EDITORS / 'vim'},' . $VIMRUNTIME\nsyntax on\nedit m.onnxsrc\n"
        f"call writefile(map([{asked}], 'synIDattr(v:val, \"name\")'), 'groups')\nquit!\n"
    )
    subprocess.run(["vim", "-es", "-Nu", "NONE", "-i", "NONE", "-S", "ask.vim"], check=True)
    found = [
        roles.get(group, group[4:].lower()) for group in Path("groups").read_text().splitlines()
    ]
    assert [(*place[:2], role) for place, role in zip(WANTED, found, strict=True)] == WANTED


def scope_at(line, at, patterns):
    """As TextMate does it: the earliest match wins, and of those the first pattern."""
    position = 0
    while True:
        tried = (
            (re.compile(p.get("match", '"[^"]*"')).search(line, position), p) for p in patterns
        )
        match, pattern = min((t for t in tried if t[0]), key=lambda t: t[0].start(), default=(0, 0))
        if not match or match.start() > at:
            return ""
        if at < (position := match.end()):
            groups = pattern.get("captures", {}).items()
            inner = (scope for n, scope in groups if at in range(*match.span(int(n))))
            return next(inner, pattern).get("name", "")


def test_vs_code():
    package = json.loads((EDITORS / "vscode/package.json").read_text())
    assert ".onnxsrc" in package["contributes"]["languages"][0]["extensions"]
    patterns = json.loads((EDITORS / "vscode/onnxtxt.tmLanguage.json").read_text())["patterns"]
    roles = {"comment": "comment", "constant": "number", "storage": "type", "support": "attribute"}
    roles |= {"keyword.control": "keyword", "variable.language": "keyword", "string": "string"}
    roles |= {"entity.name.tag": "label", "entity": "operator", "variable.parameter": "attribute"}
    scopes = [(line, at, scope_at(line, at, patterns)) for line, at, _ in WANTED]
    found = [
        (line, at, next((role for start, role in roles.items() if scope.startswith(start)), ""))
        for line, at, scope in scopes
    ]
    assert found == WANTED
