"""`match`: GPS and a network in, routes and link times out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from viatrace.errors import InputError
from viatrace.io.results import Result, table
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source, files_on_disk
from viatrace.parallel import map_partitions
from viatrace.progress import track
from viatrace.road.matching.calibration import coverage
from viatrace.road.matching.calibration.adapting import Adapted, calibrated, mended
from viatrace.road.matching.calibration.fleet import worth_learning
from viatrace.road.matching.calibration.survey import Survey, survey
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import Roads, prepare
from viatrace.road.matching.output.findings import describe
from viatrace.road.matching.output.gather import gather
from viatrace.road.matching.partition import FittedMatcher, match_partition
from viatrace.road.matching.registry import MATCHERS, Job, check_matcher, make_matcher
from viatrace.road.network import Network, Projection, read_network
from viatrace.road.traces.partitions import Partitioned, partition_fixes
from viatrace.road.traces.read import read_fixes
from viatrace.settings import Options, Settings


class Match(Result):
    """Matched trips. docs/matching.md describes the tables."""

    routes = table()
    points = table()
    traversals = table()
    links = table()
    speeds = table()
    vehicles = table()


def match(
    gps: Source,
    network: Network | Source,
    *,
    matcher: str | Path = "hmm",
    fleet: bool | None = None,
    mend: bool = True,
    **options: Unpack[Options],
) -> Match:
    """Clean GPS, cut it into trips, and find the route, link times and speeds of each.

    `matcher` is "hmm", "fmm", "st", "stgm", "bilstm", or the folder of a trained matcher.
    "hmm" learns the fleet's habits when there are enough sparse trips; `fleet` overrides that.
    It also makes two-way the one-way streets that the fleet drives both ways, unless not `mend`.
    """
    settings = Settings(**options)
    check_matcher(matcher)
    files = [Path(file) for file in files_on_disk(gps)]
    network = read_network(network, **options)
    roads = prepare(network)
    assert network.projection is not None
    resumable = [*files, *map(Path, network.files)] if files and network.files else []
    if resumable and str(matcher) not in MATCHERS:  # it may have been trained again since
        resumable += sorted(Path(matcher).glob("*.safetensors"))
    scratch = Scratch("match", resumable, settings, matcher, fleet, mend, len(network))
    partitioned = partition_fixes(checked_batches(gps, network, settings), scratch)
    found = survey_fleet(roads, network.projection, partitioned)
    job = Job(network, found, settings, [])
    made = make_matcher(matcher, job)
    folder = scratch.path if partitioned.scratch else None
    fitted = FittedMatcher(roads, network.links["link_id"], network.projection, found, made, folder)
    ready = Adapted(network, fitted, [])
    mend &= made.mends
    fleet = made.learns_costs and (worth_learning(found) if fleet is None else fleet)
    if mend:
        ready = mended(job, ready, partitioned.partitions)
    if fleet:
        ready = calibrated(job, ready, partitioned.partitions)
    network, fitted, parts = ready
    rest = partitioned.partitions[len(parts) :]
    parts += map_partitions(match_partition, fitted, rest, settings, "Matching")
    tables, tally = gather(parts, partitioned.rows, network, folder)
    summary: dict[str, Any] = {
        "kind": "road match",
        "inputs": {"gps": list(map(str, files)), "network": list(network.files)},
        "settings": settings.recorded() | {"matcher": str(matcher), "fleet": fleet, "mend": mend},
        "network": {"links": len(network)} | network.summary,
        "rows": partitioned.rows,
        "tally": tally,
    }
    summary |= describe(tables, tally, found, partitioned.partitions[0].prefixed)
    summary["findings"] += job.findings + network.summary.get("findings", [])
    return Match(summary, tables, keep=partitioned.scratch)


def survey_fleet(roads: Roads, projection: Projection, partitioned: Partitioned) -> Survey:
    """Survey the first partition that has trips; vehicles were partitioned at random."""
    for partition in partitioned.partitions:
        cleaned = partition.clean(projection)
        if len(cleaned.labels):
            partitioned.partitions[partition.number] = partition._replace(cleaned=cleaned)
            return survey(roads, cleaned.trips, partitioned.rows, Hmm())
    raise InputError(
        "The GPS has no trip: no two readable fixes of one vehicle, on the move, are under ten "
        "minutes apart. Check the times, and that vehicle_id or trip_id does not number the rows."
    )


def checked_batches(gps: Source, network: Network, settings: Settings) -> Iterator[pl.DataFrame]:
    """The input's batches. It is refused if it is in another datum, or none of it is on the map."""
    roads, projection, refusal, found = prepare(network), network.projection, None, False
    assert projection is not None
    for batch in track(read_fixes(gps, network, settings), "Reading GPS"):
        if not found:
            lon, lat = batch.frame["lon"].to_numpy(), batch.frame["lat"].to_numpy()
            coverage.check_datum(roads, projection, lon, lat, batch.name, settings.crs)
            found = coverage.on_map(roads, projection, lon, lat)
            if not found:
                refusal = refusal or coverage.elsewhere(roads, projection, lon, lat, batch.name)
        yield batch.frame
    if refusal and not found:
        raise refusal
