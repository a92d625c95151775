"""The rows and columns between which loyalty is expected: by label, or else from the votes."""

import re
from collections.abc import Collection
from itertools import product

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError
from mrpei.core.messages import Argument, Message
from mrpei.data.elections import MIN_CORRELATION, MIN_UNITS, Elections, Margins, correlate_shares
from mrpei.data.labels import NOT_PARTIES
from mrpei.data.parties import Parties, is_party

_NUMBERED_LABEL = re.compile(r"(\D*)\d+")
_MIN_SERIES_LENGTH = 3
_MIN_FINALIST_COUNT = 2
_MIN_FINALIST_GROWTH = 0.5  # a column with less of a row's votes is not that row as a finalist
_MIN_CORRELATION_GAIN = 0.3  # of another column over the one with the row's label


def find_pairs(margins: Margins, parties: Parties, from_votes: bool = True) -> pd.DataFrame:
    """Return an area's pairs: `from`, `to`, and for those inferred from the votes, `correlation`.

    With `from_votes`, the rows and columns that `parties` does not pair are paired one to one if
    their shares correlate across the units. That identifies a party's candidate. A merger or a
    split has a row for each of its parts. In a run-off, a loser is never paired from the votes.
    """
    links = parties.links
    stated = [cell for cell in product(margins.before, margins.after) if cell in links]
    pairs = [(old, new, np.nan) for old, new in stated]
    stated_rows, stated_columns = ({cell[axis] for cell in stated} for axis in (0, 1))
    rows = [x for x in margins.before if x not in {*NOT_PARTIES, *parties.unpaired, *stated_rows}]
    columns = [x for x in margins.after if x not in {*NOT_PARTIES, *stated_columns}]
    if parties.is_run_off:
        # Beside two finalists, a further column is a remainder under a name that is not known.
        is_complete = sum(map(is_party, stated_columns)) >= _MIN_FINALIST_COUNT
        rows, columns = ([] if is_complete else list(filter(is_party, x)) for x in (rows, columns))
    if from_votes and rows and columns and len(margins.before) >= MIN_UNITS:
        correlation = correlate_shares(margins.before, margins.after).loc[rows, columns]
        if parties.is_run_off:
            growth = np.outer(1 / margins.before[rows].sum(), margins.after[columns].sum())
            correlation *= growth >= _MIN_FINALIST_GROWTH
        pairs += _assign_columns(correlation)
    return pd.DataFrame(pairs, columns=["from", "to", "correlation"])


def require_stable_numbering(elections: Elections, stated_labels: Collection[str]) -> None:
    """Reject ballot positions such as D1, D2, D3 if the votes show that their order changed.

    Equal labels are paired, which would then be wrong. A series with any label in
    `stated_labels` is not checked.
    """
    if len(elections.before) < MIN_UNITS:
        return
    series: dict[str, list[str]] = {}
    for label in elections.before.columns.intersection(elections.after.columns):
        if match := _NUMBERED_LABEL.fullmatch(label):
            series.setdefault(match[1], []).append(label)
    for labels in series.values():
        if len(labels) < _MIN_SERIES_LENGTH or not set(labels).isdisjoint(stated_labels):
            continue
        is_nonempty = elections.before.any(axis=1)
        counts = (votes[is_nonempty].fillna(0) for votes in (elections.before, elections.after))
        correlation = correlate_shares(*counts).loc[labels, labels]
        pairs = _assign_columns(correlation)
        suggestion = dict.fromkeys(labels, "") | {old: new for old, new, _ in pairs}
        for old, new, value in pairs:
            by_label = max(correlation.loc[old, old], correlation.loc[new, new])
            if value > by_label + _MIN_CORRELATION_GAIN:
                text = (
                    f"{old!r} may be a ballot position that means another party in each election: "
                    f"its shares correlate at {value:.2f} with the later {new!r}, and at "
                    f"{correlation.loc[old, old]:.2f} with the later {old!r}."
                )
                remedy = (
                    t"Give the parties their names, or pair them as the votes suggest: "
                    t"{Argument('same_party', suggestion)}. If equal labels are the same party, "
                    t"give {Argument('same_party', {old: old})}."
                )
                raise InputError(Message(text, "reordered_ballot", subject=old, remedy=remedy))


def _assign_columns(correlation: pd.DataFrame) -> list[tuple[str, str, float]]:
    """Return the optimal one-to-one pairs whose correlation is above `MIN_CORRELATION`."""
    from scipy.optimize import linear_sum_assignment

    assignment = linear_sum_assignment(correlation.clip(lower=0) ** 2, maximize=True)
    return [
        (correlation.index[row], correlation.columns[column], correlation.iloc[row, column])
        for row, column in zip(*assignment, strict=True)
        if correlation.iloc[row, column] > MIN_CORRELATION
    ]
