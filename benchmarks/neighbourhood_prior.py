"""Elections drawn from the prior of the neighbourhood model.

This follows docs/neighbourhood.md and imports nothing from mrpei, so that an error in the
package's prior or likelihood is not repeated here. Every area has the same three parties.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

PARTIES = ["A", "B", "C"]
PARTY_COUNT = len(PARTIES)
UNIT_COUNT = 30
UNIT_SIZE_RANGE = (400, 1200)


@dataclass(frozen=True)
class AreaParameters:
    """One area's parameters, in the symbols of docs/neighbourhood.md."""

    theta: np.ndarray
    leanings: np.ndarray  # B
    shock_variances: np.ndarray  # τ²
    dispersion: float  # ρ
    neighbourhood: float  # λ


@dataclass(frozen=True)
class SimulatedArea:
    """Counts of shape (units, parties), and the true (from, to) flows if voters were simulated."""

    parameters: AreaParameters
    before: np.ndarray
    after: np.ndarray
    flows: np.ndarray | None


def draw_parameters(
    area_count: int, distortion: bool, rng: np.random.Generator
) -> list[AreaParameters]:
    """Draw the prior for the same voters, less its term in the observed shares, 0.5 log Y.

    Without `distortion`, θ equals φ.
    """
    shape, is_loyal = (PARTY_COUNT, PARTY_COUNT), np.eye(PARTY_COUNT)
    affinity = np.triu(rng.normal(0, 0.7, shape), 1)
    loyalty = 2.3 + rng.normal(0, 0.5) + rng.normal(0, 0.5, PARTY_COUNT)
    shared = np.where(is_loyal, loyalty, affinity + affinity.T + rng.normal(0, 0.3, shape))
    shared_distortion = rng.normal(0, 0.2, shape) + is_loyal * rng.normal(0, 0.15)
    neighbourhood = rng.normal(0.85, 0.12)

    def draw_area() -> AreaParameters:
        # A row's own term cancels in the softmax, and is left out.
        phi = shared + rng.normal(0, 1, PARTY_COUNT) + rng.normal(0, 0.28, shape)
        return AreaParameters(
            phi + distortion * (shared_distortion + rng.normal(0, 0.2, shape)),
            rng.normal(0, 0.65, shape),
            rng.lognormal(-5.3, 0.7, PARTY_COUNT),
            rng.lognormal(-6.5, 1),
            rng.normal(neighbourhood, 0.08),
        )

    return [draw_area() for _ in range(area_count)]


def compute_probabilities(parameters: AreaParameters, before: np.ndarray) -> np.ndarray:
    """Return each unit's choice probabilities p, of shape (units, from, to)."""
    sizes = before.sum(axis=1)
    shares = (before + 50 * before.sum(axis=0) / sizes.sum()) / (sizes[:, None] + 50)
    mean_shares = sizes @ shares / sizes.sum()
    features = 0.5 * (shares - mean_shares) / np.sqrt(mean_shares)
    rows = special.softmax(parameters.theta, axis=1)
    local_strength = np.log(shares @ rows / (mean_shares @ rows))
    shifts = parameters.neighbourhood * local_strength + features @ parameters.leanings
    return special.softmax(parameters.theta + shifts[:, None], axis=2)


def draw_student_counts(
    parameters: AreaParameters, before: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the later counts from the Student-t likelihood, rounded. Some may be negative."""
    basis, after = linalg.null_space(np.ones((1, PARTY_COUNT))), []
    for voters, rows in zip(before, compute_probabilities(parameters, before), strict=True):
        covariances = np.array([np.diag(row) - np.outer(row, row) for row in rows])
        multinomial = np.tensordot(voters, covariances, 1)
        scale = np.tensordot(voters * (1 + parameters.dispersion * (voters - 1)), covariances, 1)
        scale += multinomial * parameters.shock_variances @ multinomial
        root = np.linalg.cholesky(basis.T @ scale @ basis + np.eye(PARTY_COUNT - 1) / 12)
        degrees = 6 + 6000 / voters.sum()
        residual = root @ rng.normal(size=len(root)) / np.sqrt(rng.chisquare(degrees) / degrees)
        # Rounding the cumulative sums preserves the unit's total.
        after.append(np.diff(np.cumsum(voters @ rows + basis @ residual).round(), prepend=0))
    return np.array(after, dtype=int)


def draw_voter_flows(
    parameters: AreaParameters, before: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw (units, from, to) flows from the process whose moments the likelihood matches.

    Each unit has a normal shock to its log odds, and each of its rows is Dirichlet-multinomial.
    """
    shocks = rng.normal(0, np.sqrt(parameters.shock_variances), (len(before), 1, PARTY_COUNT))
    means = special.softmax(np.log(compute_probabilities(parameters, before)) + shocks, axis=2)
    weights = rng.gamma(means * (1 / parameters.dispersion - 1))
    return rng.multinomial(before, weights / weights.sum(axis=2, keepdims=True))


def draw_areas(
    area_count: int, simulate_voters: bool, rng: np.random.Generator
) -> list[SimulatedArea]:
    """Draw elections until one has no negative count.

    Rejection depends on the data alone, so it does not change the posterior of an accepted
    election. Simulated voters follow the real log odds φ, so their θ has no distortion.
    """

    def draw_area(parameters: AreaParameters) -> SimulatedArea:
        sizes = rng.integers(*UNIT_SIZE_RANGE, UNIT_COUNT)
        before = rng.multinomial(sizes, rng.dirichlet(np.full(PARTY_COUNT, 4.0), UNIT_COUNT))
        if simulate_voters:
            flows = draw_voter_flows(parameters, before, rng)
            return SimulatedArea(parameters, before, flows.sum(axis=1), flows.sum(axis=0))
        return SimulatedArea(parameters, before, draw_student_counts(parameters, before, rng), None)

    while True:
        areas = [draw_area(x) for x in draw_parameters(area_count, not simulate_voters, rng)]
        if all(area.after.min() >= 0 for area in areas):
            return areas


def build_returns(counts: list[np.ndarray], labels: list[str]) -> pd.DataFrame:
    """Return the long table of the areas' counts, with `labels` as the parties."""
    areas = [f"area {index}" for index in range(len(counts))]
    units = [f"unit {index:02}" for index in range(UNIT_COUNT)]
    index = pd.MultiIndex.from_product([areas, units, labels], names=["area", "unit", "party"])
    return pd.DataFrame({"votes": np.ravel(counts)}, index).reset_index()
