"""A link table's columns as OSM's tags, so that a profile judges its rows as it does ways."""

from functools import cache

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Ints
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import to_flags, to_text
from viatrace.road.network.directions import AGAINST, ALONG, BOTH, CLOSED
from viatrace.road.network.profiles import Profile, Tags
from viatrace.road.network.profiles.profile import ABSENT, DIRECTIONS, PATH_CLASSES, is_set, lanes

_OURS = {"highway": "road_class", "maxspeed": "speed_kmh"}
# Mostly as a Shapefile cuts them short.
_OTHER_NAMES = {"motor_vehicle": "motor_vehi", "lanes:forward": "lanes_forw"}
_OTHER_NAMES |= {"lanes:backward": "lanes_back", "maxspeed:forward": "maxspeed_f"}
_OTHER_NAMES |= {"maxspeed:backward": "maxspeed_b"}
_OTHER_NAMES |= {"oneway:bicycle": "oneway_bic", "bike_facility": "bike_facil"}
_OTHER_NAMES |= {"cycleway:left": "cycleway_l", "cycleway:right": "cycleway_r"}
_OTHER_NAMES |= {"cycleway:both": "cycleway_b", "ped_facility": "ped_facili"}
_OTHER_NAMES |= {"bicycle": "bike", "foot": "walk"}
_GEOFABRIK = {f"trackgrade{grade}": "track" for grade in range(1, 6)}
# Which a GIS may store as 1 or true.
_YES_OR_NO = ("bicycle", "foot", "oneway:bicycle", "oneway:foot")
_TRUE = "^([Tt]rue|1)$"
_OSM_CLASS_HEADERS = ("highway", "fclass")


def listed_value(text: pl.Expr, part: int = 0) -> pl.Expr:
    """One of the values that OSMnx lists for a merged edge, as in "['20', '30']", or the last."""
    value = r"""(?:'[^']*'|"[^"]*"|[^,'"\]]+)"""
    pattern = (
        rf"""^\[(?:{value}, ){{0,{part}}}(?:'([^']*)'|"([^"]*)"|(True|False|\d+))(?:,.*|\])$"""
    )
    return text.str.replace(pattern, "${1}${2}${3}")


def _are_figures(cells: pl.Series) -> bool:
    return cells.dtype != pl.List and cells.cast(pl.Float64, strict=False).count() == cells.count()


class TableTags:
    """In a layer of OSM's ways every tag counts; in any other table, class, speed and lanes.

    For cycling and walking, so do the tags that speak of them alone.
    """

    def __init__(self, table: Table, profile: Profile) -> None:
        self.frame, self.profile = table.frame, profile
        self._names = {plain(name): name for name in table.frame.columns}
        self._oneway = pl.Series(dtype=pl.String)  # of each row, once `directions` has found it
        self._column = cache(self._find_column)
        known = {plain(name): name for name in (*profile.class_kmh, *PATH_CLASSES)}
        labels = self._column("highway")
        labels = pl.Series(dtype=pl.String) if labels is None else labels.drop_nulls()
        distinct = labels.unique().to_frame("label")
        self._parts = 1 + max(
            (label.count(",") for label in distinct["label"] if label.startswith("[")), default=1
        )
        header = plain(table.headers.get("road_class", ""))
        access = map(self._column, ("access", *profile.access_keys))
        tagged = any(cells is not None and not _are_figures(cells) for cells in access)
        known |= _GEOFABRIK | ({"unknown": "road"} if header == "fclass" else {})
        self._classes = {
            label: known[plain(label)]
            for part in range(self._parts)
            for label in distinct.select(listed_value(pl.first(), part)).to_series()
            if plain(label) in known
        }
        self.is_osm = (header in _OSM_CLASS_HEADERS or tagged) and (
            2
            * labels.to_frame()
            .select(listed_value(pl.first()).is_in(list(self._classes)).sum())
            .item()
            > len(labels)
        )

    def directions(self, stated: Ints | None) -> Ints:
        """The `stated` directions, less those that tags close. None: the rows are directed."""
        if stated is None and self.profile.active:  # they may go against a directed row
            stated = np.full(self.frame.height, ALONG)
        oneway = ABSENT
        if stated is not None:
            codes = {BOTH: "no", ALONG: "yes", AGAINST: "-1"}
            self._oneway = pl.Series(stated).replace_strict(codes, default=None)
            oneway = pl.lit(self._oneway)
        forward, backward = np.ones((2, self.frame.height), np.bool_)
        # A merged edge is open only if all its ways are.
        for part in range(self._parts if self.is_osm and "key" in self.frame else 1):
            tag = self._access_tags(part, oneway)
            forward &= self._values(self.profile.is_open(tag, "forward")).to_numpy()
            if stated is not None:
                backward &= self._values(self.profile.is_open(tag, "backward")).to_numpy()
        shut = np.bool_(False) if stated is None else stated == CLOSED
        one_way = stated is None or ~backward
        cases = [shut | ~(forward | (backward & (stated is not None))), one_way, ~forward]
        return np.select(np.broadcast_arrays(*cases), [CLOSED, ALONG, AGAINST], BOTH)

    def describe(self, links: pl.DataFrame, backwards: Flags, shared: Flags) -> pl.DataFrame:
        """The links with their class, speed and lanes, which a `shared` row counts both ways."""
        rows = links["row"]

        def tag(key: str) -> pl.Expr:
            wanted = self._counts(key) or key.startswith(("highway", "maxspeed", "lanes"))
            return self._tag(key, rows=rows) if wanted else ABSENT

        def stated(name: str) -> pl.Expr | None:
            return pl.col(name) if name in links else None

        turned, two_way = pl.lit(pl.Series(backwards)), pl.lit(pl.Series(shared))
        speeds = [self.profile.speed_kmh(tag, way, stated("speed_kmh")) for way in DIRECTIONS]
        columns = {"speed_kmh": pl.when(turned).then(speeds[1]).otherwise(speeds[0])}
        if self.is_osm or "lanes" in links:
            counts = [lanes(tag, way, two_way, stated("lanes")) for way in DIRECTIONS]
            columns["lanes"] = pl.when(turned).then(counts[1]).otherwise(counts[0])
        if self.profile.active:
            columns |= self._details(tag, turned, links)
        if self.is_osm:
            columns["name"] = pl.coalesce(tag("name"), tag("ref"))
            columns |= {key: is_set(tag(key)) for key in ("bridge", "tunnel")}
        return links.lazy().with_columns(road_class=tag("highway"), **columns).collect()

    def _details(self, tag: Tags, turned: pl.Expr, links: pl.DataFrame) -> dict[str, pl.Expr]:
        """The profile's further columns. `_grade` is for `with_climbs`."""
        oneway = pl.lit(self._oneway.gather(links["row"]))
        if "reversed" in self._names:  # OSMnx's edge has the tags of the way as that is drawn
            flipped = self._tag("reversed", rows=links["row"]).str.contains(_TRUE).fill_null(False)
            turned ^= flipped
            oneway = pl.when(flipped).then(oneway.replace({"yes": "-1"})).otherwise(oneway)
        along, against = (
            self.profile.details(lambda key: oneway if key == "oneway" else tag(key), way)
            for way in DIRECTIONS
        )
        return {
            "_grade" if name == "grade" else name: pl.when(turned).then(against[name]).otherwise(v)
            for name, v in along.items()
        }

    def _counts(self, key: str) -> bool:
        return self.is_osm or (self.profile.active and key not in ("access", "vehicle", "area"))

    def _access_tags(self, part: int, oneway: pl.Expr) -> Tags:
        def tag(key: str) -> pl.Expr:
            if key == "oneway":
                return oneway
            if self.is_osm or key != "highway":
                return self._tag(key, part) if self._counts(key) else ABSENT
            # The user has chosen these roads: only a class that the mode never uses is closed.
            label = self._tag(key)
            closed = label.str.contains(f"(?i){self.profile.closed_classes}")
            known = pl.when(label.is_in(list(self.profile.class_kmh) * self.profile.active))
            return (
                pl.when(closed).then(ABSENT).otherwise(known.then(label).otherwise(pl.lit("road")))
            )

        return tag

    def _tag(self, key: str, part: int = 0, rows: pl.Series | None = None) -> pl.Expr:
        cells = self._column(key)
        if cells is None:
            return ABSENT
        if cells.str.starts_with("[").any():
            cells = cells.to_frame().select(listed_value(pl.first(), part)).to_series()
        if key == "highway" and any(theirs != ours for theirs, ours in self._classes.items()):
            cells = cells.replace(self._classes)
        return pl.lit(cells if rows is None else cells.gather(rows))

    def _find_column(self, key: str) -> pl.Series | None:
        cells = self._own_column(key)
        if key.startswith(("cycleway", "sidewalk", "footway")) and cells is not None:
            return cells.str.to_lowercase()
        if key in _YES_OR_NO and cells is not None:
            words = to_flags(cells).replace_strict({True: "yes", False: "no"}, default=None)
            return words.fill_null(cells.str.to_lowercase())
        if (
            key == "cycleway"
            and cells is None
            and (named := self._column("bike_facility")) is not None
        ):
            against = named.str.contains("(?i)(counter|contra).?flow")
            return against.replace_strict({True: "opposite_lane"}, default=None)
        base, _, way = key.rpartition(":")
        if way in DIRECTIONS and (turned := self._own_column("reversed")) is not None:
            # OSMnx gives both edges of a street the tags of the way as it is drawn.
            other = self._own_column(f"{base}:{DIRECTIONS[way == 'forward']}")
            if cells is not None or other is not None:
                is_turned = pl.lit(turned).str.contains(_TRUE)
                return pl.select(
                    pl.when(is_turned).then(other).otherwise(cells).cast(pl.String)
                ).to_series()
        return cells

    def _own_column(self, key: str) -> pl.Series | None:
        spellings = (_OURS.get(key, key), key, _OTHER_NAMES.get(key, key))
        name = next((self._names[s] for s in map(plain, spellings) if s in self._names), None)
        if name is None:
            return None
        cells = self.frame[name]
        if name in ("speed_kmh", "lanes") and _are_figures(cells):
            return None  # already read, in the unit of its header
        cells = cells.list.first() if cells.dtype == pl.List else cells
        return to_text(cells).replace("nan", None)

    def _values(self, expression: pl.Expr) -> pl.Series:
        return self.frame.select("row").with_columns(value=expression)["value"]
