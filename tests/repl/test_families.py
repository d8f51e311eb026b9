"""At the prompt, a cache is one thing: to read, to type and to complete."""

import numpy as np
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import textir
from tests.decoders import decoder
from tests.support import cli, names, write
from textir.repl.completion import CommandCompleter
from textir.repl.console import Console
from textir.repl.runner import run_commands
from textir.repl.session import Session

CACHE = "past_key_values.[0-11].{key,value}"


@pytest.fixture(autouse=True)
def saved():
    textir.save(decoder("optimum", range(12)), "m.onnx")


def applied(commands):
    result = cli("apply", "m.onnx", "-c", commands)
    return result.out + result.err


def test_one_number_in_brackets_is_a_set_and_textir_says_so():
    said = applied("remove present.[10].key")
    assert "is a glob for 'present.0.key', 'present.1.key', not 'present.10.key'" in said
    assert "glob" not in applied("remove present.[23].key; remove layers.[11]")


def opened(commands=""):
    session = Session(Console())
    run_commands(session, f"open m.onnx; {commands}")
    return session


def test_info_lists_a_family_once_and_another_type_apart():
    assert f"float[batch,past,16] {CACHE} (24)\n" in applied("info")
    said = applied("retype past_key_values.7.key=float16; info")
    assert "float[batch,past,16] past_key_values.[0-6,8-11].key (11)\n" in said
    assert "float16[batch,past,16] past_key_values.7.key\n" in said


def test_a_graph_shows_its_families():
    assert f"attention_mask, float[batch,past,16] {CACHE}\n" in repr(textir.load("m.onnx"))


def test_commands_take_a_family():
    some = "past_key_values.[9-10].{key,value}"
    members = [f"past_key_values.{n}.{part}" for n in (9, 10) for part in ("key", "value")]
    graph = opened(f"retype {some}=float16").graph
    assert names(t for t in graph.inputs if t.dtype == np.float16) == members
    graph = opened(f"dims {some}=[batch,5,16]").graph
    assert names(t for t in graph.inputs if t.shape[1] == 5) == members
    graph = opened(f"freeze {some}=0").graph
    assert sorted({*names(opened().graph.inputs)} - {*names(graph.inputs)}) == sorted(members)
    graph = opened("extract --outputs logits,present.[0,10-11].key").graph
    assert names(graph.outputs) == ["logits", "present.0.key", "present.10.key", "present.11.key"]
    assert "\n4 found" in applied(f"find {some}")
    assert "past_key_values.10.key" in applied("find past_key_values.[10-11].key")


def test_a_family_without_members_is_an_error():
    said = cli("apply", "m.onnx", "-c", "retype present.[20-29].key=float16", status=2).err
    assert "no input or output is named 'present.[20-29].key'" in said


def test_run_takes_and_shows_families():
    said = applied(f"run {CACHE}=0.5 --shape {CACHE}=1,2,16 batch=1 seq=3").splitlines()
    assert said[0].endswith(f"{CACHE}[1,2,16]")
    assert said[3] == "float[1,5,16] present.[0-11].{key,value} (24)"


def test_run_shows_a_member_with_a_nan_apart():
    outputs = ", ".join(f"float[9] y{n}" for n in range(4))
    nodes = "y0 = Abs (x)  y1 = Exp (x)  y2 = Sqrt (x)  y3 = Neg (x)"
    write("m.onnx", f"g (float[9] x) => ({outputs}) {{ {nodes} }}")
    said = applied("run x=-1")
    assert "float[9] y[0-1,3] (3)\n" in said
    assert "float[9] y2 = {nan" in said


def test_remarks_and_problems_of_a_family_take_one_line():
    said = applied("retype present.*=float16")
    assert said.count("note:") == 1
    assert "note: 'present.[0-11].{key,value}' is cast" in said
    graph = textir.load("m.onnx")
    for tensor in graph.inputs[2:]:
        tensor.shape = None
    textir.save(graph, "m.onnx")
    for command in (("check", "m.onnx"), ("apply", "m.onnx", "-c", "check")):
        (line,) = cli(*command, status=1).out.splitlines()
        assert f"input '{CACHE}' needs a rank" in line


def test_missing_inputs_are_named_in_full():
    with pytest.raises(textir.Error) as caught:
        textir.run(textir.load("m.onnx"), {"input_ids": np.ones((1, 2), np.int64)})
    assert str(caught.value).endswith(f"'attention_mask', '{CACHE}'")


@pytest.mark.parametrize(
    ("typed", "offers"),
    [
        ("retype past", [f"{CACHE}="]),
        ("dims past_key_values.[0", [f"{CACHE}="]),
        ("extract --outputs logits,present", ["present.[0-11].{key,value}"]),
        ("freeze past_key_values.7", ["past_key_values.7.key=", "past_key_values.7.value="]),
    ],
)
def test_completion_offers_the_family_until_a_number_is_typed(typed, offers):
    found = CommandCompleter(opened()).get_completions(Document(typed), CompleteEvent())
    assert [offer.text for offer in found] == offers
