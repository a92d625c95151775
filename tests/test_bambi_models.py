"""A user's Bambi model works wherever a model of `fit_vote` does."""

import bambi
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mrpei
from mrpei import InputError
from mrpei.io.people import read_frame


@pytest.fixture(name="survey", scope="module")
def create_survey():
    rng = np.random.default_rng(0)
    values = {
        "vote": ["Blue", "Green", "Red"],
        "voted": ["no", "yes"],
        "past_vote": ["Blue", "Did not vote", "Red"],
        "Sex": ["Female", "Male"],
        "area": [1, 2, 10],
        "age": range(18, 66),
        "owner": [False, True],
    }
    return pd.DataFrame({name: rng.choice(x, 300) for name, x in values.items()})


@pytest.fixture(name="frame", scope="module")
def create_frame(survey):
    return survey.drop(columns=["vote", "voted"]).drop_duplicates().assign(n=10)


def create_draws(model):
    """Return random draws with the variables of `model.fit`, which takes seconds to compile."""
    rng, variables = np.random.default_rng(0), {}
    for name, term in model.parameters["p"].terms.items():
        groups = {key: x for key, x in term.coords.items() if key.endswith("__factor_dim")}
        columns = {key: x for key, x in term.coords.items() if key not in groups}
        coords = {"chain": range(2), "draw": range(10), **model.response_term.coords, **columns}
        if groups:
            variables[f"{name}_sigma"] = xr.DataArray(
                rng.random([*map(len, coords.values())]), coords
            )
        coords |= groups
        variables[name] = xr.DataArray(rng.normal(0, 0.1, [*map(len, coords.values())]), coords)
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def convert_model(formula, data, family="categorical", **options):
    model = bambi.Model(formula, data, family=family, **options)
    return mrpei.from_bambi(model, create_draws(model))


def predict_rows(fit, rows):
    return fit.build_predictor(read_frame(rows))(1, 2)


@pytest.mark.parametrize(
    "right_side",
    [
        "0 + Sex*scale(age) + (past_vote|area)",
        "S(past_vote) + owner + (1|Sex:area) + bs(age, knots=knots)",
        "I(past_vote == 'Did not vote') + C(age > 40) + (poly(age, 2)|Sex)",
    ],
)
def test_saved_model_predicts_as_bambi_does(survey, frame, tmp_path, right_side):
    model = bambi.Model(
        f"vote ~ {right_side}", survey, family="categorical", extra_namespace={"knots": [30, 50]}
    )
    draws = create_draws(model)
    mrpei.from_bambi(model, draws).save(tmp_path)
    expected = model.predict(draws, data=frame, inplace=False)["posterior"]["p"]
    expected = expected.isel(chain=1, draw=2).transpose(..., "vote_dim")
    np.testing.assert_allclose(predict_rows(mrpei.load(tmp_path), frame), expected, atol=1e-9)
    assert not list(tmp_path.glob("*.parquet"))


def test_model_gives_cell_priors_checks_pages_and_forecasts(survey, frame, tmp_path):
    vote = convert_model("vote ~ past_vote + (1|area)", survey)
    turnout = convert_model("voted ~ Sex", survey, "bernoulli")
    table = mrpei.cell_priors(vote, frame, turnout=turnout).table()
    assert set(table["from"]) == {"Blue", "Nonvoter", "Red"}
    assert set(table["to"]) == {"Blue", "Green", "Red", "Nonvoter"}
    observed = survey.groupby("Sex")["vote"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(vote.check("sex")["observed"], observed)
    assert "past_vote[Red]" in set(vote.table()["level"])
    shares = mrpei.poststratify(vote, frame, turnout=turnout, jobs=1)
    assert shares.baselines(national=True)["raw"].sum() == pytest.approx(1)
    shares.save(tmp_path)
    previous = pd.DataFrame({"area": [1, 2, 10], "Blue": 300, "Green": 250, "Red": 350})
    forecast = mrpei.forecast_shares(previous, fit=tmp_path)
    np.testing.assert_allclose(
        *(x.totals().set_index("party")["share"].sort_index() for x in (forecast, shares)),
        atol=0.02,
    )
    with pytest.raises(InputError, match=r"use the bambi\.Model"):
        vote.model.prior_check()


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("vote['Red']", ("Red", "Blue")),
        ("vote", ("Blue", "Red")),
        ("binary(vote, 'Red')", ("Red", "Blue")),
        ("I(vote != 'Red')", ("Blue", "Red")),
    ],
)
def test_binary_options_are_named_by_the_rows_that_bambi_used(survey, frame, response, expected):
    data = survey.assign(age=survey["age"].mask(survey["vote"].eq("Green")))
    data.loc[:9, "vote"] = None
    data.loc[data["age"].isna(), "area"] = 99
    fit = convert_model(f"{response} ~ age + (1|area)", data, "bernoulli", dropna=True)
    assert fit.metadata.options == expected
    assert set(mrpei.poststratify(fit, frame, jobs=1).totals()["party"]) == set(expected)


@pytest.mark.parametrize(
    ("response", "family", "sign"),
    [("voted['yes']", "bernoulli", 1), ("voted", "bernoulli", -1), ("voted", "categorical", 1)],
)
def test_turnout_model_predicts_voting_whichever_level_is_the_success(
    survey, frame, response, family, sign
):
    model = bambi.Model(f"{response} ~ 1", survey, family=family)
    draws = create_draws(model)
    fit = mrpei.from_bambi(model, draws)
    voter, nonvoter = predict_rows(fit, frame)[0]
    assert (fit.metadata.name, fit.metadata.options) == ("turnout", ("Voter", "Nonvoter"))
    assert np.log(voter / nonvoter) == pytest.approx(
        sign * draws["posterior/Intercept"][1, 2].item()
    )


@pytest.mark.parametrize(
    ("term", "ages"),
    [("I(age - np.mean(age))", [65]), ("binary(Sex)", [65]), ("bs(age, df=4)", [95])],
)
def test_frame_is_encoded_with_the_state_of_the_survey(survey, term, ages):
    fit = convert_model(f"vote ~ {term}", survey, extra_namespace={"np": np})
    rows = pd.DataFrame({"age": [65, 20], "Sex": ["Male", "Female"], "n": 1})
    actual = predict_rows(fit, rows[:1].assign(age=ages))
    np.testing.assert_allclose(actual, predict_rows(fit, rows)[:1])


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("Sex + 1|area", "character 15: unexpected '\\|'"),
        ("rank(age)", "depends on the other rows"),
    ],
)
def test_misread_formula_is_rejected(survey, right_side, message):
    with pytest.raises(InputError, match=message):
        convert_model(f"vote ~ {right_side}", survey, extra_namespace={"rank": pd.Series.rank})


def test_new_group_gets_the_sigma_of_each_column(survey):
    model = bambi.Model("vote['Red'] ~ (Sex|area)", survey, family="bernoulli")
    draws = create_draws(model)
    draws["posterior/1|area_sigma"].values[:] = 0
    draws["posterior/Sex|area_sigma"].values[:] = 2
    areas = pd.DataFrame({"area": range(1, 401)})
    frame = areas.merge(pd.DataFrame({"Sex": ["Female", "Male"], "n": 1}), how="cross")
    probabilities = predict_rows(mrpei.from_bambi(model, draws), frame)[20:]
    log_odds = np.log(probabilities[:, 0] / probabilities[:, 1]).reshape(-1, 2)
    assert log_odds.std(axis=0) == pytest.approx([0, 2], rel=0.15, abs=1e-9)
