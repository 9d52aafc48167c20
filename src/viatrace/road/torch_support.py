"""What the neural models share: the device, repeatable arithmetic, weights and checkpoints.

It needs only PyTorch and safetensors. Import it after `require_torch`.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from viatrace.errors import InputError
from viatrace.io.scratch import whole

Weights = dict[str, Tensor]


def choose_device() -> torch.device:
    """A GPU if there is one. An empty `CUDA_VISIBLE_DEVICES` hides it."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute on the calling thread alone: a sum split over threads depends on their number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """The same seed then gives the same result on one device. The caller's state is put back."""
    strict = torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    on_gpu = torch.cuda.is_available()
    with one_thread(), torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []):
        torch.manual_seed(seed)
        if on_gpu:  # one CPU thread is repeatable as it is
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if on_gpu:
                torch.use_deterministic_algorithms(strict, warn_only=lenient)


def weights_of(module: nn.Module) -> Weights:
    """A copy on the CPU, which later training does not change."""
    return {
        name: value.detach().to("cpu", copy=True) for name, value in module.state_dict().items()
    }


def pack_weights(weights: Weights, notes: Mapping[str, Any] | None = None) -> bytes:
    """The content of a safetensors file. `notes` are JSON values."""
    plain = {name: value.detach().cpu().contiguous() for name, value in weights.items()}
    return save(plain, {"notes": json.dumps(notes)} if notes else None)


def load_weights(content: bytes, module: nn.Module, name: str) -> None:
    """Fill a module from a file's content. One that is damaged, or another model's, is refused."""
    try:
        weights = load(content)
        module.load_state_dict(weights)
    except (SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{name} does not hold this model ({cause}). Train it again.") from error
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError(f"{name} holds weights that are not numbers. Train it again.")


def save_checkpoint(
    path: Path, parts: Mapping[str, nn.Module | Optimizer], progress: Mapping[str, Any]
) -> None:
    """Save modules and optimisers by name, with the JSON values that say how far training is.

    Random state is not saved: seed each epoch from its number, and a resumed run is exact.
    """
    weights: Weights = {}
    for part, holder in parts.items():
        if isinstance(holder, nn.Module):
            weights |= {f"{part}/{name}": value for name, value in weights_of(holder).items()}
            continue
        for number, moments in holder.state_dict()["state"].items():
            weights |= {f"{part}/{number}/{name}": value for name, value in moments.items()}
    with whole(path) as draft:
        draft.write_bytes(pack_weights(weights, progress))


def load_checkpoint(
    path: Path, parts: Mapping[str, nn.Module | Optimizer]
) -> dict[str, Any] | None:
    """Restore the parts and return the progress, or None if there is no readable checkpoint.

    An optimiser gets back its moments; the caller sets its learning rate.
    """
    try:
        weights = load_file(path)
        with safe_open(path, "pt") as file:
            progress = json.loads((file.metadata() or {})["notes"])
    except (OSError, SafetensorError, KeyError, ValueError):
        return None
    for part, holder in parts.items():
        own = {
            k.removeprefix(f"{part}/"): v for k, v in weights.items() if k.startswith(f"{part}/")
        }
        if isinstance(holder, nn.Module):
            holder.load_state_dict(own)
            continue
        state: dict[int, Weights] = {}
        for key, value in own.items():
            number, name = key.split("/")
            state.setdefault(int(number), {})[name] = value
        holder.load_state_dict(holder.state_dict() | {"state": state})
    return progress
