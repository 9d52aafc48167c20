"""Polylines in degrees as flat arrays, while a network is being read."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of
from viatrace.io.tables.geometry import wkb_of

_EQUATOR_RADIUS_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 0.00669437999014  # WGS 84


class Lines(NamedTuple):
    """Line `k` has vertices `start[k] : start[k + 1]`."""

    start: Ints  # (lines + 1,)
    xy: Floats  # (vertices, 2) longitude and latitude

    @classmethod
    def of(cls, shapes: Any) -> Self:
        """From an array of Shapely geometries."""
        return cls(starts_of(shapely.get_num_coordinates(shapes)), shapely.get_coordinates(shapes))

    @property
    def sizes(self) -> Ints:
        """The number of vertices of each line."""
        return np.diff(self.start)

    def ends(self) -> Floats:
        """(2 × lines, 2): every first vertex, then every last one."""
        return self.xy[np.concatenate([self.start[:-1], self.start[1:] - 1])]

    def take(self, rows: Ints, backwards: Flags | None = None) -> "Lines":
        """The given lines, those marked `backwards` reversed."""
        sizes = self.sizes[rows]
        vertices = ranges(self.start[rows], sizes)
        if backwards is not None:
            mirror = np.repeat(self.start[rows] + self.start[rows + 1] - 1, sizes) - vertices
            vertices = np.where(np.repeat(backwards, sizes), mirror, vertices)
        return Lines(starts_of(sizes), self.xy[vertices])

    def cut(self, at: Flags) -> tuple["Lines", Ints]:
        """Pieces between the marked vertices, and for each the vertex at which it begins."""
        at = at.copy()
        at[self.start[:-1]] = at[self.start[1:] - 1] = True
        marks = np.flatnonzero(at)
        line = run_of(self.start)[marks]
        within = line[:-1] == line[1:]
        first, sizes = marks[:-1][within], np.diff(marks)[within] + 1
        return Lines(starts_of(sizes), self.xy[ranges(first, sizes)]), first

    def without_doubled_vertices(self) -> "Lines":
        """The same lines; one of no length keeps two vertices."""
        keep = np.ones(len(self.xy), np.bool_)
        keep[1:] = (self.xy[1:] != self.xy[:-1]).any(axis=1)
        keep[self.start[:-1]] = True
        keep[self.start[1:] - 1] |= np.add.reduceat(keep, self.start[:-1]) < 2
        return Lines(starts_of(np.add.reduceat(keep, self.start[:-1])), self.xy[keep])

    def length_m(self) -> Floats:
        """The length of each line on the ellipsoid."""
        east, north = np.diff(self.xy, axis=0, prepend=self.xy[:1]).T
        east_m, north_m = _metres_per_degree(self.xy[:, 1] - north / 2)
        step_m = np.hypot(_wrapped(east) * east_m, north * north_m)
        step_m[self.start[:-1]] = 0
        return np.add.reduceat(step_m, self.start[:-1])

    def shapes(self) -> Any:
        """As Shapely lines."""
        return shapely.from_ragged_array(shapely.GeometryType.LINESTRING, self.xy, (self.start,))

    def wkb(self) -> pl.Series:
        """As a `geometry` column."""
        return wkb_of(self.shapes()).alias("geometry")


def flat_metres(xy: Floats, origin: Floats) -> Floats:
    """Points on a plane that is good for distances of a few metres, within a network's extent."""
    east_m, _ = _metres_per_degree(xy[:, 1])
    _, north_m = _metres_per_degree(origin[1:])
    return np.column_stack(
        [_wrapped(xy[:, 0] - origin[0]) * east_m, (xy[:, 1] - origin[1]) * north_m]
    )


def _wrapped(degrees: Floats) -> Floats:
    return degrees - 360 * np.round(degrees / 360)


def _metres_per_degree(lat: Floats) -> tuple[Floats, Floats]:
    squash = 1 - _ECCENTRICITY_SQUARED * np.sin(np.radians(lat)) ** 2
    across_m = np.radians(_EQUATOR_RADIUS_M) / np.sqrt(squash)
    return across_m * np.cos(np.radians(lat)), across_m * (1 - _ECCENTRICITY_SQUARED) / squash


def reversed_wkb(lines: pl.Series) -> pl.Series:
    """WKB lines drawn from their other end."""
    return wkb_of(shapely.reverse(shapely.from_wkb(lines.to_numpy())))
