"""Returns that resemble totals, blocks or identifiers give their true votes, or are refused."""

import pytest

from reading.remedies import list_remedies, run_check

BLOCK_ROWS = " a,Red,1200,Blue,950 b,Blue,1330,Red,710"
UNIT_ROWS = "unit,A,B u1,412,233 u2,378,301 u3,290,355 u4,505,198 u5,331,287"
COPIED_MODES = (
    "unit,party,type,votes a,A,Draft,412 a,A,Final,412 a,B,Draft,233 a,B,Final,235 "
    "b,A,Draft,378 b,A,Final,379 b,B,Draft,301 b,B,Final,301"
)


@pytest.fixture(name="check_rows")
def create_row_checker(write):
    return lambda text, *options: run_check([str(write(text.replace(" ", "\n")))], options)


def sum_votes(attempt):
    assert attempt.is_accepted, attempt.output
    return attempt.inspection.files[0].table.drop(columns=["area", "unit"]).sum().to_dict()


def sum_balance(attempt):
    return attempt.inspection.files[0].balance.groupby("status")["count"].sum().to_dict()


@pytest.mark.parametrize(
    "header",
    [
        "First_party,First_votes,Second_party,Second_votes",
        "Party_A,Votes_A,Party_B,Votes_B",
        "1st_party,1st_votes,2nd_party,2nd_votes",
        "winner,winner_votes,runner_up,runner_up_votes",
        "Partei_vorn,Stimmen_vorn,Partei_hinten,Stimmen_hinten",
    ],
)
def test_qualified_blocks_are_stacked(check_rows, header):
    assert sum_votes(check_rows(f"area,{header}{BLOCK_ROWS}")) == {"Red": 1910, "Blue": 2280}


def test_blocks_qualified_by_party_are_not_stacked(check_rows):
    text = "area,Red_name,Red_votes,Blue_name,Blue_votes a,Ann,120,Bo,95 b,Cy,133,Di,71"
    assert sum_votes(check_rows(text)) == {"Red_votes": 253, "Blue_votes": 166}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (COPIED_MODES, [{"A": 790, "B": 534}, {"A": 791, "B": 536}, {"A": 1581, "B": 1070}]),
        (
            "unit,mode,A,B a,Day,412,233 a,Mail,60,41 a,Certified,473,276 b,Day,378,301 "
            "b,Mail,55,32 b,Certified,434,333",
            [{"A": 905, "B": 607}, {"A": 907, "B": 609}, {"A": 1812, "B": 1216}],
        ),
        (
            "unit,party,mode,votes a,A,Total,412 a,A,Total_votes,412 a,B,Total,233 "
            "a,B,Total_votes,233",
            [{"A": 412, "B": 233}] * 2,
        ),
        (f"{UNIT_ROWS} Town,1990,1420", [{"A": 1916, "B": 1374}, {"A": 3906, "B": 2794}]),
        (
            "area,Winner_party,Winner_votes,Second_party,Second_votes,Red,Blue,Teal "
            "a,Red,120,Blue,95,120,95,7 b,Blue,133,Red,71,71,133,9",
            [{"Red": 191, "Blue": 228}, {"Red": 191, "Blue": 228, "Teal": 16}],
        ),
    ],
)
def test_possible_double_count_is_refused_with_remedies(check_rows, text, expected):
    attempt = check_rows(text)
    assert "proved" not in attempt.output
    (problem,) = attempt.inspection.problems
    assert [sum_votes(check_rows(text, x)) for x in list_remedies(problem)] == expected


def test_modes_of_similar_size_are_summed(check_rows):
    text = "unit,mode,A,B a,Early,100,200 a,Mail,100,210 b,Early,150,300 b,Mail,150,280"
    assert sum_votes(check_rows(text)) == {"A": 500, "B": 990}


def test_balance_lists_unread_counts_and_possible_sums(check_rows):
    text = "unit,party,votes,sondage a,A,412,60 a,B,233,41 b,A,378,55 b,B,301,32"
    assert sum_balance(check_rows(text)) == {"read": 1324, "unread": 188}
    assert sum_balance(check_rows(COPIED_MODES)) == {"read": 1324, "possible_sum": 1327}


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize(
    ("label", "index", "unit_count", "is_party"),
    [
        ("C", 0, 12, True),
        ("Green", 0, 12, True),
        ("Other", 2, 12, True),
        ("Smith", 2, 5, True),
        ("Sprengelzahl", 0, 5, False),
        ("Sprengelzahl", 2, 12, False),
    ],
)
def test_regular_column_is_doubted_only_if_implausible(
    check_rows, label, index, unit_count, is_party, step
):
    rows = [["unit", "A", "B"]]
    rows += [[f"u{k}", 200 + k**3 % 97, 300 + k**2 * 7 % 89] for k in range(unit_count)]
    values = [50 + step * k for k in range(unit_count)]
    for row, value in zip(rows, [label, *values], strict=True):
        row.insert(index + 1, value)
    attempt = check_rows(" ".join(",".join(map(str, row)) for row in rows))
    if is_party:
        assert sum_votes(attempt)[label] == sum(values)
    else:
        assert [x.code for x in attempt.inspection.problems] == ["possible_non_party"]
