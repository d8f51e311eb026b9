"""Installing beside other packages, and working without some."""

import platform
import re
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT, SAMPLES, cli, files, shell
from textir.runtime.process import WORKER
from textir.runtime.versions import installed

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}
MODEL = SAMPLES / "classifier.onnxtxt"


def test_those_with_their_own_runtime_get_all_else():
    lines = (ROOT / "requirements-own-runtime.txt").read_text().splitlines()[1:]
    assert list(map(Requirement, lines)) == [r for n, r in REQUIRED.items() if n != "onnxruntime"]


def test_ci_pins_every_dependency_to_its_floor():
    pins = map(Requirement, shell(f"{sys.executable} {ROOT}/.ci/floors.py").out.splitlines())
    exact = {p.name: s.version for p in pins for s in p.specifier if s.operator == "=="}
    floors = {n: s.version for n, r in REQUIRED.items() for s in r.specifier if s.operator == ">="}
    assert exact == floors and exact.keys() == REQUIRED.keys()
    assert PROJECT["requires-python"] == ">=" + PROJECT["classifiers"][0].split()[-1]


@pytest.mark.parametrize(
    ("system", "machine", "is_wanted"),
    [("win32", "ARM64", False), ("win32", "AMD64", True), ("darwin", "arm64", True)],
)
def test_pygraphviz_is_left_out_only_where_it_has_no_wheel(system, machine, is_wanted):
    place = {"sys_platform": system, "platform_machine": machine}
    assert REQUIRED["pygraphviz"].marker.evaluate(place) == is_wanted


def test_without_pygraphviz(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "pip install pygraphviz" in cli("draw", MODEL, "-o", "m.svg", status=2).err
    assert not files()
    cli("draw", MODEL, "-o", "m.dot")
    Path("new.onnxtxt").write_text(MODEL.read_text().replace("Sqrt", "Exp"))
    page = cli("diff", "--format", "html", MODEL, "new.onnxtxt", status=1).out
    assert "Exp" in page and "pip install pygraphviz" in page


@pytest.fixture
def onnxruntime_raises(tmp_path_factory, monkeypatch):
    """Give the next worker process an onnxruntime whose import fails."""

    def shadow(error):
        folder = tmp_path_factory.mktemp("shadow")
        (folder / "onnxruntime.py").write_text(f"raise {error}")
        monkeypatch.setenv("PYTHONPATH", str(folder))
        WORKER.stop()
        installed.cache_clear()

    yield shadow
    WORKER.stop()


def test_without_onnxruntime(onnxruntime_raises):
    onnxruntime_raises("ModuleNotFoundError(name='onnxruntime')")
    hint = "this needs onnxruntime, which is not installed: pip install onnxruntime"
    for command in ("fold", "simplify", "run", "remove probabilities; verify"):
        result = cli("apply", MODEL, "-c", command, "-o", "out.onnx", status=None)
        assert result.status and hint in result.out + result.err, command
    assert not files()
    cli("apply", MODEL, "-c", "prefix p/; infer; cleanup; opset 20; check", "-o", "out.onnx")
    assert hint in cli("diff", "--run", MODEL, "out.onnx", status=None).out
    assert hint in " ".join(cli("profile", MODEL).out.split())


def test_an_onnxruntime_that_does_not_load_says_why(onnxruntime_raises):
    onnxruntime_raises("ImportError('libcudart.so is missing')")
    assert (
        "does not load (libcudart.so is missing)" in cli("apply", MODEL, "-c", "fold", status=2).err
    )


@pytest.mark.real
@pytest.mark.skipif(platform.machine() != "x86_64", reason="onnxruntime-gpu has no wheel here")
def test_beside_onnxruntime_gpu():
    (command,) = re.findall(r"`(pip install -r .*?)`", (ROOT / "docs/install.md").read_text())
    shell(f"git clone -q {ROOT} clone && {sys.executable} -m venv env")
    enter = "unset PYTHONPATH; export PIP_COMPILE=0; . env/bin/activate &&"
    shell(f"{enter} pip install -q onnxruntime-gpu")
    (site,) = Path("env/lib").glob("*/site-packages")

    def stamps():
        theirs = (path for path in site.glob("onnxruntime*/**/*") if path.is_file())
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in theirs}

    before = stamps()
    assert any("cuda" in path.name for path in before)
    shell(f"{enter} cd clone && {command}")
    assert stamps() == before
    assert "Sqrt 1 → 0" in shell(f"{enter} textir apply {MODEL} -c fold").out
