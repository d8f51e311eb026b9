"""From two models and a proof to a verdict: test what is left, conclude, and blame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from textir.equivalence.common_inputs import common_sampler
from textir.equivalence.evidence import Evidence
from textir.equivalence.losses import MUCH
from textir.equivalence.padding import ODDITY, LeftPadded, try_left_padded
from textir.equivalence.pairs import ModelPair
from textir.equivalence.pieces import StepErrors, piece_of
from textir.equivalence.ranking import can_rank, rank_layers
from textir.equivalence.search import TrialSearch
from textir.equivalence.trials import NewModelFails, PairRunner, TrialLog
from textir.equivalence.verdict import Verdict
from textir.equivalence.widening import untangled, widened
from textir.equivalence.yardstick import LossMeter
from textir.errors import Error, clip, first_few, listing, plural
from textir.matching.changes import Comparison
from textir.proving.alignment import Alignment
from textir.proving.proof import Proof
from textir.proving.prove import prove
from textir.runtime.process import WORKER
from textir.runtime.run import runnable
from textir.sampling.arrays import DEFAULT, Gap, Tolerance
from textir.sampling.given import Feed, Given, describe_feed
from textir.sampling.styles import PLAIN, Style

#: Without a proof there is no verdict, so one that is to be tested gets longer than a review's.
PROOF_SECONDS = 300
#: On how many ordinary inputs the pieces are measured.
_MEASURED = 2


def verify(
    aligned: Alignment,
    proof: Proof,
    given: Given | None = None,
    tolerance: Tolerance = DEFAULT,
    ranked: bool = False,
) -> Verdict:
    """Test what a proof leaves open. `given` uses the old model's names.

    If only the new model is quantised, its layers can be `ranked` by what they cost at the outputs.
    """
    given = given or Given()
    try:
        WORKER.start()
        pair = ModelPair(aligned, given)
        verdict = _verdict(pair, untangled(pair, proof), tolerance)
    except Error as error:
        verdict = Verdict(reason=str(error))
    verdict.proof = proof
    if ranked and can_rank(aligned.original):
        verdict.ranking = rank_layers(aligned, given)
    return verdict


def verify_comparison(
    result: Comparison,
    given: Given | None = None,
    tolerance: Tolerance = DEFAULT,
    ranked: bool = False,
) -> Verdict:
    """Align and prove first."""
    try:
        aligned = Alignment(result)
    except Error as error:
        return Verdict(reason=str(error), proof=Proof(reason=str(error)))
    return verify(aligned, prove(aligned, PROOF_SECONDS), given, tolerance, ranked)


def _verdict(
    pair: ModelPair, proof: Proof, tolerance: Tolerance, may_widen: bool = True
) -> Verdict:
    with ExitStack() as stack:
        models = stack.enter_context(runnable(pair.old)), stack.enter_context(runnable(pair.new))
        sampler = common_sampler(pair, *models)
        evidence, meter = Evidence(pair, proof, sampler, tolerance, stack), LossMeter(pair, sampler)
        runner = PairRunner(pair, models, proof.but_for_precision and pair.is_lossy)
        log = TrialLog(runner, evidence, tolerance, proof.proved, bool(sampler.caches))
        log.listener = meter.take if pair.is_lossy else None
        search = TrialSearch(proof, sampler, evidence, log)
        try:
            search.try_ordinary()
            if may_widen and (wider := _widened(search)) is not None:
                stack.close()
                return _verdict(pair, wider, tolerance, may_widen=False)
            verdict, telling = _tested(search, _try_the_rest(search))
        except NewModelFails as failure:
            failed = Verdict(reason=str(failure), trials=log.trials), [(PLAIN, failure.feed)]
            verdict, telling = _tested(search, None) if log.differ else failed
        ordinary = [feed for style, feed in log.feeds if style == PLAIN]
        evidence.take([*((PLAIN, feed) for feed in ordinary), *telling])
        _blame_places(verdict, evidence, pair, proof)
    verdict.is_lossy = pair.is_lossy and bool(ordinary)
    verdict.loss = meter.loss if verdict.is_lossy else None
    gaps = [gap for trial in verdict.trials for gap in trial.gaps if gap.diverges]
    is_unexplained = bool(gaps) and all(piece.agrees for piece in verdict.pieces)
    if (verdict.is_lossy or is_unexplained) and not (pair.random or pair.is_identical):
        feeds = ordinary[:_MEASURED] + [feed for _, feed in telling if not pair.is_lossy]
        _blame_steps(verdict, pair, proof, tolerance, feeds)
    if verdict and verdict.is_lossy:
        _doubt_overflows(verdict)
    verdict.first_divergence = (verdict.first_divergence or gaps[0]) if gaps else None
    moved = [record.name for record in evidence.records if record.has_moved]
    if is_unexplained and moved and not (verdict.reason or pair.is_lossy):
        verdict.reason = f"later nodes magnify a small change at {', '.join(first_few(moved, 3))}"
    return verdict


def _widened(search: TrialSearch) -> Proof | None:
    """Places that differ while the outputs do not may be parts of one rewrite."""
    log, pair, evidence = search.log, search.log.runner.pair, search.evidence
    if log.differ or log.moved or pair.is_lossy or pair.random:
        return None
    evidence.take(log.feeds)
    if not any(record.differs for record in evidence.records):
        return None
    return widened(pair, search.proof, [feed for _, feed in log.feeds[:_MEASURED]])


def _try_the_rest(search: TrialSearch) -> LeftPadded | None:
    log, pair = search.log, search.log.runner.pair
    if pair.random or pair.missing_outputs or search.sampler.are_all_given:
        return None
    search.try_the_rest()
    if log.differ or search.proof.to_the_bit:
        return None
    return try_left_padded(log.runner, search.sampler, log.tolerance)


def _tested(
    search: TrialSearch, padded: LeftPadded | None
) -> tuple[Verdict, list[tuple[Style, Feed]]]:
    """Return the verdict without its blame, and the feed on which the models parted, if any."""
    log = search.log
    verdict = _concluded(search, padded)
    if padded and verdict.odd_masks:
        return verdict, [(PLAIN, padded.trial.feed)]
    trials = zip(log.feeds, log.trials, strict=True)
    return verdict, [each for each, trial in trials if trial.diverges][:1]


def _concluded(search: TrialSearch, padded: LeftPadded | None) -> Verdict:
    log, pair, trials = search.log, search.log.runner.pair, search.log.trials
    if pair.random:
        return Verdict("random", pair.random, trials)
    if missing := pair.missing_outputs:
        return Verdict("different", f"the new model lacks {listing(missing)}", trials)
    if log.differ:
        refused = [search.only_old] if search.only_old else []
        limits = [f"only the old model runs on {describe_feed(feed)}" for feed in refused]
        return Verdict("different", trials=trials, limits=limits)
    if padded and padded.trial.diverges:
        odd_masks = dict.fromkeys(padded.masks, ODDITY)
        return Verdict("different", trials=[*trials, padded.trial], odd_masks=odd_masks)
    search.evidence.take(log.feeds)
    if unseen := search.evidence.unseen(log.moved):
        reason = (
            f"{plural(len(trials), 'trial')} showed no difference, but not every change"
            " had a chance to show; give inputs that reach it"
        )
        return Verdict("inconclusive", reason, trials, unseen=unseen)
    is_same = not log.magnified and all(trial.is_identical for trial in trials)
    remarks = [padded.remark] if padded and padded.remark else []
    limits = [*remarks, *pair.limits(), *_limits_of_trials(search)]
    return Verdict("identical" if is_same else "close", trials=trials, limits=limits)


def _limits_of_trials(search: TrialSearch) -> Iterator[str]:
    log, sampler, evidence = search.log, search.sampler, search.evidence
    if log.magnified:
        worst = max((gap for trial in log.magnified for gap in trial.gaps), key=Gap.severity)
        count = plural(len(log.magnified), "input" if log.is_proved else "extreme input")
        yield f"on {count} rounding grew beyond the tolerance: {worst}"
    if search.only_new:
        yield f"only the new model runs on {describe_feed(search.only_new)}"
    if search.proof.to_the_bit or sampler.are_all_given:
        return
    if full := [tensor.name for tensor in sampler.full_masks]:
        yield f"{listing(full)} had only ones"
    if evidence.places:
        values = (value for trial in log.trials for value in trial.feed.values())
        had_empty = any(getattr(value, "size", 1) == 0 for value in values)
        kinds = ["NaN"] * (not evidence.forests.has_missing) + ["infinite"]
        *others, last = kinds + ["empty"] * (not had_empty)
        yield f"no {' or '.join(filter(None, (', '.join(others), last)))} input was made up"
        if masks := sampler.masks and sampler.masks.names(log.trials[0].feed):
            yield f"{listing(masks)} had only 0 and 1, as a mask with padding at one end"
        if evidence.longest:
            yield f"no free dim was larger than {evidence.longest:,}"


def _blame_places(verdict: Verdict, evidence: Evidence, pair: ModelPair, proof: Proof) -> None:
    records = [record for record in evidence.records if record.has_run]
    pieces = (piece_of(record, pair, proof) for record in records)
    verdict.pieces = sorted(pieces, key=lambda piece: (piece.agrees, -piece.error))
    if first := next((record for record in records if record.gap.diverges), None):
        verdict.first_divergence = replace(first.gap, name=first.models.ends[0].name)
    whole = (node for record in records for node in record.models.nodes[1] if node.bodies())
    remarks = (
        *(f"{clip(t.name)} is random; both got the same draw" for t in evidence.draws.values()),
        *(f"{clip(each.place.where)} is random, and was not compared" for each in evidence.random),
        *(f"{clip(n.label)} ({clip(n.op)}) was judged whole, with its subgraphs" for n in whole),
    )
    verdict.unchecked = list(dict.fromkeys(remarks))
    verdict.trees = evidence.forests.reach()
    if verdict.outcome == "differ":
        verdict.unseen = list(dict.fromkeys(evidence.forests.unreached()))


def _blame_steps(
    verdict: Verdict, pair: ModelPair, proof: Proof, tolerance: Tolerance, feeds: list[Feed]
) -> None:
    """Where the models are equal in exact arithmetic, measure what rounding does."""
    try:
        steps = StepErrors(pair, proof, tolerance, feeds)
    except Error as error:
        verdict.unchecked.append(f"the errors of single steps were not measured: {error}")
        return
    verdict.pieces += steps.worst_first({place.old for place in proof.unproved if place.old})
    beyond = (gap for _, gap in steps.pieces.values() if gap.diverges)
    verdict.first_divergence = verdict.first_divergence or next(beyond, None)
    if verdict.loss and steps.cut_offs:
        verdict.loss.cut_off, *others = sorted(steps.cut_offs, reverse=True)
        verdict.loss.others_cutting = sum(each.share > MUCH for each in others)
    if steps.unmeasured:
        verdict.unchecked.append(f"the ranges of {plural(steps.unmeasured, 'quantiser')}")


def _doubt_overflows(verdict: Verdict) -> None:
    """On a CPU, onnxruntime hands float16 from node to node as float, so outputs hide these."""
    verdict.unseen = [
        f"{clip(piece.where)} overflows or is NaN in one model, when its nodes run one at a time"
        for piece in verdict.pieces
        if piece.nans
    ]
    if verdict.unseen:
        verdict.status, verdict.limits = "inconclusive", []
        verdict.reason = "the outputs agree here, but may not where float16 is computed as such"
