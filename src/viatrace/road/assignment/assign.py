"""`assign`: flows and times in equilibrium, as things are or in a scenario."""

from collections.abc import Mapping

import polars as pl
from threadpoolctl import threadpool_limits

from viatrace.arrays import Flags
from viatrace.errors import InputError, option, require_within
from viatrace.io.omx import MAX_CELLS, omx_bytes
from viatrace.io.results import (
    Account,
    Finding,
    Model,
    Result,
    RoadRun,
    TrafficAssignment,
    note,
    tally_of,
)
from viatrace.io.results.exports import Exports
from viatrace.io.tables import Source, files_on_disk
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.equilibrium import findings, tables
from viatrace.road.assignment.equilibrium.background import with_background
from viatrace.road.assignment.equilibrium.comparison import compare_cases
from viatrace.road.assignment.equilibrium.record import EquilibriumSolver, Solved, Stopping, Study
from viatrace.road.assignment.equilibrium.stochastic import ModelAssigner
from viatrace.road.assignment.equilibrium.supply import supply_notes
from viatrace.road.assignment.equilibrium.wardrop.assigner import WardropAssigner, in_zone_order
from viatrace.road.assignment.findings import assigned, trips_by_status, unassigned, use_selected
from viatrace.road.assignment.outcomes import OUTSIDE_PERIOD
from viatrace.road.assignment.period import find_period
from viatrace.road.assignment.scenarios.cases import Editor
from viatrace.road.assignment.scenarios.file import ScenarioSource, read_scenario
from viatrace.road.assignment.scenarios.pricing import dislikes_tolls
from viatrace.road.choice.folder import open_model, working_model
from viatrace.road.choice.inputs.observed import RouteSource
from viatrace.road.choice.inputs.route_lists import as_result
from viatrace.road.columns import road_settings
from viatrace.road.network import Network, read_network
from viatrace.road.network.named_links import LinkChoice, find_links
from viatrace.settings import DaskClient, DateOrder, Settings, documented

WARDROP_GAP, MODEL_GAP = 1e-6, 1e-5
# A change is the difference of two equilibria: at 1e-6, that of a quiet street can be half noise.
WARDROP_SCENARIO_GAP = 1e-8
LEAST_GAP = 1e-12  # the rounding of a route's cost
MOST_SKIM_CELLS = MAX_CELLS // 8  # over all matrices: 3,200 zones of one class


@documented
def assign(
    model: Result | Network | Source,
    demand: RouteSource,
    *,
    zones: Source | None = None,
    classes: Source | None = None,
    period: str | float | None = None,
    background: Source | None = None,
    scenario: ScenarioSource | None = None,
    close: LinkChoice | None = None,
    select: LinkChoice | None = None,
    value_of_time: float | None = None,
    cost_per_km: float = 0.0,
    gap: float | None = None,
    iterations: int = 300,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    network_crs: str | None = None,
    two_way: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
) -> TrafficAssignment:
    """Assign traffic to a network whose speeds respond to its flows.

    With a model, it is a stochastic equilibrium under the learned preferences. With a bare network,
    it is Wardrop's: every trip takes a cheapest route. `scenario` and `close` are compared with
    the same demand on the network as it is.

    Args:
        model: A model or a whole run, or the folder of either; or a bare network.
        demand: Trips as for `predict`; a square, OMX or TNTP matrix; or a calibration.
        zones: The polygons or centres of the demand's zones, unless the network has its own.
        classes: A table of each class's pce (car equivalents) and value_of_time.
        period: What the demand covers: a number of hours, or a time of day such as 7-9. By default
            one hour, or as long as its departures would take at the rate of their busiest hour.
        background: Traffic that keeps to its links: a table of link_id and flow, in cars an hour.
        scenario: A TOML file of edits to the network.
        close: Links to close: ids, OSM ways or street names with commas between, or their table.
        select: Links whose trips to trace, given in the same way as those to close.
        value_of_time: Money an hour, for classes that state none. By default the scenario's,
            or else a toll is weighed as the model learned.
        cost_per_km: Money that a kilometre costs besides its time, on a bare network.
        gap: At which to stop: by default 1e-5 with a model; else 1e-6, or 1e-8 for a scenario.
        iterations: The most to make, after which it says that it has not converged.
    """
    settings = road_settings(locals())
    require_within("iterations", iterations, 1, 100_000, whole=True)
    require_within("cost_per_km", cost_per_km, 0, 10**9)
    for name, value, most in (("gap", gap, 1), ("value_of_time", value_of_time, 10**12)):
        if value is not None:
            require_within(name, value, LEAST_GAP, most)
    edits = read_scenario(scenario, close)
    if value_of_time is not None:
        edits = edits._replace(value_of_time=value_of_time)
    learned, network, account = _open(model, settings)
    if learned is not None and cost_per_km:
        raise InputError(f"{option('cost_per_km')}: a model has learned the cost of distance.")
    network = with_background(network, background, settings, account)
    city = None if learned is None else working_model(learned).city
    trips = Demand(
        demand,
        zones,
        network.timezone,
        settings,
        classes=classes,
        own_zones=True,
        segments=None if city is None else city.design.segments,
    )
    trips.record("demand", account)
    account.inputs["classes"] = files_on_disk(classes)

    when = find_period(period, trips)
    editor = Editor(edits, network, settings)
    worth = editor.values_of_time(trips.classes)
    if city is None or not dislikes_tolls(city):
        editor.require_value_of_time(worth)
    edited = editor.during(when.clock)
    account.inputs["scenario"] = editor.files
    selected, account.inputs["select"] = find_links(select, edited.network, "select", settings)
    bare_gap = WARDROP_SCENARIO_GAP if edits.edits else WARDROP_GAP
    stopping = Stopping(gap or (bare_gap if learned is None else MODEL_GAP), int(iterations))
    vehicles = trips.rows["trips"].to_numpy() * when.inside
    study = Study(trips, vehicles, when.hours, when.clock, worth, cost_per_km, stopping, settings)
    solver: EquilibriumSolver = (
        WardropAssigner(network, study)
        if learned is None
        else ModelAssigner(learned, network, study)
    )

    appraised: dict[str, pl.DataFrame] = {}
    opening: list[Finding] = []
    base = None
    with threadpool_limits(1, "blas"):  # whose threads only spin on these small matrices
        if edits.edits:
            base, appraisal, opening = compare_cases(solver, study, editor, edited, when.stated)
            appraised = {"appraisal": appraisal, "edits": editor.table}
        case = solver.solve(edited.network, edited.closed, selected)
    cases = {"base": case} if base is None else {"base": base, "scenario": case}
    skims = tables.skims_table(case, base, study, when.inside, selecting=select is not None)
    made = {
        "flows": tables.flows_table(case, base, study, edited.closed, selected),
        "turns": tables.turns_table(case, base),
        "skims": skims,
        "convergence": tables.convergence_table(cases),
        **appraised,
    }

    status = case.status.set(pl.Series(~when.inside), OUTSIDE_PERIOD)
    weights = trips_by_status(trips.rows.with_columns(status=status))
    account.tally["trips"] = tally_of(status)
    opening += [assigned(skims, when.length, scenario=base is not None), *unassigned(weights)]
    opening += findings.loads(made["flows"], hours_known=period is not None)
    if select is not None:
        made["selected"] = tables.selected_table(skims)
        opening.append(use_selected(float(made["selected"]["selected_trips"].sum())))
    end = findings.convergence(cases, stopping, "relative gap" if learned is None else "residual")
    opening.insert(0 if end.role == "headline" else len(opening), end)
    account.findings += [
        *findings.fleet_only(trips),
        *when.findings,
        *trips.findings,
        *solver.notes,
        *supply_notes(network, scenario=base is not None),
    ]
    files = _skim_files(skims, solver, case, edited.closed, study, account)
    recorded = settings.recorded(
        model=learned and learned.summary["model"],
        period=period,
        value_of_time=edits.value_of_time,
        cost_per_km=cost_per_km or None,
        **stopping._asdict(),
    )
    summary = account.summary(
        recorded,
        opening,
        equilibrium="wardrop" if learned is None else "stochastic",
        scenario=base is not None,
        converged=end.role != "headline",
        gap=end.figures["gap"],
        hours=when.hours,
        period=when.stated or None,
        trips=weights,
    )
    return TrafficAssignment(summary, made, files=files)


def _open(
    source: Result | Network | Source, settings: Settings
) -> tuple[Model | None, Network, Account]:
    """The model, if it is one, and its network."""
    result = None if isinstance(source, Network) else as_result(source)
    if isinstance(result, Model | RoadRun):
        model, working, account = open_model(result)
        learned, network = model, working.city.network
    else:
        learned, network, account = None, settings.bind(read_network)(source), Account()
        account.add("network", network)
    if network.profile.active:
        raise InputError(
            f"Volume-delay curves are for cars, and this is for {network.profile.words.users}. "
            "Use predict, which keeps speeds as they are."
        )
    return learned, network, account


def _skim_files(
    skims: pl.DataFrame,
    solver: EquilibriumSolver,
    case: Solved,
    closed: Flags,
    study: Study,
    account: Account,
) -> Mapping[str, bytes]:
    """The skims as OMX, if they are between zones."""
    if not study.demand.by_zone:
        return {}
    zones, others = in_zone_order(pl.concat(skims["origin_zone", "destination_zone"])), []
    if isinstance(solver, WardropAssigner) and solver.zones is not None:
        zones, others = solver.zones, solver.all_pairs(case, closed)
    names = study.demand.classes.names
    if len(zones) ** 2 * len(tables.SKIMMED) * len(names) > MOST_SKIM_CELLS:
        text = "With {zones:,} zones, the skims are too large for skims.omx, and are a table only."
        account.findings.append(note("no_omx", text, zones=len(zones)))
        return {}
    return Exports(
        {"skims.omx": lambda: omx_bytes(tables.skim_matrices(skims, zones, names, others))}
    )
