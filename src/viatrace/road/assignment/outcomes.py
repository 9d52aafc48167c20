"""What becomes of each row of TRIPS on one network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.io.results import Finding
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.loading import load_trips
from viatrace.road.assignment.places import has_ends
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.choice.specification.link_size import MOST_ONCE, require_few_pairs
from viatrace.road.choice.specification.segments import segment_shares
from viatrace.road.choice.trip_times import predicted_times
from viatrace.road.routing.routes import Trips
from viatrace.road.routing.shortest import can_arrive

ASSIGNED, UNREACHABLE = "assigned", "unreachable"
INTRAZONAL, OUTSIDE_PERIOD = "intrazonal", "outside_period"  # which only `assign` gives
# Flows are differences of large sums. Under a millionth of a trip, they are rounding.
FLOW_DECIMALS = 6


class PlacedDemand(NamedTuple):
    """Some rows of TRIPS on a process that has only its open and lawful turns."""

    mdp: Mdp
    legs: Trips
    row: Ints  # (legs,) in the demand, in rising order
    on_map: Flags  # (legs,) whether its ends had links, before any closure
    notes: Sequence[Finding] = ()

    def take(self, legs: Ints) -> "PlacedDemand":
        return PlacedDemand(self.mdp, self.legs.take(legs), self.row[legs], self.on_map[legs])


class Outcome(NamedTuple):
    rows: pl.DataFrame  # one for each row that was placed
    flow: Floats  # (links,)
    selected_flow: Floats
    share: Floats  # (legs,) of its row's trips


def open_turns(mdp: Mdp, closed: Flags | None = None) -> Mdp:
    """Without the banned turns that matched routes may hold, or those of closed links."""
    return mdp.without(mdp.network.graph.shut_turns(closed))


def place_demand(demand: Demand, mdp: Mdp) -> PlacedDemand:
    mdp = open_turns(mdp)
    legs, row, notes = demand.in_segments(mdp, *demand.on(mdp))
    require_few_pairs(mdp, legs, MOST_ONCE)
    return PlacedDemand(mdp, legs, row, has_ends(legs), notes)


def find_outcome(
    choice: ChoiceModel,
    placed: PlacedDemand,
    demand: Demand,
    selected: Flags,
    *,
    with_routes: bool = True,
) -> Outcome:
    mdp, legs = placed.mdp, placed.legs
    members, row = np.unique(placed.row, return_inverse=True)
    faults = {
        demand.missing: ~placed.on_map,
        "origin_closed": legs.origin < 0,
        "destination_closed": legs.destination < 0,
    }
    failure = np.select(list(faults.values()), range(len(faults)), len(faults))
    share, first = _leg_shares(mdp, legs, row)
    routed = np.zeros(len(row), np.bool_)
    routed[first] = with_routes or mdp.times is not None  # which need them
    weight = demand.rows["trips"].to_numpy()[placed.row] * share
    assigned, likeliest, probability = load_trips(
        choice, mdp, legs, weight, demand.settings, selected=selected, routed=routed
    )
    arrives = assigned.arrives[first]

    def mean(per_leg: Floats) -> pl.Series:
        return pl.Series(row_means(row, share, per_leg), nan_to_null=True)

    routes = likeliest.take(first)
    times = predicted_times(mdp, routes, mean(assigned.time_s).to_numpy())
    if mdp.times is None:  # the map's speeds or stated ones, which have no measured error
        times = times.select("expected_time_s")
    ids, statuses = mdp.network.links["link_id"], pl.Series([*faults, UNREACHABLE, ASSIGNED])
    rows = demand.rows[members].with_columns(
        origin_link=_ids(ids, legs.origin[first]),
        destination_link=_ids(ids, legs.destination[first]),
        status=statuses.gather(np.where(arrives, -1, failure[first])),
        links=routes.lists(ids),
        probability=pl.Series(probability[first]).fill_nan(None),
        expected_length_m=mean(assigned.length_m),
        **times.to_dict(),
        selected=mean(assigned.selected).round(FLOW_DECIMALS),
    )
    flow, selected_flow = (f.round(FLOW_DECIMALS) for f in (assigned.flow, assigned.selected_flow))
    return Outcome(rows, flow, selected_flow, share)


def shares_of_rows(legs: Trips, row: Ints, able: Flags) -> Floats:
    """A row's trips go equally to its legs that can arrive, and by share to their segments."""
    weight = able * segment_shares(legs)
    return np.divide(weight, np.bincount(row, weight)[row], np.zeros(len(row)), where=able)


def row_means(row: Ints, share: Floats, per_leg: Floats, rows: int = 0) -> Floats:
    """The mean of each row's legs, by their shares; NaN if no leg has any."""
    means = totals(row, np.where(share > 0, share * per_leg, 0.0), rows)
    return np.where(totals(row, share, rows) > 0, means, np.nan)


def _leg_shares(mdp: Mdp, trips: Trips, row: Ints) -> tuple[Floats, Ints]:
    """Each leg's share of its row, and the first leg of each row that can arrive."""
    able = can_arrive(mdp.turns, trips)
    share = shares_of_rows(trips, row, able)
    return share, np.lexsort((~able, row))[np.flatnonzero(np.diff(row, prepend=-1))]


def _ids(link_ids: pl.Series, links: Ints) -> pl.Series:
    return link_ids.gather(pl.Series(links).replace(-1, None))
