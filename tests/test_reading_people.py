"""Surveys, frames and covariates: true values are read, and doubtful ones are reported once."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import mrpei
from mrpei import InputError
from mrpei.cli import main
from mrpei.io.people import read_frame, read_survey

VOTES = np.resize(["Red", "Red", "Blue"], 60)


def write_survey(directory, comments, columns=("area", "age", "vote", "comment")):
    rows = pd.DataFrame({"area": "North", "age": "35+", "vote": VOTES, "comment": "ok"})
    rows.loc[list(comments), "comment"] = list(comments.values())
    lines = map(",".join, [columns, *rows[list(columns)].to_numpy()])
    (path := directory / "survey.csv").write_text("\n".join(lines))
    return path


COLUMN_ORDERS = [
    ("area", "age", "vote", "comment"),
    ("comment", "vote"),
    ("age", "comment", "vote"),
]


@pytest.mark.parametrize("columns", COLUMN_ORDERS)
@pytest.mark.parametrize("last_row", [1, 30])
def test_stray_quotes_never_join_respondents(tmp_path, columns, last_row):
    with pytest.raises(InputError, match="row 2: the quotation mark"):
        read_survey(write_survey(tmp_path, {0: '"no idea', last_row: 'screen is 5"'}, columns))


@pytest.mark.parametrize("columns", COLUMN_ORDERS)
@pytest.mark.parametrize("comment", ['"one\n\ntwo"', '"tax, jobs\nrent, too"', '"a\nb, c, d, e"'])
def test_quoted_line_breaks_are_read(tmp_path, columns, comment):
    assert len(read_survey(write_survey(tmp_path, {3: comment, 9: comment}, columns)).rows) == 60


def test_party_identification_is_no_id():
    assert len(read_survey(pd.DataFrame({"pid": np.arange(60) % 7, "vote": VOTES})).rows) == 60


def test_column_of_frame_is_no_id():
    frame = pd.DataFrame({"pid": [f"P{k}" for k in range(20)], "n": 100})
    survey = pd.DataFrame({"pid": np.resize(frame["pid"], 60), "vote": VOTES})
    assert "'pid' repeats" in mrpei.check_files(survey).problems[0]
    assert mrpei.check_files(survey, frame).problems == ()


@pytest.mark.parametrize("sexes", [["M"], ["M", "F"]])
def test_national_row_that_is_nearly_a_sum_is_rejected(sexes):
    counts = {"M": [4120, 2871, 1507, 8500], "F": [4333, 3010, 1642, 8983]}
    frame = pd.concat(pd.DataFrame({"area": [*"NSEX"], "sex": x, "n": counts[x]}) for x in sexes)
    with pytest.raises(InputError, match="'X' in 'area' may be a total") as error:
        read_frame(frame)
    skip, keep = error.value.message.arguments
    assert set(read_frame(mrpei.Layout(skip=skip.value).of(frame)).rows["area"]) == {*"NSE"}
    assert read_frame(frame, keep.value).rows["n"].sum() == frame["n"].sum()


def test_refusal_and_abstention_are_no_parties():
    survey = pd.DataFrame({"vote": ["Would not say", "I do not intend to vote", *VOTES]})
    assert read_survey(survey).rows["vote"].fillna("").tolist()[:2] == ["", "Nonvoter"]


@pytest.mark.parametrize("answer", ["No preference", "No party", "I'd spoil my ballot", "None"])
def test_possible_non_answer_is_rejected_until_mapped(answer):
    survey = pd.DataFrame({"vote": [answer, *VOTES]})
    with pytest.raises(InputError, match="may stand for no answer") as error:
        read_survey(survey)
    assert (
        read_survey(survey, error.value.message.arguments[1].value).rows["vote"].iloc[0] == answer
    )


def test_problem_in_date_is_reported_once():
    dates = ["2024-09-10", *np.resize(["2024-06-01", "2024-06-05"], 299)]
    survey = pd.DataFrame({"sex": "F", "date": dates, "vote": np.resize(VOTES, 300)})
    assert len(mrpei.check_files(survey, pd.DataFrame({"sex": ["F"], "n": 90})).problems) == 1


@pytest.mark.parametrize(
    "values",
    [[-2, 1, 3, 4, 5, 7, 8, 2], [12, 20, 35, 28, 41, 98, 15], [3, 5, 8, 11, 14, 20, 17, 25000]],
)
def test_plausible_covariate_is_accepted(values):
    areas = pd.DataFrame({"area": [f"A{k}" for k in range(len(values))], "x": values})
    assert mrpei.check_files(areas, kinds=["areas"]).problems == ()


def test_earlier_wave_is_accepted():
    earlier, later = ["2023-06-01", "2023-06-04"], ["2024-06-01", "2024-06-05"]
    survey = pd.DataFrame({"date": [*np.resize(earlier, 25), *np.resize(later, 275)], "vote": "A"})
    assert read_survey(survey).rows["date"].count() == 300


@pytest.mark.parametrize(
    ("kind", "column", "values"),
    [
        ("areas", "Urban Share", [-999, *range(59)]),
        ("covariates", "density", [9999, *range(59)]),
        ("survey", "weight", [1000] * 3 + np.linspace(0.3, 3, 57).tolist()),
        ("survey", "date", ["2023-01-01"] + ["2024-06-01"] * 59),
    ],
)
def test_outlier_is_kept_by_printed_remedy(tmp_path, capsys, kind, column, values):
    key = {"areas": "area", "covariates": "unit", "survey": "vote"}[kind]
    table = pd.DataFrame({key: VOTES if key == "vote" else range(60), column: values})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    command = ["check", str(path), "--as", kind]
    assert main(command) == 2
    remedy = re.search(r"correct, give (.+?)\. ", " ".join(capsys.readouterr().out.split()))[1]
    assert main([*command, *shlex.split(remedy)]) == 0
    assert main([*command, *shlex.split(remedy), "--accept", "other=1"]) == 2
    assert "has no effect" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64", "object"])
def test_typed_floats_are_never_ambiguous(tmp_path, dtype):
    frame = pd.DataFrame({"sex": ["M", "F"], "n": pd.Series([120.125, 130.375], dtype=dtype)})
    frame.to_parquet(path := tmp_path / "frame.parquet")
    assert [read_frame(x).rows["n"].sum() for x in (frame, path)] == [250.5, 250.5]
    with pytest.raises(InputError, match="decimal mark"):
        read_frame(frame.astype(str))


def test_numeric_cells_of_workbook_are_never_ambiguous(tmp_path):
    frame = pd.DataFrame({"sex": ["M", "F"], "n": [120.125, 130.375]})
    frame.to_excel(path := tmp_path / "frame.xlsx", index=False)
    assert read_frame(path).rows["n"].sum() == 250.5


@pytest.mark.parametrize("age", ["", "Wales"])
def test_unnamed_total_that_misses_its_sum_is_an_error(age):
    frame = pd.DataFrame(
        {
            "area": ["North", "North", "South", "South", "Wales"],
            "age": ["18-44", "45+", "18-44", "45+", age],
            "n": [4100, 3900, 5200, 2700, 16_000],
        }
    )
    [problem] = mrpei.check_files(frame).problems
    assert problem.code == "ambiguous_total"
    assert not mrpei.check_files(mrpei.Layout(skip={"area": "Wales"}).of(frame)).problems
