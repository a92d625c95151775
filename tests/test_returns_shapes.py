"""Returns by candidate, by mode of voting, in blocks or in shares give each party's true votes."""

import numpy as np
import pandas as pd
import pytest

import mrpei
from mrpei import InputError, Layout
from mrpei.io.returns.reader import read_returns
from reading.remedies import list_remedies, run_check

EXPECTED = {"Red": [310, 420], "Blue": [205, 96]}


@pytest.fixture(name="write_rows")
def create_row_writer(write):
    return lambda text: write(text.replace(" ", "\n").replace("~", " "))


def get_votes(file):
    return file.table.drop(columns=["area", "unit"]).to_dict("list")


def apply_remedies(path, *options, alternative=0):
    """Type the same `alternative` of each refusal as printed. Return the file and the options."""
    for _ in range(4):
        attempt = run_check([str(path)], options)
        if attempt.is_accepted:
            return attempt.inspection.files[0], " ".join(options)
        options = (*options, list_remedies(attempt.inspection.problems[0])[alternative])
    pytest.fail(attempt.output)


@pytest.mark.parametrize(
    "text",
    [
        # Candidates
        "unit,candidate,party,mode,votes a,A,Red,TOTAL,300 a,B,Red,TOTAL,10 a,C,Blue,TOTAL,205 "
        "b,A,Red,TOTAL,400 b,B,Red,TOTAL,20 b,C,Blue,TOTAL,96",
        "Wahlbezirk;Vorname;Nachname;Partei;Stimmen a;A;X;Red;155 a;B;X;Red;155 a;C;Y;Blue;205 "
        "b;A;X;Red;400 b;B;X;Red;20 b;C;Y;Blue;96",
        "unit,candidate,party,votes a,A,Red,300 a,B,Red,10 a,Total,Red,310 a,Blue,,205 "
        "b,A,Red,420 b,Blue,,96",
        "Precinct,Candidate,Votes a,Red,310 a,Blue,205 b,Red,420 b,Blue,96",
        "unit,office,party,votes a,mayor,Red,310 a,Mayor,Blue,205 b,Mayor,Red,420 b,Mayor,Blue,96",
        # Rows by mode
        "unit,party,mode,votes a,Red,X,300 a,Red,Y,10 a,Red,Total,310 a,Blue,Total,205 "
        "b,Red,X,400 b,Red,Y,20 b,Blue,X,96 b,Blue,Total,96",
        "unit,party,mode,votes a,Red,X,300 a,Red,Y,10 a,Red,Z,310 a,Blue,X,200 a,Blue,Y,5 "
        "a,Blue,Z,205 b,Red,X,400 b,Red,Y,20 b,Red,Z,420 b,Blue,X,90 b,Blue,Y,6 b,Blue,Z,96",
        "unit,Art,Red,Blue a,Urne,300,200 a,Brief,10,5 a,Gesamt,310,205 b,Urne,400,90 b,Brief,20,6",
        "unit,mode,Red,Blue a,W,200,100 a,X,70,60 a,Y,40,45 a,X+Y,110,105 a,Total,310,205 "
        "b,W,300,10 b,X,50,80 b,Y,70,6 b,X+Y,120,86 b,Total,420,96",
        # Columns by mode
        "unit,party,election_day,mail a,Red,300,10 a,Blue,205, b,Red,400,20 b,Blue,90,6",
        "unit,party,votes,early,mail a,Red,310,300,10 a,Blue,205,, b,Red,420,400,20 b,Blue,96,90,6",
        "unit,party,x,y,z a,Red,310,300,10 a,Blue,205,200,5 b,Red,420,400,20 b,Blue,96,90,6",
        "unit,Red~Early,Red~Mail,Red~Total,Blue~Early,Blue~Mail,Blue~Total "
        "a,300,10,310,200,5,205 b,400,20,420,90,6,96",
        "unit,candidate,early,mail a,Red,300,10 a,Blue,205, b,Red,400,20 b,Blue,90,6",
        # A winner's party
        "Seat,First~party,Red,Blue a,Red,310,205 b,Red,420,96",
        # Blocks
        "unit,Party~1,Votes~1,Party~2,Votes~2 a,Red,310,Blue,205 b,Blue,96,Red,420",
        "unit,cand1_name,cand2_name,cand1_votes,cand2_votes a,Red,Blue,310,205 b,Blue,Red,96,420",
        "Mesa;Partido;Votos;%;Partido;Votos;% a;Red;310;60,2;Blue;205;39,8 "
        "b;Blue;96;18,6;Red;420;81,4",
        "Bureau;Nuance;Voix a;Red;300;Blue;205;Red;10 b;Blue;96;Red;420",
        # Shares
        "unit,party,share,total a,Red,.601942,515 a,Blue,.398058,515 b,Red,.813953,516 "
        "b,Blue,.186047,516",
        "unit,total,Red,Blue a,515,0.601942,0.398058 b,516,0.813953,0.186047",
        "unit,Red,Blue,valid a,60.1942%,39.8058%,515 b,81.3953%,18.6047%,516",
        "unit,party,votes,valid a,Red,60.1942,515 a,Blue,39.8058,515 b,Red,81.3953,516 "
        "b,Blue,18.6047,516",
    ],
)
def test_ordinary_shape_needs_no_option(write_rows, text):
    file, options = apply_remedies(write_rows(text))
    assert (get_votes(file), options) == (EXPECTED, "")


@pytest.mark.parametrize(
    ("text", "expected_options"),
    [
        (
            "unit,office,candidate,party,votes a,Mayor,A,Red,310 a,Mayor,B,Blue,205 "
            "b,Mayor,A,Red,420 b,Mayor,B,Blue,96 a,Levy,Yes,,7 a,Levy,No,,9",
            "--rows office=Mayor",
        ),
        (
            "unit,year,Red,Blue a,2020,310,205 b,2020,420,96 a,2024,1,2 b,2024,3,4",
            "--rows year=2020",
        ),
        (
            "unit,party,votes,who a,Red,300,A a,Red,10,B a,Blue,205,C b,Red,420,A b,Blue,96,C",
            "--column candidate=who",
        ),
        (
            "unit,party,votes,how a,Red,300,x a,Red,10,y a,Blue,200,x a,Blue,5,y b,Red,420,x "
            "b,Blue,96,x",
            "--column mode=how",
        ),
        (
            "site,party,votes a,Red,310 a,Blue,205 b,Red,420 b,Blue,96",
            "--column unit=site",
        ),
        (
            "unit,mode,Red,Blue a,X,300,200 a,Y,10,5 a,Total,999,205 b,X,420,96",
            "--skip mode=Total",
        ),
        (
            "unit,party,early,uocava a,Red,300,10 a,Blue,200,5 b,Red,400,20 b,Blue,90,6",
            "--parties early --parties uocava",
        ),
        (
            "unit,party,votes,mail a,Red,310,10 a,Blue,205,5 b,Red,420,20 b,Blue,96,6",
            "--ignore mail",
        ),
        (
            "unit,Flokkur~1,Atkvaedi~1,Flokkur~2,Atkvaedi~2 a,Red,310,Blue,205 b,Blue,96,Red,420",
            "--column votes=Atkvaedi",
        ),
        (
            "unit,Red,Blue a,310,205 b,420,96 c,Counted~with~1, d,Counted~with~2,n/a",
            "--missing 'Counted with *'",
        ),
        (
            "unit,party,votes a,Red,310 a,Blue,205 b,Red,420 b,Blue,96 c,Red,*",
            "--missing '*'",
        ),
        ("County,Precinct,Red,Blue N,a,310,205 ,b,420,96", "--fill-down area"),
        ("Precinct,Red,Blue a,310,205 b,420,96 Total,700,301", "=Total"),
        ("unit,Art,Red,Blue a,Urne,300,200 a,Brief,10,5 a,Gesamt,9,9 b,Urne,420,96", "--skip Art"),
        ("unit,Red,Blue,rate a,310,205,51.5 b,420,96,43.1", "--ignore rate"),
        (
            "Red,Blue,x,y,size 0.601942,0.398058,0.5,0.5,515 0.813953,0.186047,0.1,0.9,516 "
            "0,0,0,0,0",
            "--parties Red..Blue --column valid=size",
        ),
    ],
)
def test_refusal_names_working_remedy(write_rows, text, expected_options):
    file, options = apply_remedies(write_rows(text))
    assert expected_options in options
    assert {party: votes[:2] for party, votes in get_votes(file).items()} == EXPECTED


def test_contests_under_unknown_name_are_not_summed(write_rows):
    path = write_rows(
        "unit,embaetti,candidate,party,votes a,x,A,Red,310 a,x,B,Blue,205 b,x,A,Red,420 "
        "b,x,B,Blue,96 a,y,C,Red,1 a,y,D,Blue,2 b,y,C,Red,3 b,y,D,Blue,4"
    )
    votes = [get_votes(apply_remedies(path, alternative=k)[0]) for k in (0, 1)]
    assert votes == [{"Red": [311, 423], "Blue": [207, 100]}, EXPECTED]


@pytest.mark.parametrize(
    "text",
    [
        "unit,party,votes a,Red,5 a,Red,7",
        "unit,candidate,party,mode,votes a,A,Red,Mail,5 a,B,Red,Mail,6 a,A,Red,Mail,5",
        "id,unit,candidate,party,votes 1,a,A,Red,5 2,a,A,Red,5 3,a,B,Blue,9",
        "unit,mode,Red,Blue a,Mail,5,6 a,Early,7,8 a,Mail,5,6",
        "unit,Party~1,Votes~1,Party~2,Votes~2 a,Red,5,Blue,6 a,Red,5,Blue,6",
    ],
)
def test_duplicate_rows_are_rejected(write_rows, text):
    with pytest.raises(InputError, match="has appeared in an earlier row"):
        read_returns(write_rows(text))


def test_repeated_electorate_counts_once(write_rows):
    text = "unit,mode,electorate,valid,Red a,X,900,300,300 a,Y,900,10,10 b,X,800,5,5 b,Y,0,7,7"
    counts = read_returns(write_rows(text)).ballot_counts
    assert counts.to_dict("list") == {"electorate": [900, 800], "valid": [310, 12]}


@pytest.mark.parametrize(
    "text", ["unit,party,early,mail a,A,3, a,B,4,5", "unit,mode,A,B a,early,3,4 a,mail,,5"]
)
def test_empty_mode_is_zero_with_warning(write_rows, text):
    returns = read_returns(write_rows(text))
    assert returns.votes.sum().to_dict() == {"A": 3, "B": 9}
    assert any("1 empty count read as 0" in note for note in returns.notes)


def test_blocks_keep_their_electorate(write_rows):
    returns = read_returns(write_rows("Bureau;Inscrits;Nom;Voix a;900;A;300;B;200 b;700;B;90;A;40"))
    assert returns.votes["Nonvoter"].tolist() == [400, 570]


def test_candidate_called_ward_is_no_area(write_rows):
    file, _ = apply_remedies(write_rows("Precinct,Smith,Ward a,310,205 b,420,96"), alternative=-1)
    assert file.parties.to_dict() == {"Smith": 730, "Ward": 301}


def test_bare_wildcard_matches_no_typo(write_rows):
    with pytest.raises(InputError, match="got '1O2'"):
        read_returns(Layout(missing="*").of(write_rows("unit,A,B a,1O2,5 b,7,9")))


def test_unmatched_missing_option_is_rejected(write_rows):
    source = Layout(missing="Void").of(write_rows("unit,A,B a,1,5 b,7,9"))
    assert "'Void' has no effect" in mrpei.check_files(source).problems[0]


def test_thousands_are_not_read_as_prorated_counts(write_rows):
    file, _ = apply_remedies(
        write_rows("unit,A,B a,1.204,2.310 b,7.115,1.009"), "--as=before", alternative=1
    )
    assert get_votes(file) == {"A": [1204, 7115], "B": [2310, 1009]}


def test_incomplete_shares_ask_for_their_denominator(write_rows):
    file, _ = apply_remedies(
        write_rows("unit,total,A,B a,1000,0.3,0.4 b,500,0.2,0.3"), "--as=before"
    )
    assert get_votes(file) == {"A": [300, 100], "B": [400, 150], "Nonvoter": [300, 250]}


def test_complete_shares_are_not_multiplied_by_electorate(write_rows):
    with pytest.raises(InputError, match="without a total"):
        read_returns(write_rows("unit,electorate,A,B a,1000,0.6,0.4 b,500,0.7,0.3"))


def test_candidate_for_each_unit_is_rejected_before_pivoting():
    labels = [f"c{index}" for index in range(10_000)]
    with pytest.raises(InputError, match="10,000 units and 10,000 parties"):
        read_returns(pd.DataFrame({"unit": labels, "party": labels, "votes": 5}))


def test_too_many_candidates_are_read_by_their_party(write):
    rows = "".join(f"u{k},c{k},{'AB'[k % 2]},{7 + k * k % 89}\n" for k in range(4000))
    file, options = apply_remedies(write("unit,party,bloc,votes\n" + rows))
    assert (set(file.parties.index), options) == ({"A", "B"}, "--column party=bloc")


@pytest.fixture(name="prorated", scope="module")
def create_prorated_elections():
    """80% of Hill and 20% of Dale choose Oak. Some units have less than one person."""
    rng = np.random.default_rng(0)
    groups = rng.integers(20, 600, (60, 2))
    oak = rng.binomial(groups, [0.8, 0.2]).sum(axis=1)
    weights = np.append([0.001, 0.002], rng.uniform(0.5, 1, 58))[:, None]
    tables = {("Hill", "Dale"): groups, ("Oak", "Elm"): np.c_[oak, groups.sum(axis=1) - oak]}
    return [pd.DataFrame(x * weights, columns=k).rename_axis("unit") for k, x in tables.items()]


def test_fit_recovers_flows_of_prorated_counts(fit_either, prorated):
    sampling = mrpei.Sampling(chains=2, warmup=150, draws=100, max_extension=1)
    flows = fit_either(*prorated, by_unit=True, sampling=sampling, jobs=1)
    table = flows.table().set_index(["from", "to"])
    # The posterior standard deviation is at most 0.04.
    assert table["share"].xs("Oak", level="to").to_dict() == pytest.approx(
        {"Hill": 0.8, "Dale": 0.2}, abs=0.08
    )
    assert table["votes"].groupby("to").sum().to_dict() == pytest.approx(dict(prorated[1].sum()))
    assert np.allclose(flows.units().groupby(["unit", "from"])["share"].sum(), 1, atol=1e-4)
    assert abs(flows.whole()["votes"].sum() - table["votes"].sum()) < 1


def test_forecast_keeps_prorated_declared_votes(prorated):
    previous = prorated[1].assign(area=[*"NS"] * 30)
    declared = previous.assign(Oak=previous["Oak"] * 1.2)
    expected = declared["Oak"].sum() / declared[["Oak", "Elm"]].sum(axis=None)
    for unit_count, tolerance in ((60, 1e-9), (30, 0.01)):
        totals = mrpei.forecast_shares(previous, declared=declared[:unit_count]).totals()
        assert totals.set_index("party")["share"]["Oak"] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "party", "expected"),
    [
        ("usa/medsl_president_2024.csv", "OTHER", 2_441_656),
        ("usa/georgia_runoff_2022.csv", "Democrat", 1_820_633),
        ("usa/medsl_wyoming_2024.zip", "REPUBLICAN", 192_633),
        ("groups/santa_clara.csv", "pct_for_hardy2", 6388),
        ("france/legislatives_2022_round2.xlsx", "valid", 20_747_500),
    ],
)
def test_published_file_is_read_with_its_remedies(real_data, name, party, expected):
    file, _ = apply_remedies(real_data / "as_published" / name)
    assert {**file.totals, **file.parties}[party] == expected
