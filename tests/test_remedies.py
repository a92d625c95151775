"""Returns whose columns are in doubt give the right votes with the options that are printed."""

import pandas as pd
import pytest

import mrpei
from reading.remedies import follow_remedies

UNITS = pd.DataFrame(
    {
        "unit": [f"P{number}" for number in range(12)],
        "Red": [310, 254, 428, 193, 377, 501, 288, 342, 169, 415, 236, 390],
        "Blue": [205, 331, 287, 154, 402, 246, 319, 198, 221, 363, 140, 275],
    }
)
SMALL_COUNTS = [14, 3, 22, 9, 17, 30, 5, 11, 26, 8, 19, 2]


@pytest.fixture(name="count_remedies")
def create_remedy_counter(write):
    def count_remedies(table, parties):
        """Return how many remedies it takes to read exactly the columns `parties` of `table`."""
        for attempt in follow_remedies([str(write(table.to_csv(index=False))), "--as=returns"]):
            if not attempt.is_accepted:
                continue
            if attempt.inspection.files[0].parties.to_dict() == table[parties].sum().to_dict():
                return len(attempt.options)
        pytest.fail(attempt.output)

    return count_remedies


@pytest.mark.parametrize("parties", [["Red", "Blue"], ["Red", "Blue", "Informal"]])
def test_lone_informal_column_under_publisher_header_is_a_question(count_remedies, parties):
    table = UNITS.rename(columns={"unit": "Polling place"}).assign(Informal=SMALL_COUNTS)
    assert count_remedies(table, parties) == 1


def test_each_possible_identifier_is_a_separate_question(count_remedies):
    table = UNITS.assign(Bundle=range(101, 113), Pine=range(1, 13))
    assert count_remedies(table, ["Red", "Blue", "Pine"]) == 2


def test_small_party_with_empty_zeros_is_no_identifier(count_remedies):
    table = pd.concat([UNITS] * 4, ignore_index=True).assign(unit=lambda x: "P" + x.index.map(str))
    table["Red"] += table.index**2 % 37
    table["Green"] = pd.array([1, None, 1, 2] * 12)
    assert count_remedies(table, ["Red", "Blue", "Green"]) == 0


def test_percentage_of_ignored_column_is_excluded(count_remedies):
    table = UNITS.assign(valid=UNITS["Red"] + UNITS["Blue"], Z_Red=SMALL_COUNTS)
    table["Z_Red_Proz"] = (100 * table["Z_Red"] / table["valid"]).round(2)
    assert count_remedies(table, ["Red", "Blue"]) == 1


@pytest.mark.parametrize("parties", [["Red", "Blue"], ["Oak", "Elm"]])
def test_contests_with_their_own_totals_are_a_question(count_remedies, parties):
    table = UNITS.assign(total_mayor=UNITS["Red"] + UNITS["Blue"], Oak=UNITS["Red"] // 2)
    table["total_council"] = table["total_mayor"] - SMALL_COUNTS
    table["Elm"] = table["total_council"] - table["Oak"]
    assert count_remedies(table, parties) == 1


def test_area_in_its_first_row_only_is_filled_down(write):
    areas = [label for area in "NESW" for label in (area, "", "")]
    table = UNITS.drop(columns="unit").assign(County=areas, Precinct=[1, 2, 3] * 4)
    path = write(table[["County", "Precinct", "Red", "Blue"]].to_csv(index=False))
    attempt = next(x for x in follow_remedies([str(path), "--as=returns"]) if x.is_accepted)
    assert attempt.options == ("--fill-down area",)
    assert attempt.inspection.files[0].totals[["areas", "units"]].tolist() == [4, 12]


def test_id_that_a_total_row_lacks_is_suggested(write):
    table = UNITS.rename(columns={"unit": "Locality"})
    table.loc[len(table)] = ["", *UNITS[["Red", "Blue"]].sum()]
    attempts = follow_remedies([str(write(table.to_csv(index=False))), "--as=returns"])
    attempt = next(x for x in attempts if x.is_accepted)
    assert attempt.options == ("--column unit=Locality",)
    assert attempt.inspection.files[0].totals["units"] == len(UNITS)


def test_prorated_votes_with_decimal_commas_are_no_labels(write):
    path = write("Stembureau;Lijst;Stemmen\na;Oak;310,5\na;Elm;20,25\nb;Oak;99,5\nb;Elm;41,75\n")
    attempt = next(follow_remedies([str(path), "--as=returns"]))
    assert attempt.inspection.files[0].parties.to_dict() == {"Oak": 410, "Elm": 62}


def test_small_subtotals_named_after_their_areas_are_a_question(write):
    rows = "N,a,1,6 N,b,1,9 N,N,2,15 S,c,0,4 S,d,3,6 S,S,3,10".replace(" ", "\n")
    attempts = follow_remedies([str(write(f"area,unit,Red,Blue\n{rows}\n"))])
    attempt = next(x for x in attempts if x.is_accepted)
    assert attempt.options == ("--skip unit=N,S",)
    assert attempt.inspection.files[0].parties.to_dict() == {"Red": 5, "Blue": 25}


def test_total_of_the_only_unit_is_a_question(write):
    path = write("unit,Red,Blue,Green\nTown hall,311,205,47\nWestmark,311,205,47\n")
    attempt = next(x for x in follow_remedies([str(path)]) if x.is_accepted)
    assert attempt.options == ("--skip unit=Westmark",)
    assert attempt.inspection.files[0].totals["valid"] == 563


def test_winning_party_of_long_returns_is_not_their_party_column(write):
    rows = "a,Fenn,310,Oak a,Tarn,205,Oak b,Fenn,154,Elm b,Tarn,331,Elm".replace(" ", "\n")
    path = write(f"Precinct,Candidate,Votes,First party\n{rows}\n")
    attempt = next(x for x in follow_remedies([str(path), "--as=returns"]) if x.is_accepted)
    assert attempt.inspection.files[0].parties.to_dict() == {"Fenn": 464, "Tarn": 536}


def test_id_is_suggested_if_each_unit_has_a_row_for_each_mode():
    rows = [
        (number, mode, 90 + 37 * number * factor % 101, 50 + 53 * number * factor % 89)
        for number in range(1, 8)
        for mode, factor in (("Urnenwahl", 3), ("Briefwahl", 5))
    ]
    table = pd.DataFrame(rows, columns=["Nr", "Art", "Red", "Blue"])
    assert "{'unit': 'Nr'}" in mrpei.check_files(table).problems[0]
    reading = mrpei.check_files(mrpei.Layout(columns={"unit": "Nr"}).of(table)).files[0]
    assert reading.totals["units"] == 7
    assert reading.parties.to_dict() == table[["Red", "Blue"]].sum().to_dict()


def test_many_candidates_with_mode_columns_are_not_taken_for_respondents():
    rows = [
        (f"Hall {hall}", f"Candidate {letter}", 20 + 7 * index * hall % 53, 3 + index * hall % 11)
        for hall in range(1, 5)
        for index, letter in enumerate("ABCDEFGHIJKLM")
    ]
    table = pd.DataFrame(rows, columns=["Polling station", "candidate", "In person", "Mail"])
    reading = mrpei.check_files(table).files[0]
    assert reading.totals["units"] == 4
    assert reading.parties.sum() == table[["In person", "Mail"]].sum(axis=None)
