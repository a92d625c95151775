import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from saved_results import RENDER_REPORT, SAVED, load_fixture, read_files

import mrpei
from mrpei.cli import main
from mrpei.core.messages import Message
from mrpei.mrp.model.priors import Prior
from mrpei.results.transitions import apply_report_pairs
from mrpei.storage.files import write_csv, write_directory_atomically
from mrpei.storage.manifest import encode_run, hash_file


@pytest.mark.parametrize("directory", sorted(SAVED.iterdir()), ids=lambda directory: directory.name)
def test_released_format_loads_with_its_saved_tables(directory):
    result = mrpei.load(directory)
    run = json.loads((directory / "run.json").read_text(encoding="utf-8"))
    assert list(result.notes) == run["notes"]
    assert result.convergence.converged == run["convergence"]["converged"]
    tables = {"effects.csv": result.table()} if run["kind"] == "model" else result.tables()
    for path in directory.glob("*.csv"):
        expected = pd.read_csv(path).drop(columns="verdict", errors="ignore")  # its wording is free
        table = tables[path.name][expected.columns]
        pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_old_result_sums_candidates_by_party_only_in_its_report(tmp_path):
    path = shutil.copytree(SAVED / "format-2-neighbourhood", tmp_path / "fit") / "posterior.nc"
    groups = xr.load_datatree(path).to_dict()
    for name in ("/posterior", "/constant_data", "/pairs"):
        labels = groups[name]["to"]
        groups[name]["to"] = labels.where(labels != "Red", "Candidate of " + groups[name]["area"])
    groups["/pairs"]["correlation"] = groups["/pairs"]["correlation"].fillna(0.9)
    xr.DataTree.from_dict(groups).to_netcdf(path, engine="h5netcdf")
    flows = mrpei.load(path.parent)
    assert set(flows.total()["to"]) == set(flows.table()["to"])
    assert set(apply_report_pairs(flows).total()["to"]) == {"Red", "Blue", "Nonvoter"}


def test_notes_keep_their_data_when_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(RENDER_REPORT, lambda *_: {})
    fields = {"subject": "before", "affected_count": 12, "remedy": "Fix it.", "is_warning": True}
    notes = (Message("Left out a unit.", "unmatched_units", **fields), "A plain note.")
    flows = load_fixture("4-combined")
    replace(flows, notes=notes, cell_prior=replace(flows.cell_prior, notes=notes)).save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_bytes())["notes"] == list(notes)
    loaded = mrpei.load(tmp_path)
    for result in (loaded, loaded.cell_prior):
        assert result.notes == notes
        assert result.notes[0].to_record() == notes[0].to_record()


def test_load_refuses_later_format_and_directory_without_result(tmp_path):
    with pytest.raises(mrpei.InputError, match="does not hold a result"):
        mrpei.load(tmp_path)
    run = shutil.copytree(SAVED / "format-1-shares", tmp_path / "fit") / "run.json"
    run.write_bytes(run.read_bytes().replace(b'"format": 1', b'"format": 99'))
    with pytest.raises(mrpei.InputError, match="needs a later mrpei"):
        mrpei.load(run.parent)


def test_failed_write_leaves_no_file(tmp_path):
    def write_and_fail():
        with write_directory_atomically(tmp_path) as staging:
            (staging / "flows.csv").write_text("half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_and_fail()
    assert not list(tmp_path.iterdir())


def test_write_csv_escapes_spreadsheet_formulas(tmp_path):
    labels = ["=1+1", "@x", "+A1", "-2+3", "-2", "18-24", "NA"]
    write_csv(pd.DataFrame({"party": labels, "change": -0.5}), tmp_path / "a.csv")
    expected = pd.read_csv(tmp_path / "a.csv", keep_default_na=False)
    assert expected["party"].tolist() == ["'=1+1", "'@x", "'+A1", "'-2+3", "-2", "18-24", "NA"]
    assert expected["change"].eq(-0.5).all()
    write_csv(pd.DataFrame({"=1+1": pd.Categorical(["=2", None])}), tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text().split() == ["'=1+1", "'=2", '""']


def write_result(directory, text, replace=False):
    with write_directory_atomically(directory, replace) as staging:
        (staging / f"{text}.csv").write_text(text)
        (staging / "run.json").write_text(json.dumps({"files": ["run.json", f"{text}.csv"]}))


def test_replacement_needs_replace_and_keeps_user_files(tmp_path):
    directory = tmp_path / "run"
    write_result(directory, "old")
    (directory / "notes").mkdir()
    (directory / "notes" / "user.txt").write_text("user")
    (directory / "new.csv").write_text("user's table")
    before = read_files(directory)
    with pytest.raises(mrpei.InputError, match="replace=True"):
        write_result(directory, "new")
    assert read_files(directory) == before
    write_result(directory, "new", replace=True)
    kept = ["new-earlier.csv", "new.csv", "notes/user.txt", "run.json"]
    assert sorted(read_files(directory)) == kept
    assert list(tmp_path.iterdir()) == [directory]


def test_replacement_refuses_non_result_and_working_directory(tmp_path, monkeypatch):
    write_result(tmp_path / "run", "old")
    before = read_files(tmp_path)
    with pytest.raises(mrpei.InputError, match="holds no result"):
        write_result(tmp_path, "new", replace=True)
    monkeypatch.chdir(tmp_path / "run")
    with pytest.raises(mrpei.InputError, match="working directory"):
        write_result(Path(), "other", replace=True)
    assert read_files(tmp_path) == before


def test_full_disk_keeps_the_earlier_result(tmp_path, monkeypatch):
    monkeypatch.setattr(RENDER_REPORT, lambda *_: {})
    load_fixture("1-shares").save(tmp_path / "run")
    before = read_files(tmp_path)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        load_fixture("1-transitions").save(tmp_path / "run", replace=True)
    assert read_files(tmp_path) == before


CRASH_SCRIPT = """
import os, signal, sys, pathlib
from mrpei.storage.output_directory import reserve_directory
rename, remaining_count = pathlib.Path.rename, [int(sys.argv[2])]
def rename_or_crash(*paths):
    if not remaining_count[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    remaining_count[0] -= 1
    return rename(*paths)
pathlib.Path.rename = rename_or_crash
path = pathlib.Path(sys.argv[1])
with reserve_directory(path, replace=True) as output, output.write_atomically() as staging:
    (staging / "new.csv").write_text("new")
    (staging / "run.json").write_text('{"files": ["run.json", "new.csv"]}')
"""


@pytest.mark.parametrize(("rename_count", "expected_result"), [(0, "old"), (1, "old"), (2, "new")])
def test_crash_during_replacement_leaves_one_complete_result(
    tmp_path, rename_count, expected_result
):
    directory = tmp_path / "run"
    write_result(directory, "old")
    (directory / "notes.txt").write_text("added by the user")
    crash = subprocess.run(
        [sys.executable, "-c", CRASH_SCRIPT, directory, str(rename_count)], check=False
    )
    assert crash.returncode == -signal.SIGKILL
    directory.mkdir(exist_ok=True)  # as a script may, before it runs again
    with pytest.raises(mrpei.InputError, match="not empty"):
        write_result(directory, "other")
    assert sorted(read_files(directory)) == sorted(
        [f"{expected_result}.csv", "notes.txt", "run.json"]
    )


def test_command_replaces_result_and_keeps_added_charts(tmp_path, write):
    previous = write("area,A,B\nx,600,400\ny,300,500\n", "previous.csv")
    for votes, flags, status in [(500, [], 0), (550, [], 2), (580, ["--replace"], 0)]:
        declared = write(f"area,A,B\nx,{votes},{1000 - votes}\n", "declared.csv")
        files = [f"--previous={previous}", f"--declared={declared}", f"--out={tmp_path / 'out'}"]
        assert main(["forecast", *files, "--chains=2", "--draws=10", *flags]) == status
        if not flags and not status:
            assert main(["report", str(tmp_path / "out"), "--area=y"]) == 0
            (tmp_path / "out" / "plots" / "edited.svg").write_text("user")
    assert sorted(path.stem for path in tmp_path.glob("out/plots/*.svg")) == [
        "edited",
        "seats",
        "shares",
        "shares-y",
        "totals",
        "totals-y",
    ]
    assert 0.58 in mrpei.load(tmp_path / "out").table()["share"].round(9).tolist()


@pytest.fixture(name="fits", scope="module")
def create_fits(country):
    survey = country.survey.assign(email=[f"{k}@example.org" for k in country.survey.index])
    party = country.before["party"].iloc[0]
    options = {"areas": country.areas, "previous": country.before}
    options["sampling"] = mrpei.Sampling(chains=2, warmup=60, draws=30, max_extension=1)
    vote = mrpei.fit_vote(
        "vote ~ sex + np.log1p(urban) + smooth(age) + (1|past_vote) + (1|area)",
        survey,
        priors={"sex": Prior("Normal", {"mu": {party: 0.3}, "sigma": 0.5})},
        **options,
    )
    return vote, mrpei.fit_turnout("voted ~ (1|age)", country.turnout_survey, **options)


def test_saved_model_predicts_identically_and_omits_identifiers(country, fits, tmp_path):
    for fit in fits:
        fit.save(tmp_path / fit.model.name, keep_respondents=True)
    loaded_fits = [mrpei.load(tmp_path / fit.model.name) for fit in fits]
    assert list(map(repr, loaded_fits)) == list(map(repr, fits))
    assert loaded_fits[0].check("region").equals(fits[0].check("region"))
    frame = country.frame.groupby(["area", "age", "sex", "past_vote"], as_index=False)["n"].sum()
    old, new = (
        mrpei.poststratify(vote, frame, turnout=turnout, jobs=1)
        for vote, turnout in (fits, loaded_fits)
    )
    assert old.notes == new.notes
    for name, table in old.tables().items():
        pd.testing.assert_frame_equal(new.tables()[name], table)
    assert not {"email", "education"} & set(pd.read_parquet(tmp_path / "vote" / "survey.parquet"))


def test_load_refuses_unsafe_function_in_formula(fits, tmp_path):
    fits[0].save(tmp_path)
    model, run = tmp_path / "model.json", json.loads((tmp_path / "run.json").read_text())
    model.write_text(model.read_text().replace('"np.log1p"', '"np.save"'))
    checksums = run["checksums"] | {model.name: hash_file(model)}
    (tmp_path / "run.json").write_bytes(encode_run(run, checksums))
    with pytest.raises(mrpei.InputError, match=r"got 'np\.save'"):
        mrpei.load(tmp_path)


def test_load_refuses_unsafe_function_in_format_4_formula(tmp_path):
    directory = shutil.copytree(SAVED / "format-4-vote", tmp_path / "fit")
    run = directory / "run.json"
    run.write_text(run.read_text().replace("log(urban)", f"log(np.save('{tmp_path}/x', urban))"))
    with pytest.raises(mrpei.InputError, match=r"got 'np\.save'"):
        mrpei.load(directory)
    assert not (tmp_path / "x.npy").exists()


def test_format_4_model_reproduces_its_saved_shares():
    vote, turnout = (load_fixture(f"4-{name}") for name in ("vote", "turnout"))
    shares = mrpei.poststratify(
        vote, SAVED / "format-4-vote" / "frame.tsv", turnout=turnout, jobs=1
    )
    expected = load_fixture("4-shares").table()
    assert shares.table()["share"].to_numpy() == pytest.approx(
        expected["share"].to_numpy(), abs=0.01
    )
    assert main(["report", str(SAVED / "format-4-vote")]) == 2


def test_load_opens_a_prior_file():
    path = SAVED / "format-3-combined" / "prior.nc"
    assert mrpei.load(path).table().equals(mrpei.load(path.parent).cell_prior.table())
