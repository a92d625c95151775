"""Decide what the two sides of a transition table are, from the user's options or the returns."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument, Message
from mrpei.data.elections import (
    MIN_CORRELATION,
    MIN_UNITS,
    KindName,
    TableKind,
    Voters,
    correlate_shares,
)
from mrpei.data.labels import NONVOTER
from mrpei.data.parties import (
    Links,
    has_topic_word,
    is_exhausted,
    is_invalid,
    is_party,
    select_own_rows,
)
from mrpei.data.ranges import parse_range
from mrpei.data.returns_words import has_word_of
from mrpei.io.people_words import has_word

# Two votes cast on one day differ, in the median unit's number of voters, by less than this
# fraction: in polling districts, and in larger units, whose turnout changes less between elections.
_SMALL_UNIT_TOLERANCE, _LARGE_UNIT_TOLERANCE = 0.01, 0.005
_MAX_SMALL_UNIT_SIZE = 2000
# The fraction of the units that must follow a pattern, which allows for recounts and misprints.
_NEARLY_ALL_UNITS, _MOST_UNITS = 0.95, 0.8
# On a split ticket, at least this fraction of each unit's shares recurs in the paired columns.
_MIN_SHARE_OVERLAP = 0.8
_POPULATION_RATIO = 1.25  # of people to votes, above which they may be a population
_ABBREVIATION = re.compile(r"[A-Z]\w?[A-Z]")
_DESCRIPTIONS = {
    TableKind("parties", True): "two votes that the same people cast on one day",
    TableKind("parties", False): "two elections",
    TableKind("run-off", True): "two rounds of one ranked ballot",
    TableKind("run-off", False): "a first round and a run-off on another day",
    TableKind("groups", False): "demographic groups and their votes",
}
_KIND_REMEDY = (
    t"Give {Argument('kind', 'parties')} for two elections or a split ticket, "
    t"{Argument('kind', 'run-off')} for two rounds, or {Argument('kind', 'groups')} for "
    t"demographic groups."
)


@dataclass(frozen=True, eq=False)
class KindRequest:
    """The arguments `kind` and `voters`, and what the other arguments imply.

    Attributes
    ----------
    links
        The (earlier, later) pairs of `same_party`.
    default
        The kind to take if no label decides it.
    is_required
        Whether the model's prior depends on the kind, so that an undecided one is an error.
    """

    name: KindName | None = None
    voters: Voters | None = None
    links: Links = frozenset()
    default: KindName | None = None
    is_required: bool = False

    def __post_init__(self) -> None:
        for name, value, choices in ("kind", self.name, KindName), ("voters", self.voters, Voters):
            if value not in (None, *(known := get_args(choices.__value__))):
                raise InputError(
                    t"{Argument(name)} must be one of {format_labels(known)}; got {value!r}."
                )
        if self.name == "groups" and self.voters:
            raise InputError(
                t"{Argument('voters', self.voters)} has no effect with "
                t"{Argument('kind', 'groups')}, which has only one vote."
            )


def resolve_kind(
    before: pd.DataFrame, after: pd.DataFrame, request: KindRequest, notes: list[str]
) -> TableKind:
    """Return the kind of counts whose totals are not balanced yet, and note what was inferred."""
    evidence = _Evidence(before, after, request.links)
    name, reasons = request.name, []
    if name is None:
        name, reason = _infer_name(evidence, request)
        reasons.append(reason)
    same_voters = request.voters == "same" and name != "groups"
    if request.voters is None and name != "groups":
        same_voters, reason = _infer_voters(evidence, name)
        reasons.append(reason)
    kind = TableKind(name, same_voters)
    if reasons:
        arguments = t"{Argument('kind', name)}"
        if name != "groups":
            arguments += t", {Argument('voters', kind.to_settings()['voters'])}"
        text = t"Taken as {_DESCRIPTIONS[kind]} ({arguments}), since {', and '.join(reasons)}."
        notes.append(Message(text, "inferred_kind", subject=name, is_warning=True))
    return kind


@dataclass(frozen=True, eq=False)
class _Evidence:
    """What the labels and the counts of two matched sets of returns show."""

    before: pd.DataFrame
    after: pd.DataFrame
    stated_links: Links

    @cached_property
    def votes(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each side's counts without non-voters, empty options and units that either lacks."""
        sides = [x.drop(columns=NONVOTER, errors="ignore") for x in (self.before, self.after)]
        is_counted = sides[0].any(axis=1) & sides[1].any(axis=1)
        old, new = (x.loc[is_counted, x.any()].fillna(0) for x in sides)
        return old, new

    @cached_property
    def totals(self) -> tuple[pd.Series, pd.Series]:
        """Each unit's votes on each side."""
        return self.votes[0].sum(axis=1), self.votes[1].sum(axis=1)

    @cached_property
    def earlier_parties(self) -> list[str]:
        """The earlier labels that name neither a remainder nor invalid ballots."""
        return list(filter(is_party, self.votes[0]))

    @cached_property
    def own_rows(self) -> dict[str, str]:
        """The earlier label of each later party that has one: its own, or the largest stated."""
        old, new = self.votes
        stated = [link for link in self.stated_links if link[0] in old and link[1] in new]
        equal = [(label, label) for label in self.earlier_parties if label in new]
        return select_own_rows([*stated, *equal], old.sum())

    @cached_property
    def has_exhausted_ballots(self) -> bool:
        """Whether a later option counts the ballots that rank no finalist."""
        return any(map(is_exhausted, self.votes[1]))

    @cached_property
    def has_equal_totals(self) -> bool:
        """Whether nearly all units have equal totals, to within the rounding of each count."""
        difference = (self.totals[0] - self.totals[1]).abs()
        return bool(difference.le(self.votes[0].shape[1] / 2).mean() >= _NEARLY_ALL_UNITS)

    @cached_property
    def is_scaled(self) -> bool:
        """Whether only one side has fractional counts, which add up to the other's totals."""
        old, new = ((x - x.round()).abs().gt(1e-6).any(axis=None) for x in self.votes)
        return bool(old != new) and self.has_equal_totals

    @cached_property
    def finalist_gains(self) -> float:
        """The fraction of units in which no later party has fewer votes than before."""
        old, new = self.votes
        is_standing = new.groupby("area").transform("any")
        has_gained = pd.Series(True, old.index)
        for column, row in self.own_rows.items():
            has_gained &= new[column].ge(old[row] - 0.5) | ~is_standing[column]
        return float(has_gained.mean())

    @cached_property
    def has_finalists(self) -> bool:
        """Whether the later options are earlier parties, of which more were eliminated.

        Without exhausted ballots, that takes two finalists and two losers in most areas, since a
        single party also vanishes between two elections. So do minor parties, so the losers'
        votes must exceed any rise in turnout.
        """
        old, new = (votes.groupby("area").any() for votes in self.votes)
        finalists = new.loc[:, [not is_invalid(label) for label in new]]
        if not set(finalists).issubset(self.own_rows):
            return False
        finalist_counts = finalists.sum(axis=1)
        loser_counts = old.loc[:, [not is_invalid(x) for x in old]].sum(axis=1) - finalist_counts
        if self.has_exhausted_ballots:
            return bool(loser_counts.gt(0).any())
        finalist_votes = self.votes[0][[self.own_rows[label] for label in finalists]]
        is_finalist = finalists.reindex(finalist_votes.index, level="area").to_numpy()
        old_total, new_total = (totals.sum() for totals in self.totals)
        if new_total - old_total > old_total - finalist_votes.to_numpy()[is_finalist].sum():
            return False
        return bool((finalist_counts.eq(2) & loser_counts.ge(2)).mean() > 0.5)

    @cached_property
    def has_group_labels(self) -> bool:
        """Whether most earlier labels name demographic groups that are not later options too."""
        groups = [x for x in self.earlier_parties if _is_group_label(x) and x not in self.after]
        return 3 * len(groups) >= 2 * len(self.earlier_parties) > 0

    @cached_property
    def has_party_labels(self) -> bool:
        """Whether the earlier side has the names of parties, invalid ballots or non-voters."""
        return (
            3 * sum(map(_is_party_label, self.earlier_parties)) >= len(self.earlier_parties)
            or NONVOTER in self.before
            or any(map(is_invalid, self.before))
        )

    @cached_property
    def share_overlap(self) -> float:
        """The part of a unit's shares, on average, that recurs in the column that correlates."""
        overlap = 0.0
        areas = zip(*(votes.groupby("area") for votes in self.votes), strict=True)
        for (_, old), (_, new) in areas:
            if len(old) < MIN_UNITS:
                continue
            correlation = correlate_shares(old, new)
            best = correlation.max(axis=1).sort_values(ascending=False)
            columns = correlation.idxmax(axis=1)[best.index[best > MIN_CORRELATION]]
            scaled = new.mul(old.sum(axis=1) / new.sum(axis=1), axis=0)
            for row, column in columns.drop_duplicates().items():
                overlap += np.minimum(old[row], scaled[column]).sum()
        return float(overlap / max(self.totals[0].sum(), 1))


def _is_party_label(label: str) -> bool:
    is_named = has_word_of(label, "party_name") or has_word_of(label, "candidate")
    return is_named or has_topic_word(label, "organisation") or bool(_ABBREVIATION.search(label))


def _is_group_label(label: str) -> bool:
    if has_topic_word(label, "organisation"):
        return False
    if has_word(label, "age", "life_stage", "sex", "education", "ethnicity") or has_topic_word(
        label, "group"
    ):
        return True
    bounds = parse_range(label)
    return bounds is not None and bounds.low < bounds.high


def _infer_name(evidence: _Evidence, request: KindRequest) -> tuple[KindName, str]:
    """Return the kind's name, and the reason as a clause."""
    if evidence.has_group_labels and not request.links:
        return "groups", "the earlier labels name such groups"
    if evidence.own_rows:
        if evidence.has_finalists and evidence.finalist_gains >= _MOST_UNITS:
            return "run-off", "the later options are the finalists among the earlier ones"
        return "parties", "the two sides have a party in common"
    if evidence.has_party_labels:
        return "parties", "the earlier labels are those of an election"
    if request.default:
        return request.default, "no label decides and the other options suggest it"
    ratios = evidence.totals[0] / evidence.totals[1]
    is_population = ratios.median() > _POPULATION_RATIO
    if evidence.share_overlap >= _MIN_SHARE_OVERLAP and not is_population:
        return "parties", "each large row has a column with nearly the same shares"
    if not evidence.share_overlap and ratios.ge(1 - _SMALL_UNIT_TOLERANCE).mean() >= _MOST_UNITS:
        return "groups", "no row has a partner, by label or by its shares"
    if evidence.share_overlap and request.is_required:
        text = (
            f"The two sides have no label in common, so {format_labels(evidence.earlier_parties)} "
            "may be parties, which keep most of their voters, or groups, which have no loyalty."
        )
        raise InputError(Message(text, "unknown_kind", remedy=_KIND_REMEDY))
    return "groups" if is_population else "parties", "no label decides and the totals suggest it"


def _infer_voters(evidence: _Evidence, name: KindName) -> tuple[bool, str]:
    """Return whether the same people cast both votes, and the reason as a clause."""
    old, new = evidence.totals
    if name == "run-off" and evidence.has_exhausted_ballots:
        return True, "some ballots are exhausted"
    if name == "run-off" and evidence.finalist_gains < _NEARLY_ALL_UNITS:
        return False, "finalists lose votes in some units"
    if evidence.is_scaled:
        return False, "one side's fractional counts were scaled to the other's totals"
    if name == "run-off" and not evidence.has_equal_totals:
        return False, "the units' numbers of voters differ"
    has_small_units = new.median() < _MAX_SMALL_UNIT_SIZE
    tolerance = _SMALL_UNIT_TOLERANCE if has_small_units else _LARGE_UNIT_TOLERANCE
    if not ((old - new).abs() / np.maximum(old, new)).median() < tolerance:
        return False, "the units' numbers of voters differ"
    if _has_changed_electorate(evidence):
        return False, "the units' electorates differ"
    if not evidence.has_equal_totals:
        return True, "the units' numbers of voters are alike"
    # Totals are equal if every ballot is counted, and also if one election was scaled to the other.
    earlier, later = (set(votes) for votes in evidence.votes)
    has_candidates = 2 * len(evidence.own_rows) < len(list(filter(is_party, later)))
    counts_all_ballots = any(map(is_invalid, earlier | later))
    if counts_all_ballots or has_candidates or (has_small_units and earlier != later):
        return True, "the units' numbers of ballots are equal"
    return False, "equal totals may come from scaling one election to the other"


def _has_changed_electorate(evidence: _Evidence) -> bool:
    if NONVOTER not in evidence.before or NONVOTER not in evidence.after:
        return False
    change = evidence.before.sum(axis=1) - evidence.after.sum(axis=1)
    return bool(change.abs().gt(0.5).mean() > 0.5)
