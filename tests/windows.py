"""A stand-in for Windows: an open file cannot be replaced or removed, and POSIX's calls are gone."""

import errno
import os
import shutil
import sys
from contextlib import suppress

POSIX_ONLY = "chown fchown lchown fchmod pread pwrite fork getuid geteuid killpg setsid mkfifo"
O_TEMPORARY = 1 << 30


def _refuse_if_open(path):
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        for descriptor in map(int, os.listdir("/dev/fd")):
            try:
                is_open = os.path.samestat(os.fstat(descriptor), status)
            except OSError:
                continue
            if is_open:
                raise PermissionError(errno.EACCES, "Access is denied", os.fspath(path))


def stand_in(patch):
    """`patch` is a `pytest.MonkeyPatch`. Only this process's open files are seen."""
    real = {name: getattr(os, name) for name in ("open", "close", "unlink", "remove", "rename", "replace")}  # fmt: skip
    temporary = {}

    def guarded(name):
        def call(*paths):
            for path in paths:
                _refuse_if_open(path)
            if name == "rename" and os.path.lexists(paths[1]):
                raise FileExistsError(errno.EEXIST, "Cannot create a file that already exists")
            return real[name](*paths)

        return call

    def open_file(path, flags, *rest, **options):
        if os.path.isdir(path) and not flags & os.O_RDWR:  # Linux makes a nameless file that way
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        descriptor = real["open"](path, flags & ~O_TEMPORARY, *rest, **options)
        if flags & O_TEMPORARY:
            temporary[descriptor] = path
        return descriptor

    def close(descriptor):
        if descriptor in temporary:
            real["unlink"](temporary.pop(descriptor))
        real["close"](descriptor)

    for name in ("unlink", "remove", "rename", "replace"):
        patch.setattr(os, name, guarded(name))
    patch.setattr(os, "open", open_file)
    patch.setattr(os, "close", close)
    patch.setattr(os, "O_TEMPORARY", O_TEMPORARY, raising=False)
    for name in POSIX_ONLY.split():
        patch.delattr(os, name, raising=False)
    for name in ("fcntl", "resource", "termios", "pwd", "grp"):
        patch.setitem(sys.modules, name, None)
    # Remove folders by name, as on Windows. Python 3.13 renamed the switch.
    patch.setattr(shutil, "_use_fd_functions", False, raising=False)
    patch.setattr(shutil, "_rmtree_impl", shutil._rmtree_unsafe, raising=False)
    which = shutil.which
    patch.setattr(shutil, "which", lambda name, **how: None if name == "sh" else which(name, **how))
