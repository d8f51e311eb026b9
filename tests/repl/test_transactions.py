"""Edits in place, with what is kept between them, against copying, editing and starting afresh."""

import contextlib
import gc
import inspect
import io
import pickle
import random
import signal
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import textir
from tests.random_graphs import random_text
from tests.support import model, shell, wire, write
from textir.analysis.selection import Index
from textir.analysis.sizes.facts import inferred_types
from textir.analysis.summary import ModelSummary
from textir.checking.model import all_problems
from textir.grammar.display.line_diff import split_lines
from textir.grammar.display.sample import sampled_diff
from textir.grammar.text import print_lines
from textir.grammar.writing.printer import Printer
from textir.ir.transaction import Transaction, transaction
from textir.repl import workspace
from textir.repl.console import Console
from textir.repl.pairing import align_edit
from textir.repl.runner import run_commands
from textir.repl.session import Session


def random_edit(chance, graph):
    """Return an edit that finds what it changes by name or position, so that it suits a copy too."""
    pick, place = chance.choice, chance.randrange(len(graph.nodes))
    a, b = (pick(sorted(graph.tensors())) for _ in range(2))
    made = next((t.name for t in graph.nodes[place].outputs if t.name), "y")
    read = next((t.name for t in graph.nodes[place].inputs if t.name), "x")
    new, op = f"n{chance.randrange(10**6)}", pick(["Tanh", "Abs", "Shape", "Not", "Transpose"])
    alpha, spelled = chance.random(), pick(["float[N,4]", "float[2,4]", "int64[4]", None])
    domain = pick([None, "lib", "other"])

    def by_hand(g):
        node = g.nodes[place]
        for value in node.attrs.values():
            if isinstance(value, list):
                value.reverse()
        node.name = new
        textir.Node("Neg", inputs=node.outputs[:1], attrs=node.attrs)  # never added

    def in_place(g):
        g.inputs[0].shape[0] = new
        for constant in g.initializers:
            constant.values[...] = alpha * 3

    def back_and_forth(g):
        textir.rename(g, a, new)
        textir.put(g, f'{new}_ = Abs ("{new}")')
        with contextlib.suppress(textir.Error):
            textir.put(g, f'"{made}" = {op} ("{read}")  p = Abs (nowhere)')
        textir.rename(g, new, a)

    def spliced(g):
        source = g.nodes[place].outputs[0]
        output = textir.Variable(new, source.dtype, source.shape)
        g.nodes.insert(place + 1, textir.Node("Abs", new, None, [source], [output], domain))

    small = [
        lambda g: textir.rename(g, a, new),
        lambda g: textir.put(g, f'"{made}" = LeakyRelu <alpha = {alpha}> ("{read}")'),
        lambda g: textir.put(g, f'"{made}" = Abs ("{made}")'),
        lambda g: textir.put(g, f'[{new}] {new} = Abs ("{a}")'),
        lambda g: textir.set(g, made, doc_string=new),
        lambda g: textir.set(g, made, alpha=alpha),
        by_hand,
        spliced,
        back_and_forth,
    ]
    risky = [
        lambda g: textir.rename(g, a, b),
        lambda g: textir.put(g, f'"{made}" = {op} ("{a}")'),
        lambda g: textir.put(g, f'"{made}" = {op} ("{read}")'),
        lambda g: textir.set(g, a, type=spelled),
        lambda g: textir.remove(g, made),
        lambda g: textir.weight(g, "w", np.full(3 + (alpha > 0.5), alpha, "f"), reshape=True),
        lambda g: setattr(g.nodes[place].outputs[0], "name", b),
        lambda g: setattr(g.nodes[place], "name", g.nodes[0].name),
        lambda g: g.nodes.append(g.nodes.pop(place)),
        lambda g: g.nodes.pop(place),
        in_place,
    ]
    large = [
        *(textir.cleanup, textir.infer, textir.infer, textir.toposort, textir.strip),
        *(textir.inline, textir.fold, textir.simplify),
        lambda g: textir.prefix(g, "p_", keep_io=True),
        lambda g: textir.expose(g, a),
        lambda g: textir.opset(g, 19),
        lambda g: textir.set(g, "model", doc_string=new),
        lambda g: textir.rewrite(g, "b = Abs (a)", "c = Neg (a) b = Neg (c)"),
    ]
    return pick(chance.choices([small, risky, large], [7, 2, 1])[0])


def saved_somehow(seed):
    text = random_text(seed, 10)
    if seed % 4 == 0:
        return write("m.onnx", text)
    if seed % 4 == 1:
        textir.save(textir.import_onnx(textir.export_onnx(model(text).copy())), "m.onnxtxt")
        return Path("m.onnxtxt")
    if seed % 4 == 2:
        lines = [f"{s}  # {i}\n  # above" if i % 3 else s for i, s in enumerate(text.split("\n"))]
        text = "#: textir 1\n" + "\n".join(lines)
    return write("m.onnxtxt", text.replace("\n", "\r\n") if seed % 8 > 3 else text)


def said(action):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        action()
    return out.getvalue().splitlines()


def described(problems):
    return sorted((p.rule, p.operator, getattr(p.subject, "label", "")) for p in problems)


def assert_kept_is_fresh(session, expected):
    state = session.state
    assert wire(state.graph) == wire(expected)
    assert state.lines == split_lines(textir.to_text(expected))
    ours, theirs = vars(state.outline), vars(ModelSummary(expected))
    assert ours == theirs
    assert list(ours["operators"]) == list(theirs["operators"])
    if state.known_problems is not None:
        assert described(state.known_problems) == described(all_problems(expected))
    types = [
        {(t.name, k) for t, k in found.items() if t.writers}
        for found in (state.types, inferred_types(expected))
    ]
    assert types[0] >= types[1]
    fresh = Index(state.graph)
    for name in {found.item.name for found in fresh.everything} | set(state.index._by_name):
        assert {f.item for f in state.index.ending_in(name)} == {
            f.item for f in fresh.ending_in(name)
        }
    for tensor in state.graph.tensors().values():
        assert sum(tensor.readers.values()) >= sum(
            t is tensor for n in state.graph.nodes for t in n.inputs
        )
        assert all(any(t is tensor for t in reader.inputs) for reader in tensor.readers)


@pytest.mark.parametrize("seed", range(24))
def test_random_edits_failures_undos_and_redos(seed, monkeypatch):
    if seed % 4 == 3:  # every edit counts as sweeping, and keeps a rough record
        monkeypatch.setattr(Transaction, "objects_set", lambda self: sys.maxsize)
    if is_flat := seed % 8 < 4:
        monkeypatch.setattr("textir.repl.edit_diff._MOST_NODES", -1)
    else:
        monkeypatch.setattr("textir.repl.edit_diff._MOST_BY_HAND", -1)
    chance, session = random.Random(seed), Session(Console(), batch=True)
    path = saved_somehow(seed)
    session.open(path)
    versions, undone = [textir.load(path)], []
    for _ in range(30):
        roll, old = chance.random(), versions[-1]
        if roll < 0.2 and len(versions) > 1:
            undone.append(versions.pop())
            shown = said(session.undo)[2:]
        elif roll < 0.35 and undone:
            versions.append(undone.pop())
            shown = said(session.redo)[2:]
        elif old.nodes:
            change, copy, shown = random_edit(chance, old), old.copy(), None
            failure = chance.choice([None] * 8 + [textir.Error, KeyboardInterrupt])

            def attempt(graph, change=change, failure=failure):
                change(graph)
                if failure:
                    raise failure

            try:
                attempt(copy)
                changed = textir.to_text(copy) != textir.to_text(old)
            except (textir.Error, KeyboardInterrupt, IndexError, TypeError) as error:
                with pytest.raises(type(error)):
                    session.edit(attempt, risky=True)
            else:
                shown = said(lambda a=attempt: session.edit(a, risky=chance.random() < 0.8))[1:]
                if changed:
                    versions, undone = [*versions, copy.copy()], []
        assert len(session.states) == len(versions)
        assert_kept_is_fresh(session, versions[-1])
        if shown is not None:
            texts = print_lines(old), print_lines(versions[-1])
            flat = list(sampled_diff(*texts, session.console.screen, align_edit(*texts)))
            assert shown == flat if is_flat else bool(shown) == bool(flat)
    earlier = chance.randrange(len(versions))
    assert wire(session.states[earlier].graph) == wire(versions[earlier])
    assert wire(session.graph) == wire(versions[-1])


def chain(length):
    nodes = (f"[n{i}] v{i + 1} = Elu <alpha = 1.0> (v{i})" for i in range(length))
    graph = model(f"g (float[N] v0) => (float[N] v{length}) {{ {' '.join(nodes)} }}")
    return textir.import_onnx(textir.export_onnx(textir.infer(graph)))


ONE_NODE_EDITS = (
    "set n50 alpha=2.0; rename v70 seventy; v90 = Tanh (v89); v9 = Abs (v9); undo; redo"
)


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt", "commented.onnxtxt"])
def test_a_one_node_edit_prints_checks_and_keeps_only_what_it_changes(name):
    textir.save(chain(2000), name)
    if "commented" in name:
        Path(name).write_text(textir.to_text(chain(2000)).replace("  [n3]", "  # mine\n  [n3]"))
    session = Session(Console(), batch=True)
    said(lambda: run_commands(session, f"open {name}; set n1 alpha=3.0; v3 = Tanh (v2)"))
    with (
        mock.patch.object(Printer, "node", autospec=True, side_effect=Printer.node) as printed,
        mock.patch.object(workspace, "all_problems") as checked,
    ):
        shown = said(lambda: run_commands(session, ONE_NODE_EDITS))
    assert printed.call_count < 20
    assert not checked.called
    assert "+   [n70] v71 = Elu <alpha = 1.0> (seventy)" in shown
    tracemalloc.start()
    said(lambda: run_commands(session, "set n500 alpha=2.0; v900 = Tanh (v899)"))
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 100_000


def test_a_new_problem_downstream_is_found_when_the_edit_itself_first_asks_for_types(capsys):
    write(
        "m.onnx",
        """g (float[2,3] x, float[3,4] w, float[4] b) => (float[2,4] y) <float[2,4] a>
        { a = MatMul (x, w) y = Add (a, b) }""",
    )
    script = "open m.onnx; check; set model model_version=2; undo; a = Abs (x)"
    run_commands(Session(Console(), batch=True), script)
    assert "new problem: node 'y' (Add)" in capsys.readouterr().err


def test_a_computed_value_does_not_hide_what_onnx_has_against_its_shape(capsys):
    nodes = "k = Constant <value = int64[2] {2, -1}> () y = Reshape (x, k)"
    write("m.onnx", f"g (float[N,4] x) => (float[2,?] y) {{ {nodes} }}")
    run_commands(Session(Console(), batch=True), "open m.onnx; check; k = Flatten (k)")
    assert "new problem: onnx.checker: shape input must be 1D" in capsys.readouterr().err


def test_problems_are_listed_in_running_order_whichever_edit_came_first():
    nodes = "a = Relu (x) b = Relu (x) y = Add (a, b)"
    write("m.onnx", f"g (float[2] x, float[3] z) => (float[2] y) {{ {nodes} }}")
    session = Session(Console(), batch=True)
    said(lambda: run_commands(session, "open m.onnx; b = Add (x, z); a = Mul (x, z)"))
    assert [problem.operator for problem in session.state.problems] == ["Mul", "Add"]


def test_ctrl_c_at_any_point_leaves_one_version_or_the_other():
    write("m.onnx", "g (float[2] x) => (float[2] y) { a = Relu (x) y = Neg (a) }")
    session = Session(Console(), batch=True)
    said(lambda: run_commands(session, "open m.onnx; rename a b"))
    before, stops = wire(session.graph), 0
    for limit in range(1, 10**5, 23):
        calls = iter(range(limit))

        def tracer(frame, event, argument, calls=calls):
            # As a signal would: not while it is held back, and not inside another library.
            ours = frame.f_globals["__name__"].startswith("textir")
            ours &= not frame.f_code.co_flags & inspect.CO_GENERATOR  # it may be being collected
            if ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                if next(calls, None) is None:
                    raise KeyboardInterrupt

        sys.settrace(tracer)
        try:
            said(lambda: session.edit(lambda g: textir.put(g, "b = Tanh (b)"), risky=True))
        except KeyboardInterrupt:
            stops += 1
        else:
            break
        finally:
            sys.settrace(None)
        if len(session.states) > 2:
            said(session.undo)
        assert wire(session.graph) == before
        assert session.state.lines == print_lines(session.graph)
    assert stops > 20
    assert [node.op for node in session.graph.nodes] == ["Relu", "Tanh", "Neg"]


def test_a_script_is_rolled_back_whatever_it_changed_in_place():
    graph = model(random_text(3))
    graph.tensors()["x"].outputs = graph.tensors()["x"].outputs[:]
    weight = next(iter(graph.initializers))
    values, before = weight.values, wire(graph)
    with pytest.raises(ZeroDivisionError), transaction():
        weight.values[0] = 9
        graph.header.doc_string, graph.import_domains[0].version = "new", 12
        graph.inputs[0].shape.append(1)
        graph.outputs.pop()
        graph.functions[0].nodes[2].attrs["value_float"].name = "other"
        graph.functions[0].attrs["more"] = 1
        graph.functions.clear()
        graph.nodes.sort(key=lambda node: node.op)
        graph.nodes[-1].outputs[0].to_constant(np.zeros(1, "f"))
        del graph.nodes[::2]
        raise ZeroDivisionError
    assert wire(graph) == before
    assert weight.values is values


def test_a_node_knows_its_graph():
    graph = model("g (float x) => (float y) { a = Relu (x) y = Neg (a) }")
    node = graph.nodes[0]
    twin = pickle.loads(pickle.dumps(graph))
    assert (node.graph is graph, twin.nodes[0].graph is twin) == (True, True)
    other = textir.Graph([node])
    assert node.graph is other
    other.nodes.clear()
    assert node.graph is graph
    graph.nodes.remove(node)
    assert node.graph is None


def test_an_edit_sees_the_model_before_it_as_the_sessions():
    write("m.onnx", "g (float x) => (float y) { a = Relu (x) y = Neg (a) }")
    session, seen = Session(Console(), batch=True), []
    said(lambda: run_commands(session, "open m.onnx; rename a b"))

    def change(graph):
        textir.rename(graph, "b", "c")
        seen.extend(
            g.nodes[0].outputs[0].name for g in (session.opened.graph, session.graph, graph)
        )

    said(lambda: session.edit(change))
    assert seen == ["a", "b", "c"]


def test_rules_outlive_the_undoing_of_the_edit_that_first_read_them():
    Path("m.onnxtxt").write_text(
        '<ir_version: 8, opset_import: ["" : 24]>'
        " g (float[4] x) => (float[4] y) { s = Sigmoid (x) y = Mul (s, x) }"
    )
    shell("textir apply m.onnxtxt -c 'fuse; undo; fuse' -o out.onnx")
    assert [node.op for node in textir.load("out.onnx").nodes] == ["Swish"]
