"""Tab completion: first what is expected at the cursor, then which candidates fit."""

from __future__ import annotations

import heapq
import os
import re
import string
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from textir.analysis.describe import describe_type
from textir.analysis.selection import Index
from textir.analysis.summary import end_families
from textir.columns import cut_start
from textir.errors import Error, clip, printable
from textir.files import load
from textir.grammar.literals import spell_name
from textir.ir.dtypes import ELEMENT_TYPES
from textir.ir.node import Node
from textir.ir.rewiring import true_inputs
from textir.lsp.expectation import attribute_names, expected_in_node, operator_names
from textir.numbered import NameFamily
from textir.operators.constants import TYPE_ATTRIBUTES
from textir.passes.prefix import KINDS
from textir.passes.set_fields import HEADER_FIELDS, MODEL
from textir.repl.registry import COMMANDS, Command
from textir.repl.runner import is_node
from textir.repl.script import Lexeme, as_word, lexemes, split, unquoted
from textir.repl.session import Session
from textir.repl.tree_listing import TREE, ensembles, tree_choices
from textir.source.layout import spell_path
from textir.storage.source_file import FileStamp, file_stamp

_MOST = 200
_TAKING_LAYERS = ("show", "find", "draw", "expose", "extract", "remove")
_FUZZY = ("name", "names", "layer", "our value", "spelled value", "their input", "rule or name")
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_."
_TAKING_SHOWN = ("name", "names", "our value", "operand")
_TAKING_FAMILIES = ("names", "dim", "frozen", "retyped")
_ON_SEVERAL = ("show", "find", "draw", "expose", "remove", "renumber", MODEL)
_BEFORE_EQUALS = ("our value", "their output", "key", "dim", "frozen", "retyped")
Choices = dict[str, str]  # each with a remark


class Expectation(NamedTuple):
    """The kind of word that belongs at the cursor, and how much of it is typed."""

    kind: str
    typed: str
    context: str = ""  # a command, an operator, a file or a name, as the kind needs


def expectation(text: str) -> Expectation:
    """`text` is all that stands before the cursor."""
    start = max(
        (p.start + 1 for p in lexemes(text) if p.text in (";", "\n") and not p.depth), default=0
    )
    text = text[start:].lstrip()
    name = text.split(" ", 1)[0]
    if is_node(text) or (name == "put" and name != text):
        return _in_statement(text)
    if name == "rewrite" and name != text:
        found = expected_in_node(text.rpartition("\n")[2])
        if not found:
            return Expectation("", "")
        kind = {"operator": "any operator", "value": "spelled value"}.get(found.kind, "attribute")
        return Expectation(kind, found.typed, found.operator)
    if name == text or name not in COMMANDS:
        return Expectation("command" if name == text else "", text)
    open_quote = next((lexeme.start for lexeme in lexemes(text) if lexeme.text == '"'), None)
    words = split(text if open_quote is None else f'{text}"')[1:]
    typed = "" if text[-1].isspace() and open_quote is None else words.pop()
    return _argument(COMMANDS[name], words, typed if open_quote is None else typed[:-1])


def _in_statement(text: str) -> Expectation:
    """Return what belongs at the end of an unfinished statement."""
    opened: list[Lexeme] = []  # the brackets
    start, last = len(text), None
    for lexeme in lexemes(f"{text}a="):  # so that a last "<" opens attributes
        if lexeme.start >= len(text):
            break
        opened[lexeme.depth :] = []
        opened += [lexeme] * (lexeme.depth - len(opened))
        start, last = min(start, lexeme.start) if lexeme.text == '"' else start, lexeme
    if start == len(text):
        start = len(text.rstrip(_NAME_CHARACTERS))
    before, typed = text[:start].rstrip(), text[start:]
    if (last and last.kind == "comment") or typed[:1].isdigit():
        return Expectation("", "")
    if opened and opened[-1].text == "<":
        if before[-1] not in "<,":
            is_type = re.search(rf"\b(?:{'|'.join(TYPE_ATTRIBUTES)})\s*=$", before)
            return Expectation("type" if is_type else "", typed)
        # The attributes stand before the operands, or after them.
        head = [each for each in lexemes(text[: opened[-1].start]) if each.depth < len(opened)]
        operator = "".join(each.text for each in head).rstrip(") ")
        return Expectation("attribute", typed, operator[len(operator.rstrip(_NAME_CHARACTERS)) :])
    return Expectation("operand" if before[-1:] in tuple("=([,:+-*/@%") else "", typed)


def _options(command: Command) -> list[click.Option]:
    return [p for p in command.parser.params if isinstance(p, click.Option)]


def _argument(command: Command, words: list[str], typed: str) -> Expectation:
    """Return what `typed` must be, after the command's earlier `words`."""
    options = {flag: option for option in _options(command) for flag in option.opts}
    valued = {flag for flag, option in options.items() if not option.is_flag}
    if typed.startswith("-"):
        return Expectation("option", typed, command.name)
    given = [w for before, w in pairwise(["", *words]) if before not in valued and w[0] != "-"]
    arguments = [p for p in command.parser.params if isinstance(p, click.Argument)]
    if words and words[-1] in valued:
        kind = options[words[-1]].type.name
    elif len(given) < len(arguments) or (arguments and (arguments[-1].nargs < 0 or command.raw)):
        kind = arguments[min(len(given), len(arguments) - 1)].type.name
    else:
        return Expectation("option", typed, command.name)
    _, equals, right = typed.partition("=")
    if kind in ("frozen", "retyped") and equals:
        return Expectation("source" if kind == "frozen" else "type", right)
    if kind == "joint":
        sides = ("their output", "input") if "--before" in words else ("our value", "their input")
        side = sides[bool(equals)]
        file = unquoted(given[0]) if side.startswith("their") else ""
        return Expectation(side, right if equals else typed, file)
    if kind == "tree":
        return Expectation(kind, typed, unquoted(given[0]))
    if kind == "setting" and given:
        return Expectation("key", typed, unquoted(given[0]))
    if kind == "setting":
        return Expectation("name", typed, MODEL)
    if kind == "name":
        return Expectation(kind, typed, command.name)
    return Expectation(kind, typed.rpartition(",")[2] if kind in ("names", "kinds") else typed)


@lru_cache(maxsize=4)
def _ends_of(path: Path, version: FileStamp | None) -> dict[str, list[str]]:
    """`version` is there for the cache, so that a changed file is read again."""
    graph = load(path)
    ends = {"input": true_inputs(graph), "output": graph.outputs}
    return {role: [tensor.name for tensor in tensors] for role, tensors in ends.items()}


def _paths(typed: str) -> Choices:
    folder = typed[: max(typed.rfind("/"), typed.rfind(os.sep)) + 1]
    entries = sorted(Path(os.path.expanduser(folder or ".")).iterdir())
    visible = (
        e for e in entries if not e.name.startswith(".") or typed[len(folder) :].startswith(".")
    )
    return {folder + entry.name + ("/" if entry.is_dir() else ""): "" for entry in visible}


def _layer_choices(index: Index) -> Choices:
    return {name: layer.kind or "layer" for name, layer in index.layer_names().items()}


def _with_families(choices: Choices, found: list[NameFamily]) -> Choices:
    """Put each family in the place of its members."""
    family_of = {name: family for family in found for name in family.names}
    joined: Choices = {}
    for name, remark in choices.items():
        if family := family_of.get(name):
            name, remark = family.spelling, f"{len(family.names):,}× {remark}".removesuffix("× ")
        joined.setdefault(name, remark)
    return joined


def _ranked(typed: str, choices: Iterable[str], fuzzy: bool) -> list[str]:
    """Return the choices that fit: by their start, then their end, then anywhere."""
    wanted = typed.lower()
    scattered = re.compile("".join(f"[^{re.escape(c)}]*+{re.escape(c)}" for c in wanted))
    scored = []
    for order, choice in enumerate(choices):
        lower = choice.lower()
        if lower.startswith(wanted):
            scored.append((0, order, choice))
        elif fuzzy and wanted in lower:
            scored.append((1 if lower.endswith(wanted) else 2, order, choice))
        elif fuzzy and scattered.match(lower):
            scored.append((3, order, choice))
    # Scattered letters fit very many long names, so they count only when nothing else does.
    direct = [entry for entry in scored if entry[0] < 3]
    return [choice for *_, choice in heapq.nsmallest(_MOST, direct or scored)]


class CommandCompleter(Completer):
    """Offers commands, options, files and the model's names. An error only means no offer."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        try:
            kind, typed, context = expectation(document.text_before_cursor)
            wanted = typed.replace('"', "")
            choices = self._choices(kind, typed.lstrip('"'), context)
            if kind in _TAKING_SHOWN and not any(wanted.lower() in c.lower() for c in choices):
                choices |= self._session.state.index.shown_names.starting_with(wanted)
            takes_several = kind in _TAKING_FAMILIES or (kind == "name" and context in _ON_SEVERAL)
            found = self._families(wanted, choices) if takes_several else []
        except (Error, OSError, RuntimeError):
            return
        choices = _with_families(choices, found)
        for choice in _ranked(wanted, choices, kind in (*_FUZZY, "operand")):
            if kind == "operand":
                spelled = choice if choices[choice] == "operator" else spell_path(choice)
            elif kind == "spelled value":
                spelled = spell_name(choice)
            elif any(choice == x.spelling and as_word(x.names[0]) == x.names[0] for x in found):
                spelled = choice
            else:
                spelled = choice if kind == "option" else as_word(choice)
            suffix = "=" if kind in _BEFORE_EQUALS else ""
            shown = clip(cut_start(printable(choice), 56))
            yield Completion(spelled + suffix, -len(typed), shown, clip(choices[choice], 60))

    def _families(self, typed: str, choices: Choices) -> list[NameFamily]:
        """Return the families of inputs and outputs to offer, until a member's number is typed."""
        sides = self._session.state.outline.interface.values()
        return [
            family
            for ends in sides
            for family, _ in end_families([end for end in ends if end[0] in choices])
            if family.names[1:]
            and (family.spelling.startswith(typed) or not re.search("[0-9]", typed))
        ]

    def _choices(self, kind: str, typed: str, context: str) -> Choices:
        match kind:
            case "command":
                return {name: command.summary for name, command in COMMANDS.items()}
            case "option":
                options = _options(COMMANDS[context])
                return {f: o.help or "" for o in options for f in (*o.opts, *o.secondary_opts)}
            case "source" | "target":
                return _paths(typed)
            case "rule":
                from textir.rewriting.library import Library  # most completions need no lark

                return {name: entry.summary for name, entry in Library().entries.items()}
            case "rule or name":
                return self._choices("rule", typed, context) | self._from_the_model("name", context)
            case "kinds":
                return dict.fromkeys(KINDS, "")
            case "type":
                return {element.name: "" for element in ELEMENT_TYPES.values()}
            case "their input" | "their output":
                path, role = Path(os.path.expanduser(context)), kind.removeprefix("their ")
                return dict.fromkeys(_ends_of(path, file_stamp(path))[role], role)
        return self._from_the_model(kind, context)

    def _from_the_model(self, kind: str, context: str) -> Choices:
        state = self._session.state
        graph = state.graph
        match kind:
            case "operator":
                return {op: f"{count:,}" for op, count in state.outline.operators.most_common()}
            case "any operator":
                return dict.fromkeys(operator_names(graph), "")
            case "operand":
                dims = (dim for tensor in true_inputs(graph) for dim in tensor.shape or ())
                return (
                    self._from_the_model("spelled value", context)
                    | {dim: "dim" for dim in dims if isinstance(dim, str) and dim.isidentifier()}
                    | dict.fromkeys(operator_names(graph), "operator")
                )
            case "attribute":
                return attribute_names(graph, context)
            case "key" if context == MODEL:
                return dict.fromkeys((*HEADER_FIELDS, "name"), "")
            case "key":
                node = state.index.all(context)[0].node
                operator = f"{node.domain or ''}.{node.op}".lstrip(".") if node else ""
                return {
                    **dict.fromkeys(node.attrs if node else (), ""),
                    **attribute_names(graph, operator),
                    "type": "",
                }
            case "input" | "frozen" | "retyped":
                tensors = [*true_inputs(graph), *(graph.outputs if kind == "retyped" else ())]
                return {tensor.name: describe_type(tensor.value_type) for tensor in tensors}
            case "dim":
                ends = [end for group in state.outline.interface.values() for end in group]
                symbols = {
                    d: "symbol" for _, t in ends if t for d in t.shape or () if isinstance(d, str)
                }
                return symbols | {name: "" for name, _ in ends}
            case "tree":
                return tree_choices(state.index, context)
            case "layer":
                return _layer_choices(state.index)
            case "name" | "names" | "our value" | "spelled value":
                first = {tensor.name: "output" for tensor in graph.outputs}
                if context == MODEL:
                    first[MODEL] = "header"
                elif context in _TAKING_LAYERS:
                    first |= _layer_choices(state.index)
                if context == "show" and ensembles(graph):
                    first[TREE] = "and its number"
                items = (found.item for found in state.index.everything)
                rest = {
                    i.name: i.op if isinstance(i, Node) else ""
                    for i in items
                    if kind == "name" or not isinstance(i, Node)
                }
                return first | rest | first
        return {}
