"""Small seeded models to plant changes in. Each maker returns one, and inputs that it takes."""

import itertools

import numpy as np
import onnx

import textir
from tests import decoders, random_graphs
from tests.analysis.sized_graphs import values_of, watching
from tests.equivalence import mutants, networks
from tests.proving.differential import GRAPHS
from tests.proving.formulas import hard_feeds, protos
from tests.proving.interpreting import random_feed
from tests.rewriting.fusing import Dice, build

MASK = """
    before = Shape <start = 2, end = 3> (past_k)
    all = Shape <start = 1> (mask)
    first = Squeeze (before)
    total = Squeeze (all)
    rows = Range (first, total, '1')
    columns = Range ('0', total, '1')
    column = Unsqueeze (rows, '[1]')
    is_earlier = LessOrEqual (columns, column)
    wide = Unsqueeze (mask, '[1, 2]')
    is_real = Cast <to = 9> (wide)
    is_shown = And (is_earlier, is_real)
    bias = Where (is_shown, '0.0', '-3.4028234e38')
    places = Cast <to = 1> (column)
    half = Mul (places, frequencies)
    angles = Concat <axis = -1> (half, half)
    cos = Cos (angles)
    sin = Sin (angles)
    square = Pow (x, '2.0')
    power = ReduceMean (square, '[-1]')
    safe = Add (power, '1e-2')
    root = Sqrt (safe)
    unit = Div (x, root)
    normed = Mul (gain, unit)
"""
HEADS = """
    #_flat = MatMul (normed, w#)
    #_split = Reshape (#_flat, '[0, 0, -1, 4]')
    #_heads = Transpose <perm = [0, 2, 1, 3]> (#_split)
"""
ROTARY = """
    #_low = Slice (#_heads, '[0]', '[2]', '[3]')
    #_high = Slice (#_heads, '[2]', '[4]', '[3]')
    #_minus = Neg (#_high)
    #_turned = Concat <axis = -1> (#_minus, #_low)
    #_cos = Mul (#_heads, cos)
    #_sin = Mul (#_turned, sin)
    #_new = Add (#_cos, #_sin)
"""
SHARED = """
    present_# = Concat <axis = 2> (past_#, #_new)
    #_lone = Unsqueeze (present_#, '[2]')
    #_twice = Expand (#_lone, '[1, 1, 2, 1, 1]')
    #_all = Reshape (#_twice, '[0, 4, -1, 4]')
"""
MIXING = """
    keys = Transpose <perm = [0, 1, 3, 2]> (k_all)
    scores = MatMul (q_new, keys)
    scaled = Mul (scores, '0.5')
    masked = Add (scaled, bias)
    shares = Softmax <axis = -1> (masked)
    mixed = MatMul (shares, v_all)
    back = Transpose <perm = [0, 2, 1, 3]> (mixed)
    joined = Reshape (back, '[0, 0, 16]')
    out = MatMul (joined, wo)
    gate = Sigmoid (out)
    gated = Mul (out, gate)
    y = Add (x, gated)
"""


def _rotary_decoder(r):
    dice = Dice(r.getrandbits(32))
    parts = [(HEADS, "qkv"), (ROTARY, "qk"), ("v_new = Identity (v_heads)", "v"), (SHARED, "kv")]
    nodes = MASK + "".join(part.replace("#", name) for part, names in parts for name in names)
    feeds = [
        {
            "x": dice(batch, length, 8),
            "mask": np.c_[np.ones(batch, int), np.int64(dice(batch, past + length - 1) > -0.7)],
            "past_k": dice(batch, 2, past, 4),
            "past_v": dice(batch, 2, past, 4),
        }
        for batch, length, past in ((2, 3, 2), (1, 1, 4), (3, 9, 0), (4, 4, 4))
    ]
    dims = dict.fromkeys(("past_k", "past_v"), ("batch", 2, "past", 4))
    dims |= {"x": ("batch", "seq", 8), "mask": ("batch", "past + seq")}
    sizes = {"wq": (8, 16), "wk": (8, 8), "wv": (8, 8), "wo": (16, 8), "gain": (8,)}
    weights = {name: dice(*size) / 2 for name, size in (sizes | {"frequencies": (2,)}).items()}
    return build(nodes + MIXING, feeds[0], 18, "y, present_k, present_v", dims, **weights), feeds


def _decoder(r):
    graph, feeds = decoders.decoder(r.choice(decoders.STYLES), range(r.randint(1, 2))), []
    for seed, (batch, length, past) in enumerate([(1, 3, 2), (2, 1, 4), (3, 5, 0), (2, 2, 2)] * 2):
        sizes = {"batch": batch, "seq": length, "past": past, "past + seq": past + length}
        feed = random_feed(graph, sizes, seed)
        feed["input_ids"] = np.random.default_rng(seed).integers(0, decoders.WORDS, (batch, length))
        if "attention_mask" in feed:
            feed["attention_mask"] |= seed < 4
        feeds.append(feed)
    return textir.export_onnx(graph), feeds


def _integers(r):
    def formula(depth):
        if not depth:
            return r.choice(["i", "j", "Cast(k, to=INT64)", "Unsqueeze(count(i), [1])", "size(i)"])
        a, b, n = formula(depth - 1), formula(r.randrange(depth)), r.choice([2, 3, 7, 2**31, 2**53])
        narrow = r.choice(["INT32", "INT8", "UINT8", "FLOAT", "FLOAT16", "DOUBLE"])
        forms = [f"({a} {sign} {other})" for sign in "+-*" for other in (b, n)]
        forms += [f"({a} / {n})", f"Mod({a}, {n})", f"Min({a}, {b})", f"Abs({a})"]
        forms += [f"Where({a} < {b}, {n}, {b})", f"Where(Equal({b}, 1), {a}, 0)"]
        forms += [f"Cast(Cast(Mod({a}, 5000), to={narrow}), to=INT64)"]
        return r.choice([*forms, f"Gather([5, 1, 9], Mod({a}, 3))"])

    (proto,) = protos(formula(r.randint(2, 4)), opset=18)
    return onnx.shape_inference.infer_shapes(proto), hard_feeds(textir.import_onnx(proto))


def _sizes(r):
    """onnxruntime joins an empty value of any shape, and leaves a part of the result unwritten."""
    proto, feeds = GRAPHS["sizes"](r.getrandbits(32))
    session, joins = watching(proto), [n for n in proto.graph.node if n.op_type == "Concat"]

    def is_sound(values):
        return not values or all(
            len({tuple(np.delete(values[name].shape, join.attribute[0].i)) for name in join.input})
            == 1
            for join in joins
        )

    return proto, [feed for feed in feeds if session and is_sound(values_of(session, feed))]


def _network(make):
    return lambda r: ((network := make(r)).proto(), network.feeds)


def _control_flow(r):
    return onnx.parser.parse_model(mutants.random_model(r)), list(mutants.judging_feeds(60))


def _functions(r):
    text = random_graphs.random_text(r.getrandbits(32), 8)
    feeds = itertools.product(random_graphs.random_feeds(), (True, False))
    return onnx.parser.parse_model(text), [feed | {"c": np.array(c)} for feed, c in feeds]


HOSTS = {
    "encoder": _network(networks.transformer),
    "convolutions": _network(networks.convolutional),
    "quantized": _network(networks.quantized),
    "rotary decoder": _rotary_decoder,
    "decoders": _decoder,
    "control flow": _control_flow,
    "functions": _functions,
    "integers": _integers,
    "sizes": _sizes,
    "layout": lambda r: GRAPHS["arithmetic"](r.getrandbits(32)),
}
