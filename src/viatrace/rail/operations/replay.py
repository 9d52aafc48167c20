"""A run's riders on other trains: what would change, and by how much."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import polars as pl

from viatrace.errors import MissingOptionError, require_within
from viatrace.io.results import Account, Inference, Replay, caveat, note
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source
from viatrace.parallel import map_partitions
from viatrace.rail.columns import rail_settings
from viatrace.rail.inference.findings import count_statuses
from viatrace.rail.operations import answer, appraisal
from viatrace.rail.operations.closures import closed, read_closures
from viatrace.rail.operations.past import Past, files_of
from viatrace.rail.operations.tallies import DayTallies, tally_day
from viatrace.rail.operations.travel import ReplaySetup
from viatrace.rail.operations.travellers import REPLAYED
from viatrace.rail.times import date_of, day_number, describe_days
from viatrace.rail.timetable.capacity import capacity_record, with_capacity
from viatrace.rail.timetable.repair import SAME_TRAIN_S
from viatrace.rail.timetable.source import Trains
from viatrace.settings import DaskClient, DateOrder, documented

DEMANDS = (0.1, 5)
# Small days vary most, and are drawn most often: until so many riders have been, within limits.
DRAWN_RIDERS, DRAWS = 800_000, (2, 16)


@documented
def replay(
    result: Inference | str | Path,
    trains: Source,
    *,
    capacity: float | Source | None = None,
    demand: float = 1.0,
    close: Sequence[str] = (),
    stations: Source | None = None,
    date: date | str | None = None,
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
) -> Replay:
    """Send a run's riders through another timetable, capacity or demand, and measure the change.

    Args:
        result: What a rail run gave, or its folder.
        trains: The new train times: an edit of the run's, or of its trains table, or any others.
        capacity: New riders per train, or a table of them by train or line.
        demand: A factor on the riders: 1.2 is a fifth more.
        close: A station that trains pass, or a stretch on which none run, as "A to B".
        stations: Aliases, coordinates and walks, besides those that the run knew.
        date: The day of the new train times that stands for the riders' first, if it is another.
    """
    settings = rail_settings(locals())
    require_within("demand", demand, *DEMANDS)
    past = Past(result if isinstance(result, Inference) else Inference.load(result), settings)
    opened = past.open(trains, stations)
    size, size_files = capacity_record(capacity)
    account = Account({"result": files_of(past.result), "trains": opened.files, **size_files})
    later = _days_later(past, opened, date, account)
    as_ran = past.edits_the_run(opened, later)
    base = past.ran if as_ran else past.given
    new = with_capacity(past.lay_out(opened, as_ran=as_ran, days_later=later), capacity, settings)
    edits = answer.changed_trains(base, new)
    close = [close] if isinstance(close, str) else list(close)
    closures = read_closures(close, new, past.state.summary["aliases"] | opened.aliases)
    timetables = base, closed(new, closures)

    replayed = past.result.scan("journeys").filter(pl.col("status").is_in(REPLAYED))
    sizes = replayed.select(pl.sum("weight"), each=pl.mean("weight"))
    riders, each = sizes.collect(engine="streaming").row(0)
    draws = min(max(round(DRAWN_RIDERS / max(riders, 1)), DRAWS[0]), DRAWS[1])
    setup, scratch = (
        ReplaySetup(past, timetables, demands=[1.0, demand]),
        Scratch("replay", [], settings),
    )
    days, journeys = _replay_days(past, setup, draws, scratch.path)

    doubt = appraisal.QUEUE_DOUBT + appraisal.CAPACITY_DOUBT * bool(past.estimated_capacity)
    doubt += appraisal.SAMPLE_DOUBT * (1 - 1 / max(each, 1))
    flows = [pl.concat(day.calls[side] for day in days) for side in range(2)]
    measures, sampling = pl.concat(d.measures for d in days), sum(d.sampling for d in days)
    totals = appraisal.appraisal_table(measures, timetables, doubt, sampling)
    loads = appraisal.load_table(timetables, flows, doubt)
    places = (
        pl.concat([base.stations, new.stations]).unique("station", keep="first").sort("station")
    )
    tables: dict[str, pl.DataFrame | pl.LazyFrame] = {
        "appraisal": totals,
        "journeys": journeys,
        "loads": loads,
        "platforms": appraisal.platform_table(timetables, flows, doubt),
        "effects": pl.concat(day.effects for day in days).sort("origin", "period"),
        "stations": places.select("station", "name", "lon", "lat"),
    }
    changes = answer.describe_change(edits, loads, demand, closures, places)
    account.tally["journeys"] = count_statuses(journeys)
    copies = [t.summary["repairs"].get("copied_trains", 0) for t in (base, new)]
    if copies[1] > copies[0]:
        text = f"Trains left out, as each leaves within {SAME_TRAIN_S} s of another all along its "
        text += "way: {trains:,}."
        account.findings.append(caveat("copied_trains", text, trains=copies[1] - copies[0]))
    account.findings += opened.cautions
    said = [
        *answer.headlines(totals, changes, len(days), demand),
        *answer.doubts(past, totals, loads, as_ran=as_ran),
    ]
    summary = account.summary(
        settings.recorded(**size, demand=demand, close=tuple(close), date=date),
        said,
        changes=changes,
        figures={"days": len(days), "draws": draws, "base": "as_ran" if as_ran else "given"},
        estimated={"capacity": past.estimated_capacity},
    )
    return Replay(summary, tables, keep=scratch)


def _replay_days(
    past: Past, setup: ReplaySetup, draws: int, folder: Path
) -> tuple[list[DayTallies], pl.LazyFrame]:
    """Each day's tallies; and the `journeys` table, which goes to disk a day at a time."""
    days: list[DayTallies] = []
    for day in map_partitions(
        tally_day, (setup, draws), past.days(), past.settings, "Replaying days"
    ):
        day.journeys.write_parquet(folder / f"{len(days)}.parquet", compression="lz4")
        days.append(day._replace(journeys=day.journeys.clear()))
    others = past.result.scan("journeys").filter(~pl.col("status").is_in(REPLAYED))
    others = others.select("journey_id", "origin", "destination", "tap_in", "weight", "status")
    rest = pl.concat([days[0].journeys, others.collect()], how="diagonal")
    rest.write_parquet(folder / f"{len(days)}.parquet")
    files = [folder / f"{k}.parquet" for k in range(len(days) + 1)]
    return days, pl.scan_parquet(files, glob=False)


def _days_later(past: Past, trains: Trains, day: date | str | None, account: Account) -> int:
    """How many days after the riders' are the trains that they are to ride."""
    days: list[int] = past.spans["day"].to_list()
    if not trains.days or (day is None and set(days) & set(trains.days)):
        return 0
    if day is None and (len(days) > 1 or len(trains.days) > 1):
        alike = [each for each in trains.days if (each - days[0]) % 7 == 0] or trains.days
        raise MissingOptionError(
            f"{trains.name}: covers {describe_days(trains.days)}, and the riders are of "
            f"{describe_days(days)}.",
            {"date": str(date_of(alike[0]))},
            "That day's trains will then stand for their first day's.",
        )
    later = (trains.days[0] if day is None else day_number(day)) - days[0]
    if later:
        text = "The new train times are of another day, and are moved to the riders'."
        account.findings.append(note("other_day", text))
    return later
