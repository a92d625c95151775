"""Detection of damaged files in saved results."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from saved_results import RENDER_REPORT, SAVED, change_working_directory, load_fixture  # noqa: F401

import mrpei
from mrpei.cli import main


def zero_bytes(path):
    content = path.read_bytes()
    start = len(content) // 2
    path.write_bytes(content[:start] + bytes(len(content[start:][:4096])) + content[start + 4096 :])


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


def swap_file(path):
    other_kind = "combined" if path.name == "prior.nc" else "shares"
    shutil.copy(SAVED / f"format-3-{other_kind}" / path.name, path)


DAMAGES = [zero_bytes, truncate_file, swap_file, Path.unlink]


@pytest.fixture(name="saved_directory", scope="module")
def create_saved_directory(tmp_path_factory):
    """Save two results in the present format."""
    directory = tmp_path_factory.mktemp("saved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RENDER_REPORT, lambda *_: {})
        for kind in ("shares", "combined"):
            load_fixture(f"4-{kind}").save(directory / kind)
    return directory


@pytest.mark.parametrize(
    ("damage", "name"),
    [(x, "posterior.nc") for x in DAMAGES] + [(x, "run.json") for x in DAMAGES if x != swap_file],
)
def test_every_reader_names_the_damaged_file(damage, name, saved_directory, capsys):
    shutil.copytree(saved_directory / "shares", "fit")
    damage(Path("fit", name))
    with pytest.raises(mrpei.InputError, match=name):
        mrpei.load("fit")
    for command in ("report fit", "forecast --previous previous.csv --fit fit"):
        assert main(command.split()) == 2
        assert name in capsys.readouterr().err


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_prior_of_a_result_is_named(damage, saved_directory):
    shutil.copytree(saved_directory / "combined", "fit")
    damage(Path("fit/prior.nc"))
    for read, path in [(mrpei.load, "fit"), (mrpei.CellPrior.open, "fit/prior.nc")]:
        with pytest.raises(mrpei.InputError, match=r"prior\.nc"):
            read(path)


def test_damage_anywhere_in_a_single_prior_is_found():
    load_fixture("4-combined").cell_prior.save("prior.nc")
    content = Path("prior.nc").read_bytes()
    for index in [*range(0, len(content), 251), len(content) - 70, len(content) - 1]:
        damaged = bytearray(content)
        damaged[index] ^= 1
        Path("prior.nc").write_bytes(damaged)
        with pytest.raises(mrpei.InputError, match=r"prior\.nc"):
            mrpei.load("prior.nc")


def test_run_json_of_another_result_is_named(saved_directory):
    shutil.copytree(saved_directory / "shares", "fit")
    shutil.copy(saved_directory / "combined" / "run.json", "fit")
    with pytest.raises(mrpei.InputError, match=r"differs from that in run\.json"):
        mrpei.load("fit")


def test_prior_outside_the_manifest_is_not_loaded():
    load_fixture("1-transitions").save("fit")
    shutil.copy(SAVED / "format-4-combined" / "prior.nc", "fit")
    assert mrpei.load("fit").cell_prior is None


def test_every_file_of_a_saved_model_is_verified():
    load_fixture("4-vote").save("vote")
    paths = [path for path in Path("vote").iterdir() if path.suffix != ".csv"]
    assert len(paths) > 2
    for path in paths:
        content = path.read_bytes()
        zero_bytes(path)
        with pytest.raises(mrpei.InputError, match=path.name):
            mrpei.load("vote")
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"seed": 0', '"seed": 8'), ('"format": 5', '"format": 4'), ('"checksum"', '"checksun"')],
)
def test_changed_value_in_run_json_is_found(old, new, saved_directory):
    shutil.copytree(saved_directory / "shares", "fit")
    path = Path("fit/run.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(mrpei.InputError, match=r"run\.json is damaged"):
        mrpei.load("fit")


def test_edited_tables_and_reformatted_run_json_do_not_block_loading(caplog):
    result = load_fixture("4-forecast")
    result.save("fit")
    Path("fit/totals.csv").write_text("edited")
    Path("fit/seats.csv").unlink()
    shutil.rmtree("fit/plots")
    run = json.loads(Path("fit/run.json").read_bytes())
    Path("fit/run.json").write_text(json.dumps(run, indent=4, sort_keys=True), newline="\r\n")
    assert mrpei.load("fit").totals().equals(result.totals())
    assert "seats.csv is missing, totals.csv is edited or damaged" in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "format-1-shares/posterior.nc",
        "format-2-gibbs/run.json",
        "format-4-combined/prior.nc",
        "format-4-vote/survey.parquet",
    ],
)
def test_unreadable_file_of_an_old_format_is_named(name):
    source = SAVED / name
    truncate_file(shutil.copytree(source.parent, Path("fit")) / source.name)
    with pytest.raises(mrpei.InputError, match=f"(?=.*can't be read).*{source.name}"):
        mrpei.load("fit")


def test_report_of_a_damaged_old_format_ends_with_an_error():
    offsets = range(0, 15_000, 1024)
    for offset in offsets:
        path = shutil.copytree(SAVED / "format-4-forecast", Path(f"fit-{offset}")) / "posterior.nc"
        content = bytearray(path.read_bytes())
        content[offset : offset + 4096] = bytes(len(content[offset : offset + 4096]))
        path.write_bytes(content)
    # In a subprocess with a timeout, since HDF5 loops for ever on some of these files.
    script = f"from mrpei.cli import main\nfor n in {offsets}: main(['report', f'fit-{{n}}'])"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=True
    )
    assert len(re.findall(r"mrpei: \S+posterior\.nc can't be", process.stderr)) == len(offsets)
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("name", "other_name"), [("3-shares", "3-combined"), ("3-combined", "4-vote")]
)
def test_draws_of_another_kind_are_refused_in_an_old_format(name, other_name):
    shutil.copytree(SAVED / f"format-{name}", "fit")
    shutil.copy(SAVED / f"format-{other_name}" / "posterior.nc", "fit")
    with pytest.raises(mrpei.InputError, match=r"posterior\.nc"):
        mrpei.load("fit")


@pytest.mark.parametrize("name", ["1-transitions", "2-gibbs", "3-forecast", "4-shares"])
def test_old_format_keeps_its_figures_when_it_is_saved_again(name):
    load_fixture(name).save("fit")
    tables = mrpei.load("fit").tables()
    for path in (SAVED / f"format-{name}").glob("*.csv"):
        if not path.name.startswith("check"):  # whose wording and thresholds are not saved
            expected = pd.read_csv(path)
            actual = tables[path.name][expected.columns]
            pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-9)


def test_study_names_a_damaged_fit_and_saves_no_path(monkeypatch):
    def fit_trial(trial, _):
        if trial.data_set == 3:
            raise PermissionError(13, "Permission denied", "/home/Ada Lovelace/kernel.nbi")
        cells = pd.DataFrame({"from": "CSU", "to": ["CSU", "SPD"], "truth": [80, 20]})
        votes = [70 + trial.data_set / 3, 30]
        verdict = {"converged": True, "r_hat": 1.0, "ess": 400.0, "divergent": 0.0}
        return cells.assign(votes=votes, votes_low=10, votes_high=90, **verdict)

    monkeypatch.setattr("mrpei.study.run.fit_trial", fit_trial)
    monkeypatch.setattr("mrpei.Study.plot", lambda *_: Mock())
    options = {"data_sets": 3, "scenarios": ["mixture"], "methods": ["paper"], "jobs": 1}
    mrpei.run_study("study", **options)
    first_path, second_path = sorted(Path("study/fits").iterdir())
    for content in (first_path.read_text().replace(",80,", ",60,"), second_path.read_text(), ""):
        first_path.write_text(content)
        with pytest.raises(mrpei.InputError, match=first_path.name):
            mrpei.run_study("study", **options)
    assert "Lovelace" not in Path("study/summary-1/fits.csv").read_text()
