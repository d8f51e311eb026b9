"""Telling git about the drivers. No tracked file is touched."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from textir.git.commands import git
from textir.layered.source_map import SUFFIX
from textir.storage.atomic import write_together
from textir.storage.guard import DATA_SUFFIXES, TEXT_SUFFIXES

#: A text needs no textconv, which would take a second for each version in `git log -p`.
_DRIVERS = {
    ".onnx": "diff=textir merge=textir",
    **dict.fromkeys(TEXT_SUFFIXES, "diff=textir-text merge=textir"),
    **{f"{suffix}{SUFFIX}": "merge=textir" for suffix in TEXT_SUFFIXES},
    **dict.fromkeys(DATA_SUFFIXES, "merge=textir"),
}
#: The filter is left alone, so Git LFS goes on storing the files.
_ATTRIBUTES = [
    f"*{spelling} {drivers}".encode()
    for suffix, drivers in _DRIVERS.items()
    for spelling in (suffix, suffix.upper().replace(SUFFIX.upper(), SUFFIX))
]


def _attributes_file(everywhere: bool) -> Path:
    if not everywhere:
        # This one overrides the diff=lfs and merge=lfs of a .gitattributes.
        return Path(git("rev-parse", "--git-path", "info/attributes"))
    if configured := git("config", "--global", "--path", "core.attributesFile", check=False):
        return Path(configured)
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "attributes")


def _set_attributes(path: Path, wanted: bool) -> None:
    """Add or remove our lines, and keep all others."""
    old = path.read_bytes() if path.exists() else b""
    lines = [line for line in old.splitlines() if line not in _ATTRIBUTES]
    if wanted:
        lines += _ATTRIBUTES
    new = b"".join(line + b"\n" for line in lines)
    if new != old:
        write_together(lambda writing: writing.stage(path, [new], make_folder=True))


def install(everywhere: bool) -> Path:
    """Return the attributes file that now names the drivers."""
    path = _attributes_file(everywhere)
    # By its full path, since git is often run without the virtual environment.
    program = f"{shlex.quote(Path(sys.executable).as_posix())} -P -m textir git"
    settings = {
        "diff.textir.command": f"{program} diff-driver --",
        "diff.textir.textconv": f"{program} textconv --",
        "diff.textir-text.command": f"{program} diff-driver --",
        "merge.textir.name": "ONNX models, merged by their structure",
        # Of several merge bases, take what they started from: a conflict there is nobody's.
        "merge.textir.recursive": "binary",
        "merge.textir.driver": f"{program.replace('%', '%%')} merge-driver -- %O %A %B %P",
    }
    for key, value in settings.items():
        git("config", "--global" if everywhere else "--local", "--replace-all", key, value)
    _set_attributes(path, wanted=True)
    return path


def uninstall(everywhere: bool) -> None:
    _set_attributes(_attributes_file(everywhere), wanted=False)
    for section in ("diff.textir", "diff.textir-text", "merge.textir"):
        git(
            "config",
            "--global" if everywhere else "--local",
            "--remove-section",
            section,
            check=False,
        )
