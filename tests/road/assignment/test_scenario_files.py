import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.road.choice.builders import WUXI, changed, streets
from viatrace import InputError
from viatrace.road.assignment.hours import read_hours, spell_hours
from viatrace.road.assignment.scenarios.appraisal import appraise
from viatrace.road.assignment.scenarios.cases import Editor
from viatrace.road.assignment.scenarios.ends import MovedTrips
from viatrace.road.assignment.scenarios.file import read_scenario
from viatrace.road.network import build_network
from viatrace.road.network.capacity import hourly_capacity
from viatrace.road.network.named_links import find_links
from viatrace.settings import Settings

TEXT = 'value_of_time = 12\n[[close]]\nlinks = "Rua Á"\nhours = "7-10"\n'


def editor(network, **scenario):
    return Editor(read_scenario(scenario), network, Settings())


def line(*points):
    lon, lat = WUXI.to_degrees(*np.array(points, float).T)
    return f"LINESTRING ({', '.join(f'{x} {y}' for x, y in zip(lon, lat, strict=True))})"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    text = TEXT.replace("Rua Á", "Ponte da Arrábida, Praça da República")
    (tmp_path / "s.toml").write_bytes(text.replace("\n", newline).encode(encoding))
    scenario = read_scenario(tmp_path / "s.toml")
    assert scenario.value_of_time == 12
    assert scenario.edits[0].values == {"links": "Ponte da Arrábida, Praça da República"}
    assert np.flatnonzero(scenario.edits[0].minutes).tolist() == list(range(420, 600))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[close]]\nlinks = Row 2", "cannot be read.*line 2.*quotes"),
        ("[[close]]\nlinks = “Row 2”", "straight quotation"),
        ('[[closed]]\nlinks = "a"', 'Nearest: "close"'),
        ('[[toll]]\nlinks = "a"', r"goes in a \[\[change"),
        ('close = "Row 2 Street"', "should be a section"),
        ("[[close]]\nlinks = []", "names no links"),
        ("[[close]]\nlinks = 1.5", "in quotes"),
        (
            '[[close]]\nlinks = "Row 2 Stret"',
            r's.toml, \[\[close\]\] 1: "Row 2 Stret".*Row 2 Street',
        ),
        ('[[close]]\nlinks = "Row 2 Street"\nhours = "7-25"', "not a span of hours"),
        ('[[close]]\nlinks = "0.0-1.0"\ndirection = "west"', "none of its links runs west"),
        ('[[close]]\nlinks = "0.0-1.0"\nvalue_of_time = 9', "top of the file"),
        ('[[change]]\nlinks = "Row 2 Street"', "changes nothing"),
        ('[[change]]\nlinks = "Row 2 Street"\nspeed = 30', 'Nearest: "speed_kmh"'),
        ('[[change]]\nlinks = "Row 2 Street"\nlanes = 0', r"use \[\[close"),
        ('[[change]]\nlinks = "Row 2 Street"\ntoll = "2 EUR"', "must be a number"),
        ('[[change]]\nlinks = "Row 2 Street"\nspeed_kmh = nan', "must be a number"),
        ('[[ban]]\nfrom = "0.0-1.0"\nto = "4.4-4.5"', "does not lead into"),
        ('[[ban]]\nfrom = "0.0-1.0"', "Add to ="),
        ('[[add]]\nroad_class = "primary"', "give geometry"),
        ('[[add]]\ngeometry = "POINT (1 2)"', "not one line"),
        (f'[[add]]\ngeometry = "{line((0, 0), (0, -900))}"', r"its end is \d+ m from the nearest"),
        (
            '[[add]]\ngeometry = "LINESTRING (31.57 120.3, 31.58 120.3)"',
            "longitude before latitude",
        ),
        (f'[[add]]\ngeometry = "{line((0, 0), (5, 5))}"', "one junction"),
        ('[[add]]\nfrom_node = "0.0"\nto_node = "9.9"', '"9.9" is not a from_node'),
        ('[[add]]\nfrom_node = "0.0"\nto_node = "1.1"\nid = "0.0-1.0"', "is taken"),
        ('[[add]]\nfrom_node = "0.0"\nto_node = "1.1"\nroad_class = "primry"', '"primary"'),
    ],
)
def test_an_edit_that_cannot_be_applied_is_refused_with_its_fix(town, tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        Editor(read_scenario(tmp_path / "s.toml"), town, Settings())


def test_a_file_of_links_is_found_beside_the_scenario(town, tmp_path):
    (tmp_path / "works.csv").write_text("link_id\n0.0-1.0\n")
    (tmp_path / "s.toml").write_text('[[close]]\nlinks = "works.csv"')
    case = Editor(read_scenario(tmp_path / "s.toml"), town, Settings()).at(8)
    assert town.links["link_id"].filter(case.closed).to_list() == ["0.0-1.0"]
    assert case.network is town


@given(st.lists(st.tuples(st.integers(0, 23), st.integers(1, 20)), min_size=1, max_size=3))
def test_hours_are_spelled_as_they_were_read(spans):
    minutes = read_hours([f"{begin}-{(begin + length) % 24}" for begin, length in spans])
    hours = {(begin + k) % 24 for begin, length in spans for k in range(length)}
    assert set(np.flatnonzero(minutes) // 60) == hours
    if not minutes.all():
        assert (read_hours(spell_hours(minutes).split(" and ")) == minutes).all()


def test_each_edit_holds_in_its_own_hours_on_any_day(town):
    edits = editor(
        town,
        close=[{"links": "Row 2 Street", "direction": "east", "hours": "22:30-6"}],
        add=[{"geometry": line((10, 10), (100, 130), (210, 190)), "hours": [7, 8]}],
        change=[
            {"links": "0.0-1.0", "toll": 1},
            {"links": ["0.0-1.0", "new:1"], "toll": 3, "hours": "8-9"},
        ],
    )
    new, row = edits.network.links.tail(2), town.links["link_id"].index_of("0.0-1.0")
    assert new["from_node", "to_node"].rows() == [("0.0", "1.1"), ("1.1", "0.0")]
    for hour, closed, toll in ((22.4, 2, 1), (22.5, 7, 1), (7, 0, 1), (8.9, 0, 3), (-15.5, 0, 3)):
        case = edits.at(hour)
        assert (case.closed.sum(), case.network.links["toll"][row]) == (closed, toll)
    assert edits.during((8, 9)).network.links["toll"].tail(2).to_list() == [3, 3]
    for clock, message in (((7, 9), "only part of the period"), (None, "no time of day")):
        with pytest.raises(InputError, match=message):
            edits.during(clock)


def test_lanes_scale_a_stated_capacity_unless_it_is_given_too(town):
    wide = changed(town, lanes=3.0, capacity=3000.0)
    change = [{"links": "0.0-1.0", "lanes": 1}, {"links": "1.0-2.0", "lanes": 1, "capacity": 800}]
    case = editor(wide, change=change).at(8)
    assert hourly_capacity(case.network)[:8][case.edited[:8]].tolist() == [1000, 800]
    assert case.edited.sum() == 2


def test_a_road_is_added_to_a_network_without_geometry(town):
    bare, road = build_network(town.links.drop("geometry")), {"from_node": "0.0", "to_node": "5.5"}
    with pytest.raises(InputError, match="Give length_m"):
        editor(bare, add=[road])
    case = editor(bare, add=[road | {"length_m": 100, "speed_kmh": 36, "oneway": True}]).at(8)
    assert case.network.graph.free_s[len(bare) :] == pytest.approx([10])


def test_a_name_that_distant_streets_share_is_refused_with_a_list():
    nodes = {name: (x, 0) for name, x in zip("ABCDEF", (0, 300, 500, 900, 5000, 5100), strict=True)}
    names = pl.Series(["High St", "A Square", "High St", "The Bypass", "High St"] * 2)
    network = streets(nodes, list(zip("ABCDE", "BCDEF", strict=True)), name=names)

    def chosen(name):
        flags, _ = find_links(name, network, "close", Settings())
        return network.links["link_id"].filter(flags).to_list()

    for name in ("High St", "A Square, high st", "High St #3"):
        with pytest.raises(InputError, match=r'(?si)2 separate.*St #1": 700 m.*St #2": 100 m'):
            chosen(name)
    assert chosen("High St #1") == ["A-B", "C-D", "B-A", "D-C"]
    assert chosen("high st#2, B-C") == ["B-C", "E-F", "F-E"]
    assert len(chosen("High St #all")) == 6
    assert chosen("the  bypáss") == chosen("The Bypass")
    assert editor(network, ban=[{"from": "B-C", "to": "High St"}]).at(8).turns.shape == (1, 2)


def test_the_spellings_of_a_name_close_one_street():
    nodes = {name: (300 * k, 0) for k, name in enumerate("ABCD")}
    names = pl.Series(["A20", "A 20", "A 2"] * 2)
    network = streets(nodes, list(zip("ABC", "BCD", strict=True)), name=names)
    made = editor(network, close=[{"links": "a-20"}])
    assert (made.at(8).closed.sum(), made.descriptions) == (4, ["closing A20"])


def test_a_change_whose_interval_holds_zero_is_not_called_a_saving(town):
    totals, made = (
        np.array([[9.0, 50, 0, 0, 0], [8, 60, 7, 0, 0]]),
        editor(town, close=[{"links": town.links["link_id"][0]}]),
    )

    def told(variance):
        found = appraise(totals, [], ["sample"], made, MovedTrips(), variance=variance)[1]
        return found[0].text

    assert "saves 1.00 vehicle-hours" in told(0.3)
    assert "changes vehicle-hours by -1.0 (90% interval -2.6 to +0.6)" in told(1.0)
