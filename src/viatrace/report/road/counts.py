"""Calibrated flows against the counts, above all those that were held out."""

import polars as pl

from viatrace.io.results import Calibration
from viatrace.report.draw import DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.palette import BLUE, ORANGES, SAND, graded
from viatrace.report.road.streets import PLACE, street_table
from viatrace.report.source import ResultSource, find, public, read, some

GEH = graded("GEH", [5, 10], [BLUE, SAND, ORANGES[3]])
_GEH = "GEH held out"
_TERMS = {
    "Held out": "The flow that the calibration gives when it is made without this count.",
    "GEH": "The usual measure of a flow's miss, between its size and its share of the count. "
    "Under 5 is good.",
}
_FITS = {
    "held_out_": "Each count held out",
    "": "In the fit",
    "one_factor_": "One factor on all trips",
}


@public
def count_fit(source: ResultSource) -> Figure:
    """Each count against its flow: held out, in the fit, and by one factor on all trips."""
    counts = some(read(find(source, Calibration), "counts").drop_nulls("flow"), "counts")
    every = [counts[name] for name in ("count", *(f"{kind}flow" for kind in _FITS))]
    x, y = (charts.axis(label, *every) for label in ("Vehicles counted", "Vehicles modelled"))
    panels = []
    for kind, title in _FITS.items():
        flow, geh = pl.col(f"{kind}flow"), pl.col(f"{kind}geh")
        rows = counts.filter(flow.is_not_null()).select(
            GEH.shade(geh),
            pl.col("^name$").cast(pl.String).name.map(lambda _: "Street"),
            x="count",
            y=flow,
            Count="count",
            Flow=flow.round(),
            GEH=geh.round(1),
        )
        if len(rows):
            marks = [
                charts.diagonal(x.high, "Flow equals count"),
                Mark("dots", rows, GEH, 7, 0.8),
            ]
            panels.append(Panel(x, y, marks, 300, title))
    return Figure(
        "Flows against counts",
        "Each dot is a count. Any calibration can meet the counts that it is given: those held "
        "out show what to expect on a link with no count.",
        [View(panels)],
        columns=len(panels),
    )


@public
def worst_counts(source: ResultSource, *, identify: bool = False) -> Figure:
    """The counts, those that the rest predict worst first."""
    result = find(source, Calibration)
    counts = some(read(result, "counts").drop_nulls("flow"), "counts")
    places = read(result, "flows").select("link_id", PLACE)
    counts = counts.join(places, "link_id", "left", maintain_order="left")
    named = {"count_id": "Count id", "link_id": "Link"} if identify else {}
    named |= {"name": "Street"} if "name" in counts else {}
    named |= {"period": "Period"} if counts["period"].n_unique() > 1 and identify else {}
    frame = counts.sort(
        "held_out_geh", descending=True, nulls_last=True, maintain_order=True
    ).select(
        *(pl.col(column).cast(pl.String).alias(heading) for column, heading in named.items()),
        *_compared(),
        PLACE,
        Note=pl.when(status="contradicts").then(pl.lit("Contradicts the rest; left out")),
    )
    return Figure(
        "The counts, one by one",
        "Those that the other counts predict worst come first.",
        table=street_table(
            frame if frame["Note"].count() else frame.drop("Note"),
            {_GEH: ".1f"},
            bar=_GEH,
            terms=_TERMS,
        ),
    )


@public
def screenlines(source: ResultSource, *, identify: bool = False) -> Figure:
    """The total across each screenline, against its counts."""
    lines = read(find(source, Calibration), "screenlines")
    number = pl.col("screenline").cast(pl.Enum(lines["screenline"].unique(maintain_order=True)))
    name = pl.col("screenline") if identify else pl.format("No. {}", number.to_physical() + 1)
    frame = lines.select(
        name.alias("Screenline"),
        *[pl.col("period").alias("Period")] * (identify and lines["period"].n_unique() > 1),
        pl.col("counts").alias("Sites"),
        *_compared(),
        pl.col("held_out_error").alias("Error held out"),
    )
    return Figure(
        "Screenlines",
        "A screenline's total does not depend on which crossing drivers choose, so it tests the "
        "demand. Within 5% is the usual aim.",
        table=DataTable(frame, {_GEH: ".1f", "Error held out": "+.1%"}, terms=_TERMS),
    )


def _compared() -> list[pl.Expr]:
    headings = {"count": "Count", "flow": "In the fit", "held_out_flow": "Held out"}
    headings |= {"held_out_geh": _GEH}
    return [pl.col(column).alias(heading) for column, heading in headings.items()]
