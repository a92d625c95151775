"""The kind of a transition table: its inference, its pairs, its totals and its zeros."""

import re

import numpy as np
import pandas as pd
import pytest

import mrpei
from mrpei.api.transition_inputs import prepare_transitions
from mrpei.data.elections import TableKind
from mrpei.ei.pairing import find_pairs
from mrpei.io.reconcile.elections import TransitionInputs
from mrpei.io.reconcile.matching import MatchingOptions
from mrpei.report.page.flow_text import build_summary
from mrpei.report.views.flow_view import FlowView

SPLIT_TICKET, ELECTIONS = TableKind("parties", True), TableKind("parties", False)
RANKED, TWO_ROUNDS = TableKind("run-off", True), TableKind("run-off", False)
GROUPS = TableKind("groups", False)
LOYAL = [[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.05, 0.05, 0.9]]
POLARISED = [[0.8, 0.2], [0.1, 0.9], [0.5, 0.5]]
TRANSFERS = [[1, 0], [0, 1], [0.8, 0.2], [0.3, 0.7]]
EXHAUSTING = [[1, 0, 0], [0, 1, 0], [0.5, 0.2, 0.3]]


def simulate_returns(rows, columns, shares, size=600):
    """Return 30 units' counts of both sides, whose labels are separated by commas."""
    rng = np.random.default_rng(0)
    before = rng.multinomial(size, rng.dirichlet(np.full(len(shares), 2), 30))
    after = rng.multinomial(before, shares).sum(axis=1)
    return [
        pd.DataFrame(counts, columns=labels.split(",")).rename_axis("unit")
        for counts, labels in ((before, rows), (after, columns))
    ]


def prepare_data(before, after, model=mrpei.NeighbourhoodModel(), merge_below=0.0, **options):  # noqa: B008
    matching = MatchingOptions(merge_below=merge_below)
    return prepare_transitions(before, after, matching, TransitionInputs(**options), model, False)


def get_note(data, code):
    [note] = (note for note in data.notes if getattr(note, "code", "") == code)
    return note


def list_pairs(data, area="all"):
    pairs = find_pairs(data.nonempty_areas[area], data.parties)
    return set(zip(pairs["from"], pairs["to"], strict=True))


@pytest.mark.parametrize(
    ("rows", "columns", "shares", "expected"),
    [
        ("Red,Blue,Blank", "Red,Blue,Blank", LOYAL, SPLIT_TICKET),
        ("Labour,Liberal,Green", "Khan,Ng,Roy", LOYAL, SPLIT_TICKET),
        ("Aria,Bora,Cima", "Khan,Ng,Roy", LOYAL, SPLIT_TICKET),
        ("Red,Blue,Other", "Red,Blue,Other", LOYAL, ELECTIONS),
        ("Black,White,Red", "Black,White,Red", LOYAL, ELECTIONS),
        ("Khan,Ng,Roy,Sato", "Khan,Ng", TRANSFERS, RANKED),
        ("Khan,Ng,Roy", "Khan,Ng,Non-transferable", EXHAUSTING, RANKED),
        ("Khan,Ng,Roy", "Khan,Ng,Inactive ballots", EXHAUSTING, RANKED),
        ("white,black,Other", "Khan,Other", POLARISED, GROUPS),
        ("18-34,35-64,65+", "Khan,Ng", POLARISED, GROUPS),
        ("Katholisch,Evangelisch,Sonstige", "Khan,Ng", POLARISED, GROUPS),
        ("Blancs,Noirs,Autres", "Khan,Ng", POLARISED, GROUPS),
        ("SC,ST,General", "Khan,Ng", POLARISED, GROUPS),
        ("Christian Union,Workers Party,Women's List", "Khan,Ng", POLARISED, SPLIT_TICKET),
    ],
)
def test_kind_is_inferred_from_equal_totals(rows, columns, shares, expected):
    data = prepare_data(*simulate_returns(rows, columns, shares))
    assert data.kind == expected
    assert f"kind='{expected.name}'" in get_note(data, "inferred_kind")


def test_unequal_or_scaled_totals_are_different_voters():
    before, after = simulate_returns("Khan,Ng,Roy,Sato", "Khan,Ng", TRANSFERS)
    assert prepare_data(before, after + 20).kind == TWO_ROUNDS
    scaled = (before + 1).mul(after.sum(axis=1) / (before + 1).sum(axis=1), axis=0)
    assert prepare_data(scaled, after).kind == TWO_ROUNDS


def test_one_vanished_party_is_no_run_off():
    before, after = simulate_returns("Red,Blue,Green", "Red,Blue", [[1, 0], [0, 1], [0.5, 0.5]])
    assert prepare_data(before, after + 20).kind == ELECTIONS


def test_vanished_minor_parties_are_no_run_off_if_turnout_rose_by_more():
    before, after = simulate_returns("Red,Blue", "Red,Blue", [[0.9, 0.1], [0.1, 0.9]])
    assert prepare_data(before.assign(Green=9, Teal=5), after + 100).kind == ELECTIONS


def test_undecided_kind_is_an_error_only_if_the_prior_depends_on_it():
    returns = simulate_returns("Aria,Bora,Cima", "Khan,Ng", POLARISED)
    with pytest.raises(mrpei.InputError, match=r"kind='parties'.*kind='groups'"):
        prepare_data(*returns)
    assert prepare_data(*returns, model=None).kind.name == "parties"
    assert prepare_data(*returns, compare=[("Aria", "Bora")]).kind == GROUPS
    assert prepare_data(*returns, model=mrpei.NeighbourhoodModel(pairing=False)).kind == GROUPS


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kind": "runoff"}, "must be one of 'parties', 'run-off'"),
        ({"voters": "same", "model": mrpei.NeighbourhoodModel(same_voters=False)}, "contradicts"),
        ({"kind": "groups", "voters": "same"}, "no effect"),
        ({"kind": "groups", "same_party": {"A": "B"}}, "same_party has no effect"),
        ({"kind": "groups", "blocs": ["A+B"]}, "blocs has no effect"),
        ({"kind": "groups", "model": mrpei.NeighbourhoodModel(loyalty=1)}, "loyalty has no effect"),
        ({"kind": "run-off", "same_party": dict.fromkeys("ABC", "")}, "needs finalists"),
        ({"same_party": {"A": ["B", ""]}}, "one or several later labels"),
        ({"blocs": ["A+Z"]}, "neither election: 'Z'"),
        ({"blocs": ["A+B", ["B", "C"]]}, "once; got 'B'"),
        ({"blocs": ["A"]}, "at least two"),
        ({"order": "ABC"}, "must be a list"),
        ({"order": ["A", "B"], "model": None}, "no effect on the model 'paper'"),
    ],
)
def test_invalid_options_are_rejected(options, expected):
    with pytest.raises(mrpei.InputError, match=expected):
        prepare_data(*simulate_returns("A,B,C", "A,B,C", LOYAL), **options)


def test_blocs_and_order_keep_small_parties_and_plus_signs():
    before, after = simulate_returns("A,B,C", "A,B,+C", LOYAL)
    options = {"blocs": ["B++C+D"], "order": ["E", "A"], "merge_below": 0.05}
    parties = prepare_data(before.assign(D=1, E=1), after, **options).parties
    assert parties.blocs == ({"B", "+C", "D"},)
    assert parties.order == ("E", "A")


def test_groups_have_no_pairs_and_their_surplus_did_not_vote():
    before, after = simulate_returns("White,Black,Other", "Khan,Ng,Other", LOYAL)
    population = 2 * before
    population.iloc[0], population.iloc[1] = [150, 100, 50], 0
    data = prepare_data(population, after)
    assert not list_pairs(data)
    assert data.elections.counted_nonvoters == (False, True)
    old, new = (x.loc["all"].rename(int) for x in (data.elections.before, data.elections.after))
    assert new[list(after)].eq(after).all(axis=None)
    assert new["Nonvoter"].sort_index().tolist() == [0, 0, *[600] * 28]
    assert old.loc[0].to_dict() == {"White": 300, "Black": 200, "Other": 100}
    np.testing.assert_allclose(old.loc[1, list(before)], 600 * population.sum() / (28.25 * 1200))
    assert get_note(data, "scaled_groups").affected_count == 900


def test_groups_of_voters_get_no_nonvoters():
    before, after = simulate_returns("White,Black,Asian", "Khan,Ng", POLARISED)
    before.iloc[0, 0] += 1
    elections = prepare_data(before, after.assign(electorate=1000)).elections
    assert list(elections.after) == ["Khan", "Ng"]
    np.testing.assert_allclose(elections.before.sum(axis=1), 600)


def test_population_outside_the_groups_is_no_row_of_nonvoters():
    before, after = simulate_returns("White,Black,Asian", "Khan,Ng", POLARISED)
    elections = prepare_data(before.assign(electorate=700), after).elections
    assert elections.before["(no group)"].eq(100).all()
    assert elections.after["Nonvoter"].eq(100).all()


@pytest.mark.parametrize("remainder", ["Exhausted", "Unassigned"])
def test_loser_is_never_paired_from_the_votes(remainder):
    returns = simulate_returns("Khan,Ng,Roy", f"Khan,Ng,{remainder}", EXHAUSTING)
    assert ("Roy", remainder) in list_pairs(prepare_data(*returns, kind="parties"))
    assert list_pairs(prepare_data(*returns, kind="run-off")) == {("Khan", "Khan"), ("Ng", "Ng")}


def test_endorser_adds_a_pair_but_gets_no_zeros():
    returns = simulate_returns("Khan,Ng,Roy,Sato", "Khan,Ng", TRANSFERS)
    data = prepare_data(*returns, same_party={"Roy": "Khan"})
    assert list_pairs(data) == {("Khan", "Khan"), ("Ng", "Ng"), ("Roy", "Khan")}
    assert data.finalist_zeros == {"all": {("Khan", "Ng"), ("Ng", "Khan")}}


def test_each_area_has_its_own_finalists():
    north = simulate_returns("Red,Blue,Green,Teal", "Red,Blue", TRANSFERS)
    south = simulate_returns("Red,Green,Blue,Teal", "Khan,Ng", TRANSFERS)
    returns = (
        pd.concat({"N": x, "S": y}, names=["area"]) for x, y in zip(north, south, strict=True)
    )
    assert prepare_data(*returns, kind="run-off").finalist_zeros == {
        "N": {("Red", "Blue"), ("Blue", "Red")},
        "S": {("Red", "Ng"), ("Green", "Khan")},
    }


def test_finalist_who_loses_many_votes_gets_no_zeros():
    shares = [[0.5, 0.5], [0, 1], [0, 1]]
    returns = simulate_returns("Khan,Ng,Roy", "Khan,Ng", shares)
    data = prepare_data(*returns, kind="run-off", voters="same")
    assert data.finalist_zeros == {"all": {("Ng", "Khan")}}
    assert "votes of 'Khan'" in get_note(data, "finalist_losses")


def test_finalists_keep_all_but_the_votes_that_their_unit_lacks():
    before, after = simulate_returns("Khan,Ng,Roy", "Khan,Ng,Exhausted", EXHAUSTING)
    before.iloc[0], after.iloc[0] = [300, 200, 100], [297, 250, 53]
    sampling = mrpei.Sampling(chains=2, draws=50, warmup=50, max_extension=1)
    flows = mrpei.fit_transitions(before, after, sampling=sampling, jobs=1)
    cells, votes = flows.cell_draws()
    losses = cells["from"].ne(cells["to"]).to_numpy()
    for finalist, expected in (("Khan", 3), ("Ng", 0)):
        lost = votes[..., losses & cells["from"].eq(finalist).to_numpy()].sum(axis=-1)
        np.testing.assert_allclose(lost, expected, atol=1e-4)
    totals = flows.table().groupby("to")["votes"].sum()
    np.testing.assert_allclose(totals[list(after)], after.sum())
    assert not re.search(r"(Khan|Ng) →", flows.checks()["sensitivity"].verdict)
    assert (flows.settings["kind"], flows.settings["voters"]) == ("run-off", "same")


def test_paper_model_warns_that_finalists_get_no_zeros():
    returns = simulate_returns("Khan,Ng,Roy", "Khan,Ng,Exhausted", EXHAUSTING)
    assert get_note(prepare_data(*returns, model=None), "no_finalist_zeros").is_warning


def test_ranked_ballots_that_join_the_nonvoters_are_described_as_exhausted():
    before, after = simulate_returns("Khan,Ng,Roy", "Khan,Ng,Exhausted", EXHAUSTING)
    exhausted_count = after.pop("Exhausted").sum()
    returns = (x.assign(electorate=1000) for x in (before, after))
    sampling = mrpei.Sampling(chains=2, draws=50, warmup=50, max_extension=1)
    flows = mrpei.fit_transitions(
        *returns, kind="run-off", voters="same", sampling=sampling, jobs=1
    )
    text = str(build_summary(FlowView(flows, mrpei.Style())))
    assert f"{exhausted_count:,} ballots ({exhausted_count / 18_000:.0%}) were exhausted" in text
    assert "did not vote" not in text
