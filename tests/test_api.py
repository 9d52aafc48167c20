"""The Python interface as a user meets it: names, signatures, help, errors and results."""

import ast
import inspect
import pickle
import re
import shutil
from pathlib import Path
from typing import get_args, get_type_hints

import polars as pl
import pytest

import viatrace
from docs import make_reference
from viatrace import InputError, rail, report, road
from viatrace.errors import option, using_flags
from viatrace.io.results import Match, Model, Pairing, Result, RoadRun
from viatrace.rail.inference.infer import METHODS, MethodName
from viatrace.road.choice.models import MODELS, ModelName
from viatrace.road.matching.registry import MATCHERS, MatcherName
from viatrace.settings import described_arguments

FUNCTIONS = {
    f"{package.__name__}.{name}": value
    for package in (*make_reference.PACKAGES, report)
    for name, value in make_reference.public(package).items()
    if inspect.isfunction(value)
}


def test_dir_lists_the_functions():
    assert {"load", "run_road", "run_rail", "demo", "road", "rail", "report"} <= set(dir(viatrace))
    assert {"match", "learn", "predict", "read_network"} <= set(dir(road))
    assert {"infer", "pair", "simulate", "compare"} <= set(dir(rail))
    assert {"network_map", "write"} <= set(dir(report))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_is_explicit_typed_and_documented(name):
    function = FUNCTIONS[name]
    parameters, hints = inspect.signature(function).parameters, get_type_hints(function)
    assert not [p for p in parameters.values() if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    assert list(hints) == [*parameters, "return"]
    assert "Any" not in str(hints)
    assert list(described_arguments(function)) == list(parameters)


def test_choices_are_those_that_work():
    for literal, known in (MethodName, METHODS), (ModelName, MODELS), (MatcherName, MATCHERS):
        assert list(get_args(literal)) == list(known)


def test_the_whole_rail_job_has_the_signature_of_infer():
    assert inspect.signature(viatrace.run_rail) == inspect.signature(rail.infer)
    assert pickle.loads(pickle.dumps(viatrace.run_rail)) is viatrace.run_rail


def test_the_reference_page_is_up_to_date():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.text()


def test_only_the_command_line_spells_flags():
    flags = []
    for path in Path(viatrace.__file__).parent.rglob("*.py"):
        if path.parent.name != "cli":
            texts = (
                n.value
                for n in ast.walk(ast.parse(path.read_bytes()))
                if isinstance(n, ast.Constant)
            )
            flags += [
                f for text in texts for f in re.findall(r"(?:^|\W)(--[a-z-]+|-o )", str(text))
            ]
    assert flags == ["--bbox"]  # osmium's


@pytest.mark.parametrize(
    ("given", "keyword", "flag"),
    [
        (["date_order"], "`date_order`", "--date-order"),
        (["interval_s", 15], "interval_s=15", "--interval 15"),
        (["two_way", "Two Way=0"], 'two_way="Two Way=0"', "--two-way 'Two Way=0'"),
        (
            ["columns", {"lon": "X", "lat": ""}],
            'columns={"lon": "X", "lat": ""}',
            "--column lon=X --column lat=",
        ),
    ],
)
def test_an_option_is_named_as_its_user_would_write_it(given, keyword, flag):
    assert option(*given) == keyword
    with using_flags():
        assert option(*given) == flag


def test_a_column_of_the_other_side_is_refused():
    with pytest.raises(InputError, match=r'no table has a "tap_in"'):
        road.read_network(road.demo_city(), columns={"tap_in": "x"})
    with pytest.raises(InputError, match=r'no table has a "Longitude"\. Did you mean lon'):
        rail.pair("taps.csv", columns={"Longitude": "x"})


@pytest.fixture
def folder(tmp_path):
    model = Model({}, {"coefficients": pl.DataFrame({"feature": ["links"]})})
    summary = {"findings": ["<b>One</b> trip."]}
    return RoadRun(summary, {"routes": pl.DataFrame({"trip_id": ["a"]})}, {"model": model}).save(
        tmp_path
    )


def test_a_folder_loads_as_its_kind_with_its_parts(folder):
    run = viatrace.load(folder)
    assert (type(run), type(run.model)) == (RoadRun, Model)
    assert run.model.coefficients["feature"].to_list() == ["links"]
    assert {"routes", "model", "save"} <= set(dir(run))
    assert type(Result.load(folder)) is type(Match.load(folder)) is RoadRun
    with pytest.raises(InputError, match="holds a road run, not a rail-pair"):
        Pairing.load(folder)
    with pytest.raises(AttributeError, match=r"no flows\. It has: routes, model"):
        _ = run.flows


def test_a_result_shows_in_a_notebook_with_its_text_as_text(folder):
    shown = viatrace.load(folder)._repr_html_()
    assert all(text in shown for text in ("RoadRun", ".routes", ".model", "&lt;b&gt;One"))


def test_a_folder_replaced_after_loading_is_not_read_as_the_old_one(tmp_path):
    def save(rows):
        return Match({}, {"routes": pl.DataFrame({"n": range(rows)})}).save(tmp_path, format="csv")

    loaded = viatrace.load(save(1))
    assert loaded.scan("routes").collect().height == 1
    save(2)
    with pytest.raises(InputError, match=r"routes\.csv is damaged or was edited"):
        loaded.scan("routes")


def test_a_pickle_outlives_the_files_of_its_result(folder):
    packed = pickle.dumps(viatrace.load(folder))
    shutil.rmtree(folder)
    assert pickle.loads(packed).model.coefficients["feature"].to_list() == ["links"]


def test_a_coordinate_system_may_be_a_bare_code():
    assert len(road.read_network(road.demo_city(), network_crs=4326)) == 2460
