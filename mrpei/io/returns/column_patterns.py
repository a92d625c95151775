"""Detect the patterns in a column of numbers that a party's votes would not have."""

import numpy as np

from mrpei.data.returns_words import has_word_of, is_name_of
from mrpei.io.returns.sums import MIN_LOG_ODDS, MIN_UNIT_COUNT, Counts, Mask, compute_log_odds

_YEAR_RANGE = 1789, 2100
_MIN_STEP_SHARE = 0.75  # of a sequence's steps, the others being gaps or restarts
_MIN_CODE_RATIO = 20  # of a code to all the votes of its unit
_MAX_SURPLUS = 0.1  # of the ballots cast over the valid votes
_MAX_RELATED_COLUMNS = 200
_MIN_IRREGULAR_STEPS = 8  # distinct differences between units, which a typed example seldom has
LARGE_CODE_REASON = "is far larger than the votes, as a code is"


def describe_identifier(values: Counts, areas: np.ndarray, rest: Counts, is_named: bool) -> str:
    """Say why `values` look like an identifier, or return an empty string.

    `rest` is the sum of the other parties. Less evidence is needed if the column `is_named` as one.
    """
    is_given = ~np.isnan(values)
    # A small party's zeros may be empty, which would leave a run of ones.
    has_gaps = np.sum(~is_given & (rest > 0)) > len(values) / 4
    if not is_named and has_gaps and 2 * np.sum(values <= 2) > is_given.sum():
        return ""
    values, areas, rest = values[is_given], areas[is_given], rest[is_given]
    if not len(values) or np.mean(values > 0) < 0.9 or (values != np.rint(values)).any():
        return ""
    threshold = 1.0 if is_named else MIN_LOG_ODDS + 1
    log_odds, steps = np.log1p(values), np.diff(values)
    is_year = is_named and _YEAR_RANGE[0] <= values[0] <= _YEAR_RANGE[1]
    if not steps.any():
        return "is the same in every unit" if is_year or log_odds[1:].sum() > threshold else ""
    rows, first_rows = np.arange(len(areas)), np.full(areas.max() + 1, len(areas))
    np.minimum.at(first_rows, areas, rows)
    is_repeat = first_rows[areas] != rows
    if (values == values[first_rows[areas]]).all() and log_odds[is_repeat].sum() > threshold:
        return "is the same throughout each area"
    sequences = [steps == 1, np.diff(np.sort(values)) == 1]
    # The numbers of districts repeat, but so do the votes of a party by which a file is sorted.
    if ((steps == 0) | (steps == 1)).all() and not is_correlated(values, rest):
        sequences.append(steps >= 0)
    for is_step in sequences:
        has_steps = len(is_step) > 1 or (is_named and values[0] == 1)
        is_regular = has_steps and is_step.mean() >= _MIN_STEP_SHARE
        if is_regular and log_odds[1:][is_step].sum() > threshold:
            return "is a sequence"
    if is_named and len(values) > 2 * MIN_UNIT_COUNT and (steps >= 0).all():
        return "" if is_correlated(values, rest) else "is a sequence"
    has_one_length = len(str(int(values.min()))) == len(str(int(values.max())))
    is_large = (values > _MIN_CODE_RATIO * np.maximum(rest, _MIN_CODE_RATIO)).all()
    if has_one_length and is_large and len(values) >= MIN_UNIT_COUNT:
        return "" if is_correlated(values, rest) else LARGE_CODE_REASON
    return ""


def holds_years(label: str, values: Counts) -> bool:
    """Return whether a column is named as that of an election's year, and has only years."""
    is_outside = (values < _YEAR_RANGE[0]) | (values > _YEAR_RANGE[1])
    return is_name_of(label, "contest") and not is_outside.any()


def may_be_typed_votes(label: str, values: Counts, parties: Counts, is_leading: bool) -> bool:
    """Return whether constant or sequential `values` are plausible as the votes of a party.

    `parties` are the columns without such a pattern, all of which it precedes if it `is_leading`.
    """
    if label == "X" and is_leading and values[0] == 1:  # the row numbers that R writes
        return False
    if (values == parties.sum(axis=1)).all():  # may be the total of units of equal size
        return False
    if (len(label) == 1 and label.isalpha()) or any(
        has_word_of(label, x) for x in ("party_name", "remainder", "party")
    ):
        return True
    return (
        not is_leading and len(np.unique(np.diff(parties, axis=0), axis=0)) < _MIN_IRREGULAR_STEPS
    )


def is_correlated(values: Counts, rest: Counts) -> bool:
    """Return whether `values` clearly rise or fall with the votes of the other parties."""
    if len(values) < MIN_UNIT_COUNT or not (values.std() and rest.std()):
        return False
    correlation = np.corrcoef(np.log1p(values), np.log1p(rest))[0, 1]
    return bool(abs(correlation) > max(0.3, np.tanh(2.5 / np.sqrt(len(values) - 2))))


def is_near_sum(values: Counts, rest: Counts, is_named: bool) -> bool:
    """Return whether `values` are the sum `rest` but for typos or a few invalid ballots."""
    values, rest = values[values > 0], rest[values > 0]
    is_close = (values >= rest) & (values <= rest * (1 + _MAX_SURPLUS))
    if is_named or len(values) < MIN_UNIT_COUNT:
        return is_named and bool(2 * is_close.sum() > len(values))
    is_equal = values == rest
    if is_equal.mean() > 0.5 and compute_log_odds(np.unique(values[is_equal])) > MIN_LOG_ODDS:
        return True
    # A party has just over half of the votes in every unit only if the units hardly differ.
    return len(np.unique(values)) >= 2 * MIN_UNIT_COUNT and bool(is_close.all())


def is_winning_margin(values: Counts, parties: Counts) -> bool:
    """Return whether `values` are the lead of the first party over the second in most units."""
    if parties.shape[1] < 2:
        return False
    second, first = np.partition(parties, -2, axis=1)[:, -2:].T
    return bool(np.mean(values == first - second) > 0.9)


def find_copies(counts: Counts) -> list[list[int]]:
    """Return each group of columns whose counts are equal, if that can't be chance."""
    groups: dict[bytes, list[int]] = {}
    for index, column in enumerate(counts.T):
        groups.setdefault(column.tobytes(), []).append(index)
    return [
        group
        for group in groups.values()
        if len(group) > 1
        and len(distinct := np.unique(counts[:, group[0]])) > 1
        and compute_log_odds(distinct) / 1.5 > MIN_LOG_ODDS + np.log(counts.shape[1] / 4)
    ]


def find_equal_sums(counts: Counts) -> tuple[Mask, Mask] | None:
    """Return two sets of columns that have the same sum in every unit, as two ballots would."""
    unit_count, column_count = counts.shape
    if not MIN_UNIT_COUNT <= column_count <= min(_MAX_RELATED_COLUMNS, unit_count - 2):
        return None
    is_dense = np.count_nonzero(counts, axis=0) >= MIN_UNIT_COUNT
    if is_dense.sum() < MIN_UNIT_COUNT:
        return None
    products = (counts.T @ counts)[is_dense][:, is_dense]
    norms = np.sqrt(products.diagonal())
    eigenvalues, vectors = np.linalg.eigh(products / np.outer(norms, norms))
    if eigenvalues[1] < 1e-10:  # as in a made-up table, whose units are alike
        return None
    signs = np.zeros(column_count)
    signs[is_dense] = np.rint((weights := vectors[:, 0] / norms) / np.abs(weights).max())
    left, right = signs > 0, signs < 0
    if min(left.sum(), right.sum()) < 2 or (counts @ signs).any():
        return None
    return (left, right) if compute_log_odds(counts @ left) > 2 * MIN_LOG_ODDS else None
