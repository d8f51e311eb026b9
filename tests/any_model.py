"""Random ModelProtos made from the schema alone: any field, present or not, valid or not."""

import struct

import onnx
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import strategies as st

from textir.ir.wire import delimited, tag, varint

STRINGS = [
    *(b"", b"a", b"b", b"c", b"x", b"a.b", b"/a/b", b"float", b"inf", b"nan_1", b"7", b"seq"),
    *(b'q"', b"\\", b"l1\nl2", b"\0", b"\xff", b"#: x", "é\u2028".encode(), b"location", b" "),
    *(b"weights/" + b"0" * 32, b"{", b"//", bytes(4), bytes(range(8)), bytes(range(160))),
]
INTEGERS = [0, 1, 1, 2, 2, 3, 7, 40, 255, 300, -1, 2**31 - 1]
FLOAT_BITS = [0, 0x80000000, 0x3F800000, 0x3DCCCCCD, 1, 0x7F800000, 0x7FC00000, 0xFF800001]


def _message(random, descriptor, depth):
    encoded = b""
    for field in descriptor.fields:
        likely = field.name in (
            "name",
            "graph",
            "node",
            "attribute",
            "type",
            "data_type",
            "op_type",
        )
        chance = 0.85 if likely else 0.6 if len(descriptor.fields) < 5 else 0.22
        if random.random() > chance or (field.message_type and depth > 7):
            continue
        for _ in range(random.choice([1, 1, 2, 3]) if not field.has_presence else 1):
            encoded += _field(random, field, depth)
    return encoded + (b"\xa0\x06\x01" if random.random() < 0.03 else b"")


def _field(random, field, depth):
    if field.message_type:
        return delimited(field.number, _message(random, field.message_type, depth + 1))
    if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
        return delimited(field.number, random.choice(STRINGS))
    if field.type == Field.TYPE_FLOAT:
        return tag(field.number, 5) + struct.pack("<I", random.choice(FLOAT_BITS))
    if field.type == Field.TYPE_DOUBLE:
        return tag(field.number, 1) + struct.pack("<Q", random.choice(FLOAT_BITS) << 32)
    is_type = field.name in ("data_type", "elem_type", "key_type")
    limit = 30 if is_type else len(field.enum_type.values) + 1 if field.enum_type else 0
    return tag(field.number, 0) + varint(
        random.randrange(limit) if limit else random.choice(INTEGERS)
    )


def any_model(random):
    return onnx.ModelProto.FromString(_message(random, onnx.ModelProto.DESCRIPTOR, 0))


#: Encoded, since protobuf 4 cannot show a message with a string that is not UTF-8.
any_models = st.randoms(use_true_random=True).map(lambda r: any_model(r).SerializeToString())
