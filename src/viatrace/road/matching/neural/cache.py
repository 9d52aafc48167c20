"""`--matcher stgm` trains once for each network, and keeps the result in the user's cache."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from viatrace.errors import InputError
from viatrace.io.results.folders import SUMMARY, WORKDIR
from viatrace.road.matching.neural.design import REVISION, Design, Plan, Schedule
from viatrace.road.matching.neural.folder import TrainedMatcher, fingerprint
from viatrace.road.matching.neural.training import train
from viatrace.road.matching.registry import Job


def cached_matcher(name: str, job: Job) -> TrainedMatcher:
    """It is trained on the network alone, so it holds nothing of the GPS and suits any fleet."""
    key = f"{name}-{fingerprint(job.network)}-seed{job.settings.seed}-r{REVISION}"
    folder, plan = _cache() / "matchers" / key, Plan(((Design(name), Schedule()),))
    if (folder / SUMMARY).exists():
        with suppress(InputError):
            trained = TrainedMatcher.load(folder)
            job.findings.append(f"Used the {name} matcher kept for this network in {folder}.")
            return trained
        shutil.rmtree(folder, ignore_errors=True)  # it is damaged
    with suppress(OSError):
        (folder / WORKDIR).mkdir(parents=True, exist_ok=True)
    if not os.access(folder / WORKDIR, os.W_OK):
        raise InputError(
            f"The trained matcher cannot be kept in {folder}. Set VIATRACE_CACHE to a folder that "
            "you can write to, or give --matcher a folder from `viatrace road train-matcher`."
        )
    trained = train(job.network, plan, replace(job.settings, workdir=folder / WORKDIR), None)
    trained.save(folder)
    shutil.rmtree(folder / WORKDIR, ignore_errors=True)
    job.findings.append(f"Trained a {name} matcher for this network, and kept it in {folder}.")
    return trained


def _cache() -> Path:
    if chosen := os.environ.get("VIATRACE_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "viatrace"
