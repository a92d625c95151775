"""Tell prorated counts from shares and rates, and multiply shares by their total."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument, Message, Notes, Text
from mrpei.data.count_names import classify_label
from mrpei.data.labels import NONVOTER, standardize_nonvoter
from mrpei.data.returns_words import is_name_of
from mrpei.data.table import number_groups
from mrpei.io.files import numbers
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import COLUMNS, IGNORE, PARTIES
from mrpei.io.returns.total_rows import PARTY_KINDS

_BASE_KINDS = ("valid", "total", "voters", "electorate")  # what shares are of, by precedence
_SHARE_TOLERANCE = 0.03  # by which rounded shares may miss 1
_INTEGER_TOLERANCE = 0.01  # by which an exact share, times its total, may miss an integer
_MIN_PERCENT_SUM = 60  # of a typical unit, if its fractional counts are to be taken for percentages
_MIN_PERCENT_UNITS = 3  # whose integers add up to 100 by chance otherwise
_SAMPLE_SIZE = 200  # units that decide a suggestion


def resolve_fractions(rows: pd.DataFrame, source: TextTable, notes: Notes) -> pd.DataFrame:
    """Return the parsed `rows` of long or wide returns with counts in place of any shares."""
    is_long = "votes" in rows
    numeric = rows.select_dtypes(float).dropna(axis=1, how="all")
    kinds = {x: "total" if x == "n" else classify_label(x) for x in numeric if x != "votes"}
    votes = numeric.drop(columns=[x for x in kinds if kinds[x] not in PARTY_KINDS])
    if len(votes) > 2:
        votes = votes.loc[
            :, ~votes.diff().iloc[1:].eq(1).all() | (votes.columns == "votes")
        ]  # row numbers
    sums = votes.sum(axis=1)
    if is_long:
        sums = sums.groupby(number_groups(rows, ["area", "unit"])).transform("sum")
    if not (is_counted := sums.gt(0)).any():
        return rows
    has_fraction = votes.mod(1).gt(0)
    # A column that adds up the shares themselves is no total of votes.
    names = [x for kind in _BASE_KINDS for x in kinds if kinds[x] == kind]
    gaps = {x: (numeric[x] / sums - 1)[is_counted].abs().median() for x in names}
    bases = {x: kinds[x] for x in names if gaps[x] > 0.1}
    scale = _detect_share_scale(sums[is_counted], bool(has_fraction.any(axis=None)), bases)
    if scale:
        counts, base = _multiply_shares(rows, votes / scale, sums / scale, bases, source)
        notes.add("shares_multiplied", f"read as shares, and multiplied by {base!r}.")
        rows = rows.assign(**counts).drop(columns=[x for x in names if x not in bases])
        return rows.rename(columns={base: "valid"}) if bases[base] == "total" else rows
    if has_fraction.any(axis=None):
        if not is_long and not source.layout.parties:
            _require_prorated(votes, has_fraction, source)
        notes.add("fractional_counts", "its counts have fractions, and are read as prorated.")
    return rows


def _detect_share_scale(sums: pd.Series, has_fraction: bool, bases: dict[str, str]) -> int:
    """Return 1 for shares, 100 for percentages, or 0 for counts, given each unit's sum."""
    if not has_fraction:
        is_percent = len(sums) >= _MIN_PERCENT_UNITS and np.allclose(sums, 100, _SHARE_TOLERANCE)
        return 100 if is_percent and set(bases.values()) - {"electorate"} else 0
    if sums.max() <= 1 + _SHARE_TOLERANCE:
        return 1
    is_percent = sums.max() <= 100 * (1 + _SHARE_TOLERANCE) and sums.median() >= _MIN_PERCENT_SUM
    # If most units add up to 1 or to 100, a typo in another must not make them counts.
    matches = (x for x in (1, 100) if np.isclose(sums, x, _SHARE_TOLERANCE / 3).mean() > 0.5)
    return next(matches, 100 if is_percent else 0)


def _multiply_shares(
    rows: pd.DataFrame,
    shares: pd.DataFrame,
    sums: pd.Series,
    bases: dict[str, str],
    source: TextTable,
) -> tuple[pd.DataFrame, str]:
    """Return the counts, and the column of `bases`, which maps them to kinds, that was used."""
    is_off = sums.gt(0) & sums.sub(1).abs().gt(_SHARE_TOLERANCE)
    is_complete = is_off.sum() < sums.gt(0).sum() / 2
    labels = rows["party"].unique() if "party" in rows else shares.columns
    electorate = {x: kind for x, kind in bases.items() if kind == "electorate"}
    if is_complete and NONVOTER in map(standardize_nonvoter, labels):
        bases = electorate or bases
    elif is_complete:  # then they are not of the electorate, of whom some abstain
        bases = {x: kind for x, kind in bases.items() if x not in electorate}
    if not bases:
        row, name = shares.stack().gt(0).idxmax()
        text = (
            f"{source.name}, row {row}: without a total, {name!r} must be a count; got "
            f"{source.text.loc[row, name]!r}, and {format_labels(labels)} hold shares."
        )
        remedy = t"Name the column of their total, as with {_suggest_total(shares, source)}."
        raise _build_error(source, text, remedy)
    base = next(iter(bases))
    is_partial = not is_complete and [*bases.values()] in (["voters"], ["electorate"])
    if (is_wrong := is_off & (sums.gt(1) | (not is_partial))).any():
        row = is_wrong.idxmax()
        option = replace(COLUMNS, value={"electorate": base})
        remedy = t"If {base!r} includes people who chose no party, give {option}."
        text = f"{source.name}, row {row}: the shares of {base!r} add up to {sums[row]:.1%}."
        raise _build_error(source, text, remedy if not is_complete else "")
    total = rows[base]
    if bases[base] == "voters" and is_complete:
        invalid = [
            x for x in rows.select_dtypes(float) if classify_label(x) in ("invalid", "blank")
        ]
        total = total - rows[invalid].sum(axis=1)
    if (is_empty := total.isna() & sums.gt(0)).any():
        text = f"{source.name}, row {is_empty.idxmax()}: there are shares, but {base!r} is empty."
        raise _build_error(source, text, "")
    divisors = sums.where(sums.gt(0), 1) if is_complete else sums.clip(lower=1)
    counts = shares.mul(total / divisors, axis=0)
    is_integer = counts.sub(counts.round()).abs().max(axis=None) <= _INTEGER_TOLERANCE
    return counts.round() if is_integer else counts, base


def _require_prorated(votes: pd.DataFrame, has_fraction: pd.DataFrame, source: TextTable) -> None:
    """Ask what the fractions are, unless every party has some. Prorating affects all alike."""
    is_fractional = has_fraction.any()
    is_integer = votes[has_fraction.any(axis=1)].gt(0).any() & ~is_fractional
    is_rate = is_fractional & votes.max().le(1)
    if not is_integer.any() and not is_rate.any():
        return
    suspects = list(votes.columns[is_fractional if is_integer.any() else is_rate])
    row = has_fraction[suspects[0]].idxmax()
    text = (
        f"{source.name}, row {row}: {suspects[0]!r} must be a count, as other columns are; got "
        f"{source.text.loc[row, suspects[0]]!r}."
    )
    ignore = t"To leave out shares or rates, give {replace(IGNORE, value=suspects)}."
    accept = t"If they are prorated counts, give {replace(PARTIES, value=list(votes))}."
    remedy = t"{ignore} {accept}"
    if ranges := _find_share_ranges(votes[suspects]):
        shares, parties = votes[ranges[0]], replace(PARTIES, value=_format_range(ranges[0]))
        read = t"To read the shares, give {parties} and {_suggest_total(shares, source)}."
        if len(ranges) > 1:
            read = t"{read} Other shares are in {format_labels(map(_format_range, ranges[1:]))}."
        is_derived = _has_proportional_counts(shares, votes.loc[:, is_integer])
        remedy = t"{ignore} {read}" if is_derived else read
    raise _build_error(source, text, remedy)


def has_fractional_votes(values: pd.DataFrame) -> bool:
    """Return whether numbers with fractions are likelier to be votes than covariates."""
    is_fractional, sums = values.mod(1).gt(0).any(), values.sum().nlargest(2)
    if len(sums) < 2 or values.lt(0).any(axis=None) or not is_fractional.any():
        return False
    if ranges := _find_share_ranges(values.loc[:, is_fractional]):
        return sum(map(len, ranges)) == is_fractional.sum()
    # Covariates are often percentages, which the two largest parties' votes exceed somewhere.
    is_large = values[sums.index].max().gt(100).all() and values.max().gt(1).all()
    return bool(is_large and is_fractional.mean() >= 0.5 and sums.min() > sums.max() / 10)


def _format_range(columns: list[str]) -> str:
    return f"{columns[0]}..{columns[-1]}"


def _find_share_ranges(values: pd.DataFrame) -> list[list[str]]:
    """Find the runs of adjacent columns that add up to 1 or to 100 in most units."""
    sample, ranges, start = values.head(_SAMPLE_SIZE).fillna(0), [], 0
    while start < sample.shape[1] - 1:
        sums = sample.iloc[:, start : start + 100].cumsum(axis=1).iloc[:, 1:]
        errors = np.minimum((sums - 1).abs(), (sums / 100 - 1).abs()).median()
        if errors.min() <= _SHARE_TOLERANCE / 10:
            ranges.append(list(sample.columns[start : start + int(errors.argmin()) + 2]))
            start += len(ranges[-1]) - 1
        start += 1
    return ranges


def _has_proportional_counts(shares: pd.DataFrame, counts: pd.DataFrame) -> bool:
    """Return whether two of `counts` are in the ratio of the first two `shares`."""
    first, second = shares.head(_SAMPLE_SIZE).to_numpy().T[:2, :, None, None]
    values = counts.head(_SAMPLE_SIZE).iloc[:, :100].to_numpy()
    with np.errstate(invalid="ignore"):
        ratios = values[:, :, None] / (values[:, :, None] + values[:, None, :])
        is_close = np.abs(ratios - first / (first + second)) < _INTEGER_TOLERANCE
    return bool(is_close.mean(axis=0).max(initial=0) > 0.9)


def _suggest_total(shares: pd.DataFrame, source: TextTable) -> Argument:
    """Suggest the column of integers whose products with `shares` are nearest to integers."""
    shares = shares.head(_SAMPLE_SIZE)
    shares = shares / (100 if shares.max(axis=None) > 1 + _SHARE_TOLERANCE else 1)
    text = source.text.join(source.excluded_columns, suffixes=("", " ")).loc[shares.index]
    errors = {}
    for name in text.columns.difference(["area", "unit", "electorate", *shares], sort=False):
        total = numbers.parse_numbers(
            text[name].str.replace(r"[.,](?=\d{3}\b)", "", regex=True), "."
        )
        if total.mod(1).eq(0).mean() > 0.9 and total.median() > 1:
            counts = shares.mul(total, axis=0)
            error = round(float(counts.sub(counts.round()).abs().mean(axis=None)), 1)
            errors[name] = error, not is_name_of(name, "total"), total.nunique() < 2
    return replace(COLUMNS, value={"valid": min(errors, key=errors.__getitem__, default="NAME")})


def _build_error(source: TextTable, text: str, remedy: Text) -> InputError:
    return InputError(Message(text, "fractional_votes", subject=source.name, remedy=remedy))
