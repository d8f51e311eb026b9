"""Commands that compare, run and check the open model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from textir.analysis.describe import describe_tensor
from textir.analysis.statistics import describe_weight
from textir.analysis.summary import end_names
from textir.equivalence.verifying import verify_comparison
from textir.errors import clip, printable
from textir.ir.data import TensorData
from textir.ir.dtypes import Array
from textir.ir.graph import Graph
from textir.matching.compare import compare
from textir.numbered import families, folded
from textir.proving.wording import proof_lines
from textir.repl.edit_diff import whole_diff
from textir.repl.registry import SOURCE, TARGET, TEXT, command
from textir.repl.script import as_word, unquoted
from textir.repl.session import Session, State
from textir.repl.shared_options import INPUTS_HELP, TextForm, form_option, shape_option
from textir.review.report import Report
from textir.sampling import running
from textir.sampling.arrays import Tolerance
from textir.sampling.given import Given, describe_feed, read_given

inputs_option = click.option("--inputs", type=SOURCE, metavar="FILE", help=INPUTS_HELP)
settings_argument = click.argument("settings", type=TEXT, nargs=-1, metavar="[NAME=VALUE]...")


def given_to(
    graph: Graph, settings: Iterable[str], inputs: Path | None, shapes: Iterable[str]
) -> Given:
    """Read what a command's words give. A script's files are looked for beside it first."""
    context = click.get_current_context()
    within = context if isinstance(context.obj, Session) else None
    return read_given(
        graph,
        inputs,
        settings,
        map(unquoted, shapes),
        lambda name: SOURCE.convert(as_word(name), None, within),
    )


def _baseline(session: Session, file: Path | None) -> Graph:
    return session.read(file) if file else session.opened.graph


@command("diff", "Judge", "diff old.onnx --names")
@click.argument("file", type=SOURCE, required=False)
@click.option("--full", is_flag=True, help="Page through every changed line.")
@click.option("--names", is_flag=True, help="List what was renamed.")
@form_option
def diff(
    session: Session, file: Path | None, full: bool, names: bool, form: TextForm | None
) -> None:
    """Show what has changed since the model was opened, or from FILE.

    The lines are of the source text, but with --full of the exact flat one, unless you choose.
    """
    screen = session.console.screen
    if not full:
        layered = {"layered": True, "flat": False}.get(form or "")
        report = Report(
            compare(_baseline(session, file), session.graph), names=names, layered=layered
        )
        session.console.page(report.text(screen))
        return
    old = State(session.read(file)) if file else session.opened
    session.console.say(old.outline.summary(session.state.outline), "bold")
    session.console.page(
        whole_diff(old, session.state, form or "flat", replace(screen, width=None))
    )


@command("verify", "Judge", "verify sr=16000 batch=4")
@click.argument("file", type=SOURCE, required=False)
@settings_argument
@inputs_option
@shape_option
@click.option("--rtol", type=float, metavar="R", help="The relative tolerance.")
@click.option("--atol", type=float, metavar="A", help="The absolute tolerance.")
@click.option("--full", is_flag=True, help="List every trial and piece; rank quantised layers.")
def verify(
    session: Session, file: Path | None, settings: tuple[str, ...], full: bool, **options: Any
) -> None:
    """Check that it computes what it did when opened, or what FILE does.

    NAME=VALUE gives an input or the size of a dim.
    """
    tolerance = Tolerance(options.pop("rtol"), options.pop("atol"))
    if file and "=" in str(file) and not (file.exists() or file.suffix.startswith(".onnx")):
        file, settings = None, (str(file), *settings)
    baseline = _baseline(session, file)
    given = given_to(baseline, settings, **options)
    verdict = verify_comparison(compare(baseline, session.graph), given, tolerance, ranked=full)
    session.found_problems |= not verdict
    session.unverified |= not verdict
    headline, *assumed = proof_lines(verdict.proof)
    lines = [f"proof: {headline}", *assumed, *verdict.lines(full)]
    styled = [(line, line[0] if line[0] in "-+" else "") for line in lines]
    if verdict.ranking:  # or its best rows would scroll away
        session.console.page([session.console.screen.paint(*each) for each in styled])
        return
    for line, style in styled:
        session.console.say(line, style)


def _describe_output(name: str, value: Any) -> list[str]:
    if not isinstance(value, np.ndarray):
        return [f"{clip(name)}: {clip(' '.join(repr(value).split()), 200)}"]
    data = TensorData.from_array(value)
    first = ", ".join(
        f"{v:.6g}" if isinstance(v, float) else clip(repr(v), 30)
        for v in value.reshape(-1)[:8].tolist()
    )
    lines = [f"{describe_tensor(data)} {clip(name)} = {{{first}{', …' * (value.size > 8)}}}"]
    return lines + [f"  {describe_weight(data)}"] * (value.size > 8)


def _kind_of_output(value: Any) -> Hashable:
    """Small outputs show their values, and a NaN must not get lost among others."""
    if not isinstance(value, np.ndarray) or value.size <= 8 or value.dtype.kind not in "fiub":
        return id(value)
    return value.dtype, value.shape, bool(np.isfinite(value).all()), bool(value.any())


def _describe_family(spelling: str, values: list[Array]) -> list[str]:
    one, together = TensorData.from_array(values[0]), TensorData.from_array(np.stack(values))
    title = f"{describe_tensor(one)} {clip(spelling)} ({len(values):,})"
    return [title, f"  together {describe_weight(together)}"]


@command("run", "Judge", "run sr=16000 --save out.npz")
@settings_argument
@inputs_option
@shape_option
@click.option("--save", type=TARGET, metavar="Y.npz", help="Keep the outputs in a file.")
def run(session: Session, save: Path | None, **options: Any) -> None:
    """Run the model and show its outputs.

    NAME=VALUE gives an input or the size of a dim. The rest is made up from a fixed seed.
    """
    given = given_to(session.graph, **options)
    feed, outputs = running.run_once(session.graph, given)
    session.console.say(f"on {describe_feed(feed)}", "dim")
    for spelling, names in families(outputs, lambda name: _kind_of_output(outputs[name])):
        values = [outputs[name] for name in names]
        lines = (
            _describe_family(spelling, values)
            if names[1:]
            else _describe_output(spelling, values[0])
        )
        session.console.say("\n".join(lines))
    if save:
        session.write_file(save, running.as_npz(outputs), f"saved the outputs to {save}")


@command("check", "Judge", "check")
def check(session: Session) -> None:
    """List the model's problems."""
    problems, screen = session.state.problems, session.console.screen
    session.found_problems |= any(problem.severity == "error" for problem in problems)
    lines = [
        f"{screen.paint(f'{p.severity}:', p.severity)} {printable(p.description)}" for p in problems
    ]
    session.console.page(folded(lines, end_names(session.graph)) or ["no problems"])
