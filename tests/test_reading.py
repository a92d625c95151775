"""A file in any common format gives the expected table, or an error that names the cause."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrpei import InputError
from mrpei.io.people import read_frame, read_survey
from mrpei.io.returns.reader import read_returns
from mrpei.io.tables import read_table

CLEAN = "unit,Grüne,NA\n01,1200,30\n1,45,600\n"
VOTES = {
    "Grüne": {("all", "01"): 1200, ("all", "1"): 45},
    "NA": {("all", "01"): 30, ("all", "1"): 600},
}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1200", "1.200").replace("\n", ";\n"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace(",", ";").replace("1200", "1.200E+03"),
        CLEAN.replace("1200", "1 200").replace("45", "45.0"),
        CLEAN.replace(",", " , ").replace("unit", "UNIT"),
        CLEAN.replace("ü", "u\u0308"),
        "Results, final\n\n" + CLEAN.replace("\n01", "\n,,\n01") + "\n\n",
        CLEAN + "Total,1245,630\n",
        "NA,unit,Grüne\n600,1,45\n30,01,1200\n",
        ",unit,Grüne,NA\n0,01,1200,30\n1,1,45,600\n",
        "unit,name,year,Grüne,NA,valid,Total\n01,Hall,2021,1200,30,1230,1230\n1,Gym,2021,45,600,645,645",
        "unit,Grüne,NA,invalid,Total ballots\n01,1200,30,5,1235\n1,45,600,0,645\n",
        "unit,Grüne,NA,Turnout %,date\n01,1200,30,71.3,2021-09-26\n1,45,600,8,2021-09-26\n",
        CLEAN + "\nAll figures are provisional\n",
        CLEAN + "Source: the returning officer\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "City total,1245,630\n",
        "unit,party,votes\n01,Grüne,1200\n01,NA,30\n1,NA,600\n1,Grüne,45\n",
        "unit,party,votes\n01,Grüne,1200\n01,NA,30\n1,NA,600\n1,Grüne,45\n1,Invalid,7\n",
    ],
)
def test_read_returns_accepts_common_formats(write, text):
    assert read_returns(write(text)).votes.to_dict() == VOTES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_returns_detects_encoding(write, encoding):
    assert read_returns(write(CLEAN, encoding=encoding)).votes.to_dict() == VOTES


def test_read_returns_prefers_utf8(write):
    assert list(read_returns(write("Süd,垂碑赣愤垂\n1,2\n")).votes) == ["Süd", "垂碑赣愤垂"]


def test_read_returns_parses_grouped_digits_in_workbook_text(tmp_path):
    frame = pd.DataFrame({"unit": ["01", "1"], "Grüne": ["1.200", "45"], "NA": [30, 600]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert read_returns(tmp_path / "a.xlsx").votes.to_dict() == VOTES


def test_read_returns_unifies_spelling_variants(write):
    rows = "North,1,Red,1\nNorth,2,Red,2\nNORTH,3,red.,4\na,4,Red,8\na,5,Red,8\nA,6,Red,8\n"
    returns = read_returns(write("area,unit,party,votes\n" + rows))
    assert returns.sum_by_area().to_dict() == {"Red": {"A": 8, "North": 7, "a": 16}}
    assert "read 'red.' as 'Red'" in returns.notes[1]


def test_read_returns_accepts_workbook_parquet_and_data_frame(tmp_path):
    frame = pd.DataFrame({"unit": ["01", "1"], "Grüne": [1200, 45], "NA": [30.0, 600.0]})
    unchanged = frame.copy()
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.xlsx", tmp_path / "a.parquet", frame, frame.set_index("unit")):
        assert read_returns(source).votes.to_dict() == VOTES
    pd.testing.assert_frame_equal(frame, unchanged)


@settings(max_examples=15)
@given(st.lists(st.floats(0, 1e9), min_size=1, max_size=10))
def test_read_table_preserves_floats_exactly(values):
    frame = pd.DataFrame({"n": values})
    assert read_table(frame, "frame").rows["n"].tolist() == values


def test_read_table_parses_decimal_commas(write):
    rows = read_table(write("area;density;n\nA;1,250;1.234,5\nB;0,5;7\n"), "frame").rows
    assert rows[["density", "n"]].to_numpy().tolist() == [[1.25, 1234.5], [0.5, 7]]


def test_read_returns_excludes_sums_with_any_label():
    votes = pd.DataFrame({"A": [5, 8, 1, 9], "B": [3, 3, 7, 2], "C": [6, 1, 4, 4]})
    with_sums = votes.assign(Bloc=votes["A"] + votes["C"], Everyone=votes.sum(axis=1))
    with_sums.loc["City"] = with_sums.sum()
    returns = read_returns(with_sums.rename_axis("unit"))
    assert returns.votes.to_numpy().tolist() == votes.to_numpy().tolist()
    assert "'City'" in returns.notes[0]
    assert "'Bloc', 'Everyone'" in returns.notes[1]


@pytest.mark.parametrize(
    "total", ["Total,,,9", "N,Total,A,3", "Total,,A,3\nTotal,,B,6", "N,x,Total,7"]
)
def test_read_returns_excludes_totals_in_long_format(write, total):
    text = f"area,unit,party,votes\nN,x,A,1\nN,x,B,6\nN,y,A,2\n{total}\n"
    assert read_returns(write(text)).votes.to_numpy().tolist() == [[1, 6], [2, 0]]


def test_read_frame_excludes_total_rows(write):
    text = "Area,Past Vote,age,N\nA,x,old,1\nA,x,young,2\nA,x,All ages,3\nTotal,,,3\n"
    frame = read_frame(write(text))
    assert frame.rows[["past_vote", "n"]].to_numpy().tolist() == [["x", 1], ["x", 2]]
    assert "row 4, 5" in frame.notes[0]


def test_read_frame_keeps_all_stratum_without_parts(write):
    frame = read_frame(write("area,age,n\nA,old,1\nA,young,2\nB,All,7\nAll,old,4\n"))
    assert frame.rows["n"].tolist() == [1, 2, 7, 4]


def test_read_returns_accepts_pivot_table_and_escaped_label():
    long = pd.DataFrame({"unit": "x", "party": ["'+Europa", "B"], "votes": [1, 2]})
    votes = read_returns(long.pivot_table(["votes"], "unit", "party")).votes
    assert votes.to_dict("list") == {"+Europa": [1], "B": [2]}


def test_read_survey_keeps_column_numeric_and_maps_answers_by_column(write):
    text = "age,voted,past_vote,vote\n31,1,A,A\nRefused,Don't know,B,B\n"
    rows = read_survey(write(text), {"vote:A": "B"}).rows
    assert rows.drop(columns="Undecided").fillna(-1).to_numpy().tolist() == [
        [31, 1, "A", "B", "all"],
        [-1, -1, "B", "B", "all"],
    ]


def test_read_returns_keeps_party_that_is_coincidental_sum(write):
    assert list(read_returns(write("A,B,C\n50,30,20\n")).votes) == ["A", "B", "C"]


def test_read_returns_reads_empty_count_as_zero_with_warning(write):
    returns = read_returns(write("unit,A,B\nx,,4\ny,2,3\n"))
    assert returns.votes["A"].tolist() == [0, 2]
    note = returns.notes[0]
    assert "1 empty count read as 0" in note
    assert (note.code, note.subject, note.is_warning) == ("empty_counts", returns.name, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("unit,A,B\n", "no rows"),
        ("unit,A,B\nx,1,2\ny,X,2\n", "row 3: 'A' must be a count.*got 'X'"),
        ("unit,A,B\nx,-3,2\n", "row 2: 'A' must be a count.*got '-3'"),
        ("unit,A,B\nx,0.4,0.6\n", "must be a count.*got '0.4'"),
        ("unit,A,B\nx,40%,60%\n", "must be a count.*got '40%'"),
        ("unit;A;B\nx;45.123;54.877\n", "decimal mark or a thousands separator"),
        ("unit,A,B\nx,1,2\nx,3,4\n", "row 3: unit 'x' has appeared"),
        ("unit,A,A\nx,1,2\n", "several columns named 'A'"),
        ("unit,A,B\nx,1,2\n,3,4\n", "row 3: 'unit' must be text; got an empty cell"),
        ("unit,A,B\nx,1,2\nHall, east,3,4\n", "row 3: there is a value in column 4"),
        ("site,A,B\nx,1,2\ny,3,4\n", "no column 'unit' or 'area'"),
        ("unit,party,tally\nx,A,1\n", "no column 'votes'"),
        ("unit,A,B\nx,,\ny,,\n", "no unit has been counted"),
        ("unit,A\nx,100\ny,200\nTotal,310\n", "gives 310 for 'A'.* add up to 300"),
        ("unit,A,B,valid\nx,280,200,500\n", "'x' add up to 480.* gap of 20"),
        ("unit,electorate,A\nx,1000,400\npostal,0,350\n", "without an electorate in 'postal'"),
        ("unit,party,votes,electorate\nx,A,1,9\nx,B,1,8\n", "more than one electorate"),
        ("unit,party,votes\nx,Lab,1\ny,LAB,1\n", "differ only in letter case"),
    ],
)
def test_read_returns_rejects_invalid_table(write, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read_returns(write(text))


def test_read_returns_rejects_unreadable_file(tmp_path, write):
    for path in (
        tmp_path / "absent.csv",
        tmp_path,
        write("text", "a.xlsx"),
        write("", "a.parquet"),
    ):
        with pytest.raises(InputError, match="can't be read"):
            read_returns(path)


def test_read_survey_standardizes_answers(write):
    text = "vote,voted\nNone,1\nDon’t know,1\ndid not vote,\nA,0\nUKIP,\nSpoilt,yes\n"
    survey = read_survey(write(text), {"ukip": "Other", "Spoilt": "", "None": "None"})
    assert survey.rows["vote"].fillna("").tolist() == [
        "None",
        "",
        "Nonvoter",
        "Nonvoter",
        "Other",
        "",
    ]
    assert survey.rows["voted"].fillna(-1).tolist() == [1, 1, 0, 0, -1, 1]
    assert "'UKIP' as 'Other' (1)" in survey.notes[0]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_survey, "vote,voted\nA,2\n", "row 2: 'voted' must be 0 or 1; got '2'"),
        (read_survey, "vote,weight\nA,-1\n", "'weight' must be a number of at least 0"),
        (read_frame, "area,n\nA,\nB,0\n", "row 2: 'n' must be a number.*an empty cell"),
        (read_frame, "area,age,n\nA,old,1\nA,old,2\n", "row 3: area 'A', age 'old' has appeared"),
        (read_frame, "area,n\nA,1\nB,0\n", "more than 0 in each area; got 0 in 'B'"),
        (lambda x: read_table(x, "areas"), "area,x\nA,1\nB,2\nC,3o\n", "row 4: 'x' holds numbers"),
    ],
)
def test_readers_reject_invalid_table(write, read, text, message):
    with pytest.raises(InputError, match=message):
        read(write(text))


def test_read_returns_parses_scientific_notation(write):
    votes = read_returns(write("unit,Red,Blue\n1,1.52E+03,480\n2,2.1E+02,90\n")).votes
    assert votes["Red"].tolist() == [1520, 210]
