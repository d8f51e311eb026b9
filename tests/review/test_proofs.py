"""What a report says of the proof."""

import json

import numpy as np
import pytest

import textir
from tests.review.bulk import blocks, listed, report
from tests.review.test_weights import tuned
from tests.support import cli, model, write
from textir.proving import prove as proving

STEP = "a{i} = Sum (y{h}, k)  y{i} = Elu <alpha = {i}.5> (a{i})"


def chain(step=STEP, count=4, **odd):
    """`odd` has other steps, by their results."""
    steps = (odd.get(f"y{i}", step).format(i=i, h=i - 1) for i in range(1, count + 1))
    return f"g (float[N] y0) => (float[N] y{count}) <float k = {{2}}> {{ {' '.join(steps)} }}"


ADDED = STEP.replace("Sum (y{h}, k)", "Add (k, y{h})")
WRONG = ADDED.replace("Add", "Sub")


@pytest.mark.parametrize("form", ["text", "markdown", "html", "github"])
def test_every_format_says_it_and_the_exit_code_stays(form):
    write("a.onnx", chain()), write("b.onnx", chain(ADDED))
    shown = cli("diff", "a.onnx", "b.onnx", "--format", form, "--fail-on", "computation", status=1)
    assert "4 changes, proved equivalent" in shown.out
    assert "but for" not in shown.out


def test_a_place_leads_the_list_even_before_the_ends():
    new = textir.rename(model(chain(ADDED, y3=WRONG)), "y0", "x")
    lines = report(model(chain()), new)
    assert lines[1].startswith("computation: 4 changes, proved equivalent but for 1 place: a3")
    assert "Sum → Sub" in listed(lines)[0]
    found = report(model(chain()), new, format="github")
    titles = {line.split("title=")[1].split("::")[0] for line in found if "Sum → Sub" in line}
    assert titles == {"Not proved equivalent"}


def test_a_place_within_a_function_leads_too():
    old, new = blocks(), textir.fuse(blocks())
    [node for node in new.nodes if node.op == "Gemm"][4].attrs["alpha"] = -1.0
    lines = report(textir.outline(old), textir.outline(new))
    assert "but for 1 place" in lines[1]
    assert listed(lines)[0].startswith("~ blocks.2")


def test_json_and_python_have_the_proof():
    found = textir.diff(model(chain()), model(chain(ADDED, y3=WRONG)))
    assert isinstance(found.proof, textir.Proof)
    assert not found.proof
    assert [place.where for place in found.proof.unproved] == ["a3"]
    data = found.json()["proof"]
    assert (data["proved"], data["but_for_precision"], data["assumes"]) == (False, False, [])
    assert data["unproved"][0].keys() >= {"layer", "where"}
    assert textir.verify(model(chain()), model(chain(ADDED))).proof.proved


def test_real_changes_alone_never_read_as_approval():
    for old, new in ((blocks(), tuned()), (model(chain()), model(chain(y3=WRONG)))):
        assert "equivalent" not in "\n".join(report(old, new))
        assert json.loads(report(old, new, format="json")[0])["proof"]["unproved"]
    line = report(blocks(), textir.fuse(tuned()))[1]
    assert ", not proved equivalent in " in line


def test_precision_is_set_aside():
    new = textir.precision(blocks(), "float16")
    assert report(blocks(), new)[1].endswith("changes, the same but for precision")


def test_an_assumption_is_printed():
    head = "g (float[N,4] x) => (float[N,4] y) <float zero = {0}>"
    guarded = "{ p = Softmax (x)  n = IsNaN (p)  y = Where (n, zero, p) }"
    lines = report(model(f"{head} {guarded}"), model(f"{head} {{ y = Softmax (x) }}"))
    assert lines[1].endswith("proved equivalent")
    assert lines[4].startswith("assuming:    no row of attention is wholly masked")


def test_a_long_list_of_cleared_changes_is_cut():
    old, new = (
        model(chain(f"a{{i}} = {op}  y{{i}} = Tanh (a{{i}})", 30))
        for op in ("Sum (y{h}, k)", "Add (y{h}, k)")
    )
    for graph in (old, new):
        for number, node in enumerate(node for node in graph.nodes if node.op != "Tanh"):
            node.inputs[1] = textir.Constant(f"k{number}", np.float32(number + 1)[...])
    next(node for node in new.nodes if node.op == "Add").op = "Sum"
    for number, node in enumerate(node for node in new.nodes if node.op == "Add"):
        node.op, node.inputs[1] = "Sub", textir.Constant(f"m{number}", -node.inputs[1].values)
    lines = report(old, new)
    assert lines[1] == "computation: 29 changes, proved equivalent"
    assert len(listed(lines)) < 12
    assert len(listed(report(old, new, full=True))) >= 29


def test_it_is_tried_once_and_only_if_something_could_matter(monkeypatch):
    calls, prove = [], proving.prove
    monkeypatch.setattr(proving, "prove", lambda *given: calls.append(1) or prove(*given))
    old = model(chain())
    assert textir.diff(old, textir.prefix(old.copy(), "p_", keep_io=True)).proof
    assert not calls
    found = textir.diff(old, model(chain(ADDED)), run=True)
    assert "proved equivalent" in repr(found)
    assert found.proof == found.verdict.proof
    assert calls == [1]


def test_an_attempt_that_is_given_up_says_why(monkeypatch):
    prove = proving.prove
    monkeypatch.setattr(proving, "prove", lambda aligned, _: prove(aligned, -1))
    lines = report(model(chain()), model(chain(ADDED)))
    assert "equivalent" not in lines[1]
    assert lines[4].startswith("no proof:    it would take more than")


def cleared(old, new):
    """Return the annotations that call a change equivalent."""
    return [
        line for line in report(model(old), model(new), format="github") if "but equivalent" in line
    ]


def test_a_proof_says_nothing_of_an_output_that_one_model_lacks():
    old = "g (float[N] x) => (float[N] y) { y = Relu (x) }"
    new = "g (float[N] x) => (float[N] y, float[N] z) { y = Relu (x)  z = Neg (x) }"
    assert report(model(old), model(new))[1].endswith("proved equivalent in the old outputs")
    assert "proved" not in report(model(new), model(old))[1]
    assert cleared(old, new) == cleared(new, old) == []


def test_a_change_that_shows_only_further_down_is_not_cleared():
    turn = "Transpose <perm = [1, 0, 2]>"
    old = f"g (float[2,4,4] x) => (float[?,?,?] y) {{ a = Relu (x) c = Tanh (a) d = {turn} (c) y = Sin (d) }}"
    new = old.replace("c = Tanh (a)", f"b = {turn} (a) c = Tanh (b)")
    assert "proved" not in report(model(old), model(new))[1]
    assert not cleared(old, new)


def test_a_repeated_change_is_not_cleared_if_one_of_them_is_real():
    step = "a{i} = Abs (y{h})  b{i} = Relu (a{i})  y{i} = Elu <alpha = {i}.5> (b{i})"
    real = step.replace("Abs", "Sin")
    old, new = (
        chain(each, y1=first)
        for each, first in (
            (step, real),
            (s.replace("b{i} = Relu (a{i})", "").replace("(b", "(a") for s in (step, real)),
        )
    )
    assert "but for 1 place" in report(model(old), model(new))[1]
    assert not cleared(old, new)


def test_the_page_marks_the_place_and_no_change_that_is_cleared():
    new = chain(
        ADDED,
        8,
        y3=WRONG,
        y5=ADDED.replace("Add (k, y{h})", "Sum (k, y{h}, k)  b = Sub (a5, k)").replace(
            "(a{i})", "(b)"
        ),
    )
    page = "\n".join(report(model(chain(count=8)), model(new), format="html"))
    assert page.count('class="entry odd"') == 1
