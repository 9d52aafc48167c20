"""The matchers by name. A new one is a module and a line here."""

from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from viatrace.errors import require_choice, require_torch
from viatrace.io.results import Finding
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.protocol import Matcher
from viatrace.road.network import Network
from viatrace.settings import Settings

MatcherName = Literal["hmm", "fmm", "st", "stgm", "bilstm"]
_NEURAL = "neural.cache"
# Each module has `make(name, job) -> Matcher`. A folder is opened by the neural one.
MATCHERS = {
    "hmm": "hmm.matcher",
    "fmm": "baselines.classic",
    "st": "baselines.classic",
    "stgm": _NEURAL,
    "bilstm": _NEURAL,
}


class Job(NamedTuple):
    """What a matcher may fit itself to."""

    network: Network
    survey: Survey
    settings: Settings
    findings: list[Finding]  # to which it adds what the user should know of it


def check_matcher(name: str | Path) -> str:
    """The module behind a matcher's name or a trained matcher's folder."""
    if str(name) not in MATCHERS and not Path(name).is_dir():
        require_choice("matcher", str(name), [*MATCHERS, "a trained matcher's folder"])
    module = MATCHERS.get(str(name), _NEURAL)
    if module == _NEURAL:
        require_torch(f"The matcher {name}")
    return f"viatrace.road.matching.{module}"


def make_matcher(name: str | Path, job: Job) -> Matcher:
    return import_module(check_matcher(name)).make(str(name), job)
