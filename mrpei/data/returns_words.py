"""Recognise the names of columns and rows that give returns their shape."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Literal

from mrpei.data.schemas import load_count_names, load_returns_words

type Topic = Literal[
    "measure",
    "unit",
    "area",
    "votes",
    "party",
    "candidate",
    "mode_column",
    "mode",
    "total",
    "contest",
    "rank",
    "remainder",
    "party_name",
]

_COMPOUND_SUFFIX = re.compile(r"(?<=\w{4})s?(nummer|naam|code)\b")
ROW_TOPICS: tuple[Topic, ...] = ("unit", "area", "party", "candidate", "mode_column", "contest")


@cache
def _load_words() -> dict[str, frozenset[str]]:
    kinds = load_count_names()["kinds"]
    topics = {**load_returns_words(), "total": [*kinds["total"], *kinds["ambiguous_total"]]}
    topics["filler"] = [*topics["filler"], *load_count_names()["neutral"]]
    return {topic: frozenset(words) for topic, words in topics.items()}


@lru_cache(maxsize=10_000)
def split_words(name: str) -> list[str]:
    """Split a name into its words, in lower case and without accents.

    Examples
    --------
    >>> split_words("PrénomCandidat_2 %")
    ['prenom', 'candidat', '2', '%']
    """
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold().replace("ł", "l")
    name = _COMPOUND_SUFFIX.sub(r" \1", re.sub(r"\b(\w)\.(?=\w)", r"\1", name))
    letters = (x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
    return re.findall(r"[^\W_]+|%", "".join(letters))


def has_word_of(name: str, topic: Topic) -> bool:
    """Return whether any word of `name` is one of the topic's."""
    return not _load_words()[topic].isdisjoint(split_words(name))


def is_name_of(name: str, *topics: Topic) -> bool:
    """Return whether `name` has a word of `topics`, and otherwise only filler words.

    Examples
    --------
    >>> is_name_of("absentee_by_mail_votes", "mode"), is_name_of("% Voix/Ins", "votes")
    (True, False)
    """
    first, _, translation = name.partition("/")
    if " " in first.strip() and " " in translation.strip():  # a name in two languages
        name = first
    vocabulary, words = _load_words(), set(split_words(name))
    others = words.difference(*(vocabulary[topic] for topic in topics))
    return others != words and others <= vocabulary["filler"]


def split_mode_name(name: str) -> str:
    """Return a name without the mode of voting or the word ``total`` that starts or ends it.

    Examples
    --------
    >>> [split_mode_name(x) for x in ("Red - Election Day", "Total votes (Red)", "Red")]
    ['Red', 'Red', 'Red']
    """
    for boundary in re.finditer(r"[\W_]+", name):
        if is_name_of(name[boundary.end() :], "mode", "total"):
            return name[: boundary.start()] + ")" * (")" in boundary[0])
    for boundary in reversed([*re.finditer(r"[\W_]+", name)]):
        if is_name_of(name[: boundary.start()], "mode", "total"):
            return name[boundary.end() :].removesuffix(")" * ("(" in boundary[0]))
    return name
