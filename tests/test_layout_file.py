"""`check --write-layout` writes a layout that reads back to the same result."""

import re
import tomllib

import pandas as pd
import pytest

import mrpei
from mrpei.cli import main


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_check(capsys, *arguments):
    status = main(["check", *arguments])
    return status, capsys.readouterr().out.split("Wrote the layout")[0]


def test_written_layout_reads_back_to_the_same_report(write, capsys):
    write("Results\n\nKey;A;B\nx;15;6\ny;7;38\n", "a.csv")
    write("unit\tA\tC\nx\t14\t8\ny\t9\t33\n", "b.csv")
    write("unit,past_vote,Q1\nx,A,B\n", "poll.csv")
    files, roles = ["a.csv", "b.csv", "poll.csv"], ["--as=before", "--as=after", "--as=poll"]
    options = ["--column=before:unit=Key", "--rename=C=B", "--column=poll:vote=Q1"]
    expected = run_check(capsys, *files, *roles, *options, "--write-layout=layout.toml")
    assert expected[0] == 0
    assert run_check(capsys, *files, "--layout=layout.toml") == expected
    before = mrpei.Layout.open("layout.toml", "before")
    assert (before.header, before.separator, before.columns) == (3, ";", {"unit": ("Key",)})


def test_uncommented_candidate_answers_its_question(write, capsys, tmp_path):
    write("area,Red,Blue\nx,510,320\ny,470,380\n", "previous.csv")
    write("area,Red,Blue,laskettu\nx,500,330,100\ny,240,180,50\n", "declared.csv")
    files = ["previous.csv", "declared.csv"]
    assert run_check(capsys, *files, "--as=previous", "--as=declared", "--write-layout=a.toml")[0]
    text = (tmp_path / "a.toml").read_text()
    assert "## QUESTION: declared.csv: the column 'laskettu'" in text
    write(re.sub(r"(?m)^# (?=columns.percent_counted)", "", text), "b.toml")
    status, report = run_check(capsys, *files, "--layout=b.toml")
    assert (status, "1 of 2 areas counted in full" in report) == (0, True)


def test_existing_file_is_not_overwritten(write, tmp_path):
    returns, layout = write("unit,A,B\nx,5,6\n"), write("# mine\n", "layout.toml")
    assert main(["check", str(returns), f"--write-layout={layout}"]) == 2
    with pytest.raises(mrpei.InputError, match="nothing is overwritten"):
        mrpei.check_files(returns).write_layout(layout)
    assert layout.read_text() == "# mine\n"


@pytest.mark.parametrize("label", ['a"b\\', "x\n[after]\nheader = 2", "007", "true", "a.b\x7f\x1b"])
def test_user_text_stays_text(tmp_path, label):
    layout = mrpei.Layout(rename={label: label}, ignore=[label, "é"], skip={label: label})
    returns = pd.DataFrame({"unit": ["x", "y"], "A": [5, 8], "B": [6, 3]})
    inspection = mrpei.check_files(layout.of(returns))
    inspection.write_layout("layout.toml", lambda message: f"{message} {label}")
    text = (tmp_path / "layout.toml").read_text(encoding="utf-8")
    assert set(tomllib.loads(text)) == {"rename", "ignore", "skip"}
    assert mrpei.Layout.open("layout.toml") == layout


def test_files_without_distinct_roles_are_rejected(write):
    returns = write("unit,A,B\nx,5,6\n")
    with pytest.raises(mrpei.InputError, match="distinct role"):
        mrpei.check_files(returns, returns, returns).write_layout("layout.toml")
