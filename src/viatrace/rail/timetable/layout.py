"""The shape of the network, read from its trips: directions, platforms, and stations in order."""

from collections import Counter
from itertools import pairwise
from statistics import median

import polars as pl

from viatrace.rail.timetable.calls import following, joined_by

WAY = ["line", "direction"]
PLATFORM = ["station", *WAY]


def orient(calls: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give each trip a direction, 0 or 1. Also returns each line's stations in direction 0."""
    trips = calls.group_by("trip").agg(pl.col("line").first(), stops="station")
    patterns = (
        trips.group_by("line", "stops")
        .agg("trip", weight=pl.len() * pl.col("stops").list.len().first() ** 2)
        .sort("line", "weight", pl.col("stops").list.join("\n"), descending=[False, True, False])
    )
    hops = calls.select(
        "line", "station", onward=following("station"),
        hop_s=following("arrival") - pl.col("arrival"),
    )  # fmt: skip
    usual = hops.drop_nulls().group_by("line", "station", "onward").median()
    hop_s = {(line, frozenset(ends)): s for line, *ends, s in usual.sort(pl.all()).iter_rows()}
    directions: list[int] = []
    rows = []
    for (line,), of_line in patterns.group_by("line", maintain_order=True):
        stops = of_line["stops"].to_list()
        turned = _directions(stops)
        directions += turned
        order = _station_order([s[::-1] if t else s for s, t in zip(stops, turned, strict=True)])
        known = [hop_s.get((line, frozenset(ends))) for ends in pairwise(order)]
        elapsed, gap_s = 0.0, median([s for s in known if s] or [0.0])
        for position, (station, s) in enumerate(zip(order, [*known, None], strict=True)):
            rows.append((line, position, station, elapsed))
            elapsed += s or gap_s
    directed = patterns.select("trip", direction=pl.Series(directions, dtype=pl.Int8))
    lines = pl.DataFrame(rows, schema=["line", "position", "station", "run_s"], orient="row")
    return calls.join(directed.explode("trip"), on="trip", maintain_order="left"), lines


def _directions(patterns: list[list[str]]) -> list[int]:
    """Orient stopping patterns, main ones first, each by the rails that it shares with those."""
    hops: Counter[tuple[str, str]] = Counter()
    ahead: Counter[tuple[str, str]] = Counter()  # for expresses, which may share no hop
    directions: dict[int, int] = {}

    def agreement(stops: list[str]) -> float:
        pairs = list(pairwise(stops))
        return sum(hops[a, b] - hops[b, a] for a, b in pairs) or sum(
            ahead[a, b] - ahead[b, a] for a, b in pairs
        )

    while left := [k for k in range(len(patterns)) if k not in directions]:
        k = next((k for k in left if agreement(patterns[k])), left[0])
        directions[k] = int(agreement(patterns[k]) < 0)
        stops = patterns[k][::-1] if directions[k] else patterns[k]
        hops.update(pairwise(stops))
        ahead.update((a, b) for n, a in enumerate(stops) for b in stops[n + 1 : n + 12])
    return [directions[k] for k in range(len(patterns))]


def _station_order(patterns: list[list[str]]) -> list[str]:
    """One list of a line's stations. A branch comes before or after the main line."""
    order: list[str] = []
    for stops in patterns:
        new: list[str] = []
        joined = False
        for station in dict.fromkeys(stops):
            if station not in order:
                new.append(station)
                continue
            at = order.index(station) if joined else 0
            order[at:at], new, joined = new, [], True
        order += new
    return order


def lay_platforms(calls: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Number each call's platform, and group the platforms of lines that share rails into tracks.

    A rider on a track takes any train that serves the way ahead, whatever its line. Two lines
    share rails where they call at three stations in a row: two alone may be a coincidence.
    """
    platforms = calls.select(PLATFORM).unique().sort(PLATFORM).with_row_index("platform")
    calls = calls.join(platforms, on=PLATFORM, maintain_order="left")
    triples = calls.select(
        *(following("platform", k).alias(f"platform{k}") for k in range(3)),
        *(following("station", k).alias(f"station{k}") for k in range(3)),
    )
    triples = triples.drop_nulls().unique()
    rails = pl.concat_str(pl.col("^station.$"), separator="\n")
    shared = pl.concat(
        [platforms.select("platform", key=pl.col("platform").cast(pl.String))]
        + [triples.select(platform=f"platform{k}", key=rails + f"\n{k}") for k in range(3)]
    )
    track = joined_by(shared["platform"], shared["key"]).head(platforms.height)
    ends = calls.select("platform", towards=pl.col("station").last().over("trip"))
    nexts = calls.select("platform", next_station=following("station"))
    for table, name in (ends, "towards"), (nexts.drop_nulls(), "next_station"):
        commonest = table.group_by("platform").agg(pl.col(name).mode().min())
        platforms = platforms.join(commonest, on="platform", how="left", maintain_order="left")
    # On a ring both directions end at the same place, and only the next station tells them apart.
    ring = pl.struct("station", "line", "towards").is_duplicated()
    towards = pl.when(ring).then(pl.coalesce("next_station", "towards")).otherwise("towards")
    platforms = platforms.with_columns(towards=towards, track=track.cast(pl.Int32))
    return calls, platforms.drop("next_station")
