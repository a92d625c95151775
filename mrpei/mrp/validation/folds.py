"""Divide a survey's areas into folds, and describe a model without one of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, require_integer
from mrpei.core.jobs import derive_seed
from mrpei.core.messages import Argument
from mrpei.data.table import Table
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.respondents import describe_vote
from mrpei.mrp.poststratify.spec import PoststratificationSpec

_MIN_AREAS = 5


def assign_folds(respondents: Table, fold_count: int, seed: int) -> pd.Series:
    """Divide the sampled areas at random into folds, numbered from 1, of similar sample sizes."""
    require_integer(2, folds=fold_count)
    sizes = respondents.rows["area"].value_counts().sort_index()
    if (area_count := sizes.gt(1).sum()) < _MIN_AREAS:
        raise InputError(
            f"Cross-validation leaves out whole areas, and needs at least {_MIN_AREAS} with two or "
            f"more respondents; {respondents.name} has {area_count}."
        )
    if fold_count > len(sizes):
        raise InputError(
            t"{Argument('folds')} must be at most the {len(sizes)} sampled areas; got {fold_count}."
        )
    rng = np.random.default_rng(derive_seed(seed, "folds"))
    blocks = np.tile(np.arange(1, fold_count + 1), (len(sizes) // fold_count + 1, 1))
    folds = rng.permuted(blocks, axis=1).ravel()[: len(sizes)]
    return pd.Series(folds, sizes.sort_values(ascending=False, kind="stable").index)


def exclude_areas(vote: ModelSpec, areas: pd.Index, priors: Mapping[str, Any] | None) -> ModelSpec:
    """Describe the vote model again, without the respondents of `areas`."""
    survey = vote.predictors.full_survey
    training = replace(survey, rows=survey.rows[~survey.rows["area"].isin(areas)])
    return describe_vote(vote.formula, training, vote.predictors.geography, priors)


def get_known_groups(spec: PoststratificationSpec, areas: pd.Index) -> pd.Series | None:
    """Return the group of each of `areas` whose result is known, or -1, if any is known."""
    if (known := spec.known_results.votes) is None:
        return None
    groups = pd.Series(np.where(known.has_result, known.group, -1), spec.seats.by_area.index)
    groups = groups[areas]
    if (groups.duplicated(keep=False) | groups.lt(0)).sum() < _MIN_AREAS:
        raise InputError(
            t"{known.source} has the result of nearly every sampled area, which leaves nothing to "
            t"validate. Leave out {Argument('known')}, or give it for groups of areas."
        )
    return groups
