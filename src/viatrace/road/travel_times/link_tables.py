"""The `turns`, `bottlenecks` and `selected` tables, from what was counted."""

import polars as pl
from scipy.special import stdtrit

from viatrace.arrays import Flags
from viatrace.road.network import Network
from viatrace.road.network.classes import movements
from viatrace.road.travel_times.counting import IS_SHARED, CountPlan, Counts
from viatrace.road.travel_times.reliability import UPPER

BOTTLENECKS = 500
HOUR_MS = 3_600_000


def described(network: Network, links: pl.Series) -> pl.DataFrame:
    """The columns by which a reader knows each of these links."""
    known = network.links.select(pl.col("^(link_id|name|road_class|length_m|geometry)$"))[links]
    return (
        known if "name" in known else known.insert_column(1, pl.lit(None, pl.String).alias("name"))
    )


def turns_table(counts: Counts, plan: CountPlan) -> pl.LazyFrame:
    """Its text is looked up as it is written, since a month makes millions of rows."""
    network, (_, source, target) = plan.network, plan.network.graph.turns
    ids = network.links["link_id"]
    of_turn = {
        "node_id": network.links["to_node"].gather(source),
        "from_link": ids.gather(source),
        "to_link": ids.gather(target),
        "movement": movements(network),
    }
    factor = pl.Series(plan.usual.turn_factor).gather(counts.turns["turn"])
    rows = counts.turns.select(
        "turn", "cell", "trips", IS_SHARED,
        delay_s=(pl.col("wait_ms") / pl.col("trips") / 1000 * factor).round(1),
    )  # fmt: skip
    named = pl.LazyFrame(of_turn).with_row_index("turn").cast({"turn": pl.Int32})
    return (
        rows.lazy()
        .join(named, "turn", "left", maintain_order="left")
        .select(*of_turn, *plan.periods.labels(), "trips", "delay_s", "shared")
    )


def bottlenecks_table(counts: Counts, plan: CountPlan) -> pl.DataFrame:
    """The links on which most time was lost, against running in light traffic with no wait."""
    lost, trips = pl.col("lost_ms"), pl.col("trips")
    links = counts.losses.group_by("link", maintain_order=True).agg(
        pl.col("trips", "lost_ms", "squares", "wait_ms").sum(),
        pl.col("vehicles").bitwise_or(),
        cell=pl.col("cell")
        .filter(IS_SHARED)
        .get(lost.filter(IS_SHARED).arg_max(), null_on_oob=True),
    )
    links = links.filter(lost > 0, trips > 1)
    variance = (pl.col("squares") * 1e6 - lost.cast(pl.Float64) ** 2 / trips) * trips / (trips - 1)
    margin = pl.Series(stdtrit(links["trips"].to_numpy() - 1.0, UPPER)) * variance.clip(0).sqrt()
    hours = {"hours_lost": lost, "low": (lost - margin).clip(0), "high": lost + margin}
    hours["junction_hours"] = pl.min_horizontal("wait_ms", lost)
    worst = links.with_columns(**{name: (ms / HOUR_MS).round(4) for name, ms in hours.items()})
    worst = worst.sort(-lost, "link").head(BOTTLENECKS)
    figures = worst.select(
        "trips",
        *hours,
        (lost / trips / 1000).round(1).alias("delay_s"),
        *plan.periods.labels(),
        IS_SHARED,
    ).rename({"day_type": "worst_day_type", "period": "worst_period"})
    return _beside(plan.network, worst["link"], figures).with_row_index("rank", 1)


def selected_table(counts: Counts, network: Network, selected: Flags) -> pl.DataFrame:
    """Where the trips that use the selected links come from and go."""
    figures = counts.selected.select(
        "trips",
        IS_SHARED,
        share=pl.col("trips") / len(counts.users),
        selected=selected[counts.selected["link"]],
    )
    return _beside(network, counts.selected["link"], figures)


def _beside(network: Network, links: pl.Series, figures: pl.DataFrame) -> pl.DataFrame:
    return described(network, links).hstack(figures).select(pl.exclude("geometry"), "geometry")
