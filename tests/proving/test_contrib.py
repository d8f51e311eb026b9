"""onnxruntime's own operators: each definition against its kernel, and what its optimiser writes."""

import numpy as np
import onnxruntime
import pytest

import textir
from tests.proving.interpreting import assert_defined, proof_of
from tests.support import model, ops, wire
from textir.proving.proof import Assumption

X = "float[N,S,8] x"
QKV = "float[N,S,8] q, float[N,S,8] k, float[N,S,8] v"
PROJECTED = f"{X}, float[8,24] w, float[24] b"
TABLES = "float[9,2] cos, float[9,2] sin"
EMBEDDINGS = "float[5,8] words, float[6,8] places, float[8] g, float[8] b"
SIZES = {"N": 2, "S": 3, "P": 2}, {"N": 1, "S": 1, "P": 4}, {"N": 1, "S": 4, "P": 1}


def graph(inputs, nodes, outputs="y"):
    """`ms.` stands for the domain."""
    header = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'
    return model(
        f"{header} g ({inputs}) => ({outputs}) {{ {nodes} }}".replace("ms.", "com.microsoft.")
    )


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (X, "Gelu (x)"),
        (X, "FastGelu (x)"),
        (X, "QuickGelu (x)"),
        (X, "QuickGelu <alpha = 1.0> (x)"),
        (f"{X}, float[8] b", "FastGelu (x, b)"),
        (f"{X}, float[8] b", "BiasGelu (x, b)"),
        (f"{X}, float[N,5,8] w", "FusedMatMul <transB = 1, alpha = 0.5> (x, w)"),
        (f"{X}, float[S,2] w", "TransposeMatMul <transA = 1> (x, w)"),
        (f"{X}, float[8] w", "FusedMatMul <transB = 1> (x, w)"),
        ("float[4,N,2,3] x, float[5,N,2,4] w", "FusedMatMul <transA = 1, transBatchA = 1, transB = 1, transBatchB = 1> (x, w)"),
        ("float[N,4] x, float[3,4] w, float[3] c", 'FusedGemm <transB = 1, alpha = 2.0, beta = 0.5, activation = "Tanh"> (x, w, c)'),
        ("float[4,N] x, float[4,3] w", 'FusedGemm <transA = 1, activation = "LeakyRelu", activation_alpha = 0.3> (x, w)'),
        ("float[N,4] x, float[4,3] w", 'FusedGemm <activation = "HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4> (x, w)'),
        ("float[N,4] x, float[4,3] w", 'FusedGemm <activation = "Softplus"> (x, w)'),
        ("float[N,2,4,4] x, float[4,1,3,3] w", 'FusedConv <activation = "Sigmoid", group = 2, pads = [1,0,1,0]> (x, w)'),
        ("float[N,2,4,4] x, float[3,2,1,1] w, float[3] b, float[N,3,4,4] z", 'FusedConv <activation = "Relu"> (x, w, b, z)'),
        ("float[N,2,4,4] x, float[3,2,2,2] w", 'FusedConv <activation = "Clip", activation_params = [-0.5, 1.0], strides = [2,2]> (x, w)'),
        ("float[N,2,4,4] x, float[3,2,2,2] w", 'FusedConv <activation = "HardSigmoid", activation_params = [0.3, 0.4]> (x, w)'),
        (f"{X}, float[N,S,8] s, float[8] g, float[8] b, float[8] c", "SkipLayerNormalization <epsilon = 0.5> (x, s, g, b, c)"),
        (f"{X}, float[S,8] s, float[8] g", "SkipLayerNormalization (x, s, g)"),
        (f"{X}, float[N,S,8] s, float[8] g, float[8] c", "SkipSimplifiedLayerNormalization <epsilon = 0.5> (x, s, g, c)"),
        (f"{X}, int64[N,S] p, {TABLES}", "RotaryEmbedding (x, p, cos, sin)"),
        (f"{X}, int64[1] p, {TABLES}", "RotaryEmbedding <interleaved = 1> (x, p, cos, sin)"),
        (f"{X}, int64[N,S] p, {TABLES}", "RotaryEmbedding <num_heads = 1, rotary_embedding_dim = 4> (x, p, cos, sin)"),
        (f"float[N,3,S,4] x, int64[N,S] p, {TABLES}", "RotaryEmbedding (x, p, cos, sin)"),
        (PROJECTED, "Attention <num_heads = 2> (x, w, b)"),
        (PROJECTED, "Attention <num_heads = 2, unidirectional = 1, scale = 0.1> (x, w, b)"),
        (PROJECTED, "Attention <num_heads = 2, qkv_hidden_sizes = [10, 10, 4]> (x, w, b)"),
        (f"{PROJECTED}, int32[N,S] m", "Attention <num_heads = 2, mask_filter_value = -2.0> (x, w, b, m)"),
        (f"{PROJECTED}, int32[N,S,S] m", "Attention <num_heads = 2, mask_filter_value = -2.0> (x, w, b, m)"),
        (f"{PROJECTED}, int32[N,S] m", "Attention <num_heads = 2, unidirectional = 1, mask_filter_value = -2.0> (x, w, b, m)"),
        (f"{QKV}, int32[N,S] m", 'MultiHeadAttention <num_heads = 2, unidirectional = 1, mask_filter_value = -2.0> (q, k, v, "", m)'),
        (f"{PROJECTED}, int32[N] m", "Attention <num_heads = 2, mask_filter_value = -2.0> (x, w, b, m)"),
        (f"{PROJECTED}, float[1,2,S,S] a", 'Attention <num_heads = 2> (x, w, b, "", "", a)'),
        (f"{QKV}, float[24] b", "MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, k, v, b)"),
        (f"{QKV}, int32[N,S] m, float[N,2,S,S] a", 'MultiHeadAttention <num_heads = 2, mask_filter_value = -2.0> (q, k, v, "", m, a)'),
        ("float[N,S,8] q, float[N,P,8] k, float[N,P,6] v", "MultiHeadAttention <num_heads = 2, scale = 0.3> (q, k, v)"),
        ("float[N,S,8] q, float[N,2,P,4] k, float[N,2,P,4] v", "MultiHeadAttention <num_heads = 2> (q, k, v)"),
    ],
)  # fmt: skip
def test_a_definition_gives_what_the_kernel_gives(inputs, node):
    assert_defined(graph(inputs, f"y = ms.{node}"), *SIZES, tolerance=1e-3)


@pytest.mark.parametrize(
    ("inputs", "outputs", "node"),
    [
        (f"{X}, float[N,S,8] s, float[8] g", 'y, "", "", t', "SkipSimplifiedLayerNormalization (x, s, g)"),
        (f"{X}, float[N,S,8] s, float[8] g, float[8] c", 'y, "", "", t', "SkipLayerNormalization (x, s, g, g, c)"),
        (f"int32[N,S] i, {EMBEDDINGS}", "y, n", 'EmbedLayerNormalization (i, "", words, places, "", g, b)'),
        (f"int32[N,S] i, int32[N,S] j, int32[N,S] m, int32[1,S] p, float[2,8] kinds, {EMBEDDINGS}", "y, n, t", "EmbedLayerNormalization <epsilon = 0.5> (i, j, words, places, kinds, g, b, m, p)"),
        (f"{PROJECTED}, float[2,N,2,P,4] past", "y, present", 'Attention <num_heads = 2, unidirectional = 1> (x, w, b, "", past)'),
        (f"{QKV}, float[24] b, float[N,2,P,4] pk, float[N,2,P,4] pv", "y, nk, nv", 'MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, k, v, b, "", "", pk, pv)'),
    ],
)  # fmt: skip
def test_further_outputs(inputs, outputs, node):
    source = graph(inputs, f"{outputs} = ms.{node}", outputs.replace('"", ', ""))
    assert_defined(source, *SIZES, tolerance=1e-3)


CACHE = "float[1,2,P,16] pk, float[1,2,P,16] pv, float[9,8] cos, float[9,8] sin"
APART = f"float[1,S,64] q, float[1,S,32] k, float[1,S,32] v, {CACHE}"
LENGTHS = """
    new = Shape <start = 1, end = 2> (q)  old = Shape <start = 2, end = 3> (pk)
    all = Add (old, new)  one = Constant <value_ints = [1]> ()  last = Sub (all, one)
    lengths = Cast <to = 6> (last)  wide = Squeeze (all)  total = Cast <to = 6> (wide)
"""


def grouped(settings, operands="q, k, v", tables=", cos, sin"):
    return f"""y, nk, nv = ms.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, {settings}>
        ({operands}, pk, pv, lengths, total{tables})"""


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (APART, grouped("scale = 0.3", tables="")),
        (APART, grouped("do_rotary = 1, softcap = 2.0")),
        (
            f"float[1,S,128] q, {CACHE}",
            grouped("do_rotary = 1, rotary_interleaved = 1", 'q, "", ""'),
        ),
    ],
    ids=["plain", "capped", "packed"],
)
def test_grouped_attention_with_a_full_cache(inputs, node):
    assert_defined(graph(inputs, LENGTHS + node, "y, nk, nv"), *SIZES, tolerance=1e-3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("do_rotary = 1", "do_rotary = 1, rotary_interleaved = 1"),
        ("do_rotary = 1", "do_rotary = 1, scale = 0.3"),
        ("do_rotary = 1", "do_rotary = 1, softcap = 9.0"),
        ("do_rotary = 1", "do_rotary = 1, local_window_size = 2"),
        ("lengths, total", "others, total"),
        ("pk, pv", "pv, pk"),
    ],
)
def test_grouped_attention_with_lengths_that_are_fed(old, new):
    inputs = f"{APART}, int32[1] lengths, int32[1] others, int32 total"
    packed = "all = Concat <axis = 2> (q, k, v)" + grouped("do_rotary = 1", 'all, "", ""')
    pair = grouped("do_rotary = 1"), packed.replace(old, new)
    assert proof_of(*(graph(inputs, nodes, "y, nk, nv") for nodes in pair)).proved == (old == new)


# No kernel for the CPU has these, so they are held against what their documents say.
@pytest.mark.parametrize(
    ("inputs", "node", "plain"),
    [
        (f"{X}, float[8] b, float[N,S,8] s", "BiasAdd (x, b, s)", "y = Sum (s, x, b)"),
        (f"{X}, float[8,4] w, float[4] b", "GemmFastGelu (x, w, b)", "p = MatMul (x, w) y = ms.FastGelu (p, b)"),
        (f"{X}, float[8] b", "BiasSplitGelu (x, b)", "t = Add (x, b) l, r = Split <axis = 2, num_outputs = 2> (t) g = ms.Gelu (r) y = Mul (l, g)"),
        ("float[N,4,5,2] x, float[3,2,3,2] w, float[3] b", "NhwcConv (x, w, b)", "i = Transpose <perm = [0,3,1,2]> (x) k = Transpose <perm = [0,3,1,2]> (w) c = Conv (i, k, b) y = Transpose <perm = [0,2,3,1]> (c)"),
        (
            "float[N,2,3,4] x, float[4] g, float[4] b",
            "GroupNorm <groups = 2, activation = 1> (x, g, b)",
            """t = Transpose <perm = [0,3,1,2]> (x)  s = Shape (t)
            three = Constant <value_ints = [0,2,12]> ()  r = Reshape (t, three)
            ones = Constant <value_floats = [1.0,1.0]> ()  zeros = Constant <value_floats = [0.0,0.0]> ()
            n = InstanceNormalization (r, ones, zeros)  u = Reshape (n, s)
            l = Transpose <perm = [0,2,3,1]> (u)  m = Mul (l, g)  a = Add (m, b)
            y = ms.QuickGelu <alpha = 1.0> (a)""",
        ),
    ],
    ids=["BiasAdd", "GemmFastGelu", "BiasSplitGelu", "NhwcConv", "GroupNorm"],
)  # fmt: skip
def test_an_operator_for_gpus_is_its_parts(inputs, node, plain):
    assert proof_of(graph(inputs, plain), graph(inputs, f"y = ms.{node}")).proved


BERT = (
    f"int64[N,6] ids, int64[N,6] mask, int64[N,6] other, {EMBEDDINGS}, float[8,24] w, float[24] c"
)
WRITTEN_OUT = """
    e = Gather (words, ids)  s = Add (e, places)  x = LayerNormalization <epsilon = 1e-12> (s, g, b)
    p = MatMul (x, w)  j = Add (p, c)  q, k, v = Split <axis = 2, num_outputs = 3> (j)
    one = Constant <value_float = 1.0> ()  low = Constant <value_float = FILLER> ()
    f = Cast <to = 1> (mask)  hidden = Sub (one, f)  bias = Mul (hidden, low)
    axis = Constant <value_ints = [1]> ()  rows = Unsqueeze (bias, axis)
    t = Transpose <perm = [0,2,1]> (k)  scores = MatMul (q, t)  masked = Add (scores, rows)
    weights = Softmax (masked)  y = MatMul (weights, v)
"""
FUSED = """
    i = Cast <to = 6> (ids)  m = Cast <to = 6> (mask)
    x, count = ms.EmbedLayerNormalization (i, "", words, places, "", g, b, m)
    axis = Constant <value_ints = [1]> ()  total = ReduceSum <keepdims = 0> (m, axis)
    y = ms.Attention <num_heads = 1, scale = 1.0, mask_filter_value = FILLER> (x, w, c, MASK)
"""


def bert(nodes, filler="-10000.0", mask="m"):
    return graph(BERT, nodes.replace("FILLER", filler).replace("MASK", mask))


@pytest.mark.parametrize("filler", ["-10000.0", "-3.4028235e38"])
@pytest.mark.parametrize("mask", ["m", "count", "total"])
def test_a_fused_bert_is_proved_with_what_it_assumes(filler, mask):
    proof = proof_of(bert(WRITTEN_OUT, filler), bert(FUSED, filler, mask))
    assert proof.proved
    assert {Assumption.BINARY_MASKS, Assumption.ORDINARY_INDICES} <= {*proof.assumptions}
    assert (Assumption.PADDING_LAST in proof.assumptions) == (mask != "m")


@pytest.mark.parametrize("mask", ["m", "count", "total"])
def test_a_fused_bert_gives_what_the_kernels_give(mask):
    padded = np.array([[1, 1, 1, 0, 0, 0], [1] * 6])
    for nodes in (WRITTEN_OUT, FUSED):
        assert_defined(bert(nodes, mask=mask), {"N": 2}, tolerance=1e-2, mask=padded)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(mask)", "(other)"),
        ("FILLER", "-9000.0"),
        ("m = Cast <to = 6> (mask)", "twice = Add (mask, mask) m = Cast <to = 6> (twice)"),
        ("ReduceSum", "ReduceMax"),
        ("i = Cast <to = 6> (ids)", "byte = Cast <to = 3> (ids) i = Cast <to = 6> (byte)"),
        ("scale = 1.0", "scale = 1.0, unidirectional = 1"),
    ],
)
def test_a_wrongly_fused_bert_is_not_proved(old, new):
    assert not proof_of(bert(WRITTEN_OUT), bert(FUSED.replace(old, new), mask="total")).proved


def test_zeros_in_a_joined_bias_are_no_bias():
    inputs, two = "float[N,S,2] x, float[2,6] w", "Constant <value_floats = [1.0, 2.0]> ()"
    plain = f"""p = MatMul (x, w)  q, k, v = Split <axis = 2, num_outputs = 3> (p)  b = {two}
        query = Add (q, b)  y = ms.MultiHeadAttention <num_heads = 1> (query, k, v)"""
    fused = """b = Constant <value_floats = [1.0, 2.0, 0.0, 0.0, 0.0, 0.0]> ()
        y = ms.Attention <num_heads = 1> (x, w, b)"""
    assert proof_of(graph(inputs, plain), graph(inputs, fused)).proved


def test_an_assumption_that_both_models_share_is_not_listed():
    longer = FUSED.replace("y = ms", "z = ms") + "n = Neg (z) y = Neg (n)"
    proof = proof_of(bert(FUSED, mask="count"), bert(longer, mask="count"))
    assert proof.proved and not proof.assumptions


def test_what_a_session_saves_is_proved(tmp_path):
    rng = np.random.default_rng(0)

    def weight(name, *dims):
        values = ", ".join(f"{x:.4f}" for x in rng.normal(size=np.prod(dims)))
        return f"{name} = Constant <value = float{list(dims)} {{{values}}}> ()"

    nodes = f"""
        {weight("w", 4, 2, 3, 3)} {weight("g", 4)} {weight("b", 4)} {weight("m", 4, 3)}
        c = Conv <pads = [1,1,1,1]> (x, w)  variance = Mul (g, g)
        n = BatchNormalization (c, g, b, b, variance)  r = Relu (n)
        s = Sigmoid (r)  a = Mul (r, s)  t = Transpose <perm = [0,1,3,2]> (a)  p = MatMul (a, t)
        two = Constant <value_float = 2.0> ()  h = Div (p, two)
        mean = GlobalAveragePool (h)  f = Flatten (mean)  l = Gemm (f, m)  y = Tanh (l)
    """
    old, options = graph("float[N,2,5,5] x", nodes, "float[N,3] y"), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "new.onnx")
    onnxruntime.InferenceSession(wire(old), options)
    new = textir.load(tmp_path / "new.onnx")
    assert {"FusedConv", "FusedMatMul", "QuickGelu"} <= {*ops(new)}
    assert proof_of(old, new).proved
