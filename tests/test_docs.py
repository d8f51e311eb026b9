"""Every example in the docs runs."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import textir
from tests.support import ROOT, cli, names, ops, real_feed, run, shell
from textir.cli.main import cli as group
from textir.repl import commands
from textir.repl.registry import COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        )
        if "-m venv" not in code  # CI runs those itself
        and not code.startswith("open ")  # test_recipes.py exports their models
    ]


@pytest.mark.parametrize("code", blocks("sh"))
def test_shell(code, samples):
    assert shell(f"set -e\n{code}").err == ""


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, samples):
    Path("example.py").write_text(code, "utf-8")
    shell(f"{sys.executable} example.py")
    assert Path("model.onnx").exists()


@pytest.mark.parametrize("code", blocks("onnxtxt"))
def test_text(code, name="m.onnxtxt"):
    Path(name).write_text(code, "utf-8")
    assert cli("check", name).out + cli("fmt", "--check", name).out == ""


@pytest.mark.parametrize("code", blocks("onnxsrc"))
def test_source_text(code):
    test_text(code, "m.onnxsrc")


def test_the_readme_quotes_the_sample():
    quoted = (ROOT / "README.md").read_text("utf-8").split("```\n")[1]
    assert quoted in (ROOT / "samples/transformer.onnxsrc").read_text("utf-8")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_ci_runs_the_readmes_commands():
    script = (ROOT / ".ci" / "run").read_text()
    for line in re.findall(r"python3 -m venv .*", PAGES[0].read_text("utf-8")):
        assert all(step in script for step in line.split(" && "))


def test_every_command_is_listed_and_has_help():
    commands.load()
    listed = (ROOT / "docs" / "commands.md").read_text("utf-8")
    for name, command in COMMANDS.items():
        assert f"`{name}`" in listed
        shown = cli(stdin=f"help {name}").out
        assert command.example in shown
        assert max(map(len, shown.splitlines())) <= 80


def test_help_and_the_docs_group_the_commands_alike():
    shown = cli(stdin="help").out.splitlines()
    assert len(shown) <= 24
    assert max(map(len, shown)) <= 80
    rows = (ROOT / "docs" / "commands.md").read_text("utf-8").splitlines()
    for name, command in COMMANDS.items():
        assert any(re.match(rf"\| \[?{command.group}\b.*`{name}`", row) for row in rows), name
        assert f"  {name} " in cli(stdin=f"help {command.group.lower()}").out
    visible = {name for name, command in group.commands.items() if not command.hidden}
    assert set(re.findall(r"(?m)^  ([a-z]+)  ", cli("--help").out)) == visible


@pytest.mark.real
@pytest.mark.parametrize("recipe", blocks("textir"))
def test_recipes(real, recipe):
    shutil.copyfile(real("minilm"), "model.onnx")
    said = cli("model.onnx", stdin=f"{recipe}\nsave out.onnx\nhistory s.textir")
    assert said.err == ""
    cli("apply", "model.onnx", "-f", "s.textir", "-o", "again.onnx")
    shell("cmp out.onnx again.onnx")

    feed, graph = real_feed("minilm", 128), textir.load("out.onnx")
    feed["attention_mask"][0, 100:] = 0
    (hidden,) = run("model.onnx", feed)
    if "embedding" in recipe:
        mean = hidden[:, :100].mean(1)
        np.testing.assert_allclose(run("out.onnx", feed)[0], mean / np.linalg.norm(mean), atol=1e-6)
    elif names(graph.inputs) == ["hidden", "mask"]:
        assert ops(graph).count("Softmax") == 1
        assert (
            run("out.onnx", hidden=hidden, mask=np.zeros((1, 1, 1, 128), "f"))[0].shape
            == hidden.shape
        )
    else:
        np.testing.assert_allclose(run("out.onnx", feed)[0], hidden, atol=1e-4)
        assert "Gelu" not in recipe or (ops(graph).count("Gelu"), ops(graph).count("Erf")) == (6, 0)
