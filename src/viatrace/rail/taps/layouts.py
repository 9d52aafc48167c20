"""The layouts of taps: one row per journey, one row per tap, or entries alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from viatrace.errors import InputError
from viatrace.io.tables import Column, Schema, Source, first_rows, pick_schema, result_table
from viatrace.rail.columns import STATION_NAMES
from viatrace.rail.inputs import member
from viatrace.rail.taps.actions import Actions
from viatrace.settings import Settings


def _ends(english: str, chinese: str, suffixes: Sequence[str]) -> list[str]:
    return [f"{word}_{end}" for word in english.split() for end in suffixes] + chinese.split()


_IN, _OUT = "entry in origin from start tap_in", "exit out destination to end tap_out"
_PLACE, _TIME = ("station", "station_id", "stop", "stop_id"), ("time", "timestamp", "datetime")
_CARD = [
    "card",
    "card_no",
    "card_number",
    "smartcard_id",
    "smartcard",
    "token_id",
    "卡号",
    "卡编号",
]
_WEIGHT = Column("weight", "number", False, ["num_riders", "expansion_factor", "权重"])
JOURNEYS = Schema(
    "TAPS",
    [
        Column(
            "origin",
            "id",
            aliases=_ends(_IN, "from 进站 进站车站 进站站点 起点 起点站 出发地", _PLACE),
        ),
        Column(
            "tap_in", "time", aliases=_ends(_IN, "time_in 进站时间 进站时刻 进站刷卡时刻", _TIME)
        ),
        Column(
            "destination",
            "id",
            aliases=_ends(_OUT, "dest to 出站 出站车站 出站站点 终点 终点站 目的地", _PLACE),
        ),
        Column(
            "tap_out", "time", aliases=_ends(_OUT, "time_out 出站时间 出站时刻 出站刷卡时刻", _TIME)
        ),
        Column("journey_id", "id", required=False),
        Column("card_id", "raw", False, _CARD),  # to join journeys, and keep it out of the rest
        _WEIGHT,
    ],
    keep_others=True,
)
SINGLE_TAPS = Schema(
    "TAPS",
    [
        Column("card_id", "id", aliases=_CARD),
        Column(
            "time",
            "time",
            aliases=["event_timestamp", "tap_time", "deal_date", "交易时间", "刷卡时间"],
        ),
        Column("station", "id", aliases=STATION_NAMES),
        Column(
            "action",
            "text",
            aliases=["fare_action", "deal_type", "tap_type", "event", "type", "交易类型", "进出站"],
        ),
        _WEIGHT,
    ],
    keep_others=True,
)
# With no column for exits or actions, an entry may go by the names of either layout.
_ORIGIN, _TAP_IN, _, _, *_OPTIONAL = JOURNEYS.columns
_, _TAP_TIME, _STATION, _ACTION, _ = SINGLE_TAPS.columns
ENTRIES = (
    Schema("TAPS", [_ORIGIN, _TAP_IN, *_OPTIONAL], keep_others=True),
    Schema("TAPS", [_STATION, _TAP_TIME, *_OPTIONAL], keep_others=True),
    Schema("TAPS", [_ORIGIN, _TAP_TIME, *_OPTIONAL], keep_others=True),
    Schema("TAPS", [_STATION, _TAP_IN, *_OPTIONAL], keep_others=True),
)
MAX_ACTIONS = 20
JOURNEY_COLUMNS = ["journey_id", "origin", "tap_in", "destination", "tap_out", "weight"]


def taps_source(source: Source) -> Source:
    """The table of taps itself, if the source is a folder of TIDES tables or of our results."""
    found = member(source, "fare_transactions") or result_table(source, "journeys", "taps")
    return source if found is None else found


def pick_layout(source: Source, settings: Settings) -> Schema:
    """Entries alone are the last resort: exits under a name that we do not know are an error."""
    try:
        return pick_schema(source, [JOURNEYS, SINGLE_TAPS], settings)
    except InputError as error:
        try:
            schema = pick_schema(source, ENTRIES, settings)
        except InputError:
            raise error from None
        if _hints_at_exits(source, schema, settings):
            raise
        return schema


def holds_entries_alone(source: Source, settings: Settings) -> bool:
    """Whether the taps have no column for exits or actions, and nothing that seems to be one."""
    with suppress(InputError):
        return pick_layout(source, settings) in ENTRIES
    return False


def _hints_at_exits(source: Source, schema: Schema, settings: Settings) -> bool:
    """Whether some other column is named as an exit's, holds other stations, or says "out"."""
    exits = [replace(column, required=False) for column in JOURNEYS.columns[2:4]]
    wider = replace(schema, columns=[*schema.columns, *exits])
    frame = first_rows(source, wider, settings).frame
    if any(column.name in frame or settings.columns.get(column.name) for column in exits):
        return True
    origin = frame[schema.columns[0].name]
    others = frame.drop("row", *(column.name for column in schema.columns), strict=False)
    for cells in others.select(cs.string() | cs.integer() | cs.categorical()).cast(pl.String):
        values = cells.drop_nulls().unique()
        stations = values.is_in(origin.implode()).sum() > max(len(values), origin.n_unique()) / 2
        if stations and (cells != origin).sum() > cells.count() / 2:
            return True
        if len(values) <= MAX_ACTIONS and len(set(Actions().classify(values).values())) == 2:
            return True
    return bool(settings.columns.get(_ACTION.name))
