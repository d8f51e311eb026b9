"""onnxruntime's latency after `fuse` and after its peers: `latency.py MODEL SHAPE [COMMANDS ...]`.

SHAPE, such as 1,128, is that of every input. Each COMMANDS, such as "opset 23; fuse", is one more
version to measure. A peer's name stands for that peer at its defaults.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

PEERS = ("onnxslim", "onnxsim")
SECONDS, FEWEST_ROUNDS = 8, 15
LEVELS = {
    "optimiser on": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "off": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
}


def edited(source: str, commands: str, target: Path) -> str:
    ours = ["textir", "apply", source, "-c", commands, "-o"]
    words = [commands, source] if commands in PEERS else ours
    subprocess.run([sys.executable, "-m", *words, target], check=True, stdout=subprocess.DEVNULL)
    return str(target)


def latencies(paths: list[str], shape: list[int], level: object) -> list[tuple[float, float]]:
    """Return each model's least CPU time, and its median ratio to the first within a round.

    The models take turns on one thread, so other work on the machine sways all of them alike.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = level
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    pixels = np.random.default_rng(0).standard_normal(shape, np.float32)
    feed = {
        value.name: pixels if value.type == "tensor(float)" else np.ones(shape, np.int64)
        for value in sessions[0].get_inputs()
    }
    rounds: list[list[float]] = []
    end = time.process_time() + SECONDS
    while len(rounds) < FEWEST_ROUNDS or time.process_time() < end:
        rounds.append([])
        for session in sessions:
            started = time.thread_time()
            session.run(None, feed)
            rounds[-1].append(time.thread_time() - started)
    return [
        (min(row[at] for row in rounds), statistics.median(row[at] / row[0] for row in rounds))
        for at in range(len(paths))
    ]


def main(source: str, shape: str, *versions: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        made = (edited(source, v, Path(folder, f"{at}.onnx")) for at, v in enumerate(versions))
        paths, dims = [source, *made], [int(size) for size in shape.split(",")]
        times = {name: latencies(paths, dims, level) for name, level in LEVELS.items()}
        for at, title in enumerate(("as exported", *versions)):
            nodes = onnx.load(paths[at], load_external_data=False).graph.node
            count = sum(node.op_type != "Constant" for node in nodes)
            shown = (f"{n} {t[at][0] * 1e3:.2f} ms, ×{t[at][1]:.2f}" for n, t in times.items())
            print(f"{title}: {count:,} nodes; {'; '.join(shown)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
