"""Riders' walks, drawn from what is known of them.

An inferred walk is a mean, and so is always in good time for the train that was caught. Replayed,
it would favour that timetable over any other. Instead the walk is drawn from its station's
distribution, within the gap between trains in which the rider reached the platform.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from viatrace.arrays import Floats, Ints
from viatrace.jit import kernel
from viatrace.rail.inference.network.walks import MIN_SPREAD, PLAIN_MEDIAN_S, PLAIN_SPREAD
from viatrace.rail.timetable.arrays import Service, Timetable, alighting, first_leaving
from viatrace.rail.timetable.routes import ACCESS, EGRESS, TRANSFER, WALK_KINDS, walk_ends

# The tenth percentile of a normal distribution. Unlike the ninetieth, lingerers do not move it.
TENTH = 1.2816
# A gap that holds less of the distribution than this is that of a rider who lingered.
MIN_MASS = 0.003
# A rider less likely than this to have been left behind let any earlier train go by choice.
UNREFUSED = 0.05
# Times in a result are rounded, and no two trains of one track leave this close together.
SAME_DEPARTURE_S = 2.0


class WalkLengths(NamedTuple):
    """By walk: a lognormal, in log seconds."""

    centre: Floats
    spread: Floats


def usual_walks(learned: pl.DataFrame, timetable: Timetable, walks: pl.DataFrame) -> WalkLengths:
    """What a result's `walks` table says of some walks, each a `kind`, `start` and `end`.

    One that nobody made is like the others at its stations, or as stated, or like its kind.
    """
    tracks = timetable.tracks
    kind, start, end = (walks[name].to_numpy() for name in ("kind", "start", "end"))
    names = timetable.stations["station"]
    first, last = walk_ends(kind, start, end, timetable.track_station)
    asked = pl.DataFrame(
        {
            "kind": pl.Series(WALK_KINDS)[kind],
            "station": names[first],
            "to_station": names[last],
            "line": tracks["line"][np.where(kind == ACCESS, end, start)],
            "to_line": tracks["line"][np.where(kind == EGRESS, start, end)],
            "stays": (kind == TRANSFER) & (start == end),
            "start": first.astype(np.int32),
            "end": last.astype(np.int32),
        }
    )
    levels = [["kind", "station", "to_station"], ["kind"]]
    learned = learned.filter(pl.col("p10_s") > 0, pl.col("riders") > 0)
    if "line" in learned:
        same = [pl.col(n) == pl.col(f"to_{n}") for n in ("station", "line", "direction")]
        learned = learned.with_columns(
            pl.coalesce("to_line", "line"), stays=pl.all_horizontal(same).fill_null(False)
        )
        levels.insert(0, [*levels[0], "line", "to_line", "stays"])
    else:
        learned = learned.with_columns(to_station="station")
    riders, middle = pl.col("riders"), pl.col("p50_s").log()
    values = {"centre": middle, "spread": (middle - pl.col("p10_s").log()) / TENTH}
    means = {name: (value.dot(riders) / riders.sum()).round(9) for name, value in values.items()}
    found = [
        asked.join(learned.group_by(key).agg(**means), key, "left", maintain_order="left")
        for key in levels
    ]
    stated_s = asked.join(timetable.links, ["start", "end"], "left", maintain_order="left")[
        "walk_s"
    ]
    of_kind = found[-1]["centre"].fill_null(np.log(PLAIN_MEDIAN_S))
    linked = (stated_s + of_kind.exp() * pl.Series(kind != TRANSFER)).clip(1).log()
    lengths = pl.select(
        centre=pl.coalesce(*(each["centre"] for each in found[:-1]), linked, of_kind),
        spread=pl.coalesce(*(each["spread"] for each in found), PLAIN_SPREAD).clip(MIN_SPREAD),
    )
    return WalkLengths._make(column.to_numpy() for column in lengths)


class Ridden(NamedTuple):
    """By leg, on the trains as they ran. One that is not known has no track, and NaN times."""

    track: Ints
    target: Ints
    from_s: Floats
    there_s: Floats
    board_s: Floats
    left_behind: Floats


def draw_slowness(
    service: Service, legs: Ridden, usual: WalkLengths, rng: np.random.Generator
) -> Floats:
    """By leg: the walk before it, in deviations of its `usual` length."""
    count = len(legs.track)
    bounds_s = np.stack([np.zeros(count), np.full(count, np.inf)])
    _find_gaps(service, legs, rng.random(count), bounds_s)

    def deviations(length_s: Floats) -> Floats:
        return (np.log(np.maximum(length_s, 1e-3)) - usual.centre) / usual.spread

    low, high = ndtr(deviations(bounds_s))
    drawn = ndtri((low + rng.random(count) * (high - low)).clip(1e-9, 1 - 1e-9))
    return np.where(high - low < MIN_MASS, deviations(legs.there_s - legs.from_s), drawn)


@kernel
def _find_gaps(service: Service, legs: Ridden, luck: Floats, bounds_s: Floats) -> None:
    """Fill [(shortest, longest), leg] with the walks that bring a rider to the same first train."""
    for leg in range(len(luck)):
        track, from_s = legs.track[leg], legs.from_s[leg]
        if track < 0:
            continue
        missed = int(legs.left_behind[leg] + luck[leg])
        bounds_s[1, leg] = legs.board_s[leg] - from_s
        place = first_leaving(service, track, legs.board_s[leg] - SAME_DEPARTURE_S) - 1
        while place >= service.track_start[track] and service.leaving_s[place] > from_s:
            leaves_s = service.leaving_s[place]
            if alighting(service, service.leaving[place], legs.target[leg]) >= 0:
                if missed:
                    bounds_s[1, leg], missed = leaves_s - from_s, missed - 1
                elif leaves_s < legs.there_s[leg] or legs.left_behind[leg] > UNREFUSED:
                    bounds_s[0, leg] = leaves_s - from_s
                    break
            place -= 1
