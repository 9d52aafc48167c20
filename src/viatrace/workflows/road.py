"""The whole road job: match, learn, test on held-out trips, explain, flows, report."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from viatrace import report
from viatrace.errors import InputError
from viatrace.io.results import Result, table
from viatrace.io.tables import Source
from viatrace.road.assignment.prediction import predict
from viatrace.road.choice import TooFewRoutesError, explain, learn, score
from viatrace.road.choice.inputs.observed import read_routes
from viatrace.road.choice.inputs.pois import read_pois
from viatrace.road.choice.learning import learn_and_test
from viatrace.road.choice.models import model_class
from viatrace.road.matching.match import Match, match
from viatrace.road.network import Network, read_network
from viatrace.road.network.contraflow import mended_like
from viatrace.road.times.traffic import read_traffic
from viatrace.settings import Options, Settings


class RoadRun(Match):
    """A match with `flows`, and the parts `model`, `score` and `explanation`, if it had enough
    routes to learn from."""

    flows = table()


def run_road(
    gps: Source,
    network: Network | Source,
    *,
    matcher: str | Path = "hmm",
    model: str = "mixed",
    pois: Source | None = None,
    traffic: Source | None = None,
    **options: Unpack[Options],
) -> RoadRun:
    """From GPS to routes, speeds, a tested and explained route choice model, and its flows.

    The model learns from the earlier trips, and is scored on the latest fifth.
    """
    settings = Settings(**options)
    # A fault in the model's inputs should stop the job before the matching, not lose it afterwards.
    model_class(model)
    network = read_network(network, **options)
    sources = {
        "pois": [] if pois is None else list(read_pois(pois, network, settings).files),
        "traffic": [] if traffic is None else list(read_traffic(traffic, network, settings).files),
    }
    matched = match(gps, network, matcher=matcher, **options)
    network = mended_like(network, matched.links)
    summary: dict[str, Any] = {**matched.summary, "kind": "road run"}
    summary["inputs"] = summary["inputs"] | sources
    summary["settings"] = summary["settings"] | {"model": model}

    usable = read_routes(matched, network, settings)
    try:
        train, test = learn_and_test(usable, settings.seed)
    except TooFewRoutesError as error:
        summary["choice_tally"] = usable.tally
        summary["findings"] = [*summary["findings"], f"There is no route choice model. {error}"]
        return RoadRun(summary, matched.tables, keep=matched.keep, page=report.html)

    summary["choice_tally"] = train.tally
    learned = learn(train, network, model=model, pois=pois, traffic=traffic, **options)
    parts: dict[str, Result] = {"model": learned, "score": score(learned, test, **options)}
    with suppress(InputError):  # an imitation model has no reward to explain
        parts["explanation"] = explain(learned, train, **options)
    observed = pl.Series("observed", usable.routes.link_counts(len(network)))
    flows = predict(learned, usable, **options).flows.insert_column(2, observed)
    summary["scores"] = parts["score"].summary["scores"]
    findings = [line for part in (matched, *parts.values()) for line in part.summary["findings"]]
    findings.append(f"Flows count the fleet's {len(usable):,} usable trips, not all traffic.")
    summary["findings"] = list(dict.fromkeys(findings))
    return RoadRun(summary, {**matched.tables, "flows": flows}, parts, matched.keep, report.html)
