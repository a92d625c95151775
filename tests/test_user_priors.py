"""A user's prior has the meaning that it has in Bambi, or is an error."""

import formulae
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from statsmodels.discrete.discrete_model import MNLogit

import mrpei
from mrpei import InputError
from mrpei.io.people import read_frame
from mrpei.mrp.engine.coefficients import CoefficientLayout
from mrpei.mrp.engine.fit import fit_mode
from mrpei.mrp.model.priors import Prior


def create_prior(name="Normal", **arguments):
    return Prior(name, arguments)


@pytest.fixture(name="survey", scope="module")
def create_survey():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "voted": rng.integers(0, 2, 200),
            "vote": rng.choice(list("ABC"), 200),
            "sex": rng.choice(["Female", "Male"], 200, p=[0.7, 0.3]),
            "code": rng.choice([2, 10, 11], 200),
            "age": rng.integers(18, 80, 200),
        }
    )


def predict_log_odds(fit, survey):
    rows = survey[["sex", "code", "age"]].assign(n=1, id=range(len(survey)))
    return logit(fit.build_predictor(read_frame(rows))(0, 0)[:, 0])


@pytest.mark.parametrize(
    "right_side",
    ["sex", "C(code)", "T(sex, 'Male')", "age", "scale(age)", "sex*C(code)", "sex*log(age)"],
)
def test_tight_prior_fixes_the_coefficients_of_bambis_design_matrix(survey, right_side):
    priors = {
        "common": create_prior(mu=0.1, sigma=1e-6),
        "Intercept": create_prior(mu=-0.7, sigma=1e-6),
    }
    fit = fit_mode(mrpei.turnout_model(f"voted ~ {right_side}", survey, priors=priors))
    design = formulae.design_matrices(right_side, survey, extra_namespace={"log": np.log})
    columns = np.asarray(design.common)[:, 1:]
    expected = -0.7 + 0.1 * (columns - columns.mean(axis=0)).sum(axis=1)
    np.testing.assert_allclose(predict_log_odds(fit, survey), expected, atol=1e-4)


def test_sampled_contrast_has_the_mean_and_sigma_of_its_prior(survey):
    priors = {"sex": create_prior(mu=1.5, sigma=0.02)}
    fit = mrpei.fit_turnout("voted ~ sex", survey, priors=priors, jobs=1)
    effect = fit.posterior["effect"].sel(option="Voter") * 2
    contrast = effect.sel(level="sex[Male]") - effect.sel(level="sex[Female]")
    assert contrast.mean() == pytest.approx(1.5, abs=0.02)
    assert contrast.std() == pytest.approx(0.02, rel=0.15)
    assert "relative to the reference level 'Female'" in " ".join(fit.notes)


def test_intercept_prior_is_not_absorbed_by_default_terms(survey):
    priors = {"Intercept": create_prior(mu=2, sigma=1e-6)}
    fit = fit_mode(mrpei.turnout_model("voted ~ sex + C(code) + age:sex", survey, priors=priors))
    assert predict_log_odds(fit, survey).mean() == pytest.approx(2, abs=1e-4)


def test_mu_of_a_party_shifts_the_contrast_of_that_party(survey):
    priors = {"sex": create_prior(mu={"A": 1.5}, sigma=1e-6)}
    fit = fit_mode(mrpei.vote_model("vote ~ sex", survey, priors=priors))
    frame = read_frame(pd.DataFrame({"sex": ["Female", "Male"], "n": 1}))
    female, male = np.log(fit.build_predictor(frame)(0, 0))
    contrasts = pd.Series(male - female, fit.model.options)
    assert (contrasts["A"] - contrasts[["B", "C"]]).tolist() == pytest.approx([1.5, 1.5], abs=1e-4)


@pytest.mark.parametrize(
    "prior",
    [
        create_prior(sigma=100),
        create_prior(mu={"A": 0.3}, sigma={"A": 0.2, "B": 1, "C": 5}),
    ],
)
def test_wide_prior_on_large_numbers_gives_the_maximum_likelihood(survey, prior):
    survey = survey.drop(columns="voted").assign(income=survey["age"] * 1000)
    fit = fit_mode(mrpei.vote_model("vote ~ income", survey, priors={"income": prior}))
    slopes = fit.run.posterior["effect"].sel(level="income", option=list("ABC")).values.ravel()
    reference = MNLogit.from_formula("code ~ age", survey.assign(code=survey["vote"].map(ord)))
    expected = reference.fit(disp=False).params.loc["age"]
    np.testing.assert_allclose(1000 * (slopes[1:] - slopes[0]), expected, rtol=1e-3)


def test_wide_prior_keeps_the_variance_of_each_difference_between_parties():
    survey = pd.DataFrame({"vote": list("AAABBC"), "x": [0, 1] * 3})
    prior = create_prior(mu={"A": 2}, sigma={"A": 3, "B": 4, "C": 12})
    layout = CoefficientLayout(mrpei.vote_model("vote ~ x", survey, priors={"x": prior}))
    draws = np.random.default_rng(0).normal(size=(1, 20_000, 6)) * layout.scale_priors.scales
    effects = layout.to_variables(np.ones((1, 20_000, 1)), draws)["effect"][0, :, 1]
    differences = effects[:, :1] - effects[:, 1:]
    assert differences.mean(axis=0) == pytest.approx([2, 2], abs=0.3)
    assert differences.std(axis=0) == pytest.approx([5, np.hypot(3, 12)], rel=0.03)


HYPERPRIOR = create_prior("HalfNormal", sigma=1)


@pytest.mark.parametrize(
    ("right_side", "priors", "message"),
    [
        ("sex", {"sex": create_prior(mu=dict.fromkeys("ABC", 1))}, "would change no choice"),
        ("sex", {"sex": create_prior("Cauchy", alpha=1, beta=1)}, "would change no choice"),
        ("age", {"age": HYPERPRIOR}, "would cancel"),
        ("sex", {"sex": create_prior(), "Sex": create_prior()}, "several keys for 'sex'"),
        ("sex", {"group_specific": create_prior(sigma=HYPERPRIOR)}, "has no effect"),
        ("(1|sex)", {"1|sex": create_prior(sigma=HYPERPRIOR, tau=2)}, "'tau' has no effect"),
        ("sex", {"sex": create_prior(sd=0.1)}, "'sd' has no effect"),
        ("(1|sex)", {"1|sex": create_prior(sigma=create_prior("HalfNormal", mu=3))}, "'mu' has no"),
        ("sex:C(code)", {"sex:C(code)": create_prior()}, "needs its main effects"),
        ("S(sex)", {"S(sex)": create_prior()}, r"Write C\(sex\)"),
        ("I(age > 99)", {"I(age > 99)": create_prior()}, "same for all respondents"),
    ],
)
def test_prior_without_its_effect_is_rejected(survey, right_side, priors, message):
    with pytest.raises(InputError, match=message):
        mrpei.vote_model(f"vote ~ {right_side}", survey, priors=priors)
