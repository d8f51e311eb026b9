"""The command that replays an edit made in an editor."""

from __future__ import annotations

import click

from textir.errors import Error, quoted
from textir.repl.registry import Word, command
from textir.repl.script import split, unquoted
from textir.repl.session import Session


@command("patch", "Change", 'patch { "-y = Relu (x)" "+y = Tanh (x)" }', raw=True)
@click.argument("text", metavar="[--source|--layered [LAYER]] { LINES }", type=Word("text", str))
def patch(session: Session, text: str) -> None:
    """Change lines of the text; `history` records editor edits so.

    Each line is in quotes: "-old", "+new", or "@the line above", which starts a run of changes.
    Spacing, notes and the locations of weights need not match. "in NAME" says which function's
    lines follow, and "=" lines say how a value is computed, since its name may change. With
    --source or --layered, they are statements of the text that `edit` opens with those words.
    """
    from textir.repl.drafts import Draft, patch_layered
    from textir.repl.source_draft import patch_source

    *options, lines = split(text) if text.startswith("--") else [text]
    forms = {"--source": patch_source, "--layered": patch_layered}
    if not options:
        Draft(session).patch(text)
    elif options[0] in forms and len(options) <= 2:
        layer = unquoted(options[1]) if options[1:] else None
        if layer is not None and not session.state.index.layers_named(layer):
            raise Error(f"the patch does not apply: no layer is named {quoted(layer)}")
        forms[options[0]](session, layer, lines)
    else:
        raise Error(
            "a patch is a list of quoted lines in { }, after --source or --layered [LAYER] at most"
        )
