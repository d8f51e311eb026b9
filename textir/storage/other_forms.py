"""A model in protobuf's own text form or in JSON. Such a file is read and written whole."""

from __future__ import annotations

import json
import re
from pathlib import Path

from google.protobuf.message import DecodeError, Message

from textir.errors import Error, byte_size, clip
from textir.ir.proto import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from textir.storage.skeleton import Piece, piece_chunks, total_size
from textir.storage.source_file import SourceFile

JSON, TEXTPROTO = "JSON", "textproto"
#: By the extensions that `onnx.save` knows.
FORMS = {
    **dict.fromkeys((".json", ".onnxjson"), JSON),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), TEXTPROTO),
}
#: Protobuf's text reader takes a hundred bytes of memory for each one of a long string.
MAX_BYTES = {JSON: 500_000_000, TEXTPROTO: 100_000_000}
_STRING = re.compile(rb""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""")
#: What else people save as a model is saved, with a field that it always has.
_PARTS: dict[str, tuple[type[Message], str]] = {
    "function": (FunctionProto, "node"),
    "graph": (GraphProto, "node"),
    "node": (NodeProto, "op_type"),
    "tensor": (TensorProto, "data_type"),
}


def form_of(path: Path) -> str | None:
    return FORMS.get(path.suffix.lower())


def _parse(content: bytes, form: str | None, message: Message) -> None:
    """Fill `message`, or raise an Error in protobuf's words. Without a form, it is binary."""
    from google.protobuf import json_format, text_format

    try:
        if form is None:
            message.ParseFromString(content)
        elif form == JSON:
            json_format.Parse(content.decode(json.detect_encoding(content)), message)
        else:
            text_format.Parse(content.decode(json.detect_encoding(content)), message)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Error(f"line {line} is not {error.encoding.upper()}") from None
    except RecursionError:
        raise Error("it is nested too deeply") from None
    except (DecodeError, json_format.ParseError, text_format.ParseError, ValueError) as error:
        reason = re.sub(r"Failed to parse \w+ field: ", "", str(error).partition("\n")[0])
        if re.search(r"object is not iterable|object of type|unhashable type", reason):
            reason = "a value is of the wrong kind for its field"  # protobuf does not say which
        raise Error(clip(reason.rstrip("."), 240)) from None


def lone_part(content: bytes, form: str | None = None) -> str | None:
    """Say what a file is, if it holds a part of a model and nothing else."""
    for noun, (kind, field) in _PARTS.items():
        part = kind()
        try:
            _parse(content, form, part)
        except Error:
            continue
        size = part.ByteSize()
        part.DiscardUnknownFields()
        if getattr(part, field) and part.ByteSize() == size:
            return f"it holds a lone {noun}, not a whole model"
    return None


def read_form(source: SourceFile, form: str) -> ModelProto:
    """An Error gives only the reason."""
    _check_size(source.size, form)
    content, model = source.read(0, source.size), ModelProto()
    try:
        _parse(content, form, model)
    except Error as error:
        reason = lone_part(content, form) or f"it is not an ONNX model in {form}: {error}"
        raise Error(reason) from None
    if not model.HasField("graph") and not model.functions:
        raise Error("it holds no graph, so it is cut short or no ONNX model")
    return model


def in_form(pieces: list[Piece], form: str) -> bytes:
    """Return a model as `onnx.save` writes it, if that reads back as the same model."""
    from google.protobuf import json_format, text_format

    _check_size(total_size(pieces), form)
    model, again = ModelProto.FromString(b"".join(piece_chunks(pieces))), ModelProto()
    try:
        if form == JSON:
            content = json_format.MessageToJson(model, preserving_proto_field_name=True).encode()
        else:
            content = text_format.MessageToString(model).encode()
        _check_size(len(content), form)
        _parse(content, form, again)
    except (json_format.Error, TypeError, UnicodeError):
        pass  # as for a name that is not UTF-8
    if again.SerializeToString() != model.SerializeToString():
        raise Error(f"{form} would lose some of this model, such as an unknown field; use .onnx")
    return content


def has_comments(path: Path) -> bool:
    """Whether a textproto has any, which a save over it would drop."""
    if form_of(path) != TEXTPROTO or not path.is_file():
        return False
    with path.open("rb") as stream:
        return any(b"#" in _STRING.sub(b"", line) for line in stream if b"#" in line)


def _check_size(size: int, form: str) -> None:
    if size > (limit := MAX_BYTES[form]):
        raise Error(f"a model in {form} may have {byte_size(limit)}, besides external data")
