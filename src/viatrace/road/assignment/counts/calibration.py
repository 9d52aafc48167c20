"""`calibrate`: from a fleet's trips or an old matrix, and counts, to all traffic."""

from collections.abc import Mapping

from threadpoolctl import threadpool_limits

from viatrace.io.results import Calibration, tally_of
from viatrace.io.tables import Source, files_on_disk
from viatrace.road.assignment.counts.balance import balance
from viatrace.road.assignment.counts.findings import all_traffic, calibration_findings
from viatrace.road.assignment.counts.periods import find_periods
from viatrace.road.assignment.counts.seed import GivenTrips
from viatrace.road.assignment.counts.sites import read_counts
from viatrace.road.assignment.counts.tables import (
    count_table,
    demand_tables,
    flow_table,
    screenline_table,
    zone_table,
)
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.outcomes import open_turns
from viatrace.road.choice.folder import ModelSource, open_model
from viatrace.road.choice.inputs.observed import RouteSource, other_network
from viatrace.road.columns import road_settings
from viatrace.settings import DaskClient, DateOrder, documented


@documented
def calibrate(
    model: ModelSource,
    trips: RouteSource,
    *,
    counts: Source,
    zones: Source | None = None,
    classes: Source | None = None,
    period: str | float | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
) -> Calibration:
    """Scale a fleet's trips, or an old matrix, to all traffic by counts.

    The result is a demand for `assign`, with draws that carry its doubt into an appraisal.

    Args:
        model: A model or a whole run, or the folder of either.
        trips: A match or its folder; trips between links, places or zones; or a matrix.
        counts: A table of count, with link_id or with lon, lat and bearing.
        zones: The polygons or centres of the zones that the trips name.
        classes: A table of class, pce and value_of_time; it also picks an OMX file's matrices.
        period: The counts' hours, such as 7-9, or their number; or one of the counts' own periods.
    """
    settings = road_settings(locals())
    stored, (name, choice, city), account = open_model(model)
    network = city.network
    other_network(network, trips, None, settings)  # refuses routes of another mode
    counted = read_counts(counts, network, settings)
    spans = find_periods(counted, period)
    segments = city.design.segments
    demand = Demand(trips, zones, network.timezone, settings, classes=classes, segments=segments)
    sample = GivenTrips(demand, open_turns(city.mdp))
    with threadpool_limits(1, "blas"):  # its matrices are small, and results must not vary
        periods = [balance(stored, sample, span) for span in spans]

    tables = demand_tables(periods) | {"flows": flow_table(periods, network, sample.shared(choice))}
    tables["counts"] = count_table(periods, counted, network)
    if len(lines := screenline_table(tables["counts"])):
        tables["screenlines"] = lines
    if demand.zones is not None:
        tables["zones"] = zone_table(demand, network)

    demand.record("trips", account)
    account.inputs |= {"counts": counted.table.files, "classes": files_on_disk(classes)}
    account.tally["counts"] = tally_of(tables["counts"]["status"])
    account.findings += [*counted.findings, *demand.findings]
    account.findings += [found for one in periods for found in one.notes if found.role == "caveat"]
    summary = account.summary(
        settings.recorded(model=name, period=period),
        calibration_findings(periods, sample, tables),
        **all_traffic(periods, network),
        periods=[{"name": s.name, "hours": s.hours, "clock": s.clock} for s in spans],
        sampled=sample.sampled,
    )
    return Calibration(summary, tables)
