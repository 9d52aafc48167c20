"""How well models and matchers do on routes that they were not given."""

import polars as pl

from viatrace.io.results import MatcherComparison, ModelComparison, Result, Score
from viatrace.io.results.privacy import FEW
from viatrace.report import privacy
from viatrace.report.draw import DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.palette import BLUE, ORANGE, SAND, SKY, Scale, solid
from viatrace.report.road import words
from viatrace.report.road.words import MEASURES, Measure
from viatrace.report.source import ResultSource, find, public, read, some

SCATTER_LINKS = 5_000
_OTHER_COLUMNS = {"size": "Routes learned from", "fit_s": "Time to fit (s)", "seconds": "Time (s)"}
_CLOSEST = {
    "ed": "Closest to the routes {travelled}, by the share of links predicted wrongly",
    "flow_r2": "Closest to the flows on links, by R² (1 is perfect)",
    "mismatch": "Closest to the true routes, by the share of their length wrong or missed",
    "ahd": "Most fixes put on their true link",
}
_GIVEN = {
    "route": "The route taken",
    "ends": "Ends and departure",
    "ends_like_length": "The same, if of like length",
    "likeliest_like_length": "The likeliest route, if of like length",
}
_PERIODS = {"all": "All", "peak": "Peak", "off_peak": "Off peak"}


def _measures(scores: pl.DataFrame) -> dict[str, Measure]:
    return {name: m for name, m in MEASURES.items() if name in scores and scores[name].count()}


def _named(scores: pl.DataFrame, identify: bool) -> pl.DataFrame:
    """Add each model's or matcher's `name`."""
    if "matcher" in scores:
        names = [name if identify else privacy.matcher_name(name) for name in scores["matcher"]]
    else:
        names = [words.model_words(name) for name in scores["model"]]
    return scores.with_columns(name=pl.Series(names))


def leaders(comparison: Result, identify: bool) -> list[str]:
    """Sentences on which models or matchers do best; for models, at the largest size."""
    scores = _named(read(comparison, "scores"), identify)
    if "size" in scores:
        scores = scores.filter(pl.col("size") == pl.max("size"))
    sentences, codes = [], {finding.code for finding in comparison.findings}
    for name, measure in _measures(scores).items():
        if name in _CLOSEST and not (name == "ed" and "ranking" in codes):  # which says it too
            ranked = scores.select("name", name).drop_nulls()
            ranked = ranked.sort(name, descending=not measure.lower_is_better, maintain_order=True)
            listed = [f"{who} ({value:{measure.spec}})" for who, value in ranked.head(3).rows()]
            claim = _CLOSEST[name].format(travelled=words.of_mode(comparison).travelled)
            sentences.append(f"{claim}: {', then '.join(listed)}.")
    return sentences


@public
def road_scores(source: ResultSource, *, identify: bool = False) -> Figure:
    """The table of scores of a model, or of a comparison of models or matchers."""
    result = find(source, Score, ModelComparison, MatcherComparison)
    scores = _named(read(result, "scores"), identify)
    measures, matchers = _measures(scores), "matcher" in scores
    headings = {"name": "Matcher" if matchers else "Model"}
    headings |= {name: m.heading for name, m in measures.items()} | _OTHER_COLUMNS
    frame = scores.select(pl.col(name).alias(h) for name, h in headings.items() if name in scores)
    formats = {m.heading: m.spec for m in measures.values()}
    formats |= {_OTHER_COLUMNS[name]: ",.1f" for name in ("fit_s", "seconds")}
    terms = {m.heading: f"{m.meaning}; {m.better}." for m in measures.values()}
    if matchers:
        terms |= {name: words.MATCHERS[name] for name in scores["name"] if name in words.MATCHERS}
        title, caption = "Scores against the true routes", "Each is a mean over the trips or fixes."
    else:
        title, caption = "Scores on test trips", "Trips kept out of the fit."
        if result.summary["settings"].get("in_sample"):
            title, caption = "Scores", "These trips may include those that the model learned from."
        caption += " A model should do better than the shortest path."
        caption += " LP is blank for a model that gives some routes no chance." * ("lp" in measures)
    return Figure(title, caption, table=DataTable(frame, formats, terms=terms))


@public
def time_scores(source: ResultSource) -> Figure:
    """How far the predicted times of test trips are from the times that they took."""
    times = read(find(source, Score), "times").filter(pl.col("trips") >= FEW)
    times = times.filter((pl.col("period") == "all") | (pl.len().over("given") > 2))
    shares = {
        "error": "Mean error",
        "bias": "Error of the total",
        "coverage": "In the 80% interval",
    }
    frame = some(times, "timed trips").select(
        pl.col("given").replace(_GIVEN).alias("Predicted from"),
        pl.col("period").replace(_PERIODS).alias("Departures"),
        pl.col("trips").alias("Trips"),
        *(pl.col(name).alias(title) for name, title in shares.items() if times[name].count()),
    )
    return Figure(
        "How well times are predicted",
        "For trips that lent no times. A like length is within 15% of the route taken. The peak is "
        "7 to 10 in the morning and 4 to 7 in the evening, on weekdays.",
        table=DataTable(frame, dict(zip(shares.values(), (".1%", "+.1%", ".0%"), strict=True))),
    )


@public
def flow_fit(source: ResultSource) -> Figure:
    """Predicted against observed trips on each link, for the test trips."""
    result = find(source, Score, ModelComparison)
    flows = read(result, "flows")
    models = words.model_flows(result, flows)
    flows = some(flows.filter(pl.max_horizontal("observed", *models) >= 0.5), "flows")
    # The busiest links are few and matter most, so only the rest are thinned.
    flows = flows.sort("observed", descending=True, maintain_order=True)
    half = SCATTER_LINKS // 2
    flows = pl.concat([flows.head(half), flows.slice(half).gather_every(len(flows) // half + 1)])
    views = []
    for column, model in models.items():
        x, y = (
            charts.axis(f"{side} trips on a link", flows["observed"], flows[column])
            for side in ("Observed", "Predicted")
        )
        rows = flows.select(x="observed", y=pl.col(column).round(1)).with_columns(
            Observed="x", Predicted="y"
        )
        marks = [
            Mark("dots", rows, solid(BLUE), 4, 0.35),
            charts.diagonal(x.high, "Perfect prediction"),
        ]
        views.append(View([Panel(x, y, marks, 280)], [model]))
    return Figure(
        "Predicted against observed flow",
        "Each dot is a link, and counts only the test trips.",
        views,
        ["Model"],
        wide=False,
    )


@public
def model_comparison(source: ResultSource) -> Figure:
    """Every model on every measure, with 95% intervals; in a comparison, at each training size."""
    result = find(source, ModelComparison, Score)
    scores, intervals = _named(read(result, "scores"), True), read(result, "intervals")
    if isinstance(result, Score):
        scores, intervals = (table.with_columns(size=0) for table in (scores, intervals))
    views = []
    for of_size in scores.sort("size", descending=True, maintain_order=True).partition_by("size"):
        panels = []
        for name, measure in _measures(of_size).items():
            ends = intervals.filter(pl.col("measure") == name).select(
                "model", "size", "low", "high"
            )
            frame = of_size.join(ends, on=["model", "size"], how="left", maintain_order="left")
            panels.append(_ranked(frame.select("name", "low", "high", value=name), measure))
        size = of_size["size"][0]
        views.append(View(panels, [f"{size:,} routes" * bool(size)]))
    return Figure(
        "The models compared",
        "The darker bar is the best. Lines are 95% intervals over the test routes: where they "
        "overlap widely, the order may be chance.",
        views,
        ["Learned from"],
        columns=3,
    )


@public
def matcher_comparison(source: ResultSource, *, identify: bool = False) -> Figure:
    """Every matcher on every measure."""
    scores = _named(read(find(source, MatcherComparison), "scores"), identify)
    panels = [
        _ranked(scores.select("name", value=name), m) for name, m in _measures(scores).items()
    ]
    return Figure("The matchers compared", "The darker bar is the best.", [View(panels)], columns=3)


def _ranked(frame: pl.DataFrame, measure: Measure) -> Panel:
    return charts.ranked(frame, measure.heading, measure.spec, measure.lower_is_better)


@public
def matcher_errors(source: ResultSource, *, identify: bool = False) -> Figure:
    """The share of each matcher's trips that are right, nearly right, or far wrong."""
    trips = find(source, MatcherComparison).scan("trips")
    labels = ["under 1%", "1 to 5%", "5 to 20%", "20% or more"]
    scale = Scale("Mismatch", [BLUE, SKY, SAND, ORANGE], labels, edges=[0.01, 0.05, 0.2])
    counts = (
        trips.group_by("matcher", scale.shade("mismatch")).len().sort("matcher", "shade").collect()
    )
    frame = _named(some(counts, "trips"), identify).select(
        "name", "shade", value="len", Trips="len"
    )
    return Figure(
        "How the errors are spread",
        "Trips by how much of their route is wrong or missed.",
        [View([charts.stacked_bars(frame, "Trips", scale)])],
    )
