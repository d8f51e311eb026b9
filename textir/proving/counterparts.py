"""Which old value a new one equals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from textir.ir.tensor import Tensor
from textir.proving import forms
from textir.proving.normalizer import Normalizer
from textir.proving.symbolic import Symbolic


def kind_of(value: Symbolic) -> Hashable:
    """Equal for values of which one could stand in for the other."""
    is_any_float = value.is_float and value.arithmetic.ignores_rounding
    return None if is_any_float else value.elem_type, value.shape


def are_equal(new: Symbolic, old: Symbolic) -> bool:
    return kind_of(new) == kind_of(old) and new.arithmetic.atoms.are_equal(new.form, old.form)


class Counterparts:
    """Finds a new value among the old model's, by its form."""

    def __init__(self, old: Normalizer, new: Normalizer, hinted: dict[Tensor, Tensor]) -> None:
        self._old, self._new, self._hinted = old, new, hinted
        self._by_outline: dict[Hashable, list[Tensor]] = defaultdict(list)
        for tensor in old.tensors():
            if (key := self._key(old, tensor)) is not None:
                self._by_outline[key].append(tensor)

    @staticmethod
    def _key(model: Normalizer, tensor: Tensor) -> Hashable:
        if value := model.values.get(tensor):
            known = forms.as_constant(value.form)  # weights are not held against each other
            return None if known and known.entries else (kind_of(value), forms.outline(value.form))
        if tensor in model.sizes.values or not model.is_known(tensor):
            return None
        return model.sizes.types[tensor], *model.sizes.whole_numbers(tensor)

    def is_in_reach(self, ours: Tensor, theirs: Tensor) -> bool:
        """Whether the old value is computed wherever the new one is."""
        a = self._old.scopes[ours.producer] if ours.producer else ()
        b = self._new.scopes[theirs.producer] if theirs.producer else ()
        return a == b[: len(a)]

    def _with_key(self, key: Hashable, theirs: Tensor) -> list[Tensor]:
        found = [ours for ours in self._by_outline.get(key, ()) if self.is_in_reach(ours, theirs)]
        return sorted(found, key=lambda ours: ours is not self._hinted.get(theirs))

    def of(self, theirs: Tensor) -> list[Tensor]:
        """Return the equal old values; first the one that the comparison paired it with."""
        found = self._with_key(self._key(self._new, theirs), theirs)
        value = self._new.values.get(theirs)
        return [ours for ours in found if not value or are_equal(value, self._old.values[ours])]

    def untuned(self, theirs: Tensor) -> Iterator[Tensor]:
        """Yield the old values that have this one's formula, with weights that are near."""
        value = self._new.values[theirs]
        atoms = value.arithmetic.atoms
        form = atoms.untuned(value.form)
        for ours in self._with_key((kind_of(value), forms.outline(form)), theirs):
            if atoms.are_near(form, self._old.values[ours].form):
                yield ours
