"""Commands that change a few things in a model."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

import click
import numpy as np

import textir
from textir.analysis.describe import describe_tensor
from textir.analysis.selection import Index
from textir.analysis.statistics import describe_weight, histogram
from textir.errors import Error, clip, quoted
from textir.ir.data import TensorData
from textir.ir.dtypes import STRING
from textir.passes.set_fields import HEADER_FIELDS, MODEL
from textir.passes.weight import add_weight, find_weight, is_new_name, is_shown_weight, zeros_of
from textir.repl.registry import NAME, SOURCE, TARGET, TEXT, Word, command
from textir.repl.script import lexemes, split, split_assignment, unquoted
from textir.repl.session import Session
from textir.sampling.array_files import read_array


@command("rename", "Change", "rename /encoder/* enc/*")
@click.argument("old", type=NAME, required=False)
@click.argument("new", type=TEXT, required=False)
@click.option("--regex", is_flag=True, help="OLD is a regular expression, and NEW may use \\1.")
@click.option("--short", is_flag=True, help="Name every inner value after its operator.")
def rename(session: Session, old: str | None, new: str | None, regex: bool, short: bool) -> None:
    """Rename values or nodes.

    Each * or ? of OLD fills the next one of NEW.
    """
    if short == (new is not None) or (short and old is not None):
        raise click.UsageError("give OLD and NEW, or --short alone")
    session.edit(lambda graph: textir.rename(graph, old, new, regex=regex, short=short))


@command("renumber", "Change", "renumber past_key_values.* present.*")
@click.argument("names", metavar="NAME...", type=NAME, nargs=-1, required=True)
def renumber(session: Session, names: tuple[str, ...]) -> None:
    """Number inputs and outputs from 0 on, without gaps."""
    session.edit(lambda graph: textir.renumber(graph, *names, report=session.remark))


def _setting(key: str, text: str) -> Any:
    from textir.grammar.reading.fragments import read_literal  # most commands need no lark

    is_text = key in (*HEADER_FIELDS, "name") or key.startswith("metadata.")
    if not text:
        return None
    if key == "type" or (is_text and key not in ("ir_version", "model_version")):
        return unquoted(text) if key != "type" or text[0] in "\"'" else text
    # A bare word can only be a string.
    bare = re.fullmatch(r"(?!(?i:inf|nan|infinity)$)[A-Za-z_][\w./-]*|'.*'", text)
    return unquoted(text) if bare else read_literal(text)


@command("set", "Change", "set layer.0/attention/self/Softmax axis=-1", raw=True)
@click.argument("text", metavar="NAME KEY=VALUE...", type=Word("setting", str))
def set_fields(session: Session, text: str) -> None:
    """Set attributes, a value's type, or the header.

    \b
    set NAME axis=1 pads=[1, 1]      attributes, in the text's own syntax
    set NAME axis=                   removes one
    set NAME type=float[N,3]         the type of an input, output or value
    set model producer_name="me"     a field of the header
    set model metadata.KEY="text"    metadata; a node takes it too
    """
    words: list[str] = []
    for word in split(text):
        follows_setting = len(words) > 1 or any(map(_is_assignment, words))
        if follows_setting and (word.startswith("=") or not _is_assignment(word)):
            words[-1] += word if word.startswith("=") or words[-1].endswith("=") else f" {word}"
        else:
            words.append(word)
    name = MODEL if words and _is_assignment(words[0]) else unquoted(words.pop(0)) if words else ""
    if not words:
        raise click.UsageError("give a NAME and at least one KEY=VALUE")
    fields = {key: _setting(key, value) for key, value in map(split_assignment, words)}
    session.edit(lambda graph: textir.set(graph, name, fields, report=session.remark), risky=True)


def _is_assignment(word: str) -> bool:
    return any(piece.text == "=" and not piece.depth for piece in lexemes(word))


@command("remove", "Change", "remove /head/Dropout")
@click.argument("names", metavar="NAME...", type=NAME, nargs=-1, required=True)
def remove(session: Session, names: tuple[str, ...]) -> None:
    """Take out a node or a layer and reconnect, or drop an output.

    The readers get the node's first input that is no constant, or what went into the layer, as in
    `remove layers.[4-11]`.
    """
    session.edit(lambda graph: textir.remove(graph, *names, report=session.remark), risky=True)


@command("expose", "Change", "expose layer.0/attention/self/Softmax")
@click.argument("names", metavar="NAME...", type=NAME, nargs=-1, required=True)
def expose(session: Session, names: tuple[str, ...]) -> None:
    """Make an inner value, or a layer's result, an output."""
    session.edit(lambda graph: textir.expose(graph, *names, report=session.remark), risky=True)


def _histogram_lines(data: TensorData, width: int) -> list[str]:
    bins = [] if data.elem_type == STRING else histogram(data, 12)
    most = max((count for _, count in bins), default=1)
    lines = []
    for edge, count in bins:
        full, part = divmod(max(count * 8 * width // most, bool(count)), 8)
        lines.append(f"{edge:>11.4g} {count:>13,} {'█' * full}{' ▏▎▍▌▋▊▉'[part]}".rstrip())
    return lines


def _is_no_full_name(index: Index, name: str) -> bool:
    """Zeros would wipe out a weight whose name merely ends so."""
    return not (index.named_in_full(name) or is_shown_weight(index, name))


@command("weight", "Change", "weight word_embeddings.weight --save table.npy")
@click.argument("name", type=NAME)
@click.option("--load", type=SOURCE, metavar="FILE", help="A .npy, .npz, .json or .pb file.")
@click.option("--save", type=TARGET, metavar="FILE", help="Write the values to a .npy file.")
@click.option("--zeros", type=Word("type", str), metavar="TYPE", help="Zeros, as of float[3,4].")
@click.option("--reshape", is_flag=True, help="Let the loaded values have another shape.")
def weight(
    session: Session,
    name: str,
    load: Path | None,
    save: Path | None,
    zeros: str | None,
    reshape: bool,
) -> None:
    """Show a weight's statistics, or load or save its values.

    With a new NAME, --load and --zeros make a weight.
    """
    if load and zeros:
        raise click.UsageError("give --load or --zeros, not both")
    values = read_array(load, name) if load else zeros_of(zeros) if zeros else None
    index = session.state.index
    is_new = _is_no_full_name if zeros else is_new_name
    if values is not None and save is None and is_new(index, name):
        session.edit(lambda graph: add_weight(graph, name, values, session.remark))
        return
    tensor, data = find_weight(session.state.index, name)
    if save is not None:
        if save.suffix.lower() != ".npy":
            raise Error(f"cannot write {save}: the name must end in .npy")
        array, content = data.array(), io.BytesIO()
        # The format knows no bfloat16 or the like; float32 holds all their values.
        portable = array.dtype if array.dtype.isbuiltin == 1 else np.float32
        np.save(content, array.astype(str if data.elem_type == STRING else portable, copy=False))
        session.write_file(save, content.getvalue(), f"saved {quoted(tensor.name)} to {save}")
    if values is not None:
        session.edit(
            lambda graph: textir.weight(
                graph, name, values, reshape=reshape, report=session.remark
            ),
            risky=reshape,
        )
    if values is None and save is None:
        session.console.say(f"{describe_tensor(data)} {clip(tensor.name)}", "bold")
        session.console.say("\n".join([describe_weight(data), *_histogram_lines(data, 48)]))


@command(
    "rewrite",
    "Change",
    "rewrite { t = Sigmoid (x)  y = Mul (x, t) } => { y = Swish (x) }",
    raw=True,
)
@click.argument("text", metavar="{ NODES } => { NODES }", type=Word("nodes", str))
def rewrite(session: Session, text: str) -> None:
    """Replace every match of a pattern of nodes.

    Names are variables, numbers match constants, and `where` adds conditions, as in a rule. An
    attribute that the pattern leaves out matches anything, and a new node of the same operator
    inherits it; @name carries one over. A match whose inner value is used elsewhere is skipped.
    """
    end = next((piece.start + 1 for piece in lexemes(text) if not piece.depth), 0)
    pattern, replacement = text[:end], re.fullmatch(r"\s*=>\s*(\{.*\})", text[end:], re.DOTALL)
    if not (pattern.startswith("{") and replacement):
        raise click.UsageError("expected { NODES } => { NODES }")
    session.edit(
        lambda graph: textir.rewrite(graph, pattern, replacement[1], report=session.remark),
        risky=True,
    )


@command("put", "Change", "y = Tanh (soft)", raw=True)
@click.argument("text", metavar="STATEMENT", type=Word("nodes", str))
def put(session: Session, text: str) -> None:
    """Add a statement, or replace the node that made its result.

    The word `put` can be left out. One that reads its own result, as in `y = Relu (y)`, goes after
    the old node, or after the input of that name. Expressions are those of the source text:

    \b
    logits = logits[:, -1:]
    p = Softmax (logits / 0.7)
    x = Transpose <perm = [0, 3, 1, 2]> (Cast <to = float> (x)) / 255
    y = Reshape (h, [batch, h.shape[1], -1]) @ fc.weight
    """
    session.edit(lambda graph: textir.put(graph, text), risky=True)
