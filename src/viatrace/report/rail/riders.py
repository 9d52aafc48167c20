"""Riders' journeys: when they are made, where their time goes, and which trains they take."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from viatrace.io.results import Inference, Pairing, RailSimulation
from viatrace.report.draw import Figure, Panel, View, charts
from viatrace.report.draw.charts import HALF_HOUR_MIN, Numbers
from viatrace.report.draw.palette import BLUE, BLUES, GREY, NAVY, ORANGE, SKY, Scale, solid
from viatrace.report.rail.words import assigned, day_minutes, station_words
from viatrace.report.source import ResultSource, find, public, require, some, stream

PARTS = "access_s", "wait_s", "ride_s", "transfer_s", "egress_s"
PART = Scale(
    "",
    [SKY, ORANGE, NAVY, GREY, BLUES[2]],
    ["Walk in", "Wait", "Ride", "Walk to change", "Walk out"],
)
ACCESS, WAIT, RIDE, TRANSFER, EGRESS = range(5)
FEWEST_JOURNEYS = 5  # in a period whose mean is drawn; fewer would be one rider's day
TIMELINES = 12
_HALF_HOUR = (day_minutes("tap_in") // HALF_HOUR_MIN * HALF_HOUR_MIN).cast(pl.Int32).alias("start")


def _by_entry(frame: pl.DataFrame, label: str, scale: Scale, kind: Numbers = "number") -> Panel:
    x = charts.clock(frame["start"], HALF_HOUR_MIN, "Time of entry")
    return charts.columns(frame, x, HALF_HOUR_MIN, label, scale, kind)


@public
def entries(source: ResultSource) -> Figure:
    """Journeys by the half hour in which they began."""
    result = find(source, Inference, Pairing, RailSimulation)
    journeys = result.scan("taps" if isinstance(result, RailSimulation) else "journeys")
    counts = stream(journeys.group_by(_HALF_HOUR).len()).drop_nulls().sort("start")
    frame = some(counts, "journeys").select("start", value="len", From=charts.FROM, Journeys="len")
    panel = _by_entry(frame, "Journeys per half hour", solid(BLUE))
    return Figure(
        "When riders travel",
        "All the journeys given, all days together.",
        [View([panel])],
        wide=False,
    )


def time_spent(journeys: pl.LazyFrame, by: pl.Expr) -> pl.DataFrame:
    """Each group's `journeys`, and its riders' mean minutes in each of the parts."""
    weight = pl.col("weight")
    sums = (
        journeys.drop_nulls(PARTS)
        .group_by(by)
        .agg((pl.col(*PARTS) * weight).sum(), weight.sum(), journeys=pl.len())
    )
    means = stream(sums).filter(weight > 0).with_columns((pl.col(*PARTS) / weight / 60).round(2))
    return means.drop("weight").sort(by.meta.output_name())


def _by_part(means: pl.DataFrame, key: str) -> pl.DataFrame:
    shade = pl.col("variable").replace_strict({part: k for k, part in enumerate(PARTS)})
    return means.unpivot(PARTS, index=[key, "journeys"]).select(
        key,
        "value",
        shade=shade,
        Part=shade.replace_strict(dict(enumerate(PART.labels))),
        Minutes=pl.col("value").round(1),
        Journeys="journeys",
    )


@public
def journey_time(source: ResultSource) -> Figure:
    """The mean journey, split into access, wait, ride, transfer and egress."""
    journeys = assigned(find(source, Inference))
    changes = some(time_spent(journeys, pl.col("legs").clip(1, 3)), "assigned journeys")
    names = {1: "Direct", 2: "One change", 3: "More changes"}
    changes = changes.with_columns(name=pl.col("legs").replace_strict(names))
    bars = charts.stacked_bars(_by_part(changes, "name"), "Mean journey (minutes)", PART)
    panels = [replace(bars, height=260)]
    periods = time_spent(journeys, _HALF_HOUR).filter(pl.col("journeys") >= FEWEST_JOURNEYS)
    if len(periods):
        panels.append(_by_entry(_by_part(periods, "start"), "Mean journey (minutes)", PART))
    return Figure(
        "Where the time goes",
        "From gate to gate: the walk in (access), waits on all platforms, rides, walks to change "
        "trains (transfer) and the walk out (egress).",
        [View(panels)],
        columns=len(panels),
    )


@public
def feasible_trains(source: ResultSource) -> Figure:
    """How many trains could have been a journey's first, by period."""
    scale = Scale("Trains that fit", BLUES, ["1", "2", "3", "4", "5 or more"])
    return Figure(
        "How many trains fit the taps",
        "With one, the train is certain. With more, walks and crowding decide.",
        [_shares_by_period(source, "feasible_trains", scale)],
        wide=False,
    )


@public
def train_choices(source: ResultSource) -> Figure:
    """Which of the feasible trains riders boarded, by period."""
    scale = Scale("Train taken", BLUES, ["1st", "2nd", "3rd", "4th", "later"])
    return Figure(
        "Which of them riders took",
        "A later train means a long walk in, or being left behind.",
        [_shares_by_period(source, "train_rank", scale)],
        wide=False,
    )


def _shares_by_period(source: ResultSource, column: str, scale: Scale) -> View:
    journeys = assigned(find(source, Inference)).filter(pl.col(column) > 0)
    shade = (pl.col(column).clip(1, len(scale.colours)) - 1).alias("shade")
    total = pl.col("len").sum().over("start")
    counts = stream(journeys.group_by(_HALF_HOUR, shade).len()).filter(total >= FEWEST_JOURNEYS)
    frame = (
        some(counts, "assigned journeys")
        .sort("start", "shade")
        .select(
            "start",
            "shade",
            charts.FROM,
            pl.col("shade").replace_strict(dict(enumerate(scale.labels))).alias(scale.title),
            (100 * pl.col("len") / total).round(1).alias("Share (%)"),
            value=pl.col("len") / total,
            Journeys="len",
        )
    )
    panel = _by_entry(frame, "Share of journeys", scale, "percent")
    return View([replace(panel, y=replace(panel.y, high=1.02))])


@public
def timelines(source: ResultSource, *, identify: bool = False) -> Figure:
    """A few journeys, each from its entry to its exit."""
    result = find(source, Inference)
    # Ordered by a hash, so that a rider's row says nothing of when they travelled.
    shuffled = assigned(result).drop_nulls(PARTS).with_columns(order=pl.col("journey_id").hash(0))
    sample = stream(shuffled.bottom_k(4 * TIMELINES, by=["order", "tap_in", "origin"])).sort(
        "order", "tap_in"
    )
    wanted = pl.col("journey_id").is_in(sample["journey_id"].implode())
    legs = stream(result.scan("legs").filter(wanted)).sort("leg")
    legs = legs.with_columns(
        station_words(result, end) for end in ("board_station", "alight_station")
    )
    rows, shown = [], 0
    for journey in sample.iter_rows(named=True):
        own = legs.filter(journey_id=journey["journey_id"]).to_dicts()
        # Ids that are used twice cannot tell their legs apart.
        if shown < TIMELINES and len(own) == journey["legs"]:
            shown += 1
            name = f"{shown}. {own[0]['board_station']} to {own[-1]['alight_station']}"
            who = f"{journey['journey_id']}, in at {journey['tap_in']:%Y-%m-%d %H:%M:%S}"
            sure = journey["probability"] and round(100 * journey["probability"])
            rows += [
                (name, seconds / 60, part, PART.labels[part], where, round(seconds), sure, who)
                for part, seconds, where in _stages(journey, own)
            ]
    require(rows, "assigned journeys")
    tips = ["Part", "Where", "Seconds", "Itinerary's probability (%)", "Journey"]
    frame = pl.DataFrame(
        rows, ["name", "value", "shade", *tips], orient="row", infer_schema_length=None
    )
    frame = frame if identify else frame.drop("Journey")
    return Figure(
        "Some journeys, rebuilt",
        "Picked at random. Only the two ends of each bar were recorded; all between is inferred.",
        [View([charts.stacked_bars(frame, "Minutes after entering", PART)])],
    )


def _stages(
    journey: dict[str, Any], legs: list[dict[str, Any]]
) -> Iterator[tuple[int, float, str]]:
    """Each part of a journey in turn, its seconds, and where it was."""
    yield ACCESS, journey["access_s"], legs[0]["board_station"]
    for before, leg in zip([None, *legs], legs, strict=False):
        if before:
            between_s = (leg["board_time"] - before["alight_time"]).total_seconds()
            yield TRANSFER, max(between_s - leg["wait_s"], 0), leg["board_station"]
        yield WAIT, leg["wait_s"], leg["board_station"]
        ride_s = (leg["alight_time"] - leg["board_time"]).total_seconds()
        yield RIDE, ride_s, f"Line {leg['line']} to {leg['alight_station']}"
    yield EGRESS, journey["egress_s"], legs[-1]["alight_station"]
