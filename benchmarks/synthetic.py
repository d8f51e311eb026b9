"""Models made to size: `synthetic.py NODES FILE`, or `synthetic.py heavy FILE` for 3 GB."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnx

import textir

BLOCK = """
  ["/{i}/Constant"] k{i} = Constant <value = int64[1] {{-1}}> ()
  ["/{i}/Shape"] s{i} = Shape <end = 1> ({x})
  ["/{i}/Concat"] c{i} = Concat <axis = 0> (s{i}, k{i})
  ["/{i}/Reshape"] r{i} = Reshape ({x}, c{i})
  ["/{i}/Bias"] b{i} = Constant <value = float[2] {{{i}, 1}}> ()
  ["/{i}/Add"] a{i} = Add (r{i}, b{i})
  ["/{i}/Tanh"] t{i} = Tanh (a{i})
  ["/{i}/Mul"] m{i} = Mul (t{i}, shared)
  ["/{i}/Relu"] u{i} = Relu (m{i})
  ["/{i}/Sub"] {y} = Sub (u{i}, x)"""
HEADER = '<ir_version: 9, opset_import: ["" : 17]>'


def deep(nodes: int, path: Path) -> None:
    """Repeated blocks, with one weight and one input that all of them read."""
    values = ["x", *(f"v{i}" for i in range(nodes // 10 - 1)), "y"]
    blocks = (BLOCK.format(i=i, x=values[i], y=values[i + 1]) for i in range(nodes // 10))
    signature = "g (float[batch,2] x) => (float[batch,2] y) <float[2] shared = {2, 3}>"
    textir.save(textir.parse(f"{HEADER} {signature} {{{''.join(blocks)}\n}}"), path)


def heavy(path: Path, layers: int = 48, width: int = 4096) -> None:
    """Layers of 67 MB, each behind a Transpose, so that `fold` computes all 3.2 GB anew."""
    size, weights, nodes = width * width * 4, [], []
    with path.with_suffix(".data").open("wb") as stream:
        for i in range(layers):
            stream.write(np.random.default_rng(i).random((width, width), np.float32))
            place = f'"location": "{path.stem}.data", "offset": "{i * size}", "length": "{size}"'
            weights.append(f"float[{width},{width}] w{i} = [{place}]")
            nodes.append(f"t{i} = Transpose (w{i})  v{i + 1} = MatMul (v{i}, t{i})")
    signature = f"g (float[N,{width}] v0) => (float[N,{width}] v{layers}) <{', '.join(weights)}>"
    model = onnx.parser.parse_model(f"{HEADER} {signature} {{ {' '.join(nodes)} }}")
    path.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    kind, target = sys.argv[1], Path(sys.argv[2])
    heavy(target) if kind == "heavy" else deep(int(kind), target)
