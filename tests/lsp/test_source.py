"""The language server on a source text."""

import asyncio
import random
import sys
from pathlib import Path

import pytest
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.client import LanguageClient

import textir
from tests.lsp.test_server import CAPABLE, place
from textir.lsp.hover import PLAIN_TEXT
from textir.lsp.neighbours import Neighbours
from textir.lsp.source_text import SourceText

TEXT = """#: textir 3 source
<ir_version: 10, opset_import: ["" : 18]>
main (float[batch,seq,2] x, float[batch,past,2] cache.{0..2}) => (
    float[batch,seq,2] y, float[batch,past + seq,2] present.{0..2})
{
  for i in 0..2 {
    [blocks.{i}] x, present.{i} = Block (x, cache.{i})  # 😀
  }
  [last] scale = Unit <axis = 0> (head.bias)
  y = Softmax (x / 0.7) + scale
}

Block (x, cache) => (y, kept)
{
  kept = Concat <axis = 1> (cache, x)
  [unit] h = Unit (x * self.gain)
  h = Relu (h[:, :x.shape[1]])
  y = x + Reshape (h, [batch, seq, 2])
}

Unit <axis = -1> (v) => (u)
{
  u = Softmax <axis = @axis> (v)
}

weights {
  float[2] blocks.{0..1}.gain = {0.5, 1.5}
  blocks.2.gain = blocks.0.gain
  float[2] head.bias = {1.0, 3.0}
}
"""


def opened(text=TEXT):
    return SourceText(Neighbours(Path("m.onnxsrc")), text)


def at(marked, text=TEXT):
    """Return the offset of the `|`."""
    return text.index(marked.replace("|", "")) + marked.index("|")


def applied(edits, text=TEXT):
    for token, spelling in reversed(edits):
        text = text[: token.start] + spelling + text[token.end :]
    return text


async def session():
    client, published = LanguageClient("tests", "1"), asyncio.Queue()
    client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: published.put_nowait(p))
    await client.start_io(sys.executable, "-m", "textir", "lsp")
    await client.initialize_async(lsp.InitializeParams(CAPABLE))
    uri = Path("m.onnxsrc").resolve().as_uri()
    document, whole = (
        lsp.TextDocumentIdentifier(uri),
        lsp.Range(place("#", TEXT), lsp.Position(99, 0)),
    )

    async def problems_of(version, text):
        changes = [lsp.TextDocumentContentChangeWholeDocument(text)]
        identifier = lsp.VersionedTextDocumentIdentifier(version, uri)
        client.text_document_did_change(lsp.DidChangeTextDocumentParams(identifier, changes))
        while (params := await published.get()).version != version or not params.diagnostics:
            pass
        return params.diagnostics

    try:
        item = lsp.TextDocumentItem(uri, "onnxtxt", 1, TEXT)
        client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        hover = await client.text_document_hover_async(
            lsp.HoverParams(document, place("/ 0", TEXT))
        )
        assert "x / 0.7: float[batch,seq,2]" in hover.contents.value
        gain = place("self.gain", TEXT)
        rows = await client.text_document_definition_async(lsp.DefinitionParams(document, gain))
        assert [row.range.start.line for row in rows] == [26, 27]
        asked = lsp.ReferenceParams(lsp.ReferenceContext(False), document, place("Unit", TEXT))
        assert len(await client.text_document_references_async(asked)) == 2
        asked = lsp.CompletionParams(document, place("self.", TEXT, 5))
        (choice,) = (await client.text_document_completion_async(asked)).items
        assert (choice.text_edit.new_text, choice.text_edit.range.start) == ("self.gain", gain)
        edit = await client.text_document_rename_async(lsp.RenameParams(document, gain, "self.g"))
        assert len(edit.changes[uri]) == 4
        with pytest.raises(JsonRpcException, match="is taken"):
            await client.text_document_rename_async(
                lsp.RenameParams(document, place("h =", TEXT), "x")
            )
        hints = await client.text_document_inlay_hint_async(lsp.InlayHintParams(document, whole))
        assert hints[1].label == "float[2]"
        folds = await client.text_document_folding_range_async(lsp.FoldingRangeParams(document))
        assert [(fold.start_line, fold.end_line) for fold in folds] == [
            (2, 10),
            (5, 7),
            (12, 18),
            (20, 23),
            (25, 29),
        ]
        tree = await client.text_document_document_symbol_async(lsp.DocumentSymbolParams(document))
        assert [symbol.name for symbol in tree] == ["main", "Block", "Unit", "weights"]
        assert tree[0].children[0].children[0].name == "blocks.{i}"

        text = TEXT.replace("x * self.gain", "x  *  self.gain * int64 {1}")
        (problem,) = await problems_of(2, text)
        assert problem.range.start == place("int64 {", text) and "in blocks.0" in problem.message
        asked = lsp.DocumentFormattingParams(document, lsp.FormattingOptions(2, True))
        assert "x * self" in (await client.text_document_formatting_async(asked))[0].new_text
        (problem,) = await problems_of(3, text := TEXT.replace("h = Relu", "h += Relu"))
        assert problem.range.start == place("+=", text)
    finally:
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()


def test_over_the_protocol():
    asyncio.run(asyncio.wait_for(session(), 120))


@pytest.mark.parametrize(
    ("marked", "said"),
    [
        ("x |* self", ["x * self.gain: float[batch,seq,2]  # in all 3 places", "* is Mul"]),
        (
            "Unit <axis = -1> (|v)",
            ["differs", "# in blocks.0.unit, blocks.1.unit", "float[2]  # in last"],
        ),
        ("|self.gain", ["float[2] blocks.0.gain", "max 1.5", "1 other weight"]),
        ("float[2] |head", ["float[2] head.bias", "mean 2"]),
        ("|Concat", ["Concatenate a list", "cache, x): float[batch,past + seq,2]"]),
        ("Concat <|axis", ["Which axis"]),
        ("= |Block", ["Block (x, cache) => (y, kept)", "present.{i}: float[batch,past + seq,2]"]),
        ("h|[:, :", ["h[:, :x.shape[1]]: float"]),
        ("|Block (x, cache)", ["Block (x, cache) => (y, kept)"]),
        ("|kept =", ["kept: float[batch,past + seq,2]"]),
        ("x.shape|[1]", ["x.shape[1]: a size: seq"]),
        ("(h, |[batch", ["sizes: [batch, seq, 2]"]),
        ("float[|batch", ["a dim of the inputs"]),
    ],
)
def test_hover(marked, said):
    text, _ = opened().hover(at(marked), PLAIN_TEXT)
    assert all(piece in text for piece in said), text


@pytest.mark.parametrize(
    ("marked", "wanted"),
    [
        ("Block (|x, cache.", ["2] |x,", "] |x, present"]),
        ("(|x / 0.7", ["] |x, present"]),
        ("Relu (|h", ["] |h = Unit"]),
        ("Reshape (|h", ["|h = Relu"]),
        (":|x.shape", ["Block (|x, cache)"]),
        ("[batch, |seq, 2]", ["batch,|seq"]),
        ("x, |cache.{i}", ["|cache.{0"]),
        ("x, cache.{|i}", ["for |i"]),
        ("] |present.{0", ["|present.{i}"]),
        ("(|head.bias", ["] |head.bias"]),
        ("= |blocks.0", ["] |blocks.{0"]),
        ("@|axis", ["<|axis = -1"]),
        ("= |Block", ["|Block (x, cache)"]),
        ("|Relu", []),
    ],
)
def test_definition(marked, wanted):
    assert [token.start for token in opened().definitions(at(marked))] == list(map(at, wanted))


@pytest.mark.parametrize(
    ("marked", "name", "changes"),
    [
        ("Relu (|h", "g", ["] h = U", "] g = U", "(h[", "(g["]),
        ("Reshape (|h", "a b", ["h = Relu", '"a b" = Relu', "(h, [", '("a b", [']),
        ("(|v) =>", "w", ["(v)", "(w)"]),
        ("= |Block", "Stage", ["Block", "Stage"]),
        ("|self.gain", "self.scale", ["gain", "scale"]),
        ("|self.gain", "norm.gain", ["gain", "norm.gain"]),
        ("|blocks.2.gain", "blocks.2.g", ["gain", "g"]),
        ("|present.{i}", "kv.{i}", ["present", "kv"]),
        ("batch,|seq", "length", ["seq", "length"]),
        ("for |i", "n", ["{i}", "{n}", "for i", "for n"]),
        ("@|axis", "dim", ["Unit <axis", "Unit <dim", "@axis", "@dim"]),
    ],
)
def test_rename(marked, name, changes):
    wanted = TEXT
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        wanted = wanted.replace(old, new)
    assert applied(opened().rename(at(marked), name)) == wanted
    assert [n.op for n in textir.parse(wanted).nodes] == [n.op for n in textir.parse(TEXT).nodes]


@pytest.mark.parametrize(
    ("marked", "name"),
    [
        ("Relu (|h", "x"),
        ("Reshape (|h", "seq"),
        ("Block (x, |cache)", "x"),
        ("= |Block", "Relu"),
        ("= |Block", "Unit"),
        ("batch,|seq", "past"),
        ("(|head.bias", "blocks.0.gain"),
        ("|blocks.2.gain", "other.2.gain"),
        ("|y = Softmax", "x"),
        ("for |i", "a b"),
        ("for |i", "x"),
    ],
)
def test_a_rename_that_would_change_the_meaning_is_refused(marked, name):
    with pytest.raises(textir.Error):
        opened().rename(at(marked), name)


def test_no_rename_past_a_syntax_error():
    with pytest.raises(textir.Error, match="syntax error"):
        opened(TEXT.replace("+ scale", "+ scale $")).rename(at("|scale ="), "s")


@pytest.mark.parametrize(
    ("line", "typed", "wanted", "unwanted"),
    [
        (
            "h = Relu",
            "z = x * (",
            {"h", "kept", "batch", "Unit", "Relu", "self.gain"},
            {"y", "v", "scale"},
        ),
        ("h = Relu", "z = Relu (self.", {"self.gain"}, {"h", "head.bias"}),
        ("h = Relu", "z = x + Softmax <", {"axis"}, {"x"}),
        ("h = Relu", "z = Conv <pads = [1, 1], ", {"strides"}, {"x"}),
        ("h = Relu", "z = Unit <", {"axis"}, {"x"}),
        ("h = Relu", "z = Cast <to = ", {"float16"}, {"x"}),
        ("h = Relu", "z = x  # ", set(), {"x"}),
        ("u = Softmax", "z = Flatten <axis = @", {"axis"}, {"v"}),
        ("[blocks", "z = Neg (", {"cache.{i}", "i", "head.bias"}, {"scale", "kept"}),
        ("h = Relu", "} } z = ", set(), {"scale"}),
    ],
)
def test_completion_while_the_text_is_broken(line, typed, wanted, unwanted):
    start = TEXT.index(line)
    text = f"{TEXT[:start]}{typed}\n  {TEXT[start:]}"
    found = {each.text for each in opened().changed(text).choices(start + len(typed)).listed}
    assert wanted <= found and not unwanted & found


def test_completion_falls_back_on_the_last_readable_text():
    text = TEXT.replace("Unit <axis = -1> (v) =>", "Unit (")
    assert not opened(text).outline()
    assert "kept" in {each.text for each in opened().changed(text).choices(at("Relu (|h")).listed}


def test_a_loop_past_the_limit_is_not_followed_to_its_end():
    text = TEXT.replace("in 0..2", "in 0..999999999999")
    assert opened(text).definitions(at("= |Block", text))
    assert "limit" in opened(text).all_diagnostics(text)[0]


def test_every_request_is_answered_in_a_text_with_slips():
    chance = random.Random(1)
    for _ in range(60):
        spot = chance.randrange(len(TEXT))
        text = (
            TEXT[:spot]
            + chance.choice(["", *'(){}[]<>,="x.\n'])
            + TEXT[spot + chance.randrange(4) :]
        )
        buffer = opened().changed(text)
        spans = [*buffer.folds(), *(symbol.span for symbol in buffer.outline())]
        for offset in (spot, *chance.sample(range(len(text)), 10)):
            spans += buffer.references(offset, True) + buffer.definitions(offset)
            spans += [found[1]] if (found := buffer.hover(offset, PLAIN_TEXT)) else []
            assert text[:offset].endswith(buffer.choices(offset).typed)
        assert all(0 <= span.start <= span.end <= len(text) for span in spans)
        assert all(offset <= len(text) for offset, _ in buffer.hints(0, len(text)))
