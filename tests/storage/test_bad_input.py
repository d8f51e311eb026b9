"""Bad input gets exit 2 and a few lines that name the cause."""

from pathlib import Path

import pytest

import textir
from tests.support import cli, ops, wire, write
from textir.runtime import evaluate

GOOD = wire(textir.parse(f"<ir_version: 8> g () => () <float[400] w = {{{'1, ' * 400}}}> {{}}"))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "the file is empty"),
        ("m.onnx", GOOD[:-900], "cut short"),
        ("m.onnx", GOOD[:2], "holds no graph"),
        ("m.onnx", b"hello, world" * 9999, "not an ONNX model"),
        ("m.onnx", b"PK\x03\x04....", "zip archive"),
        ("m.onnx", POINTER, "git lfs pull"),
        ("m.onnxtxt", POINTER, "git lfs pull"),
        ("m.onnxtxt", GOOD, "is binary"),
        ("m.onnxtxt", b"", "the text is empty"),
        ("m.onnxtxt", b"# caf\xe9\ng () => () {}", "1:6: error: this is not UTF-8"),
        ("m.onnxtxt", b"# a\rg () => () {}\r", "end in CR alone"),
        ("m.onnxtxt", b"g (" + b"seq(" * 99999, "nested too deeply"),
        ("m.onnxtxt", b"g () => () { y = A (" + b"x" * 999999 + b"$", "expected"),
        ("m.onnxtxt", b"g () => () <float w = {" + b"1, " * 999999, "no closing '}'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(name, content, cause):
    Path(name).write_bytes(content)
    said = cli("print", name, status=2).err
    assert cause in said
    assert len(said) < 500


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('["location": "gone.bin"]', "is missing"),
        ('["location": "short.bin"]', "too short"),
        ('["location": "short.bin", "offset": "-4"]', "not a size"),
        ('["location": "/short.bin"]', "is absolute"),
        ('["location": "../short.bin"]', "leads outside"),
        ('["location": "link.bin"]', "links outside"),
    ],
)
def test_bad_data_is_an_error_only_when_its_bytes_are_needed(data, cause):
    Path("in").mkdir()
    for name in ("short.bin", "in/short.bin"):
        Path(name).write_bytes(bytes(4))
    Path("in/link.bin").symlink_to("../short.bin")
    write("in/m.onnxtxt", f"g () => (float[2] y) <float[2] w = {data}> {{ y = Neg (w) }}")
    cli("convert", "in/m.onnxtxt", "in/m.onnx")
    cli("apply", "in/m.onnx", "-c", "prefix p; info; show pw", "-o", "in/p.onnx")
    assert cause in cli("check", "in/m.onnx", status=1).out
    for needing in (
        ["convert", "in/m.onnx", "m.onnx"],
        ["convert", "in/m.onnx", "in/e.onnx", "--embed"],
        ["apply", "in/m.onnx", "-c", "fold"],
    ):
        assert cause in cli(*needing, status=2).err


def test_dims_that_promise_too_much():
    dims = ",".join(["99999999999"] * 2000)
    write("m.onnx", f"g () => (float[1] y) <float[{dims}] w = {{1}}> {{ y = Neg (w) }}")
    assert "but it holds 1" in cli("apply", "m.onnx", "-c", "fold", status=2).err


def test_an_endless_loop_and_a_crash_cost_only_their_own_node(monkeypatch):
    monkeypatch.setattr(evaluate, "LOOP_SECONDS", 1)
    write(
        "m.onnx",
        """g () => (float y, int64 q, float z)
    <bool yes = {1}, float one = {1}, int64 least = {-9223372036854775808}, int64 minus = {-1}> {
      y = Loop (, yes, one) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity (c)  w = Neg (v) }>
      q = Div (least, minus)
      z = Neg (one)
    }""",
    )
    assert "took over 1 seconds" in cli("apply", "m.onnx", "-c", "fold", "-o", "m.onnx").out
    assert ops(textir.load("m.onnx")).count("Neg") == 1
