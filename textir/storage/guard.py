"""What must not be written over: a model by anything but a model, and a model's data at all."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from textir.errors import Error
from textir.ir.blob import MemoryBlob
from textir.ir.proto import ModelProto
from textir.ir.wire import read_varint
from textir.storage.other_forms import FORMS, MAX_BYTES, form_of, read_form
from textir.storage.paths import MAP_SUFFIX, link_chain
from textir.storage.skeleton import Markers
from textir.storage.source_file import SourceFile, file_stamp

SOURCE_SUFFIX = ".onnxsrc"
STANDARD_SUFFIXES = (".onnxtxt", ".onnxtext")
TEXT_SUFFIXES = (*STANDARD_SUFFIXES, SOURCE_SUFFIX)
MODEL_SUFFIXES = (".onnx", *TEXT_SUFFIXES)

_HEAD_BYTES = 1 << 16
#: The tags of ModelProto's fields, with one of which a binary model starts.
_MODEL_TAGS = tuple(bytes([tag]) for tag in b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72")
#: The format line, or after any comments a header or a graph's signature.
_TEXT_START = re.compile(
    r"\ufeff?(?:#: textir|(?:\s|#[^\n]*+)*+(?:<\s*\w+\s*:|\w+\s*\([^=]*\)\s*=>\s*\())"
)
_FORM_START = re.compile(r'\s*(?:ir_version\s*:|\{\s*"ir_?[vV]ersion"\s*:\s*")')
_NOT_TEXT = re.compile("[\0\ufffd]")
_WEIGHT_FILE = re.compile(r"weights/[0-9a-f]{32}")
_BINARY_LOCATION = re.compile(b"\x0a\x08location\x12")
_TEXT_LOCATION = re.compile(rb'"location"[\s,]*(?:"?value"?\s*)?:\s*"([^"]+)"')


def _head(path: Path) -> bytes:
    """A file that cannot be read is an error, since it may hold anything."""
    if not os.path.isfile(path):
        return b""
    source = SourceFile(path)
    return source.read(0, min(source.size, _HEAD_BYTES))


def _skeleton(source: SourceFile) -> bytes:
    return Markers().cut(source.read, source.size, lambda *span: MemoryBlob(b""))


def holds_binary_model(path: Path) -> bool:
    if not _head(path).startswith(_MODEL_TAGS):
        return False
    source = SourceFile(path).hold()
    try:
        model = ModelProto.FromString(_skeleton(source))
    except (Error, DecodeError):
        return False
    return model.HasField("graph") or bool(model.functions)


def _holds_text_model(path: Path) -> bool:
    head = _head(path)
    return bool(_TEXT_START.match(head.decode(json.detect_encoding(head), "replace")))


def holds_model_in_form(path: Path, content: Path | None = None) -> bool:
    """Whether a file with a name such as NAME.json holds a model. Most of those do not."""
    form = next(filter(None, map(form_of, link_chain(path))), None)
    if form is None or not (head := _head(content or path)):
        return False
    if _FORM_START.match(head.decode(json.detect_encoding(head), "replace")):
        return True  # even if it is damaged, or too large to read
    try:
        read_form(SourceFile(content or path), form)
    except Error:
        return False
    return True


def check_not_map(path: Path) -> None:
    """Refuse the map of a text that exists. Nothing else has that model's names."""
    for name in (name for name in link_chain(path) if name.suffix == MAP_SUFFIX):
        text = name.with_suffix("")
        if text.suffix.lower() in TEXT_SUFFIXES and os.path.isfile(text) and _head(path):
            raise Error(f"cannot write {path}: it is the map of {text.name}")


def check_other_file(path: Path, content: Path | None = None) -> None:
    """Refuse a path for what is no model. `content` is what a write under way will put there."""
    if any(name.suffix.lower() in MODEL_SUFFIXES for name in link_chain(path)):
        raise Error(f"cannot write {path}: that is a model's name, and this is no model")
    held = content or path
    if holds_binary_model(held) or _holds_text_model(held) or holds_model_in_form(path, held):
        raise Error(f"cannot write {path}: it holds a model, and this is no model")
    check_not_data(path)


def check_not_data(path: Path) -> None:
    """Refuse a file in which an open model, or one that lies near it, keeps its data."""
    stamp = file_stamp(path)
    if stamp is None:
        return
    chain = link_chain(path)
    if SourceFile.is_open_data(stamp):
        raise Error(f"cannot write {path}: an open model keeps its data in that file")
    if _WEIGHT_FILE.fullmatch("/".join(chain[-1].parts[-2:])):
        raise Error(f"cannot write {path}: a text keeps a weight in that file")
    # Reading the neighbours takes time, so it is spared for a report, a script or a model.
    if not _NOT_TEXT.search(_head(path).decode(errors="replace")[:-1]) or holds_binary_model(path):
        return
    for folder in dict.fromkeys(up for name in chain for up in name.parents[:2]):
        for model, locations in models_in(folder):
            if any(file_stamp(folder / location) == stamp for location in locations):
                raise Error(f"cannot write {path}: {model.name} keeps its data in that file")


def models_in(folder: Path) -> list[tuple[Path, set[str]]]:
    """Return the models that can be opened, each with the data files that it names."""
    found = []
    with suppress(OSError):
        for file in folder.iterdir():
            if file.suffix.lower() in (*MODEL_SUFFIXES, *FORMS):
                with suppress(Error):
                    found.append((file, data_locations(file)))
    return found


def data_locations(model: Path) -> set[str]:
    """Return the data files that a model names, without building its graph."""
    source = SourceFile(model).hold()
    try:
        if (form := form_of(model)) and source.size > MAX_BYTES[form]:
            return set()
        if model.suffix.lower() in (*TEXT_SUFFIXES, *FORMS):
            found = set(_TEXT_LOCATION.findall(source.read(0, source.size)))
        else:
            found = set(_binary_locations(_skeleton(source)))
    except Error:
        return set()
    return {os.fsdecode(location) for location in found if b"\0" not in location}


def _binary_locations(wire: bytes) -> Iterator[bytes]:
    for match in _BINARY_LOCATION.finditer(wire):
        length, start = read_varint(wire, match.end())
        yield wire[start : start + length]
