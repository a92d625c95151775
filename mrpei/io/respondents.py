"""Find the rows of a survey or a poll that are no further respondent.

Such a row holds the questions, sums the others, or repeats a respondent. Columns that are not
parsed are only compared, and none of their values is quoted.
"""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_count, join_truncated, report_error
from mrpei.core.messages import Message, Notes, Text
from mrpei.data.labels import standardize_answer
from mrpei.data.table import mark_duplicates, normalize_name, number_groups
from mrpei.io.files.arranging import TextTable, suggest_exclusion
from mrpei.io.files.layout import IGNORE, UNIQUE
from mrpei.io.files.numbers import parse_numbers
from mrpei.io.missing_codes import simplify_answer
from mrpei.io.people_words import is_id_name, is_word

_METADATA_PREFIX = '{"ImportId":'  # of each field in the last header row of a Qualtrics export
_MAX_QUESTION_ROWS = 2
_MIN_RESPONDENTS = 10  # among fewer, a value that occurs once is nothing unusual
_MAX_CHANCE = 1e-3
_MIN_QUESTION_WORDS = 5
_MAX_CATEGORY_COUNT = 12  # in a survey of any size
# If more of the rows than this repeat an id of another area, each area numbers its own.
_MAX_SHARED_ID_SHARE = 0.2


def drop_metadata_rows(source: TextTable) -> TextTable:
    """Drop the rows under the header up to the one in which a survey tool names each column."""
    head = source.text.head(_MAX_QUESTION_ROWS)
    is_metadata = [any(x.startswith(_METADATA_PREFIX) for x in row) for row in head.to_numpy()]
    if not any(is_metadata):
        return source
    rows, notes = head.index[: is_metadata.index(True) + 1], Notes(source.name, source.notes)
    notes.add("header_rows", f"read as part of the header: row {join_truncated(map(str, rows))}.")
    return replace(source, text=source.text.iloc[len(rows) :], notes=tuple(notes))


def clear_null_fields(source: TextTable, answers: Collection[str]) -> TextTable:
    """Empty the fields ``.`` and ``NA``, as SAS, Stata and R write a missing value.

    ``NA`` may be a party, so the file must have one in another column, and no empty field. A value
    that one of the keys `answers` or `Layout.missing` names is left to that option.
    """
    text, notes = source.text.copy(deep=False), Notes(source.name, source.notes)
    named = {re.split("[:=]", x)[-1].casefold() for x in (*answers, *source.layout.missing)}
    for value in (x for x in (".", "NA") if x.casefold() not in named):
        ids = ("area", "unit") if value == "NA" else ()
        names = [x for x in text if normalize_name(x) not in ids and text[x].eq(value).any()]
        is_null = bool(names)
        if value == "NA":
            is_null = not all(re.search("(?i)vote(?!d)", name) for name in names)
            is_null = is_null and not any(source.text[name].eq("").any() for name in text)
        if is_null:
            text[names] = text[names].replace(value, "")
            notes.add("null_fields", f"read {value!r} as an empty cell.")
    return replace(source, text=text, notes=tuple(notes))


def reject_question_rows(source: TextTable, columns: Collection[str]) -> None:
    """Raise an `InputError` if the first row has, in the parsed `columns`, no respondent's text."""
    text = source.text[[name for name in source.text if normalize_name(name) in columns]]
    if len(text) <= _MIN_RESPONDENTS:
        return
    first = text.iloc[0].loc[lambda x: x.str.contains(r"[^\s.\-–]")]
    chance, is_question = 1.0, False
    for name, value in first.items():
        counts = text[name].iloc[1:].value_counts()
        if value in counts or not any(map(str.isalpha, value)):
            return
        if standardize_answer(simple := simplify_answer(value)) != simple or not simple:
            return
        # The Good-Turing estimate of the chance that a respondent has a new value.
        is_numeric = not counts.index.str.contains(r"[^\W\d]{2}").any()
        chance *= ((0 if is_numeric else counts.eq(1).sum()) + 1) / len(text)
        is_question |= "?" in value or is_word(value, "question_label")
        is_question |= len(value.split()) >= _MIN_QUESTION_WORDS + max(
            len(label.split()) for label in counts.index[:1000]
        )
    if is_question or (len(first) > 1 and chance < _MAX_CHANCE):
        name = str(first.index[0])
        raise InputError(
            Message(
                f"{source.name}, row {text.index[0]}: this seems to be the text of the questions, "
                "since no other row has any of its values.",
                "question_row",
                subject=source.name,
                remedy=t"Leave it out with {suggest_exclusion(name, [first[name]])}. If it "
                t"is a respondent, move it down.",
            )
        )


def find_footer_row(source: TextTable) -> pd.Index:
    """Return the last row if it is called a total, and has only the sums or the count of rows."""
    text = source.text
    last = text.iloc[-1].loc[lambda x: x.ne("")]
    is_label = last.map(lambda x: is_word(x, "total", "ambiguous_total")).astype(bool)
    if len(text) < 3 or not is_label.any() or is_label.all():
        return text.index[:0]
    for name in last.index[~is_label]:
        sums = (parse_numbers(text[name], mark) for mark in ".,")
        if not any(
            np.isclose(x.iloc[-1], [x.iloc[:-1].sum(), len(x) - 1], rtol=1e-6).any() for x in sums
        ):
            return text.index[:0]
    return text.index[-1:]


def reject_repeated_respondents(source: TextTable, known: Collection[str]) -> None:
    """Report the rows that repeat an id. No column among the `known` names is one."""
    if source.layout.unique:
        return
    text = source.text
    others = [name for name in text if normalize_name(name) not in known]
    named = [name for name in others if is_id_name(name) and not _is_categorical(text[name])]
    for name in named or _find_copied_ids(text, others):
        levels = [x for x in text if normalize_name(x) in ("area", "unit") and x != name]
        rows, keys = text[[name, *levels]][text[name].ne("") & text[name].ne("NA")], [name]
        for level in levels:
            shared_count = rows.duplicated(keys).sum() - rows.duplicated([*keys, level]).sum()
            keys += [level] if shared_count > _MAX_SHARED_ID_SHARE * len(rows) else []
        if len(repeats := rows.index[rows.duplicated(keys)]):
            problem = (
                f"{source.name}: {name!r} repeats that of an earlier respondent in "
                f"{format_count(len(repeats), 'row')}: row {join_truncated(map(str, repeats))}."
            )
            remedy: Text = (
                t"To read each respondent's first row, give {replace(UNIQUE, value=keys)}. If each "
                t"row is to count, give {replace(IGNORE, value=named or name)}."
            )
            report_error(
                Message(
                    problem,
                    "repeated_respondents",
                    subject=source.name,
                    affected_count=len(repeats),
                    remedy=remedy,
                )
            )
            return


def _is_categorical(values: pd.Series) -> bool:
    """Return whether `values` has too few distinct values for an id, as a party identification."""
    row_count = values.ne("").sum()
    limit = min(row_count / 2, max(_MAX_CATEGORY_COUNT, np.sqrt(row_count)))
    return bool(values[values.ne("")].nunique() < limit)


def _find_copied_ids(text: pd.DataFrame, names: list[str]) -> list[str]:
    """Return a column that is mostly distinct, and repeats only where the whole row does."""
    if not names or not (copy_count := int(mark_duplicates(text).sum())):
        return []
    for name in names if copy_count < len(text) * 0.6 else ():
        ids = text[name]
        if ids.duplicated().sum() != copy_count or ids.str.fullmatch(r"\d*[.,]\d+|").any():
            continue
        chance = (number_groups(text.drop(columns=name)).value_counts(normalize=True) ** 2).sum()
        if chance**copy_count < _MAX_CHANCE and len(text) - copy_count >= _MIN_RESPONDENTS:
            return [name]
    return []
