"""Dates and times of day as people write them."""

from collections.abc import Callable

import polars as pl

from viatrace.errors import option
from viatrace.io.tables.values import refuse

CLOCK = pl.Datetime("us")
SECOND, _DAY = 1_000_000, 86_400_000_000  # in microseconds
EXCEL_EPOCH_DAYS = 25_569  # 1970-01-01 as a spreadsheet's day number
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"\b({'|'.join(_MONTHS)})[a-z]*\.?"
_DATE = r"(?<a>\d{1,4})[-/.](?<b>\d{1,2})[-/.](?<c>\d{1,4})\.?"
_TIME = (
    r"(?<early>am|pm)? ?(?<hour>\d{1,3})[:.h](?<minute>\d{1,2})"
    r"(?:[:.](?<second>\d{1,2}(?:[.,]\d+)?))? ?(?<late>am|pm)?"
)
_OFFSET = r"(?<utc>z|utc|gmt)? ?(?:(?<sign>[-+])(?<hours>\d{1,2}):?(?<minutes>\d\d)?)?(?: utc)?"
_SPELLING = rf"^(?:{_DATE}(?:$|[ t,_]+))?(?:{_TIME} ?{_OFFSET})?$"


def _tidy(text: pl.Series) -> pl.Series:
    """Rewrite words and compact forms, so that one pattern reads them all."""
    text = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    words = {
        "年": "-",
        "月": "-",
        "日": " ",
        "时": ":",
        "分": ":",
        "秒": "",
        "上午": "am",
        "下午": "pm",
    }
    text = text.str.replace_many(words | {"a.m.": "am", "p.m.": "pm", " at ": " "})
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)\b", "${1}-${2}-${3}")
    text = text.str.replace(r"^(\d{4})-?(\d\d)-?(\d\d)[t ](\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6")
    if text.str.contains(_MONTH).any():
        text = text.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ", "")
        text = text.str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
        text = text.str.replace(rf"^{_MONTH} (\d\d?) ([\d:]{{8}})(.*) (\d{{4}})$", "$5-$1-$2 $3$4")
        text = text.str.replace(rf"^(\d\d?)[-/. ]+{_MONTH}[-/, ]+(\d{{4}}|\d\d)\b", "y$3-$2-$1")
        text = text.str.replace(rf"^{_MONTH}[-/ ]+(\d\d?)[-/, ]+(\d{{4}}|\d\d)\b", "y$3-$1-$2")
        text = text.str.replace(r"^y(\d\d)-", "20${1}-").str.strip_prefix("y")
        text = text.str.replace_many({name: str(i + 1) for i, name in enumerate(_MONTHS)})
    return text.str.strip_chars(" :")


def _fields(text: pl.Series) -> pl.DataFrame:
    fields = _tidy(text).str.extract_groups(_SPELLING).struct.unnest()
    whole = pl.col("a", "b", "c", "hour", "minute", "hours", "minutes").cast(pl.Int64, strict=False)
    long_a, long_c = (pl.col(name).str.len_bytes() > 2 for name in "ac")
    return fields.with_columns(whole, year_first=long_a, whole_year=long_a | long_c)


def date_order(text: pl.Series) -> str | None:
    """The order that some date proves, by a day above 12 or by which field changes."""
    dates = text.str.strip_chars_start().str.head(10).unique()
    fields = (
        dates.str.extract_groups(r"(?-u)^(\d\d?)[-/.](\d\d?)[-/.](\d+)")
        .struct.unnest()
        .drop_nulls()
    )
    a, b, c = (field.cast(pl.Int64) for field in fields)
    if len(a) and (c <= 31).all() and c.n_unique() > a.n_unique() and (b <= 12).all():
        return "ymd"  # 25/03/18 and 25/03/19 are days running, not the same day in two years
    if (a.is_between(13, 31) & (b <= 12)).any():
        return "dmy"
    return "mdy" if (b.is_between(13, 31) & (a <= 12)).any() else None


def from_spellings(text: pl.Series, input_order: Callable[[], str | None]) -> pl.DataFrame:
    """`clock` and `offset_s` of dates, times of day, or both, in words or numbers."""
    fields = _fields(text)
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    order = None
    if (~fields["year_first"]).any():
        order = input_order()
        if order is None:
            refuse(
                text,
                fields.select(~pl.col("year_first") & (a != b) & (a <= 12) & (b <= 12)).to_series(),
                "could be day first or month first, and no date in the input settles it. "
                f"Say which with {option('date_order', 'dmy')} or {option('date_order', 'mdy')}.",
            )
        elif order != "ymd":
            month, day = (b, a) if order == "dmy" else (a, b)
            swapped = ~pl.col("year_first") & (month > 12) & (month <= 31) & (day <= 12)
            refuse(
                text,
                fields.select(swapped).to_series(),
                f"does not fit the date order {order}, which other dates or "
                f"{option('date_order')} give. Write all dates in one order.",
            )
    year_first = pl.col("year_first") | (order == "ymd")
    year = pl.when(year_first).then(a).otherwise(c)
    year = pl.when("whole_year").then(year).otherwise(year + 2000)
    month = pl.when(year_first | (order != "mdy")).then(b).otherwise(a)
    day = pl.when(year_first).then(c).otherwise(b if order == "mdy" else a)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    # A spreadsheet gives its bare times the dates 1899-12-31 and 1900-01-01.
    days = date.cast(pl.Int64)
    days = (
        pl.when(year.is_in([1899, 1900]) & pl.col("hour").is_not_null())
        .then(days + EXCEL_EPOCH_DAYS - 1)
        .otherwise(days)
    )
    days = pl.when(days == -1).then(0).when(a.is_null()).then(0).otherwise(days)

    half = pl.coalesce("early", "late")
    hour, minute = pl.col("hour"), pl.col("minute")
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    of_day = ((hour * 3600 + minute * 60 + second) * SECOND).round().cast(pl.Int64)
    valid = (minute < 60) & (second < 61) & (a.is_null() | (hour < 48))
    of_day = pl.when(valid).then(of_day).when(hour.is_null() & a.is_not_null()).then(0)
    offset_s = pl.col("hours") * 3600 + pl.col("minutes").fill_null(0) * 60
    offset_s = pl.when(pl.col("sign") == "-").then(-offset_s).otherwise(offset_s)
    return fields.select(
        clock=(days * _DAY + of_day).cast(CLOCK),
        offset_s=pl.coalesce(offset_s, pl.when(pl.col("utc").is_not_null()).then(0)),
    )
