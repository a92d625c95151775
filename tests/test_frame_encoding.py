"""A frame is encoded with the survey's state, whatever other rows the frame has."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mrpei
from mrpei import InputError
from mrpei.io.people import read_frame
from mrpei.mrp.engine.fit import fit_mode


@pytest.fixture(name="survey", scope="module")
def create_survey():
    rng = np.random.default_rng(0)
    age, sex = rng.integers(18, 66, 600), rng.choice(["Female", "Male"], 600)
    probability = expit((age - 40) / 15 + (sex == "Male"))
    vote = np.where(rng.random(600) < probability, "A", "B")
    return pd.DataFrame({"vote": vote, "age": age, "sex": sex})


def predict_rows(fit, **columns):
    return fit.build_predictor(read_frame(pd.DataFrame({**columns, "n": 1})))(0, 0)


@pytest.mark.parametrize(
    ("term", "equivalent"),
    [
        ("I(age - np.mean(age))", "age"),
        ("I(age / np.max(age))", "age"),
        ("I((age - np.mean(age)) / np.std(age))", "scale(age)"),
        ("I(age > np.median(age))", "I(age > {median})"),
        ("binary(sex)", "I(sex == 'Female')"),
        ("binary(sex, 'Female')", "I(sex == 'Female')"),
        ("bs(age, knots=np.quantile(age, np.full(1, 0.5)))", "bs(age, df=4)"),
    ],
)
def test_summary_of_rows_is_taken_from_the_survey(survey, term, equivalent):
    equivalent = equivalent.format(median=survey["age"].median())
    actual, expected = (
        predict_rows(fit_mode(mrpei.vote_model(f"vote ~ {x}", survey)), age=[50, 60], sex="Male")
        for x in (term, equivalent)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "term", ["np.cumsum(age)", "np.argsort(age)", "np.roll(age, 1)", "(1|np.sort(age))"]
)
def test_call_that_reads_other_rows_is_rejected(survey, term):
    with pytest.raises(InputError, match="depends on the other rows"):
        mrpei.vote_model(f"vote ~ {term}", survey)


@pytest.mark.parametrize("term", ["bs(age, df=5)", "bs(log(age), df=4):sex"])
def test_spline_is_clamped_with_a_note(survey, term):
    fit = fit_mode(mrpei.vote_model(f"vote ~ {term}", survey))
    predictions = predict_rows(fit, age=[16, 18, 65, 95], sex="Male")
    np.testing.assert_allclose(predictions[[0, 3]], predictions[[1, 2]])
    frame = pd.DataFrame({"age": [16, 40, 95], "sex": ["Male", "Female", "Male"], "n": 1})
    (note,) = fit.check_frame(read_frame(frame))
    assert "clamped to the survey's range" in note
    assert "2 rows" in note


@pytest.mark.parametrize(
    ("term", "message"),
    [("binary(sex)", "same values in the survey and the frame"), ("I(age == 30)", "one coding")],
)
def test_call_on_a_column_with_another_coding_is_rejected(survey, term, message):
    frame = pd.DataFrame({"sex": ["F", "M"], "age": ["18-34", "35+"], "n": 1})
    with pytest.raises(InputError, match=message):
        mrpei.vote_model(f"vote ~ {term}", survey).check_frame(read_frame(frame))
