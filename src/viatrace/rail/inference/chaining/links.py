"""Each entry's anchor: the station at which its card is next seen, or at which it began the day."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, option
from viatrace.rail.inference.problem import Problem
from viatrace.rail.times import period_of, service_day
from viatrace.rail.timetable.calls import following

NONE, ONWARD, CLOSING = range(3)
# Entries of one card at one station, this close together, are of a party.
PARTY_S = 600
# A card's next entry says where it spent the night if it comes by this hour of the next day. If
# nothing else does, one within this many days will serve.
MORNING_H, MOST_DAYS = 12, 4
# No journey takes under this share of its route's cost.
QUICKEST = 0.4
# Taps are exits in disguise if this share of at least so many follow the card's last as its train
# arrives, or within this long.
DISGUISED, MIN_LINKS, WAY_OUT_S = 0.4, 50, 600
# Habits are sought among so many journeys at a time.
MAX_GROUP = 20

_own = partial(following, within="rider")


class Links(NamedTuple):
    """By party of riders with no exit, in groups of one card's journeys from one station."""

    origin: Ints
    period: Ints
    kind: Ints
    anchor: Ints  # -1 with none
    group_start: Ints


class CardChains(NamedTuple):
    links: Links
    link: Ints  # by open journey
    seen: pl.DataFrame
    """The `kind`, `anchor` and true `end` of linked journeys that do have an exit."""
    entries: Floats  # [period, station]
    exits: Floats  # by station
    came_back: Floats  # by station: how often a card's next entry that day was there again


def link_entries(problem: Problem, cost_s: Floats, periods: int) -> CardChains:
    status = pl.col("status")
    journeys = (
        pl.scan_ipc(problem.journeys.blocks, glob=False)
        .filter(status.is_null() | (status == "no_exit"))
        .select("rider", "start", "end", "tap_in", "hour")
        .with_columns(day=service_day(pl.col("tap_in"), problem.timetable.zone))
        .collect()
    )
    period, count = period_of(journeys["hour"].to_numpy()), len(cost_s)
    entries = np.bincount(period * count + journeys["start"].to_numpy(), minlength=periods * count)
    exits = np.bincount(journeys["end"].drop_nulls(), minlength=count)
    journeys = journeys.with_columns(period=period).with_row_index("place")
    journeys = journeys.sort("rider", "tap_in", "place")
    start, lone = pl.col("start"), pl.col("end").is_null()
    together = (start == _own("start", -1)) & (pl.col("tap_in").diff() <= PARTY_S)
    leads = ~(together & lone & lone.shift()).fill_null(False)
    journeys = journeys.with_columns(leads=leads, party=leads.cum_sum() - 1)
    parties = _anchored(journeys.filter("leads"), cost_s, problem.days.name)
    seen = parties.filter(~lone, pl.col("kind") != NONE).select("kind", "anchor", "end")

    parties = parties.filter(lone).sort("rider", "start", "party")
    run = (start != _own("start", -1)).fill_null(True).cum_sum()
    rank = (
        pl.int_range(pl.len())
        - pl.when(run != run.shift(fill_value=0)).then(pl.int_range(pl.len())).forward_fill()
    )
    group_start = np.flatnonzero(parties.select(rank % MAX_GROUP == 0).to_series())
    columns = (parties[name].to_numpy().astype(np.int32) for name in Links._fields[1:-1])
    origin = parties["start"].to_numpy().astype(np.int32)
    links = Links(origin, *columns, np.append(group_start, parties.height))  # type: ignore[call-arg]
    link = np.zeros(journeys.height, np.int32)
    link[parties["party"]] = np.arange(parties.height)
    opened = journeys.filter(lone).sort("place")["party"]
    came_back = np.bincount(parties.filter("came_back")["start"], minlength=count)
    counts = entries.reshape(periods, -1), exits, came_back
    return CardChains(links, link[opened], seen, *(each.astype(float) for each in counts))


def _anchored(parties: pl.DataFrame, cost_s: Floats, name: str) -> pl.DataFrame:
    start, day = pl.col("start"), pl.col("day")
    next_at, days_on = _own("start", 1), _own("day", 1) - day
    first = pl.when(_own("day", -1).ne_missing(day)).then(start).forward_fill()
    overnight = (days_on == 1) & (_own("hour", 1) < MORNING_H)
    homes = pl.when(overnight).then(next_at), first, pl.when(days_on <= MOST_DAYS).then(next_at)
    home = pl.coalesce(pl.when(each != start).then(each) for each in homes)
    onward = (days_on == 0).fill_null(False)
    parties = parties.with_columns(
        onward=onward,
        came_back=onward & (next_at == start),
        anchor=pl.when(onward).then(next_at).otherwise(home).fill_null(start),
        gap_s=pl.when(onward).then(_own("tap_in", 1) - pl.col("tap_in")).otherwise(np.inf),
    )
    route_s = pl.lit(pl.Series(cost_s[parties["start"], parties["anchor"]]))
    served, gap_s = route_s.is_finite(), pl.col("gap_s")
    quick = parties.select((gap_s < route_s + WAY_OUT_S).filter("onward", served)).to_series()
    if len(quick) >= MIN_LINKS and quick.sum() > DISGUISED * len(quick):
        raise InputError(
            f"{name}: reads as entries alone, but {quick.sum() / len(quick):.0%} of the cards' "
            "next taps come just as a train would reach that station, as exits do. Name the "
            f"column that tells entries from exits with {option('columns', {'action': 'NAME'})}."
        )
    usable = served & (gap_s >= QUICKEST * route_s)
    return parties.with_columns(
        kind=pl.when(~usable).then(NONE).when("onward").then(ONWARD).otherwise(CLOSING),
        anchor=pl.when(usable).then("anchor").otherwise(-1),
    )
