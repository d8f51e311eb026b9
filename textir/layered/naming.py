"""Names for a layered text. They come from layers, weights and operators, never from counters."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from textir.analysis.layers.layer import Layer
from textir.analysis.layers.paths import Steps
from textir.ir import dtypes
from textir.ir.data import TensorData
from textir.ir.node import Node
from textir.ir.tensor import Tensor

_COUNTED = re.compile(r"/|::|(?:^|[_.])\d+$|^[^.]*\d[^.]*$|[^\w.]", re.ASCII)
_NUMBERED = re.compile(r"(?:^|\.)\d+$")
_LONGEST = 44
_AFFINE = ("", "weight", "bias")
_ROLES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "ConvInteger", "PRelu"), _AFFINE),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "RMSNormalization"), _AFFINE),
    "GroupNormalization": _AFFINE,
    "BatchNormalization": (*_AFFINE, "mean", "variance"),
    "MatMul": ("weight", "weight"),
    "MatMulInteger": ("weight", "weight", "zero_point", "zero_point"),
    "DequantizeLinear": ("weight", "scale", "zero_point"),
    "QuantizeLinear": ("weight", "scale", "zero_point"),
    "Gather": ("weight", "indices"),
    **dict.fromkeys(("Transpose", "Identity", "Cast"), ("weight",)),
    "Add": ("bias", "bias"),
    "Mul": ("scale", "scale"),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), ("", "weight", "recurrence", "bias")),
}


def is_chosen(name: str) -> bool:
    """Whether a person seems to have chosen a name, rather than an exporter's counter."""
    return bool(name) and not _COUNTED.search(name)


def identifier(text: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", text) or ["value"]
    while len(words) > 1 and len("_".join(words)) > _LONGEST:
        del words[0]
    name = "_".join(words)[:_LONGEST]
    return f"_{name}" if name[0].isdigit() else name


def operator_word(node: Node) -> str:
    """`matmul`, but `reduce_mean`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", node.op) if len(node.op) > 8 else node.op
    return identifier(words.lower())


def relative_name(layer: Layer, within: Layer) -> str:
    """Return what a layer is called inside one that holds it."""
    return min(".".join(steps_below(layer, within)), short_path(layer), key=len)


def steps_below(layer: Layer, within: Layer) -> Steps:
    return layer.plain[len(within.plain) :]


def short_path(layer: Layer) -> str:
    """Like a layer's name, but with every number of its path, so that siblings are named alike."""
    parts = layer.plain
    first = next((i for i, step in enumerate(parts) if _NUMBERED.search(step)), len(parts))
    start = first - 1 if 0 < first < len(parts) and parts[first].isdigit() else first
    return max(".".join(parts[start:]), layer.common_name, key=len)


def literal_name(data: TensorData) -> str:
    """Name a small constant after its values, as in `ints_neg1_64` or `float_0p5`."""
    kind = "int" if data.elem_type == dtypes.INT64 else dtypes.type_name(data.elem_type)
    stem = f"{kind}s" if data.dims else kind
    if data.elem_type == dtypes.STRING or not 0 < data.count <= 4:
        return stem if data.count else f"no_{stem}"
    return "_".join([stem, *map(_number_word, data.array().reshape(-1).tolist())])[:_LONGEST]


def _number_word(number: complex) -> str:
    if isinstance(number, int) and abs(number) >= 2**62:
        return "max" if number > 0 else "min"
    text = str(int(number)) if isinstance(number, int) else f"{number:.3g}"
    text = re.sub(r"e-0?", "em", re.sub(r"e\+0?", "e", text))
    return re.sub(r"\W", "", text.replace("-", "neg").replace(".", "p"))


class WeightReader(NamedTuple):
    """A node that reads a value, the value as it knows it, and the name of its layer."""

    reader: Node
    operand: Tensor
    layer: str


def role_of(reader: Node, slot: int) -> str:
    """Return what a weight at this place is usually called, or nothing."""
    roles = _ROLES.get(reader.op, ())
    return roles[slot] if slot < len(roles) else ""


def weight_name(weight: Tensor, uses: Sequence[WeightReader], by_path: Mapping[str, Layer]) -> str:
    """Keep a parameter's own name, without the model's wrappers; else name it after its layer.

    `uses` lead through the calls that hand it on, to the node that reads it.
    """
    if is_chosen(weight.name):
        path = weight.name
        while path := path.rpartition(".")[0]:
            if path in by_path:
                return short_path(by_path[path]) + weight.name.removeprefix(path)
        return weight.name
    if not uses:
        return "unused"
    reader, operand, _ = uses[-1]
    slot = next((i for i, tensor in enumerate(reader.inputs) if tensor is operand), None)
    role = "" if slot is None else role_of(reader, slot)
    paths = [use.layer for use in uses]
    if any(paths):
        return ".".join(filter(None, [*paths, role or operator_word(reader)]))
    return f"{operator_word(reader)}_{role or 'operand'}"


def parameter_name(weight: str, layer: Layer) -> str:
    """Return what a weight of that name is called within a layer's function."""
    _, found, rest = f".{weight}".rpartition(f".{layer.parts[-1]}.")
    if weight.startswith(f"{short_path(layer)}."):
        return identifier(weight.removeprefix(short_path(layer)))
    return identifier(rest if found else weight)


def without_index(name: str, layer: Layer) -> str:
    """Within `layers.3`, its own `past_key_values.3.key` is `past_key`, as in all its like."""
    parts = re.fullmatch(r"([A-Za-z]+)[^.]*\.(\d+)((?:\..+)?)", name)
    return parts[1] + parts[3] if parts and parts[2] in index_of(layer).split("_") else name


def function_name(layers: Iterable[Layer]) -> str:
    """Name a function for its layers' class, or else for what most of them are called."""
    layers = list(layers)
    if layers[0].kind:
        return layers[0].kind if layers[0].kind.isidentifier() else identifier(layers[0].kind)
    stems = Counter(re.sub(r"(?<!s)s(?=[._]\d)|[._]\d+", "", layer.parts[-1]) for layer in layers)
    words = identifier(stems.most_common(1)[0][0] or "layer").split("_")
    name = "".join(word[:1].upper() + word[1:] for word in words)
    return f"Layer{name}" if name[0].isdigit() else name


def index_of(layer: Layer) -> str:
    """Return the numbers in a layer's name, as in `0` or `2_1`."""
    return "_".join(re.findall(r"(?<![^.])\d+(?![^.])", short_path(layer)))
