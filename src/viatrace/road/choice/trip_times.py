"""The time of a predicted trip, with its interval."""

from dataclasses import replace

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.io.results import Finding, caveat
from viatrace.parallel import map_locally
from viatrace.road.choice.inputs.observed import Observed
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.link_times.clock import ANY_ROW, row_of
from viatrace.road.link_times.fit import fit_times
from viatrace.road.link_times.intervals import (
    ALONG_ROUTE,
    FROM_ENDS,
    TimedTrips,
    fit_spread,
    interval_s,
    timed_trips,
)
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.routing.routes import Routes, Trips
from viatrace.settings import Settings

CALIBRATING_TRIPS = 1200  # which puts an interval's coverage within about a point
FOLDS = 5
# With more passages than this, one trip hardly moves the fit, and it need not be held out.
MOST_REFITTED = 500_000
UNSEEN_SHARE = 0.02  # of the trips, below which their hours are not worth a caveat


def driven_times(mdp: Mdp, trips: TimedTrips) -> pl.DataFrame:
    """`time_s`, `time_low_s` and `time_high_s` along the routes that were driven."""
    time_s = _along(mdp, trips.routes, trips.share)
    return _with_interval(mdp, ALONG_ROUTE, time_s, {"time_s": time_s})


def predicted_times(mdp: Mdp, likeliest: Routes, period_s: Floats) -> pl.DataFrame:
    """`expected_time_s`, `likeliest_time_s`, and the interval of a trip that may go any way.

    `period_s` is the expected time in the trip's period, which knows nothing of quarter hours,
    turns or ends. The likeliest route shows what those add.
    """
    likeliest_s = _along(mdp, likeliest)
    expected_s = period_s + likeliest_s - mdp.route_s(likeliest)
    expected_s = np.maximum(expected_s, np.minimum(period_s, likeliest_s) / 2)
    likeliest_s[likeliest.sizes == 0] = np.nan
    columns = {"expected_time_s": expected_s, "likeliest_time_s": likeliest_s}
    return _with_interval(mdp, FROM_ENDS, expected_s, columns)


def expectations(choice: ChoiceModel, mdp: Mdp, trips: Trips, seed: int) -> Floats:
    """(2, trips) metres, and seconds in the trip's period; NaN if it does not arrive."""
    nothing, expected = np.zeros(mdp.turns.links, np.bool_), np.zeros((2, len(trips)))
    for rows in choice.cut(mdp, trips):
        rng = np.random.default_rng(seed)
        found = choice.assign(mdp, trips.take(rows), np.ones(len(rows)), nothing, rng)
        expected[:, rows] = np.where(found.arrives, [found.length_m, found.time_s], np.nan)
    return expected


def _along(mdp: Mdp, routes: Routes, share: Floats | None = None) -> Floats:
    if mdp.times is None:
        return mdp.route_s(routes, share)
    return mdp.times.along(mdp.network, routes, share)


def _with_interval(
    mdp: Mdp, given: int, time_s: Floats, columns: dict[str, Floats]
) -> pl.DataFrame:
    spread = np.full(3, np.nan) if mdp.times is None else mdp.times.spread[given]
    low_s, high_s = interval_s(spread, time_s)
    return pl.DataFrame(columns | {"time_low_s": low_s, "time_high_s": high_s}).fill_nan(None)


def sampled_trips(observed: Observed, mdp: Mdp, most: int) -> TimedTrips | None:
    """At most so many of the routes as they were driven, spread evenly over their departures."""
    if (traversals := observed.traversals()) is None:
        return None
    step = -(-len(observed) // most)
    trips = timed_trips(traversals, observed.trips["trip_id"][::step], mdp.network)
    return trips._replace(row=trips.row * step) if len(trips.row) else None


def with_intervals(
    choice: ChoiceModel, mdp: Mdp, observed: Observed, settings: Settings
) -> LinkTimes | None:
    """The times, knowing how far they miss training trips that they are fitted without."""
    times, traversals = mdp.times, observed.traversals()
    if times is None or traversals is None:
        return times
    if (trips := sampled_trips(observed, mdp, CALIBRATING_TRIPS)) is None:
        return times
    ends = observed.routes.take(trips.row).trips
    parts = choice.cut(mdp, ends)

    def predict(rows: Ints) -> tuple[Routes, Floats]:
        some = ends.take(rows)
        return choice.likeliest(mdp, some), expectations(choice, mdp, some, settings.seed)[1]

    found, in_period_s = zip(*map_locally(predict, parts, settings), strict=True)
    likeliest, period_s = Routes.scatter(found, parts, ends.hour), np.empty(len(ends))
    period_s[np.concatenate(parts)] = np.concatenate(in_period_s)
    ids, fold = observed.trips["trip_id"].gather(trips.row), trips.row.argsort().argsort() % FOLDS

    def unseen(k: int) -> Floats:
        blind = mdp
        if times.passages.sum() <= MOST_REFITTED:
            others = traversals.filter(~pl.col("trip_id").is_in(ids.filter(fold == k).implode()))
            blind = replace(mdp, times=fit_times(others, mdp.network) or times)
        time_s = np.empty((2, len(ids)))
        time_s[ALONG_ROUTE] = _along(blind, trips.routes, trips.share)
        time_s[FROM_ENDS] = predicted_times(blind, likeliest, period_s)["expected_time_s"]
        return time_s

    predicted_s = np.choose(fold, list(map_locally(unseen, range(FOLDS), settings)))
    return replace(times, spread=np.array([fit_spread(of, trips.taken_s) for of in predicted_s]))


def unseen_hours(mdp: Mdp, hour: Floats, trips: str = "trips") -> list[Finding]:
    """A caveat, if some of these departures are at times when the fleet hardly drove."""
    if mdp.times is None or not len(hour):
        return []
    share = float(np.isin(row_of(hour), [*mdp.times.busy_hours(), ANY_ROW], invert=True).mean())
    text = (
        f"{{share:.0%}} of the {trips} leave in hours, or on a type of day, that the model has "
        "next to no times for. Theirs are borrowed from other hours, and may be outside their "
        "intervals."
    )
    return [caveat("unseen_hours", text, share=share)] if share >= UNSEEN_SHARE else []
