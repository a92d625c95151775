"""A saved vote or turnout model predicts as before, and by default holds no respondents."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mrpei
from mrpei import InputError
from mrpei.data.formula.blocks import TermBlock
from mrpei.data.formula.slopes import EncodingRules
from mrpei.io.people import read_frame
from mrpei.mrp.engine.fit import fit_mode
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.priors import Prior

SAVED = Path(__file__).parent / "saved"
RESPONDENT_COUNT = 337
FRAME = pd.DataFrame(
    {
        "area": list("xxyyzz"),
        "sex": ["Female", "Male"] * 3,
        "past_vote": list("ABABAB"),
        "age": [20, 30, 45, 60, 75, 99],
        "income": [10, 20, 30, 40, 50, 60],
        "n": 100,
    }
)


@pytest.fixture(name="survey", scope="module")
def create_survey():
    rng = np.random.default_rng(0)
    choices = {"vote": "ABC", "past_vote": "AB", "area": "xy", "sex": ["Female", "Male"]}
    columns = {name: rng.choice(list(x), RESPONDENT_COUNT) for name, x in choices.items()}
    return pd.DataFrame(columns).assign(
        age=rng.integers(18, 80, RESPONDENT_COUNT),
        income=rng.uniform(5, 70, RESPONDENT_COUNT).round(6),
        weight=rng.uniform(0.5, 2, RESPONDENT_COUNT).round(6),
    )


@pytest.fixture(name="fit", scope="module")
def create_fit(survey):
    sampling = mrpei.Sampling(chains=2, warmup=30, draws=10, max_extension=1)
    formula = "vote ~ sex + income + bs(age, df=4) + (1|past_vote) + (1|area)"
    return mrpei.fit_vote(formula, survey, sampling=sampling, jobs=1)


def fit_public_mode(model):
    return mrpei.ChoiceFit(**vars(fit_mode(model)))


def test_default_save_holds_no_respondents(fit, survey, tmp_path):
    fit.save(tmp_path)
    names = sorted(path.name for path in tmp_path.glob("[!.]*"))
    assert names == ["effects.csv", "model.json", "posterior.nc", "run.json"]
    tree = xr.load_datatree(tmp_path / "posterior.nc", engine="h5netcdf")
    assert sorted(tree.children) == ["posterior", "sample_stats"]
    assert all(RESPONDENT_COUNT not in group.sizes.values() for group in tree.subtree)
    text = (tmp_path / "model.json").read_text() + (tmp_path / "run.json").read_text()
    assert not [x for x in [*survey["income"], *survey["weight"]] if str(x) in text]


def test_fit_without_respondents_is_poststratified_as_before(fit, tmp_path):
    fit.save(tmp_path / "first")
    mrpei.load(tmp_path / "first").save(tmp_path / "second")
    loaded = mrpei.load(tmp_path / "second")
    assert repr(loaded) == repr(fit)
    expected, actual = (mrpei.poststratify(x, FRAME, by="sex", jobs=1) for x in (fit, loaded))
    pd.testing.assert_frame_equal(actual.table(), expected.table())
    assert actual.notes == expected.notes
    assert mrpei.cell_priors(loaded, FRAME).table().equals(mrpei.cell_priors(fit, FRAME).table())
    with pytest.raises(InputError, match="Only in survey: 'Male'"):
        mrpei.poststratify(loaded, FRAME.replace("Male", "Man"))
    for method in (
        loaded.check,
        loaded.to_arviz,
        actual.baselines,
        lambda: mrpei.fit_model(loaded.model),
        lambda: loaded.save(tmp_path / "third", keep_respondents=True),
    ):
        with pytest.raises(InputError, match="keep_respondents=True"):
            method()
    assert not (tmp_path / "third").exists()


def test_replacing_a_fit_removes_its_respondents(fit, tmp_path):
    fit.save(tmp_path / "fit", keep_respondents=True)
    assert mrpei.load(tmp_path / "fit").check("sex").equals(fit.check("sex"))
    fit.save(tmp_path / "fit", replace=True)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("right_side", "priors"),
    [
        ("poly(age, 2) + poly(income, 2, raw=True) + center(income):binary(sex)", {}),
        ("smooth(age) + smooth(sex, 'Male', 'Female') + (income|area) + I(age > 99)", {}),
        ("C(np.where(age > np.mean(age), 'old', 'young')) + bs(age, df=3)", {}),
        ("sex*age", {"common": Prior("Normal", {"mu": {"B": 0.01}, "sigma": 0.1})}),
    ],
)
def test_encoder_state_survives_saving(survey, tmp_path, right_side, priors):
    original = fit_public_mode(mrpei.vote_model(f"vote ~ {right_side}", survey, priors=priors))
    original.save(tmp_path)
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)
    loaded = mrpei.load(tmp_path)
    expected, actual = (x.build_predictor(read_frame(FRAME))(0, 0) for x in (original, loaded))
    np.testing.assert_array_equal(actual, expected)
    assert repr(loaded) == repr(original)


def test_call_that_is_not_data_is_rejected_before_writing(survey, tmp_path):
    with pytest.raises(InputError, match=r"got 'np\.sinc'"):
        fit_public_mode(mrpei.vote_model("vote ~ np.sinc(income)", survey)).save(tmp_path / "fit")
    assert not list(tmp_path.iterdir())


def test_format_4_fit_keeps_the_encoding_that_it_was_fitted_with(tmp_path):
    directory = shutil.copytree(SAVED / "format-4-vote", tmp_path / "fit")
    frame = read_frame(directory / "frame.tsv")
    expected = mrpei.load(directory).build_predictor(frame)(1, 3)
    run, survey = directory / "run.json", pd.read_parquet(directory / "survey.parquet")
    run.write_text(run.read_text().replace("+ (1|area)", "+ (1|area), sex"))
    labels = {"18-29": "18k", "30-44": "30 people", "45-64": "45-99", "65+": "65+"}
    survey.replace({"age": labels}).to_parquet(directory / "survey.parquet")
    relabelled = read_frame(frame.rows.replace({"age": labels}))
    np.testing.assert_allclose(mrpei.load(directory).build_predictor(relabelled)(1, 3), expected)


def test_format_4_fit_loads_whole_and_can_be_saved_without_respondents(tmp_path):
    original = mrpei.load(SAVED / "format-4-vote")
    assert original.check()["respondents"].eq(98).all()
    original.save(tmp_path)
    assert not (tmp_path / "survey.parquet").exists()
    frame = read_frame(SAVED / "format-4-vote" / "frame.tsv")
    expected, actual = (x.build_predictor(frame)(1, 3) for x in (original, mrpei.load(tmp_path)))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vote", [[0.17203177, 0.14937674], [0.01805988, 0.97701037], [0.9670888, 0.03153967]]),
        ("turnout", [[0.68056654, 0.31943346], [0.72044257, 0.27955743], [0.71583921, 0.28416079]]),
    ],
)
def test_format_4_predictions_do_not_depend_on_defaults(monkeypatch, tmp_path, name, expected):
    rules = EncodingRules(lambda _: None, max_smooth_steps=1, clamp_splines=True)
    monkeypatch.setattr(TermBlock.from_survey.__func__, "__defaults__", (rules,))
    monkeypatch.setattr(ModelSpec.__init__, "__defaults__", (0.5,))  # share_floor
    monkeypatch.setattr("mrpei.mrp.model.priors.PRIOR_SCALES", None)
    migrated = mrpei.load(SAVED / f"format-4-{name}")
    migrated.save(tmp_path)
    frame = read_frame(SAVED / "format-4-vote" / "frame.tsv")
    for fit in (migrated, mrpei.load(tmp_path)):
        actual = fit.build_predictor(frame)(1, 3)[[0, 21, 47], :2]
        np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_load_rejects_draws_of_other_terms(tmp_path):
    directory = shutil.copytree(SAVED / "format-4-vote", tmp_path / "fit")
    survey = pd.read_parquet(directory / "survey.parquet")
    survey.replace({"past_vote": {"Red": "Amber"}}).to_parquet(directory / "survey.parquet")
    with pytest.raises(InputError, match="not those of its draws"):
        mrpei.load(directory)


def test_notes_keep_their_data_when_saved(survey, tmp_path):
    model = mrpei.vote_model("vote ~ sex", survey.rename(columns={"weight": "wgt"}))
    fit_public_mode(model).save(tmp_path)
    (note,) = mrpei.load(tmp_path).model.notes
    assert (note.code, note.is_warning) == ("respondents_used", True)
    assert "Layout.columns={'weight': 'wgt'}" in note.remedy


def test_loaded_fit_has_the_public_classes(fit, tmp_path):
    fit.save(tmp_path)
    for result in (fit, mrpei.load(tmp_path)):
        assert (type(result), type(result.model)) == (mrpei.ChoiceFit, mrpei.ChoiceModel)
