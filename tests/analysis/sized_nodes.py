"""Random nodes of each operator whose output size is arithmetic on its attributes or inputs."""

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

MAKERS = {}
FAR = [2**31 - 1, 2**31, 2**62, 2**63 - 1, -(2**31), -(2**63), -(2**63) + 1]
SCALES = [0.1, 0.3, 1 / 3, 0.5, 0.6, 2 / 3, 0.7, 0.9, 1, 1.1, 1.3, 1.5, 1.7, 2, 2.3, 3]


class Fed(NamedTuple):
    """An input of the model. Any other operand is an array, which is stored, or None."""

    shape: list
    dtype: type = np.float32


class Sized(NamedTuple):
    operands: list
    attrs: dict = {}  # noqa: RUF012
    outputs: int = 1


def makes(operators, *opsets):
    def register(maker):
        MAKERS.update(dict.fromkeys(operators.split(), (maker, opsets)))
        return maker

    return register


def ints(values):
    return np.array(values, np.int64)


def floats(values):
    return np.array(values, np.float32)


def some(r, low, high, count):
    return [r.randint(low, high) for _ in range(count)]


def dims(r, low=1, high=4):
    return [r.choice([0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7]) for _ in range(r.randint(low, high))]


def axis(r, rank):
    return r.randrange(-rank, rank)


def axes(r, rank, least=1):
    return [a - r.choice([0, 0, rank]) for a in r.sample(range(rank), r.randint(least, rank))]


def maybe(r, **attrs):
    return {name: value for name, value in attrs.items() if r.random() < 0.6}


def narrowed(r, shape):
    """A shape that broadcasts to this one."""
    return [r.choice([dim, dim, 1]) for dim in shape[r.choice([0, 0, r.randint(0, len(shape))]) :]]


def with_axes(operands, chosen, as_input, attrs):
    if chosen is None:
        return Sized(operands, attrs)
    if as_input:
        return Sized([*operands, ints(chosen)], attrs)
    return Sized(operands, attrs | {"axes": chosen})


def window(r, rank, dilated=True):
    attrs = maybe(r, strides=some(r, 1, 4, rank))
    if dilated:
        attrs |= maybe(r, dilations=some(r, 1, 3, rank))
    if r.random() < 0.5:
        return attrs | maybe(r, pads=some(r, 0, 2, 2 * rank))
    return attrs | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"])}


@makes("Resize", 10, 11, 13, 18, 19)
def resize(r, op, opset):
    shape = [1, 2, *(r.choice([1, 3, 7, 10, 20, 30, 40, r.randint(1, 90)]) for _ in range(2))]
    attrs, chosen = maybe(r, mode=r.choice(["nearest", "linear"])), range(4)
    if opset >= 18 and r.random() < 0.6:
        chosen = attrs["axes"] = r.choice([[2, 3], [3, 2], [-1], [-2, -1], [2]])
    scales = floats([r.choice(SCALES) if a % 4 > 1 else 1 for a in chosen])
    if opset == 10:
        return Sized([Fed(shape), scales], attrs)
    roi = absent = floats([]) if opset == 11 else None
    if r.random() < 0.25:
        attrs["coordinate_transformation_mode"] = "tf_crop_and_resize"
        roi = floats(
            [r.choice(e) if a % 4 > 1 else e[0] for e in ([0, 0.2], [1, 0.7]) for a in chosen]
        )
    if r.random() < 0.5:
        return Sized([Fed(shape), roi, scales], attrs)
    if opset >= 18:
        attrs |= maybe(
            r, keep_aspect_ratio_policy=r.choice(["stretch", "not_larger", "not_smaller"])
        )
    sizes = ints([r.randint(1, 50) if a % 4 > 1 else shape[a] for a in chosen])
    return Sized([Fed(shape), roi, absent, sizes], attrs)


@makes("Upsample", 7, 9)
def upsample(r, op, opset):
    x = Fed([1, 1, r.choice([3, 10, 20, 30]), r.randint(1, 50)])
    scales = [1.0, 1.0, *(float(r.choice(SCALES[8:])) for _ in range(2))]
    return Sized([x], {"scales": scales}) if opset == 7 else Sized([x, floats(scales)])


@makes("MaxPool AveragePool LpPool", 7, 8, 10, 11, 12, 18, 19, 22)
def pool(r, op, opset):
    rank = r.randint(1, 2)
    attrs = window(r, rank, opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op])
    if opset >= (18 if op == "LpPool" else 10):
        attrs |= maybe(r, ceil_mode=r.choice([0, 1, 1]))
    outputs = r.randint(1, 2) if op == "MaxPool" and opset >= 8 else 1
    x = Fed([r.choice([0, 1, 1, 2]), 2, *some(r, 1, 12, rank)])
    return Sized([x], attrs | {"kernel_shape": some(r, 1, 4, rank)}, outputs)


@makes("GlobalMaxPool GlobalAveragePool GlobalLpPool Det NonZero EyeLike Transpose Size", 11, 22)
def unary(r, op, opset):
    return Sized([Fed(dims(r, 0) if op != "Det" else [*dims(r, 0, 2), 2, 2])])


@makes("Conv ConvInteger QLinearConv ConvTranspose", 10, 11, 22)
def conv(r, op, opset):
    rank, group = r.randint(1, 2), r.randint(1, 2)
    kernel = some(r, 1, 4, rank)
    attrs = window(r, rank) | {"group": group} | maybe(r, kernel_shape=kernel)
    shape = [r.choice([0, 1, 1, 2]), 2 * group, *some(r, 1, 12, rank)]
    dtype = np.uint8 if op in ("ConvInteger", "QLinearConv") else np.float32
    x, w = Fed(shape, dtype), Fed([2 * group, 2, *kernel], dtype)
    if op == "ConvTranspose":
        attrs |= maybe(r, output_padding=some(r, 0, 2, rank))
        if r.random() < 0.3:
            strides = attrs.get("strides", [1] * rank)
            wanted = [d * s + r.randint(-1, 2) for d, s in zip(shape[2:], strides, strict=True)]
            attrs["output_shape"] = r.choice([[], [], shape[:2]]) + wanted
    scale = [floats(1), np.array(0, np.uint8)]
    return Sized([x, *scale, w, *scale, *scale] if op == "QLinearConv" else [x, w], attrs)


def placements(image, kernel, attrs):
    rank = len(image)
    pads, ones = attrs.get("pads", [0] * 2 * rank), [1] * rank
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, attrs.get("dilations", ones), strict=True)]
    room = [image[a] + pads[a] + pads[a + rank] - reach[a] for a in range(rank)]
    return [max(n // s + 1, 0) for n, s in zip(room, attrs.get("strides", ones), strict=True)]


@makes("DeformConv Col2Im", 19, 22)
def patches(r, op, opset):
    image, kernel, attrs = some(r, 3, 9, 2), some(r, 1, 3, 2), window(r, 2)
    attrs.pop("auto_pad", None)
    places, area = placements(image, kernel, attrs), math.prod(kernel)
    if op == "Col2Im":
        return Sized([Fed([2, 3 * area, math.prod(places)]), ints(image), ints(kernel)], attrs)
    return Sized([Fed([1, 2, *image]), Fed([3, 2, *kernel]), Fed([1, 2 * area, *places])], attrs)


@makes("MaxUnpool", 9, 11, 22)
def unpool(r, op, opset):
    shape = [1, 2, *some(r, 2, 5, 2)]
    attrs = maybe(r, strides=some(r, 1, 3, 2), pads=some(r, 0, 1, 4))
    wanted = r.choice([[], [ints([1, 2, *some(r, 14, 18, 2)])]])
    operands = [Fed(shape), Fed(shape, np.int64), *wanted]
    return Sized(operands, attrs | {"kernel_shape": some(r, 2, 3, 2)})


@makes("Slice", 9, 10, 11, 13)
def sliced(r, op, opset):
    shape = dims(r, 1, 3)
    chosen = axes(r, len(shape))
    starts, ends = (
        [r.choice([0, -1, r.randint(-9, 9), r.randint(-9, 9), r.choice(FAR)]) for _ in chosen]
        for _ in range(2)
    )
    if opset == 9:
        return Sized([Fed(shape)], {"starts": starts, "ends": ends, "axes": chosen})
    steps = [r.choice([1, 1, 1, -1, -1, 2, -2, 3, r.choice(FAR)]) for _ in chosen]
    bounds = [ints(values) for values in (starts, ends, chosen, steps)][: r.choice([2, 3, 4, 4, 4])]
    if r.random() < 0.3:
        bounds = [b.clip(-(2**31), 2**31 - 1).astype(np.int32) for b in bounds]
    return Sized([Fed(shape), *bounds])


@makes("Range", 11, 27)
def ranged(r, op, opset):
    dtype = r.choice([np.float32, np.float32, np.float64, np.int64, np.int32, np.int16])
    unit = r.choice([0.1, 0.3, 0.01, 0.7, 0.25, 1]) if np.dtype(dtype).kind == "f" else 1
    if dtype in (np.int64, np.int32):
        unit = r.choice([1, 1, 2**26 + 1, 2**55 + 1 if dtype is np.int64 else 2**24 + 1])
    start, limit, step = r.randint(-9, 9), r.randint(-30, 30), r.choice([1, 1, 2, 3, -1, -2])
    values = start * unit, limit * unit + r.choice([0, 0, 1]), step * unit
    return Sized([np.array(value, dtype) for value in values])


@makes("Split SplitToSequence", 11, 13, 18)
def split(r, op, opset):
    shape, parts = dims(r), some(r, 0, 3, r.randint(1, 4))
    attrs = {"axis": axis(r, len(shape))}
    if op == "SplitToSequence":  # joining empty tensors of several ranks crashes onnxruntime
        shape, parts = [dim or 1 for dim in shape], [part or 1 for part in parts]
        attrs |= maybe(r, keepdims=r.randint(0, 1))
    count = len(parts) if op == "Split" else 1
    if r.random() < 0.5:
        if op == "SplitToSequence":
            return Sized([Fed(shape), *r.choice([[], [ints(r.randint(1, 3))]])], attrs)
        return Sized([Fed(shape)], attrs | ({"num_outputs": count} if opset >= 18 else {}), count)
    shape[attrs["axis"]] = sum(parts)
    if op == "Split" and opset < 13:
        return Sized([Fed(shape)], attrs | {"split": parts}, count)
    return Sized([Fed(shape), ints(parts)], attrs, count)


@makes("Pad", 7, 11, 13, 18, 19)
def pad(r, op, opset):
    shape, attrs = dims(r), maybe(r, mode=r.choice(["constant", "edge", "reflect"]))
    chosen = axes(r, len(shape)) if opset >= 18 and r.random() < 0.5 else None
    pads = some(r, -2, 2, 2 * len(chosen or shape))
    if opset < 11:
        return Sized([Fed(shape)], attrs | {"pads": pads})
    return Sized([Fed(shape), ints(pads), *([None, ints(chosen)] if chosen else [])], attrs)


@makes("Tile", 7, 13)
def tile(r, op, opset):
    shape = dims(r, 0)
    return Sized([Fed(shape), ints(some(r, 0, 3, len(shape)))])


@makes("Expand", 8, 13)
def expand(r, op, opset):
    shape = dims(r)
    return Sized([Fed(narrowed(r, shape)), ints(narrowed(r, shape))])


@makes("ConstantOfShape", 9, 21)
def filled(r, op, opset):
    return Sized([ints(dims(r, 0))])


@makes("Add Mul Pow Max Sum Mean Less PRelu Where", 7, 9, 16)
def broadcast(r, op, opset):
    shape = dims(r)
    count = r.randint(1, 3) if op in ("Max", "Sum", "Mean") else 2
    condition = [Fed(narrowed(r, shape), bool)] if op == "Where" else []
    return Sized([*condition, *(Fed(narrowed(r, shape)) for _ in range(count))])


@makes("Einsum", 12, 21)
def einsum(r, op, opset):
    # No dim is 0, which can crash onnxruntime.
    sizes, batch = dict(zip("ijkB", some(r, 1, 4, 4), strict=True)), some(r, 1, 4, r.randint(0, 2))
    terms = [r.choices("ijkB", k=r.randint(1, 3)) for _ in range(r.randint(1, 3))]
    dots, operands = r.choice(["", "..."]), []
    for term in terms:
        own = {letter: r.choice([size, size, size, 1]) for letter, size in sizes.items()}
        lead = narrowed(r, batch) if dots else []
        operands.append(Fed(lead + [own[letter] for letter in term]))
    equation = r.choice([",", " , "]).join(dots + "".join(term) for term in terms)
    if r.random() < 0.7:
        used = sorted({letter for term in terms for letter in term})
        kept = r.sample(used, r.randint(0, len(used)))
        kept.insert(r.randint(0, len(kept)), dots)
        equation += "->" + "".join(kept)
    return Sized(operands, {"equation": equation})


@makes("MatMul MatMulInteger QLinearMatMul", 10, 13, 21)
def matmul(r, op, opset):
    batch, (m, k, n) = dims(r, 0, 2), dims(r, 3, 3)
    dtype = np.float32 if op == "MatMul" else np.uint8
    a, b = (
        Fed([k] if r.random() < 0.25 else narrowed(r, batch) + last, dtype)
        for last in ([m, k], [k, n])
    )
    scale = [floats(1), np.array(0, np.uint8)]
    return Sized([a, *scale, b, *scale, *scale] if op == "QLinearMatMul" else [a, b])


@makes("Gemm", 7, 13)
def gemm(r, op, opset):
    (m, k, n), (first, second) = dims(r, 3, 3), some(r, 0, 1, 2)
    a, b = Fed([k, m] if first else [m, k]), Fed([n, k] if second else [k, n])
    return Sized([a, b, Fed(narrowed(r, [m, n]))], {"transA": first, "transB": second})


@makes("Reshape", 7, 14, 21)
def reshape(r, op, opset):
    shape = dims(r)
    target = r.choice([shape, r.sample(shape, len(shape)), [math.prod(shape), 1]])
    attrs = maybe(r, allowzero=r.randint(0, 1)) if opset >= 14 else {}
    return Sized([Fed(shape), ints([r.choice([dim, dim, 0, -1]) for dim in target])], attrs)


@makes("Flatten ArgMax ArgMin Softmax Hardmax Concat", 9, 11, 13)
def along(r, op, opset):
    shape = dims(r)
    attrs = {"axis": axis(r, len(shape) + (op == "Flatten"))}
    if op == "Concat":
        other = shape[:]
        other[attrs["axis"]] = r.randint(0, 3)
        return Sized([Fed(shape), Fed(other)], attrs)
    return Sized([Fed(shape)], attrs | (maybe(r, keepdims=0) if op.startswith("Arg") else {}))


@makes("Squeeze Unsqueeze", 9, 11, 13, 21)
def squeeze(r, op, opset):
    shape = dims(r)
    chosen = axes(r, len(shape), 0)
    for index in chosen:
        shape[index] = 1
    chosen = r.choice([chosen, chosen, chosen, chosen + chosen[:1], None])
    return with_axes([Fed(shape)], chosen, opset >= 13, {})


@makes("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2", 9, 11, 13, 18, 20)
@makes("ReduceLogSum ReduceLogSumExp ReduceSumSquare", 11, 18)
def reduce(r, op, opset):
    shape, as_input = dims(r, 0), opset >= (13 if op == "ReduceSum" else 18)
    attrs = maybe(r, keepdims=r.randint(0, 1))
    attrs |= maybe(r, noop_with_empty_axes=r.randint(0, 1)) if as_input else {}
    chosen = axes(r, len(shape), 0) if r.random() < 0.8 else None
    return with_axes([Fed(shape)], chosen, as_input, attrs)


@makes("TopK", 9, 10, 11)
def top(r, op, opset):
    shape, k = dims(r), r.randint(0, 3)
    attrs = maybe(r, axis=axis(r, len(shape)))
    if opset == 9:
        return Sized([Fed(shape)], attrs | {"k": k}, 2)
    return Sized([Fed(shape), ints([k])], attrs, 2)


@makes("OneHot", 9, 11)
def one_hot(r, op, opset):
    shape, depth = dims(r, 0), r.choice([ints(3), ints([4]), floats(2.7), floats([3.2])])
    attrs = maybe(r, axis=axis(r, len(shape) + 1))
    return Sized([Fed(shape, np.int64), depth, r.choice([floats, ints])([0, 1])], attrs)


@makes("DFT", 17, 20)
def dft(r, op, opset):
    shape = [2, *some(r, 1, 9, r.randint(1, 2)), r.randint(1, 2)]
    attrs = maybe(r, onesided=r.randint(0, 1), inverse=r.randint(0, 1))
    length, chosen = r.choice([None, ints(r.randint(1, 12))]), r.choice([None, 0, 1, 2, -2, -3])
    if chosen is not None and opset >= 20:
        return Sized([Fed(shape), length, ints(chosen)], attrs)
    return Sized([Fed(shape), length], attrs | ({} if chosen is None else {"axis": chosen}))


@makes("STFT", 17)
def stft(r, op, opset):
    size, shape = r.randint(1, 9), [2, r.randint(4, 30), *r.choice([[], [1], [1], [2]])]
    frame = r.choice([[Fed([size])], [None, ints(size)], [Fed([size]), ints(size)]])
    return Sized([Fed(shape), ints(r.randint(1, 5)), *frame], maybe(r, onesided=r.randint(0, 1)))


@makes("HannWindow HammingWindow BlackmanWindow", 17)
def taper(r, op, opset):
    return Sized([ints(r.randint(0, 9))], maybe(r, periodic=0))


@makes("MelWeightMatrix", 17)
def mel(r, op, opset):
    return Sized([*map(ints, (r.randint(1, 8), r.randint(4, 33), 8000)), floats(0), floats(3000)])


@makes("DepthToSpace SpaceToDepth", 11, 13)
def blocks(r, op, opset):
    size, (n, c, h, w) = r.randint(1, 3), dims(r, 4, 4)
    shape = [n, c * size * size, h, w] if op == "DepthToSpace" else [n, c, h * size, w * size]
    return Sized([Fed(shape)], {"blocksize": size})


@makes("CenterCropPad", 18)
def crop(r, op, opset):
    shape = dims(r)
    attrs = maybe(r, axes=axes(r, len(shape)))
    return Sized([Fed(shape), ints(some(r, 1, 8, len(attrs.get("axes", shape))))], attrs)


@makes("RoiAlign MaxRoiPool", 10, 16, 22)
def regions(r, op, opset):
    x, count, (h, w) = Fed([1, 2, 6, 6]), r.randint(0, 3), some(r, 1, 4, 2)
    if op == "MaxRoiPool":
        return Sized([x, Fed([count, 5])], {"pooled_shape": [h, w]})
    attrs = maybe(r, output_height=h, output_width=w)
    return Sized([x, Fed([count, 4]), Fed([count], np.int64)], attrs)


@makes("GridSample AffineGrid", 16, 20, 22)
def grid(r, op, opset):
    rank, n = r.randint(2, 3), r.randint(1, 3)
    image = [n, 2, *some(r, 1, 5, rank)]
    if op == "AffineGrid":
        return Sized([Fed([r.choice([n, n, 1]), rank, rank + 1]), ints(image)])
    return Sized([Fed(image), Fed([n, *some(r, 1, 5, rank), rank])])


@makes("RNN GRU LSTM", 7, 14, 22)
def recurrent(r, op, opset):
    direction, hidden = r.choice(["forward", "reverse", "bidirectional"]), r.randint(1, 4)
    rows = [1 + (direction == "bidirectional"), hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]]
    attrs = {"direction": direction, "hidden_size": hidden}
    attrs |= maybe(r, layout=r.randint(0, 1)) if opset >= 14 else {}
    operands = [Fed([*some(r, 1, 4, 2), 3]), Fed([*rows, 3]), Fed([*rows, hidden])]
    return Sized(operands, attrs, r.randint(1, 2 + (op == "LSTM")))


@makes("Gather GatherElements GatherND Compress", 11, 13)
def gather(r, op, opset):
    shape = dims(r)
    attrs = maybe(r, axis=axis(r, len(shape)))
    if op == "Compress":
        return Sized([Fed(shape), np.array(some(r, 0, 1, r.randint(0, 4)), bool)], attrs)
    if op == "GatherND":
        lead = r.randrange(len(shape)) if opset > 11 else 0
        batch = [r.choice([dim, dim, 1, 2 * dim]) for dim in shape[:lead]]
        indices = [*batch, *dims(r, 0, 2), r.randint(1, len(shape) - lead)]
        return Sized([Fed(shape), Fed(indices, np.int64)], {"batch_dims": lead} if lead else {})
    indices = dims(r, 0, 2) if op == "Gather" else [r.randint(0, dim) for dim in shape]
    return Sized([Fed(shape), Fed(indices, np.int64)], attrs)


@makes("Unique", 11)
def unique(r, op, opset):
    shape = some(r, 1, 4, r.randint(1, 3))
    return Sized([Fed(shape)], maybe(r, axis=axis(r, len(shape))), r.randint(1, 4))


@makes("Attention", 23, 24)
def attention(r, op, opset):
    n, heads, group, queries, keys, size, wide, past = some(r, 1, 3, 8)
    shapes = [[n, heads * group, queries, size], [n, heads, keys, size], [n, heads, keys, wide]]
    attrs = maybe(r, is_causal=1)
    if r.random() < 0.5:
        shapes = [[n, length, count * each] for _, count, length, each in shapes]
        attrs |= {"q_num_heads": heads * group, "kv_num_heads": heads}
    cache = r.choice([[], [None, Fed([n, heads, past, size]), Fed([n, heads, past, wide])]])
    return Sized([*map(Fed, shapes), *cache], attrs, r.choice([1, 3, 4]))


@makes("RotaryEmbedding", 23)
def rotary(r, op, opset):
    n, heads, length, half = some(r, 1, 3, 4)
    x, table = (
        r.choice([[n, heads, length, 2 * half], [n, length, 2 * half * heads]]),
        [n, length, half],
    )
    return Sized([Fed(x), Fed(table), Fed(table)], {"num_heads": heads})


@makes("LayerNormalization RMSNormalization", 17, 23)
def normalize(r, op, opset):
    shape = some(r, 1, 4, r.randint(1, 4))
    first, outputs = axis(r, len(shape)), r.randint(1, 3) if op.startswith("Layer") else 1
    return Sized([Fed(shape), Fed(narrowed(r, shape[first:]))], {"axis": first}, outputs)


@makes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 12, 13)
def loss(r, op, opset):
    n, *rest = some(r, 1, 4, r.randint(1, 3))
    attrs = maybe(r, reduction=r.choice(["none", "sum"]))
    operands = [Fed([n, 3, *rest]), Fed([n, *rest], np.int64)]
    return Sized(operands, attrs, r.randint(1, 2) if op.startswith("Softmax") else 1)


@makes("Multinomial", 7)
def multinomial(r, op, opset):
    return Sized([Fed(some(r, 1, 4, 2))], maybe(r, sample_size=r.randint(1, 4)))


@makes("NonMaxSuppression", 11)
def suppress(r, op, opset):
    count = r.randint(0, 4)
    return Sized([Fed([1, count, 4]), Fed([1, 2, count]), ints([r.randint(0, 3)])])


@makes("Shape", 15, 21)
def shape_of(r, op, opset):
    return Sized([Fed(dims(r, 0))], maybe(r, start=r.randint(-6, 6), end=r.randint(-6, 6)))


@makes("TfIdfVectorizer", 9)
def grams(r, op, opset):
    attrs = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    attrs |= {"ngram_counts": [0], "ngram_indexes": r.sample(range(6), 2), "pool_int64s": [1, 2]}
    return Sized([Fed(dims(r, 1, 2), np.int64)], attrs)


@makes("StringNormalizer StringSplit StringConcat", 20)
def strings(r, op, opset):
    shape = r.choice([[], [1]]) + dims(r, 1, 1)
    if op == "StringNormalizer":
        return Sized([Fed(shape, object)], maybe(r, stopwords=["0"]) | {"locale": "C"})
    if op == "StringSplit":
        return Sized([Fed(shape, object)], {}, 2)
    return Sized([Fed(narrowed(r, shape), object) for _ in range(2)])


@makes("ArrayFeatureExtractor", 1)
def features(r, op, opset):
    return Sized([Fed(dims(r, 1, 3)), Fed(dims(r, 0, 2), np.int64)])


@makes("Binarizer Normalizer Scaler Imputer OneHotEncoder FeatureVectorizer", 1)
@makes("LabelEncoder", 2, 4)
@makes("CategoryMapper", 1)
def preprocess(r, op, opset):
    attrs = {
        "Normalizer": {"norm": "MAX"},
        "Scaler": {"scale": [2.0], "offset": [1.0]},
        "Imputer": {"imputed_value_floats": [1.0]},
        "OneHotEncoder": {"cats_int64s": list(range(r.randint(1, 4)))},
        "FeatureVectorizer": {"inputdimensions": [r.randint(1, 4)]},
        "LabelEncoder": {"keys_floats": [1.0], "values_int64s": [2]},
        "CategoryMapper": {"cats_int64s": [1], "cats_strings": ["a"]},
    }
    dtype = np.int64 if op == "CategoryMapper" else np.float32
    return Sized([Fed(dims(r, 1, 3), dtype)], attrs.get(op, {}))


@makes("LinearClassifier LinearRegressor SVMClassifier SVMRegressor", 1)
def linear(r, op, opset):
    x, rows = Fed([*some(r, 1, 3, r.randint(0, 1)), 2]), r.randint(1, 3)
    attrs = {"coefficients": [0.5] * 2 * rows}
    kernel = {"rho": [0.0], "kernel_params": [1.0, 0.0, 1.0]}
    attrs |= kernel if op.startswith("SVM") else {"intercepts": [0.0] * rows}
    attrs |= maybe(r, post_transform=r.choice(["LOGISTIC", "SOFTMAX", "PROBIT"]))
    if op.endswith("Classifier"):
        labels = list(range(r.choice([rows, max(rows, 2)])))
        return Sized([x], attrs | {"classlabels_ints": labels}, 2)
    return Sized([x], attrs | ({"targets": rows} if op == "LinearRegressor" else {}))


@makes("TreeEnsembleClassifier TreeEnsembleRegressor", 1, 3)
def trees(r, op, opset):
    x, count = Fed([*some(r, 1, 3, r.randint(0, 1)), 2]), r.randint(1, 3)
    fields = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    attrs = {f"nodes_{field}": [0] for field in fields}
    attrs |= {"nodes_modes": ["LEAF"], "nodes_values": [0.0]}
    leaf = "class" if op.endswith("Classifier") else "target"
    attrs |= {f"{leaf}_{field}": [0] for field in ("treeids", "nodeids", "ids")}
    attrs[f"{leaf}_weights"] = [0.5]
    if leaf == "target":
        return Sized([x], attrs | {"n_targets": count})
    return Sized([x], attrs | {"classlabels_int64s": list(range(count))}, 2)


def body(nodes, inputs, outputs):
    def declare(name):
        kind = {"i": TensorProto.INT64, "c": TensorProto.BOOL}.get(name[0], TensorProto.FLOAT)
        return helper.make_tensor_value_info(name, kind, None if name[0] not in "ic" else [])

    return helper.make_graph(nodes, "body", [*map(declare, inputs)], [*map(declare, outputs)])


@makes("Loop", 11, 16, 21)
def loop(r, op, opset):
    step = r.choice([("Neg", ["v"], {}), ("Concat", ["v", "v"], {"axis": 0})])
    nodes = [
        helper.make_node("Identity", ["c"], ["c2"]),
        helper.make_node(step[0], step[1], ["v2"], **step[2]),
        helper.make_node("Neg", [r.choice(["v", "in2"])], ["each"]),
    ]
    operands = [ints(r.randint(0, 2)), np.array(r.random() < 0.8), Fed(dims(r))]
    return Sized(operands, {"body": body(nodes, ["i", "c", "v"], ["c2", "v2", "each"])}, 2)


@makes("Scan", 9, 11, 16)
def scan(r, op, opset):
    shape = some(r, 1, 4, r.randint(1, 3))
    nodes = [helper.make_node("Neg", ["v"], ["v2"]), helper.make_node("Neg", ["row"], ["each"])]
    attrs = maybe(r, scan_input_axes=[axis(r, len(shape))], scan_output_axes=[axis(r, len(shape))])
    attrs |= {"body": body(nodes, ["v", "row"], ["v2", "each"]), "num_scan_inputs": 1}
    return Sized([Fed(dims(r)), Fed(shape)], attrs, 2)


@makes("SequenceConstruct", 11, 17)
def sequence(r, op, opset):
    shape = some(r, 1, 4, r.randint(1, 3))
    return Sized([Fed([r.choice([dim, dim, 2]) for dim in shape]) for _ in range(r.randint(1, 3))])
