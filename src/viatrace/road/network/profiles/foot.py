"""Where people may walk."""

from dataclasses import dataclass

import polars as pl

from viatrace.road.network.profiles.active import (
    CLASSES,
    MOTORWAYS,
    PATH_COSTS,
    PATHS,
    ROADS,
    SIDEPATH_SHARE,
    WALKWAYS,
    ActiveProfile,
    first_of,
    has,
    usually_open,
)
from viatrace.road.network.profiles.profile import AGAINST_TAGS, ALONG_TAGS, Direction, Motion, Tags

WALKING_KMH, STEPS_KMH = 4.8, 2.4
CARRIAGEWAY = "carriageway"  # of a street whose sidewalks are ways of their own
_MOVING = "yes", "forward", "backward", "reversible"  # an escalator
_WALLS = "wall fence hedge retaining_wall city_wall ditch guard_rail cable_barrier"
_SIDEWALK_KEYS = "sidewalk", "sidewalk:both", "sidewalk:left", "sidewalk:right"


@dataclass(frozen=True)
class Foot(ActiveProfile):
    def own_kmh(self, tag: Tags) -> pl.Expr:
        share = pl.when(_has_sidepath(tag)).then(SIDEPATH_SHARE).otherwise(1.0)
        return self.usual_kmh(tag("highway")) * share

    def facility(self, tag: Tags, direction: Direction) -> pl.Expr:
        def kind(value: str) -> pl.Expr:
            return pl.any_horizontal(has(tag, k, value) for k in ("footway", "path", "cycleway"))

        road = has(tag, "highway", *ROADS)
        lacking = has(tag, "sidewalk", "no", "none") | has(tag, "sidewalk:both", "no")
        lacking |= has(tag, "sidewalk:left", "no") & has(tag, "sidewalk:right", "no")
        return first_of(
            {
                "steps": has(tag, "highway", "steps") & ~has(tag, "conveying", *_MOVING),
                "crossing": ~road & kind("crossing"),
                CARRIAGEWAY: road & _has_sidepath(tag),
                "sidewalk": kind("sidewalk") | _sidewalk(tag, "yes", "both", "left", "right"),
                "pedestrian_street": has(tag, "highway", "pedestrian"),
                "footpath": has(tag, "highway", *PATHS, *WALKWAYS),
                "no_sidewalk": lacking,
            }
        )

    def _against_one_way(self, tag: Tags, direction: Direction) -> pl.Expr:
        """`oneway` binds vehicles alone."""
        opposed, carried = (
            (AGAINST_TAGS, "backward") if direction == "forward" else (ALONG_TAGS, "forward")
        )
        return has(tag, "oneway:foot", *opposed) | has(tag, "conveying", carried)


def _has_sidepath(tag: Tags) -> pl.Expr:
    return has(tag, "foot", "use_sidepath") | _sidewalk(tag, "separate")


def _sidewalk(tag: Tags, *values: str) -> pl.Expr:
    return pl.any_horizontal(has(tag, key, *values) for key in _SIDEWALK_KEYS)


def _usually_passable(tag: Tags) -> pl.Expr:
    return ~has(tag, "barrier", *_WALLS.split()) & ~has(tag, "locked", "yes")


COSTS = PATH_COSTS | {
    "metre": 0.09,
    "ahead": 0.09,
    "idle_metre": 0.18,
    "junction": 0.05,
    "right_angle": 0.1,
    "merged_floor": 0.1,
    "stand_evidence": 5.5,
    "beam": 12.0,
}
FOOT = Foot(
    mode="foot",
    motion=Motion(
        top_speed_ms=10.0,
        untimed_ms=1.0,
        parked_within_m=50.0,
        reference_ms=WALKING_KMH / 3.6,
        costs=COSTS,
    ),
    class_kmh=dict.fromkeys(CLASSES, WALKING_KMH) | {"steps": STEPS_KMH},
    unknown_kmh=WALKING_KMH,
    closed_classes=MOTORWAYS,
    uses=r"walk.*|ped.*|foot",
    access_keys=("foot",),
    exempt_keys=(),
    usually_open=usually_open,
    usually_passable=_usually_passable,
    facility_column="ped_facility",
    facilities={
        "steps": "steps|stair",
        "crossing": "cross",
        CARRIAGEWAY: CARRIAGEWAY,
        "no_sidewalk": "^no(ne|.?sidewalk)?$",
        "sidewalk": "sidewalk|pavement",
        "pedestrian_street": "pedestrian",
        "footpath": "path|trail|footway",
    },
    fastest_kmh=7.0,
)
