"""What an earlier result says about today, in today's numbering."""

from typing import NamedTuple

from viatrace.arrays import Floats, Ints


class UsualDay(NamedTuple):
    """A usual day's demand. Minutes count from midnight."""

    entries: Floats  # [station, minute]: journeys; NaN in minutes that no day covers
    pair: Ints  # these three are by pair and spell of entry
    minute: Floats  # the middle of the spell; NaN if any time of day
    journeys: Floats


class Known(NamedTuple):
    centre: Floats  # by walk: of a lognormal, in log seconds
    spread: Floats  # by walk
    coefficients: Floats  # of route choice
    journeys: Floats  # by route
    offset_s: Floats  # by line and direction: added to its trains' times
    gate_s: Floats  # by station: added to its taps
    let_go: Floats  # by reason: the chance of letting a train go; NaN if unknown
    usual_day: UsualDay
