"""The pointer, fingers, keys and exports, on a small page whose every answer is known."""

import re

import numpy as np
import polars as pl
import pytest
import shapely

from tests.report.browser.acts import (
    choose,
    in_view,
    pixels_of,
    saved,
    saved_rows,
    settle,
    tip,
    titled,
    x_span,
)
from tests.report.builders import HOSTILE
from viatrace.report.draw import Axis, DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.page import Chapter, Section, render_page
from viatrace.report.draw.palette import BLUE, NAVY, ORANGE, PALE, SAND, Scale, solid
from viatrace.report.road import plane

ORIGIN = plane.Plane(-8.6, 41.15)
SCALE = Scale("Trips", [SAND, ORANGE, NAVY], ["few", "some", "many"], [3, 4, 5])
LINKS, ROWS = 400, 730
SUBTITLE = "Trips of Monday 1 July 2013. Flows count this fleet's trips, not all traffic."
# As a table has it, and as a spreadsheet must be given it.
TEXTS = {
    "=1+1": "'=1+1",
    "007": "'007",
    "-2+3": "'-2+3",
    "@SUM(A1)": "'@SUM(A1)",
    "1-2": "'1-2",
    "1E5": "'1E5",
    "12": "12",
    "08:15": "08:15",
    'São "João",\n2;': 'São "João",\n2;',
    HOSTILE[1]: HOSTILE[1],
}


def a_map():
    """A tangle of coloured links, with two grey streets of one name outside it."""
    ends = np.random.default_rng(0).uniform(-900, 900, (LINKS, 2, 2))
    shade = np.arange(LINKS) % 3
    rows = pl.DataFrame(
        {
            "shade": shade,
            "Street": [f"Street {k}" for k in range(LINKS)],
            "Class": np.array(["lane", "lane", "avenue"])[shade],
            "Trips": np.array(SCALE.labels)[shade],
        }
    )
    links = Mark("paths", rows, SCALE, paths=plane.paths_of(shapely.linestrings(ends), 10**4))
    lines = shapely.linestrings([[(1100, 0), (1300, 0)], [(-2500, 2000), (-2500, 2200)]])
    grey = plane.roads(lines, solid(PALE), 0.7, 10, pl.Series(["Rua de São João"] * 2))
    panel = plane.map_panel(plane.extent(*ends.reshape(-1, 2).T), [grey, links], 500)
    streets = ["Street 7", "Rua de São João", "Rua de São", "Far Lane"]
    return Figure("Map", "A caption.", [View([panel])], origin=ORIGIN, streets=streets)


@pytest.fixture(scope="module")
def html():
    bars = pl.DataFrame({"name": ["Ash", "Elm", "Oak"], "value": [1500, 20, 700]})
    frame = pl.DataFrame(
        {
            "Name": [*TEXTS, *(f"Row {k}" for k in range(len(TEXTS), ROWS))],
            "Riders": 1_234_567_891 + np.arange(ROWS),
            "Change": [-1234.5, None, *[0.25] * (ROWS - 2)],
            **{f"Another long heading {k}": [0.125] * ROWS for k in range(3)},
        }
    )
    places = pl.DataFrame({"lon": [-8.59, *[None] * (ROWS - 1)], "lat": 41.155})
    formats = {"Change": "+,.1f", "Another long heading 0": ".0%"}
    day = Mark("segments", pl.DataFrame({"x0": 300, "x1": 1400, "y0": 0, "y1": 1}), solid(BLUE))
    window = Panel(Axis("", 480, 540, "clock"), Axis("", 0, 1), [day], zoom="x")
    figures = [
        a_map(),
        Figure("Bars", "", [View([charts.bars(bars, "Riders", solid(BLUE, "Tree"))])]),
        Figure("Trains", "", [View([window])]),
        Figure("Table", "", table=DataTable(frame, formats, places=places)),
    ]
    return render_page("Page", [Chapter("Page", SUBTITLE, [Section("All", figures)])], "")


@pytest.fixture(scope="module")
def desk(opened, html):
    with opened(html, permissions=["clipboard-read"]) as page:
        yield page


@pytest.fixture(scope="module")
def phone(opened, html):
    size = {"width": 380, "height": 700}
    with opened(html, viewport=size, has_touch=True, is_mobile=True) as page:
        yield page


def fresh_map(page):
    figure = titled(page, "Map")
    figure.get_by_label("Find a street").fill("")
    figure.get_by_label("Reset the zoom").click()
    figure.locator(".screen").evaluate("(chart) => chart.scrollIntoView({block: 'center'})")
    settle(page)
    return figure


def test_hover_names_the_link_whose_colour_is_under_the_pointer(desk):
    figure, rng = fresh_map(desk), np.random.default_rng(1)
    png, top = desk.screenshot(), figure.locator(".screen").bounding_box()["y"]
    for colour, label in zip(SCALE.colours, SCALE.labels, strict=True):
        pixels = pixels_of(png, colour)
        for x, y in rng.choice(pixels[(pixels[:, 1] > top) & (pixels[:, 1] < top + 500)], 12):
            desk.mouse.move(int(x), int(y))
            assert tip(figure)["Trips"] == label


def test_the_class_menu_and_the_legend_hide_links_from_the_eye_and_the_pointer(desk):
    figure = fresh_map(desk)
    choose(figure, "Class", "lane")
    figure.get_by_role("button", name="some").click()
    settle(desk)
    png = figure.locator(".screen").screenshot()
    assert [len(pixels_of(png, colour)) > 0 for colour in SCALE.colours] == [True, False, False]
    figure.locator(".screen").hover()
    assert tip(figure)["Trips"] == "few"
    figure.get_by_role("button", name="some").click()
    choose(figure, "Class", "")


def test_a_street_is_found_without_its_accents_in_each_of_its_places(desk):
    figure = fresh_map(desk)
    search = figure.get_by_label("Find a street")
    search.fill("SAO joao")
    for turn, middle in enumerate([(1200, 0), (-2500, 2100)], 1):
        search.press("Enter")
        settle(desk)
        assert in_view(figure).mean(axis=1) == pytest.approx(middle)
        assert f"Place {turn} of 2" in figure.locator(".found").inner_text()
    figure.locator(".screen").hover()
    assert tip(figure) == {"Street": "Rua de São João"}
    lat, lon = map(float, figure.locator(".where").inner_text().split(","))
    assert ORIGIN.project(np.array([lon, lat])) == pytest.approx((-2500, 2100), abs=3)


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ("Street 399", r"Street 399, at [-\d., ]+\."),
        ("sao joao", r"Rua de São João, at .* This view has no figures for it\. Place 1 of 2.*"),
        ("far", r"Far Lane is on the network, but this view does not draw it .*"),
        ("rua de sao", r"Rua de São João, at .* Rua de São is on the network, but .*"),
        ("Nowhere", r"No street of that name is on the network that these trips could use\."),
    ],
)
def test_a_search_tells_a_street_without_figures_from_one_that_does_not_exist(desk, typed, told):
    figure = fresh_map(desk)
    search = figure.get_by_label("Find a street")
    search.fill(typed)
    search.press("Enter")
    settle(desk)
    assert re.fullmatch(told, figure.locator(".found").inner_text())


def test_a_row_goes_to_its_place(desk):
    figure = fresh_map(desk)
    titled(desk, "Table").locator(".pin").click()
    settle(desk)
    assert in_view(figure).mean(axis=1) == pytest.approx(ORIGIN.project(np.array([-8.59, 41.155])))
    assert figure.locator(".found").inner_text() == "=1+1, at 41.15500, -8.59000."
    assert 0 < figure.locator(".screen").bounding_box()["y"] < 300


def test_keys_move_and_zoom_a_map_within_limits(desk):
    figure = fresh_map(desk)
    home, chart = in_view(figure), figure.locator(".screen")
    for key in "ArrowRight", "ArrowUp":
        chart.press(key)
    assert in_view(figure) == pytest.approx(home + 0.1 * np.ptp(home, axis=1, keepdims=True))
    assert "Street" in tip(figure)

    def hold(key):
        press = "chart.dispatchEvent(new KeyboardEvent('keydown', {key}))"
        chart.evaluate(f"(chart, key) => {{ for (let k = 0; k < 40; k++) {press} }}", key)

    hold("+")
    assert 50 < x_span(figure) < 300
    hold("-")
    assert 4000 < x_span(figure) < 15_000
    hold("ArrowLeft")
    assert in_view(figure)[0].mean() == pytest.approx(-2500)
    chart.press("0")
    assert in_view(figure) == pytest.approx(home)


def test_a_train_chart_zooms_out_from_its_first_hour_to_the_whole_day_and_no_further(desk):
    figure = titled(desk, "Trains")
    for key in [*"-" * 7, "ArrowLeft"]:
        figure.locator(".screen").press(key)
    assert in_view(figure)[0] == pytest.approx([300, 1400])
    desk.keyboard.press("Tab")
    assert desk.evaluate("document.activeElement.textContent") == "Save picture"


def test_a_drag_carries_the_map_with_it(desk):
    figure = fresh_map(desk)
    box, where = figure.locator(".screen").bounding_box(), figure.locator(".where")
    desk.mouse.move(box["x"] + 300, box["y"] + 200)
    grabbed, home = where.inner_text(), in_view(figure)
    desk.mouse.down()
    desk.mouse.move(box["x"] + 380, box["y"] + 260)
    desk.mouse.up()
    desk.mouse.move(box["x"] + 380, box["y"] + 260)
    assert where.inner_text() == grabbed
    assert in_view(figure)[0, 0] < home[0, 0]


def test_arrow_keys_read_the_bars_in_order(desk):
    figure, read = titled(desk, "Bars"), []
    for key in "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp":
        figure.locator(".screen").press(key)
        read.append(tuple(tip(figure).values()))
    assert read == [("Ash", "1,500"), ("Elm", "20"), ("Oak", "700"), ("Elm", "20")]


def test_a_picture_has_the_title_above_the_legend_above_the_chart(desk):
    name, png = saved(titled(desk, "Bars"), "Save as a picture")
    blue_rows = np.unique(pixels_of(png, BLUE)[:, 1])
    swatch, *bars = np.split(blue_rows, np.flatnonzero(np.diff(blue_rows) > 1) + 1)
    assert (name, len(bars)) == ("bars.png", 3)
    assert (pixels_of(png, "#1b2733", 30)[:, 1] < swatch[0]).sum() > 50


def test_a_picture_ends_with_its_caption_and_the_dates_of_its_page(desk):
    desk.evaluate(
        """() => {
          const pen = CanvasRenderingContext2D.prototype, fill = pen.fillText;
          window.written = [];
          pen.fillText = function (words, x, y, ...more) {
            const {d, f} = this.getTransform();
            if (!this.canvas.isConnected) written.push([words, (d * y + f) / this.canvas.height]);
            fill.call(this, words, x, y, ...more);
          };
        }"""
    )
    saved(fresh_map(desk), "Save as a picture")
    words, depths = zip(*desk.evaluate("written"), strict=True)
    assert "".join(words).endswith(f"A caption.{SUBTITLE}")
    assert 0.9 < depths[words.index("caption.")] < depths[-1] < 0.99  # under the map, and whole


def test_a_table_exports_every_row_with_plain_numbers_and_text_that_stays_text(desk):
    figure = titled(desk, "Table")
    headings, *rows = saved_rows(figure)
    assert (headings[:3], len(rows)) == (["Name", "Riders", "Change"], ROWS)
    assert [row[0] for row in rows[: len(TEXTS)]] == list(TEXTS.values())
    assert [row[1:4] for row in rows[:2]] == [
        ["1234567891", "-1234.5", "0.125"],
        ["1234567892", "", "0.125"],
    ]
    figure.get_by_label("Copy the table").click()
    copied = desk.evaluate("navigator.clipboard.readText()").splitlines()
    assert [copied[k].split("\t") for k in (1, -1)] == [rows[0], rows[-1]]


def test_sorting_is_over_all_the_rows_and_returns_to_the_top(desk):
    figure = titled(desk, "Table")
    box = figure.locator(".table")
    assert figure.locator("tbody tr").count() < ROWS
    for first in f"Row {ROWS - 1}", "=1+1":
        box.evaluate("(box) => box.scrollTop = 900")
        figure.get_by_role("button", name="Riders").click()
        assert figure.locator("td").first.inner_text() == first
        assert box.evaluate("(box) => box.scrollTop") == 0


def swipe(page, *fingers):
    """Each finger is (x0, y0, x1, y1)."""
    session = page.context.new_cdp_session(page)
    for share in np.linspace(0, 1, 7):
        points = [
            {"id": k, "x": x0 + share * (x1 - x0), "y": y0 + share * (y1 - y0)}
            for k, (x0, y0, x1, y1) in enumerate(fingers)
        ]
        kind = "touchMove" if share else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    settle(page)


def test_on_a_phone_a_tap_reads_two_fingers_zoom_and_one_scrolls_the_page(phone):
    figure = fresh_map(phone)
    figure.locator(".screen").tap()
    assert tip(figure)["Street"].startswith("Street")
    assert figure.get_by_text("Two fingers").is_visible()

    whole_m, scrolled = x_span(figure), phone.evaluate("scrollY")
    swipe(phone, (150, 350, 110, 350), (230, 350, 270, 350))
    assert x_span(figure) == pytest.approx(whole_m / 2, rel=0.02)
    assert phone.evaluate("[scrollY, visualViewport.scale]") == [scrolled, 1]

    before = in_view(figure)
    swipe(phone, (190, 500, 190, 260))
    assert phone.evaluate("scrollY") > scrolled + 100
    assert in_view(figure) == pytest.approx(before)


def test_on_a_phone_a_table_shows_all_its_figures_and_does_not_scroll(phone):
    figure = titled(phone, "Table")
    box = figure.locator(".table")
    assert box.evaluate("(b) => b.scrollWidth <= b.clientWidth && b.scrollHeight <= b.clientHeight")
    last = figure.locator("tbody tr").first.locator("td").last.bounding_box()
    assert 0 < last["x"] < last["x"] + last["width"] <= 380
    figure.get_by_label("Show more rows").tap()
    assert figure.locator("tbody tr").count() == 20
