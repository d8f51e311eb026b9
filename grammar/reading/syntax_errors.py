"""Saying in plain words why the parser stopped."""

from __future__ import annotations

import re
import unicodedata

from textir.errors import quoted, suggestion
from textir.grammar.document import Mistake
from textir.grammar.literals import TYPE_WORDS, is_identifier
from textir.grammar.reading.python_slips import python_slip, unclosed_bracket
from textir.grammar.reading.syntax import Token

LONE_FUNCTION = "a lone function, not a whole model; put it after a model's graph"
_WORDS = {
    "NAME": "a name",
    "STRING": "a quoted string",
    "NUMBER": "a number",
    "INTEGER": "a size",
    "ELEMENT": "a type",
    "ELEMENTS": "values in { }",
    "RANGE": "a range such as 0..29",
    "WEIGHTS": "the table of weights",
    "$END": "the end of the text",
}
_SAID_BY_OTHERS = {
    *("SEQ", "OPTIONAL", "MAP", "SPARSE", "OPAQUE", "SIZES", "NUMBERS", "PLAIN_NODE"),
    *("ARITHMETIC", "LABEL", "FOR", "UNSIGNED", "TENSOR", "DOTS"),
}
_CONFLICT = re.compile(r"(?:<{7}|={7}|>{7}|\|{7})(?=\s|\Z)")
_IN_SHAPE = re.compile(r"\w\[[^][]*[-+*/%(]\Z")
_FOUND = re.compile(r'"[^"\n]*"|[\w.]+|=>|.', re.DOTALL)


def explain(
    text: str, position: int, previous: Token, expected: set[str], spellings: dict[str, str]
) -> Mistake:
    """Return the likeliest cause. The surest signs are tried first, and `expected` last."""
    line_start = text.rfind("\n", 0, position) + 1
    if _CONFLICT.match(text, line_start):
        message = "this is a merge conflict marker; keep one side and delete the markers"
        return Mistake(message, line_start, line_start + 7)
    if text.startswith("version https://git-lfs"):
        return Mistake("this is a Git LFS pointer, not the model; run `git lfs pull`", 0, 7)
    if "\r" in text and "\n" not in text and position == len(text):
        return Mistake("these lines end in CR alone, so a comment runs on; save with LF or CRLF", 0)
    is_source = "LABEL" in spellings
    words = [word for name, word in _WORDS.items() if name in expected]
    words += sorted(f"'{spellings[name]}'" for name in expected - _SAID_BY_OTHERS - set(_WORDS))
    if "UNSIGNED" in expected:
        words = ["a value", *(word for word in words if word in ("')'", "']'"))]
    elif expected & {"DIVIDED", "SLASH"} or (is_source and "PLUS" in expected):
        # An expression may end here, or go on with any of its operators.
        closing = [word for word in words if word in ("')'", "']'", "'}'", "','", "'else'")]
        words = ["an operator", *closing]
    wanted = " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
    found = _FOUND.match(text, position)
    if found is None:
        if not previous.text:
            return Mistake("there is no model here; the text is empty", position)
        return Mistake(f"expected {wanted}, but the text ends", previous.end)
    character = text[position]
    if cause := _stray_character(character):
        return Mistake(cause, position)
    if text.startswith("=>", position - 1):
        return Mistake("'=>' cannot stand here; is a closing bracket missing?", position - 1)
    if is_source:
        unclosed = unclosed_bracket(text, position) if expected & {"RPAR", "RSQB"} else None
        if slip := unclosed or python_slip(text, position, previous.start):
            return slip
        if "UNSIGNED" in expected and "\n" in text[previous.end : position]:
            message = f"expected a value after this {quoted(previous.text)}"
            return Mistake(message, previous.start, previous.end)
        if character in ")]" and "RBRACE" in expected:
            return Mistake(f"this '{character}' closes nothing", position)
    if character == '"' and expected & {"NAME", "STRING"}:
        return Mistake("this string has no closing quote", position)
    if character == "{" and "ELEMENTS" in expected:
        return Mistake("these values have no closing '}', or a string in them no quote", position)
    if previous.text.startswith('"') and "\n" in previous.text:
        return Mistake(
            "this string runs past its line; is a closing quote missing?", previous.start
        )
    message = f"expected {wanted}, found {quoted(found[0])}"
    if (
        _IN_SHAPE.search(text, max(line_start, position - 200), position + 1)
        and "RSQB" in expected
        and not expected & {"SLASH", "UNSIGNED"}
        and not is_source
    ):
        message += '; a dim such as "past + seq" needs double quotes'
    elif previous.type == "NAME" and is_identifier(previous.text):
        if (character in "[" or character.isalpha()) and "EQUAL" not in expected:
            if nearest := suggestion(previous.text, TYPE_WORDS):
                message = f"{quoted(previous.text)} is not a type{nearest}"
                return Mistake(message, previous.start, previous.end)
        if position == previous.end and (character in "./:-" or character.isalpha()):
            message += "; a name with such characters needs double quotes"
    elif "NAME" in expected and (character in "/" or character.isalnum()):
        message += "; a name like this needs double quotes"
    # What is missing at the end of a line shows only on the next one.
    if "\n" in text[previous.end : position] and "NAME" not in expected and previous.text:
        return Mistake(f"{message} on a later line", previous.end)
    return Mistake(message, position, found.end())


def _stray_character(character: str) -> str | None:
    """Recognise what word processors, chats and terminals leave in pasted text."""
    if character in "“”„‟‘’«»":
        return f'this is a curly quote ({character}); use a straight one (")'
    if character == "'":
        return 'strings take double quotes ("), not single ones'
    if character in "\xa0\u202f\u2007":
        return "this is a non-breaking space; use an ordinary one"
    if character == "\ufeff":
        return "this is a byte-order mark in the middle of the text; delete it"
    if character == "\x1b":
        return "this is a terminal's colour code; print the text with --color never"
    if character in "−–—":
        return f"this is a typographic dash ({character}); use a plain minus (-)"
    if not character.isprintable():
        name = unicodedata.name(character, "control character").lower()
        return f"this is an invisible {name} (U+{ord(character):04X}); delete it"
    return None
