"""The language server against the specification, with a client that has no capabilities."""

import json
import random
import re
import subprocess
import sys

import pytest

from tests.lsp.test_server import TEXT

DOCUMENT = {"textDocument": {"uri": "untitled:m"}}


def talk(*messages, capabilities=None):
    """Send (method, params) or (method, params, id). Return the process, and the replies by id."""
    start = ("initialize", {"capabilities": capabilities or {}}, "start"), ("initialized", {})
    bodies = [
        json.dumps({"jsonrpc": "2.0", **dict(zip(("method", "params", "id"), each, strict=False))})
        for each in (*start, *messages)
    ]
    sent = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies).encode()
    command = [sys.executable, "-m", "textir", "lsp"]
    done = subprocess.run(command, input=sent, capture_output=True, timeout=90)
    replies = map(json.loads, re.split(rb"Content-Length.*?\r\n\r\n", done.stdout, flags=re.S)[1:])
    return done, {reply.get("id"): reply for reply in replies}


def opening(text):
    item = DOCUMENT["textDocument"] | {"languageId": "onnxtxt", "version": 1, "text": text}
    return "textDocument/didOpen", {"textDocument": item}


def position(text, offset, encoding="utf-16"):
    lines = re.split(r"\r\n|\r|\n", text[:offset])
    size = (
        len(lines[-1].encode("utf-16-le")) // 2 if encoding == "utf-16" else len(lines[-1].encode())
    )
    return {"line": len(lines) - 1, "character": size}


def test_a_plain_client_from_start_to_end():
    def hover(needle):
        return "textDocument/hover", DOCUMENT | {"position": position(TEXT, TEXT.index(needle))}

    done, replies = talk(
        (*hover("w)"), "closed"),
        opening(TEXT),
        (*hover("w)"), "value"),
        (*hover("Softmax"), "operator"),
        ("textDocument/documentSymbol", DOCUMENT, "symbols"),
        ("shutdown", None, "shutdown"),
        (*hover("w)"), "late"),
        ("exit", None),
    )
    assert (done.returncode, b"internal error" in done.stderr) == (0, False)
    assert replies["closed"]["error"]["message"] == "untitled:m is not open"
    assert (replies["shutdown"]["result"], replies["late"]["error"]["code"]) == (None, -32600)
    value, operator = (replies[key]["result"]["contents"] for key in ("value", "operator"))
    assert (value["kind"], value["value"].splitlines()[0]) == ("plaintext", "float[2] w")
    assert operator["value"].startswith("Softmax, as of opset 11\n")
    assert "\nAttributes\n\n- axis (int, default 1)" in operator["value"]
    symbols = replies["symbols"]["result"]
    assert all("location" in s and "children" not in s and s["kind"] <= 18 for s in symbols)
    assert {s["name"]: s.get("containerName") for s in symbols}["w"] == "g"


def test_an_exit_without_a_shutdown():
    done, _ = talk(("exit", None))
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-16", "\n"), ("utf-8", "\r\n")])
def test_the_text_stays_in_step(encoding, newline):
    generator, messages, expected = random.Random(0), [], {}
    text = "\ufeff" + TEXT.replace("{\n", "{\n  # «»\n").replace("\n", newline)
    messages.append(opening(text))
    for step in range(30):
        changes = []
        for _ in range(2):
            inside = range(text.index("«") + 1, text.index("»") + 1)
            start, end = sorted(generator.choices(inside[:3] if step < 25 else inside, k=2))
            new = "-".join(["", *generator.choices("\f\v\x1c\x85\u2028\u2029\ré😀", k=2), ""])
            span = {"start": position(text, start, encoding), "end": position(text, end, encoding)}
            changes.append({"range": span, "text": new})
            text = text[:start] + new + text[end:]
        end = text.index(newline, text.index('"😀" = Mul'))
        beyond = position(text, end, encoding) | {"character": 999}
        changes.append({"range": {"start": beyond, "end": beyond}, "text": " "})
        text = f"{text[:end]} {text[end:]}"
        identifier = DOCUMENT["textDocument"] | {"version": step + 2}
        messages.append(
            ("textDocument/didChange", {"textDocument": identifier, "contentChanges": changes})
        )
        use = DOCUMENT | {"position": position(text, text.index('"😀")  }'), encoding)}
        messages.append(("textDocument/definition", use, step))
        expected[step] = position(text, text.index('"😀" = Mul'), encoding)
    options = {"options": {"tabSize": 2, "insertSpaces": True}}
    messages.append(("textDocument/formatting", DOCUMENT | options, "whole"))
    _, replies = talk(*messages, capabilities={"general": {"positionEncodings": [encoding]}})
    assert {step: replies[step]["result"][0]["range"]["start"] for step in expected} == expected
    (edit,) = replies["whole"]["result"]
    assert edit["range"]["end"] == position(text, len(text), encoding)
    assert text[text.index("«") : text.index("»")] in edit["newText"]


def test_a_hover_adds_sizes():
    text = """<ir_version: 10, opset_import: ["" : 18]>
    g (float[past] old, float[seq] new) => (float[?] y) {
        both = Concat <axis = 0> (old, new)  y = Neg (both) }"""
    place = DOCUMENT | {"position": position(text, text.index("both"))}
    _, replies = talk(opening(text), ("textDocument/hover", place, "value"))
    assert "float[past + seq] both" in replies["value"]["result"]["contents"]["value"]
