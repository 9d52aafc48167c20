"""The neural matchers beside the others: python benchmarks/neural_matching.py TABLE.

Matchers are trained when first needed, and kept under --models for the other tables.
"""

import argparse
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from common import DATA, clock, print_table, run_command

from viatrace.io.results import TrainedMatcher
from viatrace.road import Fleet, compare_matchers, match, read_network, simulate
from viatrace.road.matching.neural.design import Design, Plan, Schedule
from viatrace.road.matching.neural.fitting import new_model
from viatrace.road.matching.neural.folder import WEIGHTS
from viatrace.road.matching.neural.training import train
from viatrace.road.torch_support import pack_weights, weights_of
from viatrace.settings import Settings

CITIES = {
    "Porto": DATA / "porto_simulated/links.csv.gz",
    "Porto Alegre": DATA / "osm/porto_alegre_links.csv.gz",
}
DESIGNS = {
    "stgm": Design(),
    "bilstm": Design("bilstm"),
    "published": Design(offsets=False, shortlist=False, phases=0, geometry=False),
    "offsets": Design(shortlist=False, phases=0, geometry=False),
    "shortlist": Design(phases=0, geometry=False),
    "chain": Design(phases=1, geometry=False),
    "phases": Design(geometry=False),
}
ABLATIONS = {
    "published": "As published, decoded by the path search",
    "offsets": "+ offsets from each candidate",
    "shortlist": "+ candidates chosen by the whole trace",
    "chain": "+ the chain",
    "phases": "+ two phases a link",
    "stgm": "+ distance in the path search (`stgm`)",
}
# The better of fastmm and Valhalla, each tuned for the set, as measured with the data.
PEERS = {"05s_10m": 0.022, "05s_25m": 0.061, "05s_50m": 0.139, "05s_20m_drift": 0.050}
SCORES = "ahd", "f_score", "bleu", "mismatch"
PAPER_FLEET = Fleet(200)
TEST_SEED = 2025  # training uses seed 0


@cache
def network(city):
    return read_network(CITIES[city])


def trained(models, city, name, epochs=Schedule.epochs):
    folder = models / city / (name if epochs == Schedule.epochs else f"{name}-{epochs}")
    if not (folder / "summary.json").exists():
        plan = Plan(((DESIGNS[name], Schedule(epochs=epochs)),))
        train(network(city), plan, Settings(workdir=models / "work"), None).save(folder)
    return folder


def untrained(models):
    summary = TrainedMatcher.load(trained(models, "Porto", "stgm")).summary
    weights = pack_weights(weights_of(new_model(Design(), 0, 0)))
    return TrainedMatcher(summary, {}, files={WEIGHTS: weights}).save(models / "untrained")


def all_five(models):
    neural = {name: trained(models, "Porto", name) for name in ("bilstm", "stgm")}
    return {name: name for name in ("fmm", "st", "hmm")} | neural


def on_fleet(city, fleet, matchers):
    made = simulate(network(city), fleet, seed=TEST_SEED)
    return compare_matchers(made.gps, network(city), truth=made.truth, matchers=matchers).scores


def cells(values):
    return [f"{value:.3f}" for value in values]


def table4(models):
    def rows():
        for city in CITIES:
            matchers = all_five(models)
            scores = on_fleet(city, PAPER_FLEET, list(matchers.values())).select(SCORES)
            for name, row in zip(matchers, scores.rows(), strict=True):
                yield city, f"`{name}`", *cells(row)

    print_table(["City", "Matcher", "AHD", "F-score", "BLEU", "Mismatch"], rows())


def noise(models):
    def rows():
        for city in CITIES:
            matchers = list(all_five(models).values())
            for noise_m in (5, 15, 30, 50):
                scores = on_fleet(city, Fleet(40, noise_m=(noise_m, noise_m)), matchers)
                yield city, f"{noise_m} m", *cells(scores["ahd"])

    print_table(["City", "Noise", "`fmm`", "`st`", "`hmm`", "`bilstm`", "`stgm`"], rows())


def transfer(models):
    matchers = ["hmm", untrained(models), trained(models, "Porto", "stgm")]

    def mismatch(gps, links, truth):
        return compare_matchers(gps, links, truth=truth, matchers=matchers).scores["mismatch"]

    def rows():
        for name, peer in PEERS.items():
            gps, truth = (DATA / f"porto_simulated/{file}.csv.gz" for file in (name, "truth"))
            yield f"`{name}`", *cells([peer, *mismatch(gps, network("Porto"), truth)])
        scores = on_fleet("Porto Alegre", PAPER_FLEET, matchers)
        yield "Porto Alegre, 5 s, 5 to 50 m", "", *cells(scores["mismatch"])
        # The even-numbered tracks were used in development.
        tracks = sorted((DATA / "kubicka").iterdir())[1::2]
        maps = [read_network(track / "links.csv.gz") for track in tracks]
        for every in (1, 5, 30):
            kept = (pl.row_index() % every == 0) | (pl.row_index() == pl.len() - 1)
            each = [
                mismatch(
                    pl.read_csv(track / "gps.csv.gz").filter(kept), links, track / "truth.csv.gz"
                )
                for track, links in zip(tracks, maps, strict=True)
            ]
            yield f"Kubička, {every} s", "", *cells(np.mean(each, 0))

    header = ["Set", "Best peer", "`hmm`", "Untrained", "`stgm`"]
    print_table(header, rows())


def ablations(models, epochs=4):
    city = "Porto Alegre"
    scores = on_fleet(
        city, PAPER_FLEET, [trained(models, city, name, epochs) for name in ABLATIONS]
    )
    rows = zip(ABLATIONS.values(), scores.select(SCORES).rows(), strict=True)
    header = ["Design", "AHD", "F-score", "BLEU", "Mismatch"]
    print_table(header, ((label, *cells(row)) for label, row in rows))


def speed(models):
    folder = trained(models, "Porto", "stgm")

    def rows():
        for name in [*PEERS, "30s_25m", "60s_15m"]:
            gps = DATA / f"porto_simulated/{name}.csv.gz"
            match(pl.read_csv(gps).head(500), network("Porto"), matcher=folder)  # loads kernels
            with clock() as taken:
                fixes = match(gps, network("Porto"), matcher=folder).summary["rows"]
            rates = (round(fixes / seconds, -2) for seconds in (taken.wall_s, taken.cpu_s))
            yield f"`{name}`", *(f"{rate:,.0f}" for rate in rates)

    print_table(["Set", "Fixes a second", "Per CPU second"], rows())


def training(models):
    folder = models / "Porto" / "stgm"
    taken = run_command("road", "train-matcher", CITIES["Porto"], "-o", folder)
    epochs = len(TrainedMatcher.load(folder).epochs)
    row = (
        "Porto",
        epochs,
        f"{taken.cpu_s / 60:.1f}",
        f"{taken.wall_s / 60:.1f}",
        f"{taken.peak_gb:.1f}",
    )
    print_table(["Network", "Epochs", "CPU minutes", "Minutes", "Peak GB"], [row])


if __name__ == "__main__":
    tables = {f.__name__: f for f in (table4, noise, transfer, ablations, speed, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument(
        "--models", type=Path, default=Path(tempfile.gettempdir(), "viatrace-models")
    )
    arguments = parser.parse_args()
    tables[arguments.table](arguments.models)
