"""The features that studies of cycling and walking use: facility, surface, signals and climb."""

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats
from viatrace.road.choice.features.table import STATIC, Feature
from viatrace.road.network import Network
from viatrace.road.network.gradients import CLIMB
from viatrace.road.network.profiles.active import COBBLED, UNPAVED

STEEP = 0.06  # of a link's length, climbed
_FACILITIES = {
    "cycleway": "of cycleway, not a local street,",
    "shared_path": "of shared path, not a local street,",
    "cycle_lane": "having a cycle lane",
    "cycle_street": "being a cycle street",
    "dismount": "of pushing, not riding a local street,",
    "footpath": "of footpath, not a local street,",
    "pedestrian_street": "of pedestrian street, not a local street,",
    "sidewalk": "of mapped sidewalk",
    "no_sidewalk": "having no sidewalk",
    "carriageway": "of carriageway beside a sidewalk",
    "crossing": "of crossing, not a local street,",
    "steps": "of steps, not a local street,",
}
_SURFACES = {"unpaved": UNPAVED, "cobbled": COBBLED}
SIGNALS = Feature("signals", STATIC, "a set of traffic signals")
CLIMBED = Feature(CLIMB, STATIC, "a metre climbed")
STEEP_KM = Feature("steep_km", STATIC, f"a kilometre being uphill at over {STEEP:.0%}")
# These describe driving, or nearly repeat other features.
ONLY_IF_NAMED = (
    "time_min delay_min exits crossroads smaller_road one_way_km street_change extra_lane_km "
    "slip_km steep_km off_stroke sharpness give_way"
)


def active_features(network: Network) -> dict[Feature, Floats]:
    """One value per link, for each feature that some link has."""
    links, km = network.links, network.graph.length_m / 1000
    values = {}

    def figures(name: str) -> Floats:
        column = links.get_column(name, default=pl.zeros(len(km), eager=True))
        return column.cast(pl.Float64, strict=False).fill_nan(0).fill_null(0).to_numpy()

    facility, surface = _text(network, "facility"), _text(network, "surface")
    for name, words in _FACILITIES.items():
        feature = Feature(f"{name}_km", STATIC, f"a kilometre {words}")
        values[feature] = km * (facility == name).to_numpy()
    for name, pattern in _SURFACES.items():
        feature = Feature(f"{name}_km", STATIC, f"a kilometre being {name}")
        values[feature] = km * surface.str.contains(pattern).to_numpy()
    climb_m = figures(CLIMB)
    values |= {SIGNALS: figures(SIGNALS.name), CLIMBED: climb_m}
    values[STEEP_KM] = km * (climb_m > STEEP * 1000 * km)
    return {feature: value for feature, value in values.items() if np.any(value)}


def has_facility(network: Network) -> Flags:
    """Whether each link has a facility that is a feature."""
    return _text(network, "facility").is_in(list(_FACILITIES)).to_numpy() & network.profile.active


def _text(network: Network, name: str) -> pl.Series:
    blank = pl.repeat("", len(network), eager=True)
    return network.links.get_column(name, default=blank).cast(pl.String).fill_null("")
