"""What is true of a graph. Nothing here changes one."""

from collections.abc import Callable
from typing import Any

#: Returns what makes the `TextNames` of each text of a model. The package sets it.
text_names: Callable[[Any], Any]
