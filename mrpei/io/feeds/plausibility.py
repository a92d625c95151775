"""Find the declared counts that are impossible, or far outside what their units had before."""

import numpy as np
import pandas as pd

# The standard deviation of log(declared / previous votes) between units: its prior, the number of
# units that the prior counts as, and its minimum. It is 0.03 to 0.07 in general elections.
_PRIOR_SPREAD, _PRIOR_UNIT_COUNT, _MIN_SPREAD = 0.12, 4, 0.04
_NORMAL_MAD = 0.6745
# A total is implausible by itself beyond this factor and this many standard deviations.
_TOTAL_FACTOR, _TOTAL_SCORE = 2.0, 6.0
# A digit too many or too few changes a party's votes tenfold. Real swings of that size are taken
# from other parties, so they leave the total within this many standard deviations.
_PARTY_FACTOR, _PARTY_SCORE = 4.0, 2.5
_MIN_DEVIATION = 50  # votes; a small unit may double by chance


def find_implausible_counts(
    previous: pd.DataFrame,
    declared: pd.DataFrame,
    is_final: pd.Series,
    electorate: pd.Series,
    previous_electorate: pd.Series,
) -> pd.DataFrame:
    """Return the masks ``impossible``, ``high`` and ``low``, of which at most one holds in a unit.

    All arguments have the same units. `previous` and `declared` are the votes for parties, and
    `is_final` marks the counts that claim to be complete. An unknown electorate is NaN.
    """
    total, previous_total = declared.sum(axis=1), previous.sum(axis=1)
    is_comparable = total.gt(0) & previous_total.gt(0)
    change = np.log((total / previous_total).where(is_comparable))
    sample = change[is_final & is_comparable].to_numpy()
    # Two units without any change are added, so that a lone outlier does not set the centre.
    centre = np.median(np.r_[sample, 0, 0])
    expected_total = previous_total * np.exp(centre)
    score = (change - centre) / np.sqrt(_estimate_spread(sample - centre) ** 2 + 1 / expected_total)
    deviation = (total - expected_total).where(is_comparable)

    previous, declared = previous.align(declared, axis=1, fill_value=0.0)
    expected = _compute_expected_votes(previous, declared, is_final & is_comparable, centre)
    excess = (declared - expected).where(declared.gt(_PARTY_FACTOR * expected), 0).sum(axis=1)
    deficit = (declared - expected).where(expected.gt(_PARTY_FACTOR * declared), 0).sum(axis=1)
    is_explained = (excess.where(deviation.gt(0), deficit) / deviation).between(0.6, 1.6)
    is_extreme = score.abs().gt(_TOTAL_SCORE) & (change - centre).abs().gt(np.log(_TOTAL_FACTOR))
    is_unusual = score.abs().gt(_PARTY_SCORE)
    exceeds_electorate = total.gt(previous_electorate.where(previous_electorate.gt(0)))
    is_outlier = is_extreme | is_unusual & (is_explained | exceeds_electorate & electorate.isna())
    is_outlier &= deviation.abs().ge(_MIN_DEVIATION)
    is_impossible = total.gt(electorate.where(electorate.gt(0)))  # a postal district has 0
    return pd.DataFrame(
        {
            "impossible": is_impossible,
            "high": is_outlier & deviation.gt(0) & ~is_impossible,
            "low": is_outlier & deviation.lt(0) & is_final & ~is_impossible,
        }
    )


def _estimate_spread(residuals: np.ndarray) -> float:
    """Return a standard deviation that outliers don't inflate, shrunk to its prior."""
    observed = np.median(np.abs(np.r_[residuals, 0])) / _NORMAL_MAD
    weights = len(residuals), _PRIOR_UNIT_COUNT
    return max(_MIN_SPREAD, np.average([observed**2, _PRIOR_SPREAD**2], weights=weights) ** 0.5)


def _compute_expected_votes(
    previous: pd.DataFrame, declared: pd.DataFrame, is_sample: pd.Series, centre: float
) -> pd.DataFrame:
    """Scale each party's previous votes by its median change, shrunk to the total's `centre`."""
    ratios = (declared / previous.where(previous.gt(0)))[is_sample].to_numpy()
    prior = np.full((2, previous.shape[1]), np.exp(centre))
    return previous * np.nanmedian(np.vstack([ratios, prior]), axis=0)
