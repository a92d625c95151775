"""The balance of an input: what became of every count in it."""

from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from mrpei.core.messages import Message

type Status = Literal["read", "sum", "excluded", "possible_sum", "unread", "implausible"]

_STATUS_WORDING = {
    "read": "read",
    "sum": "proved to be sums",
    "excluded": "excluded by options",
    "possible_sum": "set aside as possible sums",
    "unread": "not read",
    "implausible": "set aside as implausible",
}


@dataclass(frozen=True)
class BalanceEntry:
    """Some counts of an input, and whether they were read, proved to be sums, or excluded.

    Only a refused input has a ``possible_sum``. ``unread`` is for other columns of long returns,
    and ``implausible`` for declared votes that a forecast does not use.
    """

    status: Status
    description: str
    count: float


@dataclass(frozen=True)
class Balance:
    """Accounts for `total`, the sum of an input's counts before any was read or dropped.

    `noun` is what it counts, such as ``votes``. The entries must add up to `total`.

    Examples
    --------
    >>> entries = BalanceEntry("read", "parties", 900), BalanceEntry("sum", "row 7", 900)
    >>> Balance("votes", 1800, entries).to_note("a.csv")
    'a.csv: of 1,800 votes in the file, 900 read (parties); 900 proved to be sums (row 7).'
    """

    noun: str
    total: float
    entries: tuple[BalanceEntry, ...]

    def __post_init__(self) -> None:
        accounted = sum(entry.count for entry in self.entries)
        if abs(accounted - self.total) > 1e-9 * abs(self.total) + 1e-6:
            raise AssertionError(f"The entries sum to {accounted}, not to the total: {self}.")

    def set_aside(self, entry: BalanceEntry) -> Balance:
        """Return the balance with the count of `entry` moved there from the first entry."""
        first, *others = self.entries
        remainder = replace(first, count=first.count - entry.count)
        return replace(self, entries=tuple(x for x in (remainder, *others, entry) if x.count))

    def to_frame(self) -> pd.DataFrame:
        """Return the entries, with the columns ``status``, ``description`` and ``count``."""
        return pd.DataFrame(map(vars, self.entries), columns=["status", "description", "count"])

    def to_note(self, table_name: str) -> Message:
        """Return the balance as a note, which a fit stores with its other notes."""
        parts = "; ".join(
            f"{entry.count:,.0f} {_STATUS_WORDING[entry.status]} ({entry.description})"
            for entry in self.entries
            if entry.count
        )
        text = f"{table_name}: of {self.total:,.0f} {self.noun} in the file, {parts}."
        return Message(text, "balance", subject=table_name, affected_count=self.total)
