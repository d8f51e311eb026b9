"""ONNX's element types, and how their values are laid out as bytes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textir.errors import Error, clip

Array = NDArray[Any]

FLOAT, INT32, INT64, STRING, BOOL, BFLOAT16 = 1, 6, 7, 8, 9, 16


@dataclass(frozen=True)
class ElementType:
    """One of ONNX's element types, as the text, numpy and protobuf each know it."""

    code: int
    name: str
    bits: int
    numpy_name: str
    field: str  # the TensorProto field that holds it when it is not raw
    entry: str  # the dtype of one entry of that field, as raw bytes hold it

    @cached_property
    def dtype(self) -> Any:
        if hasattr(np, self.numpy_name):
            return np.dtype(getattr(np, self.numpy_name))
        import ml_dtypes  # slow to import, and most models never need it

        return np.dtype(getattr(ml_dtypes, self.numpy_name))

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.numpy_name

    @cached_property
    def is_encoded(self) -> bool:
        """Whether typed entries are bit patterns or packed bytes rather than values."""
        return self.field == "int32_data" and (self.is_float or self.bits < 8)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        least = 0 if self.name.startswith("u") else -(1 << self.bits - 1)
        return least, least + (1 << self.bits) - 1

    def byte_count(self, elements: int) -> int:
        return (elements * self.bits + 7) // 8


ELEMENT_TYPES = {
    row[0]: ElementType(*row)
    for row in (
        (1, "float", 32, "float32", "float_data", "<f4"),
        (2, "uint8", 8, "uint8", "int32_data", "u1"),
        (3, "int8", 8, "int8", "int32_data", "i1"),
        (4, "uint16", 16, "uint16", "int32_data", "<u2"),
        (5, "int16", 16, "int16", "int32_data", "<i2"),
        (6, "int32", 32, "int32", "int32_data", "<i4"),
        (7, "int64", 64, "int64", "int64_data", "<i8"),
        (8, "string", 0, "object_", "string_data", "O"),
        (9, "bool", 8, "bool_", "int32_data", "u1"),
        (10, "float16", 16, "float16", "int32_data", "<u2"),
        (11, "double", 64, "float64", "double_data", "<f8"),
        (12, "uint32", 32, "uint32", "uint64_data", "<u4"),
        (13, "uint64", 64, "uint64", "uint64_data", "<u8"),
        (14, "complex64", 64, "complex64", "float_data", "<f4"),
        (15, "complex128", 128, "complex128", "double_data", "<f8"),
        (16, "bfloat16", 16, "bfloat16", "int32_data", "<u2"),
        (17, "float8e4m3fn", 8, "float8_e4m3fn", "int32_data", "u1"),
        (18, "float8e4m3fnuz", 8, "float8_e4m3fnuz", "int32_data", "u1"),
        (19, "float8e5m2", 8, "float8_e5m2", "int32_data", "u1"),
        (20, "float8e5m2fnuz", 8, "float8_e5m2fnuz", "int32_data", "u1"),
        (21, "uint4", 4, "uint4", "int32_data", "u1"),
        (22, "int4", 4, "int4", "int32_data", "u1"),
        (23, "float4e2m1", 4, "float4_e2m1fn", "int32_data", "u1"),
        (24, "float8e8m0", 8, "float8_e8m0fnu", "int32_data", "u1"),
        (25, "uint2", 2, "uint2", "int32_data", "u1"),
        (26, "int2", 2, "int2", "int32_data", "u1"),
        (27, "float6e2m3", 6, "float6_e2m3fn", "int32_data", "u1"),
        (28, "float6e3m2", 6, "float6_e3m2fn", "int32_data", "u1"),
    )
}
CODES = {"undefined": 0} | {element.name: code for code, element in ELEMENT_TYPES.items()}
_NAMES = {code: name for name, code in CODES.items()}
_BY_NUMPY_NAME = {element.numpy_name.rstrip("_"): code for code, element in ELEMENT_TYPES.items()}


def type_name(code: int) -> str:
    return _NAMES.get(code, "undefined")


def element_code(dtype: Any) -> int:
    """Return the ONNX code for anything numpy takes as a dtype, or for such a code itself."""
    if dtype is None:
        return 0
    if isinstance(dtype, int | np.integer):
        return int(dtype)
    try:
        resolved = np.dtype(dtype)
        return STRING if resolved.kind in "SUT" else _BY_NUMPY_NAME[resolved.name]
    except (TypeError, KeyError):
        raise Error(f"ONNX has no element type for {clip(str(dtype))}") from None


def numpy_dtype(code: int) -> Any:
    """Return the numpy dtype; None for no type, and the code itself for an unknown one."""
    return ELEMENT_TYPES[code].dtype if code in ELEMENT_TYPES else code or None


def _pack(codes: Array, bits: int) -> bytes:
    planes = np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(planes, bitorder="little").tobytes()


def _unpack(raw: bytes, bits: int, count: int) -> Array:
    stream = np.unpackbits(np.frombuffer(raw, np.uint8), count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").reshape(count)


def encode(element: ElementType, values: Array) -> bytes:
    """Return the `raw_data` of numeric values."""
    flat = np.ascontiguousarray(values, element.dtype).reshape(-1)
    return _pack(flat.view(np.uint8), element.bits) if element.bits < 8 else flat.tobytes()


def decode(element: ElementType, raw: bytes, count: int) -> Array:
    """Return the flat values of `raw_data` that holds `count` elements."""
    if element.bits < 8:
        values: Array = _unpack(raw, element.bits, count).view(element.dtype)
        return values
    return np.frombuffer(raw, np.dtype(element.dtype))


def raw_from_entries(element: ElementType, entries: list[int], count: int) -> bytes | None:
    """Return the raw form of an integer field, or None if that would not give it back."""
    limits = np.iinfo(element.entry)  # NumPy 1 would wrap what lies beyond them
    if entries and not limits.min <= min(entries) <= max(entries) <= limits.max:
        return None
    array = np.array(entries, element.entry)
    if element.bits != 6:
        return array.tobytes()
    return _pack(array, 6) if len(array) == count and not (array >> 6).any() else None


def entries_from_raw(element: ElementType, raw: bytes, count: int) -> Array | None:
    """Return the typed field's entries, or None if `raw` is no whole number of them."""
    if element.bits == 6:
        fits = count >= 0 and len(raw) == element.byte_count(count)
        return _unpack(raw, 6, count) if fits else None
    if len(raw) % np.dtype(element.entry).itemsize:
        return None
    return np.frombuffer(raw, element.entry)
