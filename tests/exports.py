"""Small networks with random weights, and their exports by both of PyTorch's exporters."""

import logging
import warnings

import torch
import transformers
from torch import nn

TEXT = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


class Call(nn.Module):
    """Modules, and a function that calls them."""

    def __init__(self, call, *parts):
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.call(*self.parts, *inputs)


def _tokens(batch):
    mask = torch.ones(batch, 8, dtype=torch.long)
    mask[:, -2:] = 0
    return {"input_ids": torch.randint(5, 90, (batch, 8)), "attention_mask": mask}


def upsampling(batch):
    def call(down, gate, up, x):
        low = down(x).relu()
        low = low * gate(low.mean((2, 3)).view(x.size(0), -1)).view(x.size(0), -1, 1, 1).sigmoid()
        high = nn.functional.interpolate(low, size=x.shape[2:], mode="bilinear")
        return nn.functional.pixel_shuffle(up(torch.cat([high, x], 1)), 2)

    parts = nn.Conv2d(3, 6, 3, 2, 1), nn.Linear(6, 6), nn.Conv2d(9, 8, 1)
    return Call(call, *parts), {"x": torch.randn(batch, 3, 16, 16)}


def vit(batch):
    net = transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=4, **TEXT))
    return Call(lambda m, x: m(x).pooler_output, net), {"x": torch.randn(batch, 3, 16, 16)}


def bert(batch):
    net = transformers.BertModel(transformers.BertConfig(vocab_size=100, **TEXT))
    return Call(lambda m, ids, mask: m(ids, mask).last_hidden_state, net), _tokens(batch)


def llama(batch):
    config = transformers.LlamaConfig(
        vocab_size=100, num_key_value_heads=2, tie_word_embeddings=True, **TEXT
    )
    net = transformers.LlamaForCausalLM(config)
    return Call(lambda m, ids, mask: m(ids, mask, use_cache=False).logits, net), _tokens(batch)


def attention(batch):
    def call(first, second, x):
        x = first(x, x, x, attn_mask=torch.full((x.size(1),) * 2, -torch.inf).triu(1))[0]
        return second(x, x, x, need_weights=False)[0]

    parts = [nn.MultiheadAttention(32, 4, batch_first=True) for _ in range(2)]
    return Call(call, *parts), {"x": torch.randn(batch, 8, 32)}


def lstm(batch):
    parts = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True), nn.Linear(10, 3)
    return Call(lambda m, head, x: head(m(x)[0]), *parts), {"x": torch.randn(batch, 8, 6)}


def resnet(batch):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=20
    )
    net = transformers.ResNetForImageClassification(config)
    return Call(lambda m, x: m(x).logits, net), {"pixels": torch.randn(batch, 3, 224, 224)}


def seeded(make, batch):
    torch.manual_seed(0)
    net, inputs = make(batch)
    for weight in net.parameters():  # fresh biases and scales are 0 and 1, which would hide faults
        weight.data += torch.randn_like(weight) / 20
    return net.eval(), inputs


def export(make, path, batch, dynamo, free=()):
    return write(*seeded(make, batch), path, dynamo, free)


def write(net, inputs, path, dynamo, free=()):
    """`free` names the first dims of the inputs; the others stay fixed."""
    options = {"input_names": list(inputs), "output_names": ["output"], "dynamo": dynamo}
    if not dynamo:
        options |= {"opset_version": 17, "dynamic_axes": {n: dict(enumerate(free)) for n in inputs}}
    elif free:
        dims = {axis: torch.export.Dim(name, max=400) for axis, name in enumerate(free)}
        options["dynamic_shapes"] = ((dims,) * len(inputs),)
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(net, tuple(inputs.values()), path, verbose=False, **options)
    finally:
        logging.disable(logging.NOTSET)
    return path


def smollm():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def with_a_cache(net, path):
    """Export SmolLM2 under the names that optimum gives its ends."""

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, ids, mask, positions, *past):
            cache = transformers.DynamicCache()
            for layer in range(30):
                cache.update(*past[2 * layer : 2 * layer + 2], layer)
            logits = self.net(ids, mask, positions, past_key_values=cache).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    ends = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    past, present = [f"past_key_values.{end}" for end in ends], [f"present.{end}" for end in ends]
    axes = {name: {0: "batch", 1: "seq"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "past + seq"}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    axes |= {name: {0: "batch", 2: "past + seq"} for name in present}
    ids = torch.arange(8).reshape(2, 4)
    arguments = ids, torch.ones(2, 9, dtype=torch.int64), ids % 4 + 5
    torch.onnx.export(
        Decoder().eval(),
        (*arguments, *(torch.zeros(2, 3, 5, 64) for _ in ends)),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *past],
        output_names=["logits", *present],
        dynamic_axes=axes,
        dynamo=False,
    )
    return path
