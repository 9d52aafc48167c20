"""The search: trains are moved, cut short, dropped and added while that explains more exits."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from viatrace.arrays import Flags, Floats, totals
from viatrace.rail.inference.changes import HELD_S
from viatrace.rail.inference.network.recovery import evidence, paths
from viatrace.rail.inference.network.recovery.board import CHANGE, LONGEST_HOLD_S, NEARBY_S, Board
from viatrace.rail.inference.network.recovery.day import ExitDay
from viatrace.rail.inference.network.recovery.departures import recorded
from viatrace.rail.inference.network.recovery.in_order import TEMPERS, put_back_in_order
from viatrace.rail.inference.network.recovery.relink import relink
from viatrace.rail.inference.network.recovery.trains import Train, spare
from viatrace.rail.inference.roster import Roster

# A train is looked at if screening finds this much log-likelihood to gain by it or behind it.
SUSPECT = 9.0
# Where this share of a track's trains lack riders, the day's are unlike those given.
# So many sound trains are counted besides, so that one or two cannot condemn a quiet line.
UNLIKE, SOUND_TRAINS = 0.25, 4
# A run longer than this, as on a ring, has more stretches that lack riders by chance.
USUAL_CALLS = 16
# Smaller changes to a train's times may be the walks' errors, and are not kept.
NEWS_S = 25.0
# A move must gain this much, so that the search ends.
MIN_GAIN = 1.5
SWEEPS, TRIAL_SWEEPS, PARTNERS = 5, 3, 5
# An incident has at least so many changed trains, and at most so many with their neighbours.
MIN_CHANGED, MAX_GROUP = 3, 60
# A hold that mixes trains up leaves at least so many of the given ones without their riders.
MIN_LACKING = 2
# A hold is tried up to so many calls before the first that lacks its riders.
PLACES_BEFORE = 2
# A train is added only if it keeps this share of its worth once better ones have been.
STILL_WORTH = 0.7


def search(board: Board) -> list[Roster]:
    """The runs that are changed or added."""
    day = board.day
    absent, followed = evidence.screen(day.exits, day.work, day.stops, day.run_start)
    crammed = _crammed(day)
    absent += crammed
    board.disturbed.update(np.flatnonzero(crammed > SUSPECT).tolist())
    queue = _with_neighbours(board, np.flatnonzero(np.maximum(absent, followed) > SUSPECT).tolist())
    lacking = absent > SUSPECT / 2 * np.sqrt(np.diff(day.run_start) / USUAL_CALLS).clip(1)
    board.unlike.update(np.flatnonzero(_unlike_all_day(day, lacking)).tolist())
    # Where every train has its riders, a surge that is left over is a lost call, or another train.
    astray = _with_neighbours(board, np.flatnonzero(absent > SUSPECT).tolist()) - board.unlike
    calm = queue - astray - board.unlike
    _sweep(board, {n for n in calm if not board[n].roster.listed.all()}, far=False, thorough=False)
    _add_trains(board, sorted(calm))
    # At first trains may pass one another, so that each can reach some surge.
    for _ in range(2):
        astray |= _sweep(board, astray, far=True, thorough=False)
    queue |= astray | _sweep(board, queue & board.unlike, far=False, thorough=False)
    board.orderly = True
    for group in list(_incidents(board)):
        _challenge(board, group)
    _polish(board, queue, SWEEPS)
    moved = [number for number, train in board.trains.items() if train.moved]
    # A ring has so few runs that chance can make them look wrong all day. Then few find better.
    far = (board[n].differs_from(board.as_found(n), paths.SLIGHT_S) for n in moved)
    if sum(far) < MIN_CHANGED:
        board.unlike.clear()
    return [recorded(board, board[number]) for number in moved if _is_news(board, number)]


def _crammed(day: ExitDay) -> Floats:
    """By run: the cost of the calls at which it has strayed right up to another train."""
    order, keys = day.made_arrivals
    close = np.diff(keys, prepend=-np.inf, append=np.inf) < paths.HEADWAY_S
    due_s = day.scene.given.due_s(day.roster)
    strayed = np.abs(day.stops.time_s - due_s)[order] >= paths.SLIGHT_S
    strayed |= day.scene.habits.delay_s >= paths.LOOSE_S
    costs = paths.TOO_CLOSE * (strayed & (close[1:] | close[:-1]))
    return totals(day.run[order], costs, len(day.run_start) - 1)


def _unlike_all_day(day: ExitDay, lacking: Flags) -> Flags:
    """By run: whether so many on its tracks lack riders that theirs is no incident."""
    riders = np.abs(day.stops.gain)
    busy = (totals(day.run, riders) > SUSPECT)[day.run] * 1.0
    track = day.stops.track
    share = totals(track, lacking[day.run] * busy) / (totals(track, busy) + SOUND_TRAINS)
    return totals(day.run, share[track]) > UNLIKE * np.diff(day.run_start)


def _sweep(board: Board, queue: set[int], *, far: bool, thorough: bool) -> set[int]:
    """Try every move on some trains. Returns those about the ones that changed."""
    order = sorted(queue, key=lambda number: (board[number].duty.due_s[0], number))
    odd = {n for n in order if board[n].odd and n not in board.unlike}
    moved = [n for n in order if _improve(board, [n], far=far or (thorough and n in odd))]
    if thorough:
        moved += relink(board, [n for n in order if board[n].changed])
        moved += [
            n
            for one in order
            if board[one].odd and one not in board.unlike
            for n in _exchange(board, one)
        ]
        moved += _add_trains(board, order)
    around = _with_neighbours(board, moved)
    board.disturbed |= around
    return around


def _polish(board: Board, queue: set[int], sweeps: int) -> None:
    for _ in range(sweeps):
        queue = _sweep(board, queue, far=False, thorough=True)


def _incidents(board: Board) -> Iterator[list[int]]:
    """Groups of changed trains that are near one another, with their neighbours."""
    left = {number for number, train in board.trains.items() if train.moved} - board.unlike
    while left:
        core, group = [min(left)], set()
        left.remove(core[0])
        for number in core:
            near = board.near(number)
            core += [other for other in near if other in left]
            left.difference_update(near)
            group.update([number, *near])
        if len(core) >= MIN_CHANGED and len(group) <= MAX_GROUP:
            yield sorted(group)


def _challenge(board: Board, group: list[int]) -> None:
    """Find an incident's trains again, with all held at one place, and keep the best account.

    Trains that may be held anywhere wander among their neighbours' surges, and stay mixed up.
    """
    count = board.count
    board.disturbed.update(group)
    best, most = dict(board.trains), board.total(group)
    for place, temper in product(_likely_places(board, group), TEMPERS):
        board.restore({number: train for number, train in best.items() if number < count})
        put_back_in_order(board, group, place, temper)
        relink(board, group, place)
        _polish(board, set(group), TRIAL_SWEEPS)
        worth = board.total([*group, *range(count, board.count)])
        if worth > most:
            best, most = dict(board.trains), worth
    board.restore(best)


def _likely_places(board: Board, group: list[int]) -> list[int]:
    """Tracks about where the given trains stop explaining the exits, as a hold would make them."""
    day = board.day
    calls = [slice(*day.run_start[n : n + 2]) for n in group if n < board.given]
    onward = [np.cumsum(day.stops.gain[own][::-1])[::-1] for own in calls]
    worst = int(np.argmin([gain.min() for gain in onward]))
    first = int(onward[worst].argmin())
    if sum(gain.min() < -SUSPECT for gain in onward) < MIN_LACKING:
        return []
    return day.stops.track[calls[worst]][max(first - PLACES_BEFORE, 0) : first + 2].tolist()


def _is_news(board: Board, number: int) -> bool:
    """A train added and dropped again is not, and nor is one that moved by a few seconds.

    Nor is a lone one that gains mostly by a smoother path than its estimated delays made.
    """
    train, found = board[number], board.as_found(number)
    if not train.differs_from(found, NEWS_S):
        return False
    if not board.habits.delay_s or train.odd or found.changed or number in board.unlike:
        return True
    if any(
        board[other].differs_from(board.as_found(other), HELD_S) for other in board.near(number)
    ):
        return True
    board.lift(number)
    for each in found, train:
        board.worth(number, each)
    board.put(number, train)
    return bool(train.stops.gain.sum() - found.stops.gain.sum() > CHANGE + paths.HOLD)


def _with_neighbours(board: Board, numbers: Iterable[int]) -> set[int]:
    return {other for number in set(numbers) for other in (number, *board.near(number))}


def _improve(board: Board, numbers: list[int], *, far: bool) -> bool:
    """Lift some trains, put each back where it then does best, and keep that if it is better."""
    options = [_options(board, number, far=far) for number in numbers]
    return board.exchange(numbers, options, MIN_GAIN)


def _options(board: Board, number: int, *, far: bool) -> Iterator[Train]:
    train = board[number]
    stops = train.stops
    yield train.with_path(stops.time_s, stops.made & False)
    delay_s = train.delay_s[stops.made]
    if train.duty.listed or not len(delay_s):
        delay_s = np.append(delay_s, 0)
    most_s = max(delay_s.max() + NEARBY_S, delay_s.min() + LONGEST_HOLD_S * far)
    yield from board.propose(train, delay_s.min() - NEARBY_S, most_s)


def _exchange(board: Board, odd: int) -> list[int]:
    """Let a train that is cancelled, cut or added choose before a neighbour, or after."""
    if not (board[odd].duty.listed or board[odd].stops.made.any()):
        return []
    for other in board.near(odd)[:PARTNERS]:
        pair = [odd, other] if board[odd].duty.listed else [other, odd]
        if _improve(board, pair, far=board[other].changed):
            return pair
    return []


def _add_trains(board: Board, templates: list[int]) -> list[int]:
    """Add trains like these wherever exits call for one, the best supported first."""
    added: list[int] = []
    while templates:
        offers = []
        for number, template in ((number, board[number]) for number in templates):
            if (made := template.stops.made).any():
                delay_s, gap_s = template.delay_s[made], float(np.median(template.stops.most_s))
                room_s = min(NEARBY_S / 2 + 2 * gap_s, LONGEST_HOLD_S)
                extra = spare(board.day, template)
                for train in board.propose(
                    extra, delay_s.min() - room_s / 2, delay_s.max() + room_s
                ):
                    offers.append((board.worth(number, train), train, number))
        templates = []
        for worth, train, source in sorted(offers, key=lambda offer: -offer[0]):
            if worth > 0 and board.worth(source, train) > max(STILL_WORTH * worth, MIN_GAIN):
                templates.append(board.count)
                if source in board.unlike:
                    board.unlike.add(board.count)
                board.put(board.count, train)
        added += templates
    return added
