"""Reading and writing source texts in memory."""

import numpy as np

import textir
from tests.support import HEADER, SAMPLES, wire
from textir.files import read_model_text
from textir.grammar.document import Document
from textir.source.text import Source

START = f"#: textir 3 source\n{HEADER}"
TRANSFORMER = SAMPLES / "transformer.onnxsrc"


def source(text, start=START):
    """Return the model of a source text without its first lines."""
    return textir.parse(start + text)


def code(graph):
    """Return a model's fresh source text, without its table."""
    return Source(graph, canonical=True).print().text.partition("\nweights {")[0]


class Stored:
    """A model's text with its map, which can be read back as it is or changed."""

    def __init__(self, graph):
        self.form = Source(graph).confirmed()
        printed = self.form.print()
        self.text, self.map = printed.text, self.form.map
        self._weights = printed.weights | self.form.weights

    def read(self, text=None, map_content=...):
        content = self.map if map_content is ... else map_content
        document = Document(text or self.text, "m.onnxsrc")
        return read_model_text(document, self._weights.__getitem__, find_map=lambda: content)

    def edited(self, old, new):
        assert old in self.text
        return self.read(self.text.replace(old, new))


def assert_round_trip(proto):
    """Return whether that went through sugar and the map, and not through the standard text."""
    stored = Stored(textir.import_onnx(proto))
    again = stored.read()
    assert wire(again) == proto.SerializeToString()
    assert textir.to_text(again, source=True) == stored.text or not stored.form.is_sugared
    assert stored.text.startswith("#: textir 3 source" if stored.form.is_sugared else "#: textir 1")
    return stored.form.is_sugared


def transformer_feed(past=2, seq=3, batch=2):
    random = np.random.default_rng(0)
    names = [f"cache.{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    caches = {name: random.normal(size=(batch, 2, past, 2)).astype("f") for name in names}
    return {"tokens": random.integers(0, 6, (batch, seq)), **caches}


def transformer():
    """Return the sample as a binary file has it, with nodes for its sizes and no trace of a text."""
    return textir.import_onnx(textir.export_onnx(textir.load(TRANSFORMER)))
