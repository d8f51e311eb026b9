"""Showing the source text of a model whose data files are not at hand."""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace

from textir.grammar.literals import quote
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.storage.reader import Entries
from textir.storage.weights import AbsentWeight

#: One more tensor, or a renamed data file, would change these on the line of every weight.
_PLACE_KEYS = ("location", "offset", "length")
_ELSEWHERE = "in a data file"
_DIGEST = re.compile(r'"([0-9a-f]{32})"')


def checksum(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:32]


class StandIns:
    """Within a `with`, the external tensors that cannot be read count as weights."""

    def __init__(self, graph: Graph) -> None:
        self._unread = {
            c: c.data for c in all_constants(graph) if c.data.external and c.data.fault()
        }
        #: Where those tensors are, which their lines do not say.
        self.places: list[Entries] = [data.external for data in self._unread.values()]
        self._words: dict[str, str] = {}

    def __enter__(self) -> StandIns:
        for constant, data in self._unread.items():
            blob = AbsentWeight(checksum(data.external), data.nbytes, f"it is {_ELSEWHERE}")
            steady = [entry for entry in data.external if entry[0] not in _PLACE_KEYS]
            external = (("location", _ELSEWHERE), *steady)
            constant.data = replace(data, blob=blob, external=external)
            self._words[blob.digest] = quote(", ".join([_ELSEWHERE, *map(" ".join, steady)]))
        return self

    def __exit__(self, *error: object) -> None:
        for constant, data in self._unread.items():
            constant.data = data

    def worded(self, text: str) -> str:
        """Return the graph's source text with words for the hashes that nobody knows."""
        return _DIGEST.sub(lambda found: self._words.get(found[1], found[0]), text)
