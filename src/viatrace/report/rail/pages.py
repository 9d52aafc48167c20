"""The page of each kind of rail result."""

from collections.abc import Callable
from datetime import date
from typing import Any

import polars as pl

from viatrace.io.results import Inference, MethodComparison, Pairing, RailSimulation, Replay, Result
from viatrace.io.results.wording import counted
from viatrace.report.chapter import ANY_CAVEAT, Page, dates_words
from viatrace.report.draw.charts import clock_text
from viatrace.report.draw.page import Tile
from viatrace.report.rail import (
    egress,
    fit,
    present,
    riders,
    scores,
    service,
    stations,
    trains,
    words,
)
from viatrace.report.rail.replay import replay_page
from viatrace.report.rail.train_graph import time_distance
from viatrace.report.source import Draw, stream

MOST_TILES = 6  # one row
_SERVICE = (
    service.excess_by_hour,
    service.line_performance,
    service.worst_places,
    service.typical_days,
)
_CHECKS = (
    riders.feasible_trains,
    riders.train_choices,
    fit.convergence,
    egress.egress_density,
    egress.egress_by_iteration,
)
# Findings that give most reason to doubt the loads, the gravest first.
_DOUBTS = (
    "sample", "clock_hour", "no_exits", "hours_without_trains", "trains_end", "walks_unseen",
    "planned_times", ANY_CAVEAT,
)  # fmt: skip
_PRESENT_DOUBTS = (
    "sample", "taps_lag", "log_lags", "few_finished", "blind_forecast", "history_of_today",
    "other_day_type", "walks_unseen", "forecast_assumes",
)  # fmt: skip
# What a page of the present opens with. The day's totals so far are notes.
_PRESENT = (
    "travelling", "fullest_now", "queue_now", "forecast", "longest_queue", "entries_only",
    "few_chains", "recovered", "trains_replaced", "held", "poor_fit",
)  # fmt: skip


def _run(result: Result, identify: bool) -> Page:
    figures = result.summary["figures"]
    chained = figures.get("entries_only")
    trust = [
        *[fit.destination_confidence] * bool(chained),
        fit.itinerary_confidence,
        riders.entries,
        fit.train_fit,
    ]
    crowding: list[Draw] = [trains.load_profile, trains.fullest_trains, stations.left_behind]
    if (now_min := words.now_minutes(result)) is not None:
        return Page(
            f"The metro at {clock_text(now_min)}, and the next half hour",
            _made_from(result),
            tiles=present.tiles(result),
            codes=_PRESENT,
            doubts=_PRESENT_DOUBTS,
            opening=[present.queues_now, present.trains_now],
            trust=trust,
            sections={
                "The next half hour": [time_distance, present.queue_outlook],
                "The day so far": crowding,
            },
            period=_period(result),
        )
    tiles, lead = _entry_tiles(result, chained) if chained else _journey_tiles(result)
    reviewed = result.summary.get("performance", {})
    title, codes = "Metro journeys and train loads", {found.code for found in result.findings}
    if reviewed.get("riders"):
        title = "Incidents and performance" if reviewed["incidents"] else "Performance and loads"
    if chained or reviewed.get("riders"):
        codes -= {"assigned", "confidence"}  # they are not the answer, and become notes
    tiles = [*service.tiles(result), *tiles]
    if len(tiles) > MOST_TILES:
        tiles = [tile for tile in tiles if tile.label != "journeys"]
    return Page(
        title,
        _made_from(result),
        tiles=tiles,
        codes=codes,
        lead=lead,
        doubts=["incident_doubt", "delay_missed", *_DOUBTS, "performance_doubt"],
        opening=[service.incident_costs, time_distance],
        trust=trust,
        sections={
            "Against the plan": _SERVICE,
            "Crowding": crowding,
            "Journeys": [
                riders.journey_time,
                riders.timelines,
                stations.transfer_times,
                stations.walk_times,
            ],
            # With no exits, every train fits, and which was taken is the model's own assumption.
            "Checking the inference": () if chained else _CHECKS,
        },
        period=_period(result),
    )


def _period(result: Result) -> str:
    return words.period(result.scan("journeys"), "tap_in")


def _made_from(result: Result) -> str:
    summary, figures = result.summary, result.summary["figures"]
    network, expand = summary["timetable"], summary["settings"].get("expand", 1)
    return (
        f"From {'entry' if 'entries_only' in figures else 'gate'} taps and the times of "
        f"{counted(network['trains'], 'train')}, on {counted(network['lines'], 'line')} with "
        f"{network['stations']:,} stations. Loads count the journeys given"
        + f", each as {expand:g} riders" * (expand != 1)
        + ", which are only a sample" * figures["sample"]
        + "."
    )


def _fullest_tile(result: Result) -> list[Tile]:
    label = f"{words.riders_word(result).lower()} on the fullest train"
    return words.tile_of(stream(result.scan("loads").top_k(1, by="load")), "load", label)


def _journey_tiles(result: Result) -> tuple[list[Tile], list[str]]:
    """With a sentence on the mean journey."""
    figures, lead = result.summary["figures"], []
    tiles = [
        Tile(f"{figures['journeys']:,}", "journeys"),
        Tile(f"{figures['assigned'] / figures['journeys']:.1%}", "of journeys assigned to trains"),
    ]
    for spent in riders.time_spent(words.assigned(result), pl.col("status")).iter_rows(named=True):
        total_min = sum(spent[part] for part in riders.PARTS)
        walking_min = total_min - spent["ride_s"] - spent["wait_s"]
        tiles += [
            Tile(f"{total_min:.0f} min", "mean journey, gate to gate"),
            *_fullest_tile(result),
        ]
        if (left := figures["left_behind_share"]) is not None:
            tiles.append(Tile(f"{left:.1%}", "of boardings came after being left behind"))
        lead.append(
            f"The mean journey is {spent['ride_s']:.1f} minutes on trains, {spent['wait_s']:.1f} "
            f"waiting for them and {walking_min:.1f} walking."
        )
    return tiles, lead


def _entry_tiles(result: Result, chained: dict[str, Any]) -> tuple[list[Tile], list[str]]:
    tiles = [
        Tile(f"{result.summary['figures']['journeys']:,}", "entries"),
        Tile(f"{1 - chained['unlinked_share']:.0%}", "placed by their card's other entries"),
        Tile(f"{chained['destination_probability'] or 0:.0%}", "of destinations should be right"),
    ]
    return [*tiles, *_fullest_tile(result)], []


def _comparison(result: Result, identify: bool) -> Page:
    dates = [date.fromisoformat(day) for day in result.summary.get("dates", [])]
    return Page(
        "Rail methods compared",
        "Each inferred the same journeys, whose true trains are known.",
        opening=[scores.method_comparison],
        trust=[scores.rail_scores, scores.calibration],
        sections={
            "The errors": [scores.pair_scores, scores.confusion, scores.qq_plots],
            "How the paper's method learns": [egress.egress_by_iteration],
        },
        period=f"{dates_words(*dates)}." if dates else "",
    )


def _pairing(result: Result, identify: bool) -> Page:
    taps = result.summary["tally"]["taps"]
    tiles = [
        Tile(f"{sum(taps.values()):,}", "taps"),
        Tile(f"{taps.get('paired', 0) // 2:,}", "journeys"),
    ]
    subtitle = "Each card's entries, joined to its exits."
    return Page(
        "Taps paired into journeys",
        subtitle,
        tiles=tiles,
        opening=[riders.entries],
        period=_period(result),
    )


def _simulation(result: Result, identify: bool) -> Page:
    subtitle = "Made-up riders whose true trains are known, on which to test the methods."
    period = words.period(result.scan("taps"), "tap_in")
    return Page("Simulated taps", subtitle, opening=[riders.entries], period=period)


PAGES: dict[type[Result], Callable[[Result, bool], Page]] = {
    Inference: _run,
    MethodComparison: _comparison,
    Pairing: _pairing,
    RailSimulation: _simulation,
    Replay: replay_page,
}
