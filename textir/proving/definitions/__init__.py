"""What operators compute, as the standard and onnxruntime's documents define them."""

from textir.proving.definitions import (  # noqa: F401  # they register
    attention,
    contrib,
    contrib_attention,
    elementwise,
    layout,
    normalization,
    products,
    quantized,
    resizing,
    sequences,
)
