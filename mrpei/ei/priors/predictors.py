"""Predictors of a table's log odds, from its counts and from which options are one party.

Rows and columns have free effects, so only a predictor's interaction between the two matters.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from mrpei.core.arrays import Floats
from mrpei.data.labels import NOT_PARTIES
from mrpei.data.parties import is_party

# Sizes are shares of the voters, and are centred on a typical party in a typical party system.
_TYPICAL_SHARE, _LARGE_SHARE, _TYPICAL_PARTY_COUNT = 0.2, 0.15, 4
_SHARE_OFFSET = 0.002  # keeps the logarithm of a tiny party's share in the fitted range
_MAX_LOG_CHANGE = 1.0  # also that of a party that is new or gone
_MAX_RELATIVE_UNIT_WEIGHT, _CORRELATION_PSEUDOCOUNT = 2, 10  # of the median unit's size; units


def build_size_predictors(
    before: pd.Series, after: pd.Series, pair_mask: Floats
) -> dict[str, Floats]:
    """Return arrays of shape (R, C), given each election's totals and 1 for each pair.

    Examples
    --------
    >>> totals = pd.Series({"Red": 20, "Blue": 80, "Nonvoter": 50})
    >>> build_size_predictors(totals, totals, np.eye(3))["pair_size"].diagonal().round(1)
    array([0. , 1.4, 0. ])
    """
    old, old_party, old_nonvoter = (x[:, None] for x in _describe_options(before))
    new, new_party, new_nonvoter = (x[None] for x in _describe_options(after))
    old_change, new_change = _compute_log_changes(old, new, pair_mask)
    nonvoter_pair = pair_mask * old_nonvoter * new_nonvoter
    party_pair = pair_mask * np.maximum(old_party, new_party)
    remainder_pair = pair_mask - nonvoter_pair - party_pair
    between = (1 - pair_mask) * old_party * new_party
    old_excess, new_excess = (np.log(x / _LARGE_SHARE).clip(0) for x in (old, new))
    party_count = 1 / max((new**2 * (1 - new_nonvoter)).sum(), _SHARE_OFFSET)
    return {
        "pair": pair_mask,
        "pair_size": party_pair * np.log(np.sqrt(old * new) / _TYPICAL_SHARE),
        "pair_change": party_pair * abs(old_change),
        "pair_party_count": party_pair * np.log(party_count / _TYPICAL_PARTY_COUNT),
        "nonvoter_pair": nonvoter_pair,
        "remainder_pair": remainder_pair,
        "remainder_change": remainder_pair * abs(old_change),
        "between_parties": between,
        "between_large_parties": between * old_excess * new_excess,
        "loser_to_gainer": between * (-old_change).clip(0) * new_change.clip(0),
        "nonvoter_to_gainer": old_nonvoter * new_party * new_change,
        "gainer_to_nonvoter": old_party * new_nonvoter * old_change,
    }


def _describe_options(totals: pd.Series) -> tuple[Floats, Floats, Floats]:
    """Return each option's share of the voters, 1 for each party, and 1 for those who abstain."""
    is_nonvoter, counts = totals.index.isin(NOT_PARTIES), totals.to_numpy(float)
    shares = counts / (counts[~is_nonvoter].sum() or counts.sum()) + _SHARE_OFFSET
    return shares, np.array(list(map(is_party, totals.index)), float), is_nonvoter.astype(float)


def _compute_log_changes(old: Floats, new: Floats, pair_mask: Floats) -> tuple[Floats, Floats]:
    """Return the log change in each row's party and each column's. Merged parties are summed."""
    fractions = pair_mask * new / (pair_mask * new).sum(axis=1, keepdims=True).clip(1e-9)
    new_ratios = new / (old * fractions).sum(axis=0).clip(1e-9)
    old_ratios = (fractions * new_ratios).sum(axis=1, keepdims=True).clip(1e-9)
    old_change, new_change = (
        np.log(x).clip(-_MAX_LOG_CHANGE, _MAX_LOG_CHANGE) for x in (old_ratios, new_ratios)
    )
    return old_change, new_change


def correlate_options(before: pd.DataFrame, after: pd.DataFrame, pair_mask: Floats) -> Floats:
    """Return, for each move between two options of voters, their correlation across units.

    Parties that are strong in the same units exchange more voters. The square root keeps a few
    strongholds from dominating, and among few units the result shrinks to 0.
    """
    sizes = before.sum(axis=1).to_numpy()
    weights = np.minimum(sizes, _MAX_RELATIVE_UNIT_WEIGHT * np.median(sizes))

    def standardize_shares(counts: pd.DataFrame) -> Floats:
        roots = np.sqrt(counts.to_numpy() / sizes[:, None])
        roots = (roots - np.average(roots, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
        is_vote = ~counts.columns.isin(NOT_PARTIES)
        return is_vote * roots / (np.linalg.norm(roots, axis=0) + 1e-6)

    shrinkage = len(sizes) / (len(sizes) + _CORRELATION_PSEUDOCOUNT)
    return shrinkage * (1 - pair_mask) * (standardize_shares(before).T @ standardize_shares(after))


def build_proximity_predictors(
    before: pd.Series,
    after: pd.Series,
    pair_mask: Floats,
    blocs: Sequence[Collection[str]],
    order: Sequence[str],
) -> dict[str, Floats]:
    """Return what stated blocs and an order say of each move between two different parties.

    A party's position is the share of voters on its left, so small parties widen no distance. Each
    predictor is centred, so that it leaves loyalty alone, and is 0 for a party that is not listed.
    """
    predictors = {}
    if blocs:
        bloc_indices = {label: index for index, bloc in enumerate(blocs) for label in bloc}
        old, new = _look_up_options(pd.Series(bloc_indices), before, after, pair_mask)
        # A party in no bloc is a bloc of its own.
        is_party_move = np.outer(*(_describe_options(x)[1] for x in (before, after)))
        predictors["same_bloc"] = np.where(is_party_move, old[:, None] == new, np.nan)
    if order:
        shares = pd.concat([x / x.sum() for x in (before, after)]).groupby(level=0).mean()
        shares = shares.reindex(order, fill_value=0)
        positions = (shares.cumsum() - shares / 2) / shares.sum()
        old, new = _look_up_options(positions, before, after, pair_mask)
        predictors["order_distance"] = abs(old[:, None] - new)
    weights = np.outer(before, after) * (1 - pair_mask)
    return {name: _center_cells(x, weights) / len(predictors) for name, x in predictors.items()}


def _look_up_options(
    values: pd.Series, before: pd.Series, after: pd.Series, pair_mask: Floats
) -> tuple[Floats, Floats]:
    """Return the value of each row and each column: its own, or else a partner's, or else NaN."""
    old, new = (values.reindex(x.index).to_numpy(float) for x in (before, after))
    from_new = np.fmax.reduce(np.where(pair_mask, new, np.nan), axis=1)
    from_old = np.fmax.reduce(np.where(pair_mask, old[:, None], np.nan), axis=0)
    return np.where(np.isnan(old), from_new, old), np.where(np.isnan(new), from_old, new)


def _center_cells(values: Floats, weights: Floats) -> Floats:
    """Subtract the weighted mean, and return 0 where the value is NaN or the weight is 0."""
    is_used = ~np.isnan(values) & (weights > 0)
    mean = np.average(values[is_used], weights=weights[is_used]) if is_used.any() else 0
    return np.where(is_used, values - mean, 0)
