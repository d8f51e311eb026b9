"""What tells that a patch's place in the next export is the place where it was recorded.

The names of values and of functions are textir's own, and may go to others in the next export.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

from textir.analysis.keyed import grouped
from textir.errors import Error, quoted
from textir.grammar.literals import STRING
from textir.repl.source_passages import Passage
from textir.source.layout import spell_path
from textir.source.reading import code_of

#: The functions that are called under each path of labels.
Callers: TypeAlias = Mapping[str, Collection[str]]

AGAIN = "make the change again with `edit`, and record it with `history`"
_GUARD = re.compile(rf"\s*({STRING}|\S+) (is|was|goes to) (.*)", re.DOTALL)
_SERVES = "=it serves "
_LISTED = re.compile(rf"{STRING}|[^\s,]+")
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
_GIVEN, _UNBOUND, _UNREAD = "given", "new", "nothing"


def refusal(reason: str) -> Error:
    return Error(f"the patch does not apply: {reason}")


def _binder(name: str, passages: Sequence[Passage], position: int) -> str:
    """Return the statement that last bound a name."""
    for passage in reversed(passages[:position]):
        if name in passage.targets:
            return passage.said
    return _GIVEN if position and name in passages[0].names else _UNBOUND


def _reader(name: str, passages: Sequence[Passage], position: int) -> str:
    """Return the next statement that reads a name, before it is bound again."""
    for passage in passages[position:]:
        if name in passage.reads:
            return passage.said
        if name in passage.targets:
            break
    return _UNREAD


def name_guards(
    old: list[Passage], start: int, removed: list[Passage], added: list[Passage]
) -> Iterator[str]:
    """Say where the names of a change come from, and where its results go."""
    known = {name for passage in removed for name in passage.names}
    bound = dict.fromkeys(name for passage in added for name in passage.targets)
    for name in dict.fromkeys(name for passage in added for name in passage.names):
        if old and name not in known:
            binder = _binder(name, old, start)
            if binder != _UNBOUND or name in bound:
                yield f"={name} is {binder}"
            if binder != _UNBOUND and name in bound:
                yield f"={name} goes to {_reader(name, old, start + len(removed))}"
    read, made = dict[str, None](), dict[str, None]()
    for passage in removed:
        read |= {name: None for name in passage.reads if name not in made}
        made |= dict.fromkeys(passage.targets)
    for name in read:
        if (binder := _binder(name, old, start)) != _UNBOUND:
            yield f"={name} was {binder}"
    for name in list(made)[-1:]:
        if (reader := _reader(name, old, start + len(removed))) != _UNREAD:
            yield f"={name} goes to {reader}"


def check_guards(guards: Sequence[str], passages: list[Passage], run: range, where: str) -> None:
    """One of the old statements' neighbours may differ, unless it has only got another name."""
    doubts = 0
    for guard in guards:
        match = _GUARD.fullmatch(guard)
        if match is None:
            raise Error(
                f"a line that starts with = reads NAME is STATEMENT, unlike {quoted(guard)}"
            )
        name, verb, said = match.groups()
        is_below = verb == "goes to"
        now = _reader(name, passages, run.stop) if is_below else _binder(name, passages, run.start)
        if Passage(now).landmark == Passage(said).landmark:
            continue
        if said in (_UNBOUND, _UNREAD):
            raise refusal(f"it binds {quoted(name)}, which is in use in {where}; {AGAIN}")
        doubts += 1
        is_renamed = verb == "was" and _has_another_name(Passage(said), passages[: run.start])
        if verb == "is" or is_renamed or doubts > 1:
            fault = "goes elsewhere" if is_below else "means another value"
            raise refusal(f"it needs {quoted(name)}, which {fault} in {where}; {AGAIN}")


def _has_another_name(binder: Passage, above: Sequence[Passage]) -> bool:
    code = code_of(binder.expression)
    targets = [passage.targets for passage in above if code_of(passage.expression) == code]
    return bool(binder.targets and targets) and binder.targets not in targets


def _pattern(path: str) -> str:
    return spell_path(_NUMBER.sub("N", path))


def layers_guard(function: str, callers: Callers) -> list[str]:
    """Say which layers a function is for. N is any number, where it is for them all."""
    words = []
    for pattern, paths in grouped(callers, _pattern).items():
        own = [spell_path(path) for path in paths if function in callers[path]]
        words += [pattern] if len(own) == len(paths) > 1 else own
    return [_SERVES + ", ".join(words)] if words else []


def check_layers(function: str, lines: list[str], callers: Callable[[], Callers]) -> list[str]:
    """Return a function's other lines, if each of its layers that is still there calls it."""
    if not lines[0].startswith(_SERVES):
        return lines
    words = set(_LISTED.findall(lines[0].removeprefix(_SERVES)))
    for path, called in callers().items():
        if function not in called and not words.isdisjoint((spell_path(path), _pattern(path))):
            raise refusal(f"the layer {quoted(path)} does not call {quoted(function)}; {AGAIN}")
    return lines[1:]
