"""What a run found, and how far to trust it, in figures and in sentences."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, Private, caveat, describe_tally, headline, note
from viatrace.rail.inference.intervals import left_behind_interval
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.wording import Wording
from viatrace.rail.names import describe_unknown, describe_variants

CONFIDENT = 0.8
# With fewer riders than this for each call of a train, the taps are a sample.
SAMPLE_RIDERS_PER_CALL = 0.5
# A station is named when this share of at least so many of its journeys fit no train.
SUSPECT_SHARE, SUSPECT_JOURNEYS = 0.25, 20
# Nobody is still on the way out this long after the last train.
WAY_OUT_S = 600
_FITS_NOTHING = ["no_feasible_train", "unexplained"]


def measure_journeys(journeys: pl.LazyFrame) -> dict[str, Any]:
    """The headline figures, and the `span` of the times of boarding."""
    assigned = pl.col("status") == "assigned"
    # A row with no time at all, such as a footer that totals the weights, stands for no riders.
    weight = pl.col("weight").clip(0) * pl.coalesce("tap_in", "tap_out").is_not_null()
    counted = assigned | pl.col("status").is_in(["travelling", "missing_exit"])
    figures = journeys.select(
        journeys=pl.len(),
        assigned=assigned.sum(),
        riders=weight.filter(counted).sum(),
        unassigned_share=(weight.filter(~counted).sum() / weight.sum()).fill_nan(0),
        transfer_share=(pl.col("legs") > 1).filter(assigned).mean(),
        mean_probability=pl.col("probability").filter(assigned).mean(),
        confident_share=(pl.col("probability") > CONFIDENT).filter(assigned).mean(),
        without_train=(assigned & pl.col("probability").is_null()).sum(),
        first=pl.col("board_time").min(),
        last=pl.col("board_time").max(),
    )
    found = figures.collect(engine="streaming").row(0, named=True)
    return {"span": (found.pop("first"), found.pop("last")), **found}


def count_statuses(journeys: pl.LazyFrame) -> dict[str, int]:
    """The commonest first."""
    counts = journeys.group_by("status").len().collect(engine="streaming")
    return dict(counts.sort("len", "status", descending=[True, False]).iter_rows())


def measure_crowding(
    problem: Problem, span: tuple[Any, Any], calls: pl.DataFrame, platforms: pl.DataFrame
) -> dict[str, Any]:
    busy = calls["left"].is_between(*span).sum() if span[0] else 0
    few = bool(platforms["riders"].sum() < SAMPLE_RIDERS_PER_CALL * int(busy))
    platforms, variance = _so_far(platforms), _so_far(calls)["left_variance"].sum()
    boarded = max(float(platforms["riders"].sum()), 1e-9)
    left = pl.lit(platforms["left_behind"].sum(), pl.Float64)
    low, high = left_behind_interval(left, pl.lit(variance), pl.lit(boarded), problem, few=few)
    shares = pl.select(left_behind_share=left, left_behind_low=low, left_behind_high=high)
    return shares.select((pl.all() / boarded).clip(0, 1)).row(0, named=True) | {"sample": few}


def headlines(
    problem: Problem, figures: dict[str, Any], tally: dict[str, int]
) -> Iterator[Finding]:
    count, assigned = figures["journeys"], figures["assigned"]
    text = "{assigned:,} of {journeys:,} journeys"
    if problem.open is not None and "travelling" in tally and "needs_transfer" not in tally:
        tally, text = dict(tally), f"{text} that are over"
        count -= tally.pop("travelling")
    others = describe_tally(tally, besides="assigned")
    text += " ({share:.1%}) were assigned to trains" + (f"; the rest: {others}." if others else ".")
    if count:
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


def crowding(
    problem: Problem, figures: dict[str, Any], calls: pl.DataFrame, platforms: pl.DataFrame
) -> Iterator[Finding]:
    calls = _so_far(calls)
    if not (figures["riders"] and platforms.height and calls.height):
        return
    words = Wording.of(problem)
    train = calls.row(calls["load"].arg_max() or 0, named=True)
    text = "The fullest train" + " so far" * bool(problem.horizon_s)
    text += ", on line {line}, left {station} at {time} with {load:,.0f} riders"
    text += " of the sample" * figures["sample"]
    text += " (90% interval: {low:,.0f} to {high:,.0f})" * (
        round(train["low"]) < round(train["high"])
    )
    told = {key: train[key] for key in ("line", "load", "low", "high")}
    told["load_factor"] = train["capacity"] and train["load"] / train["capacity"]
    text += ", {load_factor:.0%} of capacity." if told["load_factor"] else "."
    text += " In a sample, the highest of many loads tends to be too high." * problem.sampled
    told |= {"station": words.station(train["station"]), "time": words.time(train["left"])}
    yield headline("fullest_train", text, **told)

    if (over := _so_far(platforms)).height:
        yield _left_behind(words, figures, over)

    share = figures["unassigned_share"]
    left_out = "under 0.1%" if share < 0.001 else "{unassigned:.1%}"
    text = "Loads count the {riders:,.0f} riders of the assigned journeys"
    text += ", and of those with no exit yet" * (figures.get("travelling", 0) >= 1)
    text += f"; {left_out} of riders are unassigned." if share else "."
    yield note("riders_counted", text, riders=figures["riders"], unassigned=share)
    if figures["sample"]:
        yield caveat(
            "sample",
            "The taps are far too few for these trains, so they look like a sample. Scale the "
            f"loads with {option('expand')}, and treat the share left behind as rough.",
        )


def _left_behind(words: Wording, figures: dict[str, Any], platforms: pl.DataFrame) -> Finding:
    """A rider counts once at each platform where a train left them, however many did."""
    left = pl.col("left_behind")
    totals = platforms.group_by("station", "line", "direction", "towards").agg(
        left.sum().round(6), pl.col("period").sort_by(-left, "period").first(), most=left.max()
    )
    worst = totals.sort(-left, "station", "line", "direction").row(0, named=True)
    text = "{share:.1%} of boardings (90% interval: {low:.1%} to {high:.1%}) came after being left "
    text += "behind by a train."
    told = {key: figures[f"left_behind_{key}"] for key in ("share", "low", "high")}
    if worst["left_behind"] >= 1:
        text += " That happened most at {station} (line {line} towards {towards}): to {riders:,.0f}"
        text += " of the sample" if figures["sample"] else " riders"
        text += ", of whom {most:,.0f} boarded in the quarter hour from {time}."
        told |= {key: words.station(worst[key]) for key in ("station", "towards")}
        told |= {"line": worst["line"], "time": words.time(worst["period"])}
        told |= {"riders": worst["left_behind"], "most": worst["most"]}
    return headline("left_behind", text, **told)


def _so_far(table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(~pl.col("forecast")) if "forecast" in table else table


def types(table: pl.DataFrame) -> Iterator[Finding]:
    """The quickest and the slowest type of rider, if the taps tell them apart."""
    if "pace" not in table or table["pace"].count() < 2:
        return
    paced = table.drop_nulls("pace")
    quick, slow = paced.sort("high").row(0, named=True), paced.sort("low").row(-1, named=True)
    if slow["low"] <= quick["high"]:
        yield note("types", "No type of rider clearly walks more slowly than another.")
        return
    ratio = slow["pace"] / quick["pace"]
    reach = math.exp(math.hypot(*(math.log(row["high"] / row["pace"]) for row in (slow, quick))))
    yield headline(
        "types",
        "{slow} take {longer:.0%} longer (90% interval: {low:.0%} to {high:.0%}) over their walks "
        "than {quick}.",
        slow=Private(f'Riders of type "{slow["type"] or ""}"', "Riders of the slowest type"),
        quick=Private(f'those of type "{quick["type"] or ""}"', "those of the quickest"),
        longer=ratio - 1,
        low=ratio / reach - 1,
        high=ratio * reach - 1,
    )


def cautions(problem: Problem, journeys: pl.LazyFrame, calls: pl.DataFrame) -> Iterator[Finding]:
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
    yield from _fitting_no_train(problem, journeys, calls)


def _fitting_no_train(
    problem: Problem, journeys: pl.LazyFrame, calls: pl.DataFrame
) -> Iterator[Finding]:
    """When and where many journeys fail, and the likely cause."""
    hours = calls["left"].dt.truncate("1h").unique().implode()
    failed = pl.col("status").is_in(_FITS_NOTHING)
    unserved = failed & ~pl.col("tap_in").dt.truncate("1h").is_in(hours)
    words, entry = Wording(problem.timetable.stations, with_dates=problem.dated), pl.col("tap_in")
    span = journeys.filter(unserved).select(pl.len(), first=entry.min(), last=entry.max())
    count, first, last = span.collect(engine="streaming").row(0)
    if count:
        text = (
            "{journeys:,} journeys begin in hours when no train runs, from {first} to {last}. "
            "Give the train times of those hours."
        )
        first, last = words.time(first), words.time(last)
        yield caveat("hours_without_trains", text, journeys=count, first=first, last=last)
    end = calls.filter("listed").select(pl.max("came")).item()
    cut_off = failed & (pl.col("tap_out") > pl.lit(end) + pl.duration(seconds=WAY_OUT_S))
    if count := journeys.filter(cut_off).select(pl.len()).collect(engine="streaming").item():
        text = (
            "The train times end at {end}, and {journeys:,} journeys that end later fit no train. "
            "Loads towards that time are too low."
        )
        yield caveat("trains_end", text, end=words.time(end), journeys=count)
    if suspects := _suspect_stations(journeys.filter(~unserved, ~cut_off)):
        text = (
            "Many journeys fit no train at {stations}. Check the gate clocks and the train times "
            "there."
        )
        stations = ", ".join(map(words.station, suspects[:5]))
        yield caveat("suspect_stations", text, stations=stations)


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
