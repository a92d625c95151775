"""Files as election offices publish them give their known totals, with options alone."""

from functools import cache

import pandas as pd
import pytest

import mrpei
from mrpei import Layout
from mrpei.cli import main

BERLIN = Layout(
    sheet="AGH_W2",
    parties="SPD..",
    columns={
        "unit": "Adresse",
        "electorate": "Wahlberechtigte insgesamt",
        "voters": "Wählende",
        "valid": "Gültige Stimmen",
        "invalid": "Ungültige Stimmen",
    },
)
LINKS = {2021: "Briefwahlbezirk", 2023: "{Bezirksnummer}{Briefwahlbezirk}"}
COLOGNE = {
    1: Layout(parties="CDU..", ignore=["*_Proz", "Z_*"], columns={"valid": "gültig"}),
    2: Layout(parties="Z_*", ignore="*_Proz", columns={"valid": "gültig2"}, rename={"Z_*": "*"}),
}
EBERSBERG = Layout(columns={"unit": "Gebietsnummer", "voters": "Waehler gesamt (B)"})
BY_MUNICIPALITY = {"link": "Gemeinde", "columns": {"electorate": "Wahlberechtigte gesamt (A)"}}
TASMANIA = Layout(
    columns={"unit": "PollingPlaceID", "party": "PartyAb", "votes": "OrdinaryVotes"},
    rename={"": "invalid"},
)
# The fits are checked only for their margins, which every draw has exactly.
SAMPLING = mrpei.Sampling(chains=2, warmup=20, draws=10, max_extension=1)


@pytest.fixture(name="published", scope="module")
def locate_published_files(real_data):
    def find_file(pattern):
        [path] = (real_data / "as_published").glob(pattern)
        return path

    return find_file


@pytest.fixture(name="berlin", scope="module")
def locate_berlin_files(published):
    def make_source(year, **changes):
        return BERLIN.of(published(f"berlin/*{year}*"), **{"link": LINKS[year], **changes})

    return make_source


@pytest.fixture(scope="module")
def inspect_berlin(berlin):
    return cache(lambda year, sheet: inspect_source(berlin(year, sheet=sheet)))


@cache
def inspect_source(source):
    [file] = mrpei.check_files(source).files
    assert not file.problems
    return file


def assert_file_totals(file, **expected):
    actual = {**file.totals, **file.parties}
    assert {name: actual[name] for name in expected} == expected


def assert_totals(source, **expected):
    assert_file_totals(inspect_source(source), **expected)


@pytest.mark.parametrize(
    ("year", "sheet", "expected"),
    [
        (2021, "AGH_W2", {"electorate": 2447600, "voters": 1844278, "valid": 1821664}),
        (2021, "AGH_W2", {"invalid": 17865, "SPD": 390329, "GRÜNE": 343871, "CDU": 328587}),
        (2021, "AGH_W1", {"valid": 1809486, "SPD": 422754, "CDU": 355696}),
        (2021, "BVV", {"electorate": 2737562, "valid": 1886017, "WsB": 843, "WsB (2)": 430}),
        (2023, "AGH_W2", {"electorate": 2431776, "voters": 1529558, "valid": 1516860}),
        (2023, "AGH_W2", {"invalid": 11039, "CDU": 428228, "SPD": 279017, "GRÜNE": 278964}),
        (2023, "AGH_W1", {"valid": 1514567, "CDU": 449990, "SPD": 301851}),
        (2023, "BVV", {"electorate": 2725844, "valid": 1573407}),
    ],
)
def test_berlin_sheet_matches_known_totals(inspect_berlin, year, sheet, expected):
    assert_file_totals(inspect_berlin(year, sheet), units=1507, **expected)


def test_berlin_postal_rows_and_excess_votes_match_known_totals(berlin, inspect_berlin):
    postal = {"rows": {"Wahlbezirksart": "B"}, "link": (), "columns": {"electorate": ""}}
    assert_totals(berlin(2021, **postal), units=1507, valid=856567)
    assert_totals(berlin(2023, **postal), units=1507, valid=676705)
    assert "(794 votes in all)" in str(inspect_berlin(2021, "AGH_W2"))


@pytest.mark.parametrize(("year", "electorate"), [(2021, 2447600), (2023, 2431776)])
def test_berlin_workbook_equals_clean_file(inspect_berlin, real_data, year, electorate):
    clean = inspect_source(real_data / "berlin" / f"{year}.csv")
    actual = inspect_berlin(year, "AGH_W2")
    shared = clean.table.columns.intersection(actual.table.columns).drop("area")
    assert len(shared) >= 8
    assert clean.table.sort_values("unit")[shared].to_numpy().tolist() == (
        actual.table[shared].to_numpy().tolist()
    )
    assert clean.totals["electorate"] == electorate


def test_cologne_file_matches_known_totals(published):
    path = published("cologne/*")
    linked = {"unit": "Nr", "electorate": "Wahlberechtigte", "voters": "abgegeben"}
    first, second = (COLOGNE[k].of(path, columns=linked, link="{Nr:.3}") for k in (1, 2))
    assert_totals(
        first, units=86, electorate=722435, voters=523763, valid=518211, SPD=191858, CDU=188629
    )
    assert_totals(second, valid=519398, CDU=171386, SPD=154707, GRÜNE=73400)
    postal = {"columns": {"unit": "Nr", "voters": "abgegeben"}, "rows": {"Nr": ["*7[1-9]", "*80"]}}
    assert_totals(COLOGNE[1].of(path, **postal), units=224, voters=181332)


@pytest.mark.parametrize("rows", [{}, {"Gebietsart": "STIMMBEZIRK,BRIEFWAHLBEZIRK"}])
def test_ebersberg_subtotals_are_excluded_without_options(published, rows):
    europe = EBERSBERG.of(published("ebersberg/2024*"), parties="D1..D34", rows=rows)
    assert_totals(europe, units=154, voters=74693, valid=74525, D1=29606, D2=11201, D3=6480)
    assert_totals(europe.layout.of(europe.source, **BY_MUNICIPALITY), units=21, electorate=103251)

    path, layout = published("ebersberg/2025*"), EBERSBERG.merge_options({"rows": rows})
    assert_totals(layout.of(path, parties="D[0-9]*"), units=366, valid=174443, D1=80087, D3=23383)
    second = layout.merge_options({"parties": "F1..F17"})
    assert_totals(second.of(path), voters=175170, valid=174731, F1=70010, F2=17630, F3=22730)
    assert_totals(second.of(path, **BY_MUNICIPALITY), units=47, electorate=201032)
    assert_totals(second.of(path, rows={"Gemeinde": "09175*"}), units=170, valid=88209, F1=34687)


def test_uncounted_wiesbaden_file_is_rejected(published):
    path = published("wiesbaden*/*")
    layout = Layout(columns={"unit": "gebiet-nr", "electorate": "A", "valid": "D"}, parties="D1..")
    for source in (path, layout.of(path)):
        with pytest.raises(mrpei.InputError, match="no unit has been counted yet"):
            mrpei.fit_transitions(source, source)


def test_tasmania_files_match_known_totals(published):
    old, new = (TASMANIA.of(published(f"australia*/*{x}*")) for x in (17496, 20499))
    assert_totals(old, units=349, valid=278943, invalid=12473, LP=112252, ALP=97946, GRN=22486)
    assert_totals(new, units=310, valid=284288, invalid=12713, ALP=109367, LP=99910, GRN=28434)


def test_clean_files_match_known_totals(real_data):
    assert_totals(
        real_data / "uk2019" / "results.csv", areas=632, electorate=46268731, valid=31215075
    )
    assert_totals(
        real_data / "uk2019" / "frame.csv", areas=632, people=pytest.approx(46268731, abs=1)
    )
    assert_totals(real_data / "uk2019" / "survey.csv", areas=400, rows=3946)
    assert_totals(
        real_data / "us2016" / "results.csv", areas=50, electorate=225565491, valid=136328518
    )
    assert_totals(real_data / "us2016" / "frame.csv", people=pytest.approx(228443347, abs=1))
    assert_totals(real_data / "us2016" / "survey.csv", areas=50, rows=64408)


def test_check_infers_kind_of_every_clean_file(real_data):
    returns = ("before", "after", "previous", "results", "2021", "2023")
    kinds = {"survey_biased": "survey", **dict.fromkeys(returns, "returns")}
    directories = ("uk2019", "us2016", "berlin", "simulated_city", "other_kinds/*", "*/nz2017")
    for path in (x for directory in directories for x in real_data.glob(f"{directory}/*.csv")):
        if path.stem not in ("truth", "peers"):
            file = inspect_source(path)
            assert file.kind == kinds.get(path.stem, path.stem), path
            assert not any("totals" in note for note in file.notes), path


def fit_margins(before, after, **options):
    flows = mrpei.fit_transitions(
        before, after, merge_below=0.15, sampling=SAMPLING, jobs=1, **options
    )
    total = flows.total()
    sums = [total.groupby(side)["votes"].sum().round() for side in ("from", "to")]
    return *sums, " ".join(flows.notes)


def test_commands_join_and_fit_berlin_workbooks(published, berlin, tmp_path, capsys):
    inputs = [
        *(str(published(f"berlin/*{year}*")) for year in LINKS),
        *("--sheet=AGH_W2", "--parties=SPD..", "--merge-below=20%"),
        *("--column=unit=Adresse", "--column=electorate=Wahlberechtigte insgesamt"),
        *(f"--link=before:{LINKS[2021]}", f"--link=after:{LINKS[2023]}"),
        "--link=07-{Abgeordnetenhauswahlkreis:02} if Bezirksnummer=07",
    ]
    assert main(["check", *inputs]) == 0
    output = capsys.readouterr().out
    assert "CDU 428,228" in output
    assert "more votes than electors" not in output

    options = ["--rows=Bezirksnummer=07,09", f"--out={tmp_path}", "--jobs=1"]
    options += ["--chains=2", "--warmup=20", "--draws=10", "--max-extension=1"]
    assert main(["transitions", *inputs, *options]) in (0, 3)  # too short to be sure to converge
    expected = inspect_source(berlin(2023, rows={"Bezirksnummer": "07,09"})).parties["CDU"]
    totals = mrpei.load(tmp_path).total()
    assert totals.query("to == 'CDU'")["votes"].sum() == pytest.approx(expected)
    assert (tmp_path / "report.html").exists()


def test_fit_preserves_margins_of_berlin_ballots(berlin):
    one_borough = {"link": (), "columns": {"electorate": ""}, "rows": {"Bezirksnummer": "01"}}
    rows, columns, _ = fit_margins(
        berlin(2023, sheet="AGH_W1", **one_borough), berlin(2023, **one_borough)
    )
    sheets = pd.read_excel(berlin(2023).source, ["AGH_W1", "AGH_W2"], engine="calamine").values()
    assert [rows["CDU"], columns["CDU"]] == [
        x.query("Bezirksname == 'Mitte'").CDU.sum() for x in sheets
    ]


def test_fit_preserves_margins_of_cologne_ballots(published):
    path, ids = published("cologne/*"), {"unit": "Nr", "valid": ""}
    rows, columns, notes = fit_margins(
        COLOGNE[1].of(path, columns=ids, parties=["CDU..", "ungültig"]),
        COLOGNE[2].of(path, columns=ids, parties="Z_*,ungültig2", rename={"ungültig2": "ungültig"}),
    )
    assert (rows["SPD"], columns["SPD"]) == (191858, 154707)
    assert rows.sum() == columns.sum() == 523763
    assert "different numbers of people" not in notes


def test_fit_preserves_margins_of_ebersberg_ballots_and_elections(published):
    europe, federal = published("ebersberg/2024*"), published("ebersberg/2025*")
    rows, columns, _ = fit_margins(
        EBERSBERG.of(federal, parties=["D[0-9]*", "*(C)"]),
        EBERSBERG.of(federal, parties=["F[0-9]*", "*(E)"]),
    )
    assert (rows["D1"], columns["F1"], rows.sum(), columns.sum()) == (80087, 70010, 175170, 175170)

    layout = EBERSBERG.merge_options(BY_MUNICIPALITY | {"rows": {"Gemeinde": "09175*"}})
    rows, columns, _ = fit_margins(
        layout.of(europe, parties="D1.."), layout.of(federal, parties="F1..")
    )
    assert (rows["D1"], columns["F1"]) == (29606, 34687)


def test_fit_drops_unmatched_tasmania_units_on_request(published):
    informal = {"rename": {"": "Informal"}}
    old, new = (TASMANIA.of(published(f"australia*/*{x}*"), **informal) for x in (17496, 20499))
    with pytest.raises(mrpei.InputError, match=r"45 units with 16,926 votes.*6 units with 1,065"):
        mrpei.fit_transitions(old, new)
    rows, _, notes = fit_margins(old, new, drop_unmatched=True)
    assert rows.drop("Nonvoter").sum() == 278943 + 12473 - 16926
    assert "45 units with 16,926 votes" in notes
