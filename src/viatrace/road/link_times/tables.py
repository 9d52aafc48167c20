"""A match's `speeds`, `quarter_speeds` and `waits`."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, totals
from viatrace.road.link_times import clock
from viatrace.road.link_times.clock import DAY_TYPES, QUARTERS
from viatrace.road.link_times.fit import BY_QUARTER, fit_sums
from viatrace.road.link_times.passages import TimeSums, sum_times
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.network import Network

# A level begins where speed falls below this share of the link's uncongested speed.
LEVEL_SHARES = 0.7, 0.5, 0.3
MEASURED_PASSAGES = 3
NIGHT_ENDS, NIGHT_BEGINS = 6, 22
QUIET_LEVEL = 0.1  # hours this near the fleet's quickest are as quiet
# How far the logarithm of a link's time strays from what it borrows, and of its hour from its day.
LINK_DOUBT, HOUR_DOUBT = 0.3, 0.15
DEVIATIONS = 1.2816  # either way, in an 80% interval

_KEYS = {"link_id": pl.String, "day_type": pl.String, "period": pl.Int8}
_SPEEDS = dict.fromkeys(["speed_kmh", "low_kmh", "high_kmh", "time_s"], pl.Float64)
_SEEN = {"observations": pl.Int32}
_PARTS = {"wait_s": pl.Float64, "delay_s": pl.Float64, "congestion": pl.Int8}
SCHEMAS = {
    "speeds": _KEYS | _SPEEDS | _PARTS | _SEEN | {"source": pl.String},
    "quarter_speeds": _KEYS | {"minute": pl.Int8} | _SPEEDS | _SEEN,
    "waits": {"from_link": pl.String, "to_link": pl.String, "wait_s": pl.Float64} | _SEEN,
}


def time_tables(traversals: pl.LazyFrame, network: Network) -> dict[str, pl.DataFrame]:
    """Fit a match's traversals, and tabulate the links that were driven end to end."""
    sums = sum_times(traversals, network)
    if (times := fit_sums(sums)) is None:
        return {name: pl.DataFrame(schema=pl.Schema(schema)) for name, schema in SCHEMAS.items()}
    tables = _hours(times, sums), _quarters(times, sums), _waits(times, sums)
    return {
        name: table.select(pl.col(column).cast(kind) for column, kind in schema.items())
        for (name, schema), table in zip(SCHEMAS.items(), tables, strict=True)
    }


def _hours(times: LinkTimes, sums: TimeSums) -> pl.DataFrame:
    driven, hours = sums.driven, np.flatnonzero(times.passages)
    counts = sums.hourly(sums.count).astype(np.int32)
    quiet_s, passages, noise_s = _quiet_s(times, sums.network, driven), counts.sum(1), times.noise_s
    frames = []
    for hour in hours.tolist():
        time_s, count = times.hour_s(driven, hour), counts[:, hour]
        # The link's other hours narrow what is borrowed, and its own passages narrow that.
        borrowed = 1 / (LINK_DOUBT**-2 + (passages - count) * time_s / noise_s) + HOUR_DOUBT**2
        doubt = (1 / borrowed + count * time_s / noise_s) ** -0.5
        frames.append(
            _speeds(sums.network, driven, np.full(len(driven), hour), time_s, doubt).with_columns(
                wait_s=(time_s * (1 - times.run_s / times.mean_s)[driven]).round(2),
                delay_s=np.maximum(time_s - quiet_s, 0).round(2),
                congestion=(np.outer(time_s, LEVEL_SHARES) > quiet_s[:, None]).sum(1),
                observations=count,
                source=pl.Series(["borrowed", "measured"]).gather((count >= MEASURED_PASSAGES) * 1),
            )
        )
    return pl.concat(frames)


def _quiet_s(times: LinkTimes, network: Network, link: Ints) -> Floats:
    """The time without congestion: the link's own in the fleet's quickest hours.

    If the fleet never drove at night those may be congested too, so the map's speed also counts.
    """
    hours = times.busy_hours()
    quiet = hours[times.swing[hours] <= times.swing[hours].min() + QUIET_LEVEL]
    quiet_s = np.average([times.hour_s(link, hour) for hour in quiet], 0, times.passages[quiet])
    of_day = clock.hour_of_day(hours)
    if ((of_day < NIGHT_ENDS) | (of_day >= NIGHT_BEGINS)).any():
        return quiet_s
    wait_s = quiet_s * (1 - times.run_s / times.mean_s)[link]
    return np.minimum(quiet_s, network.graph.free_s[link] + wait_s)


def _quarters(times: LinkTimes, sums: TimeSums) -> pl.DataFrame:
    slot, link = np.divmod(times.quarter_key, len(sums.network))
    time_s, count = times.link_s(link, slot), sums.count[sums.row[link], slot]
    doubt = (1 / (BY_QUARTER**2 + HOUR_DOUBT**2) + count * time_s / times.noise_s) ** -0.5
    speeds = _speeds(sums.network, link, slot // QUARTERS, time_s, doubt)
    return speeds.with_columns(minute=slot % QUARTERS * (60 // QUARTERS), observations=count)


def _speeds(
    network: Network, link: Ints, hour: Ints, time_s: Floats, doubt: Floats
) -> pl.DataFrame:
    kmh, spread = 3.6 * network.graph.length_m[link] / time_s, np.exp(DEVIATIONS * doubt)
    top_kmh = 3.6 * network.profile.motion.top_speed_ms
    return pl.DataFrame(
        {
            "link_id": network.links["link_id"].gather(link),
            "day_type": pl.Series(DAY_TYPES).gather(clock.day_type_of(hour)),
            "period": clock.hour_of_day(hour).astype(np.int8),
            "speed_kmh": kmh.round(2),
            "low_kmh": (kmh / spread).round(2),
            "high_kmh": np.minimum(kmh * spread, top_kmh).round(2),
            "time_s": time_s.round(2),
        }
    )


def _waits(times: LinkTimes, sums: TimeSums) -> pl.DataFrame:
    made, ids = np.flatnonzero(sums.turns[0]), sums.network.links["link_id"]
    source, target = (end[made] for end in sums.network.graph.turns[1:])
    # The link's own mean factor, over the hours in which it was driven.
    link, hour, count, _ = sums.by_hour()
    factor = totals(link, count * times.hour_s(link, hour))[source] / totals(link, count)[source]
    wait_s = times.wait_s[made] * factor / times.mean_s[source]
    ends = {"from_link": ids.gather(source), "to_link": ids.gather(target)}
    return pl.DataFrame(ends | {"wait_s": wait_s.round(2), "observations": sums.turns[0, made]})
