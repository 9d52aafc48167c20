"""Every open journey's chances of each destination, by EM over the cards' chains."""

from dataclasses import replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from viatrace.arrays import Floats, starts_of
from viatrace.progress import track
from viatrace.rail.inference.chaining.gravity import gravity_for, with_own_factors
from viatrace.rail.inference.chaining.links import CLOSING, NONE, ONWARD, CardChains, link_entries
from viatrace.rail.inference.chaining.places import StationPlaces, places_of
from viatrace.rail.inference.chaining.posterior import (
    REPEATED,
    ChainModel,
    DestinationBeliefs,
    believe,
    no_beliefs,
)
from viatrace.rail.inference.chaining.trust import ENOUGH_LINKS, Trust, learn_trust
from viatrace.rail.inference.problem import MIN_FINISHED, Problem
from viatrace.rail.times import PERIOD_HOURS
from viatrace.rail.timetable.calls import following

# The usual shares are fitted so many times. Where cards repeat their journeys, habits are learned
# for so many passes after each.
ROUNDS, HABIT_PASSES = 5, 3
# [period of a journey, period of entries]: riders go to where they enter at the day's other end.
OTHER_END = 0.05 + np.array([[0, 0, 0.3, 1, 1]] * 2 + [[1] * 5] + [[1, 1, 0.3, 0, 0]] * 2)
# A station has exit gates if its exits are this share of its entries. An entry with no exit is then
# this much less likely to end there.
GATED_SHARE, PAST_THE_GATES = 0.5, 0.05
# A smaller chance is left to the usual shares.
LEAST_CHANCE = 0.002
# In a timetable, this share of trains take just as long over a hop as the one before.
ALIKE_IN_A_PLAN = 0.8
# Trains are taken to stray from one by this deviation, where too few exits show by how much.
PLAN_STRAY_S = 60.0


def chain_entries(problem: Problem) -> Problem:
    """Where most riders have no exit, give each its own chances, and its origin's usual shares."""
    if problem.days.exits or problem.open is None or not len(problem.open.origin):
        return problem
    places = places_of(problem.timetable, problem.routes)
    chains = link_entries(problem, places.cost_s, len(PERIOD_HOURS))
    with threadpool_limits(1, "blas"):
        usual, trust, beliefs = _learn(places, chains)
    chance = beliefs.chance[chains.link]
    kept = chance >= LEAST_CHANCE
    journeys = problem.open._replace(
        prior_start=starts_of(kept.sum(axis=1)),
        destination=beliefs.destination[chains.link][kept].astype(np.int64),
        chance=chance[kept].astype(float) * (1 - 1e-6),  # whatever the rounding, under 1 in all
        usual=usual.reshape(len(usual), -1),
    )
    kind, placed = chains.links.kind[chains.link], kept.any(axis=1)
    same, near, far = trust.shares[ONWARD].tolist()
    figures = {
        "onward_share": float(np.mean(kind == ONWARD)),
        "closing_share": float(np.mean(kind == CLOSING)),
        "habit_share": float(np.mean((kind == NONE) & placed)),
        "unlinked_share": float(np.mean((kind == NONE) & ~placed)),
        "returning": same,
        "nearby": near,
        "elsewhere": far,
        "habit": float(trust.habit) if beliefs.tallies[REPEATED] >= ENOUGH_LINKS else None,
        "source": trust.source,
        "stray_s": PLAN_STRAY_S * (problem.journeys.count < MIN_FINISHED and _planned(problem)),
    }
    return replace(problem, open=journeys, chained=figures)


def _planned(problem: Problem) -> bool:
    """Whether the train times are a timetable. In a log, trains take their own times over a hop."""
    if not problem.trains.logged:
        return True
    hops = problem.timetable.timed_calls("station").select(
        "station", onward=following("station"), run_s=following("arrival") - pl.col("departure")
    )
    run_s = pl.col("run_s").round()
    alike = (run_s == run_s.shift()).over("station", "onward").mean()
    return (hops.drop_nulls().select(alike).item() or 0) >= ALIKE_IN_A_PLAN


def _learn(places: StationPlaces, chains: CardChains) -> tuple[Floats, Trust, DestinationBeliefs]:
    links, count = chains.links, len(places.cost_s)
    gated = chains.exits >= GATED_SHARE * chains.entries.sum(axis=0).clip(1)
    allowed = np.isfinite(places.cost_s) * np.where(gated, PAST_THE_GATES, 1)
    models = [gravity_for(places, allowed, sizes + 1) for sizes in OTHER_END @ chains.entries]
    values = [model.expected for model in models]
    usual = np.stack([model.shares(model.expected) for model in models])
    support = np.full(usual.shape, np.inf)
    strays = 1.0 + np.bincount(links.anchor[links.kind == ONWARD], minlength=count)
    strays /= strays.sum()
    near, trust, beliefs = places.nearby.tocsc(), Trust(), no_beliefs(links, usual.shape)
    for done in track(range(ROUNDS + 1), "Chaining each card's entries"):
        for _ in range(HABIT_PASSES):
            if done:
                trust = learn_trust(trust, chains, beliefs.tallies, usual, places.nearby, strays)
            own = usual, support, trust.shares, float(trust.habit), strays
            believe(ChainModel(*own, near.indptr, near.indices, near.data), links, beliefs)
            if not done or done == ROUNDS or beliefs.tallies[REPEATED] < ENOUGH_LINKS:
                break
        counts = beliefs.counts + beliefs.unplaced[:, :, None] * usual
        for period in np.flatnonzero(counts.any(axis=(1, 2)) & (done < ROUNDS)):
            values[period] = models[period].fit(counts[period], values[period])
            smooth = models[period].shares(values[period])
            usual[period], support[period] = with_own_factors(smooth, counts[period])
    return usual, trust, beliefs
