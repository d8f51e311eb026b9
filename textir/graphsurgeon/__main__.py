"""Run a Python program with the drop-in as its `onnx_graphsurgeon`."""

import os
import runpy
import shutil
import sys
from importlib.util import find_spec

import click

from textir.graphsurgeon import install


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module.")
@click.argument("program")
@click.argument("arguments", nargs=-1)
def _command_line(is_module: bool, program: str, arguments: tuple[str, ...]) -> None:
    """Run PROGRAM, a Python script or command, with textir as its onnx_graphsurgeon."""


def _is_module(name: str) -> bool:
    try:
        return not name.startswith(".") and find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # what its package imports is missing, which is the program's own error
        return False


def main() -> None:
    # click only reads the words, so that the program's own errors and exits stay as they are.
    try:
        given = _command_line.make_context("python -m textir.graphsurgeon", sys.argv[1:]).params
    except click.exceptions.Exit as end:
        sys.exit(end.exit_code)
    except click.UsageError as error:
        error.show()
        sys.exit(2)
    install()
    program = given["program"]
    sys.argv = [program, *given["arguments"]]
    if given["is_module"]:
        if not _is_module(program):
            print(f"error: there is no module {program!r}", file=sys.stderr)
            sys.exit(2)
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    path = program if os.path.isfile(program) else shutil.which(program)
    if path is None:
        print(f"error: {program!r} is neither a file nor a command", file=sys.stderr)
        sys.exit(2)
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    runpy.run_path(path, run_name="__main__")


if __name__ == "__main__":
    main()
