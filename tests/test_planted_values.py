"""Marked values in a survey's unused columns reach no output, in any encoding."""

import base64
import io
import re
from pathlib import Path
from urllib.parse import unquote_to_bytes

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import mrpei
from mrpei.cli import main

TEXT_MARKER, FIRST_ID = "zqxjmark", 7_391_846_250_000
ID_MARKER = str(FIRST_ID)[:-4]
SAMPLING = mrpei.Sampling(chains=2, warmup=20, draws=10, max_extension=1)
SAMPLING_FLAGS = "--chains 2 --warmup 20 --draws 10 --max-extension 1 --jobs 1 --out result"


def plant_values(table):
    """Add unused columns, each of which a note or an error would quote if it were parsed."""
    count = len(table)
    return table.assign(
        respondent_id=FIRST_ID + np.arange(count),
        email=np.resize([f"{TEXT_MARKER}@a.org"] * 3 + [f"{TEXT_MARKER.upper()}@a.org"], count),
        religion=np.resize([f"{TEXT_MARKER} a", f"{TEXT_MARKER} b"], count),
        income=np.resize([f"{ID_MARKER},5", f"{ID_MARKER}.5", "1.234"], count),
        comment=np.resize(["Total", *[f"{TEXT_MARKER}, and more"] * 6], count),
    )


def decode_file(path):
    """Yield a file's bytes, and all that it holds in a compressed or encoded form."""
    yield (content := path.read_bytes())
    if path.suffix == ".nc":
        for group in xr.load_datatree(path).subtree:
            yield repr(group.attrs).encode()
            for variable in group.variables.values():
                yield repr([variable.attrs, variable.values.tolist()]).encode()
    elif path.suffix == ".parquet":
        yield pd.read_parquet(path).to_csv().encode()
    elif path.suffix == ".png":
        yield repr(Image.open(io.BytesIO(content)).text).encode()
    elif path.suffix in (".html", ".svg"):
        yield unquote_to_bytes(content)
        yield from map(base64.b64decode, re.findall(rb"base64,\s*([\w+/=\s]+)", content))


def find_leaks(directory):
    """Return the files that hold a marker. An id must stand alone, not inside a fraction."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    assert paths
    return [path.name for path in paths if any(map(has_marker, decode_file(path)))]


def has_marker(content):
    pattern = rf"(?i){TEXT_MARKER}|(?<![\d.]){ID_MARKER}".encode()
    return bool(re.search(pattern, content.replace(b"\0", b"")))  # also in UTF-16 and UTF-32


@pytest.fixture(name="small_country", scope="module")
def simulate_small_country():
    settings = {"areas": 2, "units": 8, "parties": 2, "survey_size": 300, "poll_units": 3}
    return mrpei.simulate(mrpei.CountrySettings(**settings, turnout_survey_size=200))


@pytest.fixture(name="home")
def create_home(small_country, tmp_path, monkeypatch):
    """Write the inputs to a marked home directory, and work in a directory without them."""
    directory = tmp_path / f"{TEXT_MARKER}-home"
    (directory / "work").mkdir(parents=True)
    small_country.write(directory)
    for name in ("survey", "turnout_survey", "poll"):
        plant_values(getattr(small_country, name)).to_csv(directory / f"{name}.csv", index=False)
    census = small_country.frame.groupby(["area", "age", "sex"], as_index=False)["n"].sum()
    census.to_csv(directory / "census.csv", index=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(directory))
    monkeypatch.chdir(directory / "work")
    return directory


def run_command(command, home, capfd):
    """Run a command on the files in `home`, and return its status and its terminal output."""
    status = main([word.replace("~", str(home)) for word in command.split()])
    return status, "".join(capfd.readouterr()).replace(str(home), "~")


@pytest.mark.parametrize(
    "command",
    [
        "mrp ~/survey.csv ~/census.csv --previous ~/before.csv --areas ~/areas.csv --by sex "
        f"--turnout-survey ~/turnout_survey.csv {SAMPLING_FLAGS}",
        "forecast --previous ~/before.csv --survey ~/survey.csv --frame ~/census.csv "
        f"{SAMPLING_FLAGS}",
        "transitions ~/before.csv ~/after.csv --survey ~/survey.csv --poll ~/poll.csv --by-unit "
        f"{SAMPLING_FLAGS}",
        "frame ~/census.csv ~/survey.csv --add past_vote=~/before.csv --out frame.csv",
    ],
    ids=lambda command: command.split()[0],
)
def test_command_output_contains_no_planted_value(command, home, capfd):
    status, terminal = run_command(command, home, capfd)
    assert status in (0, 3), terminal
    assert not has_marker(terminal.encode())
    assert find_leaks(".") == []


def test_saved_model_contains_no_planted_value(home):
    fit = mrpei.fit_vote("vote ~ (1|past_vote)", home / "survey.csv", sampling=SAMPLING)
    assert len(fit.check("religion")) == 4  # an unused column is parsed on request
    fit.save("vote")
    mrpei.cell_priors(fit, home / "frame.csv").save("prior.nc")
    assert find_leaks(".") == []


@pytest.mark.parametrize(
    ("edit", "expected_status"),
    [
        (lambda text: text, 0),
        (lambda text: text.replace(",vote,", ",party,", 1).replace(",voted", ",q2", 1), 2),
        (lambda text: text.replace(",vote,", ",q1,", 1).replace(",voted", ",q2", 1), 2),
        (lambda text: text.replace("respondent_id", "", 1), 2),
        (lambda text: text.replace("income", "valid", 1), 0),
        (lambda text: text.partition("\n")[2], 2),
        (lambda text: text.replace('"', "").replace(f",{TEXT_MARKER}@", f',"{TEXT_MARKER}@', 1), 2),
    ],
    ids=["intact", "party", "no vote", "unnamed", "valid", "no header", "open quote"],
)
def test_check_prints_no_planted_value(edit, expected_status, home, capfd):
    survey = home / "survey.csv"
    survey.write_text(edit(survey.read_text()))
    status, terminal = run_command("check ~/survey.csv ~/frame.csv ~/poll.csv", home, capfd)
    assert not has_marker(terminal.encode())
    assert status == expected_status, terminal


def test_saved_respondents_contain_no_unused_column(home):
    fit = mrpei.fit_vote("vote ~ sex", home / "survey.csv", sampling=SAMPLING)
    fit.save("vote", keep_respondents=True)
    assert find_leaks(".") == []


def test_unused_column_does_not_change_model(small_country):
    survey = plant_values(small_country.survey).assign(tags=[["a", "b"]] * 300, date="soon")
    original, planted = (mrpei.vote_model("vote ~ sex", x) for x in (small_country.survey, survey))
    assert (repr(planted), planted.notes) == (repr(original), original.notes)


def test_find_leaks_decodes_each_format(tmp_path):
    ids = np.full(1000, float(FIRST_ID))
    xr.Dataset({"x": ("row", ids)}).to_netcdf(tmp_path / "a.nc", encoding={"x": {"zlib": True}})
    pd.DataFrame({"x": ids}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.html").write_bytes(b'src="base64,%b"' % base64.b64encode(TEXT_MARKER.encode()))
    assert sorted(find_leaks(tmp_path)) == ["a.nc", "b.parquet", "c.html"]
