"""A whole day's network for a live estimate, with all that depends on it alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from viatrace.io.scratch import Scratch
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.fit import assumed
from viatrace.rail.inference.network.onward.stages import Stages, lay_stages
from viatrace.rail.inference.open_journeys import open_journeys
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.roster import Roster
from viatrace.rail.names import Matches
from viatrace.rail.operations.live.ledger import CallLedger
from viatrace.rail.operations.moment import Moment
from viatrace.rail.taps.blocks import Journeys, Taps
from viatrace.rail.taps.days import Days
from viatrace.rail.times import hour_of
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.placing import hops_of_lines
from viatrace.rail.timetable.routes import find_routes
from viatrace.rail.timetable.source import Trains

_TAPS = ["start", "end", "tap_in", "tap_out", "weight"]


@dataclass(eq=False)
class DayNetwork:
    learner: Learner
    """On the whole day's trains, with no journeys."""
    parameters: Parameters
    stages: Stages
    hops: pl.DataFrame
    numbers: dict[str, int]
    """Each station's, by any of its names."""
    ledger: CallLedger
    learned_s: float = -np.inf
    """When the walks were last brought up to date."""

    @classmethod
    def of(
        cls, moment: Moment, trains: Trains, span: pl.DataFrame, zone: str | None, expand: float
    ) -> Self:
        assert moment.history is not None
        settings, network = moment.settings, trains.lay_out(span, zone)
        stations = network.stations["station"]
        pairs, scratch = np.arange(len(stations) ** 2), Scratch("live", [], settings)
        steps_s = tuple(moment.history.estimated.get("tap_steps_s", (0, 0)))
        none = as_taps(pl.DataFrame(schema=dict.fromkeys(_TAPS, pl.Int32)), zone)
        journeys = Journeys([], 0, 0 * pairs, none, steps_s, Matches({}, {}, {}), kinds=[None])
        days = Days(
            scratch.path, "The taps", files=[], zone=zone, dated=True, weighted=False,
            days=span["day"].to_list(), exits=moment.history.gated,
        )  # fmt: skip
        problem = Problem(
            network, find_routes(network, pairs, settings), journeys, days,
            dated=True, inputs={}, recorded={}, cautions=(), scratch=scratch, settings=settings,
            trains=trains, spans=span, expand=expand,
        )  # fmt: skip
        learner = Learner.of(moment.informed(problem))
        parameters = assumed(learner)
        stages = lay_stages(problem.routes, parameters.share, len(stations))
        number = network.station_numbers
        numbers = {name: number[s] for name, s in trains.known.items() if s in number} | number
        return cls(learner, parameters, stages, hops_of_lines(network), numbers, CallLedger())

    def at(
        self, now_s: float, trains: Trains, timetable: Timetable, journeys: pl.DataFrame
    ) -> Learner:
        """With the trains and the journeys as they stand at a time."""
        usual, left = self.learner.problem, pl.col("tap_out").is_not_null()
        taps, entries = (as_taps(journeys.filter(which), timetable.zone) for which in (left, ~left))
        finished = replace(usual.journeys, count=len(taps.origin), sample=taps, until_s=now_s)
        problem = replace(
            usual,
            timetable=timetable,
            trains=trains,
            cautions=(*trains.cautions, *usual.cautions),
            journeys=replace(finished, blocks=[taps]),  # type: ignore[list-item]
            open=open_journeys([entries]),
        )
        roster = Roster.as_given(timetable)
        return replace(self.learner, problem=problem, timetable=timetable, roster=roster)


def as_taps(journeys: pl.DataFrame, zone: str | None) -> Taps:
    columns = journeys.select(
        pl.col(_TAPS[:2]).fill_null(-1),
        pl.col(_TAPS[2:]).cast(pl.Float64),
        hour=hour_of(pl.col("tap_in").cast(pl.Float64), zone),
        kind=pl.repeat(0, pl.len(), dtype=pl.Int8),
    )
    return Taps._make(column.to_numpy(writable=True) for column in columns)
