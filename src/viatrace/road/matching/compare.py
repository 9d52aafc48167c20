"""`compare_matchers`: several matchers on the same GPS, scored against true routes."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.errors import InputError
from viatrace.io.results import Account, Finding, Match, MatcherComparison, Private, headline
from viatrace.io.tables import Column, Schema, Source, pick_schema, read_table, result_table
from viatrace.road.columns import id_column, road_settings
from viatrace.road.matching.match import match
from viatrace.road.matching.metrics import score_fixes, score_routes
from viatrace.road.matching.registry import MatcherName, check_matcher
from viatrace.road.network import Network, read_network
from viatrace.settings import DaskClient, DateOrder, Mode, documented

PLAIN_MATCHERS = "hmm", "fmm", "st"
BY_FIX = "ahd", "point_f_score", "point_bleu"
TRUE_ROUTES = Schema("true routes", [id_column("trip_id"), id_column("link_id")])
TRUE_LINKS, UNLABELLED = Schema("GPS", [Column("true_link_id", "id")]), Schema("GPS", [])


@documented
def compare_matchers(
    gps: Source,
    network: Network | Source,
    *,
    truth: Source,
    matchers: Sequence[MatcherName | str | Path] | None = None,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    lat_first: bool = False,
    network_crs: str | None = None,
    two_way: str | None = None,
    interval_s: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
    workdir: str | Path | None = None,
) -> MatcherComparison:
    """Score matchers on AHD, F-score and BLEU, by fix and by link, and on mismatch.

    The scores by fix need a true_link_id column in the GPS.

    Args:
        gps: Fixes with a time, a place and an id, in one table or a folder of them.
        network: The map: an OSM extract, or a table or layer of links.
        truth: The true routes, as trip_id and link_id in driving order.
        matchers: Names or trained folders; hmm, fmm and st by default.
    """
    settings, matchers = road_settings(locals()), matchers or PLAIN_MATCHERS
    for matcher in matchers:
        check_matcher(matcher)
    network = settings.bind(read_network)(network)
    gps = result_table(gps, "gps") or gps
    true = read_table(result_table(truth, "truth") or truth, TRUE_ROUTES, settings)
    unknown = true.frame.filter(pl.Series(_rows_of(true.frame["link_id"], network) < 0))
    if len(unknown):
        message = f'link "{unknown["link_id"][0]}" is not in the network. Give the one it is from.'
        raise true.error(unknown["row"][0], message)
    routes = true.frame.select("trip_id", "link_id")
    labelled = pick_schema(gps, [TRUE_LINKS, UNLABELLED], settings) is TRUE_LINKS
    true_links = read_table(gps, TRUE_LINKS, settings).frame if labelled else pl.DataFrame()

    scores, trips = [], []
    for matcher in matchers:
        began = time.perf_counter()
        found = settings.bind(match)(gps, network, matcher=matcher, mend=False)
        seconds = time.perf_counter() - began
        if not found.points["trip_id"].is_in(routes["trip_id"].implode()).any():
            raise InputError(f"{true.name}: none of its trip ids is in the GPS. They must agree.")
        each = score_trips(found, routes)
        trips.append(each.select(pl.lit(str(matcher)).alias("matcher"), pl.all()))
        means = each.select(pl.mean("segment_ahd", "f_score", "bleu", "mismatch")).row(
            0, named=True
        )
        fixes = _score_fixes(found.points, routes, true_links)
        scores.append({"matcher": str(matcher), **fixes, **means, "seconds": seconds})
    inputs = found.summary["inputs"] | {"truth": true.files}
    summary = Account(inputs, mode=network.mode).summary(
        settings.recorded(matchers=list(map(str, matchers))),
        map(_finding, sorted(scores, key=lambda row: row["mismatch"])),
        rows=found.summary["rows"],
        true_links=len(routes),
    )
    frame = pl.DataFrame(scores, schema_overrides=dict.fromkeys(BY_FIX, pl.Float64))
    return MatcherComparison(summary, {"scores": frame, "trips": pl.concat(trips)})


def score_trips(found: Match, truth: pl.DataFrame) -> pl.DataFrame:
    """Each true trip's scores, beside the confidence that the matcher stated."""
    weight = pl.col("length_m") + 1e-9
    stated = found.routes.group_by("trip_id").agg(
        confidence=pl.when(pl.col("confidence").is_not_null().any()).then(
            (pl.col("confidence") * weight).sum() / weight.sum()
        )
    )
    links = found.links.select("link_id", "length_m")
    against = links.with_columns(pl.col("link_id") + ":r")  # a true route may go the wrong way
    links = pl.concat([links, against]).unique("link_id", keep="first")
    scores = score_routes(found.traversals.select("trip_id", "link_id"), truth, links)
    return scores.join(stated, on="trip_id", how="left", maintain_order="left")


def _rows_of(ids: pl.Series, network: Network) -> Ints:
    """The row of each link, or of the one that it goes against; -1 if there is neither."""
    return np.maximum(network.index_of(ids), network.index_of(ids.str.strip_suffix(":r")))


def _score_fixes(
    points: pl.DataFrame, routes: pl.DataFrame, true_links: pl.DataFrame
) -> dict[str, Any]:
    """An unmatched fix is wrong."""
    points = points.join(routes, on="trip_id", how="semi")
    on_route = len(points.join(routes, on=["trip_id", "link_id"], how="semi")) / len(points)
    scores: dict[str, Any] = dict.fromkeys(BY_FIX)
    if "true_link_id" in true_links:
        labelled = points.join(true_links.drop_nulls("true_link_id"), on="row")
        scores |= score_fixes(labelled.sort("time", "row")) if len(labelled) else {}
    return scores | {"on_route": on_route}


def _finding(row: dict[str, Any]) -> Finding:
    text = "{matcher}: mismatch {mismatch:.3f}, " + "AHD {ahd:.3f}, " * (row["ahd"] is not None)
    name = Private(row["matcher"], Path(row["matcher"]).name)
    scores = {key: row[key] for key in ("mismatch", "ahd", "f_score", "bleu")}
    return headline(
        "scores", text + "F-score {f_score:.3f}, BLEU {bleu:.3f}.", matcher=name, **scores
    )
