"""Methods against the true itineraries."""

from statistics import NormalDist

import polars as pl

from viatrace.io.results import MethodComparison
from viatrace.report.draw import Axis, DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.palette import BLUE, BLUES, GREY, INK, ORANGE, ORANGES, Scale, solid
from viatrace.report.source import ResultSource, find, public, read, some, without_blank_columns

PAIRS = 25  # the busiest, in a table
RANKS = 5  # later trains are counted with the last of these
_SCORES = {
    "whole_right": ("Whole itinerary right", ".1%"),
    "direct_right": ("Direct journeys right", ".1%"),
    "destination_right": ("Destination right", ".1%"),
    "micro_f1": ("Micro F1", ".3f"),
    "macro_f1": ("Macro F1", ".3f"),
    "kappa": ("Kappa", ".3f"),
    "load_error": ("Load error", ".1%"),
    "calibration_error": ("Calibration error", ".3f"),
    "assigned": ("Assigned", ".1%"),
    "seconds": ("Time (s)", ",.1f"),
}
_TERMS = {
    "Micro F1": "on direct journeys, the balance of right trains among those given and among those "
    "ridden.",
    "Macro F1": "accuracy on direct journeys, counting rare later trains as much as first ones.",
    "Kappa": "agreement on direct journeys; 0 is guessing and 1 is perfect.",
    "Load error": "the errors of all departures, as a share of all load.",
    "Calibration error": "the gap between stated probabilities and how often they come true.",
}
_QUANTITIES = {
    "tap_in": "Entry",
    "platform_time": "On platform",
    "board_time": "Boarding",
    "alight_time": "Alighting",
    "tap_out": "Exit",
    "origin_s": "Gate to train",
    "access_s": "Walk in",
    "wait_s": "Wait",
    "ride_s": "Ride",
    "egress_s": "Walk out",
}
Z_95 = 1.96
_CELLS = Scale(
    "",
    [*BLUES[:3], *ORANGES[:3]],
    [
        "Right: under 5% of the row",
        "5 to 50%",
        "over 50%",
        "Wrong: under 5%",
        "5 to 50%",
        "over 50%",
    ],
    edges=[0.05, 0.5],
)


def _scores(source: ResultSource) -> pl.DataFrame:
    scores = without_blank_columns(read(find(source, MethodComparison), "scores"))
    return scores.sort("whole_right", descending=True, maintain_order=True)


@public
def rail_scores(source: ResultSource) -> Figure:
    """The table of every method's scores."""
    scores = _scores(source)
    shown = (
        pl.col(name).alias(heading) for name, (heading, _) in _SCORES.items() if name in scores
    )
    frame = scores.select(pl.col("method").alias("Method"), *shown)
    terms = {heading: _TERMS[heading] for heading in frame.columns if heading in _TERMS}
    table = DataTable(frame, dict(_SCORES.values()), terms=terms)
    return Figure(
        "Scores against the true trains", "An unassigned journey counts as wrong.", table=table
    )


@public
def pair_scores(source: ResultSource) -> Figure:
    """Each method's share of itineraries right, between the busiest pairs of stations."""
    pairs, ends = read(find(source, MethodComparison), "pairs"), ["origin", "destination"]
    direct = pairs.filter(2 * pl.col("direct_journeys") > pl.col("journeys"))
    like = pairs["method"].n_unique() > 1 and len(direct) > 0
    wide = some(direct if like else pairs, "pairs of stations").pivot(
        "method", index=[*ends, "journeys"], values="direct_right" if like else "whole_right"
    )
    methods = wide.columns[3:]
    frame = wide.head(PAIRS).rename({"origin": "From", "destination": "To", "journeys": "Journeys"})
    mean = wide.select(pl.lit(f"Mean of {len(wide):,} pairs").alias("From"), pl.col(methods).mean())
    return Figure(
        "Scores by pair of stations",
        f"The share of {'direct journeys' if like else 'whole itineraries'} right, between the "
        f"busiest pairs{' that one line joins' * like}. The first row counts every pair alike, "
        "however few its journeys.",
        table=DataTable(
            pl.concat([frame.clear(), mean, frame], how="diagonal"), dict.fromkeys(methods, ".1%")
        ),
    )


@public
def method_comparison(source: ResultSource) -> Figure:
    """The share of journeys that each method gets right, and its error in loads."""
    scores = _scores(source)
    panels = [
        charts.ranked(
            scores.select(name="method", value=name),
            _SCORES[name][0],
            ".1%",
            lower_is_better=name == "load_error",
        )
        for name in ("whole_right", "direct_right", "load_error")
        if name in scores
    ]
    return Figure(
        "The methods compared",
        "The darker bar is the best. Only the network method follows riders through a change of "
        "trains, so direct journeys are the like-for-like test.",
        [View(panels)],
        columns=len(panels),
    )


@public
def confusion(source: ResultSource) -> Figure:
    """For direct journeys, the train that each method chose against the one ridden."""
    ranks = pl.col("true_rank", "predicted_rank").cast(pl.Int32).clip(0, RANKS)
    counts = read(find(source, MethodComparison), "confusion").with_columns(ranks)
    counts = counts.group_by("method", "true_rank", "predicted_rank", maintain_order=True).sum()
    low, high = counts.select(
        low=pl.min_horizontal(ranks).min(), high=pl.max_horizontal(ranks).max()
    ).row(0)
    names = {
        float(k): "none" if k == 0 else f"{k}{'+' * (k == RANKS)}" for k in range(low, high + 1)
    }
    x = Axis("Train inferred", low - 0.5, high + 0.5, "names", names, grid=False)
    top = counts.select(pl.min("true_rank")).item()
    y = Axis("Train ridden", high + 0.5, top - 0.5, "names", names, grid=False)
    across, down = pl.col("predicted_rank"), pl.col("true_rank")
    share = pl.col("journeys") / pl.col("journeys").sum().over("true_rank")
    wrong = ((across != down) | (down == 0)).cast(pl.Int8)
    panels = []
    for own in counts.partition_by("method"):
        cells = own.select(
            (_CELLS.shade(share) + 3 * wrong).alias("shade"),
            (100 * share).round(1).alias("Share of the row (%)"),
            x0=across - 0.48, x1=across + 0.48, y0=down - 0.48, y1=down + 0.48,
            Journeys="journeys",
        )  # fmt: skip
        labels = own.select(
            x=across, y=down, text=pl.Series([_short(count) for count in own["journeys"]])
        )
        marks = [Mark("boxes", cells, _CELLS), Mark("labels", labels, solid(INK), 0)]
        panels.append(Panel(x, y, marks, 240, own["method"][0]))
    return Figure(
        "Confusion matrices",
        "Direct journeys, by which of the trains that fit their taps (1 is the earliest) was "
        "ridden and which was inferred. Blue cells are right, though the last pools all later "
        "trains.",
        [View(panels)],
        columns=3,
    )


def _short(count: int) -> str:
    return f"{count:,}" if count < 100_000 else f"{count / 1000:,.0f}k"


@public
def qq_plots(source: ResultSource) -> Figure:
    """The errors of each inferred time and duration, against a normal distribution's."""
    residuals = read(find(source, MethodComparison), "residuals")
    views = [
        View([_qq(own) for own in of_method.partition_by("quantity")], [of_method["method"][0]])
        for of_method in residuals.partition_by("method")
    ]
    return Figure(
        "Q-Q plots of the errors",
        "True less inferred, in seconds, from the most negative to the most positive. Dots on the "
        "line are normally distributed errors; a flat run at 0 is journeys that are exactly right. "
        "Of normal errors, 19 in 20 lie between the dashes. Each title gives the mean error. "
        "Unless the truth has its own times at the gates, the taps stand for those.",
        views,
        ["Method"],
        columns=5,
    )


def _qq(residuals: pl.DataFrame) -> Panel:
    inside = residuals.filter(pl.col("quantile").is_between(0, 1, "none"))
    normal = pl.Series([NormalDist().inv_cdf(share) for share in inside["quantile"]])
    error = pl.col("residual_s").round(1)
    dots = inside.select(
        error.alias("Error (s)"), x=normal, y=error, Percentile=100 * pl.col("quantile")
    )
    spread_s, share = float(dots["y"].to_numpy().std()), inside["quantile"]
    line = dots.select("x", y=dots["y"].mean() + spread_s * pl.col("x"))
    # The standard error of a normal sample's quantile.
    density = pl.Series([NormalDist().pdf(z) for z in normal])
    reach_s = Z_95 * spread_s * (share * (1 - share) / inside["journeys"]).sqrt() / density
    band = [line.with_columns(pl.col("y") + side * reach_s) for side in (-1, 1)]
    marks = [
        Mark("curve", line, solid(ORANGE, "Normal, of the same mean and spread"), 1),
        *(Mark("curve", edge, solid(GREY, "Its 95% band"), 1, dashed=True) for edge in band),
        Mark("dots", dots, solid(BLUE), 4),
    ]
    x = charts.axis("Normal quantile (σ)", dots["x"])
    y = charts.axis("Error (s)", dots["y"], *(edge["y"] for edge in band), [-1, 1])
    quantity, off_s = residuals.select("quantity", "mean_absolute_s").row(0)
    return Panel(x, y, marks, 200, f"{_QUANTITIES.get(quantity, quantity)}: {off_s:,.0f} s off")


@public
def calibration(source: ResultSource) -> Figure:
    """Whether itineraries are right as often as their probabilities say."""
    views = []
    for own in read(find(source, MethodComparison), "calibration").partition_by("method"):
        points = own.sort("bin").select(x="probability", y="right", Journeys="journeys")
        marks = [
            charts.diagonal(1, "As sure as it is right"),
            *charts.curve(points, solid(BLUE)),
        ]
        x, y = (
            Axis(label, -0.02, 1.02, "percent") for label in ("Stated probability", "Share right")
        )
        views.append(View([Panel(x, y, marks, 280)], [own["method"][0]]))
    return Figure(
        "Are the probabilities honest?",
        "Below the line, a method is surer than it should be. Hover for the journeys behind a dot.",
        views,
        ["Method"],
    )
