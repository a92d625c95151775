"""The predictors that differ by option, and whose slopes all options share.

They depend on the area and the past vote alone, so they are the last rows of the table of effects:
one for each area, and then one for each option that a past vote is paired with.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mrpei.core.arrays import Floats
from mrpei.core.errors import InputError, format_labels
from mrpei.data.geography import Geography
from mrpei.mrp.model.design import OFF_BALLOT

# Each party's addition to the slope of `previous_share`. Some parties keep their geographic pattern
# while others flatten it, and with one slope the covariates of areas would have to compensate.
PARTY_SLOPE = "previous_share_by_party"
SHARED_SLOPES = ("previous_share", PARTY_SLOPE, "did_not_stand", "loyalty")


@dataclass(frozen=True, eq=False)
class OptionTerms:
    """An `offset`, which encodes the ballot, and each slope's feature, as (rows, options)."""

    offset: Floats
    features: dict[str, Floats]

    def compute_effects(self, slopes: Mapping[str, Any]) -> Any:
        """Return these rows of the table, from `slopes` that are numbers or PyTensor variables."""
        return sum((slopes[name] * values for name, values in self.features.items()), self.offset)

    def add_loyalty(self) -> OptionTerms:
        """Add a row for the past votes that have no paired option, and one for each option."""
        loyalty = np.eye(self.offset.shape[1] + 1)[:, 1:]
        features = {name: np.vstack([x, 0 * loyalty]) for name, x in self.features.items()}
        features["loyalty"] = np.vstack([0 * self.offset, loyalty])
        return OptionTerms(np.vstack([self.offset, 0 * loyalty]), features)


def build_option_terms(
    geography: Geography,
    areas: Sequence[str],
    options: Sequence[str],
    chosen_options: Collection[str],
    share_floor: float,
    composition: pd.DataFrame | None = None,
) -> OptionTerms:
    """Return a row for each of `areas`. The other parameters are as in `ModelSpec`."""
    on_ballot = geography.get_ballot(areas, options)
    if len(empty_areas := on_ballot.index[~on_ballot.any(axis=1)]):
        raise InputError(f"No party stands in {format_labels(empty_areas)}.")
    offset = np.where(on_ballot, 0.0, OFF_BALLOT)
    previous = geography.get_previous_shares(options)
    if previous is None:
        # An option that no respondent chose has the offset of a party with no previous votes.
        is_unchosen = ~pd.Index(options).isin(chosen_options)
        return OptionTerms(offset + is_unchosen * np.log(share_floor), {})
    on_ballot = geography.get_ballot(list(previous.index), options)
    log_share, is_absent = (previous + share_floor).apply(np.log), previous.eq(0).astype(float)
    if composition is not None:
        log_share -= composition.reindex_like(log_share).fillna(0)
    features = {"previous_share": log_share}
    if len(options) > 2:
        features[PARTY_SLOPE] = log_share
    if is_absent.where(on_ballot).std().gt(0).any():
        features["did_not_stand"] = is_absent
    # Each feature is centred over the areas where the option is on the ballot. The mean log share
    # becomes an offset, so that the prior expects each option's previous result.
    means = {name: x.where(on_ballot).mean().fillna(0).to_numpy() for name, x in features.items()}
    centred = {name: x.loc[areas].to_numpy() - means[name] for name, x in features.items()}
    return OptionTerms(offset + means["previous_share"], centred)
