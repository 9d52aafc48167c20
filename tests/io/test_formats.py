import csv
import json
from datetime import date, datetime, time, timedelta

import geopandas
import polars as pl
import pyarrow.parquet
import pyogrio
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from viatrace.io.results.formats import FORMATS, scan_table, write_table
from viatrace.io.tables import Column, Schema, read_table
from viatrace.io.tables.values import guard_formulas, unguard_formulas
from viatrace.settings import Settings

IDS = ["007", "7", "NA", str(2**32 + 7), str(2**53 + 1)]
LINE = shapely.LineString([(-8.6417131234567, 41.166978), (0.00012345678901234567, 41.167631)])


def every_type():
    moment = datetime(2025, 3, 30, 0, 59, 59, 250_000)
    times = pl.Series([moment, moment + timedelta(hours=2), None, moment, moment])
    return pl.DataFrame(
        {
            "id": IDS,
            "name": ["=1+1", "后海", None, 'a "b",\nc', "'=x"],
            "Name": ["", "-5", "@home", "+x", " a "],
            "fid": [3, 3, None, 2**53 + 1, -1],
            "count": pl.Series([1, 2, 3, 4, None], dtype=pl.UInt32),
            "share": [0.1, 1 / 3, None, 1e-300, -2.5],
            "small": pl.Series([0.1, 0.2, 0.3, 0.4, None], dtype=pl.Float32),
            "flag": [True, False, None, True, True],
            "status": pl.Series(["ok", "far", None, "ok", "ok"], dtype=pl.Enum(["ok", "far"])),
            "local": times,
            "zoned": times.dt.replace_time_zone("Europe/Lisbon"),
            "day": [date(2025, 3, 18)] * 4 + [None],
            "clock": [time(6, 5, 4)] * 4 + [None],
            "wait": [timedelta(seconds=1.5)] * 4 + [None],
            "links": [IDS, [], None, ['a,"b"'], ["后海"]],
            "weights": [[0.1, 1 / 3], [], None, [2.0], [1e-9]],
            "bytes": [b"\0\xff", b"1", None, b"=", b"'"],
            "nothing": [None] * 5,
            "geometry": [LINE.wkb, LINE.wkb, None, LINE.wkb, LINE.wkb],
        }
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", [5, 0])
@pytest.mark.parametrize("spatial", [True, False])
def test_every_type_and_id_comes_back_exactly(tmp_path, format, rows, spatial):
    frame = every_type().head(rows).drop([] if spatial else ["geometry"])
    entry = json.loads(json.dumps(write_table(frame.lazy(), tmp_path / "t", format)))
    found = scan_table(tmp_path, entry).collect()
    assert entry["rows"] == rows
    assert found.schema == frame.schema
    assert_frame_equal(
        found.drop("geometry", strict=False), frame.drop("geometry", strict=False), check_exact=True
    )
    if spatial and rows:
        assert shapely.equals_exact(shapely.from_wkb(found["geometry"][0]), LINE, 1e-14)
        assert found["geometry"][2] is None


@pytest.mark.parametrize("format", FORMATS)
def test_gis_tools_see_the_lines_the_system_and_text_ids(tmp_path, format):
    frame = every_type().select("id", "share", "geometry")
    path = tmp_path / write_table(frame.lazy(), tmp_path / "links", format)["file"]
    layer = (geopandas.read_parquet if format == "parquet" else pyogrio.read_dataframe)(path)
    assert layer.crs.equals("EPSG:4326", ignore_axis_order=True)
    assert layer["id"].tolist() == IDS
    assert shapely.equals_exact(layer.geometry[0], LINE, 1e-12)


def test_geoparquet_has_the_required_metadata(tmp_path):
    write_table(every_type().lazy(), tmp_path / "t", "parquet")
    file = pyarrow.parquet.ParquetFile(tmp_path / "t.parquet")
    geo = json.loads(file.metadata.metadata[b"geo"])
    assert (geo["version"], geo["primary_column"]) == ("1.1.0", "geometry")
    assert geo["columns"]["geometry"] == {"encoding": "WKB", "geometry_types": []}
    assert {c.name: c.physical_type for c in file.schema}["geometry"] == "BYTE_ARRAY"


def test_a_table_of_places_is_a_point_layer_in_a_geopackage(tmp_path):
    frame = pl.DataFrame({"lon": [7.4, None], "lat": [43.7, None]})
    entry = write_table(frame.lazy(), tmp_path / "points", "gpkg")
    assert pyogrio.read_dataframe(tmp_path / "points.gpkg").geometry.tolist() == [
        shapely.Point(7.4, 43.7),
        None,
    ]
    assert_frame_equal(scan_table(tmp_path, entry).collect(), frame)


def test_formulas_stay_text_in_csv_and_read_back_as_given(tmp_path):
    risky = ["=SUM(A1)", "@cmd", "+cmd|x", "-2+3", "-r(1)"]
    safe = ["-5", "-1:-2:-3:r", "-12#0", "a=b"]
    write_table(pl.LazyFrame({"=name": risky + safe}), tmp_path / "t", "csv")
    cells = [row[0] for row in csv.reader((tmp_path / "t.csv").read_text().splitlines())]
    assert cells == ["'=name", *(f"'{text}" for text in risky), *safe]
    table = read_table(tmp_path / "t.csv", Schema("t", [Column("name", "id")]), Settings())
    assert table.frame["name"].to_list() == risky + safe


@given(st.lists(st.text("'=+-@r1:(a\t", max_size=5), min_size=1))
def test_guarding_formulas_can_always_be_undone(texts):
    frame = pl.DataFrame({"text": texts})
    guarded = frame.select(guard_formulas(pl.col("text")))
    assert not guarded["text"].str.contains(r"^[=@\t]|^[-+].*\(").any()
    assert_frame_equal(guarded.select(unguard_formulas(pl.col("text"))), frame)


@pytest.mark.parametrize(("name", "marked"), [("Houhai", False), ("后海", True)])
def test_csv_has_a_byte_order_mark_only_where_excel_needs_one(tmp_path, name, marked):
    write_table(pl.LazyFrame({"station": [name]}), tmp_path / "t", "csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf") == marked
