"""What a run found, and how far to trust it, in figures and in sentences."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, Private, caveat, describe_tally, headline, note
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
) -> Iterator[Finding]:
    count, assigned = figures["journeys"], figures["assigned"]
    others = describe_tally(tally, besides="assigned")
    text = "{assigned:,} of {journeys:,} journeys ({share:.1%}) were assigned to trains"
    text += f"; the rest: {others}." if others else "."
    yield headline("assigned", text, assigned=assigned, journeys=count, share=assigned / count)
    if "needs_transfer" in tally:
        whole = option("method", "network")
        yield caveat(
            "direct_only", f"This method explains direct journeys only; {whole} explains all."
        )
    if (confident := figures["confident_share"]) is not None:
        text = (
            "{confident:.0%} of those have an itinerary more than {likely:.0%} likely, and "
            "{changing:.0%} change trains."
        )
        changing = figures["transfer_share"]
        yield headline("confidence", text, confident=confident, likely=CONFIDENT, changing=changing)
    if figures["without_train"]:
        text = (
            "{journeys:,} journeys use trains known only by their headway: they have a route, but "
            "no train or probability, and their loads are on nominal trains."
        )
        yield caveat("headways_only", text, journeys=figures["without_train"])
    if figures["riders"] and tables["platforms"].height:
        yield from _crowding(problem, figures, tables["loads"], tables["platforms"])


def _crowding(
    problem: Problem, figures: dict[str, Any], loads: pl.DataFrame, platforms: pl.DataFrame
) -> Iterator[Finding]:
    name = _station_names(problem)
    clock = "%Y-%m-%d %H:%M" if problem.dated and _several_days(platforms["period"]) else "%H:%M"
    train = loads.row(loads["load"].arg_max() or 0, named=True)
    text = "The fullest train, on line {line}, left {station} at {time} with {load:,.0f} riders"
    text += " ({load_factor:.0%} of capacity)." if train.get("load_factor") else "."
    told = {key: train.get(key) for key in ("line", "load", "load_factor")}
    time = f"{train['departure']:{clock}}"
    yield headline("fullest_train", text, station=name[train["station"]], time=time, **told)

    worst = platforms.row(platforms["left_behind"].arg_max() or 0, named=True)
    text, told = "{share:.1%} of boardings came after being left behind by a train", {}
    if worst["left_behind"] >= 1:
        text += (
            ", most at {station} (line {line} towards {towards}) in the quarter hour from {time}"
        )
        told = {key: name[worst[key]] for key in ("station", "towards")}
        told |= {"line": worst["line"], "time": f"{worst['period']:{clock}}"}
    yield headline("left_behind", f"{text}.", share=figures["left_behind_share"], **told)

    share = figures["unassigned_share"]
    left_out = "under 0.1%" if share < 0.001 else "{unassigned:.1%}"
    text = "Loads count the {riders:,.0f} riders of the assigned journeys"
    text += f"; {left_out} of riders are unassigned." if share else "."
    yield note("riders_counted", text, riders=figures["riders"], unassigned=share)
    if figures["sample"]:
        yield caveat(
            "sample",
            "The taps are far too few for these trains, so they look like a sample. Scale the "
            f"loads with {option('expand')}, and treat the share left behind as rough.",
        )


def _several_days(times: pl.Series) -> bool:
    return times.dt.offset_by(f"-{SERVICE_DAY_START_S}s").dt.date().n_unique() > 1


def cautions(problem: Problem, journeys: pl.LazyFrame, loads: pl.DataFrame) -> Iterator[Finding]:
    """What was odd about the inputs."""
    yield from problem.cautions
    names = problem.journeys.names
    if taps := problem.days.single_taps:
        text = "{paired:,} of {taps:,} taps were paired into journeys."
        yield note("paired", text, paired=taps.get("paired", 0), taps=sum(taps.values()))
    yield from problem.days.findings
    if names.unknown:
        which = Private(describe_unknown(names), "Some taps name no station of the timetable.")
        text = "{which} Other names go under `alias` in " + f"{option('stations')}."
        yield note("unknown_stations", text, which=which)
    if names.variants:
        yield describe_variants(names.variants)
    steps_s = dict(zip(("entry", "exit"), problem.journeys.steps_s, strict=True))
    if cut := " and ".join(f"{end} times to {step} s" for end, step in steps_s.items() if step):
        yield note("tap_steps", f"The gates cut {cut}.", **steps_s)
    repairs = problem.timetable.summary["repairs"]
    if listed := describe_tally(repairs, besides="trips_run_through"):
        yield note("repaired", f"The train times were repaired: {listed}.", **repairs)
    if repeats := _repeated_ids(journeys):
        text = (
            "{journeys:,} journeys have the journey_id of another, so their legs cannot be told "
            "apart by it. Give each its own, or use row numbers with {fix}."
        )
        yield note(
            "repeated_ids", text, journeys=repeats, fix=option("columns", {"journey_id": ""})
        )
    hours = loads["departure"].dt.truncate("1h").unique().implode()
    failed = pl.col("status").is_in(_FITS_NOTHING)
    unserved = failed & ~pl.col("tap_in").dt.truncate("1h").is_in(hours)
    clock = "%Y-%m-%d %H:%M" if problem.dated else "%H:%M"
    entry = pl.col("tap_in")
    span = journeys.filter(unserved).select(pl.len(), first=entry.min(), last=entry.max())
    count, first, last = span.collect(engine="streaming").row(0)
    if count:
        text = (
            "{journeys:,} journeys begin in hours when no train runs, from {first} to {last}. "
            "Give the train times of those hours."
        )
        first, last = f"{first:{clock}}", f"{last:{clock}}"
        yield caveat("hours_without_trains", text, journeys=count, first=first, last=last)
    if suspects := _suspect_stations(journeys.filter(~unserved)):
        text = (
            "Many journeys fit no train at {stations}. Check the gate clocks and the train times "
            "there."
        )
        stations = ", ".join(map(_station_names(problem).__getitem__, suspects[:5]))
        yield caveat("suspect_stations", text, stations=stations)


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
