"""A model's own data files, taken apart into weights by hash and put together again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from textir.errors import Error
from textir.ir.blob import Blob, MemoryBlob
from textir.ir.data import TensorData
from textir.ir.tensor import Constant
from textir.layered.source_map import Entry, SourceMap, get, texts_in
from textir.storage.assembled import AssembledFile, PlacedBlob, Stretch
from textir.storage.external import ExternalBlob, check_location
from textir.storage.packing import ALIGNMENT
from textir.storage.reader import Entries
from textir.storage.source_file import FileBlob
from textir.storage.weights import WeightResolver

_KEYS = {"location", "offset", "length", "checksum"}


def record_files(tensors: list[TensorData], weights: dict[str, Blob]) -> Iterator[Entry]:
    """Yield an entry for each data file, and add to `weights` what else those files hold."""
    files: dict[str, tuple[Blob, list[tuple[int, int]]]] = {}
    for data in tensors:
        blob, place = data.blob, _place(data.external)
        if place and isinstance(blob, ExternalBlob | PlacedBlob):
            whole: Blob = blob.file if isinstance(blob, PlacedBlob) else FileBlob(blob.span.source)
            files.setdefault(place[0], (whole, []))[1].append((place[1], blob.size))
    for location, (whole, spans) in files.items():
        gaps, position = {}, 0
        for start, size in [*sorted(spans), (whole.size, 0)]:
            length = start - position
            if length > ALIGNMENT or (length > 0 and any(whole.read(position, length))):
                gap = Stretch(whole, position, length)
                gaps[str(position)], weights[gap.digest] = gap.digest, gap
            position = max(position, start + size)
        yield {"is": "file", "location": location, "size": whole.size, "gaps": gaps}


def external_in(entry: Entry) -> Entries:
    pairs = [texts_in({"pair": pair}, "pair") for pair in get(entry, "external", list[object]())]
    return tuple((pair[0], pair[1]) for pair in pairs if len(pair) == 2)


def _place(entries: Entries) -> tuple[str, int] | None:
    """Return the file and the offset, if these entries say no more than we can make true."""
    known = dict(entries)
    offset = known.get("offset", "0").strip()
    if len(known) < len(entries) or known.keys() - _KEYS or "location" not in known:
        return None
    try:
        check_location(known["location"])
    except Error:
        return None
    is_number = offset.isascii() and offset.isdigit() and len(offset) < 20
    return (known["location"], int(offset)) if is_number else None


def restore_files(
    wanted: Mapping[Constant, Entries], source_map: SourceMap, weights: WeightResolver
) -> None:
    """Put constants back into data files. One that no longer fits its place gets the next free."""
    files: dict[str, list[tuple[int, Constant]]] = {}
    for constant, entries in wanted.items():
        if (place := _place(entries)) and constant.data.blob and not constant.data.fault():
            files.setdefault(place[0], []).append((place[1], constant))
    recorded = {get(entry, "location", ""): entry for entry in source_map.all("file")}
    for location, members in files.items():
        entry = recorded.get(location, {})
        filler = _Filler(AssembledFile(location), get(entry, "gaps", {}), weights)
        placed: dict[tuple[int, str], int] = {}
        for offset, constant in sorted(members, key=lambda member: member[0]):
            blob = constant.data.blob
            assert blob
            if (offset, blob.digest) not in placed:
                placed[offset, blob.digest] = filler.advance_to(offset)
                filler.file.append(blob)
            blob = PlacedBlob(blob, filler.file, placed[offset, blob.digest])
            entries = _moved(wanted[constant], blob.offset, offset, blob.size)
            data = replace(constant.data, blob=blob, external=entries)
            constant.data = replace(data, typed=None, inline=None)
        filler.advance_to(get(entry, "size", 0), is_end=True)


def _moved(entries: Entries, offset: int, recorded: int, size: int) -> Entries:
    known = dict(entries)
    if offset == recorded and known.get("length", str(size)).strip() == str(size):
        return entries
    return ("location", known["location"]), ("offset", str(offset)), ("length", str(size))


class _Filler:
    """Fills the space between the tensors of a file."""

    def __init__(self, file: AssembledFile, gaps: Entry, weights: WeightResolver) -> None:
        self.file, self._gaps, self._weights = file, gaps, weights

    def advance_to(self, offset: int, is_end: bool = False) -> int:
        """Return where the next tensor goes: at `offset`, if the file can be filled up to there."""
        file, digest = self.file, get(self._gaps, str(self.file.size), "")
        if len(digest) == 32 and digest.isalnum():
            with suppress(Error):
                if file.size + (gap := self._weights(digest)).size == offset:
                    file.append(gap)
        padding = offset - file.size
        if not 0 <= padding <= ALIGNMENT:
            padding = 0 if is_end else -file.size % 64
        file.append(MemoryBlob(bytes(padding)))
        return file.size
