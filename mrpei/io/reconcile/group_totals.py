"""Give demographic groups and their votes the same total in each unit. No vote changes."""

import pandas as pd

from mrpei.core.errors import format_count
from mrpei.core.messages import Message
from mrpei.data.labels import NONVOTER
from mrpei.data.units import format_unit_keys

UNGROUPED = "(no group)"  # the part of a stated population that no group counts
MIN_DIFFERENCE = 1e-6  # of two totals; less is the rounding error of a sum of prorated counts
_MAX_ROUNDING_SHARE = 0.01  # of all people


def balance_groups(
    groups: pd.DataFrame, votes: pd.DataFrame, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Count a unit's people above its votes as non-voters, and scale up groups that are too few."""
    population, voters = groups.sum(axis=1), votes.drop(columns=NONVOTER, errors="ignore")
    if _is_rounding_error(population - voters.sum(axis=1), groups, voters):
        if NONVOTER in votes and votes[NONVOTER].any():
            text = "The groups add up to the votes, so they count voters, and not the electorate."
            count = votes[NONVOTER].sum()
            notes.append(Message(text, "groups_of_voters", affected_count=count, is_warning=True))
        votes = voters
    surplus = population - votes.sum(axis=1)
    surplus = surplus.mask(surplus.abs() < MIN_DIFFERENCE, 0)
    if surplus.any() and _is_rounding_error(surplus, groups, votes):
        text = "The groups miss their units' totals by rounding alone, and were scaled to them."
        notes.append(Message(text, "scaled_groups", affected_count=surplus.abs().sum()))
        return _scale_groups(groups, votes.sum(axis=1)), votes

    if (nonvoters := surplus.clip(lower=0)).any():
        text = f"The groups count {nonvoters.sum():,.0f} more people, who were added to {NONVOTER}."
        notes.append(Message(text, "balanced_totals", affected_count=nonvoters.sum()))
        votes = add_residual(votes, nonvoters, NONVOTER)
    if len(deficits := -surplus[surplus < 0]):
        text = (
            f"The groups count {deficits.sum():,.0f} people too few for the returns of "
            f"{format_count(len(deficits), 'unit')}: {format_unit_keys(deficits.index)}. They were "
            "scaled up in proportion there, by the area's shares where a unit has nobody."
        )
        notes.append(Message(text, "scaled_groups", affected_count=deficits.sum(), is_warning=True))
        groups = _scale_groups(groups, population - surplus.clip(upper=0))
    return groups, votes


def add_residual(votes: pd.DataFrame, residual: pd.Series, option: str) -> pd.DataFrame:
    """Add `residual` to the column `option`, which an area without any does not get."""
    residual = residual.where(residual.groupby("area").transform("any"))
    counts = votes[option].add(residual, fill_value=0) if option in votes else residual
    return votes.assign(**{option: counts}).dropna(axis=1, how="all")


def _is_rounding_error(difference: pd.Series, groups: pd.DataFrame, votes: pd.DataFrame) -> bool:
    """Return whether rounding each count explains `difference`, in every unit."""
    sizes, limit = difference.abs(), (groups.shape[1] + votes.shape[1]) / 2
    return bool(sizes.max() <= limit and sizes.sum() <= _MAX_ROUNDING_SHARE * groups.sum().sum())


def _scale_groups(groups: pd.DataFrame, totals: pd.Series) -> pd.DataFrame:
    """Scale each unit to its total. An empty unit has its area's shares, or else everybody's."""
    weights = groups.copy()
    by_area = groups.groupby("area").transform("sum").where(groups.notna())
    for fallback in (by_area, pd.DataFrame(groups.sum().to_dict(), groups.index)):
        is_empty = ~weights.any(axis=1) & totals.gt(0)
        weights.loc[is_empty] = fallback.loc[is_empty]
    return weights.mul((totals / weights.sum(axis=1)).fillna(0), axis=0)
