"""The float weights that take the place of quantised ones."""

from __future__ import annotations

import numpy as np

from textir.analysis.quantization.weights import QuantizedWeight
from textir.errors import Error, quoted
from textir.ir.dtypes import numpy_dtype
from textir.ir.tensor import Tensor
from textir.passes.dequantizing.originals import Originals
from textir.passes.dequantizing.workbench import Irreversible, Workbench, unquantized_name


class FloatWeights:
    """Makes each once, from its original if there is one, and else from its rounded values."""

    def __init__(self, bench: Workbench, originals: Originals | None) -> None:
        self._bench, self._originals = bench, originals
        #: Each new weight, with the one that it stands for.
        self.made: dict[Tensor, QuantizedWeight] = {}
        #: Those that have the float model's values.
        self.original: set[Tensor] = set()

    def of(self, weight: QuantizedWeight, elem_type: int = 0) -> Tensor:
        bench, old, elem_type = self._bench, weight.numbers.tensor, elem_type or weight.elem_type
        for part in (weight.numbers, *weight.parts):
            if part.tensor in bench.replaceable:
                raise Irreversible(
                    f"{quoted(part.tensor.name)} is an input too; run `freeze` first"
                )
            if fault := part.data.fault():
                raise Error(f"cannot read {quoted(part.tensor.name)}: {fault}")
        key = weight.key, elem_type
        if known := bench.shared(old, key):
            return known
        try:
            origin = self._originals.of(weight) if self._originals else None
            values = origin.values() if origin else weight.values()
        except Error as error:
            raise Irreversible(str(error)) from None
        with np.errstate(over="ignore"):
            values = values.astype(numpy_dtype(elem_type), copy=False)
        is_same = origin and [each.dims for each in origin.sources] == [weight.dims]
        name = origin.sources[0].name if origin and is_same else unquantized_name(old.name)
        new = bench.in_place_of(old, key, weight.node, name, values)
        self.made[new] = weight
        if origin:
            self.original.add(new)
        return new
