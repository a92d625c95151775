"""Saved files name their inputs without directories."""

import json
import shutil
from dataclasses import replace

import pytest
from saved_results import SAVED, load_fixture

import mrpei
from mrpei.cli import main


def find_files_containing(text, directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in paths if text.encode() in path.read_bytes()]


def test_command_saves_no_directory(tmp_path):
    home = tmp_path / "home" / "Ada Lovelace"
    shutil.copytree(SAVED / "format-4-shares", home / "survey fit")
    table = mrpei.load(home / "survey fit").table("area")
    table[["area", "party"]].assign(votes=100).to_csv(home / "returns", index=False)
    with (home / "returns").open("a") as file:
        file.write("Total,,900\n")  # which is excluded, with a note that names the file
    (home / "layout").touch()
    options = {"previous": "returns", "fit": "survey fit", "layout": "layout", "out": "night"}
    arguments = [f"--{key}={home / name}" for key, name in options.items()]
    assert main(["forecast", *arguments]) == 3  # the fit's chains are too short to converge
    for text in ("Lovelace", tmp_path.name):
        assert not find_files_containing(text, home / "night")
    run = json.loads((home / "night" / "run.json").read_bytes())
    assert run["inputs"]["previous"] == "returns"
    assert any(note.startswith("returns: ") for note in run["notes"])


@pytest.mark.parametrize("home", ["/home/Ada Lovelace/", "C:\\Users\\Ada Lovelace\\"])
def test_result_and_prior_save_no_directory(home, tmp_path, monkeypatch):
    monkeypatch.setattr("mrpei.report.files.render_report_files", lambda *_: {})
    monkeypatch.setattr("mrpei.Transitions.tables", lambda _: {})
    result = load_fixture("4-combined")
    metadata = {"inputs": {"survey": f"{home}survey.csv"}, "notes": (f"{home}survey.csv: CDU/CSU",)}
    failures = {"North": f"OSError: [Errno 13] Permission denied: {home + 'kernel.nbi'!r}"}
    replace(
        result,
        **metadata | {"inputs": {"poll": "survey.csv", **metadata["inputs"]}},
        convergence=replace(result.convergence, failures=failures),
        settings={**result.settings, "formula": "vote ~ I(a /b/c)"},
        cell_prior=replace(result.cell_prior, **metadata),
    ).save(tmp_path)
    assert not find_files_containing("Lovelace", tmp_path)
    loaded = mrpei.load(tmp_path)
    assert loaded.notes == loaded.cell_prior.notes == ("survey.csv: CDU/CSU",)
    assert loaded.inputs == {"poll": "survey.csv", "survey": "survey.csv"}
    assert loaded.settings["formula"] == "vote ~ I(a /b/c)"


def test_model_saves_no_directory(tmp_path):
    run_path = shutil.copytree(SAVED / "format-4-vote", tmp_path / "old") / "run.json"
    run = json.loads(run_path.read_bytes())
    run["model"]["survey"]["name"] = "/home/Ada Lovelace/survey.csv"
    run["model"]["places"]["inputs"]["areas"] = "/home/Ada Lovelace/areas.csv"
    run["model"]["notes"].append("/home/Ada Lovelace/survey.csv: a note")
    run_path.write_text(json.dumps(run))
    mrpei.load(run_path.parent).save(tmp_path / "new")
    assert not find_files_containing("Lovelace", tmp_path / "new")
