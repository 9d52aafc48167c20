from typer.testing import CliRunner

from tests.rail.builders import crossing
from viatrace import load
from viatrace.cli import app
from viatrace.io.results import Inference


def viatrace(*arguments):
    return CliRunner().invoke(app, ["rail", *map(str, arguments)])


def test_simulate_run_and_compare(tmp_path):
    trains, sim, out, scored = (tmp_path / name for name in ("trains.csv", "sim", "out", "scored"))
    crossing(20).write_csv(trains)
    assert viatrace("simulate", trains, "--riders", 600, "-o", sim).exit_code == 0
    ran = viatrace(
        "run", sim, trains, "--capacity", 50, "--expand", 2, "--format", "csv", "-o", out
    )
    assert "were assigned to trains" in ran.output
    assert Inference.load(out).loads["capacity"][0] == 50
    assert viatrace("compare", sim, sim, "--truth", sim, "-o", scored).exit_code == 0
    assert load(scored).scores["method"].n_unique() == 7


def test_a_paired_folder_is_ready_to_run(tmp_path):
    taps, trains = tmp_path / "taps.csv", tmp_path / "trains.csv"
    taps.write_text("card,time,station,action\nx,07:03:20,A,1\nx,07:08:20,B,2\n")
    crossing().write_csv(trains)
    assert viatrace("pair", taps, "-o", tmp_path / "paired").exit_code == 2
    assert (
        viatrace("pair", taps, "--entry", 1, "--exit", 2, "-o", tmp_path / "paired").exit_code == 0
    )
    assert (
        "1 of 1 journeys"
        in viatrace("run", tmp_path / "paired", trains, "-o", tmp_path / "out").output
    )
