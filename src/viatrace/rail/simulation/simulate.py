"""Taps with known itineraries, on any timetable."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.errors import InputError, MissingOptionError, option, require_within
from viatrace.io.results import Account, Finding, RailSimulation, caveat, headline
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source
from viatrace.parallel import map_partitions
from viatrace.rail.columns import rail_settings
from viatrace.rail.simulation.days import World, simulate_day, varied_day
from viatrace.rail.simulation.disruptions import read_disruptions
from viatrace.rail.simulation.riders import (
    FIRST_HOUR,
    LAST_HOUR,
    Behaviour,
    Day,
    Queue,
    WalkShape,
    read_fare_classes,
)
from viatrace.rail.simulation.running import Running, run_service
from viatrace.rail.simulation.town import Town, crowded_capacity, mixed, settle_town
from viatrace.rail.times import (
    DAY_S,
    HOUR_S,
    as_time,
    date_of,
    day_number,
    day_origin,
    describe_days,
)
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.capacity import capacity_record, with_capacity
from viatrace.rail.timetable.portions import fold_portions
from viatrace.rail.timetable.read import open_trains
from viatrace.rail.timetable.rides import ways_on
from viatrace.rail.timetable.routes import find_routes
from viatrace.rail.timetable.source import Trains
from viatrace.rail.timetable.stations import station_table
from viatrace.settings import DaskClient, DateOrder, documented

MAX_DAILY_RIDERS, MAX_DAYS, MAX_STATIONS = 20_000_000, 366, 1_500
# Nobody enters this soon after the first train, or before the last; at most a third of the service.
OPENING_S, CLOSING_S = 1_800, 5_400
# A service of some hours opens and closes on this step, so that a late train does not move it.
OPENING_STEP_S = 1_800
_CALLS = ["train_id", "line", "station", "arrival", "departure", "capacity"]


@documented
def simulate(
    trains: Source,
    *,
    riders: int = 40_000,
    date: date | str | None = None,
    days: int = 1,
    stations: Source | None = None,
    capacity: float | Source | None = None,
    disruptions: Source | None = None,
    plan: Source | None = None,
    fare_classes: Source | None = None,
    returning: float | None = None,
    exits: bool = True,
    demand_spread: float = 0.0,
    day_seed: int | None = None,
    delay_s: float = 0.0,
    step_s: int = 1,
    access_s: float = Behaviour.access_s,
    egress_s: float = Behaviour.egress_s,
    walks: WalkShape = Behaviour.walks,
    queue: Queue = Behaviour.queue,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
    workdir: str | Path | None = None,
) -> RailSimulation:
    """Make taps whose trains are known: riders with their own pace and choice of route.

    Args:
        trains: A table of calls, GTFS, or TIDES.
        riders: Journeys a day.
        date: The first day.
        days: How many.
        stations: A table of stations' aliases, coordinates and walks.
        capacity: Riders per train, or a table of them by train or line. Without one, trains are
            small enough to leave riders behind at the peak.
        disruptions: A table of what goes wrong. Each row's kind is hold, bunch, cancel, short_turn,
            skip, extra or unlogged.
        plan: The timetable that riders expect, where the train times are how it really ran.
        fare_classes: A table of types of rider, each with its share and walk_factor.
        returning: Gives riders cards that come back, and is the share who do so from the station
            where they got off.
        exits: Whether the gates record exits.
        demand_spread: How far each day's demand strays from the usual, in size, place and time;
            0.3 is a lot.
        day_seed: Draws other days in the same town, with the same walks and regular riders.
        delay_s: Seconds by which trains stray from their times.
        step_s: Seconds to which taps are cut.
        access_s: Typical seconds from gate to platform.
        egress_s: Typical seconds from train to gate.
        walks: The shape of walking times: lognormal, gamma or two-exits.
        queue: The manner of boarding: orderly or mingled.
    """
    settings, behaviour = rail_settings(locals()), Behaviour(access_s, egress_s, walks, queue)
    require_within("riders", riders, 1, MAX_DAILY_RIDERS)
    require_within("days", days, 1, MAX_DAYS)
    require_within("delay_s", delay_s, 0, 600)
    require_within("step_s", step_s, 1, 600)
    require_within("returning", returning or 0, 0, 1)
    require_within("demand_spread", demand_spread, 0, 1)
    require_within("day_seed", day_seed or 0, 0, 2**32 - 1, whole=True)
    luck = settings.seed if day_seed is None else int(mixed(settings.seed, int(day_seed))[0])
    riders, opened = int(riders), open_trains(trains, settings, stations)
    expected = opened if plan is None else open_trains(plan, settings, stations)
    size, size_files = capacity_record(capacity)
    files = {"trains": opened.files, **size_files}
    files |= {} if plan is None else {"plan": expected.files}
    given, planned, open_days = _lay_out(opened, expected, date, days)
    classes = faults = None
    if fare_classes is not None:
        classes, files["fare_classes"] = read_fare_classes(fare_classes, settings)
    if disruptions is not None:
        faults = read_disruptions(disruptions, given, opened.aliases, settings)
        files["disruptions"] = faults.files

    routes = find_routes(planned.without_gates(), np.arange(planned.stations.height**2), settings)
    if not len(routes.cost_s):
        raise InputError(f"{expected.name}: no train lets riders board and then alight.")
    town = settle_town(planned, routes, access_s, egress_s, settings.seed)
    if capacity is None and not given.has_capacity:
        capacity = _default_capacity(planned, town, open_days[0], riders)
    ways, given = ways_on(given, planned, routes.rides), with_capacity(given, capacity, settings)
    running = run_service(given, faults, delay_s, np.random.default_rng(luck))
    town = town._replace(returning=np.nan if returning is None else returning)
    open_days = [varied_day(day, demand_spread, luck) for day in open_days]
    stride = round(riders * max(1, *(day.size for day in open_days)))
    scratch = Scratch("simulate", [], settings)
    world = World(
        running, planned.stations["station"], routes, ways, ~routes.walks["inside"].to_numpy(),
        town, behaviour, classes, riders, demand_spread, stride, step_s, luck, scratch.path,
    )  # fmt: skip
    counts = sum(map_partitions(simulate_day, world, open_days, settings, "Simulating days"))

    tables = _rider_tables(scratch.path, open_days, exits=exits)
    tables |= _call_tables(running, np.asarray(counts))
    due = (given if plan is None else planned).describe_calls()
    tables["plan"] = fold_portions(due, []).select(_CALLS)
    tables["stations"] = station_table(given)
    arrived, findings = _findings(tables["legs"].lazy(), running)
    if len(open_days) < days:
        text = "Trains run on only {served} of the {days} days."
        findings.append(caveat("days_without_trains", text, served=len(open_days), days=days))
    outcomes = {"arrived": arrived, "gave_up": sum(map(world.riders_on, open_days)) - arrived}
    if outcomes["gave_up"]:
        text = "Riders left out, as no train came for them within an hour: {riders:,}."
        findings.append(caveat("gave_up", text, riders=outcomes["gave_up"]))
    tally = {"trains": given.summary["tally"], "riders": outcomes}
    account = Account(files, tally, list(opened.cautions))
    recorded = settings.recorded(
        riders=riders, days=len(open_days), delay_s=delay_s, step_s=step_s, returning=returning,
        day_seed=day_seed, demand_spread=demand_spread or None, exits=None if exits else False,
        **size, **vars(behaviour),
    )  # fmt: skip
    summary = account.summary(recorded, findings)
    return RailSimulation(summary, tables, keep=scratch)


def _lay_out(
    trains: Trains, plan: Trains, first: date | str | None, count: int
) -> tuple[Timetable, Timetable, list[Day]]:
    """The timetables of the trains and of the plan, and the days on which the plan has trains."""
    dated = [each for each in (trains, plan) if each.days]
    start = 0 if first is None else day_number(first)
    if dated and first is None:
        usual = [day for day in dated[0].days if date_of(day).weekday() < 5 or dated[0].logged]
        start = (usual or dated[0].days)[0]
    zones = [each.zone for each in dated] or [trains.zone if start else None]
    if any(zones) and not all(zones):
        cause = f"Only one of {trains.name} and {plan.name} says what zone its times are in."
        raise MissingOptionError(cause, {"timezone": zones[0] or zones[1]})
    days = list(range(start, start + count))
    for each in (each for each in dated if not set(days) & set(each.days)):
        cause = f"{each.name}: covers {describe_days(each.days)}, not {describe_days(days)}."
        if not (common := set(dated[0].days) & set(dated[-1].days)):
            raise InputError(f"{cause} Give train times and a plan of the same day.")
        nearest = min(common, key=lambda day: abs(day - start))
        raise MissingOptionError(cause, {"date": str(date_of(nearest))})
    midnight = day_origin(pl.col("day"), zones[0]).cast(pl.Float64)
    spans = pl.DataFrame({"day": days}).with_columns(
        midnight=midnight, first_s=midnight + 5 * HOUR_S, last_s=midnight + DAY_S + HOUR_S
    )
    given = trains.lay_out(spans, zones[0])
    planned = given if plan is trains else plan.lay_out(spans, zones[0])
    if planned.stations.height > MAX_STATIONS:
        raise InputError(
            f"{plan.name}: has more than the {MAX_STATIONS:,} stations that can be simulated."
        )
    if not planned.stations["station"].is_in(given.stations["station"].implode()).any():
        raise InputError(
            f"{plan.name}: has no station of {trains.name}. List their other names under `alias` "
            f"in {option('stations')}."
        )
    if not (open_days := _opening_hours(planned, spans["midnight"].to_list())):
        raise InputError(
            f"{plan.name}: no train runs on {describe_days(days)}. "
            f"Choose a day with {option('date')}."
        )
    return given, planned, open_days


def _opening_hours(timetable: Timetable, midnights_s: list[float]) -> list[Day]:
    leaving_s, days = timetable.service.leaving_s, list[Day]()
    for midnight_s in midnights_s:
        today = leaving_s[np.abs(leaving_s - midnight_s - 15 * HOUR_S) < 12 * HOUR_S] - midnight_s
        if len(today) > 1 and (third_s := np.ptp(today) / 3):
            hours = np.array(
                [today.min() + min(OPENING_S, third_s / 2), today.max() - min(CLOSING_S, third_s)]
            )
            if third_s > HOUR_S:
                hours = np.round(hours / OPENING_STEP_S) * OPENING_STEP_S
            inside = hours.clip(FIRST_HOUR * HOUR_S, LAST_HOUR * HOUR_S)
            first_s, last_s = midnight_s + (inside if np.ptp(inside) else hours)
            days.append(Day(len(days), midnight_s, first_s, last_s))
    return days


def _default_capacity(planned: Timetable, town: Town, day: Day, riders: int) -> float:
    times_s, below = day.profile()
    rate = np.diff(below) / np.diff(times_s)
    return crowded_capacity(planned, town, times_s[rate.argmax()], riders * rate.max())


def _rider_tables(
    folder: Path, days: list[Day], *, exits: bool
) -> dict[str, pl.DataFrame | pl.LazyFrame]:
    """Where the gates record no exits, the whole `journeys` are a truth of their own."""
    taps, legs = (
        pl.scan_parquet([folder / f"{name}{day.number}.parquet" for day in days], glob=False)
        for name in ("taps", "legs")
    )
    if exits:
        return {"taps": taps, "legs": legs}
    journeys = taps.drop("card_id", strict=False)
    return {"taps": taps.drop("destination", "tap_out"), "legs": legs, "journeys": journeys}


def _call_tables(running: Running, counts: Ints) -> dict[str, pl.DataFrame]:
    boarded, alighted, left_behind = counts
    calls = running.timetable.describe_calls().with_columns(
        boarded=boarded,
        alighted=alighted,
        load=np.cumsum(boarded - alighted),
        left_behind=left_behind,
    )
    calls = calls.with_columns(made=running.made, logged=running.logged)
    calls = fold_portions(calls, ["boarded", "alighted", "load", "left_behind"])
    made = calls.filter("made").with_columns(
        call=pl.int_range(pl.len(), dtype=pl.Int32).over("trip")
    )
    tables = {
        "trains": made.select(_CALLS),
        "log": calls.filter("logged").select(_CALLS),
        "loads": made.select(
            "train_id", "call", "station", "departure", "boarded", "alighted", "load", "left_behind"
        ),
    }
    if running.struck.height:
        due = as_time(pl.col("due_s"), running.timetable.zone)
        tables["disruptions"] = running.struck.with_columns(due=due).drop("due_s")
    return tables


def _findings(legs: pl.LazyFrame, running: Running) -> tuple[int, list[Finding]]:
    """How many riders arrived, and what to say of the days."""
    shares = (pl.col("leg") == 0).sum(), (pl.col("left_behind") > 0).mean().fill_null(0)
    arrived, left, tipped = legs.select(*shares, pl.col("tipped_out").sum()).collect().row(0)
    trains = running.timetable.calls.filter(~pl.col("portion"))["trip"].n_unique()
    text = (
        "{journeys:,} journeys on {trains:,} trains; {left:.1%} of boardings came after being "
        "left behind."
    )
    findings = [headline("simulated", text, journeys=arrived, trains=trains, left=left)]
    if running.struck.height:
        kinds = running.struck.group_by("kind", maintain_order=True).len().iter_rows()
        struck = ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in kinds)
        text = "Trains struck by each kind of disruption: {struck}."
        text += " Riders tipped out: {tipped:,}." * bool(tipped)
        findings.append(headline("disrupted", text, struck=struck, tipped=tipped))
    return arrived, findings
