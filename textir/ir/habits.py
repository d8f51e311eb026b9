"""The choices of encoding that an exporter makes throughout a file."""

from __future__ import annotations

from typing import NamedTuple


class Habits(NamedTuple):
    """New items follow these, and the text notes only the items that depart from them."""

    typed_tensors: bool = False  # values go in `float_data` and its kin, not in `raw_data`
    empty_domains: bool = False  # a node's default domain is "" rather than unset
    empty_tensor_names: bool = False  # likewise the name of an attribute's tensor
    unset_opset_domain: bool = False  # the default opset's domain is unset rather than ""


#: What `onnx.parser` makes.
PARSER_HABITS = Habits(typed_tensors=True, empty_domains=True, empty_tensor_names=True)
