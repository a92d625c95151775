"""Anchoring on the previous result, false recall, and the polling error that a survey gets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mrpei
from mrpei.data.geography import CalibrationTargets
from mrpei.data.table import Table
from mrpei.mrp.engine.fit import fit_mode
from mrpei.mrp.frames.composition import add_composition
from mrpei.mrp.poststratify.anchoring import anchor_draws, fit_anchor
from mrpei.mrp.poststratify.discrepancy import measure_discrepancy
from mrpei.mrp.poststratify.recall import estimate_recall

LEFT = np.linspace(0.2, 0.6, 40)
PREVIOUS = np.column_stack([LEFT, 0.8 - LEFT, np.tile([0.1, 0.3], 20)])
PREVIOUS /= PREVIOUS.sum(axis=1, keepdims=True)
AREAS = [f"a{index:02}" for index in range(len(PREVIOUS))]


def draw_anchored_shares(survey, previous=PREVIOUS, area_votes=5e4, points=2.5, known=None):
    """Return draws by (draw, area, party), from a survey's shares without sampling error."""
    anchor = fit_anchor(survey, previous, np.full(len(survey), area_votes), points, known)
    draws = np.tile(survey, (1, 300, 1, 1))
    anchor_draws(draws, anchor, points, known, seed=0)
    np.testing.assert_allclose(draws.sum(axis=-1), 1)
    return draws[0]


def compute_swing(survey, previous=PREVIOUS):
    return fit_anchor(survey, previous, np.full(len(survey), 5e4), points=1e-6).swing


def fit_repeated_mode(model):
    """Return a fit with the mode as each of its 2 × 10 draws."""
    fit = fit_mode(model)
    posterior = fit.run.posterior.isel(chain=[0, 0], draw=[0] * 10)
    posterior = posterior.assign_coords(chain=range(2), draw=range(10))
    stats = xr.Dataset({"diverging": xr.zeros_like(posterior["chain"] * posterior["draw"], bool)})
    run = replace(fit.run, posterior=posterior, sample_stats=stats)
    return mrpei.ChoiceFit(model, run, fit.settings)


def expand_counts(counts):
    """Return a survey with each cell's rounded number of respondents."""
    return counts.index.repeat(counts.round().astype(int)).to_frame(index=False)


def get_note_codes(notes):
    return {note.code: note for note in notes}


def test_unchanged_survey_returns_previous_result():
    np.testing.assert_allclose(draw_anchored_shares(PREVIOUS).mean(axis=0), PREVIOUS, atol=0.007)


def test_flatter_survey_does_not_flatten_large_areas():
    flat = PREVIOUS.mean(axis=0) + 0.6 * (PREVIOUS - PREVIOUS.mean(axis=0))
    shares = draw_anchored_shares(flat, area_votes=3e6).mean(axis=0)
    assert abs(shares - PREVIOUS).mean() < 0.2 * abs(flat - PREVIOUS).mean()


def test_realignment_without_national_swing_is_followed():
    change = np.outer(np.tile([0.12, 0.12, -0.12, -0.12], 10), [1, -1, 0])
    shares = draw_anchored_shares(PREVIOUS + change, area_votes=3e6).mean(axis=0)
    assert abs(shares - PREVIOUS - change).mean() < 0.15 * abs(change).mean()


def test_swing_is_uniform_or_proportional_as_the_survey_shows():
    uniform = PREVIOUS + np.array([-0.06, 0.06, 0])
    np.testing.assert_allclose(compute_swing(uniform), uniform, atol=1e-6)
    previous = np.column_stack([LEFT, 1 - LEFT])
    proportional = np.column_stack([0.7 * LEFT, 1 - 0.7 * LEFT])
    error = abs(compute_swing(proportional, previous) - proportional).max()
    assert error < 0.6 * abs(LEFT - 0.12 - 0.7 * LEFT).max()


def test_new_party_keeps_its_surveyed_map():
    entrant = np.tile([0.05, 0.25], 20)[:, None]
    survey = np.hstack([PREVIOUS * (1 - entrant), entrant])
    shares = draw_anchored_shares(survey, np.pad(PREVIOUS, [(0, 0), (0, 1)]))
    np.testing.assert_allclose(shares.mean(axis=0), survey, atol=0.01)


def test_area_whose_large_parties_left_gets_wide_interval_and_warning():
    previous, survey = np.pad(PREVIOUS, [(0, 0), (0, 1)]), np.pad(PREVIOUS, [(0, 0), (0, 1)])
    previous[0], survey[0] = [0.55, 0.44, 0.01, 0], [0, 0, 0.75, 0.25]
    shares = draw_anchored_shares(survey, previous)
    low, high = np.quantile(shares[:, :2, 2], [0.05, 0.95], axis=0)
    assert not shares[:, 0, :2].any()
    assert high[0] - low[0] > 0.85 > 0.25 > high[1] - low[1]
    notes = fit_anchor(survey, previous, np.full(40, 5e4), 2.5).build_notes(AREAS)
    assert "In 'a00', parties" in get_note_codes(notes)["orphaned_votes"]


def test_large_polling_error_shrinks_national_change_and_known_result_overrides_it():
    survey = PREVIOUS + np.array([0.08, -0.08, 0])
    trusted, doubted = (
        (draw_anchored_shares(survey, points=x) - PREVIOUS)[..., 0].mean() for x in (1, 9)
    )
    assert trusted == pytest.approx(0.08, abs=0.003)
    assert 0 < doubted < 0.04
    known = CalibrationTargets("known", np.zeros(40, int), survey.mean(axis=0)[None])
    national = draw_anchored_shares(survey, points=9, known=known).mean(axis=1)
    assert abs(national - survey.mean(axis=0)).max() < 1e-7


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_false_recall_is_recovered_from_recalled_result(rate):
    true = np.array([[25.0, 15, 2], [1, 30, 2], [1, 9, 15]])
    reported = (1 - rate) * true + rate * np.diag(true.sum(axis=0))
    weighted = reported * (true.sum(axis=1) / reported.sum(axis=1))[:, None]
    recalled = pd.Series(reported.sum(axis=1), list("ABC"))
    table = pd.DataFrame(weighted, list("ABC"), list("ABC"))
    recall = estimate_recall(table, np.eye(3), recalled, sample_size=10**5, points=0)
    corrected = weighted * recall.factors
    corrected *= (true.sum(axis=1) / corrected.sum(axis=1))[:, None]
    assert recall.rate == pytest.approx(rate, abs=0.07)
    errors = [abs((x - true).sum(axis=0)).sum() for x in (corrected, weighted)]
    assert errors[0] < 0.2 * errors[1]


def test_polling_error_grows_with_distance_from_frame():
    frame = Table("frame", pd.DataFrame({"degree": ["No", "Yes"], "n": [75, 25]}))
    fair, skewed = (
        measure_discrepancy({"degree": {"No": 1 - x, "Yes": x}}, 10**4, frame) for x in (0.25, 0.75)
    )
    assert fair.selection == 0
    assert skewed.selection == pytest.approx(np.sqrt(np.log(3)), abs=0.001)
    points = skewed.compute_polling_error(has_previous=True)
    assert points > 3 * fair.compute_polling_error(has_previous=True)
    (note,) = skewed.build_notes("survey", points, is_estimated=True)
    assert note.is_warning
    assert "'degree' by 50 points" in note
    assert f"estimated at {points:g} points" in note


@pytest.fixture(name="election", scope="module")
def create_unchanged_election():
    """Return a frame, a previous result, and a survey of half of the areas with the same votes."""
    rng = np.random.default_rng(0)
    graduates = np.linspace(0.1, 0.8, len(AREAS))
    people = 1e5 * np.column_stack([1 - graduates, graduates])
    left = 1 / (1 + np.exp(np.array([0.8, -0.8]) + rng.normal(0, 0.3, (len(AREAS), 1))))
    cells = pd.MultiIndex.from_product([AREAS, ["No", "Yes"], list("AB")])
    votes = pd.Series((0.6 * people[..., None] * np.dstack([left, 1 - left])).ravel(), cells)
    votes = votes.rename_axis(["area", "degree", "vote"])
    frame = (votes.groupby(["area", "degree"]).sum() / 0.6).rename("n").reset_index()
    previous = votes.groupby(["area", "vote"]).sum().unstack().round().assign(electorate=10**5)
    survey = expand_counts(votes.loc[AREAS[::2]] / 200)
    return frame, previous.reset_index(), survey


@pytest.fixture(name="vote", scope="module")
def create_vote_fit(election):
    frame, previous, survey = election
    model = mrpei.vote_model("vote ~ degree", survey, previous=previous)
    return fit_repeated_mode(add_composition(model, Table("frame", frame)))


def test_composition_is_counted_once(election, vote):
    frame, previous, _ = election
    errors = []
    for fit in (vote, fit_repeated_mode(replace(vote.model, composition=None))):
        shares = (
            mrpei.poststratify(fit, frame, polling_error=0, anchor=False, jobs=1)
            .table()
            .query("party == 'A'")
        )
        errors.append(abs(shares["share"].to_numpy() - previous["A"] / 6e4).mean())
    assert errors[0] < min(0.01, errors[1] / 3)


def test_anchored_groups_sum_to_areas_and_survive_saving(election, vote, tmp_path):
    vote.save(tmp_path)
    grouped = mrpei.poststratify(mrpei.load(tmp_path), election[0], by=["area", "degree"], jobs=1)
    posterior = grouped.posterior
    xr.testing.assert_equal(
        posterior["share"], mrpei.poststratify(vote, election[0], jobs=1).posterior["share"]
    )
    votes = (posterior["group_share"] * posterior["group_voters"]).values.reshape(2, 10, -1, 2, 2)
    np.testing.assert_allclose(votes.sum(axis=3), posterior["share"] * posterior["voters"], 1e-6)
    assert "anchor_weights" in get_note_codes(grouped.notes)
    unbiased = mrpei.poststratify(vote, election[0], polling_error=0, jobs=1)
    assert "100% in the national" in get_note_codes(unbiased.notes)["anchor_weights"]


def test_polling_error_of_zero_keeps_national_shares_and_anchors_areas():
    flat = PREVIOUS.mean(axis=0) + 0.6 * (PREVIOUS - PREVIOUS.mean(axis=0)) + [0.03, -0.03, 0]
    anchor = fit_anchor(flat, PREVIOUS, np.full(40, 3e6), points=0, min_local_points=2.5)
    draws = np.tile(flat, (1, 100, 1, 1))
    anchor_draws(draws, anchor, 0, None, seed=0)
    assert abs(draws.mean(axis=2) - flat.mean(axis=0)).max() < 0.007
    assert draws[..., 0].mean(axis=(0, 1)).std() > 0.9 * PREVIOUS[:, 0].std()
    assert draws[..., 0].std(axis=1).min() > 0.005


def test_overstated_turnout_is_anchored_on_previous_turnout(election, vote):
    frame, _, survey = election
    survey = survey.drop(columns="vote").assign(voted=np.arange(len(survey)) % 10 > 0)
    turnout = fit_repeated_mode(mrpei.turnout_model("voted ~ degree", survey))
    rates = [
        mrpei.poststratify(vote, frame, turnout=turnout, jobs=1, **options)
        .posterior["voters"]
        .mean()
        for options in ({}, {"polling_error": 0}, {"anchor": False}, {"known_turnout": 0.7})
    ]
    np.testing.assert_allclose(np.array(rates) / 1e5, [0.6, 0.6, 0.9, 0.7], atol=0.01)


def test_area_without_previous_votes_has_turnout_of_other_areas(election):
    frame, previous, survey = election
    previous = previous.copy()
    previous.loc[0, ["A", "B"]] = 0
    vote = fit_repeated_mode(mrpei.vote_model("vote ~ degree", survey, previous=previous))
    survey = survey.drop(columns="vote").assign(voted=np.arange(len(survey)) % 10 > 0)
    turnout = fit_repeated_mode(mrpei.turnout_model("voted ~ degree", survey))
    voters = mrpei.poststratify(vote, frame, turnout=turnout, jobs=1).posterior["voters"]
    np.testing.assert_allclose(voters.mean(["chain", "draw"]) / 1e5, 0.6, atol=0.015)


@pytest.mark.parametrize(("named_count", "code"), [(75, "inferred_ballot"), (2, "assumed_ballot")])
def test_party_without_previous_votes_stands_where_respondents_show_it(election, named_count, code):
    frame, previous, survey = election
    previous = previous.assign(C=[0] + [100] * 39)
    survey = survey.sample(frac=1, random_state=0)
    survey.loc[survey.query("area == 'a00'").index[:named_count], "vote"] = "C"
    model = mrpei.vote_model("vote ~ (1|area)", survey, previous=previous)
    table = mrpei.poststratify(fit_repeated_mode(model), frame, jobs=1).table()
    share = table.query("area == 'a00' and party == 'C'")["share"].item()
    assert share == pytest.approx(0.25 if code == "inferred_ballot" else 0, abs=0.04)
    assert "ballot" in get_note_codes(model.notes)[code].remedy
