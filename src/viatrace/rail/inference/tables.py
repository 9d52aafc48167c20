"""The tables that sum over riders: loads, platforms, routes and walks."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats, ranges
from viatrace.rail.inference.assignment import FLOWS, FittedMethod
from viatrace.rail.inference.intervals import Z, left_behind_interval
from viatrace.rail.inference.itineraries import STATES
from viatrace.rail.inference.network.recovery.explained import CELL_S
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.running import DOUBTFUL, MIN_EXITS, exitless
from viatrace.rail.taps.others import OTHER
from viatrace.rail.times import QUARTER_S, as_time, seconds
from viatrace.rail.timetable.arrays import retimed
from viatrace.rail.timetable.layout import PLATFORM, WAY
from viatrace.rail.timetable.portions import fold_portions

QUANTILES = {"p10_s": 0.1, "p50_s": 0.5, "p90_s": 0.9}
# Routes with less of their pair's riders are left out, unless they are someone's likeliest.
MIN_SHARE = 0.005


def call_table(problem: Problem, fitted: FittedMethod, flows: Floats) -> pl.DataFrame:
    """Every call that was made, with its riders. `came` and `left` are when it really did."""
    timetable, zone = fitted.timetable, fitted.timetable.zone
    ran, given = retimed(timetable.service, fitted.shift_s), fitted.changes.filter("made")
    times = {"came": ran.arrival_s, "left": ran.departure_s}
    times |= {name: given[f"given_{name}"].to_numpy() for name in ("arrival", "departure")}
    variances = pl.col("load_variance", "left_variance")
    calls = (
        timetable.describe_calls()
        .hstack(pl.DataFrame(flows * problem.expand, schema=FLOWS, orient="row"))
        .hstack(given.select("listed", "change", "lost_s"))
        .with_columns(
            variances * problem.expand,
            **{name: as_time(pl.lit(pl.Series(s.round(1))), zone) for name, s in times.items()},
            delay_s=pl.Series(times["left"] - times["departure"]).round(1),
            load=(pl.col("boarded") - pl.col("alighted")).cum_sum().over("run").round(9).clip(0),
            trust=pl.lit(1.0) if fitted.trust is None else pl.Series(fitted.trust),
            roster=pl.int_range(pl.len()),
        )
    )
    return fold_portions(calls, [*FLOWS, "load"])


def train_table(fitted: FittedMethod, calls: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    """Every call given or made. One that was not made has no number and no times of its own."""
    timetable, made = fitted.timetable, pl.col("made")
    changes = fitted.changes.with_columns(roster=pl.when(made).then(made.cum_sum() - 1))
    ran = calls.select("roster", "call", "delay_s", arrival="came", departure="left")
    given = as_time(pl.col("given_arrival", "given_departure"), timetable.zone)
    if problem.journeys.until_s is not None and problem.trains.projected_from_s is not None:
        ahead = made & (pl.col("given_departure") > problem.trains.projected_from_s)
        changes = changes.with_columns(
            source=pl.when(ahead).then(pl.lit("forecast")).otherwise("source")
        )
    return (
        changes.hstack(timetable.platforms.select(PLATFORM)[changes["platform"]])
        .filter(~pl.col("portion"))
        .cast({"roster": pl.Int64})
        .join(ran, "roster", "left", maintain_order="left")
        .select(
            "train_id", "call", *PLATFORM, "trip", "arrival", "departure", "source", "change",
            pl.when("listed").then(given),
            pl.when("listed").then("delay_s"),
            *["capacity"] * (changes["capacity"].count() > 0),
        )
    )  # fmt: skip


def until_horizon(calls: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    """The calls until the taps end, and any that are `forecast`."""
    now_s, left_s = problem.journeys.until_s or 0.0, seconds("left")
    calls = calls.filter(left_s <= now_s + problem.horizon_s)
    return calls.with_columns(forecast=left_s > now_s) if problem.horizon_s else calls


def fit_table(cells: pl.DataFrame, calls: pl.DataFrame, zone: str | None) -> pl.DataFrame:
    """Half hours are by the train times' own clock, which may be offset from the gates'."""
    towards = calls.group_by(WAY).agg(pl.col("towards").mode().min())
    explained, recovered = pl.col("explained"), pl.col("recovered")
    status = (
        pl.when(pl.col("exits") < MIN_EXITS).then(pl.lit("untested"))
        .when(explained < DOUBTFUL).then(pl.lit("doubtful"))
        .when(recovered > 0).then(pl.lit("recovered"))
        .otherwise(pl.lit("fits"))
    )  # fmt: skip
    return cells.join(towards, WAY, "left", maintain_order="left").select(
        *WAY, "towards", as_time(pl.col("cell") * CELL_S, zone).alias("period"),
        "trains", "recovered", "exits", "gain", "explained", status=status,
    )  # fmt: skip


def load_table(calls: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    cautions = (
        pl.when(pl.col("trust") < DOUBTFUL).then(pl.lit("poor_fit"))
        .when(pl.col("line").is_in(exitless(problem)[1].implode())).then(pl.lit("few_exits"))
    )  # fmt: skip
    left = left_behind_interval(
        pl.col("left_behind"), pl.col("left_variance"), pl.col("exposed"), problem
    )
    loads = calls.select(
        "train_id", "call", "station", "line", "direction", "trip", "arrival", "departure",
        "delay_s", "boarded", "alighted", "load", "left_behind", "low", "high",
        *["counted"] * problem.sampled,
        left_behind_low=left[0], left_behind_high=left[1], caution=cautions,
    )  # fmt: skip
    if problem.horizon_s:
        loads = loads.with_columns(calls["forecast"])
    if not calls["capacity"].count():
        return loads
    return loads.with_columns(calls["capacity"], load_factor=calls["load"] / calls["capacity"])


def platform_table(calls: pl.DataFrame, arrivals: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    """Riders count in the quarter hour in which their train leaves; `arrivals` as they come."""
    riders, stranded = pl.col("riders"), pl.min_horizontal("stranded", "riders")
    boarding = (
        calls.filter(pl.col("boarded") + pl.col("left_behind") > 1e-6)
        .group_by("platform", period=pl.col("left").dt.truncate(f"{QUARTER_S}s"))
        .agg(
            pl.col("transfers", "wait_s", "stranded", "left_variance", "exposed").sum(),
            riders=pl.col("boarded").sum(),
            refusals=pl.col("left_behind").sum(),
        )
    )
    arrivals = arrivals.cast(dict(boarding.select("platform").schema)).with_columns(  # type: ignore[arg-type]
        as_time(pl.col("period"), problem.timetable.zone)
    )
    both = boarding.join(arrivals, ["platform", "period"], "full", coalesce=True).fill_null(0)
    # A rider who is refused again and again is still one rider.
    variance = pl.col("left_variance") * (stranded / pl.col("refusals")).fill_nan(1).clip(0, 1)
    low, high = left_behind_interval(stranded, variance, pl.col("exposed"), problem)
    forecast = {}
    if (now_s := problem.journeys.until_s) is not None:
        both = both.filter(seconds("period") < now_s + problem.horizon_s)
        forecast = {"forecast": seconds("period") + QUARTER_S > now_s} if problem.horizon_s else {}
    return (
        both.hstack(problem.timetable.platforms.select(*PLATFORM, "towards")[both["platform"]])
        .select(
            *PLATFORM, "towards", "period", "riders",
            pl.min_horizontal("transfers", "riders"),
            mean_wait_s=(pl.col("wait_s") / riders).fill_nan(None).clip(0),
            left_behind=stranded,
            left_behind_share=(stranded / riders).fill_nan(None).clip(0, 1),
            refusals="refusals",
            left_behind_low=low,
            left_behind_high=high,
            arrivals=pl.col("arrivals") * problem.expand,
            arrivals_wait_s=(pl.col("waited_s") / pl.col("arrivals")).fill_nan(None),
            **forecast,
        )
        .sort(*PLATFORM, "period")
    )  # fmt: skip


def type_table(problem: Problem, journeys: pl.LazyFrame, paces: Floats | None) -> pl.DataFrame:
    """Each type of rider's pace, and its mean journey."""
    by, weight = OTHER + str(problem.days.by), pl.col("weight").filter(status="assigned")

    def mean(values: pl.Expr) -> pl.Expr:
        known = values.filter(status="assigned")
        return (known.dot(weight) / weight.filter(known.is_not_null()).sum()).fill_nan(None)

    found = journeys.group_by(type=pl.col(by).cast(pl.String)).agg(
        journeys=pl.len(),
        riders=weight.sum(),
        **{name: mean(pl.col(name)) for name in (*STATES, "left_behind", "probability")},
        transfer_share=mean((pl.col("legs") > 1) * 1.0),
    )
    table = found.collect(engine="streaming")
    if paces is not None:
        pace, reach = paces[:, 0], np.exp(Z * np.sqrt(paces[:, 1]))
        kinds = pl.Series(problem.journeys.kinds, dtype=pl.String)
        own = pl.DataFrame({"type": kinds, "pace": pace, "low": pace / reach, "high": pace * reach})
        table = own.join(table, "type", "right", nulls_equal=True).select(
            "type", pl.exclude("type")
        )
    return table.sort("type", nulls_last=True)


def route_table(problem: Problem, riders: Floats, journeys: pl.LazyFrame) -> pl.DataFrame:
    """Shares are expected ones; times are those of the journeys whose likeliest route it is."""
    routes, timetable = problem.routes, problem.timetable
    names, used = timetable.stations["station"], np.flatnonzero(riders)
    origin, destination = np.divmod(routes.pair[used], len(names))
    legs = routes.legs[used]
    ride = routes.chains.ride[ranges(routes.chains.leg_start[used], legs)]
    example = routes.rides.example[ride]
    ways = (
        timetable.describe_rides(example, example + routes.rides.calls[ride])
        .group_by(pl.Series("place", np.repeat(np.arange(len(used)), legs)), maintain_order=True)
        .agg(
            lines=pl.col("line").str.join(" > "),
            via=pl.col("board_station").slice(1).str.join(" > "),
        )
    )
    key = ["origin", "destination", "route"]
    duration_s = (pl.col("tap_out") - pl.col("tap_in")).dt.total_seconds().cast(pl.Float32)
    times = (
        journeys.drop_nulls("route")
        .select(pl.col("origin", "destination").cast(pl.Enum(names)), "route", s=duration_s)
        .collect(engine="streaming")
        .group_by(key)
        .agg(journeys=pl.len(), **_quantiles("s"))
        .with_columns(pl.col("origin", "destination").cast(pl.String))
    )
    table = ways.select(
        origin=names[origin],
        destination=names[destination],
        route=pl.Series(routes.number[used], dtype=pl.Int8),
        lines="lines",
        via="via",
        transfers=pl.Series(legs - 1, dtype=pl.Int8),
        riders=pl.Series(riders[used]),
    ).join(times, on=key, how="left", maintain_order="left")
    share = pl.col("riders") / pl.col("riders").sum().over(key[:2])
    table = table.filter((share >= MIN_SHARE) | pl.col("journeys").is_not_null())
    return table.insert_column(7, share.alias("share")).with_columns(
        pl.col("journeys").fill_null(0)
    )


def observed_walks(journeys: pl.LazyFrame) -> pl.DataFrame:
    """The walks in the likeliest itineraries, for a method that has no model of them."""
    return pl.concat(
        journeys.drop_nulls(f"{kind}_s")
        .group_by(station=end)
        .agg(riders=pl.len().cast(pl.Float64), **_quantiles(f"{kind}_s"))
        .select(
            pl.lit(kind).alias("kind"),
            "station",
            pl.lit("all").alias("period"),
            "riders",
            *QUANTILES,
        )
        .sort("station")
        for kind, end in (("access", "origin"), ("egress", "destination"))
    ).collect()


def _quantiles(column: str) -> dict[str, pl.Expr]:
    return {
        name: pl.col(column).quantile(q, "linear").cast(pl.Float64) for name, q in QUANTILES.items()
    }
