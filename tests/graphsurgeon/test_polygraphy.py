"""Polygraphy writes the same files on either library."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.graphsurgeon.both import parsed
from tests.support import run, shell

pytestmark = pytest.mark.real

#: Runs many commands in one process, and notes their exit codes.
DRIVER = """
import json, os, sys
import onnx_graphsurgeon
from polygraphy.tools import main
os.mkdir(onnx_graphsurgeon.__name__)
statuses = {}
for output, words in json.load(open("runs.json")).items():
    sys.argv = ["polygraphy", *words.split(), "-q", "-o", f"{onnx_graphsurgeon.__name__}/{output}"]
    statuses[output] = main()
json.dump(statuses, open(f"{onnx_graphsurgeon.__name__}/statuses.json", "w"))
"""
FAULTY = """g (float[2,3] x, float[2] idle) => (float[7] y) <int64[1] s = {7}> {
  [dead] d = Neg (x)  [fine] a = Relu (x)  [bad] y = Reshape (a, s) }"""


def commands(name):
    graph = onnx.load(f"{name}.onnx").graph
    first, _, last = [node.output[0] for node in graph.node if node.op_type in ("Conv", "Gemm")]
    for label, words in {
        "folded": "sanitize {} --fold-constants --toposort",
        "fixed": "sanitize {} --fold-constants --override-input-shapes x:[3,3,16,16]",
        "cut": f"extract {{}} --inputs {first}:auto:auto x:auto:auto --outputs {last}:auto",
        "inserted": f"insert {{}} --op Elu --inputs {first} --outputs {first} --attrs alpha=0.5",
        "stripped": "weight-strip {}",
    }.items():
        yield f"{name}.{label}.onnx", "surgeon " + words.format(f"{name}.onnx")
    yield f"{name}.json", f"check lint {name}.onnx"


def test_the_same_files():
    from tests import exports

    runs = {"faulty.json": "check lint faulty.onnx"}
    onnx.save(parsed(FAULTY), "faulty.onnx")
    for name in ("dynamo", "legacy"):
        exports.export(exports.upsampling, f"{name}.onnx", 2, name == "dynamo", free=("N",))
        runs.update(commands(name))
    Path("runs.json").write_text(json.dumps(runs))
    Path("driver.py").write_text(DRIVER)
    for launcher in ("", "-m textir.graphsurgeon"):  # lint lists nodes in the order of a set
        shell(f"{sys.executable} {launcher} driver.py", PYTHONHASHSEED="0")
    ours, theirs = Path("textir.graphsurgeon"), Path("onnx_graphsurgeon")
    # GraphSurgeon folds a Shape with `start` or `end`, as dynamo writes it, to the whole shape.
    x = np.random.default_rng(0).normal(size=(3, 3, 16, 16)).astype(np.float32)
    (wanted,) = run("dynamo.onnx", x=x)
    np.testing.assert_allclose(run(ours / "dynamo.fixed.onnx", x=x)[0], wanted, atol=1e-6)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(theirs / "dynamo.fixed.onnx", x=x)
    for name in {*runs, "statuses.json"} - {"dynamo.fixed.onnx"}:
        assert (ours / name).read_bytes() == (theirs / name).read_bytes(), name
    failing = [
        name for name, code in json.loads((ours / "statuses.json").read_text()).items() if code
    ]
    assert failing == ["faulty.json"]
    assert json.loads((ours / "faulty.json").read_text())["summary"]["failing"] == ["bad"]
    assert onnx.load(ours / "dynamo.stripped.onnx").doc_string == "TRT_WEIGHTLESS"
    folded = onnx.load(ours / "legacy.fixed.onnx")
    assert "Shape" not in {node.op_type for node in folded.graph.node}


def test_the_command_itself():
    onnx.save(parsed(FAULTY), "m.onnx")
    shell(
        f"{sys.executable} -m textir.graphsurgeon polygraphy surgeon sanitize m.onnx --cleanup -o out.onnx"
    )
    assert [node.name for node in onnx.load("out.onnx").graph.node] == ["fine", "bad"]
