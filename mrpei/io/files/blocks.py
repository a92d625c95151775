"""Stack returns that have a block of columns for each candidate, so that each has a row."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Message, Notes
from mrpei.data.count_names import classify_label
from mrpei.data.returns_words import Topic, has_word_of, is_name_of, split_words
from mrpei.data.table import normalize_name, strip_separators
from mrpei.io.files.arranging import TextTable, get_layout_columns
from mrpei.io.files.layout import COLUMNS, IGNORE

type _Blocks = dict[str, list[int]]  # for each field of a block, its column index in every block

_BLOCK_NUMBER = re.compile(r"[ _.#(-]*(\d+)\)?")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")
_NUMBER_PATTERN = r"[\d\W]*\d[\d\W]*"
_COUNT_PATTERN = r"\d+([ .,'’]\d{3})*(\.0)?"
_OTHER_KIND_COLUMNS = {"vote", "past_vote", "voted", "n"}  # of a survey, a poll or a frame
_MAX_BLOCK_WIDTH = 30
_FIELD_TOPICS: tuple[Topic, ...] = ("votes", "party", "candidate")


def stack_candidate_blocks(table: TextTable) -> TextTable:
    """Give each block a row, if there are blocks. The second block of row 7 is row 7.02.

    Blocks are numbered, as in ``Party 1, Votes 1, Party 2, Votes 2``, or qualified, as in ``Winner
    party, Winner votes``, or repeat their names, or continue past the end of a header that names
    the first.
    """
    layout, header = table.layout, list(map(str, table.text.columns))
    if layout.parties or _OTHER_KIND_COLUMNS & set(map(normalize_name, [*header, *layout.columns])):
        return table

    @cache
    def get_column_type(index: int) -> str:
        values = table.text.iloc[:, index].drop_duplicates().loc[lambda x: x.ne("")]
        if values.empty:
            return ""
        return "number" if values.str.fullmatch(_NUMBER_PATTERN).mean() >= 0.5 else "label"

    mentioned = set(map(strip_separators, [*get_layout_columns(layout), *layout.ignore]))
    qualified = _list_qualified_blocks(table.text)
    for blocks in chain(_list_numbered_blocks(header), _list_unnamed_blocks(header), qualified):
        types = {name: set(map(get_column_type, x)) - {""} for name, x in blocks.items()}
        labels = [name for name in blocks if types[name] == {"label"}]
        counts = [
            name
            for name, (first, *_) in blocks.items()
            if types[name] == {"number"}
            if is_name_of(name, "votes") or _has_counts(table.text.iloc[:, first])
        ]
        numbered = {strip_separators(header[x[0]]) for k, x in blocks.items() if header[x[0]] != k}
        if labels and counts and max(map(len, types.values())) == 1 and not numbered & mentioned:
            _require_no_other_votes(table, blocks, labels, mentioned)
            return _stack_blocks(table, blocks, labels, counts)
    return table


def _has_counts(column: pd.Series) -> bool:
    return bool(column[column.ne("")].str.fullmatch(_COUNT_PATTERN).mean() > 0.5)


def _list_numbered_blocks(header: list[str]) -> Iterator[_Blocks]:
    """Yield the fields that occur with the same consecutive numbers, or equally often with none."""
    columns = defaultdict[str, list[tuple[int, int]]](list)
    for index, name in enumerate(header):
        if not _UNNAMED.fullmatch(name):
            number = _BLOCK_NUMBER.search(name)
            field = _BLOCK_NUMBER.sub("", name, count=1).strip(" _.-")
            columns[field].append((int(number[1]) if number else -1, index))
    for numbers in dict.fromkeys(tuple(sorted(n for n, _ in x)) for x in columns.values()):
        given = [number for number in numbers if number >= 0] or [0]
        if len(numbers) > 1 and given[0] <= 2 and given == [*range(given[0], given[-1] + 1)]:
            members = {
                name: [k for n, k in sorted(x) if n in numbers] for name, x in columns.items()
            }
            blocks = {name: x for name, x in members.items() if name and len(x) == len(numbers)}
            if len(blocks) > 1:
                yield blocks


def _list_unnamed_blocks(header: list[str]) -> Iterator[_Blocks]:
    """Yield the header's last names as a block, for each width of block in turn."""
    stop = max((k + 1 for k, name in enumerate(header) if not _UNNAMED.fullmatch(name)), default=0)
    for width in range(2, min(stop, _MAX_BLOCK_WIDTH)):
        blocks = {header[k]: [*range(k, len(header), width)] for k in range(stop - width, stop)}
        if len(blocks) == width and sum(len(x) > 1 for x in blocks.values()) > 1:
            # The last block may lack columns that are empty in every row.
            yield {name: x for name, x in blocks.items() if len(x) > 1}


def _list_qualified_blocks(text: pd.DataFrame) -> Iterator[_Blocks]:
    """Yield the fields that several qualifiers have in common, such as ``First`` and ``Second``."""
    fields = defaultdict[str, dict[str, int]](dict)
    for index, name in enumerate(map(str, text.columns)):
        words = split_words(name)
        qualifier = " ".join(x for x in words if not any(has_word_of(x, k) for k in _FIELD_TOPICS))
        field = next((x for x in _FIELD_TOPICS if has_word_of(name, x)), "candidate")
        fields[qualifier].setdefault(field, index)
    members = {qualifier: x for qualifier, x in fields.items() if "votes" in x and len(x) > 1}
    if len(members) < 2:
        return
    common = [name for name in _FIELD_TOPICS if all(name in x for x in members.values())]
    blocks: _Blocks = {name: [x[name] for x in members.values()] for name in common}
    # In ``Red candidate, Red votes`` the qualifier is the party, and no label changes its block.
    labels = pd.Index(
        [x for k in blocks.get("candidate", []) for x in text.iloc[:, k].unique() if x]
    )
    if "party" in blocks or labels.has_duplicates or any(has_word_of(x, "rank") for x in members):
        yield blocks


def _require_no_other_votes(
    table: TextTable, blocks: _Blocks, labels: list[str], mentioned: set[str]
) -> None:
    """Raise an `InputError` if a column outside `blocks` holds votes, which stacking would drop."""
    text, indices = table.text, sorted(chain(*blocks.values()))
    parties = {x for name in labels for k in blocks[name] for x in text.iloc[:, k].unique()}
    others = [
        name
        for index, name in enumerate(map(str, text.columns))
        if index not in indices
        and strip_separators(name) not in mentioned
        and not classify_label(name)
        if name in parties or has_word_of(name, "votes") or is_name_of(name, "remainder")
        if _has_counts(text.iloc[:, index])
    ]
    if others:
        problem = (
            f"{table.name} has a block of columns for each candidate, and also the counts "
            f"{format_labels(others)}."
        )
        remedy = t"To read only the blocks, give {replace(IGNORE, value=others)}."
        if (names := text.columns[indices]).is_unique:
            remedy = t"{remedy} To read only those counts, give {replace(IGNORE, value=[*names])}."
        raise InputError(Message(problem, "ambiguous_shape", subject=table.name, remedy=remedy))


def _stack_blocks(
    table: TextTable, blocks: _Blocks, labels: list[str], counts: list[str]
) -> TextTable:
    text, defined = table.text, set(map(normalize_name, table.layout.columns))
    names = {}
    if "votes" not in defined:
        names[_select_vote_field(table.name, list(blocks), counts)] = "votes"
    parties = [name for name in labels if is_name_of(name, "party")] or labels[: len(labels) == 1]
    if parties and "party" not in defined:
        names[parties[0]] = "party"

    block_count, slices = max(map(len, blocks.values())), []
    digits = max(2, len(str(block_count)))
    has_names = "candidate" in defined or any(is_name_of(x, "candidate") for x in labels)
    for block in range(block_count):
        indices = {name: x[block] for name, x in blocks.items() if block < len(x)}
        fields = text.iloc[:, list(indices.values())].set_axis(list(indices), axis=1)
        positions = np.flatnonzero(
            fields[fields.columns.intersection(labels + counts)].ne("").any(axis=1)
        )
        fields = fields.set_axis(range(len(text))).iloc[positions]
        if not has_names:  # the block's number tells a party's candidates apart
            has_label = fields.filter(labels).ne("").any(axis=1)
            fields["candidate"] = has_label.map({True: f"Candidate {block + 1}", False: ""})
        slices.append(fields)
    stacked = pd.concat(slices, keys=range(1, block_count + 1)).fillna("")
    stacked = stacked.sort_index(level=1).rename(columns=names)
    numbers, positions = (stacked.index.get_level_values(k).to_numpy() for k in (0, 1))
    shared = text.iloc[positions, np.setdiff1d(range(text.shape[1]), np.concat([*blocks.values()]))]
    index = pd.Index(np.round(shared.index + numbers / 10**digits, digits))
    notes = Notes(table.name, table.notes)
    notes.add("candidate_blocks", f"read {block_count} blocks of {format_labels(blocks, 12)}.")
    text = pd.concat([stacked.set_axis(index), shared.set_axis(index)], axis=1)
    return replace(table, text=text, notes=tuple(notes))


def _select_vote_field(table_name: str, fields: list[str], counts: list[str]) -> str:
    if len(named := [name for name in counts if is_name_of(name, "votes")]) == 1:
        return named[0]
    choices = named or counts
    text = (
        f"{table_name} has a block of the columns {format_labels(fields, 12)} for each candidate. "
        f"The votes may be in {format_labels(choices)}."
    )
    remedy = t"Name the column, as with {replace(COLUMNS, value={'votes': choices[-1]})}."
    raise InputError(Message(text, "unknown_block_votes", subject=table_name, remedy=remedy))
