"""Following links. Nothing here fails on a loop; opening the path then says what is wrong."""

from __future__ import annotations

import os
from pathlib import Path

_MAX_LINKS = 40  # as in Linux


MAP_SUFFIX = ".map"


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def link_chain(path: Path) -> list[Path]:
    """Return each name on the way from `path` to its file, with the folders resolved."""
    chain = [real_path(path.parent) / path.name]
    while os.path.islink(chain[-1]) and len(chain) <= _MAX_LINKS:
        target = chain[-1].parent / chain[-1].readlink()
        chain.append(real_path(target.parent) / target.name)
    return chain


def beside(path: Path) -> Path:
    """Return the folder for the files that belong to this one: that of the file, not of a link."""
    return real_path(path).parent if os.path.islink(path) else path.parent


def map_path(text: Path) -> Path:
    """Through a link, the map belongs to the real file."""
    return Path(f"{real_path(text) if text.is_symlink() else text}{MAP_SUFFIX}")
