"""The language server, through pygls's own client over standard input and output."""

import asyncio
import random
import sys
from pathlib import Path

import pytest
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.client import LanguageClient

import textir
from tests.random_graphs import random_text
from textir.grammar.text import print_model
from textir.lsp.buffer import Buffer

TEXT = """<ir_version: 10, opset_import: ["" : 11]>
g (float[N,2] "😀é", bool c) => (float[N,2] y)
<float[2] w = {1, 3}>
{
  "😀" = Mul ("😀é", w)
  y = If (c) <then_branch = a () => (float[N,2] r) { r = Softmax <axis = 1> ("😀") },
              else_branch = b () => (float[N,2] r) { r = Neg ("😀")  }>
}
"""
CAPABLE = lsp.ClientCapabilities(
    text_document=lsp.TextDocumentClientCapabilities(
        hover=lsp.HoverClientCapabilities(content_format=[lsp.MarkupKind.Markdown]),
        document_symbol=lsp.DocumentSymbolClientCapabilities(
            hierarchical_document_symbol_support=True,
            symbol_kind=lsp.ClientSymbolKindOptions(list(lsp.SymbolKind)),
        ),
    )
)


def place(needle, text=TEXT, offset=0):
    before = text[: text.index(needle) + offset]
    return lsp.Position(
        before.count("\n"), len(before.rpartition("\n")[2].encode("utf-16-le")) // 2
    )


async def session():
    client, published = LanguageClient("tests", "1"), asyncio.Queue()
    client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
        lambda params: published.put_nowait(params)
    )
    await client.start_io(sys.executable, "-m", "textir", "lsp")
    await client.initialize_async(lsp.InitializeParams(CAPABLE))
    client.initialized(lsp.InitializedParams())
    uri = Path("m.onnxtxt").resolve().as_uri()
    document = lsp.TextDocumentIdentifier(uri)

    async def diagnostics(version, containing=None):
        while True:
            params = await published.get()
            if params.version == version and (
                not containing or containing in str(params.diagnostics)
            ):
                return list(params.diagnostics)

    def change(version, text):
        edit = lsp.TextDocumentContentChangeWholeDocument(text)
        client.text_document_did_change(
            lsp.DidChangeTextDocumentParams(
                lsp.VersionedTextDocumentIdentifier(version, uri), [edit]
            )
        )

    async def hover(needle, offset=0):
        return (
            await client.text_document_hover_async(
                lsp.HoverParams(document, place(needle, offset=offset))
            )
        ).contents.value

    async def complete(needle, offset):
        found = await client.text_document_completion_async(
            lsp.CompletionParams(document, place(needle, offset=offset))
        )
        return [item.text_edit.new_text for item in found.items]

    client.text_document_did_open(
        lsp.DidOpenTextDocumentParams(lsp.TextDocumentItem(uri, "onnxtxt", 1, TEXT))
    )
    assert await diagnostics(1) == []
    assert "**Softmax**, as of opset 11" in await hover("Softmax")
    assert "default 1" in await hover("axis")
    assert "float[N,2]" in await hover('"😀" =')
    assert "min 1, max 3" in await hover("w)")
    operators = await complete("Mul", 1)
    assert ("Mul" in operators, "Gelu" in operators) == (True, False)
    assert await complete("axis", 0) == ["axis"]
    assert set(await complete('Neg ("', 5)) == {'"😀"', '"😀é"', "w", "c"}

    (target,) = await client.text_document_definition_async(
        lsp.DefinitionParams(document, place("w)"))
    )
    assert target.range.start == place("w =")
    inner = lsp.ReferenceParams(lsp.ReferenceContext(True), document, place("r = Neg"))
    assert [
        found.range.start.line for found in await client.text_document_references_async(inner)
    ] == [6, 6]
    edit = await client.text_document_rename_async(
        lsp.RenameParams(document, place('"😀" ='), "a/b")
    )
    assert [(e.range.start, e.new_text) for e in edit.changes[uri]] == [
        (place(needle), '"a/b"') for needle in ('"😀" =', '"😀") },', '"😀")  }')
    ]
    refused = await asyncio.gather(
        client.text_document_rename_async(lsp.RenameParams(document, place("w)"), "c")),
        return_exceptions=True,
    )
    assert isinstance(refused[0], JsonRpcException)

    whole = lsp.Range(lsp.Position(0, 0), lsp.Position(9, 0))
    hints = await client.text_document_inlay_hint_async(lsp.InlayHintParams(document, whole))
    assert (hints[0].label, hints[0].position) == ("float[N,2]", place("w)", offset=2))
    (outline,) = await client.text_document_document_symbol_async(
        lsp.DocumentSymbolParams(document)
    )
    assert [child.name for child in outline.children[-1].children] == ["a", "b"]
    (formatted,) = await client.text_document_formatting_async(
        lsp.DocumentFormattingParams(document, lsp.FormattingOptions(2, True))
    )
    assert "\n  float[2] w = {1.0, 3.0}\n" in formatted.new_text
    tokens = await client.text_document_semantic_tokens_full_async(
        lsp.SemanticTokensParams(document)
    )
    assert list(tokens.data[:3]) == [0, 1, len("ir_version")]

    broken = TEXT.replace('  "😀" = Mul ("😀é", w)', '  oops = Add (c $\n  "😀" = Mul ("😀é", ww)')
    change(2, broken)
    first, second = await diagnostics(2)
    assert (first.range.start, second.range.start) == (place("$", broken), place("ww", broken))
    assert "did you mean 'w'" in second.message
    change(3, TEXT.replace('"😀é", w)', '"😀é", c)'))
    assert await diagnostics(3) == []
    assert (await diagnostics(3, "cannot take"))[0].range.start == place("Mul")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


def test_a_session():
    asyncio.run(asyncio.wait_for(session(), 90))


def summary(buffer):
    return sorted((m.start, m.end, m.message.split(";")[0]) for m in buffer.quick_diagnostics())


@pytest.mark.slow
def test_reading_only_the_changed_lines_agrees_with_reading_all():
    patched = 0
    for seed in range(25):
        generator = random.Random(seed)
        lines = print_model(textir.parse(random_text(seed)), canonical=True).text.split("\n")
        buffer = Buffer(Path("m.onnxtxt"), "\n".join(lines))
        for _ in range(8):
            simple = [
                i
                for i, line in enumerate(lines)
                if " = " in line and line.endswith((")", "},")) and "=>" not in line
            ]
            index = generator.choice(simple)
            line = lines[index]
            lines[index : index + 1] = generator.choice(
                [
                    [],
                    [line, line],
                    [line.replace("v", "q", 1)],
                    [line.replace("(", "(zz, ")],
                    [line.replace("(", "($ ")],
                    ["# é", line],
                ]
            )
            graph = buffer.graph
            buffer.change("\n".join(lines))
            patched += buffer.graph is graph
            assert summary(buffer) == summary(Buffer(Path("m.onnxtxt"), buffer.text)), seed
    assert patched > 150
