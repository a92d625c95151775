"""Sum a party's votes over its candidates and modes of voting, without any totals among them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import format_count, format_labels, report_error
from mrpei.core.messages import Message, Notes, Text
from mrpei.data.balance import BalanceEntry, Status
from mrpei.data.count_names import classify_label
from mrpei.data.returns_words import has_word_of
from mrpei.data.table import Table, number_groups
from mrpei.data.units import ID_COLUMNS
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import ROWS, SKIP
from mrpei.io.returns.contests import PART_COLUMNS
from mrpei.io.returns.sums import is_near
from mrpei.io.returns.total_rows import PARTY_KINDS, keeps_all_rows

_MAX_NESTED_LABELS = 30
_MIN_LOG_ODDS = np.log(10_000)  # against chance, for a sum that is not labelled as one
_TOLERANCE = 1e-6
_MIN_NEAR_RATE = 0.9  # of a label's rows, for it to be an inexact sum
_MIN_NEAR_LOG_ODDS = np.log(1000)
_CHANCE_RANGE = 0.2  # of a count, within which an unrelated count of its size falls


def sum_parts(table: Table, source: TextTable) -> tuple[Table, list[BalanceEntry]]:
    """Return one row for each unit and party, and the entries of the totals that were excluded.

    `source` has the column names by which options select rows.
    """
    rows, entries, notes = table.rows, [], Notes(table.name, table.notes)
    for name in reversed(PART_COLUMNS):
        if name not in rows:
            continue
        labels, rows = rows[name].fillna(""), rows.drop(columns=name)
        keys = [x for x in (*ID_COLUMNS, "party", "candidate") if x in rows]
        groups = number_groups(rows, keys)
        if groups.is_unique:
            continue
        numeric = rows.select_dtypes(float).columns
        ballots = [x for x in numeric if x != "votes" and classify_label(x) not in PARTY_KINDS]
        votes = rows[["votes"] if "votes" in rows else numeric.difference(ballots, sort=False)]

        def suggest_selection(label: str, name: str = name) -> Text:
            matches = source.text.eq(label).sum()
            header = matches.idxmax() if matches.any() else name
            take, skip = (replace(option, value={header: label}) for option in (ROWS, SKIP))
            return t"To read only the others, give {skip}. To read it alone, give {take}."

        # A party's candidates may well have nearly equal votes.
        keep = suggest_summing(source) if name == "mode" else None
        is_sum, status = find_part_sums(votes, groups, labels, table.name, suggest_selection, keep)
        if is_sum.any():
            description = f"the {name} {format_labels(labels[is_sum].unique())}"
            entries.append(BalanceEntry(status, description, votes[is_sum].sum().sum()))
        sums = votes[~is_sum].groupby(groups[~is_sum]).sum(min_count=1)
        is_empty = votes.isna() & votes.notna().groupby(groups).transform("any")
        note_empty_counts(int(is_empty.sum().sum()), notes)
        for column in ballots:
            may_add = name == "mode" or "party" not in rows
            sums[column] = _combine_ballot_counts(table, rows[column], groups, is_sum, may_add)
        if (is_summed := groups[~is_sum].duplicated(keep=False)).any():
            summed = format_labels(labels[~is_sum][is_summed].unique())
            text = f"summed {format_count(is_summed.sum(), 'row')} that differ in {name}: {summed}."
            # If most parties have several candidates, those may be of different contests.
            notes.add("parts_summed", text, warn=name == "candidate" and 2 * len(sums) <= len(rows))
        is_first = ~groups.duplicated()
        rows = rows[is_first].assign(**sums.loc[groups[is_first]].set_axis(rows.index[is_first]))
    return replace(table, rows=rows, notes=tuple(notes)), entries


def note_empty_counts(count: int, notes: Notes) -> None:
    """Warn that `count` empty fields were read as 0, if there are any."""
    if count:
        notes.add("empty_counts", f"{format_count(count, 'empty count')} read as 0.", warn=True)


def _combine_ballot_counts(
    table: Table, counts: pd.Series, groups: pd.Series, is_sum: pd.Series, may_add: bool
) -> pd.Series:
    """Take a count that is no party's once if its rows repeat it, or if `may_add` sum it."""
    kind = classify_label(str(counts.name))
    given = counts.where(counts.gt(0)) if kind == "electorate" else counts
    differs = given.groupby(groups).transform("nunique").gt(1)
    # Small counts of invalid ballots are equal by chance.
    is_additive = kind in ("invalid", "blank") and "party" not in table.rows and len(counts) < 10
    if may_add and (differs.any() or is_additive):
        parts = counts.mask(is_sum).groupby(groups).sum(min_count=1)
        return counts.where(is_sum).groupby(groups).max().fillna(parts)
    if differs.any():
        problem = f"its unit has more than one {counts.name}."
        report_error(table.build_error(differs.idxmax(), problem).message)
    return counts.groupby(groups).max()


def suggest_summing(source: TextTable) -> Text | None:
    """Word the option that sums modes which resemble a total, or return None if it is given."""
    if keeps_all_rows(source.layout):
        return None
    header = next(
        (x for x in ("mode", *reversed(ID_COLUMNS)) if x in source.text), source.text.columns[0]
    )
    return t"To sum them all, give {replace(ROWS, value={header: '*'})}."


def _names_total(label: str) -> bool:
    return has_word_of(label, "total")


def find_part_sums(
    counts: pd.DataFrame,
    groups: pd.Series,
    labels: pd.Series,
    table_name: str,
    suggest_remedy: Callable[[str], Text],
    summing_remedy: Text | None,
    names_total: Callable[[str], bool] = _names_total,
) -> tuple[pd.Series, Status]:
    """Return a mask of the rows that sum others of their group, and their status in a balance.

    The rows of one label are sums together, if it `names_total` or chance can't explain them.
    An inexact total is reported; one without a total's name only if there is a `summing_remedy`.
    """
    values = counts.fillna(0)
    is_nested = _find_nested_sums(values, groups, labels)
    values = values.mul(~is_nested, axis=0)
    others = values.groupby(groups).transform("sum") - values
    sizes = values.sum(axis=1)
    is_testable = sizes.gt(0) & others.sum(axis=1).gt(_TOLERANCE)
    is_equal = is_testable & (values - others).abs().le(_TOLERANCE).all(axis=1)
    tested = labels[is_testable]
    is_named = labels.isin([x for x in tested.unique() if names_total(x)])
    log_odds = _compute_log_odds(values[is_equal]).groupby(labels[is_equal]).sum()
    match_rates = is_equal[is_testable].groupby(tested).mean()
    proven = log_odds.index[log_odds.gt(_MIN_LOG_ODDS)].intersection(
        match_rates.index[match_rates.gt(0.5)]
    )
    has_named = (is_named & is_testable).groupby(groups).transform("any")
    is_sum = is_testable & (is_named | (labels.isin(proven) & ~has_named))
    # Of two rows that equal each other, neither is known to be the total.
    is_copy = is_sum & is_sum.groupby(groups).transform("sum").gt(1)
    is_wrong = is_copy | (is_sum & ~is_equal)
    is_sum &= ~is_copy | groups.where(is_copy).duplicated()  # each group must retain a row
    is_open = is_testable & ~is_sum.groupby(groups).transform("any")
    is_inexact = is_open & False
    if summing_remedy and not is_wrong.any():
        near_sums = _list_near_sums(values[is_open], others[is_open], labels[is_open])
        is_wrong = is_inexact = is_open & labels.isin(near_sums[-1:])
    if is_wrong.any():
        row = int(is_wrong.argmax())
        label, own, rest = labels.iloc[row], sizes.iloc[row], others.iloc[row].sum()
        text = (
            f"{table_name}, row {counts.index.get_level_values(0)[row]}: {label!r} seems to be a "
            f"total or a copy. It has {format_count(own, 'vote')}, and the others {rest:,.0f}."
        )
        remedy = suggest_remedy(label)
        if is_inexact.any():
            remedy = t"{remedy} {summing_remedy}"
        report_error(Message(text, "inexact_total", subject=table_name, remedy=remedy))
    return is_nested | is_sum | is_inexact, "possible_sum" if is_wrong.any() else "sum"


def _list_near_sums(values: pd.DataFrame, others: pd.DataFrame, labels: pd.Series) -> list[str]:
    """List the labels whose `values` are too close to the sum of the `others` for chance."""
    is_match = is_near(values.to_numpy(), others.to_numpy()).all(axis=1)
    odds = (_CHANCE_RANGE * values / ((values - others).abs() + 1)).clip(lower=1)
    evidence = pd.DataFrame(
        {"rate": is_match, "log_odds": odds.apply(np.log).sum(axis=1) * is_match}
    )
    by_label = evidence.groupby(labels, sort=False).agg({"rate": "mean", "log_odds": "sum"})
    is_sum = by_label["rate"].ge(_MIN_NEAR_RATE) & by_label["log_odds"].gt(_MIN_NEAR_LOG_ODDS)
    return list(by_label.index[is_sum])


def _compute_log_odds(values: pd.DataFrame) -> pd.Series:
    """Return the log odds against a chance match, which a count of n has once in √n times."""
    return values.clip(lower=1).apply(np.log).sum(axis=1) / 2


def _find_nested_sums(values: pd.DataFrame, groups: pd.Series, labels: pd.Series) -> pd.Series:
    """Find the labels that sum only some others, as early votes may sum those by mail."""
    codes, distinct = pd.factorize(labels)
    is_sum = np.zeros(len(values), bool)
    if not 3 < len(distinct) <= _MAX_NESTED_LABELS:
        return pd.Series(is_sum, values.index)
    from scipy.optimize import nnls  # which is slow to import

    group_codes = groups.to_numpy()
    matrix = np.zeros((group_codes.max() + 1, values.shape[1], len(distinct)))
    matrix[group_codes, :, codes] = values.to_numpy()
    is_part = matrix.any(axis=(0, 1))
    for k in np.argsort(-matrix.sum(axis=(0, 1)), kind="stable"):
        is_other = is_part & (np.arange(len(distinct)) != k)
        is_tested = matrix[..., k].any(axis=1) & matrix[..., is_other].any(axis=(1, 2))
        tested = matrix[is_tested].reshape(-1, len(distinct))
        target = tested[:, k]
        parts = tested[:, is_other & (tested <= target[:, None]).all(axis=0)]
        if parts.shape[1] < 2 or _compute_log_odds(pd.DataFrame(target)).sum() < _MIN_LOG_ODDS:
            continue
        for subset in (parts, parts[:, nnls(parts, target)[0] > 0.5]):
            if subset.shape[1] > 1 and np.abs(subset.sum(axis=1) - target).max() <= _TOLERANCE:
                is_part[k] = False
                is_sum |= (codes == k) & is_tested[group_codes]
    return pd.Series(is_sum, values.index)
