"""What changes with the day type and the hour: a factor on each link's usual time."""

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.road.link_times import clock
from viatrace.road.link_times.clock import HOUR_ROWS
from viatrace.road.link_times.effects import Effect, LevelSums, effects_of, occurring, smooth_level
from viatrace.road.link_times.groups import Groups
from viatrace.road.link_times.passages import HourCells

# The spread of each effect, chosen by cross-validation. A response is how much more or less than
# the city a group slows down, as a power of the city's level.
RESPONSE = {"rank": 0.4, "district": 0.3, "block": 0.3, "street": 0.3, "link": 0.4}
BY_BAND = {"district": 0.03, "street": 0.05, "link": 0.08}
BY_HOUR = {"district": 0.03, "node": 0.1, "link": 0.15}
BAND_STARTS = 7, 10, 16, 20  # the peaks, the day between them, and the night


class VaryingFactor:
    """The factor of each cell: the city's level, each link's response to it, and local effects."""

    def __init__(self, cells: HourCells, groups: Groups, noise_s: float) -> None:
        self.cells, self.noise_s = cells, noise_s
        self.factor: Floats = np.ones(len(cells.link))
        self.level: Floats = np.zeros(HOUR_ROWS)
        self.response = effects_of(groups, RESPONSE, cells.link, adapts=True)
        self.driven, row = np.unique(cells.link, return_inverse=True)
        rows = np.arange(HOUR_ROWS)
        band = np.searchsorted(BAND_STARTS, clock.hour_of_day(rows), "right") % len(BAND_STARTS)
        band += len(BAND_STARTS) * clock.day_type_of(rows)
        self.local: list[tuple[Ints, Ints, Flags, Effect]] = []
        for period, spreads in ((band, BY_BAND), (rows, BY_HOUR)):
            for name, spread in spreads.items():
                for group in groups[name]:
                    found, place = np.unique(group[self.driven], return_inverse=True)
                    key = (place * HOUR_ROWS)[row] + period[cells.hour]
                    seen, cell = occurring(key, len(found) * HOUR_ROWS)
                    effect = Effect(cell[key], int(seen.sum()) + 1, spread, adapts=True)
                    self.local.append((place, period, seen, effect))

    def swing(self) -> Floats:
        """The level in each hour, from its mean over the passages."""
        return self.level - np.average(self.level[self.cells.hour], weights=self.cells.passages)

    def responses(self) -> Floats:
        return np.sum([e.value[group] for _, group, e in self.response], 0)

    def local_logs(self) -> Floats:
        """(driven links, HOUR_ROWS)"""
        logs = np.zeros((len(self.driven), HOUR_ROWS), np.float32)
        for place, period, seen, effect in self.local:
            values = np.zeros(len(seen), np.float32)
            values[seen] = effect.value[:-1]
            logs += values.reshape(-1, HOUR_ROWS).take(period, 1)[place]
        return logs

    def update(self, usual_s: Floats, *, narrow: bool) -> None:
        _, hour, _, seen_s = self.cells
        mean_s, level, swing = usual_s * self.factor, self.level, self.swing()
        sums = LevelSums(*(totals(hour, of, HOUR_ROWS) for of in (seen_s, mean_s, mean_s**2)))
        self.level = smooth_level(level, sums, self.noise_s, 1)
        response = sum(e.value[e.group] for _, _, e in self.response)
        moved = (self.level - level)[hour] + (self.swing() - swing)[hour] * response
        mean_s *= np.exp(moved)
        if narrow:
            swing = self.swing()[hour]
            for _, _, effect in self.response:
                mean_s *= effect.update(seen_s, mean_s, self.noise_s, swing)
            for *_, effect in self.local:
                mean_s *= effect.update(seen_s, mean_s, self.noise_s)
        self.factor = mean_s / usual_s
