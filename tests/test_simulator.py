import pandas as pd
import pytest

import mrpei
from mrpei.io.returns.reader import read_returns


def test_simulated_tables_have_consistent_totals(country):
    for returns, axis in ((country.before, "from"), (country.after, "to")):
        counted = read_returns(returns).sum_by_area().stack().sort_index()
        assert counted.tolist() == country.truth.groupby(["area", axis])["votes"].sum().tolist()
    past = country.frame.groupby(["area", "past_vote"])["n"].sum()
    assert past.tolist() == country.truth.groupby(["area", "from"])["votes"].sum().tolist()
    assert (len(country.survey), country.poll["n"].sum()) == (4000, 20 * 60)


def test_simulate_is_deterministic_for_seed():
    settings = mrpei.CountrySettings(areas=2, units=3)
    first, repeated, other = (mrpei.simulate(settings, seed=seed).survey for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, repeated)
    assert not first.equals(other)


def test_loyalty_and_nonresponse_have_their_documented_effects():
    def compute_loyalty_and_bias(**settings):
        country = mrpei.simulate(mrpei.CountrySettings(**settings))
        loyal_share = (
            country.truth.query("`from` == to")["votes"].sum() / country.truth["votes"].sum()
        )
        graduates = (
            country.frame.query("education == 'Degree'")["n"].sum() / country.frame["n"].sum()
        )
        return loyal_share, country.survey["education"].eq("Degree").mean() - graduates

    low, high = (
        compute_loyalty_and_bias(loyalty=0, nonresponse=0),
        compute_loyalty_and_bias(loyalty=4, nonresponse=1),
    )
    assert low[0] + 0.2 < high[0]
    assert abs(low[1]) < 0.025
    assert high[1] > 0.15


@pytest.mark.parametrize(
    "settings", [{"parties": 1}, {"parties": 11}, {"areas": 0}, {"units": 10**6}]
)
def test_country_settings_reject_out_of_range_values(settings):
    with pytest.raises(mrpei.InputError, match=next(iter(settings))):
        mrpei.CountrySettings(**settings)
