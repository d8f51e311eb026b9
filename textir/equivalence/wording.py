"""A verdict in words: the outcome, the culprit's lines, and what was not covered."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from textir.analysis.layers.alike import spell_names
from textir.columns import cut_end, cut_middle, pad, width
from textir.errors import clip, listing, plural, printable
from textir.numbered import families
from textir.sampling.arrays import Gap
from textir.sampling.given import describe_feed

if TYPE_CHECKING:
    from textir.equivalence.verdict import Piece, Verdict

_LINES, _COLUMNS = 22, 160
_TRIALS, _REMARKS, _CULPRITS = 3, 3, 3
#: In a table, the worst piece gets its lines too if it is this many times worse than the next.
_STANDS_OUT = 3
_HEADLINES = {
    "identical": "the outputs are identical",
    "close": "the outputs agree to within the tolerance, but not to the bit",
    "different": "the outputs differ",
}


def verdict_lines(verdict: Verdict, full: bool) -> list[str]:
    head = [_headline(verdict)]
    if verdict.ranking and (best := verdict.ranking.layers[:1]) and best[0].gain > 0:
        head[0] += f"; most to gain in float: {clip(best[0].layer, 70)}"
    if verdict.reason and _blames(verdict):
        head.append(f"  {verdict.reason}")
    if verdict.loss:
        head += [f"  {line}" for line in verdict.loss.lines(verdict.proof.but_for_precision)]
    if verdict.ranking and full:
        head += [f"  {line}" for line in verdict.ranking.lines()]
    head += _trials(verdict, full)
    if trees := verdict.trees:
        rest = trees["changes"] - trees["tried"]
        reached = f"  rows reached {trees['reached']:,} of {plural(trees['changes'], 'change')}"
        head.append(f"{reached} in trees" + f"; {rest:,} were not tried" * (rest > 0))
    tail = []
    for label, remarks, noun in (
        ("unseen:", verdict.unseen, "unseen"),
        ("but", verdict.limits, "such limits"),
        ("unchecked:", verdict.unchecked, "unchecked"),
    ):
        tail += _first(
            [f"  {label} {each}" for each in remarks], None if full else _REMARKS + 1, noun
        )
    lines = [*head, *_pieces(verdict, None if full else _LINES - len(head) - len(tail)), *tail]
    return [printable(line) if full else cut_end(printable(line), _COLUMNS) for line in lines]


def _first(lines: list[str], room: int | None, noun: str) -> list[str]:
    if room is None or len(lines) <= room:
        return lines
    return [*lines[: room - 1], f"  and {len(lines) - room + 1:,} more {noun}"]


def _place(piece: Piece) -> str:
    return clip(piece.layer or piece.where, 70)


def _places(pieces: Iterable[Piece]) -> str:
    names = list(dict.fromkeys(map(_place, pieces)))
    if width(spelled := spell_names(names)) <= 60 and len(names) > _CULPRITS:
        return spelled
    count = max(n for n in range(1, _CULPRITS + 1) if n == 1 or width(", ".join(names[:n])) <= 60)
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if names[count:] else "")


def _blames(verdict: Verdict) -> bool:
    """Pieces that agree say nothing of a random model, or of one that fails."""
    is_judged = verdict.status not in ("random", "not run")
    return any(is_judged or not piece.agrees for piece in verdict.pieces)


def _headline(verdict: Verdict) -> str:
    pieces, outcome = verdict.pieces, _HEADLINES.get(verdict.status, "no verdict")
    places = [piece for piece in pieces if not piece.proved]
    differing = [piece for piece in pieces if not piece.agrees]
    if verdict.odd_masks:
        oddities = " or ".join(dict.fromkeys(verdict.odd_masks.values()))
        masks = listing(list(verdict.odd_masks), 2)
        return f"run: {outcome} when {masks} has {oddities}, and agree with padding at the end"
    if not _blames(verdict):
        return f"run: {outcome}" + (verdict.reason and f"; {verdict.reason}")
    if verdict.is_lossy and places and not verdict:
        return f"run: {outcome}; suspect first what is unproved: {_places(places)}"
    if verdict.is_lossy:
        is_all = verdict.outcome == "differ" and verdict.proof.but_for_precision
        is_all &= not (verdict.loss and verdict.loss.cuts_off_much)
        is_all &= not any(gap.problem for trial in verdict.trials for gap in trial.gaps)
        is_all &= not any(piece.nans for piece in pieces)
        worst = f"worst of {plural(len(pieces), 'piece')}: {_place(pieces[0])}"
        return f"run: {outcome}{', by precision alone' * is_all}; {worst}"
    if not differing and verdict.outcome == "differ" and not verdict.reason:
        worst = _place(max(pieces, key=lambda piece: piece.error))
        return f"run: {outcome}; every piece agrees, but their errors add up; worst: {worst}"
    if not differing:
        tried = " on the inputs tried" * (not verdict)
        return f"run: {outcome}; {_count(len(places), 'unproved place', 'agree')}{tried}"
    agreeing = sum(piece.agrees for piece in places)
    summary = f"{_count(len(differing), 'piece', 'differ')}: {_places(differing)}"
    return f"run: {outcome}; {summary}" + f"; {_count(agreeing, 'other', 'agree')}" * bool(agreeing)


def _count(count: int, noun: str, verb: str) -> str:
    return f"{plural(count, noun)} {verb}{'s' * (count == 1)}"


def _trials(verdict: Verdict, full: bool) -> list[str]:
    """One line for each trial, with its worst output; with a culprit to show, for one alone."""
    trials = sorted(verdict.trials, key=lambda trial: (not trial.diverges, trial.is_identical))
    is_brief = (
        verdict.unseen or verdict.is_lossy or not all(piece.agrees for piece in verdict.pieces)
    )
    shown = trials if full else trials[: 1 if is_brief else _TRIALS]
    lines = []
    for feed, gaps in shown:
        if full:
            said = {gap.name: gap.summary for gap in gaps}
            lines.append(f"  on {describe_feed(feed)}")
            lines += [
                f"    {clip(x.spelling)}: {said[x.names[0]]}" for x in families(said, said.get)
            ]
            continue
        worst = str(max(gaps, key=Gap.severity))
        worst += f"; the worst of {len(gaps):,} outputs" * (len(gaps) > 1)
        inputs = cut_end(describe_feed(feed), max(40, _COLUMNS - width(worst) - 9))
        lines.append(f"  on {inputs} → {worst}")
    if more := len(trials) - len(shown):
        lines.append(f"  and on {more:,} more")
    return lines


def _pieces(verdict: Verdict, room: int | None) -> list[str]:
    pieces = verdict.pieces
    differing = [piece for piece in pieces if not piece.agrees]
    if room is None:
        lines = [line for piece in differing for line in _culprit(piece, None)]
        return (_table(pieces, None) if pieces else []) + lines
    if verdict.is_lossy or len(differing) > min(_CULPRITS, (room - 1) // 5):
        listed = pieces if verdict.is_lossy else differing
        others = [piece.error for piece in listed if _place(piece) != _place(listed[0])]
        stands_out = not listed[0].agrees and listed[0].error > _STANDS_OUT * max(others, default=0)
        stands_out |= not (listed[0].proved or verdict)
        is_shown = (stands_out or not verdict.is_lossy) and room >= 12
        lines = _culprit(listed[0], min(room // 2, 8)) if is_shown else []
        return _table(listed, room - len(lines)) + lines
    lines = []
    for index, piece in enumerate(differing):
        own = _culprit(piece, (room - len(lines)) // (len(differing) - index))
        is_repeat = index and piece.lines and piece.lines == differing[index - 1].lines
        lines += [f"{own[0]}; from the same lines"] if is_repeat else own
    return lines


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _culprit(piece: Piece, room: int | None) -> list[str]:
    facts = piece.problem or f"error {piece.error:.3g}, cosine {_number(piece.cosine, '.4f')}"
    title = f"  {piece.layer and f'{_place(piece)}, at '}{clip(piece.where, 70)}: {facts}"
    if room is None or len(piece.lines) < room:
        return [title, *piece.lines]
    # Each model's last lines are nearest to the value that differs.
    groups = [[line for line in piece.lines if line[0] == sign] for sign in "-+ "]
    kept = [0, 0, 0]
    for _ in range(room - 2):
        growing = [index for index in (2, 0, 1) if kept[index] < len(groups[index])]
        kept[min(growing, key=kept.__getitem__)] += 1
    shown = [
        line for group, n in zip(groups, kept, strict=True) for line in group[len(group) - n :]
    ]
    return [title, *shown, f"  and {len(piece.lines) - len(shown):,} earlier lines of this piece"]


def _table(pieces: list[Piece], room: int | None) -> list[str]:
    """One row for each layer, with its worst piece. Without a limit, one for each piece."""
    worst: dict[object, Piece] = {}
    for piece in pieces:
        worst.setdefault(id(piece) if room is None else piece.layer or piece.where, piece)
    rows = [("layer", "error", "cosine", "NaNs", "range", "where")] + [
        (
            cut_middle(printable(piece.layer or "-"), 48),
            f"{piece.error:.3g}",
            _number(piece.cosine, ".6f"),
            f"{piece.nans:,}",
            f"{_number(piece.low, '.3g')} … {_number(piece.high, '.3g')}",
            clip(piece.where, 200 if room is None else 56),
        )
        for piece in worst.values()
    ]
    widths = [max(width(row[column]) for row in rows[:room]) for column in range(len(rows[0]))]
    lines = ["  " + "  ".join(map(pad, row, widths)).rstrip() for row in rows]
    return _first(lines, room, "layers, none of them worse")
