"""`score`: how well a model predicts routes that it has not seen, beside the shortest path."""

from typing import NamedTuple, Unpack

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.io.results import Result, table
from viatrace.io.tables import Source
from viatrace.parallel import map_partitions
from viatrace.road.choice.city import Account
from viatrace.road.choice.folder import ModelSource, load_model, model_files
from viatrace.road.choice.inputs.observed import (
    RouteSource,
    network_of,
    read_routes,
    require_routes,
)
from viatrace.road.choice.mdp import Mdp, cut_trips
from viatrace.road.choice.metrics import js_distance, r_squared, route_agreement, route_bins
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.choice.models.shortest import ShortestPath
from viatrace.road.choice.tables import link_table
from viatrace.road.network import Network
from viatrace.road.routing.routes import Routes
from viatrace.settings import Options, Settings

SHORTEST = "shortest"


class Score(Result):
    """`scores` has a row for the model and one for the shortest path."""

    scores = table()
    trips = table()
    flows = table()


class Evaluation(NamedTuple):
    """A model's predictions for some observed routes. Arrays are per trip, except `flow`."""

    likeliest: Routes
    ed: Floats
    bleu: Floats
    log_probability: Floats  # of the observed route
    predicted_bin: Ints
    observed_bin: Ints
    flow: Floats
    observed_flow: Floats

    def per_trip(self, weight: Floats | None = None) -> dict[str, float]:
        """The measures that are means over trips, which may be reweighted for a bootstrap."""
        weight = np.ones(len(self.ed)) if weight is None else weight
        possible = np.isfinite(self.log_probability)
        # LP is a mean over all trips or nothing: leaving out the impossible ones would flatter.
        lp = -np.average(self.log_probability, weights=weight) if possible.all() else np.nan
        return {
            "ed": float(np.average(self.ed, weights=weight)),
            "bleu": float(np.average(self.bleu, weights=weight)),
            "jsd": js_distance(self.predicted_bin, self.observed_bin, weight),
            "lp": float(lp),
        }

    def measures(self) -> dict[str, float]:
        return self.per_trip() | {
            "flow_r2": r_squared(self.flow, self.observed_flow),
            "exact": float(np.mean(self.predicted_bin == self.observed_bin)),
            "arrived": float(np.mean(self.likeliest.sizes > 0)),
            "coverage": float(np.mean(np.isfinite(self.log_probability))),
        }


def score(
    model: ModelSource,
    routes: RouteSource,
    *,
    network: Network | Source | None = None,
    traffic: Source | None = None,
    pois: Source | None = None,
    **options: Unpack[Options],
) -> Score:
    """Test a model on routes that it did not learn from, in its own city or on another network.

    Congestion is the model's own, or `traffic`: never the speeds of the routes being tested.
    """
    settings = Settings(**options)
    model = load_model(model)
    name, choice, city = model.fitted
    account = Account({"model": model_files(model)})
    other = None if network is None else network_of(routes, network, options)
    mdp = city.changed(other, traffic, pois, settings, account)
    observed = read_routes(routes, mdp.network, settings)
    require_routes(observed, 1, "test on")
    account.add_routes(observed)
    choice, notes = choice.suited_to(mdp)
    account.findings += notes

    ours = evaluate(choice, mdp, observed.routes, settings)
    shortest = evaluate(ShortestPath(), mdp, observed.routes, settings)
    measures = {name: ours.measures(), SHORTEST: shortest.measures()}
    scores = pl.DataFrame([{"model": key, **values} for key, values in measures.items()])
    trips = observed.trips.select(
        "trip_id",
        links=ours.likeliest.lists(observed.link_ids),
        ed=ours.ed,
        bleu=ours.bleu,
        lp=-ours.log_probability,
        shortest_ed=shortest.ed,
    )
    flows = {"observed": ours.observed_flow, "flow": ours.flow, "shortest_flow": shortest.flow}
    headlines = _headlines(name, measures[name], measures[SHORTEST], len(observed))
    summary = account.summary("road score", settings, {"model": name}, headlines)
    tables = {
        "scores": scores.fill_nan(None),
        "trips": trips,
        "flows": link_table(mdp.network, flows),
    }
    return Score(summary | {"model": name, "routes": len(observed), "scores": measures}, tables)


def evaluate(choice: ChoiceModel, mdp: Mdp, observed: Routes, settings: Settings) -> Evaluation:
    """Predict the trips of the observed routes, and compare."""
    parts = cut_trips(mdp, observed.trips)
    partitions = [(number, observed.take(rows)) for number, rows in enumerate(parts)]
    job = choice, mdp, settings.seed
    found, logs, flows = zip(
        *map_partitions(_evaluate_partition, job, partitions, settings, "Testing"), strict=True
    )
    likeliest = Routes.scatter(found, parts, observed.hour)
    log_probability = np.empty(len(observed))
    log_probability[np.concatenate(parts)] = np.concatenate(logs)
    return Evaluation(
        likeliest,
        *route_agreement(likeliest, observed),
        log_probability,
        *route_bins(likeliest, observed),
        np.sum(flows, axis=0),
        observed.link_counts(mdp.turns.links),
    )


def _evaluate_partition(
    job: tuple[ChoiceModel, Mdp, int], partition: tuple[int, Routes]
) -> tuple[Routes, Floats, Floats]:
    (choice, mdp, seed), (number, routes) = job, partition
    return choice.test(mdp, routes, np.random.default_rng([seed, number]))


def _headlines(name: str, ours: dict[str, float], base: dict[str, float], trips: int) -> list[str]:
    lp = f", LP {ours['lp']:.2f}" if np.isfinite(ours["lp"]) else ""
    sentences = [
        f"On {trips:,} test routes, the {name} model's likeliest route is the one driven for "
        f"{ours['exact']:.0%}, against {base['exact']:.0%} for the shortest path.",
        f"It scores ED {ours['ed']:.3f} (shortest path {base['ed']:.3f}; lower is better), BLEU "
        f"{ours['bleu']:.3f} ({base['bleu']:.3f}), JSD {ours['jsd']:.3f} ({base['jsd']:.3f}){lp} "
        f"and flow R² {ours['flow_r2']:.3f} ({base['flow_r2']:.3f}).",
    ]
    if ours["coverage"] < 1:
        sentences.append(
            f"Its choice sets hold {ours['coverage']:.0%} of the test routes. The rest have no "
            "probability, so there is no LP."
        )
    return sentences
