"""Whatever a release offered or wrote keeps working. Its folder here is never made again."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import textir
from tests.release.surface import surface
from tests.support import cli, shell

RELEASE = Path(__file__).parent / "0.1"
#: The SHA-256 of the model that each text is, or that each script makes.
DIGESTS = json.loads((RELEASE / "digests.json").read_text())


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@pytest.fixture
def stored(folder):
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)


def test_names_parameters_commands_and_flags_stay():
    present = surface()
    for name, released in json.loads((RELEASE / "surface.json").read_text()).items():
        assert name in present
        for old, new in (
            (
                [p for p in side if ("KEYWORD_ONLY" in p or "VAR_KEYWORD" in p) == named]
                for side in (released, present[name])
            )
            for named in (False, True)
        ):
            if old and "KEYWORD_ONLY" not in old[0]:
                assert new[: len(old)] == old or "VAR_KEYWORD" in old[0], name
            assert set(old) <= set(new), name
            assert not [
                p for p in set(new) - set(old) if p.endswith("required") and "VAR_" not in p
            ], name


@pytest.mark.parametrize("name", [name for name in DIGESTS if name.endswith(".onnxtxt")])
def test_its_texts_open_whole_and_print_as_they_are(name):
    graph = textir.load(RELEASE / name)
    wire = textir.export_onnx(graph, do_type_check=False).SerializeToString()
    assert hashlib.sha256(wire).hexdigest() == DIGESTS[name]
    assert textir.to_text(graph) == (RELEASE / name).read_bytes().decode()


@pytest.mark.parametrize("name", [name for name in DIGESTS if name.endswith(".textir")])
def test_its_histories_replay_to_the_same_bytes(name, stored):
    model = Path(name).name.partition(".")[0]
    cli("apply", f"scripts/{model}.onnxtxt", "-f", name, "-o", "out.onnx")
    assert digest("out.onnx") == DIGESTS[name]


def test_a_command_written_for_it_still_runs(stored):
    shown = shell(f"{sys.executable} plug_in.txt")
    assert "note: signed" in shown.out
    assert shown.err == "warning: unverified\n"
    assert textir.load("model.onnx").producer_name == "me"
    assert "1 edit: sign me; opened as 'hand'" in shown.out
