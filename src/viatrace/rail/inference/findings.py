"""What a run found, and how far to trust it, in figures and in sentences."""

from typing import Any

import polars as pl

from viatrace.io.results.tally import describe_tally
from viatrace.io.tables.zones import SERVICE_DAY_START_S
from viatrace.rail.inference.problem import Problem
from viatrace.rail.names import describe_unknown, describe_variants

CONFIDENT = 0.8
# With fewer riders than this for each call of a train, the taps are a sample.
SAMPLE_RIDERS_PER_CALL = 0.5
# A station is named when this share of at least so many of its journeys fit no train.
SUSPECT_SHARE, SUSPECT_JOURNEYS = 0.25, 20
_FITS_NOTHING = ["no_feasible_train", "unexplained"]


def measure(journeys: pl.LazyFrame, loads: pl.DataFrame, platforms: pl.DataFrame) -> dict[str, Any]:
    """The headline figures."""
    assigned = pl.col("status") == "assigned"
    # A row with no time at all, such as a footer that totals the weights, stands for no riders.
    weight = pl.col("weight").clip(0) * pl.coalesce("tap_in", "tap_out").is_not_null()
    figures = journeys.select(
        journeys=pl.len(),
        assigned=assigned.sum(),
        riders=weight.filter(assigned).sum(),
        unassigned_share=weight.filter(~assigned).sum() / weight.sum(),
        transfer_share=(pl.col("legs") > 1).mean(),
        mean_probability=pl.col("probability").mean(),
        confident_share=(pl.col("probability") > CONFIDENT).mean(),
        without_train=(assigned & pl.col("probability").is_null()).sum(),
        first=pl.col("board_time").min(),
        last=pl.col("board_time").max(),
    )
    found = figures.collect(engine="streaming").row(0, named=True)
    first, last = found.pop("first"), found.pop("last")
    calls = loads["departure"].is_between(first, last).sum() if first else 0
    boarded = max(platforms["riders"].sum(), 1e-9)
    return found | {
        "left_behind_share": platforms["left_behind"].sum() / boarded,  # type: ignore[operator]
        "sample": bool(boarded < SAMPLE_RIDERS_PER_CALL * calls),  # type: ignore[operator]
    }


def headlines(
    problem: Problem, figures: dict[str, Any], tally: dict[str, int], tables: dict[str, Any]
) -> list[str]:
    count, assigned = figures["journeys"], figures["assigned"]
    others = describe_tally(tally, besides="assigned")
    lines = [
        f"{assigned:,} of {count:,} journeys ({assigned / count:.1%}) were assigned to trains"
        + (f"; the rest: {others}." if others else ".")
    ]
    if "needs_transfer" in tally:
        lines.append("This method explains direct journeys only; --method network explains all.")
    if figures["confident_share"] is not None:
        lines.append(
            f"{figures['confident_share']:.0%} of those have an itinerary more than "
            f"{CONFIDENT:.0%} likely, and {figures['transfer_share']:.0%} change trains."
        )
    if figures["without_train"]:
        lines.append(
            f"{figures['without_train']:,} journeys use trains known only by their headway: they "
            "have a route, but no train or probability, and their loads are on nominal trains."
        )
    if figures["riders"] and tables["platforms"].height:
        lines += _crowding(problem, figures, tables["loads"], tables["platforms"])
    return lines


def _crowding(
    problem: Problem, figures: dict[str, Any], loads: pl.DataFrame, platforms: pl.DataFrame
) -> list[str]:
    name = _station_names(problem)
    clock = "%Y-%m-%d %H:%M" if problem.dated and _several_days(platforms["period"]) else "%H:%M"
    train = loads.row(loads["load"].arg_max() or 0, named=True)
    factor = f" ({train['load_factor']:.0%} of capacity)" if train.get("load_factor") else ""
    lines = [
        f"The fullest train, on line {train['line']}, left {name[train['station']]} at "
        f"{train['departure']:{clock}} with {train['load']:,.0f} riders{factor}."
    ]
    worst = platforms.row(platforms["left_behind"].arg_max() or 0, named=True)
    place = (
        f", most at {name[worst['station']]} (line {worst['line']} towards "
        f"{name[worst['towards']]}) in the quarter hour from {worst['period']:{clock}}"
    )
    lines.append(
        f"{figures['left_behind_share']:.1%} of boardings came after being left behind by a train"
        + (f"{place}." if worst["left_behind"] >= 1 else ".")
    )
    counted = f"Loads count the {figures['riders']:,.0f} riders of the assigned journeys"
    share = figures["unassigned_share"]
    left_out = "under 0.1%" if share < 0.001 else f"{share:.1%}"
    lines.append(f"{counted}; {left_out} of riders are unassigned." if share else f"{counted}.")
    if figures["sample"]:
        lines.append(
            "The taps are far too few for these trains, so they look like a sample. Scale the "
            "loads with --expand, and treat the share left behind as rough."
        )
    return lines


def _several_days(times: pl.Series) -> bool:
    return times.dt.offset_by(f"-{SERVICE_DAY_START_S}s").dt.date().n_unique() > 1


def cautions(problem: Problem, journeys: pl.LazyFrame, loads: pl.DataFrame) -> list[str]:
    """What was odd about the inputs."""
    lines, names = list(problem.cautions), problem.journeys.names
    if taps := problem.days.single_taps:
        lines.append(
            f"{taps.get('paired', 0):,} of {sum(taps.values()):,} taps were paired into journeys."
        )
    if names.unknown:
        lines.append(f"{describe_unknown(names)} Other names go under `alias` in --stations.")
    if names.variants:
        lines.append(describe_variants(names.variants))
    steps_s = zip(("entry", "exit"), problem.journeys.steps_s, strict=True)
    if cut := " and ".join(f"{end} times to {step_s} s" for end, step_s in steps_s if step_s):
        lines.append(f"The gates cut {cut}.")
    if listed := describe_tally(problem.timetable.summary["repairs"], besides="trips_run_through"):
        lines.append(f"The train times were repaired: {listed}.")
    if repeats := _repeated_ids(journeys):
        lines.append(
            f"{repeats:,} journeys have the journey_id of another, so their legs cannot be told "
            "apart by it. Give each its own, or use row numbers with --column journey_id=."
        )
    hours = loads["departure"].dt.truncate("1h").unique().implode()
    failed = pl.col("status").is_in(_FITS_NOTHING)
    unserved = failed & ~pl.col("tap_in").dt.truncate("1h").is_in(hours)
    clock = "%Y-%m-%d %H:%M" if problem.dated else "%H:%M"
    entry = pl.col("tap_in")
    span = journeys.filter(unserved).select(pl.len(), first=entry.min(), last=entry.max())
    count, first, last = span.collect(engine="streaming").row(0)
    if count:
        lines.append(
            f"{count:,} journeys begin in hours when no train runs, from {first:{clock}} to "
            f"{last:{clock}}. Give the train times of those hours."
        )
    if suspects := _suspect_stations(journeys.filter(~unserved)):
        name = _station_names(problem)
        lines.append(
            f"Many journeys fit no train at {', '.join(name[s] for s in suspects[:5])}. Check the "
            "gate clocks and the train times there."
        )
    return lines


def _station_names(problem: Problem) -> dict[str, str]:
    return dict(problem.timetable.stations.select("station", "name").iter_rows())


def _repeated_ids(journeys: pl.LazyFrame) -> int:
    distinct = journeys.filter(pl.col("status") != "duplicate")
    ids = distinct.select(pl.col("journey_id").hash()).collect(engine="streaming").to_series()
    return len(ids) - ids.n_unique()


def _suspect_stations(journeys: pl.LazyFrame) -> list[str]:
    tried = journeys.filter(pl.col("status").is_in(["assigned", *_FITS_NOTHING]))
    failed = (pl.col("status") != "assigned").mean().alias("failed")
    ends = pl.concat(
        tried.group_by(station=end).agg(failed, pl.len()) for end in ("origin", "destination")
    )
    suspects = ends.filter(pl.col("failed") >= SUSPECT_SHARE, pl.col("len") >= SUSPECT_JOURNEYS)
    ranked = suspects.sort(-pl.col("failed"), "station").collect(engine="streaming")
    return ranked["station"].unique(maintain_order=True).to_list()
