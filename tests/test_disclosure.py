"""No output reveals a respondent's answer through a small or unanimous sample."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mrpei

SAMPLING = mrpei.Sampling(chains=2, warmup=30, draws=20, max_extension=1)
OBSERVED = ["raw", "raked"]


def make_survey(**counts):
    """Return respondents from each area's numbers of votes for Red and Blue."""
    return pd.DataFrame(
        {"area": area, "vote": party}
        for area, votes in counts.items()
        for party, count in zip(["Red", "Blue"], votes, strict=True)
        for _ in range(count)
    )


def estimate_shares(survey, formula="vote ~ (1|area)", **options):
    frame = pd.DataFrame({"area": survey["area"].unique(), "n": 1000})
    return mrpei.estimate_shares(
        survey, frame, formula=formula, sampling=SAMPLING, jobs=1, **options
    )


def get_published_areas(table):
    return set(table.loc[table[OBSERVED].notna().any(axis=1), "area"])


def test_small_and_unanimous_areas_are_suppressed_in_every_file(no_report, tmp_path):
    survey = make_survey(one=(1, 0), nine=(5, 4), unanimous=(0, 25), lone=(30, 1), large=(20, 30))
    estimate_shares(survey).save(tmp_path)
    table = pd.read_csv(tmp_path / "baselines.csv")
    assert get_published_areas(table) == {"large"}
    assert table.query("area == 'large' and party == 'Red'")["raw"].item() == pytest.approx(0.4)
    stored = xr.load_datatree(tmp_path / "posterior.nc")["constant_data"]["baseline"]
    assert stored.sel(estimator=OBSERVED).drop_sel(area="large").isnull().all()


def test_suppressed_area_cannot_be_derived_from_the_total():
    shares = estimate_shares(make_survey(one=(1, 0), medium=(8, 7), large=(20, 30)))
    assert get_published_areas(shares.baselines()) == {"large"}
    assert shares.baselines(national=True).notna().all(axis=None)


def test_small_survey_has_no_baselines_and_no_counts():
    survey = make_survey(north=(2, 0), south=(1, 1))
    previous = pd.DataFrame({"area": ["north", "south"], "Red": [60, 50], "Blue": [40, 55]})
    shares = estimate_shares(survey, previous=previous)
    for national in (False, True):
        table = shares.baselines(national)
        assert table[[*OBSERVED, "logit", "uniform_swing"]].isna().all(axis=None)
    assert "Red" not in repr(mrpei.check_files(survey))


@pytest.mark.parametrize("term", ["(1|region)", "density", "smooth(band)"])
@pytest.mark.parametrize("remote_votes", [(1, 0), (12, 0)])
def test_unpooled_logit_does_not_reproduce_a_disclosive_sample(term, remote_votes):
    survey = make_survey(remote=remote_votes, north=(20, 30), south=(25, 35))
    areas = pd.DataFrame(
        {
            "area": ["remote", "north", "south"],
            "region": ["island", "mainland", "mainland"],
            "density": [0.5, 900, 900],
            "band": ["0-9", "10-99", "100+"],
        }
    )
    logit = estimate_shares(survey, f"vote ~ {term}", areas=areas).baselines()
    assert logit.query("area == 'remote' and party == 'Red'")["logit"].item() < 0.8


def test_predictive_check_suppresses_small_groups():
    survey = make_survey(one=(1, 0), medium=(8, 7), large=(20, 30))
    table = mrpei.fit_vote("vote ~ 1", survey, sampling=SAMPLING).check("area").set_index("area")
    assert table.loc[["one", "medium"], ["observed", "inside"]].isna().all(axis=None)
    assert table.loc["one", "respondents"].isna().all()
    assert sorted(table.loc["large", "observed"]) == pytest.approx([0.4, 0.6])
    assert table["predicted"].notna().all()


@pytest.fixture(name="polled_returns", scope="module")
def create_polled_returns():
    """Loyal voters in 30 units. Unit u0 has the only respondent who voted Green before."""
    rng = np.random.default_rng(0)
    units = pd.Index([f"u{index}" for index in range(30)], name="unit")
    before = pd.DataFrame(rng.integers(60, 400, (30, 3)), units, ["Red", "Blue", "Green"])
    before.loc["u0", "Green"] = 2
    rows = [
        ("u0", "Green", "Blue", 1),
        *(("u1", "Red", vote, count) for vote, count in [("Red", 40), ("Blue", 4)]),
        *(("u2", "Blue", vote, count) for vote, count in [("Blue", 20), ("Red", 3)]),
    ]
    poll = pd.DataFrame(rows, columns=["unit", "past_vote", "vote", "n"])
    return {
        "before": before,
        "after": before,
        "poll": poll,
        "by_unit": True,
        "sampling": SAMPLING,
        "jobs": 1,
    }


def test_transitions_do_not_reveal_a_lone_poll_respondent(polled_returns):
    flows = mrpei.fit_transitions(**polled_returns)
    conflict = flows.checks()["poll_conflict"].table
    assert set(conflict.dropna(subset="survey")["from"]) == {"Red"}
    assert set(conflict.dropna(subset="gap")["from"]) == {"Red"}
    cell = flows.units().set_index(["unit", "from", "to"]).loc["u0", "Green", "Blue"]
    assert cell["votes_low"] < 0.9


def test_multinomial_dirichlet_model_suppresses_the_unit_of_a_lone_respondent(polled_returns):
    units = mrpei.fit_transitions(**polled_returns, model="paper").units()
    assert set(units.loc[units["votes"].isna(), "unit"]) == {"u0", "u2"}
