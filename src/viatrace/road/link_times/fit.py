"""The fit. A passage's mean time is (running time of its link + wait of its turn) × a factor.

All three are products of effects that groups of links or turns share, each shrunk to none where
there is little to go on. The factor depends on the link, the day type and the time of day.
"""

import numpy as np
import polars as pl

from viatrace.arrays import Floats, totals
from viatrace.road.link_times.clock import ANY_ROW, DAY_ROWS, HOUR_ROWS, QUARTERS, SLOTS
from viatrace.road.link_times.effects import LevelSums, smooth_level, widened
from viatrace.road.link_times.groups import link_groups
from viatrace.road.link_times.passages import TICKS, HourCells, TimeSums, sum_times
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.link_times.usual import UsualTimes, add_ends
from viatrace.road.link_times.varying import VaryingFactor
from viatrace.road.network import Network

ROUNDS = 8  # more change the error of trips' times by under a tenth of a point
BY_QUARTER = 0.08  # the spread of a link's quarter hours about its hour
# A link has a quarter hour of its own where that holds this many passages.
QUARTER_PASSAGES = 10
# The noise of a passage, until so many repeats have measured it, and its least.
USUAL_NOISE_S, NOISE_REPEATS, LEAST_NOISE_S = 10.0, 5, 0.5
# No link is quicker than this many times its class, or the map, unless it was measured to be.
QUICKEST, QUICK_PASSAGES = 1.4, 5
SPEEDING_MS = 50 / 3.6  # a mean that is even further above them comes of a fault in the map


def fit_times(traversals: pl.LazyFrame, network: Network) -> LinkTimes | None:
    """Link and turn times from a match's traversals; None if no link was timed end to end."""
    return fit_sums(sum_times(traversals, network))


def fit_sums(sums: TimeSums) -> LinkTimes | None:
    network, cells = sums.network, sums.by_hour()
    if not cells.seen_s.sum():
        return None
    groups, noise_s = link_groups(network), _noise_s(sums, cells)
    usual, varying = UsualTimes(sums, groups, noise_s), VaryingFactor(cells, groups, noise_s)
    passages = totals(cells.link, cells.passages, len(network))
    for step in range(ROUNDS):
        exposure = totals(cells.link, cells.passages * varying.factor, len(network))
        # The wide effects settle first, or the narrow ones would take their place.
        link_s = usual.update(exposure / np.maximum(passages, 1), narrow=step > 0)
        varying.update(cells.passages * link_s[cells.link], narrow=step > 0)

    times = _assemble(sums, cells, usual, varying)
    _add_quarters(times, sums)
    _fill_days(times)
    add_ends(times, sums, groups)
    return times


def _noise_s(sums: TimeSums, cells: HourCells) -> float:
    """The variance of passages of one link in one hour, over their mean."""
    mean_s = cells.seen_s / cells.passages
    scatter = sums.squares.sum(dtype=np.float64) / TICKS**2 - (cells.seen_s * mean_s).sum()
    prior_s = NOISE_REPEATS * mean_s.mean()
    repeats_s = (cells.seen_s - mean_s).sum()
    return max(float((scatter + USUAL_NOISE_S * prior_s) / (repeats_s + prior_s)), LEAST_NOISE_S)


def _assemble(
    sums: TimeSums, cells: HourCells, usual: UsualTimes, varying: VaryingFactor
) -> LinkTimes:
    row = np.full(len(sums.network), -1, np.int32)
    row[varying.driven] = np.arange(len(varying.driven))
    times = LinkTimes(
        run_s=usual.run_s(),
        wait_s=usual.wait_s(),
        mean_s=usual.link_s(),
        least_s=_least_s(sums.network, cells, usual),
        level=varying.level,
        swing=varying.swing(),
        ripple=np.zeros(SLOTS),
        response=varying.responses(),
        row=row,
        local=np.vstack([varying.local_logs(), np.zeros(HOUR_ROWS, np.float32)]),
        passages=totals(cells.hour, cells.passages, HOUR_ROWS),
        noise_s=np.array(usual.noise_s),
    )
    times.swing[ANY_ROW] = 0
    return times


def _least_s(network: Network, cells: HourCells, usual: UsualTimes) -> Floats:
    """The least mean time that each link could have in any hour."""
    graph, links = network.graph, len(network)
    passages, seen_s = (totals(cells.link, of, links) for of in (cells.passages, cells.seen_s))
    typical_s = np.minimum(usual.run_s(("class", "limit")), graph.free_s)
    least_s = typical_s / QUICKEST
    measured = cells.passages >= QUICK_PASSAGES
    np.minimum.at(least_s, cells.link[measured], (cells.seen_s / cells.passages)[measured])
    own_s = np.where(passages >= QUICK_PASSAGES, seen_s / np.maximum(passages, 1), np.inf)
    least_s = np.minimum(least_s, own_s)
    top_ms = graph.length_m / np.maximum(typical_s, 1e-3) + SPEEDING_MS
    top_ms = top_ms.clip(max=network.profile.motion.top_speed_ms)
    return np.maximum(least_s, graph.length_m / top_ms)


def _add_quarters(times: LinkTimes, sums: TimeSums) -> None:
    """Refine the city's level to quarter hours, and then the links that were passed often."""
    driven = sums.driven
    rows, noise_s = sums.row[driven], float(times.noise_s)
    seen_s = sums.ticks.sum(0, np.int64) / TICKS
    city = LevelSums(seen_s, np.zeros(SLOTS), np.zeros(SLOTS))
    for slot in np.flatnonzero(seen_s).tolist():
        expected_s = sums.count[rows, slot] * times.link_s(driven, slot)
        city.mean_s[slot], city.squares[slot] = expected_s.sum(), (expected_s**2).sum()
    level = np.repeat(times.level, QUARTERS)
    times.ripple = smooth_level(level, city, noise_s, QUARTERS) - level
    keys, logs = [], []
    for slot in np.flatnonzero(seen_s).tolist():
        busy = sums.count[rows, slot] >= QUARTER_PASSAGES
        count, ticks = sums.count[rows[busy], slot], sums.ticks[rows[busy], slot]
        expected_s = count * times.link_s(driven[busy], slot)
        prior_s = noise_s / widened(BY_QUARTER, ticks / TICKS, expected_s, noise_s)
        logs.append(np.log((ticks / TICKS + prior_s) / (expected_s + prior_s)).astype(np.float32))
        keys.append(slot * len(times.row) + driven[busy])
    times.quarter_key, times.quarter = np.concatenate(keys), np.concatenate(logs)


def _fill_days(times: LinkTimes) -> None:
    """A type of day that the fleet never drove on is taken to be like the other."""
    tables = times.level, times.swing, times.ripple.reshape(-1, QUARTERS), times.local.T
    for lacking, other in (DAY_ROWS, DAY_ROWS[::-1]):
        if not times.passages[lacking].any():
            for table in tables:
                table[lacking] = table[other]
