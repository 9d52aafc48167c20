"""The training loop, and running a trained network. They work on arrays alone."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from viatrace.arrays import Floats, Ints, ranges, run_of
from viatrace.progress import track
from viatrace.road.matching.neural.batches import make_batch
from viatrace.road.matching.neural.bilstm import BiLstm
from viatrace.road.matching.neural.design import Design, Schedule
from viatrace.road.matching.neural.evidence import Evidence, Examples, LinkGraph
from viatrace.road.matching.neural.stgm import Stgm
from viatrace.road.torch_support import (
    choose_device,
    load_checkpoint,
    one_thread,
    repeatable,
    save_checkpoint,
)

# Padded fixes read at once when no gradient is needed.
BATCH_FIXES = 4096
# Batches are small, so the weights jitter. What is kept is their running mean, with this decay.
AVERAGING = 0.98
# A fall in validation loss smaller than this share is no gain.
LEAST_GAIN = 0.002
# No single fix, such as an outlier, can cost more than minus the log of this.
LEAST_PROBABILITY = 1e-5


class TrainingSet(NamedTuple):
    """Examples, and which of their stretches to train and to validate on."""

    examples: Examples
    graph: LinkGraph
    train: Ints
    validation: Ints
    links: int  # the network's own, which come first in the graph


class FittedNet(NamedTuple):
    model: nn.Module  # at its best validation loss, on the CPU
    history: list[dict[str, Any]]  # a row for each epoch


def new_model(design: Design, links: int, seed: int) -> nn.Module:
    with repeatable(seed):
        return Stgm(design) if design.model == "stgm" else BiLstm(design, links)


def fit(
    data: TrainingSet, design: Design, schedule: Schedule, seed: int, checkpoint: Path, label: str
) -> FittedNet:
    """Train, with a checkpoint after every epoch. Resuming from it gives the very same model."""
    links, device = data.links, choose_device()
    model, best = new_model(design, links, seed).to(device), new_model(design, links, seed)
    adam = torch.optim.Adam(model.parameters(), weight_decay=schedule.l2, fused=True)
    average = AveragedModel(model, device, avg_fn=_running_mean)
    parts: dict[str, Any] = {"model": model, "average": average, "best": best, "adam": adam}
    history = (load_checkpoint(checkpoint, parts) or {"history": []})["history"]
    with repeatable(seed):
        for epoch in track(range(len(history), schedule.epochs), label):
            losses = [row["validation_loss"] for row in history]
            if has_stalled(losses, schedule.patience):
                break
            rate = schedule.learning_rate / 2 ** (epoch // schedule.halve_every)
            adam.param_groups[0]["lr"] = rate
            rng = np.random.default_rng([seed, epoch])
            loss = _train_epoch(model, average, adam, data, schedule, rng)
            scores = assess(average.module, data.examples, data.graph, data.validation)
            if scores["loss"] < min(losses, default=math.inf):
                best.load_state_dict(average.module.state_dict())
            row = {"epoch": epoch + 1, "learning_rate": rate, "training_loss": loss}
            history.append(row | {f"validation_{name}": value for name, value in scores.items()})
            save_checkpoint(checkpoint, parts, {"history": history})
    return FittedNet(best, history)


def _running_mean(mean: Tensor, weight: Tensor, steps: Tensor | int) -> Tensor:
    """Early on it follows closely, or a short training would end near its random start."""
    return mean.lerp(weight, max(1 - AVERAGING, 4 / (int(steps) + 4)))


def has_stalled(losses: list[float], patience: int) -> bool:
    """Whether the last `patience` epochs gained nothing on those before."""
    earlier, lately = losses[:-patience], losses[-patience:]
    return bool(earlier) and min(lately) > (1 - LEAST_GAIN) * min(earlier)


def _train_epoch(
    model: nn.Module,
    average: AveragedModel,
    adam: torch.optim.Optimizer,
    data: TrainingSet,
    schedule: Schedule,
    rng: np.random.Generator,
) -> float:
    """Read one window of every training stretch, and return the mean loss."""
    evidence, order = data.examples.evidence, rng.permutation(data.train)
    whole = np.diff(evidence.stretch_start)[order]
    sizes = np.minimum(whole, schedule.window)
    # Windows that would overhang are moved inside, so that a trip's ends are read as often.
    shift = np.clip(rng.integers(-sizes // 2, whole - sizes // 2), 0, whole - sizes)
    first, losses = evidence.stretch_start[order] + shift, []
    for at in range(0, len(order), schedule.batch):
        some = slice(at, at + schedule.batch)
        batch, entry, fix = make_batch(evidence, data.graph, first[some], sizes[some], _on(model))
        true = np.flatnonzero(evidence.entry_link[entry] == data.examples.true_link[fix])
        if len(true):
            loss = _cross_entropy(model(batch)[true])
            adam.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), schedule.clip, foreach=True)
            adam.step()
            average.update_parameters(model)
            losses.append(loss.detach())
    return float(torch.stack(losses).mean())


def _cross_entropy(of_true_links: Tensor) -> Tensor:
    """Equation 20, over the fixes whose true link is among their candidates."""
    return -(of_true_links + LEAST_PROBABILITY).log().mean()


def _on(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def assess(
    model: nn.Module, examples: Examples, graph: LinkGraph, stretches: Ints
) -> dict[str, float]:
    """The `loss`, and the `accuracy`: the share of fixes whose likeliest link is the true one."""
    evidence = examples.evidence
    probability = link_probabilities(model, evidence, graph, stretches)
    fix = ranges(evidence.stretch_start[stretches], np.diff(evidence.stretch_start)[stretches])
    entry = ranges(evidence.entry_start[fix], np.diff(evidence.entry_start)[fix])
    owner, probability = run_of(evidence.entry_start)[entry], probability[entry]
    true = evidence.entry_link[entry] == examples.true_link[owner]
    likeliest = np.zeros(len(examples.true_link), np.float32)
    np.maximum.at(likeliest, owner, probability)
    return {
        "loss": float(_cross_entropy(torch.from_numpy(probability[true]))),
        "accuracy": float((probability == likeliest[owner])[true].sum() / len(fix)),
    }


def link_probabilities(
    model: nn.Module, evidence: Evidence, graph: LinkGraph, stretches: Ints
) -> Floats:
    """The probability of each entry of some stretches, and zero for the others."""
    probability = np.zeros(len(evidence.entry_link), np.float32)
    sizes = np.diff(evidence.stretch_start)
    with torch.inference_mode(), one_thread():
        for some in _of_like_size(stretches, sizes):
            first = evidence.stretch_start[some]
            batch, entry, _ = make_batch(evidence, graph, first, sizes[some], _on(model))
            if len(entry):
                probability[entry] = model(batch).cpu().numpy()
    return probability


def _of_like_size(stretches: Ints, sizes: Ints) -> Iterator[Ints]:
    """Groups that waste little on padding."""
    rest = stretches[np.argsort(-sizes[stretches], kind="stable")]
    while len(rest):
        group, rest = np.split(rest, [max(1, BATCH_FIXES // sizes[rest[0]])])
        yield group
