"""What a scenario changed and what that costs, and how full the links are."""

import math

import polars as pl

from viatrace.io.results import Prediction, Result, TrafficAssignment
from viatrace.io.results.privacy import FEW
from viatrace.io.results.wording import decimals_for
from viatrace.report.draw import Axis, DataTable, Figure, Panel, View, charts
from viatrace.report.draw.figure import number_text
from viatrace.report.draw.page import Tile
from viatrace.report.draw.palette import BLUE, ORANGE, solid
from viatrace.report.privacy import is_shared
from viatrace.report.road.streets import street_names, street_table, top_link_of_each
from viatrace.report.road.words import of_mode
from viatrace.report.source import ResultSource, find, public, read, require, some

WHOLE_TRIPS = 100  # with a change this large, tenths of a trip are clutter
LEAST_GAP = 1e-16  # an exact answer has no logarithm


def _measures(result: Result) -> dict[str, str]:
    vehicle = of_mode(result).vehicle
    return {
        "vehicle_hours": f"{vehicle}-hours",
        "vehicle_km": f"{vehicle}-km",
        "affected_trips": "trips directly affected",
        "unserved_trips": "trips that cannot be made",
        "revenue": "toll revenue",
    }


def _figures(row: dict[str, float], *names: str, signed: bool = False) -> list[str]:
    """With the decimals that the headline gives this measure."""
    spec = f"{'+' * signed},.{decimals_for(row)}f"
    return [number_text(row[name], spec) for name in names]


def tiles(result: Result) -> list[Tile]:
    """The change in each measure that has one, with its interval."""
    names, found = _measures(result), []
    for row in read(result, "appraisal").iter_rows(named=True):
        if row["change"] or row["measure"] == "vehicle_hours":
            label, signed = names[row["measure"]], row["measure"] != "affected_trips"
            if row["low"] != row["high"]:
                low, high = _figures(row, "low", "high", signed=signed)
                label += f" (90% interval {low} to {high})"
            found.append(Tile(_figures(row, "change", signed=signed)[0], label))
    return found


@public
def appraisal(source: ResultSource) -> Figure:
    """A scenario's totals beside those of its base, with the interval of each change."""
    result = find(source, Prediction, TrafficAssignment)
    table, names = read(result, "appraisal"), _measures(result)
    table = table.filter(
        (pl.col("measure") != "revenue") | (pl.col("base") + pl.col("scenario") > 0)
    )
    headings = {"base": "Without", "scenario": "With", "change": "Change"}
    if table["low"].count():
        headings |= {"low": "90% interval: from", "high": "to"}
    measure = pl.col("measure").replace_strict({k: v.capitalize() for k, v in names.items()})
    frame = table.select(measure.alias("Measure"), *headings).rename(headings)
    decimals = max(map(decimals_for, table.head(2).iter_rows(named=True)))
    signs = dict(zip(headings.values(), ["", "", "+", "+", "+"], strict=False))
    return Figure(
        "What it costs",
        "Totals without and with the scenario. Hours and kilometres count the trips that can be "
        "made in both. A trip is directly affected if it uses, before or after, what was changed.",
        table=DataTable(frame, {name: f"{sign},.{decimals}f" for name, sign in signs.items()}),
    )


@public
def scenario_edits(source: ResultSource) -> Figure:
    """Each edit of a scenario, in words."""
    result = find(source, Prediction, TrafficAssignment)
    edits, flows = read(result, "edits"), read(result, "flows")
    words = pl.col("description")
    frame = edits.select(
        Edit=words.str.head(1).str.to_uppercase() + words.str.slice(1),
        Links="links",
    )
    if "geometry" in flows:
        shapes = [
            flows.filter(pl.col("link_id").is_in(ids.implode()))["geometry"]
            for ids in edits["link_ids"]
        ]
        frame = frame.with_columns(geometry=pl.Series(shapes, dtype=pl.List(pl.Binary)))
    caption = "A link is one direction between two junctions. The map marks them."
    return Figure("What was changed", caption, table=street_table(frame))


@public
def changed_streets(source: ResultSource, *, identify: bool = False) -> Figure:
    """The streets that gain or lose most in a scenario, each by its most changed link."""
    result = find(source, Prediction, TrafficAssignment)
    flows = read(result, "flows")
    require("change" in flows, "scenario")
    size = pl.col("change").abs()
    spec = ",.0f" if flows.select(size.max() >= WHOLE_TRIPS).item() else ",.1f"
    headings = {"base_flow": "Before", "flow": "After", "change": "Change"}
    shown = flows.filter(size >= 0.05, identify or is_shared(result, flows))
    frame = top_link_of_each(shown, street_names(flows, identify), size, headings)
    return Figure(
        "Streets that change most",
        "Predicted trips without and with the scenario, on the link of each street that changes "
        "most. A link is one direction between two junctions.",
        table=street_table(
            some(frame, "named street that changes"),
            {"Before": spec, "After": spec, "Change": f"+{spec}"},
            bar="Change",
        ),
    )


@public
def fullest_streets(source: ResultSource, *, identify: bool = False) -> Figure:
    """The streets nearest to their capacity or furthest past it, each by its fullest link."""
    result = find(source, Prediction, TrafficAssignment)
    links = read(result, "flows")
    links = links.filter(identify or is_shared(result, links) & (links["flow"] >= FEW))
    if isinstance(result, Prediction):
        links = read(result, "overloaded").join(links, "link_id", "semi")
        figures = {"hourly_flow": "Trips in the busiest hour", "capacity": "Capacity an hour"}
    else:
        links = links.with_columns(delay_s=pl.col("time_s") - pl.col("free_flow_s"))
        figures = {"flow": "Trips", "capacity": "Capacity", "delay_s": "Delay (s)"}
    full, headings = pl.col("saturation"), figures | {"saturation": "Full"}
    frame = top_link_of_each(links.filter(full > 0), street_names(links, identify), full, headings)
    return Figure(
        "Fullest streets",
        f"The fullest link of each street{', with the scenario' * result.summary['scenario']}.",
        table=street_table(
            some(frame, "named street with a flow"),
            {"Full": ",.0%"},
            bar="Full",
            terms={"Full": "Car equivalents, with any background traffic, over the capacity."},
        ),
    )


@public
def equilibrium_gap(source: ResultSource) -> Figure:
    """How near each iteration came to equilibrium."""
    result = find(source, TrafficAssignment)
    steps = read(result, "convergence").with_columns(y=pl.col("gap").clip(LEAST_GAP).log10())
    wanted = result.summary["settings"]["gap"]
    powers = [*steps["y"], math.log10(wanted)]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    ticks = {float(k): f"1e{k}" for k in range(low, high + 1, 1 + (high - low) // 8)}
    label = "Relative gap" if result.summary["equilibrium"] == "wardrop" else "Residual"
    looks = {"base": solid(BLUE, "Base"), "scenario": solid(ORANGE, "Scenario")}
    marks = []
    for (case,), rows in steps.partition_by("case", as_dict=True).items():
        gap = pl.Series(label, [f"{gap:.1e}" for gap in rows["gap"]])
        line = rows.select("y", gap, x="iteration", Iteration="iteration")
        marks += charts.curve(line, looks[str(case)])
    last = len(steps["iteration"].unique())
    counted = {float(k): str(k) for k in range(1, last + 1, 1 + last // 12)}
    x, y = (
        Axis("Iteration", 0.5, last + 0.5, "names", counted),
        Axis(label, low - 0.3, high + 0.3, "names", ticks),
    )
    return Figure(
        "Convergence",
        f"How far the flows are from equilibrium. The search stops at {wanted:g}.",
        [View([Panel(x, y, marks, 280)])],
        wide=False,
    )
