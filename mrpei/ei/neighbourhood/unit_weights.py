"""The power to which each unit's likelihood is raised."""

import numpy as np
from scipy.special import chdtrc

from mrpei.core.arrays import Floats

# A unit far smaller than its area's typical one may be a hospital or a prison. Its people are few,
# but so homogeneous that at full weight they would decide the whole area. Ordinary small units are
# the most informative, so they regain their weight if the other units predict them.
_SMALL_UNIT_FRACTION, _SIGNIFICANCE_LEVEL = 0.1, 0.001
# From this size on, two units have equal shares in both elections only if they were copied.
_MIN_COPY_SIZE, _SHARE_DECIMALS = 100, 6
# Counts that scatter by less than this fraction of their multinomial variance were apportioned.
_MIN_DISPERSION = 0.1


def compute_unit_weights(
    before: Floats, after: Floats, max_units: float, distances: Floats | None = None
) -> Floats:
    """Return weights in [0, 1] whose sum is at most `max_units`, for arrays (options, units).

    `distances` are the units' squared Mahalanobis distances in a first fit, if there is one.

    Examples
    --------
    >>> counts = np.array([[300.0, 700, 700, 10], [700, 300, 300, 0]])
    >>> compute_unit_weights(counts, counts, max_units=400).round(2)
    array([1.  , 0.5 , 0.5 , 0.01])
    """
    sizes = after.sum(axis=0)
    typical_size = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    weights = np.minimum(sizes / (_SMALL_UNIT_FRACTION * typical_size), 1) ** 2
    if distances is not None:
        is_small, rank = (weights > 0) & (weights < 1), max(len(after) - 1, 1)
        if chdtrc(rank * is_small.sum(), distances[is_small].sum()) > _SIGNIFICANCE_LEVEL:
            weights[is_small & (chdtrc(rank, distances) > _SIGNIFICANCE_LEVEL)] = 1

    shares = np.vstack([x / x.sum(axis=0).clip(1e-9) for x in (before, after)])
    _, inverse, copy_counts = np.unique(
        shares.round(_SHARE_DECIMALS), axis=1, return_inverse=True, return_counts=True
    )
    weights /= np.where(sizes >= _MIN_COPY_SIZE, copy_counts[inverse], 1)

    dispersion = max(_compute_dispersion(before), _compute_dispersion(after))
    independent_count = 1 + (len(sizes) - 1) * min(dispersion / _MIN_DISPERSION, 1)
    return weights * min(1, min(max_units, independent_count) / weights.sum())


def _compute_dispersion(counts: Floats) -> float:
    """Return the variance between units over the multinomial one, each summed over the options.

    Pearson's statistic would be dominated by an option that holds only rounding residuals.
    """
    sizes, shares = counts.sum(axis=0), counts.sum(axis=1) / counts.sum()
    variance = ((counts - np.outer(shares, sizes)) ** 2 / sizes.clip(1e-9)).sum()
    return float(variance / max((len(sizes) - 1) * (1 - shares @ shares), 1e-9))
