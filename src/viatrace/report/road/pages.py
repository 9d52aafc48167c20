"""The page of each kind of road result."""

from collections.abc import Callable

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Result, kinds
from viatrace.io.results.privacy import FEW, shared_dates
from viatrace.io.results.wording import counted
from viatrace.report import privacy
from viatrace.report.chapter import ANY_CAVEAT, Page
from viatrace.report.draw.charts import HOUR_MIN, clock_text
from viatrace.report.draw.figure import number_text
from viatrace.report.draw.page import Tile
from viatrace.report.road import (
    choice,
    corridors,
    delays,
    faults,
    maps,
    scores,
    specification,
    studies,
    traces,
    traffic,
    words,
)

# An hour's mean speed is quoted only if it rests on this many trips.
TRIPS_TO_QUOTE = 20
# The reasons to doubt a study of times, gravest first.
_TIME_DOUBTS = "too_few_days", "no_comparison", "few_days", "pieced_together", ANY_CAVEAT
_PREFERENCES = choice.shap_bars, choice.shap_beeswarm, choice.trade_offs, choice.attention
_SPECIFIED = specification.value_of_time, specification.segments
_SPECIFIED_CODES = "segments", "value_of_time"
_FIT = choice.coefficients, choice.training_curves


def _run(result: Result, identify: bool) -> Page:
    """A match, with whichever of a model, its scores and its explanation it has."""
    summary, trips = result.summary, result.summary["trips"]
    say = words.of_mode(result)
    # Version 1 left a fix against a one-way unplaced, and had no count of such trips.
    placed = ["matched", *["wrong_way"] * ("wrong_way" in trips)]
    matched = sum(summary["tally"]["gps"].get(s, 0) for s in placed) / summary["rows"]
    tiles = [
        Tile(f"{trips['with_route']:,}", "trips with a route"),
        Tile(f"{trips['km']:,.{0 if trips['km'] >= 10 else 1}f} km", say.travelled),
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
    return Page(
        f"{say.title} routes" + (", speeds and route choice" if modelled else " and speeds"),
        f"From {summary['rows']:,} GPS positions (fixes), on a map of "
        f"{summary['network']['links']:,} one-way stretches of road (links). Flows count this "
        f"{say.fleet}'s trips, not all traffic.",
        period=words.period(shared_dates(result.scan("routes"), privacy.fewest_vehicles(identify))),
        tiles=tiles,
        codes=["matched", *_SPECIFIED_CODES],
        reword=words.in_plain_words,
        lead=lead,
        opening=[maps.network_map],
        trust=[scores.road_scores, scores.time_scores, traffic.match_confidence, scores.flow_fit],
        sections={
            "Trips and streets": [traffic.speed_by_hour, traffic.busiest_streets],
            f"How {say.travellers} choose": [*_PREFERENCES, *_SPECIFIED],
            "The model": [maps.flow_maps, scores.model_comparison, *_FIT],
            "Checking the match": [traces.trip_inspector, faults.off_map_places],
        },
    )


def _traffic_findings(result: Result, identify: bool) -> list[str]:
    sentences, links = [], result.scan("links").select("link_id").collect()
    say = words.of_mode(result)
    if not identify and not privacy.is_shared(result, links).any():
        sentences.append(
            f"No link has {FEW} {say.vehicles}, so maps, streets and hours would show where "
            f"somebody goes, and are left out. A report made with {option('identify')} has them."
        )
    for name, km, *_ in traffic.street_totals(result, identify).head(1).iter_rows():
        sentences.append(f"{say.went} furthest on {name}: {km:,.0f} km.")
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
    label = "fit of predicted flows on test trips (R², where 1 is perfect"
    label += _interval(score, "flow_r2", ".2f") + ")"
    return [] if fit is None else [Tile(f"{fit:.2f}", label)]


def _interval(score: Result, measure: str, spec: str) -> str:
    """Words to follow a score, if it has an interval."""
    if "intervals" not in score.tables:
        return ""
    own = score.scan("intervals").filter(model=score.summary["model"], measure=measure)
    ends = own.select("low", "high").drop_nulls().collect().rows()
    return "".join(f"; 95% interval {low:{spec}} to {high:{spec}}" for low, high in ends)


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
    if explanation.scan("importance").head(1).collect().is_empty():
        return []
    ranked = choice.important(explanation)
    plain = pl.col("name").str.replace(r" \(.*\)", "").str.to_lowercase()
    way = pl.when(pl.col("sign") < 0).then(pl.lit(" (avoided)")).otherwise(pl.lit(" (sought)"))
    named = ranked.filter(pl.col("sign") != 0).head(3).select(plain + way).to_series()
    who = words.of_mode(explanation).travellers
    sentences = [f"What sways {who}' choice of route most: {', '.join(named)}."] * bool(len(named))
    if "trade_offs" in explanation.tables:
        worth = explanation.scan("trade_offs").filter(choice.IS_CLEAR)
        clear = ranked.join(worth.collect(), on="feature", maintain_order="left")
        sentences.extend(clear["sentence"].head(1))
    return sentences


def _travel_times(result: Result, identify: bool) -> Page:
    summary, say = result.summary, words.of_mode(result)
    days = counted(summary["days"], "day")
    return Page(
        "Travel times",
        f"From the {say.fleet}'s {summary['trips']:,} trips on {days}.",
        period=words.period(summary.get("dates")),
        tiles=corridors.tiles(result, identify),
        doubts=_TIME_DOUBTS,
        opening=[
            corridors.before_and_after,
            corridors.corridor_times,
            corridors.corridor_reliability,
            delays.times_map,
        ],
        sections={
            "Where time is lost": [delays.bottlenecks, delays.junction_delays],
            "Between zones": [delays.zone_pairs],
        },
    )


def _model(result: Result, identify: bool) -> Page:
    summary = result.summary
    tiles = [
        Tile(f"{summary['routes']:,}", "routes learned from"),
        Tile(str(sum(map(len, summary["features"].values()))), "features"),
    ]
    if summary.get("log_likelihood") is not None:
        label = f"log-likelihood (AIC {summary['aic']:,.1f}, BIC {summary['bic']:,.1f})"
        tiles.append(Tile(number_text(summary["log_likelihood"], ",.1f"), label))
    return Page(
        "A route choice model",
        f"{words.model_words(summary['model'])}, fitted to the routes given.",
        period=words.period(summary.get("dates")),
        tiles=tiles,
        reword=words.in_plain_words,
        opening=[*_SPECIFIED, choice.coefficients],
        sections={"Training": [choice.training_curves]},
    )


def _score(result: Result, identify: bool) -> Page:
    exact = result.summary["scores"][result.summary["model"]]["exact"]
    return Page(
        "A route choice model, tested",
        f"The {result.summary['model']} model and the shortest path, against routes that "
        f"were {words.of_mode(result).travelled}.",
        tiles=[
            Tile(f"{result.summary['routes']:,}", "test trips"),
            *_flow_tiles(result),
            Tile(f"{exact:.0%}", f"of routes predicted exactly{_interval(result, 'exact', '.0%')}"),
        ],
        period=words.period(result.summary.get("dates")),
        reword=words.in_plain_words,
        doubts=[ANY_CAVEAT],
        opening=[scores.model_comparison, maps.flow_maps],
        trust=[scores.road_scores, scores.time_scores, scores.flow_fit],
    )


def _explanation(result: Result, identify: bool) -> Page:
    return Page(
        f"How {words.of_mode(result).travellers} choose their routes",
        f"What the {result.summary['model']} model has learned.",
        period=words.period(result.summary.get("dates")),
        codes=_SPECIFIED_CODES,
        reword=words.in_plain_words,
        lead=_choice_findings(result),
        opening=[*_PREFERENCES, specification.value_of_time],
        sections={"The model": _FIT},
    )


def _models_compared(result: Result, identify: bool) -> Page:
    return Page(
        "Route choice models compared",
        f"Each is scored on the same {result.summary['test_routes']:,} routes, which none "
        "learned from.",
        period=words.period(result.summary.get("dates")),
        codes=("ranking", "nested"),
        reword=words.in_plain_words,
        lead=scores.leaders(result, identify),
        opening=[scores.model_comparison, specification.nested_tests, specification.likelihoods],
        trust=[scores.road_scores],
        sections={"Flows": [maps.flow_maps, scores.flow_fit], "Training": [choice.training_curves]},
    )


def _matchers_compared(result: Result, identify: bool) -> Page:
    return Page(
        "Map matchers compared",
        f"Each matched the same {result.summary['rows']:,} fixes, whose true routes are known.",
        codes=(),
        lead=scores.leaders(result, identify),
        opening=[scores.matcher_comparison],
        trust=[scores.road_scores, scores.matcher_errors],
    )


def _trained_matcher(result: Result, identify: bool) -> Page:
    tested = result.summary["test_ahd"].items()
    return Page(
        "A trained map matcher",
        "Learned from simulated trips on the network.",
        tiles=[
            Tile(f"{ahd:.1%}", f"of test fixes on their true link, by {name}")
            for name, ahd in tested
        ],
        trust=[choice.training_curves],
    )


def _simulation(result: Result, identify: bool) -> Page:
    tiles = [Tile(f"{result.summary[name]:,}", name) for name in ("trips", "fixes")]
    subtitle = "Made-up trips whose true routes are known, on which to test matchers and models."
    return Page("Simulated GPS", subtitle, tiles=tiles)


PAGES: dict[type[Result], Callable[[Result, bool], Page]] = {
    kinds.RoadRun: _run,
    kinds.Match: _run,
    kinds.TravelTimes: _travel_times,
    kinds.Model: _model,
    kinds.Score: _score,
    kinds.Explanation: _explanation,
    kinds.Prediction: studies.prediction,
    kinds.TrafficAssignment: studies.assignment,
    kinds.Calibration: studies.calibration,
    kinds.ModelComparison: _models_compared,
    kinds.MatcherComparison: _matchers_compared,
    kinds.TrainedMatcher: _trained_matcher,
    kinds.RoadSimulation: _simulation,
}
