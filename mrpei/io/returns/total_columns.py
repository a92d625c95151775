"""Find the columns of returns that are sums of others, and what each total says of the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations, compress, product, starmap

import numpy as np
import pandas as pd

from mrpei.core.errors import format_labels, join_truncated, report_error
from mrpei.core.messages import Message
from mrpei.data.units import format_unit_key
from mrpei.io.files.layout import COLUMNS, IGNORE, PARTIES
from mrpei.io.returns.count_columns import DEFAULT_PARTY_KINDS, INVALID_KINDS, CountColumns, Role
from mrpei.io.returns.sums import (
    MIN_LOG_ODDS,
    MIN_UNIT_COUNT,
    Counts,
    Mask,
    compute_log_odds,
    find_addends,
)

# In order of precedence, since the valid votes say most about the parties.
_ROLE_BY_TOTAL_KIND: dict[str, Role] = {
    "valid": "valid",
    "total": "sum",
    "voters": "voters",
    "turnout": "voters",
}
# The groups of columns that a total may or may not include.
_OPTIONAL_KINDS = (["blank"], ["invalid", "declared"], ["nonvoter"], ["identifier"])
_MIN_SUM_LOG_ODDS = np.log(1000)  # against chance, for a column to be proved a sum
_MIN_DOUBT_LOG_ODDS = np.log(200)  # for it to be asked about
_MIN_COVERAGE = 0.9  # of the votes, by a sum of an unknown name, for it to be the total
_MAX_PERCENTAGE = 102  # what rounded percentages may add up to
_SHARE_TOLERANCE = 0.02  # of a total, by which rounded shares may miss it
_ROUNDING_ERROR = 0.005  # of a prorated count
_MAX_CONTESTS_SHOWN = 8
_SAMPLE_SIZE = 1000  # units


def find_sum_columns(columns: CountColumns) -> None:
    """Set aside the columns with a party's name that sum others, from the smallest up."""
    labels = columns.list_undecided(*DEFAULT_PARTY_KINDS, *INVALID_KINDS, "identifier", "nonvoter")
    labels += ["invalid"] if "invalid" in columns.roles else []
    values = columns.get_values(labels)
    peak_rows, peaks, sums = values.argmax(axis=0), values.max(axis=0), values.sum(axis=0)
    is_undecided = peaks > 0
    for k in np.argsort(sums, kind="stable"):
        label, target = labels[k], values[:, k]
        if columns.kinds[label] not in DEFAULT_PARTY_KINDS or label in columns.renamed:
            continue
        is_prorated = columns.has_fractions and peaks[k] > _MAX_PERCENTAGE
        tolerance = _ROUNDING_ERROR * len(labels) if is_prorated else 1e-9
        # A cheap test that most columns fail.
        is_part = is_undecided & (peaks <= target[peak_rows] + tolerance)
        is_part[k] = False
        if is_part.sum() < 2 or sums[is_part].sum() < sums[k] - tolerance * len(target):
            continue
        is_addend = find_addends(target, values[:, is_part], tolerance)
        if is_addend is None or is_addend.sum() < 2:
            continue
        is_part[is_part] = is_addend
        addends = [labels[index] for index in np.flatnonzero(is_part)]
        trial_count = math.comb(int(is_undecided.sum()) - 1, len(addends))
        _judge_sum(columns, label, addends, compute_log_odds(target) - math.log(trial_count))
        is_undecided[k] = columns.roles[label] == "party" and label not in columns.doubts
        other_votes = sums[is_undecided & ~is_part & (sums < sums[k])].sum()
        is_total = columns.roles[label] == "sum" and sums[k] >= _MIN_COVERAGE * (
            sums[k] + other_votes
        )
        if is_total and columns.total is None:
            columns.total, columns.addends = label, addends


def _judge_sum(columns: CountColumns, label: str, addends: list[str], log_odds: float) -> None:
    """Set aside or doubt a column that equals the sum of `addends`, by the odds against chance."""
    parts = columns.get_values(addends)[columns.get_column(label) > 0][:_SAMPLE_SIZE]
    # Proportional units, as in a made-up example, count as one.
    unit_count = len(
        np.unique((parts / np.maximum(parts.sum(1, keepdims=True), 1e-9)).round(9), axis=0)
    )
    is_named = columns.kinds[label].endswith("total") and log_odds > 0
    if is_named or (unit_count >= MIN_UNIT_COUNT and log_odds > _MIN_SUM_LOG_ODDS):
        columns.set_aside(label, "sum")
        columns.subtotals[label] = addends
    elif unit_count > 1 and log_odds > _MIN_DOUBT_LOG_ODDS:
        columns.doubts[label] = f"is the sum of {format_labels(addends)}"


def report_several_contests(columns: CountColumns, table_name: str) -> None:
    """Ask for one contest if two sets of parties have about the same total in most units."""
    if columns.total is not None or len(columns.counts) < MIN_UNIT_COUNT:
        return
    contests = {x: columns.subtotals[x] for x in columns.counts if x in columns.subtotals}

    def has_same_voters(first: str, second: str) -> bool:
        totals = columns.get_values([first, second])
        is_close = totals.min(axis=1) >= _MIN_COVERAGE * totals.max(axis=1)
        is_disjoint = set(contests[first]).isdisjoint(contests[second])
        return is_disjoint and bool(is_close.mean() >= _MIN_COVERAGE)

    if not any(starmap(has_same_voters, combinations(contests, 2))):
        return
    text = (
        f"{table_name} seems to have several contests of the same voters, whose totals are "
        f"{format_labels(contests)}."
    )
    options = [t"{replace(PARTIES, value=x)}" for x in contests.values()][:_MAX_CONTESTS_SHOWN]
    remedy = (
        t"Select one with {reduce(lambda x, y: t'{x}, or {y}', options)}. To read all as parties "
        t"of one contest, give {replace(IGNORE, value=list(contests))}."
    )
    report_error(Message(text, "several_contests", subject=table_name, remedy=remedy))


def match_named_totals(columns: CountColumns, table_name: str) -> None:
    """Find what each column with a total's name sums, and check the valid votes."""
    matches = []
    for kind, role in _ROLE_BY_TOTAL_KIND.items():
        named = [kind] if columns.roles.get(kind) == kind else []
        for label in named + columns.list_undecided(kind):
            if addends := _find_total_addends(columns, label):
                matches.append((label, addends))
                if label not in named:
                    columns.set_aside(label, "sum" if role in columns.roles.values() else role)
    if matches:
        columns.total, columns.addends = matches[0]
        _exclude_foreign_invalid(columns)
    if columns.total is not None and columns.total_kind == "valid":
        # No option makes a party of votes that the valid ones lack.
        extras = columns.renamed.intersection(columns.list_undecided("")) - {*columns.addends}
        unmatched = [columns.total] if columns.sum_columns(extras).any() else []
    else:
        unmatched = ["valid"] if "valid" in columns.roles else columns.list_undecided("valid")
    if unmatched:
        _report_valid_gaps(columns, unmatched[0], table_name)
        columns.set_aside(unmatched[0], "valid")
        columns.total, columns.addends = None, []
    for label in columns.list_undecided("valid"):
        columns.set_aside(label, "other", "is not the total of these parties")


def _exclude_foreign_invalid(columns: CountColumns) -> None:
    """Set aside the invalid ballots that the voters don't include, which are another contest's."""
    invalid = [x for x in columns.list_undecided("invalid") if x not in columns.addends]
    voters = [label for label, role in columns.roles.items() if role == "voters"]
    if len(invalid) < 2 or not voters:
        return
    surplus = columns.get_column(voters[0]) - columns.sum_columns(columns.addends)
    if (is_addend := find_addends(surplus, columns.get_values(invalid))) is not None:
        for label in compress(invalid, ~is_addend & columns.get_values(invalid).any(axis=0)):
            columns.set_aside(label, "other", f"is no part of {voters[0]!r}")


def _find_total_addends(columns: CountColumns, label: str) -> list[str]:
    """Return the columns that add up to the total `label` wherever it is given."""
    parties = columns.list_undecided(*DEFAULT_PARTY_KINDS)
    is_tested = _find_tested_units(columns, label, parties)
    if not (target := columns.get_column(label)[is_tested]).any():
        return []
    tolerance = _compute_tolerance(columns, target)
    groups = [[x for x, kind in columns.kinds.items() if kind in y] for y in _OPTIONAL_KINDS]
    for selection in product(*([[], group] for group in groups if group)):
        addends = parties + [x for group in selection for x in group]
        if (np.abs(columns.sum_columns(addends)[is_tested] - target) <= tolerance).all():
            return addends
    likely = [*parties, *columns.doubts, *(x for group in groups for x in group)]
    for labels in (likely, likely + columns.list_undecided("part", "ambiguous_electorate")):
        # Any of the subsets may match by chance.
        if compute_log_odds(target) > len(labels) * np.log(2) + MIN_LOG_ODDS / 2:
            values = columns.get_values(labels)[is_tested]
            is_addend = find_addends(target, values, tolerance.min())
            if is_addend is not None and is_addend.sum() >= 2:
                addends = [labels[index] for index in np.flatnonzero(is_addend)]
                return addends + [x for x in parties if not values[:, labels.index(x)].any()]
    return []


def _find_tested_units(columns: CountColumns, label: str, parties: Sequence[str]) -> Mask:
    """Return a mask of the units that have both the total `label` and a count of a party."""
    counts = columns.counts
    return (counts[label].notna() & counts[list(parties)].notna().any(axis=1)).to_numpy()


def _compute_tolerance(columns: CountColumns, total: Counts) -> Counts:
    """Return by how much rounded shares or prorated counts may miss their `total`."""
    is_shares = total.max(initial=0) <= _MAX_PERCENTAGE
    return (_SHARE_TOLERANCE * total if is_shares else np.ones(len(total))) * columns.has_fractions


def _report_valid_gaps(columns: CountColumns, label: str, table_name: str) -> None:
    """Report the units whose parties don't add up to the valid votes in the column `label`."""
    parties = columns.list_undecided(*DEFAULT_PARTY_KINDS, "declared")
    sums = pd.Series(columns.sum_columns(parties), columns.counts.index)
    gaps = (columns.counts[label] - sums).abs()
    is_wrong = gaps.gt(_compute_tolerance(columns, columns.get_column(label)))
    gaps = gaps[is_wrong & _find_tested_units(columns, label, parties)]
    if gaps.empty:
        return
    gaps = gaps.sort_values(ascending=False, kind="stable")
    unit, others = gaps.index[0], gaps.iloc[1:]
    text = (
        f"{table_name}: the parties in {format_unit_key(unit)} add up to {sums[unit]:,.0f}, but "
        f"{label!r} is {columns.counts[label][unit]:,.0f}: a gap of {gaps.iloc[0]:,.0f}."
    )
    if len(others):
        listed = (f"{format_unit_key(key)} ({gap:,.0f})" for key, gap in others.items())
        text += f" There are more gaps in {join_truncated(listed)}."
    option = replace(COLUMNS, value={"valid": ""})
    remedy = t"If the parties are right and meant to differ from it, give {option}."
    report_error(Message(text, "valid_mismatch", subject=table_name, remedy=remedy))
