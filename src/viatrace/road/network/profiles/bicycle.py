"""Where a bicycle may be ridden, and where it may be pushed."""

from dataclasses import dataclass

import polars as pl

from viatrace.road.network.profiles.active import (
    CLASSES,
    COBBLED,
    MOTORWAYS,
    PATH_COSTS,
    PATHS,
    SIDEPATH_SHARE,
    UNPAVED,
    WALKWAYS,
    ActiveProfile,
    first_of,
    has,
    usually_open,
)
from viatrace.road.network.profiles.foot import FOOT
from viatrace.road.network.profiles.profile import AGAINST_TAGS, DIRECTIONS, Direction, Motion, Tags

RIDING_KMH = 16.0
PUSHING_KMH = 6.0  # a little over a walker's, since many roll on slowly
_CLASS_KMH = dict.fromkeys(CLASSES, RIDING_KMH) | {"cycleway": 18.0, "steps": 2.0}
_CLASS_KMH |= dict.fromkeys(["living_street", "service", "track", "path", "bridleway"], 14.0)
_CLASS_KMH |= dict.fromkeys(["footway", "pedestrian", "corridor", "platform", "elevator"], 12.0)
ROUGH_SHARE = 0.85  # of the speed, on cobbles or with no paving
_FOR_WALKERS = ["footway", "pedestrian", *WALKWAYS]
_TOO_NARROW = "stile horse_stile kissing_gate turnstile full-height_turnstile"
_SIDES = "cycleway:left", "cycleway:right"
_KEYS = "cycleway", "cycleway:both", *_SIDES


@dataclass(frozen=True)
class Bicycle(ActiveProfile):
    def is_open(self, tag: Tags, direction: Direction) -> pl.Expr:
        return super().is_open(tag, direction) | (self._pushed(tag) & FOOT.is_open(tag, direction))

    def own_kmh(self, tag: Tags) -> pl.Expr:
        usual = self.usual_kmh(tag("highway"))
        rough = self.surface(tag).str.contains(f"{COBBLED}|{UNPAVED}")
        ridden = pl.when(has(tag, "bicycle", "designated") & has(tag, "highway", *PATHS))
        kmh = ridden.then(_CLASS_KMH["cycleway"]).otherwise(usual)
        kmh *= pl.when(rough).then(ROUGH_SHARE).otherwise(1.0)
        kmh *= pl.when(has(tag, "bicycle", "use_sidepath")).then(SIDEPATH_SHARE).otherwise(1.0)
        return pl.when(self._pushed(tag)).then(usual.clip(None, PUSHING_KMH)).otherwise(kmh)

    def facility(self, tag: Tags, direction: Direction) -> pl.Expr:
        path = has(tag, "highway", *PATHS, *WALKWAYS)
        own = has(tag, "highway", "cycleway") | (path & has(tag, "bicycle", "designated"))
        return first_of(
            {
                "steps": has(tag, "highway", "steps"),
                "dismount": self._pushed(tag),
                "cycleway": own | self._beside(tag, direction, "track"),
                "shared_path": path,
                "cycle_street": has(tag, "bicycle_road", "yes") | has(tag, "cyclestreet", "yes"),
                "cycle_lane": self._beside(tag, direction, "lane|share_busway"),
            }
        )

    def _pushed(self, tag: Tags) -> pl.Expr:
        """Riding is not allowed, and no tag bars bicycles outright."""
        ridden = (self._allows(tag, self.usually_open(tag), way) for way in DIRECTIONS)
        unsaid = ~pl.any_horizontal(ridden) & tag("bicycle").is_null()
        return has(tag, "bicycle", "dismount") | unsaid

    def _against_one_way(self, tag: Tags, direction: Direction) -> pl.Expr:
        contraflow = [has(tag, f"bicycle:{direction}", "yes", "designated")]
        for key in _KEYS:
            contraflow.append(tag(key).str.starts_with("opposite").fill_null(False))
            absent = has(tag, key, "no", "none", "separate")
            contraflow.append(has(tag, f"{key}:oneway", "no", "-1") & ~absent)
        lifted = pl.any_horizontal(contraflow) & tag("oneway:bicycle").is_null()
        return super()._against_one_way(tag, direction) & ~lifted

    def _beside(self, tag: Tags, direction: Direction, kinds: str) -> pl.Expr:
        """Whether a road has such a lane or track for riders going this way."""
        forward = direction == "forward"
        one_way = has(tag, "oneway", "yes", "true", "1", *AGAINST_TAGS)
        with_traffic = has(tag, "oneway", *AGAINST_TAGS) != forward
        serving = []
        for key in _KEYS:
            # On a two-way road each side runs with its traffic, taken to keep to the right.
            side = key not in _SIDES or (key == "cycleway:right") == forward
            opposite = tag(key).str.starts_with("opposite")
            usual = pl.when(one_way).then(with_traffic != opposite).otherwise(side)
            stated = tag(f"{key}:oneway").replace_strict(
                {"no": True, "yes": forward, "-1": not forward}, default=None
            )
            serves = pl.coalesce(stated, usual | (key == "cycleway:both"))
            serving.append(tag(key).str.contains(f"^(opposite_)?({kinds})$") & serves)
        return pl.any_horizontal(serving).fill_null(False)


def _usually_ridden(tag: Tags) -> pl.Expr:
    return usually_open(tag) & ~has(tag, "highway", *_FOR_WALKERS)


def _usually_passable(tag: Tags) -> pl.Expr:
    return FOOT.usually_passable(tag) & ~has(tag, "barrier", *_TOO_NARROW.split())


COSTS = PATH_COSTS | {
    "metre": 0.04,
    "ahead": 0.036,
    "idle_metre": 0.1,
    "junction": 0.15,
    "right_angle": 0.2,
    "merged_floor": 0.15,
    "merge_sigmas": 1.0,
    "beam": 10.0,
}
BICYCLE = Bicycle(
    mode="bicycle",
    motion=Motion(
        top_speed_ms=25.0,
        untimed_ms=2.0,
        parked_within_m=60.0,
        reference_ms=RIDING_KMH / 3.6,
        costs=COSTS,
    ),
    class_kmh=_CLASS_KMH,
    unknown_kmh=RIDING_KMH,
    closed_classes=MOTORWAYS,
    uses=r"bike.*|bicycle|cycl.*",
    access_keys=("bicycle", "vehicle"),
    exempt_keys=(),
    usually_open=_usually_ridden,
    usually_passable=_usually_passable,
    facility_column="bike_facility",
    facilities={
        "steps": "steps|stair",
        "dismount": "dismount",
        "shared_path": "^shared_path$|unpaved",
        "cycleway": r"\b(separated|protected|segregated)|track|path|trail|cycleway|greenway",
        "cycle_street": "boulevard|(cycle|bike).?street",
        "cycle_lane": r"^((unseparated|buffered|painted) )?((bike|bicycle|cycle).?)?lanes?$",
    },
    fastest_kmh=28.0,
)
