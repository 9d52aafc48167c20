"""What a specification adds to a model: segments, the value of time, likelihoods and tests."""

import polars as pl

from viatrace.io.results import Explanation, Model, ModelComparison
from viatrace.report.draw import DataTable, Figure, View, charts
from viatrace.report.road.choice import ANY_LIKING
from viatrace.report.road.words import feature_words, model_words
from viatrace.report.source import ResultSource, find, public, read, some

_HOURS = {
    "free_flow": "Free-flow time",
    "delay": "Delay",
    "travelling": "An average route, with its distance",
}
_INTERVAL = {"low": "95% from", "high": "95% to"}


def _segment(rows: pl.DataFrame) -> pl.Expr:
    several = rows["variable"].drop_nulls().n_unique() > 1
    return pl.format("{}: {}", "variable", "segment") if several else pl.col("segment")


@public
def segments(source: ResultSource) -> Figure:
    """Each segment's coefficients with their intervals, and whether the segments differ."""
    rows = some(read(find(source, Model), "segments").drop_nulls("std_error"), "segments")
    rows = rows.with_columns(name=_segment(rows), Feature=feature_words())
    rows = rows.sort(pl.col("p_value").min().over("feature"), nulls_last=True, maintain_order=True)
    shade = pl.when(pl.col("high") < 0).then(0).when(pl.col("low") > 0).then(1).otherwise(2)
    views = []
    for (feature,), own in rows.partition_by("Feature", as_dict=True).items():
        bars = own.select("name", "low", "high", value="coefficient", shade=shade, Routes="routes")
        panel = charts.bars(bars, f"Utility for each unit: {feature}", ANY_LIKING, spec=".3f")
        views.append(View([panel], [str(feature)]))
    headings = {"name": "Segment", "routes": "Routes", "coefficient": "Coefficient", **_INTERVAL}
    frame = rows.select("Feature", *headings, p="p_value").rename(headings)
    terms = {
        "p": "the chance of so large a difference in this feature if the segments were alike. "
        "Among many features one may be small by chance, so go by the joint test in the findings."
    }
    return Figure(
        "Segments",
        "Each segment's coefficient, with its 95% interval. The clearest difference is first.",
        views,
        ["Feature"],
        DataTable(frame, dict.fromkeys(frame.columns[3:], ".3f"), terms=terms),
    )


@public
def value_of_time(source: ResultSource) -> Figure:
    """The money that an hour is worth, for the average trip and each segment."""
    rows = read(find(source, Model, Explanation), "value_of_time").drop_nulls("value")
    frame = some(rows, "value of time").select(
        _segment(rows).fill_null("The average trip").alias("Trips"),
        pl.col("time").replace(_HOURS).alias("An hour of"),
        pl.col("value").alias("Is worth"),
        *(pl.col(end).alias(heading) for end, heading in _INTERVAL.items()),
    )
    return Figure(
        "The value of time",
        "In the money of the tolls, from how travellers trade one against the other. A value whose "
        "interval holds zero is not established.",
        table=DataTable(frame, dict.fromkeys(frame.columns, ",.2f")),
    )


def _models(column: str, heading: str, rows: pl.DataFrame) -> pl.Series:
    return pl.Series(heading, [model_words(name) for name in rows[column]])


@public
def likelihoods(source: ResultSource) -> Figure:
    """How well each logit of a comparison fits the routes that it learned from."""
    fits = read(find(source, ModelComparison), "fits")
    headings = {"size": "Routes", "log_likelihood": "Log-likelihood", "parameters": "Parameters"}
    headings |= {"aic": "AIC", "bic": "BIC"}
    frame = fits.select(_models("model", "Model", fits), *headings).rename(headings)
    return Figure(
        "Likelihoods",
        "On the routes learned from. A lower AIC or BIC is better, but both take routes to be "
        "independent, and so favour any attribute of links. A path-size logit's figures are "
        "within its own choice sets, and cannot be set beside the others.",
        table=DataTable(frame, dict.fromkeys(frame.columns[2:], ",.1f")),
    )


@public
def nested_tests(source: ResultSource) -> Figure:
    """Whether each specification fits better than one that is nested in it."""
    tests = read(find(source, ModelComparison), "tests")
    tests = some(tests.drop_nulls("p_value"), "nested specifications")
    frame = tests.select(
        _models("general", "Model", tests),
        _models("restricted", "Against", tests),
        Routes="size",
        Restrictions="df",
        Wald="wald",
        p="p_value",
        **{"Likelihood ratio": "likelihood_ratio", "Its p": "plain_p_value"},
    )
    formats = {"Wald": ",.1f", "p": ".2g", "Likelihood ratio": ",.1f", "Its p": ".2g"}
    return Figure(
        "Nested tests",
        "A small p says that the fuller model fits better than chance would make it. Quote the "
        "Wald test, which allows for vehicles and for what routes share; the likelihood ratio "
        "does not.",
        table=DataTable(frame, formats),
    )
