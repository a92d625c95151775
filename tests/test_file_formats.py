"""Each file format gives the same table, or an error whose remedy gives it."""

import csv
import io
import re
import shlex
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from mrpei import InputError, Layout, check_files
from mrpei.cli import main
from mrpei.io.files.cells import read_text_table
from mrpei.io.files.numbers import parse_dates
from mrpei.io.people import read_survey
from mrpei.io.returns.reader import read_returns

ROWS = [["unit", "Oak", "Elm"], ["a", 10, 20], ["b", 30, 7], ["c", 11, 9]]
TEXT = "unit,Oak,Elm\na,10,20\nb,30,7\nc,11,9\n"
TOTALS = {"Oak": 51, "Elm": 36}


def sum_votes(source):
    return read_returns(source).votes.sum().to_dict()


def read_fields(source):
    return read_text_table(source, "table", ["unit", "vote"]).text.to_dict("list")


def run_first_remedy(path, flag, capsys):
    """Run `check`, and run it again with the first value of `flag` that its refusal prints."""
    assert main(["check", str(path)]) == 2
    remedy = re.search(rf"{flag} ('[^']+'|\S*\w)", capsys.readouterr().out)[0]
    assert main(["check", str(path), *shlex.split(remedy)]) == 0
    return capsys.readouterr().out


def create_workbook(rows=ROWS):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def save_workbook(book, directory):
    book.save(path := directory / "book.xlsx")
    return path


def write_archive(directory, members):
    with zipfile.ZipFile(path := directory / "archive.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r").replace(",", ";"),
        TEXT.replace("\n", "\r\r\n"),
        TEXT.replace("a,", '"Town hall\n1 High St, Room 2, Leeds, UK",'),
        TEXT.replace("a,", '"Town hall" annex,'),
        TEXT.replace("\n", "," * 20 + "\n"),
        TEXT.replace("a,10,20", ' "Hall, east", "10" , "20"'),
        "Results; final; by ward\n" + TEXT,
    ],
    ids=[
        "CR",
        "CR semicolons",
        "CRCRLF",
        "line break",
        "inner quotes",
        "trailing commas",
        "padded quotes",
        "title",
    ],
)
def test_text_file_variants_give_same_totals(write, text):
    assert sum_votes(write(text)) == TOTALS


def test_quoted_geometry_may_exceed_default_field_size(write):
    field_size_limit = csv.field_size_limit()
    polygon = '"POLYGON ((' + "13.25 52.5, " * 20_000 + '13.25 52.5))"'
    text = "unit,geometry,Oak,Elm\n" + re.sub(r"(?m)^(\w),", rf"\1,{polygon},", TEXT[13:])
    assert sum_votes(write(text)) == TOTALS
    assert csv.field_size_limit() == field_size_limit


@pytest.mark.parametrize("separator", [";", "|", "\t"])
def test_header_decides_separator(write, separator):
    issues = separator.join("abcd")
    fields = read_fields(write("vote,issues\n" + f"Red,{issues}\n" * 20))
    assert fields["vote"] == ["Red"] * 20


@pytest.mark.parametrize(
    "rows", ['"a,1,2\nb,3,4\n', '"a,1,2\nb,3,4\n"c,5,6\n', '"a,1,2\nb,3,4\nc",5,6\n', 'a,1,"2']
)
def test_stray_quotes_never_hide_rows(write, rows):
    with pytest.raises(InputError, match="row 2: the quotation mark"):
        sum_votes(write("unit,Oak,Elm\n" + rows))


@pytest.mark.parametrize(
    "party", ["Isère", "Høyre", "Ynys Môn", "España", "GRÜNE", "Libertà", "ANDRÉ ANDRÈ"]
)
def test_windows_1252_needs_no_option(write, party):
    assert party in sum_votes(write(TEXT.replace("Oak", party), encoding="cp1252"))


@pytest.mark.parametrize(
    ("party", "encoding"),
    [("ČSSD", "cp1250"), ("Łódź", "cp1250"), ("Единая", "cp1251"), ("Vienotība", "cp1257")],
)
def test_other_code_page_is_requested_by_name(write, capsys, party, encoding):
    path = write(TEXT.replace("Oak", party), encoding=encoding)
    assert f"{party} 51" in run_first_remedy(path, "--encoding", capsys)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "30jun2024",
            "30JUN2024:10:15:00",
            "30 June 2024",
            "Sunday, June 30th, 2024",
            "30-Jun-24",
        ),
        "45473",
        *("20240630", "2024/06/30", "2024-06-30T23:30:00+02:00", "30.6.2024", "6/30/24 9:05 PM"),
    ],
)
def test_parse_dates_accepts_common_formats(text):
    days = parse_dates(pd.Series([text, "3 Sept 2024", "2024-06-01"]), "table")
    expected = date(2024, 6, 30), date(2024, 9, 3), date(2024, 6, 1)
    assert days.tolist() == [(x - date(1970, 1, 1)).days for x in expected]


def test_parse_dates_completes_no_partial_date():
    text = pd.Series(
        ["5", "June", "June 2024", "30 June", "2024", "6/30", "Monday", "010624", "", "9" * 30]
    )
    assert parse_dates(text, "table").isna().all()


def test_parse_dates_uses_one_order_for_all_dates():
    assert parse_dates(pd.Series(["13/6/2024", "14/6/2024", "6/15/2024"]), "table").count() == 2


def test_parse_dates_decides_order_beside_weekday():
    days = parse_dates(pd.Series(["Sat 1/6/2024", "13/6/2024, 9 AM"]), "table")
    assert days.diff().iloc[1] == 12


def test_mixed_encodings_are_refused(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("vote\nGrüne\n".encode() + "Grüne\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"mixes UTF-8|not Unicode"):
        read_fields(path)


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    book = create_workbook([["Ward", "Oak", "Elm"], *ROWS[1:]])
    stale = book.create_sheet("Stale")
    stale.sheet_state = "hidden"
    for row in (ROWS[0], ["a", 1, 2]):
        stale.append(row)
    path = save_workbook(book, tmp_path)
    assert read_fields(path)["Oak"] == ["10", "30", "11"]
    assert sum_votes(Layout(sheet="Stale").of(path)) == {"Oak": 1, "Elm": 2}


def test_formula_without_stored_value_is_an_error(tmp_path, capsys):
    formulas = ["margin", *(f"=B{row}-C{row}" for row in (2, 3, 4))]
    book = create_workbook([[*row, x] for row, x in zip(ROWS, formulas, strict=True)])
    path = save_workbook(book, tmp_path)
    with pytest.raises(InputError, match="row 2: a formula in column 'margin' has no stored value"):
        sum_votes(path)
    assert "Oak 51; Elm 36" in run_first_remedy(path, "--ignore", capsys)


@pytest.mark.parametrize(("value", "is_stored"), [(b"10", True), (b"0", False)])
def test_formula_is_read_by_its_stored_value(tmp_path, value, is_stored):
    book = create_workbook()
    book.active["B2"] = "=5+5"
    with zipfile.ZipFile(save_workbook(book, tmp_path)) as archive:
        parts = {
            x: re.sub(rb"<v ?/>|<v></v>", b"<v>%b</v>" % value, archive.read(x))
            for x in archive.namelist()
        }
    path = write_archive(tmp_path, parts).rename(tmp_path / "calculated.xlsx")
    if is_stored:
        assert sum_votes(path) == TOTALS
    else:  # XlsxWriter's placeholder, in a workbook that asks to be calculated
        with pytest.raises(InputError, match="no stored value"):
            sum_votes(path)


@pytest.mark.parametrize("cell", ["G9", "XFD1048576"])
def test_distant_cell_and_merged_label_are_read(tmp_path, cell):
    book = create_workbook(
        [[], *([None, x, *row] for x, row in zip(["area", "N", "", "S"], ROWS, strict=True))]
    )
    book.active.merge_cells("B3:B4")
    book.active[cell] = " "
    votes = read_returns(save_workbook(book, tmp_path)).sum_by_area()
    assert votes.to_dict("index") == {"N": {"Oak": 40, "Elm": 27}, "S": {"Oak": 11, "Elm": 9}}


@pytest.mark.parametrize(
    ("suffix", "missing_code", "options"),
    [
        ("sav", 9, {"missing_ranges": {"vote": [9], "age": [{"lo": 998, "hi": 999}]}}),
        ("dta", "a", {"missing_user_values": {"vote": ["a"], "age": ["a"]}}),
    ],
)
def test_labels_and_declared_missing_values(tmp_path, suffix, missing_code, options):
    frame = pd.DataFrame(
        {
            "vote": [1, 2, missing_code, 1, 2],
            "age": [20, 31, 45, 90, 999 if suffix == "sav" else "a"],
            "voted": [1, 1, 0, 1, 1],
            "q7": [0, 10, 10, 10, 0],
            "left_right": [0, 1, 4, 9, 10],
            "date": [date(2024, 6, 30)] * 5,
        }
    )
    labels = {
        "vote": {1: "Grüne", 2: "Elm", missing_code: "Verweigert"},
        "age": {90: "90 or older"},
        "voted": {0: "Nein", 1: "Ja"},
        "q7": {0: "Never", 10: "Certain"},
        "left_right": {0: "Left", 10: "Right"},
    }
    path = tmp_path / f"survey.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_value_labels=labels, **options)
    assert read_fields(Layout(columns={"likelihood": "q7"}).of(path)) == {
        "likelihood": ["0", "10", "10", "10", "0"],
        "vote": ["Grüne", "Elm", "", "Grüne", "Elm"],
        "age": ["20", "31", "45", "90", ""],
        "voted": ["1", "1", "0", "1", "1"],
        "left_right": ["0", "1", "4", "9", "10"],
        "date": ["2024-06-30"] * 5,
    }
    archive = write_archive(tmp_path, {path.name: path.read_bytes(), "codebook.pdf": b"%PDF\xff"})
    assert np.array_equal(
        read_survey(archive).rows["age"], [20, 31, 45, 90, np.nan], equal_nan=True
    )


@pytest.mark.parametrize("name", ["returns", "2024/returns.csv", "returns.txt"])
def test_archive_needs_no_option_for_its_only_table(tmp_path, name):
    members = {"README.txt": "Results by ward.", "__MACOSX/._returns.csv": b"\0\5", name: TEXT}
    assert sum_votes(write_archive(tmp_path, members)) == TOTALS


def test_archive_with_several_tables_asks_for_member(tmp_path, capsys):
    book = create_workbook()
    book.copy_worksheet(book.active)["B2"] = 110
    book.save(buffer := io.BytesIO())
    path = write_archive(tmp_path, {"new/a.txt": TEXT, "b.xlsx": buffer.getvalue()})
    assert "Oak 51" in run_first_remedy(path, "--sheet", capsys)
    with pytest.raises(InputError, match=r"several sheets.*sheet='b\.xlsx/Sheet'"):
        sum_votes(Layout(sheet="b.xlsx").of(path))
    assert sum_votes(Layout(sheet="b.xlsx/Sheet Copy").of(path))["Oak"] == 151
    with pytest.raises(InputError, match=r"None is 'c\.xlsx'"):
        sum_votes(Layout(sheet="c.xlsx").of(path))


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr("mrpei.io.files.limits.MAX_BYTES", 50_000)
    notes = pd.Categorical(["x" * 1000] * 100)
    pd.DataFrame({"vote": "A", "notes": notes}).to_parquet(tmp_path / "a.parquet")
    for path in (write_archive(tmp_path, {"a.csv": TEXT * 2000}), tmp_path / "a.parquet"):
        assert path.stat().st_size < 50_000
        with pytest.raises(InputError, match="at most 50,000 are read"):
            read_fields(path)


def test_parsed_cells_are_limited(write, monkeypatch):
    monkeypatch.setattr("mrpei.io.files.limits.MAX_PARSED_CELLS", 9)
    path = write("unit,Oak,Elm,note\na,10,20,x\nb,30,7,y\nc,11,9,z\n")
    with pytest.raises(InputError, match=r"3 rows and 4 columns to parse.*Layout\.ignore"):
        sum_votes(path)
    assert sum_votes(Layout(ignore="note").of(path)) == TOTALS


def test_parquet_may_have_nested_columns(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    frame.assign(box=[{"x": 1.0}] * 3, tags=[["a", "b"]] * 3, shape=b"\1\xff").to_parquet(
        tmp_path / "a.parquet"
    )
    assert sum_votes(tmp_path / "a.parquet") == TOTALS


@pytest.mark.parametrize("cells", [["C2"], ["C2", "C3", "C4"]])
@pytest.mark.parametrize("error_value", ["#REF!", "#N/A"])
def test_error_cell_among_counts_is_an_error(tmp_path, cells, error_value):
    book = create_workbook()
    for cell in cells:
        book.active[cell] = error_value
    with pytest.raises(InputError, match=f"row 2: 'Elm' must be.*{error_value}.*Repair"):
        sum_votes(save_workbook(book, tmp_path))


def test_error_value_is_empty_outside_counts(write):
    rows = read_survey(write("vote,age\nOak,#DIV/0!\n#BEZUG!,30\nElm,41\n")).rows
    assert rows[["vote", "age"]].count().tolist() == [2, 2]
    with pytest.raises(InputError, match="row 3: 'invalid' must be"):
        sum_votes(write("unit,Oak,invalid\na,5,1\nb,7,#N/A\n"))


def test_late_row_with_extra_field_is_not_skipped(write):
    rows = "".join(f"u{k},1,{k}\n" for k in range(100))
    with pytest.raises(InputError, match="row 102: there is a value in column 4"):
        sum_votes(write(f"unit,Oak,Elm\n{rows}Hall, east,3,4\n"))


@pytest.mark.parametrize("measures", [",-,-", ",votes,(votes)", ",Anzahl,"])
def test_row_of_measurement_units_is_skipped(tmp_path, measures):
    (path := tmp_path / "a.csv").write_text(f"unit,Red,Blue\n{measures}\na,51,32\nb,17,45\n")
    inspection = check_files(path)
    assert not inspection.problems
    assert inspection.files[0].parties.to_dict() == {"Blue": 77, "Red": 68}


@pytest.mark.parametrize("rows", ["Red,Blue\n,1,2", "Red,Blue\n,5%,-", "Red,\n,votes,%"])
def test_row_with_numbers_or_subheadings_is_not_skipped(tmp_path, rows):
    (path := tmp_path / "a.csv").write_text(f"unit,{rows}\na,51,32\nb,17,45\n")
    assert check_files(path).problems
