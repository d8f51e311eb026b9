"""textir beside its peers: `python benchmarks/run.py [JOB ...]`.

With PYTHONPATH set to a checkout of a release, it measures that release.
Needs the `bench` extra, the network for the models, and 10 GB of temporary disk.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
MODELS = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_q": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}
JOBS: dict[str, Callable[[], None]] = {}


class Cost(NamedTuple):
    """`seconds` are of CPU time, children included, which other work on the machine sways less."""

    seconds: float
    wall: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.wall:.2f} s wall), {self.megabytes:,.0f} MB"


def measure(*arguments: str, repeats: int = 3) -> Cost:
    """Return the best time of a whole process, and the peak memory of it or a child."""
    costs = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, int("diff" in arguments)):
            sys.exit(f"failed: {arguments}")
        per_megabyte = 1e6 if sys.platform == "darwin" else 1e6 / 1024
        wall = time.perf_counter() - started
        costs.append(Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / per_megabyte))
    return min(costs)


def ours(*arguments: str, repeats: int = 3) -> Cost:
    return measure("-m", "textir", *arguments, repeats=repeats)


def python(code: str, repeats: int = 1) -> Cost:
    return measure("-W", "ignore", "-c", code, repeats=repeats)


def helper(script: str, *arguments: str) -> None:
    """In a process of its own, since a child inherits its parent's peak memory."""
    subprocess.run([sys.executable, str(HERE / script), *arguments], check=True)


def model(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(*MODELS[name]))


def compare(title: str, mine: Cost, theirs: Cost) -> None:
    ratios = theirs.seconds / mine.seconds, theirs.megabytes / mine.megabytes
    print(
        f"{title}: {mine} against {theirs}: {ratios[0]:.1f}× faster, 1/{ratios[1]:.1f} the memory"
    )


def job(run: Callable[[], None]) -> Callable[[], None]:
    JOBS[run.__name__] = run
    return run


@job
def printing() -> None:
    path = model("kokoro")
    printer = f"import onnx; open('theirs', 'w').write(onnx.printer.to_text(onnx.load({path!r})))"
    compare("print kokoro", ours("print", path), python(printer))
    ours("convert", path, "kokoro.onnxtxt", repeats=1)
    parser = "import onnx; onnx.save(onnx.parser.parse_model(open('theirs').read()), 'b.onnx')"
    compare("kokoro's text to .onnx", ours("convert", "kokoro.onnxtxt", "a.onnx"), python(parser))


@job
def simplify() -> None:
    path = model("piper")
    slim = f"import onnxslim; onnxslim.slim({path!r}, 'b.onnx')"
    compare(
        "simplify piper", ours("apply", path, "-c", "simplify", "-o", "a.onnx"), python(slim, 2)
    )


@job
def layered() -> None:
    """`MODELS` in the environment lists more files, such as your own exports."""
    for size in ("6000", "60000"):
        helper("synthetic.py", size, f"{size}.onnx")
    more = filter(None, os.environ.get("MODELS", "").split(os.pathsep))
    for path in (model("piper"), model("kokoro"), *more, "6000.onnx", "60000.onnx"):
        flat, by_layers = (
            ours("print", path, repeats=2),
            ours("print", "--layered", path, repeats=2),
        )
        ratio = by_layers.seconds / flat.seconds
        print(f"print --layered {Path(path).name}: {by_layers}: {ratio:.1f}× the flat {flat}")
        as_source = ours("print", "--source", path, repeats=2)
        ratio = as_source.seconds / by_layers.seconds
        print(f"print --source {Path(path).name}: {as_source}: {ratio:.1f}× the layered")


@job
def pieces() -> None:
    """`PAIRS` in the environment lists more models, an old and a new one in turn."""
    path = model("minilm")
    python(f"import onnxslim; onnxslim.slim({path!r}, 'slim.onnx')")
    more = list(filter(None, os.environ.get("PAIRS", "").split(os.pathsep)))
    pairs = [(path, "slim.onnx"), (path, model("minilm_q"))]
    for old, new in (*pairs, *zip(more[::2], more[1::2], strict=True)):
        print(f"diff {Path(new).name}: {ours('diff', old, new, repeats=1)}")
        print(f"diff --run {Path(new).name}: {ours('diff', old, new, '--run', repeats=1)}")
    for count in (20, 200):
        for name, last in (("old", "Add"), ("new", "Sub")):
            nodes = " ".join(f"v{i + 1} = Sin (v{i})" for i in range(count))
            Path(f"{name}.onnxtxt").write_text(
                '<ir_version: 8, opset_import: ["" : 17]> g (float[1024,1024] v0) => '
                f"(float[1024,1024] y) {{ {nodes} y = {last} (v{count}, v0) }}"
            )
        cost = ours("diff", "old.onnxtxt", "new.onnxtxt", "--run", repeats=1)
        print(f"diff --run on a chain of {count} values of 4 MB: {cost}")


@job
def interactive() -> None:
    ours("convert", model("piper"), "piper.onnxtxt", repeats=1)
    helper("in_process.py", "piper.onnxtxt")


@job
def edits() -> None:
    for size in ("6000", "60000"):
        helper("synthetic.py", size, f"{size}.onnx")
    for path in (model("piper"), "6000.onnx", "60000.onnx"):
        helper("edits.py", path)


@job
def start() -> None:
    compare("--help", ours("--help", repeats=5), python("import onnx", 5))


@job
def large() -> None:
    helper("synthetic.py", "heavy", "large.onnx")
    edits = ("apply", "large.onnx", "-c", "fold; cleanup; prefix p_", "-o", "out.onnx")
    print(f"fold; cleanup; prefix p_ on 3 GB: {ours(*edits, repeats=1)}")
    print(f"diff of the two: {ours('diff', 'large.onnx', 'out.onnx', repeats=1)}")


@job
def scaling() -> None:
    for size in ("6000", "60000"):
        helper("synthetic.py", size, f"{size}.onnx")
        ours("convert", f"{size}.onnx", f"{size}.onnxtxt", repeats=1)
        ours(
            "apply",
            f"{size}.onnx",
            "-c",
            "rename --short; fold",
            "-o",
            f"{size}.new.onnx",
            repeats=1,
        )
    commands = [
        ("print", "N.onnx"),
        ("print", "--layered", "N.onnx"),
        ("print", "--source", "N.onnx"),
        ("convert", "N.onnxtxt", "a.onnx"),
        ("check", "N.onnxtxt"),
        ("diff", "N.onnx", "N.new.onnx"),
        ("draw", "N.onnx", "-o", "a.svg"),
        ("apply", "N.onnx", "-c", "simplify"),
        ("apply", "N.onnx", "-c", "prefix p_; toposort; cleanup"),
        ("apply", "N.onnx", "-c", "opset 18; dims batch=1; infer"),
        ("apply", "N.onnx", "-c", "merge N.onnx y=x"),
        ("apply", "N.onnx", "-c", "rewrite { b = Tanh (a) } => { b = Erf (a) }; remove *Relu"),
    ]
    for command in commands:
        small, big = (
            ours(*(word.replace("N.", f"{size}.") for word in command), repeats=1)
            for size in (6000, 60000)
        )
        ratios = (
            f"{big.seconds / small.seconds:.1f}× the time, {big.megabytes / small.megabytes:.1f}×"
        )
        print(f"{' '.join(command)}: {big} on 60,000 nodes: {ratios} the memory of 6,000")


@job
def shapes() -> None:
    simplifying, checking = ("apply", "m.onnx", "-c", "simplify"), ("check", "m.onnx")
    for shape, size, commands in (
        ("equal_nodes", 20000, [simplifying]),
        ("wide_if", 10000, [simplifying]),
        ("symbolic_chain", 10000, [simplifying]),
        ("functions", 5000, [simplifying, checking]),
        ("doubling_calls", 40, [simplifying, checking]),
    ):
        for command in commands:
            costs = []
            for part in (size // 10, size):
                helper("shapes.py", shape, str(part), "m.onnx")
                costs.append(ours(*command, repeats=1))
            ratio = costs[1].seconds / costs[0].seconds
            print(
                f"{' '.join(command)}: {costs[1]} on {shape} {size:,}: {ratio:.1f}× a tenth of it"
            )


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            JOBS[name]()
            os.chdir(HERE)
