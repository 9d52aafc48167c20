import polars as pl
import pytest

from tests.road.choice.builders import drive
from viatrace import InputError
from viatrace.road.choice import compare_models, score
from viatrace.road.choice.models.mixed import Mixed


def test_models_are_compared_on_the_same_routes_with_intervals(town, driven, fitted):
    test = drive(town, 200, seed=1)
    names = ["mixed", "rlogit", "shortest"]
    found = compare_models(driven, town, test=test, models=names, sizes=[50, 600], seeds=2)
    assert found.scores["model", "size", "runs"].rows() == [
        (name, size, 1 + (name == "mixed")) for size in (50, 600) for name in names
    ]
    alone = score(fitted(), test)
    together = found.scores.filter(pl.col("model") != "mixed", size=600)
    assert together.select(alone.scores.columns).equals(alone.scores)
    assert found.flows["flow_rlogit"].equals(alone.flows["flow"], check_names=False)

    intervals = found.intervals.drop_nulls("value")
    assert intervals.select(pl.col("value").is_between("low", "high").all()).item()
    logit, shortest = intervals.filter(pl.col("model") != "mixed", size=600, measure="ed").rows(
        named=True
    )
    assert logit["high"] < shortest["low"]
    spread = alone.trips["ed"].std() / 200**0.5
    assert logit["high"] - logit["low"] == pytest.approx(2 * 1.96 * spread, rel=0.15)


def test_a_grid_search_learns_from_the_past_and_picks_the_best(town, monkeypatch):
    monkeypatch.setattr(Mixed, "tunable", {"effect_scale": (8.0, 0.1), "classes": (1,)})
    fit, seen = Mixed.fit, []

    def spy(mdp, routes, training):
        seen.append((routes.hour.max(), training.tuning["effect_scale"]))
        return fit(mdp, routes, training)

    monkeypatch.setattr(Mixed, "fit", spy)
    found = compare_models(drive(town, 150), town, models=["mixed"], seeds=1, search=True)
    assert found.search["chosen"].to_list() == [False, True]
    latest = [hour for hour, scale in seen if scale == 0.1]
    assert len(latest) == 6 and latest == sorted(set(latest))
    assert found.summary["test_routes"] == 30


def test_a_size_beyond_the_routes_is_refused(town, driven):
    with pytest.raises(InputError, match="`sizes` must be from 20 to 480"):
        compare_models(driven, town, models=["rlogit"], sizes=[1000])
