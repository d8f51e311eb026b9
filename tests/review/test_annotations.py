"""`--format github`: annotations on the lines of a stored text."""

import re
from pathlib import Path

import pytest

import textir
from tests.stacks import stack
from tests.support import cli, model, shell, write


def unescaped(text, signs):
    """As the runner of GitHub Actions does it: the percent sign last."""
    for sign in f"\r\n{signs}%":
        text = text.replace(f"%{ord(sign):02X}", sign)
    return text


def annotations(*arguments):
    found = []
    for line in cli(*arguments, "--format", "github", status=1).out.splitlines():
        if match := re.fullmatch(r"::(\w+) (.*?)::(.*)", line):
            pairs = (each.split("=", 1) for each in match[2].split(","))
            found.append({key: unescaped(value, ":,") for key, value in pairs})
            found[-1] |= {"severity": match[1], "message": unescaped(match[3], "")}
        else:
            assert re.fullmatch(r"… and \d+ more annotations? .*", line)
    return found


def line_of(annotation):
    return Path(annotation["file"]).read_text("utf-8").split("\n")[int(annotation["line"]) - 1]


FORMS = [("b.onnxtxt", False), ("b.onnxtxt", True), ("b.onnxsrc", None)]


@pytest.mark.parametrize(("name", "layered"), FORMS)
def test_a_change_is_shown_on_its_line(name, layered):
    textir.save(stack("dynamo", 4), "a.onnx")
    textir.save(stack("dynamo", 4, "Tanh"), name, layered=layered)
    summary, change = annotations("diff", "a.onnx", name)
    assert (summary["severity"], summary["file"], "line" in summary) == ("notice", name, False)
    assert "\ncomputation: 4 changes" in summary["message"]
    assert change["severity"] == "warning"
    assert "Relu → Tanh" in change["message"]
    assert "Tanh" in line_of(change)


@pytest.mark.parametrize(("name", "layered"), FORMS)
@pytest.mark.parametrize(
    ("before", "after", "severity", "shown"),
    [
        ("float[N,2] x", "float[1,2] x", "error", "float[1,2] x"),
        ("{1, 2}", "{1, 5}", "warning", "1, 5"),
        ("{3}", "{7}", "warning", "7"),
        ("v = Neg (u)  y = Tanh (v)", "y = Tanh (u)", "warning", "Tanh"),
    ],
)
def test_each_kind_of_item_has_a_line(name, layered, before, after, severity, shown):
    text = (
        "g (float[N,2] x) => (float[?,2] y) <float[2] w = {1, 2}, float k = {3}>"
        " { t = Add (x, w)  u = Mul (t, k)  v = Neg (u)  y = Tanh (v) }"
    )
    textir.save(model(text), "a.onnx")
    textir.save(model(text.replace(before, after)), name, layered=layered)
    first = next(each for each in annotations("diff", "a.onnx", name) if "line" in each)
    assert first["severity"] == severity
    assert shown in line_of(first).replace(".0", "")


def test_a_binary_is_annotated_as_a_whole_and_names_stay_text():
    name = "y%0A\n::error::x"
    old, new = (model(f"g (float x) => (float y) {{ y = {op} (x) }}") for op in ("Sin", "Cos"))
    old.outputs[0].name = new.outputs[0].name = name
    textir.save(old, "a.onnx"), textir.save(new, "b,line=3%2C.onnx")
    summary, change = annotations("diff", "a.onnx", "b,line=3%2C.onnx")
    assert summary["file"] == change["file"] == "b,line=3%2C.onnx"
    assert "line" not in change
    assert change["message"] == "~ y%0A␊::error::x: Sin → Cos"


def test_each_model_gets_its_share_of_the_ten_that_github_shows():
    def chain(count, step):
        nodes = " ".join(f"v{i + 1} = Elu <alpha = {i + step}.5> (v{i})" for i in range(count))
        return f"g (float[2] v0) => (float[2] v{count}) {{ {nodes} }}"

    shell("git init -q . && mkdir sub")
    for step in (1, 100):
        write("a.onnx", chain(15, step)), write("sub/b.onnx", chain(2, step))
        shell("git add . && git -c user.name=a -c user.email=a@example.com commit -qm a")
    files = [
        each["file"]
        for each in annotations("review", "HEAD~..HEAD")
        if each["severity"] == "warning"
    ]
    assert sorted(files) == ["a.onnx"] * 8 + ["sub/b.onnx"] * 2
