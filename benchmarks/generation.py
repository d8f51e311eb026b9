"""The time for a token of greedy generation: `generation.py DECODER [COMMANDS ...]`.

DECODER is a model with a cache as optimum exports it; an `encoder_model.onnx` beside it runs first.
COMMANDS are as for latency.py. Exits with 1 if a version generates other tokens.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from latency import edited

PROMPT_LENGTH, TOKENS = 32, 96


def session_of(path: str | Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def first_feed(source: Path) -> dict[str, Any]:
    prompt = np.random.default_rng(0).integers(100, 5000, (1, PROMPT_LENGTH))
    feed = {"input_ids": prompt, "attention_mask": np.ones_like(prompt)}
    if not (encoder := source.with_name("encoder_model.onnx")).exists():
        return feed
    return {
        "input_ids": np.zeros((1, 1), np.int64),
        "encoder_hidden_states": session_of(encoder).run(None, feed)[0],
        "encoder_attention_mask": feed["attention_mask"],
    }


def generated(path: str, feed: dict[str, Any]) -> Iterator[tuple[int, float]]:
    """Yield each token, and the CPU time that its run took."""
    session, feed, past = session_of(path), dict(feed), 0
    shapes = {value.name: value.shape for value in session.get_inputs()}
    cache = [name for name in shapes if name.startswith("past")]
    feed |= {name: np.zeros((1, shapes[name][1], 0, shapes[name][3]), "f") for name in cache}
    for _ in range(TOKENS):
        total = past + feed["input_ids"].shape[1]
        feed["attention_mask"] = np.ones((1, total), np.int64)
        feed["position_ids"] = np.arange(past, total)[None]
        feed["use_cache_branch"] = np.array([past > 0])
        started = time.thread_time()
        logits, *presents = session.run(None, {name: feed[name] for name in shapes})
        seconds = time.thread_time() - started
        # Only the first run makes the encoder's keys and values.
        feed |= {
            n: p for n, p in zip(cache, presents, strict=True) if not (past and "encoder" in n)
        }
        feed["input_ids"], past = logits[:, -1:].argmax(-1), total
        yield feed["input_ids"].item(), seconds


def main(source: str, *versions: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        made = (edited(source, v, Path(folder, f"{at}.onnx")) for at, v in enumerate(versions))
        feed = first_feed(Path(source))
        # The versions take turns at each token, so other work sways all of them alike.
        steps = list(zip(*(generated(path, feed) for path in [source, *made]), strict=True))
    differing = 0
    for at, title in enumerate(("as exported", *versions)):
        seconds = statistics.median(step[at][1] for step in steps[1:])
        ratio = statistics.median(step[at][1] / step[0][1] for step in steps[1:])
        same = sum(step[at][0] == step[0][0] for step in steps)
        differing += TOKENS - same
        print(f"{title}: {seconds * 1e3:.1f} ms, ×{ratio:.2f}; {same} of {TOKENS} tokens the same")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
