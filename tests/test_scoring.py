import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from synthetic_results import make_flows, make_shares

import mrpei
from mrpei.cli import main
from mrpei.results.scoring import score_flows, score_shares

PARTIES = ["Red", "Blue", "Green"]


def build_cells(area, votes, **columns):
    labels = {"area": area, "from": list("AABB"), "to": list("ABAB")}
    return pd.DataFrame(labels | {"votes": votes} | columns)


def test_flow_metrics_match_a_hand_calculation():
    truth = pd.concat([build_cells("x", [600, 5, 0, 395]), build_cells("y", [50, 0, 0, 50])])
    flows = pd.concat([build_cells("x", [570, 35, 30, 365]), build_cells("y", [50, 0, 0, 50])])
    flows["votes_low"] = [550, 0, 10, 360, 50, 0, 0, 50]
    flows["votes_high"] = [605, 55, 60, 390, 50, 0, 0, 50]
    score = score_flows(flows, truth, ci_prob=0.8)
    assert score.by_area["error"].tolist() == pytest.approx([6, 0])
    assert score.overall == pytest.approx(
        {
            "areas": 2,
            "error": 3,
            "interval_score": (55 + 55 + (50 + 10 * 10) + (30 + 10 * 5)) / 10 / 2,
            "coverage": 4 / 5,
            "coverage_large_cells": 3 / 4,
            "width_large_cells": (5.5 + 3) / 4,
            "interval_score_large_cells": (5.5 + 8) / 4,
        }
    )


def test_standard_error_widens_the_interval_in_quadrature():
    flows = build_cells("x", [100.0] * 4, votes_low=70, votes_high=130)
    truth = build_cells("x", [149, 151, 51, 49], se=40 / 1.645)
    assert score_flows(flows, truth).cells["covered"].tolist() == [True, False, True, False]


def test_share_metrics_match_a_hand_calculation():
    keys = {"area": list("xxxyy"), "party": list("ABCAB")}
    truth = pd.DataFrame(keys | {"votes": [60, 38, 2, 45, 55]})
    shares = pd.DataFrame(keys | {"share": [0.5, 0.4, 0.1, 0.51, 0.49]})
    shares = shares.assign(share_low=shares["share"] - 0.07, share_high=shares["share"] + 0.07)
    assert score_shares(shares, truth).overall == pytest.approx(
        {
            "areas": 2,
            "winners_right": 1,
            "error": 6,
            "error_A": 8,
            "error_B": 4,
            "interval_score": 14 + 20 * 3 / 4,
            "coverage": 3 / 4,
            "coverage_all_parties": 3 / 5,
            "width": 14,
        }
    )


@pytest.fixture(name="flows", scope="module")
def create_flows():
    return make_flows(PARTIES, PARTIES, ["01", "NA"], sizes=np.array([[9], [3], [1]]))


@pytest.fixture(name="matrix")
def create_true_matrix(flows):
    """Return the estimated total, with 200 people in other cells."""
    matrix = flows.total().pivot(index="from", columns="to", values="votes")
    matrix.loc[["Red", "Blue"], ["Red", "Blue"]] += np.array([[-100, 100], [100, -100]])
    return matrix


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.stack().rename("votes").to_csv(),
        lambda x: x.stack().rename("votes").to_csv().replace("Red", "RED", 1) + "Total,,1\n",
        lambda x: x.assign(Remarks="checked").to_csv(),
        lambda x: x.to_csv(index_label=False).replace("Blue", ",Blue", 1),
        lambda x: x.rename(index=str.upper).to_csv(index_label="2020 \\ 2024"),
        lambda x: x.T.to_csv(),
        lambda x: x.div(x.sum(axis=1), axis=0).mul(100).to_csv(float_format="%.6f%%"),
        lambda x: (
            pd.concat([x, x.sum().to_frame("Total").T])
            .assign(Total=lambda y: y.sum(axis=1))
            .to_csv()
        ),
    ],
    ids=[
        "long",
        "typed",
        "matrix",
        "empty corner",
        "other corner",
        "by column",
        "percentages",
        "totals",
    ],
)
def test_truth_layouts_have_the_same_error(flows, matrix, write, convert):
    score = mrpei.score_result(flows, write(convert(matrix)))
    assert score.overall["error"] == pytest.approx(100 * 200 / matrix.sum(axis=None), rel=1e-4)
    assert not any(note.is_warning for note in score.notes)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda x: x.rename(index={"Green": "Greens"}), "'Greens'.*Did you mean 'Green'"),
        (lambda x: x.drop(columns="Green"), "lacks the later options 'Green'"),
        (lambda x: x.assign(area="02"), "'area' has labels that the result lacks: '02'"),
        (lambda x: x.T.rename_axis(index=None), "transposed"),
        (lambda x: x / 10, "margins differ"),
        (lambda x: x * 0, "has no votes"),
        (lambda x: x.assign(Total=1), "not the sum"),
        (lambda x: x.assign(Red=-1), "must be a count"),
        (lambda x: x.iloc[[0, 1, 2, 2]], "earlier row"),
    ],
)
def test_mismatched_truth_is_rejected(flows, matrix, convert, expected):
    with pytest.raises(mrpei.InputError, match=expected):
        mrpei.score_result(flows, convert(matrix))


def test_omitted_areas_and_rows_are_reported_and_not_scored(flows):
    truth = flows.table().query("area == '01' and `from` != 'Green'")
    score = mrpei.score_result(flows, truth[["area", "from", "to", "votes"]])
    assert [note.code for note in score.notes] == ["areas_not_scored", "rows_not_scored"]
    assert (score.overall["areas"], score.overall["error"]) == (1, pytest.approx(0))


def test_rename_merges_options_of_the_truth(flows, matrix):
    split = matrix.drop(columns="Green").assign(Eco=matrix["Green"] / 2, Sun=matrix["Green"] / 2)
    merged = mrpei.Layout(rename={"Eco": "Green", "Sun": "Green"}).of(split)
    expected = mrpei.score_result(flows, matrix).overall
    assert mrpei.score_result(flows, merged).overall == pytest.approx(expected)


def test_shares_are_scored_by_area_or_in_total():
    shares = make_shares(["x", "y"], ["Red", "Blue"])
    returns = pd.DataFrame({"area": ["x", "y"], "Red": [700, 900], "Blue": [300, 100]})
    red = shares.table().query("party == 'Red'")["share"]
    score = mrpei.score_result(shares, returns.assign(electorate=2000))
    assert score.overall["error"] == pytest.approx(100 * (red - [0.7, 0.9]).abs().mean())
    national = mrpei.score_result(shares, pd.DataFrame({"Red": [800], "Blue": [200]}))
    assert national.overall["error"] == pytest.approx(100 * abs(shares.totals()["share"][0] - 0.8))
    with pytest.raises(mrpei.InputError, match="'party' has labels that the result lacks: 'Pink'"):
        mrpei.score_result(shares, returns.assign(Pink=[7, 9]))


@pytest.mark.usefixtures("no_report")
def test_score_command_writes_each_area_and_imports_no_numba(flows, tmp_path):
    flows.save(tmp_path / "run")
    flows.table()[["area", "from", "to", "votes"]].to_csv(tmp_path / "truth.csv", index=False)
    arguments = ["score", *(str(tmp_path / x) for x in ("run", "truth.csv"))]
    arguments += ["--out", str(tmp_path / "score.csv")]
    script = "import sys, mrpei.cli as x; x.main(); print('numba' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "Score of 2 areas, with 90% intervals" in output
    assert output.endswith("False\n")
    table = pd.read_csv(tmp_path / "score.csv", dtype={"area": str}, keep_default_na=False)
    assert table["area"].tolist() == ["01", "NA", "all"]
    assert table["coverage"].tolist() == [1, 1, 1]
    assert main(arguments) == 2  # the file exists
