"""The weights that a commit needs and git could not bring back."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

from textir.errors import Error
from textir.storage.git_command import git
from textir.storage.guard import TEXT_SUFFIXES
from textir.storage.paths import MAP_SUFFIX
from textir.storage.spill import scratch_folder
from textir.storage.weights import FOLDER

_DIGEST = re.compile(rb"[0-9a-f]{32}")


def only_on_disk(folder: Path, digests: set[str]) -> set[str]:
    """Return those that were never committed, though a text or a map that names them was."""
    here = "-C", str(folder)
    try:
        git(*here, "rev-parse", "--git-dir")
    except Error:  # as without git, or outside a repository
        return set()

    def versions(*paths: str) -> list[tuple[str, str]]:
        """Return the blob and the name of each version of these files in any commit."""
        every = "--all", "--full-history", "--root", "-m", "--no-renames", "--no-follow"
        raw = "--raw", "--no-abbrev", "-z", "--format=", "--diff-filter=d", "--no-show-signature"
        words = git(*here, "log", *every, *raw, "--", *paths).split("\0")
        return [
            (about.split()[3], name) for about, name in zip(words[::2], words[1::2], strict=False)
        ]

    if not (digests := digests - {PurePosixPath(name).name for _, name in versions(FOLDER)}):
        return digests
    texts = (f":(icase)*{suffix}{end}" for suffix in TEXT_SUFFIXES for end in ("", MAP_SUFFIX))
    named = set[str]()
    with scratch_folder() as scratch:
        asked, contents = scratch / "asked", scratch / "contents"
        asked.write_bytes("".join(f"{blob}\n" for blob in dict(versions(*texts))).encode())
        with asked.open("rb") as reading, contents.open("wb") as writing:
            git(*here, "cat-file", "--batch", stdin=reading, stdout=writing)
        with contents.open("rb") as lines:
            for line in lines:
                named |= digests & {d.decode() for d in _DIGEST.findall(line.replace(b"\0", b""))}
    return named
