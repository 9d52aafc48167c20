"""Which train is which after a hold. Exits show when trains came, and trains keep their order.

Moving one train at a time leaves them mixed up, each with a neighbour's later calls. At a place
where that shows, all the runs are cut in two, and heads are matched to tails again in order.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.rail.inference.network.recovery import paths
from viatrace.rail.inference.network.recovery.board import ADDED, CANCELLED, KNOCK_ON, Board
from viatrace.rail.inference.network.recovery.exits import TICK_S
from viatrace.rail.inference.network.recovery.trains import ODD_END, Train

# A step in delay of so many seconds, and so many usual steps, may be a mix-up.
SUSPECT_STEP_S, SUSPECT_STEPS = 40.0, 3
# The trains that are cut: at most so many either side, within this time.
EITHER_SIDE, WITHIN_S = 12, 3_000.0
# Tails can be exchanged if they agree in so many calls, or in all.
SAME_CALLS = 40


class Cut(NamedTuple):
    number: int
    call: int  # the first of the tail
    expected_s: float  # when the head would make that call


def relink(board: Board, numbers: list[int], track: int = -1) -> list[int]:
    """Look at every odd place of some trains, or at those on a track. Returns those changed."""
    for number in sorted({*board.trains, *numbers} - board.ahead.keys()):
        board.ahead[number] = _ahead(board[number].duty.track)
        for call, key in enumerate(board.ahead[number]):
            board.places[key].append((number, call))
    odd = [(board[n].duty.due_s[call], n, call) for n in numbers for call in _odd(board, board[n])]
    changed: list[int] = []
    seen: set[tuple[int, int]] = set()
    # Each line from its first station on, so that heads are right before tails are given out.
    for _, number, call in sorted(odd, key=lambda odd: (odd[2] - len(board[odd[1]].skipped), odd)):
        if (number, call) not in seen and track in (-1, board[number].stops.track[call]):
            cuts = _cuts_around(board, board.places[board.ahead[number][call]], number, call)
            seen.update((cut.number, cut.call) for cut in cuts[1:-1])
            changed += _rematch(board, cuts) if len(cuts) > 1 else []
    return changed


def _ahead(track: Ints) -> list[bytes]:
    """By call: a key that is the same for runs whose tails from there can be exchanged."""
    laps = len(np.unique(track)) < len(track)
    return [
        track[call : call + (2 if laps else SAME_CALLS)].tobytes() for call in range(len(track))
    ]


def _odd(board: Board, train: Train) -> list[int]:
    """The calls at which a train's delay jumps, or it stops or starts running."""
    made = train.stops.made | train.skipped
    step_s = np.abs(np.diff(train.delay_s * made, prepend=0))
    turns = np.diff(made, prepend=train.roster.listed[0])
    jumps = step_s >= max(SUSPECT_STEP_S, SUSPECT_STEPS * board.habits.step_s)
    return np.flatnonzero(jumps & made | turns).tolist()


def _cuts_around(board: Board, places: list[tuple[int, int]], number: int, call: int) -> list[Cut]:
    """The trains that come to a place about when one does, in the order of their heads."""
    around_s = board[number].duty.due_s[call]
    cuts: dict[int, tuple[float, Cut]] = {}
    for other, at in places:
        train = board[other]
        due_s, made = train.duty.due_s, train.stops.made
        apart_s = abs(due_s[at] - around_s)
        if apart_s > WITHIN_S or (other in cuts and cuts[other][0] < apart_s):
            continue
        before = _last_made(train, at)
        if before < 0 and (train.duty.listed or made.any()):
            cuts[other] = apart_s, Cut(other, at, train.stops.time_s[at] if made[at] else due_s[at])
        elif before >= 0 and train.skipped[before + 1 : at].all():
            cuts[other] = apart_s, Cut(other, at, due_s[at] + train.delay_s[before])
    nearest = sorted(cuts.values())[: 2 * EITHER_SIDE]
    return sorted((cut for _, cut in nearest), key=lambda cut: cut.expected_s)


def _last_made(train: Train, call: int) -> int:
    made = np.flatnonzero(train.stops.made[:call])
    return int(made[-1]) if len(made) else -1


def _rematch(board: Board, heads: list[Cut]) -> list[int]:
    trains = {cut.number: board[cut.number] for cut in heads}
    tails = [cut for cut in heads if trains[cut.number].stops.made[cut.call]]
    tails.sort(key=lambda cut: trains[cut.number].stops.time_s[cut.call])
    matched = _align(board, heads, tails)
    kept = {cut.number: cut for cut in tails}
    moved = [cut for cut in heads if matched.get(cut.number) != kept.get(cut.number)]
    if not moved:
        return []
    numbers = [cut.number for cut in moved]
    new = [_joined(trains, cut, matched.get(cut.number)) for cut in moved]
    return numbers if board.exchange(numbers, [[train] for train in new], 0.0) else []


def _align(board: Board, heads: list[Cut], tails: list[Cut]) -> dict[int, Cut]:
    """The cheapest match that keeps both orders. A head may end here, and a tail be dropped."""
    times_s = np.array([board[cut.number].stops.time_s[cut.call] for cut in tails])
    dropped = [max(board[cut.number].stops.gain[cut.call :].sum(), 0) for cut in tails]
    best: list[tuple[float, dict[int, Cut]]] = [
        (sum(dropped[:k]), {}) for k in range(len(tails) + 1)
    ]
    for head in heads:
        train = board[head.number]
        costs = _joining_costs(board, head, times_s)
        costs += [KNOCK_ON * (not train.changed and tail != head) for tail in tails]
        ends = _ending_cost(train, head.call)[0]
        row = [(best[0][0] + ends, best[0][1])]
        for k, tail in enumerate(tails):
            options = (
                (best[k][0] + costs[k], best[k][1] | {head.number: tail}),
                (best[k + 1][0] + ends, best[k + 1][1]),
                (row[k][0] + dropped[k], row[k][1]),
            )
            row.append(min(options, key=lambda option: option[0]))
        best = row
    return best[-1][1]


def _joining_costs(board: Board, head: Cut, times_s: Floats) -> Floats:
    train = board[head.number]
    before, duty, habits = _last_made(train, head.call), train.duty, board.habits
    if before < 0:
        late_s = np.abs(times_s - duty.due_s[head.call]) * duty.listed
        starts = np.minimum(
            (late_s / max(habits.delay_s, 1)) ** 2 / 2,
            paths.LATE_START + late_s / paths.LATE_START_SCALE_S,
        )
        return duty.begin[head.call] + starts
    step_s = times_s - head.expected_s
    costs = np.minimum(np.abs(step_s) / habits.step_s, paths.HOLD + step_s / paths.HOLD_SCALE_S)
    hop_s = duty.due_s[head.call] - duty.due_s[before]
    return np.where(step_s < -paths.MAX_CATCH_UP * hop_s - TICK_S, np.inf, costs)


def _ending_cost(train: Train, call: int) -> tuple[float, bool]:
    """Of a head with no tail; and whether it had then better not have run at all."""
    absent = train.stops.gain[:call].sum() + (CANCELLED if train.duty.listed else -ADDED)
    if _last_made(train, call) < 0 or absent < ODD_END:
        return absent, True
    return ODD_END, False


def _joined(trains: dict[int, Train], head: Cut, tail: Cut | None) -> Train:
    train = trains[head.number]
    time_s, made = train.stops.time_s.copy(), train.stops.made.copy()
    if tail is None:
        made[0 if _ending_cost(train, head.call)[1] else head.call :] = False
        return train.with_path(time_s, made)
    source = trains[tail.number]
    size = min(len(made) - head.call, len(source.skipped) - tail.call)
    theirs, end = slice(tail.call, tail.call + size), head.call + size
    time_s[head.call : end] = source.stops.time_s[theirs]
    made[head.call : end] = (source.stops.made | source.skipped)[theirs]
    # It may have more laps of a ring to run.
    time_s[end:] = train.duty.due_s[end:] + time_s[end - 1] - train.duty.due_s[end - 1]
    made[end:] = made[end - 1]
    return train.with_path(time_s, made)
