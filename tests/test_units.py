"""Flows by unit."""

import numpy as np
import pandas as pd
import pytest

import mrpei
from generative import draw_election

ESTIMATE_COLUMNS = ["votes", "votes_low", "votes_high"]
SHORT_SAMPLING = mrpei.Sampling(warmup=50, draws=50, max_extension=1)
EXTENDED_SAMPLING = mrpei.Sampling(warmup=50, draws=10, max_extension=3)


@pytest.mark.parametrize(
    "model_options",
    [{}, {"model": "paper"}, {"sampler": mrpei.Gibbs(thinning=20)}],
    ids=["neighbourhood", "paper", "gibbs"],
)
@pytest.mark.parametrize(
    "sampling", [SHORT_SAMPLING, EXTENDED_SAMPLING], ids=["unextended", "extended"]
)
def test_unit_flows_sum_to_unit_counts_and_area_flows(model_options, sampling):
    country = mrpei.simulate(mrpei.CountrySettings(areas=2, units=11, parties=2))
    options = {"poll": country.poll, "sampling": sampling, "jobs": 1, **model_options}
    fit = mrpei.fit_transitions(country.before, country.after, by_unit=True, **options)
    units = fit.units()
    areas = units.groupby(["area", "from", "to"], sort=False)["votes"].sum()
    np.testing.assert_allclose(areas, fit.table()["votes"], rtol=1e-9)
    for dim, returns, share in (("from", "before", "share"), ("to", "after", "origin_share")):
        sums = units.groupby(["unit", dim])[["votes", share]].sum()
        counted = getattr(country, returns).set_index(["unit", "party"])["votes"]
        np.testing.assert_allclose(sums["votes"].loc[counted.index], counted, atol=1e-6)
        np.testing.assert_allclose(sums[share], 1)

    area_fit = mrpei.fit_transitions(country.before, country.after, **options)
    pd.testing.assert_frame_equal(area_fit.table(), fit.table())
    with pytest.raises(mrpei.InputError, match="by_unit=True"):
        area_fit.units()


@pytest.mark.parametrize(
    "sampling", [SHORT_SAMPLING, EXTENDED_SAMPLING], ids=["unextended", "extended"]
)
@pytest.mark.parametrize("ci_prob", [0.5, 0.9])
def test_single_unit_has_the_intervals_of_its_area(fit_either, sampling, ci_prob):
    returns = pd.DataFrame({"unit": ["x", "empty"], "A": [60, 0], "B": [40, 0], "Gone": 0})
    fit = fit_either(returns, returns, by_unit=True, sampling=sampling, ci_prob=ci_prob)
    units = fit.units().set_index("unit")
    pd.testing.assert_frame_equal(units.loc["x"].reset_index(drop=True), fit.table(), rtol=1e-6)
    assert units.loc["empty", ESTIMATE_COLUMNS].eq(0).all(axis=None)


def test_unit_intervals_cover_the_true_flows(fit_either):
    rng = np.random.default_rng(0)
    before = rng.multinomial(2000, rng.dirichlet([3, 3, 3], 200))
    rows = np.stack([rng.dirichlet(row, 200) for row in 1 + 4 * np.eye(3)], axis=1)
    truth = rng.multinomial(before, rows)
    names = pd.Index([f"u{i:03}" for i in range(200)], name="unit")
    returns = (pd.DataFrame(truth.sum(axis), names, list("ABC")) for axis in (2, 1))
    sampling = mrpei.Sampling(chains=2, warmup=150, draws=300, max_extension=1)
    fit = fit_either(*returns, by_unit=True, sampling=sampling, voters="same")
    units = fit.units().sort_values(["unit", "from", "to"])
    is_covered = (units["votes_low"] <= truth.ravel()) & (truth.ravel() <= units["votes_high"])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.04)


def test_unit_flows_are_invariant_to_jobs_and_survive_saving(fit_either, tmp_path):
    election = draw_election(1 + 8 * np.eye(3), 20, 500, 0, np.random.default_rng(0))
    options = {"by_unit": True, "sampling": SHORT_SAMPLING}
    serial, parallel = (
        fit_either(election.before, election.after, jobs=jobs, **options) for jobs in (1, 4)
    )
    assert serial.units().equals(parallel.units())
    serial.save(tmp_path)
    assert mrpei.load(tmp_path).units().equals(serial.units())
    assert len(pd.read_csv(tmp_path / "flows_units.csv")) == 20 * 9
