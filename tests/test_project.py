"""The shape of the project itself."""

import ast
import sys
import tomllib
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import textir
from tests.support import ROOT, SAMPLES, real_feed, run, shell

#: A folder may import only from earlier rows.
ROWS = [
    "columns numbered", "errors", "diagnostics progress plug_ins", "ir", "operators", "storage",
    "grammar runtime", "analysis", "sampling", "rewriting", "passes", "layered", "source", "files",
    "matching", "proving", "equivalence", "checking drawing profiling", "review merging",
    "git lsp graphsurgeon api", "repl", "cli", "__main__",
]  # fmt: skip
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row.split()}


def sources():
    for folder in ("textir", "grammar", "repl"):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            yield parts[1:] if folder == "textir" else parts, ast.parse(path.read_text("utf-8"))


def imports(module, tree):
    """Yield the full name of all that a module imports, as far as its text says."""
    package = ".".join(("textir", *module[:-1]))
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(source, names, level):
                source = resolve_name("." * level + (source or ""), package)
                yield from (f"{source}.{alias.name}" for alias in names)
            case ast.Attribute(ast.Name("textir"), name):
                yield f"textir.{name}"
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(name) | ast.JoinedStr([ast.Constant(name), *_]), *_],
            ):
                yield resolve_name(name, package)


def wrong_imports(module, tree):
    for name in imports(module, tree):
        package, folder, *_ = [*name.split("."), ""]
        if package == "textir" and folder and not folder.startswith("__"):
            home = textir._HOMES.get(folder, folder).split(".")[0]
            if module[0] not in (home, "__init__") and ROW_OF[home] >= ROW_OF[module[0]]:
                yield name
        elif package == "onnxruntime" and module[0] != "runtime":
            yield name
        elif package == "onnx" and folder.startswith("onnx_"):
            yield name  # private, and so for `ir/onnx_parts.py` to load
        elif name.startswith(("onnx.parser", "onnx.printer")):
            yield name


def test_imports_point_one_way():
    assert not [
        (module, name) for module, tree in sources() for name in wrong_imports(module, tree)
    ]


@pytest.mark.parametrize(
    "line",
    [
        "import textir.passes.fold",
        "from textir import passes",
        "from textir import fold",
        "textir.fold(graph)",
        "from ..passes import fold",
        "from .. import passes",
        "def late():\n  from textir.passes import fold",
        "if TYPE_CHECKING:\n  from textir.api import drawing",
        "import_module('textir.passes.fold')",
        "importlib.import_module('..passes', __package__)",
        "import_module(f'textir.passes.{name}')",
        "__import__('onnxruntime')",
        "from onnx import onnx_cpp2py_export",
        "from textir.runtime import worker",
    ],
)
def test_every_way_of_importing_is_seen(line):
    assert [*wrong_imports(("grammar", "module"), ast.parse(line))]


def test_a_graph_has_its_methods_however_it_is_imported():
    script = (
        "import sys; from textir.ir.graph import Graph; graph = Graph();"
        "assert not [name for name in sys.modules if 'textir.passes' in name or 'textir.api' in name];"
        "assert graph.cleanup().toposort().fold_constants() is graph;"
        "assert graph.name in repr(graph) and graph.name in graph._repr_html_()"
    )
    shell(f'{sys.executable} -c "{script}"')


def test_no_exported_name_hides_a_folder():
    assert not set(ROW_OF) & {*textir.__all__, "set"}


def test_every_folder_is_packaged():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(("textir", *module[:-1])) for module, _ in sources()}


def test_every_public_name_loads():
    (typed,) = (node for node in dict(sources())["__init__",].body if getattr(node, "orelse", None))
    assert {alias.asname for node in typed.body for alias in node.names} == {*textir.__all__, "set"}
    assert all(callable(getattr(textir, name)) for name in textir.__all__)


def test_help_loads_nothing_heavy():
    loaded = shell(f"{sys.executable} -X importtime -m textir --help").err
    assert not any(f" {name}\n" in loaded for name in ("numpy", "onnx", "lark", "prompt_toolkit"))


@pytest.mark.real
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(real, source):
    shell(f"git clone -q {ROOT} clone")
    pip = f"{sys.executable} -m pip -q"
    if source == "wheel":
        shell(f"{pip} wheel --no-deps -w dist ./clone")
    package = "dist/*.whl" if source == "wheel" else f"git+{Path('clone').resolve().as_uri()}"
    shell(f"{sys.executable} -m venv env && env/bin/python -m pip -q install {package}")
    shell("env/bin/python -c 'import grammar'", status=1)
    shell("cd clone && ../env/bin/python -m textir print samples/head.onnxtxt")
    Path("script").write_text(
        f"fold\ncleanup\nmerge {SAMPLES}/head.onnxtxt last_hidden_state=h\nprefix m/\n"
        "draw -o g.svg\nsave out.onnx\n"
    )
    shown = shell(f"env/bin/textir {real('minilm')} < script").out
    assert "nodes 637 → 491 · Constant 146 → 0 · inputs and outputs unchanged" in shown
    assert "<svg" in Path("g.svg").read_text()
    feed = real_feed("minilm")
    (pooled,) = run("out.onnx", {f"m/{name}": value for name, value in feed.items()})
    np.testing.assert_allclose(pooled, run(real("minilm"), feed)[0].mean(1), atol=1e-6)


def test_every_class_says_what_it_is_for():
    bare = [
        f"{'.'.join(module)}.{node.name}"
        for module, tree in sources()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert not bare


def test_no_two_classes_share_a_name():
    """But for the drop-in's, which GraphSurgeon named, and the API's views of inner classes."""
    homes = defaultdict(list)
    for module, tree in sources():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                if not (module[0] in ("api", "graphsurgeon") and node.name in textir.__all__):
                    homes[node.name.lstrip("_")].append("/".join(module))
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}
