import json

import polars as pl
import pytest

from tests.road.choice.builders import ends_of
from viatrace import InputError
from viatrace.io.results import Match, RoadRun
from viatrace.road.assignment.prediction import predict
from viatrace.road.choice import load_model


@pytest.mark.parametrize(
    ("name", "format"), [("mixed", "csv"), ("rlogit", "parquet"), ("psl", "gpkg")]
)
def test_a_saved_model_predicts_the_same_to_the_bit(fitted, driven, tmp_path, name, format):
    fitted(name).save(tmp_path, format=format)
    before, after = (predict(model, ends_of(driven)) for model in (fitted(name), tmp_path))
    assert before.flows.equals(after.flows)
    assert before.routes.equals(after.routes)
    assert {file.suffix for file in (tmp_path / "state").iterdir()} == {".json", ".parquet"}


def test_the_model_of_a_whole_run_is_found(fitted, tmp_path):
    RoadRun({}, {}, {"model": fitted()}).save(tmp_path / "run")
    assert load_model(tmp_path / "run").coefficients.equals(fitted().coefficients)
    Match({}, {}).save(tmp_path / "match")
    with pytest.raises(InputError, match="holds no model"):
        load_model(tmp_path / "match")


def edit_summary(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_arrays(folder):
    arrays = pl.read_parquet(folder / "state/arrays.parquet")
    arrays.with_columns(pl.col("data").reverse()).write_parquet(folder / "state/arrays.parquet")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda f: (f / "state/links.parquet").unlink(), "links.parquet"),
        (lambda f: (f / "state/arrays.parquet").write_bytes(b"PAR1 cut short"), "damaged"),
        (lambda f: (f / "state/summary.json").write_text("{"), "damaged"),
        (lambda f: edit_summary(f / "state/summary.json", state={}), "damaged"),
        (edit_arrays, "damaged or was edited"),
        (lambda f: edit_summary(f / "summary.json", model_format=99), "another version"),
        (lambda f: edit_summary(f / "summary.json", model="os.system"), "another version"),
        (lambda f: edit_summary(f / "summary.json", format_version=99), "newer"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(fitted, tmp_path, harm, message):
    harm(fitted().save(tmp_path))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)
