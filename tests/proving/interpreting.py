"""Works normal forms out with numpy, so that they can be held against onnxruntime.

Floats are float64 here, and only a cast rounds them. Each variable is a row of equal length.
"""

import math

import numpy as np

from tests.support import model, run
from textir.analysis.sizes.algebra import is_variable, substitute
from textir.ir import dtypes
from textir.ir.rewiring import true_inputs
from textir.matching.compare import compare
from textir.proving.alignment import Alignment
from textir.proving.arithmetic import Calculus
from textir.proving.atoms import Atoms
from textir.proving.forms import INDEX, NEGATIVE, Cases
from textir.proving.normalizer import Normalizer
from textir.proving.parameters import COLUMN, parameter
from textir.proving.prove import prove
from textir.proving.sizes import both_sizes
from textir.runtime.evaluate import Evaluator


class OpaqueAtom(Exception):
    """A node has no definition, or its definition did not apply."""


def _quotient(x, by):
    return (x - np.fmod(x, by)) // by


def _rounded(x, elem_type):
    return _wide(x.astype(dtypes.numpy_dtype(elem_type)))


def _wide(x):
    return x.astype(np.int64 if x.dtype.kind in "biu" else np.float64)


#: What atoms do to each element, by their `op` or its first part. They are given the whole `op`.
POINTWISE = {
    "sealed": lambda op, x: x,
    "grouped": lambda op, x: x,
    "widened": lambda op, x: x,
    "cancelling": lambda op, x, y: x + y,
    "0 times": lambda op, x: 0 * x,
    "power of 0": lambda op: np.float64(math.inf),
    "wrap": lambda op, x: _rounded(x, op[1]),
    "cast": lambda op, x: _rounded(x, op[2]),
    "true": lambda op, x: x != 0,
    "NaN": lambda op, x: x != x,
    "<": lambda op, x, y: x < y,
    "<=": lambda op, x, y: x <= y,
    "==": lambda op, x, y: x == y,
    "sqrt": lambda op, x: np.sqrt(x),
    "clip": lambda op, x, low, high: np.clip(x, low, high),
    "leaky": lambda op, x, slope: np.where(x < 0, x * slope, x),
    "Div": lambda op, x, y: _quotient(x, y),
    "Mod": lambda op, x, y: (np.fmod if op[0][1] else np.mod)(x, y),
    "Pow": lambda op, x, y: np.float_power(x, y),
    "Max": lambda op, x, y: np.maximum(x, y),
    "Min": lambda op, x, y: np.minimum(x, y),
    "Abs": lambda op, x: abs(x),
    "Exp": lambda op, x: np.exp(x),
    "Log": lambda op, x: np.log(x),
    "Sin": lambda op, x: np.sin(x),
    "Cos": lambda op, x: np.cos(x),
    "Tanh": lambda op, x: np.tanh(x),
    "Erf": lambda op, x: np.array([*map(math.erf, x)]),
    "Sigmoid": lambda op, x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda op, x: np.logaddexp(x, 0),
}
#: What atoms make of their operand, with a column for each value of the variable that they bind.
REDUCING = {
    "sum": lambda x: x.sum(1),
    "prod": lambda x: x.prod(1),
    "max": lambda x: x.astype(float).max(1, initial=-math.inf),
    "min": lambda x: x.astype(float).min(1, initial=math.inf),
}


def _name(op):
    return _name(op[0]) if isinstance(op, tuple) else op


def index_value(index, values, sizes):
    """Return a `Position` for arrays of its variables, and numbers for its sizes."""

    def number(term):
        found = substitute(term, sizes)
        if not isinstance(found, int):
            raise OpaqueAtom(f"the size {found!r}")
        return found

    total = number(index.offset)
    for digit, c in index.terms:
        if digit.operand is None:
            own = values[digit]
        elif any(number(dim) == 1 for dim in digit.dims):
            own = 0
        else:
            own = index_value(digit.operand, values, sizes) // number(digit.divisor)
        total = total + own * number(c)
    return total


class Interpreter:
    """`arrays` are the inputs in their order. Reading outside an input or a table is a fault."""

    def __init__(self, atoms, arrays, sizes):
        self.atoms, self.arrays, self.sizes = atoms, arrays, sizes
        self._bound = {atom: key[1] for key, each in atoms._buckets.items() for atom in each}
        self._known = {}

    def tensor(self, value):
        if value.shape is None:
            raise OpaqueAtom("a value of unknown rank")
        dims = [substitute(dim, self.sizes) for dim in value.shape]
        if not all(isinstance(dim, int) for dim in dims):
            raise OpaqueAtom(f"the shape {dims}")
        count = math.prod(dims)
        grid = np.indices(dims).reshape(len(dims), count)
        values = {axis.digit: row for axis, row in zip(value.axes, grid, strict=True) if axis.terms}
        found = self.form(value.form, values, count)
        return found.reshape(dims).astype(dtypes.numpy_dtype(value.elem_type))

    def _places(self, indices, values, count):
        rows = [np.broadcast_to(index_value(i, values, self.sizes), count) for i in indices]
        return np.array(rows, np.int64).reshape(len(indices), count)

    def form(self, form, values, count):
        total = np.zeros(count, np.int64)
        if not count:
            return total
        if isinstance(form, Cases):
            holds = self._access(form.test, values, count) != 0
            for side, chosen in ((form.then, holds), (form.otherwise, ~holds)):
                found = self.form(side, {v: row[chosen] for v, row in values.items()}, chosen.sum())
                total = total.astype(np.result_type(total, found))
                total[chosen] = found
            return total
        for factors, (number, _, entries) in form:
            term = number
            for table, indices in entries:
                places = self._places(indices, values, count)
                term = term * table.read(_within(places, table.dims))[0]
            for factor in factors:
                term = term * self._access(factor, values, count)
            total = total + term
        return total

    def _access(self, access, values, count):
        places = self._places(access.indices, values, count)
        if access.atom in (NEGATIVE, INDEX):
            found = places[0] if access.atom == INDEX else _wide(places[0] < 0)
        else:
            known = self._known.setdefault(access.atom, {})
            wanted = [*zip(*places.tolist(), strict=True)] or [()] * count
            if missing := [*dict.fromkeys(place for place in wanted if place not in known)]:
                rows = np.array(missing, np.int64).reshape(len(missing), len(places)).T
                own = np.broadcast_to(self._atom(access.atom, rows), len(missing))
                known.update(zip(missing, _wide(own).tolist(), strict=True))
            found = np.array([known[place] for place in wanted])
        return found**access.power if access.power > 0 else np.float_power(found, access.power)

    def _atom(self, number, places):
        atom, count = self.atoms[number], places.shape[1]
        name, bound = _name(atom.op), self._bound[number]
        names = (*map(parameter, range(atom.parameters)), COLUMN)
        values = {own.digit: row for own, row in zip(names, places, strict=False)}
        if len(places) > atom.parameters:
            _within(places[-1:], [atom.columns])
        if name == "input":
            (_, place), dims = atom.op
            array = self.arrays[place]
            array = array.reshape([n for n, dim in zip(array.shape, dims, strict=True) if dim != 1])
            return array[_within(places, array.shape)]
        if name in POINTWISE:
            return POINTWISE[name](atom.op, *(self.form(f, values, count) for f in atom.operands))
        if name not in ("lookup", "softmax", "hardmax", *REDUCING):
            raise OpaqueAtom(self._described(atom))
        extents = [substitute(variable.high + 1, self.sizes) for variable in bound]
        if name == "lookup":
            source, *chosen = atom.operands
            for variable, extent, form in zip(bound, extents, chosen, strict=True):
                index = self.form(form, values, count)
                values[variable.digit] = np.where(index < 0, index + extent, index)
            return self.form(source, values, count)
        (over,), (extent,) = bound, extents
        values = {v: row.repeat(extent) for v, row in values.items()}
        values[over.digit] = np.tile(np.arange(extent), count)
        found = self.form(atom.operands[0], values, count * extent).reshape(count, extent)
        if name == "hardmax":
            return found.argmax(1) == places[0]
        if name != "softmax":
            return REDUCING[name](found)
        weights = np.exp(found - found.max(1, keepdims=True))
        return weights[np.arange(count), _within(places[:1], [extent])[0]] / weights.sum(1)

    def _described(self, atom):
        if _name(atom.op) == "element":
            atom = self.atoms[atom.operands[0][0][0][0].atom]
        return str(atom.op)[:200]


def _within(places, dims):
    for row, dim in zip(places, dims, strict=True):
        assert row.min() >= 0 and row.max() < dim, f"{row} is read of {dim}"
    return tuple(places)


def _graph(source):
    return model(source) if isinstance(source, str) else source


class NormalForms:
    """Of a graph or its text."""

    def __init__(self, source, ignores_rounding=False):
        self.graph = _graph(source)
        aligned = Alignment(compare(self.graph, self.graph.copy()))
        self._flat, self._atoms = aligned.old, Atoms()
        arithmetic = Calculus(self._atoms, ignores_rounding)
        self._model = Normalizer(both_sizes(aligned)[0], arithmetic, Evaluator())
        with np.errstate(all="ignore"):
            for place, tensor in enumerate(true_inputs(self._flat)):
                self._model.leaf(tensor, ("input", place))
            self._model.run()

    def outputs(self, feed):
        inputs = true_inputs(self._flat)
        sizes = {
            str(dim): size
            for tensor in inputs
            for dim, size in zip(
                self._model.sizes.shape(tensor), np.shape(feed[tensor.name]), strict=True
            )
            if is_variable(dim)
        }
        interpreter = Interpreter(self._atoms, [np.asarray(feed[t.name]) for t in inputs], sizes)
        with np.errstate(all="ignore"):
            return [interpreter.tensor(self._model.value(t)) for t in self._flat.outputs]


def random_feed(graph, sizes=None, seed=0):
    """Named dims are 3 unless `sizes` has them. Integers are 0 or 1, so that they can be indices."""
    rng, feed = np.random.default_rng(seed), {}
    for tensor in true_inputs(graph):
        dims = [
            d if isinstance(d, int) else (sizes or {}).get(d, 3) for d in tensor.value_type.shape
        ]
        dtype = np.dtype(dtypes.numpy_dtype(tensor.elem_type))
        values = rng.integers(0, 2, dims) if dtype.kind in "biu" else rng.normal(size=dims)
        feed[tensor.name] = np.asarray(values).astype(dtype)
    return feed


def assert_close(got, expected, tolerance=1e-4):
    assert [(a.dtype, a.shape) for a in got] == [(b.dtype, b.shape) for b in expected]
    for a, b in zip(got, expected, strict=True):
        if a.dtype.kind == "f":
            allowed = max(tolerance, 1e-2 * (a.dtype == np.float16))
            np.testing.assert_allclose(a, b, allowed, allowed)
        else:
            np.testing.assert_array_equal(a, b)


def assert_defined(source, *sizes, tolerance=1e-4, ignores_rounding=False, **given):
    """The normal form has no opaque atom, and gives what onnxruntime gives.

    Each of `sizes` is a dict for the named dims. Inputs that are not `given` are random.
    """
    forms = NormalForms(source, ignores_rounding)
    for seed, each in enumerate(sizes or [{}]):
        feed = random_feed(forms.graph, each, seed) | given
        assert_close(forms.outputs(feed), run(forms.graph, feed), tolerance)


def proof_of(old, new):
    """Of two graphs or texts."""
    return prove(Alignment(compare(_graph(old), _graph(new))), seconds=600)
