"""Commands that compare, run and check the open model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from textir.analysis.describe import describe_tensor
from textir.analysis.feeds import Feed, read_feed
from textir.analysis.statistics import describe_weight
from textir.diff.compare import compare
from textir.diff.report import Report
from textir.diff.sample import full_diff
from textir.errors import clip, printable
from textir.ir.data import TensorData
from textir.ir.graph import Graph
from textir.repl.registry import SOURCE, command
from textir.repl.session import Session, State
from textir.verify import running

inputs_option = click.option("--inputs", type=SOURCE, metavar="X.npz", help="Run on these inputs.")


def _baseline(session: Session, file: Path | None) -> Graph:
    return session.read(file) if file else session.opened.graph


def _given(inputs: Path | None, graph: Graph) -> Feed:
    return read_feed(inputs, graph) if inputs else {}


@command("diff", "Look", "diff old.onnx --names")
@click.argument("file", type=SOURCE, required=False)
@click.option("--full", is_flag=True, help="Page through every changed line of the exact text.")
@click.option("--names", is_flag=True, help="List what was renamed.")
def diff(session: Session, file: Path | None, full: bool, names: bool) -> None:
    """Show what has changed since the model was opened, or from FILE."""
    screen = session.console.screen
    if not full:
        report = Report(compare(_baseline(session, file), session.graph), names=names)
        session.console.page(report.text(screen))
        return
    old = State(session.read(file)) if file else session.opened
    session.console.say(old.outline.summary(session.state.outline), "bold")
    session.console.page(full_diff(old.lines, session.state.lines, replace(screen, width=None)))


@command("verify", "Look", "verify --inputs sample.npz")
@click.argument("file", type=SOURCE, required=False)
@inputs_option
def verify(session: Session, file: Path | None, inputs: Path | None) -> None:
    """Check that it still computes what it did when opened, or what FILE does."""
    baseline = _baseline(session, file)
    verdict = running.verify(compare(baseline, session.graph), _given(inputs, baseline))
    session.found_problems |= not verdict.matches
    session.console.say("\n".join(verdict.lines()))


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


@command("run", "Look", "run --inputs sample.npz")
@inputs_option
def run(session: Session, inputs: Path | None) -> None:
    """Run the model and show its outputs.

    Inputs that are not given are made up from a fixed seed.
    """
    feed, outputs = running.run_once(session.graph, _given(inputs, session.graph))
    session.console.say(f"on {running.describe_feed(feed)}", "dim")
    for name, value in outputs.items():
        session.console.say("\n".join(_describe_output(name, value)))


@command("check", "Look", "check")
def check(session: Session) -> None:
    """List the model's problems."""
    problems, screen = session.state.problems, session.console.screen
    session.found_problems |= any(problem.severity == "error" for problem in problems)
    lines = [
        f"{screen.paint(f'{p.severity}:', p.severity)} {printable(p.description)}" for p in problems
    ]
    session.console.page(lines or ["no problems"])
