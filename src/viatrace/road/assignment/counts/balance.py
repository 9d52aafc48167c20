"""One period's demand, brought to agree with its counts under the delays that it causes."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from viatrace.arrays import Flags, Floats
from viatrace.errors import InputError
from viatrace.io.results import Finding, Model
from viatrace.road.assignment.counts.fit import CountEvidence, FactorFit, held_out_flows
from viatrace.road.assignment.counts.periods import CountPeriod
from viatrace.road.assignment.counts.seed import GivenTrips, Seed
from viatrace.road.assignment.equilibrium.fixed_point import FixedPoint, solve
from viatrace.road.assignment.equilibrium.pivot import BaseDelays
from viatrace.road.assignment.equilibrium.record import Stopping, Study
from viatrace.road.assignment.equilibrium.stochastic import ModelAssigner

DRAWS = 32
STOPPING = Stopping(gap=1e-4, iterations=100)
# Rounds of equilibrium and fit: at most, and until no counted flow moves by more than this share.
ROUNDS, SETTLED = 12, 0.01
# Who passes each count is found again if its flow moved by more than this; else it is scaled.
STALE = 0.1
AT_ONCE = 16  # counts or draws that share a loading, which bounds its memory
FAINT_SHARE = 1e-9  # of all trips: a flow too faint to show how it varies, which follows the total
MOST_NUMBERS = 150_000_000  # pairs times counts: the fit holds three such arrays
# Where more than this share of the counts are this far over capacity, the capacities are wrong.
OVER_SHARE, OVER = 0.1, 1.5


class Balanced(NamedTuple):
    period: CountPeriod
    seed: Seed
    trips: Floats  # (1 + DRAWS, rows) the most probable, and then the draws
    flow: Floats  # (1 + DRAWS, links) of those
    route_variance: Floats  # (links,) of a link's flow, from how far the counts stay from theirs
    counts: pl.DataFrame  # the period's, with `flow`, `held_out_flow`, `one_factor_flow`, `used`
    congestion: str  # "settled", "unsettled", "unknown" or "over_capacity"
    notes: list[Finding]


class _SeedLoader:
    """A seed's rows on the model's network, as `assign` will load them."""

    def __init__(
        self, model: Model, sample: GivenTrips, seed: Seed, period: CountPeriod, trips: Floats
    ):
        demand = sample.demand.with_rows(seed.rows.with_columns(trips=trips))
        values, settings = demand.classes.value_of_time, demand.settings
        study = Study(
            demand, trips, period.hours or 1.0, period.clock, values, 0, STOPPING, settings
        )
        assigner = ModelAssigner(model, sample.mdp.network, study)
        self.base, self.prefs, self.notes = assigner.base, assigner.prefs, assigner.notes
        legs = np.arange(len(self.base.legs.row))
        self.legs = csr_array(
            (self.base.share, (legs, self.base.legs.row)), (len(legs), len(trips))
        )
        self.cost_s: Floats = np.zeros(len(sample.mdp.network)) + self.base.toll_s
        self.point: FixedPoint | None = None

    def settle(self, trips: Floats) -> bool:
        """Take on the delays of these trips' equilibrium. False if it was not reached."""
        base, last = self.base, self.point
        self.point = solve(
            base.loader,
            self.prefs,
            self.legs @ trips * base.pce,
            BaseDelays(base.supply, base.known),
            **STOPPING._asdict(),
            toll_s=base.toll_s,
            start=last.load if last else None,
            response=last.response if last else None,
        )
        self.cost_s = self.point.delay_s + base.toll_s
        return bool(self.point.gaps[-1] <= STOPPING.gap)

    def flows(self, trips: Floats) -> Floats:
        """(links,) vehicles, for (rows,) trips."""
        return self.base.loader.load(self.prefs, self.legs @ trips, self.cost_s).flow

    def drawn_flows(self, trips: Floats) -> Floats:
        """(m, links) for (m, rows) trips. All but the first differ from it in the proportion that
        the average driver's do."""
        groups, driver = np.array_split(trips, -(-len(trips) // AT_ONCE)), self.prefs.averaged()
        weights = ((self.legs @ group.T).T for group in groups)
        flow = np.vstack([self.base.loader.load(driver, w, self.cost_s).flow for w in weights])
        if len(self.prefs.price) == 1:
            return flow
        flow += FAINT_SHARE * trips.sum(axis=1, keepdims=True)
        return self.flows(trips[0]) * (flow / flow[0])

    def use(self, sites: csr_array, spread: csr_array) -> Floats:
        """(pairs, sites) the vehicles that each pair of the seed puts on each site."""
        of_pairs, found = (self.legs @ spread).T, []
        for first in range(0, sites.shape[0], AT_ONCE):
            marks = sites[first : first + AT_ONCE].toarray()
            passes = self.base.loader.totals(self.prefs, self.cost_s, marks)
            found.append(of_pairs @ np.nan_to_num(passes.T).clip(0))
        return np.hstack(found)


def balance(model: Model, sample: GivenTrips, period: CountPeriod) -> Balanced:
    rng = np.random.default_rng(sample.demand.settings.seed)
    seed, counts = sample.seed(period, rng), period.counts
    _require_room(sample, seed, len(counts))
    traffic = _SeedLoader(model, sample, seed, period, seed.spread.sum(axis=1))
    supply, sites = traffic.base.supply, _sites(counts, len(sample.mdp.network))
    count = counts["count"].to_numpy()
    first = CountEvidence(traffic.use(sites, seed.spread), sites @ supply.background, count)
    if not (first.use.sum(axis=0) > 1e-6)[count > 0].any():
        raise InputError(
            f"{sample.demand.table.name}: none of its trips passes a count of more than 0, so the "
            "counts say nothing of them. Check the counts' links and directions."
        )
    fit = FactorFit(first, seed.effects)
    ignored = _why_no_congestion(sample, period, count > OVER * (sites @ supply.capacity))
    if (congestion := ignored) is None:
        fit, settled = _fit_under_congestion(fit, traffic, seed, sites)
        congestion = "settled" if settled else "unsettled"

    trips = (seed.spread @ np.vstack([fit.factor, fit.draws(DRAWS, rng)]).T).T
    if sample.demand.by_zone:  # whose legs follow its trips
        traffic = _SeedLoader(model, sample, seed, period, trips[0])
    if ignored is None:
        traffic.settle(trips[0])
    flow = traffic.drawn_flows(trips)
    site = counts.select((pl.max_horizontal("link", "other")).rank("dense")).to_series().to_numpy()
    counts = counts.with_columns(
        flow=sites @ flow[0] + first.background,
        held_out_flow=held_out_flows(fit.evidence, seed.effects, site),
        one_factor_flow=_one_factor_flows(first, fit.used),
        used=fit.used,
    )
    variance = fit.error_variance(flow[0]) * flow[0] * (flow[0] + fit.quiet)
    return Balanced(period, seed, trips, flow, variance, counts, congestion, traffic.notes)


def _fit_under_congestion(
    fit: FactorFit, traffic: _SeedLoader, seed: Seed, sites: csr_array
) -> tuple[FactorFit, bool]:
    """Alternate the equilibrium and the fit. Also whether both settled."""
    for _ in range(ROUNDS):
        reached, use = traffic.settle(trips := seed.spread @ fit.factor), fit.evidence.use
        flow, assumed = sites @ traffic.flows(trips), fit.factor @ use
        moved = (np.abs(flow - assumed) / (assumed + fit.quiet)).max()
        if moved < SETTLED:
            return fit, reached
        scaled = use * flow / np.maximum(assumed, 1e-9)
        use = traffic.use(sites, seed.spread) if moved > STALE else scaled
        fit = FactorFit(fit.evidence._replace(use=use), seed.effects)
    return fit, False


def _require_room(sample: GivenTrips, seed: Seed, counts: int) -> None:
    if (pairs := seed.spread.shape[1]) * counts > MOST_NUMBERS:
        raise InputError(
            f"{sample.demand.table.name}: its {pairs:,} pairs can be fitted to "
            f"{MOST_NUMBERS // pairs:,} counts at most, not {counts:,}. Merge zones, or give "
            "fewer counts."
        )


def _sites(counts: pl.DataFrame, links: int) -> csr_array:
    """(counts, links) with a 1 on each link that a count is of."""
    both = counts["link", "other"].to_numpy()
    count, side = np.nonzero(both >= 0)
    return csr_array((np.ones(len(count)), (count, both[count, side])), (len(counts), links))


def _why_no_congestion(sample: GivenTrips, period: CountPeriod, over: Flags) -> str | None:
    """A capacity is for an hour, so the counts' length must be known, or seem to be one."""
    mdp = sample.mdp
    known = period.hours or "capacity" in mdp.network.links or mdp.congestion is not None
    if mdp.network.profile.active:
        return "unknown"
    if over.mean() > OVER_SHARE:
        return "over_capacity"
    return None if known else "unknown"


def _one_factor_flows(evidence: CountEvidence, used: Flags) -> Floats:
    """The plain way: all trips times the one factor that meets the total of the other counts."""
    own = evidence.use.sum(axis=0)
    wanted, given = used * (evidence.counted - evidence.background), used * own
    factor = (wanted.sum() - wanted) / np.maximum(given.sum() - given, 1e-9)
    return np.asarray(evidence.background + own * factor)
