"""GraphSurgeon's name for `textir.Error`."""

from textir.errors import OnnxGraphSurgeonException as OnnxGraphSurgeonException
