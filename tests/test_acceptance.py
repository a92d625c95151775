"""Real and faulty inputs give known values, with no options or with those of their refusals.

The expected values were summed from the files without mrpei.
"""

import shlex

import pytest

from reading.remedies import follow_remedies, run_check

PUBLISHED = "data/as_published"
SURVEY = {"Oak": 182, "Elm": 158, "party_count": 2}
SLOW = pytest.mark.calibration


def create_case(arguments, *marks, **expected):
    return pytest.param(arguments, expected, id=arguments, marks=marks)


@pytest.fixture(name="resolve_arguments", scope="module")
def create_argument_resolver(real_data):
    if not (real_data.parent / "faults").is_dir():
        pytest.skip(f"there is no directory 'faults' beside {real_data}")

    def resolve_arguments(arguments):
        """Expand `directory file... option...`, where a file may be a pattern."""
        directory, *words = shlex.split(arguments)
        path = real_data.parent / (directory if "/" in directory else f"faults/{directory}")
        return [x if x.startswith("--") else str(next(path.glob(x))) for x in words]

    return resolve_arguments


def get_figures(attempt, names):
    """Return the figures of the last file that are in `names`."""
    file = attempt.inspection.files[-1]
    figures = {**file.totals, **file.parties, "party_count": file.parties.gt(0).sum()}
    figures["row_count"] = len(file.table)
    return {name: figures.get(name) for name in names}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        create_case("mode-total-drops-votes one_office.csv", valid=4435, OTHER=790),
        create_case("party-called-sum after.csv", SUM=3393, valid=11956),
        create_case("party-called-sum party_id.csv", ID=10025, valid=37345),
        create_case("bookkeeping-counts-as-parties polls.csv", valid=1456, party_count=2),
        create_case("stray-columns returns.csv", valid=37285, party_count=4),
        create_case("valid-votes-check-lost results.csv", valid=148095, Others=20623),
        create_case("candidate-blocks round1.csv", PIN=3512, IF=3594, ORME=2494, party_count=3),
        create_case("candidate-blocks round2.csv", PIN=3411, IF=4712, party_count=2),
        create_case("candidate-blocks header*", AULNE=1002, BOULEAU=1123, CHARME=682),
        create_case("several-rows-for-one-party independents.csv", Ind=3856, party_count=3),
        create_case("several-rows-for-one-party blank_party.csv", invalid=35, party_count=2),
        create_case("several-rows-for-one-party modes.csv", Oak=816, Elm=923),
        create_case("text-in-count-cells merged.csv", valid=753),
        create_case("text-in-count-cells suppressed.csv", valid=852),
        create_case("fractional-counts groups.csv", valid=4315.4, row_count=5),
        create_case("fractional-counts shares_and_total.csv", Oak=650, Elm=550),
        create_case("valid-files carriage_returns.csv", Red=303649, Grüne=301466),
        create_case("valid-files multi_line_cell.csv", Red=51, Blue=36, row_count=3),
        create_case("valid-files struct_column.parquet", Red=1121, Grüne=1218),
        create_case("valid-files distant_cell.xlsx", electorate=130592, valid=83734),
        create_case("non-answers-become-parties frame.csv survey_from_r.csv", **SURVEY),
        create_case(
            "non-answers-become-parties frame.csv survey_codes.csv",
            **{"1": 182, "2": 158},
            party_count=2,
        ),
        create_case("non-answers-become-parties frame.csv survey_dot.csv", **SURVEY),
        create_case("frame-total-rows survey.csv frame.csv", people=24000),
        create_case("frame-with-children survey.csv frame.csv", people=24000),
        create_case("repeated-respondents frame.csv survey.csv", Oak=200, Elm=200),
        create_case("question-rows-under-header frame.csv survey.csv", row_count=60, party_count=2),
        create_case("spss-stata-zip survey.sav", row_count=30, party_count=2),
        create_case("spss-stata-zip survey.dta", row_count=30, Oak=19, Elm=11),
        create_case("spss-stata-zip survey.zip", row_count=30, Oak=19, Elm=11),
        create_case("wide-census-table census.csv --as=frame", row_count=4, people=2000),
        create_case("feed-progress-read-as-party declared.csv --as=declared", party_count=2),
        create_case("feed-fraction-read-as-percent declared.csv --as=declared", party_count=2),
        create_case("feed-fraction-read-as-percent *one_word.csv --as=declared", party_count=2),
        create_case(f"{PUBLISHED}/canada *11001.csv", valid=21130, party_count=4),
        create_case(f"{PUBLISHED}/canada *11002.csv", valid=18468, party_count=5),
        create_case(f"{PUBLISHED}/commons candidacies*", SLOW, valid=28809340, row_count=650),
        create_case(f"{PUBLISHED}/france *round1*", SLOW, valid=22745602, NUP=5836239),
        create_case(f"{PUBLISHED}/groups gwinnett*", SLOW, kemp=132998, valid=314918),
        create_case(f"{PUBLISHED}/groups south_carolina*", SLOW, valid=484130, D_smith=266317),
        create_case(f"{PUBLISHED}/australia_tas *17496*", SLOW, valid=278943, row_count=349),
        create_case(f"{PUBLISHED}/australia_tas *20499*", SLOW, valid=284288, row_count=310),
        create_case(f"{PUBLISHED}/berlin *2021* --sheet=AGH_W2", SLOW, valid=1821664, SPD=390329),
        create_case(f"{PUBLISHED}/berlin *2023* --sheet=AGH_W2", SLOW, valid=1516860, CDU=428228),
        create_case(f"{PUBLISHED}/cologne *", SLOW, valid=518211, SPD=191858),
        create_case(f"{PUBLISHED}/ebersberg 2024*", SLOW, valid=74525, D1=29606),
        create_case(f"{PUBLISHED}/ebersberg 2025*", SLOW, valid=174443, D1=80087),
    ],
)
def test_input_gives_known_values(resolve_arguments, arguments, expected):
    transcript = []
    for attempt in follow_remedies(resolve_arguments(arguments)):
        transcript.append(f"$ mrpei check {' '.join(attempt.options)}\n{attempt.output}")
        if attempt.is_accepted and get_figures(attempt, expected) == pytest.approx(
            expected, abs=0.5
        ):
            return
    pytest.fail(f"expected {expected}\n{''.join(transcript)}", pytrace=False)


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        ("stray-columns returns.csv", ["Postal votes"]),
        (
            "valid-votes-check-lost results.csv --column=area=Seat --parties=Oak..",
            ["Winner among others", "Valid votes"],
        ),
        ("error-cells declared.xlsx --as=declared", ["Yellow", "#"]),
        ("copied-party-column returns.csv", ["Oak", "Fir"]),
        ("missing-codes-in-age survey_999.csv frame.csv", ["age", "999"]),
        ("missing-codes-in-age survey_int_min.csv frame.csv", ["age", "-2147483648"]),
        ("missing-code-in-area-covariate survey.csv frame.csv areas.csv", ["income", "-666"]),
        ("missing-code-in-area-covariate survey.csv frame.csv areas_s*", ["income", "-666"]),
        ("mistyped-years survey.csv frame.csv", ["date", "2042"]),
        ("mistyped-years survey_0224.csv frame.csv", ["date", "224"]),
        (f"{PUBLISHED}/wiesbaden_uncounted *", ["no unit has been counted yet"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_input_is_refused_with_its_cause(resolve_arguments, arguments, causes):
    attempt = run_check(resolve_arguments(arguments))
    problems = " ".join(attempt.inspection.problems)
    assert all(cause in problems for cause in causes), attempt.output
