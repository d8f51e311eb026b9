"""The text that `git log -p` and `git blame` show of a binary model."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from textir.errors import quoted
from textir.ir.graph import Graph
from textir.ir.walk import all_constants
from textir.layered.text import Layered
from textir.storage.binary import fingerprint
from textir.storage.reader import Entries
from textir.storage.weights import AbsentWeight

#: One more tensor, or a renamed data file, would change these on the line of every weight.
_PLACE_KEYS = ("location", "offset", "length")
_ELSEWHERE = ("location", "a data file")


class _Elsewhere(AbsentWeight):
    """Stands for external data, which git does not hand over, so that it counts as a weight."""

    def __init__(self, entries: Entries, size: int) -> None:
        super().__init__(_checksum(entries), size, "git hands over no data file")
        self.entries = entries


def _checksum(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:32]


def history_text(graph: Graph) -> str:
    """Return the layered text. What that leaves out ends it as checksums, so no change is unseen.

    The graph is used up.
    """
    whole = fingerprint(graph).hex()
    for constant in all_constants(graph):
        if (data := constant.data).external:
            constant.data = replace(data, blob=_Elsewhere(data.external, data.nbytes))
    form, places = Layered(graph), []
    for constant in dict.fromkeys(all_constants(form.graph)):
        if isinstance(blob := constant.data.blob, _Elsewhere):
            steady = tuple(entry for entry in blob.entries if entry[0] not in _PLACE_KEYS)
            constant.data = replace(constant.data, external=(_ELSEWHERE, *steady))
            places.append(blob.entries)
    lines = [form.print().text]
    if places:
        files = sorted({dict(entries).get("location", "") for entries in places})
        listed = ", ".join(map(quoted, files[:3])) + ", …" * (len(files) > 3)
        lines.append(f"# Data files, whose values only `textir review` compares: {listed}")
        lines.append(f"# Checksum of the weights' places in them: {_checksum(places)[:12]}")
    lines.append(
        "# If no other line changes, only names, notes, order, encodings or declared types did."
    )
    lines.append(f"# Checksum of the model with those: {whole[:12]}")
    return "\n".join([*lines, ""])
