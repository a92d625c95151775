"""The features of a random file of returns, and how often each occurs."""

import random
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

VOCABULARY = tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text("utf-8"))
_LANGUAGES = {
    name: VOCABULARY["languages"]["English"] | terms
    for name, terms in VOCABULARY["languages"].items()
}

# Each feature's values, with their percentages. Features are drawn independently, and one that
# does not apply to a file has no effect on it. The first value is the simplest, to which a failing
# case is reduced. The percentages are a judgement of what users have, and were set before any
# file was read: never change them to improve a result.
PERCENTAGES: dict[str, dict[Any, int]] = {
    # The true table
    "unit_count": {(4, 12): 25, (1, 3): 5, (13, 60): 40, (61, 400): 27, (401, 3000): 3},
    "unit_size": {800: 65, 10: 8, 80: 12, 50_000: 15},
    "party_count": {(2, 3): 30, (4, 7): 50, (8, 20): 20},
    "levels": {"unit": 40, "area unit": 40, "area": 12, "region area unit": 8},
    "unit_labels": {"code": 30, "number": 20, "number in area": 10, "name": 20, "both": 20},
    "coincidence": {None: 90, "sum of units": 3, "equal units": 3, "tie": 2, "empty unit": 2},
    "awkward_parties": {False: 80, True: 20},
    "awkward_place": {False: 90, True: 10},
    "absent_parties": {False: 85, True: 15},
    "values": {"counts": 96, "prorated": 2, "shares": 2},
    # Its layout
    "language": {
        **{"schema": 40, "English": 30, "German": 10, "French": 8},
        **{"Spanish": 5, "Dutch": 4, "Czech": 3},
    },
    "shape": {"wide": 57, "long": 37, "blocks": 6},
    "choice_labels": {"party": 55, "candidate": 15, "both": 20, "both, two independents": 10},
    "modes": {None: 88, "rows": 4, "rows and total": 2, "columns": 3, "columns and total": 3},
    "second_office": {False: 96, True: 4},
    "total_row": {None: 55, "below": 33, "above": 12},
    "subtotal_rows": {None: 70, "below": 22, "above": 8},
    "total_label": {"word": 55, "word and place": 15, "place": 18, "blank": 12},
    "electorate": {False: 50, True: 50},
    "voters": {False: 75, True: 25},
    "valid": {False: 60, True: 40},
    "invalid": {None: 70, "one count": 22, "two counts": 8},
    "turnout": {False: 85, True: 15},
    "percentages": {False: 85, True: 15},
    "bookkeeping_position": {"before": 55, "after": 45},
    "long_bookkeeping": {"columns": 60, "rows": 40},
    "identifier": {None: 76, "year": 5, "date": 4, "area_number": 10, "row_number": 5},
    "derived_column": {None: 95, "postal": 2, "majority": 3},
    "area_on_first_row_only": {False: 97, True: 3},
    # Its file
    "title": {False: 80, True: 20},
    "footnote": {False: 88, True: 12},
    "separator": {",": 52, ";": 20, "\t": 7, "|": 1, "workbook": 20},
    "number_style": {"plain": 78, "grouped": 17, "float": 5},
    "zero": {"0": 93, "": 5, "-": 2},
    "encoding": {"utf-8": 62, "utf-8-sig": 20, "legacy": 15, "utf-16": 3},
    "line_ending": {"\n": 55, "\r\n": 45},
    "quote_all": {False: 88, True: 12},
    "trailing_separator": {False: 96, True: 4},
}
SIMPLEST_FEATURES = {name: next(iter(values)) for name, values in PERCENTAGES.items()}


@dataclass(frozen=True)
class Case:
    """A seed and a value of each feature, which together determine a table and its file."""

    seed: int
    features: Mapping[str, Any]
    _chosen_terms: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def draw(cls, seed: int) -> Self:
        """Draw the features with the probabilities of `PERCENTAGES`."""
        rng = random.Random(seed)
        features = {
            name: rng.choices(list(values), list(values.values()))[0]
            for name, values in PERCENTAGES.items()
        }
        return cls(seed, features)

    def __getitem__(self, feature: str) -> Any:
        return self.features[feature]

    def create_rng(self, purpose: str) -> random.Random:
        """Return a random stream of its own, so that changing a feature changes little else."""
        return random.Random(f"{self.seed}:{purpose}")

    def get_term(self, key: str) -> Any:
        """Return an entry of the vocabulary of the case's language."""
        return _LANGUAGES[self["language"]][key]

    def choose_term(self, key: str) -> Any:
        """Return one of the language's names for `key`, which is the same on every call."""
        if key not in self._chosen_terms:
            self._chosen_terms[key] = self.create_rng(key).choice(self.get_term(key))
        return self._chosen_terms[key]

    def format_features(self) -> str:
        """List the features that don't have their simplest value."""
        changed = {name: x for name, x in self.features.items() if x != SIMPLEST_FEATURES[name]}
        return ", ".join(f"{name}={value!r}" for name, value in changed.items())
