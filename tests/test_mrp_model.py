"""Vote and turnout models: their priors, checks, smooths, dates and weights."""

import arviz
import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from bambi import Prior
from monte_carlo import MAX_Z
from scipy.special import expit

import mrpei
from mrpei import InputError
from mrpei.io.people import read_frame, read_survey

NATIONAL_FRAME = pd.DataFrame({"n": [1000]})
SHORT_RUN = {
    "sampling": mrpei.Sampling(chains=2, warmup=100, draws=200, max_extension=1),
    "jobs": 1,
}


def simulate_two_party_survey(rng, probability, **columns):
    return pd.DataFrame(
        {"vote": np.where(rng.random(len(probability)) < probability, "A", "B"), **columns}
    )


def get_share_of_a(shares, by=None):
    table = shares.totals() if by is None else shares.table(by).set_index(by)
    return table.query("party == 'A'")[["share", "share_low", "share_high"]].squeeze()


def test_model_prints_priors_before_fitting(no_fitting, country):
    wide_prior = Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=3))
    priors = {"common": Prior("Normal", mu={"Red": 0.5}, sigma=0.1), "(1 | Area)": wide_prior}
    model = mrpei.vote_model(
        "vote ~ sex + (1|region/area) + (1|area)",
        country.survey,
        areas=country.areas,
        priors=priors,
    )
    lines = [" ".join(line.split()) for line in str(model).splitlines()]
    mu = ", ".join("0.5" if x == "Red" else "0" for x in model.options)
    assert f"sex ~ Normal(mu: [{mu}], sigma: 0.1)" in lines
    assert "1|area ~ Normal(mu: 0, sigma: HalfNormal(sigma: 3))" in lines
    assert "1|region:area ~ Normal(mu: 0, sigma: HalfNormal(sigma: 0.5))" in lines


def test_turnout_prior_applies_to_log_odds_of_voting():
    priors = {"Intercept": Prior("Normal", mu=1.5, sigma=0.01)}
    fit = mrpei.fit_turnout(
        "voted ~ 1", pd.DataFrame({"voted": [0, 1]}), priors=priors, **SHORT_RUN
    )
    assert fit.build_predictor(read_frame(NATIONAL_FRAME))(0, 0)[0, 0] == pytest.approx(
        expit(1.5), abs=0.01
    )


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"height": Prior("Normal")}, "not in the model: 'height'"),
        ({"sex": 1.0}, "must be a bambi.Prior"),
        ({"sex": Prior("Normal", mu=1, sigma=1)}, "would change no choice"),
        ({"sex": Prior("Normal", mu={"Mauve": 1})}, "not an option: 'Mauve'"),
        ({"sex": Prior("Normal", sigma=-1)}, "sigma can't be -1"),
        ({"sex": Prior("Norman", sigma=1)}, "PyMC can't make"),
        ({"1|age": Prior("HalfNormal", sigma=1)}, "give a Prior as its sigma"),
    ],
)
def test_vote_model_rejects_invalid_priors(country, priors, message):
    with pytest.raises(InputError, match=message):
        mrpei.vote_model("vote ~ sex + (1|age)", country.survey, priors=priors)


def test_to_pymc_simulates_surveys_of_the_same_size(country):
    model = mrpei.vote_model("vote ~ sex + (1|age)", country.survey)
    choices = pm.draw(model.to_pymc()["choices"], random_seed=0)
    assert choices.sum() == country.survey["voted"].sum()


def test_predictive_check_detects_omitted_predictors(country):
    model = mrpei.vote_model("vote ~ sex", country.survey, areas=country.areas)
    prior, fit = model.prior_check(), mrpei.fit_model(model, **SHORT_RUN)
    assert (prior["predicted_high"] - prior["predicted_low"]).min() > 0.7
    assert fit.check("sex")["inside"].all()
    assert fit.check(["past_vote", "region"])["inside"].mean() < 0.4
    observed = country.survey.query("voted == 1")["vote"].value_counts(normalize=True)
    np.testing.assert_allclose(fit.check()["observed"], observed)


def test_intervals_of_tables_and_checks_follow_ci_prob(country):
    model = mrpei.vote_model("vote ~ sex", country.survey[:300])
    fit = mrpei.fit_model(model, **SHORT_RUN)
    columns = {fit.table: "effect", fit.check: "predicted", model.prior_check: "predicted"}
    for tabulate, column in columns.items():
        default, narrow = tabulate(), tabulate(ci_prob=0.5)
        assert narrow[column].equals(default[column])
        assert narrow[f"{column}_low"].gt(default[f"{column}_low"]).all()
        assert narrow[f"{column}_high"].lt(default[f"{column}_high"]).all()


def test_loo_matches_exact_cross_validation():
    fit = mrpei.fit_vote("vote ~ 1", pd.DataFrame({"vote": ["A"] * 70 + ["B"] * 30}))
    assert fit.loo().elpd == pytest.approx(
        70 * np.log(69.3 / 99.6) + 30 * np.log(29.3 / 99.6), abs=0.2
    )
    assert fit.to_arviz()["posterior_predictive"]["vote"].mean() == pytest.approx(0.3, abs=0.01)
    assert arviz.summary(fit.to_arviz(), var_names="effect").shape[0] == 2


@pytest.mark.calibration
def test_varying_slopes_recover_shares_by_area_and_group():
    rng = np.random.default_rng(0)
    area, group = rng.integers(0, 30, 20_000), rng.integers(0, 3, 20_000)
    truth = expit(rng.normal(0, 0.7, (30, 3)))
    survey = simulate_two_party_survey(
        rng, truth[area, group], area=area + 10, group=np.array([*"xyz"])[group]
    )
    frame = survey.groupby(["area", "group"]).size().rename("n").reset_index()
    fit = mrpei.fit_vote("vote ~ group + (group|area)", survey)
    shares = mrpei.poststratify(fit, frame, by=["area", "group"], polling_error=0)
    estimates = get_share_of_a(shares, ["area", "group"])
    assert fit.convergence.converged
    assert abs(estimates["share"] - truth.ravel()).mean() < 0.03
    assert (
        pd.Series(truth.ravel(), estimates.index).between(*estimates.iloc[:, 1:].T.values).mean()
        > 0.8
    )


def test_smooth_interpolates_unsampled_group():
    rng = np.random.default_rng(0)
    labels = np.array(["Under 20", *(f"{x}-{x + 9}" for x in range(20, 100, 10)), "100+"])
    age, truth = rng.choice([0, 1, 2, 3, 4, 5, 6, 8, 9], 1500), expit(np.linspace(-1.5, 1.5, 10))
    survey, frame = (
        simulate_two_party_survey(rng, truth[age], age=labels[age]),
        pd.DataFrame({"age": labels, "n": 1}),
    )
    smooth, pooled = (
        mrpei.estimate_shares(survey, frame, formula=formula, by="age", **SHORT_RUN)
        for formula in (None, "vote ~ (1|age)")
    )
    assert smooth.settings["formula"] == "vote ~ smooth(age)"
    assert list(get_share_of_a(smooth, "age").index) == list(labels)
    errors = [abs(get_share_of_a(x, "age")["share"] - truth).to_numpy() for x in (smooth, pooled)]
    assert errors[0][7] < 0.07 < errors[1][7]
    assert errors[0].mean() < errors[1].mean()


def test_smooth_requires_order_of_non_numeric_groups(country):
    with pytest.raises(InputError, match="can't put 'Degree', 'No degree' in order"):
        mrpei.vote_model("vote ~ smooth(education)", country.survey)
    model = mrpei.vote_model("vote ~ smooth(education, 'No degree', 'Degree')", country.survey)
    assert model.blocks[1].size == 1


def test_estimate_shares_predicts_last_day_of_fieldwork():
    rng = np.random.default_rng(0)
    day = rng.integers(0, 40, 20_000)
    survey = simulate_two_party_survey(
        rng, 0.4 + 0.005 * day, date=pd.Timestamp("2024-05-20") + pd.to_timedelta(day, "D")
    )
    shares = mrpei.estimate_shares(survey, NATIONAL_FRAME, **SHORT_RUN)
    assert shares.settings["formula"] == "vote ~ smooth(date)"
    assert get_share_of_a(shares)["share"] == pytest.approx(0.595, abs=0.025)


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %B %Y", "%b %d, %Y", "%Y-%m-%d 09:30"],
)
def test_read_survey_parses_common_date_formats(date_format):
    days = pd.date_range("2024-06-03", periods=5)
    parsed = read_survey(pd.DataFrame({"date": days.strftime(date_format), "vote": "A"})).rows[
        "date"
    ]
    assert parsed.tolist() == (days - pd.Timestamp(0)).days.tolist()


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["1/2/2024", "2/1/2024"], "day or the month first"),
        (["2024-06-01", "soon"], "row 2.*a date"),
    ],
)
def test_read_survey_rejects_ambiguous_or_invalid_dates(dates, message):
    with pytest.raises(InputError, match=message):
        read_survey(pd.DataFrame({"date": dates, "vote": "A"}))


def test_posterior_is_invariant_to_weight_scale(country):
    def sample_posterior(weight):
        survey = country.survey[:500].assign(**({} if weight is None else {"weight": weight}))
        return mrpei.fit_vote(
            "vote ~ sex + (1|area)", survey, sampling=mrpei.Sampling(2, 20, 20, 1), jobs=1
        ).posterior

    weight = np.resize([0.4, 2.7, 1.0], 500)
    assert sample_posterior(weight).equals(sample_posterior(1000 * weight))
    assert sample_posterior(1).equals(sample_posterior(None))
    with pytest.raises(InputError, match="'weight' must be a number of at least 0; got '-1'"):
        sample_posterior(-1)


def test_weights_apply_only_where_predictors_do_not_explain_them():
    rng = np.random.default_rng(0)
    group = rng.choice(["x", "y"], 4000)
    survey = simulate_two_party_survey(rng, np.full(4000, 0.5), group=group)
    frame = pd.DataFrame({"group": ["x", "y"], "n": 1})
    unweighted, by_group, by_vote = (
        get_share_of_a(mrpei.estimate_shares(survey.assign(weight=x), frame, polling_error=0))
        for x in (1, np.where(group == "x", 5, 1), np.where(survey["vote"] == "A", 3, 1))
    )
    # At an ESS of 1,000, the error of a 5% quantile is 0.067 posterior standard deviations.
    quantile_error = 0.067 * np.sqrt(0.25 / 4000)
    np.testing.assert_allclose(by_group, unweighted, atol=MAX_Z * np.sqrt(2) * quantile_error)
    assert by_vote["share"] == pytest.approx(
        3 * unweighted["share"] / (1 + 2 * unweighted["share"]), abs=0.005
    )
    effective_size = 4000 * 2**2 / 5
    width = 3.29 * np.sqrt(0.75 * 0.25 / effective_size)
    assert by_vote["share_high"] - by_vote["share_low"] == pytest.approx(width, rel=0.15)


def test_weights_correct_oversampled_area_without_area_term():
    votes = ["A"] * 700 + ["B"] * 300 + ["A"] * 200 + ["B"] * 800
    survey = pd.DataFrame({"vote": votes, "area": np.repeat(["Big", "Small"], 1000)})
    survey["weight"] = np.repeat([1.8, 0.2], 1000)
    assert get_share_of_a(mrpei.estimate_shares(survey, NATIONAL_FRAME, **SHORT_RUN))[
        "share"
    ] == pytest.approx(0.65, abs=0.01)


def test_loo_prefers_true_predictor_that_explains_weights():
    rng, woman = np.random.default_rng(0), np.arange(600) % 2
    survey = simulate_two_party_survey(rng, 0.3 + 0.4 * woman, woman=woman, weight=0.5 + woman)
    null_elpd, full_elpd = (
        mrpei.fit_vote(f"vote ~ {x}", survey, **SHORT_RUN).loo().elpd for x in ("1", "woman")
    )
    assert full_elpd > null_elpd + 15


def test_formula_accepts_reserved_column_name_and_categorical_call(country):
    areas = country.areas.rename(columns={"urban": "previous_share"})
    formula = "vote ~ previous_share + C(previous_share > 0.5)"
    fit = mrpei.fit_vote(formula, country.survey, areas=areas, previous=country.before)
    assert [block.size for block in fit.model.blocks] == [1, 1, 2]
    assert fit.convergence.converged


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": 5}, "one row for each respondent"),
        ({"age": np.arange(200) % 6}, "runs from 0 to 5 in survey, and from 18 to 89"),
        ({"date": ["2024-06-01", "2024-06-09"] * 99 + ["2024-06-05", "2042-06-05"]}, "row 200"),
    ],
)
def test_estimate_shares_rejects_miscoded_survey(no_fitting, columns, message):
    survey, frame = (
        pd.DataFrame({"vote": list("AB") * 100, **columns}),
        pd.DataFrame({"age": range(18, 90), "n": 1}),
    )
    with pytest.raises(InputError, match=message):
        mrpei.estimate_shares(survey, frame)


def test_notes_count_respondents_with_missing_values(country):
    survey = country.survey.query("voted == 1")[:100].reset_index(drop=True).assign(weight=1.5)
    survey.loc[:2, "age"], survey.loc[3:6, "vote"] = None, None
    survey.loc[7:11, "weight"], survey.loc[12:13, "weight"] = None, 0
    notes = " ".join(mrpei.vote_model("vote ~ smooth(age)", survey).notes)
    assert "uses 94 respondents, and leaves out 4 for naming no party, 2 for a weight of 0" in notes
    assert "5 lack a weight" in notes
    assert "3 rows lack 'age', and form a group of their own" in notes


def estimate_turnout(survey, **options):
    shares = mrpei.estimate_shares(survey, NATIONAL_FRAME, **SHORT_RUN, **options)
    return shares.posterior["voters"].mean().item() / 1000, get_share_of_a(shares)["share"]


def test_stated_likelihood_weights_turnout_and_votes():
    survey = pd.DataFrame({"vote": ["A", "B"] * 1000, "likelihood": [10, 5] * 1000})
    assert estimate_turnout(survey) == pytest.approx((0.75, 2 / 3), abs=0.01)
    with pytest.raises(InputError, match="nobody is above 1"):
        estimate_turnout(survey.assign(likelihood=survey["likelihood"] / 10))


def test_turnout_counts_undecided_as_voters():
    answers = ["A"] * 300 + ["B"] * 200 + ["Undecided"] * 300 + ["Would not vote"] * 200
    assert estimate_turnout(pd.DataFrame({"vote": answers})) == pytest.approx((0.8, 0.6), abs=0.01)


def test_validated_votes_set_turnout_level():
    validated = (
        [("A", 1, 1)] * 300 + [("B", 1, 1)] * 300 + [("B", 1, 0)] * 200 + [(None, 0, 0)] * 200
    )
    unvalidated = [("A", 1, None), ("B", 1, None)] * 1200 + [(None, 0, None)] * 600
    survey = pd.DataFrame(validated + unvalidated, columns=["vote", "voted", "voted_validated"])
    assert estimate_turnout(survey) == pytest.approx((0.6, 0.5), abs=0.01)
    assert estimate_turnout(survey, known_turnout=0.55)[0] == pytest.approx(0.55)


@pytest.fixture(name="bambi_fit", scope="module")
def create_bambi_fit(country):
    survey = country.survey[:700].merge(country.areas).query("area < 'Area 11'")
    survey = survey.rename(columns={"sex": "Sex"})
    formula = "vote ~ Sex + past_vote + scale(urban) + (education|area)"
    model = bambi.Model(formula, survey.query("voted == 1"), family="categorical")
    options = {"chains": 2, "draws": 100, "tune": 100, "random_seed": 0, "progressbar": False}
    return model, model.fit(inference_method="nutpie", **options)


@pytest.mark.calibration
def test_poststratified_bambi_fit_matches_bambi_predict(country, bambi_fit):
    model, draws = bambi_fit
    fit = mrpei.from_bambi(model, draws, areas=country.areas)
    shares = mrpei.poststratify(fit, country.frame, polling_error=0).posterior["share"]
    strata = country.frame.query("area == 'Area 03'").merge(country.areas)
    strata = strata.rename(columns={"sex": "Sex"}).replace("Nonvoter", "Did not vote")
    expected = model.predict(draws, data=strata, inplace=False)["posterior"]["p"]
    expected = np.average(expected.transpose(..., "vote_dim"), axis=2, weights=strata["n"])
    np.testing.assert_allclose(shares.sel(area="Area 03"), expected, atol=1e-9)

    red = shares.sel(party="Red").stack(sample=["chain", "draw"])
    assert abs(np.corrcoef(red.sel(area=["Area 11", "Area 12"]))[0, 1]) < 0.7
    with pytest.raises(InputError, match="Only in a Bambi model: 'Male'"):
        mrpei.poststratify(fit, country.frame.replace("Male", "Man"))
