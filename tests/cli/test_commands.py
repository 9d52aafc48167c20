"""The command line as a user meets it: files in, files and messages out, and the exit status."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from typer.testing import CliRunner

from viatrace import InputError, road
from viatrace.cli import COMMANDS, app
from viatrace.io.results import Result
from viatrace.io.results.folders import WORKDIR, locked
from viatrace.road.traces import partitions

COMMAND, CAPTURED = [sys.executable, "-m", "viatrace"], {"capture_output": True}


def viatrace(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    road.demo_city().write_csv(folder / "links.csv")
    made = road.simulate(folder / "links.csv", road.Fleet(60, 10, (8, 8), stops=0.1))
    made.gps.write_csv(folder / "gps.csv")
    return folder / "gps.csv", folder / "links.csv"


def test_help_loads_no_heavy_library():
    code = "import sys, viatrace.cli; print({'numpy', 'polars', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_road_run_writes_the_match_the_model_the_flows_and_the_report(files, tmp_path):
    ran = viatrace("road", "run", *files, "-o", tmp_path, "--model", "rlogit")
    assert ran.exit_code == 0
    assert "routes for 60 of 60 trips" in ran.stdout
    tables = {
        f"{name}.parquet" for name in ("routes", "points", "traversals", "links", "speeds", "flows")
    }
    written = {path.name for path in tmp_path.iterdir()}
    assert tables | {"model", "summary.json", "report.html"} <= written
    assert not any(name.startswith(".") for name in written)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert sum(summary["tally"]["gps"].values()) == len(pl.read_csv(files[0]))
    assert summary["tally"]["routes"] == {"used": 48, "held_out": 12}
    flows = pl.read_parquet(tmp_path / "flows.parquet")
    assert flows["flow"].sum() == pytest.approx(flows["observed"].sum(), rel=0.05)


def test_too_few_routes_still_give_the_match_and_say_why_there_is_no_model(files, tmp_path):
    pl.read_csv(files[0]).filter(pl.col("trip_id") < 3).write_csv(tmp_path / "few.csv")
    ran = viatrace("road", "run", tmp_path / "few.csv", files[1], "-o", tmp_path / "out")
    assert ran.exit_code == 0
    assert "There is no route choice model" in ran.stdout
    assert len(pl.read_parquet(tmp_path / "out/routes.parquet")) == 3


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (None, "bad.csv"),
        (lambda gps: gps.drop("lat"), "lat"),
        (lambda gps: gps.clear(), "no rows"),
        (lambda gps: gps.with_columns(pl.col("lon") + 20), "another city"),
    ],
    ids=["missing file", "missing column", "empty table", "another city"],
)
def test_a_fault_gives_status_2_and_spares_the_earlier_result(files, tmp_path, spoil, named):
    out = tmp_path / "out"
    assert viatrace("road", "match", *files, "-o", out, "--quiet").output == ""
    before = {path: path.read_bytes() for path in out.iterdir()}
    if spoil:
        spoil(pl.read_csv(files[0])).write_csv(tmp_path / "bad.csv")
    for folder in (out, tmp_path / "new"):
        ran = viatrace("road", "match", tmp_path / "bad.csv", files[1], "-o", folder)
        assert ran.exit_code == 2
        assert "bad.csv" in ran.stderr and named in ran.stderr
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("option", ["--matcher", "--model", "--format", "--column"])
def test_a_wrong_option_value_is_named(files, tmp_path, option):
    ran = viatrace("road", "run", *files, "-o", tmp_path, option, "nonsense")
    assert ran.exit_code == 2
    assert option in ran.stderr and "nonsense" in ran.stderr


def test_columns_can_be_named(files, tmp_path):
    pl.read_csv(files[0]).rename({"lon": "first", "lat": "second"}).write_csv(tmp_path / "odd.csv")
    names = "--column", "lon=first", "--column", "lat=second"
    ran = viatrace("road", "match", tmp_path / "odd.csv", files[1], "-o", tmp_path / "out", *names)
    assert "routes for 60 of 60 trips" in ran.stdout


def test_resumable_work_outlives_a_mistyped_file_name(files, tmp_path, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(partitions, "IN_MEMORY_ROWS", 10)
    with monkeypatch.context() as patch:
        patch.setattr("viatrace.road.matching.match.gather", killed)
        assert viatrace("road", "match", *files, "-o", tmp_path).exit_code != 0
    left = set(tmp_path.rglob("*.parquet"))
    assert left
    assert viatrace("road", "match", "gsp.csv", files[1], "-o", tmp_path).exit_code == 2
    assert set(tmp_path.rglob("*.parquet")) == left
    assert viatrace("road", "match", *files, "-o", tmp_path).exit_code == 0
    assert not list(tmp_path.glob(".*"))


def test_a_second_run_into_one_folder_is_refused(files, tmp_path):
    (work := tmp_path / WORKDIR).mkdir()
    with locked(tmp_path):
        ran = subprocess.run([*COMMAND, "road", "match", *files, "-o", tmp_path], **CAPTURED)
        with ThreadPoolExecutor() as other, pytest.raises(InputError, match="Another viatrace"):
            other.submit(Result({}, {}).save, tmp_path).result()
    assert ran.returncode == 2
    assert b"Another viatrace is writing" in ran.stderr
    assert work.is_dir()


@pytest.mark.parametrize(("step", "parts"), [("learn", []), ("explain", ["model", "score"])])
def test_a_later_step_that_fails_does_not_lose_the_earlier_ones(
    files, tmp_path, monkeypatch, step, parts
):
    def fail(*arguments, **options):
        raise MemoryError("TRIPID7")

    monkeypatch.setattr(f"viatrace.workflows.road.{step}", fail)
    with pytest.warns(RuntimeWarning, match="The run failed after"):
        ran = viatrace("road", "run", *files, "-o", tmp_path, "--model", "rlogit", "-q")
    assert ran.exit_code == 1
    assert "MemoryError" in ran.stderr
    saved = Result.load(tmp_path)
    assert (len(saved.routes), list(saved.parts)) == (60, parts)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "lacks the later steps" in page and "TRIPID7" not in page


@pytest.fixture
def pairing(tmp_path):
    """A quick command whose findings quote names that are in neither GBK nor cp1252."""
    rows = [f"{card},{time},{station},{way}" for card, station in enumerate(["Ōji역", "ŌJI역"])
            for time, way in (("07:00", "in"), ("07:10", "out"))]  # fmt: skip
    (tmp_path / "taps.csv").write_text("\n".join(["card_id,time,station,action", *rows]), "utf-8")
    return [*COMMAND, "rail", "pair", tmp_path / "taps.csv", "-o", tmp_path / "out"]


@pytest.mark.parametrize("encoding", ["gbk", "cp1252"])
def test_findings_print_in_any_encoding(pairing, encoding):
    ran = subprocess.run(pairing, env=os.environ | {"PYTHONIOENCODING": encoding}, **CAPTURED)
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert "JI\\uc5ed" in ran.stdout.decode(encoding)


def test_a_reader_that_leaves_early_is_no_error(pairing):
    read, write = os.pipe()
    os.close(read)
    with os.fdopen(write, "wb") as closed:
        ran = subprocess.run(pairing, stdout=closed, stderr=subprocess.PIPE)
    assert (ran.returncode, ran.stderr) == (0, b"")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    shown = viatrace(*command.split(), "--help")
    assert shown.exit_code == 0
    assert "--output" in shown.stdout


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("demo", "--column"),
        ("rail pair x", "--crs"),
        ("rail run x y", "--two-way"),
        ("road explain x y", "--interval"),
    ],
)
def test_a_command_refuses_an_option_that_does_not_apply(command, option, tmp_path):
    ran = viatrace(*command.split(), "-o", tmp_path, option, "1")
    assert ran.exit_code == 2
    assert "No such option" in ran.stderr


def test_a_repeated_option_keeps_every_value(files, tmp_path):
    road.match(*files).save(tmp_path / "match")
    models = "--model", "rlogit", "--models", "psl,shortest"
    viatrace(
        "road", "compare-models", tmp_path / "match", files[1], "-o", tmp_path / "out", *models
    )
    assert Result.load(tmp_path / "out").scores["model"].to_list() == ["rlogit", "psl", "shortest"]
