"""Trains that end early without warning, laid out for the likelihood."""

import numpy as np

from viatrace.rail.inference.network.trellis import ShortTurns
from viatrace.rail.inference.roster import Roster
from viatrace.rail.timetable.arrays import Service, Timetable, rare_ends


def short_turns(timetable: Timetable, roster: Roster) -> ShortTurns:
    """The trains, as they ran, that tip their riders out without warning.

    So they do where one was found to end early; and in a log, where few trains end.
    """
    service, start = timetable.service, timetable.run_start
    ends = start[1:] - 1
    last = np.flatnonzero(roster.made)[ends]
    after = np.minimum(last + 1, len(roster.run) - 1)
    turns = (after > last) & (roster.run[after] == roster.run[last])
    turns |= rare_ends(timetable)[1][ends] & timetable.logged
    end = np.where(turns, ends, -1)[timetable.run].astype(np.int32)
    own = end[service.leaving] >= 0
    turning = service._replace(
        track_start=np.append(0, np.cumsum(own))[service.track_start],
        leaving=service.leaving[own],
        leaving_s=service.leaving_s[own],
    )
    return ShortTurns(turning, end, timetable.track)


def retimed_turns(turns: ShortTurns, service: Service) -> ShortTurns:
    """The same trains, at the times that they have in a service."""
    start, leaving = turns.service.track_start, turns.service.leaving
    leaving_s = service.departure_s[leaving]
    turning = service._replace(track_start=start, leaving=leaving, leaving_s=leaving_s)
    return turns._replace(service=turning)
