"""From scores to each fix's link probabilities: alone, or summed over all connected sequences."""

import torch
from torch import Tensor

from viatrace.road.matching.neural.batches import WindowBatch

# The weight of a step that no road allows, so that a gap in the map loses no fix.
OFF_ROAD = 1e-7
# Scores are held within this, which keeps their exponentials inside single precision.
MOST_SCORE = 20.0


def softmax_by_fix(scores: Tensor, batch: WindowBatch) -> Tensor:
    """(entries, phases) scores as probabilities that add up to 1 over each fix."""
    cells = batch.present.numel()
    best = scores.detach().amax(1)
    top = best.new_zeros(cells).scatter_reduce(
        0, batch.entry_cell, best, "amax", include_self=False
    )
    weight = (scores - top[batch.entry_cell, None]).clamp(min=-MOST_SCORE).exp()
    total = sum_by_fix(weight.sum(1, keepdim=True), batch)
    return weight / total.index_select(0, batch.entry_cell)


def sum_by_fix(values: Tensor, batch: WindowBatch) -> Tensor:
    """(entries, n) to (cells, n)."""
    total = values.new_zeros(batch.present.numel(), values.shape[1])
    return total.index_add(0, batch.entry_cell, values)


def marginals(entry_scores: Tensor, move_scores: Tensor, batch: WindowBatch) -> Tensor:
    """Each entry's probability under the chain, by the forward-backward algorithm.

    `entry_scores` is (entries, phases), and `move_scores` (moves, phases from, phases to).
    """
    (windows, steps), phases = batch.present.shape, entry_scores.shape[1]
    states = phases * (int(batch.entry_rank.max()) + 1)
    state = batch.entry_rank[:, None] * phases + torch.arange(phases, device=entry_scores.device)
    row = batch.entry_cell % steps * windows + batch.entry_cell // steps  # step-major
    at = row[:, None] * states + state

    seen = softmax_by_fix(entry_scores, batch)
    # The floor lets a message pass through the padding, and through a fix with no entries.
    emission = seen.new_full((steps * windows * states,), 1e-12)
    emission = emission.index_put((at.ravel(),), seen.ravel()).view(steps, windows, 1, states)
    source, target = state[batch.move_source, :, None], state[batch.move_target, None, :]
    slot = (row[batch.move_target, None, None] * states + source) * states + target
    weight = move_scores.clamp(-MOST_SCORE, MOST_SCORE).exp()
    transition = weight.new_zeros(steps * windows * states**2)
    transition = transition.index_put_((slot.ravel(),), weight.ravel())
    transitions = transition.view(steps, windows, states, states).unbind()[1:]

    emissions = emission.unbind()
    forwards = _messages(emissions, list(transitions))
    backwards = _messages(emissions[::-1], [step.mT for step in reversed(transitions)])
    around = (torch.stack(forwards) * torch.stack(backwards[::-1])).ravel()
    return softmax_by_fix(entry_scores + around[at].clamp(min=1e-35).log(), batch).sum(1)


def _messages(emissions: tuple[Tensor, ...], transitions: list[Tensor]) -> list[Tensor]:
    """For each step, the weight of its states given the steps before it."""
    messages = [torch.ones_like(emissions[0])]
    for emission, transition in zip(emissions, transitions, strict=False):
        belief = messages[-1] * emission
        # The scale cancels in the end, but for the floor, so it needs no gradient.
        belief = belief / belief.detach().sum(2, keepdim=True)
        messages.append(torch.bmm(belief, transition) + OFF_ROAD)
    return messages
