"""Direct estimates of area shares, which rest on each area's own respondents and on no prior.

This is the survey regression estimator (Rao and Molina, 2015, section 2.5):

    share[area] = respondents' mean + slopes · (frame's mean − respondents' mean of demographics)

The slopes are estimated within areas. The second term removes the sample's composition, which would
otherwise count as a model's error.
"""

import numpy as np
import pandas as pd
import xarray as xr

from mrpei.core.arrays import Floats
from mrpei.data.geography import CalibrationTargets
from mrpei.data.table import Table
from mrpei.mrp.engine.fit import FittedModel
from mrpei.mrp.engine.kernel import count_first_option
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.design import build_sparse_rows
from mrpei.mrp.model.deviations import encode_deviations
from mrpei.mrp.poststratify.calibration import LogitShift

_MIN_RESPONDENTS_PER_SLOPE = 5  # with fewer, the slopes would add more noise than they remove
_TURNOUT_DRAWS = 50


def count_stratum_voters(turnout: FittedModel | None, frame: Table, area_voters: Floats) -> Table:
    """Return the frame with its expected voters as `n`, which sum to `area_voters`."""
    if turnout is None:
        return frame
    predictor, sizes = turnout.build_predictor(frame), np.array(frame.rows["n"], float)
    area_index, draw_count = pd.factorize(frame.rows["area"], sort=True)[0], turnout.run.shape[1]
    draws = range(0, draw_count, max(1, draw_count // _TURNOUT_DRAWS))
    strata = LogitShift(predictor.design.pattern_indices, area_index, 2)
    odds = strata.append_shifts(np.mean([predictor.compute_odds(0, x) for x in draws], axis=0))
    rates = area_voters / np.bincount(area_index, sizes)
    shares = np.column_stack([rates, 1 - rates])
    strata.calibrate_odds(odds, sizes, CalibrationTargets("turnout", np.arange(len(rates)), shares))
    voters = count_first_option(odds, strata.pattern_indices, sizes)
    return Table(frame.name, frame.rows.assign(n=voters))


def estimate_targets(
    vote: ModelSpec, voters: Table, change: pd.DataFrame | None, min_share: float
) -> xr.Dataset:
    """Return the direct estimates from a model's respondents, and whether each cell `is_scored`.

    `change` has each party's national change from each date to the last, which is added to the
    choices of that date. A party is scored where it stands, if it has `min_share` of all choices.
    """
    respondents, choices = vote.predictors.respondents, vote.outcomes.toarray()
    turnout, rows = choices.sum(axis=1), respondents.rows
    choices = choices / turnout[:, None]
    if change is not None:
        dates = respondents.parse_columns(["date"]).rows["date"]
        dates = dates.fillna(dates.median())
        choices += np.column_stack([np.interp(dates, change.index, change[x]) for x in change])
    weights = rows.get("weight", pd.Series(1.0, rows.index))
    weights = weights.fillna(weights.mean()).fillna(1).to_numpy() * turnout
    ballot = vote.predictors.geography.get_ballot(sorted(rows["area"].unique()), vote.options)
    direct = estimate_directly(respondents, choices, weights, voters, ballot)
    national = np.average(choices, axis=0, weights=weights)
    is_large = national >= min(min_share, national.max())
    is_scored = ballot.loc[direct.indexes["area"]].to_numpy(bool) & is_large
    return direct.assign(is_scored=(("area", "party"), is_scored))


def estimate_directly(
    survey: Table, choices: Floats, weights: Floats, frame: Table, ballot: pd.DataFrame
) -> xr.Dataset:
    """Return each sampled area's `share`, its sampling `variance` and its `effective_size`.

    `choices` has a row for each respondent, and a column for each party of the mask `ballot`. The
    frame's `n` counts voters. An area with one respondent has no variance, and is omitted.
    """
    is_used = survey.rows["area"].duplicated(keep=False).to_numpy()
    survey, choices = Table(survey.name, survey.rows[is_used]), choices[is_used]
    area_index, areas = pd.factorize(survey.rows["area"], sort=True)
    weights = weights[is_used] / np.bincount(area_index, weights[is_used])[area_index]
    averaging = build_sparse_rows(area_index[:, None], weights, len(areas)).T
    deviations = encode_deviations(survey, frame, area_index, areas)
    centred = deviations - (averaging @ deviations)[area_index]

    concentration, sizes = averaging @ weights, np.bincount(area_index)
    # The variance of a residual about its weighted mean, as a fraction of its own.
    retained_variance = (1 - 2 * weights + concentration[area_index]).clip(1e-12)
    shares, variances = np.empty((2, len(areas), choices.shape[1]))
    for party, on_ballot in enumerate(ballot.loc[areas].to_numpy(bool).T):
        weighted = centred.T * (weights * (sizes * on_ballot)[area_index])
        slopes, _, rank, _ = np.linalg.lstsq(
            weighted @ centred, weighted @ choices[:, party], 1e-10
        )
        slope_ratio = rank / max((sizes - 1) @ on_ballot, 1)
        if slope_ratio * _MIN_RESPONDENTS_PER_SLOPE > 1:
            slopes, slope_ratio = 0 * slopes, 0
        adjusted = choices[:, party] - deviations @ slopes
        shares[:, party] = averaging @ adjusted
        squares = (adjusted - shares[area_index, party]) ** 2 / retained_variance
        # Estimated slopes shrink the residuals, and add their own error to the share.
        variances[:, party] = (
            averaging @ (weights * squares) * (1 + slope_ratio) / (1 - slope_ratio)
        )
    variables = {"share": (("area", "party"), shares), "variance": (("area", "party"), variances)}
    coords = {"area": list(areas), "party": list(ballot)}
    return xr.Dataset(variables, coords).assign(effective_size=("area", 1 / concentration))
