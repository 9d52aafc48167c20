"""Learning from the fleet: the costs of roads follow how its trips really use them.

Links and turns that many trips use are made cheaper. Then, for a few rounds, the cheapest route is
found between places on the matched routes. Where the fixes show that another was taken, its links
are made cheaper and the others dearer. Densely sampled trips thereby help the sparse ones.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, ranges, totals
from viatrace.progress import track
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.hmm.anchors import ANCHOR, LONGEST_STEP_S, Anchors
from viatrace.road.matching.hmm.candidates import CANDIDATE, Candidates
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.hmm.viterbi import decode

# Learning pays with this many trips, of which this share is sparse.
LEAST_TRIPS = 1000
LEAST_SPARSE_SHARE = 0.1
MOST_LEGS = 2_000_000  # more would add time, and little else

# The powers of a link's trips in the cost of its metres, and of a turn's share in its likelihood.
LINK_POWER, TURN_POWER, FEW_TRIPS = 0.07, 0.5, 3.0
# Share of the discount on popular links that is taken back from all, to keep the costs' scale.
LEVELLING = 0.7

# Each round's step is a share of the last, so that the costs settle.
ROUNDS, STEP, DECAY, PRIOR_TRIPS = 6, 0.4, 0.9, 6.0
SPAN_M = 2500.0  # between the places
DETOUR = 1.5  # a route this many times as long as the cheapest was on some errand
SURE = 0.95  # the confidence of a link whose fixes count as evidence
UNREACHABLE = 150.0  # cost


class _RouteLinks(NamedTuple):
    """The links of routes, in order."""

    route: Ints
    link: Ints

    def keys(self) -> Ints:
        return self.route << 32 | self.link


def worth_learning(survey: Survey) -> bool:
    return survey.trips >= LEAST_TRIPS and survey.sparse_share >= LEAST_SPARSE_SHARE


def learn_roads(roads: Roads, link_ids: pl.Series, traversals: pl.LazyFrame, seed: int) -> Roads:
    """The roads with costs that follow these `traversals`."""
    table = (
        traversals.head(MOST_LEGS)
        .select(
            "inferred",
            route=pl.struct("trip_id", "piece").rle_id().cast(pl.Int64),
            link=pl.col("link_id").cast(pl.Enum(link_ids)).to_physical().cast(pl.Int64),
            sure=~pl.col("inferred") & (pl.col("confidence") >= SURE),
        )
        .collect()
    )
    if table.is_empty():
        return roads
    legs = _RouteLinks(table["route"].to_numpy(), table["link"].to_numpy())
    seen, sure = np.flatnonzero(~table["inferred"].to_numpy()), table["sure"].to_numpy()
    roads, rng = _with_popularity(roads, legs), np.random.default_rng(seed)
    trips = np.bincount(legs.link, minlength=len(roads.links))
    along_m = np.cumsum(roads.graph.length_m[legs.link])
    for done in track(range(ROUNDS), "Learning habits"):
        first, last = _spans(legs, seen, along_m, rng)
        excess = _excess_use(roads, legs, sure, first, last)
        guessed = np.maximum(trips - excess, 0)
        share = (guessed + PRIOR_TRIPS) / (trips + PRIOR_TRIPS)
        roads.links["rate"] *= share ** (STEP * DECAY**done)
    return roads


def _with_popularity(roads: Roads, legs: _RouteLinks) -> Roads:
    links, turns, source = roads.links.copy(), roads.turns.copy(), roads.graph.turns.source
    trips = np.bincount(legs.link, minlength=len(links))
    discount = LINK_POWER * np.log1p(trips / FEW_TRIPS)
    links["rate"] *= np.exp(LEVELLING * np.average(discount, weights=trips) - discount)
    onto = np.flatnonzero(np.diff(legs.route) == 0) + 1
    made = roads.graph.turns.find(legs.link[onto - 1], legs.link[onto])
    made, most = np.bincount(made, minlength=len(turns)), np.zeros(len(links), np.int64)
    np.maximum.at(most, source, made)
    turns["cost"] += TURN_POWER * np.log((most[source] + FEW_TRIPS) / (made + FEW_TRIPS))
    return roads._replace(links=links, turns=turns)


def _spans(
    legs: _RouteLinks, seen: Ints, along_m: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Cut the routes at random, at legs that have fixes. Return each span's first and last leg."""
    route = legs.route[seen]
    slot = np.floor(along_m[seen] / SPAN_M + rng.random(legs.route[-1] + 1)[route])
    edge = np.diff(route, prepend=-1, append=-1) != 0
    cut = seen[(np.diff(slot, prepend=-1) != 0) | edge[:-1] | edge[1:]]
    first, last = cut[:-1], cut[1:]
    whole = (legs.route[first] == legs.route[last]) & (legs.link[first] != legs.link[last])
    whole &= last > first + 1
    return first[whole], last[whole]


def _excess_use(roads: Roads, legs: _RouteLinks, sure: Flags, first: Ints, last: Ints) -> Floats:
    """How much more each link is driven than guessed, where the fixes contradict the guess."""
    spans, sizes, length_m = len(first), last - first + 1, roads.graph.length_m
    leg = ranges(first, sizes)
    driven = _RouteLinks(np.repeat(np.arange(spans), sizes), legs.link[leg])
    guess = _cheapest(roads, legs.link[first], legs.link[last])
    guessed = np.sort(np.append(guess.keys(), 2**62))
    shown = driven.keys()[sure[leg]]
    telling = np.zeros(spans, np.bool_)
    telling[shown[guessed[np.searchsorted(guessed, shown)] != shown] >> 32] = True
    driven_m, guess_m = (totals(one.route, length_m[one.link], spans) for one in (driven, guess))
    telling &= driven_m < DETOUR * guess_m

    # A guess that most trips bear out was not wrong, and the others had whims of their own.
    avoided = np.flatnonzero(telling[guess.route])
    taken = driven.keys()[telling[driven.route]]
    avoided = avoided[~np.isin(guess.keys()[avoided], taken)]
    span, link = guess.route[avoided], guess.link[avoided]
    refuted = np.zeros(spans, np.int64)
    np.maximum.at(refuted, span, np.bincount(link)[link])
    borne_out = totals(span, totals(legs.link, sure * 1.0, len(length_m))[link], spans)
    weight = (refuted / (refuted + borne_out).clip(1)) ** 2
    more, fewer = (totals(one.link, weight[one.route], len(length_m)) for one in (driven, guess))
    return more - fewer


def _cheapest(roads: Roads, source: Ints, target: Ints) -> _RouteLinks:
    """The search's own route between each pair of links, as a trip of two exact fixes."""
    link = np.column_stack([source, target]).ravel()
    anchors, exact = np.zeros(len(link), ANCHOR), np.zeros(len(link), CANDIDATE)
    anchors["x"], anchors["y"] = roads.links["end_x"][link], roads.links["end_y"][link]
    anchors["time_s"][1::2], anchors["step_s"] = 1e6, LONGEST_STEP_S  # there is time for any route
    anchors["peak_ms"] = anchors["reach_m"] = np.inf
    anchors["white_m2"], anchors["skip"] = 1, UNREACHABLE
    exact["link"], exact["offset_m"] = link, roads.links["length_m"][link]
    costs = roads.costs._replace(beam=0.01, dense_beam=0.0, wide_beam=0.0, surge=0.0)
    pairs, each = np.arange(0, len(link) + 1, 2), np.arange(len(link) + 1)
    found = decode(roads, Anchors(pairs, anchors), Candidates(each, exact), costs).legs
    return _RouteLinks(found["trip"].astype(np.int64), found["link"].astype(np.int64))
