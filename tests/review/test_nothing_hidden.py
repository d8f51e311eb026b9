"""Changes are grouped only when they are the same, and the odd one out comes first."""

import json
import random
import re

import pytest

import textir
from tests.review.bulk import EDITS, REWRITES, blocks, listed, report
from tests.review.test_diff import disguise
from tests.support import model
from textir.grammar.display.marked_line import MarkedLine
from textir.ir.names import all_values
from textir.ir.walk import roots
from textir.matching.compare import compare
from textir.passes.prefix import rename_functions


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("named", [True, False], ids=["layers", "bare"])
def test_an_edit_planted_amid_a_bulk_rewrite_comes_first(rewrite, named):
    old = blocks(named=named)
    new = REWRITES[rewrite](old.copy())
    clean = report(old, new)
    for seed in range(6):
        generator, planted = random.Random(f"{rewrite}{named}{seed}"), new.copy()
        block = generator.choice([1, 2, 3])
        own = rf"^(?!x).*_{block}(\D|$)|^x{block + 1}$"
        nodes = [
            n for n in planted.nodes if n.op != "Constant" and re.search(own, n.outputs[0].name)
        ]
        while not generator.choice(EDITS)(planted, generator.choice(nodes), generator):
            pass
        lines = report(old, planted)
        assert lines != clean, seed
        place = rf"blocks?\.{block}\b|_{block}(\D|$)|\bx{block + 1}\b"
        assert re.search(place, listed(lines)[0]), (seed, lines)


def chain(
    step, odd=None, count=5, weights="float[2,2] w = {1,2,3,4}, float[2] b = {1,1}", first=""
):
    """`step` makes y{i} of y{h}. `odd` takes its place in the fourth."""
    lines = [
        ((i == 4 and odd) or step).replace("{i}", str(i)).replace("{h}", str(i - 1))
        for i in range(1, count + 1)
    ]
    signature = f"g (float[1,2] y0, bool c) => (float[1,2] y{count})"
    return model(f"{signature} <{weights}> {{ {first} {' '.join(lines)} }}")


LINEAR = "t{i} = MatMul (y{h}, w) a{i} = Add (t{i}, b) y{i} = Tanh (a{i})"
GEMM = "a{i} = Gemm (y{h}, w, b) y{i} = Tanh (a{i})"
BRANCH = "a{i} = If (c) <then_branch = t () => (p{i}) { p{i} = Elu <alpha = 1.5> (y{h}) }, else_branch = e () => (q{i}) { q{i} = Neg (y{h}) }> y{i} = Tanh (a{i})"
SCALED = "k{i} = Constant <value = float {0.5}> () a{i} = Mul (y{h}, k{i}) y{i} = Tanh (a{i})"


def test_equal_replacements_take_one_line():
    assert listed(report(chain(LINEAR), chain(GEMM))) == [
        "~ a1, a2, a3, a4 and 1 more: 5× MatMul, Add → Gemm"
    ]


@pytest.mark.parametrize(
    ("step", "before", "after", "said"),
    [
        (GEMM, "Gemm", "Gemm <alpha = -1.0>", "with alpha = -1.0"),
        (GEMM, "(y{h}, w, b)", "(y2, w, b)", "where Gemm reads (y2, w, b)"),
        (GEMM, "(y{h}, w, b)", "(w, y{h}, b)", "where Gemm reads (w, y3, b)"),
        (GEMM, "(y{h}, w, b)", "(y{h}, w)", "where Gemm reads (y3, w)"),
        (SCALED, "0.5", "0.25", "with {0.25}"),
        (BRANCH, "1.5", "2.5", "with alpha = 2.5"),
        (BRANCH, "Neg (y{h})", "Neg (y1)", "where Neg reads (y1)"),
    ],
)
def test_the_odd_replacement_is_apart_and_first(step, before, after, said):
    old, new = chain(LINEAR), chain(step, step.replace(before, after))
    first, second = listed(report(old, new))
    assert first.startswith("~ a4: ")
    assert f"{said}, unlike 4 others" in first
    assert second.startswith("~ a1, a2, a3, a5: 4× ")
    changes = json.loads(report(old, new, format="json")[0])["changes"]
    assert changes[0]["where"] == "a4"
    assert [change["group"] for change in changes] == [0, 1, 1, 1, 1]


def test_a_lost_constant_that_was_odd():
    old = chain(SCALED, SCALED.replace("0.5", "0.25"))
    first, _ = listed(report(old, chain("a{i} = Abs (y{h}) y{i} = Tanh (a{i})")))
    assert first == "~ a4: Mul → Abs, which had {0.25}, unlike 4 others"


def test_a_stretch_with_no_node_in_common_falls_into_its_repeats():
    old = chain("t{i} = MatMul (y{h}, w) y{i} = Add (t{i}, b)")
    new = chain("y{i} = Gemm (y{h}, w, b)", "y{i} = Gemm <beta = 2.0> (y{h}, w, b)")
    assert listed(report(old, new)) == [
        "~ y4: MatMul, Add → Gemm with beta = 2.0, unlike 4 others",
        "~ y1, y2, y3, y5: 4× MatMul, Add → Gemm",
    ]


def test_merged_duplicates_do_not_hide_a_rerouted_reader():
    old = chain("m{i} = Abs (y0) t{i} = Tanh (y{h}) y{i} = Add (t{i}, m{i})")
    step = "t{i} = Tanh (y{h}) y{i} = Add (t{i}, m)"
    (line,) = listed(report(old, chain(step, first="m = Abs (y0)")))
    assert line.endswith("4× Abs, a duplicate")
    new = chain(step, step.replace(", m)", ", y1)"), first="m = Abs (y0)")
    assert listed(report(old, new))[0] == "~ y4: Add input 2: m4 → y1"


def test_the_same_rerouting_is_one_line_and_another_is_not():
    step = "t{i} = Tanh (y{h}) u{i} = Neg (t{i}) y{i} = Add (u{i}, READ)"
    old, near = chain(step.replace("READ", "y{h}")), step.replace("READ", "t{i}")
    assert len(listed(report(old, chain(near)))) == 1
    assert len(listed(report(old, chain(step.replace("READ", "b"))))) == 1
    first, _ = listed(report(old, chain(near, step.replace("READ", "t3"))))
    assert first == "~ y4: Add input 2: y3 → t3, unlike 4 others"


def test_long_attributes_that_look_alike_are_told_apart():
    def step(last):
        return f'y{{i}} = Einsum <equation = "{"a" * 40}{last}{"z" * 40}"> (y{{h}})'

    lines = listed(report(chain(step("b")), chain(step("c"), step("d"))))
    assert [line.partition(":")[0] for line in lines] == ["~ y4", "~ y1, y2, y3, y5"]


def test_a_changed_constant_shows_both_values():
    assert (
        "{0.5} → {0.25}"
        in listed(report(chain(SCALED), chain(SCALED, SCALED.replace("0.5", "0.25"))))[0]
    )
    shared = "float half = {0.5}, float other = {0.25}"
    old = chain("y{i} = Mul (y{h}, half)", weights=shared)
    new = chain("y{i} = Mul (y{h}, half)", "y{i} = Mul (y{h}, other)", weights=shared)
    assert listed(report(old, new)) == ["~ y4: Mul input 2: {0.5} → {0.25}"]


def test_inputs_with_equal_defaults_are_not_one_constant():
    text = "g (float[1] a = {1}, float[1] b = {1}) => (float[1] y) { y = Sub (ARGS) }"
    old, new = (model(text.replace("ARGS", each)) for each in ("a, b", "b, a"))
    assert listed(report(old, new)) == ["~ y: Sub inputs swapped"]


def test_what_is_cut_is_counted():
    old, new = (
        model(
            "g (float[2] v0) => (float[2] v200) { "
            + " ".join(f"v{i + 1} = Elu <alpha = {i}.{half}> (v{i})" for i in range(200))
            + " }"
        )
        for half in (0, 5)
    )
    lines = report(old, new)
    assert len(lines) <= 60
    (left,) = re.findall(r"… (\d+) more changes", "\n".join(lines))
    assert len(listed(lines)) + int(left) == 200
    assert re.fullmatch(r"… \d+ more changed lines; see --full", lines[-1])
    assert len(listed(report(old, new, full=True))) == 200


def test_the_list_and_the_text_use_the_same_names():
    text = "g (float[2] x) => (float[2] y) { a = Neg (x) b = Abs (a) c = Tanh (b) y = Sub (c, b) }"
    new = disguise(model(text.replace("(c, b)", "(c, a)")), random.Random(0))
    lines = report(model(text), new, layered=False)
    assert listed(lines) == ["~ y: Sub input 2: b → a"]
    assert "+   y = Sub (c, a)" in lines
    lines = report(model(text), new)
    was, now = listed(lines)[0].removeprefix("~ y: Sub input 2: ").split(" → ")
    assert any(line.startswith("-") and line.endswith(f" - {was}") for line in lines)
    assert any(line.startswith("+") and line.endswith(f" - {now}") for line in lines)


def test_a_note_goes_before_code_does():
    code = "  result = Conv <group = 2, strides = [2, 2]> (picture, weight, bias)"
    line = MarkedLine(f'{code}  #: doc_string: "{"new " * 50}"', f"{code.replace('2', '1')}  #: x")
    assert line.fit(80).text == f"{code}  #: …"


def twins_text(generator):
    """Equal and unused weights, equal nodes, and functions that call functions."""
    calls = [f"lib.F{index} ({{a}})" for index in range(4)]
    forms = ["Neg ({a})", "Add ({a}, {w})", "Add ({a}, {b})", "Sub ({a}, {b})", *calls]
    forms.append("Constant <value = float[2] {{1, 2}}> ()")

    def body(first, count, forms):
        values, lines = [first], []
        for index in range(count):
            a, b = generator.choices(values, k=2)
            form = generator.choice(forms).format(a=a, b=b, w=f"w{generator.randrange(4)}")
            values.append(f"v{index}")
            lines.append(f"{values[-1]} = {form}")
        return " ".join(lines), values

    nodes, values = body("x", generator.randrange(3, 16), forms)
    declared = [f"float[2] w{i} = {{1, {generator.choice([2, 2, 3])}}}" for i in range(6)]
    declared += [f"float[{generator.choice('2?')}] {v}" for v in values[1::2]]
    imports = 'opset_import: ["" : 18, "lib" : 1]'
    text = f"<ir_version: 10, {imports}> g (float[2] x) => (float[2] y) <{', '.join(declared)}>"
    text += f" {{ {nodes} y = Sum ({', '.join(generator.sample(values, 3))}) }}"
    for index in range(4):
        nodes, values = body("p", generator.randrange(1, 3), [forms[0], *calls[:index]])
        text += f' <domain: "lib", {imports}> F{index} (p) => ({values[-1]}) {{ {nodes} }}'
    return text


def test_pure_renamings_give_no_change():
    for seed in range(90):
        generator = random.Random(seed)
        old = textir.parse(twins_text(generator))
        new = old.copy()
        for root in roots(new):  # the same names, on other values
            values = [t for t in all_values(root) if root is not new or t.name not in "xy"]
            for value, name in zip(
                values, generator.sample([t.name for t in values], len(values)), strict=True
            ):
                value.name = name
        stem = generator.choice("FG")
        names = [f"{stem}{index}" for index in generator.sample(range(4), 4)]
        rename_functions(new, dict(zip(new.functions, names, strict=True)))
        if seed % 2:
            generator.shuffle(disguise(new, generator).functions)
        new = textir.import_onnx(textir.export_onnx(new, do_type_check=False))
        assert compare(old, new).changes == [], seed


def test_a_call_of_another_function_is_a_change_even_if_the_names_changed_places():
    imports = 'opset_import: ["" : 18, "lib" : 1]'
    text = f"<ir_version: 10, {imports}> g (float[2] x) => (float[2] y) {{ y = lib.A (x) }}"
    text += "".join(f' <domain: "lib", {imports}> {n} (p) => (q) {{ q = OP{n} (p) }}' for n in "AB")
    old = model(text.replace("OPA", "Neg").replace("OPB", "Abs"))
    new = model(text.replace("OPA", "Abs").replace("OPB", "Neg"))
    assert [change.category for change in compare(old, new).changes] == ["computation"]


def noisy(count=5):
    """A bulk rewrite with the single side effects that exporters leave before a stack."""
    old = blocks(count)
    mask = old.inputs[1]
    for number in range(6):
        fresh = textir.Variable(f"mask_{number}")
        old.nodes.insert(
            number, textir.Node("Elu", attrs={"alpha": 1.0}, inputs=[mask], outputs=[fresh])
        )
        mask = fresh
    for node in old.nodes:
        node.inputs[:1] = [mask] if node.op == "Abs" else node.inputs[:1]
    old.nodes.append(
        textir.Node(
            "Tanh", "head", inputs=old.outputs[:], outputs=[textir.Variable("y", "float32")]
        )
    )
    old.outputs = old.nodes[-1].outputs[:]
    new = old.copy()
    for number, node in enumerate(new.nodes):
        if node.op in ("Elu", "LeakyRelu"):
            node.attrs["alpha"] = 2.0 + number * (node.op == "Elu")
    return old, new


@pytest.mark.parametrize(
    ("labels", "place"),
    [
        (["/blocks.0/same"], "blocks.0: "),
        (["/blocks.4/same"], "blocks.4: "),
        (["head"], "head: "),
        (["/blocks.1/same", "/blocks.3/same"], "blocks.1,3: "),
    ],
)
def test_an_edit_at_the_ends_or_made_twice_comes_before_side_effects(labels, place):
    old, new = noisy()
    for node in new.nodes:
        node.op = "Sin" if node.name in labels else node.op
    assert listed(report(old, new))[0].startswith(f"~ {place}")


def test_the_layer_that_a_rewrite_missed_comes_first():
    old, new = noisy()
    next(node for node in new.nodes if node.name == "/blocks.2/leaky").attrs["alpha"] = 0.1
    assert listed(report(old, new))[0].startswith("~ blocks.0-1,3-4: LeakyRelu")


def test_a_lone_numbered_layer_around_a_stack_is_no_stack():
    old, new = noisy()
    for node in (*old.nodes, *new.nodes):
        node.name = node.name and f"/parts.0/{node.name.lstrip('/')}"
    next(node for node in new.nodes if node.name.endswith("2/sizes")).op = "Size"
    assert listed(report(old, new))[0].startswith("~ blocks.2: ")


def test_the_operands_that_are_left_out_are_counted():
    step = "a{i} = Sum (y{h}, w, b, w, b, LAST) y{i} = Tanh (a{i})"
    new = chain(step.replace("LAST", "w"), step.replace("LAST", "b"))
    assert "Sum reads (y3, w, b, w and 2 more)" in listed(report(chain(LINEAR), new))[0]
