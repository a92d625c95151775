"""Reserving, replacing and failing to write an output directory."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from saved_results import (
    SAVED,
    change_working_directory,  # noqa: F401
    get_declared_votes,
    load_fixture,
    read_files,
    run_cached_forecast,
    run_forecast,
)

import mrpei
from mrpei.cli import main


@pytest.fixture(name="cached_forecasts", autouse=True)
def cache_forecasts(monkeypatch):
    monkeypatch.setattr(mrpei, "forecast_shares", run_cached_forecast)


@pytest.fixture(name="during_fit")
def create_fit_hook(monkeypatch):
    """Return a function that schedules a callback for the end of the next forecast's fit."""
    forecast_shares, callbacks = mrpei.forecast_shares, []

    def fit_and_call(*arguments, **options):
        result = forecast_shares(*arguments, **options)
        if callbacks:
            callbacks.pop()()
        return result

    monkeypatch.setattr(mrpei, "forecast_shares", fit_and_call)
    return callbacks.append


@pytest.fixture(name="survey_fit")
def create_survey_fit():
    """Copy an MRP result as `fit`, and write `returns.csv` for its areas and parties."""
    shares = load_fixture("4-shares")
    shutil.copytree(SAVED / "format-4-shares", "fit")
    table = shares.table("area")
    returns = table[["area", "party"]].assign(votes=(1000 * table["share"]).round())
    returns.to_csv("returns.csv", index=False)
    return read_files("fit")


def make_failing_function(error):
    def raise_error(*_, **__):
        raise error

    return raise_error


def find_kept_path(message):
    return Path(re.search(r"kept in (\S+?)[.,](\s|$)", message)[1])


def list_hidden_entries():
    return sorted(map(str, Path().rglob(".*")))


@pytest.mark.parametrize(
    ("fit", "out"), [("fit", "fit"), ("link", "fit"), ("fit", "link"), ("link/../fit", "./fit/")]
)
def test_forecast_refuses_to_replace_its_fit(survey_fit, fit, out, capsys):
    Path("link").symlink_to("fit")
    assert (
        main(["forecast", "--previous=returns.csv", "--fit", fit, "--out", out, "--replace"]) == 2
    )
    assert "is an input of this run" in capsys.readouterr().err
    assert read_files("fit") == survey_fit


@pytest.mark.parametrize("read_fit", [str, mrpei.load])
def test_save_refuses_to_replace_the_fit_of_a_forecast(survey_fit, read_fit):
    forecast = mrpei.forecast_shares("returns.csv", fit=read_fit("fit"))
    with pytest.raises(mrpei.InputError, match="is an input"):
        forecast.save("fit", replace=True)
    assert read_files("fit") == survey_fit


@pytest.mark.parametrize(
    "command",
    [
        "transitions previous.csv previous.csv --prior out/prior.nc",
        "transitions previous.csv previous.csv --sampler gibbs --start out/flows.csv",
        "transitions previous.csv link.csv",
        "mrp previous.csv previous.csv --known out/flows.csv",
        "forecast --previous previous.csv --names out/flows.csv",
    ],
)
def test_no_command_replaces_an_input_file(command, no_fitting, capsys):
    files = read_files(shutil.copytree(SAVED / "format-4-combined", "out"))
    Path("link.csv").symlink_to("out/flows.csv")
    assert main([*command.split(), "--out=out", "--replace"]) == 2
    assert "is an input of this run" in capsys.readouterr().err
    assert read_files("out") == files


def test_save_refuses_to_replace_an_input_table_or_model():
    shutil.copytree(SAVED / "format-4-vote", "vote")
    shares = mrpei.poststratify(mrpei.load("vote"), "vote/frame.tsv", jobs=1)
    with pytest.raises(mrpei.InputError, match="is an input"):
        shares.save("vote", replace=True)
    with pytest.raises(mrpei.InputError, match="is an input"):
        replace(shares, inputs={"known": "vote/effects.csv"}).save("vote", replace=True)


def test_save_refuses_to_replace_the_prior_of_a_fit():
    shutil.copytree(SAVED / "format-4-combined", "out")
    prior = mrpei.CellPrior.open("out/prior.nc")
    with pytest.raises(mrpei.InputError, match="is an input"):
        replace(load_fixture("1-transitions"), inputs=prior.inputs).save("out", replace=True)


def test_save_replaces_its_source_and_a_directory_named_like_a_role():
    replace(load_fixture("4-forecast"), inputs={"previous": "previous"}).save("previous")
    files = read_files("previous")
    mrpei.load("previous").save("previous", replace=True)
    assert read_files("previous").keys() == files.keys()


def test_inputs_in_the_output_directory_keep_their_paths(capsys):
    shutil.copytree(SAVED / "format-4-forecast", "out")
    Path("out/area-seats.csv").write_text("area,seats\nx,2\ny,3\n")
    assert run_forecast("--out=out", "--replace", "--seats=out/area-seats.csv") == 0
    assert Path("out/area-seats.csv").read_text() == "area,seats\nx,2\ny,3\n"
    # This result has no seats.csv, so the conflict is only known after the fit.
    shutil.copytree(SAVED / "format-4-combined", "other")
    shutil.copy("out/area-seats.csv", "other/seats.csv")
    assert run_forecast("--out=other", "--replace", "--seats=other/seats.csv") == 2
    assert Path("other/seats.csv").read_text() == "area,seats\nx,2\ny,3\n"
    assert get_declared_votes(find_kept_path(capsys.readouterr().err)) == 500


@pytest.mark.parametrize("refused_name", ["out", "any"])
def test_fit_is_kept_if_a_rename_is_refused(refused_name, monkeypatch, capsys):
    files, rename = read_files(shutil.copytree(SAVED / "format-4-forecast", "out")), os.rename

    def refuse_rename(source, destination):
        if refused_name in ("any", Path(source).name):
            raise PermissionError(errno.EACCES, "The file is used by another process")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", refuse_rename)
    assert run_forecast("--out=out", "--replace", votes=580) == 2
    kept_path = find_kept_path(capsys.readouterr().err)
    assert kept_path == Path("out-recovered-1").resolve()
    assert get_declared_votes(kept_path) == 580
    assert read_files(kept_path).keys() > files.keys()
    assert read_files("out") == files
    assert not list_hidden_entries()


def test_fit_is_kept_if_filling_an_empty_directory_fails_halfway(monkeypatch, capsys):
    Path("out").mkdir()
    rename = os.rename

    def refuse_rename(source, destination):
        if Path(destination).name == "shares.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", refuse_rename)
    assert run_forecast("--out=out") == 2
    assert get_declared_votes(find_kept_path(capsys.readouterr().err)) == 500
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("target", "error", "expected_status"),
    [
        ("mrpei.Forecast.tables", ZeroDivisionError(), 2),
        (
            "mrpei.report.files.render_report_or_error_page",
            OSError(errno.ENOSPC, "No space left on device"),
            2,
        ),
        ("mrpei.report.files.render_report_files", KeyboardInterrupt(), 130),
    ],
)
def test_draws_are_kept_if_writing_fails(target, error, expected_status, monkeypatch, capsys):
    monkeypatch.setattr(target, make_failing_function(error))
    assert run_forecast("--out=out") == expected_status
    assert get_declared_votes(find_kept_path(capsys.readouterr().err)) == 500
    assert not Path("out").exists()


def test_draws_go_to_the_temporary_directory_if_the_disk_is_full(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("other_disk")))
    result, write_bytes = load_fixture("4-forecast"), Path.write_bytes

    def write_unless_full(path, content):
        if path.is_relative_to(Path.cwd()):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_unless_full)
    with pytest.raises(OSError, match=r"No space.*kept in") as raised:
        result.save("out")
    assert mrpei.load(find_kept_path(str(raised.value))).posterior.equals(result.posterior)
    assert [path.name for path in Path().iterdir()] == ["previous.csv"]


@pytest.mark.parametrize("options", [[], ["--replace"]])
def test_fit_is_kept_if_the_directory_appears_during_it(options, during_fit, capsys):
    during_fit(lambda: shutil.copytree(SAVED / "format-4-forecast", "out"))
    assert run_forecast("--out=out", *options) == 2
    assert get_declared_votes(find_kept_path(capsys.readouterr().err)) == 500
    assert read_files("out") == read_files(SAVED / "format-4-forecast")


def test_finished_model_is_kept_if_poststratification_fails(country, monkeypatch, capsys):
    country.write(".")
    monkeypatch.setattr(
        "mrpei.api.shares.count_shares", make_failing_function(mrpei.InputError("Failed."))
    )
    files = [str(Path(name).resolve()) for name in ("survey.csv", "frame.csv")]
    options = "--formula vote~sex --no-turnout --chains 2 --warmup 30 --draws 10 --max-extension 1"
    assert main(["mrp", *files, "--out=out", *options.split()]) == 2
    kept_path = find_kept_path(capsys.readouterr().err)
    assert mrpei.load(kept_path).posterior.sizes["draw"] == 10
    assert not [name for name, data in read_files(kept_path).items() if bytes(Path.cwd()) in data]


def test_no_directory_is_created_with_owner_only_access(monkeypatch):
    """On Windows, mode 0o700 sets an ACL that files inherit and keep when they are renamed."""
    mkdir, modes = os.mkdir, set()

    def record_mode(path, mode=0o777, **options):
        modes.add(mode)
        mkdir(path, mode, **options)

    import mrpei.cli.report  # noqa: F401  libraries create cache directories on import

    monkeypatch.setattr(os, "mkdir", record_mode)
    result = load_fixture("4-combined")
    assert run_forecast("--out=out") == run_forecast("--out=out", "--replace") == 0
    assert main(["report", "out"]) == 0
    result.cell_prior.save("prior.nc")
    assert modes == {0o777}


def test_replacement_keeps_the_mode_of_the_directory():
    shutil.copytree(SAVED / "format-4-forecast", "out")
    Path("out").chmod(0o750)
    assert run_forecast("--out=out", "--replace") == 0
    assert Path("out").stat().st_mode & 0o777 == 0o750


def test_concurrent_runs_get_different_default_directories(during_fit):
    during_fit(lambda: run_forecast(votes=580))
    assert run_forecast() == 0
    assert [get_declared_votes(f"forecast-{number}") for number in (1, 2)] == [500, 580]
    assert not list_hidden_entries()


def test_overlapping_run_is_refused_before_its_fit(during_fit, capsys):
    shutil.copytree(SAVED / "format-4-forecast", "night")
    Path("link").symlink_to("night")
    statuses = []
    during_fit(lambda: statuses.append(run_forecast("--out=link", "--replace", votes=580)))
    assert run_forecast("--out=night", "--replace") == 0
    assert statuses == [2]
    assert "locked by another run" in capsys.readouterr().err
    assert not list_hidden_entries()


def test_failed_run_removes_the_parents_that_it_created():
    assert run_forecast("--out=a/b/c", "--seats=absent.csv") == 2
    assert not Path("a").exists()


def test_killed_run_leaves_no_blocking_lock_and_its_draws_are_recovered(caplog):
    script = """
import os, resource, sys, mrpei
sys.modules["mrpei.report.files"] = sys  # it is slow to import, and no report is drawn
result = mrpei.load(sys.argv[1])
# A failing write must raise an exception, where HDF5 would cause a segmentation fault.
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
try:
    result.save("out")
except OSError:
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    mrpei.Forecast.tables = lambda _: os.kill(os.getpid(), 9)
    result.save("out")
"""
    killed = subprocess.run([sys.executable, "-c", script, SAVED / "format-4-forecast"])
    assert killed.returncode == -signal.SIGKILL
    assert run_forecast("--out=out") == 0
    recovered = mrpei.load(find_kept_path(caplog.text))
    assert recovered.posterior.equals(load_fixture("4-forecast").posterior)
    assert not list_hidden_entries()


def test_replacement_keeps_added_and_edited_files(caplog):
    load_fixture("3-forecast").save("out")
    assert main(["report", "out", "--plot=totals", "--area=Area 1"]) == 0
    edited_names = ["totals.csv", "plots/totals.svg"]
    for name in [*edited_names, "notes.txt"]:
        Path("out", name).write_text(f"edited {name}")
    old_files = read_files("out")
    assert run_forecast("--out=out", "--replace") == run_forecast("--out=fresh") == 0
    added_names = ["notes.txt", "plots/totals-area-1.svg", "plots/totals-area-1.png"]
    expected = read_files("fresh") | {name: old_files[name] for name in added_names}
    expected |= {name.replace(".", "-earlier."): old_files[name] for name in edited_names}
    assert read_files("out") == expected
    assert "plots/totals-area-1.svg" in caplog.text
    assert run_forecast("--out=out", "--replace") == 0
    assert read_files("out") == expected


def test_replacement_keeps_the_charts_that_format_4_listed():
    shutil.copytree(SAVED / "format-4-forecast", "out")
    Path("out/plots").mkdir()
    for name in ("seats.svg", "totals-north.svg"):
        Path("out/plots", name).write_text("old")
    run_path = Path("out/run.json")
    listed_text = '"files": ["plots/totals-north.svg",'
    run_path.write_text(run_path.read_text().replace('"files": [', listed_text))
    Path("out/totals.csv").write_text("edited")
    os.utime("out/totals.csv", (0, run_path.stat().st_mtime + 60))
    assert run_forecast("--out=out", "--replace") == run_forecast("--out=fresh") == 0
    kept_files = {"plots/totals-north.svg": b"old", "totals-earlier.csv": b"edited"}
    assert read_files("out") == read_files("fresh") | kept_files


def test_report_keeps_a_copy_of_an_edited_chart():
    assert run_forecast("--out=out") == 0
    Path("out/plots/totals.svg").write_text("edited")
    assert main(["report", "out"]) == 0
    assert Path("out/plots/totals-earlier.svg").read_text() == "edited"


def test_report_is_not_written_into_a_replaced_result(monkeypatch):
    shutil.copytree(SAVED / "format-4-forecast", "out")

    def replace_result(*_, **__):
        run_forecast("--out=out", "--replace", votes=580)
        return {"plots/stale.svg": b""}

    monkeypatch.setattr("mrpei.report.files.render_extra_plots", replace_result)
    assert main(["report", "out"]) == 2
    assert not Path("out/plots/stale.svg").exists()


@pytest.mark.parametrize("options", [[], ["--replace"]])
def test_directory_with_only_system_metadata_is_empty(options):
    names = [".DS_Store", "._.DS_Store", "Thumbs.db", "Desktop.ini", ".gitkeep", "lost+found/1"]
    for path in (Path("out", name) for name in names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("metadata")
    assert run_forecast("--out=out", *options) == 0
    assert {*names, "run.json"} < read_files("out").keys()
