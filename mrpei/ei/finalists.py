"""The finalists of a run-off, who keep all their votes on a ranked ballot."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument, Message
from mrpei.data.elections import Margins, TransitionData
from mrpei.data.labels import EXITS, NONVOTER
from mrpei.data.parties import is_party, select_own_rows
from mrpei.ei.pairing import find_pairs

# The fraction of a finalist's first preferences that units may lack in the last round, through
# recounts and misprints. Between two days, finalists lose about 3% of their voters.
_MAX_SHORTFALL = 0.01


def constrain_finalists(data: TransitionData, from_votes: bool) -> TransitionData:
    """Require finalists. On a ranked ballot, add the zeros that leave them their own votes."""
    finalists = {
        area: _find_finalists(margins, find_pairs(margins, data.parties, from_votes))
        for area, margins in data.nonempty_areas.items()
    }
    if not any(is_party(new) for rows in finalists.values() for new in rows):
        text = "A run-off needs finalists, but no later option is paired with an earlier one."
        remedy = t"Pair each finalist with {Argument('same_party', {'OLD': 'NEW'})}."
        raise InputError(Message(text, "no_finalists", remedy=remedy))
    if not data.kind.same_voters:
        return data

    zeros, shortfall_count, exempt = {}, 0.0, defaultdict[str, float](float)
    for area, margins in data.nonempty_areas.items():
        cells: set[tuple[str, str]] = set()
        for new, old in finalists[area].items():
            if new == NONVOTER and not all(data.elections.counted_nonvoters):
                continue
            kept = {new, EXITS, *(x for row, x in data.parties.links if row == old)}
            later = margins.after.filter(items=list(kept)).sum(axis=1)
            shortfall = (margins.before[old] - later).clip(lower=0).sum()
            if shortfall > _MAX_SHORTFALL * margins.before[old].sum():
                exempt[old] += shortfall
            else:
                cells.update((old, column) for column in margins.after if column not in kept)
                shortfall_count += shortfall
        if data.poll is not None:
            answers = data.poll.loc[data.poll["area"].eq(area), ["past_vote", "vote"]]
            cells.difference_update(answers.itertuples(index=False, name=None))
        zeros[area] = frozenset(cells)

    notes = []
    if any(zeros.values()):
        text = "On a ranked ballot, finalists keep all their first preferences."
        if shortfall_count >= 1:
            text += f" The exceptions are {shortfall_count:,.0f} votes that their units lack later."
        notes.append(Message(text, "finalist_zeros", is_warning=bool(shortfall_count >= 1)))
    if exempt:
        text = (
            f"The last round lacks {sum(exempt.values()):,.0f} votes of {format_labels(exempt)}, "
            "which a ranked ballot rules out. Their rows get no structural zeros."
        )
        remedy = t"If the rounds were on two days, give {Argument('voters', 'different')}."
        notes.append(Message(text, "finalist_losses", remedy=remedy, is_warning=True))
    return replace(data, finalist_zeros=zeros, notes=(*data.notes, *notes))


def _find_finalists(margins: Margins, pairs: pd.DataFrame) -> dict[str, str]:
    """Return the row of each finalist, and of non-voters."""
    rows = select_own_rows(zip(pairs["from"], pairs["to"], strict=True), margins.before.sum())
    return {new: old for new, old in rows.items() if is_party(new) or old == new == NONVOTER}
