"""Which party is which: across two elections, across areas, and which categories are no party."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import pandas as pd

from mrpei.core.errors import InputError
from mrpei.core.messages import Argument
from mrpei.data.labels import NOT_PARTIES, require_known
from mrpei.data.returns_words import split_words
from mrpei.data.schemas import load_count_names, load_transition_words

type SameParty = Mapping[str, str | Sequence[str]]
type Bloc = str | Collection[str]  # a string has "+" between the labels
type Links = frozenset[tuple[str, str]]

OTHER = "Other"
AREA_PAIR_COLUMNS = ["area", "from", "to", "total_label"]

_SAME_PARTY = Argument("same_party")
_BALLOT_POSITION = re.compile(r"(\D*)[0-3]?\d")
# A label with this fraction of its pairs in one party is that party's in every area. Below it,
# the label is a ballot position or the name of several candidates, and each area decides.
_MIN_AGREEMENT = 0.8


def is_other(label: str) -> bool:
    """Return whether `label` names the remainder of small parties."""
    return label.casefold().rstrip(".") in load_transition_words()["other"]


def has_topic_word(label: str, topic: str) -> bool:
    """Return whether any word of `label` is one of a topic of ``transition_words.toml``."""
    return not set(split_words(label)).isdisjoint(load_transition_words()[topic])


@lru_cache(maxsize=10_000)
def is_local_label(label: str) -> bool:
    """Return whether `label` is a ballot position or the like, and so another party in each area.

    Examples
    --------
    >>> [is_local_label(x) for x in ("List 1", "D3", "Independent", "D66", "Linke Liste")]
    [True, True, True, False, False]
    """
    match = _BALLOT_POSITION.fullmatch(label.strip())
    words = split_words(match[1]) if match else split_words(label)
    vocabulary = load_transition_words()
    known = {*vocabulary["unaffiliated"], *(vocabulary["position"] if match else ())}
    return bool(match or words) and known.issuperset(words)


def is_exhausted(label: str) -> bool:
    """Return whether `label` names the ranked ballots that reach no finalist."""
    return has_topic_word(label, "exhausted")


def is_invalid(label: str) -> bool:
    """Return whether `label` names blank, invalid or exhausted ballots.

    Examples
    --------
    >>> [is_invalid(x) for x in ("Blancs et nuls", "Inactive ballots", "Joe Blank")]
    [True, True, False]
    """
    vocabulary = load_transition_words()
    words = set(split_words(label)).difference(
        vocabulary["conjunction"], load_count_names()["neutral"]
    )
    return is_exhausted(label) or (bool(words) and words.issubset(vocabulary["invalid"]))


@lru_cache(maxsize=10_000)
def is_party(label: str) -> bool:
    """Return whether `label` names a party, and not non-voters, invalid ballots or a remainder."""
    return not (label in NOT_PARTIES or is_other(label) or is_invalid(label))


def find_other_label(labels: Collection[str]) -> str:
    """Return the label that `labels` use for the remainder, or else ``Other``."""
    return next(filter(is_other, labels), OTHER)


def list_links(same_party: SameParty | None) -> list[tuple[str, str]]:
    """Return the (earlier, later) pairs that `same_party` states."""
    links: list[tuple[str, str]] = []
    for old, later in (same_party or {}).items():
        labels = [later] if isinstance(later, str) else later or []
        if not isinstance(labels, Sequence) or (len(labels) > 1 and not all(labels)):
            raise InputError(
                t"{_SAME_PARTY} must give {old!r} one or several later labels, or an empty one "
                t"alone; got {later!r}."
            )
        links += [(old, new) for new in dict.fromkeys(labels) if new]
    return links


def select_own_rows(links: Iterable[tuple[str, str]], sizes: pd.Series) -> dict[str, str]:
    """Return one earlier label for each later one in `links`: the equal one, or else the largest.

    In a run-off that is the finalist, whom the others only endorse.
    """
    ranked = sorted(links, key=lambda link: (link[0] == link[1], sizes.get(link[0], 0), link[0]))
    return {new: old for old, new in ranked}


@dataclass(frozen=True, eq=False)
class Parties:
    """The later categories that are the same party as each earlier one.

    Attributes
    ----------
    pairs
        Earlier label to later label, in every area: equal labels, and those the user stated.
    unpaired
        Earlier labels that the user stated to have no later category.
    area_pairs
        By area, earlier label to later label, as found from the votes: a party and its candidate.
    total_labels
        For each party in `area_pairs`, the label of its later categories in a sum over areas.
    splits
        The (earlier, later) pairs of an earlier label besides the one in `pairs`.
    blocs
        Disjoint sets of parties that are close to each other, by the labels of either election.
    order
        Parties from one end of a spectrum to the other, by the labels of either election.
    is_run_off
        Whether the later parties are finalists, so that the other earlier ones have no partner.
    """

    pairs: Mapping[str, str] = field(default_factory=dict)
    unpaired: frozenset[str] = frozenset()
    area_pairs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    total_labels: Mapping[str, str] = field(default_factory=dict)
    splits: Links = frozenset()
    blocs: tuple[frozenset[str], ...] = ()
    order: tuple[str, ...] = ()
    is_run_off: bool = False

    @property
    def links(self) -> Links:
        """All (earlier, later) pairs that hold in every area. A label may be in several."""
        return self.splits.union(self.pairs.items())

    @classmethod
    def match_labels(
        cls,
        before: Collection[str],
        after: Collection[str] | None,
        same_party: SameParty | None = None,
    ) -> Self:
        """Pair equal labels, and those in `same_party`, where an empty string means no partner.

        An earlier label in `same_party` has only the partners that it is given there. `after` is
        None if the later categories are not known yet.

        Examples
        --------
        >>> Parties.match_labels(["A", "D66", "PDS"], ["A", "D66", "Left"], {"PDS": "Left"}).pairs
        {'A': 'A', 'D66': 'D66', 'PDS': 'Left'}
        >>> sorted(Parties.match_labels(["A", "B"], ["A", "C"], {"B": ["A", "C"]}).links)
        [('A', 'A'), ('B', 'A'), ('B', 'C')]
        """
        given, links = set(same_party or ()), list_links(same_party)
        targets = [new for _, new in links]
        later = [*before, *targets] if after is None else after
        require_known(given, before, t"{_SAME_PARTY} names what is not in the earlier election")
        require_known(targets, later, t"{_SAME_PARTY} names what is not in the later election")
        pairs = {label: label for label in before if label in later and label not in given}
        for old, new in links:
            pairs.setdefault(old, old if (old, old) in links else new)
        splits = frozenset(links).difference(pairs.items())
        return cls(pairs, frozenset(given.difference(pairs)), splits=splits)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Return the stated pairs of a fit."""
        splits = frozenset((old, new) for old, new in settings.get("party_splits", ()))
        return cls(settings["party_pairs"], frozenset(settings["unpaired"]), splits=splits)

    def to_settings(self) -> dict[str, Any]:
        """Return all that was stated, as JSON values."""
        return {
            "party_pairs": dict(self.pairs),
            "party_splits": sorted(map(list, self.splits)),
            "unpaired": sorted(self.unpaired),
            "blocs": list(map(sorted, self.blocs)),
            "order": list(self.order),
        }

    def get_links(self, area: str | None = None) -> Links:
        """Return every (earlier, later) pair in `area`, or by default in the sum over areas."""
        return self.splits.union(self.get_pairs(area).items())

    def get_pairs(self, area: str | None = None) -> dict[str, str]:
        """Return earlier label to later label in `area`, or by default in the sum over areas."""
        inferred = self.total_labels if area is None else self.area_pairs.get(area, {})
        return {**self.pairs, **inferred}

    def get_candidates(self, area: str) -> dict[str, str]:
        """Return the party of each later label in `area` that a sum over areas replaces."""
        pairs = self.get_pairs(area)
        return {
            pairs[old]: old
            for old, label in self.total_labels.items()
            if pairs.get(old, label) != label
        }

    def label_by_party(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Replace each candidate in the column ``to`` by the label of their party's total."""
        labels = {
            (area, new): self.total_labels[old]
            for area in cells["area"].unique()
            for new, old in self.get_candidates(area).items()
        }
        keys = zip(cells["area"], cells["to"], strict=True)
        return cells.assign(to=pd.array([labels.get(key, key[1]) for key in keys], "str"))

    def accept_vote_pairs(
        self, vote_pairs: pd.DataFrame, cells: pd.DataFrame, tested_areas: Collection[str]
    ) -> Self:
        """Add those correlated pairs that identify a party's candidate, or its new name.

        `vote_pairs` and `cells` have the columns ``area``, ``from`` and ``to``: the pairs found in
        `tested_areas`, and every area's cells. A pair is rejected if its column is another party,
        or is unpaired in most of the tested areas that have it.
        """
        reserved = {*cells["from"].unique(), *(new for _, new in self.links)}
        vote_pairs = vote_pairs[
            vote_pairs["from"].map(is_party).astype(bool)
            & vote_pairs["to"].map(is_party).astype(bool)
            & ~vote_pairs["to"].isin(reserved)
        ]
        if vote_pairs.empty:
            return self
        ballots = cells[["area", "to"]].drop_duplicates()
        areas_by_label = ballots.groupby("to")["area"].agg(list).to_dict()
        assignments = []
        for label, pairs in vote_pairs.groupby("to"):
            areas, counts = areas_by_label[label], pairs["from"].value_counts()
            if 2 * len(pairs) < len(set(areas).intersection(tested_areas)):
                continue
            if counts.iloc[0] >= _MIN_AGREEMENT * len(pairs):
                pairs = pd.DataFrame({"area": areas, "from": counts.index[0], "to": label})
            assignments.append(pairs[["area", "from", "to"]].assign(support=counts.iloc[0]))
        if not assignments:
            return self
        accepted = pd.concat(assignments).merge(
            vote_pairs[["area", "from", "to"]], how="left", indicator="source"
        )
        # A party has one later category in an area: the stated one, or else the best supported.
        stated = set(ballots.itertuples(index=False, name=None))
        keys = zip(accepted["area"], accepted["from"].map(self.pairs), strict=True)
        accepted = accepted[[key not in stated for key in keys]]
        accepted = accepted.sort_values(["support", "source"], ascending=False, kind="stable")
        accepted = accepted.drop_duplicates(["area", "from"])
        labels = self._choose_total_labels(accepted, areas_by_label, ballots["area"].nunique())
        return self.replace_area_pairs(accepted.assign(total_label=accepted["from"].map(labels)))

    def _choose_total_labels(
        self, accepted: pd.DataFrame, areas_by_label: Mapping[str, list[str]], area_count: int
    ) -> dict[str, str]:
        """Keep a later label that is one party's in most areas. Else use the earlier label."""
        labels = {}
        for party, later in accepted.groupby("from")["to"]:
            label = self.pairs.get(party, later.iloc[0])
            is_exclusive = party in self.pairs or accepted["to"].eq(label).equals(
                accepted["from"].eq(party)
            )
            if is_exclusive and 2 * len(areas_by_label.get(label, ())) > area_count:
                labels[party] = label
            elif party in areas_by_label and self.pairs.get(party) != party:
                labels[party] = f"{party} candidates"  # the later `party` is another one
            else:
                labels[party] = party
        return labels

    def replace_area_pairs(self, table: pd.DataFrame) -> Self:
        """Return a copy with the pairs of a table that `tabulate_area_pairs` made."""
        area_pairs: dict[str, dict[str, str]] = {}
        total_labels = {}
        for area, old, new, label in table[AREA_PAIR_COLUMNS].to_numpy().tolist():
            area_pairs.setdefault(area, {})[old] = new
            total_labels[old] = label
        return replace(self, area_pairs=area_pairs, total_labels=total_labels)

    def tabulate_area_pairs(self) -> pd.DataFrame:
        """Return `area_pairs` and `total_labels` as one table."""
        rows = [
            (area, old, new, self.total_labels[old])
            for area, pairs in self.area_pairs.items()
            for old, new in pairs.items()
        ]
        return pd.DataFrame(rows, columns=AREA_PAIR_COLUMNS)

    def rename_earlier_votes(self, votes: pd.DataFrame) -> pd.DataFrame:
        """Give the columns of earlier votes their later labels, and sum those that merged."""
        labels = votes.columns.map(lambda label: self.pairs.get(label, label))
        return votes.T.groupby(labels, sort=False).sum(min_count=1).T
