"""Seeded, runnable models full of what there is to fold, merge and remove, in subgraphs too."""

import itertools
import random

import numpy as np

INPUTS = "float[N,4] x, float[N,4] z, bool c"


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counter = itertools.count()

    def body(self, wide, narrow, length, depth):
        """`wide` values are float[N,4], `narrow` ones float[4]. Return lines and the last wide."""
        wide, narrow, lines = list(wide), list(narrow), []
        pick = self.random.choice
        for _ in range(length):
            v, a, b, k = f"v{next(self.counter)}", pick(wide[-4:]), pick(wide), pick(narrow)
            values = ", ".join(
                pick(["0.0", "-0.0", "1.0", "1.0", "2.5", "1e-12"]) for _ in range(4)
            )
            narrow_forms = [
                f"{v} = Constant <value = float[4] {{{values}}}> ()",
                f"{v} = {pick(['Add', 'Mul'])} ({k}, {pick(narrow)})",
                f"{v} = {pick(['Abs', 'Neg', 'Identity'])} ({k})",
            ]
            wide_forms = [
                f"{v} = {pick(['Add', 'Sub', 'Mul', 'Max'])} ({a}, {pick([b, k])})",
                f"[n{v}] {v} = {pick(['Tanh', 'Neg', 'Identity', 'Relu'])} ({a})",
                f"{v} = LeakyRelu <alpha = {pick([0.1, 0.2])}> ({a})",
                f"{v}k = Constant <value_float = {pick([0.0, -0.0, 1.0])}> () "
                f"{v} = {pick(['Add', 'Sub', 'Mul'])} ({a}, {v}k)",
                f"{v} = Cast <to = 1> ({a})",
                f"{v}t = Transpose <perm = [1, 0]> ({a}) {v} = Transpose <perm = [1, 0]> ({v}t)",
                f"{v}s = Shape ({b}) {v} = {pick(['Reshape', 'Expand'])} ({a}, {v}s)",
                f"{v}s = Shape <start = 1> ({b}) {v}f = Cast <to = 1> ({v}s) {v} = Div ({a}, {v}f)",
                f"{v}a, {v}b = Split <axis = 1, num_outputs = 2> ({a}) {v} = Concat <axis = 1> ({v}b, {v}a)",
                f"{v} = lib.Scale <by = {pick([1.0, 3.0])}> ({a})",
            ]
            roll = self.random.random()
            if roll < 0.12 and depth < 2:
                lines.append(self.control(v, a, wide, narrow, depth))
            else:
                lines.append(pick(narrow_forms if roll > 0.75 else wide_forms))
            (narrow if roll > 0.75 else wide).append(v)
        return lines, wide[-1]

    def control(self, v, a, wide, narrow, depth):
        def branch(extra=()):
            lines, last = self.body([*wide, *extra], [*narrow, f"{v}w"], 3, depth + 1)
            return f"<float[4] {v}w = {{1, 2, 3, 4}}> {{ {' '.join(lines)} {v}r = Identity ({last})"

        if self.random.random() < 0.3:
            signature = f"(int64 {v}i, bool {v}c, float[N,4] {v}p) => (bool {v}d, float[N,4] {v}r)"
            body = f"{branch([f'{v}p'])} {v}d = Identity ({v}c) }}"
            return f"{v} = Loop (two, yes, {a}) <body = step {signature} {body}>"
        branches = [
            f"{name}_branch = {name} () => (float[N,4] {v}r) {branch()} }}"
            for name in ("then", "else")
        ]
        return f"{v} = If ({self.random.choice(['c', 'yes', 'no'])}) <{', '.join(branches)}>"


def random_text(seed, length=14):
    lines, last = _Writer(seed).body(["x", "z"], ["w"], length, 0)
    nodes = "\n  ".join(lines)
    return f"""<ir_version: 10, opset_import: ["" : 18, "lib" : 1]>
g ({INPUTS}) => (float[N,4] y, float[N,4] again)
<float[4] w = {{1, -2, 3, 0.5}}, bool yes = {{1}}, bool no = {{0}}, int64 two = {{2}}> {{
  {nodes}
  y = Identity ({last})
  again = Identity ({last})
}}
<domain: "lib", opset_import: ["" : 18]>
Scale <by> (p) => (q) {{
  one = Constant <value_float = 1.0> ()
  root = Sqrt (one)
  factor = Constant <value_float: float = @by> ()
  half = Mul (p, root)
  q = Mul (half, factor)
}}
"""


def random_feeds(prefix=""):
    generator = np.random.default_rng(0)
    for rows, condition in ((3, True), (1, False), (0, True)):
        x, z = generator.normal(size=(2, rows, 4)).astype(np.float32)
        x[:, 0] = -0.0
        yield {f"{prefix}x": x, f"{prefix}z": z, f"{prefix}c": np.array(condition)}
