"""Protobuf without the weights, for ONNX's inference, checker, converter and inliner."""

from __future__ import annotations

from typing import Any

from textir.ir.blob import Blob
from textir.ir.data import TensorData
from textir.ir.habits import Habits
from textir.ir.proto import TensorProto
from textir.storage.reader import Reader
from textir.storage.writer import Writer, write_external

#: No operator takes a shape, axes or the like from a tensor larger than this.
SMALL_BYTES = 4096


class LightWriter(Writer):
    """Writes large tensors as external data at "#…", which ONNX takes to mean "in memory"."""

    def __init__(self, small: int = SMALL_BYTES, mark: str = "#") -> None:
        super().__init__(Habits())
        self._small, self._mark = small, mark
        self.left_out: dict[str, TensorData] = {}

    def _leave_out(self, data: TensorData, proto: TensorProto) -> None:
        location = f"{self._mark}{len(self.left_out)}"
        self.left_out[location] = data
        write_external((("location", location),), proto)

    def external(self, data: TensorData, proto: TensorProto) -> None:
        if data.blob is None or data.nbytes > self._small or data.fault():
            self._leave_out(data, proto)
        else:
            proto.raw_data = data.blob.read()

    def content(self, data: TensorData, blob: Blob, proto: TensorProto) -> None:
        if blob.size > self._small or data.fault():
            self._leave_out(data, proto)
        else:
            super().content(data, blob, proto)


class LightReader(Reader):
    """Reads back what came from a LightWriter, with the weights in place again."""

    def __init__(self, writer: LightWriter) -> None:
        super().__init__()
        self._left_out = writer.left_out

    def data(self, proto: TensorProto, fields: dict[str, Any]) -> TensorData:
        data = super().data(proto, fields)
        if data.external:
            return self._left_out.get(data.external[0][1], data)
        data.typed = None
        return data
