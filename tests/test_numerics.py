"""The fast routines of the core, against reference implementations."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from mrpei.core.intervals import OnlineSummary, summarize_draws
from mrpei.core.numerics import vector_math
from mrpei.core.numerics.compiling import notify_on_compile
from mrpei.core.numerics.lanes import LANE_COUNT, select_if_positive, sum_lanes, view_lanes
from mrpei.core.numerics.raking import rake_tables

SHAPES = st.tuples(st.integers(1, 6), st.integers(1, 6), st.integers(1, 20))


def compile_for_floats_and_lanes(function):
    """Compile a function of one number both ways, and check that the two agree to the bit."""
    on_float = numba.njit(lambda x: function(x))

    @numba.njit
    def apply_in_place(values):
        view_lanes(values)[0] = function(view_lanes(values)[0])

    def evaluate_both(x):
        values = np.ones((1, LANE_COUNT))
        values[0, 3] = x
        apply_in_place(values)
        assert values[0, 3] == on_float(x)
        return values[0, 3]

    return evaluate_both


exp, log = (
    compile_for_floats_and_lanes(vector_math.compute_exp),
    compile_for_floats_and_lanes(vector_math.compute_log),
)
lgamma = compile_for_floats_and_lanes(numba.njit(lambda x: vector_math.compute_lgamma(x)[0]))
digamma = compile_for_floats_and_lanes(numba.njit(lambda x: vector_math.compute_lgamma(x)[1]))


@given(st.floats(-300, 300))
def test_exp_matches_reference(x):
    assert exp(x) == pytest.approx(math.exp(x), rel=1e-13, abs=0)


@given(st.floats(1e-300, 1e300) | st.floats(0.5, 2))
def test_log_matches_reference(x):
    assert log(x) == pytest.approx(math.log(x), rel=1e-13, abs=1e-15)


@given(st.floats(1e-100, 1e20) | st.floats(0.01, 20))
def test_lgamma_and_digamma_match_reference(x):
    assert lgamma(x) == pytest.approx(math.lgamma(x), rel=1e-12, abs=1e-12)
    assert digamma(x) == pytest.approx(special.digamma(x), rel=1e-11, abs=1e-12)


@numba.njit
def combine_lanes(values):
    a, b = view_lanes(values)[0], view_lanes(values)[1]
    total = 1.0
    total += select_if_positive(a, max(a, b) / 2, -math.sqrt(abs(b))) * min(3 - a, b)
    return sum_lanes(total)


@given(st.integers(0, 1000))
def test_lane_operations_match_numpy(seed):
    a, b = values = np.random.default_rng(seed).normal(size=(2, LANE_COUNT))
    expected = 1 + np.where(a > 0, np.maximum(a, b) / 2, -np.sqrt(abs(b))) * np.minimum(3 - a, b)
    assert combine_lanes(values) == pytest.approx(expected.sum())


@given(st.integers(2, 4), st.integers(10, 300), st.integers(0, 1000), st.floats(0.01, 0.999))
def test_online_summary_matches_summary_of_all_draws(chains, draws, seed, ci_prob):
    rng = np.random.default_rng(seed)
    values = rng.gamma(0.3, size=(chains, draws, 5)).cumsum(axis=1) * rng.choice([-1, 0, 1], 5)
    summary, pending = OnlineSummary(chains, draws, ci_prob), list(map(iter, values))
    for chain in rng.permutation(np.arange(chains).repeat(draws)):
        summary.add_draw(chain, next(pending[chain]))
    np.testing.assert_allclose(
        summary.compute_summary(), list(summarize_draws("x", values, ci_prob).values()), rtol=1e-6
    )


@given(SHAPES, st.integers(0, 1000))
def test_raking_matches_iterative_proportional_fitting(shape, seed):
    rng = np.random.default_rng(seed)
    seeds, target = rng.uniform(0.1, 1, (2, *shape))
    rows, columns = target.sum(axis=1), target.sum(axis=0)
    expected = seeds.copy()
    for _ in range(300):
        expected *= (rows / expected.sum(axis=1))[:, None]
        expected *= columns / expected.sum(axis=0)
    np.testing.assert_allclose(rake_tables(seeds, rows, columns, 1e-12), expected, rtol=1e-8)


@given(SHAPES, st.integers(0, 1000))
def test_raking_meets_margins_for_any_seeds(shape, seed):
    rng = np.random.default_rng(seed)
    seeds = np.exp(rng.uniform(-300, 5, shape)) * rng.integers(0, 5, shape)
    target = rng.poisson(rng.gamma(0.2, 100, shape)).astype(float)
    raked = rake_tables(seeds, target.sum(axis=1), target.sum(axis=0))
    assert raked.min() >= 0
    for axis in (0, 1):
        np.testing.assert_allclose(raked.sum(axis=axis), target.sum(axis=axis), atol=1e-8)


def test_compilation_is_reported_only_for_package_kernels():
    calls = []
    with notify_on_compile(lambda: calls.append(True)):
        for module in (None, "mrpei.kernel"):
            names = {"__name__": module}
            exec("def double(x): return 2 * x", names)
            assert numba.njit(names["double"])(2) == 4
            assert len(calls) == (1 if module else 0)
