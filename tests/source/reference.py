"""An independent reading of a source text: it is turned into Python, and NumPy runs that.

It shares no code with textir, and knows only what the tests' models use.
"""

import re
from itertools import product

import numpy as np


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


OPERATORS = {
    "Abs": np.abs,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "LessOrEqual": np.less_equal,
    "Range": np.arange,
    "ReduceMean": lambda x, axes: x.mean(tuple(axes), keepdims=True),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": np.reshape,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softmax": softmax,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}
DOTTED = r"(?<![\w.])[a-z_]\w*(?:\.(?!shape\b)[\w{}]+)+"


def family(name):
    pieces = re.split(r"\{(.*?)\}", name)
    for at in range(1, len(pieces), 2):
        first, dots, last = pieces[at].partition("..")
        pieces[at] = map(str, range(int(first), int(last) + 1)) if dots else pieces[at].split(",")
    return ["".join(parts) for parts in product(*([p] if type(p) is str else p for p in pieces))]


def table_of(text):
    weights, rows = {}, text.partition("\nweights {")[2]
    for dims, name, values in re.findall(r"float(\[[\d,]*\])? (\S+) = \{([^}]*)\}", rows):
        array = np.array(eval(f"[{values}]", {"inf": np.inf})).reshape(eval(dims or "[]"))
        weights |= dict.fromkeys(family(name), array)
    return weights | {a: weights[b] for a, b in re.findall(r"(?m)^ *(\S+) = ([\w.]+) *$", rows)}


def as_python(statement):
    label, rest = re.fullmatch(r"(?:\[(\S+)\] )?(.*)", statement).groups()
    rest = re.sub(r"(\w+) <(.*?)> \(", r"partial(\1, \2)(", rest)
    rest = re.sub(DOTTED, lambda name: f'values[own(f"{name[0]}")]', rest)
    return f'path.append(f"{label}."); {rest}; path.pop()' if label else rest


def run_source(text, feed):
    """Return the outputs in their order."""
    text = re.sub(r"#.*", "", text)
    code = re.sub(r"\n {6,}|(?<=[(,])\n +|\n(?=\))", " ", text.partition("\nweights {")[0])
    definitions = re.findall(r"(?ms)^(\w+) \((.*?)\) => \((.*?)\)\s*\{\n(.*?)^\}", code)
    path, values = [], table_of(text) | feed
    scope = {**OPERATORS, **feed, "inf": np.inf, "values": values, "path": path}
    scope["own"] = lambda name: name.replace("self.", "".join(path))
    exec("from functools import partial", scope)
    for number, (name, inputs, outputs, body) in enumerate(definitions):
        lines, depth = [], 1
        for line in filter(None, map(str.strip, body.split("\n"))):
            if loop := re.fullmatch(r"for (\w+) in (\d+)\.\.(\d+) \{", line):
                lines.append(" " * depth + "for {} in range({}, {} + 1):".format(*loop.groups()))
            elif line != "}":
                lines.append(" " * depth + as_python(line))
            depth += bool(loop) - (line == "}")
        if not number:
            for dims, ends in re.findall(r"\[(.*?)\] (\S+?),?(?= |$)", inputs.strip()):
                scope |= dict(zip(dims.split(","), feed[family(ends)[0]].shape, strict=True))
            ends = re.findall(r"\] (\S+?),?(?= |$)", outputs.strip())
            inputs = ", ".join(f"{name}={name}" for name in feed if name.isidentifier())
            outputs = as_python(", ".join(name for each in ends for name in family(each)) + ",")
        exec("\n".join([f"def {name}({inputs}):", *lines, f" return {outputs}"]), scope)
    return [output.astype("f") for output in scope[definitions[0][0]]()]
