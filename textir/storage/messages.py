"""Taking protobuf messages apart without altering a bit of what is left."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from textir.ir.wire import read_varint

M = TypeVar("M", bound=Message)


def is_repeated(field: Any) -> bool:
    """Old protobufs have only `label`, and new ones only `is_repeated`. In proto2, this is both."""
    return not field.has_presence


def fields_of(message: Message) -> dict[str, Any]:
    """Return the fields that are set; unknown ones show as the key ""."""
    fields = {descriptor.name: value for descriptor, value in message.ListFields()}
    if len(UnknownFieldSet(message)):
        fields[""] = None
    return fields


def without(message: M, names: Collection[str]) -> M:
    """Return a copy without these fields. Their content is not copied on the way, if possible."""
    rest = type(message)()
    kept = {name: value for name, value in fields_of(message).items() if name not in names}
    for name, value in kept.items():
        if isinstance(value, str | int):
            setattr(rest, name, value)
        elif hasattr(value, "add"):
            getattr(rest, name).extend(value)
        else:
            # Unknown fields, NaNs and strings that are not UTF-8 survive only a whole copy.
            rest.CopyFrom(message)
            for dropped in names:
                rest.ClearField(dropped)
            break
    return rest


def packed_bytes(message: Message, field: str) -> bytes:
    """Return the exact bytes of a float or double field."""
    descriptor = message.DESCRIPTOR.fields_by_name[field]
    alone = without(message, [name for name in fields_of(message) if name not in ("", field)])
    alone.DiscardUnknownFields()
    wire = alone.SerializeToString()
    if descriptor.GetOptions().packed:
        return wire[read_varint(wire, 1)[1] :]
    return b"".join(wire[start + 1 : start + 5] for start in range(0, len(wire), 5))
