"""Fixtures for the tests of saving and loading."""

from functools import cache
from pathlib import Path

import pytest

import mrpei
from mrpei.cli import main

SAVED = Path(__file__).parent / "saved"
FORECAST_SHARES, FORECASTS = mrpei.forecast_shares, {}
RENDER_REPORT = "mrpei.report.files.render_report_files"


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@cache
def load_fixture(name):
    return mrpei.load(SAVED / f"format-{name}")


def run_forecast(*options, votes=500):
    """Run a forecast in which party A has `votes` of 1,000 in the declared area."""
    Path(f"declared-{votes}.csv").write_text(f"area,A,B\nx,{votes},{1000 - votes}\n")
    inputs = ["--previous=previous.csv", f"--declared=declared-{votes}.csv"]
    return main(["forecast", *inputs, "--chains=2", "--draws=10", *map(str, options)])


def get_declared_votes(directory):
    return round(1000 * mrpei.load(directory).posterior["share"].sel(area="x", party="A").item(0))


def run_cached_forecast(*arguments, **options):
    """Memoize the forecasts of `run_forecast`, which depend only on the name of `declared`."""
    if any(map(options.get, ["seats", "fit"])):
        return FORECAST_SHARES(*arguments, **options)
    if options["declared"] not in FORECASTS:
        FORECASTS[options["declared"]] = FORECAST_SHARES(*arguments, **options)
    return FORECASTS[options["declared"]]


@pytest.fixture(name="working_directory", autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    """Run in a directory with a previous result, and stub the slow drawing of the report."""
    monkeypatch.chdir(tmp_path)
    Path("previous.csv").write_text("area,A,B\nx,600,400\ny,300,500\n")
    report_files = {"report.html": b"<p>Report</p>", "plots/totals.svg": b"<svg/>"}
    monkeypatch.setattr(RENDER_REPORT, lambda *_, **__: report_files)
