"""A recovered train's departures. Exits show only its arrivals, but entries may show these."""

import numpy as np

from viatrace.arrays import Floats
from viatrace.rail.inference.network.recovery import evidence
from viatrace.rail.inference.network.recovery.board import Board
from viatrace.rail.inference.network.recovery.trains import Train
from viatrace.rail.inference.roster import Roster

# A step in delay of this much is a wait at one place: at the platform, or after it.
WAIT_S = 60.0
# A train stood at a platform if more than this share of its riders from there entered after it
# would otherwise have left. Some always seem to, as they belong to the next train.
LATECOMERS = 0.3


def recorded(board: Board, train: Train) -> Roster:
    """A train's part of the roster."""
    roster, made = train.roster, train.stops.made
    arrival_s, departure_s = np.zeros((2, len(made)))
    if made.any():
        arrival_s[made], departure_s[made] = _stand(board, train)
    if not train.duty.listed and made.any():  # it is due when it ran
        late_s = np.interp(np.arange(len(made)), np.flatnonzero(made), arrival_s[made])
        level_s = np.median(late_s[made])
        roster = roster._replace(due_s=roster.due_s + level_s)
        arrival_s, departure_s = (arrival_s - level_s) * made, (departure_s - level_s) * made
    roster = roster._replace(
        made=made, arrival_s=arrival_s.round(), departure_s=departure_s.round()
    )
    return roster.take(roster.listed | made) if made.any() else roster


def _stand(board: Board, train: Train) -> tuple[Floats, Floats]:
    """The delays in arriving and in leaving, at the calls that a train made."""
    stops, made = train.stops, train.stops.made
    dwell_s = board.day.scene.given.dwell_s[train.roster.like]
    riders, late = evidence.boarders(board.exits, board.day.work, stops, stops.time_s + dwell_s)
    stood = (late - LATECOMERS * riders)[made]
    arrival_s, gain, dwell_s = train.delay_s[made], stops.gain[made], dwell_s[made]
    step_s = np.append(np.diff(arrival_s), 0)
    departure_s = arrival_s + np.maximum(step_s / 2, -dwell_s)
    since = 0
    for call in np.flatnonzero(step_s >= WAIT_S).tolist():
        # It may have stood further back, where too few left to show it.
        back = slice(since, call + 1)
        against = np.append(np.maximum(gain[since + 1 : call + 1], 0), 0)
        scores = np.cumsum((stood[back] - against)[::-1])[::-1]
        where = call - int(scores[::-1].argmax())
        if scores.max() > 0 or riders[made][call] < 1:
            departure_s[where : call + 1] = arrival_s[where + 1 : call + 1] = arrival_s[call + 1]
        else:
            departure_s[call] = arrival_s[call]
        since = call + 1
    return arrival_s, np.minimum(departure_s, np.append(arrival_s[1:], np.inf) + WAIT_S / 2)
