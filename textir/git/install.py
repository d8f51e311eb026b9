"""Telling git about the drivers. No tracked file is touched."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from textir.errors import Error, quoted
from textir.git.merge_data import DATA_PATTERNS
from textir.storage.atomic import write_together
from textir.storage.git_command import git
from textir.storage.guard import MODEL_SUFFIXES, TEXT_SUFFIXES
from textir.storage.paths import MAP_SUFFIX
from textir.storage.spill import scratch_folder

#: A text needs no textconv, which would take a second for each version in `git log -p`.
_DRIVERS = {
    "*.onnx": "diff=textir merge=textir",
    **{f"*{suffix}": "diff=textir-text merge=textir" for suffix in TEXT_SUFFIXES},
    **{f"*{suffix}{MAP_SUFFIX}": "merge=textir" for suffix in TEXT_SUFFIXES},
    **dict.fromkeys(DATA_PATTERNS, "merge=textir"),
}
#: The filter is left alone, so Git LFS goes on storing the files.
_ATTRIBUTES = [
    f"{spelling} {drivers}".encode()
    for pattern, drivers in _DRIVERS.items()
    for spelling in (pattern, pattern.upper().replace(MAP_SUFFIX.upper(), MAP_SUFFIX))
]
_HOOK_START = b"#!/bin/sh\n# Written by `textir git install`.\n"


def _program() -> str:
    # By its full path, since git is often run without the virtual environment.
    return f"{shlex.quote(Path(sys.executable).as_posix())} -P -m textir git"


def _settings() -> dict[str, str]:
    program = _program()
    return {
        "diff.textir.command": f"{program} diff-driver --",
        "diff.textir.textconv": f"{program} textconv --",
        "diff.textir-text.command": f"{program} diff-driver --",
        "merge.textir.name": "ONNX models, merged by their structure",
        # Of several merge bases, take what they started from: a conflict there is nobody's.
        "merge.textir.recursive": "binary",
        "merge.textir.driver": f"{program.replace('%', '%%')} merge-driver -- %O %A %B %P",
    }


def _new_repository(scratch: Path) -> dict[str, str]:
    """Return an environment in which git works in a repository with no settings of its own."""
    local = git("rev-parse", "--local-env-vars").split()
    environment = {key: value for key, value in os.environ.items() if key not in local}
    environment |= {"GIT_DIR": str(scratch / ".git"), "GIT_WORK_TREE": str(scratch)}
    git("init", "--template=", environment=environment)
    return environment


def _conditional_files(environment: Mapping[str, str]) -> Iterator[str]:
    """Yield the attributes files that an `includeIf` names for some repositories."""
    asked = "--show-origin", "--path", "--get-regexp", r"^includeif\..*\.path$"
    words = git("config", "-z", *asked, check=False, environment=environment).split("\0")
    for origin, entry in zip(words[::2], words[1::2], strict=False):
        included = Path(origin.removeprefix("file:")).parent / entry.partition("\n")[2]
        asked = "--includes", "--path", "--get", "core.attributesFile"
        if name := git("config", "--file", str(included), *asked, check=False):
            yield name


def _attributes_files(environment: Mapping[str, str] | None) -> list[Path]:
    """Return the present repository's, or with the `environment` of a new one, the user's."""
    if environment is None:
        # This one overrides the diff=lfs and merge=lfs of a .gitattributes.
        return [Path(git("rev-parse", "--git-path", "info/attributes"))]
    usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/attributes"
    name = git(
        "config", "--path", "--default", usual, "core.attributesFile", environment=environment
    )
    return [*map(Path, dict.fromkeys([name, *_conditional_files(environment)]))]


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _write(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    elif content != (_content(path) or b""):
        write_together(lambda writing: writing.stage(path, [content], make_folder=True))


def _set_attributes(path: Path, wanted: bool) -> None:
    """Add or remove our lines, and keep all others."""
    lines = [line for line in (_content(path) or b"").splitlines() if line not in _ATTRIBUTES]
    _write(path, b"".join(line + b"\n" for line in lines + _ATTRIBUTES * wanted))


def obstacle(environment: Mapping[str, str] | None = None) -> str | None:
    """Ask git whether it uses the drivers, and if not, return what it uses instead."""
    for key, wanted in _settings().items():
        if (found := git("config", key, check=False, environment=environment)) != wanted:
            return f"another setting makes {key} {quoted(found)}"
    where = environment["GIT_WORK_TREE"] if environment else "."
    for name in ("m.onnx", "m.onnxtxt", "m.onnxsrc"):
        for kind, _, wanted in (word.partition("=") for word in _DRIVERS[f"*{name[1:]}"].split()):
            said = git("-C", where, "check-attr", kind, "--", name, environment=environment)
            if (found := said.rpartition(": ")[2]) != wanted:
                return f"the {kind} attribute of *{name[1:]} is {quoted(found)}"
    return None


def install(everywhere: bool) -> list[Path]:
    """Return the attributes files that now name the drivers. If it fails, all is as it was."""
    scope = "--global" if everywhere else "--local"
    with scratch_folder() as scratch, ExitStack() as undoing:
        environment = _new_repository(scratch) if everywhere else None
        paths = _attributes_files(environment)
        for path in paths:
            if everywhere and not path.is_absolute():
                raise Error(
                    f"core.attributesFile is {quoted(str(path))}, another file in each repository; "
                    "make it absolute, or run `textir git install` in each"
                )
            before = _content(path)
            _set_attributes(path, wanted=True)
            undoing.callback(_write, path, before)
        for key, value in _settings().items():
            old = git("config", scope, key, check=False)
            git("config", scope, "--replace-all", key, value)
            undoing.callback(git, "config", scope, *((key, old) if old else ("--unset", key)))
        if reason := obstacle(environment):
            raise Error(f"git would not use textir, since {reason}; nothing was installed")
        undoing.pop_all()
    return paths


def _own_hook() -> Path | None:
    """Return the pre-commit hook's path, unless that is another's, or may be shared or tracked."""
    path = Path(git("rev-parse", "--git-path", "hooks/pre-commit"))
    is_linked = path.is_symlink() or path.parent.is_symlink()
    if is_linked or git("config", "core.hooksPath", check=False):
        return None
    return path if (_content(path) or _HOOK_START).startswith(_HOOK_START) else None


def install_hook() -> str | None:
    """If another hook is in the way, return the line for the user to add to it."""
    # Python starts only for a changed model, and a textir that is gone stops no commit.
    models = " ".join(f"':(icase)*{suffix}'" for suffix in MODEL_SUFFIXES)
    plainly = "--no-ext-diff --no-textconv --no-renames"
    unchanged = f"git diff --cached --quiet {plainly} --diff-filter=MD -- {models}"
    line = f"{_program()} pre-commit || true"
    if not (path := _own_hook()):
        return line
    _write(path, _HOOK_START + os.fsencode(f"{unchanged} ||\n  {line}\n"))
    path.chmod(0o755)
    return None


def uninstall(everywhere: bool) -> None:
    if not everywhere and (hook := _own_hook()):
        _write(hook, None)
    with scratch_folder() as scratch:
        for path in _attributes_files(_new_repository(scratch) if everywhere else None):
            _set_attributes(path, wanted=False)
    scope = "--global" if everywhere else "--local"
    for section in ("diff.textir", "diff.textir-text", "merge.textir"):
        git("config", scope, "--remove-section", section, check=False)
