"""The scenarios of the two studies, and their data sets: elections, biased samples and truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrpei.data.labels import NONVOTER

LOYAL_PARTY = "CSU"

# The published design does not give these. They were fixed before any estimate was seen.
STUDY_I_UNITS = 200
LOYALTY_SHIFTS = (0.05, 0.0, -0.05)
POLL_UNITS, POLL_SIZE = 20, 100
# Models can allow for non-response that depends on the vote alone, so some depends on switching.
RESPONSE_PROPENSITY = {LOYAL_PARTY: 0.75, NONVOTER: 0.5}
SWITCHER_PROPENSITY = 0.8

# Of the Dirichlet distributions of a unit's first election, and of its groups of voters.
UNIT_CONCENTRATION = 50
type _Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Scenario:
    """How the units of an election are drawn. Its groups of voters have equal expected sizes."""

    title: str  # of its plot
    units: int
    unit_size: int  # the Poisson mean of a unit's electors
    first_shares: pd.Series  # the mean share of each row of `table` at the first election
    table: pd.DataFrame  # the mean share of each row that goes to each column
    concentration: float  # the paper's k: the higher, the closer each unit's rows are to `table`
    shifts: tuple[float, ...] = (0.0,)  # of the loyal cells, in each group of voters

    @property
    def loyal_mask(self) -> pd.DataFrame:
        """Whether each cell's row and column are the same category."""
        rows, columns = self.table.index, self.table.columns
        return pd.DataFrame(np.equal.outer(rows.to_numpy(), columns.to_numpy()), rows, columns)

    def shift_loyalty(self, shift: float) -> pd.DataFrame:
        """Return the table with `shift` added to its loyal cells, and other cells rescaled."""
        switches = self.table.mask(self.loyal_mask, 0.0)
        gain = shift * self.loyal_mask
        return self.table + gain - switches.mul(gain.sum(axis=1) / switches.sum(axis=1), axis=0)


def _split_table(rows: dict[str, list[float]], *columns: str) -> tuple[pd.Series, pd.DataFrame]:
    """Split rows that each hold a first-election share, and then its transition probabilities."""
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["first", *columns])
    # Study I's shares sum to 1.03 as printed.
    return table["first"] / table["first"].sum(), table[list(columns)]


_STUDY_I = _split_table(
    {
        "CSU": [0.269, 0.80, 0.02, 0.03, 0.03, 0.05, 0.07],
        "SPD": [0.244, 0.04, 0.79, 0.03, 0.03, 0.05, 0.06],
        "Left": [0.086, 0.02, 0.09, 0.45, 0.01, 0.18, 0.25],
        "FDP": [0.092, 0.37, 0.06, 0.01, 0.01, 0.52, 0.03],
        "Greens": [0.039, 0.02, 0.17, 0.03, 0.71, 0.04, 0.03],
        "Other": [0.034, 0.03, 0.06, 0.03, 0.01, 0.82, 0.05],
        NONVOTER: [0.266, 0.03, 0.04, 0.03, 0.03, 0.04, 0.83],
    },
    *("CSU", "SPD", "Left", "Greens", "Other", NONVOTER),
)
_STUDY_II = _split_table(
    {
        "CSU": [0.236, 0.80, 0.02, 0.03, 0.03, 0.05, 0.07],
        "SPD": [0.142, 0.04, 0.79, 0.02, 0.03, 0.06, 0.06],
        "FDP": [0.129, 0.37, 0.06, 0.37, 0.01, 0.16, 0.03],
        "Greens": [0.128, 0.02, 0.18, 0.01, 0.71, 0.06, 0.02],
        "Other": [0.099, 0.03, 0.07, 0.01, 0.01, 0.77, 0.11],
        NONVOTER: [0.266, 0.03, 0.05, 0.03, 0.03, 0.06, 0.80],
    },
    *("CSU", "SPD", "FDP", "Greens", "Other", NONVOTER),
)
_STUDY_II_TITLE = "Study II, a mixture of loyal, middling and volatile voters"

SCENARIOS = {
    "heterogeneous": Scenario("Study I, heterogeneous (k = 5)", STUDY_I_UNITS, 800, *_STUDY_I, 5),
    "homogeneous": Scenario("Study I, homogeneous (k = 20)", STUDY_I_UNITS, 800, *_STUDY_I, 20),
    "mixture": Scenario(_STUDY_II_TITLE, 600, 1500, *_STUDY_II, 5, LOYALTY_SHIFTS),
}


@dataclass(frozen=True, eq=False)
class DataSet:
    """The inputs of a fit, and the true count of each cell, indexed by `from` and `to`."""

    before: pd.DataFrame
    after: pd.DataFrame
    poll: pd.DataFrame
    survey: pd.DataFrame
    truth: pd.Series


def draw_data_set(scenario: Scenario, rng: np.random.Generator) -> DataSet:
    """Draw every unit's table, sum both elections' returns, and sample the poll and the survey."""
    flows = draw_flows(scenario, rng)
    labels = [f"U{k + 1:04}" for k in range(scenario.units)], *scenario.table.axes
    index = pd.MultiIndex.from_product(labels, names=["unit", "past_vote", "vote"])

    def label_cells(counts: _Counts) -> pd.Series:
        return pd.Series(counts.ravel(), index, name="n")

    def sum_returns(column: str) -> pd.DataFrame:
        counts = label_cells(flows).groupby(["unit", column], sort=False).sum()
        return counts.rename_axis(["unit", "party"]).reset_index(name="votes")

    # Both samples come from the same potential respondents, so they have the same bias.
    responsive = rng.binomial(flows, compute_response_propensity(scenario))
    poll = np.zeros_like(flows)
    for unit in rng.choice(scenario.units, POLL_UNITS, replace=False):
        poll[unit] = _sample_respondents(responsive[unit], POLL_SIZE, rng)
    survey = index.repeat(_sample_respondents(responsive, POLL_UNITS * POLL_SIZE, rng).ravel())
    truth = label_cells(flows).groupby(["past_vote", "vote"], sort=False).sum()
    return DataSet(
        before=sum_returns("past_vote"),
        after=sum_returns("vote"),
        poll=label_cells(poll).reset_index().query("n > 0"),
        survey=survey.droplevel("unit").to_frame(index=False),
        truth=truth.rename_axis(["from", "to"]),
    )


def draw_flows(scenario: Scenario, rng: np.random.Generator) -> _Counts:
    """Draw the people of each (unit, row, column), summed over the groups of voters."""
    unit_count, group_count = scenario.units, len(scenario.shifts)
    electors = rng.poisson(scenario.unit_size, unit_count)
    past_shares = rng.dirichlet(UNIT_CONCENTRATION * scenario.first_shares, unit_count)
    past_votes = rng.multinomial(electors, past_shares)
    group_alpha = np.full(group_count, UNIT_CONCENTRATION / group_count)
    people = rng.multinomial(past_votes, rng.dirichlet(group_alpha, unit_count)[:, None])
    flows = np.zeros((unit_count, *scenario.table.shape), np.int64)
    for group, shift in enumerate(scenario.shifts):
        alpha = scenario.concentration * scenario.shift_loyalty(shift).to_numpy()
        rows = np.stack([rng.dirichlet(row, unit_count) for row in alpha], axis=1)
        flows += rng.multinomial(people[..., group], rows)
    return flows


def compute_response_propensity(scenario: Scenario) -> pd.DataFrame:
    """Return the probability that a person in each cell responds."""
    by_vote = [RESPONSE_PROPENSITY.get(vote, 1.0) for vote in scenario.table.columns]
    return (scenario.loyal_mask + SWITCHER_PROPENSITY * ~scenario.loyal_mask) * by_vote


def _sample_respondents(people: _Counts, size: int, rng: np.random.Generator) -> _Counts:
    return rng.multivariate_hypergeometric(people.ravel(), size).reshape(people.shape)
