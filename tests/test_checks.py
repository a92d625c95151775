"""Every check of a fit fails on some input, and is omitted where it cannot."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bambi import Prior
from saved_results import load_fixture

import mrpei
from generative import draw_neighbourhoods

SAMPLING = mrpei.Sampling(chains=2, warmup=60, draws=50, max_extension=1)
ODDS = 2 * np.eye(3)


def run_checks(before, after, **options):
    return mrpei.fit_transitions(before, after, sampling=SAMPLING, jobs=1, **options).checks()


def simulate_area(unit_count=40, **options):
    return draw_neighbourhoods(ODDS, unit_count, 800, np.random.default_rng(0), **options)


def test_bounds_fails_if_the_largest_unit_contradicts_the_model():
    area = simulate_area()
    assert run_checks(area.before, area.after)["bounds"].passed
    before, after = area.before.copy(), area.after.copy()
    before.loc["postal"], after.loc["postal"] = [20_000, 1000, 1000], [1000, 20_000, 1000]
    check = run_checks(before, after)["bounds"]
    assert not check.passed
    assert "A → B" in check.verdict


def test_bounds_fails_if_a_prior_contradicts_the_counts():
    """At most 20% of A's voters can have chosen B, and the prior says that 90% did."""
    before = pd.DataFrame({"unit": list("uvwx"), "A": [50, 48, 52, 50], "B": [10, 12, 8, 10]})
    prior = pd.DataFrame({"from": ["A"], "to": "B", "share": 0.9, "strength": 1e5})
    assert run_checks(before, before, model="paper")["bounds"].passed
    assert not run_checks(before, before, model="paper", prior=prior)["bounds"].passed


def test_goodman_fails_under_a_strong_neighbourhood_effect():
    checks = [
        run_checks(area.before, area.after)["goodman"]
        for area in (simulate_area(neighbourhood=0), simulate_area(neighbourhood=2))
    ]
    assert [check.passed for check in checks] == [True, False]


def test_sensitivity_fails_if_the_flows_follow_a_narrow_prior():
    area = simulate_area(4)
    model = mrpei.NeighbourhoodModel(loyalty_doubt=0.01, party_doubt=0.01, affinity_doubt=0.01)
    assert not run_checks(area.before, area.after, model=model)["sensitivity"].passed


def test_predictive_fails_if_units_scatter_more_than_the_model_allows(monkeypatch):
    area = simulate_area(tilt=np.random.default_rng(1).normal(0, 0.5, (40, 3)))
    model = mrpei.NeighbourhoodModel(dispersion_spread=0, shock_spread=0)
    monkeypatch.setattr(
        "mrpei.ei.neighbourhood.fit.compute_variant_weights", lambda _: {"main": 1.0}
    )
    assert not run_checks(area.before, area.after, model=model)["predictive"].passed


def test_predictive_can_fail_in_many_areas_of_two_units():
    flows = load_fixture("2-neighbourhood")
    units = flows.group("unit_fit").isel(row=np.zeros(100, int))
    units = units.assign(
        area=("row", np.arange(100) // 2), p_value=("row", np.resize([0.01, 0.5], 100))
    )
    draws = flows.draws.copy()
    draws["unit_fit"] = units
    assert not replace(flows, draws=draws).checks()["predictive"].passed


@pytest.mark.parametrize("ci_prob", [0.01, 0.999])
def test_ci_prob_changes_the_intervals_of_checks_but_no_verdict(ci_prob):
    flows = load_fixture("4-combined")
    expected = flows.checks()
    actual = replace(flows, settings={**flows.settings, "ci_prob": ci_prob}).checks()
    for name, check in expected.items():
        assert (actual[name].passed, actual[name].verdict) == (check.passed, check.verdict)
    for name in ("bounds", "sensitivity", "conflict"):
        assert not actual[name].table.equals(expected[name].table)


def test_poll_conflict_fails_if_past_votes_are_mislabelled():
    area = simulate_area(polled=0.05)
    poll = area.poll.replace({"past_vote": {"A": "B", "B": "A"}})
    assert not run_checks(area.before, area.after, poll=poll)["poll_conflict"].passed


def test_checks_that_cannot_fail_are_omitted():
    before = pd.DataFrame({"unit": ["u", "v"], "A": [60, 30], "B": [40, 70]})
    assert not {"predictive", "outliers"} & set(run_checks(before[:1], before[:1]))
    assert not run_checks(before, before[["unit"]].assign(C=100))


def test_survey_check_fails_if_the_prior_contradicts_the_survey():
    survey = pd.DataFrame({"voted": [0, 1] * 200})
    priors = {"Intercept": Prior("Normal", mu=2, sigma=0.01)}
    fit = mrpei.fit_turnout("voted ~ 1", survey, priors=priors, sampling=SAMPLING)
    assert not fit.check()["inside"].any()
