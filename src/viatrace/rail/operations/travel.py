"""One day's riders sent through several timetables, with the same draws on each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of, totals
from viatrace.rail.operations import offer
from viatrace.rail.operations.boarding import LAST_JOURNEY_S, LUCK_DRAWS, Riders, board_trains
from viatrace.rail.operations.offer import Intentions
from viatrace.rail.operations.past import Past
from viatrace.rail.operations.travellers import Copies, RiderDay, draw_copies
from viatrace.rail.operations.walking import Ridden, draw_slowness
from viatrace.rail.timetable.arrays import Timetable, rare_ends, with_calls


class ReplaySetup:
    """What every day's replay shares. It is sent to each worker, so it holds no riders.

    Each timetable has its `demands`, a factor on the riders. Riders who are not `informed` keep
    their routes however slow those are, unless no train takes them at all.
    """

    def __init__(
        self,
        past: Past,
        timetables: Sequence[Timetable],
        *,
        demands: Sequence[float] | None = None,
        informed: bool = True,
    ) -> None:
        estimated = past.result.summary["estimated"]
        self.ran, self.timetables, self.informed = past.ran, list(timetables), informed
        self.demands = list(demands or [1.0] * len(timetables))
        self.walks, self.seed = past.result.walks, past.settings.seed
        self.coefficients = np.array(past.state.summary["coefficients"])
        orderly = estimated.get("orderly_share")
        self.mingled = orderly is not None and orderly < 0.5
        self.picky_share = estimated.get("let_go_share", {}).get("other_line", 0.0)


class Passage(NamedTuple):
    """One draw of a day's riders on one timetable. Their order is the same on all."""

    riders: pl.DataFrame
    """`journey`, whether the rider is its `own` or a copy, `weight`, `tap_in_s`, `refusals` and
    `rerouted`. `total_s` is the sum of `walk_s`, `wait_s` until the first train that took or
    refused the rider, `left_s` from then, and `ride_s`; all null for one who could not travel."""
    legs: pl.DataFrame
    """By boarding: `rider`, the calls `board` and `alight`, `there_s` when the platform was
    reached, `wait_s`, `left_s`, `ride_s`, the trains `missed`, and `weight`."""
    load: Floats
    """By call, on leaving."""
    left_behind: Floats
    """By call."""


class _DayTrains(NamedTuple):
    """One timetable on one day."""

    timetable: Timetable
    calls: Ints  # by call: its number among all days'
    turns_short: Flags  # by call
    size: int  # the calls of all days
    meant: Intentions
    egress_s: Floats  # by journey


class _Draw(NamedTuple):
    copies: Copies
    slowness: Floats  # for each rider, by each of their journey's own legs
    offset: Ints  # by rider: from the number of such a leg to its place in `slowness`
    picky: Ints  # by rider
    luck: Floats | None


def replay_day(setup: ReplaySetup, day: RiderDay, draws: int) -> Iterator[list[Passage]]:
    """For each draw, what becomes of the riders on each of the setup's timetables."""
    rng = np.random.default_rng([setup.seed, abs(day.number)])
    ran = _on_day(setup.ran, day)[0]
    own = offer.own_routes(day, ran, setup.walks)
    offers = list(_offers(setup, day, ran, own, rng.random(day.journeys.height)))
    times = (day.legs[name].to_numpy(writable=True) for name in Ridden._fields[2:])
    ridden = Ridden(own.track.astype(np.int64), own.target.astype(np.int64), *times)
    for _ in range(draws):
        copies = draw_copies(day.journeys, setup.demands, rng)
        start = starts_of(np.diff(own.leg_start)[copies.journey])
        others = rng.standard_normal(start[-1] - len(own.track))
        draw = _Draw(
            copies,
            np.concatenate([draw_slowness(ran.service, ridden, own.walks, rng), others]),
            start[:-1] - own.leg_start[copies.journey],
            rng.random(len(copies.journey)) < setup.picky_share,
            rng.random(LUCK_DRAWS) if setup.mingled else None,
        )
        yield [_travel(each, draw, w) for each, w in zip(offers, copies.weight, strict=True)]


def _on_day(timetable: Timetable, day: RiderDay) -> tuple[Timetable, Ints, Flags]:
    """The runs that a day's riders could use, the numbers that their calls had, and short turns.

    A train that ends where few do seems to go on as the others there do, and so takes their riders.
    """
    tap_in_s, leaves_s = day.journeys["tap_in"].to_numpy(), timetable.service.departure_s
    near = (leaves_s >= tap_in_s.min()) & (leaves_s < tap_in_s.max() + LAST_JOURNEY_S)
    run = timetable.run
    kept = np.flatnonzero(np.bincount(run, near)[run])
    turns = rare_ends(timetable)[1]
    if not len(kept) or (len(kept) == len(run) and not turns.any()):
        return timetable, np.arange(len(run)), turns
    calls = timetable.timed_calls().with_row_index("number").with_columns(turns=turns)[kept]
    calls = pl.concat([calls, _calls_not_made(calls)]).sort("run", maintain_order=True)
    return (
        with_calls(timetable, calls),
        calls["number"].to_numpy().astype(np.int64),
        calls["turns"].to_numpy(),
    )


def _calls_not_made(calls: pl.DataFrame) -> pl.DataFrame:
    """For each train that `turns` short, the rest of the nearest trip that went on from there."""
    place = pl.int_range(pl.len())
    going_on = calls.select(
        "platform", "arrival", first=place + 1, since="arrival", size=place.reverse().over("trip")
    ).filter(pl.col("size") > 0)
    ends = (
        calls.filter("turns")
        .sort("arrival")
        .join_asof(
            going_on.sort("arrival"),
            on="arrival",
            by="platform",
            strategy="nearest",
            check_sortedness=False,
        )
        .drop_nulls("first")
    )
    sizes = ends["size"].to_numpy()
    end = ends[np.repeat(np.arange(ends.height), sizes)]
    return calls[ranges(ends["first"].to_numpy(), sizes)].with_columns(
        pl.col("arrival", "departure") + (end["departure"] - end["since"]),
        *end["train_id", "trip", "run", "number"],
        boards=False,
        turns=False,
    )


def _offers(
    setup: ReplaySetup, day: RiderDay, ran: Timetable, own: Intentions, luck: Floats
) -> Iterator[_DayTrains]:
    tap_in_s, egress_s = (day.journeys[name].to_numpy() for name in ("tap_in", "egress_s"))
    was_s = offer.unhindered_s(ran, own, tap_in_s)
    for whole in setup.timetables:
        timetable, calls, turns = _on_day(whole, day)
        meant = own if whole is setup.ran else offer.own_routes(day, timetable, own)
        now_s = was_s if whole is setup.ran else offer.unhindered_s(timetable, meant, tap_in_s)
        choosing = np.isinf(now_s) | np.isnan(egress_s)
        if setup.informed:
            choosing |= now_s > was_s + offer.WORSE_TODAY_S
            choosing |= meant.cost_s > own.cost_s + offer.WORSE_USUALLY_S
        meant = offer.choose_again(
            day, timetable, meant, np.flatnonzero(choosing), luck, setup.walks, setup.coefficients
        )
        pace = np.where(np.isnan(egress_s), 1, egress_s / np.exp(own.exit_centre))
        meant = meant._replace(rerouted=meant.rerouted & ~np.isnan(egress_s))
        yield _DayTrains(
            timetable, calls, turns, whole.calls.height, meant, pace * np.exp(meant.exit_centre)
        )


def _travel(on: _DayTrains, draw: _Draw, weight: Floats) -> Passage:
    meant, service, (journey, own, tap_in_s, _) = on.meant, on.timetable.service, draw.copies
    sizes = np.diff(meant.leg_start)[journey]
    leg_start, leg = starts_of(sizes), ranges(meant.leg_start[journey], sizes)
    rider = run_of(leg_start).astype(np.int32)
    walk_s = draw.slowness[meant.source[leg] + draw.offset[rider]] * meant.walks.spread[leg]
    walk_s = np.exp(meant.walks.centre[leg] + walk_s)
    line = np.where(draw.picky[rider], meant.line[leg], -1)
    taken, arrival_s, left_behind = board_trains(
        on.timetable,
        Riders(tap_in_s, leg_start, walk_s, meant.track[leg], meant.target[leg], line),
        luck=draw.luck,
        weight=weight,
        turns_short=on.turns_short,
    )
    boarder, leaves_s = rider[taken.leg], service.departure_s[taken.board]
    spent: dict[str, Floats] = {
        "wait_s": leaves_s - taken.there_s - taken.left_s,
        "left_s": taken.left_s,
        "ride_s": service.arrival_s[taken.alight] - leaves_s,
    }
    board, alight = (on.calls.astype(np.int32)[ends] for ends in (taken.board, taken.alight))
    legs = pl.DataFrame(
        {"rider": boarder, "board": board, "alight": alight, "there_s": taken.there_s}
        | spent
        | {"missed": taken.missed, "weight": weight[boarder]}
    )
    egress_s, count = on.egress_s[journey], len(journey)
    times: dict[str, Floats] = {"walk_s": totals(rider, walk_s) + egress_s}
    times |= {name: totals(boarder, s, count) for name, s in spent.items()}
    times["total_s"] = arrival_s + egress_s - tap_in_s
    riders = pl.DataFrame(
        {"journey": journey, "own": own, "weight": weight, "tap_in_s": tap_in_s}
        | times
        | {
            "refusals": totals(boarder, taken.missed * 1.0, count),
            "rerouted": meant.rerouted[journey],
        }
    ).with_columns(pl.when(pl.col("total_s").is_not_nan()).then(pl.col(*times)))
    flow = totals(board, weight[boarder], on.size) - totals(alight, weight[boarder], on.size)
    load = np.cumsum(flow).round(6).clip(0)
    return Passage(riders, legs, load, totals(on.calls, left_behind, on.size))
