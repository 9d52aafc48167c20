import base64
import zlib

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from viatrace.report.draw import charts
from viatrace.report.draw.figure import DataTable, Figure, View
from viatrace.report.draw.packing import pack
from viatrace.report.draw.page import Chapter, Section, render_page
from viatrace.report.draw.palette import BLUES, even_edges, graded, round_edges


@given(st.floats(1e-6, 1e9))
def test_class_edges_rise_and_stay_below_the_top(top):
    for edges in round_edges(top), even_edges(top):
        assert 1 <= len(edges) <= 4
        assert (np.diff([0, *edges, top]) > 0).all()


def test_a_value_on_an_edge_is_in_the_class_above():
    scale = graded("", [10, 20], BLUES)
    values = pl.DataFrame({"v": [-5, 9.9, 10, 25, None, float("nan")]}, strict=False)
    assert values.select(scale.shade("v"))["shade"].to_list() == [0, 0, 1, 2, None, None]
    assert scale.labels == ["under 10", "10 to 20", "20 or more"]


@given(st.lists(st.none() | st.floats(-1e6, 1e6), max_size=5))
def test_an_axis_holds_its_values_and_has_a_length(values):
    axis = charts.axis("", values, zero=False)
    assert axis.low < axis.high
    assert all(axis.low <= value <= axis.high for value in values if value is not None)


def test_views_share_their_packed_columns():
    frame = pl.DataFrame({"name": ["a", "b"], "value": [1.5, 4.0], "Tip": ["x", None]})
    view = View([charts.bars(frame, "Trips")])
    once, twice = (pack(Figure("", "", views)) for views in ([view], [view, view]))
    assert once["buffer"] == twice["buffer"]

    sizes = [4 * column["size"] for column in once["columns"]]
    planes = np.split(
        np.frombuffer(zlib.decompress(base64.b64decode(once["buffer"])), "u1"), np.cumsum(sizes)
    )
    index = dict(once["views"][0]["panels"][0]["marks"][0]["rows"])["x1"]
    assert planes[index].reshape(4, -1).T.copy().view("<f4").ravel().tolist() == [1.5, 4.0]


def test_table_cells_are_formatted_and_blanks_stay_blank():
    frame = pl.DataFrame({"Change": [-1234.5, -0.01, float("nan")]})
    cells = [row[0] for row in DataTable(frame, {"Change": "+,.1f"}, "Change").rows()]
    assert [cell.text for cell in cells] == ["−1,234.5", "+0.0", ""]
    assert cells[0].bar == 1


def test_a_main_doubt_is_shown_though_nothing_else_is_said():
    page = render_page("", [Chapter("", "", [Section("Findings", doubt="Too few days.")])], "")
    assert "<b>Main doubt:</b> Too few days." in page


def test_a_finding_sets_its_commands_as_code_and_nothing_else_as_html():
    section = Section("Findings", notes=["Run `road assign` on `<b>`."])
    page = render_page("", [Chapter("", "", [section])], "")
    assert "Run <code>road assign</code> on <code>&lt;b&gt;</code>." in page
