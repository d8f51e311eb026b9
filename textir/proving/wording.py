"""A proof in words."""

from __future__ import annotations

from textir.errors import clip, first_few, plural
from textir.proving.proof import Proof, Unproved

_PLACES = 3


def proof_lines(proof: Proof) -> list[str]:
    """Return the headline, and under it what the proof takes for granted, if anything."""
    assumed = f"  assuming that {'; '.join(proof.assumes)}"
    return [_headline(proof), assumed] if proof.assumes else [_headline(proof)]


def place_name(place: Unproved) -> str:
    """Such as `q_proj.weight in layers.3`, with the reason if there is one."""
    name = clip(place.where, 70)
    if place.layer not in place.where:
        name += f" in {clip(place.layer, 70)}"
    return f"{name} ({clip(place.reason)})" if place.reason else name


def _headline(proof: Proof) -> str:
    if proof.proved:
        return "proved equivalent"
    if proof.but_for_precision:
        return "the same computation but for precision"
    if proof.reason or not proof.unproved:
        return f"not proved: {clip(proof.reason, 200)}" if proof.reason else "not proved"
    places = plural(len(proof.unproved), "place")
    names = ", ".join(first_few(list(dict.fromkeys(map(place_name, proof.unproved))), _PLACES))
    if proof.ignores_rounding:
        return f"the same computation but for precision and {places}: {names}"
    return f"proved equivalent but for {places}: {names}"
