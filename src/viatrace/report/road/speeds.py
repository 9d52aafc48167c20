"""The map's layers of speed and congestion in each hour, and the slowest streets in it."""

import polars as pl

from viatrace.io.results import (
    Result,
)
from viatrace.io.results.privacy import FEW, shared_links
from viatrace.io.results.wording import mode_of
from viatrace.report.draw import DataTable
from viatrace.report.draw.charts import HOUR_MIN, clock_span
from viatrace.report.draw.palette import (
    BLUE,
    ORANGE,
    ORANGES,
    SAND,
    SKY,
    Scale,
    graded,
)
from viatrace.report.road import traffic, words
from viatrace.report.road.layers import DrawnLinks, MapLayer
from viatrace.report.road.streets import street_names, street_table
from viatrace.report.source import stream

SATURDAY = 6
SLOW_TO_FAST = ORANGES[4], ORANGE, SAND, SKY, BLUE
SPEED_EDGES_KMH = {"car": [15, 25, 35, 50], "bicycle": [8, 12, 16, 20], "foot": [2, 3, 4, 5]}
SPEED_WIDTHS = [2.6, 2.2, 1.7, 1.4, 1.5]
CONGESTION = Scale(
    "Speed, as a share of free flow",
    [SKY, SAND, ORANGE, ORANGES[4]],
    ["70% or more", "50 to 70%", "30 to 50%", "under 30%"],
    [1.2, 1.7, 2.3, 3],
)
LISTED = 10  # streets
LEAST_M = 200  # or a few metres before a signal would always come first
_SPEED, _LENGTH = "Speed (km/h)", "Measured (m)"
_SPEEDS = {"speed_kmh": _SPEED, "low_kmh": "Low", "high_kmh": "High"}


def speed_layers(result: Result, drawn: DrawnLinks) -> list[MapLayer]:
    """Speed in each hour; then congestion, which a slow rider or walker is no sign of."""
    if "speeds" not in result.tables:
        return []
    places = drawn.links.select("link_id").with_row_index("place")
    speeds, hours_are = _speeds(result, places, drawn.identify)
    mode = mode_of(result.summary)
    scale = graded(_SPEED, SPEED_EDGES_KMH[mode], SLOW_TO_FAST, SPEED_WIDTHS)
    # Under 3 vehicles must look like none, or the solid lines would trace their routes.
    faint = "Borrowed from other links and hours"
    faint += f", or timed by under {FEW} {words.of_mode(result).vehicles}" * (not drawn.identify)
    streets = drawn.links.select(
        street_names(drawn.links, drawn.identify), "geometry", length_m=drawn.length_m
    )
    hours = speeds.partition_by("period", as_dict=True)
    passages = {hour: known["observations"].sum() for (hour,), known in sorted(hours.items())}
    busiest = max(passages, key=passages.__getitem__, default=None)
    speed, congestion = [], []
    for hour in passages:
        of_hour = places.join(hours[hour,], on="place", how="left", maintain_order="left")
        kmh = of_hour["speed_kmh"].round().alias(_SPEED)
        borrowed = (~of_hour["own"]).fill_null(False).alias("faint")
        tips = kmh, of_hour["measured"].alias("Times measured"), borrowed
        span, usual = clock_span(hour * HOUR_MIN, HOUR_MIN), hour == busiest
        note = f"From {passages[hour]:,} passages in this {hours_are}."
        if mode == "car":
            mark = drawn.mark(CONGESTION, pl.lit(of_hour["congestion"]), *tips, faint=faint)
            congestion.append(MapLayer("Congestion", [mark], span, note, usual))
        if table := slowest_streets(streets.hstack(of_hour).filter("own"), span):
            note += f" {sentence(table)}"
        mark = drawn.mark(scale, scale.shade(pl.lit(kmh)), *tips, faint=faint)
        speed.append(MapLayer("Speed", [mark], span, note, usual, table))
    return speed + congestion


def _speeds(result: Result, places: pl.DataFrame, identify: bool) -> tuple[pl.DataFrame, str]:
    """Those of the `places` on the type of day with more passages, and words for its hours.

    They gain how often a page may say that each was `measured`, and whether it is the link's `own`.
    """
    speeds = stream(result.scan("speeds").join(places.lazy(), on="link_id"))
    hours_are, routes = "hour", result.scan("routes")
    if "day_type" in speeds and len(speeds):
        by_day = speeds.group_by("day_type").agg(pl.col("observations").sum())
        day = by_day.sort("observations", "day_type", descending=[True, False])["day_type"][0]
        speeds, hours_are = speeds.filter(day_type=day), f"hour on {day}s"
        routes = routes.filter((pl.col("depart").dt.weekday() >= SATURDAY) == (day == "weekend"))
    measured = pl.col("observations")
    if not identify:  # where few were measured in an hour would be the route of those few
        left = pl.col("depart").dt.hour().cast(speeds["period"].dtype).alias("period")
        shared = shared_links(routes, by=[left]).with_columns(shared=True)
        busy = pl.col("period").is_in(traffic.hours(result, False)["hour"].to_list())
        speeds = speeds.filter(busy).join(shared, ["link_id", "period"], "left")
        measured = pl.when("shared").then(measured).otherwise(None)
    own = pl.col("source") == "measured" if "source" in speeds else pl.col("observations") >= FEW
    return speeds.with_columns(measured=measured, own=own & measured.is_not_null()), hours_are


def slowest_streets(links: pl.DataFrame, span: str) -> DataTable | None:
    """Streets by the distance over the time of all the passages on their `links`.

    Those have a `Street`, `length_m`, `geometry` and the columns of `speeds`.
    """
    driven_m = pl.col("length_m") * pl.col("observations")
    means = {
        heading: (driven_m.sum() / (driven_m / pl.col(column)).sum()).round(1)
        for column, heading in _SPEEDS.items()
        if column in links
    }
    streets = (
        links.drop_nulls("Street")
        .group_by("Street")
        .agg("geometry", **means, **{_LENGTH: pl.col("length_m").sum().round()})
        .filter(pl.col(_LENGTH) >= LEAST_M)
        .sort(_SPEED, "Street")
        .head(LISTED)
    )
    terms = {
        "Speed": "Distance over time on the street's measured links, both ways, with waits.",
        "Measured": f"The length of those links. Streets with under {LEAST_M} m are left out.",
    }
    if "Low" in means:
        terms["Low, High"] = "The speed with every link at one end of its 80% interval."
    title, formats = f"The slowest streets, {span}", dict.fromkeys(means, ".1f")
    table = street_table(streets, formats, bar=_SPEED, terms=terms, title=title)
    return table if len(streets) else None


def sentence(table: DataTable) -> str:
    """What a table of `slowest_streets` comes to."""
    street, speed_kmh, *interval, _ = table.frame.row(0)
    doubt = " ({:.1f} to {:.1f})".format(*interval) if interval else ""
    return f"The slowest street measured is {street}, at {speed_kmh:.1f} km/h{doubt}."
