"""A short run of the property test of reading, and tests that it detects wrong totals."""

import pytest

from mrpei.core.messages import Argument, Message
from reading.cases import PERCENTAGES, SIMPLEST_FEATURES, Case
from reading.elections import draw_election
from reading.remedies import list_remedies
from reading.verification import describe_difference, verify_case

MAX_UNIT_COUNT = 60  # larger files take too long here, and `make calibration` has them
CASES = [x for x in map(Case.draw, range(50)) if x["unit_count"][1] <= MAX_UNIT_COUNT]


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.seed))
def test_random_file_gives_true_totals(case, tmp_path):
    verdict = verify_case(case, tmp_path)
    assert not verdict.is_failure, f"{case.format_features()}\n{verdict.explanation}"


def test_percentages_of_each_feature_sum_to_100():
    assert {sum(values.values()) for values in PERCENTAGES.values()} == {100}


def test_only_the_true_table_passes_the_comparison():
    case = Case(1, SIMPLEST_FEATURES)
    election = draw_election(case)
    first, second = election.parties[:2]
    table = election.units[["unit"]].assign(area="all")
    table[election.parties] = election.votes.sum(axis=2)
    assert not describe_difference(case, election, table)
    for changed in (
        table.iloc[1:],
        table.drop(columns=first),
        table.assign(Ward=7),
        table.assign(Nonvoter=1),
        table.assign(**{first: table[first] + 1}),
        table.assign(unit=table["unit"].to_numpy()[::-1]),
        table.rename(columns={first: second, second: first}),
    ):
        assert describe_difference(case, election, changed)


def test_remedies_are_split_into_alternatives():
    unit, ignore = Argument("Layout.columns", {"unit": "Ward no"}), Argument("Layout.ignore", "X")
    message = Message("?", remedy=t"Give {unit} and {ignore}, or {ignore}. See {Argument('link')}.")
    assert list_remedies(message) == ["--column 'unit=Ward no' --ignore X", "--ignore X"]
