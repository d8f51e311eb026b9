"""Talking to the onnxruntime process."""

from __future__ import annotations

import atexit
import math
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from textir.errors import Error, clip, first_line


class RuntimeFailure(Error):
    """onnxruntime refused a model, failed on it, crashed or ran out of time."""


def gist(message: str) -> str:
    """Cut onnxruntime's status codes and C++ signatures from a message."""
    message = " ".join(message.split())
    message = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", message
    )
    message = re.sub(
        r"\S+\.(?:cc|h):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? ?)?", "", message
    )
    return clip(re.sub(r"\[with [^\]]*\] ", "", message), 280)


class _Worker:
    """The process that holds onnxruntime. It starts anew after a crash or a fork."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._owner, self._deadline = 0, math.inf
        self._lock = threading.RLock()
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        """Starting early lets the import of onnxruntime overlap with other work."""
        with self._lock:
            if (
                self._process is None
                or self._owner != os.getpid()
                or self._process.poll() is not None
            ):
                self._owner = os.getpid()
                self._process = subprocess.Popen(
                    [sys.executable, "-P", Path(__file__).with_name("worker.py"), str(self._owner)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # Ctrl-C is for us to handle
                )
                threading.Thread(target=self._watch, args=(self._process,), daemon=True).start()
            return self._process

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        """End a call that is overdue. A timer for each would cost more than most calls do."""
        while self._process is process:
            if time.monotonic() > self._deadline and self._process is process:
                process.kill()
            time.sleep(0.1)

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process and self._owner == os.getpid():
            process.kill()
            with suppress(OSError, ValueError):
                process.communicate()

    def call(self, job: str, arguments: tuple[Any, ...], seconds: float) -> Any:
        """Return what the function `job` of worker.py returns, if it does so in time."""
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            self._deadline = time.monotonic() + seconds
            try:
                pickle.dump((job, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                succeeded, reply = pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                is_late = time.monotonic() > self._deadline
                self.stop()
                cause = f"took over {seconds:g} seconds" if is_late else "crashed"
                raise RuntimeFailure(f"onnxruntime {cause}") from None
            except BaseException:
                self.stop()
                raise
            finally:
                self._deadline = math.inf
        if isinstance(reply, ImportError):
            # No RuntimeFailure, which a caller would take for the fault of one node or input.
            state = "is not installed" if reply.name == "onnxruntime" else "does not load"
            cause = "" if reply.name == "onnxruntime" else f" ({first_line(reply, 120)})"
            raise Error(f"this needs onnxruntime, which {state}{cause}: pip install onnxruntime")
        if not succeeded:
            raise RuntimeFailure(f"onnxruntime says: {gist(reply)}")
        return reply


WORKER = _Worker()
