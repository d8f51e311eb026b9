"""From two models to a verdict: judge their pieces, make trials, conclude, and blame."""

from __future__ import annotations

from collections.abc import Iterator

from textir.analysis.layers.layer import Layer
from textir.equivalence.common_inputs import common_sampler
from textir.equivalence.evidence import Evidence
from textir.equivalence.forests import ForestEvidence
from textir.equivalence.ordinary import OrdinaryFeeds
from textir.equivalence.pairs import ModelPair
from textir.equivalence.pieces import Findings, PieceJudge
from textir.equivalence.ranking import can_rank, rank_layers
from textir.equivalence.search import TrialSearch
from textir.equivalence.tables import changed_rows
from textir.equivalence.trials import NewModelFails, TrialLog
from textir.equivalence.verdict import Verdict
from textir.errors import Error, listing, plural
from textir.ir.node import Node
from textir.matching.changes import Comparison
from textir.proving.alignment import Alignment
from textir.proving.proof import Proof
from textir.proving.prove import prove
from textir.runtime.process import WORKER
from textir.sampling.arrays import DEFAULT, Gap, Tolerance
from textir.sampling.given import Feed, Given, describe_feed
from textir.sampling.masks import VALUES

#: A model whose values take more is run a node at a time.
_PROBED_BYTES = 1 << 28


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
        verdict = _verdict(ModelPair(aligned, given), tolerance, aligned.homes)
    except Error as error:
        verdict = Verdict(reason=str(error))
    verdict.proof = proof
    if ranked and can_rank(aligned.comparison):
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
    return verify(aligned, prove(aligned), given, tolerance, ranked)


def _verdict(pair: ModelPair, tolerance: Tolerance, layers: dict[Node, Layer]) -> Verdict:
    judge, refusal = PieceJudge(pair, tolerance, layers), None
    search, findings = _prepared(pair, judge, tolerance)
    try:
        search.run(pair, findings.nbytes > _PROBED_BYTES)
    except NewModelFails as failure:
        refusal = failure
    if refusal and not search.log.differ:
        verdict = Verdict(reason=str(refusal), trials=search.log.ordinary)
        if (findings := _with_culprit(findings, judge, refusal.feed)).differ:
            _blame(verdict, findings, judge, search.evidence)
        return verdict  # pieces that agree say nothing of a failure
    verdict = _concluded(pair, search)
    verdict.trees = search.evidence.forests.reach()
    if verdict.outcome == "differ":
        verdict.unseen += search.evidence.forests.unreached()
        verdict.unseen = list(dict.fromkeys(verdict.unseen))
    if diverging := next((trial for trial in verdict.trials if trial.diverges), None):
        findings = _with_culprit(findings, judge, diverging.feed)
    _blame(verdict, findings, judge, search.evidence)
    return verdict


def _prepared(
    pair: ModelPair, judge: PieceJudge, tolerance: Tolerance
) -> tuple[TrialSearch, Findings]:
    """Judge the pieces on ordinary inputs. Their cuts then tell the trials where to look."""
    divergences, findings = pair.divergences, Findings()
    sampler = common_sampler(pair, bool(divergences.found))
    rows = {} if pair.is_identical else changed_rows(pair.old, pair.new)
    ordinary = OrdinaryFeeds(sampler, pair.given, pair.models[0], rows)
    forests = ForestEvidence(pair, divergences, sampler)
    if divergences.found or (pair.random and not pair.is_identical):
        findings = judge.judge(ordinary.choices() + [[feed] for feed in forests.feeds[:1]])
        met = set(findings.equal.values())
        hints = {a: b for a, b in pair.hints.items() if b not in met} | findings.equal
        if not findings.differ and any(pair.hints.get(a) is not hints[a] for a in hints):
            divergences = pair.divergences_by(hints)
            forests = ForestEvidence(pair, divergences, sampler)
    evidence = Evidence(divergences, pair.models, tolerance, forests)
    if rows := rows | evidence.changed_rows():
        sampler.aim_at(rows)
    masks = ordinary.masks if findings.feeds and not findings.differ else None
    log = TrialLog(tolerance, masks, bool(sampler.caches))
    aimed = [*filter(ordinary.is_aimed, findings.feeds), *forests.feeds]
    return TrialSearch(sampler, evidence, log, ordinary.masks, aimed, bool(rows)), findings


def _concluded(pair: ModelPair, search: TrialSearch) -> Verdict:
    log, evidence, trials = search.log, search.evidence, search.log.ordinary
    if pair.random:
        return Verdict("random", pair.random, trials)
    if missing := pair.missing_outputs:
        return Verdict("different", f"the new model lacks {listing(missing)}", trials)
    if log.differ:
        refused = [search.only_old] if search.only_old else []
        limits = [f"only the old model runs on {describe_feed(feed)}" for feed in refused]
        return Verdict("different", trials=trials, limits=limits)
    if log.masked:
        unseen, trials = evidence.unseen(but_masks=True), [*trials, log.masked]
        return Verdict("different", trials=trials, unseen=unseen, odd_masks=log.odd_masks)
    if unseen := evidence.unseen():
        reason = (
            f"{plural(len(trials), 'trial')} showed no difference, but not every change"
            " had a chance to show; give inputs that reach it"
        )
        return Verdict("inconclusive", reason, trials, unseen=unseen)
    is_same = not log.magnified and all(trial.is_identical for trial in trials)
    limits = [*pair.limits(), *_limits_of_trials(search)]
    return Verdict("identical" if is_same else "close", trials=trials, limits=limits)


def _limits_of_trials(search: TrialSearch) -> Iterator[str]:
    log, sampler = search.log, search.sampler
    if log.magnified:
        worst = max((gap for trial in log.magnified for gap in trial.gaps), key=Gap.severity)
        count = plural(len(log.magnified), "extreme input")
        yield f"on {count} rounding grew beyond the tolerance: {worst}"
    if log.unfit_masks:
        yield f"the old model gives NaN, unlike the new, if {listing(log.unfit_masks)} has {VALUES}"
    if search.only_new:
        yield f"only the new model runs on {describe_feed(search.only_new)}"
    if search.evidence.has_divergences and not sampler.are_all_given:
        values = (value for trial in log.ordinary for value in trial.feed.values())
        had_empty = any(getattr(value, "size", 1) == 0 for value in values)
        kinds = ["NaN"] * (not search.evidence.forests.has_missing) + ["infinite"]
        *others, last = kinds + ["empty"] * (not had_empty)
        yield f"no {' or '.join(filter(None, (', '.join(others), last)))} input was made up"
        if full := [tensor.name for tensor in sampler.full_masks]:
            yield f"{listing(full)} had only ones"
        if longest := max(sampler.sizes.longest(trial.feed) for trial in log.ordinary):
            yield f"no free dim was larger than {longest:,}"


def _with_culprit(findings: Findings, judge: PieceJudge, telling: Feed) -> Findings:
    """If ordinary inputs found no culprit, look on a feed on which the models differed."""
    if findings.differ or judge.pair.random:
        return findings
    again = judge.judge([[feed] for feed in (*findings.feeds[:1], telling)])
    return again if again.differ else findings


def _blame(verdict: Verdict, findings: Findings, judge: PieceJudge, evidence: Evidence) -> None:
    verdict.pieces, verdict.unchecked = findings.pieces, findings.unchecked
    # Without a divergence, each piece is the same expression in both.
    is_proven = not (evidence.has_divergences or judge.pair.random or judge.pair.is_identical)
    verdict.has_pieces = bool(findings.feeds) or is_proven
    verdict.is_lossy = bool(findings.pieces) and judge.is_lossy
    gaps = [gap for trial in verdict.trials for gap in trial.gaps if gap.diverges]
    if not gaps:
        return
    verdict.first_divergence = findings.first or gaps[0]
    is_explained = findings.differ or verdict.reason or verdict.odd_masks
    if not (is_explained or any(piece.error for piece in findings.pieces)):
        if suspects := evidence.suspects():
            more = f" and {len(suspects) - 3:,} more" * (len(suspects) > 3)
            verdict.reason = (
                f"later nodes magnify a small change at {', '.join(suspects[:3])}{more}"
            )
