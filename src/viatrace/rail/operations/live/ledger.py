"""What finished journeys have added to each call, so that each is explained only once."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.rail.inference.assignment import FLOWS, load_of
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.calls import following

_KEY = ["platform", "arrival", "portion"]


class CallLedger:
    """A call that has been made is known by its platform and its time of arrival."""

    def __init__(self) -> None:
        self._rows: pl.DataFrame | None = None

    def write(self, timetable: Timetable, flows: Floats, refusal: Floats) -> None:
        rows = _keys(timetable).hstack(pl.DataFrame(flows, FLOWS, orient="row"))
        rows = rows.with_columns(load=load_of(flows), refusal=refusal)
        self._rows = rows.unique(_KEY, keep="first").drop("run")

    def read(self, timetable: Timetable) -> tuple[Floats, Floats]:
        """The flows, and the share of riders that each call refused."""
        if self._rows is None:
            return np.zeros((timetable.calls.height, len(FLOWS))), np.zeros(timetable.calls.height)
        rows = _keys(timetable).join(self._rows, _KEY, "left", maintain_order="left").fill_null(0)
        # A train's first calls may have been forgotten, or a time corrected. It still ends empty.
        load = pl.when(following("load", within="run").is_not_null()).then("load").otherwise(0)
        rows = rows.with_columns(load=load)
        more = pl.col("load") - following("load", -1, within="run").fill_null(0)
        boarded = pl.max_horizontal("boarded", more)
        rows = rows.with_columns(boarded=boarded, alighted=boarded - more)
        return rows.select(FLOWS).to_numpy(order="c", writable=True), rows["refusal"].to_numpy()


def _keys(timetable: Timetable) -> pl.DataFrame:
    return timetable.timed_calls().select("run", *_KEY)
