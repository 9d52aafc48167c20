"""How sure the inference is, and how its fit settled."""

import polars as pl

from viatrace.io.results import Inference
from viatrace.report.draw import Figure, Panel, View, charts
from viatrace.report.draw.palette import BLUE, GREY, solid
from viatrace.report.rail.words import assigned, station_words
from viatrace.report.source import ResultSource, find, read, require

PROBABILITY_EDGES = 0.5, 0.8, 0.95
FAINT_DENSITY = 0.01  # of the peak; the axis ends with the last egress that is likelier


def itinerary_confidence(source: ResultSource) -> Figure:
    """How many journeys have an itinerary of each degree of probability.

    Args:
        source: A result or its folder.
    """
    journeys = assigned(find(source, Inference))
    return Figure(
        "How sure the itineraries are",
        "Journeys by the probability that all their trains are right. Loads weigh every possible "
        "itinerary, so they are surer than single journeys.",
        [View([charts.bands(journeys, "probability", PROBABILITY_EDGES, "Journeys")])],
        wide=False,
    )


def convergence(source: ResultSource) -> Figure:
    """The fit's likelihood and mean egress time at each iteration.

    Args:
        source: A result or its folder.
    """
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


def egress_density(source: ResultSource) -> Figure:
    """The walk from train to gate at the busiest exits, before and after the fit.

    Args:
        source: A result or its folder.
    """
    result = find(source, Inference)
    densities = read(result, "egress").with_columns(
        name=station_words(result), y=(100 * pl.col("density")).round(4)
    )
    stages = {"first": solid(GREY, "First iteration"), "last": solid(BLUE, "Last iteration")}
    views = {}
    for own in densities.partition_by("station"):
        longest = pl.col("egress_s").filter(pl.col("y") >= FAINT_DENSITY * pl.max("y")).max()
        own = own.filter(pl.col("egress_s") <= 1.1 * longest).sort("egress_s")
        marks = []
        for stage, scale in stages.items():
            points = own.filter(stage=stage).select("y", x="egress_s", Seconds="egress_s")
            marks += charts.curve(points, scale, dots=False)
        if len(own):
            x = charts.axis("Walk from train to gate (s)", own["egress_s"])
            y = charts.axis("Riders (% per second)", own["y"])
            views[own["name"][0]] = View([Panel(x, y, marks, 260)], [own["name"][0]])
    require(views, "egress densities")
    return Figure(
        "The walk out, first guessed and then learned",
        "The spread of egress times at the busiest exits. It is what tells one train from "
        "the next.",
        list(views.values()),
        ["Station"],
    )
