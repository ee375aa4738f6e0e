"""A small sequence model. A user is a decayed sum of their items' input vectors, and output vectors score what is next.

Each quarter of the dimensions fades at its own rate, so the model sees the last item and the long run at once. It is
trained by Adagrad on a sampled softmax. The last dimension of a user is always 1, which makes that of an item its bias.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mfcore.data.histories import LONGEST_HISTORY, Histories
from mfcore.data.rows import Rows
from mfcore.kernels import sequence as kernels
from mfcore.kernels.simd import lanes_of
from mfcore.threads import parallel_map

WIDTH = 128
DECAYS = np.repeat(np.array([0.2, 0.6, 0.85, 0.97], np.float32), WIDTH // 4)[None]
EVENTS_PER_BATCH, BATCHES_PER_JOB = 384, 100
# A batch shares this many rivals, drawn by this power of their popularity.
NEGATIVES, NEGATIVE_POWER = 384, 0.6
LEARNING_RATE, LAST_RATE_SHARE, FIRST_SQUARES = 0.17, 0.1, 0.05
DROPOUT = 0.2


def timelines_of(users: Histories) -> Rows:
    """Each user's items, oldest first. The values count each entry's later moments."""
    picks, timeline = users.picks, users.timeline
    return Rows(picks.indptr, picks.indices[timeline.order], timeline.moments_back[timeline.order], picks.columns)


def encode(timelines: Rows, inputs: np.ndarray) -> np.ndarray:
    """Each user's vector after their whole timeline."""
    return _read(timelines, inputs[timelines.indices])[2]


def _read(timelines: Rows, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    before, scales = np.empty((2, timelines.size, WIDTH), np.float32)
    after = np.empty((len(timelines), WIDTH), np.float32)
    kernels.read_timelines(lanes_of(inputs), timelines.indptr, timelines.values, inputs, DECAYS, before, scales, after)
    before[:, -1] = after[:, -1] = 1
    return before, scales, after


@dataclass(frozen=True, eq=False)
class Weights:
    inputs: np.ndarray  # (items, WIDTH)
    outputs: np.ndarray
    squares: np.ndarray  # (2, items): Adagrad's sums for both.

    @classmethod
    def start(cls, items: int, random: np.random.Generator) -> "Weights":
        inputs = 0.05 * random.standard_normal((items, WIDTH), np.float32)
        return cls(inputs, np.zeros_like(inputs), np.full((2, items), FIRST_SQUARES, np.float32))


class Descent:
    """Trains weights in place, on one thread."""

    def __init__(self, weights: Weights, counts: np.ndarray, random: np.random.Generator) -> None:
        self.weights, self.random = weights, random
        chances = counts**NEGATIVE_POWER / np.sum(counts**NEGATIVE_POWER)
        self.expected_draws, self.cumulative = NEGATIVES * chances, chances.cumsum()
        self.slot_of = np.full(len(counts), -1, np.int32)
        # Dropout masks are read from one pool, which is far cheaper than drawing each.
        is_kept = random.random((8 * (EVENTS_PER_BATCH + LONGEST_HISTORY), WIDTH), np.float32) > DROPOUT
        self.masks = is_kept / np.float32(1 - DROPOUT)

    def run(self, timelines: Rows, epochs: float, first_rate: float = 1.0) -> None:
        """The step falls evenly from this share of the learning rate. Part of an epoch visits part of the users."""
        users = np.flatnonzero(timelines.counts > 1)
        turns = np.concatenate([self.random.permutation(users) for _ in range(int(np.ceil(epochs)))])
        turns = turns[: int(epochs * len(users))]
        batch_of_turn = timelines.counts[turns].cumsum() // EVENTS_PER_BATCH
        edges = np.flatnonzero(np.diff(batch_of_turn, prepend=-1, append=-1))
        rates = LEARNING_RATE * np.linspace(first_rate, LAST_RATE_SHARE, max(len(edges) - 1, 0))
        batches = list(zip(pairwise(edges), rates, strict=True))

        def job(first: int) -> None:
            for (start, stop), rate in batches[first : first + BATCHES_PER_JOB]:
                self._step(timelines.take(turns[start:stop]), rate)

        # Short jobs, one after another, share the cores with other tasks and stop soon after a cancel.
        for first in range(0, len(batches), BATCHES_PER_JOB):
            parallel_map(job, [first])

    def _step(self, batch: Rows, rate: float) -> None:
        weights, items, lanes = self.weights, batch.indices, lanes_of(DECAYS)
        input_mask, state_mask = self._mask(batch.size), self._mask(batch.size)
        states, scales, _ = _read(batch, weights.inputs[items] * input_mask)
        states *= state_mask
        states[:, -1] = 1

        negatives, bias_correction = self._negatives()
        rivals, targets = weights.outputs[negatives], weights.outputs[items]
        rivals[:, -1] -= bias_correction
        errors = states @ rivals.T
        errors -= np.einsum("ij,ij->i", states, targets)[:, None]
        np.exp(errors.clip(-30, 30, out=errors), out=errors)
        pulls = (scales[:, 0] > 0).astype(np.float32)  # Nothing comes before a user's first moment to predict it from.
        kernels.softmax_errors(batch.indptr, items, negatives, self.slot_of, errors, pulls)

        gradients = (errors @ rivals + pulls[:, None] * targets) * state_mask
        gradients[:, -1] = 0
        kernels.backpropagate_timelines(lanes, batch.indptr, batch.values, DECAYS, scales, gradients)
        kernels.adagrad_rows(lanes, items, gradients * input_mask, rate, weights.inputs, weights.squares[0])
        kernels.adagrad_rows(lanes, negatives, errors.T @ states, rate, weights.outputs, weights.squares[1])
        kernels.adagrad_rows(lanes, items, pulls[:, None] * states, rate, weights.outputs, weights.squares[1])

    def _mask(self, rows: int) -> np.ndarray:
        first = self.random.integers(len(self.masks) - rows)
        return self.masks[first : first + rows]

    def _negatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Distinct items, and the logarithm of how much more often each was drawn than a full softmax would meet it."""
        points = (np.arange(NEGATIVES) + self.random.random(NEGATIVES)) / NEGATIVES * self.cumulative[-1]
        negatives, draws = np.unique(np.searchsorted(self.cumulative, points), return_counts=True)
        return negatives.astype(np.uint32), np.log(self.expected_draws[negatives] / draws)
