"""The learned order of candidates: a small network over the scorers' signals, trained with a listwise softmax loss."""

from dataclasses import dataclass, replace

import numpy as np

from mfcore.kernels.shortlist import EMPTY
from mfcore.ranking.blend import ACCEPTANCE, LIKING
from mfcore.ranking.candidates import FUSED, Candidates
from mfcore.threads import map_slices, parallel_map

HIDDEN_UNITS = 32
# Several networks are averaged. With few users each is more a matter of chance, and quicker, so there are more.
FEWEST_MEMBERS, MOST_MEMBERS = 2, 8
USERS_PER_BATCH, EPOCHS, FEWEST_STEPS, MOST_STEPS = 64, 15, 200, 1000
LEARNING_RATE = 0.01
# The L2 penalty on the weights, against the loss summed over users. So it counts for more where they are few.
PENALTY = 20.0
# A signal is left as it is up to about this many times its mean size, and grows as a logarithm beyond.
LINEAR_RANGE = 3.0
# The odds are multiplied by this power of the chance of liking. A lower one finds more liked items, and more disliked.
CAUTION = 0.9


@dataclass(frozen=True, eq=False)
class Examples:
    """What a ranker learns from."""

    names: tuple[str, ...]
    items: np.ndarray  # (users, candidates), with EMPTY where a user has fewer than the others.
    signals: np.ndarray  # (users, signals, candidates)
    gains: np.ndarray  # (users, candidates): how much each candidate was wanted. A user's sum to at most 1.

    @property
    def is_telling(self) -> np.ndarray:
        """Which users wanted one of their candidates. The others teach nothing about order."""
        return self.gains.sum(axis=1) > 0


@dataclass(frozen=True, eq=False)
class Ranker:
    """score = output . relu(hidden @ x) + linear . x, where x is 1 and the signals, squashed and standardised."""

    names: tuple[str, ...]
    units: np.ndarray  # A signal's typical size, beyond which it is squashed.
    means: np.ndarray
    spreads: np.ndarray
    hidden: np.ndarray
    output: np.ndarray
    linear: np.ndarray

    def needs(self, scorer: str) -> bool:
        return True

    def scores(self, candidates: Candidates) -> np.ndarray:
        """Logits, with the odds discounted by the chance of liking.

        The loss rewards liked picks but is blind to disliked ones, and a shunned item is too rare to be learnt from.
        """
        discount = candidates.signals.get(ACCEPTANCE, 1) * candidates.signals.get(LIKING, 1) ** CAUTION
        return self.apply(candidates.stacked(self.names)) + np.log(np.maximum(discount, 1e-9))

    def apply(self, signals: np.ndarray) -> np.ndarray:
        """From (users, signals, candidates). Each user has products of their own, so a batch changes no bit."""
        inputs = _inputs(signals, self.units, self.means, self.spreads)
        return self.output @ np.maximum(self.hidden @ inputs, 0) + self.linear @ inputs

    def drivers(self, signals: np.ndarray) -> dict[str, float]:
        """Each scorer's share in the order of these candidates: how far scores move within a list when it is muted."""
        scores, effects = self.apply(signals), {}
        scorer_of = np.array([name.partition(":")[0] for name in self.names])
        for scorer in dict.fromkeys(scorer_of[np.array(self.names) != FUSED].tolist()):
            muted = replace(self, spreads=np.where(scorer_of == scorer, np.inf, self.spreads))
            effects[scorer] = float((scores - muted.apply(signals)).std(axis=1).mean())
        return {
            scorer: effects[scorer] / (sum(effects.values()) or 1)
            for scorer in sorted(effects, key=lambda name: -effects[name])
        }


def _inputs(signals: np.ndarray, units: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    inputs = np.empty((len(signals), len(units) + 1, signals.shape[2]), np.float32)
    inputs[:, 0] = 1
    body = np.divide(signals, units[:, None], out=inputs[:, 1:])
    np.arcsinh(body, out=body)
    body -= means[:, None]
    body /= spreads[:, None]
    return inputs


def fit_ranker(examples: Examples, users: np.ndarray, seed: int, most_members: int = MOST_MEMBERS) -> Ranker:
    """Learn from these rows of the examples. Several networks start from different weights, and are averaged."""
    chosen = users[:: len(users) // 1000 + 1]
    sample = examples.signals[chosen].transpose(1, 0, 2)[:, examples.items[chosen] != EMPTY]
    units = LINEAR_RANGE * np.abs(sample).mean(axis=1) + np.float32(1e-12)
    squashed = np.arcsinh(sample / units[:, None])
    # A signal that never varied here must have no say later, when it may.
    means, spreads = squashed.mean(axis=1), np.where(np.ptp(squashed, axis=1) > 1e-4, squashed.std(axis=1), np.inf)
    inputs = np.empty((len(users), len(units) + 1, examples.items.shape[1]), np.float32)

    def prepare(rows: slice) -> None:
        inputs[rows] = _inputs(examples.signals[users[rows]], units, means, spreads)

    map_slices(prepare, len(users), USERS_PER_BATCH)
    padding, gains = np.where(examples.items[users] != EMPTY, 0, -1e4).astype(np.float32), examples.gains[users]

    steps = int(np.clip(EPOCHS * len(inputs) // USERS_PER_BATCH, FEWEST_STEPS, MOST_STEPS))
    members = min(FEWEST_MEMBERS * (MOST_STEPS // steps), most_members)

    def member(number: int) -> list[np.ndarray]:
        return _train(inputs, padding, gains, steps, np.random.default_rng([seed, number]))

    hidden, output, linear = zip(*parallel_map(member, range(members)), strict=True)
    weights = np.vstack(hidden), np.concatenate(output) / members, np.mean(linear, axis=0)
    return Ranker(examples.names, units, means, spreads, *weights)


def _train(
    inputs: np.ndarray, padding: np.ndarray, gains: np.ndarray, steps: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Adam, with a step that falls evenly to 0."""
    users, width, _ = inputs.shape
    hidden = random.standard_normal((HIDDEN_UNITS, width), np.float32) / np.float32(np.sqrt(width))
    weights = [hidden, 0.1 * random.standard_normal(HIDDEN_UNITS, np.float32), np.zeros(width, np.float32)]
    averages, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
    gains = gains / (USERS_PER_BATCH * gains.sum(axis=1).mean())
    for step in range(1, steps + 1):
        batch = random.integers(users, size=USERS_PER_BATCH)
        gradients = loss_gradients(weights, inputs[batch], padding[batch], gains[batch])
        rate = LEARNING_RATE * (1 - step / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for weight, gradient, average, square in zip(weights, gradients, averages, squares, strict=True):
            gradient += PENALTY / users * weight
            average += 0.1 * (gradient - average)
            square += 0.01 * (gradient**2 - square)
            weight -= rate * average / (np.sqrt(square) + 1e-8)
    return weights


def loss_gradients(
    weights: list[np.ndarray], inputs: np.ndarray, padding: np.ndarray, gains: np.ndarray
) -> list[np.ndarray]:
    """The gradients of -sum(gains x log softmax(scores + padding)) with respect to the three weights."""
    hidden, output, linear = weights
    active = np.maximum(hidden @ inputs, 0)
    scores = output @ active + linear @ inputs + padding
    chances = np.exp((scores - scores.max(axis=1, keepdims=True)).clip(-40))
    errors = chances * (gains.sum(axis=1) / chances.sum(axis=1))[:, None] - gains
    of_output, of_linear = ((layer @ errors[:, :, None]).sum(axis=0)[:, 0] for layer in (active, inputs))
    of_hidden = output[:, None] * (((active > 0) * errors[:, None]) @ inputs.transpose(0, 2, 1)).sum(axis=0)
    return [of_hidden, of_output, of_linear]
