"""Without a ballot, infer from the respondents where a party stands for the first time."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from scipy.special import bdtrc

from mrpei.core.errors import format_count, format_labels
from mrpei.core.messages import Argument, Message
from mrpei.data.geography import Geography
from mrpei.data.people import Survey

# The share of respondents who may name one absent party by mistake: a generous judgement.
_MISTAKE_RATE = 0.02
_SIGNIFICANCE_LEVEL = 0.01  # of all areas together


def infer_ballot(
    geography: Geography, survey: Survey, options: Sequence[str]
) -> tuple[Geography, list[Message]]:
    """Add a party to the previous ballot where more respondents name it than mistakes explain.

    If the other areas that it did not contest have too many as well, it is added to all of them.
    """
    if geography.ballot is not None or geography.previous is None:
        return geography, []
    ballot = geography.get_ballot(list(geography.previous.index), options)
    counts = survey.rows.groupby(["area", "vote"]).size().unstack(fill_value=0)
    counts = counts.reindex(index=ballot.index, columns=options, fill_value=0)
    sizes, notes = counts.sum(axis=1), []
    remedy = t"To say where each party stands, give {Argument('ballot')}."
    for party in options:
        named = counts[party][~ballot[party]]
        p_values = bdtrc(named - 1, sizes[named.index], _MISTAKE_RATE)
        is_added = pd.Series(p_values * len(named) < _SIGNIFICANCE_LEVEL, named.index)
        others = named.index[~is_added]
        p_value = bdtrc(named[others].sum() - 1, sizes[others].sum(), _MISTAKE_RATE)
        is_added |= p_value < _SIGNIFICANCE_LEVEL
        ballot.loc[named.index[is_added], party] = True
        for areas, code, outcome in (
            (named.index[is_added], "inferred_ballot", "so it is taken to stand there"),
            (named.index[~is_added & named.gt(0)], "assumed_ballot", "too few to add it there"),
        ):
            if len(areas):
                text = (
                    f"{survey.name}: {party!r} has no previous votes in {format_labels(areas)}, "
                    f"but has {format_count(named[areas].sum(), 'respondent')}, {outcome}."
                )
                notes.append(Message(text, code, subject=party, remedy=remedy, is_warning=True))
    if any(note.code == "inferred_ballot" for note in notes):
        inputs = geography.inputs | {"ballot": geography.inputs["previous"]}
        geography = replace(geography, ballot=ballot, inputs=inputs)
    return geography, notes
