"""The walk from train to gate, as each iteration of a fit has it."""

import polars as pl

from viatrace.io.results import Inference, MethodComparison
from viatrace.report.draw import Figure, Mark, Panel, View, charts
from viatrace.report.draw.palette import BLUE, GREY, LIGHT, NAVY, ORANGE, Scale, solid
from viatrace.report.rail.words import station_words
from viatrace.report.source import ResultSource, find, public, read, require

FAINT_DENSITY = 0.01  # of the peak; the axis ends with the last egress that is likelier
TRAINS = {f"train {k}": name for k, name in enumerate(["1st", "2nd", "3rd", "A later"], 1)}
SURE, FITTED = solid(BLUE, "Journeys with one train"), solid(ORANGE, "Fitted")
CHOSEN, EARLIER = solid(NAVY, "Riders put on this train"), solid(LIGHT, "Earlier iterations")
PRIOR = solid(GREY, "Mean of journeys with one train")
HEIGHT = 180
_POINTS = {"x": pl.col("egress_s"), "y": (100 * pl.col("density")).round(4)}
_LAST_LIKELY_S = pl.col("x").filter(pl.col("y") >= FAINT_DENSITY * pl.max("y")).max()


def _density(rows: pl.DataFrame, scale: Scale) -> list[Mark]:
    return charts.curve(rows.select("x", "y", Seconds="x"), scale, dots=False)


@public
def egress_density(source: ResultSource) -> Figure:
    """The walk from train to gate at the busiest exits, before and after the fit."""
    result = find(source, Inference)
    densities = read(result, "egress").with_columns(**_POINTS, name=station_words(result))
    stages = {"first": solid(GREY, "First iteration"), "last": solid(BLUE, "Last iteration")}
    views = {}
    for own in densities.partition_by("station"):
        own = own.filter(pl.col("x") <= 1.1 * _LAST_LIKELY_S).sort("x")
        if len(own):
            marks = [m for k, scale in stages.items() for m in _density(own.filter(stage=k), scale)]
            x = charts.axis("Walk from train to gate (s)", own["x"])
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


@public
def egress_by_iteration(source: ResultSource) -> Figure:
    """The walk out at each iteration of `aema`, `ema` or `aem`, and by the train chosen."""
    result = find(source, Inference, MethodComparison)
    table = read(result, "attention").with_columns(**_POINTS)
    keys = ["method", "station"] if "method" in table else ["station"]
    names = station_words(result) if "stations" in result.tables else pl.col("station")
    views = [
        View(_panels(own), list(own.with_columns(names).select(keys).row(0)))
        for own in table.partition_by(keys)
    ]
    return Figure(
        "Attention, from the first iteration to the last",
        "Above, the start: the walk from train to gate, and that of the riders put on each of the "
        "trains that fit their taps. Below, the end, and then the way there. Each train's walks "
        "should gather about the fitted mean.",
        views,
        [key.capitalize() for key in keys],
        columns=1 + len(TRAINS),
    )


def _panels(own: pl.DataFrame) -> list[Panel]:
    fitted, prior = own.filter(series="fitted"), own.filter(series="one train")["mean_s"].head(1)
    own = own.filter(pl.col("x") <= 1.2 * fitted.select(_LAST_LIKELY_S).item())
    means = fitted.unique("iteration", maintain_order=True)
    x, y = charts.axis("Walk out (s)", own["x"]), charts.axis("% per second", own["y"])
    panels = []
    for stage, place in ("Start", 0), ("End", -1):
        now, mean_s = own.filter(iteration=means["iteration"][place]), means["mean_s"][place]
        rules = [*(charts.rule(at, y, PRIOR) for at in prior), charts.rule(mean_s, y, FITTED)]
        curves = _density(now.filter(series="one train"), SURE)
        curves += _density(now.filter(series="fitted"), FITTED)
        panels.append(Panel(x, y, [*rules, *curves], HEIGHT, f"{stage}: mean {mean_s:.0f} s"))
        for series, name in TRAINS.items():
            rows = now.filter(series=series)
            title = f"{name} train: {sum(rows['journeys'].head(1)):,.0f} riders"
            panels.append(Panel(x, y, [*rules, *_density(rows, CHOSEN)], HEIGHT, title))
    steps = own.filter(series="fitted").partition_by("iteration")
    earlier = [Mark("curve", step.select("x", "y"), EARLIER, 1) for step in steps[:-1]]
    panels.append(Panel(x, y, [*earlier, *_density(steps[-1], FITTED)], HEIGHT, "Every iteration"))
    points = means.select(x="iteration", y=pl.col("mean_s").round(2), Iteration="iteration")
    across = charts.axis("Iteration", points["x"])
    up = charts.axis("Mean walk out (s)", points["y"], zero=False)
    return [*panels, Panel(across, up, charts.curve(points, FITTED), HEIGHT, "Its mean")]
