"""Finding the one-way streets and banned turns that the fleet ignores, and mending the map there.

Maps are often older or newer than the GPS. A breach that few commit is theirs, and is flagged. One
that many vehicles commit, and that few go round to avoid, is taken to be a fault in the map.
"""

from typing import NamedTuple

import polars as pl

from viatrace.io.results.privacy import vehicle_of
from viatrace.road.network import Network
from viatrace.road.network.contraflow import AGAINST, links_with_contraflow, with_mends

LEAST_TRIPS = LEAST_VEHICLES = 3
# To be mended, a breach needs these shares of the trips, and of the vehicles, that
GO_ROUND_SHARE = 0.5  # go lawfully between its two ends, and that
PASSING_SHARE = 0.1  # use the same link lawfully: noise alone puts a few of those in breach
GO_ROUND_LINKS = 30  # a way round has no more
_KEY = ["from_link", "link_id"]  # of a breach; a one-way's has no `from_link`
_NODES = ["link_id", "from_node", "to_node", AGAINST]
COUNTS = {"trips": pl.col("trip_id").n_unique(), "vehicles": pl.col("vehicle").n_unique()}


class MatchedTrips(NamedTuple):
    """Tables of a match, or of its first partitions."""

    routes: pl.LazyFrame
    traversals: pl.LazyFrame

    def is_lawful(self) -> bool:
        flagged = self.routes.select((pl.col("wrong_way") + pl.col("banned_turns")).sum())
        return not flagged.collect().item()

    def vehicles(self) -> pl.LazyFrame:
        """Each `trip_id` with its `vehicle`."""
        return self.routes.filter(piece=0).select("trip_id", vehicle=vehicle_of(self.routes))


def mend(network: Network, driven: MatchedTrips) -> Network:
    """The network without the one-ways and bans that the fleet plainly ignores."""
    if driven.is_lawful():
        return network
    against = driven.traversals.filter("wrong_way").select(pl.col("link_id").unique()).collect()
    one_way = network.index_of(against["link_id"].sort().str.strip_suffix(":r"))
    found = breaches(links_with_contraflow(network, one_way), network.bans(), driven)
    enough = [pl.col("vehicles") >= LEAST_VEHICLES]
    for count in COUNTS:
        enough.append(pl.col(count) >= GO_ROUND_SHARE * pl.col(f"{count}_round"))
        enough.append(pl.col(count) >= PASSING_SHARE * pl.col(f"{count}_passing"))
    found = found.filter(enough)
    streets = found.filter(pl.col("from_link").is_null())["link_id"].str.strip_suffix(":r")
    return with_mends(network, streets, found.select("from_link", to_link="link_id").drop_nulls())


def breaches(links: pl.DataFrame, bans: pl.DataFrame, driven: MatchedTrips) -> pl.DataFrame:
    """Each link against a one-way, and each banned turn, that `LEAST_TRIPS` or more drove.

    Its `trips` and `vehicles` stand beside those that go `_round`, and those `_passing` lawfully on
    the one-way, or on the link before the turn.
    """
    if AGAINST not in links:
        links = links.with_columns(pl.lit(None, pl.String).alias(AGAINST))
    owners = driven.vehicles().collect()
    legs = driven.traversals.select("trip_id", "piece", "link_id").with_row_index("at")

    def on(ids: pl.Series) -> pl.DataFrame:
        some = legs.filter(pl.col("link_id").is_in(ids.drop_nulls().implode()))
        found = some.collect(engine="streaming").join(links.select(_NODES), on="link_id")
        return found.join(owners, on="trip_id").sort("at")

    against = links.drop_nulls(AGAINST)["link_id"]
    made = _made(on(pl.concat([against, bans["from_link"], bans["to_link"]])), bans)
    counts = made.group_by(*_KEY, "lawful_link").agg(**COUNTS)
    counts = counts.filter(pl.col("trips") >= LEAST_TRIPS)
    made = made.join(counts, on=_KEY, how="semi", nulls_equal=True)
    ends = made.select(*_KEY, "lawful_link", "start", "end").unique()
    near = links.filter(pl.col("to_node").is_in(pl.concat([ends["start"], ends["end"]]).implode()))
    visits = on(pl.concat([near["link_id"], ends["lawful_link"]]))
    visits = visits.select("trip_id", "piece", "vehicle", "at", node="to_node", on="link_id")
    others = {
        "_round": _going_round(ends, visits),
        "_passing": counts.join(visits, left_on="lawful_link", right_on="on"),
    }
    for name, trips in others.items():
        lawful = trips.join(made, on=[*_KEY, "trip_id"], how="anti", nulls_equal=True)
        totals = lawful.group_by(_KEY).agg(**COUNTS)
        counts = counts.join(totals, on=_KEY, how="left", nulls_equal=True, suffix=name)
    counts = counts.with_columns(pl.col("^(trips|vehicles)_.*$").fill_null(0))
    return counts.drop("lawful_link").sort(-pl.col("trips").cast(pl.Int64), *_KEY)


def _made(legs: pl.DataFrame, bans: pl.DataFrame) -> pl.DataFrame:
    """A row for each breach, with the nodes where it starts and ends, as a whole stretch."""
    follows = (pl.col("at").diff() == 1) & (pl.struct("trip_id", "piece").rle_id().diff() == 0)
    wrong = pl.col(AGAINST).is_not_null()
    legs = legs.with_columns(
        from_link=pl.when(follows).then(pl.col("link_id").shift()),
        stretch=(~(follows & wrong & wrong.shift())).fill_null(True).cum_sum(),
    )
    turns = legs.join(bans, left_on=_KEY, right_on=["from_link", "to_link"], how="semi")
    turns = turns.with_columns(lawful_link="from_link", start="from_node", end="to_node")
    streets = legs.filter(wrong).with_columns(
        from_link=pl.lit(None, pl.String),
        lawful_link=AGAINST,
        start=pl.col("from_node").first().over("stretch"),
        end=pl.col("to_node").last().over("stretch"),
    )
    return pl.concat([turns, streets])


def _going_round(ends: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """The trips that reach the start of each breach, by its link if it is a turn, then its end."""
    begun = ends.join(visits, left_on="start", right_on="node")
    begun = begun.filter(pl.col("from_link").is_null() | (pl.col("from_link") == pl.col("on")))
    arrivals = visits.select("trip_id", "piece", end="node", until="at")
    both = begun.join(arrivals, on=["trip_id", "piece", "end"])
    return both.filter(
        (pl.col("until").cast(pl.Int64) - pl.col("at")).is_between(1, GO_ROUND_LINKS)
    )
