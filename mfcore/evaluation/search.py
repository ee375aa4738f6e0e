"""A short search along one multiplier."""

from collections.abc import Callable
from typing import TypeVar

Outcome = TypeVar("Outcome")

# Powers of the ratio to try, going one way: the steps grow, so that a far optimum is still reached.
POWERS = (1, 2, 4, 7)


def climb(attempt: Callable[[float], Outcome], cost: Callable[[Outcome], float], ratio: float) -> Outcome:
    """Start at 1, and go up or else down by powers of the ratio while the cost falls. At most five attempts."""
    best = start = attempt(1.0)
    for direction, powers in ((1, POWERS), (-1, POWERS[:-1])):
        for power in powers:
            if cost(outcome := attempt(ratio ** (direction * power))) >= cost(best):
                break
            best = outcome
        if best is not start:
            break
    return best
