"""Independent judges, and short ways to make models and run the command line."""

import contextlib
import importlib.metadata
import io
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version

import textir
from textir.cli.main import main
from textir.ir.walk import all_nodes

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "samples"
HEADER = '<ir_version: 10, opset_import: ["" : 18]>\n'


def needs(package, version):
    """Mark a test that an older version of a package cannot run."""
    installed = importlib.metadata.version(package)
    is_older = Version(installed) < Version(version)
    return pytest.mark.skipif(is_older, reason=f"needs {package} {version}, not {installed}")


def model(text):
    """Parse with textir, under a usual header unless the text has its own."""
    return textir.parse(text if text.lstrip().startswith(("<", "#")) else HEADER + text)


def wire(graph):
    return textir.export_onnx(graph, do_type_check=False).SerializeToString()


def ops(graph):
    return [node.op for node in all_nodes(graph)]


def names(items):
    return [item.name for item in items]


def assert_valid(graph):
    onnx.checker.check_model(textir.export_onnx(graph), full_check=True)


def run(source, feed=None, optimise=False, **inputs):
    """Run a graph, a proto or a file in onnxruntime."""
    if isinstance(source, textir.Graph):
        source = textir.export_onnx(source)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(content, options).run(None, feed or inputs)


def floats(*values):
    return np.array(values, np.float32)


def assert_same_bits(got, expected):
    assert [(a.dtype, a.shape, a.tobytes()) for a in got] == [
        (b.dtype, b.shape, b.tobytes()) for b in expected
    ]


def assert_allclose(got, expected, rtol=1e-7, atol=0):
    """NumPy 1.26 has no `strict` for this."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got, expected, rtol, atol)


def real_feed(name, length=11):
    tokens = np.random.default_rng(0).integers(5, 100, (1, length))
    if name.startswith("minilm"):
        mask = np.ones_like(tokens)
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
    if name == "piper":
        return {"input": tokens, "input_lengths": np.array([length]), "scales": floats(0, 1, 0)}
    style = np.linspace(-0.1, 0.1, 256, dtype=np.float32)[None]
    return {"input_ids": tokens, "style": style, "speed": floats(1)}


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments, stdin="", status=0):
    """Run the command line in this process, which spares each test the start-up."""
    streams = [io.TextIOWrapper(io.BytesIO(text), "utf-8") for text in (stdin.encode(), b"", b"")]
    with (
        mock.patch.object(sys, "argv", ["textir", *map(str, arguments)]),
        mock.patch.object(sys, "stdin", streams[0]),
        contextlib.redirect_stdout(streams[1]),
        contextlib.redirect_stderr(streams[2]),
    ):
        try:
            main()
        except SystemExit as leaving:
            code = leaving.code
    for stream in streams:
        stream.flush()
    result = Result(code, *(stream.buffer.getvalue().decode() for stream in streams[1:]))
    assert status is None or result.status == status, result
    return result


def shell(command, status=0, **environment):
    done = subprocess.run(
        command,
        shell=True,
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | environment,
    )
    assert status is None or done.returncode == status, done
    return Result(done.returncode, done.stdout, done.stderr)


def write(name, text):
    """Write a model's text, under a usual header unless it has its own, and convert if need be."""
    path = Path(name)
    if path.suffix == ".onnx":
        textir.save(model(text), path)
    else:
        path.write_bytes((text if text.lstrip().startswith(("<", "#")) else HEADER + text).encode())
    return path


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
