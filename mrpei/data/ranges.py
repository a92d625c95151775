"""Order labels that name numbers or ranges, such as ``18-24``, ``65+`` and ``$1k-$2k``."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from mrpei.data.labels import standardize_answer

_MULTIPLIERS = {
    **dict.fromkeys(["k", "tsd", "tausend", "thousand"], 1e3),
    **dict.fromkeys(["m", "mn", "mio", "million", "millions", "millionen"], 1e6),
    **dict.fromkeys(["bn", "mrd", "billion", "milliarde", "milliarden"], 1e9),
}
_NUMBER_PATTERN = re.compile(
    r"(?P<whole>[1-9]\d{0,2}(?P<separator>[ ,.'’])(?:\d{2,3}(?P=separator))*\d{3}(?!\d)|\d+)"
    r"(?:[.,](?P<fraction>\d+))?"
    rf"(?: ?(?P<multiplier>{'|'.join(_MULTIPLIERS)})(?![^\W\d_])\.?)?"
)
_NEGATIVE_PATTERN = re.compile(r"(?<!\w)-[^\w\s]?$")  # the end of the text before a number
_INTERVAL_PATTERN = re.compile(r"[(\[\]](-?(?:[\d.]+|inf)), ?(-?(?:[\d.]+|inf))[)\]\[]")
_CODE_PATTERN = re.compile(r"(\d{1,2})(?:[.)] | ?[:=] ?\b(?!\d\d\b)| - (?=\D+$))(.+)")
_BELOW_PATTERN = re.compile(
    r"\b(?:under|below|(?:less|fewer|younger|lower)(?: than)?|up to|at most|before|"
    r"(?:unter|bis)(?: zu)?|weniger(?: als)?|jünger(?: als)?|höchstens|vor|"
    r"moins(?: de)?|jusqu['’]à|menos(?: de)?|hasta)\b|^to\b|[<≤]=?"
)
_ABOVE_PATTERN = re.compile(
    r"\b(?:over|above|(?:more|older|greater|higher)(?: than)?|at least|up|plus|after|"
    r"über|ab|mehr(?: als)?|älter(?: als)?|mindestens|nach|más(?: de)?)\b|[>≥]=?|\+"
)
_RANGE_SEPARATOR = re.compile(r"\b(?:to|through|and|but|bis|und|à|a)\b|-|\.\.|_")
_AGE_UNITS = re.compile(r"\b(?:years?|yrs?|y|jahren?|jährige|ans|años|aged?|old)\b")
_PER_YEAR = re.compile(r"\b(?:per|a|pro|im|par) (?:year|jahr|an)\b|/ ?(?:year|yr|jahr)\b")
_CURRENCIES = {
    "€": re.compile(r"\b(?:eur|euros?)\b"),
    "$": re.compile(r"\b(?:usd|dollars?)\b"),
    "£": re.compile(r"\b(?:gbp|pounds?)\b"),
}
_STOP_WORDS = re.compile(r"\b(?:or|oder|et|ou|o|of|de|from|von|between|zwischen|st|nd|rd|th)\b")
_STEM_LENGTH = 4  # "child" and "children" are one unit


@dataclass(frozen=True)
class Range:
    """A parsed label.

    Attributes
    ----------
    low, high
        Equal for a single number. `low` is half of `high` for ``under 25``, and `high` is
        infinite for ``65+``.
    scales
        The currencies or units of time that it names. Other labels may omit them.
    words
        The stems of all other words, which must be the same in every label.
    decimal_marks, group_marks
        The characters that its numbers were read with. No character may be both in one column.
    """

    low: float
    high: float
    scales: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    decimal_marks: frozenset[str] = frozenset()
    group_marks: frozenset[str] = frozenset()


def get_positions(labels: Iterable[str]) -> dict[str, float] | None:
    """Map each label to its lower bound, or return None unless their order is certain.

    It is certain if every label is a number or a range in the same unit, and no two overlap.

    Examples
    --------
    >>> get_positions(["$1k-$2k", "$500-$999", "Under $500"])
    {'$1k-$2k': 1000.0, '$500-$999': 500.0, 'Under $500': 250.0}
    >>> get_positions(["6-11 months", "1-2 years"]) is None
    True
    """
    labels = list(dict.fromkeys(labels))
    ranges = {label: parsed for label in labels if (parsed := parse_range(label))}
    scales = frozenset().union(*(x.scales for x in ranges.values()))
    if len(ranges) < len(labels) or len(scales) > 1 or len({x.words for x in ranges.values()}) > 1:
        return None
    decimal_marks = frozenset().union(*(x.decimal_marks for x in ranges.values()))
    if any(decimal_marks & x.group_marks for x in ranges.values()):
        return None
    ordered = sorted(ranges.values(), key=lambda x: x.low)
    if any(left.low == right.low or left.high > right.low for left, right in pairwise(ordered)):
        return None
    return {label: parsed.low for label, parsed in ranges.items()}


def parse_range(label: str) -> Range | None:
    """Parse one label, or return None if it is not a number or a range."""
    text = re.sub("[‐-―−]", "-", unicodedata.normalize("NFKC", label).casefold())
    if interval := _INTERVAL_PATTERN.fullmatch(text):  # as pandas.cut and R's cut write them
        return _parse_interval(*interval.groups())
    if code := _CODE_PATTERN.fullmatch(text):  # as in "1. Low"
        if not standardize_answer(code[2]):  # "9. Don't know" has no position on the scale
            return None
        return Range(float(code[1]), float(code[1]), words=frozenset(["(code)"]))
    text = _PER_YEAR.sub(" annually", text)
    matches = list(_NUMBER_PATTERN.finditer(text))
    if len(matches) not in (1, 2) or re.search(r"\b0\ds\b|(?<!\w)[.,]\d", text):  # "00s", ".5"
        return None
    values = [number for number in map(_parse_number, matches) if number is not None]
    if len(values) < len(matches):
        return None
    prefix, suffix = text[: matches[0].start()], text[matches[-1].end() :]
    middle = text[matches[0].end() : matches[-1].start()]
    bounds = (
        _get_open_bounds(values[0], prefix, suffix)
        if len(matches) == 1
        else _get_closed_bounds(values, matches, prefix, middle)
    )
    scales, words = _get_units(f"{prefix} {middle} {suffix}")
    # Beside years, "m" is months and not millions. Two scales make such labels an error.
    if any(match["multiplier"] == "m" for match in matches) and scales <= {"year"}:
        scales |= {"million"}
    decimal_marks = frozenset(text[x.start("fraction") - 1] for x in matches if x["fraction"])
    group_marks = frozenset(x["separator"] for x in matches if x["separator"])
    return bounds and Range(*bounds, scales, words, decimal_marks, group_marks)


def _parse_interval(low_text: str, high_text: str) -> Range | None:
    try:
        low, high = float(low_text), float(high_text)
    except ValueError:
        return None
    return Range(_get_floor(high) if low == -float("inf") else low, high) if low < high else None


def _parse_number(match: re.Match[str]) -> float | None:
    if match["separator"] in (".", ",") and match["multiplier"] and not match["fraction"]:
        return None  # "1.250m" has a decimal mark or a thousands separator
    number = float(f"{re.sub(r'\D', '', match['whole'])}.{match['fraction'] or 0}")
    return number * _MULTIPLIERS.get(match["multiplier"], 1)


def _get_floor(high: float) -> float:
    """Return the position of a range that has no lower bound."""
    return high / 2 if high > 0 else high - 1


def _get_open_bounds(value: float, prefix: str, suffix: str) -> tuple[float, float] | None:
    text = f"{prefix} {suffix}"
    is_below = _BELOW_PATTERN.search(text)
    is_above = _ABOVE_PATTERN.search(text.replace("up to", ""))
    if is_below and is_above:
        return None
    value = -value if _NEGATIVE_PATTERN.search(prefix) else value
    if is_below:
        return _get_floor(value), value
    return value, float("inf") if is_above else value


def _get_closed_bounds(
    values: list[float], matches: list[re.Match[str]], prefix: str, middle: str
) -> tuple[float, float] | None:
    low, high = values
    if not _RANGE_SEPARATOR.search(middle):
        return None
    multiplier = 1 if matches[0]["multiplier"] else _MULTIPLIERS.get(matches[1]["multiplier"], 1)
    if low * multiplier <= high:  # "10-20k" starts at 10,000, and "500-1k" at 500
        low *= multiplier
    if _NEGATIVE_PATTERN.search(prefix):
        low = -low
        sign = _NEGATIVE_PATTERN.search(middle)
        high = -high if sign and _RANGE_SEPARATOR.search(middle[: sign.start()]) else high
    return (low, high) if low <= high else None


def _get_units(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the `Range.scales` and the `Range.words` of a label's text around its numbers."""
    scales = {"year"} if _AGE_UNITS.search(text) else set()
    for symbol, names in _CURRENCIES.items():
        text = names.sub(symbol, text)
    scales.update(character for character in text if unicodedata.category(character) == "Sc")
    for pattern in (_BELOW_PATTERN, _ABOVE_PATTERN, _AGE_UNITS, _RANGE_SEPARATOR, _STOP_WORDS):
        text = pattern.sub(" ", text)
    stems = (word.removesuffix("s")[:_STEM_LENGTH] for word in re.findall(r"[^\W\d_]+", text))
    return frozenset(scales), frozenset(filter(None, stems))
