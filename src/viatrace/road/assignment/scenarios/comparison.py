"""A base and a scenario at given speeds: the same trips and drivers, loaded on each."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.io.results import Finding, Model
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.outcomes import FLOW_DECIMALS, Outcome, find_outcome
from viatrace.road.assignment.scenarios.affected import Touched, differences, slopes, touch_chance
from viatrace.road.assignment.scenarios.appraisal import MEASURES, TripCosts, appraise, per_trip
from viatrace.road.assignment.scenarios.cases import Editor
from viatrace.road.assignment.scenarios.ends import MovedTrips
from viatrace.road.assignment.scenarios.pricing import tolls_of
from viatrace.road.assignment.scenarios.what_if import ComparedRows
from viatrace.road.choice.estimates import Estimates
from viatrace.road.choice.evaluation import LEAST_VEHICLES
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.choice.tables import repeats_vehicles
from viatrace.road.routing.routes import Trips

HOURS, KM, AFFECTED, _, REVENUE = range(len(MEASURES))
# A trip less likely than this to touch an edit adds nothing that shows to the doubt in a change.
LEAST_CHANCE = 1e-4
SLOPE_LEGS = 4000  # an interval needs few digits, so a sample of this many gives the slopes


class Comparison:
    """Flows before and after, and each row's fate."""

    def __init__(
        self, choice: ChoiceModel, parts: Sequence[ComparedRows], demand: Demand, selected: Flags
    ) -> None:
        self.choice, self.demand = choice, demand
        base, network = parts[0].base.mdp.network, parts[0].scenario.mdp.network
        self.base_flow, nothing = np.zeros(len(base)), np.zeros(len(base), np.bool_)
        self.flow, self.selected_flow = np.zeros((2, len(network)))
        self.closed = np.any([part.closed for part in parts], axis=0)
        self.affected, self.moved_m = np.zeros((2, len(demand.rows)))
        self.revenue, self.moved_trips = np.zeros(2), 0.0
        self.slopes: Floats = np.zeros((len(MEASURES), len(parts[0].base.mdp.features.columns)))
        """Of each measure's change, by each coefficient."""
        frames = []
        for part in parts:
            after = before = find_outcome(choice, part.scenario, demand, selected)
            if part.scenario is not part.base:
                routed = repeats_vehicles(demand.table.frame)
                before = find_outcome(choice, part.base, demand, nothing, with_routes=routed)
                self._trace(part, before, after)
            self.base_flow += before.flow
            self.flow += after.flow
            self.selected_flow += after.selected_flow
            self.revenue[0] += before.flow @ tolls_of(base)
            self.revenue[1] += after.flow @ tolls_of(part.scenario.mdp.network)
            frames.append((before.rows, after.rows))
        order = np.argsort(np.concatenate([np.unique(part.base.row) for part in parts]))
        self.base_rows, self.rows = (pl.concat(side)[order] for side in zip(*frames, strict=True))

    def routes(self) -> pl.DataFrame:
        base = self.base_rows
        return self.rows.with_columns(
            base_status=base["status"],
            detour_m=pl.col("expected_length_m") - base["expected_length_m"],
            detour_s=pl.col("expected_time_s") - base["expected_time_s"],
            affected=self.affected.round(FLOW_DECIMALS),
            moved_m=self.moved_m,
        )

    def appraisal(
        self, model: Model, editor: Editor, others: Sequence[str]
    ) -> tuple[pl.DataFrame, list[Finding]]:
        """With the doubt in the coefficients, and in trips that are a sample or calibrated."""
        demand, trips = self.demand, self.demand.rows["trips"].to_numpy()
        costs = (
            TripCosts(rows["expected_time_s"].to_numpy(), rows["expected_length_m"].to_numpy())
            for rows in (self.base_rows, self.rows)
        )
        each = per_trip(next(costs), next(costs), self.affected)
        # Revenue is known by link. For its doubt, the affected trips share its change.
        each[1, REVENUE] = self.affected * np.diff(self.revenue) / (self.affected @ trips or 1)
        sums: Floats = np.einsum("smr,r->sm", each, trips)
        sums[:, REVENUE] = self.revenue
        variance, doubts, draws = np.zeros(len(MEASURES)), [], []
        estimates = Estimates.of(model.tables, self.slopes.shape[1])
        if isinstance(self.choice, Logit) and estimates is not None:
            variance += [estimates.error(slope) ** 2 for slope in self.slopes]
            doubts.append("coefficients")
        if demand.draws is not None:
            draws = [each @ drawn for drawn in demand.draws]
            doubts += ["sample", "counts"]
        elif (vehicle := _sampled_vehicles(demand)) is not None:
            by_vehicle = [totals(vehicle, change * trips) for change in each[1] - each[0]]
            variance += np.var(by_vehicle, axis=1, ddof=1) * (vehicle.max() + 1)
            doubts.append("sample")
        moved = MovedTrips(float(self.moved_trips), float(trips @ self.moved_m))
        return appraise(
            sums, draws, doubts, editor, moved, variance=variance, others=others, for_each=True
        )

    def _trace(self, part: ComparedRows, before: Outcome, after: Outcome) -> None:
        """Add the part's affected trips, and its slopes."""
        base, scenario, settings = part.base, part.scenario, self.demand.settings
        hour, shares = base.legs.hour, np.stack([before.share, after.share])
        served = (shares > 0).all(axis=0)
        affected = np.where(shares.sum(axis=0) > 0, 1.0, 0.0)
        weights: Floats = shares * self.demand.rows["trips"].to_numpy()[base.row]
        periods = base.mdp.period(hour) * scenario.mdp.periods + scenario.mdp.period(hour)
        for period in np.unique(periods[served]):
            legs = np.flatnonzero(served & (periods == period))
            sides = differences(base.mdp, scenario.mdp, hour[legs[:1]])
            trips = base.legs.take(legs), scenario.legs.take(legs)
            chance = np.array(
                [touch_chance(self.choice, sides[k], trips[k], settings) for k in (0, 1)]
            )
            stays = part.moved_m[legs] == 0
            affected[legs] = np.where(stays, chance.max(axis=0), 1.0)
            size = (affected[legs] >= LEAST_CHANCE) * affected[legs] * weights[0, legs]
            some, stands_for = _sample(size, trips[0])
            for k, sign in enumerate((-1, 1)):
                # A trip's chance of being affected follows the side on which it is larger.
                weight, decides = weights[k, legs], stays & (chance.argmax(0) == k)
                both = np.array([weight, weight * decides])[:, some] * stands_for
                self._add_slopes(sides[k], trips[k].take(some), both, sign)
        share = np.where(totals(base.row, before.share)[base.row] > 0, *shares)
        self.affected += totals(base.row, share * affected, len(self.affected))
        self.moved_m += totals(base.row, after.share * part.moved_m, len(self.affected))
        self.moved_trips += weights[1] @ (part.moved_m > 0)

    def _add_slopes(self, side: Touched, trips: Trips, weights: Floats, sign: int) -> None:
        """`sign` is -1 for the base, and 1 for the scenario."""
        if len(trips) and isinstance(self.choice, Logit):
            toll = tolls_of(side.mdp.network)
            found = slopes(self.choice, side, trips, weights, toll, self.demand.settings)
            self.slopes[[HOURS, KM, REVENUE]] += sign * found[:3] / [[3600], [1000], [1]]
            self.slopes[AFFECTED] += found[3]


def _sample(size: Floats, trips: Trips) -> tuple[Ints, Floats]:
    """Legs picked evenly in proportion to their size, and how many each stands for."""
    legs = np.flatnonzero(size)
    if len(legs) <= SLOPE_LEGS:
        return legs, np.ones(len(legs))
    legs = legs[np.lexsort((size[legs], trips.origin[legs], trips.destination[legs]))]
    chance = np.minimum(SLOPE_LEGS * size[legs] / size.sum(), 1)
    picked = np.diff(np.floor(0.5 + np.cumsum(chance)), prepend=0) > 0
    return legs[picked], 1 / chance[picked]


def _sampled_vehicles(demand: Demand) -> Ints | None:
    """A number for each row's vehicle, if the trips are a fleet's. Its trips are alike."""
    frame = demand.table.frame
    if len(frame) < 2 or (demand.route_tally is None and "vehicle_id" not in frame):
        return None
    vehicles, vehicle = np.unique(demand.vehicle, return_inverse=True)
    return vehicle if len(vehicles) >= LEAST_VEHICLES else np.arange(len(frame))
