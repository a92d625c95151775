"""The columns of counts in returns, with what is known so far about the role of each."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from mrpei.data.count_names import classify_label, fold_label
from mrpei.data.labels import NONVOTER
from mrpei.data.table import match_pattern
from mrpei.io.files.layout import Layout
from mrpei.io.returns.sums import Counts

type Role = Literal["party", "sum", "other", "electorate", "voters", "valid", "invalid"]

BALLOT_COUNTS: list[Role] = ["electorate", "voters", "valid", "invalid"]
# A column with a name of these kinds is a party, unless the counts say otherwise.
DEFAULT_PARTY_KINDS = ("", "ambiguous_total", "ambiguous_identifier", "subtotal")
TOTAL_KINDS = ("valid", "total", "subtotal", "ambiguous_total")
INVALID_KINDS = ("invalid", "blank")
_NEGATION_PATTERN = r"(not|non|un|in|nicht|no) ?"


class CountColumns:
    """A table of `counts` by unit, and the findings on its columns.

    Attributes
    ----------
    kinds
        What each label suggests, as in `classify_label`. Other kinds are ``nonvoter``,
        ``declared`` for invalid ballots that the layout calls a party, and ``proved`` for a party
        that is part of the total.
    roles
        Each column's role. ``other`` is for numbers that are no votes.
    reasons, doubts
        Why a column is set aside, and why one may be no party.
    renamed
        The columns that `Layout.rename` names exactly, which makes them parties.
    total, addends
        The column that tells which are the parties, and the columns that add up to it.
    subtotals
        The addends of each column that has no well-known name and is proved to be a sum.
    """

    def __init__(self, counts: pd.DataFrame, layout: Layout, is_long: bool) -> None:
        self.counts, self.is_long = counts, is_long
        self._values = np.asfortranarray(counts.fillna(0), float)
        self._indices = {str(label): index for index, label in enumerate(counts)}
        self.has_fractions = any((column % 1).any() for column in self._values.T)
        self.renamed = self._indices.keys() & {*layout.rename, layout.rename.get("")}
        self.kinds = _classify_columns(list(self._indices), layout, self.renamed)
        self.roles: dict[str, Role] = dict.fromkeys(self._indices, "party")
        self.roles |= {name: name for name in BALLOT_COUNTS if self.kinds.get(name)}
        self.reasons: dict[str, str] = {}
        self.doubts: dict[str, str] = {}
        self.total: str | None = None
        self.addends: list[str] = []
        self.subtotals: dict[str, list[str]] = {}

    @property
    def total_kind(self) -> str | None:
        """The kind of the label of `total`, if there is one."""
        return None if self.total is None else self.kinds[self.total]

    def list_undecided(self, *kinds: str) -> list[str]:
        """Return the columns of `kinds` that are neither set aside nor in doubt."""
        return [
            label
            for label, kind in self.kinds.items()
            if kind in kinds and self.roles[label] == "party" and label not in self.doubts
        ]

    def get_values(self, labels: Sequence[str]) -> Counts:
        """Return the columns `labels`, with 0 for an empty count."""
        return self._values[:, [self._indices[label] for label in labels]]

    def get_column(self, label: str) -> Counts:
        """Return one column, with 0 for an empty count."""
        return self._values[:, self._indices[label]]

    def sum_columns(self, labels: Collection[str]) -> Counts:
        """Return each unit's sum of the columns `labels`."""
        return self._values @ self.counts.columns.isin(labels)

    def set_aside(self, label: str, role: Role, reason: str = "") -> None:
        """Give a column a role other than ``party``."""
        self.roles[label], self.reasons[label] = role, reason
        self.doubts.pop(label, None)


def _classify_columns(labels: list[str], layout: Layout, renamed: set[str]) -> dict[str, str]:
    """Return the kind of each label, which is empty for those that `layout` calls parties."""
    patterns = [x for item in layout.parties for x in (item, *re.split(r"\.\.|, ?", item))]
    declared = {
        x for pattern in (*patterns, *layout.rename) for x in match_pattern(pattern, labels)
    }
    kinds = {label: classify_label(label) for label in labels}
    for label, kind in kinds.items():
        if label in BALLOT_COUNTS:
            continue
        if label == NONVOTER:
            kinds[label] = "nonvoter"
        elif kind.endswith("electorate") and _has_negation(label, labels):
            kinds[label] = ""
        elif label in renamed or (label in declared and kind not in TOTAL_KINDS):
            kinds[label] = "declared" if kind in INVALID_KINDS else ""
    if {*DEFAULT_PARTY_KINDS, "declared"}.isdisjoint(kinds.values()):
        # The table divides people by mode of voting or by turnout, and not by party.
        groups = ["part", "ambiguous_electorate"]
        groups += ["voters", "turnout"] if NONVOTER in labels else []
        kinds |= {label: "" for label in labels if kinds[label] in groups}
    return kinds


def _has_negation(label: str, labels: Collection[str]) -> bool:
    """Return whether another label negates `label`, as in a table of two groups of people."""
    pattern = re.compile(_NEGATION_PATTERN + re.escape(fold_label(label).split()[0]))
    return any(pattern.match(fold_label(other)) for other in labels)
