"""`match`: GPS and a network in, routes and link times out."""

from collections.abc import Mapping
from pathlib import Path

from viatrace.io.results import Account, Match
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source, files_on_disk, result_table
from viatrace.parallel import map_partitions
from viatrace.road.columns import road_settings
from viatrace.road.matching.calibration.adapting import adapted
from viatrace.road.matching.calibration.contradiction import check_directions
from viatrace.road.matching.calibration.faults import describe_faults, with_map_faults
from viatrace.road.matching.calibration.fleet import worth_learning
from viatrace.road.matching.calibration.priors import choose_prior
from viatrace.road.matching.calibration.wrong_mode import check_mode
from viatrace.road.matching.hmm.costs import USUAL_PRIOR
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.matching.intake import take_in
from viatrace.road.matching.output.findings import describe
from viatrace.road.matching.output.gather import gather
from viatrace.road.matching.partition import FittedMatcher, match_partition
from viatrace.road.matching.protocol import Matcher
from viatrace.road.matching.registry import MATCHERS, Job, MatcherName, check_matcher, make_matcher
from viatrace.road.network import Network, read_network
from viatrace.road.traces.trips import Traces
from viatrace.settings import DaskClient, DateOrder, Mode, documented


@documented
def match(
    gps: Source,
    network: Network | Source,
    *,
    matcher: MatcherName | str | Path = "hmm",
    fleet: bool | None = None,
    mend: bool = True,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    lat_first: bool = False,
    network_crs: str | None = None,
    two_way: str | None = None,
    interval_s: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
    workdir: str | Path | None = None,
) -> Match:
    """Clean GPS, cut it into trips, and find the route, link times and speeds of each.

    Args:
        gps: Fixes or polylines, in one table or a folder of them.
        network: The map: an OSM extract, or a table or layer of links.
        matcher: hmm, fmm, st, stgm, bilstm, or the folder of a trained matcher.
        fleet: Whether hmm learns the fleet's habits; by default, if that will pay.
        mend: Whether to lift the one-ways and turn bans that the fleet plainly ignores. A link
            table whose directions it contradicts throughout is then refused.
    """
    settings = road_settings(locals())
    check_matcher(matcher)
    gps = result_table(gps, "gps") or gps
    files = [Path(file) for file in files_on_disk(gps)]
    network = settings.bind(read_network)(network)
    resumable = _resumable_files(files, network, matcher)
    scratch = Scratch(
        "match", resumable, settings, matcher, fleet, mend, len(network), network.mode
    )
    partitioned, sample, survey = take_in(gps, network, settings, scratch)
    partitions, folder = partitioned.partitions, scratch.path if partitioned.scratch else None
    doubts = check_mode(network, sample)
    job = Job(network, survey, settings, list(doubts))
    fitted = _fitted(make_matcher(matcher, job), job, sample, folder)
    if mend:
        check_directions(network, fitted.roads, sample, survey, doubts)
    mend &= fitted.matcher.wrong_ways and not doubts
    learns = fitted.matcher.learns_costs
    fleet = learns and survey.timed and (worth_learning(survey) if fleet is None else fleet)
    network, fitted, parts = adapted(job, fitted, partitions, mends=mend, learns=fleet)
    parts += map_partitions(match_partition, fitted, partitions[len(parts) :], settings, "Matching")

    tables, tally = gather(parts, partitioned.rows, network, fitted.roads, folder)
    tables = with_map_faults(tables, network)
    job.findings.extend(describe_faults(tables["map_faults"]))
    account = Account({"gps": list(map(str, files))}, {"gps": tally}, job.findings)
    account.add("network", network)
    figures, findings = describe(tables, tally, survey, partitions[0].prefixed)
    figures["estimated"]["prior"] = fitted.prior if learns else None
    recorded = settings.recorded(matcher=str(matcher), fleet=fleet, mend=mend)
    summary = account.summary(recorded, findings, network=network.figures, **figures)
    return Match(summary, tables, keep=partitioned.scratch)


def _resumable_files(gps: list[Path], network: Network, matcher: str | Path) -> list[Path]:
    """The files by which an interrupted job is known again; none if an input is in memory."""
    if not (gps and network.files):
        return []
    # A trained matcher may have been trained again since.
    weights = [] if str(matcher) in MATCHERS else sorted(Path(matcher).glob("*.safetensors"))
    return [*gps, *map(Path, network.files), *weights]


def _fitted(matcher: Matcher, job: Job, sample: Traces, folder: Path | None) -> FittedMatcher:
    """The matcher with its roads, costed by the prior that suits the fleet."""
    network, survey = job.network, job.survey
    assert network.projection is not None
    chooses = matcher.learns_costs and survey.timed
    prior = choose_prior(network, sample, survey) if chooses else USUAL_PRIOR
    roads = prepare(network, matcher.wrong_ways, prior)
    ids = roads.link_ids(network)
    return FittedMatcher(roads, ids, network.projection, survey, matcher, folder, prior)
