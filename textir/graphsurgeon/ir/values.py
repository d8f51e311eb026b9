"""Types, shapes and unread values, in the forms that GraphSurgeon shows them in."""

from __future__ import annotations

from typing import Any

import numpy as np

from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.habits import Habits
from textir.ir.proto import SparseTensorProto, TensorProto
from textir.ir.tensor import Constant
from textir.storage.reader import Reader
from textir.storage.writer import Writer

#: bfloat16 and the first four float8 types, which GraphSurgeon knows by number alone.
NUMBERED_TYPES = range(16, 21)


class TypeNumber(int):
    """A TensorProto number that NumPy also takes as the dtype, and that equals it."""

    @property
    def dtype(self) -> Any:
        return dtypes.numpy_dtype(int(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, type | np.dtype):
            return bool(self.dtype == other)
        return int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def shown_type(code: int) -> Any:
    return TypeNumber(code) if code in NUMBERED_TYPES else dtypes.numpy_dtype(code)


class Dims(tuple[int, ...]):
    """An unread constant's shape: a tuple to the IR, and a list to GraphSurgeon's programs."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list | tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Dims(found) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> Any:
        return type(other)([*self, *other])

    def __radd__(self, other: Any) -> Any:
        return type(other)([*other, *self])

    def __repr__(self) -> str:
        return repr(list(self))


class LazyValues:
    """The values of a constant, until they are first read."""

    def __init__(self, tensor: TensorProto | SparseTensorProto | Constant) -> None:
        self._source = tensor
        data = self.data
        self.shape, self.dtype = Dims(data.dims), shown_type(data.elem_type)
        element = dtypes.ELEMENT_TYPES.get(data.elem_type)
        self.nbytes = data.count * element.dtype.itemsize if element else 0

    def _constant(self) -> Constant:
        if isinstance(self._source, Constant):
            return self._source
        if isinstance(self._source, SparseTensorProto):
            return Reader().sparse(self._source)
        return Reader().tensor(self._source)

    @property
    def data(self) -> TensorData:
        return self._constant().data

    @property
    def tensor(self) -> Any:
        """The protobuf tensor. Once handed out it is the truth, since a script may change it."""
        if isinstance(constant := self._source, Constant):
            writer = Writer(Habits())
            if constant.is_sparse:
                writer.sparse(constant, sparse := SparseTensorProto())
                self._source = sparse
            else:
                writer.tensor(constant, constant.data, dense := TensorProto())
                self._source = dense
        return self._source

    @tensor.setter
    def tensor(self, tensor: TensorProto | SparseTensorProto) -> None:
        self._source = tensor

    def load(self) -> Array:
        """Return the values in a new array."""
        constant = self._constant()
        return Constant(constant.name, constant.data).values

    def __repr__(self) -> str:
        return f"{type(self).__name__} (shape={self.shape}, dtype={self.dtype})"


class SparseValues(LazyValues):
    """The values of a sparse constant, which `load` makes dense."""
