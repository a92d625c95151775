"""An area's Gaussian prior: a local part, plus terms that it shares with other areas by label.

Its vector holds the kernel's point, and then the true log odds φ (R, C). The point's θ is φ plus
the distortion of the returns.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mrpei.core.arrays import Floats
from mrpei.core.numerics.gaussian import Factor, Gaussian, symmetrize_matrix
from mrpei.ei.neighbourhood.settings import NeighbourhoodModel

# The name of the setting that is the term's standard deviation, followed by labels.
type PriorTerm = tuple[str, ...]

LOYALTY_TERM: PriorTerm = ("loyalty_doubt",)
NEIGHBOURHOOD_TERM: PriorTerm = ("neighbourhood_doubt",)
# The likelihood is invariant to a row's level, so its prior only has to be proper.
_ROW_SD = 0.5
_MIN_PRIOR_SD = 1e-3  # replaces a setting of 0, so that the covariance is invertible


@dataclass(frozen=True, eq=False)
class AreaPrior:
    """``local + loadings · terms``, where the terms are independent normals with mean zero."""

    local: Gaussian
    loadings: Floats
    cell_count: int

    @property
    def size(self) -> int:
        """The length of the vector."""
        return len(self.local.mean)

    @property
    def point_slice(self) -> slice:
        """The indices of the kernel's point."""
        return slice(self.size - self.cell_count)

    @property
    def odds_slice(self) -> slice:
        """The indices of φ."""
        return slice(self.size - self.cell_count, self.size)

    def marginalize_terms(self, terms: Gaussian) -> Gaussian:
        """Return the distribution of the vector, given that of the terms."""
        return Gaussian(
            self.local.mean + self.loadings @ terms.mean,
            self.local.covariance + self.loadings @ terms.covariance @ self.loadings.T,
        )

    def build_joint(self, terms: Gaussian) -> Gaussian:
        """Return the distribution of the vector followed by the terms."""
        vector, cross = self.marginalize_terms(terms), self.loadings @ terms.covariance
        return Gaussian(
            np.append(vector.mean, terms.mean),
            np.block([[vector.covariance, cross], [cross.T, terms.covariance]]),
        )

    def add_offset(self, offset: Floats | float) -> AreaPrior:
        """Add to the mean of φ, and of θ."""
        mean = self.local.mean.copy()
        for part in (slice(self.cell_count), self.odds_slice):
            mean[part] += np.ravel(offset)
        return replace(self, local=Gaussian(mean, self.local.covariance))

    def condition_odds(self, factor: Factor) -> tuple[Gaussian, Floats]:
        """Return φ given a factor and terms of zero, and the Jacobian of its mean in the terms."""
        posterior = self.local.multiply_factor(factor)[self.odds_slice]
        damping = np.eye(self.size) + self.local.covariance @ factor.precision
        return posterior, np.linalg.solve(damping, self.loadings)[self.odds_slice]

    def compute_message(self, factor: Factor) -> Factor:
        """Return the factor on the terms that a factor on the vector implies."""
        weighted = factor.precision @ np.column_stack([self.loadings, -self.local.mean])
        weighted[:, -1] += factor.information_vector
        solution = self.loadings.T @ np.linalg.solve(
            np.eye(self.size) + factor.precision @ self.local.covariance, weighted
        )
        return Factor(symmetrize_matrix(solution[:, :-1]), solution[:, -1])


def build_term_prior(terms: Sequence[PriorTerm], model: NeighbourhoodModel) -> Gaussian:
    """Return the prior of `terms`."""
    sds = np.array([max(getattr(model, term[0]), _MIN_PRIOR_SD) for term in terms])
    return Gaussian(np.zeros(len(terms)), np.diag(sds**2))


def build_area_prior(
    totals: Floats,
    n_rows: int,
    n_covariates: int,
    indices: Mapping[PriorTerm, list[int]],
    shared: Collection[PriorTerm],
    model: NeighbourhoodModel,
) -> AreaPrior:
    """Build the prior from the later election's totals. Terms not `shared` are marginalised."""
    n_columns, cell_count = len(totals), n_rows * len(totals)
    blocks = [
        (cell_count, 0.0, model.cell_distortion),
        (cell_count, 0.0, model.leaning_spread),
        (n_covariates * n_columns, 0.0, model.covariate_spread),
        (n_columns, model.log_shock, model.shock_spread),
        (1, model.log_dispersion, model.dispersion_spread),
        (1, model.neighbourhood, model.neighbourhood_spread),
        (cell_count, 0.0, 0.0),
    ]
    sizes, means, sds = np.array(blocks).T
    mean = means.repeat(sizes.astype(int))
    covariance = np.diag(np.maximum(sds, _MIN_PRIOR_SD).repeat(sizes.astype(int)) ** 2)

    odds = np.r_[:cell_count, len(mean) - cell_count : len(mean)]
    row, column = (np.tile(x.ravel(), 2)[:, None] for x in np.indices((n_rows, n_columns)))
    mean[odds] += (model.size_weight or 0) * np.log(totals / totals.sum())[column.ravel()]
    mean[indices[LOYALTY_TERM]] += model.loyalty or 0
    covariance[np.ix_(odds, odds)] += (
        model.column_spread**2 * (column == column.T)
        + _ROW_SD**2 * (row == row.T)
        + (model.cell_spread or 0) ** 2 * ((row == row.T) & (column == column.T))
    )

    def attach_terms(local: Gaussian, terms: list[PriorTerm]) -> AreaPrior:
        loadings = np.zeros((len(mean), len(terms)))
        for k, term in enumerate(terms):
            loadings[indices[term], k] = 1
        return AreaPrior(local, loadings, cell_count)

    private = [term for term in indices if term not in shared]
    prior = attach_terms(Gaussian(mean, covariance), private)
    return attach_terms(prior.marginalize_terms(build_term_prior(private, model)), list(shared))
