"""Decide which columns of counts are parties.

A name is only a hypothesis. A column is set aside if the counts prove it to be a sum, or if they
agree with its name. If only one of the two says that it is no party, the user is asked.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import format_labels, join_truncated, report_error
from mrpei.core.messages import Message, Notes, Text, to_message
from mrpei.data.parties import is_exhausted
from mrpei.data.table import normalize_name
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import COLUMNS, IGNORE, RENAME, SKIP
from mrpei.io.returns import column_patterns as patterns
from mrpei.io.returns.count_columns import (
    BALLOT_COUNTS,
    DEFAULT_PARTY_KINDS,
    INVALID_KINDS,
    TOTAL_KINDS,
    CountColumns,
    Role,
)
from mrpei.io.returns.sums import Counts
from mrpei.io.returns.total_columns import (
    find_sum_columns,
    match_named_totals,
    report_several_contests,
)
from mrpei.io.returns.total_rows import join_patterns

_BOUND_ROLES: dict[str, Role] = {
    "electorate": "electorate",
    "voters": "voters",
    "turnout": "voters",
}
_MAX_INVALID_SHARE = 0.25  # of the valid votes
_MAX_QUESTIONS = 3  # about single columns; any further ones are asked about together
_MIN_BOUNDED_SHARE = 0.9  # of the units, in which the electorate or the voters bound the votes


def assign_roles(
    counts: pd.DataFrame, source: TextTable, is_long: bool, notes: Notes
) -> dict[str, Role]:
    """Return the role of each column of `counts`, and report those that remain in doubt."""
    layout = source.layout
    columns = CountColumns(counts, layout, is_long)
    if counts.empty:
        return columns.roles
    named = {"electorate", "voters", "valid"}.intersection(map(normalize_name, layout.columns))
    for label in columns.list_undecided(*named):
        columns.set_aside(label, "other", "is not the column that the layout names")
    possible_identifiers = [] if is_long else _find_identifiers(columns)
    find_sum_columns(columns)
    match_named_totals(columns, notes.name)
    report_several_contests(columns, notes.name)
    _accept_addends(columns)
    _assign_named_roles(columns, notes)
    _doubt_repeated_votes(columns)
    if columns.doubts:
        # One of them may be an identifier and another a small party, so each is its own question.
        separate = [x for x in columns.doubts if x in possible_identifiers][:_MAX_QUESTIONS]
        others = [x for x in columns.doubts if x not in separate]
        for labels in filter(None, [*([x] for x in separate), others]):
            _report_doubts(columns, labels, source)
    elif columns.total is None:
        _require_votes_within_voters(columns, notes.name)
    _note_roles(columns, notes)
    return columns.roles | dict.fromkeys(columns.doubts, "other")


def _find_identifiers(columns: CountColumns) -> list[str]:
    """Find the constants and sequences, and return those that have no identifier's name.

    Those are parties if too few other columns are, or if they are plausible as typed votes.
    """
    parties, doubts = columns.list_undecided(*DEFAULT_PARTY_KINDS), {}
    areas = pd.factorize(columns.counts.index.get_level_values("area"))[0]
    votes = columns.sum_columns(parties)
    for label in columns.list_undecided(*DEFAULT_PARTY_KINDS, "identifier"):
        is_named = columns.kinds[label].endswith("identifier")
        rest = votes - columns.get_column(label) if label in parties else votes
        values = columns.counts[label].to_numpy(float)
        if label in columns.renamed:
            continue
        reason = patterns.describe_identifier(values, areas, rest, is_named)
        if is_named and not reason and patterns.holds_years(label, values):
            reason = "holds years"
        if reason and is_named:
            columns.set_aside(label, "other", reason)
            columns.kinds[label] = "identifier"
        elif reason:
            doubts[label] = reason
    if doubts and len(others := [x for x in parties if x not in doubts]) >= 2:
        leading, other_votes = parties[: parties.index(others[0])], columns.get_values(others)
        columns.doubts |= {
            label: reason
            for label, reason in doubts.items()
            if reason == patterns.LARGE_CODE_REASON
            or not patterns.may_be_typed_votes(
                label, columns.get_column(label), other_votes, label in leading
            )
        }
    return list(doubts)


def _accept_addends(columns: CountColumns) -> None:
    """Take the parts of the total for parties, whatever else was thought of them."""
    for label in columns.addends:
        kind = columns.kinds[label]
        if kind not in ("nonvoter", "invalid") and (
            kind != "blank" or columns.total_kind == "valid"
        ):
            columns.kinds[label], columns.roles[label] = "proved", "party"
            columns.doubts.pop(label, None)


def _assign_named_roles(columns: CountColumns, notes: Notes) -> None:
    """Give each remaining column the role that its name suggests, if the counts agree."""
    parties = columns.list_undecided("proved") or columns.list_undecided(*DEFAULT_PARTY_KINDS)
    votes, outside_reason = columns.sum_columns(parties), f"is no part of {columns.total!r}"
    has_named_total = columns.total_kind not in (None, "", "subtotal")
    kinds = set(columns.kinds.values()) - {"proved", "nonvoter", "declared"}
    for label in columns.list_undecided(*kinds):
        kind, values = columns.kinds[label], columns.get_column(label)
        if kind in DEFAULT_PARTY_KINDS:
            if columns.total is not None and values.any() and label not in columns.renamed:
                columns.doubts[label] = outside_reason
        elif kind in INVALID_KINDS:
            _assign_invalid(columns, label, votes, notes)
        elif not values.any():
            columns.set_aside(label, "other", "is 0")
        elif kind in _BOUND_ROLES and np.mean((values >= votes)[values > 0]) >= _MIN_BOUNDED_SHARE:
            _assign_bound(columns, label, _BOUND_ROLES[kind], votes)
        elif kind == "total":
            gap = np.abs(values - votes)[values > 0].sum()
            columns.doubts[label] = f"is named as a total, but the parties differ by {gap:,.0f}"
        elif has_named_total and kind != "ambiguous_electorate":
            columns.set_aside(label, "other", outside_reason)
        elif kind == "part" and is_exhausted(label):  # an option of a ranked ballot's last round
            columns.kinds[label] = ""
        elif kind == "part" and patterns.is_winning_margin(values, columns.get_values(parties)):
            columns.set_aside(label, "other", "is the winner's lead")
        else:
            columns.doubts[label] = "is a usual name of another count or of an identifier"


def _assign_invalid(columns: CountColumns, label: str, votes: Counts, notes: Notes) -> None:
    count = columns.get_column(label).sum()
    is_outside = columns.total is not None and label not in columns.addends
    is_alone = columns.total is None and "invalid" not in columns.kinds.values()
    # A table that was prepared for mrpei lists the options. A publisher's has bookkeeping too.
    if is_alone and any(to_message(note).code == "columns_recognised" for note in notes):
        columns.doubts[label] = "is a usual name of invalid ballots"
    elif is_alone:
        remedy = t"If they are invalid ballots, give {replace(RENAME, value={label: 'invalid'})}."
        notes.add(
            "blank_ballots", f"{label!r} is read as an option.", count, remedy=remedy, warn=True
        )
    elif is_outside or count <= _MAX_INVALID_SHARE * votes.sum():
        columns.set_aside(label, "invalid")
    else:
        columns.doubts[label] = "is named as invalid ballots are, but has too many"


def _assign_bound(columns: CountColumns, label: str, role: Role, votes: Counts) -> None:
    if role in columns.roles.values():
        columns.set_aside(label, "other", f"is a second count of the {role}")
    elif role == "electorate" and votes[columns.get_column(label) == 0].any():
        columns.set_aside(label, "other", "is an electorate that some units with votes lack")
    else:
        columns.set_aside(label, role)


def _doubt_repeated_votes(columns: CountColumns) -> None:
    """Doubt the remaining parties that seem to repeat others. No total includes them."""
    parties = columns.list_undecided(*DEFAULT_PARTY_KINDS)
    values = columns.get_values(parties)
    votes = values.sum(axis=1)
    for first, *others in ([parties[k] for k in group] for group in patterns.find_copies(values)):
        if columns.renamed.isdisjoint([first, *others]):
            columns.doubts |= dict.fromkeys(others, f"has the votes of {first!r} in every unit")
    for label, column in zip(parties, values.T, strict=True):
        kind = columns.kinds[label]
        if (
            label in columns.renamed
            or len(parties) < 2
            or (not kind and 3 * column.sum() < votes.sum())
        ):
            continue
        rest, is_named = votes - column, kind in TOTAL_KINDS
        if kind == "ambiguous_identifier" and not columns.is_long:
            if pd.Index(column).is_unique and not patterns.is_correlated(column, rest):
                columns.doubts[label] = "is a usual name of an identifier, and has no repeats"
        elif (is_named or len(parties) > 2) and patterns.is_near_sum(column, rest, is_named):
            columns.doubts[label] = "is about the sum of the other parties"
        elif kind == "subtotal" and (column >= rest).all():
            columns.doubts[label] = "is named as a total, and exceeds the other parties"
    if not columns.doubts and (sides := patterns.find_equal_sums(values)):
        smaller, larger = sorted(([parties[k] for k in np.flatnonzero(x)] for x in sides), key=len)
        if columns.renamed.isdisjoint(smaller):
            reason = f"is part of a second division of the votes of {format_labels(larger)}"
            columns.doubts |= dict.fromkeys(smaller, reason)


def _require_votes_within_voters(columns: CountColumns, table_name: str) -> None:
    if columns.roles.get("voters") != "voters":
        return
    parties, voters = columns.list_undecided(*DEFAULT_PARTY_KINDS), columns.get_column("voters")
    is_exceeded = (columns.sum_columns(parties) > voters + 1)[voters > 0]
    if 2 * is_exceeded.sum() > len(is_exceeded):
        text = (
            f"{table_name} has more votes than voters in most units. Read as parties: "
            f"{format_labels(parties, 20)}."
        )
        remedy = (
            t"Leave out any that are not with {IGNORE}. If voters have several votes each, give "
            t"{replace(COLUMNS, value={'voters': ''})}."
        )
        report_error(Message(text, "votes_exceed_voters", subject=table_name, remedy=remedy))


def _report_doubts(columns: CountColumns, labels: list[str], source: TextTable) -> None:
    doubts, table_name = {x: columns.doubts[x] for x in labels}, source.name
    invalid = {label: "invalid" for label in doubts if columns.kinds[label] in INVALID_KINDS}
    others = [label for label in doubts if label not in invalid]
    exclusion: Text = t"{replace(RENAME, value=invalid)}"
    if others:
        option = replace(IGNORE, value=others)
        if columns.is_long:
            header = source.text.isin(others).sum().idxmax()  # as the file calls the parties
            option = replace(SKIP, value={header: join_patterns(others)})
        exclusion = t"{option} and {exclusion}" if invalid else t"{option}"
    pronoun = "it" if len(doubts) == 1 else "them"
    remedy = t"To leave {pronoun} out, give {exclusion}."
    if len(doubts) == 1 and others and columns.kinds[others[0]] == "ambiguous_electorate":
        electorate = replace(RENAME, value={others[0]: "electorate"})
        remedy = t"{remedy} To read it as the electorate, give {electorate}."
    if columns.total_kind != "valid":
        keep = replace(RENAME, value={label: label for label in doubts})
        remedy = t"{remedy} To read {pronoun} as votes, give {keep}."
    reasons = join_truncated(f"{label!r} {reason}" for label, reason in doubts.items())
    text = f"{table_name}: {format_labels(doubts)} may be no party: {reasons}."
    report_error(Message(text, "possible_non_party", subject=table_name, remedy=remedy))


def _note_roles(columns: CountColumns, notes: Notes) -> None:
    labels = defaultdict[str, list[str]](list)
    for label, role in columns.roles.items():
        if label != role:
            labels[role].append(label)
    if sums := labels["sum"]:
        notes.add("total_columns", f"excluded as totals, not parties: {format_labels(sums)}.")
    if others := labels["other"]:
        reasons = join_truncated(f"{label!r} {columns.reasons[label]}" for label in others)
        notes.add("not_parties", f"not read as parties: {reasons}.", warn=True)
    for role in filter(labels.get, BALLOT_COUNTS):
        text = f"read {format_labels(labels[role])} as {role!r}."
        notes.add("ballot_counts_recognised", text, warn=role == "invalid")
