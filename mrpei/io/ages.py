"""Find the age groups of a frame that hold children, or that overlap others."""

from collections.abc import Collection

from mrpei.data.ranges import Range, parse_range
from mrpei.io.people_words import has_word

_MIN_VOTING_AGE, _USUAL_VOTING_AGE = 16, 18
# The oldest group of a population starts in this range, and a code from 1 to 7 does not.
_OLDEST_GROUP_RANGE = 40, 125
_MAX_AGE_LABELS = 250


def parse_ages(labels: Collection[str]) -> dict[str, Range]:
    """Map each label that is a range to it, or return nothing if they can't be people's ages."""
    if len(labels) > _MAX_AGE_LABELS:
        return {}
    ranges = {label: parsed for label in labels if (parsed := parse_range(label))}
    lows = [x.low for x in ranges.values()]
    has_open_end = any(x.high > _OLDEST_GROUP_RANGE[0] for x in ranges.values())
    return ranges if has_open_end and 0 <= min(lows) <= max(lows) <= _OLDEST_GROUP_RANGE[1] else {}


def is_age_column(name: str, labels: Collection[str]) -> bool:
    """Return whether the column's name, or the unit in most of its labels, says that it is age."""
    in_years = [x for x in parse_ages(labels).values() if x.scales == {"year"}]
    # Other durations, such as years of residence, rarely have a group that starts so late.
    has_old_group = any(x.low >= _OLDEST_GROUP_RANGE[0] for x in in_years)
    return has_word(name, "age") or (has_old_group and len(in_years) > len(labels) / 2)


def find_child_groups(labels: Collection[str]) -> list[str]:
    """Return the age groups that hold mostly people too young for any election.

    Examples
    --------
    >>> find_child_groups(["Under 5", "5-17", "15-19", "16-17", "Under 25", "65+"])
    ['Under 5', '5-17']
    """
    children = [label for label in labels if has_word(label, "child")]
    for label, ages in parse_ages(labels).items():
        # "Under 25" has a nominal lower bound, and in a frame of adults starts at 18.
        starts_in_childhood = ages.low < _MIN_VOTING_AGE - 2 and ages.low != ages.high / 2
        if starts_in_childhood or (ages.low < _MIN_VOTING_AGE and ages.high <= _USUAL_VOTING_AGE):
            children.append(label)
    return list(dict.fromkeys(children))


def find_minor_groups(labels: Collection[str]) -> list[str]:
    """Return the age groups that may be below the voting age, which depends on the election."""
    return [
        label
        for label, ages in parse_ages(labels).items()
        if ages.high < _USUAL_VOTING_AGE or (ages.low < _MIN_VOTING_AGE and ages.high <= 20)
    ]


def find_enclosing_groups(labels: Collection[str]) -> list[str]:
    """Return the age groups that contain another, as ``18+`` contains ``65+``."""
    ranges = parse_ages(labels)
    return [
        label
        for label, outer in ranges.items()
        if any(
            outer.words == inner.words
            and outer.low <= inner.low < outer.high
            and inner.high <= outer.high
            and (inner.low, inner.high) != (outer.low, outer.high)
            and inner.high > outer.low
            for inner in ranges.values()
        )
    ]
