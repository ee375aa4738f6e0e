"""One ridge regression per row, by conjugate gradients. Every alternating model and fold-in use it."""

import numpy as np

from mfcore.kernels.simd import Lanes, dot, filled, inlined, kernel, load, prefetch, store

Array = np.ndarray

# Rows of `prior`, each as wide as the factors.
CONSTANT, PER_RATING, TYPICAL_SQUARE, ROOT_CONSTANT = 0, 1, 2, 3
# Ratings handled at once: their factors stay in the first-level cache between the two loops over them.
TILE = 48
LOOK_AHEAD = 12


@inlined
def _project(lanes, design, indices, first, count, vector, out):  # type: ignore[no-untyped-def]
    last = len(indices) - 1
    for t in range(count):
        prefetch(design, indices[np.uint64(min(first + t + LOOK_AHEAD, last))], lanes)
        out[np.uint64(t)] = dot(vector, load(design, indices[np.uint64(first + t)], lanes))


@inlined
def _accumulate(lanes, design, indices, first, count, amounts, total):  # type: ignore[no-untyped-def]
    for t in range(count):
        total = total + amounts[np.uint64(t)] * load(design, indices[np.uint64(first + t)], lanes)
    return total


@kernel
def solve_rows(
    lanes: Lanes, start: int, stop: int, indptr: Array, indices: Array, targets: Array, confidence: Array,
    design: Array, other_bias: Array, other_weight: Array,
    factors: Array, bias: Array, weight: Array, squared_error: Array,
    factor_mean: Array, prior: Array, bias_constant: np.float32, bias_per_rating: np.float32,
    noise: Array, steps: int, tolerance: np.float32,
) -> None:  # fmt: skip
    """Move factors[r] = x and bias[r] = b, for rows start..stop with n entries j each, towards the minimum of

        sum_j w_j (targets_j - other_bias_j - b - x . design_j)^2
        + sum_k (prior[CONSTANT, k] + n prior[PER_RATING, k]) (x_k - factor_mean[r, k])^2
        + (bias_constant + n bias_per_rating) b^2,     w_j = weight[r] other_weight_j confidence_j

    design: (columns, width). factors: (rows, width). prior[TYPICAL_SQUARE], the mean of design^2, preconditions.
    confidence (entries,), factor_mean and noise may be empty, for 1, 0 and none. A negative bias_constant holds b.
    With noise, a pool of standard normals whose length is a power of two plus the width, the targets and the mean are
    perturbed so that the minimum is a draw from the posterior (with b held).
    A row stops after `steps`, or once its squared residual has fallen to `tolerance` of where it began.
    squared_error[r] gets the row's sum of other_weight_j error_j^2 before the move.
    """
    zero, tiny = np.float32(0), np.float32(1e-20)
    longest = 0
    for r in range(start, stop):
        longest = max(longest, indptr[r + 1] - indptr[r])
    weights, tile = np.empty(longest, np.float32), np.empty(TILE, np.float32)
    width = design.shape[1]
    pool_mask = len(noise) - width - 1

    for r in range(start, stop):
        first, n = indptr[r], indptr[r + 1] - indptr[r]
        x, b = load(factors, r, lanes), bias[r]
        penalty = load(prior, CONSTANT, lanes) + n * load(prior, PER_RATING, lanes)
        bias_penalty = bias_constant + np.float32(n) * bias_per_rating
        drawn = (r * 2654435761) & pool_mask

        # The residual, g and gb, is minus half the gradient.
        g = penalty * ((load(factor_mean, r, lanes) if len(factor_mean) else filled(0, lanes)) - x)
        gb = -bias_penalty * b
        if len(noise):
            g = g + load(prior, ROOT_CONSTANT, lanes) * load(noise[drawn:], 0, lanes)
        total_weight, error_sum = zero, zero
        for at in range(0, n, TILE):
            count = min(TILE, n - at)
            _project(lanes, design, indices, first + at, count, x, tile)
            for t in range(count):
                entry = np.uint64(first + at + t)
                j = indices[entry]
                error = targets[entry] - other_bias[j] - b - tile[t]
                error_sum += other_weight[j] * error * error
                w = weight[r] * other_weight[j] * (confidence[entry] if len(confidence) else np.float32(1))
                pull = w * error
                if len(noise):
                    pull += np.sqrt(w) * noise[np.uint64((drawn + width + at + t) & pool_mask)]
                weights[np.uint64(at + t)], tile[t] = w, pull
                total_weight += w
                gb += pull
            g = _accumulate(lanes, design, indices, first + at, count, tile, g)
        squared_error[r] = error_sum

        scale = 1 / (penalty + total_weight * load(prior, TYPICAL_SQUARE, lanes) + tiny)
        bias_scale = zero if bias_constant < 0 else np.float32(1) / (bias_penalty + total_weight + tiny)
        d, db = scale * g, bias_scale * gb
        size = dot(g, d) + gb * db
        negligible = tolerance * size + tiny
        for step in range(steps):
            if size <= negligible:
                break
            more = step + 1 < steps  # The last step needs only the curvature along d, which is half the work.
            h, hb = penalty * d, bias_penalty * db
            curvature = dot(h, d) + hb * db
            for at in range(0, n, TILE):
                count = min(TILE, n - at)
                _project(lanes, design, indices, first + at, count, d, tile)
                for t in range(count):
                    change = tile[t] + db
                    tile[t] = weights[np.uint64(at + t)] * change
                    curvature += tile[t] * change
                    hb += tile[t]
                if more:
                    h = _accumulate(lanes, design, indices, first + at, count, tile, h)
            length = size / (curvature + tiny)
            x, b = x + length * d, b + length * db
            g, gb = g - length * h, gb - length * hb
            previous, size = size, dot(g, scale * g) + bias_scale * gb * gb
            d, db = scale * g + (size / previous) * d, bias_scale * gb + (size / previous) * db
        store(factors, r, x)
        bias[r] = b
