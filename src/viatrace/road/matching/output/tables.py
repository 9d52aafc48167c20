"""A partition's matched trips as the `points`, `routes`, `traversals` and `vehicles` tables."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, Records, run_of, totals
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.output.confidence import DOUBTS, assess
from viatrace.road.matching.output.drawing import draw_pieces, locate
from viatrace.road.matching.output.placing import Placed
from viatrace.road.traces.attributes import unmarked
from viatrace.road.traces.clean import Cleaned
from viatrace.road.traces.trips import Status

STATUS_NAMES = pl.Series([status.name.lower() for status in Status])
# A link counts as driven end to end if no more than this is missing.
WHOLE_WITHIN_M = 0.01


def points_table(roads: Roads, ids: pl.Series, cleaned: Cleaned, points: Records) -> pl.DataFrame:
    rows, at = len(cleaned.rows), cleaned.row_of_fix
    status, link, drawn_m = cleaned.status.copy(), np.full(rows, -1, np.int32), np.zeros(rows)
    status[at], link[at], drawn_m[at] = points["status"], points["link"], points["offset_m"]
    status[link >= roads.lawful_links] = Status.WRONG_WAY
    order = np.argsort(cleaned.rows["row"].to_numpy(), kind="stable")
    status, link, drawn_m = status[order], link[order], drawn_m[order]
    lon, lat = locate(roads, link, drawn_m)
    offset_m = np.where(link < 0, np.nan, drawn_m * _stretch(roads, link))
    given = cleaned.rows[order]
    return pl.DataFrame(
        [
            given["row"],
            given["trip_id"],
            STATUS_NAMES.gather(status).alias("status"),
            ids.gather(pl.Series(link).scatter(np.flatnonzero(link < 0), None)),
            pl.Series("offset_m", offset_m, nan_to_null=True),
            *given.select("time", "lon", "lat"),
            pl.Series("matched_lon", lon, nan_to_null=True),
            pl.Series("matched_lat", lat, nan_to_null=True),
        ]
    )


def route_tables(
    roads: Roads, ids: pl.Series, cleaned: Cleaned, placed: Placed
) -> dict[str, pl.DataFrame]:
    """`routes` and `traversals`."""
    legs, clock = placed.legs, cleaned.rows["time"].dtype
    start = np.append(np.flatnonzero(legs["begins"]), len(legs))
    piece_of_leg, trip = run_of(start), legs["trip"][start[:-1]]
    piece = (np.arange(len(trip)) - np.searchsorted(trip, trip)).astype(np.int32)
    drawn_m = legs["to_m"] - legs["from_m"]
    metres = drawn_m * _stretch(roads, legs["link"])
    banned, wrong_way = _banned(roads, legs), legs["link"] >= roads.lawful_links
    untimed = cleaned.trips.fixes["untimed"][cleaned.trips.start[:-1]]
    blank = np.flatnonzero(untimed[legs["trip"]])
    sure = assess(roads, cleaned.trips, placed, start)
    traversals = pl.DataFrame(
        {
            "trip_id": cleaned.labels["trip_id"].gather(legs["trip"].copy()),
            "piece": piece[piece_of_leg],
            "link_id": ids.gather(legs["link"].copy()),
            "enter": _times(legs["enter_s"], clock).scatter(blank, None),
            "leave": _times(legs["leave_s"], clock).scatter(blank, None),
            "metres": metres,
            "inferred": legs["fixes"] == 0,
            "full": drawn_m >= roads.links["length_m"][legs["link"]] - WHOLE_WITHIN_M,
            "banned_turn": banned,
            "wrong_way": wrong_way,
            **_confidence(sure.leg, sure.leg_doubt),
        }
    )

    def total(values: Floats) -> Floats:
        return totals(piece_of_leg, values, len(trip))

    labels = cleaned.labels[trip]
    taken_s = (traversals["leave"] - traversals["enter"]).dt.total_milliseconds() / 1000
    routes = {
        "trip_id": labels["trip_id"],
        "piece": piece,
        "vehicle_id": labels["vehicle_id"],
        "depart": traversals["enter"].gather(start[:-1]),
        "arrive": traversals["leave"].gather(start[1:] - 1),
        "links": _as_lists(traversals["link_id"], piece_of_leg),
        "link_s": _as_lists(taken_s, piece_of_leg),
        "length_m": total(metres),
        **_confidence(sure.piece, sure.piece_doubt),
        "pieces": np.bincount(trip)[trip].astype(np.int32),
        "occupied": labels["occupied"],
        "banned_turns": total(banned).astype(np.int32),
        "wrong_way": total(wrong_way).astype(np.int32),
    }
    ours = {name.casefold() for name in (*routes, "geometry")}
    routes |= {"gps_" * (c.name.casefold() in ours) + c.name: c for c in unmarked(labels)}
    routes["geometry"] = draw_pieces(roads, legs, start)
    return {"routes": pl.DataFrame(routes), "traversals": traversals}


def vehicles_table(cleaned: Cleaned, noise: Records) -> pl.DataFrame:
    """What was estimated for each vehicle; for each trip, where vehicles are not named."""
    trips = cleaned.trips
    first = np.flatnonzero(np.diff(trips.vehicle, prepend=-1))
    step_s = np.diff(trips.fixes["time_s"], append=0)
    step_s[trips.start[1:] - 1] = step_s[trips.fixes["untimed"]] = np.nan
    fix_start = np.append(trips.start[first], len(step_s))
    # Each vehicle's median step: the NaN after each of its trips sorts last.
    trip_count = np.diff(first, append=len(trips.vehicle))
    middle = fix_start[:-1] + (np.diff(fix_start) - trip_count) // 2
    labels = cleaned.labels[first]
    return pl.DataFrame(
        {
            "vehicle_id": labels["vehicle_id"],
            "trip_id": labels["trip_id"].set(labels["vehicle_id"].is_not_null(), None),
            "trips": trip_count,
            "fixes": np.diff(fix_start),
            "interval_s": pl.Series(
                step_s[np.lexsort((step_s, run_of(fix_start)))[middle]], nan_to_null=True
            ),
            "noise_m": noise["sigma_m"][first],
            "drift": noise["drift"][first],
            "drift_s": noise["drift_s"][first],
        }
    )


def usage_table(legs: Records) -> pl.DataFrame:
    """How many trips drove each link, by its index."""
    driven = np.sort(legs["link"].astype(np.int64) << 32 | legs["trip"])
    link, trips = np.unique(driven[np.diff(driven, prepend=-1) > 0] >> 32, return_counts=True)
    return pl.DataFrame({"link": link, "trips": trips})


def _confidence(chance: Floats, doubt: Ints) -> dict[str, pl.Series]:
    return {
        "confidence": pl.Series(chance.round(4), nan_to_null=True),
        "doubt": pl.Series([None, *DOUBTS]).gather(doubt + 1),
    }


def _as_lists(values: pl.Series, group: Ints) -> pl.Series:
    """One list for each run of `group`. Polars alone does it: PyArrow would import pandas."""
    frame = pl.LazyFrame({"group": pl.Series(group).set_sorted(), "values": values})
    return frame.group_by("group", maintain_order=True).all().collect(engine="in-memory")["values"]


def _stretch(roads: Roads, link: Ints) -> Floats:
    """Stated length over drawn length: distances are reported in the network's own metres."""
    drawn_m = roads.shapes.along_m[roads.shapes.start[link + 1] - 1]
    return roads.graph.length_m[link] / np.maximum(drawn_m, 1e-9)


def _banned(roads: Roads, legs: Records) -> Floats:
    """Whether each leg was entered by a banned turn."""
    entered = np.roll(legs["link"], 1).astype(np.int64) << 32 | legs["link"]
    return np.isin(entered, roads.bans) & ~legs["begins"]


def _times(seconds: Floats, clock: pl.DataType) -> pl.Series:
    return pl.Series(np.round(seconds * 1000).astype(np.int64) * 1000).cast(clock)
