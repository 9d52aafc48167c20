"""STGM-Net: a PD-TCN reads the trace, GraphSAGE the roads, and a gated GRU matches the two."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

from viatrace.road.matching.neural.batches import WindowBatch
from viatrace.road.matching.neural.chain import marginals, softmax_by_fix, sum_by_fix
from viatrace.road.matching.neural.design import Design
from viatrace.road.matching.neural.evidence import (
    ENTRY_FEATURES,
    FIX_FEATURES,
    LINK_FEATURES,
    MOVE_FEATURES,
    PAPER_FIX_FEATURES,
)

KERNEL, DILATIONS = 3, (1, 2, 4)
MOVE_CHANNELS = 16
# A cosine is at most 1, so it is scaled, at first by this, before the softmax.
SHARPNESS = 4.0


class TraceEncoder(nn.Module):
    """PD-TCN: ever more dilated convolutions, whose short, medium and long views are fused."""

    def __init__(self, features: int, channels: int, width: int) -> None:
        super().__init__()
        self.lift = nn.Linear(features, channels)
        self.layers = nn.ModuleList(
            nn.Conv1d(channels, channels, KERNEL, dilation=d, padding="same") for d in DILATIONS
        )
        self.fuse = nn.Linear(len(DILATIONS) * channels, width)

    def forward(self, fixes: Tensor, present: Tensor) -> Tensor:
        """(windows, steps, features) to (windows, steps, width)."""
        hidden, views = self.lift(fixes).mT, []
        for layer in self.layers:
            hidden = hidden + relu(layer(hidden * present[:, None]))
            views.append(hidden)
        return self.fuse(torch.cat(views, 1).mT)


class LinkEncoder(nn.Module):
    """GraphSAGE: two layers, each joining a link's vector to the mean of its neighbours'."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(2 * LINK_FEATURES, channels)
        self.second = nn.Linear(2 * channels, width)

    def forward(self, features: Tensor) -> Tensor:
        """(links, 1 + neighbours, 2 × features) to (links, width)."""
        hidden = relu(self.first(features))
        return self.second(torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1))


class OffsetScorer(nn.Module):
    """Scores an entry from its offsets, in the light of the decoder's state."""

    def __init__(self, channels: int, width: int, outputs: int) -> None:
        super().__init__()
        self.lift = nn.Linear(ENTRY_FEATURES, channels)
        self.context = nn.Linear(width, channels)
        self.mix = nn.Linear(channels, channels)
        self.out = nn.Linear(channels, outputs)

    def read(self, batch: WindowBatch) -> Tensor:
        return relu(self.lift(batch.entry_features))

    def forward(self, offsets: Tensor, state: Tensor, batch: WindowBatch) -> Tensor:
        context = self.context(state).index_select(0, batch.entry_cell)
        return self.out(relu(self.mix(offsets) + context))


class Stgm(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        channels, width, self.phases = design.channels, design.width, design.phases
        self.features = FIX_FEATURES if design.offsets else PAPER_FIX_FEATURES
        self.trace = TraceEncoder(self.features, channels, width)
        self.links = LinkEncoder(channels, width)
        self.gate = nn.Linear(2 * width, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.sharpness = nn.Parameter(torch.full((2,), SHARPNESS).log())
        self.offsets = None
        if design.offsets:
            self.sizes = [max(self.phases, 1), *[MOVE_CHANNELS] * 2]
            self.offsets = OffsetScorer(channels, width, sum(self.sizes))
            self.glance = nn.Linear(channels, 1)
            self.seen = nn.Linear(channels, width)
        if self.phases:
            self.move_in = nn.Linear(MOVE_FEATURES, MOVE_CHANNELS)
            self.move_out = nn.Linear(MOVE_CHANNELS, self.phases**2)

    def forward(self, batch: WindowBatch) -> Tensor:
        """The probability of each entry."""
        trace = self.trace(batch.fix_features[..., : self.features], batch.present).flatten(0, 1)
        keys = normalize(self.links(batch.link_features)).index_select(0, batch.entry_link)
        attention = self._cosine(trace, keys, batch, 0)
        if self.offsets is None:
            roads = sum_by_fix(softmax_by_fix(attention, batch) * keys, batch)
            scores = self._cosine(self._decode(trace, roads, batch), keys, batch, 1)
            return softmax_by_fix(scores, batch)[:, 0]

        offsets = self.offsets.read(batch)
        weight = softmax_by_fix(attention + self.glance(offsets), batch)
        roads = sum_by_fix(weight * keys, batch) + self.seen(sum_by_fix(weight * offsets, batch))
        state = self._decode(trace, roads, batch)
        scores, leaving, entering = self.offsets(offsets, state, batch).split(self.sizes, 1)
        scores = scores + self._cosine(state, keys, batch, 1) - batch.entry_cost[:, None]
        if not self.phases:
            return softmax_by_fix(scores, batch)[:, 0]
        moves = self.move_in(batch.move_features)
        moves = moves + leaving.contiguous().index_select(0, batch.move_source)
        moves = moves + entering.contiguous().index_select(0, batch.move_target)
        moves = self.move_out(relu(moves)) - batch.move_cost[:, None]
        return marginals(scores, moves.view(-1, self.phases, self.phases), batch)

    def _cosine(self, queries: Tensor, keys: Tensor, batch: WindowBatch, stage: int) -> Tensor:
        """(entries, 1) attention of each fix to its own candidates alone."""
        queries = (self.sharpness[stage].exp() * normalize(queries)).index_select(
            0, batch.entry_cell
        )
        return (queries * keys).sum(1, keepdim=True)

    def _decode(self, trace: Tensor, roads: Tensor, batch: WindowBatch) -> Tensor:
        """The GRU reads a gated blend of the trace and of the roads that it attends to."""
        gate = torch.sigmoid(self.gate(torch.cat([trace, roads], 1)))
        blend = torch.lerp(roads, trace, gate)
        return blend + self.gru(blend.view(*batch.present.shape, -1))[0].flatten(0, 1)
