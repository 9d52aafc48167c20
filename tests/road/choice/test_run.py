"""`run_road`, around the model: its inputs, and what happens with too few routes."""

import json

import polars as pl
import pytest

from viatrace import InputError, road, run_road


def test_faulty_traffic_stops_the_run_before_the_matching(town):
    traffic = pl.DataFrame({"link_id": ["0.0-1.0"], "period": ["rush"], "speed_kmh": [9]})
    with pytest.raises(InputError, match="not a local hour"):
        run_road("never read.csv", town, traffic=traffic)


def test_a_folder_of_amap_replies_is_taken_and_too_few_trips_leave_the_match(town, tmp_path):
    reply = tmp_path / "page1.json"
    reply.write_text(json.dumps({"pois": [{"location": "120.31,31.573", "typecode": "050100"}]}))
    run = run_road(road.simulate(town, road.Fleet(trips=5)).gps, town, pois=tmp_path)
    assert run.summary["inputs"]["pois"] == [str(reply)]
    assert len(run.routes) == run.summary["tally"]["routes"]["used"] == 5
    assert "5 usable, and it takes at least 25" in run.summary["findings"][-1]
    with pytest.raises(InputError, match="too few routes"):
        road.load_model(run)
