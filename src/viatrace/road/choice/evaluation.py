"""A model's predictions beside observed routes, their measures, and how sure those are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from viatrace.arrays import Floats, Ints
from viatrace.parallel import map_partitions
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.metrics import js_distance, r_squared, route_agreement, route_bins
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.routing.routes import Routes
from viatrace.settings import Settings

RESAMPLES = 1000
MOST_GROUPS = 500  # more vehicles or links than this are resampled in random groups
LEAST_VEHICLES = 20  # fewer give no reliable spread, so their trips are resampled one by one
LEAST_TRIPS = 10  # and fewer of those have no interval
RESAMPLES_AT_ONCE = 100


class Evaluation(NamedTuple):
    """A model's predictions for some observed routes. Arrays are per trip, except the flows."""

    likeliest: Routes
    ed: Floats
    bleu: Floats
    log_probability: Floats  # of the observed route
    predicted_bin: Ints
    observed_bin: Ints
    flow: Floats
    observed_flow: Floats
    weight: Floats
    cluster: Ints  # what is resampled: its vehicle, or itself

    def per_trip(self) -> dict[str, Floats]:
        """The measures that are means over trips."""
        # LP is a mean over all trips or nothing: leaving out the impossible ones would flatter.
        lp = np.where(np.isfinite(self.log_probability), -self.log_probability, np.nan)
        exact = 1.0 * (self.predicted_bin == self.observed_bin)
        return {"ed": self.ed, "bleu": self.bleu, "lp": lp, "exact": exact}

    def measures(self) -> dict[str, float]:
        each = self.per_trip()
        each |= {
            "arrived": 1.0 * (self.likeliest.sizes > 0),
            "coverage": 1.0 - np.isnan(each["lp"]),
        }
        found = {
            name: float(np.average(values, weights=self.weight)) for name, values in each.items()
        }
        found["jsd"] = float(js_distance(self.predicted_bin, self.observed_bin, self.weight))
        found["flow_r2"] = r_squared(self.flow, self.observed_flow)
        order = "ed", "bleu", "jsd", "lp", "flow_r2", "exact", "arrived", "coverage"
        return {name: found[name] for name in order}


def evaluate(choice: ChoiceModel, mdp: Mdp, observed: Routes, settings: Settings) -> Evaluation:
    """Predict the trips of the observed routes, and compare."""
    parts, weight = choice.cut(mdp, observed.trips), observed.weight
    partitions = [(number, observed.take(rows)) for number, rows in enumerate(parts)]
    job = choice, mdp, settings.seed
    found, logs, flows = zip(
        *map_partitions(_evaluate_partition, job, partitions, settings, "Testing"), strict=True
    )
    likeliest = Routes.scatter(found, parts, observed.hour).of(observed.trips)
    log_probability = np.empty(len(observed))
    log_probability[np.concatenate(parts)] = np.concatenate(logs)
    # A partition's flows are for weights with a mean of 1 within it.
    flow = np.sum([weight[rows].mean() * one for rows, one in zip(parts, flows, strict=True)], 0)
    return Evaluation(
        likeliest,
        *route_agreement(likeliest, observed),
        log_probability,
        *route_bins(likeliest, observed),
        flow,
        observed.link_counts(mdp.turns.links, weight),
        weight,
        observed.clusters(LEAST_VEHICLES),
    )


def _evaluate_partition(
    job: tuple[ChoiceModel, Mdp, int], partition: tuple[int, Routes]
) -> tuple[Routes, Floats, Floats]:
    (choice, mdp, seed), (number, routes) = job, partition
    return choice.test(mdp, routes, np.random.default_rng([seed, number]))


def intervals(runs: Mapping[str, Sequence[Evaluation]], versus: str, seed: int) -> pl.DataFrame:
    """Each model's measures, as means over its runs, with 95% bootstrap intervals; and their
    differences from those of the model `versus`, on the same resamples.

    Vehicles are resampled with all their trips, and for flow R², links.
    """
    rng, first = np.random.default_rng(seed), runs[versus][0]
    trips = _Resampling.of(first.cluster, rng)
    links = _Resampling.of(np.arange(len(first.flow)), rng)
    found = {}
    for name, repeats in runs.items():
        measured = [one.measures() for one in repeats]
        resampled = [_resampled(one, trips, links) for one in repeats]
        for measure in resampled[0]:
            values = np.array([one[measure] for one in measured])
            draws = np.mean([one[measure] for one in resampled], axis=0)
            # Resampling repeats routes, which biases JSD; so the spread is centred on the measure.
            draws += values.mean() - np.median(draws) if len(first.ed) >= LEAST_TRIPS else np.nan
            found[name, measure] = values, draws
    rows = []
    for (name, measure), (values, draws) in found.items():
        their_values, their_draws = found[versus, measure]
        sd = values.std(ddof=1) if len(values) > 1 else np.nan
        ends = (np.quantile(of, [0.025, 0.975]) for of in (draws, draws - their_draws))
        gap = values.mean() - their_values.mean()
        rows.append((name, measure, values.mean(), sd, *next(ends), versus, gap, *next(ends)))
    columns = "model measure value sd low high versus difference difference_low difference_high"
    return pl.DataFrame(rows, columns.split(), orient="row").fill_nan(None)


class _Resampling(NamedTuple):
    group: Ints  # of each trip or link
    counts: Floats  # (resamples, groups)

    @classmethod
    def of(cls, cluster: Ints, rng: np.random.Generator) -> "_Resampling":
        groups = min(int(cluster.max()) + 1, MOST_GROUPS)
        group = rng.permutation(int(cluster.max()) + 1)[cluster] % groups
        return cls(group, 1.0 * rng.multinomial(groups, np.full(groups, 1 / groups), RESAMPLES))

    def total(self, values: Floats) -> Floats:
        return np.einsum("rg,g->r", self.counts, np.bincount(self.group, values))


def _resampled(one: Evaluation, trips: _Resampling, links: _Resampling) -> dict[str, Floats]:
    count, truth = links.total(np.ones(len(one.flow))), one.observed_flow
    variation = links.total(truth**2) - links.total(truth) ** 2 / count
    members = csr_array((one.weight, (trips.group, np.arange(len(one.ed)))))
    with np.errstate(divide="ignore", invalid="ignore"):
        found = {
            name: trips.total(one.weight * values) / trips.total(one.weight)
            for name, values in one.per_trip().items()
        }
        unexplained = links.total((one.flow - truth) ** 2) / np.where(
            variation > 0, variation, np.nan
        )
        lots = np.split(trips.counts, RESAMPLES // RESAMPLES_AT_ONCE)
        jsd = [js_distance(one.predicted_bin, one.observed_bin, lot @ members) for lot in lots]
    return found | {"jsd": np.concatenate(jsd), "flow_r2": 1 - unexplained}
