"""Whatever a release offered or wrote keeps working. Its folder here is never made again."""

import hashlib
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import textir
from tests.release.surface import surface
from tests.support import assert_allclose, cli, ops, run, shell

HERE = Path(__file__).parent
RELEASES = ["0.1", "1af54a0"]
#: The SHA-256 of the model that each text is, or that each script makes. A layered text has one
#: for each of its model's files.
DIGESTS = {
    f"{release}/{name}": digest
    for release in RELEASES
    for name, digest in json.loads((HERE / release / "digests.json").read_text()).items()
}


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def within(folder):
    return [name for name in DIGESTS if Path(name).parent.name == folder]


def unpack(release):
    shutil.copytree(HERE / release, ".", dirs_exist_ok=True)


#: Each has its upgrade step in the changelog.
CHANGED_DEFAULTS = {"textir.dims": {"follow KEYWORD_ONLY False"}}


@pytest.mark.parametrize("release", RELEASES)
def test_names_parameters_commands_and_flags_stay(release):
    present = surface()
    for name, released in json.loads((HERE / release / "surface.json").read_text()).items():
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
            assert set(old) - CHANGED_DEFAULTS.get(name, set()) <= set(new), name
            assert not [
                p for p in set(new) - set(old) if p.endswith("required") and "VAR_" not in p
            ], name


@pytest.mark.parametrize("name", within("texts"))
def test_its_texts_open_whole_and_print_as_they_are(name):
    graph = textir.load(HERE / name)
    wire = textir.export_onnx(graph, do_type_check=False).SerializeToString()
    assert hashlib.sha256(wire).hexdigest() == DIGESTS[name]
    assert textir.to_text(graph) == (HERE / name).read_bytes().decode()


@pytest.mark.parametrize("name", within("layered"))
def test_its_layered_texts_give_their_files_back_and_print_as_they_are(name):
    cli("convert", HERE / name, "m.onnx")
    assert {path.name: digest(path) for path in Path().iterdir()} == DIGESTS[name]
    assert textir.to_text(textir.load(HERE / name)) == (HERE / name).read_bytes().decode()


@pytest.mark.parametrize("style", ["dynamo", "legacy"])
def test_its_maps_still_fit_once_the_text_is_edited(style):
    unpack("1af54a0/layered")
    text = Path(f"{style}.onnxtxt")
    cli("convert", text, "m.onnx")
    expected = onnx.load("m.onnx")
    for node in expected.graph.node:
        node.op_type = node.op_type.replace("Relu", "Tanh")
    text.write_bytes(text.read_bytes().replace(b"= Relu", b"= Tanh"))
    cli("convert", text, "m.onnx")
    assert onnx.load("m.onnx") == expected


@pytest.mark.parametrize("name", within("scripts"))
def test_its_histories_replay_to_the_same_bytes(name):
    release, _, script = name.partition("/")
    unpack(release)
    cli("apply", f"{script.partition('.')[0]}.onnxtxt", "-f", script, "-o", "out.onnx")
    assert digest("out.onnx") == DIGESTS[name]


def test_its_rules_still_match_and_compute_the_same():
    unpack("1af54a0/rules")
    old = textir.load("model.onnxtxt")
    new = textir.fuse(old.copy(), rules=["syntax.rules"])
    replaced = {"PRelu", "Pow", "Clip", "Log", "Sqrt", "Flatten", "Softsign"}
    assert replaced <= set(ops(old)) and not replaced & set(ops(new))
    assert ops(new).count("LeakyRelu") == 2
    assert next(node for node in new.nodes if node.op == "Conv").inputs[0].name == "x"
    assert "Neg" in ops(new)
    assert "Neg" not in ops(textir.fuse(new, "negation", rules=["syntax.rules"]))
    x = np.random.default_rng(0).normal(size=(3, 2, 4)).astype(np.float32)
    for got, expected in zip(run(new, x=x), run(old, x=x), strict=True):
        assert_allclose(got, expected, 1e-5, 1e-6)


def test_its_results_keep_their_members():
    unpack("1af54a0")
    runpy.run_path("results.txt")
    assert textir.load("model.onnx").inputs[0].shape[0] == "N"


def test_a_command_written_for_it_still_runs():
    unpack("0.1")
    shown = shell(f"{sys.executable} plug_in.txt")
    assert "note: signed" in shown.out
    assert shown.err == "warning: unverified\n"
    assert textir.load("model.onnx").producer_name == "me"
    assert "1 edit: sign me; opened as 'hand'" in shown.out


@pytest.mark.parametrize("script", ["chain.rewired", "chain.rewired_in_layers"])
def test_its_patches_stop_where_they_cannot_tell_which_value_they_read(script):
    unpack("1af54a0/scripts")
    said = cli("apply", "chain.onnxtxt", "-f", f"{script}.textir", "-o", "out.onnx", status=2).err
    assert "make the change again with `edit`, and record it with `history`" in said
    assert not Path("out.onnx").exists()
