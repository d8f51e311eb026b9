"""Running git, and getting at content that Git LFS keeps."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import IO

from textir.errors import Error, clip
from textir.storage.binary import LFS_POINTER
from textir.storage.source_file import SourceFile


def git(
    *arguments: str,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    check: bool = True,
) -> str:
    """Run git and return its output. With `check`, a failure is an Error in git's own words."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            check=False,
        )
    except FileNotFoundError:
        raise Error("git is not installed") from None
    if done.returncode and check:
        said = done.stderr.decode(errors="replace").strip().splitlines() or [
            f"{arguments[0]} failed"
        ]
        raise Error(f"git: {clip(said[0].removeprefix('fatal: '), 200)}")
    return os.fsdecode(done.stdout or b"").removesuffix("\n")


def is_lfs_pointer(path: Path) -> bool:
    source = SourceFile(path)
    return source.read(0, min(source.size, len(LFS_POINTER))) == LFS_POINTER


def through_lfs(action: str, source: Path, target: Path, name: str) -> None:
    """Run a filter: "smudge" turns a pointer into its content, and "clean" does the reverse."""
    with source.open("rb") as reading, target.open("wb") as writing:
        git("lfs", action, "--", name, stdin=reading, stdout=writing)


def with_content(path: Path, name: str, spare: Path) -> Path:
    """Return `path`, or if that is a pointer, `spare` with the content that it points to."""
    if not is_lfs_pointer(path):
        return path
    os.environ.pop("GIT_LFS_SKIP_SMUDGE", None)
    through_lfs("smudge", path, spare, name)
    return spare


def pager_wants_colour() -> bool:
    """Whether git's output goes to its pager, on a terminal, with colour turned on."""
    if not os.environ.get("GIT_PAGER_IN_USE") or os.environ.get("NO_COLOR"):
        return False
    return git("config", "--get-colorbool", "color.diff", "true", check=False) == "true"
