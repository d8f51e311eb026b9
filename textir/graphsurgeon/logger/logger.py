"""A logger with GraphSurgeon's interface. Like that one, it prints to standard output."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from typing import ClassVar, NoReturn

import click

from textir.errors import Error


class LogMode(IntEnum):
    """Whether a message is printed again when it recurs."""

    EACH = 0
    ONCE = 1


def _printer(severity: int) -> Callable[..., None]:
    def at_severity(self: Logger, message: object, mode: LogMode = LogMode.EACH) -> None:
        self.log(message, severity, mode, stack_depth=3)

    return at_severity


class Logger:
    """Prints the messages at or above `severity`. A message may be a function that makes it."""

    ULTRA_VERBOSE, VERBOSE, DEBUG, INFO, WARNING, ERROR, CRITICAL = _LEVELS = range(-10, 60, 10)
    SEVERITY_LETTER_MAPPING: ClassVar[dict[int, str]] = dict(
        zip(_LEVELS, [f"[{letters}]" for letters in ("UV", *"VDIWEC")], strict=True)
    )
    SEVERITY_COLOR_MAPPING: ClassVar[dict[int, str]] = dict(
        zip(_LEVELS, ("cyan", "white", "white", "green", "yellow", "red", "red"), strict=True)
    )

    def __init__(
        self,
        severity: int = INFO,
        colors: bool = True,
        letter: bool = True,
        timestamp: bool = False,
        line_info: bool = False,
    ) -> None:
        self.colors, self.letter = colors, letter
        self.timestamp, self.line_info = timestamp, line_info
        self.logging_indent = 0
        self.once_logged: set[object] = set()
        self.logger_callbacks: list[Callable[[int], object]] = []
        self.severity = severity

    @property
    def severity(self) -> int:
        return self._threshold

    @severity.setter
    def severity(self, value: int) -> None:
        self._threshold = value
        for listener in self.logger_callbacks:
            listener(value)

    def register_callback(self, callback: Callable[[int], object]) -> None:
        """Tell `callback` the severity now, and each time that it is set."""
        self.logger_callbacks.append(callback)
        callback(self.severity)

    @contextmanager
    def _with(self, setting: str, value: int) -> Iterator[None]:
        before = getattr(self, setting)
        setattr(self, setting, value)
        try:
            yield
        finally:
            setattr(self, setting, before)

    def indent(self, level: int = 1) -> AbstractContextManager[None]:
        return self._with("logging_indent", self.logging_indent + level)

    def suppress(self, severity: int = CRITICAL) -> AbstractContextManager[None]:
        return self._with("severity", severity)

    def log(
        self, message: object, severity: int, mode: LogMode = LogMode.EACH, stack_depth: int = 2
    ) -> None:
        if mode == LogMode.ONCE:
            if message in self.once_logged:
                return
            self.once_logged.add(message)
        if severity < self.severity:
            return
        words = [self.SEVERITY_LETTER_MAPPING[severity]] if self.letter else []
        if self.timestamp:
            words.append(time.strftime("(%X)"))
        if self.line_info:
            caller = sys._getframe(stack_depth - 1)
            words.append(f"[{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}]")
        lines = str(message() if callable(message) else message).splitlines()
        words.append("\n".join("\t" * self.logging_indent + line for line in lines))
        text = " ".join(words)
        if self.colors and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
            text = click.style(text, fg=self.SEVERITY_COLOR_MAPPING[severity])
        print(text)

    ultra_verbose, verbose, debug, info, warning, error = map(_printer, _LEVELS[:-1])

    def critical(self, message: object) -> NoReturn:
        """Print the message, and raise it."""
        self.log(message, self.CRITICAL, stack_depth=3)
        raise Error(message) from None


G_LOGGER = Logger()
