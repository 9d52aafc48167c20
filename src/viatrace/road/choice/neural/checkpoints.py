"""Where training keeps its progress. A file is named by all that its contents depend on."""

import hashlib
import io
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from viatrace.io.results import Finding
from viatrace.io.scratch import whole
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.neural.habits import Drivers
from viatrace.road.routing.routes import Routes
from viatrace.version import __version__


def checkpoint_path(mdp: Mdp, routes: Routes, training: Training, *job: object) -> Path | None:
    """The file for a job on these inputs, or None if no checkpoints are kept."""
    if training.checkpoints is None:
        return None
    chosen = training.settings.seed, training.specified
    digest = hashlib.sha256(repr((__version__, chosen, job)).encode())
    features = mdp.features.fixed, *mdp.features.varying.values()
    drivers = Drivers.of(routes.trips, np.zeros(2, np.uint64))
    observed = routes.start, routes.links, routes.hour, routes.weight, *drivers
    for array in (*observed, mdp.period(routes.hour), *mdp.turns, *features):
        digest.update(np.ascontiguousarray(array).data)
    training.checkpoints.mkdir(parents=True, exist_ok=True)
    return training.checkpoints / f"{digest.hexdigest()[:24]}.safetensors"


def fit_once(kind: type[Logit], mdp: Mdp, routes: Routes, training: Training) -> Logit:
    """Fit an exact model, unless an earlier run has. In a city that takes minutes."""
    path = checkpoint_path(mdp, routes, training, kind.__name__, training.tuning)
    if path is None:
        return kind.fit(mdp, routes, training)
    with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
        arrays: dict[str, Any] = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        names, findings = (json.loads(file.metadata()[key]) for key in ("tables", "findings"))
        tables = {name: pl.read_ipc(arrays.pop(f"table/{name}").tobytes()) for name in names}
        return kind(**arrays, tables=tables, findings=[Finding(**f) for f in findings])
    model = kind.fit(mdp, routes, training)
    arrays = {name: np.ascontiguousarray(array) for name, array in model.state().arrays.items()}
    for name, table in model.tables.items():
        table.write_ipc(buffer := io.BytesIO())
        arrays[f"table/{name}"] = np.frombuffer(buffer.getvalue(), np.uint8)
    records = [vars(finding) for finding in model.findings]
    metadata = {"tables": json.dumps(list(model.tables)), "findings": json.dumps(records)}
    with whole(path) as draft:
        draft.write_bytes(save(arrays, metadata))
    return model
