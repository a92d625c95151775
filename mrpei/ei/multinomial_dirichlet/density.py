"""The log density of the hybrid multinomial-Dirichlet model, and its gradient, for NUTS.

A Dirichlet row is a row of Gamma variables divided by its sum: ``β_irc = G_irc / Σ_c G_irc``
with ``G_irc ~ Gamma(α_rc, 1)``. In this centred form, the units' ``G`` constrain each ``α`` far
more tightly than the returns do, and the chain mixes slowly. So the sampler moves ``z``, with

    log G = intercept + slope · z − quadratic · q²,   q = (√(u² + width²) − u) / 2,   u = z − 1,

whose four coefficients depend on ``α`` in such a way that ``z`` is close to standard normal
whatever ``α`` is. The Jacobian is included, so the posterior is exact however close that is.

A point holds every ``z``, laid out by `to_blocks`, and then ``log α`` for the R·C cells.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from mrpei.core.arrays import Floats
from mrpei.core.numerics.compiling import compile_kernel, inline_kernel
from mrpei.core.numerics.lanes import LANE_COUNT, Lanes, allocate_lanes, sum_lanes, view_lanes
from mrpei.core.numerics.vector_math import compute_exp, compute_lgamma, compute_log, multiply_add
from mrpei.core.sampling.density import FINITE, NOT_FINITE, LogDensity, get_packed_array
from mrpei.ei.multinomial_dirichlet.terms import (
    RECORDED_VARIABLES,
    PaperData,
    compute_count_term,
    compute_expected_votes,
    compute_gamma_term,
    draw_initial_alpha,
    summarize_draw,
)

# The rows of the output of `_compute_coefficients`. A name with D is a derivative in α.
_ALPHA, _LGAMMA, _DIGAMMA, _INTERCEPT, _SLOPE, _QUADRATIC, _WIDTH_SQUARED = range(7)
_D_INTERCEPT, _D_SLOPE, _D_QUADRATIC, _D_WIDTH_TERM = range(7, 11)


def build_paper_density(data: PaperData, coords: Mapping[str, Sequence[str]]) -> LogDensity:
    """Return the density, which records α, the area's shares as sampled, and its raked votes."""

    def draw_initial_point(rng: np.random.Generator) -> Floats:
        return np.append(rng.normal(size=data.poll.size), np.log(draw_initial_alpha(data, rng)))

    def compute_unit_flows(point: Floats) -> Floats:
        return summarize_point(point, data, np.empty((len(RECORDED_VARIABLES), *data.shape.shape)))

    return LogDensity(
        evaluate_paper_density,
        record_paper_draw,
        data,
        draw_initial_point,
        variables=dict.fromkeys(RECORDED_VARIABLES, ("from", "to")),
        coords=coords,
        compute_derived=compute_unit_flows,
    )


@compile_kernel
def _compute_coefficients(log_alpha: Floats) -> Floats:
    """Return, for each cell, the coefficients that transform ``z`` to ``log G``.

    The constants minimise the distance of ``z`` from a standard normal, and the information
    that it holds about ``log α``, for α from 0.01 to 300. They affect speed alone.
    """
    coefs = np.zeros((_D_WIDTH_TERM + 1, -(-log_alpha.size // LANE_COUNT), LANE_COUNT))
    by_cell, lanes = coefs.reshape((len(coefs), -1)), view_lanes(coefs)
    for cell in range(log_alpha.size):
        by_cell[_ALPHA, cell] = log_alpha[cell]
    for k in range(lanes.shape[1]):
        alpha = lanes[_ALPHA, k] = compute_exp(lanes[_ALPHA, k])
        lanes[_LGAMMA, k], lanes[_DIGAMMA, k] = compute_lgamma(alpha)
        saturation = alpha / (alpha + 1.13)
        d_saturation = (1 - saturation) / (alpha + 1.13)
        slope = lanes[_SLOPE, k] = 1 / math.sqrt(alpha + 2)
        quadratic = lanes[_QUADRATIC, k] = (0.357 - 0.207 * saturation) / alpha
        width = 1.27 + 1.44 * saturation
        lanes[_INTERCEPT, k] = compute_log(alpha + 0.32)
        lanes[_WIDTH_SQUARED, k] = width * width
        lanes[_D_INTERCEPT, k] = 1 / (alpha + 0.32)
        lanes[_D_SLOPE, k] = -0.5 * slope * slope * slope
        lanes[_D_QUADRATIC, k] = -(0.207 * d_saturation + quadratic) / alpha
        lanes[_D_WIDTH_TERM, k] = quadratic * width * 1.44 * d_saturation
    return by_cell


@inline_kernel
def _transform_z(coefs: Floats, cell: int, z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return ``log G`` at `z`, with ``q`` and ``√(u² + width²)``."""
    u = z - 1
    root = math.sqrt(multiply_add(u, u, coefs[_WIDTH_SQUARED, cell]))
    q = 0.5 * (root - u)
    linear = multiply_add(coefs[_SLOPE, cell], z, coefs[_INTERCEPT, cell])
    return multiply_add(-coefs[_QUADRATIC, cell], q * q, linear), q, root


@inline_kernel
def _differentiate_transform(
    coefs: Floats, cell: int, z: Lanes, q: Lanes, root: Lanes
) -> tuple[Lanes, ...]:
    """Return the derivatives in z and in α, first of ``log G`` and then of the log Jacobian."""
    quadratic = coefs[_QUADRATIC, cell]
    d_quadratic, d_slope = coefs[_D_QUADRATIC, cell], coefs[_D_SLOPE, cell]
    scaled_slope = multiply_add(2 * quadratic, q * q, coefs[_SLOPE, cell] * root)
    inverse = 1 / (root * scaled_slope)  # one division replaces two
    inverse_root, inverse_slope = inverse * scaled_slope, inverse * root * root
    ratio = q * inverse_root
    width_term = coefs[_D_WIDTH_TERM, cell] * ratio
    curvature = -2 * quadratic * (ratio * ratio) * multiply_add(z - 1, inverse_root, 2)
    d_linear = multiply_add(d_slope, z, coefs[_D_INTERCEPT, cell])
    d_nonlinear = multiply_add(d_quadratic * q, ratio, width_term * inverse_root * (1 - ratio))
    return (
        scaled_slope * inverse_root,
        multiply_add(-d_quadratic, q * q, d_linear) - width_term,
        curvature * inverse_slope,
        multiply_add(2, d_nonlinear, d_slope) * inverse_slope,
    )


class _PaperWorkspace(NamedTuple):
    """Intermediate values for the current block of units: (R, C) tables, and then vectors."""

    log_gamma: Lanes
    q: Lanes
    sqrt_term: Lanes
    gamma: Lanes
    dlog_dz: Lanes  # the derivative of log G
    dlog_dalpha: Lanes
    d_alpha: Lanes  # the derivative of the density, summed over the blocks so far
    jacobian: Lanes  # of each row
    inverse_total: Lanes  # one over each row's sum of G
    weight: Lanes  # that, times the row's people
    vote_ratio: Lanes  # each column's votes, counted over expected


@inline_kernel
def _allocate_paper_workspace(row_count: int, column_count: int) -> _PaperWorkspace:
    tables = allocate_lanes(7, row_count, column_count)
    tables[6] = 0.0
    table = view_lanes(tables)
    vector = view_lanes(allocate_lanes(1, 4, max(row_count, column_count)))[0]
    return _PaperWorkspace(
        table[0], table[1], table[2], table[3], table[4], table[5], table[6],
        vector[0, :row_count], vector[1, :row_count], vector[2, :row_count],
        vector[3, :column_count],
    )  # fmt: skip


@inline_kernel
def _evaluate_block_prior(
    coefs: Floats, z: Lanes, d_z: Lanes, on_ballot: Lanes, block: int, work: _PaperWorkspace
) -> Lanes:
    """Return the log prior density of a block's `z`, and initialise its gradient.

    An option that is not on the ballot has only its prior, and its G is left as 0 in `work`.
    """
    row_count, column_count = work.gamma.shape
    # In three short loops the processor overlaps many cells, and in one long loop it can't.
    for r in range(row_count):
        for c in range(column_count):
            log_gamma, q, root = _transform_z(coefs, r * column_count + c, z[block, r, c])
            work.log_gamma[r, c], work.q[r, c], work.sqrt_term[r, c] = log_gamma, q, root
    for r in range(row_count):
        for c in range(column_count):
            work.gamma[r, c] = compute_exp(work.log_gamma[r, c])
    density: Lanes = 0.0
    for r in range(row_count):
        total: Lanes = 0.0
        jacobian: Lanes = 1.0
        for c in range(column_count):
            cell, gamma, log_gamma = r * column_count + c, work.gamma[r, c], work.log_gamma[r, c]
            dlog_dz, dlog_dalpha, djac_dz, djac_dalpha = _differentiate_transform(
                coefs, cell, z[block, r, c], work.q[r, c], work.sqrt_term[r, c]
            )
            work.dlog_dz[r, c], work.dlog_dalpha[r, c] = dlog_dz, dlog_dalpha
            work.gamma[r, c] = gamma * on_ballot[block, c]
            total += work.gamma[r, c]
            jacobian *= dlog_dz
            density += compute_gamma_term(coefs[_ALPHA, cell], 1.0, gamma, log_gamma)
            d_log_gamma = coefs[_ALPHA, cell] - gamma
            d_z[block, r, c] = multiply_add(d_log_gamma, dlog_dz, djac_dz)
            work.d_alpha[r, c] += multiply_add(d_log_gamma, dlog_dalpha, log_gamma + djac_dalpha)
        work.inverse_total[r], work.jacobian[r] = total, jacobian
    for r in range(row_count):
        density += compute_log(work.jacobian[r])
        work.inverse_total[r] = 1 / work.inverse_total[r]
    return density


@inline_kernel
def _evaluate_block_likelihood(
    data: PaperData, d_z: Lanes, block: int, work: _PaperWorkspace
) -> Lanes:
    """Return the log likelihood of a block's votes and respondents, and add to the gradient."""
    row_count, column_count = work.gamma.shape
    before, after, poll = view_lanes(data.before), view_lanes(data.after), view_lanes(data.poll)
    is_polled = data.respondent_counts[block] > 0
    density: Lanes = 0.0
    for r in range(row_count):
        work.weight[r] = before[block, r] * work.inverse_total[r]
    for c in range(column_count):
        expected = compute_expected_votes(work.weight, work.gamma, c)
        density += compute_count_term(after[block, c], expected)
        work.vote_ratio[c] = after[block, c] / expected
    for r in range(row_count):
        mean: Lanes = 0.0
        for c in range(column_count):
            mean = multiply_add(work.vote_ratio[c], work.gamma[r, c], mean)
        mean *= work.weight[r]
        if is_polled:
            for c in range(column_count):
                share = work.gamma[r, c] * work.inverse_total[r]
                density += compute_count_term(poll[block, r, c], share)
                mean += poll[block, r, c]
        mean *= work.inverse_total[r]
        for c in range(column_count):
            d_log_gamma = work.gamma[r, c] * multiply_add(work.weight[r], work.vote_ratio[c], -mean)
            if is_polled:
                d_log_gamma += poll[block, r, c]
            d_z[block, r, c] = multiply_add(d_log_gamma, work.dlog_dz[r, c], d_z[block, r, c])
            work.d_alpha[r, c] = multiply_add(
                d_log_gamma, work.dlog_dalpha[r, c], work.d_alpha[r, c]
            )
    return density


@compile_kernel
def compute_paper_density(point: Floats, data: PaperData, gradient: Floats) -> float:
    """Return the log posterior density, up to a constant, and write its gradient."""
    block_count, row_count, column_count, _ = data.poll.shape
    log_alpha, d_log_alpha = point[data.poll.size :], gradient[data.poll.size :]
    z = view_lanes(point[: data.poll.size].reshape(data.poll.shape))
    d_z = view_lanes(gradient[: data.poll.size].reshape(data.poll.shape))
    coefs, work = (
        _compute_coefficients(log_alpha),
        _allocate_paper_workspace(row_count, column_count),
    )
    density: Lanes = 0.0
    for block in range(block_count):
        density += _evaluate_block_prior(coefs, z, d_z, view_lanes(data.on_ballot), block, work)
        density += _evaluate_block_likelihood(data, d_z, block, work)

    unit_count, alpha_density = block_count * LANE_COUNT, 0.0
    for r in range(row_count):
        for c in range(column_count):
            cell, shape, rate = r * column_count + c, data.shape[r, c], data.rate[r, c]
            alpha = coefs[_ALPHA, cell]
            prior = compute_gamma_term(shape, rate, alpha, log_alpha[cell])
            alpha_density += prior - unit_count * coefs[_LGAMMA, cell]
            slope = sum_lanes(work.d_alpha[r, c]) - unit_count * coefs[_DIGAMMA, cell] - rate
            d_log_alpha[cell] = shape + alpha * slope
    return sum_lanes(density) + alpha_density


@compile_kernel
def summarize_point(point: Floats, data: PaperData, summary: Floats) -> Floats:
    """Write a draw's `RECORDED_VARIABLES`, and return each unit's flows."""
    block_count, row_count, column_count, _ = data.poll.shape
    coefs = _compute_coefficients(point[data.poll.size :])
    beta = np.empty_like(data.poll)
    z, rows = view_lanes(point[: beta.size].reshape(beta.shape)), view_lanes(beta)
    on_ballot = view_lanes(data.on_ballot)
    for block in range(block_count):
        for r in range(row_count):
            total: Lanes = 0.0
            for c in range(column_count):
                log_gamma = _transform_z(coefs, r * column_count + c, z[block, r, c])[0]
                rows[block, r, c] = compute_exp(log_gamma) * on_ballot[block, c]
                total += rows[block, r, c]
            for c in range(column_count):
                rows[block, r, c] /= total
    alpha = coefs[_ALPHA, : row_count * column_count].reshape((row_count, column_count))
    summarize_draw(alpha, beta, data, summary)
    return beta


@inline_kernel
def _unpack_paper_data(data: Any) -> PaperData:
    before, after = get_packed_array(data, 0), get_packed_array(data, 1)
    respondent_counts = get_packed_array(data, 3)
    block_count = respondent_counts.size
    row_count = before.size // (block_count * LANE_COUNT)
    column_count = after.size // (block_count * LANE_COUNT)
    return PaperData(
        before.reshape((block_count, row_count, LANE_COUNT)),
        after.reshape((block_count, column_count, LANE_COUNT)),
        get_packed_array(data, 2).reshape((block_count, row_count, column_count, LANE_COUNT)),
        respondent_counts,
        get_packed_array(data, 4).reshape((row_count, column_count)),
        get_packed_array(data, 5).reshape((row_count, column_count)),
        get_packed_array(data, 6).reshape((block_count, column_count, LANE_COUNT)),
    )


def evaluate_paper_density(size: int, point: Any, gradient: Any, density: Any, data: Any) -> int:
    """Call `compute_paper_density` as `LogDensity.evaluate`."""
    area, derivatives = _unpack_paper_data(data), numba.carray(gradient, size)
    density[0] = compute_paper_density(numba.carray(point, size), area, derivatives)
    # An overflow in any unit propagates to the derivatives of α.
    return FINITE if math.isfinite(density[0] + derivatives[area.poll.size :].sum()) else NOT_FINITE


def record_paper_draw(size: int, record_size: int, point: Any, summary: Any, data: Any) -> int:
    """Call `summarize_point` as `LogDensity.record`."""
    area = _unpack_paper_data(data)
    record = numba.carray(summary, (len(RECORDED_VARIABLES), *area.shape.shape))
    summarize_point(numba.carray(point, size), area, record)
    return 0
