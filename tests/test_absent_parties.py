"""A party that is not on a unit's ballot says nothing about who would have chosen it."""

import numpy as np
import pandas as pd
import pytest

import mrpei
from mrpei.ei.absence import find_absent_options
from mrpei.ei.multinomial_dirichlet.density import compute_paper_density
from mrpei.ei.multinomial_dirichlet.terms import build_paper_data
from mrpei.io.reconcile.matching import read_elections

SHARES = np.array([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.2, 0.1, 0.7]])
LACKS_GREEN = np.arange(36) % 3 == 0


def simulate_returns(size):
    """Return counts in which Green does not stand in a third of the units."""
    rng = np.random.default_rng(0)
    before = rng.multinomial(size, rng.dirichlet([2, 2, 2], len(LACKS_GREEN)))
    shares = SHARES * np.where(LACKS_GREEN[:, None, None], [1, 1, 0], 1)
    after = rng.multinomial(before, shares / shares.sum(axis=2, keepdims=True)).sum(axis=1)
    labels = ["Red", "Blue", "Green"]
    return [pd.DataFrame(x, columns=labels).rename_axis("unit") for x in (before, after)]


def count_absences(before, after):
    elections = read_elections(before, after)
    return find_absent_options(elections.areas[0], elections).sum()


def test_zero_is_an_absence_only_if_the_other_units_rule_out_chance():
    before, after = simulate_returns(600)
    assert count_absences(before, after) == LACKS_GREEN.sum()
    after.iloc[1] = [300, 299, 1]
    assert count_absences(before, after) == 0


@pytest.mark.parametrize("id_column", ["area", "unit"])
def test_empty_count_beside_zeros_is_an_absence(id_column):
    before, after = (votes.rename_axis(id_column) for votes in simulate_returns(600))
    after = after.mask(after.eq(0))
    after.iloc[1], after.iloc[2] = [300, 299, 1], [300, 300, 0]
    assert count_absences(before, after) == LACKS_GREEN.sum()


def test_paper_gradient_matches_finite_differences():
    elections = read_elections(*simulate_returns(600))
    [margins], ones = elections.areas, np.ones((3, 3))
    data = build_paper_data(margins, None, ones, ones, find_absent_options(margins, elections))
    point, direction = np.random.default_rng(0).normal(size=(2, data.poll.size + ones.size))
    gradient = np.empty_like(point)
    above, below, _ = (
        compute_paper_density(point + step * direction, data, gradient) for step in (1e-5, -1e-5, 0)
    )
    assert (above - below) / 2e-5 == pytest.approx(gradient @ direction, rel=1e-5)


@pytest.mark.calibration
def test_paper_samplers_recover_loyalty_where_the_party_stands():
    before, after = simulate_returns(600)
    means = []
    for sampler in ("nuts", mrpei.Gibbs(thinning=40)):
        model = mrpei.PaperModel(shape=1, rate=0.1)
        flows = mrpei.fit_transitions(before, after, model=model, sampler=sampler, jobs=1)
        votes = flows.table().set_index(["from", "to"])["votes"]
        means.append(votes / before["Green"][~LACKS_GREEN].sum())
        assert means[-1]["Green", "Green"] == pytest.approx(0.7, abs=0.06)
    np.testing.assert_allclose(*means, atol=0.02)
