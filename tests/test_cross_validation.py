"""Cross-validation by area: direct estimates, metrics net of noise, folds and the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mrpei
from mrpei.cli import main
from mrpei.data.table import Table
from mrpei.mrp.validation.direct import estimate_directly
from mrpei.mrp.validation.folds import assign_folds, exclude_areas
from mrpei.results.deconvolution import draw_metrics
from mrpei.results.scoring import score_shares


def simulate_validation(rng, sample_size, area_count=200, survey_bias=0.0, **options):
    """Return a validation of two methods with errors of 3 and 5 points, and their true scores."""
    coords = {"method": ["good", "poor"], "area": list(map(str, range(area_count))), "party": ["A"]}
    expected = rng.uniform(0.3, 0.7, (area_count, 1))
    truth = expected + rng.normal(0, 0.03, expected.shape)
    share = xr.DataArray([expected, expected + rng.normal(0, 0.04, expected.shape)], coords)
    estimates = xr.Dataset({"share": share, "share_low": share - 0.05, "share_high": share + 0.05})
    observed = rng.binomial(sample_size, truth + survey_bias) / sample_size
    cells = {"share": observed, "variance": observed * (1 - observed) / (sample_size - 1)}
    cells["is_scored"] = np.ones(observed.shape, bool)
    direct = xr.Dataset({name: (("area", "party"), values) for name, values in cells.items()})
    direct["effective_size"] = "area", np.full(area_count, sample_size)
    tree = xr.DataTree.from_dict({"posterior": draw_metrics(estimates, direct, 0.9, 0, **options)})
    settings = {"formulas": coords["method"], "ci_prob": 0.9}
    errors = np.abs(share.values - truth)
    scores = {
        "error": 100 * errors.mean(axis=(1, 2)),
        "coverage": (errors < 0.05).mean(axis=(1, 2)),
    }
    return mrpei.Validation(tree, mrpei.Convergence(), (), {}, settings), scores


def test_metrics_equal_the_true_scores_without_noise():
    validation, scores = simulate_validation(np.random.default_rng(0), 10**9)
    table = validation.table()
    assert table["error"].to_numpy() == pytest.approx(scores["error"], abs=0.03)
    assert table["coverage"].to_numpy() == pytest.approx(scores["coverage"], abs=0.006)
    assert table["width"].to_numpy() == pytest.approx(10)
    assert [x.code for x in validation.compute_verdicts()] == ["lowest_error", "low_coverage"]


def test_metrics_are_unbiased_and_have_honest_standard_errors_under_noise():
    """The noise of 100 respondents, 5 points, exceeds the error."""
    rng = np.random.default_rng(1)
    runs = [(x.table(), y) for x, y in (simulate_validation(rng, 100) for _ in range(12))]
    for name in ("error", "coverage"):
        z = np.array([(table[name] - scores[name]) / table[f"{name}_se"] for table, scores in runs])
        assert np.abs(z.mean(axis=0)).max() < 0.8
        assert 0.5 < z.std() < 1.3
    assert all(table["error_difference"][1] > 0 for table, _ in runs)


def test_thin_survey_is_reported():
    validation, _ = simulate_validation(np.random.default_rng(2), 5)
    assert not validation.table()["reliable"].any()
    assert "thin_survey" in [x.code for x in validation.compute_verdicts()]


def test_survey_bias_is_no_error_of_calibrated_estimates():
    rng, group = np.random.default_rng(3), np.zeros(200, int)
    validation, scores = simulate_validation(rng, 10**4, survey_bias=0.1, calibration_group=group)
    assert validation.table()["error"].to_numpy() == pytest.approx(scores["error"], abs=0.15)


def test_direct_estimates_correct_for_composition_and_weights():
    """Graduates are 30% of voters but 70% of respondents, and half of A's voters don't respond."""
    rng, areas = np.random.default_rng(4), pd.Index([f"{k:04}" for k in range(2000)])
    area, is_graduate = np.arange(30 * len(areas)) % len(areas), rng.random(30 * len(areas)) < 0.7
    support = rng.uniform(0.2, 0.4, len(areas))
    is_supporter = rng.random(len(area)) < support[area] + 0.3 * is_graduate
    rows = pd.DataFrame({"area": areas[area], "degree": np.where(is_graduate, "yes", "no")})
    responds = ~is_supporter | (rng.random(len(area)) < 0.5)
    strata = pd.DataFrame({"degree": ["yes", "no"], "n": [30.0, 70.0]})
    direct = estimate_directly(
        Table("survey", rows[responds]),
        np.column_stack([is_supporter, ~is_supporter])[responds].astype(float),
        1.0 + is_supporter[responds],
        Table("frame", areas.to_frame(name="area").merge(strata, how="cross")),
        pd.DataFrame(True, areas, ["A", "B"]),
    ).sel(party="A")
    errors = direct["share"].values - (support + 0.3 * 0.3)
    assert errors.mean() == pytest.approx(0, abs=0.012)
    assert errors.var() == pytest.approx(direct["variance"].mean().item(), rel=0.1)


def test_folds_hold_out_each_area_once(country):
    model = mrpei.vote_model("vote ~ (1|area)", country.survey)
    folds = assign_folds(model.predictors.respondents, 4, seed=0)
    assert folds.value_counts().to_dict() == dict.fromkeys([1, 2, 3, 4], 3)
    training = exclude_areas(model, folds.index[folds.eq(1)], None)
    assert set(training.predictors.full_survey.rows["area"]) == set(folds.index[folds.ne(1)])


@pytest.mark.parametrize(
    ("area_count", "options", "message"),
    [
        (4, {}, "at least 5"),
        (12, {"folds": 13}, "at most the 12 sampled areas"),
        (12, {"folds": 1}, "folds"),
        (12, {"known": "results"}, "nothing to validate"),
    ],
)
def test_invalid_requests_are_refused(country, no_fitting, area_count, options, message):
    survey = country.survey[country.survey["area"].isin(country.areas["area"][:area_count])]
    if "known" in options:
        options = {"known": country.results.drop(columns="electorate")}
    with pytest.raises(mrpei.InputError, match=message):
        mrpei.cross_validate(survey, country.frame, formula="vote ~ 1", turnout=False, **options)


def test_national_correction_of_anchoring_is_no_error():
    """Every area has swung by 10 points, of which a polling error of 15 keeps about 1.4."""
    left = pd.Series(np.arange(30, 54, 4), pd.Index(list("abcdef"), name="area"))
    counts = pd.DataFrame({"A": left + 10, "B": 90 - left}).stack()
    validation = mrpei.cross_validate(
        counts.index.repeat(counts).to_frame(index=False, name=["area", "vote"]),
        left.index.to_frame(index=False).assign(n=10**4),
        previous=pd.DataFrame({"A": 100 * left, "B": 100 * (100 - left)}).reset_index(),
        formula="vote ~ 1",
        folds=2,
        polling_error=15,
        sampling=mrpei.Sampling(chains=2, warmup=30, draws=30, max_extension=1),
        jobs=1,
    )
    shares = validation.tabulate_shares().query("method == 'vote ~ 1' and party == 'A'")["share"]
    assert shares.mean() == pytest.approx(left.mean() / 100 + 0.1, abs=0.025)


def test_command_saves_a_validation(country, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    country.survey.head(1000).to_csv("survey.csv", index=False)
    country.frame.to_csv("frame.csv", index=False)
    arguments = "validate survey.csv frame.csv --formula vote~past_vote --no-turnout --folds 2"
    arguments += " --warmup 30 --draws 30 --max-extension 1 --jobs 1 --out out"
    assert main(arguments.split()) == 3  # too few draws to converge
    assert "Formula 1: vote~past_vote" in capsys.readouterr().out
    table = mrpei.load("out").table()
    pd.testing.assert_frame_equal(table, pd.read_csv(Path("out", "validation.csv")))
    assert table.sort_values("error")["method"].tolist() == ["vote~past_vote", "national_share"]
    assert main(["report", "out"]) == 2


@pytest.mark.calibration
@pytest.mark.parametrize("is_known", [False, True])
def test_errors_track_the_truth_of_a_dated_survey(country, is_known):
    """In the first wave, a tenth of the voters have not yet moved away from Green."""
    rng, survey = np.random.default_rng(0), country.survey
    is_early = rng.random(len(survey)) < 0.5
    is_switcher = is_early & survey["voted"].eq(1) & (rng.random(len(survey)) < 0.1)
    dates = np.where(is_early, "2024-06-01", "2024-07-01")
    formulas = ["default", "vote ~ 1"]
    validation = mrpei.cross_validate(
        survey.assign(date=dates, vote=survey["vote"].mask(is_switcher, "Green")),
        country.frame,
        formula=formulas,
        known=country.results.groupby("party", as_index=False)["votes"].sum() if is_known else None,
        folds=3,
        sampling=mrpei.Sampling(chains=2, warmup=60, draws=100, max_extension=1),
        jobs=1,
    )
    table = validation.table().set_index("method").head(len(formulas))
    assert table["best_probability"].iloc[0] > 0.95
    for method, row in table.iterrows():
        shares = validation.tabulate_shares().query(
            "method == @method", local_dict={"method": method}
        )
        expected = score_shares(shares, country.results).overall["error"]
        assert row["error"] == pytest.approx(expected, abs=3 * row["error_se"])
