"""How well a model's times predict those of trips that it has not seen."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.io.results import Finding, headline
from viatrace.road.choice.inputs.observed import Observed
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.coefficients import Z_95
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.choice.trip_times import (
    driven_times,
    expectations,
    predicted_times,
    sampled_trips,
    unseen_hours,
)
from viatrace.road.link_times.clock import in_peak
from viatrace.road.routing.routes import Routes

MOST_TRIPS = 5000  # which put the mean error within about half a point
LIKE_LENGTH = 0.15  # a trip that is further than this from its predicted length went elsewhere


class TimeScores(NamedTuple):
    table: pl.DataFrame
    trips: pl.DataFrame
    findings: list[Finding]


def score_times(
    choice: ChoiceModel, mdp: Mdp, observed: Observed, likeliest: Routes, seed: int
) -> TimeScores | None:
    """Along the routes driven, and from the trips' ends; None if the trips have no times."""
    if (driven := sampled_trips(observed, mdp, MOST_TRIPS)) is None:
        return None
    predicted, length_m = likeliest.take(driven.row), mdp.network.graph.length_m
    expected_m, period_s = expectations(choice, mdp, observed.routes.take(driven.row).trips, seed)
    trips = pl.DataFrame(
        {
            "trip_id": observed.trips["trip_id"].gather(driven.row),
            "taken_s": driven.taken_s,
            "period": np.where(in_peak(driven.routes.hour), "peak", "off_peak"),
        }
    )
    along = trips.hstack(driven_times(mdp, driven))
    ends = trips.hstack(predicted_times(mdp, predicted, period_s))

    def like_length(metres: Floats) -> pl.DataFrame:
        return ends.filter(np.abs(metres / driven.routes.total(length_m) - 1) <= LIKE_LENGTH)

    cases = {
        "route": along,
        "ends": ends.with_columns(time_s="expected_time_s"),
        "ends_like_length": like_length(expected_m).with_columns(time_s="expected_time_s"),
        "likeliest_like_length": like_length(predicted.total(length_m)).with_columns(
            time_s="likeliest_time_s"
        ),
    }
    table = pl.concat(
        _measures(rows).select(pl.lit(given).alias("given"), pl.all())
        for given, rows in cases.items()
    )
    findings = [*_headlines(table), *unseen_hours(mdp, driven.routes.hour, "test trips")]
    ends = ends.drop("period").with_columns(route_time_s=along["time_s"])
    return TimeScores(table, ends, findings)


def _measures(trips: pl.DataFrame) -> pl.DataFrame:
    """For all the trips, and for those in and out of the peak."""
    time_s, taken_s = pl.col("time_s"), pl.col("taken_s")
    error = (time_s / taken_s - 1).abs()
    trips = trips.drop_nulls("time_s").sort("trip_id")
    return (
        pl.concat([trips.with_columns(period=pl.lit("all")), trips])
        .group_by("period")
        .agg(
            trips=pl.len(),
            error=error.mean(),
            error_margin=Z_95 * error.std() / pl.len().sqrt(),
            median_error=error.median(),
            bias=time_s.sum() / taken_s.sum() - 1,
            coverage=taken_s.is_between("time_low_s", "time_high_s").mean(),
        )
        .sort("period")
    )


def _headlines(table: pl.DataFrame) -> list[Finding]:
    found = {row["given"]: row for row in table.filter(period="all").rows(named=True)}
    route, ends = found["route"], found.get("ends")
    text = "Along the route taken, the predicted times of {route[trips]:,} test trips are out by "
    text += "{route[error]:.1%}"
    text += " ± {route[error_margin]:.1%}" * (route["error_margin"] is not None)
    text += " on average; their total is {total:.1%} too " + (
        "long." if route["bias"] > 0 else "short."
    )
    if ends:
        text += " From their ends and departure alone, they are out by {ends[error]:.1%}"
        text += ", and {ends[coverage]:.0%} are within their 80% interval" * (
            ends["coverage"] is not None
        )
        text += "."
    return [headline("times", text, route=route, total=abs(route["bias"]), ends=ends or {})]
