"""Where the prompt keeps what outlives it."""

from __future__ import annotations

import os
from pathlib import Path


def state_folder() -> Path | None:
    """Return the folder, made if need be, or None if there is nowhere to write."""
    try:
        base = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
        folder = (Path(base) if base else Path.home() / ".local" / "state") / "textir"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None
