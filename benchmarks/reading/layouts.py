"""Arrange an election in rows and columns, as a publisher would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from reading.cases import Case
from reading.elections import Election, draw_candidates


@dataclass(frozen=True)
class Count:
    """A cell with a number of votes or people, or NaN for none."""

    value: float


@dataclass(frozen=True)
class Share:
    """A cell with a ratio, which is written as a percentage or as a fraction."""

    numerator: float
    denominator: float
    is_percentage: bool = True


type Cell = str | int | Count | Share
type Row = list[tuple[str, Cell]]  # each cell with the name of its column


@dataclass(frozen=True)
class Place:
    """A unit or a sum of units, with its labels by level, and its counts as in `Election`."""

    labels: dict[str, str | int]
    votes: np.ndarray
    invalid: np.ndarray
    electorate: float

    def select_mode(self, index: int) -> Place:
        """Return the counts of one mode of voting."""
        return replace(self, votes=self.votes[:, [index]], invalid=self.invalid[:, [index]])


def get_choice_labels(case: Case, election: Election) -> list[str]:
    """Return the label under which each choice's votes must be read."""
    return election.candidates if case["choice_labels"] == "candidate" else election.parties


def arrange_table(case: Case, elections: Sequence[Election]) -> list[list[Cell]]:
    """Return the header and the rows of a table with one election for each office."""
    arrange_place = {"wide": _arrange_wide, "long": _arrange_long, "blocks": _arrange_blocks}
    rows: list[Row] = []
    for office, election in zip(case.choose_term("offices"), elections, strict=False):
        office_cells = [(case.choose_term("office"), office)] if len(elections) > 1 else []
        previous_area = None
        for place in _list_places(case, election):
            for cells in arrange_place[case["shape"]](case, election, place):
                labels = dict(place.labels)
                is_repeated = "unit" in labels and labels.get("area", "") == previous_area
                previous_area = labels.get("area")
                if case["area_on_first_row_only"] and is_repeated:
                    labels["area"] = ""
                rows.append(_arrange_labels(case, labels, len(rows)) + office_cells + cells)
    header = [name for name, _ in max(rows, key=len)]
    return [header, *([cell for _, cell in row] + [""] * (len(header) - len(row)) for row in rows)]


def _list_places(case: Case, election: Election) -> list[Place]:
    """Return the units, with any totals and subtotals among them."""
    levels = case["levels"].split()
    keys = [*levels, "area_number"]
    if "unit" in levels and case["unit_labels"] == "both":
        keys.append("unit_name")
    counts = election.votes, election.invalid, election.electorate
    units = list(map(Place, election.units[keys].to_dict("records"), *counts, strict=True))

    def insert_totals(members: list[Place], depth: int) -> list[Place]:
        places = members
        if depth < len(levels) - 1:
            groups = groupby(members, lambda place: place.labels[levels[depth]])
            places = [x for _, group in groups for x in insert_totals(list(group), depth + 1)]
        if position := case["subtotal_rows" if depth else "total_row"]:
            total = _sum_places(case, members, levels, depth)
            return [total, *places] if position == "above" else [*places, total]
        return places

    return insert_totals(units, 0)


def _sum_places(case: Case, members: list[Place], levels: list[str], depth: int) -> Place:
    """Return the total of `members`, which share their labels of the first `depth` levels."""
    first = members[0].labels
    labels = dict.fromkeys(first, "") | {level: first[level] for level in levels[:depth]}
    if "area" in levels[:depth] or levels == ["unit"]:
        labels["area_number"] = first["area_number"]
    word = case.choose_term("subtotal" if depth else "total")
    name = first[levels[depth - 1]] if depth else "Westmark"
    texts = {"word": word, "word and place": f"{name} {word}", "place": name, "blank": ""}
    level = levels[depth]
    if level == "unit" and "unit_name" in labels:
        level = "unit_name"
    labels[level] = texts[case["total_label"]]
    votes = np.array([place.votes for place in members])
    summed_votes = np.where(np.isnan(votes).all(axis=0), np.nan, np.nansum(votes, axis=0))
    invalid = sum(place.invalid for place in members)
    return Place(labels, summed_votes, invalid, sum(place.electorate for place in members))


def _arrange_labels(case: Case, labels: dict[str, str | int], row_index: int) -> Row:
    identifiers = {"year": 2024, "date": "2024-05-05", "row_number": row_index + 1, **labels}
    row = [(case.choose_term(key), identifiers[key]) for key in [case["identifier"]] if key]
    for key in ("region", "area", "unit", "unit_name"):
        if key in labels:
            term = "unit_number" if key == "unit" and "unit_name" in labels else key
            row.append((case.choose_term(term), labels[key]))
    return row


def _arrange_ballot_counts(case: Case, place: Place) -> Row:
    """Return the electorate, the voters, and the invalid and valid ballots that the file has."""
    valid, invalid = np.nansum(place.votes), place.invalid.sum(axis=1)
    counts = []
    if case["electorate"]:
        counts.append((case.choose_term("electorate"), place.electorate))
    if case["voters"]:
        counts.append((case.choose_term("voters"), valid + invalid.sum()))
    if case["invalid"] == "one count":
        counts.append((case.choose_term("invalid"), invalid.sum()))
    elif case["invalid"]:
        counts += zip(case.choose_term("invalid_parts"), invalid, strict=True)
    if case["valid"] or has_shares(case):
        counts.append((case.choose_term("valid"), valid))
    return [(name, Count(count)) for name, count in counts]


def _arrange_derived_columns(case: Case, election: Election, place: Place) -> Row:
    votes, row = np.nan_to_num(place.votes.sum(axis=1)), []
    if case["turnout"]:
        turnout = Share(votes.sum() + place.invalid.sum(), place.electorate)
        row.append((case.choose_term("turnout"), turnout))
    if case["derived_column"] == "postal" and not case["modes"]:
        row.append((case.choose_term("postal"), Count(np.nansum(place.votes[:, 1]))))
    elif case["derived_column"] == "majority":
        second, first = np.argsort(votes)[-2:]
        row.append((case.choose_term("winner"), get_choice_labels(case, election)[first]))
        row.append((case.choose_term("majority"), Count(votes[first] - votes[second])))
    return row


def has_shares(case: Case) -> bool:
    """Return whether the parties' columns hold fractions of a column of totals."""
    return case["values"] == "shares" and case["shape"] == "wide" and not case["modes"]


def _split_modes(case: Case, place: Place, direction: str) -> Iterator[tuple[str, Place]]:
    """Yield each mode that has its own row or column, or else one with an empty name."""
    if not (case["modes"] or "").startswith(direction):
        yield "", place
        return
    for index, mode in enumerate(case.choose_term("modes")):
        yield mode, place.select_mode(index)
    if case["modes"].endswith("total"):
        yield case.get_term("total")[0], place


def _order_cells(case: Case, bookkeeping: Row, choices: Row) -> Row:
    is_before = case["bookkeeping_position"] == "before"
    return bookkeeping + choices if is_before else choices + bookkeeping


def _arrange_wide(case: Case, election: Election, place: Place) -> Iterator[Row]:
    percentage_template = case.choose_term("party_percentage")
    for row_mode, part in _split_modes(case, place, "rows"):
        choices: Row = []
        valid, column_modes = np.nansum(part.votes), list(_split_modes(case, part, "columns"))
        for index, label in enumerate(get_choice_labels(case, election)):
            votes = part.votes[index].sum()
            if has_shares(case):
                choices.append((label, Share(votes, valid, is_percentage=False)))
                continue
            for mode, counts in column_modes:
                choices.append((f"{label} {mode}".strip(), Count(counts.votes[index].sum())))
            if case["percentages"]:
                choices.append((percentage_template.format(label), Share(votes, valid)))
        bookkeeping = _arrange_ballot_counts(case, part)
        bookkeeping += _arrange_derived_columns(case, election, part)
        mode_cells = [(case.choose_term("mode"), row_mode)] if row_mode else []
        yield mode_cells + _order_cells(case, bookkeeping, choices)


def _list_choices(case: Case, election: Election, place: Place) -> Iterator[tuple[int, Row]]:
    """Yield the index and the label cells of each choice that is on the ballot in `place`."""
    candidates, columns = election.candidates, case["choice_labels"]
    has_wider_totals = case["total_row"] or (case["subtotal_rows"] and "region" in place.labels)
    if columns.startswith("both") and not has_wider_totals:
        candidates = draw_candidates(case, len(candidates), str(place.labels.get("area", "")))
    party_name, candidate_name = case.choose_term("party"), case.choose_term("candidate")
    for index in np.flatnonzero(~np.isnan(place.votes[:, 0])):
        candidate = [(candidate_name, candidates[index])] if columns != "party" else []
        party = [(party_name, election.parties[index])] if columns != "candidate" else []
        yield index, candidate + party


def _arrange_long(case: Case, election: Election, place: Place) -> Iterator[Row]:
    has_count_rows = case["long_bookkeeping"] == "rows" and not case["modes"]
    ballot_counts = _arrange_ballot_counts(case, place)
    bookkeeping = [] if has_count_rows else ballot_counts
    bookkeeping = bookkeeping + _arrange_derived_columns(case, election, place)
    votes_name, percentage_name = case.choose_term("votes"), case.choose_term("percentage")
    valid, choices = np.nansum(place.votes), list(_list_choices(case, election, place))
    for index, labels in choices:
        for row_mode, part in _split_modes(case, place, "rows"):
            cells = labels + ([(case.choose_term("mode"), row_mode)] if row_mode else [])
            for mode, counts in _split_modes(case, part, "columns"):
                is_duplicate = mode in dict(bookkeeping)
                name = mode if mode and not is_duplicate else votes_name
                cells.append((name, Count(counts.votes[index].sum())))
            if case["percentages"]:
                cells.append((percentage_name, Share(part.votes[index].sum(), valid)))
            yield _order_cells(case, bookkeeping, cells)
    for label, count in ballot_counts if has_count_rows else ():
        first_name, *other_names = (name for name, _ in choices[0][1])
        cells = [(first_name, label), *((name, "") for name in other_names), (votes_name, count)]
        if case["percentages"]:
            cells.append((percentage_name, ""))
        yield _order_cells(case, bookkeeping, cells)


def _arrange_blocks(case: Case, election: Election, place: Place) -> Iterator[Row]:
    """Yield one row, with a block of columns for each choice, in the ballot order of the area."""
    row = _arrange_ballot_counts(case, place) + _arrange_derived_columns(case, election, place)
    choices = list(_list_choices(case, election, place))
    case.create_rng(f"ballot order {place.labels.get('area')}").shuffle(choices)
    header_style = case.create_rng("block header").choice(["numbered", "repeated", "first only"])
    for position, (index, labels) in enumerate(choices, 1):
        votes = place.votes[index].sum()
        cells = [*labels, (case.choose_term("votes"), Count(votes))]
        if case["percentages"]:
            cells.append((case.choose_term("percentage"), Share(votes, np.nansum(place.votes))))
        templates = {"numbered": f"{{}} {position}", "first only": "{}" if position == 1 else ""}
        row += [(templates.get(header_style, "{}").format(name), cell) for name, cell in cells]
    yield row
