"""The metrics of `score_shares`, where the truth is known only through noisy direct estimates.

For one method, with q the first method's share:

    direct − estimate = error + noise        noise ~ Normal(0, sampling variance)
    error ~ Normal(bias[party], scale · q (1 − q))

`scale` is estimated by moments, as the squared residuals' excess over the sampling variance. Each
metric is then its expectation given the cell's residual. Without noise, that is the observed metric
whatever the errors' distribution. A Bayesian bootstrap of areas, shared by all methods, gives
the draws.
"""

import numpy as np
import xarray as xr

from mrpei.core.arrays import Floats, Ints
from mrpei.core.intervals import get_quantiles
from mrpei.core.jobs import derive_seed

_DRAW_COUNT = 400
_MIN_SHAPE = 0.01  # of q (1 − q), so that no cell with a tiny share dominates
_EPSILON = 1e-12


def draw_metrics(
    estimates: xr.Dataset,
    direct: xr.Dataset,
    ci_prob: float,
    seed: int,
    calibration_group: Ints | None = None,
) -> xr.Dataset:
    """Return draws of each method's `error`, `coverage` and `interval_score`, and its `width`.

    `pattern_error` is the error less each party's bias.

    Parameters
    ----------
    estimates
        `share`, `share_low` and `share_high` by method, area and party. A method without intervals
        has NaN bounds.
    direct
        `share`, `variance` and `is_scored` by the same areas and parties, and `effective_size`.
    calibration_group
        Each area's group with a known result, or -1. The survey's bias in such a group is no
        error of a calibrated estimate, so the residuals are centred there.
    """
    from scipy.special import ndtr

    share, is_scored = estimates["share"].values, direct["is_scored"].values
    residuals, variance = (direct["share"].values - share) * is_scored, direct["variance"].values
    shape = (share[0] * (1 - share[0])).clip(_MIN_SHAPE)
    # An area's own variance is unbiased but noisy. Weights need one that is smooth.
    sizes = direct["effective_size"].values[:, None]
    dof = (sizes - 1) * is_scored
    dispersion = (dof * sizes * variance).sum(axis=0) / (dof * shape).sum(axis=0).clip(_EPSILON)
    noise = (dispersion * shape / sizes).clip(_EPSILON)
    if calibration_group is not None:
        residuals, retained = _centre_groups(residuals, is_scored / noise, calibration_group)
        is_scored = is_scored & (retained > 1e-6)
        variance, noise = variance * retained, noise * np.where(is_scored, retained, 1)

    rng = np.random.default_rng(derive_seed(seed, "bootstrap of areas"))
    area_weights = rng.exponential(size=(_DRAW_COUNT, len(sizes)))
    moments = _MomentEstimator(residuals, variance, noise, shape, is_scored)
    biases, scales = moments.estimate_parameters(area_weights)
    scales += _draw_truncation_shift(scales.min(axis=0), moments.standard_error)

    def average_cells(values: Floats) -> Floats:
        """Average over areas and then over parties, in each draw."""
        totals = np.einsum("da,dap->dp", area_weights, values * is_scored)
        has_cells = is_scored.any(axis=0)
        return (totals[:, has_cells] / (area_weights @ is_scored[:, has_cells])).mean(axis=1)

    def compute_excess(mean: Floats, sd: Floats) -> Floats:
        """Return the expectation of max(x, 0) for a normal x."""
        return mean * ndtr(mean / sd) + sd * np.exp(-((mean / sd) ** 2) / 2) / np.sqrt(2 * np.pi)

    draws = np.empty((5, len(share), _DRAW_COUNT))
    for k, (bias, scale) in enumerate(
        zip(biases[:, :, None], scales[..., None, None], strict=True)
    ):
        reliability = scale * shape / (scale * shape + noise)
        mean = bias + reliability * (residuals[k] - bias)
        sd = np.sqrt(reliability * noise).clip(_EPSILON)
        low, high = (estimates[name].values[k] - share[k] for name in ("share_low", "share_high"))
        distance = compute_excess(low - mean, sd) + compute_excess(mean - high, sd)
        draws[:, k] = [
            100 * average_cells(2 * compute_excess(mean, sd) - mean),
            100 * average_cells(2 * compute_excess(mean - bias, sd) - (mean - bias)),
            average_cells(ndtr((high - mean) / sd) - ndtr((low - mean) / sd)),
            100 * average_cells(high - low + distance / get_quantiles(ci_prob)[0]),
            100 * average_cells(np.broadcast_to(high - low, mean.shape)),
        ]
    names = "error", "pattern_error", "coverage", "interval_score", "width"
    variables = {x: (("draw", "method"), y.T) for x, y in zip(names, draws, strict=True)}
    return xr.Dataset(variables, {"method": estimates["method"]})


class _MomentEstimator:
    """Weighted moments of the residuals. All methods share the weights, so noise cancels."""

    def __init__(
        self, residuals: Floats, variance: Floats, noise: Floats, shape: Floats, is_scored: Floats
    ) -> None:
        self._residuals, self._variance, self._shape, scale = residuals, variance, shape, 0.0
        for _ in range(3):
            self._precision = is_scored / (scale + noise / shape)
            excess = (residuals[0] ** 2 - variance) / shape
            scale = max(np.average(excess, weights=self._precision**2), 0)
        # For normal residuals. It bounds the bootstrap's, which is too small with few areas.
        self.standard_error = float(np.sqrt(2 / (self._precision**2).sum()))

    def estimate_parameters(self, area_weights: Floats) -> tuple[Floats, Floats]:
        """Return biases by (method, draw, party), and scales by (method, draw)."""
        residuals, weights = self._residuals, self._precision / self._shape
        biases = area_weights @ (weights * residuals) / (area_weights @ weights).clip(_EPSILON)
        weights = weights * self._precision
        squares = (
            area_weights @ (weights * (residuals**2 - self._variance))
            - 2 * biases * (area_weights @ (weights * residuals))
            + biases**2 * (area_weights @ weights)
        )
        return biases, squares.sum(axis=-1) / (area_weights @ self._precision**2).sum(axis=-1)


def _draw_truncation_shift(scales: Floats, min_se: float) -> Floats:
    """Return the shifts that turn bootstrap `scales`, which may be negative, into posterior draws.

    The likelihood is normal, and the prior is flat on the square root. Each draw keeps its rank.
    """
    mean, se = scales.mean(), max(scales.std(), min_se)
    grid = np.linspace(np.sqrt(max(mean - 5 * se, 0)), np.sqrt(max(mean, 0) + 5 * se), 500) ** 2
    log_density = -(((grid - mean) / se) ** 2) / 2
    cdf = np.exp(log_density - log_density.max()).cumsum()
    quantiles = (scales.argsort().argsort() + 0.5) / len(scales)
    return np.interp(quantiles, cdf / cdf[-1], grid) - scales


def _centre_groups(residuals: Floats, weights: Floats, group: Ints) -> tuple[Floats, Floats]:
    """Subtract each group's weighted mean, and return the fraction of the noise that remains."""
    membership = (group[:, None] == np.unique(group[group >= 0])).astype(float)
    leverage = weights * (group >= 0)[:, None]
    leverage /= (membership @ (membership.T @ weights)).clip(_EPSILON)
    return residuals - membership @ (membership.T @ (leverage * residuals)), 1 - leverage
