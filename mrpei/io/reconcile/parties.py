"""Validate the pairs, the blocs and the order that a user states, against two elections."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument
from mrpei.data.elections import Elections
from mrpei.data.labels import NOT_PARTIES, require_known
from mrpei.data.parties import Bloc, Parties, SameParty, list_links

_BLOCS, _ORDER = Argument("blocs"), Argument("order")


def reconcile_parties(
    elections: Elections, same_party: SameParty | None, blocs: Sequence[Bloc], order: Sequence[str]
) -> Parties:
    """Return which party is which. Demographic groups are all without a partner."""
    before, after = list(elections.before), list(elections.after)
    parties = Parties.match_labels(before, after, same_party)
    if elections.kind.name == "groups":
        stated = {"same_party": list_links(same_party), "blocs": blocs, "order": order}
        if name := next(filter(stated.get, stated), None):
            raise InputError(
                t"{Argument(name)} has no effect on demographic groups, which have no partner. If "
                t"the rows are parties, give {Argument('kind', 'parties')}."
            )
        return Parties(unpaired=frozenset(before))

    known = [label for label in dict.fromkeys([*before, *after]) if label not in NOT_PARTIES]
    members = [_split_bloc(x, known) if isinstance(x, str) else list(x) for x in blocs]
    _validate_labels(_BLOCS, members, known)
    _validate_labels(_ORDER, [order] if order else [], known)
    return replace(
        parties,
        blocs=tuple(map(frozenset, members)),
        order=tuple(order),
        is_run_off=elections.kind.name == "run-off",
    )


def list_spectrum_labels(blocs: Sequence[Bloc], order: Sequence[str]) -> list[str]:
    """Return every label that `blocs` and `order` may name, before the known ones are read."""
    for argument, value in (_BLOCS, blocs), (_ORDER, order):
        if isinstance(value, str) or not isinstance(value, Sequence):
            raise InputError(t"{argument} must be a list; got {value!r}.")
    labels = list(order)
    for bloc in blocs:
        if isinstance(bloc, str):
            parts = bloc.split("+")
            spans = combinations(range(len(parts) + 1), 2)
            labels += ["+".join(parts[start:stop]).strip() for start, stop in spans]
        else:
            labels += bloc
    return labels


def _split_bloc(text: str, known: Collection[str]) -> list[str]:
    """Split `text` at each plus sign that is not part of a `known` label.

    Examples
    --------
    >>> _split_bloc("PD + AVS++Europa", ["PD", "AVS", "+Europa"])
    ['PD', 'AVS', '+Europa']
    """
    parts, labels = text.split("+"), []
    while parts:
        prefixes = {size: "+".join(parts[:size]).strip() for size in range(1, len(parts) + 1)}
        size = max((size for size, label in prefixes.items() if label in known), default=1)
        labels.append(prefixes[size])
        parts = parts[size:]
    return labels


def _validate_labels(
    argument: Argument, lists: Sequence[Sequence[str]], known: Collection[str]
) -> None:
    """Require at least two `known` labels in each of `lists`, and none of them twice."""
    counts = Counter(label for labels in lists for label in labels)
    require_known(counts, known, t"{argument} names what is a party in neither election")
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise InputError(t"{argument} must name a party once; got {format_labels(repeated)} again.")
    if short := [list(labels) for labels in lists if len(labels) < 2]:
        raise InputError(t"{argument} needs at least two parties; got {short[0]!r}.")
