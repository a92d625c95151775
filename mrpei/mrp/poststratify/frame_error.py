"""The sampling error of an extended frame, in the votes of groups.

A frame that was extended by past vote meets each area's totals, but its association of past vote
with, say, age is the survey's. An error in it cancels within each area, and not within age groups.
To first order, it is that of a linear regression with area effects on n respondents:

    slopes ~ Normal(0, (n · covariance of demographics)⁻¹ ⊗ covariance of the explained vote)

The explained vote is the part of a stratum's probabilities that is due to the added columns.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from mrpei.core.arrays import Floats, Ints
from mrpei.core.jobs import derive_seed
from mrpei.data.people import Groups
from mrpei.data.table import Table, number_groups
from mrpei.mrp.engine.fit import FittedModel
from mrpei.mrp.model.design import build_sparse_rows
from mrpei.mrp.model.deviations import encode_deviations
from mrpei.mrp.poststratify.counting import VoteCounter

_COUNT_TOLERANCE = 0.01  # of a sum of rounded counts, from a whole number
_MIN_SHARE = 1e-9


def find_added_columns(frame: Table) -> list[str]:
    """Return the columns by which a frame was split, in this run or before it was written.

    A split leaves fractions of people. They sum to whole numbers over the added columns, which are
    the last. If they don't, a `past_vote` is still an estimate, since no census has one.
    """
    rows, sizes = frame.rows, frame.rows["n"]
    columns = list(rows.columns.drop(["area", "n"]))

    def is_whole(values: pd.Series) -> bool:
        return bool((values - values.round()).abs().max() <= _COUNT_TOLERANCE)

    if is_whole(sizes) and sizes.max() > 1:
        return []
    for index in range(len(columns) - 1, 0, -1):
        sums = sizes.groupby(number_groups(rows, ["area", *columns[:index]])).sum()
        if is_whole(sums) and sums.max() > 1:  # or else they are shares
            return columns[index:]
    return [x for x in columns if x == "past_vote"]


def add_frame_error(
    group_votes: Floats,
    counter: VoteCounter,
    frame: Table,
    groups: Groups,
    vote: FittedModel,
) -> None:
    """Add the error to `group_votes` of shape (chain, draw, group, party), in place.

    Each group keeps its voters, and each area its votes, unless a group's votes are clipped at 0.
    Groups of an added column get no error.
    """
    added, predictors = find_added_columns(frame), vote.model.predictors
    if set(added).isdisjoint(predictors.columns) or groups.labels.columns.isin(added).any():
        return
    odds, voters = counter.predict_draw(0, 0)
    stratum_votes = counter.vote[1].sum_choices(odds, voters, np.arange(len(voters)), len(voters))
    census = Table(frame.name, frame.rows.drop(columns=added).assign(n=voters))
    area_index, areas = pd.factorize(frame.rows["area"], sort=True)
    deviations = encode_deviations(census, census, area_index, areas)
    cell_index = number_groups(census.rows.drop(columns="n")).to_numpy()
    explained = (
        stratum_votes - voters[:, None] * _compute_shares(stratum_votes, cell_index)[cell_index]
    )
    # As a change in log odds, so that it scales with a party's share of each area.
    explained /= (stratum_votes.sum(axis=0) / voters.sum()).clip(_MIN_SHARE)
    vote_root = _compute_root(
        (explained.T / voters.clip(_MIN_SHARE)) @ explained / voters.sum(), 0.5
    )
    information = (
        (deviations.T * voters) @ deviations * predictors.summary.respondent_count / voters.sum()
    )
    slope_root = _compute_root(information, -0.5)

    # The change in each group's votes for a unit change in each slope of each party.
    shares, party_count = _compute_shares(stratum_votes, area_index), stratum_votes.shape[1]
    jacobians = shares[:, :, None] * (np.eye(party_count) - shares[:, None]) @ vote_root
    gradient = np.array(
        [
            sparse.csr_array((x, (groups.codes, area_index))) @ jacobians.reshape(len(areas), -1)
            for x in (deviations @ slope_root).T * voters
        ]
    ).reshape(len(slope_root), -1, party_count)
    rng = np.random.default_rng(derive_seed(vote.settings["seed"], "frame error"))
    noise = rng.normal(size=(*group_votes.shape[:2], len(slope_root), party_count))
    for votes, z in zip(group_votes, noise - noise.mean(axis=(0, 1)), strict=True):
        totals = votes.sum(axis=-1, keepdims=True)
        votes += np.tensordot(z, gradient, ([1, 2], [0, 2])).reshape(votes.shape)
        votes.clip(min=0, out=votes)
        votes *= totals / votes.sum(axis=-1, keepdims=True).clip(_MIN_SHARE)


def _compute_shares(votes: Floats, group: Ints) -> Floats:
    sums = build_sparse_rows(group, None, int(group.max()) + 1).T @ votes
    return sums / sums.sum(axis=1, keepdims=True).clip(_MIN_SHARE)


def _compute_root(covariance: Floats, power: float) -> Floats:
    """Return a power of a symmetric matrix, which is 0 on its null space."""
    values, vectors = np.linalg.eigh(covariance)
    is_positive = values > 1e-10 * values.max()
    return vectors[:, is_positive] * values[is_positive] ** power @ vectors[:, is_positive].T
