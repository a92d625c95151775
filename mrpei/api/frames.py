"""The public functions that extend a frame."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError
from mrpei.data.people import Survey
from mrpei.data.table import Table, normalize_name, normalize_names, to_text
from mrpei.io.files.cells import Source
from mrpei.io.files.option_usage import track_options
from mrpei.io.people import read_frame, read_survey
from mrpei.io.recoding import read_answers, record_answers
from mrpei.io.returns.reader import read_returns
from mrpei.mrp.frames.extension import split_frame


@track_options()
def extend_frame(
    frame: Source,
    survey: Source,
    add: Mapping[str, Source],
    *,
    answers: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Split each stratum of a frame by further variables, so that every area has their totals.

    A multinomial logit of the survey estimates each variable's association with the frame's
    columns, and with the variables added before it. Its log odds are then shifted in each area to
    meet the totals. The size of every stratum is preserved.

    Parameters
    ----------
    frame, survey
        Paths or DataFrames.
    add
        For each column of the survey to add, its totals by area, in the layout of returns.
    answers
        As in `vote_model`.

    Returns
    -------
    pandas.DataFrame
        The frame with the new columns. ``attrs["notes"]`` lists the assumptions.

    Examples
    --------
    >>> import mrpei
    >>> country = mrpei.simulate(mrpei.CountrySettings(areas=5))
    >>> census = country.frame.groupby(["area", "age"], as_index=False)["n"].sum()
    >>> frame = mrpei.extend_frame(census, country.survey, {"past_vote": country.before})
    >>> red = frame.query("past_vote == 'Red'")["n"].sum()
    >>> round(red) == country.before.query("party == 'Red'")["votes"].sum().item()
    True
    """
    strata = read_frame(frame, answers)
    respondents = read_survey(survey, answers, columns=[*strata.rows, *normalize_names([*add])])
    if not add:
        raise InputError("Name at least one column to add, with its totals.")
    for name, source in add.items():
        column = normalize_name(name.strip())
        returns = read_returns(source, column, shares=True, aliases={column: "party", "n": "votes"})
        respondents.require_columns([column], "extending the frame")
        if column != "past_vote":
            respondents = _recode_as_vote(respondents, column, answers or {})
        strata = replace(strata, notes=strata.notes + returns.notes)
        totals = returns.sum_by_area().fillna(0)
        strata = split_frame(strata, respondents, column, totals, returns.name)
    rows = strata.rows if strata.has_areas else strata.rows.drop(columns="area")
    rows.attrs["notes"] = (*respondents.notes, *strata.notes)
    return rows


def add_past_vote(
    frame: Source, survey: Source, previous: Source, *, answers: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Extend a frame by `past_vote`, as `extend_frame` does, to meet the `previous` result."""
    return extend_frame(frame, survey, {"past_vote": previous}, answers=answers)


def _recode_as_vote(survey: Survey, column: str, answers: Mapping[str, str]) -> Survey:
    """Apply to `column` the standard answers, and the keys of `answers` that name no column."""
    values = to_text(survey.rows[column]).replace("", np.nan).rename(column)
    unqualified = {old: new for old, new in answers.items() if ":" not in old}
    record_answers(Table(survey.name, values.to_frame("vote")), unqualified)
    values, notes = read_answers(values, survey.name, unqualified)
    return replace(survey, rows=survey.rows.assign(**{column: values}), notes=survey.notes + notes)
