"""Both samplers of the paper's model against a PyMC reference, and against simulated truth."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from arviz_stats.base import array_stats
from monte_carlo import MAX_Z

import mrpei
from calibration import SAMPLERS, run_calibration
from elections import ELECTION_NAMES
from mrpei.core.numerics.lanes import LANE_COUNT, from_blocks, to_blocks
from mrpei.core.sampling.nuts import Nuts
from mrpei.core.sampling.sampler import sample_posterior
from mrpei.data.elections import Margins
from mrpei.ei.multinomial_dirichlet.density import compute_paper_density
from mrpei.ei.multinomial_dirichlet.terms import SAMPLED_VARIABLES, build_paper_data
from peers.plain_pymc import build_paper_model


def simulate_area(rng, row_count, column_count, unit_count, has_poll):
    """Return the counts and the priors, as arrays for the reference, and the same as tables."""
    flows = 1 + rng.poisson(rng.gamma(3, 4, (unit_count, row_count, column_count)))
    respondents = rng.binomial(flows - 1, 0.2 * has_poll) * rng.integers(0, 2, (unit_count, 1, 1))
    counts = flows.sum(axis=2), flows.sum(axis=1)
    shape, rate = rng.uniform([4, 1], [8, 3], (row_count, column_count, 2)).transpose(2, 0, 1)
    tables = {
        name: pd.DataFrame(votes, dtype=float).rename(index=str, columns="ABCDEF".__getitem__)
        for name, votes in zip(ELECTION_NAMES, counts, strict=True)
    }
    poll = pd.DataFrame(
        [
            (str(i), "ABCDEF"[r], "ABCDEF"[c], respondents[i, r, c])
            for i, r, c in np.argwhere(respondents)
        ],
        columns=["unit", "past_vote", "vote", "n"],
    )
    cells = pd.MultiIndex.from_product([tables["before"], tables["after"]], names=["from", "to"])
    prior = pd.DataFrame({"shape": shape.ravel(), "rate": rate.ravel()}, cells).reset_index()
    tables = {name: table.rename_axis("unit") for name, table in tables.items()}
    tables |= {"poll": poll.assign(area="all") if has_poll else None, "prior": prior}
    return (*counts, respondents, shape, rate), tables


def compile_reference_density(model, unit_count, row_count, column_count):
    """Change variables by automatic differentiation, with each row's sum as an extra Gamma.

    The units that pad the last block have only their prior.
    """
    log_alpha, z_input = pt.dmatrix(), pt.dtensor3()
    alpha, z = pt.exp(log_alpha), z_input.dimshuffle(2, 0, 1)
    saturation = alpha / (alpha + 1.13)
    q = (pt.sqrt((z - 1) ** 2 + (1.27 + 1.44 * saturation) ** 2) - (z - 1)) / 2
    quadratic = (0.357 - 0.207 * saturation) / alpha
    gamma = pt.exp(pt.log(alpha + 0.32) + z / pt.sqrt(alpha + 2) - quadratic * q**2)
    total = gamma[:unit_count].sum(axis=2)
    beta = gamma[:unit_count] / total[..., None]
    values = {
        model.rvs_to_values[model["alpha"]]: pt.specify_shape(alpha, (row_count, column_count)),
        model.rvs_to_values[model["beta"]]: pt.specify_shape(
            beta, (unit_count, row_count, column_count)
        ),
    }
    density = (
        pytensor.graph.graph_replace(model.logp(), values)
        + pm.logp(pm.Gamma.dist(alpha.sum(axis=1), 1), total).sum()
        + pm.logp(pm.Gamma.dist(alpha, 1), gamma[unit_count:]).sum()
        - (column_count - 1) * pt.log(total).sum()
        + pt.log(pt.grad(gamma.sum(), z)).sum()
        + log_alpha.sum()
    )
    inputs = [z_input, log_alpha]
    return pytensor.function(inputs, [density, *pt.grad(density, inputs)], mode="FAST_COMPILE")


@pytest.mark.parametrize("seed", range(8))
def test_density_and_gradient_match_the_reference(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count, unit_count = rng.integers([1, 2, 1], [7, 7, 45])
    arrays, tables = simulate_area(rng, row_count, column_count, unit_count, has_poll=seed % 2)
    margins = Margins("all", tables["before"], tables["after"])
    data = build_paper_data(margins, tables["poll"], *arrays[3:])
    model = build_paper_model(*arrays, default_transform=None)
    reference = compile_reference_density(model, unit_count, row_count, column_count)
    differences = []
    for point in rng.normal(0, 1.1, (3, data.poll.size + data.shape.size)):
        gradient = np.empty_like(point)
        density = compute_paper_density(point, data, gradient)
        z, log_alpha = np.split(point, [data.poll.size])
        z = from_blocks(z.reshape(data.poll.shape), len(data.poll) * LANE_COUNT)
        expected_density, d_z, d_log_alpha = reference(
            z, log_alpha.reshape(row_count, column_count)
        )
        expected_gradient = np.append(to_blocks(d_z), d_log_alpha)
        np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-7, atol=1e-7)
        differences.append(density - expected_density)
    assert np.ptp(differences) < 1e-6  # the kernel leaves out a constant


@pytest.fixture(name="reference_fit", scope="module", params=[False, True], ids=["no poll", "poll"])
def create_reference_fit(request):
    arrays, tables = simulate_area(np.random.default_rng(1), 3, 3, 11, has_poll=request.param)
    sampler = Nuts(build_paper_model(*arrays), SAMPLED_VARIABLES, target_acceptance=0.95)
    return tables, sample_posterior(sampler, sampling=mrpei.Sampling(draws=3000), cores=2).posterior


@pytest.mark.calibration
@pytest.mark.parametrize(
    "sampler", ["nuts", "gibbs", mrpei.Gibbs(plain_steps=True)], ids=["nuts", "gibbs", "plain"]
)
def test_posterior_matches_the_reference(reference_fit, sampler):
    tables, reference = reference_fit
    fit = mrpei.fit_transitions(
        **tables, model="paper", sampler=sampler, sampling=mrpei.Sampling(draws=3000)
    )
    posterior = fit.posterior.sortby(["from", "to"])
    for name in SAMPLED_VARIABLES:
        actual, expected = (
            np.moveaxis(draws[name].values.reshape(4, -1, 9), -1, 0)
            for draws in (posterior, reference)
        )
        for method, moment in (("mean", np.mean), ("sd", np.std)):
            error = np.hypot(*(array_stats.mcse(x, method=method) for x in (actual, expected)))
            # A larger Monte Carlo error would make the comparison vacuous.
            assert (error < 0.04 * expected.std(axis=(1, 2))).all()
            difference = moment(actual, axis=(1, 2)) - moment(expected, axis=(1, 2))
            assert (abs(difference) < MAX_Z * error).all()


@pytest.mark.calibration
@pytest.mark.parametrize("name", SAMPLERS)
def test_calibration_ranks_are_uniform(name):
    p_value, coverage = run_calibration(150, sampler=SAMPLERS[name])
    assert p_value > 1e-4  # the false alarm rate for a correct sampler
    # Half of the 12 quantities are taken as independent.
    assert coverage == pytest.approx(0.9, abs=MAX_Z * np.sqrt(0.9 * 0.1 / (150 * 6)))


@pytest.mark.calibration
def test_calibration_detects_a_wrong_prior():
    assert run_calibration(50, model=mrpei.PaperModel(rate=1))[0] < 1e-4
