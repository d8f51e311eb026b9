"""The text that `git log -p` and `git blame` show of a binary model."""

from __future__ import annotations

from textir.errors import quoted
from textir.ir.graph import Graph
from textir.source.stand_ins import StandIns, checksum
from textir.source.text import Source
from textir.storage.binary import fingerprint


def history_text(graph: Graph) -> str:
    """Return the source text. What that leaves out ends it as checksums, so no change is unseen."""
    whole = fingerprint(graph).hex()
    with StandIns(graph) as stand_ins:
        lines = [stand_ins.worded(Source(graph).print().text)]
    if places := stand_ins.places:
        files = sorted({dict(entries).get("location", "") for entries in places})
        listed = ", ".join(map(quoted, files[:3])) + ", …" * (len(files) > 3)
        lines.append(f"# Data files, whose values only `textir review` compares: {listed}")
        lines.append(f"# Checksum of the weights' places in them: {checksum(places)[:12]}")
    lines.append(
        "# If no other line changes, only names, notes, order, encodings, declared types "
        "or size nodes did."
    )
    lines.append(f"# Checksum of the model with those: {whole[:12]}")
    return "\n".join([*lines, ""])
