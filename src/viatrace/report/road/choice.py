"""What a route choice model has learned, and how its training went."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.io.results import Explanation, Model, ModelComparison, Result, TrainedMatcher
from viatrace.report.draw import DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.palette import (
    BLUE,
    BLUES,
    LIGHT,
    ORANGE,
    ORANGES,
    SAND,
    SKY,
    Scale,
    graded,
    solid,
)
from viatrace.report.road import words
from viatrace.report.road.words import feature_words, of_mode
from viatrace.report.source import (
    ResultSource,
    find,
    public,
    read,
    require,
    some,
    without_blank_columns,
)

FEATURES = 12  # in the SHAP figures; the rest matter too little to see
SWARM_POINTS, SWARM_BINS = 500, 60
LIKING = Scale("", [ORANGE, BLUE], ["Avoided", "Sought"])
ANY_LIKING = Scale("", [ORANGE, BLUE, LIGHT], ["Avoided", "Sought", "No clear direction"])
FEATURE_VALUE = Scale(
    "Amount of the feature", [BLUE, SKY, SAND, ORANGES[3]], ["low", "lower", "higher", "high"]
)
# A trade-off whose interval leaves out zero. Nobody seeks time or junctions for their own sake.
IS_CLEAR = (pl.col("low_m") > 0) | (
    (pl.col("high_m") < 0)
    & ~pl.col("feature").is_in(["time_min", "delay_min", "links", "exits", "crossroads"])
)
LEAST_ATTENTION = 0.05  # that the colours span, so that a flat result looks flat
CURVE_POINTS = 400
_CURVES = {
    "loss": "Training loss",
    "training_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_lp": "Validation LP (nats per route)",
    "discriminator_loss": "Discriminator loss",
    "validation_accuracy": "Validation accuracy (share of fixes)",
}


def important(result: Result) -> pl.DataFrame:
    """The first features by rank, with a `sign` only where an interval does not contradict it."""
    ranked = read(result, "importance").sort("rank").head(FEATURES)
    unclear = list(words.LIKINGS)  # which are for some links and against others
    if "coefficients" in result.tables:
        holds_zero = pl.col("low") * pl.col("high") <= 0
        unclear.extend(result.scan("coefficients").filter(holds_zero).collect()["feature"])
    sign = pl.col("sign") * ~pl.col("feature").is_in(unclear)
    return ranked.with_columns(name=feature_words(), sign=sign)


@public
def shap_bars(source: ResultSource) -> Figure:
    """The features that move the reward most."""
    frame = important(find(source, Explanation)).select(
        "name",
        feature_words("group").alias("Group"),
        (100 * pl.col("share")).round(1).alias("Share of all influence (%)"),
        value="mean_abs_shap",
        shade=pl.col("sign").replace_strict([-1, 1, 0], [0, 1, 2], return_dtype=pl.Int8),
    )
    panel = charts.bars(frame, "Mean |SHAP value| (utility per turn)", ANY_LIKING, spec=".3f")
    return Figure(
        "What matters most",
        "How far each feature moves the appeal of a turn, on average (its SHAP value). Length, "
        "time and class of road rise together, so read those as one.",
        [View([panel])],
        wide=False,
    )


@public
def shap_beeswarm(source: ResultSource) -> Figure:
    """The SHAP value of each feature at each of a sample of turns."""
    result = find(source, Explanation)
    features = important(result)
    steps = result.scan("shap").filter(pl.col("step") < SWARM_POINTS).collect()
    x = charts.axis(
        "SHAP value (utility; left deters)", steps.join(features, on="feature", how="semi")["shap"]
    )
    # Between its 5th and 95th percentiles, or its extremes if it is nearly always the same.
    value = pl.col("value")
    low, high = value.quantile(0.05), value.quantile(0.95)
    low, high = (
        pl.when(high > low).then(near).otherwise(far)
        for near, far in ((low, value.min()), (high, value.max()))
    )
    shade = (4 * (value - low) / (high - low)).fill_nan(0).clip(0, 3).floor()
    swarms = []
    for row, (feature, name) in enumerate(features.select("feature", "name").iter_rows()):
        own = steps.filter(pl.col("feature") == feature)
        swarm = _swarm((own["shap"].to_numpy() - x.low) / (x.high - x.low))
        swarms.append(
            own.select(
                value.round_sig_figs(3).alias("Value"),
                pl.col("shap").round(3).alias("SHAP value"),
                x=pl.col("shap").round(4),
                y=pl.Series(row + swarm).round(2),
                shade=shade,
                Feature=pl.lit(name),
            )
        )
    dots = Mark("dots", pl.concat(swarms), FEATURE_VALUE, 3.5, 0.8)
    panel = Panel(x, charts.rows_axis(features["name"]), [dots], charts.rows_height(len(features)))
    return Figure(
        "Turn by turn",
        "Each dot is one turn that was made. Orange dots on the left mean that more of "
        "the feature deters.",
        [View([panel])],
        wide=False,
    )


def _swarm(share: Floats) -> Floats:
    """Offsets within a row, which spread the points wider where more lie together."""
    cell = pl.DataFrame({"cell": (share * SWARM_BINS).astype(int)})
    place = cell.select(pl.int_range(pl.len()).over("cell")).to_series().to_numpy()
    offset = np.sqrt((place + 1) // 2) * np.where(place % 2, 1, -1)
    return 0.4 * offset / max(np.abs(offset).max(initial=0), 1)


@public
def trade_offs(source: ResultSource) -> Figure:
    """How far drivers will go to avoid each feature, or to have it."""
    result = find(source, Explanation)
    worth, say = read(result, "trade_offs").sort("metres", descending=True), of_mode(result)
    worth = worth.with_columns(name=feature_words())
    frame = some(worth.filter(IS_CLEAR), "feature with a clear effect").select(
        "name", value="metres", low="low_m", high="high_m",
        shade=(pl.col("metres") < 0).cast(pl.Int8),
        Feature="name", Metres=pl.col("metres").round(),
        From=pl.col("low_m").round(), To=pl.col("high_m").round(),
    )  # fmt: skip
    unclear = worth.filter(~IS_CLEAR.fill_null(False))["name"].sort()
    note = f"Not drawn, as they could count either way: {'; '.join(unclear)}." * bool(len(unclear))
    lines = (
        "95% confidence intervals"
        if worth["interval"][0] == "confidence"
        else "the spread over 95% of turns"
    )
    return Figure(
        f"What each is worth in metres of {say.travelling}",
        f"The detour that a {say.traveller} would accept to avoid one unit of the feature or, if "
        f"it is negative, to have one. Lines are {lines}.",
        [View([charts.bars(frame, "Equivalent distance (m)", LIKING)], note=note)],
    )


@public
def attention(source: ResultSource) -> Figure:
    """The weight that a neural model gives each group of features, by time of day."""
    weights = read(find(source, Explanation), "attention").with_columns(
        name=feature_words("group"), start=pl.col("hour").cast(pl.Int32) * HOUR_MIN
    )
    caption = (
        "The mean weight that the network gives each group of features. It shows where the network "
        "looks; the SHAP values show what changes its choice."
    )
    if not weights["hour"].count():  # the routes have no times
        bars = charts.bars(weights.select("name", value="attention"), "Weight (0 to 1)", spec=".3f")
        return Figure("Attention", caption, [View([bars])])
    weights = weights.drop_nulls("hour")
    names = weights["name"].unique().sort()
    low, high = weights.select(low=pl.min("attention"), high=pl.max("attention")).row(0)
    edges = (low + high) / 2 + max(high - low, LEAST_ATTENTION) * np.array([-0.3, -0.1, 0.1, 0.3])
    scale = graded("Attention weight", edges.tolist(), BLUES, spec=".2f")
    cells = weights.select(
        "start",
        scale.shade("attention"),
        row=pl.col("name").cast(pl.Enum(names)).to_physical(),
        Group="name",
        From=charts.FROM,
        Attention=pl.col("attention").round(3),
        Turns="steps",
    )
    x = charts.clock(cells["start"], HOUR_MIN, "Hour of departure")
    panel = charts.heat_map(cells, names.to_list(), x, HOUR_MIN, scale)
    return Figure("Attention by time of day", caption, [View([panel])])


@public
def coefficients(source: ResultSource) -> Figure:
    """The model's coefficients, with their standard errors."""
    frame = read(find(source, Model, Explanation), "coefficients").select(
        feature_words().alias("Feature"),
        feature_words("group").alias("Group"),
        pl.when(pl.col("note").is_null() | (pl.col("coefficient") != 0))
        .then("coefficient")
        .alias("Coefficient"),  # blank for a feature that was left out
        pl.col("std_error").alias("Standard error"),
        pl.col("low").alias("95% from"),
        pl.col("high").alias("95% to"),
        pl.col("note").alias("Note"),
    )
    frame = without_blank_columns(frame)
    return Figure(
        "Coefficients",
        "Utility for each unit of the feature, with all else the same. Length, time, junctions and "
        "class of road rise together, so read those as one.",
        table=DataTable(frame, dict.fromkeys(frame.columns, ".3f")),
    )


@public
def training_curves(source: ResultSource) -> Figure:
    """The loss at each step of the fit."""
    result = find(source, Model, ModelComparison, TrainedMatcher)
    step = "epoch" if "epochs" in result.tables else "iteration"
    steps = read(result, "epochs" if step == "epoch" else "training")
    runs = {"": steps}
    if "model" in steps:  # a comparison: each model's first run, at the largest size
        steps = steps.filter(
            pl.col("size") == pl.max("size"), pl.col("seed") == pl.min("seed").over("model")
        )
        runs = {words.model_words(run["model"][0]): run for run in steps.partition_by("model")}
    views = [View(panels, [model]) for model, run in runs.items() if (panels := _curves(run, step))]
    require(views, "training steps")
    return Figure(
        "Training curves",
        "A loss that has levelled off means that the fit has settled. Validation is on data kept "
        "out of the fit, and picks the best of the settings tried. Each of those is a stage of "
        "its own: hover for its name.",
        views,
        ["Model"],
        columns=min(3, max(len(view.panels) for view in views)),
    )


def _curves(run: pl.DataFrame, step: str) -> list[Panel]:
    x = charts.axis(step.capitalize(), run[step])
    staged = "stage" in run and run["stage"].count() > 0
    panels = []
    for column, label in _CURVES.items():
        known = run.filter(column in run and pl.col(column).cast(pl.Float64).is_finite())
        if known.is_empty():
            continue
        points = known.gather_every(len(known) // CURVE_POINTS + 1).select(
            pl.col(step).alias(step.capitalize()),
            pl.col(column).round_sig_figs(4).alias(label),
            *([pl.col("stage").alias("Stage")] if staged else []),
            x=step,
            y=column,
        )
        validation = column.startswith("validation")
        stages = points.partition_by("Stage") if staged else [points]
        gap = points.clear(1)
        joined = pl.concat(part for stage in stages for part in (stage, gap))
        marks = charts.curve(joined, solid(ORANGE if validation else BLUE), dots=len(points) < 80)
        panels.append(Panel(x, charts.axis(label, points["y"], zero=False), marks, 250))
    return panels
