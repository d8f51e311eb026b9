"""Small float networks, and what onnxruntime's own quantisers make of them."""

import logging
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

import textir

CNN = """g (float[2,3,8,8] x) => (float[2,5] y)
<float zero = {0}, float six = {6}, int64[8] pads = {0,0,1,1,0,0,1,1}, float[4] twice = {1,1,2,2}> {
  ["/stem/conv/Conv"] c0 = Conv <pads = [1,1,1,1]> (x, stem_w, stem_b)
  ["/stem/act/Relu"] r0 = Relu (c0)
  ["/stem/pool/MaxPool"] p0 = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r0)
  ["/block/conv1/Conv"] c1 = Conv <pads = [1,1,1,1]> (p0, conv1_w, conv1_b)
  ["/block/act1/Clip"] r1 = Clip (c1, zero, six)
  ["/block/conv2/Conv"] c2 = Conv (r1, conv2_w)
  ["/block/Add"] a = Add (c2, p0)
  ["/block/act2/Relu"] r2 = Relu (a)
  ["/neck/Pad"] d = Pad (r2, pads)
  ["/neck/conv/Conv"] c3 = Conv (d, neck_w)
  ["/neck/Sigmoid"] s = Sigmoid (c3)
  ["/neck/LeakyRelu"] l = LeakyRelu <alpha = 0.2> (c3)
  ["/neck/Mul"] m = Mul (s, c3)
  ["/neck/Concat"] j = Concat <axis = 1> (m, l)
  ["/neck/Resize"] z = Resize (j, "", twice)
  ["/neck/AveragePool"] v = AveragePool <kernel_shape = [2,2]> (z)
  ["/head/pool/GlobalAveragePool"] p = GlobalAveragePool (v)
  ["/head/Flatten"] f = Flatten (p)
  ["/head/fc/Gemm"] y = Gemm <transB = 1> (f, fc_w, fc_b)
}"""
TEXT = """g (int64[2,6] ids) => (float[2,6,8] y) {
  ["/embed/Gather"] e = Gather (table, ids)
  ["/norm/LayerNormalization"] n = LayerNormalization (e, gain)
  ["/attn/q/MatMul"] q = MatMul (n, q_w)
  ["/attn/k/MatMul"] k = MatMul (n, k_w)
  ["/attn/Transpose"] t = Transpose <perm = [0,2,1]> (k)
  ["/attn/MatMul"] s = MatMul (q, t)
  ["/attn/Softmax"] p = Softmax (s)
  ["/attn/MatMul_1"] v = MatMul (p, n)
  ["/out/MatMul"] o = MatMul (v, out_w)
  ["/out/Add"] y = Add (o, out_b)
}"""
TIED = """g (int64[2,6] ids) => (float[2,6,32] y) {
  e = Gather (table, ids)  h = MatMul (e, q_w)  t = Transpose (table)  y = MatMul (h, t)
}"""
SELECTING = """g (float[4,32] x) => (float[4,16] y, int64[4,1] best) <float zero = {0}, float low = {-1}, float high = {1}> {
  h = MatMul (x, q_w)  c = Clip (h, low, high)  k = MatMul (c, k_w)
  a, b = Split <axis = 1> (k)  is = Greater (a, zero)  y = Where (is, a, b)
  best = ArgMax <axis = 1> (k)
}"""
LSTM = """g (float[3,2,6] x) => (float[3,2,2,4] y) {
  y = LSTM <hidden_size = 4, direction = "bidirectional"> (x, lstm_w, lstm_r, lstm_b)
}"""
FUSED = """g (int32[2,6] ids) => (float[2,6,32] y) {
  e, mask = com.microsoft.EmbedLayerNormalization (ids, ids, table, places, kinds, gain, shift)
  y = com.microsoft.Attention <num_heads = 2> (e, qkv_w, qkv_b)
}"""
BRANCHES = """g (float[4,32] x, bool flag) => (float[4,32] y) {
  h = MatMul (x, q_w)
  y = If (flag) <then_branch = a () => (float[4,32] y1) { y1 = MatMul (h, k_w) },
                 else_branch = b () => (float[4,32] y2) { n = Neg (h)  y2 = MatMul (n, k_w) }>
}"""
SHAPES = {
    "stem_w": (4, 3, 3, 3), "stem_b": (4,), "conv1_w": (4, 4, 3, 3), "conv1_b": (4,),
    "conv2_w": (4, 4, 1, 1), "neck_w": (4, 4, 3, 3), "fc_w": (5, 8), "fc_b": (5,),
    "table": (32, 32), "places": (8, 32), "kinds": (32, 32), "gain": (32,), "shift": (32,),
    "q_w": (32, 32), "k_w": (32, 32), "out_w": (32, 8), "out_b": (8,), "qkv_w": (32, 96),
    "qkv_b": (96,), "lstm_w": (2, 16, 6), "lstm_r": (2, 16, 4), "lstm_b": (2, 32),
}  # fmt: skip


def network(text, seed=0, half=False):
    imports = '"" : 17' + ', "com.microsoft" : 1' * ("com.microsoft" in text)
    text = text.replace("float[", "float16[") if half else text
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    chance = np.random.default_rng(seed)
    for name, shape in SHAPES.items():
        if f" {name}" in text or f"({name}" in text:
            size = 1.0 if name == "conv1_w" else 0.2  # so that the Clip is reached
            values = (chance.normal(size=shape) * size).astype("f2" if half else "f4")
            model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def feed_of(model, seed=0):
    chance, feed = np.random.default_rng(seed), {}
    for value in model.graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        made = chance.normal(size=shape) if dtype.kind == "f" else chance.integers(0, 32, shape)
        feed[value.name] = np.asarray(seed % 2 if dtype.kind == "b" else made).astype(dtype)
    return feed


class Feeds(quantization.CalibrationDataReader):
    """What a static quantiser calibrates on."""

    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def quantize(model, how, feeds=None, **options):
    """`how` is "QDQ", "QOperator" or "dynamic"."""
    logging.disable(logging.CRITICAL)
    try:
        with TemporaryDirectory() as folder:
            source, result = Path(folder, "in.onnx"), Path(folder, "out.onnx")
            onnx.save(model, source)
            if how == "dynamic":
                quantization.quantize_dynamic(source, result, **options)
            else:
                reader = Feeds(feeds or [feed_of(model, seed) for seed in range(4)])
                form = quantization.QuantFormat[how]
                quantization.quantize_static(source, result, reader, form, **options)
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)


@cache
def _quantized(text, how):
    unsigned = quantization.QuantType.QUInt8  # whose products are exact on any CPU
    options = {} if how == "dynamic" else {"activation_type": unsigned}
    return quantize(network(text), how, weight_type=unsigned, **options)


def both(text, how):
    """Return the float graph and the quantised one."""
    return textir.import_onnx(network(text)), textir.import_onnx(_quantized(text, how))
