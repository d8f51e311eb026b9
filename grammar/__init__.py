"""The ONNX textual syntax: grammar, parser and printer."""
