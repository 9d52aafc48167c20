"""GPS made ready to match: read, checked against the map, partitioned and surveyed."""

from typing import NamedTuple

from viatrace.errors import InputError
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source
from viatrace.road.matching.calibration.coverage import checked_batches
from viatrace.road.matching.calibration.survey import Survey, survey
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.network import Network
from viatrace.road.traces.partitions import Partitioned, partition_fixes
from viatrace.road.traces.trips import Traces
from viatrace.settings import Settings


class Intake(NamedTuple):
    partitioned: Partitioned
    sample: Traces  # the first partition that has trips; vehicles were partitioned at random
    survey: Survey


def take_in(gps: Source, network: Network, settings: Settings, scratch: Scratch) -> Intake:
    roads = prepare(network, wrong_ways=True)
    assert network.projection is not None
    batches = checked_batches(gps, network, settings)
    partitioned = partition_fixes(batches, scratch, network.profile.motion)
    for partition in partitioned.partitions:
        cleaned = partition.clean(network.projection)
        if len(cleaned.labels):
            partitioned.partitions[partition.number] = partition._replace(cleaned=cleaned)
            found = survey(roads, cleaned.trips, partitioned.rows)
            return Intake(partitioned, cleaned.trips, found)
    raise InputError(
        "The GPS has no trip: no two readable fixes of one vehicle, on the move, are under ten "
        "minutes apart. Check the times, and that vehicle_id or trip_id does not number the rows."
    )
