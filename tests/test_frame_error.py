"""The error of an extended frame in the shares of groups."""

import numpy as np
import pandas as pd
import pytest

import mrpei
from mrpei.data.table import Table
from mrpei.mrp.poststratify.frame_error import find_added_columns

STRATA = pd.MultiIndex.from_product(
    [["all"], ["old", "young"], ["A", "B"]], names=["area", "age", "past_vote"]
).to_frame(index=False)


@pytest.mark.parametrize(
    ("column", "sizes", "expected"),
    [
        ("past_vote", [60, 40, 30, 70], []),
        ("referendum", [60.3, 39.7, 30.1, 69.9], ["referendum"]),
        ("education", [60.3, 39.2, 30.1, 69.4], []),
        ("past_vote", [0.3, 0.2, 0.1, 0.4], ["past_vote"]),
    ],
)
def test_added_columns_are_found_from_fractional_counts(column, sizes, expected):
    rows = STRATA.rename(columns={"past_vote": column}).assign(n=sizes)
    assert find_added_columns(Table("frame", rows)) == expected


def test_age_gap_has_the_sampling_error_of_the_survey():
    """If past votes are estimated from the survey, they add no information on the gap."""
    loyalty = np.array([450, 50, 50, 450])
    votes = pd.DataFrame({"past_vote": [*"AABB"], "vote": [*"ABAB"]})
    survey = votes.loc[votes.index.repeat(loyalty)].merge(STRATA["age"].drop_duplicates(), "cross")
    sampling = mrpei.Sampling(chains=2, warmup=100, draws=300, max_extension=1)
    fit = mrpei.fit_vote("vote ~ age + past_vote", survey, sampling=sampling, jobs=1)
    frames = STRATA.assign(n=500), STRATA.assign(n=[500.2, 499.8, 499.8, 500.2])
    exact, extended = (mrpei.poststratify(fit, x, by="age", polling_error=0) for x in frames)
    exact_sd, extended_sd = (
        x.posterior["group_share"].sel(party="A").diff("group").std().item()
        for x in (exact, extended)
    )
    assert extended_sd == pytest.approx(np.sqrt(2 * 0.5 * 0.5 / 1000), rel=0.15)
    assert exact_sd < 0.9 * extended_sd
    draws = extended.posterior
    np.testing.assert_allclose(draws["group_share"].mean("group"), draws["share"][:, :, 0])
