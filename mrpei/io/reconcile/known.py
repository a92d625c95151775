"""Read known results, for the nation, for regions or for some areas, and match them to a frame."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_count, format_labels
from mrpei.core.messages import Argument, Message, Notes
from mrpei.data.geography import CalibrationTargets, Geography, KnownResults
from mrpei.data.labels import NONVOTER, require_known
from mrpei.data.returns import Returns
from mrpei.data.schemas import load_schema
from mrpei.data.table import ALL, Table, normalize_name, to_text
from mrpei.io.files.cells import Source, read_text_table
from mrpei.io.returns.reader import read_returns

_COMPLETE_SHARE_TOTAL = 0.995  # shares with at least this sum leave no remainder


def read_known_results(
    source: Source | None,
    turnout_rate: float | None,
    frame: Table,
    geography: Geography,
    parties: Sequence[str],
    has_turnout_model: bool,
) -> KnownResults:
    """Return the calibration targets of the frame's areas, in sorted order."""
    areas = sorted(frame.rows["area"].unique())
    turnout, notes = None, list[str]()
    if turnout_rate is not None:
        argument = Argument("known_turnout")
        if not has_turnout_model:
            raise InputError(t"{argument} corrects a turnout model, and there is none.")
        if not 0 < turnout_rate < 1:
            raise InputError(t"{argument} must be between 0 and 1, as 0.67 is; got {turnout_rate}.")
        rates = np.array([[turnout_rate, 1 - turnout_rate]])
        turnout = CalibrationTargets("known_turnout", np.zeros(len(areas), int), rates)
        text = f"Turnout is calibrated to {100 * turnout_rate:g}% of the frame."
        notes.append(Message(text, "calibrated_turnout"))
    if source is None:
        return KnownResults(None, turnout, tuple(notes))

    groupings = geography.get_covariates(areas)
    # A column of the frame that is constant within areas is a grouping too.
    by_area = frame.rows.drop(columns=["n", *groupings], errors="ignore").groupby("area")
    groupings = groupings.join(by_area.first().loc[:, by_area.nunique().max().eq(1)])
    returns, grouping, group_by_area = _match_result_groups(source, groupings, parties)
    name, counts = returns.name, returns.sum_by_area()
    counts = counts[counts.drop(columns=NONVOTER, errors="ignore").any(axis=1)]
    ballot = geography.get_ballot(areas, parties)
    on_ballot = ballot.groupby(group_by_area).any().reindex(counts.index)
    shares, has_remainder = _compute_known_shares(counts, on_ballot, returns)
    # The areas without a result form one last group, whose shares are unknown.
    group_index = counts.index.get_indexer(pd.Index(group_by_area)) % (len(counts) + 1)

    def build_targets(values: pd.DataFrame, has_remainder: bool) -> CalibrationTargets:
        padded = np.vstack([values.to_numpy(float), np.full(values.shape[1], np.nan)])
        return CalibrationTargets(name, group_index, padded, has_remainder)

    notes = Notes(name, [*notes, *returns.notes])
    target = f"{format_count(len(counts), 'result')} by {grouping}" if grouping else None
    notes.add("calibrated_votes", f"every draw is calibrated to {target or 'the national result'}.")
    if len(unlisted := shares.columns[(shares.isna() & on_ballot).any()]):
        rule = "divide the rest of the votes" if has_remainder else "keep their estimates"
        text = f"where they are not listed, {format_labels(unlisted)} {rule}."
        notes.add("unlisted_parties", text, warn=True)
    if uncalibrated_count := int((group_index == len(counts)).sum()):
        text = f"it leaves {format_count(uncalibrated_count, 'area')} without calibration."
        notes.add("uncalibrated_areas", text, warn=True)
    if turnout is None and NONVOTER in counts and has_turnout_model:
        abstention = counts[NONVOTER] / (1 if returns.in_shares else counts.sum(axis=1))
        turnout = build_targets(pd.concat([1 - abstention, abstention], axis=1), False)
        notes.add("calibrated_turnout", "turnout is calibrated too, as a share of the electorate.")
    return KnownResults(build_targets(shares, has_remainder), turnout, tuple(notes))


def _match_result_groups(
    source: Source, area_columns: pd.DataFrame, parties: Collection[str]
) -> tuple[Returns, str | None, pd.Series]:
    """Return the results, the name of the grouping that they are by, and each area's group."""
    reserved = {*load_schema("returns").columns, "share", *map(normalize_name, parties)}
    groupings = {str(x): to_text(area_columns[x]) for x in area_columns if x not in reserved}
    text_table = read_text_table(source, "known", [*reserved, *groupings])
    header = list(map(normalize_name, text_table.text))
    named = None if "area" in header else next((x for x in header if x in groupings), None)
    aliases = {named: "area"} if named else {}
    returns = read_returns(text_table, "known", shares=True, aliases=aliases)
    labels = set(returns.sum_by_area().index)
    if labels == {ALL}:
        return returns, None, pd.Series(ALL, area_columns.index)

    candidates = {"area": area_columns.index.to_series()} | groupings
    grouping = named or max(candidates, key=lambda x: len(labels.intersection(candidates[x])))
    problem = f"{returns.name} has labels that are neither areas of the frame nor groups of them"
    require_known(labels, candidates[grouping].unique().tolist(), problem)
    if grouping == "area" and len(labels) < len(area_columns):
        for name, groups in groupings.items():
            if labels == set(groups):
                raise InputError(
                    f"{returns.name}: {format_labels(sorted(labels))} may be areas, or values of "
                    f"{name!r}. Name the column {name!r} if so, or else recode that grouping."
                )
    return returns, grouping, candidates[grouping]


def _compute_known_shares(
    counts: pd.DataFrame, on_ballot: pd.DataFrame, returns: Returns
) -> tuple[pd.DataFrame, bool]:
    """Return the shares of the model's parties, and whether unlisted parties have a remainder."""
    votes = counts.drop(columns=NONVOTER, errors="ignore").dropna(axis=1, how="all")
    votes = votes.loc[:, votes.any() | votes.columns.isin(on_ballot.columns)]
    problem = f"{returns.name} has parties that are not in the vote model"
    remedy = "Give their votes under the survey's label, such as 'Other', or leave them out."
    require_known(votes, list(on_ballot), problem, remedy)
    votes = votes.reindex(columns=on_ballot.columns)
    if (is_off_ballot := (votes.gt(0) & ~on_ballot).stack()).any():
        group, party = is_off_ballot.idxmax()
        raise InputError(
            f"{returns.name} has votes for {party!r} in {group!r}, where it does not stand."
        )
    votes = votes.where(on_ballot)
    if returns.in_shares:
        shares = votes.div(1 - counts.get(NONVOTER, pd.Series(0, counts.index)).fillna(0), axis=0)
        if shares.sum(axis=1).min() < _COMPLETE_SHARE_TOTAL:
            return shares, True
    if votes.count(axis=1).max() < 2 <= on_ballot.sum(axis=1).max():
        raise InputError(
            f"{returns.name} has the votes of one party, which don't determine its share. List the "
            "others too, or give a column 'share'."
        )
    return votes.div(votes.sum(axis=1), axis=0), False
