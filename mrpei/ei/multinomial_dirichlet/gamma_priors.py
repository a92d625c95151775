"""Gamma priors for each cell of the paper's model, from a prior table or from MRP draws.

A row of α is its expected shares times a concentration, which sets the variance across units.
Prior tables and surveys inform only the shares, so the concentration comes from the returns.
"""

from dataclasses import dataclass

import numpy as np

from mrpei.core.arrays import Floats
from mrpei.core.errors import require_at_least
from mrpei.core.numerics.raking import rake_tables
from mrpei.data.elections import Elections, Margins, pivot_cell_values
from mrpei.data.table import ALL
from mrpei.ei.priors.cell_prior import CellPriorDraws, TransitionPrior

# Below this range a unit's row has nearly all its mass in one cell. Above it, units barely differ.
_CONCENTRATION_RANGE = (4.0, 200.0)


@dataclass(frozen=True)
class PaperModel:
    """The settings of the hybrid multinomial-Dirichlet model.

    Parameters
    ----------
    shape, rate
        The Gamma prior on each α that a `prior` does not set. The defaults are the published ones.
    survey_doubt
        How far a cell's true log odds may lie from a survey model's, beyond that model's own
        uncertainty, as a standard deviation. The default is small, because on real returns
        this model is overconfident, and a larger value lets it overrule even an unbiased survey.

    Examples
    --------
    >>> PaperModel(shape=1.0).rate
    2.0
    """

    shape: float = 4.0
    rate: float = 2.0
    survey_doubt: float = 0.05

    def __post_init__(self) -> None:
        require_at_least(0.001, shape=self.shape, rate=self.rate, survey_doubt=self.survey_doubt)


def build_gamma_prior(
    model: PaperModel, prior: TransitionPrior, margins: Margins, elections: Elections
) -> tuple[Floats, Floats]:
    """Return the shape and the rate for each cell of an area."""
    if isinstance(prior, CellPriorDraws):
        return _match_gamma_moments(prior, margins, model)
    shape = np.full(margins.table_shape, float(model.shape))
    rate = np.full(margins.table_shape, float(model.rate))
    if prior is None:
        return shape, rate

    # A strength for all areas is divided among them in proportion to that row's voters.
    rows = prior.rows
    fraction = rows["from"].map(margins.before.sum() / elections.before.sum()).astype(float)
    strength = rows["strength"].mask(rows["area"].eq(ALL), rows["strength"] * fraction)
    cells = pivot_cell_values(rows.assign(strength=strength), margins)
    if len(informed_rows := np.flatnonzero(~np.isnan(cells["share"]).all(axis=1))):
        shares = np.tile(margins.after.sum() / margins.after.sum(axis=None), (len(shape), 1))
        for r in informed_rows:
            shape[r] = _compute_row_shapes(cells["share"][r], cells["strength"][r], shares[r])
            shares[r] = shape[r] / shape[r].sum()
        concentration = estimate_concentration(margins, shares)
        rate[informed_rows] = shape[informed_rows].sum(axis=1, keepdims=True) / concentration
    is_set = ~np.isnan(cells["shape"])
    return np.where(is_set, cells["shape"], shape), np.where(is_set, cells["rate"], rate)


def _compute_row_shapes(share: Floats, strength: Floats, column_shares: Floats) -> Floats:
    """Add a row's pseudo-counts to a flat prior. Unset cells divide the rest by `column_shares`."""
    is_set = ~np.isnan(share)
    counts = np.where(is_set, share * strength, 0.0)
    if not is_set.all():
        remainder = max(1 - share[is_set].sum(), 0) * strength[is_set].mean()
        counts[~is_set] = remainder * column_shares[~is_set] / column_shares[~is_set].sum()
    return 1 + counts


def _match_gamma_moments(
    prior: CellPriorDraws, margins: Margins, model: PaperModel
) -> tuple[Floats, Floats]:
    """Rake each draw to the area's margins, and match each cell's mean and log variance.

    A cell that the draws lack is centred on independence, with the model's default shape.
    """
    seeds, is_informed = prior.get_area_draws(margins)
    rows, columns = (votes.sum(axis=1, keepdims=True) for votes in margins.to_arrays())
    independent = np.where(is_informed, rows * columns.T, 0)
    for axis in (0, 1):  # scale the informed cells to independence, like the other cells
        expected = independent.sum(axis=axis, keepdims=True)[..., None]
        seeds *= expected / (seeds.sum(axis=axis, keepdims=True) + 1e-100)
    seeds[~is_informed] = (rows * columns.T)[~is_informed, None]
    shares = rake_tables(seeds, rows, columns) / rows[..., None]
    variance = (np.log(shares).var(axis=2) + model.survey_doubt**2) / prior.weight
    # This inverts trigamma, which is the variance of a Gamma's logarithm.
    shape = np.where(is_informed, 1 / variance + 0.5, model.shape)
    mean = shares.mean(axis=2)
    return shape, shape / (mean * estimate_concentration(margins, mean))


def estimate_concentration(margins: Margins, shares: Floats) -> float:
    """Estimate a row's total α from the residual variance of Goodman's regression.

    That variance is multinomial noise, plus ``Σ_r N_ir² p_rc (1 − p_rc) / (concentration + 1)``.
    """
    before, after = margins.before.to_numpy(), margins.after.to_numpy()
    totals = before.sum(axis=1, keepdims=True)
    # Between the optimal weights for each kind of noise alone.
    weight = totals**-0.75
    # Only the residuals matter, and the design may be rank deficient.
    slopes, _, rank, _ = np.linalg.lstsq(before * weight, after * weight)
    if (residual_dof := len(before) - rank) < 3:
        return float(np.sqrt(np.prod(_CONCENTRATION_RANGE)))
    variance = (((after - before @ slopes) * weight) ** 2).sum() / residual_dof * len(before)
    multinomial = (weight**2 * after * (1 - after / totals)).sum()
    dirichlet = (weight**2 * before**2 @ (shares * (1 - shares))).sum()
    return float(np.clip(dirichlet / max(variance - multinomial, 1e-9) - 1, *_CONCENTRATION_RANGE))
