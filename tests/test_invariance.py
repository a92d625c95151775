"""Labels and the order of rows change no result, and a ballot changes only its own area."""

from functools import cache

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import mrpei

COUNTRY = mrpei.simulate(mrpei.CountrySettings(areas=3, units=12, parties=3), seed=4)
PARTIES = ["Blue", "Green", "Red"]
AREAS = COUNTRY.areas["area"].tolist()
UNITS = COUNTRY.before["unit"].unique().tolist()
SAMPLING = mrpei.Sampling(chains=2, draws=300, warmup=150, max_extension=1)
# What the pooling rounds add between seeds, in posterior standard deviations, on these small areas.
POOLING_ERROR = 0.1
MAX_Z = 5  # two-sided 6e-7, for about a thousand comparisons

# Codes, ballot positions, words of the formula language, other scripts, and every sort order.
PARTY_LABELS = [
    "D66",
    "P1",
    "P2",
    "P3",
    "50PLUS",
    "+Europa",
    "M5S",
    "Ökologie",
    "自民",
    "SUM",
    "x y",
]
AREA_LABELS = ["10", "9", "007", "Zürich", "Aachen", "E14000530", "a:b", "東京"]
FEW_EXAMPLES = settings(max_examples=2, phases=[Phase.explicit, Phase.generate])


@st.composite
def draw_relabeling(draw):
    """Draw new labels for parties, areas and units, and a seed for the order of rows."""
    parties, areas = draw(st.permutations(PARTY_LABELS)), draw(st.permutations(AREA_LABELS))
    units = [f"Ward {number}" for number in draw(st.permutations(range(len(UNITS))))]
    labels = [*zip(PARTIES, parties, strict=False), *zip(AREAS, areas, strict=False)]
    return dict([*labels, *zip(UNITS, units, strict=True)]), draw(st.integers(0, 99))


BALLOT_POSITIONS = ({"Blue": "P3", "Green": "P1", "Red": "P2"}, 1)


def relabel_table(table, relabeling):
    labels, seed = relabeling
    shuffled = table.replace(labels).sample(frac=1, random_state=seed)
    return shuffled.sample(frac=1, axis="columns", random_state=seed)


def summarise_draws(draws, labels, relabeling=({}, 0), pooling_error=0):
    """Return the mean and its Monte Carlo error, indexed by the original labels."""
    original = {new: old for old, new in relabeling[0].items()}
    values = draws.reshape(*draws.shape[:2], -1)
    index = pd.MultiIndex.from_frame(labels.replace(original))
    errors = np.nan_to_num(arviz_stats.mcse(values, chain_axis=0, draw_axis=1))
    errors = np.hypot(errors, pooling_error * values.std(axis=(0, 1)))
    return pd.DataFrame({"mean": values.mean(axis=(0, 1)), "error": errors}, index).sort_index()


def summarise_flows(flows, relabeling=({}, 0)):
    cells = flows.table()[["area", "from", "to"]]
    draws = flows.posterior["votes"].values
    pooling_error = POOLING_ERROR if flows.settings["model"] == "neighbourhood" else 0
    return summarise_draws(draws, cells, relabeling, pooling_error)


def summarise_shares(shares, relabeling=({}, 0)):
    draws = shares.posterior["share"].transpose("chain", "draw", "area", "party")
    index = pd.MultiIndex.from_product([draws.indexes["area"], draws.indexes["party"]])
    return summarise_draws(draws.values, index.to_frame(index=False), relabeling)


def assert_within_monte_carlo_error(actual, expected):
    assert actual.index.equals(expected.index)
    tolerance = MAX_Z * np.hypot(actual["error"], expected["error"]) + 1e-6
    difference = (actual["mean"] - expected["mean"]).abs()
    assert (difference <= tolerance).all(), (difference / tolerance).nlargest(3)


def fit_flows(model, transform=lambda table: table):
    returns = (COUNTRY.before, COUNTRY.after)
    if model == "paper":  # its areas are independent
        returns = (table[table["area"].eq(AREAS[0])] for table in returns)
    return mrpei.fit_transitions(*map(transform, returns), model=model, sampling=SAMPLING, jobs=1)


def fit_shares(transform=lambda table: table, **options):
    survey, frame, previous = map(transform, (COUNTRY.survey, COUNTRY.frame, COUNTRY.before))
    return mrpei.estimate_shares(
        survey, frame, previous=previous, sampling=SAMPLING, jobs=1, **options
    )


def forecast_shares(transform=lambda table: table):
    declared = COUNTRY.after[COUNTRY.after["unit"].isin(UNITS[::3])]
    return mrpei.forecast_shares(transform(COUNTRY.before), declared=transform(declared))


get_base_flows, get_base_shares, get_base_forecast = map(
    cache, (fit_flows, fit_shares, forecast_shares)
)


@pytest.mark.parametrize("model", ["neighbourhood", "paper"])
@FEW_EXAMPLES
@given(relabeling=draw_relabeling())
@example(relabeling=BALLOT_POSITIONS)
def test_flows_do_not_depend_on_labels_or_order(model, relabeling):
    flows = fit_flows(model, lambda table: relabel_table(table, relabeling))
    expected = get_base_flows(model)
    assert_within_monte_carlo_error(summarise_flows(flows, relabeling), summarise_flows(expected))
    assert len(flows.net()) == len(expected.net())


@FEW_EXAMPLES
@given(draw_relabeling())
@example(BALLOT_POSITIONS)
def test_shares_do_not_depend_on_labels_or_order(relabeling):
    shares = fit_shares(lambda table: relabel_table(table, relabeling))
    assert_within_monte_carlo_error(
        summarise_shares(shares, relabeling), summarise_shares(get_base_shares())
    )
    assert set(shares.posterior) == set(get_base_shares().posterior)


@settings(max_examples=4)
@given(draw_relabeling())
def test_forecast_does_not_depend_on_labels_or_order(relabeling):
    forecast = forecast_shares(lambda table: relabel_table(table, relabeling))
    assert_within_monte_carlo_error(
        summarise_shares(forecast, relabeling), summarise_shares(get_base_forecast())
    )


def create_ballot(area=None, withdrawn=(), entrants=()):
    rows = [(x, party) for x in AREAS for party in PARTIES if x != area or party not in withdrawn]
    return pd.DataFrame([*rows, *((area, x) for x in entrants)], columns=["area", "party"])


@settings(max_examples=10)
@given(
    area=st.sampled_from(AREAS),
    withdrawn=st.sets(st.sampled_from(PARTIES), max_size=2),
    entrants=st.lists(st.sampled_from(["Pink", "Independent"]), unique=True),
)
def test_ballot_change_affects_only_its_area_before_the_count(area, withdrawn, entrants):
    base, changed = (
        mrpei.forecast_shares(COUNTRY.before, fit=get_base_shares(), ballot=ballot).posterior
        for ballot in (None, create_ballot(area, withdrawn, entrants))
    )
    expected = base["share"].reindex_like(changed["share"], fill_value=0)
    np.testing.assert_allclose(changed["share"].drop_sel(area=area), expected.drop_sel(area=area))
    np.testing.assert_allclose(changed["voters"], base["voters"])
    area_shares, remaining = changed["share"].sel(area=area), sorted(set(PARTIES) - withdrawn)
    assert (area_shares.sel(party=list(withdrawn)) == 0).all()
    assert (area_shares.sel(party=entrants) > 0).all()
    ratios = (area_shares / expected.sel(area=area)).sel(party=remaining)
    np.testing.assert_allclose(ratios.max("party"), ratios.min("party"))


def test_entrant_share_resembles_its_weakest_other_area():
    survey = COUNTRY.survey.query("area != 'Area 2' or vote != 'Green'")
    ballot = create_ballot("Area 2", ["Green"])
    fit = mrpei.estimate_shares(survey, COUNTRY.frame, ballot=ballot, sampling=SAMPLING, jobs=1)
    previous = COUNTRY.before.query("area != 'Area 2' or party != 'Green'")
    forecast = mrpei.forecast_shares(previous, fit=fit, ballot=create_ballot())
    green = forecast.table().query("party == 'Green'").set_index("area")["share"]
    assert green["Area 2"] == pytest.approx(green.drop("Area 2").min(), abs=0.01)
    expected = fit.table().query("party == 'Green'").set_index("area")["share"]
    np.testing.assert_allclose(green.drop("Area 2"), expected.drop("Area 2"), atol=1e-3)


@settings(max_examples=4)
@given(area=st.sampled_from(["Area 20", "Area 30"]), party=st.sampled_from(PARTIES))
def test_ballot_change_affects_only_its_area_during_the_count(area, party):
    country = mrpei.simulate(mrpei.CountrySettings(areas=30, units=2, parties=3))
    declared = country.after.query("area <= 'Area 05'")
    ballot = country.results[["area", "party"]]
    base, changed = (
        summarise_shares(mrpei.forecast_shares(country.before, declared=declared, ballot=x))
        for x in (ballot, ballot[ballot["area"].ne(area) | ballot["party"].ne(party)])
    )
    assert changed.loc[(area, party), "mean"] == 0
    assert_within_monte_carlo_error(changed.drop(area), base.drop(area))


def test_renamed_party_has_unchanged_forecast():
    survey = COUNTRY.survey.replace({"past_vote": {"Red": "Old Red"}})
    frame, previous = (x.replace({"Red": "Old Red"}) for x in (COUNTRY.frame, COUNTRY.before))
    forecast = mrpei.forecast_shares(
        previous,
        survey=survey,
        frame=frame,
        same_party={"Old Red": "Red"},
        sampling=SAMPLING,
        jobs=1,
    )
    assert_within_monte_carlo_error(summarise_shares(forecast), summarise_shares(get_base_shares()))
