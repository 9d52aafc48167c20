"""The page of each kind of road result."""

from collections.abc import Callable

import polars as pl

from viatrace.errors import option
from viatrace.io.results import (
    Explanation,
    Match,
    MatcherComparison,
    Model,
    ModelComparison,
    Prediction,
    Result,
    RoadRun,
    RoadSimulation,
    Score,
    TrainedMatcher,
)
from viatrace.io.results.privacy import FEW
from viatrace.report import privacy
from viatrace.report.account import chapter
from viatrace.report.draw.charts import HOUR_MIN, clock_text
from viatrace.report.draw.page import Chapter, Section, Tile
from viatrace.report.road import choice, maps, scores, traces, traffic, words
from viatrace.report.source import attempt

# An hour's mean speed is quoted only if it rests on this many trips.
TRIPS_TO_QUOTE = 20


def _run(result: Result, identify: bool) -> Chapter:
    """A match, with whichever of a model, its scores and its explanation it has."""
    summary, trips = result.summary, result.summary["trips"]
    matched = summary["tally"]["gps"]["matched"] / summary["rows"]
    tiles = [
        Tile(f"{trips['with_route']:,}", "trips with a route"),
        Tile(f"{trips['km']:,.0f} km", "driven"),
        Tile(f"{matched:.1%}", "of GPS fixes placed on a road"),
    ]
    lead = _traffic_findings(result, identify)
    if "score" in result.parts:
        tiles += _flow_tiles(result.parts["score"])
        lead += _flow_finding(result.parts["score"])
    if "explanation" in result.parts:
        lead += _choice_findings(result.parts["explanation"])
    else:
        tiles.append(Tile(f"{trips['broken']:,}", "trips with a break in the route"))
    modelled = "model" in result.parts
    return chapter(
        result,
        identify,
        "Fleet routes, speeds and route choice" if modelled else "Fleet routes and speeds",
        f"From {summary['rows']:,} GPS positions (fixes), on a map of "
        f"{summary['network']['links']:,} one-way stretches of road (links). Flows count this "
        "fleet's trips, not all traffic.",
        tiles=tiles,
        codes=["matched"],
        lead=lead,
        opening=[attempt(maps.network_map, result, identify=identify)],
        trust=[
            attempt(scores.road_scores, result),
            attempt(traffic.match_confidence, result),
            attempt(scores.flow_fit, result),
        ],
        sections=[
            Section(
                "Traffic",
                [
                    attempt(traffic.speed_by_hour, result, identify=identify),
                    attempt(traffic.busiest_streets, result, identify=identify),
                ],
            ),
            _preferences(result),
            Section(
                "The model",
                [attempt(maps.flow_maps, result, identify=identify), *_fit(result).figures],
            ),
            Section(
                "Checking the match",
                [
                    attempt(traces.trip_inspector, result, identify=identify),
                    attempt(traces.off_map_places, result, identify=identify),
                ],
            ),
        ],
    )


def _traffic_findings(result: Result, identify: bool) -> list[str]:
    sentences, links = [], result.scan("links").select("link_id").collect()
    if not identify and not privacy.is_shared(result, links).any():
        sentences.append(
            f"No link has {FEW} vehicles, so maps, streets and hours would show where somebody "
            f"goes, and are left out. A report made with {option('identify')} has them."
        )
    for name, km, _ in traffic.streets(result, identify).head(1).iter_rows():
        sentences.append(f"The fleet drove furthest on {name}: {km:,.0f} km.")
    hours = (
        traffic.hours(result, identify)
        .filter(pl.col("trips") >= TRIPS_TO_QUOTE)
        .sort("speed_kmh", "hour")
    )
    if len(hours) > 1:
        slow, fast = (
            f"from {clock_text(hour * HOUR_MIN)} ({kmh:.0f} km/h)"
            for hour, _, kmh in hours[[0, -1]].iter_rows()
        )
        sentences.append(f"Trips were slowest in the hour {slow}, and quickest in the hour {fast}.")
    return sentences


def _flow_tiles(score: Result) -> list[Tile]:
    fit = score.summary["scores"][score.summary["model"]]["flow_r2"]
    label = "fit of predicted flows on unseen trips (R²; 1 is perfect)"
    return [] if fit is None else [Tile(f"{fit:.2f}", label)]


def _flow_finding(score: Result) -> list[str]:
    found = score.summary["scores"]
    model, shortest = (found[name]["flow_r2"] for name in (score.summary["model"], "shortest"))
    if model is None or shortest is None:
        return []
    return [
        f"On {score.summary['routes']:,} trips that it never saw, the route choice model predicts "
        f"the flow on each link with an R² of {model:.2f}. Assuming that everyone takes the "
        f"shortest path gives {shortest:.2f}."
    ]


def _choice_findings(explanation: Result) -> list[str]:
    """The features that matter most, and the worth of the first that is known clearly."""
    ranked = explanation.scan("importance").sort("rank").collect()
    plain = words.feature_words().str.replace(r" \(.*\)$", "").str.to_lowercase()
    named = ranked.filter(~pl.col("feature").is_in(words.LIKINGS)).head(3).select(plain).to_series()
    sentences = (
        [f"What sways drivers' choice of route most: {', '.join(named)}."] if len(named) else []
    )
    if "trade_offs" in explanation.tables:
        worth = explanation.scan("trade_offs").filter(choice.IS_CLEAR)
        clear = ranked.join(worth.collect(), on="feature", maintain_order="left")
        sentences.extend(clear["sentence"].head(1))
    return sentences


def _preferences(result: Result) -> Section:
    figures = choice.shap_bars, choice.shap_beeswarm, choice.trade_offs, choice.attention
    return Section("How drivers choose", [attempt(figure, result) for figure in figures])


def _fit(result: Result) -> Section:
    return Section(
        "The model", [attempt(choice.coefficients, result), attempt(choice.training_curves, result)]
    )


def _model(result: Result, identify: bool) -> Chapter:
    summary = result.summary
    return chapter(
        result,
        identify,
        "A route choice model",
        f"The {summary['model']} model, fitted to the routes given.",
        tiles=[
            Tile(f"{summary['routes']:,}", "routes learned from"),
            Tile(str(sum(map(len, summary["features"].values()))), "features"),
        ],
        sections=[_fit(result)],
    )


def _score(result: Result, identify: bool) -> Chapter:
    exact = result.summary["scores"][result.summary["model"]]["exact"]
    return chapter(
        result,
        identify,
        "A route choice model, tested",
        f"The {result.summary['model']} model and the shortest path, against routes that "
        "were driven.",
        tiles=[
            Tile(f"{result.summary['routes']:,}", "test trips"),
            *_flow_tiles(result),
            Tile(f"{exact:.0%}", "of routes predicted exactly"),
        ],
        opening=[attempt(maps.flow_maps, result, identify=identify)],
        trust=[attempt(scores.road_scores, result), attempt(scores.flow_fit, result)],
    )


def _explanation(result: Result, identify: bool) -> Chapter:
    return chapter(
        result,
        identify,
        "How drivers choose their routes",
        f"What the {result.summary['model']} model has learned.",
        codes=(),
        lead=_choice_findings(result),
        opening=_preferences(result).figures,
        sections=[_fit(result)],
    )


def _prediction(result: Result, identify: bool) -> Chapter:
    summary, trips = result.summary, result.summary["trips"]
    assigned = trips.get("assigned", 0)
    tiles = [
        Tile(f"{assigned:,.0f}", "trips given a route"),
        Tile(f"{sum(trips.values()) - assigned:,.0f}", "trips without one"),
    ]
    if closed := summary["settings"].get("closed_links"):
        tiles.append(Tile(f"{closed:,}", "closed link" + "s" * (closed > 1)))
    return chapter(
        result,
        identify,
        "A scenario on the roads" if summary["scenario"] else "Predicted routes and flows",
        f"Where the {summary['settings']['model']} model sends the trips given.",
        tiles=tiles,
        opening=[
            attempt(maps.network_map, result, identify=identify),
            attempt(traffic.changed_streets, result, identify=identify),
        ],
    )


def _models_compared(result: Result, identify: bool) -> Chapter:
    return chapter(
        result,
        identify,
        "Route choice models compared",
        f"Each is scored on the same {result.summary['test_routes']:,} routes, which none "
        "learned from.",
        codes=(),
        lead=scores.leaders(result, identify),
        opening=[attempt(scores.model_comparison, result)],
        trust=[attempt(scores.road_scores, result)],
        sections=[
            Section(
                "Flows",
                [
                    attempt(maps.flow_maps, result, identify=identify),
                    attempt(scores.flow_fit, result),
                ],
            ),
            Section("Training", [attempt(choice.training_curves, result)]),
        ],
    )


def _matchers_compared(result: Result, identify: bool) -> Chapter:
    return chapter(
        result,
        identify,
        "Map matchers compared",
        f"Each matched the same {result.summary['rows']:,} fixes, whose true routes are known.",
        codes=(),
        lead=scores.leaders(result, identify),
        opening=[attempt(scores.matcher_comparison, result, identify=identify)],
        trust=[
            attempt(scores.road_scores, result, identify=identify),
            attempt(scores.matcher_errors, result, identify=identify),
        ],
    )


def _trained_matcher(result: Result, identify: bool) -> Chapter:
    tested = result.summary["test_ahd"].items()
    return chapter(
        result,
        identify,
        "A trained map matcher",
        "Learned from simulated trips on the network.",
        tiles=[
            Tile(f"{ahd:.1%}", f"of test fixes on their true link, by {name}")
            for name, ahd in tested
        ],
        trust=[attempt(choice.training_curves, result)],
    )


def _simulation(result: Result, identify: bool) -> Chapter:
    tiles = [Tile(f"{result.summary[name]:,}", name) for name in ("trips", "fixes")]
    subtitle = "Made-up trips whose true routes are known, on which to test matchers and models."
    return chapter(result, identify, "Simulated GPS", subtitle, tiles=tiles)


PAGES: dict[type[Result], Callable[[Result, bool], Chapter]] = {
    RoadRun: _run,
    Match: _run,
    Model: _model,
    Score: _score,
    Explanation: _explanation,
    Prediction: _prediction,
    ModelComparison: _models_compared,
    MatcherComparison: _matchers_compared,
    TrainedMatcher: _trained_matcher,
    RoadSimulation: _simulation,
}
