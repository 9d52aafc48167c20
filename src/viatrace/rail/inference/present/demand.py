"""Today's demand: a usual day's, corrected by as much as today's taps can show."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.rail.inference.known import UsualDay
from viatrace.rail.inference.shrinkage import as_shares, likeliest_shape
from viatrace.rail.times import DAY_MINUTES

# Counts stray from what is expected by a gamma factor. These of its shapes are tried.
SHAPES = 2.0 ** np.arange(-1, 11)
# Rounds of fitting factors on destinations and on length, and the prior on the latter's
# coefficient, as a precision for each half hour.
ROUNDS, LENGTH_PRECISION = 6, 4.0
# A history's journeys count as of this time of day if they entered within so many minutes.
NEAR_MINUTES = 75
# Today's entries count for so many minutes back. A station's share is corrected over all of them,
# and then over the last few, where a surge shows.
PAST_MINUTES, SURGE_MINUTES = 120, 15
# A history is smoothed over so many minutes: the network's entries, and each station's share.
NETWORK_MINUTES, STATION_MINUTES = 5.0, 30.0
# The level of entries forgets at this rate, and its trend dies away at the next.
MEMORY_MINUTES, TREND_MINUTES = 12.0, 30.0
# The trend's deviation, in log entries a minute: against a history, and with none.
TREND_SD, BLIND_TREND_SD = 0.005, 0.02
# Riders come in bursts, so no minute says more of the level than so many independent ones would.
MAX_MINUTE_JOURNEYS = 400.0
# Forecasts of the next so many minutes are tried on today so far, this many times. Their relative
# error is shrunk to a usual one, with a history or without, as if that had been seen twice.
TRIAL_MINUTES, TRIALS, USUAL_ERROR, BLIND_ERROR = 15, 4, 0.04, 0.12


def credible(count: Floats, expected: Floats) -> Floats:
    """Each count's factor on what was expected, shrunk to 1 as far as all of them allow."""
    some = expected > 1e-9
    shape = likeliest_shape(count[some], expected[some], SHAPES[::-1])
    return np.where(some, (count + shape) / (expected + shape), 1.0)


def adapted(shares: Floats, count: Floats, exposure: Floats, length: Floats) -> Floats:
    """[origin, destination] shares, moved towards a `count` of journeys.

    `exposure` is how many of the origin's riders would have been counted, had all gone there. It
    is low for far destinations while riders are travelling, and so undoes the bias to short ones.
    `length` is in half hours.
    """
    if not count.any():
        return shares
    fitted, slope = shares, 0.0
    pull: Floats = np.ones(len(shares))
    for _ in range(ROUNDS):
        expected = fitted * exposure
        excess = length - (fitted * length).sum(axis=1, keepdims=True)
        gradient = ((count - expected) * excess).sum() - LENGTH_PRECISION * slope
        slope += np.clip(gradient / ((expected * excess**2).sum() + LENGTH_PRECISION), -1, 1)
        sloped = shares * np.exp(slope * length)
        expected = (as_shares(sloped * pull) * exposure).sum(axis=0) / pull
        pull = credible(count.sum(axis=0), expected)
        fitted = as_shares(sloped * pull)
    return as_shares(fitted * credible(count, fitted * exposure))


def usual_shares(history: UsualDay | None, minute: float, length: Floats) -> Floats:
    """[origin, destination] at about a minute of the day. `length` is NaN where no route goes."""
    shares, length = as_shares(np.isfinite(length) * 1.0), np.nan_to_num(length)
    if history is None:
        return shares
    apart = np.abs((history.minute - minute + DAY_MINUTES / 2) % DAY_MINUTES - DAY_MINUTES / 2)
    near = apart <= NEAR_MINUTES
    for which in ~near, near:
        count = totals(history.pair[which], history.journeys[which], shares.size)
        count = count.reshape(shares.shape) * (shares > 0)
        shares = adapted(shares, count, count.sum(axis=1, keepdims=True), length)
    return shares


class Coming(NamedTuple):
    journeys: Floats  # [station, minute from now]
    error: float  # the relative error of their sum over `TRIAL_MINUTES`
    guided: bool  # whether a history covers these minutes


def coming_entries(
    entered: Floats, history: UsualDay | None, minute: int, ahead: int, known_from: int = 0
) -> Coming:
    """Forecast entries from those of [station, minute] until now, the day's `minute`.

    Nothing is known of the minutes before `known_from`.
    """
    past = entered.shape[1]
    profile = _profile(history, minute - past, past, ahead, entered.sum(axis=0) > 0)
    guided = profile is not None
    if profile is None:
        profile = np.full((len(entered), past + ahead), 1 / len(entered))
    counts, usual = entered.sum(axis=0), profile.sum(axis=0)
    trend_sd, start = TREND_SD if guided else BLIND_TREND_SD, known_from
    errors = [USUAL_ERROR if guided else BLIND_ERROR] * 2
    for end in range(past - TRIAL_MINUTES, known_from + TRIAL_MINUTES, -TRIAL_MINUTES)[:TRIALS]:
        told = _network(counts[start:end], usual[start : end + TRIAL_MINUTES], trend_sd).sum()
        came = counts[end : end + TRIAL_MINUTES].sum()
        errors.append(np.sqrt(max((came - told) ** 2 - came, 0)) / max(came, told, 1))
    rate = _network(counts[start:], usual[start:], trend_sd) * (guided or counts.any())

    shares = profile / usual
    for recent in slice(max(past - PAST_MINUTES, 0), past), slice(past - SURGE_MINUTES, past):
        factor = credible(entered[:, recent].sum(axis=1), shares[:, recent] @ counts[recent])
        shares = as_shares(shares.T * factor).T
    return Coming(shares[:, past:] * rate, float(np.sqrt(np.mean(np.square(errors)))), guided)


def _profile(
    history: UsualDay | None, first: int, past: int, ahead: int, tapped: Flags
) -> Floats | None:
    """[station, minute from `first`]: smooth usual entries, if the history has these minutes.

    Before its first tap nobody enters, unless today's minutes are `tapped` well before it.
    """
    if history is None:
        return None
    minutes: Ints = np.arange(first, first + past + ahead) % DAY_MINUTES
    covered = np.isfinite(history.entries[0])
    opens = int(np.argmax(covered[minutes]))
    closed = not tapped[: max(opens - SURGE_MINUTES, 0)].any()
    if not covered[minutes[opens if closed else past - SURGE_MINUTES :]].all():
        return None

    def smooth(values: Floats, sd: float) -> Floats:
        both = (gaussian_filter1d(v, sd, mode="wrap") for v in (values, covered * 1.0))
        return (next(both) / next(both).clip(1e-9))[..., minutes]

    entries = np.nan_to_num(history.entries)
    network = smooth(entries.sum(axis=0), NETWORK_MINUTES)
    if closed and not tapped[:opens].any():
        network[:opens] = 0
    stations = smooth(entries, STATION_MINUTES) + 0.5 / STATION_MINUTES**2
    return as_shares(stations.T).T * (network + 1e-3 * network.max() + 1e-9)


def _network(counts: Floats, usual: Floats, trend_sd: float) -> Floats:
    """The minutes of `usual` beyond the counts: a Poisson fit of today's level and its trend."""
    past = len(counts)
    minutes = np.arange(len(usual)) - past + 0.5
    weight = np.exp(minutes[:past] / MEMORY_MINUTES)
    typical = weight @ counts / max(weight.sum(), 1e-9)
    weight /= max(typical / MAX_MINUTE_JOURNEYS, 1)
    level = np.log((weight @ counts + 1) / (weight @ usual[:past] + 1))
    design, fit = np.stack([np.ones(past), minutes[:past]]), np.array([level, 0.0])
    prior = np.diag([1.0, trend_sd**-2])
    for _ in range(ROUNDS):
        mean = usual[:past] * np.exp(fit @ design)
        gradient = design @ (weight * (counts - mean)) - prior @ (fit - [level, 0])
        fit += np.linalg.solve(design * (weight * mean) @ design.T + prior, gradient)
    onward = -TREND_MINUTES * np.expm1(-minutes[past:] / TREND_MINUTES)
    return usual[past:] * np.exp(fit[0] + fit[1] * onward)
