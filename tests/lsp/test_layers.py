"""The language server on layers, through pygls's own client."""

import asyncio
import json
import re
import sys
from pathlib import Path

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

import textir
from tests.lsp.test_server import CAPABLE, place
from tests.stacks import stack
from tests.support import ROOT
from textir.grammar.highlight import roles_of
from textir.lsp import symbols
from textir.lsp.buffer import Buffer

TEXT = """#: textir 2 layered
<ir_version: 10, opset_import: ["" : 18, "layers" : 1]>
g (float[N,2] x) => (float[N,4] y)
<
  float[1] w = {2.0}
>
{
  ["blocks.0"] a = layers.Block (x, w)
  b = Concat <axis = 1> (a, a)  #= float[N,4]
  c = Neg (b)  #= float[N,9]
  ["blocks.1"] y = layers.Block (c, w)
}

<domain: "layers", opset_import: ["" : 18, "layers" : 1]>
Block (x, weight) => (y)  #= 2 layers
{
  y = layers.Scale (x, weight)
}

<domain: "layers", opset_import: ["" : 18]>
Scale (x, factor) => (y)
{
  twice = Add (factor, factor)
  y = Mul (x, twice)
}
"""


def tree(entries):
    return [(e.name, tree(e.children)) if e.children else e.name for e in entries]


async def session():
    client, published = LanguageClient("tests", "1"), asyncio.Queue()
    client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda said: published.put_nowait(said))
    await client.start_io(sys.executable, "-m", "textir", "lsp")
    await client.initialize_async(lsp.InitializeParams(CAPABLE))
    client.initialized(lsp.InitializedParams())
    uri = Path("m.onnxtxt").resolve().as_uri()
    document = lsp.TextDocumentIdentifier(uri)
    client.text_document_did_open(
        lsp.DidOpenTextDocumentParams(lsp.TextDocumentItem(uri, "onnxtxt", 1, TEXT))
    )

    def at(needle):
        return place(needle, TEXT)

    async def first_problem(version, text):
        edits = [lsp.TextDocumentContentChangeWholeDocument(text)]
        changed = lsp.VersionedTextDocumentIdentifier(version, uri)
        client.text_document_did_change(lsp.DidChangeTextDocumentParams(changed, edits))
        while (said := await published.get()).version != version or not said.diagnostics:
            pass
        return said.diagnostics[0]

    try:
        outline = await client.text_document_document_symbol_async(
            lsp.DocumentSymbolParams(document)
        )
        assert tree(outline) == [
            ("g", ["x", "y", ("blocks.0", ["y"]), ("blocks.1", ["y"])]),
            ("Block", ["y"]),
            "Scale",
        ]
        folds = await client.text_document_folding_range_async(lsp.FoldingRangeParams(document))
        assert [(fold.start_line, fold.end_line) for fold in folds] == [(3, 5), (14, 17), (20, 24)]
        (target,) = await client.text_document_definition_async(
            lsp.DefinitionParams(document, at("Block (c"))
        )
        assert target.range.start == at("Block (x, weight)")
        calls = await client.text_document_references_async(
            lsp.ReferenceParams(lsp.ReferenceContext(False), document, target.range.start)
        )
        assert [call.range.start for call in calls] == [at("Block (x, w)"), at("Block (c")]
        hover = await client.text_document_hover_async(lsp.HoverParams(document, at("weight)")))
        assert "float[1] weight" in hover.contents.value
        whole = lsp.Range(lsp.Position(0, 0), lsp.Position(99, 0))
        hints = await client.text_document_inlay_hint_async(lsp.InlayHintParams(document, whole))
        assert {hint.position.line: hint.label for hint in hints} == {
            7: "float[N,2]",
            9: "float[N,4]",  # its comment is stale
            10: "float[N,4]",
            16: "float[N,?]",
            22: "float[1]",
            23: "float[N,?]",
        }
        options = lsp.DocumentFormattingParams(document, lsp.FormattingOptions(2, True))
        assert not await client.text_document_formatting_async(options)
        problem = await first_problem(2, TEXT.replace("Block (c", "Zzz (c"))
        assert (problem.range.start, problem.message) == (at("Block (c"), "no layer is named 'Zzz'")
        problem = await first_problem(3, TEXT.replace("float[1] w = {2.0}", "float[2] w = {1, 2}"))
        assert (problem.range.start, problem.message[-15:]) == (at("Mul"), "(in blocks.1.y)")
    finally:
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()


def test_a_layered_text():
    asyncio.run(asyncio.wait_for(session(), 60))


def test_the_outline_of_a_flat_text_is_its_layers():
    text = textir.to_text(stack("dynamo", blocks=2))
    (graph,) = symbols.outline(Buffer(Path("m.onnxtxt"), text).graph, text)
    assert [e.name for e in graph.children] == ["x", "y", "weights", "blocks.0", "blocks.1", "last"]
    block = graph.children[4]
    assert (block.detail, tree(block.children)[0]) == ("Block", ("up", ["node_MatMul_5"]))
    assert text[block.span.start : block.span.end].count("= MatMul") == 2


def test_calls_that_multiply_give_a_bounded_outline():
    header = '<domain: "layers", opset_import: ["" : 18, "layers" : 1]>\n'
    text = TEXT.replace("layers.Scale", "layers.F0")
    for n in range(40):
        body = " ".join(f"{name} = layers.F{n + 1} (x)" for name in "abcy")
        text += f"{header}F{n} (x, w) => (y) {{ {body} }}\n"
    buffer = Buffer(Path("m.onnxtxt"), text)
    assert str(tree(symbols.outline(buffer.graph, text))).count("'") < 2 * 6000


def test_the_colours_of_wrapped_lines_and_definitions():
    def roles(line):
        return {line[start:end]: role for start, end, role in roles_of(line) if role}

    assert roles("Block (x, float_0p5) => (y)") == {"Block": "operator"}
    assert roles('  ["blocks.0"] a, b,') == {'"blocks.0"': "label"}
    assert roles("      layers.Block (x)") == {"layers.Block": "operator"}
    assert roles("      group = 1> (x)") == {"group": "attribute", "1": "number"}
    assert roles("  float[seq] x, seq(bool) y,").keys() == {"float", "seq", "bool"}
    assert roles("  float[seq] x,") == {"float": "type"}
    grammar = json.loads((ROOT / "editors/vscode/onnxtxt.tmLanguage.json").read_text())
    (types,) = (p["match"] for p in grammar["patterns"] if "storage.type" in p.get("name", ""))
    found = re.finditer(types, "float[seq] float_0p5, seq(bool) y")
    assert [match[0] for match in found] == ["float", "seq", "bool"]
