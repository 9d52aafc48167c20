"""What is said of a service that is held against its plan."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, Inference, caveat, headline, note
from viatrace.io.results.wording import counted
from viatrace.rail.inference.intervals import Z
from viatrace.rail.inference.wording import Wording
from viatrace.rail.operations.blame import DELAYED_S
from viatrace.rail.operations.excess import CROWDED, PARTS
from viatrace.rail.operations.incidents import CAPACITY_SD, REPLAY_SD
from viatrace.rail.operations.performance import ON_TIME_S
from viatrace.rail.times import HOUR_S

# Riders who are left out of the comparison are a caveat from this share, and below it a note.
FEW_LEFT_OUT = 0.01
# The riders of a train gain or lose together, which widens the part of chance by this factor.
TOGETHER = 2.0
# With no incident, journeys that outlast their replay by this much are a caveat.
MISSED_S = 10
# A train that surely holds this many times its line's estimated capacity is a caveat.
OVERFULL = 1.2
DOUBTS = {
    "replay": "misses riders who stayed away, or took another route because of it",
    "riders": "rests on so few journeys that it matters who happened to catch which train",
    "recovered": "rests on trains that were recovered from the taps, not logged",
    "capacity": "rests on an estimate of the trains' capacity, which decides who was left behind",
    "taps": "is that of a replay, whose journey times differ from those that riders tapped",
    "ordinary": "includes some ordinary delay, as the service strayed from the plan all day",
}


def measure(result: Inference, sums: Mapping[str, float]) -> dict[str, Any]:
    """The whole network's means over all days, and the incidents' total.

    `sums` have all riders' `weight`, the `variance` that chance gives their total excess, and the
    time by which their replays fall short of their taps, `missed_s`.
    """
    days = result.scan("performance").filter(pl.col("period").is_null(), level="network").collect()
    riders = pl.col("riders")
    means = {
        name: (pl.col(name).dot(riders) / riders.filter(pl.col(name).is_not_null()).sum())
        for name in ("excess_s", *PARTS, "left_behind_s", "buffer_s", "on_time_share", "crowded_s")
    }
    figures = days.select(riders.sum(), **means).fill_nan(None).row(0, named=True)
    incidents = result.incidents
    figures["compared_share"] = figures["riders"] / (sums["weight"] or 1)
    if figures["riders"]:
        excess_s, each = figures["excess_s"], 1 / figures["riders"]
        missed_s = sums["missed_s"] * each
        # Queues on a crowded metro swing with small things, and are surer behind an incident.
        queued_s = (
            figures["excess_left_behind_s"] - incidents["left_behind_h"].sum() * HOUR_S * each
        )
        reach_s = abs(missed_s) + math.hypot(
            Z * REPLAY_SD * excess_s,
            Z * REPLAY_SD * figures["left_behind_s"],
            Z * CAPACITY_SD * queued_s,
            Z * TOGETHER * math.sqrt(sums["variance"]) * each,
            float((incidents["high"] - incidents["delay_h"]).sum()) * HOUR_S * each,
        )
        figures |= {"low_s": excess_s - reach_s, "high_s": excess_s + reach_s, "missed_s": missed_s}
    return figures | {"incidents": incidents.height, "delay_h": incidents["delay_h"].sum()}


def headlines(result: Inference, figures: Mapping[str, Any]) -> Iterator[Finding]:
    several = "days" in result.tables
    words, incidents = Wording(result.stations, with_dates=several), result.incidents
    if not figures["riders"]:
        return
    sample = result.summary["figures"]["sample"]
    if incidents.is_empty():
        share = figures["compared_share"]
        among = " for the {share:.0%} of riders who could be held against the plan"
        text = f"No incident was found{among * (share < 1 - FEW_LEFT_OUT)}."
        yield headline("no_incident", text, share=share)
        if figures["missed_s"] >= MISSED_S:
            text = (
                "By its taps, the mean journey took {seconds:.0f} s longer than on these trains, "
                "so a delay may have been missed. Check the trains' times and capacity."
            )
            yield caveat("delay_missed", text, seconds=figures["missed_s"])
    else:
        worst = incidents.row(0, named=True)
        recovered = result.scan("trains").filter(line=worst["line"], source="recovered")
        logged = recovered.head(1).collect().is_empty()
        yield from _incident(worst, words, incidents.height, sample, logged)
    if incidents.height > 1:
        second = incidents.row(1, named=True)
        text = "{others} cost {delay_h:,.0f} passenger-hours"
        text += ", most of all that" * (incidents.height > 2)
        yield headline(
            "other_incidents",
            text + " on line {line} at {station} from {start}.",
            others=counted(incidents.height - 1, "other incident"),
            delay_h=incidents["delay_h"][1:].sum(),
            line=second["line"],
            station=words.station(second["station"]),
            start=words.time(second["start"]),
        )
    yield from _performance(figures)
    if several:
        yield from _worst_day(result.days)


def _incident(
    worst: dict[str, Any], words: Wording, count: int, sample: bool, logged: bool
) -> Iterator[Finding]:
    told = {key: worst[key] for key in ("line", "delay_h", "low", "high")}
    told |= {key: words.station(worst[key]) for key in ("station", "towards")}
    spec = ",.0f" if worst["delay_h"] >= 10 else ".1f"
    text = "An incident" if count == 1 else "The worst incident"
    text += " cost the sample's" if sample else " cost"
    text += (
        f" riders {{delay_h:{spec}}} passenger-hours (90% interval: {{low:{spec}}} to "
        f"{{high:{spec}}}): {'a hold' if worst['kind'] == 'hold' else 'a gap in the service'} "
        "on line {line} towards {towards}, which began at {station} at {start} and disturbed the "
        "trains until {end:%H:%M}."
    )
    if logged:  # recovery names its own holds, and can make a gap longer than it was
        text += " Its longest hold or gap was {lost_min:,.0f} minutes over the plan."
        told["lost_min"] = worst["lost_s"] / 60
    yield headline("incident", text, **told, start=words.time(worst["start"]), end=worst["end"])
    text = (
        "It delayed {riders:,.0f} riders by over {minutes} minutes, {over_5_min:,.0f} of them by "
        "over 5 and {over_15_min:,.0f} by over 15."
    )
    text += " Crowding on other lines was {knock_on_h:,.0f} passenger-hours of the cost." * (
        worst["knock_on_h"] >= 1.5
    )
    told = {key: worst[key] for key in ("riders", "over_5_min", "over_15_min", "knock_on_h")}
    yield headline("incident_riders", text, minutes=DELAYED_S // 60, **told)
    yield caveat("incident_doubt", f"The incident's cost {DOUBTS[worst['doubt']]}.")


def _performance(figures: Mapping[str, Any]) -> Iterator[Finding]:
    text = (
        "Against the plan, the mean journey took {excess_s:+z.0f} s (90% interval: {low_s:+z.0f} "
        "to {high_s:+z.0f}): {excess_wait_s:+z.0f} "
        "waiting, {excess_ride_s:+z.0f} riding and {excess_left_behind_s:+z.0f} left behind. "
        "{on_time_share:.1%} of riders arrived no more than {minutes} minutes late."
    )
    told = {key: figures[key] for key in ("excess_s", "low_s", "high_s", *PARTS, "on_time_share")}
    yield headline("performance", text, minutes=ON_TIME_S // 60, **told)
    text = (
        "Time against the plan is that of the riders who came, on the routes that they took. Those "
        "who stayed away or went round are not seen."
    )
    yield note("performance_doubt", text)
    if figures["buffer_s"] is not None:
        text = "To be in time 19 journeys in 20, riders must allow {minutes:.1f} minutes extra."
        yield note("buffer_time", text, minutes=figures["buffer_s"] / 60)
    if figures["crowded_s"] is not None:
        text = "The mean rider spent {minutes:.1f} minutes on trains at least {full:.0%} full."
        yield note("time_crowded", text, minutes=figures["crowded_s"] / 60, full=CROWDED)


def _worst_day(days: pl.DataFrame) -> Iterator[Finding]:
    compared = days.drop_nulls("typical_excess_s")
    if compared.height:
        worst = compared.sort(pl.col("excess_s") - pl.col("typical_excess_s")).row(-1, named=True)
        text = (
            "The worst day for its kind was {date}: {excess_s:+z.0f} s a journey against the plan, "
            "where a typical {kind} had {typical_excess_s:+z.0f} s."
        )
        kind = worst["kind"] if worst["kind"] == "weekday" else worst["kind"].capitalize()
        told = {key: worst[key] for key in ("date", "excess_s", "typical_excess_s")}
        yield headline("worst_day", text, kind=kind, **told)


def cautions(
    riders: Mapping[str, float], capacities: Mapping[str, float], as_given: bool
) -> Iterator[Finding]:
    """`riders` are all the `weight`, and that of those whom either set of trains fails."""
    if as_given:
        text = "The train times were taken as the plan, and the recovered trains held against them."
        yield note("trains_as_plan", f"{text} Give any other with {option('plan')}.")
    reasons = {
        "unplanned": "the plan has no trains for their journeys. Check that it covers the same "
        "hours, and names stations as the train times do",
        "unrun": "the trains that ran, as far as they are known, would not have carried them",
    }
    for code, reason in reasons.items():
        if riders[code] >= 1:
            share = riders[code] / riders["weight"]
            text = "Riders left out of the comparison with the plan: {riders:,.0f} ({share:.1%}), "
            say = caveat if share >= FEW_LEFT_OUT else note
            yield say(code, f"{text}as {reason}.", riders=riders[code], share=share)
    if capacities:
        text = (
            "For the comparison with the plan, capacity was estimated from the trains that left "
            "riders behind: {lines}. State it with " + f"{option('capacity')}."
        )
        lines = ", ".join(f"{riders:,.0f} on line {line}" for line, riders in capacities.items())
        yield note("capacity_estimated", text, lines=lines)


def overfull(loads: pl.LazyFrame, capacities: Mapping[str, float]) -> Iterator[Finding]:
    """An estimated capacity binds no load, so one train may hold the riders of two."""
    capacity = pl.col("line").replace_strict(capacities, default=None, return_dtype=pl.Float64)
    over = loads.with_columns(capacity=capacity).filter(pl.col("low") > OVERFULL * capacity)
    calls = over.select("trip", "line", "load", "capacity").collect()
    if calls.is_empty():
        return
    worst = calls.sort("load", "line").drop("trip").row(-1, named=True)
    text = (
        "The taps put far more riders than the estimated capacity on {trains}: up to {load:,.0f} "
        "on line {line}, where a full train holds about {capacity:,.0f}. Unless some trains are "
        "larger, those loads are too high, and so are their intervals. State "
        f"{option('capacity')} before you quote them."
    )
    yield caveat("overfull", text, trains=counted(calls["trip"].n_unique(), "train"), **worst)
