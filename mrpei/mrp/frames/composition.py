"""Take each area's demographic composition out of its previous result.

The previous result reflects who lives in an area, and so does the sum over the frame. To count the
composition once, the predictor is the part of the previous result that it leaves unexplained.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.data.table import Table
from mrpei.mrp.engine.fit import fit_mode
from mrpei.mrp.engine.kernel import compute_probabilities
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.design import OFF_BALLOT
from mrpei.mrp.model.priors import has_kernel_support


def add_composition[Model: ModelSpec](model: Model, frame: Table) -> Model:
    """Return `model` with the `composition` of the areas of `frame`, at the posterior mode.

    A model with `past_vote` is returned as it is, since its demographics already describe change.
    """
    predictors = model.predictors
    is_area_term = [any(map(predictors.is_area_column, x.term.columns)) for x in model.blocks]
    demographics = {x for x in predictors.columns if not predictors.is_area_column(x)}
    if (
        predictors.geography.previous is None
        or "past_vote" in demographics
        or demographics.isdisjoint(frame.rows)
        or frame.rows["area"].nunique() < 2
        or not all(map(has_kernel_support, model.priors.values()))
    ):
        return model
    predictor = fit_mode(model).build_predictor(frame)
    effects, sizes = predictor.draw_effects(0, 0), predictor.design.term_sizes
    _, *term_effects = np.split(effects, np.cumsum([0, *sizes[:-1]]))
    for values, is_dropped in zip(term_effects, is_area_term, strict=False):
        values *= not is_dropped
    offsets = term_effects[len(model.blocks)]
    offsets[:] = np.ma.masked_less(offsets, OFF_BALLOT / 2).mean(axis=0).filled(0)
    votes = compute_probabilities(predictor.design, effects) * frame.rows[["n"]].to_numpy()
    by_area = (
        pd.DataFrame(votes, columns=model.options).groupby(frame.rows["area"].to_numpy()).sum()
    )
    log_shares = by_area.div(by_area.sum(axis=1), axis=0).apply(np.log)
    return replace(model, composition=(log_shares - log_shares.mean()).fillna(0))
