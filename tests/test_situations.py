"""Inconsistencies within and between two files of returns, and the expected handling of each."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrpei
from mrpei import InputError, Layout
from mrpei.cli.display import print_result
from mrpei.io.reconcile.matching import MatchingOptions, read_elections
from mrpei.io.returns.reader import read_returns

fit_transitions = partial(mrpei.fit_transitions, jobs=1)


def parse_table(text):
    return pd.read_csv(io.StringIO(text.replace(" ", "\n")), dtype=str, keep_default_na=False)


def sum_by_unit(votes):
    return votes.droplevel("area").sum(axis=1).to_dict()


def test_total_row_is_excluded_and_verified():
    returns = read_returns(parse_table("unit,A x,100 y,200 Total,300"))
    assert returns.votes["A"].sum() == 300
    assert "excluded 1 row of totals" in returns.notes[0]
    with pytest.raises(InputError, match=r"gives 310 .* add up to 300"):
        read_returns(parse_table("unit,A x,100 y,200 Total,310"))


def test_link_merges_postal_district_with_station():
    returns = parse_table("unit,group,electorate,A x,g,1000,400 post,g,0,350")
    votes = read_returns(Layout(link="group").of(returns)).votes
    assert votes.to_dict("records") == [{"A": 750, "Nonvoter": 250}]
    with pytest.raises(InputError, match=r"votes without an electorate.*Layout.link"):
        read_returns(returns)


def test_linked_unit_is_uncounted_if_any_part_is():
    returns = read_returns(Layout(link="g").of(parse_table("unit,g,A x,1,400 post,1, y,2,5")))
    assert (sum_by_unit(returns.votes), list(returns.uncounted)) == ({"2": 5}, [("all", "1")])


def test_equal_unit_ids_stay_separate_by_area():
    returns = parse_table("area,unit,A,B N,1,50,9 N,Absentee,7,3 S,2,30,8 S,Absentee,4,1")
    areas = read_elections(returns, returns).areas
    assert {x.area: x.before.loc["Absentee"].sum() for x in areas} == {"N": 10, "S": 5}
    notes = read_returns(Layout(skip={"unit": "Absentee"}).of(returns)).notes
    assert "leave out 2 rows, with 15 votes" in notes[0]


def test_duplicate_ids_and_columns_are_rejected(write):
    with pytest.raises(InputError, match="unit 'x' has appeared"):
        read_returns(parse_table("unit,A x,1 x,2"))
    path = write("unit,EB,EB\nx,1,2\n")
    with pytest.raises(InputError, match="several columns named 'EB'"):
        read_returns(path)
    assert read_returns(Layout(parties="EB..").of(path)).votes.sum().to_dict() == {
        "EB": 1,
        "EB (2)": 2,
    }


@pytest.mark.parametrize("value", ["X", "-3"])
def test_invalid_count_error_names_row_and_column(value):
    with pytest.raises(InputError, match=f"row 2: 'B' must be a count.*'{value}'"):
        read_returns(parse_table(f"unit,A,B x,1,2 y,3,{value}"))


def test_empty_count_shifts_no_column():
    returns = read_returns(parse_table("unit,A,B,C x,1,,3 y,4,5,7"))
    assert returns.votes.iloc[0].tolist() == [1, 0, 3]
    assert "1 empty count read as 0" in returns.notes[0]


def test_uncounted_units_are_dropped_from_both_elections():
    before = pd.DataFrame({"unit": range(20), "electorate": 90, "A": np.arange(20.0), "B": 30})
    after = before.copy()
    after.loc[[3, 4, 5], ["A", "B"]] = np.nan
    elections = read_elections(before, after)
    assert len(elections.before) == len(elections.after) == 17
    assert any("no counts in one: '3', '4', '5'" in note for note in elections.notes)
    with pytest.raises(InputError, match="no unit has been counted yet"):
        read_elections(before, after.assign(A=None, B=None))


def test_shares_and_missing_votes_are_rejected():
    for read in (read_returns, lambda x: fit_transitions(x, x)):
        with pytest.raises(InputError, match="must be a count"):
            read(parse_table("unit,A,B x,0.4,0.6"))
    assert "must be a count" in mrpei.check_files(parse_table("unit,A,B x,0.4,0.6")).problems[0]
    with pytest.raises(InputError, match=r"'x' add up to 480.*gap of 20"):
        read_returns(parse_table("unit,valid,A,B x,500,280,200"))


def test_read_elections_joins_on_string_ids():
    mixed = pd.DataFrame({"unit": [10, 1, "01"], "A": [3, 2, 1]})
    elections = read_elections(parse_table("unit,A 01,1 1,2 10,3"), mixed)
    assert (
        sum_by_unit(elections.before) == sum_by_unit(elections.after) == {"01": 1, "1": 2, "10": 3}
    )


def test_unmatched_units_are_dropped_only_on_request():
    files = parse_table("unit,A 1,10 2,20 3,35"), parse_table("unit,A 1,10 2,20 4,45")
    with pytest.raises(InputError, match=r"'3' \(35\).*'4' \(45\).*drop_unmatched=True"):
        read_elections(*files)
    elections = read_elections(*files, matching=MatchingOptions(drop_unmatched=True))
    assert sum_by_unit(elections.after) == {"1": 10, "2": 20}
    assert "1 unit with 35 votes" in elections.notes[2]
    assert "1 unit with 45 votes" in elections.notes[2]


BEFORE = parse_table("unit,A,B 6,11,50 7,70,20 8,30,41 9,25,22")
AFTER = parse_table("unit,A,B 6,21,40 7A,40,10 7B,25,15 8,60,58")
CROSSWALK = parse_table("before,after,weight 7,7A,0.6 7,7B,0.4 9,8,1")


def test_crosswalk_merges_units_of_returns_and_poll():
    with pytest.raises(InputError, match="with crosswalk"):
        read_elections(BEFORE, AFTER)
    poll = parse_table("unit,past_vote,vote,n 7B,A,B,10 7A,A,B,8")
    flows = fit_transitions(BEFORE, AFTER, crosswalk=CROSSWALK, poll=poll, by_unit=True)
    units = flows.units()
    assert units.groupby("unit")["votes"].sum().round().to_dict() == {"6": 61, "7": 90, "8+9": 118}
    assert flows.table().groupby("to")["votes"].sum().round().to_dict() == {"A": 146, "B": 123}
    assert units.query("unit == '7' and `from` == 'A' and to == 'B'")["votes"].item() > 12


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_crosswalk_sums_votes_by_connected_component(pairs):
    old, new = ({pair[k] for pair in pairs} for k in (0, 1))
    before = pd.DataFrame({"unit": [f"o{k}" for k in old], "A": [2**k for k in old]})
    after = pd.DataFrame({"unit": [f"n{k}" for k in new], "A": [2**k for k in new]})
    crosswalk = pd.DataFrame([(f"o{a}", f"n{b}") for a, b in pairs], columns=["before", "after"])
    groups = []  # the connected components, by a reference algorithm
    for a, b in pairs:
        adjacent = [x for x in groups if x & {f"o{a}", f"n{b}"}]
        groups = [x for x in groups if x not in adjacent] + [{f"o{a}", f"n{b}"}.union(*adjacent)]
    expected = [[sum(2 ** int(x[1]) for x in group if x[0] == k) for k in "on"] for group in groups]
    elections = read_elections(before, after, matching=MatchingOptions(crosswalk))
    actual = pd.concat([elections.before["A"], elections.after["A"]], axis=1)
    assert sorted(actual.to_numpy().tolist()) == sorted(expected)


def test_crosswalk_accepts_areas_and_rejects_invalid_units():
    old, new = (x.rename(columns={"unit": "area"}) for x in (BEFORE, AFTER))
    assert (
        sum_by_unit(read_elections(old, new, matching=MatchingOptions(CROSSWALK)).after)["8+9"]
        == 118
    )
    with pytest.raises(InputError, match="'after' has units that those returns lack: '7C'"):
        read_elections(BEFORE, AFTER, matching=MatchingOptions(parse_table("before,after 7,7C")))
    with pytest.raises(InputError, match="joins units of different areas"):
        read_elections(
            BEFORE.assign(area=[*"NNNS"]),
            AFTER.assign(area="N"),
            matching=MatchingOptions(CROSSWALK),
        )


def test_merge_below_merges_only_parties_small_in_every_area():
    before = parse_table("area,unit,A,Local,Rising,X,Y,Others N,1,900,0,20,9,8,5 S,2,90,10,2,1,0,1")
    after = parse_table("area,unit,A,Local,Rising,X,Z N,1,860,0,60,12,10 S,2,99,1,2,1,1")
    poll = parse_table("unit,past_vote,vote 1,Y,Z")
    flows = fit_transitions(before, after, merge_below=0.03, poll=poll)
    rows, columns = (flows.total().groupby(x)["votes"].sum().round() for x in ("from", "to"))
    assert rows.to_dict() == {"A": 990, "Local": 10, "Rising": 22, "Others": 24}
    assert columns.to_dict() == {"A": 959, "Local": 1, "Rising": 62, "Others": 24}
    assert any("They had 18 votes before and 24 after" in note for note in flows.notes)


def test_electorate_change_adds_entries_exits_and_redrawn_note():
    before = parse_table("unit,electorate,A x,1000,500 y,2300,900 z,800,410")
    after = parse_table("unit,electorate,A x,1040,520 y,700,300 z,800,400")
    elections = read_elections(before, after, entries=True)
    assert (elections.before["(entries)"].sum(), elections.after["(exits)"].sum()) == (40, 1600)
    assert (elections.before["A"].sum(), elections.after["A"].sum()) == (1810, 1220)
    assert "perhaps redrawn: 'y'." in elections.notes[-1]


def test_nonvoters_are_never_negative():
    returns = read_returns(parse_table("unit,electorate,A x,1100,1380"))
    assert returns.votes.to_dict("records") == [{"A": 1380, "Nonvoter": 0}]
    assert "more votes than electors in 'x' (280 votes" in returns.notes[0]


@pytest.fixture(name="determined_flows", scope="module")
def create_determined_flows():
    """A's voters, alone in their units, go 60% to A, 20% to C and 20% abstain. B's all go to C."""
    before = parse_table("unit,electorate,A,B 1,500,500,0 2,500,500,0 3,700,0,700")
    after = parse_table("unit,electorate,A,C 1,500,300,100 2,500,300,100 3,700,0,700")
    return fit_transitions(before, after)


def test_flow_share_is_of_all_former_voters(determined_flows, capsys):
    flows = determined_flows.table().set_index(["from", "to"])
    assert flows.loc["A", "share"].round(6).to_dict() == {"A": 0.6, "C": 0.2, "Nonvoter": 0.2}
    assert flows["votes"].groupby("to").sum().round().to_dict() == {
        "A": 600,
        "C": 900,
        "Nonvoter": 200,
    }
    assert set(flows.index.unique("from")) == {"A", "B", "Nonvoter"}
    print_result(determined_flows, verbose=False)
    assert "whether or not they voted again" in capsys.readouterr().out


def test_extreme_flow_intervals_stay_within_bounds():
    rng = np.random.default_rng(0)
    a = rng.integers(50, 950, 40)
    moved = rng.binomial(a, 0.003)
    before = pd.DataFrame({"A": a, "B": 1000 - a}).rename_axis("unit")
    flows = fit_transitions(before, before.assign(A=a - moved, B=1000 - a + moved))
    cells = flows.table().merge(flows.checks()["bounds"].table.drop(columns="votes"))
    assert len(cells) == 4
    assert cells["share"].min() < 0.03 < 0.97 < cells["share"].max()
    assert (cells["share_low"] < cells["share_high"]).all()
    assert (cells["share_low"] >= cells["share_lower"] - 1e-9).all()
    assert (cells["share_high"] <= cells["share_upper"] + 1e-9).all()


def test_homogeneous_units_give_wide_reproducible_intervals():
    counts = np.random.default_rng(0).binomial(1000, 0.5, (2, 30))
    elections = [pd.DataFrame({"A": a, "B": 1000 - a}).rename_axis("unit") for a in counts]
    first, repeated, other = (fit_transitions(*elections, seed=k).table() for k in (0, 0, 1))
    width = first["share_high"] - first["share_low"]
    assert first.equals(repeated)
    assert width.min() > 0.1
    assert ((first["share"] - other["share"]).abs() < width / 10).all()


def test_poll_requires_known_labels_and_preserves_margins():
    before, after = BEFORE.rename(columns={"A": "GRN"}), BEFORE.assign(A=BEFORE["B"], B=BEFORE["A"])
    with pytest.raises(InputError, match=r"'Greens'\. Known: 'GRN', 'B'"):
        fit_transitions(before, after, poll=parse_table("unit,past_vote,vote 7,Greens,A"))
    flows = fit_transitions(before, after, poll=parse_table("unit,past_vote,vote,n 7,GRN,A,19"))
    assert flows.table().groupby("to")["votes"].sum().round().to_dict() == {"A": 133, "B": 136}
