"""Tolerances that follow from Monte Carlo error, and so hold for any seed and processor."""

import numpy as np
from arviz_stats.base import array_stats

MAX_Z = 4.5  # a two-sided false alarm rate of 7e-6 for each comparison
# What the pooling rounds add to the chains' own error, in posterior standard deviations.
POOLING_ERROR = 0.035


def compute_standard_error(flows):
    """Return the Monte Carlo standard error of each row's `votes` in `flows.table()`."""
    votes = np.moveaxis(flows.posterior["votes"].values, -1, 0)
    is_pooled = flows.settings.get("pooling", False) and len(flows.convergence.runs) > 1
    pooling_error = POOLING_ERROR * votes.std(axis=(1, 2)) if is_pooled else 0
    return np.hypot(array_stats.mcse(votes, method="mean"), pooling_error)


def compute_flow_error_tolerance(flows):
    """Bound how far Monte Carlo error can change the share of people in a wrong cell."""
    return MAX_Z * compute_standard_error(flows).sum() / 2 / flows.table()["votes"].sum()


def assert_same_flows(actual, expected):
    """Assert that two fits of the same table differ by Monte Carlo error only."""
    difference = (actual.table()["votes"] - expected.table()["votes"]).abs()
    error = np.hypot(compute_standard_error(actual), compute_standard_error(expected))
    assert (difference <= MAX_Z * error).all(), (difference / error).max()
