"""Stochastic gradient descent for SVD++, with or without drift over time."""

import numpy as np

from mfcore.kernels.sgd import BIAS, BIAS_PENALTY, FACTOR_PENALTY, LARGEST_ERROR
from mfcore.kernels.simd import Lanes, dot, filled, kernel, load, store

Array = np.ndarray

BIAS_DRIFT = 3  # A further column of a side's `scalars`.
# Drift learns at this share of the step, and bears this multiple of the penalty.
DRIFT_RATE, DRIFT_PENALTY = np.float32(0.3), np.float32(2)
# Echoes bear this multiple of the penalty: with less, they learn the users by heart.
ECHO_PENALTY = np.float32(4)


@kernel
def descend(
    lanes: Lanes, users: Array, indptr: Array, indices: Array, targets: Array, user_times: Array, item_times: Array,
    user_factors: Array, user_drift: Array, user_scalars: Array,
    item_factors: Array, item_echoes: Array, item_scalars: Array,
    step: np.float32, bias_step: np.float32,
) -> float:  # fmt: skip
    """One step for each rating of these users, in turn. Returns the summed squared error.

    A user's echoes are summed once before their ratings and moved once after, so a user costs n steps, not n squared.
    Times: (ratings,), or empty for no drift. Factors, drift, echoes: (rows, width). Scalars: (rows, 4).
    """
    zero, one = np.float32(0), np.float32(1)
    drifts = len(user_times) > 0
    total = 0.0
    for u in users:
        first, stop = indptr[u], indptr[u + 1]
        share = np.float32(1 / np.sqrt(stop - first))
        echo = filled(0, lanes)
        for entry in range(first, stop):
            echo = echo + load(item_echoes, indices[np.uint64(entry)], lanes)
        echo = share * echo
        p, pull = load(user_factors, u, lanes), filled(0, lanes)
        drift = load(user_drift, u, lanes) if drifts else filled(0, lanes)
        keep = max(one - step * user_scalars[u, FACTOR_PENALTY], zero)
        keep_drift = max(one - DRIFT_RATE * DRIFT_PENALTY * step * user_scalars[u, FACTOR_PENALTY], zero)
        for entry in range(first, stop):
            i = indices[np.uint64(entry)]
            s, t = (user_times[entry], item_times[entry]) if drifts else (zero, zero)
            x, q = p + echo + s * drift, load(item_factors, i, lanes)
            bias = user_scalars[u, BIAS] + item_scalars[i, BIAS]
            bias += s * user_scalars[u, BIAS_DRIFT] + t * item_scalars[i, BIAS_DRIFT]
            error = targets[np.uint64(entry)] - bias - dot(x, q)
            total += error * error
            error = min(max(error, -LARGEST_ERROR), LARGEST_ERROR)
            store(item_factors, i, max(one - step * item_scalars[i, FACTOR_PENALTY], zero) * q + (step * error) * x)
            p, pull = keep * p + (step * error) * q, pull + (step * error) * q
            user_scalars[u, BIAS] += bias_step * (error - user_scalars[u, BIAS_PENALTY] * user_scalars[u, BIAS])
            item_scalars[i, BIAS] += bias_step * (error - item_scalars[i, BIAS_PENALTY] * item_scalars[i, BIAS])
            if drifts:
                drift = keep_drift * drift + (DRIFT_RATE * step * error * s) * q
                of_user = DRIFT_PENALTY * user_scalars[u, FACTOR_PENALTY] * user_scalars[u, BIAS_DRIFT]
                of_item = DRIFT_PENALTY * item_scalars[i, FACTOR_PENALTY] * item_scalars[i, BIAS_DRIFT]
                user_scalars[u, BIAS_DRIFT] += DRIFT_RATE * bias_step * (error * s - of_user)
                item_scalars[i, BIAS_DRIFT] += DRIFT_RATE * bias_step * (error * t - of_item)
        store(user_factors, u, p)
        if drifts:
            store(user_drift, u, drift)
        pull = share * pull
        for entry in range(first, stop):
            i = indices[np.uint64(entry)]
            keep_echo = max(one - ECHO_PENALTY * step * item_scalars[i, FACTOR_PENALTY], zero)
            store(item_echoes, i, keep_echo * load(item_echoes, i, lanes) + pull)
    return total
