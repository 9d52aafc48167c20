"""The page of each kind of rail result."""

from collections.abc import Callable

import polars as pl

from viatrace.io.results import Inference, MethodComparison, Pairing, RailSimulation, Result
from viatrace.report.account import chapter
from viatrace.report.draw.page import Chapter, Section, Tile
from viatrace.report.rail import fit, riders, scores, stations, trains, words
from viatrace.report.source import attempt, stream


def _run(result: Result, identify: bool) -> Chapter:
    summary, figures = result.summary, result.summary["figures"]
    lead = []
    tiles = [
        Tile(f"{figures['journeys']:,}", "journeys"),
        Tile(f"{figures['assigned'] / figures['journeys']:.1%}", "assigned to trains"),
    ]
    for spent in riders.time_spent(words.assigned(result), pl.col("status")).iter_rows(named=True):
        total_min = sum(spent[part] for part in riders.PARTS)
        walking_min = total_min - spent["ride_s"] - spent["wait_s"]
        fullest = stream(result.scan("loads").select(pl.max("load"))).item()
        tiles += [
            Tile(f"{total_min:.0f} min", "mean journey, gate to gate"),
            Tile(
                f"{fullest:,.0f}",
                "riders on the fullest train" + ", of those in the sample" * figures["sample"],
            ),
            Tile(
                f"{figures['left_behind_share']:.1%}", "of boardings came after being left behind"
            ),
        ]
        lead.append(
            f"The mean journey is {spent['ride_s']:.1f} minutes on trains, {spent['wait_s']:.1f} "
            f"waiting for them and {walking_min:.1f} walking."
        )
    network = summary["timetable"]
    return chapter(
        result,
        identify,
        "Metro journeys and train loads",
        f"From gate taps and the times of {network['trains']:,} trains, on {network['lines']:,} "
        f"line{'s' * (network['lines'] != 1)} with {network['stations']:,} stations. "
        "Loads count the journeys given.",
        tiles=tiles,
        lead=lead,
        opening=[attempt(trains.time_distance, result, identify=identify)],
        trust=[attempt(fit.itinerary_confidence, result), attempt(riders.entries, result)],
        sections=[
            Section(
                "Crowding",
                [
                    attempt(trains.load_profile, result),
                    attempt(trains.fullest_trains, result, identify=identify),
                    attempt(stations.left_behind, result),
                ],
            ),
            Section(
                "Journeys",
                [
                    attempt(riders.journey_time, result),
                    attempt(riders.timelines, result, identify=identify),
                    attempt(stations.walk_times, result),
                ],
            ),
            Section(
                "Checking the inference",
                [
                    attempt(figure, result)
                    for figure in (
                        riders.feasible_trains,
                        riders.train_choices,
                        fit.convergence,
                        fit.egress_density,
                    )
                ],
            ),
        ],
    )


def _comparison(result: Result, identify: bool) -> Chapter:
    return chapter(
        result,
        identify,
        "Rail methods compared",
        "Each inferred the same journeys, whose true trains are known.",
        opening=[attempt(scores.method_comparison, result)],
        trust=[attempt(scores.rail_scores, result), attempt(scores.calibration, result)],
        sections=[
            Section(
                "The errors", [attempt(scores.confusion, result), attempt(scores.qq_plots, result)]
            )
        ],
    )


def _pairing(result: Result, identify: bool) -> Chapter:
    taps = result.summary["tally"]["taps"]
    tiles = [
        Tile(f"{sum(taps.values()):,}", "taps"),
        Tile(f"{taps.get('paired', 0) // 2:,}", "journeys"),
    ]
    subtitle = "Each card's entries, joined to its exits."
    opening = [attempt(riders.entries, result)]
    return chapter(
        result, identify, "Taps paired into journeys", subtitle, tiles=tiles, opening=opening
    )


def _simulation(result: Result, identify: bool) -> Chapter:
    subtitle = "Made-up riders whose true trains are known, on which to test the methods."
    return chapter(
        result, identify, "Simulated taps", subtitle, opening=[attempt(riders.entries, result)]
    )


PAGES: dict[type[Result], Callable[[Result, bool], Chapter]] = {
    Inference: _run,
    MethodComparison: _comparison,
    Pairing: _pairing,
    RailSimulation: _simulation,
}
