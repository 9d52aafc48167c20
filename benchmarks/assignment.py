"""Wardrop's equilibrium: `assignment.py [accuracy] [peer] [memory]`, or all three.

AequilibraE runs in a process of its own. If it is installed apart, name that folder in PEER_PATH.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import DATA, clock, print_table, run_command

from viatrace.io.omx import Matrices, omx_bytes
from viatrace.road import assign, read_network
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.equilibrium.record import Stopping, Study
from viatrace.road.assignment.equilibrium.supply import supply_of
from viatrace.road.assignment.equilibrium.wardrop.assigner import WardropAssigner
from viatrace.settings import Settings

# Chicago's published cost adds 0.02 minutes a cent and 0.04 minutes a mile.
CHICAGO = {"value_of_time": 60 / 0.02, "cost_per_km": 0.04 / 0.02 / 1.609344}
NETWORKS = {"SiouxFalls": {}, "Anaheim": {}, "ChicagoSketch": CHICAGO, "berlin-center": {}}
GAPS, REPEATS = (1e-4, 1e-6), 5
ONE_THREAD = Settings(workers=1)


def files(name):
    return DATA / f"tntp/{name}_net.tntp", DATA / f"tntp/{name}_trips.tntp"


def fixed_min(network, money):
    cost = supply_of(network).toll + money.get("cost_per_km", 0) * network.graph.length_m / 1000
    return cost * 60 / money.get("value_of_time", 1)


def objective(network, money, flow):
    """Beckmann's: the integral of cost over flow, in minutes. These networks have no background."""
    supply = supply_of(network)
    mean_s = supply.empty_s + (supply.time_s(flow) - supply.empty_s) / (supply.beta + 1)
    return (mean_s / 60 + fixed_min(network, money)) @ flow


def accuracy():
    for name, money in NETWORKS.items():
        net, trips = files(name)
        found = assign(net, trips, gap=1e-10, **money)
        flow, error = found.flows["flow"].to_numpy(), "none published"
        if (published := net.with_name(f"{name}_flow.tntp")).exists():
            best = np.loadtxt(published, skiprows=1)[:, 2]
            error = f"{(np.abs(flow - best) / np.maximum(best, 1)).max():.5%}"
        options = [f"--{key.replace('_', '-')}={value}" for key, value in money.items()]
        with tempfile.TemporaryDirectory() as out:
            run = run_command("road", "assign", net, trips, "-o", out, "--gap=1e-10", *options)
        value = objective(read_network(net), money, flow)
        yield (
            *(name, f"{len(flow):,}", f"{found.summary['gap']:.1e}", len(found.convergence), error),
            *(f"{value:,.3f}", f"{run.cpu_s:.1f}", f"{run.peak_gb:.2f}"),
        )


def solve(network, demand, money, gap):
    """From a network and a demand in memory to link flows, turn flows and the pairs' skims."""
    worth, per_km = np.array([money.get("value_of_time", np.nan)]), money.get("cost_per_km", 0.0)
    trips, nothing = demand.rows["trips"].to_numpy(), np.zeros(len(network), np.bool_)
    study = Study(demand, trips, 1.0, None, worth, per_km, Stopping(gap, 300), ONE_THREAD)
    return WardropAssigner(network, study).solve(network, nothing, nothing).equilibrium


def least_cpu_s(work, *arguments, **keywords):
    taken = []
    for _ in range(REPEATS):
        with clock() as one:
            result = work(*arguments, **keywords)
        taken.append(one.cpu_s)
    return min(taken), result


def run_peer(network, demand, money):
    links, supply = network.links, supply_of(network)
    origin, destination = (
        demand.rows[f"{e}_zone"].cast(int) - 1 for e in ("origin", "destination")
    )
    trips = np.zeros((links["from_zone"].cast(int).max(),) * 2)
    trips[origin, destination] = demand.rows["trips"] * (origin != destination)
    problem = {name: links[name].to_numpy() for name in ("capacity", "alpha", "beta")}
    ids = {"link_id": "link_id", "a_node": "from_node", "b_node": "to_node"}
    problem |= {theirs: links[ours].cast(int).to_numpy() for theirs, ours in ids.items()}
    problem |= {"time": supply.empty_s / 60, "fixed": fixed_min(network, money)}
    env = os.environ | {"PYTHONPATH": os.environ.get("PEER_PATH", ""), "OMP_NUM_THREADS": "1"}
    env |= {"OPENBLAS_NUM_THREADS": "1", "AEQ_SHOW_PROGRESS": "FALSE"}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            file := f"{folder}/p.npz", trips=trips, blocked=network.connectors.any(), **problem
        )
        script = Path(__file__).with_name("assignment_peer.py")
        printed = subprocess.check_output([sys.executable, script, file, *map(str, GAPS)], env=env)
    return json.loads(printed.splitlines()[-1])


def peer():
    ratios = {gap: [] for gap in GAPS}
    for name, money in NETWORKS.items():
        net, trips = files(name)
        network, demand = read_network(net), Demand(trips, None, None, ONE_THREAD, own_zones=True)
        least = objective(network, money, solve(network, demand, money, 1e-10).flow)
        for gap, theirs in zip(GAPS, run_peer(network, demand, money), strict=True):
            cpu_s, ours = least_cpu_s(solve, network, demand, money, gap)
            whole_s, _ = least_cpu_s(assign, network, demand.rows, gap=gap, workers=1, **money)
            assert max(ours.gaps[-1], theirs["gap"]) <= gap
            ratios[gap].append(theirs["cpu_s"] / np.array([cpu_s, whole_s]))
            over = (
                f"{objective(network, money, np.array(flow)) / least - 1:.0e}"
                for flow in (ours.flow, theirs["flow"])
            )
            yield (
                *(name, f"{gap:.0e}", f"{theirs['cpu_s']:.3g} ({theirs['iterations']})"),
                *(f"{cpu_s:.3g} ({len(ours.gaps)})", f"{ratios[gap][-1][0]:.1f}"),
                *(f"{whole_s:.3g}", f"{ratios[gap][-1][1]:.1f}", ", ".join(over)),
            )
    for gap, found in ratios.items():
        solver, whole = np.exp(np.log(found).mean(axis=0))
        yield "Geometric mean", f"{gap:.0e}", "", "", f"{solver:.1f}", "", f"{whole:.1f}", ""


def memory():
    """Berlin's streets with zones at random junctions, and trips between every pair of them."""
    links = read_network(files("berlin-center")[0])
    streets = links.links.filter(~links.connectors)
    streets = streets.select(pl.exclude("^(from|to)_(zone|centroid)$"))
    rng = np.random.default_rng(0)
    for count in (500, 1000, 2000, 3000):
        zones = streets["from_node"].unique().sort().sample(count, seed=0)
        trips = rng.exponential(100_000 / count**2, (count, count))
        with tempfile.TemporaryDirectory() as folder:
            streets.write_parquet(net := f"{folder}/links.parquet")
            (matrix := Path(folder, "trips.omx")).write_bytes(
                omx_bytes(Matrices(zones, {"a": trips}))
            )
            run = run_command("road", "assign", net, matrix, "-o", f"{folder}/out", "--gap=1e-4")
            iterations = len(pl.read_parquet(f"{folder}/out/convergence.parquet"))
        yield f"{count:,}", f"{count**2:,}", iterations, f"{run.cpu_s:.0f}", f"{run.peak_gb:.2f}"


TABLES = {
    accuracy: "Network|Links|Gap|Iterations|Worst link|Objective|Command, CPU s|Peak GB",
    peer: "Network|Gap|AequilibraE|Solver|Times faster|`assign`|Times faster|Over the optimum",
    memory: "Zones|Pairs|Iterations|Command, CPU s|Peak GB",
}

if __name__ == "__main__":
    for measure, header in TABLES.items():
        if measure.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print_table(header.split("|"), measure())
