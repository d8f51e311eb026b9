"""Every module, name and parameter of GraphSurgeon is there."""

import inspect
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx_graphsurgeon
import pytest

import textir.graphsurgeon
from tests.graphsurgeon.both import agreed
from tests.support import shell

MODULES = [
    module.name.partition(".")[2]
    for module in pkgutil.walk_packages(onnx_graphsurgeon.__path__, "onnx_graphsurgeon.")
]
#: Parts of how GraphSurgeon is made, which its own functions return or use.
LEFT_OUT = {"NodeIDAdder", "LoggerIndent", "LoggerSuppress", "NumpyArrayConverter", "root_dir"}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default is p.empty) for p in found]


def public(thing):
    return {name for name in dir(thing) if name[0] != "_"} - LEFT_OUT


@pytest.mark.parametrize("path", MODULES)
def test_modules(path):
    theirs = import_module(f"onnx_graphsurgeon.{path}")
    ours = textir.graphsurgeon
    for part in path.split("."):
        ours = getattr(ours, part)
    for name in public(theirs):
        thing = getattr(theirs, name)
        if not getattr(thing, "__module__", "").startswith(theirs.__name__):
            continue
        twin = getattr(ours, name)
        if inspect.isfunction(thing):
            assert parameters(twin) == parameters(thing), name
        elif inspect.isclass(thing) and name != "SynchronizedList":
            assert public(thing) <= public(twin), name
            for member in (*public(thing), "__init__", "__call__"):
                method = getattr(thing, member)
                if inspect.isfunction(method) and (name, member) != ("Function", "fold_constants"):
                    wanted = parameters(method)
                    assert parameters(getattr(twin, member))[: len(wanted)] == wanted, member


def test_the_package_and_its_objects():
    assert public(onnx_graphsurgeon) <= public(textir.graphsurgeon)
    assert textir.graphsurgeon.__version__[:3] == onnx_graphsurgeon.__version__[:3]
    makers = [
        lambda gs: gs.Graph(),
        lambda gs: gs.Function("F"),
        lambda gs: gs.Node("Op"),
        lambda gs: gs.Variable("v"),
        lambda gs: gs.Constant("c", np.zeros(1)),
        lambda gs: gs.GraphPattern(),
        lambda gs: gs.PatternMapping(),
        lambda gs: gs.logger.G_LOGGER,
    ]
    for make in makers:
        assert public(make(onnx_graphsurgeon)) <= public(make(textir.graphsurgeon))


def test_the_logger(capsys):
    def program(gs):
        logger, heard = gs.logger.logger.Logger(colors=False), []
        logger.register_callback(heard.append)
        for name in ("ultra_verbose", "verbose", "debug", "info", "warning", "error"):
            getattr(logger, name)(name)
        logger.severity = logger.ULTRA_VERBOSE
        with logger.indent(2):
            logger.ultra_verbose(lambda: "two\nlines")
        with logger.suppress():
            logger.error(lambda: 1 / 0)
        for _ in range(2):
            logger.debug("once", mode=gs.logger.LogMode.ONCE)
        logger.letter = False
        with pytest.raises(gs.OnnxGraphSurgeonException, match="the end"):
            logger.critical("the end")
        return heard, capsys.readouterr().out

    assert agreed(program)[1].endswith("\t\tlines\n[D] once\nthe end\n")
    textir.graphsurgeon.logger.logger.Logger(line_info=True).info("here")
    assert capsys.readouterr().out.startswith("[I] [test_surface.py:")


def test_running_a_program_unchanged():
    Path("beside.py").touch()
    Path("program.py").write_text(
        "import sys, beside, onnx_graphsurgeon as gs\n"
        "from onnx_graphsurgeon.ir.tensor import Constant\n"
        "print(gs.__name__, Constant is gs.Constant, __name__, sys.argv[1:])\n"
        "sys.exit(3)\n",
    )
    launcher = f"{sys.executable} -m textir.graphsurgeon"
    for words in ("program.py", "-m program"):
        shown = shell(f"{launcher} {words} -m --help", status=3).out
        assert shown == "textir.graphsurgeon True __main__ ['-m', '--help']\n"
    assert "neither a file nor a command" in shell(f"{launcher} absent.py", status=2).err


def test_installing_too_late():
    with pytest.raises(textir.Error, match="already imported"):
        textir.graphsurgeon.install()
    assert sys.modules["onnx_graphsurgeon"] is onnx_graphsurgeon
