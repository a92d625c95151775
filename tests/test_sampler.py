import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

from mrpei import InputError, Sampling
from mrpei.core.sampling.convergence import compute_diagnostics
from mrpei.core.sampling.nuts import Nuts
from mrpei.core.sampling.sampler import sample_posterior


@pytest.fixture(name="normal_sampler", scope="module")
def create_normal_sampler():
    with pm.Model(coords={"party": ["A", "B"]}) as model:
        pm.Normal("x", [1, -2], [0.5, 3], dims="party")
    return Nuts(model)


def test_pymc_model_gives_labelled_posterior_draws(normal_sampler):
    draws = sample_posterior(normal_sampler, sampling=Sampling(draws=1000))
    x = draws.posterior["x"].sel(party="B")
    assert draws.convergence.converged
    assert x.sizes == {"chain": 4, "draw": 1000}
    assert float(x.mean()) == pytest.approx(-2, abs=0.3)
    assert float(x.std()) == pytest.approx(3, rel=0.1)


def test_skewed_posterior_is_sampled_without_bias():
    with pm.Model() as model:
        pm.Gamma("x", 1.5, 1, shape=2)
    logs = np.log(
        sample_posterior(Nuts(model), sampling=Sampling(draws=10_000)).posterior["x"].values
    )
    # Four standard errors. Trajectories that are not reversible miss by three times as much.
    assert logs.mean() == pytest.approx(special.digamma(1.5), abs=0.02)
    assert logs.var() == pytest.approx(special.polygamma(1, 1.5), abs=0.035)


def test_short_run_is_extended_identically_on_any_core_count(normal_sampler):
    short = Sampling(draws=10, max_extension=1)
    assert not sample_posterior(normal_sampler, sampling=short).convergence.converged

    longer = Sampling(draws=10, max_extension=3)
    serial, parallel = (
        sample_posterior(normal_sampler, sampling=longer, cores=cores) for cores in (1, 4)
    )
    assert serial.convergence.runs[0].draws == 30
    xr.testing.assert_identical(serial.posterior, parallel.posterior)
    unthinned = sample_posterior(normal_sampler, sampling=Sampling(draws=30, max_extension=1))
    np.testing.assert_array_equal(serial.posterior["x"], unthinned.posterior["x"][:, 2::3])
    assert not sample_posterior(normal_sampler, sampling=longer, seed=1).posterior.equals(
        serial.posterior
    )


def test_run_that_cannot_converge_stops_early():
    with pm.Model() as model:
        x = pm.Flat("x", shape=6)
        pm.Potential("two_wells", -300 * pm.math.sum((x**2 - 1) ** 2))
    verdict = sample_posterior(Nuts(model, target_acceptance=0.99)).convergence
    assert not verdict.converged
    assert verdict.runs[0].draws < 16 * 500


def test_divergences_cause_retry_with_smaller_steps():
    with pm.Model() as model:
        pm.Potential("quartic", -pm.math.sum(pm.Flat("x", shape=2) ** 4))
    sampler = Nuts(model, target_acceptance=0.2)
    first_attempt = sample_posterior(sampler, sampling=Sampling(max_extension=1))
    assert first_attempt.convergence.runs[0].divergent > 0.01
    assert sample_posterior(sampler).convergence.converged


def test_diagnostics_fail_stuck_chains_but_not_constants():
    noise = xr.DataArray(np.random.default_rng(0).normal(size=(4, 500)))
    assert compute_diagnostics("run", [noise, 0 * noise + 1], 0, 500).converged
    assert not compute_diagnostics(
        "run", [noise, 0 * noise + np.arange(4)[:, None]], 0, 500
    ).converged
    assert not compute_diagnostics("run", [noise, noise * np.nan], 0, 500).converged


def test_sampling_rejects_single_chain():
    with pytest.raises(InputError, match="chains must be at least 2; got 1"):
        Sampling(chains=1)
