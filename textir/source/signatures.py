"""Spelling what stands around the statements: headers, signatures and the table's lines."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from textir.grammar.elements import spell_values
from textir.grammar.literals import STRING, TYPE_WORDS, quote
from textir.grammar.notes import subjects as notes
from textir.grammar.writing.items import Item
from textir.grammar.writing.packed import WIDTH, PackedPrinter
from textir.grammar.writing.render import CONTINUATION, Renderer
from textir.grammar.writing.speller import INLINE_LIMIT, Speller, spell_header, spell_type
from textir.ir import dtypes
from textir.ir.contents import model_header
from textir.ir.data import TensorData
from textir.ir.function import Function
from textir.ir.graph import Graph
from textir.ir.value_type import ValueType
from textir.layered.constants import bare
from textir.source.layout import spell_path, wrapped
from textir.source.literals import one_line, spell_content
from textir.source.loops import in_families
from textir.source.stored_values import NoSugar

_PLAIN = r"[\w .+*%-]|//"
_BRACKETED = rf"\((?:{_PLAIN}|,|\((?:{_PLAIN}|,)*\))*\)"
#: A dim that reads back as the same text without its quotes.
_ARITHMETIC = re.compile(
    rf'"(?=.*[-+*/%(])(?=[^,]*[A-Za-z_])(?! )(?:{_PLAIN}|{_BRACKETED})+(?<! )"',
    re.ASCII,
)


def header_lines(model: Graph) -> list[str]:
    """The header is as the layered text has it, with its notes."""
    frame = Graph(name="main")
    frame.header, frame.loaded = model_header(model), True
    frame.import_domains = list(frame.header.opset_import)
    frame.header.ClearField("opset_import")
    item = PackedPrinter(model.habits, None, "", {}).model(frame)
    return Renderer().item(Item(item.parts[:2]), "").splitlines()


def function_header(function: Function) -> list[str]:
    entries = spell_header(notes.function_header(function))
    entries.pop("doc_string", None)  # the map has it
    if not entries or not all(map(str.isprintable, function.key)):
        raise NoSugar
    return wrapped(f"<{', '.join(entries.values())}>", "")


def function_title(function: Function, speller: Speller) -> str:
    speller.begin()
    title = one_line(speller.function_title(function))
    if speller.subgraphs or not speller.exact:
        raise NoSugar
    return title


def spell_port_type(stated: ValueType | None) -> str:
    spelled = spell_type(stated) if stated else ""
    return re.sub(
        STRING, lambda dim: dim[0][1:-1] if _ARITHMETIC.fullmatch(dim[0]) else dim[0], spelled
    )


def spell_ports(
    ports: Iterable[tuple[ValueType | None, str]], variable: str, may_loop: bool = True
) -> list[str]:
    entries = []
    for stated, name in ports:
        if not name.isprintable():
            raise NoSugar
        entries.append(
            (spell_port_type(stated), quote(name) if name in TYPE_WORDS else spell_path(name))
        )
    return in_families(entries, variable, may_loop)


def signature_lines(
    title: str, inputs: Sequence[str], outputs: Sequence[str], remark: str = ""
) -> list[str]:
    """One that is too long for a line has its inputs, and its outputs, on lines of their own."""
    whole = f"{title} ({', '.join(inputs)}) => ({', '.join(outputs)})"
    if len(whole) <= WIDTH:
        return wrapped(whole, "", remark)
    head = f"{title} ({', '.join(inputs)}) => ("
    if len(head) <= WIDTH:
        return [head, *_packed(outputs), *wrapped(")", "", remark)]
    lines, tail = [*wrapped(f"{title} (", ""), *_packed(inputs)], f") => ({', '.join(outputs)})"
    if len(tail) <= WIDTH:
        return [*lines, *wrapped(tail, "", remark)]
    return [*lines, ") => (", *_packed(outputs), *wrapped(")", "", remark)]


def _packed(entries: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for place, entry in enumerate(entries):
        entry += "," * (place < len(entries) - 1)
        if lines and len(lines[-1]) + len(entry) < WIDTH and lines[-1][2] != " ":
            lines[-1] += f" {entry}"
        else:
            lines += wrapped(entry, CONTINUATION[:2])
    return lines


def table_line(name: str, given: TensorData | str, in_full: bool, speller: Speller) -> str:
    """A list that is an attribute is written `in_full`, since no model has it as a weight."""
    spelled = quote(name) if name in TYPE_WORDS else spell_path(name)
    if isinstance(given, str):
        return f"{spelled} = {spell_path(given)}"
    data = bare(given)
    head = f"{spell_type(ValueType(data.elem_type, data.dims))} {spelled}"
    is_apart = (speller.by_reference(data) and not in_full) or data.fault()
    if not is_apart and (content := spell_content(data)):
        is_encoded = dtypes.ELEMENT_TYPES[data.elem_type].is_encoded
        is_decoded = is_encoded and 0 < data.count <= INLINE_LIMIT  # bit patterns tell nobody much
        remark = f"  #= {one_line(spell_values(data))}" if is_decoded else ""
        return f"{head} = {content}{remark}"
    if data.blob is None or data.elem_type == dtypes.STRING:
        raise NoSugar
    speller.weights[data.blob.digest] = data.blob
    return f'{head} = "{data.blob.digest}"'
