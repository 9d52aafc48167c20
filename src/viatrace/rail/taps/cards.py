"""Card ids are written nowhere, not even where an export has them in a station's column."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from viatrace.rail.names import match_names

# With no timetable to ask, a card's id is a station's code too if it is this short, or if this
# many cards tap there.
CODE_LENGTH, CODE_CARDS = 5, 10
_CARD = pl.col("card_id")


def card_hash(key: int, card: pl.Expr = _CARD) -> pl.Expr:
    """Cards reach the disk only as a hash under a key that never does."""
    card = card.cast(pl.String).str.strip_chars()
    return pl.when(card.is_not_null()).then(card.hash(key)).alias("card")


def blank_cards(
    files: Sequence[Path], ends: Sequence[str], key: int, stations: Mapping[str, str] | None
) -> list[str]:
    """Blank the card ids in the station columns of files that have `card`, and return them."""
    rows = pl.scan_parquet(list(files), glob=False)
    uses = pl.concat(rows.select("card", card_id=end) for end in ends).drop_nulls("card_id")
    names = uses.select(pl.col("card_id").unique()).collect(engine="streaming")
    spellings = _CARD, _CARD.str.to_lowercase(), _CARD.str.to_uppercase()
    names = pl.concat(names.with_columns(card_hash(key, each)) for each in spellings).unique()
    seen = rows.select("card").filter(pl.col("card").is_in(names["card"].implode())).unique()
    if not (cards := names.join(seen.collect(engine="streaming"), "card")["card_id"].to_list()):
        return []
    if stations is None:
        users = uses.filter(pl.col("card_id").is_in(cards)).unique().group_by("card_id").len()
        long = pl.col("card_id").str.len_chars() > CODE_LENGTH
        cards = users.filter(long, pl.col("len") < CODE_CARDS).collect()["card_id"].to_list()
    else:
        cards = list(set(cards) - set(match_names(cards, stations).station))
    for file in files if cards else ():
        frame = pl.read_parquet(file.read_bytes())
        frame.with_columns(pl.col(ends).replace(cards, None)).write_parquet(file, compression="lz4")
    return cards
