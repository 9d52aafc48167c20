"""Open journeys on the trains: the passes put together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from viatrace.arrays import Floats, Ints, run_of, starts_of, totals
from viatrace.rail.inference.assignment import FLOWS, no_itineraries
from viatrace.rail.inference.network.onward import backward
from viatrace.rail.inference.network.onward.forward import (
    Rolling,
    Sources,
    Totals,
    new_platforms,
    run_trains,
)
from viatrace.rail.inference.network.onward.likeliest import Guesses, find_likeliest
from viatrace.rail.inference.network.onward.stages import Stages
from viatrace.rail.inference.network.onward.steps import REACH, Outlook, new_joining
from viatrace.rail.inference.network.trellis import AGES, MetroModel
from viatrace.rail.inference.open_journeys import OpenJourneys
from viatrace.rail.inference.shrinkage import as_shares
from viatrace.rail.times import HOUR_S, hours_at, period_of
from viatrace.rail.timetable.arrays import Timetable

# Riders are followed for this long after the last one enters.
FOLLOWED_S = 4 * HOUR_S
# Who was left behind and who has not left yet depend on each other. Rounds stop when chances of
# refusal move by less than this on average.
MAX_ROUNDS, SETTLED = 4, 0.02


@dataclass(frozen=True, eq=False)
class Onward:
    """A model that riders are followed through, from one time to another."""

    model: MetroModel
    stages: Stages
    timetable: Timetable
    from_s: float
    until_s: float
    now_s: float
    """Nobody has left by then, except the `lost` share; minus infinity if nothing is known."""
    lost: float
    refused: Floats
    """By call: the chance of being left behind, where it does not follow from the `room`."""
    room: Floats
    """By call: for these riders; infinite if unknown."""

    @cached_property
    def outlook(self) -> Outlook:
        service, stages = self.model.service, self.stages
        track = run_of(service.track_start)
        tracks = len(service.track_start) - 1

        def first_after(time_s: float) -> Ints:
            return service.track_start[:-1] + np.bincount(
                track[service.leaving_s <= time_s], minlength=tracks
            )

        first = first_after(self.from_s)
        end = np.minimum(first_after(self.now_s) + REACH, service.track_start[1:])
        count = (end - first).clip(0) * (self.now_s >= self.from_s)
        offset = starts_of(np.diff(stages.lane_start) * np.tile(count, 2))
        sizes = np.diff(service.track_start)[stages.entrance_track]
        outlook = Outlook(
            float(self.now_s),
            float(self.lost),
            period_of(hours_at(service.leaving_s, self.timetable.zone)),
            (service.leaving_s // HOUR_S % 24).astype(np.int64),
            first,
            count,
            offset,
            np.ones(offset[-1], np.float32),
            starts_of(sizes)[:-1] - service.track_start[stages.entrance_track],
            np.repeat(self.refused[:, None], AGES, axis=1),
        )
        self._look_back(outlook)
        return outlook

    def losing(self, lost: float) -> "Onward":
        """The same with another share of lost exits, on which no worth depends."""
        other = replace(self, lost=lost)
        vars(other)["outlook"] = self.outlook._replace(lost=lost)
        return other

    @cached_property
    def _places(self) -> Ints:
        """The departures that matter, in order of time."""
        leaving_s = self.model.service.leaving_s
        places = np.flatnonzero((leaving_s > self.from_s) & (leaving_s <= self.until_s))
        return places[np.argsort(leaving_s[places], kind="stable")]

    def _look_back(self, outlook: Outlook) -> None:
        past = self._places[self.model.service.leaving_s[self._places] <= self.now_s]
        if len(past):
            places, track = past[::-1].copy(), self.timetable.track
            backward.look_back(self.model, self.stages, outlook, new_joining(), track, places)

    @property
    def _cells(self) -> int:
        """How many pairs of an entrance and a departure there are."""
        return int(np.diff(self.model.service.track_start)[self.stages.entrance_track].sum())

    def _gather(self, journeys: OpenJourneys, weight: Floats) -> Floats:
        entering, given = np.zeros((self._cells, 3)), (self.model, self.stages, self.outlook)
        backward.gather(*given, new_joining(), journeys, weight, entering)
        return entering

    def finished(self, entries: OpenJourneys, weight: Floats) -> Floats:
        """By pair: how many of its origin's riders would have left by now, had all gone there."""
        riders = np.zeros(len(self.stages.pair_start) - 1)
        backward.finished(self.stages, self.outlook, self._gather(entries, weight), riders)
        return riders

    def routed(self, journeys: OpenJourneys) -> tuple[OpenJourneys, Floats]:
        """With priors only on destinations that have a route; and the share of each journey's
        riders that follows the usual shares."""
        stations = len(self.stages.origin_start) - 1
        served = np.diff(self.stages.pair_start) > 0
        owner = run_of(journeys.prior_start)
        chance = journeys.chance * served[journeys.origin[owner] * stations + journeys.destination]
        weights = ((journeys.usual + 1e-12) * served).reshape(-1, stations, stations)
        usual = as_shares(weights).reshape(len(weights), -1)
        rest = (1 - totals(owner, chance, len(journeys.origin))).clip(0)
        return journeys._replace(chance=chance, usual=usual), rest

    def likelihoods(self, journeys: OpenJourneys) -> Floats:
        """By journey: the chance that its exit would not have been recorded yet."""
        journeys, rest = self.routed(journeys)
        worths, usual = np.zeros(self._cells), journeys.usual.take(self.stages.pair, axis=1)
        backward.entrance_worths(self.stages, self.outlook, usual, worths)
        given = self.model, self.stages, self.outlook, new_joining()
        return backward.likelihoods(*given, journeys, rest, worths)

    def carry(self, journeys: OpenJourneys, *, rationed: bool = True) -> Totals:
        """Expected riders. If room is `rationed`, that sets who is left behind from here on."""
        room = self.room if rationed else np.full(len(self.room), np.inf)
        refusal = self.outlook.refusal
        past = self.model.service.departure_s <= self.now_s
        for left in range(MAX_ROUNDS - 1, -1, -1):
            before, found = refusal[past], self._pass(journeys, room)
            full = (before + refusal[past]).any(axis=1)
            if (
                not (left and full.any() and self.lost < 1)
                or np.abs(refusal[past] - before)[full].mean() < SETTLED
            ):
                break
            self._look_back(self.outlook)
        return found

    def _pass(self, journeys: OpenJourneys, room: Floats) -> Totals:
        model, stages, timetable = self.model, self.stages, self.timetable
        weight = journeys.weight
        if (journeys.tap_in_s <= self.now_s).any():
            weight = weight / self.likelihoods(journeys)
        journeys, rest = self.routed(journeys)
        own = np.flatnonzero(np.diff(journeys.prior_start))
        sources = Sources(
            journeys,
            weight,
            own[np.argsort(journeys.tap_in_s[own], kind="stable")],
            self._gather(journeys, weight * rest),
            journeys.usual.take(stages.pair, axis=1),
        )
        start, first_s = timetable.run_start, journeys.tap_in_s.min(initial=np.inf)
        trains = Rolling(
            self._places[model.service.leaving_s[self._places] > first_s],
            timetable.track,
            timetable.run,
            room,
            np.zeros(len(start) - 1),
            start[:-1].copy(),
        )
        found = Totals(
            np.zeros((len(room), len(FLOWS))),
            np.zeros(len(room)),
            np.zeros(len(self.outlook.first)),
            np.zeros(len(model.share)),
        )
        given = model, stages, self.outlook, new_joining()
        run_trains(*given, sources, trains, new_platforms(model, stages), found)
        return found

    def likeliest(self, journeys: OpenJourneys) -> Guesses:
        count = len(journeys.origin)
        guesses = Guesses(np.full(count, -1), np.zeros(count), no_itineraries(count))
        given = self.model, self.stages, self.outlook, (new_joining(), new_joining())
        find_likeliest(*given, *self.routed(journeys), guesses)
        return guesses
