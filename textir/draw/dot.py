"""A scene in Graphviz's language. Whatever comes from a model stays text."""

from __future__ import annotations

import html
from collections.abc import Iterator

from textir.draw.scene import Arrow, Box, Cluster, Scene, short_name
from textir.errors import printable

_FILLS = {
    "linear": "#cfe2ff",
    "activation": "#ffe0c2",
    "normalization": "#d3f0d8",
    "reduction": "#cdeeee",
    "arithmetic": "#fff4c7",
    "shape": "#eceef1",
    "quantization": "#f7d6ea",
    "control": "#e2d9fb",
    "custom": "#e9dfd3",
    "group": "#dce8f8",
    "input": "#ffffff",
    "output": "#ffffff",
    "outside": "#ffffff",
}
_STATUS_COLOURS = {
    "added": ("#b7f0c1", "#1a7f37"),
    "removed": ("#ffc9c9", "#cf222e"),
    "changed": ("#ffe58a", "#9a6700"),
}
_SIGNS = {"added": "+ ", "removed": "− ", "changed": "~ "}
_FONT = 'fontname="Helvetica,Arial,sans-serif"'


def _text(text: str) -> str:
    """Graphviz reads backslashes and entities even within quotes."""
    lines = [html.escape(printable(line)).replace("\\", "\\\\") for line in text.split("\n")]
    return "&#10;".join(lines).replace("\ufffe", "?").replace("\uffff", "?")


def _tooltip(text: str) -> str:
    """There, it reads backslashes twice."""
    return _text(text.replace("\\", "\\\\"))


def _small(text: str, colour: str = "#444c56") -> str:
    return f'<font point-size="9" color="{colour}">{_text(text)}</font>'


def _box(box: Box, identifier: str, muted: bool) -> str:
    fill, border = _STATUS_COLOURS.get(
        box.status, ("#f6f8fa" if muted else _FILLS[box.kind], "#6e7781")
    )
    rows = [f"<b>{_text(_SIGNS.get(box.status, '') + box.title) or ' '}</b>"]
    if box.name:
        rows.append(_small(box.name, "#6e7781"))
    rows += [_small(detail) for detail in box.details if detail]
    if box.kind == "outside":
        rows = [_small(box.title or " ", "#6e7781")]
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    style = "filled,rounded,dashed" if box.kind == "outside" else "filled,rounded"
    shape = {"group": "box3d", "input": "ellipse", "output": "ellipse"}.get(box.kind, "box")
    return (
        f'{identifier} [label=<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>, '
        f'shape={shape}, style="{"filled" if shape != "box" else style}", fillcolor="{fill}", '
        f'color="{border}", penwidth={2.2 if box.status else 1}, '
        f'tooltip="{_tooltip(box.tooltip)} "]'
    )


def _arrow(scene: Scene, arrow: Arrow, ends: tuple[Box, Box]) -> str:
    values = list(arrow.values)
    named_by_box = ends[0].kind in ("input", "outside") or ends[1].kind == "output"
    lines = [scene.type_of(values[0])] if len(values) == 1 else [f"{len(values)} values"]
    if len(values) == 1 and not named_by_box and not scene.grouped:
        name, producer = values[0].name, values[0].producer
        # An exporter's "<node>_output_0" says nothing that the box above does not.
        if not (producer and producer.name and name.startswith(producer.name)):
            lines.insert(0, short_name(name, 26))
    if scene.grouped:
        lines = [line for line in lines if line != "float[]"]
    label = "\\n".join(f" {_text(line)}" for line in lines if line)
    tooltip = "\n".join(f"{value.name} {scene.type_of(value)}" for value in values[:12])
    colour = _STATUS_COLOURS.get(arrow.status, ("", "#8c959f"))[1]
    style = "dashed" if arrow.control or arrow.status == "removed" else "solid"
    return f'[label="{label}", tooltip="{_tooltip(tooltip)} ", color="{colour}", style={style}]'


def to_dot(scene: Scene, rankdir: str = "TB") -> str:
    """Return the scene's source. Where something has changed, all else is grey."""
    identifiers: dict[Box, str] = {}
    clusters: list[Cluster] = []
    muted = any(box.status in _STATUS_COLOURS for box in scene.box_of.values())

    def contents(cluster: Cluster) -> Iterator[str]:
        for box in cluster.boxes:
            identifiers[box] = f"n{len(identifiers)}"
            yield _box(box, identifiers[box], muted)
        for inner in cluster.clusters:
            clusters.append(inner)
            yield f'subgraph cluster{len(clusters)} {{ label="{_text(inner.title)}"; tooltip=" "'
            yield from contents(inner)
            yield "}"

    lines = [
        "digraph model {",
        f'graph [rankdir={rankdir}, {_FONT}, fontsize=11, fontcolor="#57606a", labeljust=l, '
        'style=rounded, color="#afb8c1", nodesep=0.3, ranksep=0.25, pad=0.2, '
        ' newrank=true, tooltip=" "]',
        f'node [{_FONT}, fontsize=11, margin="0.1,0.04", height=0.3]',
        f'edge [{_FONT}, fontsize=8, fontcolor="#57606a", arrowsize=0.6]',
        *contents(scene.top),
    ]
    for ends, arrow in scene.arrows.items():
        lines.append(
            f"{identifiers[ends[0]]} -> {identifiers[ends[1]]} {_arrow(scene, arrow, ends)}"
        )
    return "\n".join([*lines, "}", ""])
