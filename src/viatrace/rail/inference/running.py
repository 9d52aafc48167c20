"""What a run found of the trains themselves: how they ran, and where they explain too little."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.results import Finding, caveat, headline, note
from viatrace.io.results.wording import counted
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.wording import Wording, first_few
from viatrace.rail.timetable.layout import WAY

# A half hour is doubtful if the trains explain less than this share of its exits, and untested if
# it has fewer exits than this.
DOUBTFUL, MIN_EXITS = 0.8, 5
# Doubt about less than this share of all exits is no headline.
FEW_EXITS = 0.001
# With less than this share explained, by trains that do worse than none, no result is worth having.
NOTHING_FITS = 0.4
# With more than this share of the trains changed, they were never this day's.
OVERHAULED = 0.4
# A train is late if by this much.
LATE_S = 120
# Stations are missed in the taps only where the mean one has so many exits; and a line is marked
# if this share of its stations have none.
USUAL_EXITS, EXITLESS_SHARE = 8, 0.2
MOST_NAMED = 3
HELD = (
    "A train of line {line} towards {towards} was held for about {minutes:.0f} minutes, at or "
    "just after {station}, from {time}."
)
_CHANGES = {
    "cancelled": ("did not run", "did not run"),
    "turned_short": ("turned short", "turned short"),
    "started_short": ("began part of the way along", "began part of the way along"),
    "skipped": ("passed a station without stopping", "passed a station without stopping"),
    "added": ("ran that is not in the train times", "ran that are not in the train times"),
    "extended": ("made more calls than given", "made more calls than given"),
}


def explained_share(cells: pl.DataFrame) -> float:
    """Over all exits that were tested."""
    exits = cells["exits"].sum()
    return float(cells["explained"].dot(cells["exits"]) / exits) if exits else 1.0  # type: ignore[operator]


def require_some_fit(problem: Problem, cells: pl.DataFrame) -> None:
    share, gain = explained_share(cells), cells.select(pl.col("gain").dot("exits")).item()
    if share < NOTHING_FITS and gain < 0:
        raise InputError(
            f"{problem.days.name}: riders do not leave when these trains arrive. They explain "
            f"{share:.0%} of the exits, and the taps cannot show which ran instead. Most likely "
            "the train times are another day's, such as a weekend's on a weekday: give this "
            f"day's, or check {option('date')} and {option('timezone')}."
        )


def exitless(problem: Problem) -> tuple[pl.Series, pl.Series]:
    """The stations where nobody leaves though many do elsewhere, and the lines that have many."""
    timetable, exits = problem.timetable, problem.journeys.exits
    stations = timetable.stations["station"]
    set_down = timetable.track_station[timetable.track[timetable.calls["alights"].to_numpy()]]
    served = np.bincount(set_down, minlength=len(stations)) > 0
    none = stations.filter(served & (exits == 0) & (exits.mean() >= USUAL_EXITS))
    if problem.journeys.until_s is not None:  # the first riders may not have got there yet
        none = none.clear()
    lines = timetable.lines.group_by("line").agg(pl.col("station").is_in(none.implode()).mean())
    return none, lines.filter(pl.col("station") >= EXITLESS_SHARE)["line"].sort()


def measure(trains: pl.DataFrame, fit: pl.DataFrame) -> dict[str, Any]:
    """The share explained, and how many trains were changed in each way."""
    changed = trains.filter(pl.col("change") != "repaired")
    late = pl.col("delay_s") >= LATE_S
    mild = (pl.col("change").is_in(["retimed", "held"]) & ~late.fill_null(False)).all().over("trip")
    counts = {"any": pl.lit(True), "late": late, "slightly": mild}
    kinds = dict(changed.group_by("change").agg(pl.col("trip").n_unique()).sort("change").rows())
    return {
        "explained_share": explained_share(fit),
        "trains_changed": {k: changed.filter(v)["trip"].n_unique() for k, v in counts.items()}
        | kinds,
    }


def headlines(
    problem: Problem,
    figures: dict[str, Any],
    trains: pl.DataFrame,
    fit: pl.DataFrame,
    calls: pl.DataFrame,
) -> Iterator[Finding]:
    words, changed = Wording.of(problem), figures["trains_changed"]
    used = calls.filter(pl.col("boarded") > 0.5)["trip"].n_unique()
    if changed["any"] > OVERHAULED * used:
        text = (
            "Many trains did not run as given: {changed:,} were moved, added or dropped to fit "
            "the taps. The train times may be another day's, and their ids then mean nothing. "
            "Riders are on the trains that the taps show."
        )
        yield headline("trains_replaced", text, changed=changed["any"])
    elif changed["any"]:
        yield _recovered(changed, trains)
        yield from _holds(words, calls)
    doubtful = fit.filter(status="doubtful").sort(pl.col("exits") * (pl.col("explained") - 1))
    if doubtful.height:
        share = float(doubtful["exits"].sum()) / float(fit["exits"].sum())
        text = "The trains do not explain the taps in {cells}, with "
        text += "under 0.1%" if share < FEW_EXITS else "{share:.1%}"
        text += " of exits; worst on " if doubtful.height > 1 else " of exits: on "
        text += (
            "line {line} towards {towards} from {time}. Probabilities there are lowered, and "
            "loads are marked `poor_fit`."
        )
        worst = doubtful.row(0, named=True)
        yield (caveat if share < FEW_EXITS else headline)(
            "poor_fit",
            text,
            cells=counted(doubtful.height, "half hour") + " of a line's direction",
            share=share,
            line=worst["line"],
            towards=words.station(worst["towards"]),
            time=words.time(worst["period"]),
        )


def _recovered(changed: dict[str, int], trains: pl.DataFrame) -> Finding:
    told = [(changed["late"], (f"ran {LATE_S // 60} minutes or more late",) * 2)]
    told += [(changed["slightly"], ("ran early or a little late",) * 2)]
    told += [(changed.get(kind, 0), wording) for kind, wording in _CHANGES.items()]
    parts = [f"{count:,} {wording[count > 1]}" for count, wording in told if count]
    calls = trains.filter(pl.col("change") != "repaired")["line"].value_counts()
    lines = calls.sort(-pl.col("count").cast(pl.Int64), "line")["line"]
    text = "The taps show that {trains} did not run as given, on line{s} {lines}"
    text += ": {parts}. " if parts else ". "
    return headline(
        "recovered",
        text + "Riders are on the trains as they ran.",
        trains=counted(changed["any"], "train"),
        s="s" * (len(lines) > 1),
        lines=first_few(lines, 6),
        parts=", ".join(parts),
    )


def _holds(words: Wording, calls: pl.DataFrame) -> Iterator[Finding]:
    """The worst of each line's direction, told of its first train: the rest wait behind that."""
    lost_s, came = pl.col("lost_s"), pl.col("came")
    about = (came - came.sort_by(lost_s, came).last()).abs().dt.total_seconds() <= lost_s.max()
    held = calls.filter(change="held").filter((about & (lost_s >= lost_s.max() / 3)).over(WAY))
    held = held.sort("came").unique(WAY, keep="first", maintain_order=True)
    held = held.sort(lost_s, descending=True, maintain_order=True)
    for call in held.head(MOST_NAMED).iter_rows(named=True):
        places = {key: words.station(call[key]) for key in ("station", "towards")}
        time, minutes = words.time(call["came"]), call["lost_s"] / 60
        yield headline("held", HELD, line=call["line"], minutes=minutes, time=time, **places)


def cautions(problem: Problem, calls: pl.DataFrame) -> Iterator[Finding]:
    """What the taps or the train times leave out."""
    stations, lines = exitless(problem)
    if len(stations):
        text = "Nobody leaves at {stations:,} of the {all:,} stations"
        text += (
            ", so the taps seem to lack the journeys that end there. Loads are too low, most of "
            "all on the lines marked `few_exits`: {lines}."
            if len(lines)
            else ": {names}. If they were open, the taps lack the journeys that end there."
        )
        yield (caveat if len(lines) else note)(
            "no_exits",
            text,
            stations=len(stations),
            all=problem.timetable.stations.height,
            lines=", ".join(lines),
            names=first_few(map(Wording.of(problem).station, stations)),
        )
    if skipped := problem.timetable.summary.get("skipped_calls"):
        text = (
            "Trains passed a station without stopping {calls:,} times, as the train times have no "
            "call there for several in a row."
        )
        yield note("skipped_calls", text, calls=skipped)
    over = calls.filter(
        pl.col("low") > pl.col("capacity"), pl.col("load") > 1.02 * pl.col("capacity")
    )
    if over.height:
        text = (
            "The taps put more riders than the stated capacity on {trains}, of line {lines}, and "
            "up to {factor:.0%} of it. Those loads are left as found: check the capacity, and "
            "that no train is missing there."
        )
        yield caveat(
            "over_capacity",
            text,
            trains=counted(over["trip"].n_unique(), "train"),
            lines=", ".join(over["line"].unique().sort()),
            factor=(over["load"] / over["capacity"]).max(),
        )
