"""Extend a census frame by a variable of which only area totals are known, such as a past vote."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.arrays import Floats, Ints
from mrpei.core.errors import InputError, format_count, format_labels
from mrpei.core.messages import Message
from mrpei.data.formula.terms import quote_column
from mrpei.data.geography import (
    CalibrationTargets,
    Geography,
    is_turnout_plausible,
    require_areas_in,
)
from mrpei.data.labels import NEW_ELECTOR, NONVOTER, require_answers
from mrpei.data.parties import Parties
from mrpei.data.people import NOT_DEMOGRAPHICS, Frame, Survey
from mrpei.data.table import ALL
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.default_formula import classify_demographics
from mrpei.mrp.model.respondents import describe_vote

MAX_FRAME_CELLS = 20_000_000


def split_frame(
    frame: Frame,
    survey: Survey,
    column: str,
    totals: pd.DataFrame,
    source: str,
    nonvoters: bool = True,
    dry_run: bool = False,
) -> Frame:
    """Add `column` to a frame. `totals` has a row for each area and a column for each value.

    With `nonvoters`, a past vote includes non-voters even if the survey has none. A `dry_run`
    validates the same inputs and returns the same strata, but fits nothing: each stratum is split
    by its area's shares.
    """
    if column in frame.rows:
        raise InputError(f"{frame.name} has a column {column!r} already.")
    if column in NOT_DEMOGRAPHICS:
        raise InputError(f"A frame can't be extended by {column!r}. Give the column another name.")
    survey.require_columns([column], "extending the frame")
    require_areas_in(frame.rows["area"].unique(), frame.name, totals.index, source)
    # Most totals don't distinguish new electors from non-voters.
    answers = survey.rows[column].replace({} if NEW_ELECTOR in totals else {NEW_ELECTOR: NONVOTER})
    if answers.isna().all():
        raise InputError(f"{survey.name} has no respondent with a {column!r}.")
    require_answers(answers, list(dict.fromkeys([*totals, NONVOTER])), survey.name, source)

    area_index, areas = pd.factorize(frame.rows["area"], sort=True)
    sizes = np.array(frame.rows["n"], float)
    totals = totals.loc[areas]
    totals = totals.loc[:, totals.any()]
    if len(empty := areas[~totals.any(axis=1)]):
        raise InputError(f"{source} has no votes in {format_labels(empty)}.")
    has_nonvoters = (nonvoters and column == "past_vote") or answers.eq(NONVOTER).any()
    population = np.bincount(area_index, sizes)
    totals, assumption = _impute_nonvoters(totals, population, has_nonvoters, answers)
    if (row_count := len(frame.rows) * totals.shape[1]) > MAX_FRAME_CELLS:
        raise InputError(
            f"A frame may have at most {MAX_FRAME_CELLS:,} cells; {column!r} would make "
            f"{row_count:,}."
        )

    model, model_frame = _describe_associations(frame, survey, answers, totals)
    options = list(model.options)
    shares = totals[options].div(totals.sum(axis=1), axis=0).to_numpy(float)
    if dry_run:
        counts = sizes[:, None] * shares[area_index]
    else:
        targets = CalibrationTargets(source, np.arange(len(areas)), shares)
        counts = _fit_counts(model, model_frame, area_index, targets)
    rows = frame.rows.drop(columns="n").merge(pd.Series(options, name=column), how="cross")
    rows = rows.assign(n=np.where(shares[area_index] != 0, counts, 0).ravel())
    text = (
        f"{frame.name} was split by {column!r} to meet {source}, with the associations among the "
        f"{format_count(answers.count(), 'respondent')} who gave one. {assumption}"
    )
    note = Message(text.strip(), "split_frame", subject=column, is_warning=assumption.is_warning)
    return Frame(frame.name, rows[rows["n"].gt(0)].reset_index(drop=True), (*frame.notes, note))


def _impute_nonvoters(
    totals: pd.DataFrame, population: Floats, has_nonvoters: bool, answers: pd.Series
) -> tuple[pd.DataFrame, Message]:
    """Return `totals` with the non-voters that they omit, and the assumption made."""
    sums = totals.sum(axis=1)
    if NONVOTER in totals or not has_nonvoters:
        text = "The totals are scaled to the frame's people in each area."
        return totals, Message("" if np.allclose(sums, population, atol=0.5) else text)
    if is_turnout_plausible(sums.to_numpy(), population):
        text = "The frame's people beyond the votes are the non-voters."
        if excess := list(sums.index[sums > population + 0.5]):
            text += (
                f" There are more votes than people in {format_labels(excess)}, so shares are met."
            )
        totals = totals.assign(**{NONVOTER: (population - sums).clip(lower=0)})
        return totals, Message(text, is_warning=bool(excess))
    rate = (answers.eq(NONVOTER).sum() + 0.5) / (answers.count() + 1)
    text = (
        f"The totals are taken as shares of voters, and the survey's {rate:.0%} as not voting. "
        "Give an electorate to set that."
    )
    return totals.assign(**{NONVOTER: sums * rate / (1 - rate)}), Message(text, is_warning=True)


def _describe_associations(
    frame: Frame, survey: Survey, answers: pd.Series, totals: pd.DataFrame
) -> tuple[ModelSpec, Frame]:
    """Return a multinomial logit of `answers`, and the frame with that model's areas."""
    terms = [
        quote_column(name) if kind == "number" else f"C({quote_column(name)})"
        for name, kind in classify_demographics(survey, frame).items()
    ]
    rows = survey.rows.assign(vote=answers.where(answers.isin(totals.columns)), voted=1.0)
    # With each area's shares as a predictor, the associations are those within areas.
    if not (survey.has_areas and rows["area"].dropna().isin(totals.index).all()):
        totals, rows = totals.sum().to_frame(ALL).T, rows.assign(area=ALL)
        frame = replace(frame, rows=frame.rows.assign(area=ALL))
    ballot = pd.DataFrame(True, totals.index, totals.columns)
    geography = Geography(None, totals, ballot, {"previous": "totals", "ballot": "totals"})
    formula = f"vote ~ {' + '.join(terms) or 1}"
    model = describe_vote(formula, replace(survey, rows=rows), geography, parties=Parties())
    model.check_frame(frame)
    return model, frame


def _fit_counts(
    model: ModelSpec, frame: Frame, area_index: Ints, targets: CalibrationTargets
) -> Floats:
    """Fit `model`, and return each stratum's people by option, calibrated to `targets`."""
    # These import numba, which a dry run must not load.
    from mrpei.mrp.engine.fit import fit_mode
    from mrpei.mrp.poststratify.calibration import LogitShift

    predictor, sizes = fit_mode(model).build_predictor(frame), np.array(frame.rows["n"], float)
    strata = LogitShift(predictor.design.pattern_indices, area_index, len(model.options))
    odds = strata.append_shifts(predictor.compute_odds(0, 0))
    strata.calibrate_odds(odds, sizes, targets)
    return strata.sum_choices(odds, sizes, np.arange(len(sizes)), len(sizes))
