"""Reconcile a frame that repeats its strata by date with a model that predicts any date."""

from dataclasses import replace

import numpy as np

from mrpei.core.arrays import Floats
from mrpei.core.messages import Message
from mrpei.data.people import Frame
from mrpei.data.table import to_text
from mrpei.io.files.numbers import parse_dates


def collapse_frame_dates(frame: Frame) -> tuple[Frame, Floats]:
    """Return the frame with each stratum once, at its latest date, and its distinct dates."""
    if "date" not in frame.rows:
        return frame, np.empty(0)
    text = to_text(frame.rows["date"])
    dates = parse_dates(text, frame.name)
    if len(invalid_rows := dates.index[dates.isna() & (text.nunique() > 1)]):
        problem = f"'date' must be a date, such as 2024-06-30; got {text[invalid_rows[0]]!r}."
        raise frame.build_error(invalid_rows[0], problem)
    rows = frame.rows.drop(columns="date")
    is_earlier = rows.loc[dates.sort_values().index].duplicated(rows.columns.drop("n"), keep="last")
    notes = frame.notes
    if is_earlier.any():
        note = f"{frame.name} repeats its cells by 'date'. Each counts once, with its latest 'n'."
        notes += (Message(note, "repeated_strata", subject=frame.name),)
    collapsed = replace(frame, rows=rows[~is_earlier[rows.index]], notes=notes)
    return collapsed, np.unique(dates.dropna())
