"""A day's trains while they are searched: what each is worth, and moves that keep count."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import kernel
from viatrace.rail.inference.network.recovery import evidence, paths
from viatrace.rail.inference.network.recovery.day import ExitDay
from viatrace.rail.inference.network.recovery.evidence import Stops
from viatrace.rail.inference.network.recovery.exits import KEY_SPAN_S, MINUTE_S, TICK_S
from viatrace.rail.inference.network.recovery.trains import Train, lay_out

# Costs, in log-likelihood. Any change to a train costs the first, and far less beside another.
CHANGE, KNOCK_ON = 11.0, 2.0
CANCELLED, ADDED = 5.0, 22.0
# Where the given times are wrong all day, neither is much of a surprise.
CANCELLED_UNLIKE, ADDED_UNLIKE = 1.5, 12.0
# How much earlier or later than now a train is looked for; and the longest hold that is followed.
NEARBY_S, LONGEST_HOLD_S = 300.0, 2_400.0
OVERTAKING = 12.0
# A move may change the surges of so many of a train's neighbours.
BESIDE = 2


class Board:
    """A day's trains by number. Each is in the exits' ratios, unless it has been lifted."""

    def __init__(self, day: ExitDay) -> None:
        self.day, self.exits, self.habits = day, day.exits, day.scene.habits
        self.trains: dict[int, Train] = {}
        self.given = self.count = len(day.run_start) - 1
        self.unlike: set[int] = set()  # those of lines whose given times are wrong all day
        self.arrivals = day.run[day.arrivals[0]], day.arrivals[1]  # as each train was first seen
        # Kept by `relink`: each train's keys by call, and each key's trains and calls.
        self.ahead: dict[int, list[bytes]] = {}
        self.places: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        self.orderly = False  # whether trains must keep their order yet
        self.disturbed: set[int] = set()  # those beside a changed one
        ticks = int(day.exits.rate.shape[1] * MINUTE_S / TICK_S)
        self.busy = np.zeros((len(day.exits.rate), ticks), np.int8)
        self._occupy(day.stops, 1)
        changed = np.unique(day.run[day.roster.changed]).tolist()
        self.disturbed.update(other for number in changed for other in self.near(number))
        given, listed = day.scene.given, day.roster.take(day.roster.listed)
        due_s, platforms = given.due_s(listed), given.platform.max() + 1
        self.hours_s = np.full(platforms, np.inf), np.full(platforms, -np.inf)
        for limit, times_s in zip((np.minimum, np.maximum), self.hours_s, strict=True):
            limit.at(times_s, given.platform[listed.like], due_s)

    def __getitem__(self, number: int) -> Train:
        if number not in self.trains:
            self.trains[number] = lay_out(self.day, number)
        return self.trains[number]

    def lift(self, number: int) -> Train:
        self._count(self[number], -1)
        return self[number]

    def put(self, number: int, train: Train) -> None:
        if number == self.count:
            runs, keys = self.arrivals
            own = np.sort(self.day.key(train.stops.track, train.stops.time_s))
            places = np.searchsorted(keys, own)
            self.arrivals = np.insert(runs, places, number), np.insert(keys, places, own)
            self.count += 1
        self.trains[number] = train
        self._count(train, 1)

    def exchange(
        self, numbers: list[int], options: Sequence[Iterable[Train]], margin: float
    ) -> bool:
        """Put the best of its options in each train's place, if in all that gains the margin.

        Options are drawn in turn, once all the trains are lifted and those before are put back.
        Their neighbours' surges grow and shrink to suit.
        """
        beside = [other for number in numbers for other in self.near(number)[:BESIDE]]
        beside = [other for other in dict.fromkeys(beside) if other not in numbers]
        old = [self.lift(number) for number in numbers]
        self._resize(beside)
        for number, own in zip(numbers, options, strict=True):
            self.put(number, max(own, key=partial(self.worth, number)))
        new = [self[number] for number in numbers]
        differs = any(a.differs_from(b) for a, b in zip(old, new, strict=True))
        gain = self.total(numbers, beside) if differs else -np.inf
        self._swap(numbers, old)
        if not differs:
            self._resize(beside)
        elif gain - self.total(numbers, beside) > margin:
            self._swap(numbers, new)
            self._resize(beside)
            return True
        return False

    def _swap(self, numbers: list[int], trains: list[Train]) -> None:
        for number, train in zip(numbers, trains, strict=True):
            self.lift(number)
            self.put(number, train)

    def _resize(self, numbers: list[int]) -> None:
        for stops in (self[number].stops for number in numbers):
            evidence.size_all(self.exits, self.day.work, stops, np.array([0, len(stops.made)]))

    def total(self, numbers: list[int], beside: Sequence[int] = ()) -> float:
        """What some trains and their neighbours are worth together."""
        every = [*numbers, *beside]
        self._resize(every[::-1] + every)
        worth = sum(self.worth(number, self.lift(number), resize=False) for number in every)
        for number in every:
            self.put(number, self[number])
        self._resize(every)  # so that each gain is again over all the others
        return worth - OVERTAKING * self.overtakings(numbers)

    def overtakings(self, numbers: list[int]) -> int:
        """How often these trains pass another, or are passed, as they were not meant to."""
        if not self.orderly:
            return 0
        moved = [number for number in numbers if self[number].changed]
        pairs = {(min(n, other), max(n, other)) for n in moved for other in self.near(n)}
        return sum(paths.count_passes(*self[a].path, *self[b].path) for a, b in pairs)

    def restore(self, trains: dict[int, Train]) -> None:
        """Go back to a copy of `trains`. Any that it lacks are as the search found them."""
        for number, train in list(self.trains.items()):
            if train is not trains.get(number) and (train.moved or number in trains):
                self.lift(number)
                self.put(number, trains.get(number) or self.as_found(number))

    def as_found(self, number: int) -> Train:
        if number < self.given:
            return lay_out(self.day, number)
        stops = self[number].stops
        return self[number].with_path(stops.time_s, stops.made & False)

    def _count(self, train: Train, sign: int) -> None:
        stops = train.stops
        evidence.add_surges(self.exits, self.day.work, stops, 0, len(stops.made), float(sign))
        self._occupy(stops, sign)

    def _occupy(self, stops: Stops, sign: int) -> None:
        paths.occupy(self.busy, self.exits.first_s, stops.track, stops.time_s, stops.made, sign)

    def worth(self, number: int, train: Train, *, resize: bool = True) -> float:
        """Fit a lifted train's surges. Returns its gain, less the cost of running so."""
        stops, duty = train.stops, train.duty
        evidence.weigh_surges(self.exits, self.day.work, stops, 0, len(stops.made), resize)
        unlike = number in self.unlike
        cost = (0.0 if unlike else KNOCK_ON if number in self.disturbed else CHANGE) * train.changed
        if not stops.made.any():
            return -(cost + (CANCELLED_UNLIKE if unlike else CANCELLED)) * duty.listed
        path = stops.time_s, stops.made
        cost = cost if duty.listed else ADDED_UNLIKE if unlike else ADDED
        cost += paths.path_cost(self.habits, duty, self.busy, self.exits.first_s, *path)
        return float(stops.gain.sum()) - cost

    def propose(self, train: Train, least_s: float, most_s: float) -> list[Train]:
        """A lifted train's best paths within a range of delays."""
        least_s, duty = least_s // TICK_S * TICK_S, train.duty
        gains = np.empty((len(duty.track), int((most_s - least_s) / TICK_S) + 1))
        evidence.scan_times(self.exits, self.day.work, train.stops, duty.due_s + least_s, gains)
        gains[train.skipped] = 0
        found = []
        # Scanning cannot see what riders lose when a train starts part of the way along.
        whole = duty._replace(begin=np.where(duty.begin > 0, np.inf, 0))
        for allowed in duty, whole:
            delay_s = paths.best_path(
                self.habits, allowed, self.busy, self.exits.first_s, gains, least_s
            )
            made = ~np.isnan(delay_s)
            if not made.any():
                break
            found.append(train.with_path(duty.due_s + np.nan_to_num(delay_s), made))
            if not duty.begin[made.argmax()]:
                break
        return [train for train in found if duty.listed or self._in_hours(train)]

    def _in_hours(self, train: Train) -> bool:
        """Before a line's first train and after its last, riders go other ways."""
        platform, time_s = self.day.scene.given.platform[train.roster.like], train.stops.time_s
        first_s, last_s = (hours_s[platform] for hours_s in self.hours_s)
        inside = (time_s > first_s - NEARBY_S) & (time_s < last_s + NEARBY_S)
        return bool(inside[train.stops.made].mean() > 0.5)

    def near(self, number: int) -> list[int]:
        """The trains about where one is, or was due, from the nearest."""
        train = self[number]
        if train.near.get("count") != self.count:
            found = _find_near(*self.arrivals, self.exits.first_s, train.stops, train.duty.due_s)
            train.near.update(count=self.count, found=dict.fromkeys(found.tolist()))
        return [other for other in train.near["found"] if other != number]


@kernel
def _find_near(runs: Ints, keys: Floats, first_s: float, stops: Stops, due_s: Floats) -> Ints:
    """The runs at three of a train's tracks from when it was due until it came, nearest first."""
    room_s, size = 1.5 * np.median(stops.most_s), len(due_s)
    found, apart_s = runs[:0], keys[:0]
    for call in size // 6, size // 2, size - 1 - size // 6:
        came = stops.track[call] * KEY_SPAN_S + stops.time_s[call] - first_s
        due = came + due_s[call] - stops.time_s[call]
        low = np.searchsorted(keys, min(came, due) - room_s)
        high = np.searchsorted(keys, max(came, due) + room_s)
        found = np.append(found, runs[low:high])
        apart_s = np.append(apart_s, np.abs(keys[low:high] - came))
    return found[np.argsort(apart_s)]
