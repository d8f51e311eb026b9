"""Whether the `genai_config.json` beside a model still says what is true of the model."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from textir.analysis.sizes.facts import Facts, gather_facts
from textir.diagnostics import Diagnostic, warning
from textir.errors import Error, clip, first_line, listing, quoted
from textir.files import is_text
from textir.ir.graph import Graph
from textir.ir.rewiring import true_inputs
from textir.ir.tensor import Constant
from textir.ir.value_type import is_size
from textir.ir.walk import all_constants, all_nodes
from textir.numbered import spell_numbers
from textir.operators import traits
from textir.operators.constants import stored_value
from textir.storage.binary import read_binary
from textir.storage.source_file import SourceFile

NAME = "genai_config.json"
_MAX_BYTES = 16 << 20
_NUMBER = re.compile("%[0-9]?[0-9]?d")
#: What onnxruntime-genai takes for a decoder whose config leaves these out.
_USUAL = {
    "inputs": {
        "past_key_names": "past_key_values.%d.key",
        "past_value_names": "past_key_values.%d.value",
        **{name: name for name in ("input_ids", "inputs_embeds", "attention_mask", "position_ids")},
    },
    "outputs": {
        "present_key_names": "present.%d.key",
        "present_value_names": "present.%d.value",
        "logits": "logits",
    },
}
_CACHE = ("past_key_names", "past_value_names", "present_key_names", "present_value_names")
_Fields = dict[str, Any]


def config_warnings(graph: Graph, origin: Path, target: Path, written: Path) -> list[Diagnostic]:
    """For a model that was read from `origin` and saved as `target`, whose bytes are in `written`.

    The config beside the target counts, or else the one beside the origin, which users copy.
    """
    path = next(filter(os.path.isfile, (target.with_name(NAME), origin.with_name(NAME))), None)
    if path is None:
        return []
    try:
        model = _part(_read(path), "model")
    except (ValueError, RecursionError) as error:
        return [warning(f"cannot tell whether {path} fits {target}: {first_line(error, 120)}")]
    section = _section(model, path.parent, origin, target)
    misfits = list(_ConfigCheck(graph, model, section).misfits(target, written)) if section else []
    lines = "".join(f"\n  {misfit}" for misfit in misfits)
    return [warning(f"{path} does not fit {target}:{lines}")] if misfits else []


def _read(path: Path) -> Any:
    source = SourceFile(path)
    if source.size > _MAX_BYTES:
        raise Error("it is too large for a config")
    content = source.read(0, source.size)
    return json.loads(content.decode(json.detect_encoding(content), "replace"), parse_float=_whole)


def _whole(number: str) -> float:
    """To onnxruntime-genai, 30.0 is 30."""
    return int(value) if (value := float(number)).is_integer() else value


def _part(fields: Any, key: str) -> _Fields:
    part = fields.get(key) if isinstance(fields, dict) else None
    return part if isinstance(part, dict) else {}


def _items(fields: _Fields, key: str) -> list[Any]:
    value = fields.get(key, [])
    return value if isinstance(value, list) else [value]


def _section(model: _Fields, folder: Path, origin: Path, target: Path) -> _Fields:
    """Return what the config says of this model, which may be one of several."""
    sections = [_part(model, key) for key in model]
    stages = (stage for each in sections for stage in _items(each, "pipeline"))
    sections += [_part(stage, key) for stage in stages if isinstance(stage, dict) for key in stage]
    files = {x["filename"]: x for x in sections if isinstance(x.get("filename"), str)}
    for path in (target, origin):
        if section := files.get(path.with_suffix(".onnx").name if is_text(path) else path.name):
            return section
    # A config that waits for its model is for this one.
    return files.popitem()[1] if len(files) == 1 and not os.path.exists(folder / min(files)) else {}


def _numbers(pattern: str, names: Iterable[str]) -> dict[int, str]:
    """Return the names that a pattern such as "present.%d.key" gives, by their numbers."""
    matches = re.compile("([0-9]{1,9})".join(map(re.escape, _NUMBER.split(pattern, 1)))).fullmatch
    return {int(m[1]) if m.lastindex else 0: m[0] for m in map(matches, names) if m}


class _ConfigCheck:
    """Compares one section with the graph. What the graph does not show is not judged."""

    def __init__(self, graph: Graph, model: _Fields, section: _Fields) -> None:
        self._graph, self._model, self._section = graph, model, section
        self._is_decoder = section is model.get("decoder")
        ends = {"inputs": true_inputs(graph), "outputs": graph.outputs}
        self._ends = {role: {t.name: t for t in tensors} for role, tensors in ends.items()}
        self._stated = {role: self._names(role) for role in ends}
        #: The names that the model has for each field of "inputs" and "outputs".
        self._found = {
            (role, key): _numbers(pattern, self._ends[role])
            for role in ends
            for key, pattern in self._patterns(role).items()
        }

    def _names(self, role: str) -> dict[str, str]:
        stated = self._section.get(role)
        pairs = (
            enumerate(stated) if isinstance(stated, list) else _part(self._section, role).items()
        )
        return {str(key): name for key, name in pairs if name and isinstance(name, str)}

    def _patterns(self, role: str) -> dict[str, str]:
        return (_USUAL[role] if self._is_decoder else {}) | self._stated[role]

    def misfits(self, target: Path, written: Path) -> Iterator[str]:
        if not is_text(target) and self._section["filename"] != target.name:
            yield f'"filename" is {quoted(self._section["filename"])}, not {quoted(target.name)}'
        yield from self._misnamed()
        if self._is_decoder:
            yield from self._layers()
            yield from self._sizes()
        if not is_text(target):
            yield from self._shared_weights(written)

    def _misnamed(self) -> Iterator[str]:
        layers = {n for (_, key), names in self._found.items() if key in _CACHE for n in names}
        for role, stated in self._stated.items():
            lacking = [name for key, name in stated.items() if not self._found[role, key]]
            for key, pattern in self._patterns(role).items():
                found = self._found[role, key]
                if key in _CACHE and found:
                    absent = sorted(layers - found.keys())
                    lacking += [_NUMBER.sub(str(number), pattern) for number in absent]
                elif not found and (key == "logits" or (key in _CACHE and layers)):
                    lacking.append(pattern)
            if lacking:
                yield f'"{role}" has {listing(lacking)}, which the model lacks'
        named = {name for found in self._found.values() for name in found.values()}
        needed = [name for name, t in self._ends["inputs"].items() if not isinstance(t, Constant)]
        if self._stated["inputs"] and (unnamed := [name for name in needed if name not in named]):
            yield f'"inputs" lacks {listing(unnamed)}, which the model needs'

    def _layers(self) -> Iterator[str]:
        """A layer has a cache or a state of some kind, so all numbered inputs count."""
        patterns = self._patterns("inputs")
        numbered = (key for key, pattern in patterns.items() if _NUMBER.search(pattern))
        layers = {number for key in numbered for number in self._found["inputs", key]}
        if not layers:
            return
        yield from _differing(self._section, "num_hidden_layers", {len(layers)})
        if max(layers) >= len(layers):
            yield f"it counts from 0 without gaps, but the caches are {spell_numbers(layers)}"
        if (kinds := len(_items(self._section, "layer_types"))) not in (0, len(layers)):
            yield f'"layer_types" has {kinds:,} entries, but the model has {len(layers):,} layers'
        windowed = _items(_part(self._section, "sliding_window"), "layers")
        if gone := {n for n in windowed if isinstance(n, int) and n not in layers}:
            yield f'"sliding_window" has the layers {spell_numbers(gone)}, which the model lacks'

    @cached_property
    def _facts(self) -> Facts:
        return gather_facts(self._graph)

    def _dims(self, keys: Iterable[str], axis: int, rank: int | None = None) -> set[Any]:
        """Return the known sizes that the ends of these fields have along an axis."""
        fields = ((role, found) for (role, key), found in self._found.items() if key in keys)
        tensors = (self._ends[role][name] for role, found in fields for name in found.values())
        shapes = (known.shape for t in tensors if (known := self._facts.stated(t)))
        return {s[axis] for s in shapes if s and rank in (None, len(s)) and is_size(s[axis])}

    def _sizes(self) -> Iterator[str]:
        nodes, section = list(all_nodes(self._graph)), self._section
        attention = [node for node in nodes if traits.qualified_op(node) in traits.ATTENTION]
        heads = (n.attrs.get("num_heads", n.attrs.get("q_num_heads")) for n in attention)
        yield from _differing(section, "num_attention_heads", {n for n in heads if type(n) is int})
        yield from _differing(section, "num_key_value_heads", self._dims(_CACHE, 1, 4))
        yield from _differing(section, "head_size", self._dims(_CACHE, 3, 4))
        widths = self._dims(["inputs_embeds", "hidden_states"], -1)
        norms = (node for node in nodes if traits.qualified_op(node) in traits.NORMALIZATIONS)
        scales = filter(None, (stored_value(t) for node in norms for t in node.inputs))
        normed = [data.count for data in scales if len(data.dims) == 1]
        if not widths and section.get("hidden_size") not in normed:  # some norms are of one head
            widths = set(normed)
        yield from _differing(section, "hidden_size", widths)
        vocabulary = self._dims(["logits"], -1)
        yield from _differing(self._model, "vocab_size", vocabulary)
        for key in ("bos_token_id", "eos_token_id", "pad_token_id") if vocabulary else ():
            if any(type(n) is int and n >= max(vocabulary) for n in _items(self._model, key)):
                yield f'"{key}" lies beyond the model\'s {max(vocabulary):,} tokens'
        # The eighth operand has a row of cosines for each position.
        grouped = (node for node in attention if node.op == "GroupQueryAttention")
        tables = filter(None, (stored_value(t) for node in grouped for t in node.inputs[7:8]))
        length, rows = self._model.get("context_length"), {d.dims[0] for d in tables if d.dims}
        if isinstance(length, int):
            yield from _differing(self._model, "context_length", {n for n in rows if n < length})

    def _shared_weights(self, written: Path) -> Iterator[str]:
        """The config says where these lie in a data file, and that is what gets loaded."""
        if not (shared := [x for x in _items(self._section, "shared_initializers") if x]):
            return
        saved = all_constants(read_binary(written))
        places = {constant.name: dict(constant.data.external) for constant in saved}
        for entry in (entry for entry in shared if isinstance(entry, dict)):
            name = str(entry.get("name"))
            place = places.get(name, {})
            now = place.get("location"), place.get("offset", "0")
            if now != (entry.get("data_file"), str(entry.get("offset", 0))):
                where = f"at {clip(now[1])} in {quoted(now[0])}" if now[0] else "in no data file"
                yield f'"shared_initializers" misplaces {quoted(name)}, which is {where}'


def _differing(fields: _Fields, key: str, actual: set[Any]) -> Iterator[str]:
    if type(stated := fields.get(key)) is int and actual - {stated}:
        has = " and ".join(map(str, sorted(actual)))
        yield f'"{key}" is {clip(str(stated))}, but the model has {clip(has)}'
