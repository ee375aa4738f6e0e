"""One ridge regression per row, by conjugate gradients. Every alternating model and fold-in use it."""

import numpy as np

from mfcore.kernels.simd import LANE, ONE_LANE, Lanes, batch_dots, dot, filled, inlined, kernel, load, prefetch, store

Array = np.ndarray

# These name the rows of `terms`, each of which is as wide as the factors.
CONSTANT, PER_RATING, TYPICAL_SQUARE, ROOT_CONSTANT = 0, 1, 2, 3
# A row's entries are handled in batches of LANE. The factors for a batch are prefetched this many batches early.
LOOK_AHEAD = 2


@inlined
def _project(lanes, design, columns, batch, vector):  # type: ignore[no-untyped-def]
    """The products of the vector with the batch's rows of the design."""
    for t in range(LANE):
        prefetch(design, columns[np.uint64((batch + LOOK_AHEAD) * LANE + t)], lanes)
    return batch_dots(design, columns, batch * LANE, vector)


@inlined
def _combine(lanes, design, columns, batch, amounts):  # type: ignore[no-untyped-def]
    """The sum of the batch's rows of the design, each times its amount."""
    total = filled(0, lanes)
    for t in range(LANE):
        total = total + amounts[t] * load(design, columns[np.uint64(batch * LANE + t)], lanes)
    return total


@kernel
def solve_rows(
    lanes: Lanes, start: int, stop: int, entries: tuple[Array, Array, Array, np.float32],
    other: tuple[Array, Array, Array], own: tuple[Array, Array, Array],
    prior: tuple[Array, Array, np.float32, np.float32], noise: Array,
    effort: tuple[int, np.float32, np.float32], squared_error: Array,
) -> None:  # fmt: skip
    """Move factors[r] = x and bias[r] = b, for rows start..stop with n entries j each, towards the minimum of

        sum_j w_j (targets_j - other_bias_j - b - x . design_j)^2
        + sum_k (terms[CONSTANT, k] + n terms[PER_RATING, k]) (x_k - factor_mean[r, k])^2
        + (bias_constant + n bias_per_rating) b^2,     w_j = weight[r] other_weight_j

    design: (columns, width). factors: (rows, width). terms[TYPICAL_SQUARE], the mean of design^2, preconditions.
    factor_mean and noise may be empty, for 0 and none. A negative bias_constant holds b.
    With a confidence other than 0, the targets are the signals of implicit ALS.
    With noise, a pool of standard normals whose length is a power of two plus the width, the targets and the mean are
    perturbed so that the minimum is a draw from the posterior (with b held).
    A row stops after `steps`, or once its squared residual has fallen to `tolerance` of where it began. Its whole
    move is then multiplied by `relaxation`.
    squared_error[r] gets the row's sum of w_j error_j^2 / weight[r] before the move.
    """
    indptr, indices, targets, confidence = entries
    design, other_bias, other_weight = other
    factors, bias, weight = own
    factor_mean, terms, bias_constant, bias_per_rating = prior
    steps, tolerance, relaxation = effort
    zero, one, tiny, ones = np.float32(0), np.float32(1), np.float32(1e-20), filled(1, ONE_LANE)
    width = design.shape[1]
    pool_mask = len(noise) - width - 1

    # These hold one row's entries. Its last batch is padded with entries of weight 0.
    longest = 0
    for r in range(start, stop):
        longest = max(longest, indptr[r + 1] - indptr[r])
    room = longest + (1 + LOOK_AHEAD) * LANE
    columns, goals, weights = np.zeros(room, np.uint32), np.zeros(room, np.float32), np.zeros(room, np.float32)
    root_weights, amounts = np.zeros(room if len(noise) else 0, np.float32), np.empty(LANE, np.float32)

    for r in range(start, stop):
        first, n, row_weight = indptr[r], indptr[r + 1] - indptr[r], weight[r]
        batches = (n + LANE - 1) // LANE
        for t in range(n):
            entry, at = np.uint64(first + t), np.uint64(t)
            j = columns[at] = indices[entry]
            target, extra = targets[entry], one
            if confidence:
                # (1 + c) (1 - s)^2 is s^2, which the Gram matrix has, plus c (1 + 1 / c - s)^2 and a constant.
                extra = confidence * target
                target = one + one / extra
            goals[at] = target - other_bias[j]
            weights[at] = row_weight * other_weight[j] * extra
        for t in range(LANE):
            weights[np.uint64(n + t)] = goals[np.uint64(n + t)] = 0

        x, b = load(factors, r, lanes), bias[r]
        penalty = load(terms, CONSTANT, lanes) + n * load(terms, PER_RATING, lanes)
        bias_penalty = bias_constant + np.float32(n) * bias_per_rating
        drawn = (r * 2654435761) & pool_mask  # A hash of the row gives its offset in the pool of noise.

        # The residual, g and gb, is minus half the gradient.
        g = penalty * ((load(factor_mean, r, lanes) if len(factor_mean) else filled(0, lanes)) - x)
        if len(noise):
            g = g + load(terms, ROOT_CONSTANT, lanes) * load(noise[drawn:], 0, lanes)
            for t in range(batches * LANE):
                root_weights[np.uint64(t)] = np.sqrt(weights[np.uint64(t)])
        weight_sums = error_sums = pull_sums = filled(0, ONE_LANE)
        for batch in range(batches):
            w = load(weights, batch, ONE_LANE)
            errors = load(goals, batch, ONE_LANE) - b - _project(lanes, design, columns, batch, x)
            pulls = w * errors
            weight_sums, error_sums = weight_sums + w, error_sums + pulls * errors
            if len(noise):
                noise_batch = ((drawn + width + LANE + batch * LANE) & pool_mask) // LANE
                pulls = pulls + load(root_weights, batch, ONE_LANE) * load(noise, noise_batch, ONE_LANE)
            pull_sums = pull_sums + pulls
            store(amounts, 0, pulls)
            g = g + _combine(lanes, design, columns, batch, amounts)
        gb = dot(pull_sums, ones) - bias_penalty * b
        total_weight = dot(weight_sums, ones)
        squared_error[r] = dot(error_sums, ones) / row_weight

        # The direction is d and db. The curvature matrix times that is h and hb.
        scale = 1 / (penalty + total_weight * load(terms, TYPICAL_SQUARE, lanes) + tiny)
        bias_scale = zero if bias_constant < 0 else one / (bias_penalty + total_weight + tiny)
        d, db = scale * g, bias_scale * gb
        size = dot(g, d) + gb * db
        negligible = tolerance * size + tiny
        for step in range(steps):
            if size <= negligible:
                break
            is_last = step + 1 == steps  # The last step needs only the curvature along d, which is half the work.
            h, hb = penalty * d, bias_penalty * db
            curvature = dot(h, d) + hb * db
            pull_sums = curvatures = filled(0, ONE_LANE)
            for batch in range(batches):
                changes = _project(lanes, design, columns, batch, d) + db
                pulls = load(weights, batch, ONE_LANE) * changes
                pull_sums, curvatures = pull_sums + pulls, curvatures + pulls * changes
                if not is_last:
                    store(amounts, 0, pulls)
                    h = h + _combine(lanes, design, columns, batch, amounts)
            hb += dot(pull_sums, ones)
            length = size / (curvature + dot(curvatures, ones) + tiny)
            x, b = x + length * d, b + length * db
            g, gb = g - length * h, gb - length * hb
            previous, size = size, dot(g, scale * g) + bias_scale * gb * gb
            d, db = scale * g + (size / previous) * d, bias_scale * gb + (size / previous) * db
        store(factors, r, x + (relaxation - one) * (x - load(factors, r, lanes)))
        bias[r] = b + (relaxation - one) * (b - bias[r])
