"""A stochastic equilibrium under a model's preferences: the base, a scenario, and draws of both."""

from dataclasses import replace
from functools import partial

import numpy as np

from viatrace.arrays import Flags, Floats
from viatrace.io.results import Finding, Model, caveat, note
from viatrace.road.assignment.equilibrium.fixed_point import FixedPoint, Response, solve
from viatrace.road.assignment.equilibrium.model_case import ModelCase, ModelEquilibrium, PlacedLegs
from viatrace.road.assignment.equilibrium.pivot import BaseDelays, ScenarioDelays
from viatrace.road.assignment.equilibrium.preferences import Preferences, preferences
from viatrace.road.assignment.equilibrium.record import Solved, Study
from viatrace.road.assignment.equilibrium.supply import supply_of
from viatrace.road.assignment.outcomes import open_turns
from viatrace.road.assignment.places import has_ends
from viatrace.road.assignment.scenarios.ends import moved_ends
from viatrace.road.assignment.scenarios.pricing import LEARNED_TOLLS, columns_used, dislikes_tolls
from viatrace.road.choice.exact.factors import DivergenceError
from viatrace.road.choice.folder import working_model
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import ADDED_COSTS
from viatrace.road.choice.specification.link_size import MOST_REPEATED, require_few_pairs
from viatrace.road.choice.trip_times import unseen_hours
from viatrace.road.link_times.clock import time_of_day
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS, NO_HOUR

# Draws share about this many multiplications a loading: eight on a city of 140,000 links.
DRAW_WORK, DRAWS = 1.2e10, (8, 32)
# A draw's scenario pivots on its base, so most of that base's error cancels. The scenario itself
# must be solved well within the share of the flow that it moves.
BASE_DRAW_GAP, SHARE_OF_MOVED = 1e-2, 0.04
QUARTER_H = 0.25


class ModelAssigner:
    """`network` is the model's own, perhaps with more columns of supply."""

    def __init__(self, model: Model, network: Network, study: Study) -> None:
        fitted, seed = working_model(model), study.settings.seed
        self.network, self.study, self.city = network, study, fitted.city
        mdp = open_turns(self.city.mdp)
        legs, unplaced = _legs(mdp, study)
        require_few_pairs(mdp, legs.trips, MOST_REPEATED)
        self.prefs, self.notes = preferences(fitted, model.tables, mdp, legs.trips, seed)
        self.notes += unplaced + unseen_hours(mdp, legs.hours[0][legs.hours[1] > 0])
        self._known_toll = self._priced_tolls()
        nothing = np.zeros(len(network), np.bool_)
        self.base = ModelCase(study, mdp, network, nothing, legs, self._known_toll)
        self.scenario = self.base
        if self.base.known.observed.any():
            text = (
                "Links keep the model's observed times, unless they could not carry their flow in "
                "that time. The volume-delay curves give only the change from those times."
            )
            self.notes.append(note("observed_times", text))
        # Only the draws' spread is used. Where classes are dear, the average driver gives it.
        loadings = DRAW_WORK / max(self.base.loader.work, 1.0)
        dear = loadings < DRAWS[1] * len(self.prefs.price)
        self._drawing = self.prefs.averaged() if dear else self.prefs
        self.draws = 2 * int(np.clip(loadings, *DRAWS) / 2)
        self._deviates = self.prefs.deviates(self.draws, seed)
        self._usual: dict[ModelCase, tuple[ModelEquilibrium, Solved]] = {}
        self._drawn_bases: dict[int, ModelEquilibrium] = {}

    def solve(
        self, network: Network, closed: Flags, selected: Flags, draw: int | None = None
    ) -> Solved:
        """Different draws may be solved at once, after the base and the scenario themselves."""
        case = self.base
        if network is not self.network or closed.any():
            case = self._edited(network, closed)
        if draw is None and case in self._usual:
            reached, solved = self._usual[case]
        else:
            reached = self._base(draw) if case is self.base else self._scenario(case, draw)
            solved = case.solved(reached, draw)
            if draw is None:
                self._usual[case] = reached, solved
            elif case is self.base and self.scenario is not case:
                self._drawn_bases[draw] = reached
        return case.traced(solved, reached, selected, draw)

    def _priced_tolls(self) -> Floats:
        """The network's own tolls, unless they are to be priced by the value of time."""
        toll = supply_of(self.network).toll
        if not toll.any():
            return toll
        if "toll" in columns_used(self.city):
            text = "The network's own tolls weigh on every class as they did on the model's routes."
            self.notes.append(note("learned_tolls", text))
        elif np.isnan(self.study.value_of_time).any():
            text = "The network's tolls turn no driver away: give a value of time to price them."
            self.notes.append(caveat("unpriced_tolls", text))
        else:
            return 0 * toll
        return toll

    def _edited(self, network: Network, closed: Flags) -> ModelCase:
        last, base = self.scenario, self.base
        if last.network is not network or not np.array_equal(last.loader.closed, closed):
            mdp, toll = base.loader.mdp, _padded(self._known_toll, network)
            learned = dislikes_tolls(self.city) and np.isnan(self.study.value_of_time).any()
            if network is not self.network:
                mdp = open_turns(self.city.edited(network, learned_tolls=bool(learned)))
            if learned and not np.array_equal(toll, new_toll := supply_of(network).toll):
                toll = new_toll  # which the model then weighs by itself
                self.notes.append(LEARNED_TOLLS)
            turns = mdp.turns.without(mdp.turns.touching(closed))
            trips, moved_m = moved_ends(self.network, base.legs.trips, network, turns, closed)
            legs = base.legs._replace(trips=trips, moved_m=moved_m)
            self.scenario = ModelCase(self.study, mdp, network, closed, legs, toll)
        return self.scenario

    def _base(self, draw: int | None) -> ModelEquilibrium:
        case, gap = self.base, self.study.stopping.gap
        delays = BaseDelays(case.supply, case.known)
        if draw is None:
            prefs, point = self._solve(case, self.prefs, delays, gap, None, None, draw)
        else:
            usual = self._usual[case][0].point
            prefs = self._drawing.drawn(self._deviates[draw], case.loader.mdp)
            warm = max(gap, BASE_DRAW_GAP), usual.load, usual.response
            prefs, point = self._solve(case, prefs, delays, *warm, draw)
        return ModelEquilibrium(prefs, point, delays.time_s(point.loaded.flow))

    def _scenario(self, case: ModelCase, draw: int | None) -> ModelEquilibrium:
        usual_base = self._usual[self.base][0]
        prefs, base, base_s = usual_base if draw is None else self._drawn_bases.pop(draw)
        pad, supply = partial(_padded, network=case.network), self.base.supply
        curve_s = pad(supply.time_s(base.loaded.flow) - supply.empty_s)
        least_s = case.known.least_s - case.known.time_s
        delays = ScenarioDelays(case.supply, curve_s, pad(base.delay_s), least_s)
        start, gap = pad(base.loaded.flow), self.study.stopping.gap
        if draw is None:
            response = Response(*map(pad, base.response))
        else:
            usual = self._usual[case][0].point
            moved = usual.loaded.flow - pad(usual_base.point.loaded.flow)
            gap = max(gap, SHARE_OF_MOVED * np.abs(moved).sum() / max(start.sum(), 1e-300))
            start, response = start + moved, usual.response
        prefs, point = self._solve(case, prefs, delays, gap, start, response, draw)
        return ModelEquilibrium(
            prefs, point, delays._replace(base_s=pad(base_s)).time_s(point.loaded.flow)
        )

    def _solve(
        self,
        case: ModelCase,
        prefs: Preferences,
        delays: BaseDelays | ScenarioDelays,
        gap: float,
        start: Floats | None,
        response: Response | None,
        draw: int | None,
    ) -> tuple[Preferences, FixedPoint]:
        """Where an edit makes some loop pay, with the least cost on every link that ends that."""
        weight = case.vehicles(draw) * case.pce
        run = partial(solve, gap=gap, iterations=self.study.stopping.iterations)
        run = partial(run, toll_s=case.toll_s, start=start, response=response)
        for cost in ADDED_COSTS.tolist():
            suited = prefs.dearer(cost)
            try:
                point = run(case.loader_for(draw), suited, weight, delays)
            except DivergenceError:
                continue
            if cost and draw is None:
                text = (
                    "The scenario makes some loops so cheap that routes would circle for ever, so "
                    "every link in it was made dearer by {cost:.2f} units of utility."
                )
                self.notes.append(caveat("dearer_links", text, cost=cost))
            return suited, point
        raise DivergenceError


def _padded(values: Floats, network: Network) -> Floats:
    """With zeros for the links that a scenario adds, which come last."""
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, len(network) - values.shape[-1])])


def _legs(mdp: Mdp, study: Study) -> tuple[PlacedLegs, list[Finding]]:
    """A leg with no departure in the period's hours leaves in the middle of them."""
    trips, row = study.demand.on(mdp)
    study.demand.refuse_if_lost(trips)
    means = trips.hour, study.trips[row]
    if study.clock is not None:
        begin, span_h = study.clock[0], (study.clock[1] - study.clock[0]) % HOURS or HOURS
        quarters = max(round(span_h / QUARTER_H), 1)
        hours = (begin + (np.arange(quarters) + 0.5) * span_h / quarters) % HOURS
        timed = (trips.hour != NO_HOUR) & ((time_of_day(trips.hour) - begin) % HOURS < span_h)
        trips = replace(trips, hour=np.where(timed, trips.hour, hours[quarters // 2]))
        means = (trips.hour, means[1]) if timed.any() else (hours, np.ones(quarters))
    trips, row, notes = study.demand.in_segments(mdp, trips, row)
    return PlacedLegs(trips, row, has_ends(trips), means, np.zeros(len(row))), notes
