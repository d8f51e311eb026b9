"""Plants changes amid rewrites. One that is proved harmless must be so, as onnxruntime judges.

`python -m tests.proving.mutants 5000` tries 5,000 in small models, with a line for each.
 A first seed may follow, and then the path of a model to plant them in.
"""

import itertools
import random
import sys
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

import textir
from tests.proving.hosts import HOSTS
from tests.proving.interpreting import random_feed
from tests.proving.planting import KINDS, Planted, name_nodes, planted
from textir.matching.compare import compare
from textir.proving.alignment import Alignment
from textir.proving.proof import Assumption
from textir.proving.prove import prove

REWRITES = {
    "": lambda graph: graph,
    "simplify": textir.simplify,
    "fuse": lambda graph: textir.fuse(textir.opset(graph, 23)),
    "outline": textir.outline,
    "opset 13": lambda graph: textir.opset(graph, 13),
}


class Mutant(NamedTuple):
    """`changed` is `source` with the change. One of them is `old` or `new`, before a rewrite."""

    old: onnx.ModelProto
    new: onnx.ModelProto
    source: onnx.ModelProto
    changed: onnx.ModelProto
    feeds: list
    change: Planted
    setting: str


def _results(proto, feeds):
    """Yield the outputs for each feed, or None where onnxruntime refuses."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = False  # it would share buffers by the sizes that are declared
    try:
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, enable_fallback=0
        )
    except Exception:
        session = None
    for feed in feeds:
        try:
            yield session and session.run(None, feed)
        except Exception:
            yield None


def _rewritten(proto, name):
    return textir.export_onnx(REWRITES[name](textir.import_onnx(proto)))


def mutant(seed, hosts=HOSTS, rewritten=_rewritten):
    """The seeds take the hosts and the kinds of change in turn. Each mutant runs on some input."""
    r = random.Random(seed)
    host, kind = [*hosts][seed % len(hosts)], [*KINDS][seed // len(hosts) % len(KINDS)]
    while True:
        old, feeds = hosts[host](r)
        rewrite, is_after = r.choice([*REWRITES]), r.random() < 0.5
        try:
            source = rewritten(old, rewrite) if is_after else old
            if not source.graph.node or not source.graph.node[0].name.endswith(".0"):
                name_nodes(source)
            for _ in range(4):
                found = planted(source, kind, r)
                if found and found[0] != source and any(_results(found[0], feeds[:6])):
                    new = found[0] if is_after else _rewritten(found[0], rewrite)
                    when = f", {'after' if is_after else 'before'} {rewrite}" * bool(rewrite)
                    return Mutant(old, new, source, found[0], feeds, found[1], host + when)
        except textir.Error:  # the rewrite does not apply
            pass


def _differ(old, new, feeds, tolerance, must_run=True):
    for ours, theirs in zip(_results(old, feeds), _results(new, feeds), strict=True):
        if ours and not theirs and must_run:
            return True
        for a, b in zip(ours, theirs, strict=True) if ours and theirs else ():
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return True
            part = max(tolerance, 2e-3 * (a.dtype == np.float16)) * (a.dtype.kind == "f")
            allowed = part * abs(a[np.isfinite(a)]).max(initial=1) if part else 0
            if not (np.allclose(a, b, 0, allowed, True) if part else np.array_equal(a, b)):
                return True
    return False


def verdict(case):
    """Return what came of a mutant, and the number of nodes in its first place."""
    aligned = Alignment(compare(*map(textir.import_onnx, (case.old, case.new))))
    proof = prove(aligned, seconds=600)
    if proof.proved:
        feeds = case.feeds
        if Assumption.ORDINARY_SIZES in proof.assumptions:
            feeds = [feed for feed in feeds if all(a.size for a in feed.values())] or feeds
        # A node that fails need not be needed, and so a rewrite may drop it.
        is_false = _differ(case.source, case.changed, feeds, 1e-5, must_run=False)
        return "FALSELY PROVED" if is_false or _differ(*case[:2], feeds, 1e-3) else "equivalent", 0
    if not proof.unproved:
        return "but for precision" if proof.but_for_precision else f"given up: {proof.reason}", 0
    first = proof.unproved[0]
    names = {n.name for node in first.old_nodes + first.new_nodes for n in aligned.path(node)}
    size = max(len(first.old_nodes), len(first.new_nodes))
    return "placed elsewhere" if names.isdisjoint(case.change.nodes) else "placed", size


@cache
def _in_file(path):
    """Return what `mutant` needs to plant in one model, each of whose rewrites is made once."""
    graph = textir.load(path)
    shapes = [tensor.value_type.shape for tensor in graph.inputs]
    sizes = {dim: 64 if len(shape) > 2 else 9 for shape in shapes for dim in shape[1:]}
    feeds = [random_feed(graph, sizes | {shapes[0][0]: rows}, rows) for rows in (1, 2)]
    name_nodes(proto := onnx.load(path))
    assert any(_results(proto, feeds)), "it takes none of the inputs that are made up here"
    form = cache(lambda name: _rewritten(proto, name))
    return {path: lambda r: (proto, feeds)}, lambda _, name: form(name)


def _tried(seed, paths):
    case = mutant(seed, *(_in_file(*paths) if paths else ()))
    return *verdict(case), case.setting, *case.change[:2]


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    seeds, counts, worker = itertools.count(first), Counter(), ProcessPoolExecutor(1)
    while counts.total() < count:
        try:
            found = worker.submit(_tried, seed := next(seeds), sys.argv[3:]).result()
        except BrokenProcessPool:  # onnxruntime aborts on some models that are not valid
            found, worker = ["crashed"], ProcessPoolExecutor(1)
        else:
            counts[found[0]] += 1
        print(seed, *found, sep=" | ", flush=True)
    print(dict(counts))
