"""The built environment: points of interest beside each link."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import entr

from viatrace.arrays import Floats, runs_and_places
from viatrace.road.choice.features.table import BUILT_ENVIRONMENT, Feature
from viatrace.road.network import Network

LAND_USES = ("residential", "commercial", "work", "public", "leisure", "transport")
OTHER = "other"
BUFFER_M = 100.0  # about the depth of a block: what a driver on the link passes
BUFFER_HA = np.pi * BUFFER_M**2 / 10_000


def land_use_features(network: Network, pois: pl.DataFrame) -> dict[Feature, Floats]:
    """One value per link, from `lon`, `lat` and `land_use`. Empty if no point is near a link.

    Each is an average along the link times its length, so cutting a link in two changes nothing.
    """
    nearby = _mean_counts(network, pois)  # (links, land uses and OTHER)
    total = nearby.sum(axis=1)
    if not total.any():
        return {}
    km = network.graph.length_m / 1000
    shares = nearby / np.maximum(total, 1e-12)[:, None]
    density = np.log1p(total / BUFFER_HA)
    values = {
        # A point is in range for about π/2 × BUFFER_M of a road that passes at a random distance.
        ("poi_count", "passing 100 points of interest"): total * km * 10 / (np.pi / 2 * BUFFER_M),
        ("poi_density_km", "a kilometre of dense activity"): km * density,
        ("poi_mix_km", "a kilometre of fully mixed land use"): (
            km * entr(shares).sum(axis=1) / np.log(shares.shape[1])
        ),
    }
    for use, count in zip(LAND_USES, nearby.T, strict=False):
        phrase = f"a kilometre of dense {use} land use"
        values[f"{use}_poi_km", phrase] = km * np.log1p(count / BUFFER_HA)
    return {Feature(name, BUILT_ENVIRONMENT, phrase): v for (name, phrase), v in values.items()}


def _mean_counts(network: Network, pois: pl.DataFrame) -> Floats:
    """The points of each land use within the buffer, averaged over places along each link."""
    uses = (*LAND_USES, OTHER)
    if network.shapes is None or network.projection is None:
        return np.zeros((len(network), len(uses)))
    drawn_m = network.shapes.drawn_m()
    samples = (drawn_m // BUFFER_M).astype(np.int64) + 1
    link, place = runs_and_places(samples)
    along_m = (place + 0.5) / samples[link] * drawn_m[link]
    places = np.column_stack(network.shapes.points_at(link, along_m))
    mean = csr_array((1 / samples[link], (link, np.arange(len(link)))))

    points = np.column_stack(network.projection.to_metres(*pois["lon", "lat"].to_numpy().T))
    land_use, projected = pois["land_use"].to_numpy(), np.isfinite(points).all(axis=1)
    trees = (KDTree(points[projected & (land_use == use)]) for use in uses)
    counts = [tree.query_ball_point(places, BUFFER_M, return_length=True) for tree in trees]
    return mean @ np.column_stack(counts)
