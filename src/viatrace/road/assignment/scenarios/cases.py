"""A scenario's edits, found on a network, and the network that they make at each hour."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.errors import InputError, option, require_choice
from viatrace.io.results import Finding, caveat, note
from viatrace.io.toml import faults_at
from viatrace.road.assignment.classes import Classes
from viatrace.road.assignment.hours import spell_hours
from viatrace.road.assignment.scenarios.file import CHANGES, Edit, Scenario
from viatrace.road.assignment.scenarios.new_links import new_links
from viatrace.road.assignment.scenarios.wording import describe_edit
from viatrace.road.link_times.clock import DAY_MINUTES, time_of_day
from viatrace.road.network import Network
from viatrace.road.network.build import rebuilt
from viatrace.road.network.capacity import usual_lanes
from viatrace.road.network.named_links import find_links
from viatrace.road.routing.routes import NO_HOUR
from viatrace.settings import Settings

HEADINGS = {"east": 1, "north": 1j, "west": -1, "south": -1j}
NOTICED_JOIN_M = 10.0
_TABLE = {"edit": int, "action": str, "description": str, "links": int, "hours": str}


class Case(NamedTuple):
    """The network while some of the edits hold. Added links follow the base's, which stay put."""

    network: Network
    closed: Flags  # (links,)
    edited: Flags  # (links,) closed, changed or added
    turns: Ints  # (n, 2) the links of each turn that is banned or allowed


class FoundEdit(NamedTuple):
    edit: Edit
    links: Ints
    """For a ban, those that the turns leave."""
    onto: Ints
    """For a ban, those that they enter."""


class Editor:
    """Refuses an edit that cannot be applied. Of two that set one value, the later holds."""

    def __init__(self, scenario: Scenario, base: Network, settings: Settings) -> None:
        self.scenario, self.base, self.settings = scenario, base, settings
        self.files = list(scenario.files)
        self.findings: list[Finding] = []
        self._added: dict[str, Ints] = {}
        self.network = self._with_added()
        """The base, and every link that is added at any hour."""
        self.edits = []
        for edit in scenario.edits:
            with faults_at(edit.place):
                self.edits.append(self._found(edit))
        self.descriptions = [describe_edit(*found, self.network) for found in self.edits]
        for found, description in zip(self.edits, self.descriptions, strict=True):
            if self._is_idle(found):
                text = "The network is already so, and nothing changes by {edit}."
                self.findings.append(caveat("idle_edit", text, edit=description))

    @property
    def table(self) -> pl.DataFrame:
        rows = []
        for k, (edit, links, _) in enumerate(self.edits):
            hours = None if edit.minutes is None else spell_hours(edit.minutes)
            ids = self.network.links["link_id"].gather(np.unique(links)).to_list()
            rows.append((k + 1, edit.action, self.descriptions[k], len(ids), hours, ids))
        return pl.DataFrame(rows, {**_TABLE, "link_ids": pl.List(pl.String)}, orient="row")

    def at(self, hour: float) -> Case:
        """For trips that leave at this hour."""
        return self._case(self.in_force(np.array([hour]))[0])

    def during(self, clock: tuple[float, float] | None) -> Case:
        """For one period, from and to an hour of the day, in which no edit may begin or end."""
        fix = f"Give the period to study with {option('period', '7-9')}"
        if clock is None:
            self._refuse_hours(f"the trips have no time of day. {fix}, or remove its hours.")
            return self.at(NO_HOUR)
        begin, end = (round(60 * hour) for hour in clock)
        minutes = np.arange(begin, end + DAY_MINUTES * (end <= begin)) % DAY_MINUTES
        holds = self.in_force(minutes / 60)
        for k in np.flatnonzero(holds.any(axis=0) != holds.all(axis=0)):
            raise InputError(
                f"{self.edits[k].edit.place}: it holds for only part of the period, and an "
                f"equilibrium has one network. {fix}, wholly inside or outside its hours."
            )
        self._note_unused(holds)
        return self._case(holds[0])

    def cases(self, hour: Floats) -> Iterator[tuple[Ints, Case]]:
        """Each case that some of these departures meet, and which of them do."""
        hours, same = np.unique(hour, return_inverse=True)
        holds = self.in_force(hours)
        self._note_unused(holds)
        sets, which = np.unique(holds, axis=0, return_inverse=True)
        for k, in_force in enumerate(sets):
            yield np.flatnonzero(which[same] == k), self._case(in_force)

    def in_force(self, hour: Floats) -> Flags:
        """(hours, edits)"""
        if (hour == NO_HOUR).any():
            fix = "Give every trip a depart, or remove the edit's hours."
            self._refuse_hours(f"some trips have no time of departure. {fix}")
        minute = np.floor(time_of_day(hour) * 60 + 1e-6).astype(np.int64) % DAY_MINUTES
        holds = np.ones((len(hour), len(self.edits)), np.bool_)
        for k, (edit, _, _) in enumerate(self.edits):
            holds[:, k] = True if edit.minutes is None else edit.minutes[minute]
        return holds

    def values_of_time(self, classes: Classes) -> Floats:
        """Each class's own, or else the scenario's; NaN where neither states one."""
        own = classes.value_of_time
        return np.where(np.isnan(own), self.scenario.value_of_time or np.nan, own)

    def require_value_of_time(self, values_of_time: Floats) -> None:
        """Refuse a toll unless every class has one."""
        if np.isnan(values_of_time).any():
            for found in self.edits:
                if self.alters(found, "toll"):
                    raise InputError(
                        f"{found.edit.place}: a toll cannot be weighed against time. At the top "
                        "of the file, add value_of_time = 12, in the toll's money an hour."
                    )

    def alters(self, found: FoundEdit, key: str) -> bool:
        """Whether an edit gives some link another value of this."""
        if key not in found.edit.values:
            return False
        if found.edit.action == "add":
            return bool(found.edit.values[key])
        now = numbers_of(self.network.links[found.links], key)
        now = np.nan_to_num(now) if key == "toll" else now
        return not np.allclose(now, found.edit.values[key])

    def _refuse_hours(self, cause: str) -> None:
        for edit, _, _ in self.edits:
            if edit.minutes is not None:
                raise InputError(f"{edit.place}: it has hours, but {cause}")

    def _note_unused(self, holds: Flags) -> None:
        for k in np.flatnonzero(~holds.any(axis=0)):
            text = "No trip leaves in its hours, so nothing changes by {edit}."
            self.findings.append(caveat("edit_out_of_hours", text, edit=self.descriptions[k]))

    def _with_added(self) -> Network:
        links = self.base.links
        for number, edit in enumerate((e for e in self.scenario.edits if e.action == "add"), 1):
            with faults_at(edit.place):
                rows, joined_m = new_links(edit.values, number, self.base, self.settings)
                if links["link_id"].is_in(rows["link_id"].implode()).any():
                    raise InputError(f'the id "{rows["link_id"][0]}" is taken. Give another id.')
            self._added[edit.place] = len(links) + np.arange(len(rows))
            numbers = [name for name in CHANGES if name in rows and name in links]
            links = links.with_columns(
                pl.Series(n, numbers_of(links, n)).fill_nan(None) for n in numbers
            )
            links = pl.concat([links, rows], how="diagonal_relaxed")
            if joined_m > NOTICED_JOIN_M:
                text = "An end of new road {number} was moved {metres:.0f} m, to meet a junction."
                self.findings.append(note("joined", text, number=number, metres=joined_m))
        return rebuilt(self.base, links, self.base.bans()) if self._added else self.base

    def _found(self, edit: Edit) -> FoundEdit:
        nothing = np.empty(0, np.int64)
        if edit.action == "add":
            return FoundEdit(edit, self._added[edit.place], nothing)
        if "links" in edit.values:
            return FoundEdit(edit, self._facing(edit, self._named(edit, "links")), nothing)
        _, source, target = self.network.graph.turns
        meet = self._named(edit, "from")[source] & self._named(edit, "to")[target]
        if not meet.any():
            raise InputError(
                f'"{edit.values["from"]}" does not lead into "{edit.values["to"]}". Name the link '
                "that enters the junction, and one that leaves it."
            )
        return FoundEdit(edit, source[meet], target[meet])

    def _named(self, edit: Edit, key: str) -> Flags:
        # Of streets that share a name, a turn's other link shows which is meant.
        chosen, files = find_links(
            edit.values[key], self.network, "close", self.settings, namesakes=key != "links"
        )
        self.files += files
        if not chosen.any():
            raise InputError("its table names no links. List them in a column link_id.")
        return chosen

    def _facing(self, edit: Edit, chosen: Flags) -> Ints:
        if "direction" not in edit.values:
            return np.flatnonzero(chosen)
        require_choice("direction", towards := str(edit.values["direction"]), HEADINGS)
        if self.network.shapes is None:
            raise InputError("the network has no geometry, and so no directions. Give link ids.")
        tail, head = self.network.shapes.ends()
        if not (chosen := chosen & (((head - tail) / HEADINGS[towards]).real > 0)).any():
            raise InputError(f"none of its links runs {towards}. Give another direction.")
        return np.flatnonzero(chosen)

    def _is_idle(self, found: FoundEdit) -> bool:
        action, graph = found.edit.action, self.network.graph
        if action in ("ban", "allow"):
            banned = graph.turn_banned[graph.turns.find(found.links, found.onto)]
            return bool((banned == (action == "ban")).all())
        return action == "change" and not any(self.alters(found, key) for key in CHANGES)

    def _case(self, in_force: Flags) -> Case:
        network, graph = self.network, self.network.graph
        closed, edited = np.zeros((2, len(network)), np.bool_)
        banned, changes = graph.turn_banned.copy(), []
        for found, holds in zip(self.edits, in_force, strict=True):
            edit, links, onto = found
            if edit.action == "add":
                (edited if holds else closed)[links] = True
            elif holds and edit.action == "close":
                closed[links] = True
            elif holds and edit.action == "change":
                changes.append(found)
            elif holds:
                banned[graph.turns.find(links, onto)] = edit.action == "ban"
        table, altered = _changed(network.links, changes)
        turns = np.column_stack(graph.turns[1:])
        if altered.any() or (banned != graph.turn_banned).any():
            listed = np.union1d(np.flatnonzero(banned), network.lifted)
            ids = [table["link_id"].gather(end) for end in turns[listed].T]
            bans = {"from_link": ids[0], "to_link": ids[1], "mended": ~banned[listed]}
            network = rebuilt(self.base, table, pl.DataFrame(bans))
        return Case(network, closed, edited | closed | altered, turns[banned != graph.turn_banned])


def _changed(links: pl.DataFrame, changes: Sequence[FoundEdit]) -> tuple[pl.DataFrame, Flags]:
    """The links with these changes, and which of them now differ."""
    before = {key: numbers_of(links, key) for key in (*CHANGES, "free_flow_s")}
    before["toll"] = np.nan_to_num(before["toll"])
    after = {key: values.copy() for key, values in before.items()}
    stated = np.zeros(len(links), np.bool_)  # whether an edit gives its capacity
    for edit, rows, _ in changes:
        stated[rows] |= "capacity" in edit.values
        for key in edit.values.keys() & CHANGES:
            after[key][rows] = edit.values[key]
    differs = {key: ~np.isclose(after[key], before[key], equal_nan=True) for key in after}
    scaled = differs["lanes"] & ~stated
    if scaled.any():
        after["capacity"][scaled] *= (after["lanes"] / usual_lanes(links).to_numpy())[scaled]
    after["free_flow_s"][differs["speed_kmh"]] = np.nan
    new = [key for key in after if not np.array_equal(after[key], before[key], equal_nan=True)]
    links = links.with_columns(pl.Series(key, after[key], nan_to_null=True) for key in new)
    return links, np.any(list(differs.values()), axis=0)


def numbers_of(links: pl.DataFrame, name: str) -> Floats:
    """A column, with NaN wherever it states no number."""
    if name not in links or links.schema[name] == pl.Boolean:
        return np.full(len(links), np.nan)
    return links[name].cast(pl.Float64, strict=False).to_numpy(writable=True)
