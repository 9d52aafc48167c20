"""How sure the inference is, and how its fit settled."""

import polars as pl

from viatrace.io.results import Inference
from viatrace.report.draw import Figure, Panel, View, charts
from viatrace.report.draw.charts import HALF_HOUR_MIN
from viatrace.report.draw.palette import BLUE, ORANGE, SKY, WASH, Scale, solid
from viatrace.report.rail.words import assigned, day_minutes, station_words
from viatrace.report.source import ResultSource, find, public, read, require, some

PROBABILITY_EDGES = 0.5, 0.8, 0.95
# By the `status` of a half hour, from the least worrying to the most.
FITS = {
    "untested": "Too few exits to tell",
    "fits": "The given trains fit",
    "recovered": "Trains recovered from the taps",
    "doubtful": "The trains do not fit",
}
FIT_SCALE = Scale("", [WASH, SKY, BLUE, ORANGE], list(FITS.values()))


@public
def train_fit(source: ResultSource) -> Figure:
    """Whether the trains explain the exits, for each line, direction and half hour."""
    result = find(source, Inference)
    cells = read(result, "fit").with_columns(
        name=pl.format("{} towards {}", "line", station_words(result, "towards")),
        start=day_minutes("period"),
        shade=pl.col("status").cast(pl.Enum(list(FITS))).to_physical().cast(pl.Int8),
    )
    tested = some(cells.filter(pl.col("status") != "untested"), "half hours with exits to test")
    cells = cells.filter(pl.col("start").is_between(tested["start"].min(), tested["start"].max()))
    way = ["line", "direction"]
    worst = cells.sort(pl.col("shade"), -pl.col("explained")).unique([*way, "start"], keep="last")
    worst = worst.sort(*way, "start").with_columns(row=pl.struct(way).rle_id())
    frame = worst.select(
        "row",
        "start",
        "shade",
        pl.col("name").alias("Line"),
        charts.FROM,
        pl.col("exits").round().alias("Exits"),
        (100 * pl.col("explained")).round().alias("That follow the trains (%)"),
        pl.col("recovered").alias("Trains recovered"),
    )
    names = worst.unique("row", maintain_order=True)["name"].to_list()
    x = charts.clock(frame["start"], HALF_HOUR_MIN)
    return Figure(
        "Do the trains explain the taps?",
        "Riders should leave each station in surges, just after its trains arrive. Where they do "
        "not, the trains that ran are recovered, or else the results there are doubted."
        + " Each half hour shows its worst day."
        * (len(worst) < len(cells)),
        [View([charts.heat_map(frame, names, x, HALF_HOUR_MIN, FIT_SCALE)])],
    )


@public
def itinerary_confidence(source: ResultSource) -> Figure:
    """How many journeys have an itinerary of each degree of probability."""
    journeys = assigned(find(source, Inference))
    return Figure(
        "How sure the itineraries are",
        "Journeys by the probability that all their trains are right. Loads weigh every possible "
        "itinerary, so they are surer than single journeys.",
        [View([charts.bands(journeys, "probability", PROBABILITY_EDGES, "Journeys")])],
        wide=False,
    )


@public
def destination_confidence(source: ResultSource) -> Figure:
    """Where the gates record no exits, how sure the inferred destinations are."""
    result = find(source, Inference)
    require("entries_only" in result.summary["figures"], "inferred destinations")
    bands = charts.bands(assigned(result), "destination_probability", PROBABILITY_EDGES, "Journeys")
    return Figure(
        "How sure the destinations are",
        "Journeys by the probability of their likeliest destination. The least sure are of cards "
        "seen once, which loads spread over all the places that their origin's riders go to.",
        [View([bands])],
        wide=False,
    )


@public
def convergence(source: ResultSource) -> Figure:
    """The fit's likelihood and mean egress time at each iteration."""
    steps = read(find(source, Inference), "convergence")
    x = charts.axis("Iteration", steps["iteration"])
    panels = []
    for column, label in (
        ("log_likelihood", "Log-likelihood per journey"),
        ("mean_egress_s", "Mean walk out (s)"),
    ):
        points = steps.select(
            pl.col(column).round(3).alias(label),
            x="iteration",
            y=pl.col(column).round(6),
            Iteration="iteration",
        )
        y = charts.axis(label, points["y"], zero=False)
        panels.append(Panel(x, y, charts.curve(points, solid(BLUE)), 240))
    return Figure(
        "Convergence",
        "Trains and walks are estimated in turn. Level curves mean that the estimates have "
        "settled.",
        [View(panels)],
        columns=2,
    )
