"""Small decoders with a cache, laid out as their exporters do. Any of the layers can be left out."""

import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import textir

WIDTH, WORDS = 16, 40
#: "optimum" joins the cache with Concat; "half" keeps it in float16, with Casts outside the layers;
#: "calls" has the layers as functions; "genai" is fused; "merged" has cross-attention and an If.
STYLES = ["optimum", "half", "calls", "genai", "merged"]


class _Builder:
    def __init__(self, words):
        self.nodes, self.weights, self.words = [], {}, words

    def weight(self, name, *shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape) / 2
        self.weights[name] = values.astype("f")
        return name

    def op(self, path, op, *inputs, gives=None, **attributes):
        """The node's name and its result's are those of the legacy exporter."""
        name = f"/{path}/{op}"
        taken = sum(node.name.split("_n")[0] == name for node in self.nodes)
        name += f"_n{taken}" * bool(taken)
        operands = []
        for given in inputs:
            if not isinstance(given, str):
                self.weights[f"c{given}"] = np.array(given, np.int64)
            operands.append(given if isinstance(given, str) else f"c{given}")
        outputs = gives or [f"{name}_output_0"]
        self.nodes.append(helper.make_node(op, operands, outputs, name, **attributes))
        return outputs[0]

    def linear(self, path, x, width=WIDTH, **options):
        return self.op(path, "MatMul", x, self.weight(f"{path}.weight", WIDTH, width), **options)

    def embedded(self):
        table = self.weight("embed.weight", self.words, WIDTH)
        return self.op("model/embed_tokens", "Gather", table, "input_ids")

    def attend(self, path, q, key, value, bias=None):
        scores = self.op(path, "MatMul", q, self.op(path, "Transpose", key, perm=[0, 2, 1]))
        scores = self.op(path, "Add", scores, bias) if bias else scores
        context = self.op(path, "MatMul", self.op(path, "Softmax", scores), value)
        return self.linear(f"{path}/o_proj", context)

    def causal(self, path, past, total):
        """Return the distance of each key from each query, and the mask."""
        rows = self.op(path, "Unsqueeze", self.op(path, "Range", past, total, 1), [1])
        distance = self.op(path, "Sub", rows, self.op(path, "Range", 0, total, 1))
        is_ahead = self.op(path, "Cast", self.op(path, "Less", distance, 0), to=1)
        self.weights["masked"] = np.float32(-1e4)
        return distance, self.op(path, "Mul", is_ahead, "masked")

    def length(self, path, x):
        return self.op(path, "Gather", self.op(path, "Shape", x), 1)

    def head(self, x):
        x = self.op("model/norm", "Mul", self.op("model/norm", "Tanh", x), self.weight("g", WIDTH))
        return self.linear("lm_head", x, self.words, gives=["logits"])


def _optimum(b, layers, half):
    def past(slot, part):
        name = f"past_key_values.{slot}.{part}"
        return b.op("model", "Cast", name, to=1) if half else name

    x = b.embedded()
    before = b.length("model", "past_key_values.0.key")
    total = b.op("model", "Add", before, b.length("model", x))
    unpadded = b.op("model", "Cast", b.op("model", "Sub", "attention_mask", 1), to=1)
    padding = b.op("model", "Mul", unpadded, b.op("model", "Neg", "masked"))
    mask = b.causal("model", before, total)[1]
    for slot, number in enumerate(layers):
        path, present = f"model/layers.{number}/self_attn", []
        h = b.op(f"model/layers.{number}/squash", "Tanh", x)
        for part in ("key", "value"):
            new, name = b.linear(f"{path}/{part}_proj", h), f"present.{slot}.{part}"
            gives = None if half else [name]
            present.append(b.op(path, "Concat", past(slot, part), new, axis=1, gives=gives))
            if half:
                b.op("model", "Cast", present[-1], to=TensorProto.FLOAT16, gives=[name])
        if not slot:  # the exporter has made the first layer's work serve all
            keys = b.op(path, "Unsqueeze", b.length(path, present[0]), [0])
            row = b.op(path, "Slice", b.op(path, "Unsqueeze", padding, [1]), [0], keys, [2])
            mask = b.op(path, "Add", mask, row)
        attended = b.attend(path, b.linear(f"{path}/q_proj", h), *present, mask)
        x = b.op(f"model/layers.{number}", "Add", x, attended)
    b.head(x)


def _genai(b, layers):
    fused = {"domain": "com.microsoft"}

    def norm(path, residual, x, name=None):
        scale = b.weight(f"{name or path}.weight", WIDTH)
        if residual is None:
            return b.op(path, "SimplifiedLayerNormalization", x, scale, epsilon=1e-5), x
        gives = [f"/{path}/output_0", "", "", f"/{path}/output_3"]
        op = "SkipSimplifiedLayerNormalization"
        return b.op(path, op, residual, x, scale, gives=gives, epsilon=1e-5, **fused), gives[3]

    path = "model/attn_mask_reformat"
    lengths = b.op(path, "Sub", b.op(path, "ReduceSum", "attention_mask", [1], keepdims=0), 1)
    sizes = [b.op(path, "Cast", each, to=6) for each in (lengths, b.length(path, "attention_mask"))]
    x, residual = b.embedded(), None
    for slot, number in enumerate(layers):
        path = f"model/layers.{number}"
        h, residual = norm(f"{path}/input_layernorm", residual, x)
        qkv = b.linear(f"{path}/attn/qkv_proj", h, 3 * WIDTH)
        past = [f"past_key_values.{slot}.{part}" for part in ("key", "value")]
        gives = [f"/{path}/attn/output_0", f"present.{slot}.key", f"present.{slot}.value"]
        heads = {"num_heads": 1, "kv_num_heads": 1, "gives": gives, **fused}
        h = b.op(f"{path}/attn", "GroupQueryAttention", qkv, "", "", *past, *sizes, **heads)
        h = b.linear(f"{path}/attn/o_proj", h)
        h, residual = norm(f"{path}/post_attention_layernorm", residual, h)
        x = b.linear(f"{path}/mlp/down_proj", b.op(f"{path}/mlp", "Tanh", h))
    x, _ = norm(f"model/layers.{layers[-1] + 1}/final_norm_layernorm", residual, x, "norm")
    b.linear("lm_head", x, b.words, gives=["logits"])


def _branch(b, layers, has_past):
    x = b.embedded()
    before = b.length("model", "past_key_values.0.decoder.key") if has_past else 0
    for slot, number in enumerate(layers):
        path, own, other = f"model/block.{number}", [], []
        h = b.op(f"{path}/squash", "Tanh", x)
        for part in ("key", "value"):
            name = f"{slot}.decoder.{part}"
            gives = [f"present.{name}"]
            new = b.linear(f"{path}/self/{part}", h, gives=None if has_past else gives)
            if has_past:
                new = b.op(path, "Concat", f"past_key_values.{name}", new, axis=1, gives=gives)
            own.append(new)
            name = f"{slot}.encoder.{part}"
            gives = [f"present.{name}"]
            if has_past:
                empty = numpy_helper.from_array(np.zeros((0, 1, WIDTH), "f"))
                b.nodes.append(helper.make_node("Constant", [], gives, value=empty))
                other.append(f"past_key_values.{name}")
            else:
                other.append(b.linear(f"{path}/cross/{part}", "encoder_hidden_states", gives=gives))
        if not slot:  # the first block has the position bias of all
            distance, mask = b.causal(path, before, b.length(path, own[0]))
            row = b.op(path, "Gather", b.weight("bias", 64, 2), b.op(path, "Abs", distance))
            bias = b.op(path, "Add", b.op(path, "ReduceSum", row, [2], keepdims=0), mask)
        x = b.op(path, "Add", x, b.attend(f"{path}/self", b.linear(f"{path}/q", h), *own, bias))
        x = b.op(path, "Add", x, b.attend(f"{path}/cross", b.op(path, "Tanh", x), *other))
    b.head(x)


def decoder(style, layers=range(4), words=WORDS):
    """Return a model with the weights of these `layers`, whose caches are numbered from 0."""
    b, layers, value = _Builder(words), list(layers), helper.make_tensor_value_info
    parts = ["key", "value"]
    if style == "merged":
        parts = [f"{side}.{part}" for side in ("decoder", "encoder") for part in parts]
    ends = [f"{slot}.{part}" for slot in range(len(layers)) for part in parts]
    if style == "genai":
        ends.sort(key=lambda end: end.endswith("value"))

    def cache(name, length):
        dims = [
            "batch",
            *[1] * (style == "genai"),
            "source" if "encoder" in name else length,
            WIDTH,
        ]
        return value(name, TensorProto.FLOAT16 if style == "half" else 1, dims)

    inputs = [value("input_ids", 7, ["batch", "seq"])]
    if style == "merged":
        inputs.append(value("encoder_hidden_states", 1, ["batch", "source", WIDTH]))
    else:
        inputs.append(value("attention_mask", 7, ["batch", "past + seq"]))
    inputs += [cache(f"past_key_values.{end}", "past") for end in ends]
    outputs = [value("logits", 1, ["batch", "seq", words])]
    outputs += [cache(f"present.{end}", "past + seq") for end in ends]
    if style == "merged":
        branches = {}
        for key, name in (("then_branch", "with_past"), ("else_branch", "no_past")):
            _branch(b, layers, name == "with_past")
            branches[key], b.nodes = helper.make_graph(b.nodes, name, [], outputs), []
        inputs.append(value("use_cache_branch", 9, [1]))
        b.nodes = [helper.make_node("If", ["use_cache_branch"], names(outputs), **branches)]
    elif style == "genai":
        _genai(b, layers)
    else:
        _optimum(b, layers, style == "half")
    stored = [numpy_helper.from_array(values, name) for name, values in b.weights.items()]
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(b.nodes, "decoder", inputs, outputs, stored)
    graph = textir.import_onnx(helper.make_model(graph, opset_imports=imports, ir_version=9))
    return textir.outline(graph) if style == "calls" else graph


def names(values):
    return [value.name for value in values]


def generated(*stages, steps=4, prompt=(3, 1, 4)):
    """Decode greedily, running models one after the other. Return the last logits of each step.

    The stages are graphs or files, and get their inputs by name, as they would on several devices.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    contents = (
        textir.export_onnx(each).SerializeToString() if isinstance(each, textir.Graph) else each
        for each in stages
    )
    sessions = [onnxruntime.InferenceSession(content, options) for content in contents]
    known = {
        "encoder_hidden_states": np.random.default_rng(0).normal(size=(1, 5, WIDTH)).astype("f")
    }
    for past in (each for session in sessions for each in session.get_inputs()):
        if past.name.startswith("past"):
            dims = [1, *(dim if isinstance(dim, int) else 0 for dim in past.shape[1:])]
            known[past.name] = np.zeros(dims, "e" if "16" in past.type else "f")
    tokens, new, found = [], list(prompt), []
    for step in range(steps):
        known["position_ids"] = np.array([new]) * 0 + len(tokens) + np.arange(len(new))
        tokens += new
        known |= {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(tokens)), int)}
        known["use_cache_branch"] = np.array([step > 0])
        for session in sessions:
            outputs = session.run(None, {name: known[name] for name in names(session.get_inputs())})
            known |= zip(names(session.get_outputs()), outputs, strict=True)
        for name in [name for name in known if name.startswith("present") and known[name].size]:
            known[name.replace("present", "past_key_values")] = known[name]
        found.append(known["logits"][0, -1])
        new = [found[-1].argmax()]
    return np.array(found)


def assert_generates_like(expected, *stages):
    np.testing.assert_allclose(generated(*stages), generated(expected), atol=1e-4)


def assert_checked(graph):
    """ONNX's checker does not know the norm that onnxruntime has put into ONNX's own domain."""
    if all(node.op != "SimplifiedLayerNormalization" for node in graph.nodes):
        onnx.checker.check_model(textir.export_onnx(graph))
