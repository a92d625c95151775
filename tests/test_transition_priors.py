"""The default model's prior for each kind of table, and the weights of its units."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrpei
from mrpei.api.transition_inputs import prepare_transitions
from mrpei.ei.neighbourhood.area import build_area_data
from mrpei.ei.neighbourhood.defaults import build_variants
from mrpei.ei.neighbourhood.terms import find_shared_terms
from mrpei.ei.neighbourhood.unit_weights import compute_unit_weights
from mrpei.ei.priors.predictors import build_size_predictors
from mrpei.io.reconcile.elections import TransitionInputs
from mrpei.io.reconcile.matching import MatchingOptions

SAMPLING = mrpei.Sampling(chains=2, warmup=50, draws=150, max_extension=1)
fit_short = partial(mrpei.fit_transitions, sampling=SAMPLING, jobs=1)


def build_returns(flows, rows, columns):
    """Return the two sides of an array of shape (units, from, to)."""
    sides = ((flows.sum(axis=2), rows), (flows.sum(axis=1), columns))
    return [pd.DataFrame(x, columns=list(labels)).rename_axis("unit") for x, labels in sides]


def simulate_flows(shares, concentration, unit_count=60, shock_sd=0.0):
    rng = np.random.default_rng(0)
    before = rng.multinomial(1000, rng.dirichlet(concentration, unit_count))
    odds = np.array(shares) * rng.lognormal(0, shock_sd, (unit_count, 1, len(shares[0])))
    return rng.multinomial(before, odds / odds.sum(axis=2, keepdims=True))


def get_shares(flows):
    return flows.table().set_index(["from", "to"])[["share", "share_low", "share_high"]]


def prepare_areas(before, after, **inputs):
    model = mrpei.NeighbourhoodModel()
    data = prepare_transitions(
        before, after, MatchingOptions(), TransitionInputs(**inputs), model, has_survey=False
    )
    variants = build_variants(model, data)
    areas = [build_area_data(x, data, variants["main"]) for x in data.nonempty_areas.values()]
    return variants, areas


@pytest.mark.parametrize(
    ("voters", "leaver_counts"),
    [("same", [2] * 5), ("same", [0, 1, 1, 2] * 25), ("different", [2] * 100)],
)
def test_tiny_unusual_units_do_not_move_an_area(voters, leaver_counts):
    flows = simulate_flows([[0.9, 0.1], [0.1, 0.9]], [4, 4], 100)
    tiny_units = [[[2 - count, count], [0, 0]] for count in leaver_counts]
    shares = get_shares(
        fit_short(*build_returns(np.r_[flows, tiny_units], "AB", "AB"), voters=voters)
    )
    assert shares.loc[("A", "A"), "share"] == pytest.approx(0.895, abs=0.03)


@pytest.mark.parametrize("jitter", [0, 1])
def test_copies_of_a_unit_have_the_weight_of_about_one(jitter):
    noise = np.random.default_rng(0).integers(0, jitter + 1, (2, 3, 12))
    before, after = np.array([[[500.0], [300], [200]], [[400], [350], [250]]]) + noise
    assert compute_unit_weights(before, after, 400).sum() == pytest.approx(1, abs=0.2)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_repeating_every_unit_adds_no_weight(seed, repeat_count):
    rng = np.random.default_rng(seed)
    counts = 1.0 * rng.multinomial(1000, rng.dirichlet([3, 3, 3], (2, 20))).transpose(0, 2, 1)
    assert compute_unit_weights(*counts, 400).sum() == pytest.approx(20)
    repeated = np.concatenate([k * counts for k in range(1, repeat_count + 1)], axis=2)
    assert compute_unit_weights(*repeated, 400).sum() == pytest.approx(20)


def test_polarised_groups_are_recovered():
    truth = [[0.93, 0.07], [0.25, 0.75]]
    returns = build_returns(simulate_flows(truth, [1, 2], shock_sd=0.2), "XY", "AB")
    shares = get_shares(fit_short(*returns, kind="groups"))
    for group, (expected, _) in zip("XY", truth, strict=True):
        assert shares.loc[(group, "A"), "share"] == pytest.approx(expected, abs=0.04)


def test_interval_covers_equal_groups_despite_a_confounded_slope():
    rng = np.random.default_rng(0)
    context = rng.normal(size=300)
    old = rng.binomial(2000, 0.2 + 0.02 * context + rng.normal(0, 0.02, 300))
    turnout = 0.5 - 0.03 * context + rng.normal(0, 0.05, 300)
    flows = rng.multinomial(np.c_[old, 2000 - old], np.c_[turnout, 1 - turnout][:, None])
    returns = build_returns(flows, ["Old", "Young"], ["Voted", "Nonvoter"])
    assert np.polyfit(old, returns[1]["Voted"], 1)[0] < -0.5  # so a regression gives under 10%
    _, low, high = get_shares(fit_short(*returns, kind="groups")).loc["Old", "Voted"]
    assert low < 0.5 < high


def test_losers_of_a_run_off_are_not_split_evenly():
    rng = np.random.default_rng(0)
    left = rng.normal(0, 0.4, (100, 1)) * [1, -1, 1, -1] + rng.normal(0, 0.15, (100, 4))
    odds = np.exp(left) * [35, 35, 15, 15]
    before = rng.multinomial(1000, odds / odds.sum(axis=1, keepdims=True))
    flows = rng.multinomial(before, [[0.99, 0.01], [0.01, 0.99], [0.88, 0.12], [0.12, 0.88]])
    returns = build_returns(flows, "ABCD", "AB")
    shares = get_shares(fit_short(*returns, kind="run-off", voters="different"))["share"]
    assert min(shares["A", "A"], shares["B", "B"]) > 0.96
    assert min(shares["C", "A"], shares["D", "B"]) > 0.8


def test_sensitivity_equals_a_refit_without_the_rival_model():
    returns = build_returns(simulate_flows([[0.7, 0.3], [0.2, 0.8]], [2, 2], 150), "AB", "AB")
    flows = fit_short(*returns, voters="same")
    assert any("without a neighbourhood effect" in note for note in flows.notes)
    refit = fit_short(*returns, voters="same", model=mrpei.NeighbourhoodModel(neighbourhood=1.15))
    check = flows.checks()["sensitivity"]
    assert (refit.table()["share"] - flows.table()["share"]).abs().max() > 0.05
    np.testing.assert_allclose(
        check.table["neighbourhood_higher"], refit.table()["share"], atol=0.03
    )


def test_rival_model_has_the_distortions_of_its_kind():
    returns = build_returns(simulate_flows(np.eye(2) + 0.2, [4, 4]), "AB", "AB")
    same, different = (prepare_areas(*returns, voters=x)[0] for x in ("same", "different"))
    for name in ("common_distortion", "pair_distortion"):
        assert getattr(different["no_effect"], name) == getattr(different["main"], name)
        assert getattr(different["no_effect"], name) > getattr(same["no_effect"], name)


def test_areas_share_no_affinity_of_a_ballot_position():
    labels = ["Red", "List 1", "Other"]
    returns = build_returns(simulate_flows(np.eye(3) + 0.2, [4, 4, 4]), labels, labels)
    _, areas = prepare_areas(*(x.assign(area=["N", "S"] * 30) for x in returns), voters="different")
    shared = find_shared_terms((area.term_indices for area in areas), has_survey=False)
    assert ("affinity_doubt", "Other", "Red") in shared
    assert not [x for x in shared if "List 1" in x and x[0] != "pair_distortion"]
    assert ("remainder_spread", "Other", "Red", "N") in set(areas[0].term_indices) - set(shared)


@pytest.mark.parametrize("option", [{"blocs": ["A+B", "C+D"]}, {"order": list("ABCD")}])
def test_stated_proximity_raises_the_odds_between_neighbours(option):
    returns = build_returns(simulate_flows(np.eye(4) + 0.1, [9] * 4), "ABCD", "ABCD")
    (plain,), (stated,) = (prepare_areas(*returns, **x)[1] for x in ({}, option))
    change = pd.DataFrame(stated.offset - plain.offset, *plain.labels.values())
    assert change.loc["A", "B"] > 0 > change.loc["A", "D"]
    assert [change.loc[x, x] for x in "ABCD"] == [0] * 4


def test_merged_parties_change_as_their_sum():
    before = pd.Series({"A": 30, "B": 20, "C": 50})
    after = pd.Series({"AB": 50, "C": 25, "New": 25})
    pair_mask = np.array([[1.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    change = build_size_predictors(before, after, pair_mask)["pair_change"]
    np.testing.assert_allclose(change.sum(axis=1), [0, 0, np.log(2)], atol=0.01)


def test_several_areas_fit_if_only_a_rival_model_has_weight():
    flows = simulate_flows([[0.9, 0.1], [0.1, 0.9]], [1, 1], 200)
    returns = (
        pd.concat({"N": x[:100], "S": x[100:]}, names=["area"])
        for x in build_returns(flows, "AB", "AB")
    )
    result = fit_short(*returns, voters="different")
    assert any("100% to a model without a neighbourhood" in note for note in result.notes)
    assert result.checks()["sensitivity"].table["loyalty_lower"].notna().all()


def test_apportioned_units_count_once_despite_rounding_residuals():
    factors = np.linspace(0.6, 3, 12)
    before, after = (np.outer(x, factors).round() for x in ([256, 405, 190], [251, 393, 207]))
    totals = np.maximum(before.sum(axis=0), after.sum(axis=0))
    balanced = (np.vstack([x, totals - x.sum(axis=0)]) for x in (before, after))
    assert compute_unit_weights(*balanced, 400).sum() < 1.5
