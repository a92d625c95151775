import bambi
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import mrpei
from mrpei import InputError
from mrpei.io.geography import read_geography
from mrpei.io.people import read_frame, read_survey
from mrpei.mrp.model.default_formula import build_default_formula
from mrpei.mrp.model.respondents import describe_vote

SAMPLING = mrpei.Sampling(chains=2, warmup=150, draws=200, max_extension=1)


def draw_choices(rng, utility, options):
    return np.array(options)[(utility + rng.gumbel(size=utility.shape)).argmax(axis=1)]


def test_vote_model_recovers_parameters():
    rng = np.random.default_rng(0)
    parties, areas = list("ABCD"), [f"a{k}" for k in range(80)]
    previous = pd.DataFrame(rng.multinomial(5000, rng.dirichlet([4] * 4, 80)), areas, parties)
    area, past, young = (rng.integers(0, n, 20_000) for n in (80, 4, 2))
    age_effects = np.array([0.6, -0.6, 0.2, -0.2])
    utility = (
        0.7 * np.log(previous.to_numpy() / 5000 + 0.01)[area]
        + rng.normal(0, 0.3, (80, 4))[area]
        + 2.0 * np.eye(4)[past]
        + np.outer(young - 0.5, age_effects)
    )
    survey = pd.DataFrame(
        {
            "area": np.array(areas)[area],
            "past_vote": np.array(parties)[past],
            "age": np.array(["old", "young"])[young],
            "vote": draw_choices(rng, utility, parties),
        }
    )
    formula = "vote ~ age + (1|past_vote) + (1|area)"
    fit = mrpei.fit_vote(formula, survey, previous=previous.rename_axis("area"), jobs=1)
    draws = fit.posterior
    assert fit.convergence.converged
    for values, truth in (
        (draws["previous_share"] + draws["previous_share_by_party"].mean("option"), 0.7),
        (draws["loyalty"], 2.0),
        (draws["spread"].sel(term="1|area"), 0.3),
        (draws["effect"].sel(level="age[young]", option=parties), age_effects / 2),
    ):
        mean, sd = values.mean(["chain", "draw"]), values.std(["chain", "draw"])
        assert (abs(mean - truth) < 3.5 * sd).all()
        assert (sd < 0.07).all()


def test_turnout_model_matches_maximum_likelihood():
    rng = np.random.default_rng(1)
    survey = pd.DataFrame({"Net income": rng.lognormal(10, 1, 5000)})
    design = sm.add_constant(np.log(survey))
    survey["voted"] = rng.logistic(design @ [-7.5, 0.8]) > 0
    logit = sm.Logit(survey["voted"], design).fit(disp=False)
    frame = read_frame(pd.DataFrame({"net income": [3e3, 2e4, 2e5], "n": 1}))
    predict = mrpei.fit_turnout("voted ~ log(`Net income`)", survey).build_predictor(frame)
    draws = np.array([predict(chain, draw)[:, 0] for chain in range(4) for draw in range(500)])
    expected = logit.get_prediction(sm.add_constant(np.log([3e3, 2e4, 2e5])))
    np.testing.assert_allclose(draws.mean(axis=0), expected.predicted, atol=0.003)
    np.testing.assert_allclose(draws.std(axis=0), expected.se, rtol=0.15)


@pytest.mark.parametrize(
    "terms", ["age * sex", "bs(urban, df=4) + sex * urban", "C(voted_before) + I(urban ** 2)"]
)
def test_formula_has_the_column_space_of_bambi(country, terms):
    survey = country.survey.query("voted == 1").merge(country.areas)
    survey["voted_before"] = survey["past_vote"].ne("Did not vote").astype(int)
    design, _ = mrpei.vote_model(f"vote ~ {terms}", survey).survey_design
    actual = design.to_matrix().toarray()[:, : -design.term_sizes[-1]]
    expected = bambi.Model(f"voted_before ~ {terms}", survey).parameters["mu"].design.common
    rank = np.linalg.matrix_rank
    assert (
        rank(np.hstack([actual, expected.design_matrix]))
        == rank(actual)
        == rank(expected.design_matrix)
    )


UNSAMPLED = ["Area 11", "Area 12"]


@pytest.fixture(name="shares", scope="module")
def create_shares(country):
    """Two areas have no respondents, and Green does not stand in the first."""
    ballot = country.results.query("area != 'Area 01' or party != 'Green'")
    survey = country.survey[~country.survey["area"].isin(UNSAMPLED)].copy()
    survey.loc[survey.index[:50], "age"] = None
    return mrpei.estimate_shares(
        survey, country.frame, areas=country.areas, previous=country.before, ballot=ballot, jobs=1
    )


def test_estimate_shares_recovers_area_shares(country, shares):
    table = shares.table().merge(country.results).query("area != 'Area 01'")
    truth = table["votes"] / table.groupby("area")["votes"].transform("sum")
    assert shares.convergence.converged
    assert table["area"].nunique() == 11
    assert (table["share"] - truth).abs().mean() < 0.025
    assert truth.between(table["share_low"], table["share_high"]).mean() > 0.75
    voters = shares.posterior["voters"].sum("area").mean().item()
    assert voters == pytest.approx(country.results["votes"].sum(), rel=0.03)


def test_unsampled_areas_have_wider_and_weakly_correlated_draws(shares):
    red = shares.posterior["share"].sel(party="Red").stack(sample=["chain", "draw"])
    sd = np.arcsin(np.sqrt(red)).std("sample")  # on this scale it is independent of the share
    assert sd.sel(area=UNSAMPLED).mean() > sd.median()
    assert abs(np.corrcoef(red.sel(area=UNSAMPLED))[0, 1]) < 0.5


def test_party_off_the_ballot_gets_zero_and_dropped_answers_are_noted(shares):
    row = shares.table().set_index(["area", "party"]).loc["Area 01", "Green"]
    assert row[["share", "share_high", "win_probability"]].tolist() == [0, 0, 0]
    np.testing.assert_allclose(shares.posterior["share"].sum("party"), 1)
    notes = " ".join(shares.notes)
    assert "for naming a party that does not stand in their area" in notes
    assert "lack 'age', and form a group of their own" in notes


def test_totals_and_changes_match_previous_result(country, shares):
    totals, table = shares.totals(), shares.table().set_index(["area", "party"])
    assert totals["seats"].sum() == pytest.approx(12)
    assert totals["share"].sum() == pytest.approx(1)
    before = country.before.query("area == 'Area 05'").groupby("party")["votes"].sum()
    row = table.loc["Area 05", "Red"]
    assert row["change"] == pytest.approx(row["share"] - before["Red"] / before.sum())
    assert row["previous_winner"] == before.idxmax()


def test_saved_shares_load_unchanged(shares, no_report, tmp_path):
    shares.save(tmp_path)
    loaded = mrpei.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.table(), shares.table())
    assert (loaded.convergence, loaded.notes) == (shares.convergence, shares.notes)


def test_turnout_weights_groups_and_non_answers_are_not_parties():
    answers = [("x", "A", 1)] * 800 + [("x", "B", 0)] * 200
    answers += [("y", "B", 1)] * 400 + [("y", "Would not vote", None)] * 600
    survey = pd.DataFrame([*answers, ("x", "Undecided", None)], columns=["group", "vote", "voted"])
    frame = pd.DataFrame({"group": list("xy"), "n": 1000})
    totals = mrpei.estimate_shares(survey, frame, sampling=SAMPLING, jobs=1).totals()
    assert totals["party"].tolist() == ["A", "B"]
    assert totals["share"][0] == pytest.approx(2 / 3, abs=0.01)
    assert totals["seats"].isna().all()


def test_national_survey_intervals_cover_area_shares(country):
    census = country.frame.groupby(["area", "age"], as_index=False)["n"].sum()
    survey = country.survey.drop(columns="area")
    shares = mrpei.estimate_shares(survey, census, turnout=False, sampling=SAMPLING, jobs=1)
    table = shares.table().merge(country.results)
    truth = table["votes"] / table.groupby("area")["votes"].transform("sum")
    assert truth.between(table["share_low"], table["share_high"]).mean() > 0.8


def test_party_without_respondents_gets_small_share(country):
    ballot = pd.concat([country.results, pd.DataFrame({"area": ["Area 12"], "party": "Own"})])
    survey = country.survey.query("area != 'Area 12'")
    vote = mrpei.fit_vote("vote ~ (1|area)", survey, ballot=ballot, sampling=SAMPLING, jobs=1)
    estimate = mrpei.poststratify(vote, country.frame).table().query("party == 'Own'").iloc[-1]
    assert 0 < estimate["share_low"] < estimate["share"] < 0.04
    draw_count = SAMPLING.chains * SAMPLING.draws
    assert estimate["win_probability"] < 0.02 + 3 * np.sqrt(0.02 / draw_count)  # binomial error


def test_default_formula_quotes_column_names():
    name = "__import__('os').abort() + 1"
    survey = read_survey(pd.DataFrame({name: list("abc"), "vote": list("ABA")}))
    frame, geography = read_frame(pd.DataFrame({name: list("abc"), "n": 1})), read_geography()
    formula, _ = build_default_formula("vote", survey, frame, geography)
    assert describe_vote(formula, survey, geography).predictors.columns == [name.replace(" ", "_")]


def test_add_past_vote_meets_margins_and_preserves_associations(country):
    census = country.frame.groupby(["area", "age"], as_index=False)["n"].sum()
    frame = mrpei.add_past_vote(census, country.survey, country.before)
    for margin in (["area", "age"], ["area", "past_vote"]):
        np.testing.assert_allclose(*(x.groupby(margin)["n"].sum() for x in (frame, country.frame)))
    truth, split = (x.groupby(["age", "past_vote"])["n"].sum() for x in (country.frame, frame))
    independent = np.outer(*(truth.groupby(level=k).sum() for k in (0, 1))).ravel() / truth.sum()
    assert abs(split - truth).sum() < 0.5 * abs(independent - truth).sum()


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda c: {"formula": "vote ~ (1|"}, "can't be read"),
        (lambda c: {"formula": "voted ~ age"}, "must start with 'vote ~'"),
        (lambda c: {"formula": "vote ~ height"}, "survey has no column 'height'"),
        (lambda c: {"formula": "vote ~ log(urban - 1)", "areas": c.areas}, "not a finite number"),
        (lambda c: {"turnout_formula": "voted ~ nothing(age)"}, "can't be evaluated"),
        (
            lambda c: {"formula": "vote ~ sex", "frame": c.frame.rename(columns={"sex": "gender"})},
            "frame has no column 'sex'",
        ),
        (
            lambda c: {"frame": c.frame.replace("18-29", "Under 30")},
            "Only in survey: '18-29'. Only in frame: 'Under 30'",
        ),
        (lambda c: {"frame": c.frame.query("area != 'Area 02'")}, "not in frame: 'Area 02'"),
        (lambda c: {"areas": c.areas.replace("Region 2", "region 1")}, "only in letter case"),
        (lambda c: {"areas": c.areas.assign(age=range(12))}, "'age' is .* rename one column"),
        (
            lambda c: {"survey": c.survey.drop(columns="area"), "previous": c.before},
            "survey needs a column 'area', to be joined to previous",
        ),
        (lambda c: {"areas": c.areas[1:]}, "not in areas: 'Area 01'"),
        (lambda c: {"ballot": c.results.replace("Red", "Rot")}, "not in ballot: 'Red'"),
        (lambda c: {"survey": c.survey.assign(vote="Red")}, "from 2 to 100 parties; got 1"),
        (lambda c: {"turnout_survey": c.survey.query("voted == 1")}, "both voters and non-voters"),
    ],
)
def test_estimate_shares_rejects_invalid_input_before_fitting(
    no_fitting, country, make_arguments, message
):
    with pytest.raises(InputError, match=message):
        mrpei.estimate_shares(
            **{"survey": country.survey, "frame": country.frame} | make_arguments(country)
        )
