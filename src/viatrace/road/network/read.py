"""`read_network`: any network source to a `Network`, with an account of what was read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.results import Result, caveat, note
from viatrace.io.results.folders import SUMMARY
from viatrace.io.results.wording import mode_of
from viatrace.io.tables import Source, files_on_disk
from viatrace.io.tables.sources import OSM, is_path, suffix
from viatrace.road.columns import road_settings
from viatrace.road.network.arrays import Network
from viatrace.road.network.build import SourceLinks, build_network
from viatrace.road.network.contraflow import lawful_links
from viatrace.road.network.gmns import gmns_files, read_gmns
from viatrace.road.network.junctions import components
from viatrace.road.network.layouts import road_layer
from viatrace.road.network.link_columns import RESULT_COLUMNS
from viatrace.road.network.link_table import read_link_table
from viatrace.road.network.profiles import FOOT, PROFILES, Profile
from viatrace.road.network.sidewalks import with_carriageways
from viatrace.road.network.tntp import is_tntp, node_file, read_tntp
from viatrace.settings import Mode, Settings, documented

_SAVED_COLUMNS = {"link_id", "source_id", "from_node", "to_node", "speed_kmh", "length_m"}
ISLAND_SHARE_TO_REPORT = 0.05
MIN_LINKS_FOR_TWO_WAY = 20  # a network this large has two-way streets
# For each network that was read with no mode named, how to read its map for another.
_UNSTATED: WeakKeyDictionary[Network, Callable[[Mode], Network]] = WeakKeyDictionary()


@documented
def read_network(
    source: Network | Source | Result,
    *,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    crs: str | None = None,
    network_crs: str | None = None,
    two_way: str | None = None,
) -> Network:
    """Read a map once, to pass to many calls.

    Args:
        source: An OSM extract, GMNS, TNTP, OSMnx GraphML, a link table or layer, or a result.
    """
    settings = road_settings(locals())
    if isinstance(source, Network):
        require_mode(source.mode, "The network was read", settings)
        return source
    saved = _saved_result(source)
    if saved is None:
        profile = PROFILES[settings.mode or "car"]
        (links, bans, summary), files = _read_links(source, settings, profile)
    else:
        name = str(saved.folder or "The result")
        profile = PROFILES[mode_of(saved.summary)]
        (links, bans, summary), files = _saved_links(saved, name), _saved_files(saved, source)
        require_mode(
            profile.mode, f"The links of {saved.folder or 'the result'} were read", settings
        )
    network = build_network(links, bans, files=files, summary=summary, profile=profile)
    if saved is None and profile is FOOT and network.shapes is not None:
        network = with_carriageways(network)
    _describe(network)
    if saved is None and settings.mode is None:
        _UNSTATED[network] = cache(lambda m: replace(settings, mode=m).bind(read_network)(source))
    return network


def read_like(source: Network | Source | Result, mode: Mode, settings: Settings) -> Network:
    """Read a map for the mode of an earlier result. One that is already read must be of it."""
    is_read = isinstance(source, Network) or _saved_result(source) is not None
    network = replace(settings, mode=None if is_read else mode).bind(read_network)(source)
    if network.mode != mode:
        raise InputError(
            f"The network was read for {network.profile.words.users}, and this study is of "
            f"{PROFILES[mode].words.users}. Give the map itself."
        )
    return network


def require_mode(mode: Mode, made: str, settings: Settings) -> None:
    """Refuse a `mode` option that contradicts what something was `made` for."""
    if settings.mode not in (None, mode):
        raise MissingOptionError(
            f"{made} for {PROFILES[mode].words.users}, but {option('mode', settings.mode)} is for "
            f"{PROFILES[settings.mode].words.users}.",
            {"mode": None},
            "To change the mode, begin again from the map itself.",
        )


def is_for_cars_by_default(network: Network) -> bool:
    """Whether it was read from a map with no mode named."""
    return network in _UNSTATED


def read_again(network: Network, mode: Mode) -> Network:
    """The map of a network that `is_for_cars_by_default`, for another mode."""
    return _UNSTATED[network](mode)


def _read_links(
    source: Source | Result, settings: Settings, profile: Profile
) -> tuple[SourceLinks, tuple[str, ...]]:
    assert not isinstance(source, Result)
    # A frame does not say whose links it holds, so for the other modes it is judged again.
    if isinstance(source, pl.DataFrame) and _is_saved(source) and not profile.active:
        return _as_saved(source, None), ()
    if not is_path(source):
        return read_link_table(source, settings, profile), ()
    path = Path(str(source)).expanduser()
    if (tables := gmns_files(path)) is not None:
        files = (name for file in tables.values() for name in files_on_disk(file))
        return read_gmns(tables, settings, profile), tuple(dict.fromkeys(files))
    if is_tntp(path):
        return read_tntp(path, settings), tuple(map(str, filter(None, (path, node_file(path)))))
    source = road_layer(path) or source
    names = files_on_disk(source)
    paths = [Path(name) for name in names]
    if any(suffix(file) in OSM for file in paths):
        from viatrace.road.network.osm import read_osm

        if not all(suffix(file) in OSM for file in paths):
            raise InputError(f"{source} holds OSM extracts and other tables. Name the map's file.")
        return read_osm(paths, profile), names
    if suffix(path) == ".graphml":
        from viatrace.road.network.graphml import read_graphml

        return read_graphml(path, settings, profile), names
    return read_link_table(source, settings, profile), names


def _saved_result(source: Source | Result) -> Result | None:
    """The result that a source is, or whose folder or links table it names."""
    if isinstance(source, Result):
        return source
    if not is_path(source):
        return None
    asked = Path(str(source)).expanduser()
    folder = asked.parent if asked.stem == "links" and asked.is_file() else asked
    if not (folder / SUMMARY).is_file():
        return None
    try:
        result = Result.load(folder)
    except InputError:
        if asked == folder:
            raise
        return None
    own = str(asked) in _saved_files(result, source)
    own = own and _is_saved(result.scan("links").head().collect())
    return result if asked == folder or own else None


def _saved_files(result: Result, source: Source | Result) -> tuple[str, ...]:
    if isinstance(source, Result):
        return ()
    path, tables = Path(str(source)).expanduser(), result.summary["tables"]
    folder = path if path.is_dir() else path.parent
    return tuple(str(folder / tables[name]["file"]) for name in ("links", "bans") if name in tables)


def _saved_links(result: Result, name: str) -> SourceLinks:
    if "links" not in result.tables or not _is_saved(links := result.scan("links").collect()):
        raise InputError(f"{name} holds no network. Give a match's or a model's folder, or a map.")
    return _as_saved(links, result.scan("bans").collect() if "bans" in result.tables else None)


def _is_saved(links: pl.DataFrame) -> bool:
    """Whether a frame is some network's own `links`, which need no repair."""
    ids = {links.schema.get(name) for name in ("link_id", "source_id", "from_node", "to_node")}
    lines = links.schema.get("geometry", pl.Binary) == pl.Binary
    return set(links.columns) >= _SAVED_COLUMNS and ids == {pl.String} and lines and len(links) > 0


def _as_saved(links: pl.DataFrame, bans: pl.DataFrame | None) -> SourceLinks:
    return SourceLinks.as_given(lawful_links(links).drop(RESULT_COLUMNS, strict=False), bans)


def _describe(network: Network) -> None:
    """Add to the summary the network's size, its islands, and what the user should know."""
    graph, summary = network.graph, network.summary
    island = components(graph.nodes, graph.tail, graph.head)
    sizes = np.bincount(island[graph.tail])
    facts: dict[str, Any] = {
        "links": len(network),
        "banned_turns": int(graph.turn_banned.sum()),
        "islands": int((sizes > 0).sum()) - 1,
        "links_on_islands": len(network) - int(sizes.max()),
    }
    summary |= facts
    findings = summary.setdefault("findings", [])
    if facts["links_on_islands"] > ISLAND_SHARE_TO_REPORT * len(network):
        text = (
            "{links_on_islands:,} of the network's {links:,} links are cut off from the main part, "
            "on {islands:,} islands."
        )
        findings.append(note("islands", text, **facts))
    if len(network) >= MIN_LINKS_FOR_TWO_WAY and (graph.reverse < 0).all():
        text = (
            "Every link of the network is one-way. If its two-way streets are stored once, say so "
            f"with {option('two_way', 'all')}."
        )
        findings.append(caveat("all_one_way", text))
