"""`predict`: routes and flows for trips, as things are or in a scenario."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import polars as pl

from viatrace.arrays import Flags
from viatrace.io.results import (
    Finding,
    Prediction,
    note,
    tally_of,
)
from viatrace.io.results.findings import Role
from viatrace.io.results.privacy import shared_dates
from viatrace.io.tables import Source
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.findings import (
    assigned,
    largest_gain,
    trips_by_status,
    unassigned,
    use_selected,
)
from viatrace.road.assignment.outcomes import (
    FLOW_DECIMALS,
    Outcome,
    PlacedDemand,
    find_outcome,
)
from viatrace.road.assignment.overload import overloaded_links
from viatrace.road.assignment.scenarios.cases import Editor
from viatrace.road.assignment.scenarios.comparison import Comparison
from viatrace.road.assignment.scenarios.file import ScenarioSource, read_scenario
from viatrace.road.assignment.scenarios.what_if import WhatIf
from viatrace.road.choice.folder import ModelSource, open_model
from viatrace.road.choice.inputs.observed import RouteSource, other_network
from viatrace.road.choice.tables import link_table, with_shared
from viatrace.road.choice.trip_times import unseen_hours
from viatrace.road.columns import road_settings
from viatrace.road.network import Network
from viatrace.road.network.named_links import LinkChoice, find_links
from viatrace.road.routing.routes import NO_HOUR
from viatrace.settings import DaskClient, DateOrder, Mode, documented

SELECTED_CHANCE = 1e-3  # trips less likely than this to use a selected link are not listed


@documented
def predict(
    model: ModelSource,
    trips: RouteSource,
    *,
    zones: Source | None = None,
    scenario: ScenarioSource | None = None,
    close: LinkChoice | None = None,
    traffic: Source | None = None,
    network: Network | Source | None = None,
    pois: Source | None = None,
    select: LinkChoice | None = None,
    mode: Mode | None = None,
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
) -> Prediction:
    """Predict routes, times and link flows, as things are or in a scenario.

    `scenario`, `close`, `traffic`, `network` and `pois` make a scenario, which is appraised against
    the city that the model learned on. Speeds do not respond to flow.

    Args:
        model: A model or a whole run, or the folder of either.
        trips: Origins and destinations as links, places or zones; or a match or its folder.
        zones: The polygons or centres of the zones that the trips name.
        scenario: A TOML file of edits: closures, new roads, speeds, turn bans and tolls, by hour.
        close: Links to close: ids, OSM ways or street names with commas between, or their table.
        traffic: Speeds by link and hour, in place of the fleet's: a table, or Amap replies.
        network: An edited map, or another city.
        pois: Points of interest, in place of those in an OSM extract: a table, or Amap replies.
        select: Links whose trips to trace, given in the same way as those to close.
    """
    settings = road_settings(locals())
    edits = read_scenario(scenario, close)
    learned, fitted, account = open_model(model)
    own = fitted.city.network
    other = fitted.city.adopted(other_network(own, trips, network, settings), account)
    editor = Editor(edits, other, settings)
    selected, account.inputs["select"] = find_links(select, editor.network, "select", settings)
    segments, drivers = fitted.city.design.segments, fitted.choice.recalls_drivers
    demand = Demand(trips, zones, other.timezone, settings, segments=segments, drivers=drivers)
    demand.record("trips", account)
    account.inputs["close" if scenario is None else "scenario"] = editor.files

    what_if = WhatIf(fitted, editor, demand, traffic, pois, account)
    base, compared = what_if.base, scenario is not None or bool(edits.edits or what_if.others)
    parts = list(what_if.parts()) if compared else []
    if not any(part.scenario.on_map.any() for part in parts):
        demand.refuse_if_lost(base.legs)
    choice = what_if.drivers(parts)
    account.findings += [*demand.findings, *base.notes, *_timing_notes(base)]

    tables: dict[str, pl.DataFrame] = {}
    findings: list[Finding] = []
    traced = None if select is None else selected
    if compared:
        found = Comparison(choice, parts, demand, selected)
        rows, routes = found.routes(), [found.rows["links"], found.base_rows["links"]]
        links = _with_change(_links(editor.network, found, traced), found, base.mdp.network)
        tables["appraisal"], findings = found.appraisal(learned, editor, what_if.others)
        tables["edits"] = editor.table
    else:
        outcome = find_outcome(choice, base, demand, selected)
        rows, routes, links = outcome.rows, [outcome.rows["links"]], _links(other, outcome, traced)
    links = demand.with_fleet_shared(with_shared(links, demand.table.frame, routes))
    findings += largest_gain(links) if compared else []

    networks = [part.scenario.mdp.network for part in parts] or [other]
    overloaded, caveats = overloaded_links(networks, links, demand, compared=compared)
    tables |= {"overloaded": overloaded} if len(overloaded) else {}
    # Overloading is the first reason to doubt the answer, and fixed speeds the last.
    findings = caveats + findings if len(overloaded) else findings + caveats
    weights, account.tally["trips"] = trips_by_status(rows), tally_of(rows["status"])
    costs = rows.rename({"expected_time_s": "time_s", "expected_length_m": "distance_m"})
    findings += [assigned(costs, None, scenario=compared), *unassigned(weights)]

    tables = {"routes": rows.drop("selected") if select is None else rows, "flows": links} | tables
    if select is not None:
        tables["selected"] = _selected_trips(rows)
        findings.append(use_selected(float((rows["trips"] * rows["selected"]).sum())))
    findings.sort(key=lambda finding: get_args(Role).index(finding.role))
    closed = int(np.any([part.closed for part in parts], axis=0).sum())
    counts = {"closed_links": closed, "selected_links": int(selected.sum())}
    recorded = settings.recorded(model=fitted.name, value_of_time=edits.value_of_time, **counts)
    given = demand.table.frame.lazy().with_columns(trip_id=pl.int_range(pl.len()))
    # A calibration's departures keep only the hour and the type of day.
    dates = shared_dates(given) if demand.draws is None else None
    summary = account.summary(recorded, findings, scenario=compared, trips=weights, dates=dates)
    return Prediction(summary, tables)


def _links(network: Network, found: Outcome | Comparison, selected: Flags | None) -> pl.DataFrame:
    flows: dict[str, Any] = {"flow": found.flow.round(FLOW_DECIMALS)}
    if selected is not None:
        flows |= {"selected": selected, "selected_flow": found.selected_flow.round(FLOW_DECIMALS)}
    return link_table(network, flows)


def _with_change(links: pl.DataFrame, found: Comparison, network: Network) -> pl.DataFrame:
    """Beside those of the base `network`, by id. One that the scenario lacks counts as closed."""
    base = link_table(network, {"base_flow": found.base_flow.round(FLOW_DECIMALS)})
    links = links.with_columns(closed=found.closed)
    both = links.join(base["link_id", "base_flow"], "link_id", "left", maintain_order="left")
    gone = base.join(links, "link_id", "anti", maintain_order="left").with_columns(closed=True)
    both = pl.concat([both, gone], how="diagonal_relaxed")
    both = both.with_columns(pl.col("^(.*_)?flow$").fill_null(0.0))
    change = (pl.col("flow") - pl.col("base_flow")).round(FLOW_DECIMALS)
    return both.select(pl.exclude("geometry"), change.alias("change"), pl.col("^geometry$"))


def _timing_notes(placed: PlacedDemand) -> list[Finding]:
    notes = unseen_hours(placed.mdp, placed.legs.hour)
    if placed.mdp.periods > 1 and (placed.legs.hour == NO_HOUR).any():
        text = "Trips with no departure time see each link's mean congestion."
        notes.insert(0, note("mean_congestion", text))
    return notes


def _selected_trips(rows: pl.DataFrame) -> pl.DataFrame:
    """The origins and destinations of the trips that use the selected links, largest first."""
    ends = [
        f"{end}_zone" if f"{end}_zone" in rows else f"{end}_link"
        for end in ("origin", "destination")
    ]
    users = rows.filter(pl.col("selected") >= SELECTED_CHANCE).sort("trips", "selected")
    pairs = users.group_by(ends).agg(
        pl.col("trips").sum(), selected_trips=(pl.col("trips") * pl.col("selected")).sum()
    )
    return pairs.sort(-pl.col("selected_trips"), *ends)
