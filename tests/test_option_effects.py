"""An option without effect is an error, and the narrower of two options takes precedence."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import mrpei
from mrpei.cli import main

MRP, TRANSITIONS = "mrp survey.csv frame.csv", "transitions before.csv after.csv"
FORECAST = "forecast --previous before.csv --declared after.csv"


@pytest.fixture(name="input_directory", scope="module")
def create_input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    settings = mrpei.CountrySettings(areas=2, units=6, parties=4, survey_size=200, poll_units=2)
    country = mrpei.simulate(settings)
    country.write(directory)
    country.survey.assign(wt=1, email="a@b.org").to_csv(directory / "survey.csv", index=False)
    country.before.to_excel(directory / "before.xlsx", sheet_name="Votes", index=False)
    country.before.to_parquet(directory / "before.parquet")
    for name in ("survey", "frame"):
        getattr(country, name).query("area == 'Area 1'").to_csv(
            directory / f"one_{name}.csv", index=False
        )
    geometry = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}
    feature = {"type": "Feature", "properties": {"id": "Elsewhere"}, "geometry": geometry}
    texts = {
        "map.json": json.dumps({"type": "FeatureCollection", "features": [feature]}),
        "names.csv": "area,name\nE1,Elsewhere\n",
        "poll.toml": "[poll]\nheader = 1\n",
        "a.csv": "code,number,year,Red,Z_Blue\nx,1,2021,5,6\ny,2,2023,7,8\n",
        "b.csv": "number,name,year,Red,Z_Blue\n1,x,2023,5,6\n2,y,2021,7,9\n",
    }
    for name, text in texts.items():
        (directory / name).write_text(text)
    return directory


@pytest.fixture(autouse=True)
def work_in_input_directory(input_directory, monkeypatch, no_fitting):
    monkeypatch.chdir(input_directory)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"{MRP} --answer vot:Green=Red", "Did you mean 'vote:Green'?"),
        (f"{MRP} --answer vote:Gren=Red", "Did you mean 'vote:Green'?"),
        (f"{MRP} --answer Gren=Red", "Did you mean 'Green'?"),
        (f"{MRP} --answer sex:Femal=Male", "Did you mean 'sex:Female'?"),
        (f"{MRP} --answer Female=Male", "write 'sex:Female'"),
        (f"{MRP} --answer age:90..99=65+", "'age' has no such value"),
        (f"{MRP} --answer voted:1=0", "no categories to map"),
        (f"{MRP} --answer email:a@b.org=x", "'email' of survey.csv is not used"),
        (f"{MRP} --answer Green=Red --answer green=Blue", "name the same answer"),
        (f"{MRP} --column wieght=wt", "Did you mean 'weight'?"),
        (f"{MRP} --column frme:n=n", "Did you mean 'frame'?"),
        (f"{MRP} --column weight=", "'weight=' has no effect"),
        (f"{MRP} --sheet X", "survey.csv is a text file"),
        (f"{MRP} --ignore emial", "Did you mean 'email'?"),
        (f"{MRP} --skip sex=Femal", "Did you mean 'Female'?"),
        (f"{MRP} --header 1 --header survey:1", "overrides it"),
        (f"{MRP} --encoding cp1250 --encoding utf-8", "two values"),
        (f"{MRP} --layout poll.toml", "An option is for 'poll'"),
        (f"{MRP} --colour Gren=navy", "Did you mean 'Green'?"),
        (f"{MRP} --elections 2021 2023", "--elections has no effect"),
        (f"{MRP} --names names.csv", "--names has no effect"),
        (f"{MRP} --map map.json", "No feature of"),
        (f"{MRP} --replace", "--replace has no effect"),
        ("mrp one_survey.csv one_frame.csv --majority 1", "only one area"),
        (f"{TRANSITIONS} --answer Green=Red", "without a poll or a survey"),
        (f"{TRANSITIONS} --poll poll.csv --answer Gren=Red", "Did you mean 'Green'?"),
        (f"{TRANSITIONS} --survey survey.csv --answer Gren=Red", "Did you mean 'Green'?"),
        (f"{TRANSITIONS} --poll poll.csv --column poll:count=n", "'count' has no effect"),
        (f"{TRANSITIONS} --rename Gren=Red", "Did you mean 'Green'?"),
        (f"{TRANSITIONS} --rename =invalid", "no row without a party"),
        (f"{TRANSITIONS} --column unit=area --column unit=unit", "other rules override it"),
        (f"{TRANSITIONS} --survey-weight 1", "need --survey"),
        (f"{TRANSITIONS} --model paper --no-pooling", "never pools"),
        (f"{TRANSITIONS} --survey survey.csv --prior-rate 3", "--prior-rate"),
        (f"{TRANSITIONS} --sampler gibbs --burn-in 9 --warmup 20", "--warmup has no effect"),
        ("transitions before.xlsx after.csv --separator before:,", "is a workbook"),
        ("transitions before.xlsx after.csv --sheet Vote", "Did you mean 'Votes'?"),
        ("transitions before.parquet after.csv --header before:1", "is a Parquet file"),
        (f"{FORECAST} --sheet X", "is a text file"),
        (f"{FORECAST} --warmup 100", "--warmup has no effect"),
        ("check survey.csv --answer vote:Gren=Red", "Did you mean 'vote:Green'?"),
        ("check before.csv --answer Green=Red", "no file is a survey"),
        ("check before.csv --sheet X", "is a text file"),
        ("check before.csv --merge-below 3%", "without two files of returns"),
        ("check before.csv --as before --sheet after:X", "no input is 'after'"),
    ],
)
def test_command_rejects_option_without_effect(command, expected, capsys):
    assert main(shlex.split(command)) == 2
    assert expected in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--colour=Redd=navy", "Did you mean 'Red'?"),
        ("--colour==1+1=navy", "not a party: '=1+1'"),
        ("--names=names.csv", "--names has no effect"),
        ("--width=0", "width must be"),
    ],
)
def test_report_rejects_option_without_effect(option, expected, tmp_path, capsys):
    directory = shutil.copytree(Path(__file__).parent / "saved/format-4-shares", tmp_path / "fit")
    assert main(["report", str(directory), option]) == 2
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    "call",
    [
        lambda survey, answers: mrpei.vote_model("vote ~ sex", survey, answers=answers),
        lambda survey, answers: mrpei.turnout_model("voted ~ sex", survey, answers=answers),
        lambda survey, answers: mrpei.estimate_shares(survey, "frame.csv", answers=answers),
        lambda survey, answers: mrpei.add_past_vote(
            pd.DataFrame({"area": ["Area 1", "Area 2"], "n": 1e4}),
            survey,
            "before.csv",
            answers=answers,
        ),
    ],
)
def test_function_rejects_argument_without_effect(call):
    with pytest.raises(mrpei.InputError, match="Did you mean 'vote:Green'"):
        call("survey.csv", {"vote:Gren": "Red"})
    with pytest.raises(mrpei.InputError, match="survey is a DataFrame"):
        call(mrpei.Layout(sheet="X").of(pd.read_csv("survey.csv")), None)


def test_poststratify_rejects_answers_without_effect():
    directory = Path(__file__).parent / "saved/format-4-vote"
    with pytest.raises(mrpei.InputError, match="Did you mean 'past_vote:Red'"):
        mrpei.poststratify(
            mrpei.load(directory), directory / "frame.tsv", answers={"past_vote:Redd": "Blue"}
        )


@pytest.mark.parametrize(
    "command",
    [
        "check before.xlsx after.csv --sheet Votes --encoding utf-8",
        "check a.csv b.csv --column unit=number --ignore code,name",
        "check survey.csv frame.csv --answer 'Past Vote:Green=Red' --answer sex:Male=M",
        "check after.csv --as declared --skip unit=Postponed --rename Latecomer=Red",
    ],
)
def test_option_needs_to_match_only_one_input(command, capsys):
    assert main(shlex.split(command)) == 0, capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--column after:unit=name", "--column unit=code"], "2 units match"),
        (
            [
                "--column after:unit=name",
                "--column unit=code",
                "--rename after:Red=Z_Blue",
                "--rename Red=Left",
            ],
            "Z_Blue 27",
        ),
        (["--column unit=number", "--rows after:year=2023", "--rows year=2021"], "1 unit match"),
        (["--column unit=number", "--rename Z_Blue=Navy", "--rename *e*=Rest"], "Navy 15"),
        (
            ["--column 'unit={year} if number=1'", "--column unit=number", "--drop-unmatched"],
            "1 unit match",
        ),
    ],
)
def test_narrower_option_takes_precedence_in_any_order(options, expected, capsys):
    outputs = []
    for ordered in (options, options[::-1]):
        assert main(["check", "a.csv", "b.csv", *shlex.split(" ".join(ordered))]) == 0
        outputs.append(capsys.readouterr().out)
    assert all(expected in output for output in outputs)
