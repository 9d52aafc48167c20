"""What a run says of riders who are still travelling, and of the next half hour."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, caveat, headline, note
from viatrace.rail.inference.present.riders import OpenRiders
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.wording import Wording
from viatrace.rail.times import time_at

# Taps that end this long before now may have stopped coming.
SILENT_S = 600
# Fewer finished journeys than this say little of where riders go.
FEW_FINISHED = 500
# Exits that go unrecorded are mentioned from this share.
NOTABLY_LOST = 0.01
_INTERVAL = "(90% interval: {low:,.0f} to {high:,.0f})."
_PLATFORM = "{station} (line {line} towards {towards})"


def measure(problem: Problem, riders: OpenRiders, queues: pl.DataFrame) -> dict[str, Any]:
    figures = {
        "now": time_at(riders.onward.now_s, problem.timetable.zone).isoformat(),
        "waiting": queues.filter(~pl.col("forecast"))["waiting"].sum(),
    }
    if problem.days.exits:
        figures["travelling"] = float(riders.travelling @ riders.journeys.weight * problem.expand)
        figures["lost_exit_share"] = riders.onward.lost
    if riders.coming is not None:
        figures["entering"] = float(riders.coming.journeys.sum() * problem.riders_each)
    return figures


def headlines(
    problem: Problem,
    figures: dict[str, Any],
    riders: OpenRiders,
    calls: pl.DataFrame,
    queues: pl.DataFrame,
) -> Iterator[Finding]:
    words, now_s = Wording.of(problem), riders.onward.now_s
    now = words.time(time_at(now_s, problem.timetable.zone))
    if figures.get("travelling", 1) < 0.5:
        yield headline("travelling", "At {now}, nobody was travelling.", now=now)
    elif "travelling" in figures:
        text = "At {now}, " if problem.horizon_s else "The taps end at {now}, when "
        text += (
            "about {travelling:,.0f} riders were still travelling, {waiting:,.0f} of them waiting "
            "on platforms. Loads count them, with destinations from "
        )
        text += "the history and today's exits." if problem.known else "the finished journeys."
        text += " All riders counted are of the sample." * figures.get("sample", False)
        text += " Loads and platforms stop there." * (not problem.horizon_s)
        told = {key: figures[key] for key in ("travelling", "waiting")}
        yield headline("travelling", text, now=now, **told)
        if problem.known is None and problem.journeys.count < FEW_FINISHED:
            text = (
                "Few journeys have finished ({finished:,}), so destinations and walks are mostly "
                "guesses, and the intervals are too narrow. Give an earlier day's result with "
                f"{option('history')} and {option('now')}."
            )
            yield caveat("few_finished", text, finished=problem.journeys.count)
        if riders.onward.lost >= NOTABLY_LOST:
            text = (
                "About {share:.0%} of entries seem never to get an exit. Those long overdue are "
                "counted on the trains that they probably took, and not as travelling."
            )
            yield note("lost_exits", text, share=riders.onward.lost)
    if riders.coming is not None:
        yield from _now(words, calls, queues)
        yield from _forecast(problem, words, figures["entering"], calls, queues)
        text = (
            "The forecast takes trains to keep their delays, a held one to move within minutes, "
            "and riders to keep their routes. It cannot foresee an incident, or how long one lasts."
        )
        yield caveat("forecast_assumes", text)
        if not riders.coming.guided:
            text = "The history does not cover this time of day" if problem.known else (
                f"There is no {option('history')}"
            )  # fmt: skip
            text += ", so the forecast only carries on the last minutes' entries and their trend."
            yield caveat("blind_forecast", text)
        last_s = max(
            riders.journeys.tap_in_s.max(initial=0),
            problem.journeys.sample.tap_out_s.max(initial=0),
        )
        if now_s - last_s > SILENT_S:
            text = (
                "The last tap is {minutes:,.0f} minutes before {now}, so nobody is taken to have "
                f"entered since. If the taps lag, set {option('now')} to the time that they reach."
            )
            yield caveat("taps_lag", text, minutes=(now_s - last_s) / 60, now=now)


def not_followed() -> Finding:
    text = "This method leaves out riders who are still travelling, so the last loads are too low; "
    return caveat("travelling_left_out", text + f"{option('method', 'network')} counts them.")


def _forecast(
    problem: Problem, words: Wording, entering: float, calls: pl.DataFrame, queues: pl.DataFrame
) -> Iterator[Finding]:
    text = "In the next {minutes:.0f} minutes, about {entering:,.0f} riders are forecast to enter."
    if train := _greatest(words, calls.filter("forecast"), "load", "left", "trip"):
        text += " The fullest train, on line {line}, should leave {station} at {time} with "
        text += "{load:,.0f} riders " + _INTERVAL
    yield headline("forecast", text, minutes=problem.horizon_s / 60, entering=entering, **train)
    if queue := _greatest(words, queues.filter("forecast"), "waiting", "time", "station"):
        text = f"The longest queue should be at {_PLATFORM} at {{time}}, with "
        yield headline("longest_queue", text + "{waiting:,.0f} riders " + _INTERVAL, **queue)


def _now(words: Wording, calls: pl.DataFrame, queues: pl.DataFrame) -> Iterator[Finding]:
    later = pl.col("forecast")
    running = calls.filter(later.any().over("trip"), ~later).unique("trip", keep="last")
    if train := _greatest(words, running, "load", "left", "trip"):
        text = "The fullest train now, on line {line}, left {station} at {time} with "
        yield headline("fullest_now", text + "{load:,.0f} riders " + _INTERVAL, **train)
    if queue := _greatest(words, queues.filter(~later), "waiting", "time", "station"):
        text = f"The longest queue now is at {_PLATFORM}, with "
        yield headline("queue_now", text + "{waiting:,.0f} riders " + _INTERVAL, **queue)


def _greatest(
    words: Wording, rows: pl.DataFrame, riders: str, time: str, key: str
) -> dict[str, Any]:
    """The figures of the row with most riders, the earliest of equals; or none."""
    rows = rows.filter(pl.col(riders) >= 1).sort(-pl.col(riders).round(), time, key)
    if rows.is_empty():
        return {}
    top = rows.row(0, named=True)
    told = {name: top[name] for name in ("line", riders, "low", "high")}
    told |= {name: words.station(top[name]) for name in ("station", "towards")}
    return told | {"time": words.time(top[time])}
