"""The timetable as flat arrays. A call is one train's stop at one station."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, starts_of
from viatrace.errors import InputError
from viatrace.jit import hot, kernel
from viatrace.rail.names import numbered
from viatrace.rail.times import as_time
from viatrace.rail.timetable.calls import following
from viatrace.rail.timetable.layout import lay_platforms, orient
from viatrace.rail.timetable.through import join_trips

# Tables of every track against every other must fit in memory. New York has about 900.
MAX_TRACKS = 6_000
# The longest ride, in calls: more than a lap of any ring or the length of any line.
MAX_RIDE_CALLS = 250
# Where under this share of a platform's trains end, or begin, it is not the timetable's doing.
RARE_END = 0.1

_CALLS = ["train_id", "call", "trip", "run", "platform", "capacity"]
_CALLS += ["exact", "boards", "alights", "repaired", "portion"]


class Service(NamedTuple):
    """What kernels read. The calls of a run, which is one train's whole stay, are consecutive."""

    arrival_s: Floats  # by call
    departure_s: Floats  # by call
    line: Ints  # by call
    onward: Ints  # by call: the number of its pattern of calls ahead
    calls_to: Ints  # [onward, track]: how many calls ahead riders alight there; 0 if they cannot
    track_start: Ints  # by track: its span in the two arrays below
    leaving: Ints  # the calls that take riders, by track and then time
    leaving_s: Floats  # their times of departure


@dataclass(frozen=True, eq=False)
class Timetable:
    """Repaired train times, and the network that they make."""

    calls: pl.DataFrame
    """By call: `train_id`, `call`, `trip`, `run`, `platform`, `capacity`, `exact`, whether riders
    may board and alight (`boards`, `alights`), and whether it was `repaired`: put into a gap. A
    `portion` is a copy that carries riders through a train's coupling or dividing."""
    platforms: pl.DataFrame
    """By platform: `station`, `line`, `direction`, `towards`, `track`, `station_number`."""
    stations: pl.DataFrame
    """By station: `station`, `name`, `lon`, `lat`."""
    lines: pl.DataFrame
    """Each `line`'s stations in direction 0: `position`, `station`, and `run_s` from the first."""
    links: pl.DataFrame
    """Walks between station numbers: `start`, `end`, `walk_s`, `inside` and `gated`."""
    bans: pl.DataFrame
    """The tracks between which riders cannot change, or not without tapping: `start`, `end`."""
    service: Service
    zone: str | None
    logged: bool
    """False for a published timetable, such as GTFS."""
    summary: dict[str, Any]

    @cached_property
    def platform(self) -> Ints:
        """By call."""
        return self.calls["platform"].to_numpy().astype(np.int32)

    @cached_property
    def track(self) -> Ints:
        """By call."""
        return self.platforms["track"].to_numpy()[self.platform]

    @property
    def run(self) -> Ints:
        """By call."""
        return self.calls["run"].to_numpy().astype(np.int64)

    @property
    def way(self) -> Ints:
        """By call: its place in `ways`."""
        return 2 * self.service.line + self.of_calls("direction").to_numpy()

    @property
    def dwell_s(self) -> Floats:
        """By call."""
        return self.service.departure_s - self.service.arrival_s

    @property
    def capacity(self) -> Floats:
        """By call; infinite where it is unknown."""
        return self.calls["capacity"].fill_null(np.inf).to_numpy(writable=True)

    @property
    def has_capacity(self) -> bool:
        return self.calls["capacity"].count() > 0

    @property
    def station_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.stations["station"])}

    @cached_property
    def tracks(self) -> pl.DataFrame:
        """By track: `station`, its lines as `line`, and the first one's `direction`, `towards`."""
        lines = pl.col("line").unique().sort().str.join(" / ")
        own = pl.col("station").first(), lines, pl.col("direction", "towards").first()
        return self.platforms.group_by("track").agg(*own).sort("track").drop("track")

    @cached_property
    def line_names(self) -> pl.Series:
        """By line, as `service.line` numbers them."""
        return self.lines["line"].unique().sort()

    @property
    def ways(self) -> pl.DataFrame:
        """By way: its `line` and `direction`. Every line has two, even if one has no trains."""
        directions = pl.DataFrame({"direction": [0, 1]})
        return self.line_names.to_frame().join(directions, how="cross", maintain_order="left_right")

    @property
    def track_station(self) -> Ints:
        """By track."""
        tracks = self.platforms.unique("track").sort("track")
        return tracks["station_number"].to_numpy().astype(np.int32)

    @property
    def run_start(self) -> Ints:
        return starts_of(np.bincount(self.run))

    def of_calls(self, column: str) -> pl.Series:
        """A column of `platforms`, by call."""
        return self.platforms[column].gather(self.platform)

    def without_gates(self) -> "Timetable":
        """The same, for riders who will tap out and in again to change trains."""
        return replace(self, links=self.links.with_columns(gated=False))

    def timed_calls(self, *of_platform: str) -> pl.DataFrame:
        """`calls`, with `arrival` and `departure` in seconds: what `with_calls` takes. Any columns
        that are named come from each call's platform."""
        service = self.service
        calls = self.calls.with_columns(arrival=service.arrival_s, departure=service.departure_s)
        return calls.hstack([self.of_calls(name) for name in of_platform])

    def describe_calls(self) -> pl.DataFrame:
        """`calls`, with each one's platform and times."""
        platforms = self.platforms.select("station", "line", "direction", "towards")[self.platform]
        times = pl.DataFrame(
            {"arrival": self.service.arrival_s, "departure": self.service.departure_s}
        )
        return self.calls.hstack(platforms).hstack(times.select(as_time(pl.all(), self.zone)))

    def describe_rides(self, board: Ints, alight: Ints) -> pl.DataFrame:
        """The train, line and stations of rides from call to call."""
        start, end = (self.platforms[self.calls["platform"][calls]] for calls in (board, alight))
        return start.select(
            self.calls["train_id"][board],
            "line",
            board_station="station",
            alight_station=end["station"],
        )


def build_timetable(
    calls: pl.DataFrame,
    places: pl.DataFrame,
    links: pl.DataFrame,
    bans: pl.DataFrame,
    zone: str | None,
    logged: bool,
) -> Timetable:
    """Lay out the network of some repaired calls. `places` names and locates stations."""
    calls, lines = orient(calls)
    calls, platforms = lay_platforms(calls)
    calls, joins = join_trips(calls)
    if (tracks := platforms["track"].n_unique()) > MAX_TRACKS:
        raise InputError(
            f"The trains call at {tracks:,} platforms, and the limit is {MAX_TRACKS:,}. "
            "Keep only the lines of the network that the taps come from."
        )
    stations = platforms.select(pl.col("station").unique().sort())
    stations = stations.join(places, on="station", how="left", maintain_order="left")
    number = {name: k for k, name in enumerate(stations["station"])}
    platforms = platforms.with_columns(station_number=numbered("station", number))
    links = links.with_columns(numbered("start", number), numbered("end", number))
    links = links.drop_nulls(["start", "end"])
    calls = _in_trips(calls, platforms)
    summary = {
        "repairs": {"trips_run_through": joins},
        "trains": calls["trip"].filter(~calls["portion"]).n_unique(),
        "lines": lines["line"].n_unique(),
        "stations": stations.height,
    }
    return Timetable(
        calls.select(_CALLS),
        platforms,
        stations.with_columns(name=pl.coalesce("name", "station")),
        lines,
        links.sort("start", "end", "walk_s").unique(["start", "end"], maintain_order=True),
        _banned_tracks(calls, platforms, bans),
        _service(calls, platforms),
        zone,
        logged,
        summary,
    )


def _banned_tracks(
    calls: pl.DataFrame, platforms: pl.DataFrame, bans: pl.DataFrame
) -> pl.DataFrame:
    """The pairs of tracks between all of whose stops and lines a change is banned."""
    used = (
        calls.head(calls.height if bans.height else 0).select("platform", "stop", "line").unique()
    )
    used = used.join(platforms.select("platform", "track"), "platform").drop("platform").unique()
    used = used.with_columns(ways=pl.len().over("track"))
    for side in "from", "to":
        bans = bans.join(
            used.select(pl.all().name.prefix(f"{side}_")), [f"{side}_stop", f"{side}_line"]
        )
    pairs = bans.group_by(start="from_track", end="to_track")
    closed = pairs.agg(every=pl.len() == (pl.col("from_ways") * pl.col("to_ways")).first())
    return closed.filter("every").drop("every")


def with_calls(timetable: Timetable, calls: pl.DataFrame) -> Timetable:
    """The same network, with trains added, dropped, cut short or moved, in any order on a track.

    `calls` are as from `timed_calls`, with each run's together and in order. They stay in place.
    """
    calls = _in_trips(calls.with_columns(pl.col("run").rle_id()), timetable.platforms)
    service = _service(calls, timetable.platforms)
    return replace(timetable, calls=calls.select(_CALLS), service=service)


def _in_trips(calls: pl.DataFrame, platforms: pl.DataFrame) -> pl.DataFrame:
    """Number each trip's calls. Nobody boards where a run ends, or alights where it begins."""
    here = pl.col("here")
    return (
        calls.with_columns(here=platforms["station_number"][calls["platform"]])
        .with_columns(
            call=pl.int_range(pl.len(), dtype=pl.Int32).over("trip"),
            boards=pl.col("boards")
            & (following("here").is_not_null() | (following("here", within="run") != here)),
            alights=pl.col("alights") & (following("here", -1, within="run") != here),
        )
        .with_columns(pl.col("boards", "alights").fill_null(False))
    )


def _service(calls: pl.DataFrame, platforms: pl.DataFrame) -> Service:
    platform = calls["platform"].to_numpy()
    track = platforms["track"].to_numpy()[platform]
    tracks = platforms["track"].to_numpy().max() + 1
    departure_s = calls["departure"].to_numpy(writable=True)
    run = calls["run"].to_numpy()
    ahead = _Ahead(
        track,
        platforms["station_number"].to_numpy()[platform],
        calls["alights"].to_numpy(writable=True),
        starts_of(np.bincount(run))[run + 1],
    )
    reach, signature = np.zeros(len(run), np.int64), np.zeros(len(run), np.int64)
    _look_ahead(ahead, reach, signature)
    _, example, onward = np.unique(signature, return_index=True, return_inverse=True)
    calls_to = np.zeros((len(example), tracks), np.uint8)
    for steps in range(reach.max(initial=0), 0, -1):  # nearest last, so that a first visit wins
        pattern = np.flatnonzero(reach[example] >= steps)
        pattern = pattern[ahead.alights[example[pattern] + steps]]
        calls_to[pattern, track[example[pattern] + steps]] = steps
    leaving = np.flatnonzero(calls["boards"].to_numpy())
    leaving = leaving[np.lexsort((departure_s[leaving], track[leaving]))].astype(np.int32)
    line = platforms["line"].rank("dense").to_numpy().astype(np.int32)[platform] - 1
    return Service(
        calls["arrival"].to_numpy(writable=True),
        departure_s,
        line,
        onward.astype(np.int32),
        calls_to,
        starts_of(np.bincount(track[leaving], minlength=tracks)),
        leaving,
        departure_s[leaving],
    )


class _Ahead(NamedTuple):
    """By call."""

    track: Ints
    station: Ints
    alights: Flags
    run_end: Ints


@kernel
def _look_ahead(calls: _Ahead, reach: Ints, signature: Ints) -> None:
    """Count and hash the calls ahead of each, until the run ends or comes round again."""
    for call in range(len(reach)):
        code = np.int64(calls.track[call])
        for ahead in range(call + 1, min(calls.run_end[call], call + MAX_RIDE_CALLS)):
            if calls.station[ahead] == calls.station[call]:
                break
            code = code * 6364136223846793005 + 2 * calls.track[ahead] + calls.alights[ahead] + 1
            reach[call] += 1
        signature[call] = code


def retimed(service: Service, shift_s: Floats | float) -> Service:
    """The service with each call moved. Trains keep their order on every track."""
    departure_s = service.departure_s + shift_s
    leaving_s = departure_s[service.leaving]
    for first, end in pairwise(service.track_start):
        np.maximum.accumulate(leaving_s[first:end], out=leaving_s[first:end])
    departure_s[service.leaving] = leaving_s
    return service._replace(
        arrival_s=service.arrival_s + shift_s, departure_s=departure_s, leaving_s=leaving_s
    )


def rare_ends(timetable: Timetable) -> tuple[Flags, Flags]:
    """By call: whether its run begins there, and whether it ends there, as few others do.

    Where the train times begin and stop, every run does so at some odd place. Those do not count.
    """
    start, platform, time_s = timetable.run_start, timetable.platform, timetable.service.arrival_s
    passing, rare = np.bincount(platform), np.zeros((2, len(platform)), bool)
    for side, (ends, sign) in enumerate(((start[:-1], -1), (start[1:] - 1, 1))):
        through = np.ones(len(platform), bool)
        through[ends] = False
        furthest_s = np.full(len(passing), -np.inf)
        np.maximum.at(furthest_s, platform[through], sign * time_s[through])
        few = np.bincount(platform[ends], minlength=len(passing)) < RARE_END * passing
        rare[side, ends] = few[platform[ends]] & (furthest_s[platform[ends]] > sign * time_s[ends])
    return rare[0], rare[1]


@hot
def alighting(service: Service, call: int, track: int) -> int:
    """The call at which a rider who boards at `call` reaches a track, or -1."""
    ahead = service.calls_to[service.onward[call], track]
    return call + np.int64(ahead) if ahead else -1  # type: ignore[return-value]


@hot
def first_leaving(service: Service, track: int, time_s: float) -> int:
    """The place in `service.leaving` of a track's first departure after a time."""
    low = service.track_start[track]
    size = service.track_start[track + 1] - low
    while size > 1:  # with no branch on the times, which the processor could not predict
        half = size >> 1
        low += half * (service.leaving_s[low + half - 1] <= time_s)
        size -= half
    return low + (size == 1 and service.leaving_s[low] <= time_s)
