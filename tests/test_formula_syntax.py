"""Every token of a formula takes effect, or is an error that gives its position and a remedy."""

import re

import pandas as pd
import pytest

import mrpei
from mrpei import InputError
from mrpei.cli import main

SURVEY = pd.DataFrame(
    {
        "vote": list("AB") * 30,
        "voted": [1, 1, 1, 0] * 15,
        "sex": ["Female", "Male", "Male"] * 20,
        "degree": ["None", "Bachelor's", "Master's", "None", "None"] * 12,
        "age": range(18, 78),
        "income": [x**2 % 17 + 1 for x in range(60)],
        "area": list("vwxyz") * 12,
    }
)
FRAME = SURVEY.drop(columns=["vote", "voted"]).assign(n=1)


@pytest.mark.parametrize(
    ("prefix", "suffix", "remedy"),
    [
        ("sex + 1", "|area", "its own parentheses"),
        ("sex", ", age, (1|area)", "not with commas"),
        ("sex", ") + age", "matching '('"),
        ("sex ", "age", "Join terms with '+'"),
        ("sex ", "(1|area)", "Add '+'"),
        ("(1|area) ", "%in% sex", "Join terms with '+'"),
        ("age ", "> 30", "inside I()"),
        ("age", "^2", "'**'"),
        ("age", "**2", "inside I()"),
        ("age", "*age", "with itself"),
        ("age:sex", ":age", "with itself"),
        ("(age + sex)", "*(age + sex)", "with itself"),
        ("age/", "10", "inside I()"),
        ("age ", "- income", "I(a - b)"),
        ("age*sex ", "- sex:age", "removes no earlier term"),
        ("sex", ":(age|area)", "its own parentheses"),
        ("sex", "*(age + income + (1|area))", "its own parentheses"),
        ("(age|area", "|sex)", "its own parentheses"),
        ("(1", "|1 + area)", "needs columns"),
        ("(age + sex ", "+ 0|area)", "start with 0"),
        ("(age + sex ", "- 1|area)", "start with 0"),
        ("", "sex[Male]", "I(sex == 'Male')"),
        ("I(18 < age ", "< 30)", "Multiply them"),
        ("I(-age", "**2)", "Add parentheses"),
        ("bs", "(age, df=4, df=5)", "Give each once"),
        ("", "`net income", "closing `"),
        ("sex ", "~ age", "at most one '~'"),
        ("(1|area", "", "Add the missing"),
    ],
)
def test_syntax_error_gives_position_and_remedy(prefix, suffix, remedy):
    expected = rf"character {len('vote ~ ' + prefix) + 1}: .*{re.escape(remedy)}"
    with pytest.raises(InputError, match=expected):
        mrpei.vote_model(f"vote ~ {prefix}{suffix}", SURVEY)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("vote[A] ~ sex", "must start with 'vote ~'"),
        ("vote ~ C(sex, age)", "unsupported arguments"),
        ("vote ~ T(sex, 'Other')", "reference level of 'sex' is not in the data"),
        ("vote ~ (1|T(sex, 'Male'))", "has no reference level"),
        ("vote ~ log(age, income)", "takes 1 positional"),
        ("vote ~ smooth(sex, 'Male', 'Female', 'Male')", "each of its groups once"),
        ("vote ~ I((age + 1) * income) + I(age + 1 * income)", "differ in their parentheses"),
        ("vote ~ (1|bs(age, df=4))", "several columns"),
    ],
)
def test_ignored_argument_is_rejected(formula, message):
    with pytest.raises(InputError, match=message):
        mrpei.vote_model(formula, SURVEY)


@pytest.mark.parametrize(
    ("right_side", "expected"),
    [
        ("sex*age - sex:age", ["sex", "age"]),
        ("(sex + age)**2", ["sex", "age", "sex:age"]),
        ("sex + (0 + age|area)", ["sex", "age|area"]),
        ("(1 + age|area)", ["1|area", "age|area"]),
        ("(1|sex/area)\n + I(-(age**2))", ["I(-age ** 2)", "1|sex", "1|sex:area"]),
        ("""smooth(degree, 'None', "Bachelor's", "Master's")""", None),
    ],
)
def test_valid_formula_keeps_its_terms(right_side, expected):
    model = mrpei.vote_model(f"vote ~ {right_side}", SURVEY)
    assert list(model.priors) == ["Intercept", *(expected or [right_side])]


def test_constant_term_has_a_note():
    notes = mrpei.vote_model("vote ~ I(sex == 'male')", SURVEY).notes
    assert "has no effect" in notes[-1]


@pytest.mark.parametrize("option", ["--formula=vote", "--turnout-formula=voted"])
def test_command_rejects_leftover_tokens_before_fitting(no_fitting, tmp_path, capsys, option):
    SURVEY.to_csv(survey := tmp_path / "survey.csv", index=False)
    FRAME.to_csv(frame := tmp_path / "frame.csv", index=False)
    arguments = [str(survey), str(frame), f"{option} ~ sex + 1|area", f"--out={tmp_path / 'out'}"]
    assert main(["mrp", *arguments]) == 2
    assert "unexpected '|'" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x, y", "character 2: unexpected ','"),
        ("~ x + 1|y", "character 8: unexpected '|'"),
        ("x + 1|y", "character 6: unexpected '|'"),
        ("np.cumsum(x)", "depends on the other rows"),
    ],
)
def test_covariate_formula_is_checked_before_fitting(no_fitting, country, formula, message):
    units = country.before[["area", "unit"]].drop_duplicates()
    covariates = units.assign(x=range(len(units)), y=[0, 1] * (len(units) // 2))
    with pytest.raises(InputError, match=re.escape(message)):
        mrpei.fit_transitions(
            country.before, country.after, covariates=covariates, covariate_formula=formula
        )
