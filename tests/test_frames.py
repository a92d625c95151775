"""A frame's totals are proved by their counts, and a wide census table is read as a frame."""

import numpy as np
import pandas as pd
import pytest

from mrpei import InputError, Layout
from mrpei.io.people import read_frame, read_poll
from mrpei.io.tables import read_table

AGES, AREAS = ["18-29", "30-44", "45-64", "65+"], ["Ash", "Birch", "Cedar", "Dale", "Elder", "Fir"]


def build_frame(seed=0, areas=AREAS):
    index = pd.MultiIndex.from_product([areas, ["F", "M"], AGES], names=["area", "sex", "age"])
    counts = np.random.default_rng(seed).integers(200, 5000, len(index))
    return pd.DataFrame({"n": counts}, index).reset_index()


def add_totals(frame, label, *columns):
    totals = frame.assign(**dict.fromkeys(columns, label))
    totals = totals.groupby(list(frame.columns.drop("n")), as_index=False, sort=False)["n"].sum()
    return pd.concat([frame, totals], ignore_index=True)


def assert_same_strata(source, expected, answers=None):
    frame = read_frame(source, answers)
    actual = frame.rows.set_index(["area", "sex", "age"])["n"].to_dict()
    assert actual == expected.set_index(["area", "sex", "age"])["n"].to_dict()
    return frame


@pytest.mark.parametrize("label", ["All categories: Age", "", "Jami"])
@pytest.mark.parametrize(
    "margins",
    [[["age"]], [["area"]], [["age", "sex"]], [["age"], ["sex"], ["area"]]],
    ids=str,
)
def test_totals_are_dropped_under_any_label(label, margins):
    frame = published = build_frame()
    for columns in margins:
        published = add_totals(published, label, *columns)
    balance = assert_same_strata(published.sample(frac=1, random_state=0), frame).balance
    assert balance.total == published["n"].sum()


def test_regions_among_areas_are_dropped():
    frame = build_frame()
    regions = [frame[frame["area"].isin(areas)] for areas in (AREAS[:2], AREAS[2:])]
    blocks = [add_totals(x, f"Region {k}", "area")[::-1] for k, x in enumerate(regions)]
    nation = add_totals(frame, "Country", "area").tail(8)
    assert_same_strata(pd.concat([nation, *blocks]), frame)


def test_totals_are_proved_beside_columns_of_codes():
    published = add_totals(frame := build_frame(), "Persons", "sex")
    published["sex_code"] = published["sex"].map({"Persons": 0, "F": 1, "M": 2})
    assert_same_strata(published, frame)


def test_pivot_table_subtotals_are_dropped(write):
    text = "area,age,n\nA,old,5\nA,young,7\nA Total,,12\nB,old,3\nB,young,8\nB Total,,11\n"
    assert read_frame(write(text + "Grand Total,,23\n")).rows["n"].tolist() == [5, 7, 3, 8]


@pytest.mark.parametrize("area", ["All", "Total", "SUM"])
def test_area_is_not_dropped_for_its_name(area):
    frame = build_frame(areas=[area, *AREAS[:2]])
    assert_same_strata(frame, frame)
    assert_same_strata(add_totals(frame, "All ages", "age"), frame)
    assert len(read_table(pd.DataFrame({"area": [area, "B"], "x": [1, 2]}), "areas").rows) == 2


@pytest.mark.parametrize("shares", [[0.5, 0.25, 0.25], [0.5, 0.3, 0.2], [0.5, 0.27, 0.23]])
def test_group_that_is_half_of_modelled_population_is_kept(shares):
    counts = np.outer([1000, 23456, 7771, 90210], shares)
    frame = pd.DataFrame(counts, pd.Index(AREAS[:4], name="area"), pd.Index([*"abc"], name="x"))
    assert len(read_frame(frame.stack().rename("n").reset_index()).rows) == 12


@pytest.mark.parametrize("label", ["Total", "Jami"])
def test_inexact_total_is_rejected_with_both_remedies(label):
    published = add_totals(frame := build_frame(), label, "age")
    published.loc[published.index[-1], "n"] += 90
    with pytest.raises(InputError, match=f"'{label}' in 'age' may be a total") as error:
        read_frame(published)
    skip, keep = error.value.message.arguments
    assert_same_strata(Layout(skip=skip.value).of(published), frame)
    assert_same_strata(published, published, keep.value)


def test_total_may_include_excluded_rows():
    frame = build_frame()
    source = Layout(skip={"age": "65+"}).of(add_totals(frame, "Total", "age"))
    balance = assert_same_strata(source, frame.query("age != '65+'")).balance
    assert balance.to_frame()["count"].tolist()[1:] == [
        frame["n"].sum(),
        frame.query("age == '65+'")["n"].sum(),
    ]


def test_total_is_kept_if_its_parts_are_excluded():
    published = add_totals(build_frame(), "All", "sex")
    assert_same_strata(Layout(rows={"sex": "All"}).of(published), published.query("sex == 'All'"))


def test_totals_of_poll_and_seats_are_proved(write):
    poll = read_poll(write("unit,past_vote,vote,n\nx,SUM,A,4\nx,A,SUM,9\ny,A,A,2\nTotal,,,15\n"))
    assert (poll.rows["n"].tolist(), poll.balance.total) == ([4, 9, 2], 30)
    seats = read_table(write("area,seats\nSum,1\nB,2\nC,1\nTotal,4\n"), "seats")
    assert seats.rows["area"].tolist() == ["Sum", "B", "C"]


@pytest.mark.parametrize(
    ("column", "excluded", "adults"),
    [
        ("age", ["0-15"], AGES),
        ("Altersgruppe", ["unter 6", "6 bis 17"], ["18 bis 64", "65 und mehr"]),
        ("band", ["Under 18 years"], ["18 to 64 years", "65 years and over"]),
        ("age", list(range(16)), list(range(16, 90))),
        ("age", ["Children"], ["Young", "Old"]),
        ("age", ["18+"], AGES),
    ],
)
def test_children_and_overlapping_ages_are_rejected(column, excluded, adults):
    frame = pd.DataFrame({column: [*excluded, *adults], "n": 100})
    with pytest.raises(InputError, match=f"{100 * len(excluded):,} people") as error:
        read_frame(frame)
    skip, keep = error.value.message.arguments
    assert len(read_frame(Layout(skip=skip.value).of(frame)).rows) == len(adults)
    assert len(read_frame(frame, keep.value).rows) == len(frame)


@pytest.mark.parametrize("ages", [range(1, 8), ["Under 25", "25-35", "35-65", "65+"]])
def test_adult_ages_are_accepted(ages):
    assert len(read_frame(pd.DataFrame({"age": ages, "n": 7})).rows) == len(ages)


@pytest.mark.parametrize(("count", "expected"), [("933", 2132), ("2.340", 3539)])
def test_point_in_counts_needs_decimal_option(write, count, expected):
    path = write(f"sex,n\nF,1.199\nM,{count}\n")
    with pytest.raises(InputError, match="decimal mark or a thousands separator"):
        read_frame(path)
    assert read_frame(Layout(decimal=",").of(path)).rows["n"].sum() == expected


@pytest.mark.parametrize(
    "heading",
    [
        "{sex} {age}",
        "{age}_{sex}",
        "Sex: {sex}; Age: {age}; measures: Value",
        "Estimate!!Total:!!{sex}:!!{age}",
    ],
)
def test_wide_table_is_read(heading):
    frame = build_frame()
    wide = frame.pivot(index="area", columns=["sex", "age"], values="n")
    wide.columns = [heading.format(sex=sex, age=age) for sex, age in wide.columns]
    assert_same_strata(wide, frame)
    total = "Estimate!!Total:" if "!!" in heading else "Jami"
    assert_same_strata(wide.assign(**{total: wide.sum(axis=1)}), frame)


CENSUS = """\
GEO,NAME,A1E,A1M,A2E,A2M,A3E,A4E
Geography,Name,Estimate!!Total:,Margin of Error!!Total:,Estimate!!Total:!!Under 18 years,\
Margin of Error!!Total:!!Under 18 years,Estimate!!Total:!!18 to 64 years,Estimate!!Total:!!65+
01,Ash,100,*****,20,4,50,30
02,Birch,210,9,40,5,110,60
"""


def test_census_columns_of_children_are_ignored_as_suggested(write):
    path, layout = write(CENSUS), Layout(columns={"area": "NAME"})
    with pytest.raises(InputError, match="60 people") as error:
        read_frame(layout.of(path))
    frame = read_frame(layout.of(path, ignore=error.value.message.arguments[0].value))
    assert frame.rows.groupby("area")["n"].sum().to_dict() == {"Ash": 80, "Birch": 170}
    assert frame.balance.to_frame()["count"].tolist() == [250, 310, 60]


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("area,Men,Women,18-64,65+\nA,4,6,7,3\n", "and again by", [7, 3]),
        ("area,Men,Women,households\nA,4,6,3\n", "'households' may be none", [4, 6]),
        ("area,Total,18-64,65+\nA,120,70,30\n", "may be a total", [70, 30]),
    ],
)
def test_ambiguous_wide_table_is_rejected(write, text, message, expected):
    with pytest.raises(InputError, match=message) as error:
        read_frame(path := write(text))
    layout = Layout(ignore=error.value.message.arguments[0].value)
    assert read_frame(layout.of(path)).rows["n"].tolist() == expected


def test_long_table_with_other_name_for_counts_is_not_reshaped(write):
    with pytest.raises(InputError, match="no column 'n'"):
        read_frame(write("area,age,year,persons\nA,18,2021,5\nA,19,2021,7\n"))


def test_published_census_table_matches_its_totals(real_data):
    path = real_data / "as_published" / "usa" / "acs_b15001.csv"
    rows = read_frame(path).rows
    assert rows.drop(columns="n").nunique().tolist() == [120, 2, 5, 7]
    assert rows["n"].sum() == pd.read_csv(path, skiprows=[1])["B15001_001E"].sum()
