"""A trained matcher: `summary.json`, `weights.safetensors` and the tables of its training."""

import hashlib
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Self

from torch import nn

from viatrace.errors import InputError
from viatrace.io.results import Result, table
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.matching.neural.bilstm import BiLstm
from viatrace.road.matching.neural.design import REVISION, Design
from viatrace.road.matching.neural.features import describe_links
from viatrace.road.matching.neural.fitting import new_model
from viatrace.road.matching.neural.matcher import NeuralMatcher
from viatrace.road.network import Network
from viatrace.road.torch_support import load_weights, save_weights, weights_of

KIND = "trained matcher"
WEIGHTS = "weights.safetensors"
# GPS is unlike the training fleets if its interval or noise is this many times outside theirs.
UNLIKE = 1.5


class TrainedMatcher(Result):
    """`epochs` has the losses of each epoch, and `folds` the cross-validation, if there was any."""

    epochs = table()
    folds = table()

    @property
    def model(self) -> nn.Module:
        return self.keep

    def write(self, folder: Path, format: str) -> None:
        save_weights(folder / WEIGHTS, weights_of(self.model))
        super().write(folder, format)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        result = super().load(folder)
        summary, weights = result.summary, Path(folder).expanduser() / WEIGHTS
        if summary.get("kind") != KIND:
            raise InputError(
                f"{folder} holds a {summary.get('kind', 'result')}, not a {KIND}. Give --matcher "
                "the folder that `viatrace road train-matcher` wrote."
            )
        if summary.get("revision") != REVISION:
            raise InputError(f"{folder} is from another version of viatrace. Train it again.")
        match summary:
            case {
                "design": dict(design),
                "trained_on": {
                    "links": int(links),
                    "fingerprint": str(),
                    "interval_s": [float(), float()],
                    "noise_m": [float(), float()],
                },
            } if _is_design(design) and WEIGHTS in summary["files"]:
                # No table of links can have more rows than its file has bytes.
                model = new_model(Design(**design), min(abs(links), weights.stat().st_size), 0)
            case _:
                raise InputError(f"{folder}: summary.json is damaged. Train the matcher again.")
        load_weights(weights, model)
        return replace(result, keep=model)

    def on(self, network: Network) -> NeuralMatcher:
        """The matcher for a network, which need not be the one that it was trained on."""
        model = self.model
        if isinstance(model, BiLstm) and not self._knows(network):
            model = deepcopy(model)
            model.forget_links()
        design = Design(**self.summary["design"])
        return NeuralMatcher(model, design, describe_links(prepare(network)))

    def cautions(self, network: Network, survey: Survey) -> list[str]:
        """Sentences on how a job differs from the training."""
        said = [] if self._knows(network) else ["The matcher was trained on another network."]
        for name, value, words in (
            ("interval_s", survey.interval_s, "s between fixes"),
            ("noise_m", survey.noise.sigma_m, "m of noise"),
        ):
            least, most = self.summary["trained_on"][name]
            if not least / UNLIKE <= value <= most * UNLIKE:
                said.append(
                    f"The matcher was trained on {least:.3g} to {most:.3g} {words}, and this GPS "
                    f"has {value:.3g}. Train one with --like this GPS, or use the default matcher."
                )
        return said

    def _knows(self, network: Network) -> bool:
        return self.summary["trained_on"]["fingerprint"] == fingerprint(network)


def _is_design(given: dict[str, object]) -> bool:
    types = {name: type(value) for name, value in vars(Design()).items()}
    return {name: type(value) for name, value in given.items()} == types


def fingerprint(network: Network) -> str:
    """A hash of all that training sees of a network."""
    digest = hashlib.sha256()
    for field in (*network.graph, *prepare(network).shapes):
        for array in field if isinstance(field, tuple) else [field]:
            digest.update(array.tobytes())
    return digest.hexdigest()[:16]
