"""Clock errors, found before anything is learned: a wrong one fits every rider to a wrong train."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.parallel import map_partitions
from viatrace.rail.inference.network import walks
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.expectation import Explainer
from viatrace.rail.inference.network.mixups import find_zone, in_service
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.times import DAY_S

# Scans assume that every walk is about this long, give or take a factor of two.
SCAN_WALK_S, SCAN_SPREAD = 90.0, 0.6
SCAN_JOURNEYS, TRIAL_JOURNEYS, TRIAL_ITERATIONS = 2_000, 6_000, 6
# A short trial also favours whatever converges soonest, so an offset must win a longer one too.
LONGER_ITERATIONS = 14
OFFSET_STEP_S, CLIMBING_STEPS = 20.0, 3
OFFSETS_S = np.arange(-600, 601, OFFSET_STEP_S)
# Trials allow for timing noise too, or trains that stray would seem to be early.
TRIAL_NOISES_S = (0.0, 25.0, 50.0)
# The scan's best few peaks are tried, as a headway's error can look much like none.
# A peak is no rival if its log-likelihood is this far below the best's, for each journey.
PEAKS, RIVAL_GAP = 3, 0.3
# Trials use the routes with at least this share of the riders of their pair's likeliest.
LIKELY_ROUTE = 0.2
# With fewer journeys, or pairs of stations, a clock cannot be told from the walks.
MIN_JOURNEYS, MIN_PAIRS = 50, 4
GATE_SHIFTS_S = np.arange(-280.0, 281, 35)
GATE_TAPS, MIN_GATE_TAPS, MIN_LINE_STATIONS = 40, 20, 3
# Each direction of each line is scanned over these, if it has so many direct journeys.
WAY_OFFSETS_S, MIN_WAY_JOURNEYS = np.arange(-160.0, 161, OFFSET_STEP_S), 40
# A station's scan is flattened by this, so that a broad top gives its middle.
TEMPER = 3.0
# Less than this cannot be told from a station whose way in and way out differ.
MIN_CORRECTION_S = 45.0
# A correction must raise the log-likelihood by this much for each journey (more for a line's or
# a station's, of which many are tried), and in all.
MIN_GAIN, MIN_LOCAL_GAIN, MIN_TOTAL_GAIN = 0.04, 0.1, 15.0
# Walks can take up most of a station's error, so this is enough if its entries and its exits each
# show that error alone.
MIN_GAIN_SHOWN_TWICE = 0.02


def set_clocks(learner: Learner, start: Parameters, *, offset: bool = True) -> Parameters:
    """The starting parameters, with the clocks' corrections and the timing noise that is left.

    The trains' common `offset` may be left as it is.
    """
    sample = learner.problem.witnesses
    day = _busiest_day(sample).thinned(TRIAL_JOURNEYS)
    pairs = len(set(zip(day.origin.tolist(), day.destination.tolist(), strict=True)))
    if learner.problem.coarse or len(day.origin) < MIN_JOURNEYS or pairs < MIN_PAIRS:
        return start
    rough = learner.rough()
    pair, best = learner.problem.routes.pair, np.zeros(len(learner.problem.journeys.pairs))
    np.maximum.at(best, pair, start.share)
    likely = start.share >= LIKELY_ROUTE * best[pair]
    found = start._replace(walks=walks.start_walks(rough.pooling), share=start.share * likely)
    found = _find_offset(rough, found, day) if offset else _with_best_noise(rough, found, day)
    found = found._replace(offset_s=found.offset_s + _find_ways(rough, found, sample))
    slow_s, twice = _apparent_errors(rough, found, sample)
    if (line_s := _find_lines(rough, found, sample, slow_s)).any():
        found = found._replace(offset_s=found.offset_s + line_s.repeat(2))
        slow_s, twice = _apparent_errors(rough, found, sample)
    found = found._replace(gate_s=_find_gates(rough, found, sample, slow_s, twice))
    if line_s.any() or (found.gate_s.any() and found.delays.noise_s):
        found = _with_best_noise(rough, found, day)
    return found._replace(walks=start.walks, share=start.share)


def _busiest_day(taps: Taps) -> Taps:
    ends = np.searchsorted(taps.tap_in_s, taps.tap_in_s + DAY_S)
    first = np.argmax(ends - np.arange(len(ends)))
    return taps.take(slice(first, ends[first]))


def _scanner(learner: Learner, start: Parameters) -> Explainer:
    usual = walks.start_walks(learner.pooling, SCAN_WALK_S, SCAN_SPREAD)
    return learner.explainer(start._replace(walks=usual))


def _scan(
    learner: Learner, scanner: Explainer, taps: Taps, shifts_s: list[tuple[float, float]]
) -> Floats:
    """[shift, journey]: log-likelihoods, with entries and exits moved by each pair of shifts."""
    shifted = (taps.shifted(*by_s) for by_s in shifts_s)
    return np.stack(list(map_partitions(Explainer.score, scanner, shifted, learner.settings)))


def _suited(
    learner: Learner, parameters: Parameters, taps: Taps, iterations: int = TRIAL_ITERATIONS
) -> Parameters:
    """With walks that have had time to suit the clocks."""
    for _ in range(iterations):
        parameters = learner.step(parameters, taps.pieces(), only_walks=True)[0]
    return parameters


def _scores(learner: Learner, parameters: Parameters, taps: Taps) -> Floats:
    explainer = learner.explainer(parameters)
    parts = map_partitions(Explainer.score, explainer, taps.pieces(), learner.settings)
    return np.concatenate(list(parts))


def _trial(learner: Learner, parameters: Parameters, taps: Taps) -> Floats:
    """Each journey's log-likelihood, once the walks suit the clocks."""
    return _scores(learner, _suited(learner, parameters, taps), taps)


def _noisy(parameters: Parameters, noise_s: float) -> Parameters:
    return parameters._replace(delays=parameters.delays._replace(noise_s=noise_s))


def _clear_gain(taps: Taps) -> float:
    return max(MIN_GAIN * len(taps.origin), MIN_TOTAL_GAIN)


def _best_noise(fit: Callable[[float], float], taps: Taps) -> float:
    """The least noise beyond which more is not clearly better."""
    for noise_s, more_s in pairwise(TRIAL_NOISES_S):
        if fit(more_s) < fit(noise_s) + _clear_gain(taps):
            return noise_s
    return TRIAL_NOISES_S[-1]


def _with_best_noise(learner: Learner, start: Parameters, taps: Taps) -> Parameters:
    fit = cache(lambda noise_s: _trial(learner, _noisy(start, noise_s), taps).sum())
    return _noisy(start, _best_noise(fit, taps))


def _find_offset(learner: Learner, start: Parameters, taps: Taps) -> Parameters:
    """With the trains' common offset, and the noise that suits it."""
    scanner = _scanner(learner, start)
    zone_s = find_zone(learner, scanner, taps.thinned(SCAN_JOURNEYS))
    inside = np.flatnonzero(in_service(scanner, taps, zone_s))
    taps = taps.take(inside) if len(inside) >= MIN_JOURNEYS else taps
    few = taps.thinned(SCAN_JOURNEYS)
    scan = _scan(learner, scanner, few, [(-s, -s) for s in zone_s + OFFSETS_S]).sum(axis=1)
    padded = np.pad(scan, 1, constant_values=-np.inf)
    peaks = np.flatnonzero((scan >= padded[:-2]) & (scan > padded[2:]))
    peaks = peaks[np.argsort(-scan[peaks], kind="stable")[:PEAKS]]
    peaks = peaks[scan[peaks] > scan.max() - RIVAL_GAP * len(few.origin)]
    rivals = [float(s) for s in OFFSETS_S[peaks] if abs(s) > OFFSET_STEP_S]

    def moved(offset_s: float, noise_s: float) -> Parameters:
        return _noisy(start._replace(offset_s=start.offset_s + zone_s + offset_s), noise_s)

    @cache
    def suited(guess: tuple[float, float]) -> Parameters:
        return _suited(learner, moved(*guess), taps)

    @cache
    def fit(guess: tuple[float, float], longer: int = 0) -> float:
        return _scores(learner, _suited(learner, suited(guess), taps, longer), taps).sum()

    def with_noise(offset_s: float) -> tuple[float, float]:
        return offset_s, _best_noise(lambda noise_s: fit((offset_s, noise_s)), taps)

    best = none = with_noise(0.0)
    # Of equally good offsets, the smallest is likeliest.
    for guess in map(with_noise, sorted(rivals, key=abs)):
        best = guess if fit(guess) > fit(best) + _clear_gain(taps) else best
    if best == none:
        return moved(*none)
    for _ in range(CLIMBING_STEPS):
        best = max(((best[0] + k * OFFSET_STEP_S, best[1]) for k in (0, -1, 1)), key=fit)
    gain = fit(best, LONGER_ITERATIONS) - fit(none, LONGER_ITERATIONS)
    return moved(*(best if gain > _clear_gain(taps) else none))


def _find_ways(learner: Learner, start: Parameters, taps: Taps) -> Floats:
    """By way: its own offset, where that differs from the other direction's.

    Another day's timetable is often this one's, shifted. The walks would take up such a shift, and
    riders would be on the trains before or after their own.
    """
    routes, count = learner.problem.routes, len(start.offset_s)
    pair = taps.pair(len(start.gate_s))
    route = routes.chains.pair_start[pair]
    own = np.flatnonzero(routes.chains.pair_start[pair + 1] > route)
    own = own[routes.legs[route[own]] == 1]
    own = own[:: -(-len(own) // TRIAL_JOURNEYS) or 1]
    ride = routes.chains.ride[routes.chains.leg_start[route[own]]]
    way, taps = learner.problem.timetable.way[routes.rides.example[ride]], taps.take(own)
    riders = np.bincount(way, minlength=count)
    if riders.max() < MIN_WAY_JOURNEYS:
        return np.zeros(count)
    scan = _scan(learner, _scanner(learner, start), taps, [(-s, -s) for s in WAY_OFFSETS_S])
    best_s = WAY_OFFSETS_S[np.argmax([totals(way, each, count) for each in scan], axis=0)]
    apart = np.abs(np.diff(best_s.reshape(-1, 2))) >= MIN_CORRECTION_S
    suspect = (
        apart & (riders.reshape(-1, 2).min(axis=1, keepdims=True) >= MIN_WAY_JOURNEYS)
    ).repeat(2)
    if not suspect.any():
        return np.zeros(count)
    moved = start._replace(offset_s=start.offset_s + best_s * suspect)
    gains = totals(
        way // 2, _trial(learner, moved, taps) - _trial(learner, start, taps), count // 2
    )
    needed = np.maximum(MIN_LOCAL_GAIN * riders.reshape(-1, 2).sum(axis=1), MIN_TOTAL_GAIN)
    return best_s * suspect * (gains > needed).repeat(2)


def _apparent_errors(learner: Learner, start: Parameters, taps: Taps) -> tuple[Floats, Flags]:
    """By station: how slow its clock looks, or NaN; and whether entries and exits each show that.

    A slow clock makes both entries and exits look early. A long walk moves them opposite ways.
    """
    scanner = _scanner(learner, start)
    entries, exits = (_best_shifts(learner, scanner, taps, entry=e) for e in (True, False))
    both = ~np.isnan(entries + exits)
    if both.any():
        entries, exits = entries - np.median(entries[both]), exits - np.median(exits[both])
    lesser_s = np.minimum(np.abs(entries), np.abs(exits)) * np.sign(entries * exits)
    slow_s = np.where(lesser_s < -OFFSET_STEP_S, 0, (entries + exits) / 2)
    return slow_s, lesser_s >= MIN_CORRECTION_S


def _find_lines(learner: Learner, start: Parameters, taps: Taps, slow_s: Floats) -> Floats:
    """Where most of a line's own stations look wrong alike, its train times are."""
    own = learner.problem.timetable.platforms.select(
        "station_number", pl.col("line").rank("dense") - 1
    )
    own = own.unique().filter(pl.col("station_number").is_unique())
    line = np.full(len(slow_s), -1)
    line[own["station_number"]] = own["line"]
    known = [slow_s[(line == k) & ~np.isnan(slow_s)] for k in range(len(start.offset_s) // 2)]
    guess_s = np.array([-np.median(s) if len(s) >= MIN_LINE_STATIONS else np.nan for s in known])

    def moved(by_s: Floats) -> Parameters:
        return start._replace(offset_s=start.offset_s + by_s.repeat(2))

    return _confirm(learner, moved, guess_s, line, taps)


def _find_gates(
    learner: Learner, start: Parameters, taps: Taps, slow_s: Floats, twice: Flags
) -> Floats:
    own, least_gain = np.arange(len(slow_s)), np.where(twice, MIN_GAIN_SHOWN_TWICE, MIN_LOCAL_GAIN)
    return _confirm(learner, lambda s: start._replace(gate_s=s), slow_s, own, taps, least_gain)


def _confirm(
    learner: Learner,
    corrected: Callable[[Floats], Parameters],
    guess_s: Floats,
    clock: Ints,
    taps: Taps,
    least_gain: Floats | float = MIN_LOCAL_GAIN,
) -> Floats:
    """Try all the corrections that stand out, and keep each that its own journeys bear out.

    `clock` is each station's place in `guess_s`, or -1.
    """
    if np.isnan(guess_s).all():
        return np.zeros(len(guess_s))
    guess_s = np.nan_to_num(guess_s - np.nanmedian(guess_s))
    suspect = np.abs(guess_s) >= MIN_CORRECTION_S
    if not suspect.any():
        return np.zeros(len(guess_s))
    touched = np.append(suspect, False)[clock]
    taps = taps.take(np.flatnonzero(touched[taps.origin] | touched[taps.destination]))
    taps = taps.thinned(min(TRIAL_JOURNEYS * touched.sum() // 4, 2 * TRIAL_JOURNEYS))

    def by_clock(values: Floats) -> Floats:
        ends = np.concatenate([clock[taps.origin], clock[taps.destination]])
        return totals(ends + 1, np.tile(values, 2), len(guess_s) + 1)[1:]

    # A trial tells whether a clock is wrong, but by how much less well than the scan does.
    guess_s = guess_s.round() * suspect
    before, after = (by_clock(_trial(learner, corrected(s), taps)) for s in (guess_s * 0, guess_s))
    needed = np.maximum(least_gain * by_clock(np.ones(len(taps.origin))), MIN_TOTAL_GAIN)
    return np.where(after - before > needed, guess_s, 0.0)


def _best_shifts(learner: Learner, scanner: Explainer, taps: Taps, *, entry: bool) -> Floats:
    """By station: the shift of its entries, or exits, that fits best. NaN where there are few."""
    station, stations = taps.origin if entry else taps.destination, len(scanner.gate_s)
    counts = np.bincount(station, minlength=stations)
    order = np.argsort(station, kind="stable")
    stride = np.maximum(counts // GATE_TAPS, 1)[station[order]]
    chosen = np.sort(order[np.arange(len(order)) % stride == 0])
    few, station = taps.take(chosen), station[chosen]
    scan = _scan(learner, scanner, few, [(s, 0) if entry else (0, s) for s in GATE_SHIFTS_S])
    fits = np.stack([totals(station, each, stations) for each in scan])
    weight = np.exp((fits - fits.max(axis=0)) / TEMPER)
    return np.where(counts >= MIN_GATE_TAPS, GATE_SHIFTS_S @ weight / weight.sum(axis=0), np.nan)
