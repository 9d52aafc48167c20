"""`predict`: routes and flows for trips, as things are or in a scenario."""

from typing import Any, Unpack

import polars as pl

from viatrace.arrays import Flags
from viatrace.io.results import Result, table
from viatrace.io.results.tally import describe_tally
from viatrace.io.tables import Source, files_on_disk
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.links import LinkChoice, find_links
from viatrace.road.assignment.outcomes import ASSIGNED, FLOW_DECIMALS, PlacedDemand
from viatrace.road.choice.city import Account
from viatrace.road.choice.folder import ModelSource, load_model, model_files
from viatrace.road.choice.inputs.observed import RouteSource, network_of
from viatrace.road.choice.tables import link_table
from viatrace.road.network import Network
from viatrace.road.network.likeness import shares_links
from viatrace.settings import Options, Settings

# A trip whose expected length changes by less than this has not been diverted.
DETOUR_M = 10.0
SELECTED_CHANCE = 1e-3  # trips less likely than this to use a selected link are not listed


class Prediction(Result):
    """The likeliest route of each trip, and the expected flow on each link."""

    routes = table()
    flows = table()
    selected = table()


def predict(
    model: ModelSource,
    trips: RouteSource,
    *,
    zones: Source | None = None,
    close: LinkChoice | None = None,
    traffic: Source | None = None,
    network: Network | Source | None = None,
    pois: Source | None = None,
    select: LinkChoice | None = None,
    **options: Unpack[Options],
) -> Prediction:
    """Predict routes, times and link flows for trips by link, coordinates or zone, or a match's.

    `close`, `traffic`, `network` and `pois` make a scenario, which is compared with the city that
    the model learned on. `select` picks out the trips that use some links.
    """
    settings = Settings(**options)
    model = load_model(model)
    name, choice, city = model.fitted
    account = Account({"model": model_files(model)})
    other = None if network is None else network_of(trips, network, options)
    mdp = city.changed(other, traffic, pois, settings, account)
    closed, account.inputs["close"] = find_links(close, mdp.network, "--close", settings)
    selected, account.inputs["select"] = find_links(select, mdp.network, "--select", settings)
    demand = Demand(trips, zones, mdp.network.timezone, settings)
    account.inputs |= {"trips": demand.files, "zones": files_on_disk(zones)}
    if demand.route_tally is not None:
        account.tallies["routes"] = demand.route_tally

    placed = PlacedDemand(choice, mdp, demand, settings)
    demand.refuse_if_lost(placed.legs)
    account.findings += demand.findings + placed.notes
    case = placed.outcome(closed, selected)
    rows = case.rows
    flows: dict[str, Any] = {"flow": case.flow}
    if select is not None:
        flows |= {"selected": selected, "selected_flow": case.selected_flow}
    links = link_table(mdp.network, flows)
    by_status = rows.group_by("status").agg(pl.col("trips").sort().sum()).sort("status")
    weights = dict(by_status.iter_rows())
    headlines = [_assigned(rows)]
    if unassigned := describe_tally(weights, besides=ASSIGNED):
        headlines.append(f"Not assigned: {unassigned}.")
    # Another city has nothing in common with the model's own, so there is no change to report.
    if (mdp is not city.mdp or closed.any()) and shares_links(city.network, mdp.known_link):
        base = (
            placed if mdp is city.mdp else PlacedDemand(choice, city.mdp, demand, settings)
        ).base()
        rows = _with_detours(rows, base.rows)
        links = _with_change(links, closed, link_table(city.network, {"base_flow": base.flow}))
        headlines += _changes(rows, links, int(closed.sum()))

    tables = {"routes": rows.drop("selected") if select is None else rows, "flows": links}
    if select is not None:
        tables["selected"] = _selected_trips(rows)
        users = (rows["trips"] * rows["selected"]).sum()
        headlines.append(f"{users:,.1f} trips are expected to use the selected links.")
    account.tallies["trips"] = dict(rows["status"].value_counts().sort("status").iter_rows())
    own = {"model": name, "closed_links": int(closed.sum()), "selected_links": int(selected.sum())}
    summary = account.summary("road prediction", settings, own, headlines)
    return Prediction(summary | {"scenario": "change" in links, "trips": weights}, tables)


def _with_detours(rows: pl.DataFrame, base: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        base_status=base["status"],
        detour_m=pl.col("expected_length_m") - base["expected_length_m"],
        detour_s=pl.col("expected_time_s") - base["expected_time_s"],
    )


def _with_change(links: pl.DataFrame, closed: Flags, base: pl.DataFrame) -> pl.DataFrame:
    """Links by id, before and after. One that the scenario's network lacks counts as closed."""
    links = links.with_columns(closed=closed)
    both = links.join(base["link_id", "base_flow"], "link_id", "left", maintain_order="left")
    gone = base.join(links, "link_id", "anti", maintain_order="left").with_columns(closed=True)
    both = pl.concat([both, gone], how="diagonal_relaxed")
    both = both.with_columns(pl.col("^(.*_)?flow$").fill_null(0.0))
    change = (pl.col("flow") - pl.col("base_flow")).round(FLOW_DECIMALS)
    return both.select(pl.exclude("geometry"), change.alias("change"), pl.col("^geometry$"))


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


def _assigned(rows: pl.DataFrame) -> str:
    done = rows.filter(status=ASSIGNED)
    sentence = f"Assigned {done['trips'].sum():,.0f} of {rows['trips'].sum():,.0f} trips"
    if done["trips"].sum():
        metres, seconds = _means(done, "expected_length_m", "expected_time_s")
        sentence += f", which average {metres / 1000:.1f} km and {seconds / 60:.1f} min"
    return f"{sentence}. Flows count these trips, not all traffic."


def _changes(rows: pl.DataFrame, links: pl.DataFrame, closed: int) -> list[str]:
    lost = rows.filter(pl.col("status") != ASSIGNED, base_status=ASSIGNED)["trips"].sum()
    moved = rows.filter(pl.col("detour_m").abs() > DETOUR_M)
    cause = f"Closing {closed:,} link{'s' * (closed > 1)}" if closed else "The scenario"
    sentence = f"{cause} diverts {moved['trips'].sum():,.0f} of the trips"
    if moved["trips"].sum():
        metres, seconds = _means(moved, "detour_m", "detour_s")
        sentence += f", by {metres:+,.0f} m and {seconds:+,.0f} s on average"
    sentences = [f"{sentence}, and {lost:,.0f} can no longer arrive."]
    top = links.sort("change", descending=True, maintain_order=True).row(0, named=True)
    if top["change"] >= 2:
        street = f" ({top['name']})" if top.get("name") else ""
        sentences.append(
            f"The largest gain is {top['change']:,.0f} trips, on link {top['link_id']}{street}."
        )
    return [*sentences, "Congestion does not respond to the rerouted flow: speeds stay as given."]


def _means(rows: pl.DataFrame, *columns: str) -> tuple[float, ...]:
    return rows.select(pl.col(*columns).dot("trips") / pl.col("trips").sum()).row(0)
