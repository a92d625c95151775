"""Recognise the well-known labels of totals, ballot counts and identifiers in returns."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrpei.data.schemas import load_count_names


def classify_label(label: str) -> str:
    """Return the kind in ``counts.toml`` that `label` suggests, or an empty string.

    A word for a total beside an unknown word gives ``subtotal``. A label in two languages has
    the kind of the first part that has one.

    Examples
    --------
    >>> [classify_label(x) for x in ("Total valid votes", "Rejected/Rejetés", "City total")]
    ['valid', 'invalid', 'subtotal']
    >>> [classify_label(x) for x in ("SUM", "Freie Wähler", "Not registered")]
    ['ambiguous_total', '', '']
    """
    return next(filter(None, map(_classify_phrase, label.split("/"))), "")


def may_name_total(labels: pd.Series) -> pd.Series:
    """Return a mask that includes every label of a total, much faster than `classify_label`."""
    kinds = load_count_names()["kinds"]
    words = "|".join(map(fold_label, [*kinds["total"], *kinds["ambiguous_total"]]))
    accented = re.sub("[a-z]", r"[\g<0>À-ž]", words).replace(" ", ".")
    pattern = f"(?i)(?:^|[^a-z])(?:{accented})(?:$|[^a-z])"
    # Arrow is called directly, since pandas would first spend 50 ms on compiling the pattern.
    mask = pc.match_substring_regex(pa.array(labels.array, pa.large_string()), pattern)
    return pd.Series(pc.fill_null(mask, False), labels.index, bool)


def fold_label(label: str) -> str:
    """Reduce `label` to its words, in lower case, without accents, digits or text in brackets.

    Examples
    --------
    >>> fold_label("Stimmen gültige (D)"), fold_label("Turnout(%)"), fold_label("100% Red")
    ('stimmen gultige', 'turnout %', 'red')
    """
    text = re.sub(r"\bno\.|\bn[°º]|^#$", " number ", label.casefold())
    if not text.isascii():
        letters = unicodedata.normalize("NFD", text.replace("ł", "l"))
        text = "".join(x for x in letters if not unicodedata.combining(x))
    return " ".join(re.findall(r"[^\W\d_]+|%", re.sub(r"\([^()%]*\)|\d%", " ", text)))


def _join_words(words: Iterable[str]) -> str:
    alternatives = "|".join(sorted(map(fold_label, words), key=len, reverse=True))
    return rf"(?<!\S)(?:{alternatives})(?!\S)"


@cache
def _compile_vocabulary() -> tuple[dict[str, str], re.Pattern[str], re.Pattern[str]]:
    """Return each word's kind, a pattern of all words, and one of those that no party has."""
    names = load_count_names()
    kinds = dict.fromkeys(names["neutral"], "")
    kinds |= {fold_label(word): kind for kind, words in names["kinds"].items() for word in words}
    patterns = (re.compile(_join_words(x)) for x in (kinds, names["never_in_party_names"]))
    return kinds, next(patterns), next(patterns)


def _classify_phrase(phrase: str) -> str:
    kind_by_word, known_words, non_party_words = _compile_vocabulary()
    text = fold_label(phrase)
    kinds = {kind_by_word[word] for word in known_words.findall(text)}
    if not known_words.sub("", text).strip():
        return next((str(kind) for kind in load_count_names()["kinds"] if kind in kinds), "")
    if non_party_words.search(text):
        return "part"
    return "subtotal" if "total" in kinds else ""
