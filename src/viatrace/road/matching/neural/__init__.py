"""Neural matchers, which train on simulated traces. Only using one needs PyTorch."""

from typing import TYPE_CHECKING

from viatrace.road.matching.neural.command import train_matcher
from viatrace.road.matching.neural.design import MODELS

if TYPE_CHECKING:
    from viatrace.road.matching.protocol import Matcher
    from viatrace.road.matching.registry import Job

__all__ = ["make", "train_matcher"]


def make(name: str, job: "Job") -> "Matcher":
    """The matcher in a folder; or, given a model's name, the one kept for the job's network."""
    from viatrace.road.matching.neural.cache import cached_matcher
    from viatrace.road.matching.neural.folder import TrainedMatcher

    trained = cached_matcher(name, job) if name in MODELS else TrainedMatcher.load(name)
    job.findings.extend(trained.cautions(job.network, job.survey))
    return trained.on(job.network)
