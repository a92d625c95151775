"""A short run of the simulation-based calibration of the default transition model."""

from dataclasses import replace

from neighbourhood_calibration import EXPERIMENTS, MODEL, compute_p_value, run_experiment

FALSE_ALARM_RATE = 1e-3


def run_briefly(name, replicate_count, **changes):
    return run_experiment(replace(EXPERIMENTS[name], replicate_count=replicate_count, **changes))


def test_ranks_are_uniform_under_the_prior():
    assert compute_p_value(run_briefly("one-area", 15)) > FALSE_ALARM_RATE


def test_a_wrong_prior_is_detected():
    ranks = run_briefly("one-area", 6, model=replace(MODEL, neighbourhood=0.0))
    assert compute_p_value(ranks) < FALSE_ALARM_RATE


def test_the_end_to_end_experiment_ranks_flows_and_totals():
    ranks = run_briefly("end-to-end", 1)
    assert ranks.shape == (1, 18)
    assert ranks.gt(0).all(axis=None)
    assert ranks.lt(1).all(axis=None)
