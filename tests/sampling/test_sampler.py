import pytest

import textir
from tests.support import model
from textir.sampling.given import Given, as_given
from textir.sampling.sampler import Sampler
from textir.sampling.sizes import SizePlan

GRAPH = "g (float[N,T] x, float[N,S] z) => (float[N,T] y) { y = Neg (x) }"


def only_batches_of_one(feed):
    return feed["x"].shape if len(feed["x"]) == 1 else "too many rows"


def test_it_runs_until_enough_fit_and_then_starts_with_those():
    sampler, tried = Sampler(model(GRAPH), Given()), []
    assert [s.result for s in sampler.sample(only_batches_of_one, 2)] == [(1, 33), (1, 64)]
    assert sampler.failure == "on x[2,7], z[2,9]: too many rows"
    sampler.sample(lambda feed: tried.append(feed["x"].shape))
    assert tried == [(1, 33)]


def test_given_sizes_hold_in_every_plan():
    graph = model(GRAPH)
    sampler = Sampler(graph, as_given(graph, {"T": 5}, {"z": [3, 2]}))
    shapes = {(feed["x"].shape, feed["z"].shape) for feed in map(sampler.make, sampler.plans)}
    assert shapes == {((3, 5), (3, 2))}


def test_the_first_failure_is_the_one_that_is_told():
    with pytest.raises(textir.Error, match=r"^it does not run on x\[9,3\], z\[9,3\]: no$"):
        Sampler(model(GRAPH), Given()).first(lambda feed: "no", "it", [SizePlan(9, 3)])


def test_a_slow_failure_ends_the_search():
    assert Sampler(model(GRAPH), Given()).sample(only_batches_of_one, patience=-1) == []
