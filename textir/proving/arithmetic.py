"""Adding and multiplying normal forms, in exact arithmetic but for sums that floats would spoil."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from textir.proving import forms
from textir.proving.atoms import Atoms, Linearity
from textir.proving.forms import (
    INDEX,
    ZERO,
    Access,
    Cases,
    Normal,
    Product,
    Summands,
    as_constant,
    by_cases,
    constant,
    in_order,
    leaf_count,
    product_of,
)
from textir.proving.indices import Position, Substitution, substitution
from textir.proving.parameters import COLUMN, parameter
from textir.proving.proof import Assumption
from textir.proving.summing import summed_table
from textir.proving.tables import ONE, Coefficient, ComputedTable, Rough, TableEntry, applied

#: A form with more cases or summands becomes an atom, so that cost stays linear.
MAX_CASES, _MAX_SUMMANDS = 24, 256
#: Beside a larger coefficient a sum loses digits, so that its order counts.
_HUGE = 2.0**16
#: A sum that is not to be taken apart, and a form that is a factor of a product.
SEALED, GROUPED = "sealed", "grouped"


class Calculus:
    """Operations on the forms of both models. With `ignores_rounding`, data is never rounded."""

    def __init__(self, atoms: Atoms, ignores_rounding: bool = False) -> None:
        self.atoms, self.ignores_rounding = atoms, ignores_rounding
        atoms.ignores_rounding = ignores_rounding
        #: What each model's forms take for granted, and where.
        self._relied: dict[Assumption, tuple[set[Hashable], set[Hashable]]] = defaultdict(
            lambda: (set(), set())
        )
        #: The bounds of the Clips that were met, by the atoms of their operands.
        self.clips: dict[Hashable, set[tuple[Coefficient, Coefficient]]] = defaultdict(set)
        #: What was taken for granted since this was last emptied.
        self.recent: list[tuple[Assumption, Hashable]] = []
        self._grouped: dict[tuple[Normal, bool], Normal] = {}

    def rely(self, assumption: Assumption, place: Hashable) -> None:
        self._relied[assumption][self.atoms.first_new < math.inf].add(place)
        self.recent.append((assumption, place))

    def _vanishes(self, form: Normal) -> bool:
        """Whether 0 times a form is 0."""
        if self.atoms.is_partial(form):
            return False
        if self.atoms.has_masked_rows(form):
            self.rely(Assumption.NO_MASKED_ROW, ("0 times", forms.atoms_in(form)))
        return True

    @property
    def assumptions(self) -> list[Assumption]:
        """Where both models rely on one in the same way, they are equal without it too."""
        return [each for each in Assumption if self._relied[each][0] != self._relied[each][1]]

    def moved(self, form: Normal, move: Substitution) -> Normal:
        """Return a form at other indices."""
        if not move:
            return form
        if isinstance(form, Cases):
            test = Access(form.test.atom, move(form.test.indices))
            return forms.select(test, self.moved(form.then, move), self.moved(form.otherwise, move))
        return self._gathered(self._moved_summand(f, c, move) for f, c in form)

    def _moved_summand(
        self, factors: Product, coefficient: Coefficient, move: Substitution
    ) -> tuple[Product, Coefficient]:
        if coefficient.entries:
            entries = [TableEntry(table, move(indices)) for table, indices in coefficient.entries]
            coefficient = Coefficient(coefficient.number, coefficient.slack)
            for entry in entries:
                coefficient = coefficient.times(_looked_up(entry))
        found = []
        for atom, indices, power in factors:
            indices = move(indices)
            number = forms.as_number(forms.of_index(indices[0])) if atom == INDEX else None
            if number is not None and power > 0:
                coefficient = coefficient.times(Coefficient(number**power))
            else:
                found.append(Access(atom, indices, power))
        return product_of(found) if len(found) > 1 else tuple(found), coefficient

    def opened(self, access: Access) -> list[Normal]:
        """Return the operands of an atom that binds no variable, at the indices of an access."""
        atom = self.atoms[access.atom]
        names = (*map(parameter, range(atom.parameters)), COLUMN)[: len(access.indices)]
        move = substitution(names, access.indices)
        return [self.moved(operand, move) for operand in atom.operands]

    def computed(
        self,
        name: Hashable,
        function: Callable[..., Any],
        *operands: Coefficient,
        smooth: bool = True,
    ) -> Coefficient:
        """Return a function of constants. That of tables is worked out when it is read."""
        if not any(operand.entries for operand in operands):
            value, slack = applied(function, [operand[:2] for operand in operands], smooth)
            if np.isnan(value):
                raise ArithmeticError
            return Coefficient(value.item(), float(slack))
        dims: dict[Position, int] = {}
        for table, indices in (entry for operand in operands for entry in operand.entries):
            for index, dim in zip(indices, table.dims, strict=True):
                dims[index] = min(dims.get(index, dim), dim)
        names = {index: parameter(slot) for slot, index in enumerate(dims)}
        inner = [
            c._replace(
                entries=tuple(TableEntry(t, tuple(map(names.__getitem__, i))) for t, i in c[2])
            )
            for c in operands
        ]

        def entries(indices: Sequence[Any]) -> Rough:
            self.atoms.tick()
            values = {own.digit: i for own, i in zip(names.values(), indices, strict=True)}
            return applied(function, [operand.at(values)[:2] for operand in inner], smooth)

        table = self.atoms.table(ComputedTable((name, *inner), [*dims.values()], entries))
        return Coefficient(1, 0, (TableEntry(table, tuple(dims)),))

    def _plus(self, one: Coefficient, other: Coefficient) -> Coefficient:
        if one.entries != other.entries:
            total = self.computed("add", np.add, *sorted((one, other), key=lambda c: c.entries))
            total.entries[0].table.is_verbatim = one.is_verbatim and other.is_verbatim
            return total
        number, slack = one.number + other.number, one.slack + other.slack
        if math.isnan(number):
            raise ArithmeticError
        if not math.isfinite(number):
            slack = 0
        return Coefficient(0 if abs(number) <= slack else number, slack, one.entries)

    def _gathered(self, summands: Iterable[tuple[Product, Coefficient]]) -> Summands:
        totals: dict[Product, Coefficient] = {}
        for factors, c in summands:
            totals[factors] = self._plus(totals[factors], c) if factors in totals else c
        return in_order(totals.items())

    def each(self, function: Callable[..., Normal], *operands: Normal) -> Normal:
        """Apply a function of sums to each case of some forms."""
        if not any(isinstance(operand, Cases) for operand in operands):
            return function(*operands)
        if math.prod(map(leaf_count, operands)) > MAX_CASES**2:
            operands = tuple(self.limited(form, 1) for form in operands)
        return self.limited(by_cases(function, *operands))

    def limited(self, form: Normal, cases: int = MAX_CASES) -> Normal:
        return self.grouped(form, exactly=True) if leaf_count(form) > cases else form

    def add(self, one: Summands, other: Summands, digits: int = 0) -> Normal:
        """`digits` are those of the float type; integers have none."""
        if not one or not other:
            return one or other
        total = self._gathered(one + other)
        if not digits or (len(one) == len(other) == 1 and not one[0][0] and not other[0][0]):
            if digits and not total:  # the last digits of two constants may be what is wanted
                return constant(self.computed("add", np.add, one[0][1], other[0][1]))
            return self.grouped(total, exactly=True) if len(total) > _MAX_SUMMANDS else total
        if total and not total[0][0] and math.isinf(total[0][1].number) and not total[0][1].entries:
            return total[:1]
        if self._cancels(one, other, dict(total), digits):
            return self.atoms.apply(("cancelling", SEALED), sorted_forms((one, other)))
        if len(total) > 1 and any(map(is_huge, total)):
            return self.atoms.apply(SEALED, (total,), linearity=Linearity.POSITIVE)
        return self.grouped(total) if len(total) > _MAX_SUMMANDS else total

    def _cancels(
        self, one: Summands, other: Summands, total: dict[Product, Coefficient], digits: int
    ) -> bool:
        """Whether a summand all but vanishes that was large enough to round the others."""
        ours = dict(one)
        for factors, theirs in other:
            if factors not in ours or not (
                factors or theirs[1:] != (0, ()) or ours[factors][1:] != (0, ())
            ):
                continue
            before = max(theirs.peak, ours[factors].peak)
            after = total[factors].peak if factors in total else 0
            if factors and not before <= after * 16:
                return True
            if not factors:
                # Its slack tells of summands that have cancelled little by little.
                before = max(before, ours[factors].slack * 2 ** min(digits, 24) / 16)
                others = min((c.peak for f, c in total.items() if f), default=math.inf)
                if math.isinf(before) or before > max(after, others) * 2 ** (digits // 3):
                    return True
        return False

    def grouped(self, form: Normal, exactly: bool = False) -> Normal:
        """Return a form as one summand. Integers must be grouped `exactly`, without a factor."""
        if not isinstance(form, Cases) and len(form) < 2:
            return form
        if (form, exactly) not in self._grouped:
            self._grouped[form, exactly] = self.atoms.apply(
                (GROUPED, exactly),
                (form,),
                linearity=Linearity.SMOOTH if exactly else Linearity.LINEAR,
                is_nonnegative=not exactly and self.is_nonnegative(form),
                is_positive=not exactly and self.is_positive(form),
            )
        return self._grouped[form, exactly]

    def multiply(self, one: Summands, other: Summands, exactly: bool = False) -> Normal:
        if not (one and other) and not exactly and not self._vanishes(one or other):
            return self.atoms.apply("0 times", (one or other,), is_partial=True)
        for factor, rest in ((as_constant(one), other), (as_constant(other), one)):
            if factor is not None:
                if len(rest) > 1 and (is_huge(((), factor)) or not factor.is_finite):
                    return by_cases(self._scaled, self.grouped(rest, exactly), constant(factor))
                return self._scaled(rest, constant(factor))
        return by_cases(_times, self.grouped(one, exactly), self.grouped(other, exactly))

    @staticmethod
    def _scaled(form: Summands, factor: Summands) -> Summands:
        if not factor:
            return ZERO
        if forms.as_number(factor) == 1:  # its slack would set apart what is the same
            return form
        scaled = ((factors, c.times(factor[0][1])) for factors, c in form)
        return tuple([summand for summand in scaled if summand[1].number])

    def power(self, form: Summands, exponent: int) -> Normal:
        """Raise to a whole power other than 0."""
        return by_cases(lambda leaf: self._power(leaf, exponent), self.grouped(form))

    def _power(self, form: Summands, exponent: int) -> Normal:
        if not form:
            return (
                ZERO
                if exponent > 0
                else self.atoms.apply(("power of 0", exponent), is_partial=True)
            )
        ((factors, coefficient),) = form

        def raised(c: Coefficient) -> Coefficient:
            return self.computed(("power", exponent), lambda x: np.float_power(x, exponent), c)

        found = raised(coefficient._replace(entries=()))
        for entry in coefficient.entries:
            found = found.times(raised(Coefficient(1, 0, (entry,))))
        factors = product_of(f._replace(power=f.power * exponent) for f in factors)
        return in_order([(factors, found)])

    def total(self, one: Normal, other: Normal, over: Position, exactly: bool = False) -> Normal:
        """Return the sum of two forms' product over all values of a variable."""
        if (name := over.digit) is None:
            return self.each(lambda a, b: self.multiply(a, b, exactly), one, other)
        for form, rest in ((one, other), (other, one)):
            if not exactly and form == ZERO and not self._vanishes(rest):
                raise ArithmeticError
            # A mask that hides whole rows is a factor like any other.
            if isinstance(form, Cases) and ZERO in form[1:]:
                if all(name not in i.variables for i in form.test.indices) and self._vanishes(rest):
                    sides = (self.total(side, rest, over, exactly) for side in form[1:])
                    return forms.select(form.test, *sides)
        product = by_cases(_times, self.grouped(one, exactly), self.grouped(other, exactly))
        if isinstance(product, Cases):
            product = self.grouped(product, exactly)
        if not product:
            return ZERO
        if isinstance(product, Cases):
            raise LookupError
        ((factors, (number, slack, entries)),) = product

        def varies(holder: Access | TableEntry) -> bool:
            return any(name in index.variables for index in holder.indices)

        inside = tuple(filter(varies, factors)), Coefficient(1, 0, tuple(filter(varies, entries)))
        outside = (
            tuple(f for f in factors if not varies(f)),
            Coefficient(number, slack, tuple(e for e in entries if not varies(e))),
        )
        if inside == ((), ONE):
            assert name.high is not None
            found: Normal = forms.of_index(over * 0 + name.high + 1)
        elif not inside[0] and (summed := summed_table(self.atoms, inside[1], over)):
            found = constant(summed)
        else:
            found = self.atoms.apply(
                ("sum", exactly),
                ((inside,),),
                bound=(over,),
                linearity=Linearity.SMOOTH if exactly else Linearity.LINEAR,
                is_data=bool(inside[1].entries) and not exactly,
                is_nonnegative=not exactly and self.is_nonnegative((inside,)),
                is_positive=not exactly and self.is_positive((inside,)),
            )
        return by_cases(_times, found, (outside,))

    def is_nonnegative(self, form: Normal) -> bool:
        return all(
            c.number > 0
            and not c.entries
            and all(f.power % 2 == 0 or self._has_no_sign(f) for f in factors)
            for leaf in forms.leaves(form)
            for factors, c in leaf
        )

    def _has_no_sign(self, factor: Access) -> bool:
        return self.atoms[factor.atom].is_nonnegative or self.atoms[factor.atom].is_positive

    def is_positive(self, form: Normal) -> bool:
        return self.is_nonnegative(form) and all(
            any(all(self.atoms[f.atom].is_positive for f in factors) for factors, _ in leaf)
            for leaf in forms.leaves(form)
        )


def _times(one: Summands, other: Summands) -> Summands:
    """Of forms that have one summand at most."""
    if not one or not other:
        return ZERO
    ((a, a_factor),), ((b, b_factor),) = one, other
    return in_order([(product_of(a + b), a_factor.times(b_factor))])


def is_huge(summand: tuple[Product, Coefficient]) -> bool:
    """The sizes of a large table's entries are not known."""
    c = summand[1]
    return abs(c.number) > _HUGE or (bool(c.entries) and _HUGE < c.peak < math.inf)


def _looked_up(entry: TableEntry) -> Coefficient:
    """Return an entry as a number, if its indices are numbers."""
    table, indices = entry
    places = [i.offset for i in indices if not i.terms and isinstance(i.offset, int)]
    if len(places) == len(indices) and all(
        0 <= p < d for p, d in zip(places, table.dims, strict=True)
    ):
        value, slack = table.read([np.array(place) for place in places])
        if not np.isnan(value):
            return Coefficient(np.asarray(value).item(), float(slack))
    return Coefficient(1, 0, (entry,))


def sorted_forms(operands: Iterable[Normal]) -> list[Normal]:
    """Put the operands of a commutative operation in an order that no coefficient decides."""

    def order(form: Normal) -> Any:
        found = list(forms.accesses(form))
        return [(a.atom, a.power) for a in found], [[i.rank for i in a.indices] for a in found]

    return sorted(operands, key=order)
