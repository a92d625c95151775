"""Options that say how a file is read, and the command that checks files."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrpei
from mrpei import InputError, Layout
from mrpei.cli import main
from mrpei.io.files import limits
from mrpei.io.people import read_frame, read_survey
from mrpei.io.returns.reader import read_returns

PUBLISHED = """Results of 4 May

Ward;No;Kind;Postal;Electors;Valid;Z_Red;Z_Red %;Z_Blue;Z_Blue %
North;1;station;7;1.000;400;300;75,0;100;25,0
North;2;station;7;500;200;50;25,0;150;75,0
North;7;postal;;0;350;200;57,1;150;42,9
South;3;station;;900;600;100;16,7;500;83,3
"""
LAYOUT = Layout(
    columns={"area": "Ward", "unit": "No", "electorate": "Electors"},
    parties="Z_*",
    ignore="* %",
    rename={"Z_*": "*"},
    link="Postal",
)
VOTES = {
    ("North", "7"): {"Red": 550, "Blue": 400, "Nonvoter": 550},
    ("South", "3"): {"Red": 100, "Blue": 500, "Nonvoter": 300},
}
TOML = """
parties = "Z_*"
ignore = ["* %"]
link = "Postal"
columns = { area = "Ward", unit = "No", electorate = "Electors" }
[after]
rename = { "Z_*" = "*" }
rows = { Ward = "South" }
"""


def read_votes(source):
    return read_returns(source).votes.to_dict("index")


def test_layout_is_equal_from_python_toml_and_flags(write, capsys):
    path, toml = write(PUBLISHED), write(TOML, "layout.toml", "utf-8-sig")
    assert read_votes(LAYOUT.of(path)) == VOTES
    assert read_votes(Layout.open(toml, "after").of(path)) == {("South", "3"): VOTES["South", "3"]}
    flags = ["--column=area=ward", "--column=unit=No", "--column=electorate=Electors"]
    flags += ["--parties=Z_Red,Z_Blue", "--rename=Z_*=*", "--link=Postal"]
    for options in (flags, [f"--layout={toml}", "--as=before", "--rename=before:Z_*=*"]):
        assert main(["check", str(path), *options]) == 0
        output = capsys.readouterr().out
        assert "semicolons, with the header in row 3" in output
        assert "areas 2; units 2; valid 1,550; electorate 2,400" in output
        assert "Blue 900; Red 650" in output


def test_layout_reports_excluded_votes(write):
    layout = LAYOUT.merge_options({"columns": {"valid": ""}, "skip": {"Kind": "postal"}})
    notes = " ".join(read_returns(layout.of(write(PUBLISHED), parties="Z_Red")).notes)
    assert "leave out 1 row, with 200 votes" in notes
    assert "'Z_Blue' (750)" in notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"columns": {"unit": "Nr"}}, "no column 'Nr', which Layout.columns names.*'Ward'"),
        ({"rows": {"Kind": "stations"}}, "no row has 'stations' in 'Kind'.*'postal'"),
        ({"skip": {"Ward": "*"}}, "leave none of its rows"),
        ({"parties": "Z_Blue..Z_Red"}, "'Z_Blue' comes after 'Z_Red'"),
        ({"parties": "Green"}, "no column 'Green'"),
        ({"parties": "Z_Red"}, "gap of 500"),
        ({"parties": "Postal,Z_*", "link": ()}, r"give Layout.ignore=\['Postal'\]"),
        ({"columns": {"electorat": "Electors"}}, "Layout.columns can name.*got 'electorat'"),
        ({"link": ()}, r"without an electorate in '7' in 'North' \(350 votes\).*Layout.link"),
        ({"header": 40}, "has only 7 rows"),
        ({"decimal": "x"}, "decimal must be"),
        ({"encoding": "latin-99"}, "encoding must be"),
        ({"separator": ";;"}, "one character"),
        ({"rename": {"Red": ["A", "B"]}}, "one label"),
        ({"colums": {}}, "has no 'colums'"),
        ({"rows": "Kind"}, "must map"),
    ],
)
def test_layout_error_names_invalid_option(write, changes, message):
    with pytest.raises(InputError, match=message):
        read_returns(LAYOUT.of(write(PUBLISHED), **changes))


def test_template_pads_truncates_and_rejects_collisions():
    table = pd.DataFrame({"b": [1, "01", 11], "w": ["12x", "13y", "2z"], "Red": [1, 2, 4]})
    unit = ["{b:02}{w:.2}", "w if b=11"]
    assert [x for _, x in read_votes(Layout(columns={"unit": unit}).of(table))] == [
        "0112",
        "0113",
        "2z",
    ]
    with pytest.raises(InputError, match="gives '112' for different values"):
        read_votes(Layout(columns={"unit": "{b}{w}"}).of(table.assign(w=[12, 13, 2])))


def test_layout_sets_separator_encoding_and_decimal_mark(write):
    path = write("unit~Česko~B\nx~1.200~3.400\n", encoding="cp1250")
    layout = Layout(separator="~", encoding="cp1250", decimal=",")
    assert read_votes(layout.of(path)) == {("all", "x"): {"Česko": 1200, "B": 3400}}
    with pytest.raises(InputError, match=r"Layout\.decimal"):
        read_votes(layout.of(path, decimal=None))
    with pytest.raises(InputError, match=r"probably Layout\.encoding='Windows-1250'"):
        read_returns(layout.of(path, encoding=None))


def test_workbook_selects_sheet_and_fills_merged_cells(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Published by the returning officer"])
    sheet = book.create_sheet("2021")
    for row in (["Area", "Unit", "Red"], ["North", 1, 5], [None, 2, 6], ["South", 3, 7]):
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    book.save(path)
    assert list(read_votes(path)) == [("North", "1"), ("North", "2"), ("South", "3")]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match=r"several sheets.*'2021 Copy'.*Layout.sheet"):
        read_votes(path)
    assert len(read_votes(Layout(sheet=2021).of(path))) == 3
    with pytest.raises(InputError, match="has no sheet '2023'"):
        read_votes(Layout(sheet="2023").of(path))


def test_fill_down_fills_areas_across_repeated_headers(write):
    path = write("area,unit,Red\nNorth,1,5\n,2,6\narea,unit,Red\nSouth,3,7\n")
    with pytest.raises(InputError, match=r"Layout\.fill_down='area'"):
        read_votes(path)
    assert read_votes(Layout(fill_down="area").of(path))["North", "2"] == {"Red": 6}


def test_layout_maps_columns_of_long_returns(write):
    path = write("Place,Name,Short,Count\n1,Ada,IND,5\n1,Bo,IND,6\n1,Cy,RED,7\n1,Spoilt,,2\n")
    columns = {"unit": "Place", "party": ["Short", "Name if Short=IND"], "votes": "Count"}
    returns = read_returns(Layout(columns=columns, rename={"": "invalid", "Bo": "Ada"}).of(path))
    assert returns.votes.to_dict("records") == [{"Ada": 11, "RED": 7}]
    assert returns.ballot_counts["invalid"].item() == 2


@settings(max_examples=8)
@given(st.lists(st.integers(1, 5), min_size=0, max_size=6), st.booleans(), st.integers(0, 99))
def test_subtotals_are_excluded_at_any_level(sizes, is_above, seed):
    rng = np.random.default_rng(seed)
    districts = [rng.integers(20, 900, (size, 4)) for size in (3, *sizes, 4)]

    def add_total(blocks, total):
        return np.vstack([total, *blocks] if is_above else [*blocks, total])

    total = np.vstack(districts).sum(axis=0)
    rows = add_total([add_total([district], district.sum(axis=0)) for district in districts], total)
    table = pd.DataFrame(rows, columns=list("ABCD")).rename_axis("unit")
    for returns in (table, table.melt(var_name="party", value_name="votes", ignore_index=False)):
        assert read_returns(returns).votes.sum().tolist() == total.tolist()


def test_single_subtotal_is_excluded_only_if_large():
    rows = np.random.default_rng(0).integers(5, 40, (30, 3))
    table = pd.DataFrame(np.insert(rows, 5, rows[5:8].sum(axis=0), axis=0), columns=[*"ABC"])
    assert len(read_returns(200 * table.rename_axis("unit")).votes) == 30
    with pytest.raises(InputError, match="'5' may be either"):
        read_returns(table.rename_axis("unit"))


def test_ambiguous_subtotal_is_rejected():
    units = np.random.default_rng(0).integers(20, 900, (4, 3, 4))
    rows = [row for district in units for row in (district.sum(axis=0), *district)]
    table = (
        pd.DataFrame([*rows, units[[0, 2]].sum(axis=(0, 1)) + 1])
        .add_prefix("P")
        .rename_axis("unit")
    )
    with pytest.raises(InputError, match=r"'16' may be either.*Layout.rows"):
        read_returns(table)


DISTRICTS = "unit,kind,A,B\na,s,100,50\nb,p,210,70\nN,,310,120\nc,s,130,95\nd,p,30,9\nS,,160,104\n"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (DISTRICTS + "City,,470,224\nPost,p,77,31\nAbroad,p,5,9\n", {}, [552, 264]),
        (DISTRICTS + "Total,,470,224\n", {}, [470, 224]),
        (DISTRICTS, {"skip": {"kind": "p"}}, [230, 145]),
        (DISTRICTS.replace("N,,", "Subtotal,,").replace("S,,", "Subtotal,,"), {}, [470, 224]),
        ("area,unit,A,B\nN,a,1,2\nN,b,3,4\nN Total,,4,6\n", {}, [4, 6]),
        ("unit,A,B\na,1,2\nb,3,4\nStadt insgesamt,4,\n", {}, [4, 6]),
        ("unit,A,A %,B,B %\na,30,75,10,25\n", {}, [30, 10]),
        ("unit,A,B\na,10,20\nb,,\n", {"skip": {"A": ""}}, [10, 20]),
        ("unit,A,B,g\na,1,2,7\nb,3,5,7\n", {"parties": "A..", "link": "g"}, [4, 7]),
        ("unit,Ward No,A,B\na,9,1,2\n", {"ignore": "wardno"}, [1, 2]),
    ],
)
def test_read_returns_counts_each_vote_once(write, text, options, expected):
    assert read_returns(Layout(**options).of(write(text))).votes.sum().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "unit,A,B\na,90,20\nb,70,41\nc,55,33\nd,81,60\nCity,296,155\n",
            "'City' gives 155 for 'B'",
        ),
        ("unit,Registered,A,B\na,100,30,20\n", "'Registered' may be no party"),
        ("unit,A,B,Valid votes\na,280,200,500\n", "gap of 20"),
        ('unit,A,B\na,1,2\n"b,3,4\nc,1,2\nd,5,5\n', "row 3: the quotation mark in column 1"),
        ("unit,A,B\na,1.000,950\nb,2.000,300\n", "Layout.decimal"),
    ],
)
def test_read_returns_rejects_ambiguous_table(write, text, message):
    with pytest.raises(InputError, match=message):
        read_returns(write(text))


def test_check_applies_no_returns_option_to_poll(write, capsys):
    returns = str(write("unit,post,A,B\n1,p,50,60\n2,p,70,20\n"))
    poll = str(write("unit,past_vote,vote\n2,A,B\n", "poll.csv"))
    assert main(["check", returns, poll, returns, "--link=post", "--rename=after:A=C"]) == 0
    assert "1 unit match" in capsys.readouterr().out


def test_read_returns_rejects_votes_above_electorate_in_most_units(write):
    with pytest.raises(InputError, match=r"more votes than electors in most units.*Layout.parties"):
        read_returns(write("unit,electorate,C,A,B\nx,100,81,50,30\ny,100,72,30,40\n"))


def test_answers_recode_survey_and_frame():
    survey = pd.DataFrame({"Q1": "A", "age": [18, 34, 35, 90, None], "sex": [1, 2, 2, 1, 9]})
    answers = {
        "Age:..34": "18-34",
        "age:35..": "35+",
        "sex:1": "Man",
        "sex:2": "Woman",
        "sex:9": "",
    }
    table = read_survey(Layout(columns={"vote": "Q1"}).of(survey), answers)
    assert table.rows["age"].fillna("").tolist() == ["18-34", "18-34", "35+", "35+", ""]
    assert table.rows["sex"].fillna("").tolist() == ["Man", "Woman", "Woman", "Man", ""]
    assert "'18', '34' as '18-34' (2)" in table.notes[0]
    with pytest.raises(InputError, match="34 is in two ranges"):
        read_survey(survey, {"age:18..34": "young", "age:34..": "old"})

    frame = pd.DataFrame({"age": ["18-24", "25-34", "35+"], "n": [1, 2, 4]})
    rows = read_frame(frame, {"age:18-24": "18-34", "age:25-34": "18-34"}).rows
    assert rows[["age", "n"]].to_numpy().tolist() == [["18-34", 3], ["35+", 4]]


def test_check_reports_all_problems(write, capsys, no_fitting):
    before = "unit,electorate,valid,A,B\n1,90,30,X,-3\n2,90,50,20,20\n2,90,9,4,5\n3,0,7,3,4\n"
    paths = write(before, "before.csv"), write("unit,A,B\n1,5,6\n2,5,6\n4,5,6\n", "after.csv")
    assert main(["check", *map(str, paths)]) == 2
    output = capsys.readouterr().out
    problems = [
        "got 'X'",
        "got '-3'",
        "unit '2' has appeared",
        "gap of 10",
        "without an electorate",
        "by --link before:COLUMN, or omit non-voters, by --column before:electorate=.",
    ]
    assert all(problem in output for problem in [*problems, "'4' (11)", "6 problems."])


def test_empty_rule_cancels_rule_of_layout_file(write):
    options = [f"--layout={write(TOML, 'layout.toml')}", "--as=after", "--column=electorate="]
    assert main(["check", str(write(PUBLISHED)), *options]) == 0


def test_large_party_with_two_labels_is_rejected(country, no_fitting):
    survey = country.survey.replace({"vote": {"Red": "Red Party"}})
    with pytest.raises(InputError, match=r"answers={'Red Party': 'Red'}"):
        mrpei.estimate_shares(survey, country.frame, previous=country.before)
    assert "{'Red Party': 'Red'}" in mrpei.check_files(survey, country.before).problems[0]


def test_check_infers_each_kind_of_table(country, tmp_path):
    country.write(tmp_path)
    names = ["before", "after", "poll", "survey", "frame", "areas"]
    inspection = mrpei.check_files(*(tmp_path / f"{name}.csv" for name in names))
    assert [file.kind for file in inspection.files] == ["returns", "returns", *names[2:]]
    assert not inspection.problems
    assert inspection.files[4].totals["people"] == country.frame["n"].sum()
    other = mrpei.check_files(country.survey.replace({"sex": {"Female": "F"}}), country.frame)
    assert "answers={'sex:OLD': 'NEW'}" in other.problems[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sheet=survey:1"], "An option is for 'survey'"),
        (["--column=unit"], "must have ="),
        (["--merge-below=3"], "such as 3%"),
        (["--layout=absent.toml"], "can't be read as a layout"),
        (["--header=top"], "header must be a whole number"),
    ],
)
def test_command_rejects_invalid_layout_flag(
    write, capsys, no_fitting, options, message, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    path = str(write("unit,A\nx,1\n"))
    assert main(["transitions", path, path, *options]) == 2
    assert message in capsys.readouterr().err


def test_oversized_input_is_rejected_before_parsing(tmp_path, write, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)  # which makes a sparse file
    with pytest.raises(InputError, match="at most 200,000,000 are read"):
        read_returns(tmp_path / "huge.csv")
    with pytest.raises(InputError, match="at most 5,000 columns"):
        read_returns(write("unit" + ",A" * 5000))

    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "archive.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 10_001)
    with pytest.raises(InputError, match="holds at least 10,001 bytes"):
        read_returns(tmp_path / "archive.xlsx")
    monkeypatch.setattr(limits, "MAX_CELLS", 5)
    pd.DataFrame({"unit": [1, 2, 3], "A": 1}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="3 rows and 2 columns"):
        read_returns(tmp_path / "a.parquet")
