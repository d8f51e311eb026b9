"""Greedy generation in plain onnxruntime, for decoders whose outputs after the first are a cache."""

import numpy as np
import onnx
import onnxruntime


def greedy(source, prompt, mask, count, **others):
    """Return `count` more tokens for each row, and the outputs of the last run."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    session = onnxruntime.InferenceSession(content, options)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    cache = {
        name: np.zeros((len(prompt), shape[1], 0, shape[3]), np.float32)
        for name, shape in shapes.items()
        if name.startswith("past")
    }
    tokens = []
    for step in range(count):
        feed = {
            "input_ids": prompt,
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -prompt.shape[1] :],
            "use_cache_branch": np.array([step > 0]),
            **cache,
            **others,
        }
        outputs = session.run(None, {name: feed[name] for name in shapes})
        for name, present in zip(list(cache), outputs[1:], strict=True):
            if not step or "encoder" not in name:  # only the first run makes the encoder's
                cache[name] = present
        prompt = outputs[0][:, -1:].argmax(-1)
        mask = np.concatenate([mask, np.ones_like(prompt)], 1)
        tokens.append(prompt)
    return np.concatenate(tokens, 1), outputs
