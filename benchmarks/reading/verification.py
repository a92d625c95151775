"""Compare what mrpei reads from a case's file with the true table."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from reading.cases import SIMPLEST_FEATURES, Case
from reading.elections import Election, draw_election
from reading.files import write_table
from reading.layouts import arrange_table, get_choice_labels, has_shares
from reading.remedies import follow_remedies


class Outcome(StrEnum):
    """What became of a file, from the worst to the best."""

    WRONG = "wrong totals with no option"
    WRONG_REMEDY = "wrong totals with the remedy"
    EXCEPTION = "unhandled exception"
    NO_REMEDY = "refused with no working remedy"
    REMEDIED = "right with the remedy"
    RIGHT = "right with no option"


@dataclass(frozen=True)
class Verdict:
    """A case's outcome, with the code of its first refusal and the output that explains it."""

    case: Case
    path: Path
    outcome: Outcome
    refusal_code: str = ""
    explanation: str = ""

    @property
    def is_failure(self) -> bool:
        """Whether the true table could not be obtained, or a false one was accepted."""
        return self.outcome not in (Outcome.RIGHT, Outcome.REMEDIED)


def verify_case(case: Case, directory: Path) -> Verdict:
    """Write the case's file in `directory`, and read it, with the remedies of any refusals."""
    office_count = 2 if case["second_office"] and case["shape"] == "long" else 1
    elections = [draw_election(case, index) for index in range(office_count)]
    path = write_table(case, arrange_table(case, elections), directory)
    outcome, code, transcript = Outcome.NO_REMEDY, "", []
    try:
        for attempt in follow_remedies([str(path), "--as", "returns"]):
            transcript.append(f"$ mrpei check {' '.join(attempt.options)}\n{attempt.output}")
            if not attempt.is_accepted:
                if attempt.inspection and not attempt.options:
                    code = getattr(attempt.inspection.problems[0], "code", "") or "no code"
                continue
            table = attempt.inspection.files[0].table
            differences = [describe_difference(case, election, table) for election in elections]
            if not all(differences):
                outcome = Outcome.REMEDIED if attempt.options else Outcome.RIGHT
                break
            outcome = Outcome.WRONG_REMEDY if attempt.options else Outcome.WRONG
            transcript.append(f"WRONG: {differences[0]}\n")
    except Exception:
        outcome = Outcome.EXCEPTION
        transcript.append(traceback.format_exc(limit=-3))
    return Verdict(case, path, outcome, code, "".join(transcript))


def describe_difference(case: Case, election: Election, table: pd.DataFrame) -> str:
    """Say how `table` differs from the true votes by unit and party, or return an empty string.

    Units and parties with no votes may be absent, and a unit may have any of its labels.
    """
    table = table.set_index(["area", "unit"])
    actual = _drop_zeros(table.drop(columns="Nonvoter", errors="ignore"))
    by_choice = pd.DataFrame(election.votes.sum(axis=2).T, get_choice_labels(case, election))
    expected = _drop_zeros(by_choice.groupby(level=0).sum().T)
    # Fractional votes may be rounded to whole ones.
    tolerance = 1 if case["values"] == "prorated" or has_shares(case) else 0
    optional_parties = set(expected.columns[expected.max() < tolerance])
    if differing := (set(actual.columns) ^ set(expected.columns)) - optional_parties:
        return f"the parties differ in {sorted(differing)}"
    if expected.empty:
        return ""
    for keys in _list_unit_keys(case, election):
        required = keys[expected.index[expected.max(axis=1) >= tolerance]]
        if keys.is_unique and actual.index.isin(keys).all() and required.isin(actual.index).all():
            break
    else:
        return (
            f"expected {len(expected)} units with {expected.sum(axis=None):,.0f} votes; "
            f"got {len(actual)} with {actual.sum(axis=None):,.0f}, such as {actual.index[0]}"
        )
    expected = expected.set_axis(keys[expected.index])
    errors = actual.sub(expected, fill_value=0).abs().stack()
    if errors.max() > tolerance:
        return f"the votes of {errors.idxmax()} are off by {errors.max():,}"
    if "Nonvoter" in table:
        electorate = pd.Series(election.electorate, keys)[actual.index]
        if not np.allclose(table.loc[actual.index].sum(axis=1), electorate, 0, 2 * tolerance):
            return "the votes and non-voters don't add up to the electorate"
    return ""


def _drop_zeros(votes: pd.DataFrame) -> pd.DataFrame:
    votes = votes.fillna(0)
    return votes.loc[votes.any(axis=1), votes.any()]


def _list_unit_keys(case: Case, election: Election) -> Iterator[pd.MultiIndex]:
    """Yield each (area, unit) index that identifies the units by labels that the file has."""
    labels = election.units.astype(str).assign(all="all")
    areas = ["area", "all", "area_number", "region"]
    units = ["area", "area_number"] if case["levels"] == "area" else ["unit", "unit_name"]
    for pair in [*product(areas, [*units, "all"]), *product(units, ["all"])]:
        yield pd.MultiIndex.from_frame(labels[list(pair)], names=["area", "unit"])


def minimize_case(verdict: Verdict, directory: Path) -> Verdict:
    """Simplify each feature in turn, as long as the outcome and the refusal stay the same."""
    for name, simplest in SIMPLEST_FEATURES.items():
        if verdict.case[name] != simplest:
            case = replace(verdict.case, features={**verdict.case.features, name: simplest})
            simpler = verify_case(case, directory)
            if (simpler.outcome, simpler.refusal_code) == (verdict.outcome, verdict.refusal_code):
                verdict = simpler
    return verify_case(verdict.case, directory)  # rewrites the file
