import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from viatrace.errors import InputError
from viatrace.io.results import Result
from viatrace.io.results.formats import FORMATS


class Model(Result):
    def write(self, folder, format):
        (folder / "weights.json").write_text("[1, 2]")
        super().write(folder, format)


def result(value, *, inputs=(), model=True):
    tables = {name: pl.DataFrame({"value": [value]}) for name in ("routes", "flows")}
    parts = {"model": Model({"kind": "model"}, tables)} if model else {}
    return Result({"kind": "test", "inputs": {"gps": list(map(str, inputs))}}, tables, parts)


def values(folder):
    loaded = Result.load(folder)
    return {
        r.scan(name).collect().item() for r in (loaded, *loaded.parts.values()) for name in r.tables
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_result_replaces_all_of_the_old_and_none_of_the_users(tmp_path):
    result(1).save(tmp_path, format="csv")
    (tmp_path / "notes.txt").write_text("mine")
    result(2, model=False).save(tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"notes.txt", "summary.json", "routes.parquet", "flows.parquet"}
    assert values(tmp_path) == {2}


@pytest.mark.parametrize("name", ["routes.parquet", "summary.json", "model", "model/weights.json"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not written by viatrace"):
        result(1).save(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_an_edited_csv_file_is_kept(tmp_path):
    result(1).save(tmp_path, format="csv")
    (tmp_path / "flows.csv").write_text("value,my note\n1,check this\n")
    with pytest.raises(InputError, match=r"flows\.csv has been edited"):
        result(2).save(tmp_path)


@pytest.mark.parametrize("name", ["routes.parquet", "model", "."])
def test_an_input_is_never_replaced_or_removed(tmp_path, name):
    result(1).save(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="is an input"):
        result(2, inputs=[tmp_path / name], model=False).save(tmp_path, format="csv")
    assert contents(tmp_path) == before


def test_the_output_cannot_be_a_file_or_lie_under_one(tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder in (tmp_path / "file", tmp_path / "file" / "out"):
        with pytest.raises(InputError, match="is a file"):
            result(1).save(folder)


class Killed(BaseException):
    pass


def test_a_run_stopped_at_any_step_leaves_one_whole_result(tmp_path, monkeypatch):
    outcomes = []
    for stop_at in range(100):
        folder = result(1).save(tmp_path / str(stop_at), format="csv")
        steps = iter(range(1000))

        def stopping(method, steps=steps, stop_at=stop_at):
            def step(*arguments, **options):
                if next(steps) >= stop_at:
                    raise Killed
                return method(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "write_text"):
                patch.setattr(Path, name, stopping(getattr(Path, name)))
            try:
                result(2).save(folder)
                break
            except Killed:
                pass
        outcomes.append(values(folder))
        assert values(result(3).save(folder)) == {3}
    assert outcomes == sorted(outcomes, key=min)
    assert {frozenset(found) for found in outcomes} == {frozenset({1}), frozenset({2})}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_leaves_the_earlier_result(tmp_path, format):
    result(1).save(tmp_path)
    before = contents(tmp_path)
    script = f"""
import resource, sys, polars as pl
from viatrace.io.results import Result
big = pl.select(value=pl.int_range(200_000).hash() // 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
try:
    Result({{}}, {{"routes": big}}).save({str(tmp_path)!r}, format={format!r})
except OSError:
    sys.exit(7)
"""
    run = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert run.returncode == 7, run.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", None])
def test_a_damaged_or_missing_table_is_named_and_the_rest_still_loads(tmp_path, format, damage):
    path = result(1).save(tmp_path, format=format) / f"routes.{format}"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    loaded = Result.load(tmp_path)
    assert loaded.scan("flows").collect().item() == 1
    with pytest.raises(InputError, match=path.name):
        loaded.scan("routes")


def test_changed_weights_are_noticed(tmp_path):
    (result(1).save(tmp_path) / "model" / "weights.json").write_text("[1, 3]")
    with pytest.raises(InputError, match=r"weights\.json is damaged"):
        Result.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "newer viatrace"),
        ({"format_version": 99, "tables": None}, "newer viatrace"),
        ({"format_version": "one"}, "damaged"),
        ({"tables": []}, "damaged"),
        ({"tables": {"routes": {"file": "../other.parquet"}}}, "damaged"),
        ({"parts": ["."]}, "damaged"),
    ],
)
def test_a_newer_or_damaged_summary_is_refused(tmp_path, change, message):
    path = result(1).save(tmp_path) / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Result.load(tmp_path)


@pytest.mark.parametrize("name", ["same", "other"])
def test_a_loaded_result_is_saved_with_the_files_that_are_not_tables(tmp_path, name):
    result(1).save(tmp_path / "same")
    Result.load(tmp_path / "same").save(tmp_path / name, format="csv")
    assert values(tmp_path / name) == {1}
    assert (tmp_path / name / "model" / "weights.json").read_text() == "[1, 2]"
